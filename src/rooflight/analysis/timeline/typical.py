"""The typical step: the mean of the steps that nothing out of the ordinary held up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from rooflight.analysis.timeline.budget import Budget
from rooflight.analysis.timeline.host_causes import Work
from rooflight.analysis.timeline.idle import INHERITED, Cause
from rooflight.analysis.timeline.warm_up import WarmUp
from rooflight.analysis.timeline.window import Window
from rooflight.core import intervals
from rooflight.core.trace import Floats, Ints, Mask, Trace, bounds, distinct, ints

# Shares of the median step: stalls that make a step cold, and extra waiting that makes it slow.
_COLD = 0.02
_SLOW = 0.2
# A first step that is this much longer than every later one is still warming up.
_LONG_FIRST = 1.25
# The last step lacks the time that follows the others. Beyond this share that matters.
_BETWEEN_STEPS = 0.05


@dataclass(frozen=True)
class Typical:
    # Beside `Window.steps`; a single True where the trace marks no steps.
    parts: Mask
    # The launches of these steps. Fixes apply to these.
    launches: Mask
    # The host's time for each, up to the start of the next step.
    host_start: Ints
    host_end: Ints

    @cached_property
    def count(self) -> int:
        """What a figure is divided by to give it per step."""
        return int(self.parts.sum())

    def holds(self, times: Ints) -> Mask:
        return intervals.contains(self.host_start, self.host_end, times)


def find_typical(
    trace: Trace, window: Window, budget: Budget, warm_up: WarmUp, host_work: pl.DataFrame
) -> Typical:
    own = window.own.copy()
    if not len(window.steps):
        return Typical(np.ones(1, np.bool_), own, window.edges[:1], window.edges[1:])
    start, end = bounds(trace.steps)
    following = np.maximum(np.append(start[1:], end[-1]), start)[window.steps]
    start, end = start[window.steps], end[window.steps]
    parts = ~window.partial
    if trace.has_timeline and parts.sum() > 1:
        by_cause = budget.by_part_ns.copy()
        by_cause[:, INHERITED] = 0
        stalled = np.diff(
            intervals.covered_before(*warm_up.bounds, np.append(start, following)).reshape(2, -1),
            axis=0,
        )[0]
        stalled = (
            np.maximum(stalled, by_cause[:, Cause.IDLE_WARM_UP]) + by_cause[:, Cause.IDLE_PROFILER]
        )
        reasons = _reasons(by_cause, host_work, start)
        phase = ints(trace.steps["phase"].rank("dense"))[window.steps]
        for alike in (
            np.flatnonzero(parts & (phase == number)) for number in distinct(phase[parts])
        ):
            parts[alike] = _ordinary(
                by_cause[alike], stalled[alike], reasons[alike], phased=phase[alike[0]] >= 0
            )
        between = np.median((following - end)[:-1])
        if window.steps[-1] == trace.steps.height - 1 and parts[:-1].sum() > 1:
            parts[-1] &= between <= _BETWEEN_STEPS * np.median(by_cause[parts].sum(axis=1))
    own &= np.isin(ints(trace.launches["step"]), window.steps[parts])
    return Typical(parts, own, start[parts], following[parts])


def _reasons(by_cause: Floats, host_work: pl.DataFrame, step_start: Ints) -> Floats:
    """Each step's time in things that may recur every few steps. Waiting for workers is first."""
    pieces = host_work.filter(pl.col("work") != Work.FRAMEWORK, pl.col("start_ns") >= step_start[0])
    place = pl.when(pl.col("work") != Work.WAITING_FOR_WORKERS).then(
        pl.struct("work", "place").rank("dense")
    )
    column = ints(pieces.select(place.fill_null(0)).to_series())
    by_place = np.zeros((len(step_start), column.max(initial=0) + 1))
    part = np.searchsorted(step_start, ints(pieces["start_ns"]), side="right") - 1
    np.add.at(by_place, (part, column), ints(pieces["end_ns"] - pieces["start_ns"]))
    return np.hstack([by_place, by_cause[:, [Cause.EXPOSED_COMMUNICATION, Cause.IDLE_BLOCKED]]])


def _lower_median(values: Floats) -> Floats:
    return np.asarray(np.sort(values, axis=0)[(len(values) - 1) // 2])


def _ordinary(by_cause: Floats, stalled: Floats, reasons: Floats, *, phased: bool) -> Mask:
    """Of steps of one phase. More work on the GPU is no reason to leave a step out."""
    length = by_cause.sum(axis=1)
    kept = stalled <= stalled.min() + _COLD * _lower_median(length)
    if not phased and kept[1:].sum() > 1:
        kept[0] &= length[0] <= _LONG_FIRST * length[1:][kept[1:]].max()
    waiting = length - by_cause[:, Cause.COMPUTE] - by_cause[:, Cause.EXPOSED_COPIES]
    usual = _lower_median(length[kept])
    excess = np.minimum(waiting - _lower_median(waiting[kept]), length - usual)
    slow = kept & (excess > _SLOW * usual)
    explains = slow[:, None] & (reasons - _lower_median(reasons[kept]) >= excess[:, None] / 2)
    recurs = explains.sum(axis=0) > 1
    # Workers deliver their batches in bursts, so one wait among few steps is already the pattern.
    recurs[0] = explains[1:, 0].any()
    return np.asarray(kept & (~slow | explains[:, recurs].any(axis=1)))
