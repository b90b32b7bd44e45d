"""Stalls of the host that happen once: loading kernels, first allocations, tuning, compiling."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import polars as pl

from rooflight.analysis.timeline.host_profile import running_at, threads_around
from rooflight.analysis.timeline.lanes import Lanes
from rooflight.core import intervals
from rooflight.core.trace import Ints, Kind, Mask, Role, Trace, bounds, follow, ints, mask, step_at


class Stall(StrEnum):
    KERNEL_LOADING = "kernel loading"
    ALLOCATION = "first allocations"
    AUTOTUNING = "autotuning"
    COMPILATION = "compilation"
    GRAPH_CAPTURE = "graph capture"
    SET_UP = "library set-up"
    FIRST_STEP = "host work of the first step alone"
    # In a call that has run before, so that the trace shows no reason for it.
    HICCUP = "one-off stall"


ALLOCATING_CALL = r"Malloc|MemAlloc|HostAlloc|HostRegister|MemCreate|MemMap|MemSetAccess"
FREEING_CALL = r"Free|MemUnmap|MemRelease"
_LOADING_CALL = r"Module(Load| Loading)|LibraryLoad|Function Loading"
_AUTOTUNING = (
    r"benchmark_all_configs|autotune_to_one_config|_template_autotuning"
    r"|autotuner\.py\(\d+\): _bench$"
)
COMPILING = (
    r"\(dynamo_timed\)$|^(_compile\.)?compile_inner$|^entire_frame_compile$"
    r"|convert_frame\.py\(\d+\): _compile$|compile_fx\.py\(\d+\): compile_fx"
    r"|triton.compiler.compiler\.py\(\d+\): compile$"
    r"|^jax/pjit\.py\(\d+\): cache_miss$|^backend_compile"
)
_IMPORTING = r"^<frozen importlib\._bootstrap>\(\d+\): _find_and_load$"
# A stall is at least this long, and this many times what the same thing usually takes.
_LEAST_NS = 500_000
_TIMES_USUAL_CALL, _TIMES_USUAL_OP, _TIMES_USUAL_STEP = 20, 5, 5
# Without steps to compare, something that stalls this often is part of the program.
_RECURRING = 3
_TINY_ELEMENTS = 10_000
_COLUMNS = {
    "name": pl.String,
    "kind": pl.String,
    "thread": pl.Int32,
    "start_ns": pl.Int64,
    "dur_ns": pl.Int64,
}


@dataclass(frozen=True)
class WarmUp:
    # One line a stall, none overlapping another of its lane: name, kind (a `Stall`), thread,
    # start_ns, dur_ns and lane.
    stalls: pl.DataFrame
    # The trial runs of an autotuner or a compiler.
    launches: Ints

    @property
    def bounds(self) -> tuple[Ints, Ints]:
        return bounds(self.stalls)


def find_warm_up(trace: Trace, lanes: Lanes, start_ns: int, end_ns: int) -> WarmUp:
    tools = _one_off(trace, pl.concat([_in_tools(trace), _captures(trace)]))
    loading = _one_off(trace, _slow_launches(trace, lanes))
    is_cold = bool(
        tools.filter(pl.col("kind") != Stall.SET_UP).height
        or (loading["kind"] == Stall.KERNEL_LOADING).sum() > 1
        or (
            loading["dur_ns"].filter(loading["kind"] == Stall.KERNEL_LOADING) > 20 * _LEAST_NS
        ).any()
    )
    in_runtime = _in_runtime(trace)
    # A cold start frees and allocates many times, and still does so only once.
    in_runtime = in_runtime if is_cold and trace.steps.height < 2 else _one_off(trace, in_runtime)
    found = pl.concat(
        [
            tools,
            loading,
            in_runtime,
            _first_calls(trace, lanes, is_cold=is_cold),
            _only_in_first_step(trace, lanes),
        ]
    )
    found = found.filter(pl.col("thread").is_in(lanes.driving_threads.tolist()))
    found = found.with_columns(lane=follow(lanes.of_thread, ints(found["thread"])))
    trials = tools.filter(pl.col("kind").is_in([Stall.AUTOTUNING, Stall.COMPILATION]))
    call = ints(trace.launches["call"])
    issued = follow(ints(trace.calls["start_ns"]), call)
    return WarmUp(
        _disjoint(found, lanes, start_ns, end_ns),
        np.flatnonzero((call >= 0) & intervals.contains(*bounds(trials), issued)),
    )


def _stalls(rows: pl.DataFrame, kind: pl.Expr | Stall) -> pl.DataFrame:
    named = kind if isinstance(kind, pl.Expr) else pl.lit(kind.value)
    return rows.with_columns(kind=named).select(
        pl.col(name).cast(dtype) for name, dtype in _COLUMNS.items()
    )


def _in_tools(trace: Trace) -> pl.DataFrame:
    """The outermost ranges and frames of compilers, autotuners and imports."""
    found = []
    for nest in (trace.ops, trace.frames):
        long = nest.filter(pl.col("dur_ns") >= _LEAST_NS)
        for pattern, kind in (
            (_AUTOTUNING, Stall.AUTOTUNING),
            (COMPILING, Stall.COMPILATION),
            (_IMPORTING, Stall.SET_UP),
        ):
            found.append(_stalls(long.filter(pl.col("name").str.contains(pattern)), kind))
    rows = pl.concat(found).sort("start_ns", "dur_ns", descending=[False, True])
    reach = (pl.col("start_ns") + pl.col("dur_ns")).cum_max()
    outermost = rows.filter((reach > reach.shift()).fill_null(value=True).over("thread"))
    # An import that holds a whole step is the program itself.
    (start, end), (step_start, step_end) = bounds(outermost), bounds(trace.steps)
    return outermost.filter(
        np.searchsorted(step_end, end, "right") <= np.searchsorted(step_start, start)
    )


def _slow_launches(trace: Trace, lanes: Lanes) -> pl.DataFrame:
    """The first launch of a kernel loads its module, inside the call."""
    launches = trace.launches.select("name", "call", "kind")
    launches = launches.filter(pl.col("call").is_not_null(), pl.col("kind") != Kind.OP)
    launches = launches.sort("call").with_columns(is_first=pl.col("name").is_first_distinct())
    launches = launches.unique("call", keep="first", maintain_order=True)
    call = ints(launches["call"])
    calls = trace.calls[call].with_columns(
        kernel=launches["name"],
        is_first=launches["is_first"],
        has_room=lanes.waiting_for_room[call] == 0,
    )
    # Of a few calls most may have stalled, so the usual one is among the quicker.
    alike = pl.when(pl.col("role") == Role.GRAPH_LAUNCH).then("kernel")
    usual = pl.col("dur_ns").quantile(0.25, "lower").over(alike)
    stalled = calls.with_columns(usual=usual).filter(
        ~pl.col("blocking"),
        "has_room",
        pl.col("dur_ns") > pl.max_horizontal(_LEAST_NS, _TIMES_USUAL_CALL * pl.col("usual")),
    )
    loads = pl.col("is_first") & pl.col("role").is_in([Role.LAUNCH, Role.GRAPH_LAUNCH])
    return _stalls(
        stalled.with_columns(name="kernel", dur_ns=pl.col("dur_ns") - pl.col("usual")),
        pl.when(loads)
        .then(pl.lit(Stall.KERNEL_LOADING.value))
        .otherwise(pl.lit(Stall.HICCUP.value)),
    )


def own_time_of_calls(trace: Trace) -> pl.DataFrame:
    """The calls that neither launch nor wait, and what a waiting call does after its wait."""
    other = pl.col("role") == Role.OTHER
    return trace.calls.filter(other | (pl.col("tail_ns") > 0)).with_columns(
        start_ns=pl.when(other).then("start_ns").otherwise(pl.col("start_ns") + pl.col("dur_ns")),
        dur_ns=pl.when(other).then("dur_ns").otherwise("tail_ns"),
    )


def _in_runtime(trace: Trace) -> pl.DataFrame:
    name = pl.col("name")
    allocates, loads = name.str.contains(ALLOCATING_CALL), name.str.contains(_LOADING_CALL)
    calls = own_time_of_calls(trace).filter(pl.col("dur_ns") > _LEAST_NS // 50)
    calls = calls.filter(allocates | loads | (pl.col("dur_ns") > _LEAST_NS))
    return _stalls(
        calls,
        pl.when(allocates)
        .then(pl.lit(Stall.ALLOCATION.value))
        .when(loads)
        .then(pl.lit(Stall.KERNEL_LOADING.value))
        .otherwise(pl.lit(Stall.SET_UP.value)),
    )


def _one_off(trace: Trace, stalls: pl.DataFrame) -> pl.DataFrame:
    """Leave out what the steps pay again and again."""
    if not stalls.height:
        return stalls
    if (steps := trace.steps.height) < 2:
        frees = int(trace.calls["name"].str.contains(FREEING_CALL).sum())
        allocations = int(trace.calls["name"].str.contains(ALLOCATING_CALL).sum())
        churns = frees >= max(_RECURRING, allocations / 2)
        recurs = (
            pl.when(pl.col("kind") == Stall.ALLOCATION)
            .then(churns)
            .when(pl.col("kind").is_in([Stall.HICCUP, Stall.SET_UP]))
            .then(pl.len().over("name") >= _RECURRING)
            .otherwise(statement=False)
        )
        return stalls.filter(~recurs)
    step, keep = step_at(trace.steps, ints(stalls["start_ns"])), np.ones(stalls.height, np.bool_)
    for (_,), group in stalls.with_row_index("row").partition_by("name", as_dict=True).items():
        rows = ints(group["row"])
        by_step = np.bincount(step[rows] + 1, ints(group["dur_ns"]), steps + 1)
        usual = np.sort(by_step[1:])[(steps - 1) // 2]
        # Every few steps is recurring too, once it outlasts the first half of the recording.
        late = np.count_nonzero(by_step[1 + steps // 2 :])
        if not usual and late > 1 and np.count_nonzero(by_step[1:]) >= _RECURRING:
            usual = np.median(by_step[by_step > 0])
        if usual and late:
            keep[rows] = by_step[step[rows] + 1] > _TIMES_USUAL_STEP * usual
    return stalls.filter(keep)


def _first_calls(trace: Trace, lanes: Lanes, *, is_cold: bool) -> pl.DataFrame:
    """Libraries set themselves up and choose their kernels inside an op's first call."""
    stretches, ops = lanes.stretches, trace.ops
    rows = np.flatnonzero(stretches.end - stretches.start > _LEAST_NS)
    opens, closes = stretches.start[rows], stretches.end[rows]
    op = running_at(trace.op_nest, (opens + closes) // 2, threads_around(trace, lanes, rows))
    is_operator: Mask = trace.op_nest.matching("::") & ~mask(ops["is_range"])
    keep = np.append(is_operator, False)[op]
    op, opens, closes = op[keep], opens[keep], closes[keep]
    began, ended = (times[op] for times in bounds(ops))
    start, end = np.maximum(opens, began), np.minimum(closes, ended)
    alike = (
        ops.filter(pl.col("signature").is_in(ops["signature"].gather(op).implode()))
        .sort("start_ns")
        .group_by("signature")
        .agg(first_ns=pl.col("start_ns").first(), later_ns=pl.col("dur_ns").slice(1).median())
    )
    # With no later call to compare with, an op that launches nothing may compute on the CPU.
    is_tiny = [_is_tiny(trace, number) for number in ints(ops["signature"])[op].tolist()]
    suspect = pl.Series(
        is_cold & ((began < opens) | (ended > closes) | np.array(is_tiny, np.bool_))
    )
    found = (
        ops[op]
        .with_columns(began_ns=began, start_ns=start, dur_ns=end - start, suspect=suspect)
        .join(alike, on="signature", maintain_order="left")
        .filter(
            pl.col("began_ns") == pl.col("first_ns"),
            pl.col("dur_ns") > _LEAST_NS,
            (pl.col("dur_ns") > _TIMES_USUAL_OP * pl.col("later_ns")).fill_null(pl.col("suspect")),
        )
    )
    return _stalls(found, Stall.SET_UP)


def _only_in_first_step(trace: Trace, lanes: Lanes) -> pl.DataFrame:
    """Host work that the later steps have nothing like, such as compiling without stacks."""
    stretches, (step_start, step_end) = lanes.stretches, bounds(trace.steps)
    none = pl.DataFrame(schema=_COLUMNS)
    if trace.steps.height < _RECURRING or trace.steps["phase"].n_unique() > 1:
        return none
    start, end = stretches.start.clip(step_start[0]), stretches.end.clip(max=step_end[-1])
    length = np.where(stretches.next_call >= 0, end - start, 0)
    later = length[end > step_start[1]].max(initial=0)
    least = max(_TIMES_USUAL_STEP * later, np.median(step_end - step_start) / 2, _LEAST_NS)
    rows = np.flatnonzero((length > least) & (end <= step_start[1]))
    # What the later steps spend at most may be ordinary work.
    calls = trace.calls[stretches.next_call[rows]]
    found = calls.with_columns(
        name=pl.lit("the first step"), start_ns=start[rows], dur_ns=length[rows] - later
    )
    return _stalls(found, Stall.FIRST_STEP) if len(rows) else none


def _is_tiny(trace: Trace, signature: int) -> bool:
    call = trace.signatures[signature] if signature >= 0 else None
    if call is None or call.args is None:
        return False
    return sum(tensor.numel for tensor in call.tensors) < _TINY_ELEMENTS


def _captures(trace: Trace) -> pl.DataFrame:
    """From the start of each graph's capture to its end."""
    marks = trace.calls.filter(pl.col("role").is_in([Role.BEGIN_CAPTURE, Role.END_CAPTURE]))
    closed = pl.when(pl.col("role") == Role.END_CAPTURE).then(pl.col("start_ns") + pl.col("dur_ns"))
    marks = marks.with_columns(dur_ns=closed.shift(-1).over("thread") - pl.col("start_ns"))
    return _stalls(marks.filter(role=Role.BEGIN_CAPTURE).drop_nulls("dur_ns"), Stall.GRAPH_CAPTURE)


def _disjoint(stalls: pl.DataFrame, lanes: Lanes, start_ns: int, end_ns: int) -> pl.DataFrame:
    """Where two kinds of stall overlap on a lane, the one listed first keeps the time."""
    parts = [stalls.clear()]
    for on_lane in stalls.partition_by("lane"):
        taken_start, taken_end = lanes.stalls
        for same in on_lane.partition_by("kind", maintain_order=True):
            same = same.sort("start_ns")
            start, end = (times.clip(start_ns, end_ns) for times in bounds(same))
            start = np.maximum(start, np.append(start_ns, np.maximum.accumulate(end)[:-1]))
            which, start, end = intervals.subtract(
                start, np.maximum(end, start), taken_start, taken_end
            )
            parts.append(same[which].with_columns(start_ns=start, dur_ns=end - start))
            taken_start, taken_end = np.append(taken_start, start), np.append(taken_end, end)
    return pl.concat(parts).filter(pl.col("dur_ns") > 0).sort("start_ns", "lane")
