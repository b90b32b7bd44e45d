"""What the host does while it launches nothing: load data, run the user's Python, or overhead."""

from enum import IntEnum

import numpy as np
import polars as pl

from rooflight.analysis.timeline.host_profile import (
    ANONYMOUS,
    levels_around,
    running_at,
    threads_around,
)
from rooflight.analysis.timeline.lanes import Lanes
from rooflight.analysis.timeline.sources import without_counter
from rooflight.analysis.timeline.warm_up import WarmUp, own_time_of_calls
from rooflight.core import intervals
from rooflight.core.frames import user_line
from rooflight.core.op_names import NO_WORK
from rooflight.core.trace import (
    Ints,
    Mask,
    Nest,
    Trace,
    bounds,
    distinct,
    follow,
    ints,
    mask,
    references,
)


class Work(IntEnum):
    # A data loader that prepares each batch itself, and one that waits for its workers.
    LOADING = 0
    WAITING_FOR_WORKERS = 1
    USER = 2
    FRAMEWORK = 3
    # Calls into the runtime that recur, such as allocations.
    RUNTIME = 4


LOADER_OP = r"^enumerate\(Data(Loader|Pipe)\)#"
LOADER_FRAME = r"utils[/\\]data[/\\]dataloader\.py\(\d+\): (__next__|__iter__)$"
_WORKERS = r"MultiProcess|dataloader\.py\(\d+\): (_get_data|_try_get_data)$"
_OPERATOR = r"::|Backward\d*$"
_FRAMEWORK_RANGE = (
    r"^(Optimizer\.|DistributedDataParallel|FullyShardedDataParallel|FSDP::|Torch-Compiled Region"
    r"|TorchDynamo|CompiledFunction|## Call Compiled|Pregraph bytecode|AOTDispatcher|nccl:)"
    r"|\(dynamo_timed\)$|^(jit |np\.asarray\(jax|(Batched)?DevicePut|shard_args$)"
)
_ENGINE_FRAME = r"(^|[/\\])(vllm|sglang|flashinfer)[/\\]"
_TORCH_FRAME = r"(^|[/\\])(torch|jax|triton|torchinductor_\w+)[/\\]|^nn\.Module: "
# The stretches are labelled in about this many cells, and wherever a longer event starts or ends.
_CELLS = 4000
_LEAST_EDGE_NS = 100_000
# An operator that launches nothing for this long computes on the CPU, at the user's request.
_CPU_COMPUTE_NS = 500_000


def find_host_work(
    trace: Trace, lanes: Lanes, warm_up: WarmUp, span: tuple[int, int]
) -> pl.DataFrame:
    """Pieces of host time, none of them a stall or in a blocking call.

    Columns: stretch (a row of `Stretches`), lane, start_ns, end_ns, work (a `Work` number), and
    place: the function, range or call, or null if the trace shows none.
    """
    stretches = lanes.stretches
    start, end = stretches.start.clip(*span), stretches.end.clip(*span)
    stalls = tuple(map(np.append, lanes.stalls, warm_up.bounds))
    stretch, start, end = intervals.subtract(start, end, *stalls)
    loaders = _loaders(trace, lanes)
    parts = []
    for work, rows in loaders.partition_by("work", as_dict=True).items():
        for (lane,), on_lane in rows.partition_by("lane", as_dict=True).items():
            own = np.flatnonzero(stretches.lane[stretch] == lane)
            which, opens, closes = intervals.intersect(start[own], end[own], *bounds(on_lane))
            parts.append(_pieces(stretch[own][which], opens, closes, work[0], None))
    which, start, end = intervals.subtract(start, end, *bounds(loaders))
    stretch = stretch[which]
    long = np.bincount(stretch, end - start, len(stretches.end))[stretch] > stretches.long_ns
    parts.append(_labelled(trace, lanes, stretch[long], start[long], end[long]))
    pieces = pl.concat(parts).filter(pl.col("end_ns") > pl.col("start_ns"))
    return pieces.with_columns(lane=stretches.lane[ints(pieces["stretch"])]).sort(
        "lane", "start_ns"
    )


def _pieces(
    stretch: Ints, start: Ints, end: Ints, work: object, place: pl.Series | None
) -> pl.DataFrame:
    return pl.DataFrame({"stretch": stretch, "start_ns": start, "end_ns": end}).with_columns(
        work=pl.lit(work).cast(pl.Int64), place=pl.lit(place).cast(pl.String)
    )


