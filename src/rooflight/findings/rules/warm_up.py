"""Stalls that a warm run would not have. No other fix is credited with them."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rooflight.analysis.timeline.host_profile import profile_host
from rooflight.analysis.timeline.warm_up import Stall
from rooflight.analysis.timeline.window import step_numbers
from rooflight.core.text import counted, format_ns, shorten
from rooflight.core.trace import bounds, ints, step_at
from rooflight.findings.advice import Need
from rooflight.findings.rule import Finding, Rule, Subject

# Stalls of under this share of a step are not worth a word.
_WORTH_NAMING = 0.05
_LISTED = 5
_NEEDS = {Stall.HICCUP: Need.IGNORE_HICCUP, Stall.GRAPH_CAPTURE: Need.SKIP_CAPTURE}


def find(subject: Subject) -> Iterator[Finding]:
    analysis = subject.analysis
    if not analysis.has_host_timeline:
        return
    stalls, trace = analysis.warm_up.stalls, analysis.trace
    start, end = bounds(stalls)
    total = int((end - start).sum())
    if (
        total <= _WORTH_NAMING * analysis.step_ns
        and analysis.gains.of_warming_up_ns <= 0.01 * analysis.step_ns
    ):
        return
    by_kind = (
        stalls.group_by("kind").agg(pl.col("dur_ns").sum()).sort("dur_ns", "kind", descending=True)
    )
    longest = stalls.sort("dur_ns", descending=True, maintain_order=True)[:_LISTED]
    is_hiccup = by_kind["kind"][0] == Stall.HICCUP
    kinds = ", ".join(
        f"{kind} {format_ns(ns)}" for kind, ns in by_kind.rows()[:3] if ns > total / 100
    )
    what = (
        f"{counted(stalls.height, 'stall')} of "
        f"{format_ns(total)}{' in all' if stalls.height > 1 else ''}"
    )
    place = profile_host(trace, start, end, [ints(stalls["thread"])]).place
    in_stall = (ints(trace.launches["call"]) >= 0) & np.isin(
        ints(trace.launches["call"]), np.searchsorted(ints(trace.calls["start_ns"]), start)
    )
    yield Finding(
        title="A launch call stalls once" if is_hiccup else "The recording holds warm-up",
        where=place
        or ("in the first calls of several ops" if stalls.height > 1 else longest["name"][0]),
        evidence=f"The host has {what}{_in_steps(subject)}"
        + ("." if is_hiccup and by_kind.height == 1 else f": {kinds}.")
        + (" No other gain counts them." if stalls.height > 1 else " No other gain counts it."),
        action=subject.advise(_NEEDS.get(by_kind["kind"][0], Need.WARM_UP)),
        remedy="a run without that stall" if is_hiccup else "warming up first",
        edit=None,
        one_off_ns=total,
        stretches=(start, end),
        assumes=("These stalls are taken not to come again in a longer run.",),
        launches=np.union1d(np.flatnonzero(in_stall), analysis.warm_up.launches),
        details=tuple(
            f"{format_ns(ns)} of {kind}, at {shorten(name, 80)}."
            for name, kind, ns in longest.select("name", "kind", "dur_ns").rows()
        ),
    )


def _in_steps(subject: Subject) -> str:
    trace, stalls = subject.analysis.trace, subject.analysis.warm_up.stalls
    if trace.steps.height < 2:
        return ""
    by_step = np.bincount(
        step_at(trace.steps, ints(stalls["start_ns"])) + 1, ints(stalls["dur_ns"])
    )
    share, row = by_step.max() / by_step.sum(), int(by_step.argmax()) - 1
    if row < 0 or share <= 0.5:
        return ""
    number = step_numbers(trace.steps)[row]
    return f" in step {number}" if share > 0.99 else f", mostly in step {number}"


RULE = Rule("warm-up", find)
