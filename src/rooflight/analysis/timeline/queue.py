"""Launch calls that were slow because the GPU's queue was full, and not because the host was."""

import numpy as np
import polars as pl

from rooflight.core import assumptions
from rooflight.core.trace import Ints, Mask, Role, Trace, bounds, distinct, ints, mask

_SLOW_FACTOR = 3


def waits_for_room(trace: Trace) -> Mask:
    return np.asarray(time_waiting_for_room(trace) > 0)


def time_waiting_for_room(trace: Trace) -> Ints:
    """For each call, how much of its end was such a wait."""
    waited = np.zeros(trace.calls.height, np.int64)
    issued = (
        trace.launches.select("call", done=pl.col("start_ns") + pl.col("dur_ns"))
        .drop_nulls("call")
        .group_by("call")
        .agg(nodes=pl.len(), done=pl.col("done").max())
        .sort("call")
    )
    issued = issued.filter(~trace.calls["blocking"].gather(issued["call"]))
    call, nodes, done = (ints(issued[name]) for name in ("call", "nodes", "done"))
    start, end = (times[call] for times in bounds(trace.calls))
    duration, is_graph = end - start, mask(trace.calls["role"] == Role.GRAPH_LAUNCH)[call]
    by_end = np.argsort(done, kind="stable")
    finished = np.append(0, np.cumsum(nodes[by_end]))[np.searchsorted(done[by_end], start)]
    full = np.cumsum(nodes) - nodes - finished >= assumptions.FULL_QUEUE_LAUNCHES
    # A graph waits for earlier graphs however few their nodes: one of them ends during the call.
    graph_ends = np.sort(done[is_graph])
    full |= is_graph & (
        np.searchsorted(graph_ends, end, "right") > np.searchsorted(graph_ends, start)
    )
    size = np.where(is_graph, nodes, 0)
    for alike in (size == count for count in distinct(size[full])):
        # The queue may be full for most of the trace, so the usual call is one that found room.
        roomy = duration[alike & ~full]
        usual = int(np.median(roomy) if len(roomy) else duration[alike].min())
        stalled = alike & full & (duration > _SLOW_FACTOR * usual)
        waited[call[stalled]] = duration[stalled] - usual
    return waited
