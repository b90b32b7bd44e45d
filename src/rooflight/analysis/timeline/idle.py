"""Why a device was idle at a given moment."""

from enum import IntEnum

import numpy as np

from rooflight.analysis.timeline.lanes import Lanes, has_most_calls
from rooflight.analysis.timeline.waits import Waits
from rooflight.analysis.timeline.warm_up import WarmUp
from rooflight.core import assumptions, intervals
from rooflight.core.trace import Ints, Kind, Mask, Trace, bounds, distinct, follow, ints, mask


class Cause(IntEnum):
    """Where the device's time went. Of overlapping launches, the first cause here counts."""

    COMPUTE = 0
    EXPOSED_COMMUNICATION = 1
    EXPOSED_COPIES = 2
    EARLIER_WORK = 3
    UNSELECTED_WORK = 4
    IDLE_HOST_WORK = 5
    IDLE_LAUNCH = 6
    IDLE_BLOCKED = 7
    IDLE_STREAM_WAIT = 8
    IDLE_DISPATCH = 9
    IDLE_PROFILER = 10
    UNEXPLAINED = 11
    IDLE_WARM_UP = 12

    @property
    def key(self) -> str:
        return self.name.lower()


# What a step's stretch of the window holds, but is no part of that step.
INHERITED = [Cause.EARLIER_WORK, Cause.UNSELECTED_WORK]
# Idle time that a faster host would remove.
OF_HOST = [Cause.IDLE_HOST_WORK, Cause.IDLE_LAUNCH, Cause.IDLE_BLOCKED]

# Issued work that has not started after this long is held up by something outside the file.
_MAX_DISPATCH_NS = 100_000
# Without its call, a longer gap before a launch could as well be the host's.
_MAX_UNLINKED_GAP_NS = 10_000
# A blocking call may keep an idle GPU waiting this long, plus the staging of its bytes.
_MAX_BLOCKED_IDLE_NS = 1_000_000


