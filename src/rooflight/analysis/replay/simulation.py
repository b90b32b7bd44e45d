"""Simulating host threads and streams, to predict when each launch runs.

Each lane has a work clock, which stands still while the lane waits for the GPU and skips what an
edit cuts. The simulation adds to it the time that the lane spends blocked.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.replay.latencies import Latencies, SyncTimes
from rooflight.analysis.replay.program import Run, split_into_runs
from rooflight.analysis.timeline.lanes import Lanes
from rooflight.analysis.timeline.waits import Waits
from rooflight.core import intervals
from rooflight.core.trace import Floats, Ints, Mask, Role, Trace, bounds, follow, ints, mask

LONG_AGO = -1e18

# Lanes, starts and ends.
Intervals = tuple[Ints, Ints, Ints]


@dataclass
class State:
    """What one pass over the program hands to the next."""

    # When each stream's last launch ends.
    free: Floats
    # What to add to each lane's work clock.
    shift: Floats
    # By device: the start, end and stream of each kernel that fills it.
    filled: dict[int, list[tuple[float, float, int]]] = field(
        default_factory=lambda: defaultdict(list)
    )


@dataclass(frozen=True)
class Prepared:
    """An edited program. Three arrays follow the order of issue, and the rest its runs or syncs."""

    duration: Floats
    total: Floats
    lead: Floats
    totals: Floats
    most_lead: Floats
    first_ready: Floats
    sync_at: Floats
    unblocked: Mask


class Simulation:
    def __init__(
        self,
        trace: Trace,
        lanes: Lanes,
        waits: Waits,
        latencies: Latencies,
        *,
        sync_times: SyncTimes,
        leader: Ints | None = None,
        skipped: Intervals | None = None,
        unseen_ns: Floats | None = None,
    ) -> None:
        """Each lane keeps the clock of its `leader`, and no clock runs during `skipped`."""
        self._waits, self._latencies = waits, latencies
        self._start, self._recorded_ns = map(ints, trace.launches["start_ns", "dur_ns"])
        self._syncs = np.fromiter(sorted(waits.of_call), np.int64)
        self._lane_count, self._stalls = lanes.count, lanes.stalls
        self._returns = sync_times.after_work[self._syncs].tolist()
        self._least = sync_times.least[self._syncs].tolist()
        lane_of_call = lanes.of_call if leader is None else leader[lanes.of_call]
        lane, start, end = self._find_pauses(trace, lanes)
        if skipped:
            lane, start, end = map(np.append, (lane, start, end), skipped)
        self._pauses = _Skips(
            {
                number: intervals.Cover(since, until)
                for number, since, until in _by_lane((lane, start, end))
            }
        )
        self._known_cuts: WeakKeyDictionary[Edit, _Skips] = WeakKeyDictionary()
        self._latency, self._gap = self._launch_constants(trace, sync_times)
        self._unseen = 0.0 if unseen_ns is None else unseen_ns[waits.order]

        call_start, call_end = bounds(trace.calls)
        launch_lane = np.maximum(follow(lane_of_call, waits.issuer), 0)
        if leader is not None:
            launch_lane = leader[launch_lane]
        sync_lane = lane_of_call[self._syncs]
        # When each launch is issued and each sync is called, on the work clocks.
        self._event_lane = np.append(launch_lane, sync_lane)
        recorded = np.append(follow(call_end, waits.issuer), call_start[self._syncs])
        self._event_time = self._pauses.read(self._event_lane, recorded)
        self._program = split_into_runs(trace, waits, launch_lane, self._syncs, sync_lane)

    def idle_state(self, start_ns: float) -> State:
        """A launch without a call starts at `start_ns`, since nothing else says when."""
        waits = self._waits
        free = np.full(len(self._program.device_of_stream), LONG_AGO)
        free[waits.stream[waits.order[waits.issuer < 0]]] = start_ns
        return State(free, np.zeros(self._lane_count))

    def clock(self, edit: Edit, lanes: Ints, times: Ints) -> Floats:
        """Recorded times on their lanes' work clocks."""
        times = self._pauses.read(lanes, times)
        return np.asarray(self._cuts(edit).read(lanes, times) * edit.host_factor, float)

    def prepare(self, edit: Edit) -> Prepared:
        order, firsts = self._waits.order, self._program.firsts
        duration = edit.durations(self._recorded_ns)[order]
        remains = np.ones(len(self._recorded_ns), np.bool_)
        remains[edit.removed] = False
        clock = self._cuts(edit).read(self._event_lane, self._event_time) * float(edit.host_factor)
        issued, sync_at = np.split(clock, [len(order)])
        # Along a run, end[i] = max(ready[i], end[i - 1] + gap) + duration[i]. Less the running
        # total of gaps and durations, that is a running maximum of how far each launch leads it.
        total = np.cumsum(duration + self._gap * remains[order] + self._unseen)
        lead = np.where(remains[order], issued + self._latency + duration - total, LONG_AGO)
        totals = np.append(0.0, total)[np.append(firsts, len(total))]
        return Prepared(
            duration,
            total,
            lead,
            totals=totals,
            most_lead=np.maximum.reduceat(lead, firsts) if len(lead) else lead,
            first_ready=lead[firsts] + totals[:-1],
            sync_at=sync_at,
            unblocked=np.isin(self._syncs, edit.unblocked, kind="table"),
        )

    def run(self, edited: Prepared, state: State, *, inferred_waits: bool = True) -> Floats:
        """One pass, which advances `state`. Gives each run's least lead and its lane's shift."""
        program, signal = self._program, self._latencies.signal - self._latencies.gap
        ran = np.zeros((2, len(edited.most_lead)))
        # A view is nearly as quick to index as a list, and holds no object for each number.
        offsets, shifts, totals, most_lead, first_ready, at = (
            cast("memoryview[float]", array.data)
            for array in (*ran, edited.totals, edited.most_lead, edited.first_ready, edited.sync_at)
        )
        unblocked = edited.unblocked.data
        free, blocked = state.free.tolist(), state.shift.tolist()
        ends = [0.0] * len(most_lead) + program.fixed_ends
        ends += [free[stream] for stream in program.carried_streams]
        filled = [state.filled[device] for device in program.device_of_stream]
        # This loop is most of a replay's time, and `max` takes several times as long as an `if`.
        listed = zip(program.items, program.numbers.data, program.awaited, strict=True)
        for item, number, awaited in listed:
            shift, done = blocked[item.lane], LONG_AGO
            if awaited:
                done = (
                    ends[awaited[0]] if len(awaited) == 1 else max(map(ends.__getitem__, awaited))
                )
            if type(item) is Run:
                stream = item.stream
                ready, busy = free[stream], filled[stream]
                if (inferred_waits or not item.inferred) and done + signal > ready:
                    ready = done + signal
                if busy and item.needs_room:
                    wanted = max(ready, first_ready[number] + shift)
                    latest = busy[-1]
                    if latest[0] >= wanted:
                        latest = busy[bisect_right(busy, (wanted,)) - 1]
                    if busy[0][0] < wanted < latest[1] and latest[2] != stream:
                        ready = latest[1]
                offset, lead = ready - totals[number], most_lead[number] + shift
                offsets[number], shifts[number] = offset, shift
                reach = lead if lead > offset else offset
                ends[number] = free[stream] = reach + totals[number + 1]
                if item.fills:
                    insort(busy, (reach + totals[number], ends[number], stream))
            elif not unblocked[number]:
                called = at[number] + shift
                back = done + self._returns[number] if done > called else called
                soonest = called + self._least[number]
                blocked[item.lane] = (soonest if soonest > back else back) - at[number]
        state.free, state.shift = np.array(free), np.array(blocked)
        return ran

    def times(self, edited: Prepared, ran: Floats) -> tuple[Floats, Floats]:
        """The start and end of every launch of the trace, as recorded where it was not run."""
        order, run_of = self._waits.order, self._program.run_of
        offsets, shifts = ran
        lead = np.maximum(edited.lead + shifts[run_of], offsets[run_of])
        start, end = self._start.astype(float), (self._start + self._recorded_ns).astype(float)
        end[order] = intervals.running_max_by_segment(lead, run_of) + edited.total
        start[order] = end[order] - edited.duration
        return start, end

    def _cuts(self, edit: Edit) -> "_Skips":
        """The edit's cuts on the work clocks, around the profiler's stalls."""
        if edit not in self._known_cuts:
            covers = {}
            for lane, start, end in _by_lane((edit.cut_lanes, edit.cut_starts, edit.cut_ends)):
                _, *ends = intervals.subtract(start, end, *self._stalls)
                covers[lane] = intervals.Cover(*(self._pauses.on(lane, times) for times in ends))
            self._known_cuts[edit] = _Skips(covers)
        return self._known_cuts[edit]

    def _launch_constants(self, trace: Trace, sync_times: SyncTimes) -> tuple[Floats, Floats]:
        """The latency and the gap of each launch, in order of issue."""
        order, issuer, typical = self._waits.order, self._waits.issuer, self._latencies
        in_graph = np.append(mask(trace.calls["role"] == Role.GRAPH_LAUNCH), False)[issuer]
        latency = np.select(
            [ints(trace.launches["call"])[order] < 0, np.isin(issuer, self._syncs), in_graph],
            [
                LONG_AGO,
                np.append(sync_times.before_work, 0)[issuer],
                np.maximum(typical.graph_launch, -follow(ints(trace.calls["dur_ns"]), issuer)),
            ],
            typical.launch,
        )
        return latency, np.where(in_graph, typical.graph_gap, typical.gap)

    def _find_pauses(self, trace: Trace, lanes: Lanes) -> Intervals:
        """Where a lane's work clock stands still: in syncs, and in launches into a full queue."""
        (start, end), for_room = bounds(trace.calls), lanes.waiting_for_room
        stalled = np.flatnonzero(for_room)
        paused = np.append(self._syncs, stalled)
        since = np.append(start[self._syncs], (end - for_room)[stalled])
        return lanes.of_call[paused], since, end[paused]


def _by_lane(stretches: Intervals) -> Iterator[tuple[int, Ints, Ints]]:
    """Each lane's, as sorted and disjoint intervals."""
    lane, start, end = stretches
    for number in np.flatnonzero(np.bincount(lane)).tolist():
        yield number, *intervals.union(start[lane == number], end[lane == number])


@dataclass(frozen=True)
class _Skips:
    """Clocks, one a lane, that skip some intervals."""

    covers: dict[int, intervals.Cover]

    def on(self, lane: int, times: Ints) -> Ints:
        return times - self.covers[lane].before(times) if lane in self.covers else times

    def read(self, lanes: Ints, times: Ints) -> Ints:
        result = times.copy()
        for lane, cover in self.covers.items():
            own = slice(None) if (on_lane := lanes == lane).all() else on_lane
            result[own] -= cover.before(times[own])
        return result
