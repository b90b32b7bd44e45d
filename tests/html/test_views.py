"""The linked views, on a constructed trace whose every figure is known."""

import csv

import pytest
from support.browser import expect, visit
from support.pages import small_model
from support.traces import TraceBuilder

from rooflight._api.report import analyze

DOTS = "document.getElementById('chart').data.at(-1)"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    run = small_model()
    with run.step():
        run.kernel("aten::mm", [8192, 8192], [8192, 8192], dur=125, name="=too_fast")
        for _ in range(5):
            run.kernel("aten::add", [8], [8], 1, dur=2, name="add_kernel")
        run.sync()
    analyze(run.save(folder)).write_html(folder / "report.html")
    return folder / "report.html"


@pytest.fixture(scope="module")
def opened(browser, path):
    with visit(browser, path) as seen:
        yield seen


@pytest.fixture
def page(opened):
    """One tab serves all tests, because starting Plotly takes seconds."""
    yield opened.page
    opened.page.fill("#search", "")
    opened.page.evaluate("document.activeElement.blur()")
    opened.page.keyboard.press("Escape")
    assert not opened.errors


def names(page):
    return page.locator("#op-table .op button").all_inner_texts()


def test_rows_sort_and_search(page):
    assert names(page)[:3] == ["mm", "mm", "mylib::mystery"]
    page.click("#op-table th >> text=Calls")
    assert names(page)[0] == "add"
    page.click("#op-table th >> text=Of roof")
    page.click("#op-table th >> text=Of roof")
    assert names(page)[-1] == "mylib::mystery"  # unknown goes last in both directions
    page.click("#op-table th >> text=Time")
    page.fill("#search", "GEMM 4096")
    assert names(page) == ["mm"]
    expect(page.locator("#table-count")).to_contain_text("1 of 5 rows, 800 µs in all")


def test_a_row_opens_to_its_arithmetic_and_launches(page):
    page.click("#op-table .op >> nth=0")
    opened = page.locator("#op-table .opened")
    # 2 * 4096**3 FLOPs at 989.4 TFLOP/s.
    expect(opened).to_contain_text("137 GFLOP ÷ 989 TFLOP/s (matrix bf16) = 139 µs")
    assert opened.locator("tbody tr").count() == 2
    assert page.url.endswith("#rows=0")
    opened.locator("tbody button").first.click()
    expect(page.locator("#inspector")).to_contain_text("gemm_kernel")
    expect(page.locator("#inspector")).to_contain_text("app/train.py(10): step")


def test_the_export_has_the_shown_rows_and_no_formula(page):
    page.fill("#search", "mm")
    with page.expect_download() as download:
        page.click("#export")
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["kernel"], row["gpu_us"], row["flops"]) for row in rows] == [
        ("gemm_kernel", "800", str(2 * 2 * 4096**3)),
        ("'=too_fast", "125", str(2 * 8192**3)),
    ]


def test_dots_are_marked_and_never_clamped(page):
    page.click("[data-chart=flops]")
    dots = page.evaluate(DOTS)
    assert dots["marker"]["symbol"] == ["circle", "triangle-up", "diamond"]
    assert dots["x"][0] == pytest.approx(2 * 4096**3 / (3 * 2 * 4096**2))
    assert dots["y"][1] == pytest.approx(2 * 8192**3 / 125e-6 / 1e12)  # nine times the roof
    assert 10 ** page.evaluate("document.getElementById('chart').layout.yaxis.range[1]") > 8_800
    expect(page.locator("#chart-legend")).to_contain_text("matrix bf16, roof 989 TFLOP/s")
    page.click("[data-chart=bandwidth]")
    assert len(page.evaluate(DOTS)["x"]) == 4  # and the read-back, which has no FLOPs
    expect(page.locator("#unmodelled")).to_contain_text("No cost model for this op")


def test_dots_of_little_time_outside_the_view_are_counted_and_can_be_shown(browser, tmp_path):
    run = TraceBuilder()
    run.kernel("aten::mm", [4096, 4096], [4096, 4096], dur=1000)
    run.kernel("aten::add", [8], [8], 1, dur=2)
    analyze(run.save(tmp_path)).write_html(tmp_path / "report.html")
    with visit(browser, tmp_path / "report.html") as seen:
        expect(seen.page.locator("#coverage")).to_contain_text("1 dot, 0.2% of the time")
        seen.page.click("text=Show all")
        expect(seen.page.locator("#coverage")).not_to_contain_text("Outside")
        lowest = seen.page.evaluate("document.getElementById('chart').layout.yaxis.range[0]")
        assert 10**lowest < 8 / 2e-6 / 1e12


