"""From a system profiler's records, of any number of processes and GPUs, to a `Trace`."""

from dataclasses import dataclass, field, replace

import polars as pl

from rooflight.core.device import DeviceHint
from rooflight.core.errors import RooflightError
from rooflight.core.notices import Notice
from rooflight.core.text import counted, shorten
from rooflight.core.trace import LAUNCHES, Schema, Trace
from rooflight.readers.linking import Events, link
from rooflight.readers.system import ranges as user_ranges
from rooflight.readers.system.columns import stacked

# The kind of the warning that a run has no launch calls.
NO_CALLS = "no-calls"
# `process` is any text that tells processes apart; `thread` is the system's number.
SPANS: Schema = {
    "name": pl.String,
    "start": pl.Int64,
    "end": pl.Int64,
    "process": pl.Categorical,
    "thread": pl.Int64,
    "correlation": pl.Int64,
}
WORK: Schema = {
    **SPANS,
    **{
        name: LAUNCHES[name]
        for name in ("kind", "stream", "bytes", "direction", "workgroups", "workgroup_size")
    },
    "device": pl.Int64,
    "pageable": pl.Boolean,
}
API_CALLS: Schema = {
    **SPANS,
    **{name: LAUNCHES[name] for name in ("stream", "bytes", "direction")},
    "event_correlation": pl.Int64,
    "event_stream": pl.Int64,
}
RANGES: Schema = {**SPANS, **user_ranges.DETAILS}
# Added to the stream numbers of each further process, where processes share a GPU.
_STREAMS_PER_PROCESS = 10**9
# Beyond these a time is a marker such as "all ones", and sums of times would overflow.
_MAX_TIME_NS = 2**62
_MAX_DURATION_NS = 30 * 86_400 * 10**9


@dataclass
class Records:
    """Tables with any of the columns of `WORK`, `API_CALLS` and `RANGES`, in any order."""

    work: list[pl.DataFrame] = field(default_factory=list)
    calls: list[pl.DataFrame] = field(default_factory=list)
    # NVTX or ROCTx ranges, `with_details`. One's `correlation` is that of the work launched
    # directly in it.
    ranges: list[pl.DataFrame] = field(default_factory=list)
    # What the file says of each GPU, by the number that its work carries.
    gpus: dict[int, DeviceHint] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)


@dataclass(frozen=True)
class Profiler:
    vendor: str
    # The options that record GPU work, and the calls that launch it.
    records_work: str
    records_calls: str


def to_trace(trace: Trace, records: Records, profiler: Profiler) -> Trace:
    """Fill in `trace`, which has its path and format. It takes the tables out of `records`."""
    trace = link(*_loose_events(trace, records, profiler))
    return replace(trace, warnings=(*trace.warnings, *_missing_calls(trace, profiler)))


def _loose_events(trace: Trace, records: Records, profiler: Profiler) -> tuple[Trace, Events]:
    given = sum(part.height for part in (*records.work, *records.calls, *records.ranges))
    work = _timed(stacked(WORK, records.work))
    calls = _timed(stacked(API_CALLS, records.calls))
    ranges = _timed(stacked(RANGES, records.ranges))
    warnings = list(records.warnings)
    if untimed := given - work.height - calls.height - ranges.height:
        warnings.append(
            Notice("untimed", f"left out {counted(untimed, 'record')} without a valid time")
        )
    if not work.height:
        raise RooflightError(
            "it holds no GPU work" + "".join(f"; {warning.text}" for warning in warnings),
            hint=f"Record with {profiler.records_work}.",
        )
    (work, calls, ranges), processes = _numbered([work, calls, ranges])
    work, calls = _separate_streams(work, calls)
    work = _with_range_ids(work, calls, ranges)
    ranges = user_ranges.in_order(ranges)
    ops, signatures, steps = user_ranges.as_ops_and_steps(ranges, work, calls)
    hint, mixed = _device_hint(records.gpus, work["device"].unique().to_list(), profiler.vendor)
    trace = replace(
        trace,
        signatures=signatures,
        processes=processes,
        device_hint=hint,
        warnings=(*warnings, *mixed),
    )
    return trace, Events(work, calls, ops, steps=steps)


