"""Of each side's warnings, a diff repeats those that bear on measured times."""

import json

import pytest
from support.traces import H100, TraceBuilder

from rooflight import analyze, diff


@pytest.mark.parametrize(("device", "kind"), [(H100, "above-roof"), (None, "unknown-device")])
def test_a_saved_report_gives_the_same_warnings_as_its_trace(tmp_path, device, kind):
    t = TraceBuilder(device)
    with t.step():
        t.kernel("aten::relu", [16384, 16384], dur=1)
        t.call("DeviceSynchronize", until=t.now + 50_000)
        t.launch(5)
        t.sync()
    trace, saved = t.save(tmp_path), tmp_path / "report.json"
    report = analyze(trace)
    saved.write_text(json.dumps(report.to_dict()))
    by_kind = {notice.kind: notice.text for notice in report._notices}
    assert by_kind.keys() == {kind, "replay-error", "unexplained-block"}
    kept = by_kind["unexplained-block"]
    assert diff(trace, saved).to_dict()["warnings"] == [f"BEFORE: {kept}", f"AFTER: {kept}"]
    reworded = report.to_dict() | {"warnings": list(by_kind)}
    saved.write_text(json.dumps(reworded))
    assert diff(saved, trace).to_dict()["warnings"][:-1] == ["BEFORE: unexplained-block"]
    without_kinds = report.to_dict()
    del without_kinds["warning_kinds"]
    saved.write_text(json.dumps(without_kinds))
    assert diff(trace, saved).to_dict()["warnings"] == [f"BEFORE: {kept}", f"AFTER: {kept}"]


def _running(folder, name, *kernels):
    """A kernel without an op is as a graph replays it."""
    t = TraceBuilder()
    with t.step():
        for op, kernel, dur in kernels:
            if op:
                t.kernel(op, [4096], dur=dur, name=kernel)
            else:
                t.launch(dur, kernel)
        t.sync()
    return t.save(folder, name)


@pytest.mark.parametrize(
    ("after", "doubted"),
    [
        ([("aten::relu", "first", 100), ("my::fused", "third", 50)], False),
        ([(None, "first", 100), (None, "second", 900)], False),
        ([("aten::relu", "first", 100), ("my::other", "third", 900)], True),
    ],
    ids=["fused", "as a graph", "another program"],
)
def test_only_another_program_is_called_another_workload(tmp_path, after, doubted):
    before = _running(tmp_path, "a.json", ("aten::relu", "first", 100), ("my::slow", "second", 900))
    found = diff(before, _running(tmp_path, "b.json", *after)).to_dict()
    assert any("same workload" in text for text in found["warnings"]) == doubted


@pytest.mark.parametrize(("more", "doubted"), [(0, False), (900, True)])
def test_the_same_ops_at_other_sizes_must_make_up_both_programs(tmp_path, more, doubted):
    t = TraceBuilder()
    with t.step():
        t.kernel("aten::relu", [64], dur=100, name="first")
        t.kernel("my::other", [64], dur=1 + more, name="third")
        t.sync()
    before = _running(tmp_path, "a.json", ("aten::relu", "first", 100))
    found = diff(before, t.save(tmp_path)).to_dict()
    assert any("same workload" in text for text in found["warnings"]) == doubted
