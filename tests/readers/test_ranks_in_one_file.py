"""Several ranks in one file, whichever ids they share."""

import gzip
import itertools
import json

import pytest
from support.traces import TraceBuilder

import rooflight
from rooflight.core import compression
from rooflight.readers import read_trace


def rank(number, *, own_pid=False, own_ids=False, own_device=False, later_us=7):
    t = TraceBuilder()
    t.host(later_us * number)
    for _ in range(3):
        with t.step():
            for _ in range(6 + number):
                t.kernel(f"aten::op{number}", dur=600 // (6 + number) - 1, name=f"rank{number}")
            t.sync()
    for event in t.events:
        on_gpu, args = event["pid"] == 0, event["args"]
        event["pid"] += number * (own_device if on_gpu else own_pid)
        if on_gpu:
            args["device"] = event["pid"]
        if own_ids and "correlation" in args:
            args["correlation"] += 1000 * number
    return t


def check(path, ranks):
    trace = read_trace(path)
    launches = trace.launches.with_columns(op=trace.ops["name"].gather(trace.launches["op"]))
    assert sorted(launches.group_by("device", "name", "op", "step").len().rows()) == [
        (number, f"rank{number}", f"aten::op{number}", step, 6 + number)
        for number in range(ranks)
        for step in range(3)
    ]
    report = rooflight.analyze(path).to_dict()
    assert report["totals"]["step_us"] == pytest.approx(611, rel=0.02)
    return [warning.kind for warning in trace.warnings]


def joined(folder, builders, key=None):
    events = [event for t in builders for event in (sorted(t.events, key=key) if key else t.events)]
    (folder / "all.json").write_text(json.dumps({"traceEvents": events}))
    return folder / "all.json"


def as_kineto_writes(event):
    return event["cat"] in ("cuda_runtime", "kernel")


@pytest.mark.parametrize("order", [None, as_kineto_writes])
@pytest.mark.parametrize(("pid", "ids", "device"), list(itertools.product([False, True], repeat=3)))
def test_concatenated_ranks(tmp_path, pid, ids, device, order):
    ranks = [rank(number, own_pid=pid, own_ids=ids, own_device=device) for number in range(3)]
    assert check(joined(tmp_path, ranks, order), 3) == []


@pytest.mark.parametrize(("ids", "device"), [(True, True), (True, False), (False, True)])
def test_ranks_sorted_by_time(tmp_path, ids, device):
    t = TraceBuilder()
    for number in range(2):
        t.events += rank(number, own_pid=True, own_ids=ids, own_device=device).events
    assert check(joined(tmp_path, [t], lambda event: event["ts"]), 2) == []


def test_ranks_on_different_clocks_are_aligned(tmp_path):
    ranks = [rank(number, later_us=90_000_000) for number in range(2)]
    assert check(joined(tmp_path, ranks), 2) == ["rank-clocks"]


@pytest.mark.parametrize("chunk_bytes", [257, 1 << 20])
@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_whole_files_joined_with_cat(tmp_path, monkeypatch, encode, chunk_bytes):
    monkeypatch.setattr(compression, "CHUNK_BYTES", chunk_bytes)
    files = [json.dumps(rank(number).document() | {"traceName": "a"}) for number in range(3)]
    (tmp_path / "all").write_bytes(b"".join(encode(text.encode()) for text in files))
    assert check(tmp_path / "all", 3) == []


def test_a_loaders_process_is_no_rank(tmp_path):
    t = rank(0)
    t.event("cpu_op", "aten::stack", 5, 50, pid=200)
    t.event("cuda_runtime", "cudaHostAlloc", 9, 5, pid=200, correlation=1)
    assert check(t.save(tmp_path), 1) == []
