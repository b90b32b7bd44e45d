"""The optimizer makes a pass over the parameters for each term of its update."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from rooflight.analysis.fixes import changes
from rooflight.analysis.model.stages import Stage
from rooflight.analysis.replay.edit import Edit
from rooflight.core import assumptions, intervals
from rooflight.core.cost import Cost
from rooflight.core.text import counted, format_ns
from rooflight.core.trace import Floats, Ints, distinct, ints, mask
from rooflight.costs.times import Call, Workload, estimate
from rooflight.findings.advice import Need
from rooflight.findings.claims import Turn
from rooflight.findings.rule import Finding, NotCheckedError, Rule, Subject

_STEP = r"^Optimizer\.step#(\w+)\.step$"
# Those of torch.optim 2.13. For a fused one: an op that runs once for each parameter, how many
# tensors of that size it moves, and how many the fused kernel moves. The first op found counts.
_FUSED = {
    "Adam": (("addcdiv", 4, 7),),
    "AdamW": (("addcdiv", 4, 7),),
    "Adagrad": (("addcdiv", 4, 5),),
    "SGD": (("mul", 2, 5), ("add", 3, 3)),
}
_FOREACH_ONLY = ("ASGD", "Adadelta", "Adamax", "NAdam", "RAdam", "RMSprop", "Rprop")
_AMSGRAD_TENSORS = 2
# An optimizer with these is fused or compiled already, or has sparse gradients, which neither
# `fused` nor `foreach` helps.
_NOT_THIS = r"^aten::_fused_|^triton_|^Torch-Compiled Region|sparse|coalesce"
_FOREACH_KERNEL = r"at::native::.*multi_tensor_apply_kernel<"
# Without ops, the terms of Adam's update are known by their functors.
_FUNCTORS = {
    "lerp": r"\bLerpFunctor<",
    "sqrt": r"\bSqrt<",
    "addcdiv": r"\bPointwiseOp\w+Functor<.*\bdivides<",
}
# Clipping and unscaling the gradients come just before the update, and stay.
_BEFORE_THE_UPDATE = r"LpNorm|BinaryOpScalarTensorFunctor|non_finite"
# The fewest tensors that one launch of a fused kernel has taken, in any release.
_TENSORS_A_LAUNCH = 36


@dataclass(frozen=True)
class _Update:
    """One call of an optimizer's step, and what would take its place."""

    launches: Ints
    is_foreach: bool
    kept: int
    # Expected, at worst and at best.
    after_ns: Floats


def find(subject: Subject) -> Iterator[Finding]:
    analysis = subject.analysis
    if analysis.trace.framework in ("ggml", "jax"):
        return
    has_ops = analysis.trace.ops["name"].str.starts_with("aten::").any()
    by_name = defaultdict(list)
    for name, launches in [*_in_ranges(subject)] or _by_functors(subject):
        if update := _update(subject, name, launches):
            by_name[name].append(update)
    for name, updates in by_name.items():
        yield _finding(subject, name, updates)
    if not (by_name or has_ops or subject.kernels["name"].str.contains(_FOREACH_KERNEL).any()):
        raise NotCheckedError("no ops")


def _in_ranges(subject: Subject) -> Iterator[tuple[str, pl.DataFrame]]:
    """The launches of each call of a step, with the `term` that each computes."""
    analysis, ops = subject.analysis, subject.analysis.trace.ops
    is_step = mask(ops["name"].str.starts_with("Optimizer.step#"))
    if not is_step.any():
        return
    free = subject.unclaimed()
    free = free.filter(analysis.stages.of_launch[ints(free["launch"])] == Stage.OPTIMIZER)
    parent = ints(ops["parent"])
    unsuited = np.flatnonzero(mask(ops["name"].str.contains(_NOT_THIS)))
    left_alone = {-1, *intervals.nearest_ancestor(unsuited, parent, is_step).tolist()}
    names = pl.Series([row.name for row in analysis.work.rows], dtype=pl.String)
    free = free.with_columns(
        update=intervals.nearest_ancestor(ints(free["op"]), parent, is_step),
        term=names.str.extract(r"^aten::(?:_foreach_)?(\w+?)_?$").gather(free["row"]),
        is_foreach=names.str.starts_with("aten::_foreach_").gather(free["row"]),
    )
    for launches in free.partition_by("update", maintain_order=True):
        step = launches["update"][0]
        if step not in left_alone and (found := re.match(_STEP, ops["name"][step])):
            yield found[1], launches


def _by_functors(subject: Subject) -> Iterator[tuple[str, pl.DataFrame]]:
    """Runs of PyTorch's foreach kernels that hold all of Adam's telling terms."""
    name, free = pl.col("name"), subject.unclaimed()
    if free["op"].count() > free.height / 2:
        free = free.filter(pl.col("op").is_null())
    if not free["name"].unique().str.contains(_FUNCTORS["lerp"]).any():
        return
    term = pl.coalesce(
        pl.when(name.str.contains(pattern)).then(pl.lit(term))
        for term, pattern in _FUNCTORS.items()
    )
    listed = name.str.contains(_FOREACH_KERNEL) & ~name.str.contains(_BEFORE_THE_UPDATE)
    if not free.select(pl.col("name").unique()).filter(listed).height:
        return
    free = free.sort("device", "stream", maintain_order=True).with_columns(is_foreach=listed)
    free = free.with_columns(term=term, run=pl.struct("device", "stream", "is_foreach").rle_id())
    for launches in free.filter("is_foreach").partition_by("run", maintain_order=True):
        if set(_FUNCTORS) <= set(launches["term"]):
            yield "Adam", launches


