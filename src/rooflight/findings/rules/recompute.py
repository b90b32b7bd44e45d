"""Activation checkpointing runs the forward pass twice: time that is paid for memory."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rooflight.analysis.fixes import changes
from rooflight.analysis.model.stages import Stage
from rooflight.analysis.replay.edit import Edit
from rooflight.core import assumptions
from rooflight.core.text import format_bytes, format_share
from rooflight.core.trace import Activity, Ints, distinct, mask
from rooflight.findings.advice import Need
from rooflight.findings.rule import Finding, NotCheckedError, Rule, Subject

# With room for less than this share of the activations, the memory is as good as full.
_LEAST_SHARE = 0.05


def find(subject: Subject) -> Iterator[Finding]:
    analysis = subject.analysis
    if analysis.trace.framework == "ggml":
        return
    if not analysis.trace.ops.height and not analysis.stages.known:
        raise NotCheckedError("no ops")
    again = np.flatnonzero(
        (analysis.stages.of_launch == Stage.RECOMPUTE) & analysis.typical.launches
    )
    # Sharded weights have to be gathered for the backward pass in any case.
    sends = mask(analysis.trace.launches["activity"] == Activity.COMMUNICATION)[again]
    launches = again[~sends]
    if not len(launches):
        return
    written = _written_bytes(subject, launches)
    free = analysis.memory.free_bytes if analysis.memory else None
    evidence = (
        f"Checkpointing repeats {subject.time_of(launches)} of work{subject.a_step}, "
        f"{format_share(subject.share_of_compute(launches))} of the compute time, to save memory."
    )
    if written:
        evidence += f" Keeping its results takes up to {format_bytes(written)}."
    if free is not None:
        evidence += f" At the peak, {format_bytes(free)} is free."
    if free is None or not written:
        unknown = Need.CHECK_ROOM if analysis.memory else Need.RECORD_ROOM
        need = unknown if free is None else Need.TRY_FEWER_CHECKPOINTS
        share, most, is_sure = 1.0, 1.0, False
    else:
        share = min(assumptions.USABLE_FREE_MEMORY * free / written, 1.0)
        most, is_sure = min(share / assumptions.RESULTS_KEPT_AT_BEST, 1.0), True
        need = Need.STOP_CHECKPOINTING if share == 1 else Need.CHECKPOINT_LESS
    is_full = share < _LEAST_SHARE
    edit = _without(subject, launches, share)
    yield Finding(
        title="The backward pass recomputes activations",
        where=subject.place_of(launches),
        evidence=evidence,
        action=subject.advise(
            Need.KEEP_CHECKPOINTS if is_full else need, share=format_share(share)
        ),
        remedy="keeping the activations" + ("" if is_sure else ", if they fit,"),
        edit=None if is_full else edit,
        least=edit.with_cuts(assumptions.LEAST_HOST_SHARE) if is_sure else Edit(),
        most=_without(subject, again, most),
        launches=launches,
        assumes=(f"It is replayed without {format_share(share)} of the repeated ops.",),
        details=("The bytes are all that those ops write, and only some of them would be kept.",)
        if written and not is_full
        else (),
        count_per_step=subject.per_step(len(launches)),
        caveats=() if is_sure else ("It gains nothing unless the activations fit in memory.",),
    )


def _written_bytes(subject: Subject, launches: Ints) -> float | None:
    """In one step on one GPU. None unless most of the ops have shapes."""
    work = subject.analysis.work
    instances = work.instances[distinct(work.instance_of[launches])]
    costs = [work.rows[row].cost for row in instances["row"]]
    if 2 * sum(cost is None for cost in costs) > len(costs):
        return None
    total = sum(sum(cost.writes) for cost in costs if cost)
    return subject.per_step(total) / instances["device"].n_unique()


def _without(subject: Subject, launches: Ints, share: float) -> Edit:
    """Remove this share of each step's launches, by time, with the host's work for them."""
    analysis, time = subject.analysis, pl.col("dur_ns")
    rows = analysis.trace.launches[launches]
    within = rows.select((time.cum_sum() <= share * time.sum()).over("step", "device"))
    return changes.without_launches(analysis, launches[mask(within.to_series())])


RULE = Rule("recompute", find)
