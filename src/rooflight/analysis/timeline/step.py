"""The typical step's time by cause. The verdict, the budget and every gain are shares of it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rooflight.analysis.timeline.budget import Budget
from rooflight.analysis.timeline.idle import INHERITED, OF_HOST, Cause
from rooflight.analysis.timeline.typical import Typical
from rooflight.core import intervals
from rooflight.core.trace import Floats, Ints, Trace, ints

_ALWAYS_UNEXPLAINED = 0.05


@dataclass(frozen=True)
class Step:
    # The pieces of the budget that belong to the typical steps.
    spans: pl.DataFrame
    by_cause_ns: dict[Cause, float]
    # The typical steps times the devices: what a sum over `spans` is divided by.
    divisor: int
    # The standard deviation of their lengths.
    spread_ns: float

    @property
    def ns(self) -> float:
        return sum(self.by_cause_ns.values())

    def idle_during_ns(self, start: Ints, end: Ints) -> float:
        """A step's idle time, of the kinds that the host causes, within these intervals."""
        spans = self.spans.filter(pl.col("cause").is_in([cause.value for cause in OF_HOST]))
        overlap = intervals.overlap_ns(ints(spans["start_ns"]), ints(spans["end_ns"]), start, end)
        return float(overlap.sum()) / self.divisor


def typical_step(budget: Budget, typical: Typical, cold_start_ns: float) -> Step:
    """The end of a step before it would fill the first `cold_start_ns` of a first step."""
    length, cause = pl.col("end_ns") - pl.col("start_ns"), pl.col("cause")
    inherited = cause.is_in([kind.value for kind in INHERITED])
    of_host = cause.is_in([kind.value for kind in (*INHERITED, *OF_HOST)])
    part = ints(budget.spans["part"])
    passed = ((length * of_host).cum_sum() - length * of_host).over("device")
    trimmed = (round(cold_start_ns) - passed).clip(0, length) * of_host
    start = ints(budget.spans["start_ns"]).copy()
    start[part == 0] += ints(budget.spans.filter(part == 0).select(trimmed).to_series())
    spans = budget.spans.with_columns(start_ns=start).filter(typical.parts[part], ~inherited)
    sums = np.bincount(ints(spans["cause"]), ints(spans["end_ns"] - spans["start_ns"]), len(Cause))
    divisor = typical.count * len(budget.devices)
    each = budget.by_part_ns(len(typical.parts))[typical.parts]
    return Step(
        spans,
        {kind: float(sums[kind]) / divisor for kind in Cause},
        divisor,
        spread_ns=float(np.delete(each, INHERITED, axis=1).sum(axis=1).std()),
    )


def unseen_work_ns(trace: Trace, budget: Budget, typical: Typical) -> Floats:
    """For each launch, the unexplained time just before it, if every typical step has much.

    Such time is most likely GPU work that the file lacks, which no fix to the host removes.
    """
    unseen = np.zeros(trace.launches.height)
    each = budget.by_part_ns(len(typical.parts))[typical.parts]
    if (each[:, Cause.UNEXPLAINED] <= _ALWAYS_UNEXPLAINED * each.sum(axis=1)).any():
        return unseen
    spans = budget.spans.filter(pl.col("cause") == Cause.UNEXPLAINED.value)
    start, device = ints(trace.launches["start_ns"]), ints(trace.launches["device"])
    for (number,), own in spans.partition_by("device", as_dict=True).items():
        rows = np.flatnonzero(device == number)
        following = np.searchsorted(start[rows], ints(own["end_ns"]))
        length = ints(own["end_ns"] - own["start_ns"])
        unseen[rows] = np.bincount(following, length, len(rows) + 1)[:-1]
    return unseen