def _timed(rows: pl.DataFrame) -> pl.DataFrame:
    start, end = pl.col("start"), pl.col("end")
    valid = (
        start.is_between(-_MAX_TIME_NS, end)
        & (end < _MAX_TIME_NS)
        & (end - start < _MAX_DURATION_NS)
    )
    rows = rows.filter(valid).with_columns(
        pl.col("name").fill_null("unnamed"),
        pl.col("process").fill_null(""),
        pl.col("thread").fill_null(0),
        start_ns=start,
        dur_ns=end - start,
    )
    if rows.select(pl.col("correlation").min() <= 0).item():
        rows = rows.with_columns(pl.when(pl.col("correlation") > 0).then("correlation"))
    return rows.drop("start", "end")


def _with_range_ids(work: pl.DataFrame, calls: pl.DataFrame, ranges: pl.DataFrame) -> pl.DataFrame:
    """Without a call of its own, work carries the id of the range around its launch."""
    if not ranges["correlation"].count():
        return work.with_columns(external_id=pl.lit(None, pl.Int64))
    called = pl.struct("process", "correlation").is_in(_ids(calls))
    ranged = pl.struct("process", "correlation").is_in(_ids(ranges)) & ~called
    return work.with_columns(
        external_id=pl.when(ranged).then("correlation"),
        correlation=pl.when(~ranged).then("correlation"),
    )


def _ids(rows: pl.DataFrame) -> pl.Series:
    return rows.select("process", "correlation").drop_nulls().to_struct().implode()


def _numbered(tables: list[pl.DataFrame]) -> tuple[list[pl.DataFrame], list[str]]:
    """Number processes and threads from 0. Also gives the process of each thread."""
    who = ["process", "thread"]
    threads = pl.concat(rows.select(who).unique() for rows in tables).unique().sort(who)
    numbers = threads.with_columns(
        process_number=pl.col("process").rle_id().cast(pl.Int32),
        thread_number=pl.int_range(pl.len(), dtype=pl.Int32),
    )

    def numbered(rows: pl.DataFrame) -> pl.DataFrame:
        found = rows.select(who).join(numbers, on=who, how="left", maintain_order="left")
        return rows.with_columns(process=found["process_number"], thread=found["thread_number"])

    return list(map(numbered, tables)), threads["process"].to_list()


def _separate_streams(work: pl.DataFrame, calls: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Stream 7 of one process does not queue behind stream 7 of another on the same GPU."""
    users = work.select("device", "process").unique()
    if not users["device"].is_duplicated().any():
        return work, calls
    offset = pl.col("process").cast(pl.Int64) * _STREAMS_PER_PROCESS
    return (
        work.with_columns(pl.col("stream").fill_null(0) + offset),
        calls.with_columns(pl.col("stream", "event_stream") + offset),
    )


def _device_hint(
    gpus: dict[int, DeviceHint], used: list[int], vendor: str
) -> tuple[DeviceHint, list[Notice]]:
    hints = [gpus[device] for device in sorted(gpus) if device in used] or list(gpus.values())
    models = {(hint.name, hint.multiprocessors): hint for hint in hints}
    if len(models) > 1:
        names = ", ".join(shorten(name or "unnamed", 40) for name, _ in list(models)[:4])
        return DeviceHint(vendor=vendor), [
            Notice("mixed-gpus", f"the run has different GPUs ({names})", subject=names)
        ]
    return replace(next(iter(models.values()), DeviceHint()), vendor=vendor), []


def _missing_calls(trace: Trace, profiler: Profiler) -> list[Notice]:
    launches = trace.launches.filter(~pl.col("earlier"))
    missing = launches["call"].null_count()
    if missing < launches.height:
        if missing <= launches.height / 20:
            return []
        return [
            Notice(
                "some-calls-missing",
                f"{missing:,} of {counted(launches.height, 'launch', 'launches')} have no call in "
                "the file, so the causes of idle time and the host-side findings are incomplete",
            )
        ]
    lacking = "idle time has no cause"
    if outside_ranges := bool(trace.ops.height and not launches["op"].count()):
        lacking += ", and kernels belong to no range"
    return [
        Notice(
            NO_CALLS,
            f"no launch calls were recorded, so {lacking}; record with {profiler.records_calls}",
            subject=outside_ranges,
        )
    ]
