"""How the typical steps' collectives sit among the other launches, and what that lets a fix do."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes import changes
from rooflight.analysis.ops.messages import LIBRARY_OP, Message
from rooflight.analysis.ops.rows import Row
from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.timeline.idle import Cause
from rooflight.core import assumptions, intervals
from rooflight.core.trace import (
    Activity,
    Floats,
    Ints,
    Role,
    bounds,
    distinct,
    follow,
    ints,
    mask,
)
from rooflight.costs.times import achievable_gbps

_MERGEABLE = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce")
# Up to this size, or without a size up to this time, a collective is mostly its fixed cost.
_SMALL_BYTES = 256 << 10
_SMALL_NS = 30_000
# So many a step are a loop over tensors. A few in a row may each need the one before.
_MANY = 8
_SHORTEST_RUN = 4
# What such a loop does to each tensor, and which passes nothing on to the next.
_PER_TENSOR_OP = r"^aten::(div_?|mul_?|copy_|fill_|zero_)$"
_NEVER = 2**62


@dataclass(frozen=True)
class Communication:
    # A line a launch, by device and in order of issue:
    #   launch, message, device, stream, step, dur_ns
    #   exposed_ns: its part of the step's exposed communication, over all typical steps
    #   link_ns: its time on the link, or null if its size or its link is unknown
    #   shortest_ns: the shortest recorded of its like
    #   transfer_ns: the first of those two that is known, and no more than it took
    #   free_ns: the compute that ran since the collective before it ended
    #   blocks: whether the next launch waits for it
    #   run: equal for small ones that could be merged, else null
    table: pl.DataFrame
    # The least step that leaves the busiest stream time for its transfers.
    least_step_ns: float


def find_communication(analysis: Analysis) -> Communication | None:
    trace, work = analysis.trace, analysis.work
    order = analysis.waits.order[analysis.typical.launches[analysis.waits.order]]
    order = order[np.argsort(ints(trace.launches["device"])[order], kind="stable")]
    place = np.flatnonzero(work.message_of[order] >= 0)
    if not len(place):
        return None
    launch = order[place]
    rows = work.row_of[launch].tolist()
    on_link = {row: _link_ns(analysis, work.rows[row]) for row in set(rows)}
    sized = np.array([message.bytes is not None for message in work.messages])
    table = trace.launches[launch].select(
        "name",
        "device",
        "step",
        "dur_ns",
        launch=launch,
        stream=analysis.waits.stream[launch],
        message=work.message_of[launch],
        sized=sized[work.message_of[launch]],
        link_ns=pl.Series([on_link[row] for row in rows], dtype=pl.Float64),
        exposed_ns=_exposed_ns(analysis, launch),
        free_ns=_free_ns(analysis, launch),
    )
    # Without a size, only the one at the same place in another step is known to be its like.
    nth = pl.int_range(pl.len()).over("device", "step", "message", "name")
    table = table.with_columns(nth=pl.when(~pl.col("sized")).then(nth))
    table = table.with_columns(shortest_ns=pl.col("dur_ns").min().over("message", "name", "nth"))
    needed = _first_to_need(analysis, order, place)
    computing = np.flatnonzero(work.message_of[order] < 0)
    following = np.append(computing, _NEVER)[np.searchsorted(computing, place)]
    table = table.with_columns(
        transfer_ns=pl.min_horizontal(pl.coalesce("link_ns", "shortest_ns"), "dur_ns"),
        blocks=needed <= following,
        run=_runs(analysis, table, order, place, needed),
    )
    by_stream = np.bincount(ints(table["stream"]), table["transfer_ns"].to_numpy())
    return Communication(table, float(by_stream.max()) / analysis.typical.count)


def _link_ns(analysis: Analysis, row: Row) -> float | None:
    device = analysis.device
    if not (device and row.cost and row.floor and row.message) or row.launches != row.calls:
        return None
    gbps = achievable_gbps(device, to_peers=row.cost.link == "peer")
    ns, ranks = row.cost.bytes / gbps, row.message.group.size
    gpus = analysis.trace.device_hint.count
    # AMD's GPUs have a link to each other one, so a smaller group has only some of the links.
    if device.vendor == "amd" and gpus and ranks and 1 < ranks < gpus:
        ns *= (gpus - 1) / (ranks - 1)
    return ns + assumptions.COLLECTIVE_LATENCY_NS


def _exposed_ns(analysis: Analysis, launch: Ints) -> Ints:
    spans = analysis.step.spans([Cause.EXPOSED_COMMUNICATION])
    start, end = (times[launch] for times in bounds(analysis.trace.launches))
    device, exposed = ints(analysis.trace.launches["device"])[launch], np.zeros_like(launch)
    for (number,), own in spans.partition_by("device", as_dict=True).items():
        on = np.flatnonzero(device == number)
        on = on[np.argsort(start[on], kind="stable")]
        # Time in two collectives at once goes to the earlier.
        since = np.clip(_latest_before(end[on]), start[on], end[on])
        exposed[on] = intervals.overlap_ns(
            since, end[on], ints(own["start_ns"]), ints(own["end_ns"])
        )
    return exposed


def _latest_before(end: Ints) -> Ints:
    return np.append(-_NEVER, np.maximum.accumulate(end))[:-1]


def _free_ns(analysis: Analysis, launch: Ints) -> Ints:
    launches = analysis.trace.launches
    (start, end), device = bounds(launches), ints(launches["device"])
    computes = mask(launches["activity"] == Activity.COMPUTE) & analysis.typical.launches
    step, free = ints(launches["step"]), np.zeros_like(launch)
    opens = np.full(step.max() + 2, _NEVER)
    np.minimum.at(opens, step[computes], start[computes])
    for number in distinct(device[launch]):
        on = np.flatnonzero(device[launch] == number)
        on = on[np.argsort(start[launch[on]], kind="stable")]
        rows, compute = launch[on], computes & (device == number)
        since = np.minimum(np.maximum(_latest_before(end[rows]), opens[step[rows]]), start[rows])
        free[on] = intervals.overlap_ns(since, start[rows], start[compute], end[compute])
    return free


def _first_to_need(analysis: Analysis, order: Ints, place: Ints) -> Ints:
    """For each collective, the place in `order` from which on other launches wait for it."""
    trace, waits = analysis.trace, analysis.waits
    place_of = np.full(trace.launches.height, -1)
    place_of[order] = np.arange(len(order))
    is_other, needed = analysis.work.message_of[order] < 0, np.full(len(order), _NEVER)
    for waiter, awaited in waits.of_launch.items():
        if place_of[waiter] >= 0 and is_other[place_of[waiter]]:
            for launch in awaited:
                if place_of[launch] >= 0:
                    needed[place_of[launch]] = min(needed[place_of[launch]], place_of[waiter])
    others = np.flatnonzero(is_other)
    if len(others) and not (trace.calls["role"] == Role.WAIT_EVENT).any():
        # The trace shows no waits at all, so only running beside it proves that one does not wait.
        start, end = (times[order] for times in bounds(trace.launches))
        following = others[np.minimum(np.searchsorted(others, place), len(others) - 1)]
        waited = (following > place) & (start[following] >= end[place])
        needed[place[waited]] = following[waited]
    needed[others] = others
    # What waits for a launch also waits for all before it on that stream.
    stream = waits.stream[order]
    for number in distinct(stream[place]):
        backwards = np.flatnonzero(stream == number)[::-1]
        needed[backwards] = np.minimum.accumulate(needed[backwards])
    return needed[place]


def _runs(
    analysis: Analysis, table: pl.DataFrame, order: Ints, place: Ints, needed: Ints
) -> pl.Series:
    """A run ends where the host, or real work on the GPU, may use a result of it."""
    trace, messages = analysis.trace, analysis.work.messages
    launches = trace.launches["op", "call", "activity"][order]
    per_tensor = np.append(trace.op_nest.matching(_PER_TENSOR_OP), False)[ints(launches["op"])]
    copies = mask(launches["activity"] == Activity.COPY)
    work_before = np.append(
        0, np.cumsum((analysis.work.message_of[order] < 0) & ~per_tensor & ~copies)
    )
    syncs_before = np.searchsorted(
        np.flatnonzero(mask(trace.calls["blocking"])), ints(launches["call"])[place]
    )
    run, last_key, number, first_needed = [], None, -1, _NEVER
    columns = table.select("message", "shortest_ns", "stream", "step").iter_rows()
    for (which, shortest, *where), at, need, syncs in zip(
        columns, place.tolist(), needed.tolist(), syncs_before.tolist(), strict=True
    ):
        message = messages[which]
        is_small = _is_small(message, shortest)
        key = (message._replace(bytes=None), where, syncs) if is_small else None
        if key != last_key or work_before[at] > work_before[min(first_needed, at)]:
            number, first_needed = number + 1, _NEVER
        last_key, first_needed = key, min(first_needed, need)
        run.append(number if is_small else None)
    long_enough = pl.len().over("run") >= _SHORTEST_RUN
    runs = pl.DataFrame({"run": run}, {"run": pl.Int64}).select(pl.when(long_enough).then("run"))
    many = runs["run"].count() >= _MANY * analysis.step.divisor
    return runs["run"] if many else runs["run"].clear(len(run))


def _is_small(message: Message, shortest_ns: int) -> bool:
    small = shortest_ns <= _SMALL_NS if message.bytes is None else message.bytes <= _SMALL_BYTES
    return small and message.kind in _MERGEABLE


def merged(analysis: Analysis, rows: pl.DataFrame, *, slower: float = 1.0) -> Edit:
    """Each run as one collective, in the place of its last. Only one fixed cost remains."""
    sizes = np.array([message.bytes or 0 for message in analysis.work.messages])
    size, duration = pl.col("size"), pl.col("dur_ns")
    on_link = (pl.col("link_ns") - assumptions.COLLECTIVE_LATENCY_NS).fill_null(
        size / assumptions.UNKNOWN_LINK_GBPS
    )
    # The longest holds the waiting for other ranks, which the merged one would do too.
    whole = slower * (duration.max() + on_link.sum() - on_link.get(duration.arg_max()))
    runs = (
        rows.with_columns(size=sizes[ints(rows["message"])])
        .group_by("run", maintain_order=True)
        .agg(pl.col("launch").last(), ns=pl.min_horizontal(whole, duration.sum()))
    )
    kept = ints(runs["launch"])
    gone = np.setdiff1d(ints(rows["launch"]), kept)
    durations: Floats = runs["ns"].to_numpy().astype(float)
    return Edit(kept, durations) | changes.without_launches(analysis, gone) | _ops(analysis, gone)


def _ops(analysis: Analysis, launches: Ints) -> Edit:
    """Cut the host's time in the library's ops around these launches."""
    ops, calls = analysis.trace.ops, changes.calls_of(analysis, launches)
    of_library = analysis.trace.op_nest.matching(LIBRARY_OP)
    inner = follow(ints(analysis.trace.calls["op"]), calls)
    outer = intervals.outermost_ancestor(inner, analysis.trace.op_nest.parent, of_library)
    staying = np.delete(np.arange(analysis.trace.launches.height), launches)
    staying = staying[analysis.work.message_of[staying] >= 0]
    shared = intervals.outermost_ancestor(
        ints(analysis.trace.launches["op"])[staying], analysis.trace.op_nest.parent, of_library
    )
    own = (outer >= 0) & ~np.isin(outer, shared)
    start, end = (times[outer[own]] for times in bounds(ops))
    return Edit(cut_lanes=analysis.lanes.of_call[calls[own]], cut_starts=start, cut_ends=end)
