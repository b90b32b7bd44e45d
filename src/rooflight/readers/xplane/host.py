"""The host's events: Python's frames, JAX's and the user's ranges, steps and allocations."""

import re

import numpy as np
import polars as pl

from rooflight.core import intervals
from rooflight.core.op_names import JITTED
from rooflight.core.trace import MEMORY, Ints, Mask, bounds, ints, mask, table
from rooflight.readers.names import by_name
from rooflight.readers.xplane.planes import Lines

_JITTED_EVENT = r"^PjitFunction\(<?(.*?)>?\)$"
_SPAN = ("name", "thread", "start_ns", "dur_ns")
# The ranges of JAX's own that are kept. The events and frames inside them are its business.
_JAX_RANGE = (
    rf"{_JITTED_EVENT}|^np\.asarray\(jax\.Array\)$|^(Batched)?DevicePut|^shard_args$"
    r"|^backend_compile\w*$|^lower_sharding_computation$"
)
_TRACING = r"^\$pjit\.py:\d+ cache_miss$"
# It may take seconds, which are no part of the run.
_STARTING = r"^\$profiler\.py:\d+ start_trace$"
_ALLOCATING = r"^DeviceMemAllocator::Alloc$"
_RUNTIME_THREAD = r"^(tf_|py_xla|pjrt|Host Threads/|xla[-_]|XLA)"
_RUNTIME_EVENT = (
    r"^[A-Z]\w*::|^ArrayImpl\.|^Wait for \w+ holds$|^Memory(A|Dea)llocation$|^PJRT_|^end: "
    r"|:XLA GPU module$|^(ThenExecuteCallback|RecordUsage|Build buffer allocations)$"
)
_FRAME = re.compile(r"\$(?P<file>.+):(?P<line>\d+) (?P<function>.*)", re.DOTALL)
# Frames name their file without its folder. These are JAX's, unless the HLO shows otherwise.
_JAX_FILES = frozenset(
    f"{name}.py"
    for name in (
        *("api", "api_util", "array", "array_methods", "array_constructors", "compiler", "config"),
        *("core", "dispatch", "dtypes", "lax", "lax_numpy", "linear_util", "mesh", "mlir", "pjit"),
        *("named_sharding", "partial_eval", "prng", "profiler", "pxla", "reductions", "sharding"),
        *("sharding_impls", "source_info_util", "stages", "traceback_util", "tree", "tree_util"),
        *("ufunc_api", "ufuncs", "util", "xla_bridge", "indexing", "slicing", "ad", "literals"),
    )
)
_SAMPLED_CALLS = 64
_MAX_BYTES = 2**50


def threads_of_calls(calls: pl.DataFrame, events: pl.DataFrame) -> pl.Series:
    """ROCm puts a thread's calls on a line of their own. Its instructions' ranges tell which."""
    sample = calls.drop_nulls("hlo_op").group_by("thread").head(_SAMPLED_CALLS)
    ranges = events.filter(pl.col("name").is_in(sample["hlo_op"].implode()))
    ranges = ranges.filter(pl.col("correlation_id").is_null()).select(
        "line", hlo_op="name", opens="start_ns", closes=pl.col("start_ns") + pl.col("dur_ns")
    )
    pairs = sample.join(ranges, on="hlo_op").filter(
        pl.col("start_ns").is_between(pl.col("opens"), pl.col("closes"))
    )
    votes = pairs.group_by("thread", "line").agg(
        count=pl.len(), slack=(pl.col("start_ns") - pl.col("opens")).mean()
    )
    own_first = (pl.col("thread") != pl.col("line"), -pl.col("count").cast(pl.Int64), "slack")
    chosen = votes.sort(own_first).unique("thread", keep="first")
    return calls["thread"].replace(chosen["thread"], chosen["line"])


def python_events(lines: Lines) -> pl.DataFrame:
    """The events of the threads that run the user's code, in the order of their nesting."""
    own = [n for n, name in enumerate(lines.names) if not re.match(_RUNTIME_THREAD, name)]
    events = lines.events.filter(pl.col("line").is_in(own), pl.col("correlation_id").is_null())
    events = events.filter(~_matching(events, _STARTING)).rename({"line": "thread"})
    return events.sort("thread", "start_ns", "dur_ns", descending=[False, False, True])