def _loaders(trace: Trace, lanes: Lanes) -> pl.DataFrame:
    """Only on the threads that drive the GPU: a prefetching thread holds nothing up by itself."""
    wanted = ("name", "thread", "start_ns", "dur_ns")
    found = pl.concat(
        nest.rows.filter(nest.matching(pattern)).select(wanted)
        for nest, pattern in ((trace.op_nest, LOADER_OP), (trace.frame_nest, LOADER_FRAME))
    ).filter(pl.col("thread").is_in(lanes.driving_threads.tolist()))
    marks = (
        pl.concat(
            nest.rows["start_ns"].filter(nest.matching(_WORKERS))
            for nest in (trace.op_nest, trace.frame_nest)
        )
        if found.height
        else found["start_ns"]
    )
    start, end = bounds(found)
    held = np.searchsorted(np.sort(ints(marks)), np.array([start, end]))
    with_workers = held[1] > held[0]
    # Starting the workers leaves no mark of its own.
    with_workers |= with_workers.any() & mask(found["name"].str.ends_with("__iter__"))
    return found.with_columns(
        work=np.where(with_workers, Work.WAITING_FOR_WORKERS, Work.LOADING),
        lane=follow(lanes.of_thread, ints(found["thread"])),
    )


def _labelled(trace: Trace, lanes: Lanes, stretch: Ints, start: Ints, end: Ints) -> pl.DataFrame:
    if not len(stretch):
        return _pieces(stretch, start, end, Work.USER.value, None)
    runtime = own_time_of_calls(trace).filter(
        pl.col("thread").is_in(lanes.driving_threads.tolist())
    )
    cell = max(int((end - start).sum()) // _CELLS, _LEAST_EDGE_NS // 4)
    runtime = runtime.filter(pl.col("dur_ns") >= _LEAST_EDGE_NS // 2)
    events = [
        rows.filter(pl.col("dur_ns") >= max(cell, _LEAST_EDGE_NS))
        for rows in (trace.ops, trace.frames)
    ]
    edges = np.concatenate([side for rows in (*events, runtime) for side in bounds(rows)])
    which, start, end = intervals.split(start, end, edges, cell)
    stretch, times = stretch[which], (start + end) // 2
    work, place = _Labeller(trace, lanes, stretch, times).labels()
    call = np.searchsorted(ints(runtime["start_ns"]), times, side="right") - 1
    call = np.where(times < follow(bounds(runtime)[1], call), call, -1)
    work = np.where(call >= 0, Work.RUNTIME, work)
    place = runtime["name"].gather(references(call)).fill_null(place)
    cells = _pieces(stretch, start, end, pl.Series(work), place)
    # A few lines of the user's between two ops are ordinary dispatch, which a graph removes too.
    users = pl.col("work") == Work.USER
    length = pl.col("end_ns") - pl.col("start_ns")
    brief = users & ((length * users).sum().over("stretch") < lanes.stretches.long_ns // 2)
    cells = cells.with_columns(work=pl.when(brief).then(Work.FRAMEWORK.value).otherwise("work"))
    # The last lines before the next launch are no cause of their own either.
    slight = pl.min_horizontal(lanes.stretches.long_ns // 2, length.sum().over("stretch") // 10)
    cells = cells.filter(length.sum().over("stretch", "work", "place") >= slight)
    same = pl.struct("stretch", "work", "place").rle_id()
    joined = (pl.col("start_ns") != pl.col("end_ns").shift()).fill_null(value=False).cum_sum()
    return (
        cells.group_by(piece=same + joined, maintain_order=True)
        .agg(
            pl.col("stretch", "start_ns").first(),
            pl.col("end_ns").last(),
            pl.col("work", "place").first(),
        )
        .drop("piece")
    )


class _Ancestry:
    """The ops or frames around each sampled time, a level a row, innermost first."""

    def __init__(self, nest: Nest, innermost: Ints, opens: Ints, closes: Ints) -> None:
        self._rows = levels_around(nest, innermost)
        seen = distinct(self._rows)
        self._index = np.searchsorted(seen, self._rows)
        seen_rows = nest.rows.select(pl.col("name", "start_ns", "dur_ns").gather(references(seen)))
        self.names, self._nest = seen_rows["name"], nest
        start, end = (times[self._index] for times in bounds(seen_rows))
        self.present = self._rows >= 0
        # It began and ended within the stretch, so it is something that the stretch called.
        self.inside = self.present & (start >= opens) & (end <= closes)

    def own_ns(self) -> Ints:
        """Of the innermost: its time outside its children, or 0 if that is the lesser part."""
        parent, lasted, rows = self._nest.parent, ints(self._nest.rows["dur_ns"]), self._rows[0]
        children = np.bincount(parent + 1, lasted, len(parent) + 1)[rows + 1]
        whole = follow(lasted, rows)
        return np.where(2 * children < whole, whole - children, 0)

    def where(self, of_names: pl.Series) -> Mask:
        return np.asarray(mask(of_names)[self._index])

    def named(self, pattern: str) -> Mask:
        return np.asarray(np.append(self._nest.matching(pattern), False)[self._rows])

    def depth(self, wanted: Mask) -> Ints:
        """The level of the innermost that is wanted; beyond all levels if none is."""
        return np.where(wanted.any(axis=0), wanted.argmax(axis=0), len(wanted))

    def innermost(self, wanted: Mask) -> pl.Series:
        return self._name_at(wanted, wanted.argmax(axis=0))

    def outermost(self, wanted: Mask) -> pl.Series:
        return self._name_at(wanted, len(wanted) - 1 - wanted[::-1].argmax(axis=0))

    def _name_at(self, wanted: Mask, level: Ints) -> pl.Series:
        rows = self._rows[level, np.arange(len(level))]
        return self._nest.rows["name"].gather(references(np.where(wanted.any(axis=0), rows, -1)))


class _Labeller:
    def __init__(self, trace: Trace, lanes: Lanes, stretch: Ints, times: Ints) -> None:
        threads = threads_around(trace, lanes, stretch)
        limits = lanes.stretches.start[stretch], lanes.stretches.end[stretch]
        self._ops, self._frames = (
            _Ancestry(nest, running_at(nest, times, threads), *limits)
            for nest in (trace.op_nest, trace.frame_nest)
        )
        self._steps = trace.steps["name"]
        # Both neighbours come from one thread that only runs the backward pass.
        backward = trace.ops["thread"].filter(trace.op_nest.matching("^autograd::engine"))
        helpers = np.setdiff1d(ints(backward.unique()), threads[2])
        self._in_backward = np.isin(threads[0], helpers) & (threads[0] == threads[1])

    def labels(self) -> tuple[Ints, pl.Series]:
        ops, frames = self._ops, self._frames
        is_users = pl.Series(
            [bool(name and user_line(name)) for name in frames.names], dtype=pl.Boolean
        )
        engine = frames.named(_ENGINE_FRAME)
        users = frames.where(is_users) & ~engine & ~frames.named(ANONYMOUS)
        operators, wrappers = ops.named(_OPERATOR), ops.named(_FRAMEWORK_RANGE)
        ranges = (
            ops.present
            & ~operators
            & ~wrappers
            & ~ops.where(ops.names.is_in(self._steps.implode()))
        )
        working = [name for name in ops.names.drop_nulls().unique() if not NO_WORK.match(name)]
        computes = (ops.named("^aten::") & ops.where(ops.names.is_in(working)) & ops.inside)[0]
        computes &= ops.own_ns() >= _CPU_COMPUTE_NS
        # What the framework calls for itself, such as a hook, is still the framework's.
        machinery = frames.named(_TORCH_FRAME) | engine
        called = (users & frames.inside).any(axis=0) & ~engine.any(axis=0)
        in_framework = (
            (frames.depth(machinery) < frames.depth(users))
            | (ops.depth(operators | wrappers) < ops.depth(ranges))
            & (operators.any(axis=0) | ~users.any(axis=0))
            | self._in_backward
        )
        in_users_range = (ranges & ops.inside).any(axis=0) & ~frames.present[0]
        by_user = called | in_users_range | (computes & ~engine.any(axis=0)) | ~in_framework
        user_place = (
            frames.outermost(users & frames.inside)
            .fill_null(frames.innermost(users))
            .fill_null(ops.outermost(ranges & ops.inside))
            .fill_null(ops.innermost(operators & computes))
            .fill_null(ops.innermost(ranges))
        )
        framework_place = (
            frames.innermost(engine)
            .fill_null(ops.outermost(wrappers & ops.inside))
            .fill_null(ops.innermost(wrappers & ~ops.named("^## ")))
            .fill_null(ops.outermost(operators))
            .fill_null(frames.innermost(users))
        )
        return (
            np.where(by_user, Work.USER, Work.FRAMEWORK),
            without_counter(user_place).zip_with(pl.Series(by_user), framework_place),
        )
