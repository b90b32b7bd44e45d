import gzip
import json

import pytest
from support.needs import library
from support.traces import TraceBuilder

import rooflight


def test_a_notebook_shows_each_result(tmp_path):
    nbformat, nbclient = library("nbformat"), library("nbclient")
    for rank in (0, 1):
        built = TraceBuilder()
        for _ in range(3):
            with built.step():
                built.kernel("aten::mm", [4096, 4096], [4096, 4096], dur=400 * (1 + rank))
                with built.frame("a.py(1): <script>alert(1)</script>"):
                    built.host(3000)
                built.sync()
        built.save(tmp_path, f"rank{rank}.json")
    cells = {
        "Report": "import rooflight; rooflight.analyze('rank0.json')",
        "JobReport": "rooflight.analyze_job(['rank0.json', 'rank1.json'], workers=1)",
        "Diff": "rooflight.diff('rank0.json', 'rank1.json')",
        "Prediction": "rooflight.predict('rank0.json', on='B200')",
    }
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells.values())))
    nbclient.execute(notebook, cwd=tmp_path)
    for name, cell in zip(cells, notebook.cells, strict=True):
        shown = cell.outputs[-1].data
        assert shown["text/plain"].startswith(f"<{name}: ") and "step" in shown["text/plain"]
        assert "<table>" in shown["text/html"] and "<script" not in shown["text/html"]
    assert "&lt;script&gt;" in notebook.cells[0].outputs[-1].data["text/html"]


def multiply(torch, side):
    torch.ones(side, side) @ torch.ones(side, side)


def products(report):
    return report.ops.filter(name="aten::mm")["flops"].to_list()


def test_a_finished_profile_is_analysed_and_can_still_be_exported(tmp_path):
    torch = library("torch")
    with torch.profiler.profile(record_shapes=True) as profile:
        multiply(torch, 64)
    assert products(rooflight.analyze(profile)) == [2 * 64**3]
    again = rooflight.analyze(profile)
    assert again.to_dict()["trace"]["path"] == "torch.profiler.profile"
    profile.export_chrome_trace(str(tmp_path / "trace.json.gz"))
    assert json.loads(gzip.decompress((tmp_path / "trace.json.gz").read_bytes()))["traceEvents"]
    assert rooflight.analyze(tmp_path / "trace.json.gz").ops.equals(again.ops)


def test_each_recording_of_a_schedule_is_its_own():
    torch, found = library("torch"), []
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=1, repeat=2),
        record_shapes=True,
        on_trace_ready=lambda ready: found.append(products(rooflight.analyze(ready))),
    ) as profile:
        for side in (8, 16, 32, 64):
            multiply(torch, side)
            profile.step()
    assert found == [[2 * 16**3], [2 * 64**3]]


def test_what_is_no_finished_profile_gets_one_message(tmp_path):
    torch = library("torch")
    with torch.profiler.profile() as profile:
        multiply(torch, 8)
        with pytest.raises(rooflight.RooflightError, match="has not ended"):
            rooflight.analyze(profile)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    with pytest.raises(rooflight.RooflightError, match="exported already"):
        rooflight.analyze(profile)
    with pytest.raises(rooflight.RooflightError, match="type dict is not a trace"):
        rooflight.analyze({})


def test_two_profiles_are_compared():
    torch = library("torch")

    def profile(times):
        with torch.profiler.profile(record_shapes=True) as profiler:
            for _ in range(times):
                torch.ones(8).relu()
        return profiler

    changes = rooflight.diff(profile(1), profile(3)).to_dict()["changes"]
    assert {(row["before_calls"], row["after_calls"]) for row in changes} == {(1, 3)}
