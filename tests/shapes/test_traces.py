"""Shapes from traces: `shapes mine --trace`, and `report --library`."""

import pytest
from shapes.builders import identities, save, shape
from support.browser import chromium, visit
from support.needs import shared_path
from support.traces import H100, MI300X, TraceBuilder

from rooflight._api.shapes import check_shapes
from rooflight.core.ops import Attention
from rooflight.core.tensor import BF16, FP8
from rooflight.shapes.mining.traces import shape_of

FLASH = "aten::_scaled_dot_product_flash_attention"


def attention(builder, dims, dur, layout="bshd", dtype="c10::BFloat16"):
    _, h, s, d = dims
    strides = {"bshd": [s * h * d, d, h * d, 1], "bhsd": [s * h * d, s * d, d, 1]}.get(layout)
    first = len(builder.events)
    builder.kernel(FLASH, dims, dims, dims, 0.0, True, False, None, dur=dur, dtype=dtype)
    if strides:
        builder.events[first]["args"]["Input Strides"] = [strides] * 3 + [[]] * 4


def constructed(folder, device=MI300X):
    builder = TraceBuilder(device)
    with builder.step():
        for _ in range(2):
            attention(builder, [1, 8, 512, 128], 100)
        attention(builder, [1, 8, 512, 256], 500)
        attention(builder, [1, 8, 512, 128], 300, "bhsd")
        attention(builder, [2, 8, 512, 128], 40, None)
        attention(builder, [1, 8, 512, 64], 1000, dtype="float")
        builder.kernel(FLASH, dur=7)
        builder.sync()
    return builder.save(folder)


def test_a_trace_gives_shapes_with_calls_and_times(mine, tmp_path):
    result = mine("--trace", constructed(tmp_path))
    assert identities(result.shapes)[2] == shape(
        _graph_features={"layouts": ["BSHD"], "features": []},
        _usage={"version": 1, "calls": 2, "gpu_us": 200},
    )
    assert [one["_graph_features"]["layouts"] for one in result.shapes] == [
        ["BSHD"],
        ["BHSD"],
        ["BSHD"],
        None,
    ]
    assert [(one["dtype"], one["gpu_us"]) for one in result.excluded] == [("fp32", 1000)]
    assert (result.json["gpu_us"], result.json["skipped_gpu_us"]) == (500 + 300 + 200 + 40, 7)


def test_the_same_shape_in_two_traces_adds_up(mine, tmp_path):
    trace = constructed(tmp_path)
    result = mine("--trace", trace, "--trace", save(tmp_path / "again.json", trace.read_text()))
    assert result.shapes[0]["_usage"] == {"version": 1, "calls": 2, "gpu_us": 1000}


def test_what_a_call_does_becomes_features():
    sizes = 2, 8, 2, 1, 999, 64, 64, BF16
    decode = Attention(
        *sizes, "bottom_right", 128, paged=True, sinks=True, kv_dtype=FP8, layout="bhsd"
    )
    found = shape_of(decode)
    assert (found.mask, found.sliding_window, found.layouts) == ("window", 128, ("BHSD", "BSHD"))
    assert found.features == (
        "kv_fp8",
        "page_table_k",
        "page_table_v",
        "sink_token",
        "window_bottom_right",
    )
    assert shape_of(Attention(*sizes, mask_bytes=8, dropout=True, varlen=True)).features == (
        "attn_mask",
        "dropout_probability",
        "ragged_offset",
    )


# As the traces' own scaled_dot_product_attention events record them.
REAL = {
    "mi300x-qwen": [(16, 16, 559, 64, 1, ["BHSD"], 24)],
    "mi300x-sd35-compiled": [
        (2, 38, 4429, 64, 0, ["BHSD"], 152),
        (1, 1, 16384, 512, 0, ["BHSD", "BSHD"], 1),
        (1, 20, 77, 64, 1, ["BSHD"], 64),
        (1, 12, 77, 64, 1, ["BSHD"], 24),
    ],
}


@pytest.mark.parametrize("name", REAL)
def test_real_traces_give_their_shapes_and_the_reports_times(name, mine, cli):
    path = shared_path(f"data/traces/{name}.json.gz")
    mined = mine("--trace", path)
    sizes = "batch", "nhead_q", "seqlen_k", "hdim_q", "mask_type"
    assert REAL[name] == [
        (*map(one.get, sizes), one["_graph_features"]["layouts"], one["_usage"]["calls"])
        for one in mined.shapes
    ]
    report = cli("report", path, "--library", "pytorch-flash", "--json", "-").json
    rows = [op for op in report["ops"] if op["family"] == "attention"]
    assert [one["_usage"]["gpu_us"] for one in mined.shapes] == [
        op["gpu_us"] for op in rows if op["flops"]
    ]
    total = mined.json["gpu_us"] + mined.json["skipped_gpu_us"]
    assert total == pytest.approx(sum(op["gpu_us"] for op in rows))
    # This back end did run these calls, so its rules must accept them.
    assert report["attention_coverage"]["libraries"][0]["unserved_us"] == 0


