"""The tables of Nsight Systems' SQLite export. Each exists only if it has rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from rooflight.core.device import DeviceHint
from rooflight.core.notices import Notice, quoted_notice
from rooflight.core.text import counted, format_ns, shorten
from rooflight.core.trace import Kind, Trace, table
from rooflight.readers.names import CUPTI_COPY_KINDS
from rooflight.readers.system.columns import mapped, shared
from rooflight.readers.system.database import Database
from rooflight.readers.system.ranges import with_details
from rooflight.readers.system.records import WORK, Profiler, Records, to_trace

_PROFILER = Profiler("nvidia", "`nsys profile --trace=cuda,nvtx`", "--trace=cuda,nvtx")
_CUPTI = "CUPTI_ACTIVITY_KIND_"
_TIMES = {"start": "start", "end": "end"}
_IDS = {"pid": "globalPid", "correlation": "correlationId", "stream": "streamId"}
# A global id packs machine, process and thread; each of the last two takes 24 bits.
_ID_SPAN = 1 << 24
_NO_STREAM = 2**32 - 1
_STREAM_WAIT, _STREAM_SYNC = 2, 3
# Push/pop and start/end ranges, from the program and from an imported text file.
_RANGE_TYPES = [59, 60, 70, 71]
_MEMORY_KINDS = dict(
    enumerate(["Pageable", "Pinned", "Device", "Array", "Managed", "Device", "Managed"])
)
# Past this share of the run, the profiler's own pauses are worth a warning.
_NOTABLE_OVERHEAD = 0.02
_VERSION = re.compile(r"_v\d{4,}\Z")

_Describe = Callable[[pl.DataFrame], pl.DataFrame]


def is_nsight(database: Database) -> bool:
    return "StringIds" in database.tables or any(t.startswith(_CUPTI) for t in database.tables)


def read_nsight(database: Database, path: str) -> Trace:
    export = _Export(database)
    records = export.records()
    overhead = export.overhead(records.work, records.calls[0])
    session = database.select("TARGET_INFO_SESSION_START_TIME", {"epoch": "utcEpochNs"})
    origin = next(iter(session["epoch"]), None) or 0
    trace = to_trace(Trace(path, "Nsight Systems", origin_ns=origin), records, _PROFILER)
    return replace(trace, warnings=(*trace.warnings, *overhead))


def _worded(column: str, words: dict[int, str]) -> pl.Expr:
    return pl.col(column).replace_strict(words, default="Unknown", return_dtype=pl.String)


def _with_process(rows: pl.DataFrame) -> pl.DataFrame:
    labels = mapped(rows["pid"], lambda pid: None if pid is None else str(pid), pl.Categorical())
    return rows.with_columns(process=labels)


def _on_host(rows: pl.DataFrame) -> pl.DataFrame:
    thread = pl.col("tid") % _ID_SPAN
    return _with_process(rows.with_columns(thread=thread, pid=pl.col("tid") - thread))


class _Export:
    def __init__(self, database: Database) -> None:
        self._database = database
        strings = database.select("StringIds", {"id": "id"}, {"value": "value"})
        self._strings = dict(strings.drop_nulls().iter_rows())

    def _text(self, ids: pl.Series) -> pl.Series:
        return mapped(ids, self._strings.get, pl.String())

    def records(self) -> Records:
        kernels = self.kernels()
        graphs = self.whole_graphs(kernels)
        work, gpus = self.on_physical_gpus([kernels, self.copies(), self.fills(), graphs])
        work = [table(WORK, rows) for rows in work]
        records = Records(work, [self.calls()], [self.ranges()], gpus, self.diagnostics())
        if graphs.height:
            records.warnings.append(
                Notice(
                    "whole-graphs",
                    f"{counted(graphs.height, 'graph replay')} traced whole: busy time, but no "
                    "kernels to count or rate; record with --cuda-graph-trace=node",
                )
            )
        return records

    def _work(
        self, name: str, kind: Kind, columns: Sequence[str], describe: _Describe
    ) -> pl.DataFrame:
        """`describe` turns `columns` into some of those of `WORK`."""

        def condense(rows: pl.DataFrame) -> pl.DataFrame:
            rows = _with_process(describe(rows)).drop(set(columns) - set(WORK))
            return rows.with_columns(shared(rows["name"]), kind=pl.lit(kind.value, WORK["kind"]))

        wanted = {**_TIMES, **_IDS, "device": "deviceId", **{name: name for name in columns}}
        return self._database.select(_CUPTI + name, wanted, needs=tuple(_TIMES), condense=condense)

    def kernels(self) -> pl.DataFrame:
        names = ("demangledName", "shortName", "mangledName")
        sizes = [f"{what}{axis}" for what in ("grid", "block") for axis in "XYZ"]

        def describe(rows: pl.DataFrame) -> pl.DataFrame:
            return rows.with_columns(
                name=pl.coalesce(self._text(rows[name]) for name in names),
                workgroups=pl.col("gridX") * pl.col("gridY") * pl.col("gridZ"),
                workgroup_size=pl.col("blockX") * pl.col("blockY") * pl.col("blockZ"),
            )

        return self._work("KERNEL", Kind.KERNEL, [*names, *sizes], describe)

    def copies(self) -> pl.DataFrame:
        ends = [_worded(end, _MEMORY_KINDS) for end in ("srcKind", "dstKind")]
        name = pl.format("Memcpy {} ({} -> {})", _worded("copyKind", CUPTI_COPY_KINDS), *ends)
        return self._work(
            "MEMCPY",
            Kind.COPY,
            ["bytes", "copyKind", "srcKind", "dstKind"],
            lambda rows: rows.with_columns(name=name, pageable=name.str.contains("Pageable")),
        )

    def fills(self) -> pl.DataFrame:
        name = pl.format("Memset ({})", _worded("memKind", _MEMORY_KINDS))
        columns = ["bytes", "memKind"]
        return self._work("MEMSET", Kind.FILL, columns, lambda rows: rows.with_columns(name=name))

    def whole_graphs(self, kernels: pl.DataFrame) -> pl.DataFrame:
        name = pl.format("CUDA graph {}", pl.col("graphId").fill_null(0))
        graphs = self._work(
            "GRAPH_TRACE", Kind.GRAPH, ["graphId"], lambda rows: rows.with_columns(name=name)
        )
        return graphs.join(kernels, on=["pid", "correlation"], how="anti", maintain_order="left")

    def calls(self) -> pl.DataFrame:
        waits = self._waits()

        def unversioned(string_id: int | None) -> str | None:
            name = self._strings.get(string_id)
            return name and _VERSION.sub("", name)

        def condense(rows: pl.DataFrame) -> pl.DataFrame:
            rows = rows.with_columns(name=mapped(rows["nameId"], unversioned, pl.String()))
            return _on_host(rows).drop("nameId")

        wanted = {**_TIMES, "tid": "globalTid", "correlation": "correlationId", "nameId": "nameId"}
        calls = pl.concat(
            self._database.select(_CUPTI + name, wanted, needs=tuple(_TIMES), condense=condense)
            for name in ("RUNTIME", "DRIVER")
        )
        on = ["pid", "correlation"]
        awaited = calls.select(on).join(waits, on=on, how="left", maintain_order="left")
        return calls.drop("pid").hstack(awaited.drop(on))

    def _waits(self) -> pl.DataFrame:
        """The stream that each sync or wait applies to, and the record of the awaited event."""
        event = {"event": "eventId", "use": "eventSyncId"}
        syncs = self._database.select(
            f"{_CUPTI}SYNCHRONIZATION", {**_IDS, **event, "type": "syncType"}
        )
        records = self._database.select(f"{_CUPTI}CUDA_EVENT", {**_IDS, **event}).select(
            "pid", "event", "use", event_stream="stream", event_correlation="correlation"
        )
        # An event is recorded again and again: a wait is for the latest record before it.
        named = syncs.drop_nulls("correlation").sort("correlation")
        named = named.with_columns(pl.col("use").fill_null(0)).join_asof(
            records.drop_nulls("event_correlation")
            .with_columns(pl.col("use").fill_null(0))
            .sort("event_correlation"),
            left_on="correlation",
            right_on="event_correlation",
            by=["pid", "event", "use"],
            check_sortedness=False,
        )
        on_stream = pl.col("type").is_in([_STREAM_WAIT, _STREAM_SYNC])
        stream = pl.when(on_stream & (pl.col("stream") != _NO_STREAM)).then("stream")
        waits = named.select("pid", "correlation", stream, "event_stream", "event_correlation")
        return waits.unique(["pid", "correlation"], keep="first")

    def ranges(self) -> pl.DataFrame:
        def condense(rows: pl.DataFrame) -> pl.DataFrame:
            # A range that was still open when the recording stopped has no end.
            rows = rows.filter(pl.col("type").is_in(_RANGE_TYPES), pl.col("end").is_not_null())
            rows = rows.with_columns(name=pl.coalesce("text", self._text(rows["textId"])))
            return with_details(_on_host(rows)).drop("tid", "pid", "type", "textId", "text")

        wanted = {**_TIMES, "tid": "globalTid", "type": "eventType", "textId": "textId"}
        return self._database.select("NVTX_EVENTS", wanted, {"text": "text"}, condense=condense)

    def on_physical_gpus(
        self, work: list[pl.DataFrame]
    ) -> tuple[list[pl.DataFrame], dict[int, DeviceHint]]:
        """Under CUDA_VISIBLE_DEVICES every process calls its own GPU device 0."""
        visible = self._database.select(
            "TARGET_INFO_CUDA_DEVICE", {"local": "pid", "device": "cudaId", "gpu": "gpuId"}
        )
        on, local = ["local", "device"], (pl.col("pid") // _ID_SPAN % _ID_SPAN).alias("local")
        mapped = [
            rows.with_columns(local).join(
                visible.unique(on), on=on, how="left", maintain_order="left"
            )
            for rows in work
        ]
        if not any(rows["gpu"].null_count() for rows in mapped):
            work = [rows.with_columns(device="gpu") for rows in mapped]
        return work, self._gpus()

    def _gpus(self) -> dict[int, DeviceHint]:
        facts = {"major": "computeMajor", "minor": "computeMinor", "memory": "totalMemory"}
        facts |= {"clock": "clockRate", "cache": "l2CacheSize", "bandwidth": "memoryBandwidth"}
        gpus = self._database.select(
            "TARGET_INFO_GPU", {"id": "id", "units": "smCount", **facts}, {"name": "name"}
        )
        return {
            gpu["id"]: DeviceHint(
                name=gpu["name"] or None,
                capability=(gpu["major"], gpu["minor"] or 0) if gpu["major"] else None,
                multiprocessors=gpu["units"],
                memory_bytes=gpu["memory"],
                # The schema names no unit, and no GPU's clock is in range in both Hz and kHz.
                clock_mhz=gpu["clock"] and gpu["clock"] / (1e6 if gpu["clock"] > 1e8 else 1e3),
                cache_bytes=gpu["cache"] or None,
                mem_bw_gbps=gpu["bandwidth"] and gpu["bandwidth"] / 1e9,
            )
            for gpu in gpus.drop_nulls("id").iter_rows(named=True)
        }

    def diagnostics(self) -> list[Notice]:
        """The profiler's own word that it lost records."""
        text = self._database.select("DIAGNOSTIC_EVENT", {}, {"text": "text"})["text"]
        lost = text.filter(text.str.contains("(?i)not all (CUDA|NVTX) events|dropped CUPTI"))
        return [
            quoted_notice("profiler-diagnostic", f"Nsight Systems noted: {shorten(line, 200)}")
            for line in lost.unique().sort()[:3]
        ]

    def overhead(self, work: list[pl.DataFrame], calls: pl.DataFrame) -> list[Notice]:
        times = pl.concat(rows.select(*_TIMES) for rows in work).drop_nulls()
        first, last = times.select(pl.col("start").min(), pl.col("end").max()).row(0)
        if not times.height or first > last:
            return []
        pauses = self._database.select("PROFILER_OVERHEAD", {**_TIMES, "tid": "globalTid"})
        # Buffers are mostly flushed on a thread of the profiler's own, which holds nothing up.
        pauses = pauses.join(calls.select("tid").unique(), on="tid", how="semi")
        within = pl.col("end").clip(first, last) - pl.col("start").clip(first, last)
        longest = max(pauses.group_by("tid").agg(ns=within.sum())["ns"], default=0)
        if longest <= _NOTABLE_OVERHEAD * (last - first):
            return []
        return [
            Notice(
                "profiler-overhead",
                f"the profiler itself held up a thread for {format_ns(longest)} while the GPU ran: "
                "some idle time may be its doing",
            )
        ]
