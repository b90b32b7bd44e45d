"""Every kind of trace gives a page that opens offline and without an error."""

from dataclasses import replace

import polars as pl
import pytest
from support.browser import expect, visit
from support.needs import library, shared_path
from support.pages import random_run, small_model, write_page
from support.traces import TraceBuilder

from rooflight import analyze
from rooflight.readers import read_trace
from rooflight.report.trace.page import build as report_html
from rooflight.report.trace.page.detail import Detail

HOSTILE = "</script><img src=x onerror=alert(1)><!--"


def shown_rows(page):
    return [
        int(row)
        for row in page.locator("#op-table .op").evaluate_all("all => all.map(r => r.dataset.row)")
    ]


def press_everything(page):
    """One of each kind of thing that selects, a row of the table, and a launch in it."""
    for selector in ("#finding-1 button", "#budget tbody tr", "#steps tr", "#longest-gaps button"):
        for one in page.locator(selector).all()[:1]:
            one.click()
    page.keyboard.press("Escape")
    page.click("#op-table .op >> nth=0")
    for one in page.locator("#op-table .opened tbody button").all()[:1]:
        one.click()


@pytest.mark.parametrize("name", ["mi300x-owlv2", "h100-qwen", "mi300x-resnet-train"])
def test_the_table_follows_a_finding_of_a_real_trace(browser, cli, tmp_path, name):
    path, trace = tmp_path / "report.html", shared_path(f"data/traces/{name}.json.gz")
    report = cli("report", trace, "--html", path, "--json", "-").json
    assert path.stat().st_size < 5_000_000
    with visit(browser, path) as seen:
        page = seen.page
        assert page.inner_text("h1") == report["verdict"]
        assert shown_rows(page) == list(range(20))
        assert page.locator("#chart .point").count() > 5
        page.click("#finding-2 summary")
        page.click("#finding-2 button")
        assert shown_rows(page) == report["findings"][1]["op_rows"][:20] != list(range(20))
        assert page.url.endswith("#finding=2")


def test_text_from_a_trace_stays_text(browser, cli, tmp_path):
    run = small_model(kernel=HOSTILE)
    for _ in range(2):
        with run.step(), run.frame(f"{HOSTILE}.py(1): `<img src=x>`"):
            run.host(90_000)
            run.kernel(HOSTILE, [4], dur=5000, name=HOSTILE)
            run.read_back()
    path = tmp_path / "report.html"
    assert cli("report", run.save(tmp_path, "<img src=x>.json"), "--html", path).status == 0
    assert "<img" not in path.read_text()
    with visit(browser, path) as seen:
        page = seen.page
        expect(page.locator("#finding-1")).to_contain_text(HOSTILE)
        press_everything(page)
        expect(page.locator("#op-table .opened")).to_contain_text(HOSTILE)
        expect(page.locator("#inspector")).to_contain_text(HOSTILE)
        assert page.locator("img").count() == 0


def test_the_browser_check_notices_requests_and_errors(browser, tmp_path):
    path = tmp_path / "leaky.html"
    path.write_text("<img src=missing.png><script>undefinedFunction()</script>")
    with pytest.raises(AssertionError), visit(browser, path) as seen:
        pass
    assert seen.requests == [(tmp_path / "missing.png").as_uri()]
    assert any("undefinedFunction" in error for error in seen.errors)


def without(run, *categories):
    run.events = [event for event in run.events if event["cat"] not in categories]
    return run


def test_without_a_device_dots_have_no_roofs(browser, tmp_path):
    path = tmp_path / "report.html"
    write_page(read_trace(small_model(device=None).save(tmp_path)), path)
    with visit(browser, path, dark=True) as seen:
        press_everything(seen.page)
        expect(seen.page.locator("#roofline")).to_contain_text("there are no roofs")
        assert seen.page.locator("#chart .point").count() == 2
        assert seen.page.locator("#chart .js-line").count() == 0


def test_a_cpu_trace_says_so(browser, tmp_path):
    run = TraceBuilder(None)
    for _ in range(2):
        with run.step():
            with run.frame("app/data.py(7): decode"):
                run.host(3750)
            with run.op("aten::mm", [1024, 1024], [1024, 1024]):
                run.host(20_000)
    write_page(read_trace(run.save(tmp_path)), tmp_path / "report.html")
    with visit(browser, tmp_path / "report.html") as seen:
        press_everything(seen.page)
        expect(seen.page.locator(".facts")).to_contain_text("CPU trace")
        expect(seen.page.locator("#budget")).to_contain_text("Python work")


