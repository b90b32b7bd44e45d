"""Streams that take turns although the trace names no event, as with the legacy default stream."""

from collections import defaultdict
from itertools import permutations

import numpy as np

from rooflight.core.trace import Activity, Ints, Trace, bounds, distinct, follow, ints, mask

# Only the busiest streams of a trace are compared.
_MOST_STREAMS = 8
# A launch was held up if it waited this long, and was released this soon after the other's end.
_HELD_NS = 50_000
_RELEASE_NS = 20_000
_TIMER_NS = 2_000


def streams_taking_turns(trace: Trace, stream: Ints) -> dict[int, list[int]]:
    """For a stream, the others that it was seen to wait for, and never seen to overtake."""
    launches = trace.launches
    call, (start, end) = ints(launches["call"]), bounds(launches)
    # A collective's waits are worked out from its events.
    collective = distinct(stream[mask(launches["activity"] == Activity.COMMUNICATION)])
    counts = np.bincount(stream[(call >= 0) & ~np.isin(stream, collective)])
    busiest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_STREAMS)]
    if len(busiest) < 2 or not trace.has_timeline:
        return {}
    rows = {number: np.flatnonzero((stream == number) & (call >= 0)) for number in busiest.tolist()}
    device, call_start = ints(launches["device"]), ints(trace.calls["start_ns"])
    returned = np.where(mask(trace.calls["blocking"]), call_start, bounds(trace.calls)[1])
    found = defaultdict(list)
    for waiter, other in permutations(rows, 2):
        own, theirs = rows[waiter], rows[other]
        if device[own[0]] != device[theirs[0]]:
            continue
        before = np.searchsorted(np.maximum.accumulate(call[theirs]), call[own]) - 1
        released = follow(end[theirs], before)
        ready = np.maximum(returned[call[own]], np.append(0, end[own[:-1]]))
        held = (released - ready > _HELD_NS) & (start[own] - released < _RELEASE_NS)
        if held.any() and (start[own] >= released - _TIMER_NS).all():
            found[waiter].append(other)
    return dict(found)
