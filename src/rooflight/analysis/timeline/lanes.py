"""Host threads that take turns, such as the main thread and autograd's, share one clock."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rooflight.analysis.timeline.queue import time_waiting_for_room
from rooflight.core import intervals
from rooflight.core.trace import Ints, Mask, Role, Trace, bounds, follow, ints, mask

# A stretch between two launches is host work, not launch overhead, when it is this many times
# the usual one, within these limits.
_LONG_STRETCH_FACTOR = 8
_LONG_STRETCH_NS = (200_000, 1_000_000)
# A thread still takes turns with a lane if no more than this share of its calls overlap it.
_STRAY_OVERLAPS = 0.01


@dataclass(frozen=True)
class Stretches:
    """The host time before each call that launches or blocks, back to the last such call."""

    lane: Ints
    start: Ints
    end: Ints
    # The calls on either side, or -1 at the ends of the trace.
    last_call: Ints
    next_call: Ints
    long: Mask
    # The length from which a stretch is long.
    long_ns: int


@dataclass(frozen=True)
class Lanes:
    of_thread: Ints
    of_call: Ints
    # Those that mark steps, then those that launch or wait.
    driving_threads: Ints
    stretches: Stretches
    # Starts and ends of the profiler's own stalls. They are nobody's fault, and no fix gains them.
    stalls: tuple[Ints, Ints]
    # For each call, how much of its end it waited for room in the GPU's queue.
    waiting_for_room: Ints

    @property
    def count(self) -> int:
        return int(self.of_thread.max(initial=0)) + 1


def has_most_calls(trace: Trace) -> bool:
    """With many calls missing, a quiet host may have been launching all along."""
    calls = trace.launches["call"].filter(~trace.launches["earlier"])
    return calls.count() > calls.null_count()


def find_lanes(trace: Trace, start_ns: int, end_ns: int) -> Lanes:
    calls = trace.calls
    active = mask(calls["blocking"] | calls["lost"])
    active[ints(trace.launches["call"].drop_nulls())] = True
    of_thread = _lane_of_threads(trace, active & ~mask(calls["role"] == Role.OTHER))
    of_call = follow(of_thread, ints(calls["thread"]))
    start, end = bounds(calls)
    parts = []
    for lane in range(int(of_thread.max(initial=0)) + 1):
        rows = np.flatnonzero(active & (of_call == lane))
        opens = np.append(min(start_ns, start[rows].min(initial=start_ns)), end[rows])
        closes = np.append(start[rows], max(end_ns, opens.max()))
        opens = np.minimum(np.maximum.accumulate(opens), closes)
        parts.append(
            (np.full(len(opens), lane), opens, closes, np.append(-1, rows), np.append(rows, -1))
        )
    lanes, opens, closes, last_call, next_call = map(np.concatenate, zip(*parts, strict=True))
    stalls = bounds(calls.filter(role=Role.PROFILER))
    length = closes - opens - intervals.overlap_ns(opens, closes, *stalls)
    long_ns = int(np.clip(_LONG_STRETCH_FACTOR * np.median(length), *_LONG_STRETCH_NS))
    stretches = Stretches(lanes, opens, closes, last_call, next_call, length > long_ns, long_ns)
    threads = pl.concat([trace.steps["thread"], calls["thread"].filter(active)]).drop_nulls()
    return Lanes(
        of_thread,
        of_call,
        ints(threads.unique(maintain_order=True)),
        stretches,
        stalls,
        time_waiting_for_room(trace),
    )


def _lane_of_threads(trace: Trace, active: Mask) -> Ints:
    """Threads of one process join a lane unless their calls overlap it in time."""
    count = trace.thread_count
    if trace.threads_in_step:
        return np.zeros(count, np.int64)
    thread, (start, end) = ints(trace.calls["thread"]), bounds(trace.calls)
    process = [*trace.processes, *[""] * count]
    calls_made = np.bincount(thread[active], minlength=count)
    lane_of = np.full(count, -1)
    leaders: list[int] = []
    for number in np.argsort(-calls_made, kind="stable").tolist():
        own = active & (thread == number) if calls_made[number] else None
        for lane, leader in enumerate(leaders):
            if process[leader] != process[number]:
                continue
            if own is not None:
                others = active & (lane_of[thread] == lane)
                overlap = intervals.overlap_ns(start[own], end[own], start[others], end[others])
                if np.count_nonzero(overlap) > _STRAY_OVERLAPS * len(overlap):
                    continue
            lane_of[number] = lane
            break
        else:
            lane_of[number] = len(leaders) if own is not None or not leaders else 0
            if lane_of[number] == len(leaders):
                leaders.append(number)
    return lane_of