def coverage_findings(report):
    return [one for one in report["findings"] if one["rule"] == "attention-coverage"]


def test_the_report_says_which_time_a_library_cannot_serve(cli, tmp_path):
    trace = constructed(tmp_path)
    report = cli("report", trace, "--library", "rocke-gfx942", "--json", "-").json
    [library] = report["attention_coverage"]["libraries"]
    gaps = [(gap["rule"], gap["gpu_us"]) for gap in library["gaps"]]
    assert gaps == [("dtype", 1000), ("head-size", 500), ("layout", 300)]
    assert (library["unserved_us"], library["checked_us"]) == (1800, 2000)
    # The call without strides would be served in one layout, so it counts for neither side.
    assert sorted(one["gpu_us"] for one in library["not_checked"]) == [7, 40]
    [finding] = coverage_findings(report)
    assert finding["title"] == "rocke-gfx942 cannot serve 90% of the attention time"
    assert finding["saving_us"] is None
    assert sum(report["ops"][row]["gpu_us"] for row in finding["op_rows"]) == 1800
    assert "attention-coverage" in cli("report", trace, "--library", "rocke-gfx942").out

    plain = cli("report", trace, "--json", "-").json
    assert "attention_coverage" not in plain
    assert "attention-coverage" not in plain["not_checked"]
    assert not coverage_findings(plain)


def test_a_library_is_judged_on_the_traces_target_where_that_is_described(cli, tmp_path):
    libraries = "--library", "pytorch-flash", "--library", "rocke-gfx950"
    report = cli("report", constructed(tmp_path, H100), *libraries, "--json", "-").json
    found = report["attention_coverage"]["libraries"]
    assert [(one["arch"], one["foreign_arch"]) for one in found] == [
        ("sm90", None),
        ("gfx950", "sm90"),
    ]
    assert "sm90 is not described" in coverage_findings(report)[1]["evidence"]


def test_mined_shapes_are_judged_on_their_traces_architecture(cli, tmp_path):
    traces = []
    for name, device, size in (("amd", MI300X, 512), ("nvidia", H100, 384)):
        builder = TraceBuilder(device)
        attention(builder, [1, 8, 512, size], size)
        attention(builder, [1, 8, 512, 320], 1)
        (tmp_path / name).mkdir()
        traces += ["--trace", builder.save(tmp_path / name)]

    def judged(sources, library, *flags):
        cli("shapes", "mine", *sources, "--out", tmp_path / "s.json")
        shapes = "--shapes", tmp_path / "s.json"
        result = cli("shapes", "check", "--profile", library, *shapes, *flags, "--json", "-")
        rows = result.json["shapes"]
        return {row["shape"]["hdim_q"]: (row["arch"], row["outcome"]) for row in rows}, result.err

    # PyTorch's flash back end takes head sizes up to 512 on ROCm, and 256 on CUDA.
    assert judged(traces[:2], "pytorch-flash")[0][512] == ("gfx942", "servable")
    assert check_shapes(tmp_path / "s.json", "pytorch-flash")["arch"] == "gfx942"
    given = "--profile", "pytorch-flash", "--shapes", tmp_path / "s.json"
    both = cli("shapes", "reconcile", *given, "--reference", "pytorch-efficient", "--json", "-")
    assert both.json["both_serve"] == 2
    assert judged(traces[:2], "pytorch-flash", "--arch", "sm90")[0][512] == ("sm90", "declined")
    assert judged(traces[:2], "flash-attention-2")[0][512] == ("gfx942", "not_described")
    assert judged(traces, "pytorch-flash")[0] == {
        512: ("gfx942", "servable"),
        384: ("sm90", "declined"),
        320: ("sm90", "declined"),
    }
    found, warning = judged(traces[:2], "rocke-gfx950")
    assert (found[512][0], "traced on gfx942" in warning) == ("gfx950", True)


def test_without_attention_nothing_is_claimed(cli, tmp_path):
    builder = TraceBuilder()
    builder.kernel("aten::relu", [64], dur=5)
    trace = builder.save(tmp_path)
    report = cli(
        "report", trace, "--library", "ck", "--html", tmp_path / "r.html", "--json", "-"
    ).json
    assert report["not_checked"]["attention-coverage"] == "no attention"
    assert cli("report", trace, "--library", "misspelt").status == 2


def test_the_page_shows_gaps_as_text_and_selects_their_rows(cli, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    rule = {"id": "small", "require": "hdim_q <= 128", "message": markup}
    library = save(tmp_path / "mine.json", {"profile_version": 1, "name": markup, "rules": [rule]})
    page = tmp_path / "report.html"
    assert cli("report", constructed(tmp_path), "--library", library, "--html", page).status == 0
    with chromium() as browser, visit(browser, page) as seen:
        section = seen.page.locator(".coverage")
        assert "cannot serve 500 us of 2.04 ms" in section.inner_text().replace(
            "\N{MICRO SIGN}", "u"
        )
        assert section.locator("img").count() == 0
        section.locator("tr", has_text=markup).first.click()
        assert section.locator("tr.selected").count() == 2
