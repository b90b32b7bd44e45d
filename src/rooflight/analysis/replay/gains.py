"""What a change gains: the typical step replayed without it and with it, so that errors cancel."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.replay.steady import SteadyReplay
from rooflight.analysis.timeline.idle import OF_HOST, Cause
from rooflight.analysis.timeline.step import Step
from rooflight.analysis.timeline.typical import Typical
from rooflight.analysis.timeline.warm_up import WarmUp
from rooflight.core.intervals import covered_ns
from rooflight.core.trace import Activity, Mask, Trace, bounds, distinct, ints, mask


class Gains:
    """Nanoseconds a step. Both sides run warmed up, so that no fix is credited with a stall."""

    def __init__(
        self,
        trace: Trace,
        replay: SteadyReplay,
        step: Step,
        warm_up: WarmUp,
        typical: Typical,
        *,
        has_host_timeline: bool,
        has_much_unexplained: bool,
    ) -> None:
        self._trace, self._replay, self._step, self._typical = trace, replay, step, typical
        self._has_host_timeline, self._has_much_unexplained = (
            has_host_timeline,
            has_much_unexplained,
        )
        # A finding's change is asked about again when it is listed.
        self._known: WeakKeyDictionary[Edit, float] = WeakKeyDictionary()
        start, end = warm_up.bounds
        self._warm = Edit(
            removed=warm_up.launches,
            cut_lanes=ints(warm_up.stalls["lane"]),
            cut_starts=start,
            cut_ends=end,
        )

    def step_with_ns(self, edit: Edit) -> float:
        """The warm step as the replay has it, with this change."""
        return self._replay.step_ns(self._warm | edit)

    @cached_property
    def warm_step_ns(self) -> float:
        return self.step_with_ns(Edit())

    @cached_property
    def of_warming_up_ns(self) -> float:
        if not (self._warm.changes_host or self._warm.changes_gpu):
            return 0.0
        return self._held(self._warm, self._replay.step_ns(Edit()) - self.warm_step_ns, spent=0.0)

    @cached_property
    def stalled_ns(self) -> float:
        return self._replay.host_ns(Edit()) - self._replay.host_ns(self._warm)

    def of(self, edit: Edit) -> float:
        if edit not in self._known:
            gain = self.warm_step_ns - self.step_with_ns(edit)
            self._known[edit] = self._lasting(edit, gain)
        return self._known[edit]

    def with_named_waits_only(self, edit: Edit) -> float:
        after = self._replay.step_ns(self._warm | edit, inferred_waits=False)
        return self._lasting(edit, self._step_of_named_waits_ns - after)

    def if_host_kept_up(self, edit: Edit) -> float:
        return self._step_with_instant_host_ns - self.step_with_ns(edit | self._replay.instant_host)

    def host_ns(self, edit: Edit) -> float:
        """What the warm host needs for a step when it never waits."""
        return self._replay.host_ns(self._warm | edit) if edit.changes_host else self._host_ns

    @cached_property
    def _host_ns(self) -> float:
        return self._replay.host_ns(self._warm)

    def host_time_removed_ns(self, edit: Edit) -> float:
        """On the lane that loses the most."""
        lanes = self._replay.lanes_ns
        return float((lanes(self._warm) - lanes(self._warm | edit)).max())

    def gpu_time_removed_ns(self, edit: Edit) -> float:
        """The sum of the durations that go, as a mean over the devices."""
        recorded = ints(self._trace.launches["dur_ns"])
        counted = self._typical.launches.copy()
        counted[self._warm.removed] = False
        return float((recorded - edit.durations(recorded))[counted].sum()) / self._step.divisor

    @cached_property
    def model_error(self) -> float:
        """How far the unchanged replay is from the recorded step, as a share of it."""
        recorded = self._step.ns - self._step.by_cause_ns[Cause.UNEXPLAINED]
        replayed = self.warm_step_ns + self.of_warming_up_ns
        if not (self._has_host_timeline and self._step.ns):
            return 0.0
        return max(recorded - replayed, replayed - self._step.ns, 0.0) / self._step.ns

    @cached_property
    def _step_of_named_waits_ns(self) -> float:
        return self._replay.step_ns(self._warm, inferred_waits=False)

    @cached_property
    def _step_with_instant_host_ns(self) -> float:
        return self.step_with_ns(self._replay.instant_host)

    def room_ns(self, edit: Edit) -> float:
        """The most that a change of this kind could gain."""
        return self._held(edit, np.inf, spent=self.of_warming_up_ns)

    def _lasting(self, edit: Edit, gain: float) -> float:
        spent = self.of_warming_up_ns
        if self._has_host_timeline and self._trace.steps.height:
            # Where the host is the limit, the replay's error before the change does not cancel.
            gain = min(gain, max(self._step.ns - spent - self.host_ns(edit), 0.0))
        if len(edit.cut_lanes) and not (edit.changes_gpu or len(edit.unblocked)):
            # Kernels that fill the GPU may fall into a better order, but that is luck.
            gain = min(gain, self.host_time_removed_ns(edit))
        return self._held(edit, gain, spent=spent)

    def _held(self, edit: Edit, gain: float, *, spent: float) -> float:
        """No more than the recording leaves room for, once `spent` of it has gone."""
        by_cause = self._step.by_cause_ns
        room = self._step.ns - spent
        if not self._has_host_timeline:
            room = min(room, self._busy_time_freed_ns(edit))
        elif not self._computes[np.append(edit.resized, edit.removed)].any():
            room -= by_cause[Cause.COMPUTE]
        on_gpu_alone = edit.changes_gpu and not edit.changes_host
        if self._has_much_unexplained and self._has_host_timeline and not on_gpu_alone:
            # The replay lacks whatever held the GPU up then, so it blames the host for too much.
            freed = sum(by_cause[cause] for cause in (*OF_HOST, Cause.IDLE_WARM_UP)) - spent
            if edit.changes_gpu:
                freed += by_cause[Cause.IDLE_DISPATCH] + self.gpu_time_removed_ns(edit)
            room = min(room, freed)
        return min(gain, max(room, 0.0))

    @cached_property
    def _computes(self) -> Mask:
        return mask(self._trace.launches["activity"] == Activity.COMPUTE)

    def _busy_time_freed_ns(self, edit: Edit) -> float:
        """Without calls a device replays as one queue, which would count overlapped time too."""
        start, end = bounds(self._trace.launches)
        shortened = np.minimum(start + np.rint(edit.durations(end - start)).astype(np.int64), end)
        device = ints(self._trace.launches["device"])
        on_each = (self._typical.launches & (device == number) for number in distinct(device))
        freed = (
            covered_ns(start[on], end[on]) - covered_ns(start[on], shortened[on]) for on in on_each
        )
        return max(freed, default=0) / self._typical.count
