"""From a reader's loose events to a linked `Trace`: launch to call, op, step and frame.

Links go by correlation id and by nesting in time. Flow events are unreliable and are not used.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from rooflight.core import assumptions, intervals
from rooflight.core.notices import Notice
from rooflight.core.text import counted
from rooflight.core.trace import (
    CALLS,
    FRAMES,
    LAUNCHES,
    OPS,
    STEPS,
    Activity,
    Direction,
    Ints,
    Kind,
    Mask,
    Nest,
    Role,
    Schema,
    Trace,
    bounds,
    follow,
    ints,
    mask,
    references,
    step_at,
    table,
)
from rooflight.readers import names
from rooflight.readers.orphans import adopt_orphans
from rooflight.readers.steps import find_steps
from rooflight.readers.times import damage
from rooflight.readers.times.clocks import align_clocks
from rooflight.readers.times.coverage import with_recorded_span
from rooflight.readers.times.deadlines import deadlines_ns, proving_calls
from rooflight.readers.times.dependent import without_dependent_waits
from rooflight.readers.times.strays import place_strays

# Ids repeat across processes. A format of one process leaves `process` out.
_IDS: Schema = {"correlation": pl.Int64, "external_id": pl.Int64, "process": pl.Int32}
_LOOSE_LAUNCHES: Schema = {**LAUNCHES, **_IDS, "device": pl.Int64}
_LOOSE_CALLS: Schema = {
    **CALLS,
    **_IDS,
    "event_correlation": pl.Int64,
    # These describe the call's launch, and win over what the GPU side says.
    **{name: LAUNCHES[name] for name in ("bytes", "direction", "workgroups", "workgroup_size")},
}
_LOOSE_OPS: Schema = {**OPS, "external_id": pl.Int64, "process": pl.Int32}
_LOOSE_STEPS: Schema = {**STEPS, "process": pl.Int32}


@dataclass
class Events:
    """Tables in any order, with absolute times and whichever `_LOOSE_*` columns a format has."""

    launches: pl.DataFrame
    calls: pl.DataFrame = field(default_factory=pl.DataFrame)
    ops: pl.DataFrame = field(default_factory=pl.DataFrame)
    frames: pl.DataFrame = field(default_factory=pl.DataFrame)
    # If the reader found the steps itself: in order, and as many for each process that has any.
    steps: pl.DataFrame | None = None
    # A launch's `external_id` names its op, even in a replayed graph; without one it has none.
    launches_name_ops: bool = False


def link(trace: Trace, events: Events) -> Trace:
    """Fill in the tables of `trace`, whose other fields the reader has set.

    It takes the large tables out of `events`, so that they are not held twice.
    """
    calls, ops = _loose(_LOOSE_CALLS, events.calls), _loose(_LOOSE_OPS, events.ops)
    frames = table(FRAMES, events.frames)
    launches, unstamped = damage.drop_unstamped(
        _loose(_LOOSE_LAUNCHES, events.launches), _first_start(calls, ops)
    )
    events.launches = events.calls = events.ops = events.frames = pl.DataFrame()
    origin = _first_start(launches, calls, ops, frames) or 0
    from_origin = pl.col("start_ns") - origin
    launches = launches.with_columns(from_origin, pl.col("device", "stream").fill_null(0))
    if not (np.diff(ints(launches["start_ns"])) > 0).all():
        launches = launches.sort("start_ns", "correlation", "dur_ns")
    ops, frames = _nested(ops.with_columns(from_origin)), _nested(frames.with_columns(from_origin))
    calls = calls.with_columns(from_origin).sort("start_ns", "correlation")
    calls = _place_calls(calls, ops, frames)
    marked = find_steps(ops) if events.steps is None else events.steps.with_columns(from_origin)
    marked = _loose(_LOOSE_STEPS, marked)
    launches = _describe(launches.with_columns(call=_calls_of(launches, calls)), calls)
    calls = _classify_calls(calls, launches)
    launches, repairs = _with_true_times(launches, calls)
    adopted = adopt_orphans(launches, calls, ops)
    if repairs or adopted.count() > launches["call"].count():
        launches = _describe(launches.with_columns(call=adopted), calls)
        calls = _classify_calls(calls, launches)
    launches = _in_order(without_dependent_waits(launches, calls, trace.device_hint))
    launches = _place_launches(launches, calls, ops, marked)
    if events.launches_name_ops:
        launches = launches.with_columns(op=_rows_of(launches, "external_id", ops, "external_id"))
    # A launch that was moved may have been the first event.
    moved = _first_start(launches, calls, ops, frames) or 0
    rebased = pl.col("start_ns") - moved
    trace = replace(
        trace,
        launches=table(LAUNCHES, launches).with_columns(rebased),
        calls=table(CALLS, calls).with_columns(rebased),
        ops=table(OPS, ops).with_columns(rebased),
        frames=frames.with_columns(rebased),
        steps=_joint_steps(marked).with_columns(rebased),
        origin_ns=trace.origin_ns + origin + moved,
        warnings=(*trace.warnings, *unstamped, *repairs),
    )
    trace = with_recorded_span(trace)
    return replace(trace, warnings=(*trace.warnings, *_lost_kernels(trace)))


def _with_true_times(
    launches: pl.DataFrame, calls: pl.DataFrame
) -> tuple[pl.DataFrame, list[Notice]]:
    proof = proving_calls(launches, calls)
    launches, offsets = align_clocks(launches, calls, proof)
    launches = launches.with_columns(deadline=deadlines_ns(proof, calls))
    launches, misplaced = place_strays(launches, calls, ints(launches["deadline"]))
    launches = _in_order(launches)
    launches, clipped = damage.clip_overruns(launches, ints(launches["deadline"]))
    return launches, [*offsets, *misplaced, *clipped]


def _in_order(launches: pl.DataFrame) -> pl.DataFrame:
    in_order = launches["start_ns"].is_sorted()
    return launches if in_order else launches.sort("start_ns", maintain_order=True)


def _lost_kernels(trace: Trace) -> list[Notice]:
    """Of those that no other warning covers."""
    lost = trace.calls.filter("lost")["start_ns"]
    if trace.recorded_ns:
        lost = lost.filter(lost.is_between(*trace.recorded_ns, closed="left"))
    if not (len(lost) and trace.launches.height):
        return []
    return [
        Notice(
            "lost-kernels",
            f"{counted(len(lost), 'kernel launch', 'kernel launches')} without a kernel in the "
            "file: the time where they would have run counts as unexplained, not as idle",
        )
    ]


def _calls_of(launches: pl.DataFrame, calls: pl.DataFrame) -> pl.Series:
    """An id of 0 means none, unless it is as unique as any other."""
    key = pl.col("correlation")
    if (calls["correlation"] == 0).sum() > 1 or (launches["correlation"] == 0).sum() > 1:
        key = key.replace(0, None)
    return _rows_of(launches, key, calls)


def _loose(schema: Schema, rows: pl.DataFrame) -> pl.DataFrame:
    return table(schema, rows).with_columns(pl.col("process").fill_null(0))


def _first_start(*tables: pl.DataFrame) -> int | None:
    return min((int(ints(rows["start_ns"]).min()) for rows in tables if rows.height), default=None)


def _nested(rows: pl.DataFrame) -> pl.DataFrame:
    thread, (start, end) = ints(rows["thread"]), bounds(rows)
    # Of two ops with the same times, the outer one is a range, or was given its id first.
    is_ops = "is_range" in rows.columns
    ties = (ints(rows["external_id"]), ~mask(rows["is_range"])) if is_ops else ()
    # A file is nearly in order of start, so only the rows that start together need more keys.
    order = np.lexsort((start, thread))
    tied = np.append((np.diff(start[order]) == 0) & (np.diff(thread[order]) == 0), False)
    places = np.flatnonzero((tied | np.roll(tied, 1))[: len(order)])
    some = order[places]
    order[places] = some[np.lexsort([key[some] for key in (*ties, -end, start, thread)])]
    if (np.diff(order) < 0).any():
        rows, thread, start, end = rows[order], thread[order], start[order], end[order]
    return rows.with_columns(parent=references(intervals.parents(thread, start, end)))


def _enclosing(nest: pl.DataFrame, rows: pl.DataFrame) -> Ints:
    return intervals.innermost(Nest(nest), ints(rows["thread"]), *bounds(rows))


def _rows_of(
    asking: pl.DataFrame, key: str | pl.Expr, rows: pl.DataFrame, column: str = "correlation"
) -> pl.Series:
    """For each row of `asking`, the first of `rows` in its process whose `column` equals `key`."""
    index = rows.select("process", key=column, row=pl.int_range(pl.len(), dtype=pl.Int32))
    on = ["process", "key"]
    found = asking.select("process", key=key).join(
        index.drop_nulls().unique(on, keep="first"), on=on, how="left", maintain_order="left"
    )
    return found["row"]


def _ops_named(rows: pl.DataFrame, ops: pl.DataFrame, wanted: Mask) -> Ints:
    """The op that each row names by external id. Older files repeat the correlation id there."""
    asked = rows["external_id"].filter(wanted).count()
    if not asked or (rows["external_id"] == rows["correlation"]).sum() > 0.9 * rows.height:
        return np.full(rows.height, -1)
    named = ints(_rows_of(rows, pl.col("external_id").replace(0, None), ops, "external_id"))
    return np.where(follow(ints(ops["start_ns"]), named) <= ints(rows["start_ns"]), named, -1)


def _place_calls(calls: pl.DataFrame, ops: pl.DataFrame, frames: pl.DataFrame) -> pl.DataFrame:
    op = _enclosing(ops, calls)
    named = _ops_named(calls, ops, op < 0)
    # Some ROCm versions number the thread of a call differently from that of its op.
    adopted = (op < 0) & (follow(bounds(ops)[1], named) >= ints(calls["start_ns"]))
    op = np.where(adopted, named, op)
    thread = np.where(adopted, follow(ints(ops["thread"]), op), ints(calls["thread"]))
    calls = calls.with_columns(op=references(op), thread=pl.Series(thread, dtype=pl.Int32))
    return calls.with_columns(
        frame=references(_enclosing(frames, calls)),
        role=names.by_name(calls["name"], names.call_role, pl.String()).cast(pl.Enum(Role)),
        event_call=_rows_of(calls, "event_correlation", calls),
    )


def _describe(launches: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Settle each launch's activity, direction and size from its name and its call."""
    of_call = {
        name: pl.lit(calls[name].gather(launches["call"]))
        for name in ("bytes", "direction", "workgroups", "workgroup_size")
    }
    activity = names.by_name(launches["name"], names.kernel_activity, pl.String())
    named = names.by_name(launches["name"], names.copy_direction, pl.String())
    is_copy = (pl.col("kind") == Kind.COPY) | (pl.lit(activity) == Activity.COPY)
    direction = pl.coalesce(of_call.pop("direction"), "direction", named.cast(pl.Enum(Direction)))
    return launches.with_columns(
        activity=pl.when(is_copy).then(pl.lit(Activity.COPY.value)).otherwise(activity),
        direction=pl.when(is_copy).then(direction),
        **{name: pl.coalesce(column, name) for name, column in of_call.items()},
    )


