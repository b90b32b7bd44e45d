"""What each launch of the typical steps does, and how much of the device's peak that is."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from rooflight.analysis.model.stages import Stage, Stages
from rooflight.analysis.ops.settings import Batches
from rooflight.analysis.ops.work import ABOVE_ROOF, Row, Work
from rooflight.core.device import Device
from rooflight.core.ops import Gemm
from rooflight.core.trace import (
    Activity,
    Floats,
    Ints,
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


@dataclass(frozen=True)
class Load:
    """Columns over `launches`, as shares of one step on one device.

    An op call's cost stands at its first launch.
    """

    launches: Ints
    stage: Ints
    ns: Floats
    communication_ns: Floats
    matrix_flops: Floats
    vector_flops: Floats
    bytes: Floats
    floor_ns: Floats
    # The time that the matrix FLOPs would take at the peak; NaN where that is unknown.
    peak_ns: Floats
    # The part of `ns` that has a cost, that has a floor, that is matrix work, and that is
    # matrix work of unknown FLOPs.
    costed_ns: Floats
    rated_ns: Floats
    matrix_ns: Floats
    unknown_ns: Floats


def _is_matrix(row: Row) -> bool:
    if row.cost and row.cost.flops is not None:
        return row.cost.matrix or row.family == "gemm"
    return row.family in _MATRIX_FAMILIES


def measure_load(
    trace: Trace, work: Work, stages: Stages, chosen: Mask, divisor: int, device: Device | None
) -> Load:
    launches = np.flatnonzero(chosen & (work.row_of >= 0))
    first = ints(work.instances["launch"])[work.instance_of[launches]] == launches
    ns = ints(trace.launches["dur_ns"])[launches] / max(divisor, 1)
    foreign = trace.on_cpu and device and device.vendor not in ("cpu", None)
    peaks = device.peak_tflops if device and not foreign else {}

    def of_rows(value: Callable[[Row], float | None]) -> Floats:
        return np.array([value(row) or 0 for row in work.rows], float)[work.row_of[launches]]

    def of_calls(value: Callable[[Row], float | None]) -> Floats:
        return np.where(first, of_rows(value), 0) / max(divisor, 1)

    flops, matrix = of_calls(lambda row: row.cost.flops if row.cost else None), of_rows(_is_matrix)
    peak = of_rows(lambda row: peaks.get((row.floor and row.floor.peak) or "", np.nan))
    # A graph that was traced whole may hold anything.
    opaque = mask(trace.launches["kind"] == Kind.GRAPH)[launches]
    uncounted = of_rows(lambda row: not row.cost or row.cost.flops is None)
    return Load(
        launches,
        stages.of_launch[launches],
        ns,
        communication_ns=ns * mask(trace.launches["activity"] == Activity.COMMUNICATION)[launches],
        matrix_flops=flops * matrix,
        vector_flops=flops * (1 - matrix),
        bytes=of_calls(lambda row: row.cost.bytes if row.cost else None),
        floor_ns=of_calls(lambda row: row.floor.ns if row.floor else None),
        peak_ns=np.where(flops * matrix > 0, flops / (peak * 1000), 0),
        costed_ns=ns * of_rows(lambda row: row.cost is not None),
        rated_ns=ns * of_rows(lambda row: row.floor is not None),
        matrix_ns=ns * np.maximum(matrix, opaque),
        unknown_ns=ns * np.maximum(matrix * uncounted, opaque),
    )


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
    if not (load.matrix_ns.any() and step_ns):
        return Throughput()
    unknown = float(load.unknown_ns.sum() / load.matrix_ns.sum())
    # Past the peak, the FLOPs are overcounted or the device is another.
    if unknown > MOST_UNKNOWN or load.peak_ns.sum() > ABOVE_ROOF * step_ns:
        return Throughput(unknown)
    again, rated = load.stage == Stage.RECOMPUTE, not np.isnan(load.peak_ns).any()
    return Throughput(
        unknown,
        flops=float(load.matrix_flops[~again].sum()),
        recomputed_flops=float(load.matrix_flops[again].sum()),
        mfu=float(load.peak_ns[~again].sum() / step_ns) if rated else None,
        hfu=float(load.peak_ns.sum() / step_ns) if rated else None,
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
    lookups = trace.ops.filter(pl.col("name") == "aten::embedding")
    if not lookups.height:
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