class IdleCauses:
    def __init__(
        self, trace: Trace, lanes: Lanes, waits: Waits, warm_up: WarmUp, launch_latency_ns: float
    ) -> None:
        self._lanes, self._waits, self.warm_up = lanes, waits, warm_up
        self._start, self._end = bounds(trace.launches)
        self._call = ints(trace.launches["call"])
        self._earlier = np.append(mask(trace.launches["earlier"]), False)
        self._latency = max(int(launch_latency_ns), 0)
        self._has_calls = has_most_calls(trace) or (trace.on_cpu and not trace.launches.height)
        on_host = (trace.launches["kind"] == Kind.OP).any()
        self._blocking = np.append(mask(trace.calls["blocking"]) & (not on_host), False)
        self._lost = np.append(mask(trace.calls["lost"]), False)
        call_start, call_end = bounds(trace.calls)
        # Until this moment a launch is the host's to issue; from then on it waits on the device.
        self.handed_over = np.where(
            np.append(mask(trace.calls["blocking"]), False)[self._call],
            self._start,
            np.minimum(follow(call_end, self._call), self._start),
        )
        sizes, calls = np.maximum(ints(trace.launches["bytes"]), 0), trace.calls.height
        moved = np.bincount(np.where(self._call < 0, calls, self._call), sizes, calls + 1)
        # The gaps between queued kernels add up over a long queue, and are no sign of unseen work.
        opening = np.array([max(waits.opening.values(), default=0)])
        busy = np.append(self._start, 0), np.append(self._end + _MAX_UNLINKED_GAP_NS, opening)
        idle = call_end - call_start - intervals.overlap_ns(call_start, call_end, *busy)
        self.unexplained_calls = self._blocking & (
            np.append(idle, 0) > _MAX_BLOCKED_IDLE_NS + assumptions.STAGING_NS_PER_BYTE * moved
        )

    def opening_end_ns(self, device: int) -> int:
        return self._waits.opening.get(device, 0)

    def explain(
        self, times: Ints, idle_since: Ints, next_launch: Ints, main_lane: int
    ) -> tuple[Ints, Ints]:
        """The cause at each idle time, and the call to blame or -1."""
        call = follow(self._call, next_launch)
        lane = np.where(call < 0, main_lane, follow(self._lanes.of_call, call))
        cause, blamed = self._on_host(times, lane)
        handed_over = follow(self.handed_over, next_launch)
        on_device = (next_launch >= 0) & (times >= handed_over)
        waited = follow(self._start, next_launch) - np.maximum(handed_over, idle_since)
        # The latency of a launch that came late belongs with what made it late.
        late = (call >= 0) & (handed_over + self._latency > idle_since)
        too_long = waited > np.where(call < 0, _MAX_UNLINKED_GAP_NS, _MAX_DISPATCH_NS)
        # Most gaps lie between queued kernels, where it does not matter what the host had done.
        asked = np.flatnonzero(late | too_long)
        before, blamed_before = np.full(len(times), -1), call.copy()
        before[asked], blamed_before[asked] = self._on_host(handed_over[asked] - 1, lane[asked])
        device_cause = np.select(
            [
                self._held_by_another_stream(next_launch),
                too_long,
                late,
            ],
            [Cause.IDLE_STREAM_WAIT, Cause.UNEXPLAINED, before],
            Cause.IDLE_DISPATCH,
        )
        # The gaps within a backlog from before the recording are part of that backlog.
        device_cause[self._earlier[next_launch]] = Cause.EARLIER_WORK
        # When a launch waits longer than the host took to issue it, the host was not the limit.
        held_up = (device_cause == Cause.UNEXPLAINED) & (waited > handed_over - idle_since)
        on_device = (on_device | (held_up & (next_launch >= 0))) & ~self.unexplained_calls[blamed]
        return (
            np.where(on_device, device_cause, cause),
            np.where(on_device, np.where(device_cause == before, blamed_before, call), blamed),
        )

    def _held_by_another_stream(self, launches: Ints) -> Mask:
        held = np.zeros(len(self._start) + 1, np.bool_)
        for launch, others in self._waits.of_launch.items():
            released = self._end[others].max()
            held[launch] = (
                released > self.handed_over[launch]
                and 0 <= self._start[launch] - released <= _MAX_DISPATCH_NS
            )
        return np.asarray(held[launches])

    def _on_host(self, times: Ints, lane: Ints) -> tuple[Ints, Ints]:
        stretches = self._lanes.stretches
        row = np.zeros(len(times), np.int64)
        for number in distinct(lane):
            first, stop = np.searchsorted(stretches.lane, (number, number + 1))
            found = np.searchsorted(
                stretches.start[first:stop], times[lane == number], side="right"
            )
            row[lane == number] = first + np.maximum(found - 1, 0)
        last, upcoming = stretches.last_call[row], stretches.next_call[row]
        in_call = (times >= stretches.end[row]) & (upcoming >= 0)
        # After a sync the queue is empty, so the time to the next launch is the sync's doing.
        restarting = self._blocking[last] & ~stretches.long[row]
        blocked = in_call & self._blocking[upcoming]
        cause = np.select(
            [
                self._lost[last] | (in_call & (self._lost | self.unexplained_calls)[upcoming]),
                blocked | restarting,
                stretches.long[row] & ~in_call,
            ],
            [Cause.UNEXPLAINED, Cause.IDLE_BLOCKED, Cause.IDLE_HOST_WORK],
            Cause.IDLE_LAUNCH,
        )
        stalled = intervals.contains(*self._lanes.stalls, times)
        cause[stalled & (cause != Cause.UNEXPLAINED)] = Cause.IDLE_PROFILER
        warming = intervals.contains(*self.warm_up.bounds, times)
        cause[warming & np.isin(cause, OF_HOST)] = Cause.IDLE_WARM_UP
        if not self._has_calls:
            cause[:] = Cause.UNEXPLAINED
        return cause, np.where(restarting & ~blocked, last, upcoming)
