"""The typical step's time by cause. The verdict, the budget and every gain are shares of it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from rooflight.analysis.timeline.budget import Budget
from rooflight.analysis.timeline.idle import INHERITED, OF_HOST, Cause
from rooflight.analysis.timeline.typical import Typical
from rooflight.core import intervals
from rooflight.core.trace import Floats, Ints, Mask, Trace, ints, mask

_ALWAYS_UNEXPLAINED = 0.05


@dataclass(frozen=True)
class Step:
    # The pieces of the budget, and which of them belong to the typical steps.
    all_spans: pl.DataFrame
    own: Mask
    by_cause_ns: dict[Cause, float]
    # The typical steps times the devices: what a sum over `spans` is divided by.
    divisor: int
    # The standard deviation of their lengths.
    spread_ns: float

    @property
    def ns(self) -> float:
        return sum(self.by_cause_ns.values())

    def spans(self, causes: Iterable[Cause] = Cause) -> pl.DataFrame:
        wanted = np.isin(list(Cause), list(causes))
        return self.all_spans.filter(self.own & wanted[self.all_spans["cause"].to_numpy()])

    def idle_during_ns(self, start: Ints, end: Ints) -> float:
        """A step's idle time, of the kinds that the host causes, within these intervals."""
        spans = self.spans(OF_HOST)
        overlap = intervals.overlap_ns(ints(spans["start_ns"]), ints(spans["end_ns"]), start, end)
        return float(overlap.sum()) / self.divisor


def typical_step(budget: Budget, typical: Typical, cold_start_ns: float) -> Step:
    spans = _without_cold_start(budget.spans, round(cold_start_ns))
    cause = spans["cause"].to_numpy()
    own = typical.parts[spans["part"].to_numpy()] & ~np.isin(cause, INHERITED)
    sums = np.bincount(cause, (ints(spans["end_ns"]) - ints(spans["start_ns"])) * own, len(Cause))
    divisor = typical.count * len(budget.devices)
    each = budget.by_part_ns[typical.parts]
    return Step(
        spans,
        own,
        {kind: float(sums[kind]) / divisor for kind in Cause},
        divisor,
        spread_ns=float(np.delete(each, INHERITED, axis=1).sum(axis=1).std()),
    )


def _without_cold_start(spans: pl.DataFrame, cold_start_ns: int) -> pl.DataFrame:
    """The end of a step before it would fill the first `cold_start_ns` of a first step."""
    if not cold_start_ns:
        return spans
    length = pl.col("end_ns") - pl.col("start_ns")
    of_host = pl.col("cause").is_in([kind.value for kind in (*INHERITED, *OF_HOST)])
    passed = ((length * of_host).cum_sum() - length * of_host).over("device")
    trimmed = (cold_start_ns - passed).clip(0, length) * of_host
    start, first = ints(spans["start_ns"]).copy(), mask(spans["part"] == 0)
    start[first] += ints(spans.filter(first).select(trimmed).to_series())
    return spans.with_columns(start_ns=start)


def unseen_work_ns(trace: Trace, budget: Budget, typical: Typical) -> Floats:
    """For each launch, the unexplained time just before it, if every typical step has much.

    Such time is most likely GPU work that the file lacks, which no fix to the host removes.
    """
    unseen = np.zeros(trace.launches.height)
    each = budget.by_part_ns[typical.parts]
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
