"""A run on the CPU, where a pool of threads stands in for the device."""

from dataclasses import replace

import numpy as np
import polars as pl

from rooflight.core import intervals
from rooflight.core.trace import LAUNCHES, Activity, Ints, Kind, Trace, bounds, ints
from rooflight.readers.xplane.executions import runs_of

# More ops than this at one time share the last stream.
_MOST_STREAMS = 256


def launches_and_calls(ran: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The ops are the launches. Runs that overlap are one call, which lasts until they are done."""
    runs, op_start = runs_of(ran), ints(ran["start_ns"])
    start, end = intervals.union(ints(runs["start_ns"]), ints(runs["end_ns"]) + 1)
    launches = ran.select(
        "start_ns",
        "dur_ns",
        name="op_name",
        kind=pl.lit(Kind.OP.value),
        stream=pl.Series(_streams(*bounds(ran))),
        external_id=pl.int_range(pl.len()),
        correlation=np.searchsorted(start, op_start, side="right"),
    )
    calls = pl.DataFrame({"start_ns": start, "dur_ns": end - start}).with_columns(
        name=pl.lit("XLA run"),
        thread=ran["thread"].gather(np.searchsorted(op_start, start)),
        correlation=1 + pl.int_range(pl.len()),
    )
    return launches, calls


def _streams(start: Ints, end: Ints) -> list[int]:
    """The first that is free. A chain of ops hops between threads, but stays on one stream."""
    busy_until, streams = [0], []
    for opens, closes in zip(start.tolist(), end.tolist(), strict=True):
        free = (stream for stream, until in enumerate(busy_until) if until <= opens)
        stream = next(free, min(len(busy_until), _MOST_STREAMS - 1))
        busy_until[stream : stream + 1] = [closes]
        streams.append(stream)
    return streams


def as_blocking(trace: Trace) -> Trace:
    """A collective among the devices of one CPU is work for that CPU like any other."""
    activity = pl.lit(Activity.COMPUTE.value, LAUNCHES["activity"])
    return replace(
        trace,
        calls=trace.calls.with_columns(blocking=True),
        launches=trace.launches.with_columns(activity=activity),
    )
