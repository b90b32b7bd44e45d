"""The file that a recording leaves, and the script runner."""

import gzip
import json
import sys
import time

import polars as pl
import pytest

from rooflight import RooflightError
from rooflight._api.record import record
from rooflight._api.report import analyze
from rooflight.readers import read_trace


@pytest.mark.parametrize("stacks", [True, False])
def test_the_report_has_the_ops_of_a_plain_profile(torch, tmp_path, stacks):
    model, x = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(2, 5, 16)

    def run():
        for _ in range(3):  # one stalled call cannot be told from an op that computes
            model.zero_grad()
            with torch.autocast("cpu"):
                model(x).float().sum().backward()

    with record(tmp_path / "run.json", stacks=stacks):
        run()
    with torch.profiler.profile(record_shapes=True) as profiler:
        run()
    profiler.export_chrome_trace(str(tmp_path / "plain.json"))

    def totals(name):
        # Under any dispatch mode, autograd sums gradients out of place, at the same cost.
        ops = analyze(tmp_path / name).ops.with_columns(pl.col("name").str.strip_suffix("_"))
        return ops.group_by("name").agg(pl.sum("calls", "flops", "bytes")).sort("name").rows()

    recorded, plain = totals("run.json"), totals("plain.json")
    assert recorded == plain and len(plain) > 10


def test_the_file_is_a_chrome_trace_without_the_recorders_events(torch, tmp_path):
    x = torch.ones(3, requires_grad=True)
    with record(tmp_path / "run.json.gz"):
        x.exp()
    document = json.loads(gzip.decompress((tmp_path / "run.json.gz").read_bytes()))
    assert document["rooflight"]["version"] == 1
    events = document["traceEvents"]
    assert [event["name"] for event in events if event.get("cat") == "cpu_op"] == ["aten::exp"]
    frames = [event for event in events if event.get("cat") == "python_function"]
    assert not [frame for frame in frames if "dispatch" in frame["name"]]
    ids = {frame["args"]["Python id"] for frame in frames}
    assert {frame["args"]["Python parent id"] for frame in frames} <= {*ids, None}


def test_a_range_with_quotes_in_its_name_does_not_lose_the_recording(torch, tmp_path):
    with record(tmp_path / "run.json"), torch.profiler.record_function('say "hi"'):
        torch.ones(1)
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    assert 'say "hi"' in [event["name"] for event in events]


@pytest.mark.parametrize("stacks", [True, False])
def test_the_users_ranges_stay_around_their_ops(torch, tmp_path, stacks):
    x, ranged = torch.ones(1), torch.profiler.record_function
    with record(tmp_path / "run.json", stacks=stacks):
        with ranged("outer"), ranged("inner"):
            x.exp()
        with ranged("empty"):
            pass
        x.sin()
    assert read_trace(tmp_path / "run.json").ops.select("name", "parent").rows() == [
        ("outer", None),
        ("inner", 0),
        ("aten::exp", 1),
        ("empty", None),
        ("aten::sin", None),
    ]


def test_the_recorders_time_is_not_the_users(torch, tmp_path, monkeypatch):
    from rooflight.recorders.pytorch.watcher import Watcher

    describe = Watcher._describe
    monkeypatch.setattr(Watcher, "_describe", lambda *a: time.sleep(0.2) or describe(*a))
    x = torch.ones(3)
    with record(tmp_path / "run.json"):
        x.exp().sin().cos().tan()
    report = analyze(tmp_path / "run.json")
    removed = json.loads((tmp_path / "run.json").read_text())["rooflight"]["removed_ns"]
    assert removed >= 4 * 0.2e9 > 4 * report.to_dict()["totals"]["window_us"] * 1000
    assert report.to_dict()["recording"]["removed_us"] == removed / 1000
    assert "recorder's own time was taken out" in " ".join(report.warnings)


@pytest.mark.parametrize(("marked", "expected"), [(True, [2, 2]), (False, [1, 1, 1, 1])])
def test_steps_are_the_marks_or_else_the_calls_of_the_model(torch, tmp_path, marked, expected):
    model, x = torch.nn.Linear(4, 4), torch.ones(1, 4)
    with record(tmp_path / "run.json") as recording:
        for _ in range(2):
            model(model(x))
            if marked:
                recording.step()
    steps = analyze(tmp_path / "run.json").launches["step"].to_list()
    assert [steps.count(step) for step in sorted(set(steps))] == expected
    assert read_trace(tmp_path / "run.json").steps.height == len(expected)


def test_an_exception_leaves_the_old_file_and_no_recorder_behind(torch, tmp_path):
    path = tmp_path / "run.json"
    path.write_text("old")
    with pytest.raises(RuntimeError, match="cannot be multiplied"), record(path):
        torch.ones(2, 3) @ torch.ones(2, 3)
    assert [(one.name, one.read_text()) for one in tmp_path.iterdir()] == [("run.json", "old")]
    assert not torch._C._len_torch_dispatch_stack() and not torch._C._autograd._profiler_enabled()
    assert sys.getprofile() is None


