"""Launch calls that were slow because the GPU's queue was full, and not because the host was."""

import numpy as np
import polars as pl

from rooflight.core import assumptions
from rooflight.core.trace import Ints, Role, Trace, bounds, distinct, ints, mask

_SLOW_FACTOR = 3


def time_waiting_for_room(trace: Trace) -> Ints:
    """For each call, how much of its end was such a wait."""
    waited = np.zeros(trace.calls.height, np.int64)
    linked = trace.launches.select("call", done=pl.col("start_ns") + pl.col("dur_ns"))
    of_launch, ends = (ints(column) for column in linked.drop_nulls("call"))
    nodes, done = np.bincount(of_launch, minlength=len(waited)), np.full(len(waited), -(2**63))
    np.maximum.at(done, of_launch, ends)
    call = np.flatnonzero((nodes > 0) & ~mask(trace.calls["blocking"]))
    nodes, done = nodes[call], done[call]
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
