"""Memory is taken from the driver and given back step after step, and each free may wait."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.timeline.warm_up import ALLOCATING_CALL, FREEING_CALL
from rooflight.core import intervals
from rooflight.core.text import format_ns, shorten
from rooflight.core.trace import Ints, bounds, distinct, ints, mask, step_at
from rooflight.findings.advice import Need
from rooflight.findings.rule import Finding, Rule, Subject

_PINNED = r"Host(Alloc|Malloc|Register|Unregister|Free)|(Malloc|Alloc|Free)Host"
_POOLED, _MAPPED = r"Async", r"Mem(Create|Map|Unmap|Release|SetAccess|AddressFree)"
# Without steps to compare, so many calls are a habit.
_RECURRING = 3


def find(subject: Subject) -> Iterator[Finding]:
    analysis = subject.analysis
    if analysis.trace.on_cpu or analysis.trace.host_timed:
        return
    subject.need_host_timeline()
    name = pl.col("name")
    calls = analysis.trace.calls.with_row_index("call").filter(
        name.str.contains(f"{ALLOCATING_CALL}|{FREEING_CALL}"),
        pl.col("thread").is_in(analysis.lanes.driving_threads.tolist()),
    )
    calls = calls.with_columns(
        wait_ns=pl.col("dur_ns") * pl.col("blocking"),
        dur_ns=pl.col("dur_ns") + pl.col("tail_ns").fill_null(0),
        pinned=name.str.contains(_PINNED),
    )
    start, end = bounds(calls)
    one_off = intervals.overlap_ns(start, end, *analysis.warm_up.bounds) > 0
    for same in calls.filter(~one_off).partition_by("pinned", maintain_order=True):
        typical = same.filter(analysis.typical.holds(ints(same["start_ns"])))
        if typical.height and _recurs(subject, same):
            yield _finding(subject, typical)


def _recurs(subject: Subject, calls: pl.DataFrame) -> bool:
    steps = subject.analysis.trace.steps
    # A free or two with no allocation leaves nothing to reuse, and is as good as a step's sync.
    few = calls.height < _RECURRING * steps.height
    if few and not calls["name"].str.contains(ALLOCATING_CALL).any():
        return False
    if steps.height < 2:
        return calls.height >= _RECURRING
    step = step_at(steps, ints(calls["start_ns"]))
    return len(distinct(step[step >= 0])) > 1


def _need(subject: Subject, calls: pl.DataFrame) -> Need:
    if calls["pinned"][0]:
        return Need.REUSE_PINNED_MEMORY
    if subject.analysis.sources.has_frame(r"\b(_cuda_emptyCache|empty_cache)\b"):
        return Need.DROP_EMPTY_CACHE
    names = calls["name"]
    if names.str.contains(_POOLED).all():
        return Need.KEEP_POOL
    if not names.str.contains(FREEING_CALL).any():
        return Need.STOP_GROWING
    return Need.RELIEVE_MEMORY if names.str.contains(_MAPPED).any() else Need.REUSE_MEMORY


def _most_time(calls: pl.DataFrame, values: pl.Series) -> str:
    times = calls.group_by(value=values, maintain_order=True).agg(pl.col("dur_ns").sum())
    return str(times.sort("dur_ns", descending=True, maintain_order=True)["value"][0])


def _next_launches(subject: Subject, calls: Ints) -> Ints:
    """The launches that these calls held up."""
    call = ints(subject.analysis.trace.launches["call"])
    launching = np.append(distinct(call[call >= 0]), -2)
    return np.flatnonzero(np.isin(call, launching[np.searchsorted(launching[:-1], calls)]))


def _finding(subject: Subject, calls: pl.DataFrame) -> Finding:
    analysis, rows = subject.analysis, ints(calls["call"])
    start, end = bounds(calls)
    idle = analysis.step.idle_during_ns(start, end)
    name = shorten(_most_time(calls, calls["name"]), 40)
    frees = int(calls["name"].str.contains(f"{FREEING_CALL}|Unregister").sum())
    counts = ((calls.height - frees, "allocation"), (frees, "free"))
    waited = subject.per_step(float(calls["wait_ns"].sum()))
    own = subject.per_step(float(calls["dur_ns"].sum())) - waited
    memory = "pinned memory" if calls["pinned"][0] else "GPU memory"
    made = " and ".join(subject.often(count, noun) for count, noun in counts if count)
    waits = f" and waits {format_ns(waited)} for queued work" if waited else ""
    return Finding(
        title=f"Repeated calls of {name} hold up the step",
        where=_most_time(calls, analysis.sources.places_of(pl.Series(rows))),
        evidence=f"The host makes {made}. That takes {format_ns(own)}{waits}, and the GPU is idle "
        f"for {format_ns(idle)} of that.",
        action=subject.advise(_need(subject, calls)),
        remedy="reusing the memory",
        identity=(memory,),
        edit=Edit(
            unblocked=rows[mask(calls["blocking"])],
            cut_lanes=analysis.lanes.of_call[rows],
            cut_starts=start,
            cut_ends=end,
        ),
        idle_ns=idle,
        host_activity=f"the host is in {name}",
        launches=_next_launches(subject, rows),
        assumes=("It is replayed without these calls, and without the waits in them.",),
        count_per_step=subject.per_step(calls.height),
    )


RULE = Rule("allocator", find)
