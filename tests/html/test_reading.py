"""The pages as a reader meets them: with a mouse, a keyboard or a phone."""

import itertools
import re

import pytest
from interface import inputs
from support.browser import expect, visit
from support.needs import shared_path
from support.pages import unexplained_run
from support.traces import TraceBuilder

from rooflight import analyze
from rooflight.core.text import format_share, format_us

CHART = "document.getElementById('chart')"
RANGES = f"[{CHART}.layout.xaxis.range, {CHART}.layout.yaxis.range]"
PHONE = {"width": 390, "height": 800}


def model():
    """Each step: 5 ms of decoding, 2 ms of logging, and ops of which one has two kernels."""
    run = TraceBuilder()
    for _ in range(3):
        with run.step():
            with run.frame("app/data.py(7): decode"):
                run.host(5000)
            with run.frame(
                "app/models/a_long_name_of_a_folder_without_breaks/layers.py(3): project"
            ):
                with run.op("aten::mm", [4096, 4096], [4096, 4096]):
                    run.launch(400, "main_gemm")
                    run.launch(9, "split_k_epilogue")
            for size in (8, 1 << 10, 1 << 24):
                run.kernel("aten::add", [size], [size], 1, dur=2 + (size >> 17), name="add")
            run.kernel("aten::embedding", [1000, 64], [512], dur=40, name="gather")
            run.read_back()
            with run.frame("app/log.py(2): report"):
                run.host(2000)
            run.kernel("mylib::an_op_with_a_rather_long_name", [64], dur=50, name="mystery")
            run.sync()
    run.hold(gib=2)
    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reading")


@pytest.fixture(scope="module")
def report(folder):
    found = analyze(model().save(folder))
    found.write_html(folder / "report.html")
    return found.to_dict()


@pytest.fixture(scope="module")
def opened(browser, folder, report):
    with visit(browser, folder / "report.html", touch=True) as seen:
        yield seen


@pytest.fixture
def page(opened):
    """One tab serves these tests, because starting Plotly takes seconds."""
    yield opened.page
    opened.page.evaluate("document.activeElement.blur()")
    for _ in range(2):
        opened.page.keyboard.press("Escape")
    opened.page.evaluate("scrollTo(0, 0)")
    assert not opened.errors


@pytest.fixture
def phone(page):
    page.set_viewport_size(PHONE)
    page.wait_for_function(f"() => {CHART}.layout.width < 390")
    yield page
    page.set_viewport_size({"width": 1280, "height": 900})
    page.wait_for_function(f"() => {CHART}.layout.width > 390")


def on_page(text):
    return re.sub(r"(?<=\d) us", " µs", text)


def in_view(page, selector):
    expect(page.locator(selector).first).to_be_in_viewport()


def test_a_finding_about_host_work_selects_its_own_stretches(page):
    page.click("#finding-1 >> text=Select its stretches")
    expect(page.locator("#selection")).to_contain_text("3 stretches, 5 ms a step on the host")
    for place in (1, 2, 3, 1):
        page.click("#go-next")
        expect(page.locator("#timeline-view")).to_contain_text(f"{place} of 3 selected")
        shown = page.inner_text("#inspector")
        assert "Idle: host work" in shown and "decode" in shown and "log.py" not in shown


def test_a_cause_selects_the_time_that_the_budget_gives_it(page, report):
    page.click("#budget [data-cause=idle_host_work]")
    time = on_page(format_us(report["step_budget"]["idle_host_work"]))
    expect(page.locator("#selection")).to_contain_text(f"6 stretches, {time} a step")
    for _ in range(6):
        page.click("#go-next")
        assert page.inner_text("#inspector h3") == "Idle: host work"