def ranges_and_frames(
    events: pl.DataFrame, instructions: pl.Series, users_files: set[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    name = pl.col("name")
    parent = intervals.parents(ints(events["thread"]), *bounds(events))
    is_jax = _matching(events, _JAX_RANGE)
    holder = intervals.outermost_ancestor(np.arange(events.height), parent, is_jax)
    # Compiling and resharding are the things inside that a user can act on.
    avoidable = _matching(events, rf"{_TRACING}|^backend_compile|^shard_args$")
    shown = (holder < 0) | (holder == np.arange(events.height)) | avoidable
    is_runtimes = _matching(events, _RUNTIME_EVENT) | mask(
        events["name"].is_in(instructions.implode())
    )
    is_frame = _matching(events, r"^\$")
    frames = events.filter(shown & is_frame & ~_of_libraries(events, parent, users_files))
    frames = frames.select(_SPAN)
    frame_names = by_name(frames["name"], lambda text: _frame(text, users_files), pl.String())
    ranges = events.filter(shown & ~is_frame & ~is_runtimes, pl.col("hlo_op").is_null())
    numbered = pl.format("{}#{}", name, pl.col("step_num").abs())
    ranges = ranges.with_columns(
        name=pl.coalesce(numbered, name.str.replace(_JITTED_EVENT, f"{JITTED}$1"))
    ).select(*_SPAN, "step_num")
    return ranges, frames.with_columns(name=frame_names)


def _of_libraries(events: pl.DataFrame, parent: Ints, users_files: set[str]) -> Mask:
    """Frames of files that only JAX calls and that no program names, such as the rest of JAX."""
    file = by_name(events["name"], _file, pl.String())
    is_jax = mask(file.is_in(list(_JAX_FILES - users_files)))
    under_jax = intervals.nearest_ancestor(np.arange(events.height), parent, is_jax) >= 0
    known = [*file.filter(~under_jax).unique(), *users_files, *_JAX_FILES, ""]
    return ~mask(file.is_in(known))


def _file(name: str) -> str:
    return found["file"] if (found := _FRAME.fullmatch(name)) else ""


def _matching(events: pl.DataFrame, pattern: str) -> Mask:
    names = events["name"].unique()
    return mask(events["name"].is_in(names.filter(names.str.contains(pattern)).implode()))


def _frame(name: str, users_files: set[str]) -> str:
    """As torch.profiler spells it, which the analysis knows."""
    if not (found := _FRAME.fullmatch(name)):
        return f"<built-in function {name.rpartition(' ')[2]}>"
    is_jax = found["file"] in _JAX_FILES and found["file"] not in users_files
    return f"{'jax/' if is_jax else ''}{found['file']}({found['line']}): {found['function']}"


def driver_allocations(events: pl.DataFrame, api: str) -> pl.DataFrame:
    """Where the pool grows, as the calls that it makes for that."""
    grown = events.filter(_matching(events, _ALLOCATING))
    return grown.select("start_ns", "dur_ns", name=pl.lit(f"{api}MemAlloc"), thread="line")


def marked_steps(ranges: pl.DataFrame) -> pl.DataFrame:
    """Those of StepTraceAnnotation. Of steps within steps, the outer ones count."""
    steps = ranges.drop_nulls("step_num").sort("start_ns", "dur_ns", descending=[False, True])
    reach = (pl.col("start_ns") + pl.col("dur_ns")).cum_max()
    return steps.filter((pl.col("start_ns") >= reach.shift()).fill_null(value=True)).select(_SPAN)


def steps_of_runs(runs: pl.DataFrame, ranges: pl.DataFrame, end_ns: int, name: str) -> pl.DataFrame:
    """A step for each of these runs, from the jitted call that started it to the next."""
    jitted = ranges.filter(pl.col("name").str.starts_with(JITTED)).sort("start_ns")
    start, thread = ints(runs["start_ns"]), ints(runs["thread"])
    if jitted.height:
        call = np.maximum(np.searchsorted(ints(jitted["start_ns"]), start, side="right") - 1, 0)
        opens, closes = (times[call] for times in bounds(jitted))
        inside: Mask = (opens <= start) & (start <= closes) & (np.diff(call, prepend=-1) > 0)
        start = np.where(inside, opens, start)
        thread = np.where(inside, ints(jitted["thread"])[call], thread)
    lengths: Ints = np.diff(start, append=max(end_ns, start[-1]))
    steps = pl.DataFrame({"thread": thread, "start_ns": start, "dur_ns": lengths})
    return steps.with_columns(name=pl.format("{}#{}", pl.lit(name), pl.int_range(pl.len())))


def memory_events(events: pl.DataFrame, ops: pl.DataFrame, origin_ns: int) -> pl.DataFrame:
    """Those of the GPUs' allocators. A program takes all its temporaries as one block."""
    size = pl.col("allocation_bytes")
    own = events.filter(size.is_between(1, _MAX_BYTES)).with_columns(
        device=pl.col("allocator_name").str.extract(r"^GPU_([0-9]{1,6})_bfc$").cast(pl.Int64)
    )
    total = pl.col("bytes_allocated")
    rows = own.drop_nulls("device").select(
        "device",
        start_ns=pl.col("start_ns") - origin_ns,
        thread="line",
        bytes=pl.when(pl.col("name") == "MemoryDeallocation").then(-size).otherwise(size),
        address="addr",
        allocated=pl.when(total.is_between(0, _MAX_BYTES)).then(total),
    )
    # With several GPUs, other threads allocate on behalf of the jitted call.
    jitted = ops.filter(pl.col("name").str.starts_with(JITTED)).select(
        caller="thread", opens="start_ns", closes=pl.col("start_ns") + pl.col("dur_ns")
    )
    rows = rows.sort("start_ns", maintain_order=True).join_asof(
        jitted.sort("opens"), left_on="start_ns", right_on="opens"
    )
    inside = pl.col("start_ns") <= pl.col("closes")
    return table(
        MEMORY, rows.with_columns(thread=pl.when(inside).then("caller").otherwise("thread"))
    )
