"""Kernels that take far longer than good libraries do at that shape."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from rooflight.analysis.fixes import changes
from rooflight.analysis.ops.rows import Row
from rooflight.analysis.replay.edit import Edit
from rooflight.core.kernel_names import kernel_family
from rooflight.core.op_names import without_namespace
from rooflight.core.text import counted, format_ns, format_share, shorten
from rooflight.core.trace import Floats, Ints, Kind, ints, mask
from rooflight.costs.times import MATRIX_FAMILIES, Call, Times, Workload, aligned, estimate
from rooflight.findings.estimates import basis_of
from rooflight.findings.kernel_needs import advice_for_kernel
from rooflight.findings.rule import Finding, Rule, Subject

_MOST_OPS = 5


def _at_its_best(row: Row) -> Call:
    """The row's call with aligned sizes, or without a cost if it cannot be judged."""
    cost = row.cost
    if not (cost and row.floor and cost.link == "memory") or cost.is_loose:
        return Call(None, row.family)
    # Its bytes alone say nothing of how long a matrix kernel has to take.
    if cost.flops is None and {row.family, kernel_family(row.kernel)} & set(MATRIX_FAMILIES):
        return Call(None, row.family)
    # The small kernels of a group also do work that the config does not tell of.
    if row.from_config == "group" and not cost.matrix:
        return Call(None, row.family)
    return aligned(row.call)


def find(subject: Subject) -> Iterator[Finding]:
    device = subject.rated_device()
    analysis, fusable = subject.analysis, subject.fusable
    rows = analysis.work.rows
    row_of, recorded = (ints(analysis.work.instances[name]) for name in ("row", "dur_ns"))
    claimed = [call for group in (*fusable.attention, *fusable.chains) for call in group.instances]
    candidates = changes.own_instances(analysis)
    candidates = candidates[~(np.isin(candidates, claimed) | subject.claims.instances[candidates])]
    # No library has a better kernel for the runtime's own copies and fills.
    by_runtime = mask(analysis.trace.launches["kind"].is_in([Kind.COPY, Kind.FILL]))
    has_kernel = np.isin(candidates, analysis.work.instance_of[~by_runtime])
    candidates = candidates[has_kernel]
    best = estimate(Workload(map(_at_its_best, rows)), device)
    calls = np.bincount(row_of[candidates], minlength=len(rows))
    taken = np.bincount(row_of[candidates], recorded[candidates], len(rows))
    # An estimate may lie below the floor where the device's figures are off.
    floor = np.array([row.floor.ns if row.floor else 0.0 for row in rows])
    excess = np.where(
        taken > calls * np.maximum(best.slow_from_ns, floor), taken - calls * best.ns, 0
    )
    by_op: dict[str, list[int]] = defaultdict(list)
    for row in np.argsort(-excess, kind="stable")[: np.count_nonzero(excess)].tolist():
        by_op[rows[row].name].append(row)
    for worst_first in sorted(by_op.values(), key=lambda some: -excess[some].sum())[:_MOST_OPS]:
        instances = candidates[np.isin(row_of[candidates], worst_first)]
        yield _finding(subject, worst_first, instances, best)


def _finding(subject: Subject, worst_first: list[int], instances: Ints, best: Times) -> Finding:
    analysis, per_step = subject.analysis, subject.per_step
    rows, worst = analysis.work.rows, analysis.work.rows[worst_first[0]]
    row_of, recorded = (
        ints(analysis.work.instances[name])[instances] for name in ("row", "dur_ns")
    )

    # A group's calls differ in size, and only their mean has a cost.
    for row in worst_first:
        if rows[row].from_config == "group":
            recorded = np.where(row_of == row, round(recorded[row_of == row].mean()), recorded)

    def brought_to(row_ns: Floats) -> Edit:
        factors = np.minimum(row_ns[row_of] / np.maximum(recorded, 1), 1)
        return changes.scaled(analysis, instances, factors)

    def padding(row: int) -> str:
        is_padded = _at_its_best(rows[row]).cost != rows[row].call.cost
        return " with its sizes padded" if is_padded else ""

    wanted = np.minimum(best.ns[row_of], recorded)
    floor = np.array([row.floor.ns if row.floor else 0.0 for row in rows])[row_of].sum()
    launches = changes.launches_of(analysis, instances)
    calls, shapes = subject.often(len(instances), "call"), counted(len(worst_first), "shape")
    name = shorten(without_namespace(worst.name), 48)
    return Finding(
        title=f"{name} runs at {format_share(floor / recorded.sum())} of its roof",
        where=analysis.sources.of_launches(launches)
        or (
            f"{worst.name} {worst.shape}"
            if 2 * recorded[row_of == worst_first[0]].sum() > recorded.sum()
            else worst.name
        ),
        evidence=(
            f"It has {calls} at {shapes}: {format_ns(per_step(recorded.sum()))}, against about "
            f"{format_ns(per_step(wanted.sum()))} for good kernels{padding(worst_first[0])}."
        ),
        action=advice_for_kernel(subject, worst, launches),
        remedy=f"speeding up {name}",
        identity=(worst.name,),
        edit=brought_to(best.ns),
        least=brought_to(best.high_ns),
        most=brought_to(best.low_ns),
        launches=launches,
        details=(
            *(
                f"{rows[row].shape}: {format_ns(recorded[row_of == row].mean())} a call, "
                f"estimated best {format_ns(best.ns[row])} ({format_ns(best.low_ns[row])} to "
                f"{format_ns(best.high_ns[row])}){padding(row)}"
                for row in worst_first[:5]
            ),
        ),
        assumes=(
            "It is replayed with these kernels at the estimated best for their shapes.",
            basis_of(best.origins[worst_first[0]]),
        ),
        count_per_step=per_step(len(instances)),
    )


RULE = Rule("below-roof", find, reproduces=True)
