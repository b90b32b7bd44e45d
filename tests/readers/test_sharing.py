"""A file that two processes decode gives what one process gives."""

import gzip
import json
import random
import sys
from functools import partial

import pytest
from support.traces import TraceBuilder

from rooflight._api.job.workers import local_workers
from rooflight.core.processes import usable_cores
from rooflight.readers import read_trace
from rooflight.readers.chrome import helper, kineto
from rooflight.readers.chrome.columns import Columns
from rooflight.readers.source import Source

TABLES = ("launches", "calls", "ops", "frames", "steps")


def long_trace():
    """About 6 MB, in which names, threads and shapes keep appearing until the end."""
    t = TraceBuilder()
    for index in range(5000):
        t.thread = 1 + index // 2000
        with (
            t.frame(f"model.py({index % 700 + index // 1000}): f"),
            t.op("aten::mm", [8, 1 + index // 50], [1 + index // 50, 8]),
        ):
            t.launch(3, f"KERNEL{index // 100}", grid=[1 + index // 90, 1, 1], block=[64, 1, 1])
    return json.dumps(dict(reversed(t.document().items())), indent=2)


FORMS = {
    "plain": lambda text: text.encode(),
    "gzip": lambda text: gzip.compress(text.encode(), 0),
    "damaged in both parts": lambda text: (
        text.replace('KERNEL3"', 'a"b"').replace("KERNEL48", r"c\d").encode()
    ),
    "cut off": lambda text: text[: text.index("KERNEL49")].encode(),
}


def contents(trace):
    tables = [getattr(trace, name).rows() for name in TABLES]
    return tables, list(trace.signatures), trace.warnings, trace.device_hint


@pytest.mark.parametrize("form", FORMS)
def test_the_shared_result_is_the_same(tmp_path, monkeypatch, form):
    path = tmp_path / "long.json"
    path.write_bytes(FORMS[form](long_trace()))
    alone, shared, absorb = read_trace(path), [], Columns.absorb
    monkeypatch.setattr(helper, "_worth_sharing", lambda _: True)
    monkeypatch.setattr(
        Columns, "absorb", lambda own, rest: (shared.append(rest.events), absorb(own, rest))
    )
    assert contents(read_trace(path)) == contents(alone)
    assert shared[0] > 1000


def test_the_share_of_a_compressed_file_follows_its_content(tmp_path):
    rng, path = random.Random(0), tmp_path / "even.json.gz"
    text = "".join(f"{rng.getrandbits(32):>32}" for _ in range(400_000)).encode()
    path.write_bytes(gzip.compress(text, 1))
    source, read = Source(path), 0
    for chunk in source.chunks():
        read += len(chunk)
        if read > len(text) / 2:
            assert source.share == pytest.approx(read / len(text), abs=0.05)
    assert read == len(text)


@pytest.mark.parametrize("interpreter", ["no-such-python", "false"])
def test_a_helper_that_fails_costs_nothing_but_time(tmp_path, monkeypatch, interpreter):
    path = tmp_path / "long.json"
    path.write_text(long_trace())
    monkeypatch.setattr(helper, "_worth_sharing", lambda _: True)
    monkeypatch.setattr(sys, "executable", interpreter)
    assert read_trace(path).launches.height == 5000


def test_the_command_starts_one_helper_early_and_uses_it(tmp_path, monkeypatch, cli):
    path = tmp_path / "long.json"
    path.write_text(long_trace())
    alone, order = cli("report", path).out, []

    def noting(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *given, **named: (order.append(name), function(*given, **named))[1]
        )

    monkeypatch.setattr(helper, "_worth_sharing", lambda _: True)
    for spied in ((helper, "child_process"), (kineto, "collect"), (Columns, "absorb")):
        noting(*spied)
    assert cli("report", path).out == alone
    assert order == ["child_process", "collect", "absorb"]


def test_a_helper_that_is_never_asked_ends_with_the_head_start(tmp_path, monkeypatch):
    path = tmp_path / "long.json"
    path.write_text(long_trace())
    monkeypatch.setattr(helper, "_worth_sharing", lambda _: True)
    with helper.head_start(str(path)):
        child = helper._started_early[str(path)]
    assert child.returncode is not None and not helper._started_early


@pytest.mark.parametrize("content", [b'{"rocprofiler-sdk-tool": []}', b"\x1f\x8b" + bytes(99)])
def test_other_files_get_no_head_start(tmp_path, monkeypatch, content):
    path = tmp_path / "other.json"
    path.write_bytes(content)
    monkeypatch.setattr(helper, "_worth_sharing", lambda _: True)
    with helper.head_start(str(path)):
        assert not helper._started_early


def test_a_ranks_worker_starts_no_second_decoder(tmp_path):
    if usable_cores() < 2:
        pytest.skip("one core is never shared")
    path = tmp_path / "large.json"
    with path.open("wb") as file:
        file.truncate(helper.MIN_SHARED_BYTES)
    decide = partial(helper._worth_sharing, str(path))
    with local_workers(1) as run:
        assert (decide(), list(run([decide]))) == (True, [(0, False)])
