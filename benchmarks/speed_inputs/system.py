"""Large Nsight Systems and rocprofv3 files, made by repeating real ones with later times and ids.

Each function returns the number of kernels in what it wrote.
"""

import csv
import gzip
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

SHARED = Path(os.environ.get("ROOFLIGHT_SHARED", Path(__file__).resolve().parents[3] / "shared"))
TRACES = SHARED / "data/traces"

# The copies that make 200 to 300 MB.
NSIGHT_COPIES = 100
ROCPROF_JSON_COPIES = 10
ROCPROF_CSV_COPIES = 1600

_GAP_NS = 10_000
# Larger than every op id and sequence number in the Nsight file.
_OP_IDS_PER_COPY = 10_000_000


def nsight(path: Path, copies: int) -> int:
    """Two H100s that train under torch's emit_nvtx, so that each range has a text of its own."""
    shutil.copyfile(TRACES / "h100x2-nsys-before.sqlite", path)
    with closing(sqlite3.connect(path)) as database, database:
        database.create_function("later_op", 2, _later_op)
        columns = {
            table: [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        }
        timed = [table for table, names in columns.items() if {"start", "end"} <= set(names)]
        with_ids = [table for table in timed if "correlationId" in columns[table]]

        def extent(low: str, high: str, tables: list[str]) -> int:
            rows = " UNION ALL ".join(f"SELECT {low} AS a, {high} AS b FROM {t}" for t in tables)
            return int(database.execute(f"SELECT max(b) - min(a) FROM ({rows})").fetchone()[0])

        period = extent("start", "end", timed) + _GAP_NS
        ids = extent("correlationId", "correlationId", with_ids) + 1
        shifted = {
            "start": f"start + :copy * {period}",
            "end": f"end + :copy * {period}",
            "correlationId": f"correlationId + :copy * {ids}",
            "text": "later_op(text, :copy)",
        }
        for table in timed:
            (last,) = database.execute(f"SELECT max(rowid) FROM {table}").fetchone()
            terms = ", ".join(shifted.get(name, f'"{name}"') for name in columns[table])
            database.executemany(
                f"INSERT INTO {table} SELECT {terms} FROM {table} WHERE rowid <= :last",
                ({"copy": copy, "last": last} for copy in range(1, copies)),
            )
        (kernels,) = database.execute("SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL").fetchone()
    return int(kernels)


def _later_op(text: str | None, copy: int) -> str | None:
    name, marker, number = (text or "").rpartition("op_id = ")
    if not (marker and number.isdecimal()):
        return text
    return f"{name}{marker}{int(number) + copy * _OP_IDS_PER_COPY}"


def rocprof_json(path: Path, copies: int) -> int:
    """An MI350X's kernels, after 18 MB of symbols that are not repeated."""
    document = msgspec.json.decode(
        gzip.decompress((TRACES / "mi350x-rocprofv3.json.gz").read_bytes())
    )
    buffers = document["rocprofiler-sdk-tool"][0]["buffer_records"]
    kernels, buffers["kernel_dispatch"] = buffers["kernel_dispatch"], ["RECORDS"]
    before, after = msgspec.json.encode(document).split(b'"RECORDS"')
    with path.open("wb") as file:
        file.write(before)
        for copy, records in enumerate(_later_dispatches(kernels, copies)):
            file.write((b"," if copy else b"") + msgspec.json.encode(records)[1:-1])
        file.write(after)
    return copies * len(kernels)


def _later_dispatches(kernels: list[dict[str, Any]], copies: int) -> Iterator[list[dict[str, Any]]]:
    first = min(kernel["start_timestamp"] for kernel in kernels)
    period = max(kernel["end_timestamp"] for kernel in kernels) - first + _GAP_NS
    ids = max(kernel["correlation_id"]["internal"] for kernel in kernels)
    for _ in range(copies):
        yield kernels
        for kernel in kernels:
            kernel["start_timestamp"] += period
            kernel["end_timestamp"] += period
            kernel["correlation_id"]["internal"] += ids
            kernel["dispatch_info"]["dispatch_id"] += len(kernels)


def rocprof_csv(folder: Path, copies: int) -> int:
    """llama.cpp's decoding: a kernel trace and the HIP calls."""
    tables = {}
    for source in sorted((TRACES / "llamacpp-rocprofv3").glob("*.csv")):
        with source.open(newline="") as file:
            tables[source.name] = list(csv.DictReader(file))
    records = [row for rows in tables.values() for row in rows]

    def extent(low: str, high: str) -> int:
        having = [row for row in records if low in row]
        return max(int(row[high]) for row in having) - min(int(row[low]) for row in having) + 1

    period = extent("Start_Timestamp", "End_Timestamp") + _GAP_NS
    strides = {"Start_Timestamp": period, "End_Timestamp": period}
    strides |= {name: extent(name, name) for name in ("Correlation_Id", "Dispatch_Id")}
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        with (folder / name).open("w", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
            writer.writerow(rows[0])
            writer.writerows(
                [
                    int(cell) + copy * strides[title] if title in strides else cell
                    for title, cell in row.items()
                ]
                for copy in range(copies)
                for row in rows
            )
    return copies * len(tables["decode_kernel_trace.csv"])
