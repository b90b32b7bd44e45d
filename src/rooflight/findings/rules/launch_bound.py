"""The host issues launches more slowly than the GPU runs them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rooflight.analysis.fixes import changes
from rooflight.analysis.timeline.framework import Framework
from rooflight.analysis.timeline.idle import Cause
from rooflight.core import assumptions
from rooflight.core.op_names import JITTED
from rooflight.core.text import format_ns
from rooflight.core.trace import Ints, Role, distinct, ints, mask
from rooflight.findings.advice import Need
from rooflight.findings.rule import Finding, Rule, Subject

# The default of --xla_gpu_graph_min_graph_size.
_LEAST_XLA_GRAPH = 5


def find(subject: Subject) -> Iterator[Finding]:
    analysis = subject.analysis
    if analysis.trace.on_cpu:
        return
    subject.need_host_timeline()
    calls = changes.captured_calls(analysis, across_host_work=False)
    if not len(calls):
        return
    launches = np.flatnonzero(np.isin(ints(analysis.trace.launches["call"]), calls))
    edit = changes.as_graph(analysis, calls)
    removed = analysis.gains.host_time_removed_ns(edit)
    spacing = removed / subject.per_step(len(calls)) + assumptions.GRAPH_NODE_NS
    duration = ints(analysis.trace.launches["dur_ns"])[launches].mean()
    idle = analysis.step.idle_during_ns(edit.cut_starts, edit.cut_ends)
    yield Finding(
        title="Launches arrive too slowly",
        where=f"{subject.often(len(launches), 'launch', 'launches')}, issued one by one",
        evidence=(
            f"On average the host takes {format_ns(spacing)} a launch and the GPU "
            f"{format_ns(duration)}; the GPU waits for them {format_ns(idle)}{subject.a_step}."
        ),
        action=_action(subject, calls),
        remedy="capturing the launches as a graph",
        edit=edit,
        idle_ns=analysis.step.by_cause_ns[Cause.IDLE_LAUNCH],
        launches=launches,
        assumes=(
            "Each run of launches between syncs and your own host work is replayed as one graph, "
            f"which costs the host {format_ns(assumptions.GRAPH_NODE_NS)} a node.",
        ),
        count_per_step=subject.per_step(len(launches)),
    )


def _action(subject: Subject, captured: Ints) -> str:
    analysis, calls = subject.analysis, subject.analysis.trace.calls
    if not calls["name"].gather(captured).str.contains("^(cu|hip)|^INVALID$").any():
        return subject.advise(Need.CAPTURE_ELSEWHERE)
    if analysis.framework == Framework.JAX and _dispatched_one_by_one(subject, captured):
        return subject.advise(Need.JIT_THE_STEP)
    has_graph = (calls["role"] == Role.GRAPH_LAUNCH).any()
    action = subject.advise(Need.CAPTURE_THE_REST if has_graph else Need.CAPTURE)
    if analysis.framework in (Framework.VLLM, Framework.SGLANG, Framework.GGML, Framework.JAX):
        return action
    # Those before a step's first launch or after its last are in nobody's way.
    blocking = np.flatnonzero(mask(calls["blocking"]))
    following = distinct(np.searchsorted(captured, blocking))
    following = following[(following > 0) & (following < len(captured))]
    step = np.searchsorted(analysis.typical.host_start, ints(calls["start_ns"])[captured], "right")
    if (breaks := int((step[following] == step[following - 1]).sum())) < 2 * analysis.typical.count:
        return action
    waits = subject.often(breaks, "sync")
    return f"{action} {subject.advise(Need.CAPTURE_NEEDS_NO_SYNC, waits=waits)}"


def _dispatched_one_by_one(subject: Subject, captured: Ints) -> bool:
    """XLA makes no graph of a program with only a few kernels."""
    jitted = subject.analysis.trace.ops.filter(pl.col("name").str.starts_with(JITTED))
    calls = int(subject.analysis.typical.holds(ints(jitted["start_ns"])).sum())
    return len(captured) < _LEAST_XLA_GRAPH * calls


RULE = Rule("launch-bound", find)
