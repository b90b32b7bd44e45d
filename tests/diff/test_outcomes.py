"""Did it work? A finding is gone only when its cause is."""

import json

import pytest
from support.browser import chromium, visit
from support.needs import shared_path
from support.traces import TraceBuilder

from rooflight import analyze, diff

SQUARE = [4096, 4096]
# An H100 needs about 200 us for this product in 16 bits.
FAST, SLOW = 200, 2000


@pytest.fixture
def run(tmp_path):
    """The report of a program, which is given a builder and makes one step's calls."""

    def report(program, steps=2, marked=True, **options):
        t = TraceBuilder()
        for _ in range(steps):
            with t.step() if marked else t.range("user_annotation", "part"):
                program(t, **options)
                t.sync()
        return analyze(t.save(tmp_path, f"{len(list(tmp_path.iterdir()))}.json"))

    return report


def outcome(before, after, rule):
    (found,) = (row for row in diff(before, after).to_dict()["findings"] if row["rule"] == rule)
    return found


def listed(report, rule):
    return [row["saving_us"] for row in report.to_dict()["findings"] if row["rule"] == rule]


def product(t, dur=SLOW, host=0, other=0, replayed=False, dtype="c10::BFloat16", name="gemm"):
    """The host's work runs beside the product, and `other` is GPU work after it."""
    if replayed:
        t.work(t.call("GraphLaunch"), name, dur, t.now + 6)
    else:
        t.kernel("aten::mm", SQUARE, SQUARE, dur=dur, name=name, dtype=dtype)
    with t.frame("train.py(9): log"):
        t.host(host)
    t.kernel("aten::relu", SQUARE, dur=25, name="relu")
    if other:
        t.kernel("my::op", [8], dur=other, name="other")


def test_a_fixed_kernel_is_gone_and_an_untouched_one_remains(run):
    before = run(product)
    fixed = outcome(before, run(product, dur=FAST), "below-roof")
    assert (fixed["status"], fixed["remaining_us"]) == ("gone", 0)
    assert (fixed["ops_before_us"], fixed["ops_after_us"]) == (SLOW, FAST)
    assert [fixed["predicted_us"]] == listed(before, "below-roof")
    same = outcome(before, before, "below-roof")
    assert (same["status"], same["remaining_us"]) == ("remains", same["predicted_us"])


def test_a_device_that_the_traces_do_not_name_can_be_given(cli, tmp_path):
    def saved(dur):
        t = TraceBuilder(device=None)
        with t.step():
            product(t, dur)
            t.sync()
        return t.save(tmp_path, f"{dur}.json")

    command = "diff", saved(SLOW), saved(FAST), "--json", "-"
    assert cli(*command).json["findings"] == []
    (found,) = cli(*command, "--device", "h100").json["findings"]
    assert (found["rule"], found["status"]) == ("below-roof", "gone")


def test_half_a_fix_leaves_the_rest(run):
    found = outcome(run(product), run(product, dur=1100), "below-roof")
    assert found["status"] == "reduced"
    assert found["remaining_us"] == pytest.approx(found["predicted_us"] - 900, abs=1)


def test_a_slow_kernel_behind_a_slower_host_is_hidden(run):
    before, after = run(product), run(product, host=5000)
    assert not listed(after, "below-roof")
    found = outcome(before, after, "below-roof")
    assert (found["status"], found["remaining_us"], found["work_left"]) == ("hidden", 0, 1)
    assert "Not fixed" in str(diff(before, after))
    assert [row["rule"] for row in diff(before, after).to_dict()["new_findings"]] == ["host-work"]


def test_host_work_behind_a_slower_kernel_is_hidden(run):
    before, after = run(product, dur=FAST, host=1500), run(product, host=1500)
    assert not listed(after, "host-work")
    assert outcome(before, after, "host-work")["status"] == "hidden"
    assert outcome(before, run(product, dur=FAST), "host-work")["status"] == "gone"


def test_a_gain_that_is_too_small_to_list_remains(run):
    after = run(product, other=900_000)
    assert not listed(after, "below-roof")
    found = outcome(run(product), after, "below-roof")
    assert (found["status"], found["remaining_us"]) == ("remains", found["predicted_us"])


def test_a_slow_kernel_that_a_graph_replays_is_not_called_fixed(run):
    before, after = run(product), run(product, replayed=True)
    assert "below-roof" not in after.to_dict()["not_checked"]
    found = outcome(before, after, "below-roof")
    assert (found["status"], found["remaining_us"]) == ("unknown", None)
    assert found["ops_before_us"] == found["ops_after_us"] == SLOW
    assert outcome(before, run(product, replayed=True, dur=FAST), "below-roof")["status"] == "gone"


def test_a_rule_that_cannot_be_checked_gives_no_figure(run):
    def shapeless(t):
        t.kernel("aten::mm", dur=FAST, name="gemm")

    found = outcome(run(product), run(shapeless), "below-roof")
    assert (found["status"], found["remaining_us"]) == ("unknown", None)
    assert "no shapes" in found["why_unknown"]


def test_the_next_narrower_type_is_a_new_finding(run):
    before = run(product, dur=2700, dtype="float", name="ampere_sgemm_128x64_nn")
    after = run(product, dur=450, dtype="float", name="sm90_xmma_gemm_f32f32_tf32f32_f32")
    assert outcome(before, after, "precision")["status"] == "gone"
    assert [row["rule"] for row in diff(before, after).to_dict()["new_findings"]] == ["precision"]


def reading(t, *places):
    for place, count in places:
        for _ in range(count):
            t.kernel("my::op", [8], dur=100)
            with t.frame(place):
                t.read_back()


