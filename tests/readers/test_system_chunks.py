"""Wherever the chunks of a system profiler's file end, it reads as it does in one piece."""

import json
import random
import sqlite3
from contextlib import closing

import pytest
from support import system_profilers as write
from support.traces import MI300X

from rooflight.core.errors import RooflightError
from rooflight.readers import read_trace
from rooflight.readers.source import Source
from rooflight.readers.system import rocprof_json, sheet


def outcome(path):
    try:
        trace = read_trace(path)
    except RooflightError as error:
        return str(error)
    tables = (trace.launches, trace.calls, trace.ops, trace.steps)
    return [rows.rows() for rows in tables], trace.signatures, trace.warnings


def in_chunks(path, size=3_000):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rooflight.core.compression.CHUNK_BYTES", size)
        patch.setattr("rooflight.readers.system.sheet._PIECE_BYTES", size)
        patch.setattr("rooflight.readers.system.database._BATCH_ROWS", 7)
        return outcome(path)


def two_processes():
    """With each record's keys in rocprofv3's order, and a buffer that is not read."""
    document = write.rocprof_document(*[write.training(MI300X, steps=6)] * 2)
    for process in document["rocprofiler-sdk-tool"]:
        buffers = process["buffer_records"]
        for name, records in buffers.items():
            buffers[name] = [{"size": 184, "kind": 0} | record for record in records]
        buffers["hsa_api"] = buffers["kernel_dispatch"]
    return document


@pytest.mark.parametrize(("indent", "size"), [(None, 1_500), (None, 4_000), (1, 3_000)])
def test_json(tmp_path, monkeypatch, indent, size):
    path = tmp_path / "results.json"
    path.write_text(json.dumps(two_processes(), indent=indent))
    whole = outcome(path)
    assert len(whole[0][0]) == 2 * 6 * 7
    assert in_chunks(path, size) == whole
    monkeypatch.setattr("rooflight.core.compression.CHUNK_BYTES", size)
    batches = {}
    rocprof_json._without_batches(Source(path), batches)
    assert len(batches) > 10


def test_a_fault_after_some_chunks_of_json_keeps_its_place(tmp_path):
    path, document = tmp_path / "results.json", two_processes()
    path.write_text(json.dumps(document)[:-5_000])
    assert "cut off" in in_chunks(path)
    document["rocprofiler-sdk-tool"][1]["buffer_records"]["kernel_dispatch"][30]["thread_id"] = []
    path.write_text(json.dumps(document))
    assert "[1].buffer_records.kernel_dispatch[30].thread_id" in in_chunks(path)


ROW = '"KERNEL_DISPATCH","Agent 1","{name}","{start}","{end}"'
ODD_ROWS = [
    b"",
    b",,,,",
    b",,,1,2",
    b"Kind,Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp",
    *(
        ROW.format(name=name, start=start, end=9_000).encode(encoding)
        for name, start, encoding in [
            ("two\nlines", 1, "utf-8"),
            ('a "stray quote', 1, "utf-8"),
            ("café", 1, "utf-8"),
            ("café", 1, "cp1252"),
            ("007", "1,000", "utf-8"),
            ("k", "soon", "utf-8"),
        ]
    ),
]


@pytest.mark.parametrize("odd", ODD_ROWS)
def test_csv(tmp_path, odd):
    rng, path = random.Random(odd), tmp_path / "kernel_trace.csv"
    rows = [
        ROW.format(name=f"k<{row % 3}, 1>", start=10_007 * row, end=10_007 * row + 501).encode()
        for row in range(1, 200)
    ]
    for _ in range(20):
        rows.insert(rng.randrange(100, len(rows)), odd)
    path.write_bytes(rng.choice([b"\n", b"\r\n", b"\r"]).join([ODD_ROWS[3], *rows]))
    assert in_chunks(path, 1_000) == outcome(path)


def test_a_clean_csv_is_never_held_whole(tmp_path, monkeypatch):
    path = write.rocprof_csv(tmp_path, write.training(MI300X, steps=6))
    whole = outcome(path)
    monkeypatch.delattr(sheet.Source, "read_all")
    assert in_chunks(path, 2_000) == whole


@pytest.mark.parametrize("save", [write.nsight, write.rocpd])
def test_databases(tmp_path, save):
    path = save(tmp_path, write.training(MI300X), write.training(MI300X))
    whole = outcome(path)
    assert len(whole[0][0]) == 2 * 3 * 7
    assert in_chunks(path) == whole


def test_text_that_is_no_utf8_and_text_in_place_of_a_time(tmp_path):
    path = write.nsight(tmp_path, write.training(MI300X))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE StringIds SET value = value || CAST(x'ff' AS TEXT)")
        database.execute("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET start = '' WHERE rowid = 1")
    trace = read_trace(path)
    assert trace.launches.height == 3 * 7 - 1
    assert trace.launches.filter(kind="kernel")["name"].str.ends_with("\ufffd").all()
