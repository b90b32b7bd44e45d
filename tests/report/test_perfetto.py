import gzip
import json
from collections import defaultdict

import pytest
from support.needs import ROOT, shared_path
from support.traces import TraceBuilder

import rooflight


def spans(path, cat):
    events = json.loads(path.read_text())["traceEvents"]
    return [event for event in events if event.get("cat") == cat and event["ph"] == "X"]


@pytest.fixture
def trace(tmp_path):
    """Step 1 is slow. In each, 3 ms of Python come before a product of 400 us and its sync."""
    built = TraceBuilder()
    for python in (30_000, 3000, 3000, 3000):
        with built.step():
            with built.frame("train.py(7): prepare"):
                built.host(python)
            built.kernel("aten::mm", [4096, 4096], [4096, 4096], dur=400, name="gemm")
            built.sync()
    return built.save(tmp_path)


def test_holds_one_typical_step_with_its_causes_and_findings(trace, cli, tmp_path):
    path = tmp_path / "step.json"
    assert f"Wrote {path}" in cli("report", trace, "--perfetto", path).out
    [step] = spans(path, "user_annotation")
    assert step["name"] != "ProfilerStep#1"
    [kernel] = spans(path, "kernel")
    arguments = kernel["args"]
    assert (arguments["op"], arguments["bound"]) == ("aten::mm", "compute")
    assert arguments["efficiency"] == pytest.approx(2 * 4096**3 / 989.4e12 / 400e-6, rel=0.01)
    idle = spans(path, "idle")
    assert sum(span["dur"] for span in idle) == pytest.approx(step["dur"] - 400)
    assert max(idle, key=lambda span: span["dur"])["name"] == "host work"
    [stretch] = [span for span in spans(path, "finding") if "prepare" in span["name"]]
    [frame] = spans(path, "python_function")
    assert (stretch["ts"], stretch["dur"]) == pytest.approx((frame["ts"], frame["dur"]), abs=5)


def test_chosen_steps_are_all_written_and_an_earlier_excerpt_is_replaced(trace, cli, tmp_path):
    path = tmp_path / "steps.json"
    assert cli("report", trace, "--perfetto", path).status == 0
    assert cli("report", trace, "--steps", "1,3", "--perfetto", path).status == 0
    assert [step["name"][-1] for step in spans(path, "user_annotation")] == ["1", "3"]
    assert len(spans(path, "kernel")) == 2
    refused = cli("report", path, "--perfetto", trace)
    assert refused.status == 2 and "would overwrite a trace" in refused.err


def test_an_excerpt_of_version_1_opens_and_says_what_it_is():
    report = rooflight.analyze(ROOT / "tests/samples/perfetto/v1.json")
    assert report.to_dict()["totals"]["kernel_us"] == 400
    assert "excerpt" in report.warnings[0]


@pytest.mark.parametrize(
    "name",
    [
        "mi300x-owlv2.json.gz",
        "mi300x-resnet-train.json.gz",
        "b200-vllm-eager.json.gz",
        "mi300x-vllm-decode.json.gz",
        "mi210-gpu-only.json.gz",
        "h100x2-nsys-before.sqlite",
    ],
)
def test_reads_back_with_the_same_kernel_time(name, tmp_path):
    source, path = shared_path(f"data/traces/{name}"), tmp_path / "step.json"
    rooflight.analyze(source).write_perfetto(path)
    read_back = rooflight.analyze(path).to_dict()
    steps = [step["name"] for step in read_back["steps"]]
    original = rooflight.analyze(source)
    launches = original.launches.filter(kind="kernel")
    numbers = [step["number"] for step in original.to_dict()["steps"] if step["name"] in steps]
    # An engine's steps can share a name, so any of those may be the one.
    totals = [rooflight.analyze(source, steps=number).to_dict()["totals"] for number in numbers]
    expected = [total["kernel_us"] for total in totals or [original.to_dict()["totals"]]]
    assert launches.height and any(
        read_back["totals"]["kernel_us"] == pytest.approx(time, abs=0.01) for time in expected
    )
    assert path.stat().st_size < 5e6
    assert read_back["totals"]["kernels"] == len(spans(path, "kernel"))
    ends = {}
    for kernel in sorted(spans(path, "kernel"), key=lambda kernel: kernel["ts"]):
        assert kernel["ts"] >= ends.get((kernel["pid"], kernel["tid"]), 0) - 1e-4
        ends[kernel["pid"], kernel["tid"]] = kernel["ts"] + kernel["dur"]
    assert set(rooflight.analyze(path).launches["stream"]) <= set(original.launches["stream"])


def test_is_valid_chrome_trace_json_whose_slices_nest(tmp_path):
    source, path = shared_path("data/traces/mi300x-resnet-train.json.gz"), tmp_path / "step.json"
    rooflight.analyze(source).write_perfetto(path)
    events, tracks = json.loads(path.read_text())["traceEvents"], defaultdict(list)
    for event in events:
        assert type(event["pid"]) is int and type(event["tid"]) is int and event["name"]
        if event["ph"] == "X":
            assert event["ts"] >= 0 and event["dur"] >= 0
            start = round(event["ts"] * 1000)
            tracks[event["pid"], event["tid"]].append((start, start + round(event["dur"] * 1000)))
    named = {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
    assert set(tracks) <= named
    for slices in tracks.values():
        open_ends = []
        for start, end in sorted(slices, key=lambda span: (span[0], -span[1])):
            open_ends = [other for other in open_ends if other > start]
            assert not open_ends or end <= open_ends[-1]
            open_ends.append(end)
    ends = [
        {event["bind_id"] for event in events if end in event} for end in ("flow_out", "flow_in")
    ]
    assert ends[0] == ends[1] != set()
    raw = json.loads(gzip.decompress(source.read_bytes()))["traceEvents"]
    recorded = {
        (event["name"][:150], event["dur"]) for event in raw if event.get("cat") == "kernel"
    }
    assert {(event["name"][:150], event["dur"]) for event in spans(path, "kernel")} <= recorded


def test_a_job_and_a_file_without_a_timeline_are_refused(cli, tmp_path):
    job = cli("report", shared_path("data/traces/two-ranks"), "--perfetto", tmp_path / "step.json")
    assert job.status == 2 and "one trace" in job.err
    untimed = cli("report", ROOT / "tests/samples/llama-cpp/v1.json", "--perfetto", tmp_path / "a")
    assert untimed.status == 2 and "no timeline" in untimed.err
    assert list(tmp_path.iterdir()) == []