def test_a_dot_selects_its_row(page):
    page.click("[data-chart=flops]")
    page.locator("#chart").scroll_into_view_if_needed()
    box = page.locator("#chart .point").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator("#tooltip")).to_contain_text("35% of its roof")
    page.mouse.down()
    page.mouse.up()
    expect(page.locator("#op-table .op")).to_have_count(1)
    expect(page.locator("#above-floor .selected")).to_contain_text("4096")
    lit, *others = page.evaluate(DOTS)["marker"]["opacity"]
    assert lit > max(others)


def test_a_click_on_a_gap_names_the_host_frames(page):
    page.select_option("#timeline-range", "0")
    box = page.locator("#lanes").bounding_box()
    page.click("#lanes", position={"x": box["width"] / 2, "y": box["height"] - 15})
    inspector = page.locator("#inspector")
    expect(inspector).to_contain_text("Idle: host work")
    expect(inspector).to_contain_text("75%app/data.py(7): decode")
    expect(inspector).to_contain_text("25%app/data.py(21): augment")
    expect(inspector).to_contain_text("Called fromapp/train.py(10): step")


def test_a_blocked_gap_names_the_call(page):
    page.click("#longest-gaps button:has-text('blocked') >> nth=0")
    for text in ("cudaStreamSynchronize", "8 B to host", "app/train.py(14): log_loss"):
        expect(page.locator("#inspector")).to_contain_text(text)


def test_a_blocking_call_selects_its_calls(page):
    page.click("#blocking tr:has-text('log_loss')")
    expect(page.locator("#selection")).to_contain_text("2 calls")
    expect(page.locator("#inspector")).to_contain_text("aten::_local_scalar_dense")


def test_the_keyboard_selects_zooms_and_clears(page):
    page.press("#unmodelled tr", "Enter")
    assert names(page) == ["mylib::mystery"]
    page.press("#lanes", "n")
    expect(page.locator("#timeline-view")).to_contain_text("of 2 selected; 110 µs in view")
    page.press("#lanes", "+")
    expect(page.locator("#timeline-view")).to_contain_text("55 µs in view")
    page.keyboard.press("Escape")
    assert len(names(page)) == 5


def test_the_address_holds_the_selection(page):
    page.click("#budget [data-cause=exposed_copies]")
    page.click("nav >> text=Ops")
    assert page.url.endswith("#cause=exposed_copies")
    page.click("#findings >> text=Select its stretches >> nth=0")
    expect(page.locator("#selection")).to_contain_text("Finding 1")
    page.go_back()
    expect(page.locator("#selection")).to_contain_text("2 launches in 1 row, 6 µs")


@pytest.mark.parametrize(
    "fragment", ["rows=99", "rows=-1,x", "finding=9", "launch=1e3", "gap=9999", "cause=constructor"]
)
def test_an_address_that_names_nothing_selects_nothing(page, fragment):
    page.click("#above-floor > div >> nth=0")
    page.evaluate("fragment => { location.hash = fragment }", fragment)
    expect(page.locator("#selection")).to_be_hidden()
    assert len(names(page)) == 5


def test_print_is_light_and_opens_every_finding(page):
    background = "getComputedStyle(document.querySelector('.card')).backgroundColor"
    page.click("#theme")
    assert page.evaluate(background) == "rgb(27, 30, 35)"
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate(background) == "rgb(255, 255, 255)"
    assert page.locator(".findings details:not([open])").count() == 0
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.evaluate(background) == "rgb(27, 30, 35)"


def test_a_narrow_window_does_not_scroll_sideways(page):
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 380", timeout=10_000)
    page.set_viewport_size({"width": 1280, "height": 900})


def test_the_verdict_budget_and_findings_need_no_script(browser, path):
    with visit(browser, path, scripts=False) as seen:
        page = seen.page
        assert "The GPU is idle" in page.inner_text("h1")
        assert "Idle: host work" in page.inner_text("#budget")
        assert page.locator("#steps .stack").count() == 3
        assert "app/data.py(7): decode" in page.inner_text("#finding-1")
        assert "mylib::mystery" in page.inner_text("#ops")
        assert page.locator("button:visible").count() == 0