def _update(subject: Subject, name: str, launches: pl.DataFrame) -> _Update | None:
    on_cpu, is_foreach = subject.analysis.trace.on_cpu, bool(launches["is_foreach"].any())
    terms = set(launches["term"].drop_nulls())
    if marker := next((known for known in _FUSED.get(name, ()) if known[0] in terms), None):
        term, moved, fused = marker
        once = launches.filter(term=term)
        kept = once.height if is_foreach else math.ceil(once.height / _TENSORS_A_LAUNCH)
        kept = 1 if on_cpu else kept
        fused += _AMSGRAD_TENSORS if "maximum" in terms else 0
        slower = assumptions.FUSED_UPDATE_ON_CPU if on_cpu else 1.0
        after = _fused_ns(subject, once, slower * fused / moved, kept)
    elif name in _FOREACH_ONLY and terms and not (is_foreach or on_cpu):
        tensors = int(launches.drop_nulls("term")["term"].unique_counts().to_numpy().min())
        kept = launches.height // tensors * math.ceil(tensors / _TENSORS_A_LAUNCH)
        after = _at_their_rate_ns(subject, launches, 1.0, kept)
    else:
        return None
    if kept >= launches.height:
        return None
    recorded = float(launches["dur_ns"].sum())
    return _Update(ints(launches["launch"]), is_foreach, kept, np.minimum(after, recorded))


def _fused_ns(subject: Subject, launches: pl.DataFrame, factor: float, kernels: int) -> Floats:
    """For so many kernels to move `factor` times the bytes that these launches move."""
    analysis = subject.analysis
    work = analysis.work
    instances = distinct(work.instance_of[ints(launches["launch"])])
    rows = [work.rows[row] for row in ints(work.instances["row"])[instances].tolist()]
    if analysis.device and not analysis.trace.on_cpu and all(row.cost for row in rows):
        size = factor * sum(row.cost.bytes for row in rows if row.cost) / kernels
        call = Call(Cost(flops=0, bytes=round(size)), "optimizer")
        times = estimate(Workload([call]), analysis.device)
        worst = max(times.high_ns[0], times.ns[0] * assumptions.FUSED_UPDATE_AT_WORST)
        return np.array([kernels * ns for ns in (times.ns[0], worst, times.low_ns[0])])
    return _at_their_rate_ns(subject, launches, factor, kernels)


def _at_their_rate_ns(
    subject: Subject, launches: pl.DataFrame, factor: float, kernels: int
) -> Floats:
    fixed = subject.analysis.shortest_kernel_ns
    moving = factor * np.maximum(ints(launches["dur_ns"]) - fixed, 0).sum()
    doubts = np.array([1, assumptions.FUSED_UPDATE_AT_WORST, assumptions.FUSED_UPDATE_AT_BEST])
    return np.asarray(kernels * fixed + moving * doubts)


def _finding(subject: Subject, name: str, updates: list[_Update]) -> Finding:
    analysis = subject.analysis
    launches = np.concatenate([update.launches for update in updates])
    kept = np.concatenate([update.launches[: update.kept] for update in updates])
    after = np.array([update.after_ns for update in updates])
    counts = np.array([update.kept for update in updates])
    expected, worst, best = np.repeat(after / counts[:, None], counts, axis=0).T
    rest = np.setdiff1d(launches, kept)
    gone = changes.without_launches(analysis, rest, long_too=True)
    has_fused, is_named = (
        name in _FUSED,
        analysis.trace.launches["op"][int(launches[0])] is not None,
    )
    need = Need.FOREACH_OPTIMIZER
    if has_fused:
        need = Need.FUSE_ADAGRAD if name == "Adagrad" else Need.FUSE_OPTIMIZER
    way = "updates one parameter at a time"
    if updates[0].is_foreach:
        way = "passes over the parameters once for each term"
    noun = ("op", "ops") if analysis.trace.on_cpu else ("launch", "launches")
    return Finding(
        title=f"{name} {way}",
        where=f"Optimizer.step#{name}.step" if is_named else "the foreach kernels of Adam or AdamW",
        evidence=f"It makes {subject.often(len(launches), *noun)}, which take "
        f"{subject.time_of(launches)}. {'Fused' if has_fused else 'With foreach'}, "
        f"{counted(max(round(subject.per_step(len(kept))), 1), *noun)} would take an estimated "
        f"{format_ns(subject.per_step(expected.sum()))}.{subject.host_time_saved(gone, launches)}",
        action=subject.advise(need, name=name if is_named else "Adam or AdamW"),
        remedy="fusing the optimizer" if has_fused else "updating all parameters at once",
        identity=(name,),
        edit=Edit(kept, expected) | gone.with_cuts(assumptions.OPTIMIZER_HOST_SHARE),
        least=Edit(kept, worst) | gone.with_cuts(assumptions.LEAST_OVERHEAD_SHARE),
        most=Edit(kept, best) | gone,
        launches=np.sort(launches),
        assumes=(
            "A fused update reads each parameter, gradient and state once, and writes the "
            "parameter and the states."
            if has_fused
            else "With foreach the same bytes move, in fewer launches.",
            f"{assumptions.OPTIMIZER_HOST_SHARE:.0%} of the host's time for the launches that "
            "would go is taken to go with them.",
        ),
        count_per_step=subject.per_step(len(launches)),
    )


RULE = Rule("unfused-optimizer", find, turn=Turn.REPLACES)