def read_backs(run, before, after):
    sides = (run(lambda t, places=places: reading(t, *places)) for places in (before, after))
    rows = diff(*sides).to_dict()["findings"]
    return {row["where"]: row for row in rows if row["rule"] == "blocking-readback"}


def test_a_finding_is_followed_to_another_line_or_function(run):
    check, log = "train.py(10): check", "train.py(20): log"
    found = read_backs(run, [(check, 20), (log, 10)], [("train.py(19): log", 10)])
    assert (found[check]["status"], found[log]["status"]) == ("gone", "remains")
    assert found[log]["after_where"] == "train.py(19): log"
    assert read_backs(run, [(check, 20)], [("util.py(3): tidy", 20)])[check]["status"] == "remains"


def test_waits_go_by_their_number(run):
    place = "train.py(10): check"

    def once(t):
        for _ in range(19):
            t.kernel("my::op", [8], dur=100)
        reading(t, (place, 1))

    found = outcome(run(lambda t: reading(t, (place, 20))), run(once), "blocking-readback")
    assert (found["status"], found["work_left"]) == ("gone", 1 / 20)


def test_host_work_that_falls_under_the_limit_for_long_is_not_called_fixed(run):
    def program(t, each, between=0):
        for number in range(40):
            t.host(between)
            if number % 4 == 0:
                with t.frame("train.py(5): prepare"):
                    t.host(each)
            t.kernel("my::op", [8], dur=5)

    before = run(program, each=300)
    assert outcome(before, run(program, each=300, between=70), "host-work")["status"] == "unknown"
    assert outcome(before, run(program, each=0), "host-work")["status"] == "gone"


def test_without_steps_a_longer_recording_is_no_change(run):
    before, after = (run(product, steps=count, marked=False) for count in (4, 1))
    found = outcome(before, after, "below-roof")
    assert found["status"] == "remains"
    assert found["remaining_us"] == pytest.approx(found["predicted_us"], rel=0.01)


def test_another_program_fixes_nothing(run):
    def other(t):
        t.kernel("aten::gelu", SQUARE, dur=25, name="gelu")

    assert outcome(run(product), run(other), "below-roof")["status"] == "unknown"


def test_a_report_without_candidates_cannot_show_a_fix(run, tmp_path):
    def saved(report):
        document = report.to_dict()
        del document["candidates"]
        (path := tmp_path / "saved.json").write_text(json.dumps(document))
        return path

    before, hidden = run(product), run(product, host=5000)
    assert outcome(before, saved(hidden), "below-roof")["status"] == "unknown"
    assert outcome(before, saved(before), "below-roof")["status"] == "remains"
    assert outcome(saved(before), before, "below-roof")["status"] == "remains"


def test_the_page_lists_the_findings_as_text(run, tmp_path):
    place = "train.py(1): <img src=x onerror=alert(1)>"
    before = run(lambda t: reading(t, (place, 20)))
    diff(before, before).write_html(tmp_path / "diff.html")
    with chromium() as browser, visit(browser, tmp_path / "diff.html") as seen:
        row = seen.page.locator("#findings tbody tr", has_text="read-backs").inner_text()
        assert place in row and "remains" in row and seen.page.locator("img").count() == 0


@pytest.mark.parametrize(
    ("pair", "gain_us", "step_us", "fixed"),
    [
        ("rtx5080-graph", 1527, 2429, {"launch-bound", "host-work"}),
        ("rtx3060-graph", -35, 22_863, set()),
        ("v100-loader", 48_970, 175_153, {"data-loading"}),
    ],
)
def test_real_fixes_show_their_gain_and_only_what_was_fixed_is_gone(pair, gain_us, step_us, fixed):
    paths = (shared_path(f"data/real-fixes/{pair}.{side}.json.gz") for side in ("before", "after"))
    document = diff(*paths).to_dict()
    assert document["change_us"] == pytest.approx(-gain_us, abs=0.03 * step_us)
    better = [row for row in document["findings"] if row["status"] in ("gone", "reduced")]
    assert {row["rule"] for row in better} == fixed
    assert all(row["remaining_us"] == 0 for row in better)
    assert document["matched_share"] > 0.98
    assert not any("same workload" in text for text in document["warnings"])


def chain(t, host=0, middle="aten::sigmoid", dur=60):
    for op in ("aten::relu", middle, "aten::tanh"):
        t.host(host)
        t.kernel(op, SQUARE, dur=dur, name=op[6:])


def test_the_same_kernels_from_a_quicker_host_are_not_reduced(run):
    def chains(t, host):
        for _ in range(10):
            chain(t, host)

    found = outcome(run(chains, host=150), run(chains, host=0), "fusable-chain")
    assert found["status"] in ("remains", "hidden") and found["work_left"] == 1


@pytest.mark.parametrize("op", ["aten::sort", "aten::nonzero"])
def test_no_gain_is_promised_for_fusing_what_no_compiler_fuses(run, op):
    assert listed(run(chain), "fusable-chain")
    assert not listed(run(chain, middle=op), "fusable-chain")


@pytest.mark.parametrize(("rows", "status"), [(4096, "gone"), (2048, "unknown")])
def test_a_compiled_step_is_the_same_workload_if_its_products_are(run, rows, status):
    def eager(t):
        t.kernel("aten::mm", SQUARE, SQUARE, dur=FAST)
        chain(t, dur=400)

    def compiled(t):
        t.kernel("aten::mm", [rows, 4096], SQUARE, dur=FAST)
        t.kernel("triton_poi_fused_relu_sigmoid_tanh_0", SQUARE, dur=300, name="triton_poi_0")

    before, after = run(eager), run(compiled)
    assert outcome(before, after, "fusable-chain")["status"] == status
    assert bool(diff(before, after).to_dict()["warnings"]) == (status == "unknown")
