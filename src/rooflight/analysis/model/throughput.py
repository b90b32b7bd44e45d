"""What each launch of the typical steps does, and how much of the device's peak that is."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from rooflight.analysis.model.stages import Stage, Stages
from rooflight.analysis.ops.rows import ABOVE_ROOF, Row
from rooflight.analysis.ops.settings import Batches
from rooflight.analysis.ops.work import Work
from rooflight.core.device import Device
from rooflight.core.ops import Gemm
from rooflight.core.trace import (
    Activity,
    Floats,
    Kind,
    Mask,
    Trace,
    distinct,
    follow,
    ints,
    mask,
)

_MATRIX_FAMILIES = ("gemm", "conv", "attention", "moe")
# With more of the matrix time uncounted, a rate would say little.
MOST_UNKNOWN = 0.5


class Load:
    """Columns over `launches`, as shares of one step on one device.

    An op call's cost stands at its first launch. The columns are long, so they are not kept.
    """

    def __init__(
        self,
        trace: Trace,
        work: Work,
        stages: Stages,
        chosen: Mask,
        divisor: int,
        device: Device | None,
    ) -> None:
        self.launches = launches = np.flatnonzero(chosen & (work.row_of >= 0))
        self.stage = stages.of_launch[launches]
        self._rows, self._row, self._divisor = work.rows, work.row_of[launches], max(divisor, 1)
        self.ns: Floats = ints(trace.launches["dur_ns"])[launches] / self._divisor
        self._first = ints(work.instances["launch"])[work.instance_of[launches]] == launches
        self._communicates = mask(trace.launches["activity"] == Activity.COMMUNICATION)[launches]
        # A graph that was traced whole may hold anything.
        self._opaque = mask(trace.launches["kind"] == Kind.GRAPH)[launches]
        self._matrix = self._of_rows(_is_matrix) > 0
        foreign = trace.on_cpu and device and device.vendor not in ("cpu", None)
        self._peaks = device.peak_tflops if device and not foreign else {}

    @property
    def communication_ns(self) -> Floats:
        return self.ns * self._communicates

    @cached_property
    def matrix_flops(self) -> Floats:
        return self._of_calls(_flops) * self._matrix

    @property
    def vector_flops(self) -> Floats:
        return self._of_calls(_flops) - self.matrix_flops

    @property
    def bytes(self) -> Floats:
        return self._of_calls(lambda row: row.cost.bytes if row.cost else None)

    @property
    def floor_ns(self) -> Floats:
        return self._of_calls(lambda row: row.floor.ns if row.floor else None)

    @property
    def peak_ns(self) -> Floats:
        """The time that the matrix FLOPs would take at the peak; NaN where that is unknown."""
        peak = self._of_rows(
            lambda row: self._peaks.get((row.floor and row.floor.peak) or "", np.nan)
        )
        return np.where(self.matrix_flops > 0, self.matrix_flops / (peak * 1000), 0)

    @property
    def costed_ns(self) -> Floats:
        return self.ns * self._of_rows(lambda row: row.cost is not None)

    @property
    def rated_ns(self) -> Floats:
        return self.ns * self._of_rows(lambda row: row.floor is not None)

    @property
    def matrix_ns(self) -> Floats:
        return self.ns * (self._matrix | self._opaque)

    @property
    def unknown_ns(self) -> Floats:
        """Matrix work of unknown FLOPs."""
        uncounted = self._of_rows(lambda row: _flops(row) is None) > 0
        return self.ns * ((self._matrix & uncounted) | self._opaque)

    def _of_rows(self, value: Callable[[Row], float | None]) -> Floats:
        return np.array([value(row) or 0 for row in self._rows], float)[self._row]

    def _of_calls(self, value: Callable[[Row], float | None]) -> Floats:
        return np.where(self._first, self._of_rows(value), 0) / self._divisor


def _flops(row: Row) -> float | None:
    return row.cost.flops if row.cost else None


def _is_matrix(row: Row) -> bool:
    if row.cost and row.cost.flops is not None:
        return row.cost.matrix or row.family == "gemm"
    return row.family in _MATRIX_FAMILIES


@dataclass(frozen=True)
class Throughput:
    # Of the matrix time; None without any.
    unknown_share: float | None = None
    # Matrix FLOPs of a step, without those that were recomputed.
    flops: float | None = None
    recomputed_flops: float | None = None
    mfu: float | None = None
    # The same with the recomputed FLOPs.
    hfu: float | None = None


def measure_throughput(load: Load, step_ns: float) -> Throughput:
    if not (step_ns and (matrix_ns := load.matrix_ns.sum())):
        return Throughput()
    unknown, peak_ns = float(load.unknown_ns.sum() / matrix_ns), load.peak_ns
    # Past the peak, the FLOPs are overcounted or the device is another.
    if unknown > MOST_UNKNOWN or peak_ns.sum() > ABOVE_ROOF * step_ns:
        return Throughput(unknown)
    again, rated = load.stage == Stage.RECOMPUTE, not np.isnan(peak_ns).any()
    return Throughput(
        unknown,
        flops=float(load.matrix_flops[~again].sum()),
        recomputed_flops=float(load.matrix_flops[again].sum()),
        mfu=float(peak_ns[~again].sum() / step_ns) if rated else None,
        hfu=float(peak_ns.sum() / step_ns) if rated else None,
    )


def count_tokens(trace: Trace, work: Work, load: Load) -> int | None:
    """Over the typical steps: as a serving engine states them, or as the model embeds them."""
    launches = trace.launches.select("call", "op")[load.launches]
    if trace.steps["phase"].count():
        batches = Batches(trace)
        passes = distinct(batches.of_calls(ints(launches["call"].drop_nulls().unique())))
        stated = [batches.all[index] for index in passes[passes >= 0].tolist()]
        counts = [batch.tokens if batch else None for batch in stated]
        return sum(filter(None, counts)) if counts and all(counts) else None
    if "aten::embedding" not in trace.op_nest.names:
        return None
    forward = distinct(ints(launches["op"])[load.stage == Stage.FORWARD])
    around = distinct(np.append(forward, follow(trace.op_nest.parent, forward)))
    lookups = trace.ops["name", "signature"][around[around >= 0]].filter(
        pl.col("name") == "aten::embedding"
    )
    calls = [trace.signatures[number].tensors for number in lookups["signature"].drop_nulls()]
    sizes = [(found[0].numel, found[1].numel) for found in calls if len(found) > 1]
    vocabulary = max((table for table, _ in sizes), default=0)
    tokens = [indices for table, indices in sizes if table == vocabulary]
    # A recommender or an image model embeds things too; a language model's products have as
    # many rows as it has tokens.
    flops: Counter[bool] = Counter()
    for row in work.rows:
        if row.cost and row.cost.matrix and row.cost.flops:
            shape = row.cost.shape
            fits = isinstance(shape, Gemm) and not {shape.m, shape.n, shape.k}.isdisjoint(tokens)
            flops[fits] += row.cost.flops * row.calls
    return sum(tokens) if flops[True] > flops[False] else None
