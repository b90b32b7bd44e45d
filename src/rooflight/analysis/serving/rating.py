"""Giving the op calls that have no cost the one that the model's config implies."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from rooflight.analysis.ops.roofline import Floor, floor_of
from rooflight.analysis.ops.rows import ABOVE_ROOF, Row
from rooflight.analysis.ops.work import Work
from rooflight.analysis.serving.estimate import Estimate, PassEstimate
from rooflight.analysis.serving.placing import Slot
from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.device import Device
from rooflight.core.text import counted
from rooflight.core.trace import Ints, Trace, ints

_SINGLE = "has its sizes from the model's config, by its place in the layer"
_GROUP = "is rated as a group, on sizes from the model's config; a call has an equal share"


@dataclass
class _NewRow:
    """Op calls that share a row. They may cost differently, as a cache grows."""

    example: Row
    flops: int = 0
    bytes: int = 0
    floor_ns: float = 0.0
    # The lines of `Work.instances`, and for each the first line of the same op call.
    calls: list[Ints] = field(default_factory=list)
    leaders: list[Ints] = field(default_factory=list)

    def row(self, device: Device | None) -> Row:
        """Without its counts and times."""
        assert self.example.cost is not None
        count = len(np.unique(np.concatenate(self.leaders)))
        cost = replace(self.example.cost, flops=self.flops // count, bytes=self.bytes // count)
        try:
            floor = floor_of(cost, device) if device else None
        except UnknownCostError as error:
            return replace(self.example, cost=cost, reason=str(error))
        if floor is None:
            return replace(self.example, cost=cost, reason="the device is unknown")
        mean = Floor(max(floor.ns, self.floor_ns / count), floor.bound, floor.peak)
        return replace(self.example, cost=cost, floor=mean)


def _example(estimate: PassEstimate, slot: Slot) -> Row:
    amounts = [estimate.priced[piece].amount for piece, _ in slot.pieces]
    largest = max(amounts, key=lambda amount: amount.cost.flops or 0)
    cost, notes = largest.cost, [amount.cost.note for amount in amounts]
    note = "; ".join(dict.fromkeys(filter(None, [_GROUP if slot.group else _SINGLE, *notes])))
    if slot.group is None:
        cost = replace(cost, basis="estimated", note=note)
        return Row(largest.name, largest.family, largest.shape, "", cost, from_config="call")
    cost = Cost(
        flops=0, bytes=0, precision=cost.precision, matrix=cost.matrix, basis="estimated", note=note
    )
    shape = counted(estimate.found.batch.tokens, "token")
    return Row(slot.group, estimate.family(slot), shape, "", cost, from_config="group")


def _new_rows(work: Work, estimate: Estimate) -> list[_NewRow]:
    # An MoE op that has its shapes has had the config too, and knows better.
    free = np.array([not row.cost and not (row.family == "moe" and row.shape) for row in work.rows])
    rows: dict[object, _NewRow] = {}
    places: dict[int, tuple[Ints, Ints]] = {}
    for run in estimate.passes:
        for slot in run.known_slots():
            if id(slot) not in places:
                leaders = [calls[0] for calls in slot.runs for _ in calls]
                places[id(slot)] = np.array(slot.places), np.array(leaders)
            own, first = places[id(slot)]
            if not free[run.found.rows[own]].all():
                continue
            example = _example(run, slot)
            assert example.cost is not None
            key = example.name, example.shape, example.cost.note
            new = rows.setdefault(key, _NewRow(example))
            for piece, count in slot.pieces:
                cost = run.priced[piece].amount.cost
                new.flops += (cost.flops or 0) * count
                new.bytes += cost.bytes * count
            new.floor_ns += run.floor_ns(slot)
            new.calls.append(run.found.calls[own])
            new.leaders.append(run.found.calls[first])
    return list(rows.values())


def _tallied(trace: Trace, rows: list[Row], row_of: Ints, calls: Ints) -> list[Row]:
    """`row_of` is over the launches, and `calls` over the rows."""
    launches = trace.launches.select("name", "dur_ns", "wait_ns", row=row_of).filter(row_of >= 0)
    by_kernel = launches.group_by("row", "name").agg(pl.col("dur_ns", "wait_ns").sum(), pl.len())
    totals = (
        by_kernel.sort("dur_ns", "name", descending=True)
        .group_by("row")
        .agg(pl.col("name").first(), pl.col("dur_ns", "wait_ns", "len").sum())
    )
    tallied = [replace(row, calls=0, dur_ns=0) for row in rows]
    for number, kernel, dur_ns, wait_ns, count in totals.iter_rows():
        tallied[number] = replace(
            rows[number],
            kernel=rows[number].kernel or kernel,
            calls=int(calls[number]),
            launches=count,
            dur_ns=dur_ns,
            wait_ns=wait_ns,
        )
    return tallied


def with_estimates(trace: Trace, work: Work, estimate: Estimate, device: Device | None) -> Work:
    rows, row = list(work.rows), ints(work.instances["row"]).copy()
    leader, ns = np.arange(len(row)), np.zeros(len(row))
    for run in estimate.passes:
        ns[run.found.calls] = run.found.ns
    for new in _new_rows(work, estimate):
        calls, leaders, made = (
            np.concatenate(new.calls),
            np.concatenate(new.leaders),
            new.row(device),
        )
        # A small kernel that beats its floor does less than its name and place suggest.
        is_small = made.cost is not None and not made.cost.matrix
        if not (is_small and new.floor_ns > ABOVE_ROOF * ns[calls].sum()):
            row[calls], leader[calls] = len(rows), leaders
            rows.append(made)
    if len(rows) == len(work.rows):
        return work
    kept, line = np.unique(leader, return_inverse=True)
    instance_of = np.append(line, -1)[work.instance_of]
    row_of = np.append(row[kept], -1)[instance_of]
    rows = _tallied(trace, rows, row_of, np.bincount(row[kept], minlength=len(rows)))
    ranked = sorted((n for n, own in enumerate(rows) if own.calls), key=lambda n: -rows[n].dur_ns)
    rank = np.zeros(len(rows), np.int32)
    rank[ranked] = np.arange(len(ranked))
    sums = {
        name: pl.Series(np.bincount(line, ints(work.instances[name]))).cast(dtype)
        for name, dtype in work.instances.select("launches", "dur_ns").schema.items()
    }
    instances = work.instances[kept].with_columns(row=rank[row[kept]], **sums)
    return replace(
        work, rows=[rows[number] for number in ranked], instances=instances, instance_of=instance_of
    )
