"""Edits that stand for real fixes: fusing ops, dropping a sync, capturing a graph."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.timeline.host_causes import Work
from rooflight.core import assumptions
from rooflight.core.trace import Floats, Ints, Mask, Role, bounds, distinct, ints, mask


def calls_of(analysis: Analysis, launches: Ints) -> Ints:
    calls = distinct(ints(analysis.trace.launches["call"])[launches])
    return calls[calls >= 0]


def launches_of(analysis: Analysis, instances: Ints) -> Ints:
    return np.flatnonzero(np.isin(analysis.work.instance_of, instances))


def own_instances(analysis: Analysis) -> Ints:
    """The op calls of the typical steps, by stream and then in order."""
    first = ints(analysis.work.instances["launch"])
    own = np.flatnonzero(analysis.typical.launches[first])
    return own[np.argsort(analysis.waits.stream[first[own]], kind="stable")]


def without_host_time(
    analysis: Analysis, calls: Ints, *, keep_ns: int = 0, long_too: bool = False
) -> Edit:
    """Cut these calls, and the dispatch that leads up to each, from the host's timeline."""
    stretches = analysis.lanes.stretches
    rows = np.flatnonzero(np.isin(stretches.next_call, calls))
    lead_in = long_too | ~stretches.long[rows]
    start = np.where(lead_in, stretches.start[rows], stretches.end[rows])
    end = bounds(analysis.trace.calls)[1][stretches.next_call[rows]]
    return Edit(
        cut_lanes=stretches.lane[rows], cut_starts=np.minimum(start + keep_ns, end), cut_ends=end
    )


def _issuing_only(analysis: Analysis, launches: Ints) -> Ints:
    staying = np.delete(ints(analysis.trace.launches["call"]), launches)
    calls = calls_of(analysis, launches)
    return calls[~np.isin(calls, staying)]


def without_launches(analysis: Analysis, launches: Ints, *, long_too: bool = False) -> Edit:
    """Remove launches, with the calls that issued nothing else."""
    calls = _issuing_only(analysis, launches)
    host = without_host_time(analysis, calls, long_too=long_too)
    return Edit(removed=launches, unblocked=calls) | host


def without_calls(analysis: Analysis, launches: Ints) -> Edit:
    """Cut the calls that issued only these launches, but not the dispatch before them."""
    return without_waiting(analysis, _issuing_only(analysis, launches))


def scaled(analysis: Analysis, instances: Ints, factors: Floats | float) -> Edit:
    """Multiply the duration of each op call, down to the shortest kernel at most."""
    factor = np.ones(analysis.work.instances.height)
    factor[instances] = factors
    launches = launches_of(analysis, instances)
    recorded = ints(analysis.trace.launches["dur_ns"])[launches]
    wanted = recorded * factor[analysis.work.instance_of[launches]]
    shortest = np.minimum(recorded, analysis.shortest_kernel_ns)
    return Edit(resized=launches, durations_ns=np.maximum(wanted, shortest))


def fused(analysis: Analysis, groups: list[list[int]], durations_ns: ArrayLike) -> list[Edit]:
    """Replace each group of op calls by one kernel, in the place of its first launch.

    `durations_ns` has a line for each group, and there is an edit for each of its columns.
    """
    members = np.array([instance for group in groups for instance in group], np.int64)
    firsts = ints(analysis.work.instances["launch"])[[group[0] for group in groups]]
    durations = np.maximum(np.array(durations_ns, float), analysis.shortest_kernel_ns)
    rest = without_launches(analysis, np.setdiff1d(launches_of(analysis, members), firsts))
    return [Edit(resized=firsts, durations_ns=column) | rest for column in durations.T]


def captured_calls(analysis: Analysis, *, across_host_work: bool) -> Ints:
    """The calls that graph capture would fold into the call before them.

    A graph can hold no sync and none of the user's host work, and does not outlive its step.
    """
    trace, stretches = analysis.trace, analysis.lanes.stretches
    own = np.flatnonzero(analysis.typical.launches)
    step_of_call = np.full(trace.calls.height + 1, -2)
    step_of_call[ints(trace.launches["call"])[own]] = ints(trace.launches["step"])[own]
    step_of_call[:-1][mask(trace.calls["blocking"])] = -2
    step_of_call[-1] = -2
    last, upcoming = step_of_call[stretches.last_call], step_of_call[stretches.next_call]
    joins = (upcoming != -2) & (upcoming == last) & (across_host_work | ~_holds_own_work(analysis))
    calls = stretches.next_call[joins]
    # A graph that is already there costs what it costs.
    return np.asarray(calls[~mask(trace.calls["role"] == Role.GRAPH_LAUNCH)[calls]])


def _holds_own_work(analysis: Analysis) -> Mask:
    """For each stretch, whether the user's code does something there that must still run."""
    own = analysis.host_work.filter(
        pl.col("work").is_in([Work.LOADING, Work.WAITING_FOR_WORKERS, Work.USER])
    )
    return np.isin(np.arange(len(analysis.lanes.stretches.end)), ints(own["stretch"]))


def without_pieces(pieces: pl.DataFrame) -> Edit:
    """Cut these rows of `Analysis.host_work`."""
    lanes, starts, ends = (ints(pieces[name]) for name in ("lane", "start_ns", "end_ns"))
    return Edit(cut_lanes=lanes, cut_starts=starts, cut_ends=ends)


def without_waiting(analysis: Analysis, calls: Ints) -> Edit:
    """Let these blocking calls return at once."""
    start, end = (times[calls] for times in bounds(analysis.trace.calls))
    return Edit(
        unblocked=calls, cut_lanes=analysis.lanes.of_call[calls], cut_starts=start, cut_ends=end
    )


def as_graph(analysis: Analysis, calls: Ints) -> Edit:
    return without_host_time(analysis, calls, keep_ns=assumptions.GRAPH_NODE_NS, long_too=True)
