"""Opening a page in Chromium, noting every request and script error.

    with chromium() as browser, visit(browser, path) as seen:
        seen.page.click("text=Select its launches")

Leaving `visit` fails the test if the page asked for anything but itself, or a script failed.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from support.needs import library, program


@dataclass
class Visit:
    page: object
    requests: list = field(default_factory=list)
    # Uncaught exceptions, dialogs and console errors. A request that the page's own policy
    # stops shows up here too.
    errors: list = field(default_factory=list)


@contextmanager
def chromium():
    executable = program("chromium", "chromium-browser", "google-chrome")
    with library("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def visit(
    browser, path, *, fragment="", width=1280, height=900, dark=False, scripts=True, touch=False
):
    """Yields once the page has loaded and nothing on it is still `aria-busy`."""
    address = Path(path).resolve().as_uri()
    context = browser.new_context(
        viewport={"width": width, "height": height},
        color_scheme="dark" if dark else "light",
        java_script_enabled=scripts,
        has_touch=touch,
        offline=True,
    )
    context.set_default_timeout(60_000)
    seen = Visit(context.new_page())
    _watch(seen, address)
    try:
        seen.page.goto(address + fragment)
        if scripts:
            seen.page.wait_for_selector("[aria-busy=true]", state="detached")
        yield seen
    finally:
        context.close()
    assert not seen.requests, seen.requests
    assert not seen.errors, seen.errors


def expect(locator):
    """Playwright's waiting assertions, with time enough for a busy machine."""
    assertions = library("playwright.sync_api").expect
    assertions.set_options(timeout=30_000)
    return assertions(locator)


def _watch(seen, address):
    def on_request(request):
        if request.url.partition("#")[0] != address and not request.url.startswith("blob:"):
            seen.requests.append(request.url)

    def on_console(message):
        if message.type == "error":
            seen.errors.append(message.text)

    def on_dialog(dialog):
        seen.errors.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    seen.page.on("request", on_request)
    seen.page.on("console", on_console)
    seen.page.on("dialog", on_dialog)
    seen.page.on("pageerror", lambda error: seen.errors.append(error.stack or str(error)))