def test_misuse_is_refused(torch, tmp_path, monkeypatch):
    path = tmp_path / "run.json"
    with pytest.raises(RooflightError, match="goes to a file"):
        record(tmp_path)
    with pytest.raises(RooflightError, match=r"not a torch\.nn\.Module"):
        record(path, "model")
    with pytest.raises(RooflightError, match="already running"), record(path), record(path):
        pass
    with pytest.raises(RooflightError, match="no PyTorch op ran"), record(path) as recording:
        pass
    with pytest.raises(RooflightError, match="not running"):
        recording.step()
    monkeypatch.setattr("rooflight.recorders.pytorch.session.MAX_CALLS", 5)
    with pytest.raises(RooflightError, match="limit of 5 op calls"), record(path):
        [torch.ones(1) for _ in range(6)]
    assert not path.exists()


TRAINING = """
import os, sys
import torch
from rooflight_test_neighbour import WIDTH

print("arguments", sys.argv[1:])
os.chdir("..")
model = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(int(sys.argv[2])):
    try:
        loss = torch.nn.MSELoss()(model(torch.ones(2, WIDTH)), torch.zeros(2, WIDTH))
    except Exception:
        continue
    loss.backward()
    optimizer.step()
sys.exit(0)
"""


@pytest.fixture
def script(torch, tmp_path, monkeypatch):
    (tmp_path / "rooflight_test_neighbour.py").write_text("WIDTH = 4")
    (tmp_path / "train.py").write_text(TRAINING)
    monkeypatch.chdir(tmp_path)
    return "train.py"


def test_a_script_gets_its_arguments_and_its_setup_is_left_out(cli, launches, script):
    outcome = cli("record", "--json", "-", script, "--steps", 3)
    assert (outcome.status, outcome.json["steps"]) == (0, 3)
    assert "arguments ['--steps', '3']" in outcome.err
    found = launches("rooflight-recording.json.gz")
    assert len(found) == outcome.json["launches"]
    assert found[0]["op"] == "aten::addmm" and found[0]["operands"][2]["name"] == "0.weight"
    assert found[-1]["op"] == "aten::add_" and found[-1]["evaluation"] == 2
    frames = read_trace("rooflight-recording.json.gz").frames["name"]
    assert frames.str.contains("train.py").any() and not frames.str.contains("typer").any()


@pytest.mark.parametrize("stacks", [[], ["--no-stacks"]])
def test_warmup_and_steps_choose_the_part_that_is_kept(cli, launches, script, stacks):
    arguments = ["-o", "part.json", "--warmup", 1, "--steps", 2, *stacks, script, "-n", 10**9]
    assert "in 2 steps" in cli("record", *arguments).out
    assert read_trace("part.json").steps["name"].to_list() == ["ProfilerStep#1", "ProfilerStep#2"]
    assert [launch["op"] for launch in launches("part.json")].count("aten::addmm") == 2


def test_a_script_without_a_model_is_kept_whole(cli, launches, torch, tmp_path):
    (tmp_path / "plain.py").write_text("import torch\ntorch.ones(3).exp()")
    assert cli("record", "-o", tmp_path / "run.json", tmp_path / "plain.py").status == 0
    assert [one["op"] for one in launches(tmp_path / "run.json")] == ["aten::ones", "aten::exp"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import torch\ntorch.ones(1)\n1 / 0", "line 3"),
        ("raise SystemExit(3)", "exited with 3"),
        ("def", "SyntaxError"),
        ("", "no PyTorch op ran"),
        ("GGUF", "--gguf"),
    ],
)
def test_a_failing_script_writes_nothing(cli, torch, tmp_path, source, message):
    (tmp_path / "bad.py").write_text(source)
    outcome = cli("record", "-o", tmp_path / "run.json", tmp_path / "bad.py")
    assert outcome.status == 2 and message in outcome.err and "runpy" not in outcome.err
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a script or --gguf"),
        (["--gguf", "model.gguf", "train.py"], "either a script or --gguf"),
        (["--threads", 2, "train.py"], "--threads does not apply"),
        (["-o", "train.py", "train.py"], "overwrite an input"),
        (["-o", "a.json", "--json", "a.json", "train.py"], "same path"),
        (["-o", "train.py/run.json", "train.py"], "not a writable folder"),
        (["--warmup", 2, "train.py", "-n", 2], "no step is left"),
        (["missing.py"], "no such file"),
    ],
)
def test_bad_usage(cli, script, arguments, message):
    outcome = cli("record", *arguments)
    assert outcome.status == 2 and message in outcome.err