def test_bare_kernels_need_no_chart_library(browser, tmp_path):
    categories = ("cpu_op", "python_function", "user_annotation", "cuda_runtime", "gpu_memcpy")
    path = tmp_path / "report.html"
    write_page(read_trace(without(small_model(), *categories).save(tmp_path)), path)
    assert path.stat().st_size < 200_000
    with visit(browser, path) as seen:
        press_everything(seen.page)
        expect(seen.page.locator("#roofline")).to_contain_text("there is no roofline")
        expect(seen.page.locator(".facts")).to_contain_text("no steps marked")
        expect(seen.page.locator("#provenance")).to_contain_text("no source paths")


def test_a_trace_without_launches_has_its_verdict(browser, tmp_path):
    run = without(small_model(), "kernel", "gpu_memcpy")
    write_page(read_trace(run.save(tmp_path)), tmp_path / "report.html")
    with visit(browser, tmp_path / "report.html") as seen:
        assert "has no GPU events" in seen.page.inner_text("h1")
        assert "no GPU events" in seen.page.inner_text("#warnings")
        assert seen.page.locator("nav a").all_inner_texts() == ["Provenance"]


def test_one_launch_of_no_length(browser, tmp_path):
    run = TraceBuilder()
    run.work(1, "instant", 0, 0)
    write_page(read_trace(run.save(tmp_path)), tmp_path / "report.html")
    with visit(browser, tmp_path / "report.html") as seen:
        press_everything(seen.page)
        expect(seen.page.locator("#op-table .opened")).to_contain_text("1 of 1 launch")


def test_durations_without_start_times_give_no_timeline(browser, tmp_path):
    trace = random_run(50, steps=2, names=5)
    launches = trace.launches.with_columns(
        start_ns=pl.col("dur_ns").cum_sum() - pl.col("dur_ns"), call=pl.lit(None, pl.Int32)
    )
    trace = replace(trace, launches=launches, calls=trace.calls.clear(), has_timeline=False)
    write_page(trace, tmp_path / "report.html")
    with visit(browser, tmp_path / "report.html", fragment="#gap=0") as seen:
        press_everything(seen.page)
        assert seen.page.locator("#timeline, #budget, #selection [href='#timeline']").count() == 0
        assert len(shown_rows(seen.page)) == 5


def test_several_gpus_and_a_cut_timeline(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(report_html, "Detail", lambda: Detail(events=3000, rows=10))
    trace = random_run(5000, steps=50, devices=4, streams=9)
    write_page(trace, tmp_path / "report.html")
    with visit(browser, tmp_path / "report.html", fragment="#rows=250") as seen:
        page = seen.page
        expect(page.locator("#selection")).to_contain_text("291 shorter rows")
        assert page.locator("#devices .stack").count() == 4
        expect(page.locator("#timeline")).to_contain_text("of the 5,000 launches")
        press_everything(page)
        page.select_option("#timeline-range", "all")
        expect(page.locator("#timeline-view")).to_contain_text("binned")


def test_the_page_shows_a_what_if_and_the_command(cli, tmp_path):
    path = tmp_path / "report.html"
    cli("report", small_model().save(tmp_path), "--scale", "aten::mm=0.5", "--html", path)
    assert "which saves 200 µs" in path.read_text()  # half of the step's 400 us product
    assert "<dt>Command</dt><dd><code>rooflight " in path.read_text()


def test_a_gap_on_all_gpus_at_once_is_listed_once(browser, tmp_path):
    library("google.protobuf")
    analyze(shared_path("data/xplane/mi300x-conv.xplane.pb.gz")).write_html(tmp_path / "jax.html")
    with visit(browser, tmp_path / "jax.html") as seen:
        gaps = seen.page.locator("#longest-gaps button").all_inner_texts()
    # The two longest waits of block_until_ready in the profile.
    assert [round(float(gap.split()[0])) for gap in gaps[:2]] == [44, 24]