def _classify_calls(calls: pl.DataFrame, launches: pl.DataFrame) -> pl.DataFrame:
    row, role, direction = pl.int_range(pl.len()), pl.col("role"), pl.col("direction")

    def launched(condition: pl.Expr) -> pl.Series:
        found = np.zeros(calls.height + 1, np.bool_)
        found[ints(launches.filter(condition)["call"])] = True
        return pl.Series(found[:-1])

    large = pl.col("bytes").fill_null(0) > assumptions.STAGED_UPLOAD_BYTES
    host_copy = launched(direction.is_in([Direction.TO_HOST, Direction.TO_DEVICE]))
    staged = launched(pl.col("pageable") & ((direction == Direction.TO_HOST) | large))
    # A copy kernel states no direction; a call that outlasted its own copy waited for it.
    end = pl.col("start_ns") + pl.col("dur_ns")
    call_end = pl.lit(calls.select(end).to_series().gather(launches["call"]))
    host_copy |= launched(direction.is_null() & (end <= call_end))
    waits = (
        pl.lit(host_copy) & ~pl.col("name").str.contains(names.QUEUES_ONLY) & (role == Role.COPY)
    )
    calls = calls.with_columns(has_launch=launched(pl.col("call").is_not_null()))
    has_launch = pl.col("has_launch")
    # A call named INVALID, or one that is new to us, is known by what it launched.
    calls = calls.with_columns(
        role=pl.when(has_launch & (role == Role.OTHER))
        .then(pl.lit(Role.LAUNCH.value, CALLS["role"]))
        .otherwise(role)
    )
    last_begin, last_end = (
        pl.when(role == edge).then(row).forward_fill().over("process").fill_null(-1)
        for edge in (Role.BEGIN_CAPTURE, Role.END_CAPTURE)
    )
    # A runtime call and the driver call inside it are one launch, whichever has the kernel.
    wraps = pl.when(has_launch).then("start_ns").backward_fill().over("thread") < end
    wrapped = pl.when(has_launch).then(end).forward_fill().over("thread") > pl.col("start_ns")
    accounted_for = has_launch | wraps.fill_null(value=False) | wrapped.fill_null(value=False)
    return calls.with_columns(
        blocking=role.is_in([Role.DEVICE_SYNC, Role.STREAM_SYNC, Role.EVENT_SYNC]) | waits | staged,
        lost=(role == Role.LAUNCH) & ~accounted_for & (last_begin <= last_end),
    )