def test_findings_about_waits_and_launches_select_the_idle_time_of_their_evidence(
    browser, tmp_path
):
    run = TraceBuilder()
    with run.step():
        for _ in range(10):
            for _ in range(6):
                run.launch(2)
                run.host(20)
            run.launch(30)
            run.sync()
            run.host(20)
    found = analyze(run.save(tmp_path))
    found.write_html(tmp_path / "report.html")
    findings = found.to_dict()["findings"]
    assert {finding["rule"] for finding in findings} == {"launch-bound", "blocking-sync"}
    with visit(browser, tmp_path / "report.html") as seen:
        for number, finding in enumerate(findings, 1):
            seen.page.evaluate(f"location.hash = 'finding={number}'")
            expect(seen.page.locator("#selection")).to_contain_text(finding["title"])
            summary = seen.page.inner_text("#selection .muted")
            idle = re.fullmatch(r"\d+ stretches, idle for (.+)", summary)[1]
            assert f" {idle} a step" in on_page(finding["evidence"])


def test_clear_restores_the_zoom_the_chart_and_the_search(page):
    page.fill("#search", "add")
    page.locator("#chart").scroll_into_view_if_needed()
    opening, box = page.evaluate(RANGES), page.locator("#chart").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + 500, box["y"] + 260, steps=2)
    page.mouse.up()
    page.wait_for_function(f"left => {RANGES}[0][0] > left", arg=opening[0][0])
    zoomed, view = page.evaluate(RANGES), page.inner_text("#timeline-view")

    page.click("#budget [data-cause=exposed_copies]")
    page.click("#go-next")
    expect(page.locator("[data-chart=bandwidth]")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#timeline-view")).to_contain_text("µs in view")
    assert page.input_value("#search") == ""

    page.click("#selection-clear")
    expect(page.locator("#timeline-view")).to_have_text(view)
    expect(page.locator("[data-chart=flops]")).to_have_attribute("aria-pressed", "true")
    assert page.evaluate(RANGES) == zoomed
    assert page.input_value("#search") == "add"
    assert page.locator("#op-table .op").count() == 3
    in_view(page, "#budget [data-cause=exposed_copies]")

    page.keyboard.press("Escape")
    assert (page.evaluate(RANGES), page.input_value("#search")) == (opening, "")


@pytest.mark.parametrize("words", ["epilogue", "layers.py", "breaks/layers project"])
def test_the_search_covers_every_kernel_and_source_file(page, words):
    page.fill("#search", words)
    assert page.locator("#op-table .op button").all_inner_texts() == ["mm"]
    page.click("#op-table .op")
    shown = page.inner_text("#op-table .opened dl")
    assert "split_k_epilogue 27 µs in 3 launches" in shown and "/layers.py(3)" in shown


@pytest.mark.parametrize(
    ("control", "result", "focused"),
    [
        ("#budget [data-cause=idle_host_work]", "#lanes", "lanes"),
        ("#steps tr", "#lanes", "lanes"),
        ("#blocking tbody tr", "#inspector", "lanes"),
        ("#above-floor > div", "#op-table .opened", "ops"),
        ("main > .stats a", "#assumed-1", "assumed-1"),
        ("#assumptions a[href='#finding-2']", "#finding-2 .body", "finding-2"),
    ],
)
def test_a_key_brings_the_result_into_view_and_focus(page, control, result, focused):
    page.locator(control).first.press("Enter")
    in_view(page, result)
    assert page.evaluate("document.activeElement.id") == focused


def test_an_address_brings_its_selection_into_view(page):
    page.evaluate("location.hash = 'launch=2'")
    in_view(page, "#inspector")
    page.evaluate("location.hash = 'finding=2'")
    in_view(page, "#finding-2 .body")


def test_every_gain_is_marked_and_all_that_it_rests_on_is_listed(page, report):
    priced = [finding for finding in report["findings"] if finding["saving_us"]]
    assert len(priced) > 1
    for number, finding in enumerate(priced, 1):
        lines = [*finding["caveats"], *finding["assumptions"]]
        assert finding["assumptions"]
        mark = page.locator(f"#finding-{number} .gain a")
        assert mark.inner_text().startswith(f"{len(lines)} assumption")
        listed = page.inner_text(f"{mark.get_attribute('href')} + dd")
        assert all(on_page(line).replace("`", "") in listed for line in lines)
    assert page.locator("h1 a[href='#assumed-1']").is_visible()
    assert page.locator(".stat.gain a").count() == page.locator(".stat.gain").count() == 2
    inexact = [op for op in report["ops"] if op["basis"] not in (None, "exact")]
    assert inexact
    for op in inexact:
        assert op["name"].removeprefix("aten::") in page.inner_text("#assumed-costs")


def assert_the_first_screen_agrees(page, report):
    """Each figure of the verdict is on a card or in the budget, and each card's is further down."""
    figures = re.compile(r"[<>]?\d[\d.,]*(?:%| µs| ms| s\b)")
    cards, budget = page.inner_text("main > .stats"), page.inner_text("#budget")
    assert set(figures.findall(page.inner_text("h1"))) <= set(figures.findall(cards + budget))
    below = set(figures.findall(budget + page.locator("#findings").text_content()))
    times = {figure for figure in figures.findall(cards) if not figure.endswith("%")}
    assert times <= below
    own = [(op["floor_us"] is not None, op["gpu_us"] - op["wait_us"]) for op in report["ops"]]
    rated = sum(us for has_floor, us in own if has_floor) / sum(us for _, us in own)
    assert f" {format_share(round(rated, 6))} of GPU time has a roof" in page.inner_text("#trust")


def test_the_first_screen_agrees_with_the_rest(page, report):
    assert_the_first_screen_agrees(page, report)


def test_the_first_screen_of_a_training_step_agrees_with_the_rest(browser, tmp_path):
    """It has work from before the recording, collectives, and a fix that needs another."""
    found = analyze(shared_path("data/traces/mi300x-resnet-train.json.gz"))
    found.write_html(tmp_path / "report.html")
    with visit(browser, tmp_path / "report.html", scripts=False) as seen:
        page = seen.page
        assert_the_first_screen_agrees(page, found.to_dict())
        assert "68% of GPU time has a roof" in page.inner_text("#trust")
        trust = " ".join(str(found).partition("Trust: ")[2].split()).partition(";")[0]
        assert trust.startswith("68%") and trust in page.inner_text("#trust")
        assert "32%" in page.inner_text("#unmodelled")
        assert "more than their sum" in page.inner_text("#combined")
        steps = [float(text[:-3]) for text in page.locator("#steps .num").all_inner_texts()]
        assert sum(steps) / 3 == pytest.approx(18.8, abs=0.1)


def test_unexplained_time_says_what_it_probably_is_and_the_theme_stays(browser, tmp_path):
    analyze(unexplained_run("lost_kernels").save(tmp_path)).write_html(tmp_path / "report.html")
    with visit(browser, tmp_path / "report.html", fragment="#cause=unexplained") as seen:
        page = seen.page
        in_view(page, "#lanes")
        page.click("#go-next")
        for place in ("#trust", "#budget", "#inspector"):
            assert "probably kernels whose records the profiler lost" in page.inner_text(place)
        page.click("#theme")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.reload()
        background = "getComputedStyle(document.querySelector('.card')).backgroundColor"
        assert page.evaluate(background) == "rgb(27, 30, 35)"


def assert_nothing_scrolls_sideways(page):
    page.evaluate("document.querySelectorAll('details').forEach(fold => { fold.open = true })")
    page.wait_for_function(
        """() => [document.documentElement, ...document.querySelectorAll('.scroll')]
            .every(box => box.scrollWidth <= box.clientWidth + 1)""",
        timeout=10_000,
    )


def assert_units_are_written_one_way(page):
    """A device's sources are quoted in their own units."""
    text = page.locator("main").inner_text()
    for source in page.locator("td.source").all_inner_texts():
        text = text.replace(source, "")
    assert re.search(r"\d (µs|ms|kB|MB)", text)
    other_ways = (
        r"\d ?us\b|\d ?[KMGT]iB|\bTFLOPS|\d[µm]s\b",
        r"\d{4,} (?:B|bytes|GB/s)|,\d{3} (?:B|bytes)\b|bytes[^.\n]*: \d+,\d{3}",
    )
    assert not re.findall(f".{{0,30}}(?:{'|'.join(other_ways)})", text)


def test_a_phone_shows_names_and_times_without_scrolling_sideways(phone):
    phone.click("#op-table .op >> nth=0")
    assert phone.locator("#op-table .opened dl").evaluate("n => n.scrollWidth <= n.clientWidth")
    phone.click("#go-next")
    in_view(phone, "#go-next")
    assert_nothing_scrolls_sideways(phone)
    row = phone.inner_text("#op-table .op >> nth=0")
    assert "mm" in row and "1.23 ms" in row  # three calls of 409 us
    assert "aten::_local_scalar_dense" in phone.inner_text("#blocking")
    assert_units_are_written_one_way(phone)
    phone.evaluate("document.querySelectorAll('.findings details')[1].open = false")


@pytest.mark.parametrize("chart", ["flops", "bandwidth"])
def test_the_labels_of_an_axis_do_not_overprint(phone, chart):
    phone.click(f"[data-chart={chart}]")
    for ticks, start, end in ((".xtick", "left", "right"), (".ytick", "top", "bottom")):
        spans = phone.locator(f"#chart {ticks} text").evaluate_all(
            f"all => all.map(n => n.getBoundingClientRect()).map(b => [b.{start}, b.{end}])"
        )
        assert len(spans) > 1
        assert all(a[1] + 4 < b[0] for a, b in itertools.pairwise(sorted(spans)))


@pytest.mark.parametrize("chart", ["#chart", "#lanes"])
def test_a_swipe_over_a_chart_scrolls_the_page(phone, chart):
    phone.locator(chart).evaluate("node => node.scrollIntoView({block: 'center'})")
    before, ranges = phone.evaluate("scrollY"), phone.evaluate(RANGES)
    session = phone.context.new_cdp_session(phone)
    for kind, y in (("Start", 450), ("Move", 420), ("Move", 380), ("Move", 330), ("Cancel", None)):
        points = [{"x": 220, "y": y}] if y else []
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    phone.wait_for_function("before => scrollY > before + 50", arg=before, timeout=10_000)
    assert phone.evaluate(RANGES) == ranges


def test_a_tap_on_a_dot_still_selects_its_row(phone):
    phone.locator("#chart").scroll_into_view_if_needed()
    box = phone.locator("#chart .point").first.bounding_box()
    phone.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    in_view(phone, "#op-table .opened")


def test_the_rank_table_has_communication(browser, cli, tmp_path):
    path = tmp_path / "job.html"
    job = cli("report", inputs.late_job(tmp_path), "--workers", 1, "--html", path, "--json", "-")
    with visit(browser, path) as seen:
        page, rank = seen.page, job.json["ranks"][0]
        heads = page.locator("#rank-table th").all_inner_texts()
        cells = dict(zip(heads, page.locator("[data-rank='0'] td").all_inner_texts(), strict=True))
        exposed = rank["step_budget"]["exposed_communication"]
        assert exposed > 0
        assert cells["Exposed communication"] == on_page(format_us(exposed))
        assert page.locator(".stat.gain a").count() > 0
        assert "the whole delay can be removed" in page.inner_text("#assumptions")
        page.set_viewport_size(PHONE)
        assert_nothing_scrolls_sideways(page)
        assert_units_are_written_one_way(page)
        assert page.locator("[data-rank='0'] [data-heading='Exposed communication']").is_visible()


@pytest.mark.parametrize("command", ["diff", "predict", "plan"])
def test_the_other_pages_suit_a_phone(browser, cli, tmp_path, command):
    before, after = inputs.changed_pair(tmp_path)
    arguments = {
        "diff": ("diff", before, after),
        "predict": ("predict", before, "--on", "H200,MI300X"),
        "plan": ("gemm", "plan", 5120, 2560, 4096, "--device", "MI300X"),
    }
    assert cli(*arguments[command], "--html", tmp_path / "page.html").status == 0
    with visit(browser, tmp_path / "page.html", width=390) as seen:
        assert_nothing_scrolls_sideways(seen.page)
        assert_units_are_written_one_way(seen.page)


def test_a_long_table_unfolds(browser, cli, tmp_path):
    path = tmp_path / "page.html"
    found = cli("predict", model().save(tmp_path), "--on", "all", "--html", path, "--json", "-")
    with visit(browser, path) as seen:
        rows = seen.page.locator("#devices tbody tr:visible")
        assert rows.count() == 21
        seen.page.click("#devices .unfold")
        assert rows.count() == 1 + len(found.json["predictions"])
