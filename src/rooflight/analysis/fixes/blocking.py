"""The calls that make the host wait for the GPU, with what they moved and where they came from."""

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.timeline.idle import Cause
from rooflight.core.trace import Direction, Ints, Kind, Role, bounds, follow, ints, mask, references

# Up to this size a copy is a value or two, whose cost is the wait and not the bytes.
SMALL_BYTES = 64 << 10


def blocking_calls(analysis: Analysis) -> pl.DataFrame:
    """One line a blocking call of the window.

    Columns: call, name, op, place, host_ns, idle_ns (GPU idle time put down to it), unexplained,
    and of the host copy that it made or waited for: copy (a launch), bytes, direction.
    """
    trace, window = analysis.trace, analysis.window
    start = bounds(trace.calls)[0]
    on_gpu = not (trace.launches["kind"] == Kind.OP).any()
    in_window = (start >= window.start_ns) & (start < window.end_ns)
    calls = np.flatnonzero(mask(trace.calls["blocking"]) & in_window & on_gpu)
    blamed = analysis.budget.spans.filter(
        pl.col("cause").is_in([Cause.IDLE_BLOCKED.value, Cause.UNEXPLAINED.value]),
        pl.col("call") >= 0,
    )
    length = ints(blamed["end_ns"] - blamed["start_ns"])
    idle = np.bincount(ints(blamed["call"]), length, trace.calls.height)
    copy, sources = references(_host_copy_of(analysis, calls)), analysis.sources
    return pl.DataFrame(
        {
            "call": calls,
            "name": trace.calls["name"][calls],
            "op": sources.ops_of(pl.Series(calls)),
            "place": sources.places_of(pl.Series(calls)),
            "host_ns": trace.calls["dur_ns"][calls],
            "idle_ns": idle[calls] / len(analysis.budget.devices),
            "unexplained": analysis.idle.unexplained_calls[calls],
            "copy": copy,
            "bytes": trace.launches["bytes"].gather(copy),
            "direction": trace.launches["direction"].gather(copy),
        }
    )


def _host_copy_of(analysis: Analysis, calls: Ints) -> Ints:
    """A call's own host copy (ROCm), or the one issued just before a sync (NVIDIA)."""
    trace, stretches = analysis.trace, analysis.lanes.stretches
    is_host_copy = trace.launches["direction"].is_in([Direction.TO_HOST, Direction.TO_DEVICE])
    copies = np.flatnonzero(mask(is_host_copy))
    copy_of_call = np.full(trace.calls.height + 1, -1)
    copy_of_call[ints(trace.launches["call"])[copies]] = copies
    previous = np.full(trace.calls.height + 1, -1)
    previous[stretches.next_call] = np.where(stretches.long, -1, stretches.last_call)
    is_sync = ~mask(trace.calls["role"] == Role.COPY)[calls]
    return follow(copy_of_call, np.where(is_sync, previous[calls], calls))


def blocking_sites(calls: pl.DataFrame) -> pl.DataFrame:
    """The blocking calls by call and place, the one that idles the GPU most first."""
    return (
        calls.group_by("name", "op", "place", "direction", "unexplained", maintain_order=True)
        .agg(
            pl.col("host_ns", "idle_ns").sum(),
            count=pl.len(),
            bytes=pl.when(pl.col("bytes").count() > 0).then(pl.col("bytes").sum()),
        )
        .sort("idle_ns", "host_ns", descending=True, maintain_order=True)
    )