def _launched_earlier(launches: pl.DataFrame) -> pl.Series:
    """Correlation ids rise, so one below all that have a call dates from before them."""
    has_call = pl.col("call").is_not_null()
    by_id, by_time = (
        pl.col(name) < pl.col(name).filter(has_call).min().over("process")
        for name in ("correlation", "start_ns")
    )
    predates = pl.when(pl.col("correlation") > 0).then(by_id).otherwise(by_time)
    return launches.select((~has_call & predates).fill_null(value=False)).to_series()


def _place_launches(
    launches: pl.DataFrame, calls: pl.DataFrame, ops: pl.DataFrame, marked: pl.DataFrame
) -> pl.DataFrame:
    call, start = ints(launches["call"]), ints(launches["start_ns"])
    earlier = mask(_launched_earlier(launches))
    inner = np.where(
        call >= 0, follow(ints(calls["op"]), call), _ops_named(launches, ops, call < 0)
    )
    replayed = mask((calls["role"] == Role.GRAPH_LAUNCH).gather(launches["call"]))
    op = intervals.nearest_ancestor(
        np.where(earlier | replayed, -1, inner), ints(ops["parent"]), ~mask(ops["is_range"])
    )
    issued = np.where(inner >= 0, follow(ints(ops["start_ns"]), inner), start)
    issued = np.where(call >= 0, follow(ints(calls["start_ns"]), call), issued)
    step = step_at(_joint_steps(marked), issued)
    for (process,), own in marked.partition_by("process", as_dict=True).items():
        rows = mask(launches["process"] == process)
        step[rows] = step_at(own, issued[rows])
    return launches.with_columns(
        op=references(op),
        step=references(np.where(earlier, -1, step)),
        earlier=pl.Series(earlier),
        device=pl.col("device").clip(0, 2**31 - 1),
    )


def _joint_steps(marked: pl.DataFrame) -> pl.DataFrame:
    """Step k of the trace spans step k of all its processes."""
    start = pl.col("start_ns")
    joint = marked.group_by(k=pl.int_range(pl.len()).over("process"), maintain_order=True).agg(
        pl.exclude("start_ns", "dur_ns").first(),
        start.min(),
        dur_ns=(start + pl.col("dur_ns")).max() - start.min(),
    )
    return table(STEPS, joint)
