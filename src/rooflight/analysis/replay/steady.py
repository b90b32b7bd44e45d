"""The typical step as it runs when steps follow each other, with any change made to it."""

from functools import cached_property

import numpy as np

from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.replay.latencies import Latencies, recorded_sync_times
from rooflight.analysis.replay.simulation import LONG_AGO, Intervals, Simulation, State
from rooflight.analysis.timeline.lanes import Lanes, has_most_calls
from rooflight.analysis.timeline.typical import Typical
from rooflight.analysis.timeline.waits import Waits, waits_among
from rooflight.core import intervals
from rooflight.core.trace import Floats, Ints, Trace, distinct, follow, ints

# A lane with a smaller share of its process's launches only follows the lane that drives it.
_DRIVING_SHARE = 0.1
_MOST_PASSES = 4
# Over this many steps, what the first pass leaves unsettled no longer shows.
_SETTLING_STEPS = 4


class SteadyReplay:
    """Runs the typical steps in a loop, until each pass takes as long as the one before.

    Without `loops` they run once, from an idle GPU. `unseen_ns` precedes each launch.
    """

    def __init__(
        self,
        trace: Trace,
        lanes: Lanes,
        recorded: Waits,
        latencies: Latencies,
        typical: Typical,
        *,
        unseen_ns: Floats,
        loops: bool,
    ) -> None:
        self._typical, self._loops = typical, loops
        # The host ends a step only if the trace shows the step and the calls in it.
        self._host_ends_step = bool(trace.steps.height) and has_most_calls(trace)
        calls = typical.holds(ints(trace.calls["start_ns"]))
        calls[ints(trace.launches["call"].filter(typical.launches).drop_nulls())] = True
        leader = _leaders(trace, lanes, typical)
        self._drivers = distinct(leader)
        # A follower's waits hold up no one whom the trace can name.
        follows = leader[lanes.of_call] != lanes.of_call
        waits = waits_among(trace, lanes, recorded, typical.launches, calls, loops=loops)
        for call in [call for call in waits.of_call if follows[call]]:
            del waits.of_call[call]
        self.has_inferred_waits = bool(waits.inferred)
        _, *skipped = intervals.subtract(
            typical.host_start[:1], typical.host_end[-1:], typical.host_start, typical.host_end
        )
        self._simulation = Simulation(
            trace,
            lanes,
            waits,
            latencies,
            sync_times=recorded_sync_times(trace, recorded, latencies),
            leader=leader,
            unseen_ns=unseen_ns,
            skipped=_on_each(self._drivers, *skipped),
        )

    def step_ns(self, edit: Edit, *, inferred_waits: bool = True) -> float:
        period = self._passes(edit, inferred_waits)[1] / self._typical.count
        return max(period, edit.least_step_ns)

    def lanes_ns(self, edit: Edit) -> Floats:
        """What each driving lane needs for a step when it never waits."""
        begin, finish = self._marks(edit)
        return np.asarray((finish - begin) / self._typical.count)

    def host_ns(self, edit: Edit) -> float:
        return float(self.lanes_ns(edit).max())

    @cached_property
    def cold_start_ns(self) -> float:
        """How much longer the steps take from an idle GPU than after another step."""
        first, period = self._passes(Edit(), inferred_waits=True)
        return max(first - period, 0.0)

    @cached_property
    def instant_host(self) -> Edit:
        """The change that lets the host always keep up."""
        lanes, start, end = _on_each(
            self._drivers, self._typical.host_start, self._typical.host_end
        )
        return Edit(cut_lanes=lanes, cut_starts=start, cut_ends=end)

    def _marks(self, edit: Edit) -> Floats:
        """The start and the end of the steps, on the clock of each driving lane."""
        times = np.array([self._typical.host_start[0], self._typical.host_end[-1]])
        lanes = np.tile(self._drivers, 2)
        return self._simulation.clock(edit, lanes, np.repeat(times, len(self._drivers))).reshape(
            2, -1
        )

    def _passes(self, edit: Edit, inferred_waits: bool) -> tuple[float, float]:
        """The time of the first pass to its very end, and the time between later passes."""
        simulation, drivers = self._simulation, self._drivers
        prepared, (begin, finish) = simulation.prepare(edit), self._marks(edit)
        state = simulation.idle_state(float(self._typical.host_start[0]))
        # Whatever a lane's clock skipped before the steps, all lanes start them together.
        state.shift[drivers] = self._typical.host_start[0] - begin

        def one_pass(state: State) -> Floats:
            simulation.run(prepared, state, inferred_waits=inferred_waits)
            state.shift[drivers] += finish - begin
            host = state.shift[drivers] + begin
            return np.append(host if self._host_ends_step else host[:0], state.free)

        reached = one_pass(state)
        first = float(reached.max(initial=LONG_AGO) - self._typical.host_start[0])
        first = period = max(first, 0.0)
        if not self._loops or (len(drivers) == 1 and reached.max() <= reached[0]):
            return first, period
        for _ in range(1 if self._typical.count >= _SETTLING_STEPS else _MOST_PASSES - 1):
            before, reached, last_period = reached, one_pass(state), period
            period = float((reached - before)[before > LONG_AGO / 2].max())
            if abs(period - last_period) < 1e-4 * period:
                break
        return first, period


def _on_each(lanes: Ints, start: Ints, end: Ints) -> Intervals:
    return np.repeat(lanes, len(start)), np.tile(start, len(lanes)), np.tile(end, len(lanes))


def _leaders(trace: Trace, lanes: Lanes, typical: Typical) -> Ints:
    """For each lane, the lane whose pace it keeps: its own, unless it only helps another."""
    lane = follow(lanes.of_call, ints(trace.launches["call"])[typical.launches])
    launched = np.bincount(lane[lane >= 0], minlength=lanes.count)
    process = np.zeros(lanes.count, np.int64)
    names = np.unique([*trace.processes, ""], return_inverse=True)[1]
    threads = lanes.driving_threads
    process[lanes.of_thread[threads]] = names[np.minimum(threads, len(names) - 1)]
    marks_steps = np.isin(
        np.arange(lanes.count), follow(lanes.of_thread, ints(trace.steps["thread"]))
    )
    leader = np.arange(lanes.count)
    for same in (np.flatnonzero(process == number) for number in distinct(process)):
        helps = (launched[same] < _DRIVING_SHARE * launched[same].sum()) & ~marks_steps[same]
        helps[launched[same].argmax()] = False
        leader[same[helps]] = same[launched[same].argmax()]
    return leader
