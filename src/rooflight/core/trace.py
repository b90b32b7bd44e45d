"""The tables that every reader gives. Nothing above the readers asks who wrote the file.

Times are integer nanoseconds from `Trace.origin_ns`. A column named after another table holds a
row number in that table, or null.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rooflight.core.device import DeviceHint
from rooflight.core.notices import Notice
from rooflight.core.opcall import OpCall
from rooflight.core.serving import Deployment, ModelConfig
from rooflight.core.topology import Topology

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Schema = Mapping[str, pl.DataType | type[pl.DataType]]


class Kind(StrEnum):
    """What the profiler called a launch. `OP` is a CPU op that stands in for one."""

    KERNEL = "kernel"
    COPY = "copy"
    FILL = "fill"
    OP = "op"
    # A graph replay that was traced whole: busy time, but no kernel.
    GRAPH = "graph"


class Activity(StrEnum):
    COMPUTE = "compute"
    COMMUNICATION = "communication"
    COPY = "copy"


class Direction(StrEnum):
    TO_DEVICE = "to device"
    TO_HOST = "to host"
    ON_DEVICE = "on device"
    TO_PEER = "to peer"


class Role(StrEnum):
    """What a call into the GPU runtime does."""

    LAUNCH = "launch"
    GRAPH_LAUNCH = "graph launch"
    COPY = "copy"
    FILL = "fill"
    DEVICE_SYNC = "device sync"
    STREAM_SYNC = "stream sync"
    EVENT_SYNC = "event sync"
    RECORD_EVENT = "record event"
    WAIT_EVENT = "wait event"
    BEGIN_CAPTURE = "begin capture"
    END_CAPTURE = "end capture"
    # No call, but a stall for the profiler's own bookkeeping.
    PROFILER = "profiler"
    OTHER = "other"


_INTERVAL: Schema = {"name": pl.String, "start_ns": pl.Int64, "dur_ns": pl.Int64}

# GPU work, in order of start.
LAUNCHES: Schema = {
    **_INTERVAL,
    # Before `start_ns`, it had already been on the GPU this long, waiting for its predecessor.
    "wait_ns": pl.Int64,
    "kind": pl.Enum(Kind),
    "activity": pl.Enum(Activity),
    "device": pl.Int32,
    "stream": pl.Int64,
    "call": pl.Int32,
    "op": pl.Int32,  # the innermost op that is no mere range; null under graph replay
    "step": pl.Int32,
    "earlier": pl.Boolean,  # launched before the recording began
    "bytes": pl.Int64,  # of a copy or fill
    "direction": pl.Enum(Direction),
    "pageable": pl.Boolean,  # the trace says that a copy's host memory is not pinned
    "workgroups": pl.Int64,
    "workgroup_size": pl.Int64,
}

# Calls into the GPU runtime, in order of start.
CALLS: Schema = {
    **_INTERVAL,
    "thread": pl.Int32,
    "role": pl.Enum(Role),
    "blocking": pl.Boolean,  # returns only when GPU work has finished
    "tail_ns": pl.Int64,  # follows `dur_ns` in a call that goes on working after it has waited
    "lost": pl.Boolean,  # launched a kernel that the file lacks
    "op": pl.Int32,  # the innermost op or range
    "frame": pl.Int32,
    "stream": pl.Int64,  # that a sync or wait applies to, where the trace names it
    "event_call": pl.Int32,  # the call that recorded the awaited event
    "event_stream": pl.Int64,
    "kernel": pl.String,  # that a launch call names, on ROCm
}

# Framework ops and the user's ranges, by thread and then start: an op's descendants follow it.
OPS: Schema = {
    **_INTERVAL,
    "thread": pl.Int32,
    "parent": pl.Int32,
    "is_range": pl.Boolean,
    "signature": pl.Int32,  # index into `Trace.signatures`
    "source": pl.String,  # the Python line, in files that have no frames
    # Autograd's number for the node that a forward op would make next, or that a backward op runs.
    "sequence": pl.Int64,
    "forward_thread": pl.Int64,  # autograd's own id of the thread that made the node; 0 in forward
    "stage": pl.String,  # of training, such as "backward", where the file states it
}

# Python stack frames, ordered like the ops.
FRAMES: Schema = {**_INTERVAL, "thread": pl.Int32, "parent": pl.Int32}

# Steps as the host saw them, in order of start.
STEPS: Schema = {**_INTERVAL, "thread": pl.Int32, "phase": pl.String}

# Allocations and releases of the framework's allocator, in order of the host's time.
MEMORY: Schema = {
    "start_ns": pl.Int64,
    "thread": pl.Int32,
    "on_host": pl.Boolean,
    "device": pl.Int64,
    "bytes": pl.Int64,  # negative for a release
    "address": pl.Int64,
    # The allocator's totals after the event.
    "allocated": pl.Int64,
    "reserved": pl.Int64,
}


def table(schema: Schema, columns: Mapping[str, Any] | pl.DataFrame | None = None) -> pl.DataFrame:
    """A table of exactly this schema. A column that is not given is null, or false for a flag."""
    given = columns if isinstance(columns, pl.DataFrame) else pl.DataFrame(columns)
    absent = {
        name: pl.repeat(False if dtype == pl.Boolean else None, given.height, dtype=dtype)
        for name, dtype in schema.items()
        if name not in given.columns
    }
    return given.with_columns(**absent).select(
        pl.col(name).cast(dtype) for name, dtype in schema.items()
    )


def ints(column: pl.Series) -> Ints:
    """A column as an array, with -1 for null."""
    filled = column.fill_null(-1) if column.has_nulls() else column
    return np.asarray(filled.to_numpy(), dtype=np.int64)


def mask(column: pl.Series) -> Mask:
    filled = column.fill_null(value=False) if column.has_nulls() else column
    return np.asarray(filled.to_numpy(), dtype=np.bool_)


def references(rows: Ints) -> pl.Series:
    """Row numbers as a column, with null for -1."""
    return pl.Series(rows, dtype=pl.Int32).scatter(np.flatnonzero(rows < 0), None)


def follow(values: Ints, rows: Ints) -> Ints:
    """`values[rows]`, where a row of -1 gives -1."""
    return np.where(rows < 0, -1, values[rows]) if len(values) else np.full(len(rows), -1)


def bounds(intervals: pl.DataFrame) -> tuple[Ints, Ints]:
    start = ints(intervals["start_ns"])
    return start, start + ints(intervals["dur_ns"])


def distinct(values: Ints) -> Ints:
    """Sorted, and each once. NumPy's `unique` hashes, which takes several times as long."""
    ordered = np.sort(values, axis=None)
    firsts: Mask = np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]
    return ordered[firsts]


def step_at(steps: pl.DataFrame, times: Ints) -> Ints:
    """The step of each host time, or -1. Time between two steps goes to the first."""
    if not steps.height:
        return np.full(len(times), -1)
    start, end = bounds(steps)
    return np.where(times <= end[-1], np.searchsorted(start, times, side="right") - 1, -1)


class Nest:
    """Ops or frames, with the arrays that many analyses need of them. None may be changed."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows

    @cached_property
    def parent(self) -> Ints:
        return ints(self.rows["parent"])

    @cached_property
    def of_thread(self) -> dict[int, slice]:
        """The rows of each thread that has any."""
        thread = ints(self.rows["thread"])
        firsts = np.flatnonzero(np.append(True, thread[1:] != thread[:-1])[: len(thread)]).tolist()
        edges = pairwise([*firsts, len(thread)])
        return {int(thread[first]): slice(first, stop) for first, stop in edges}

    @cached_property
    def _numbered_names(self) -> tuple[pl.Series, np.typing.NDArray[np.unsignedinteger]]:
        names = self.rows["name"].drop_nulls().unique()
        numbers = self.rows["name"].cast(pl.Enum(names)).to_physical().cast(pl.UInt32)
        return names, numbers.fill_null(len(names)).to_numpy()

    @property
    def names(self) -> pl.Series:
        """Each once."""
        return self._numbered_names[0]

    def where(self, of_names: pl.Series) -> Mask:
        """Over the rows, from a flag for each of `names`."""
        return np.append(mask(of_names), False).take(self._numbered_names[1])

    def matching(self, pattern: str) -> Mask:
        if not self.rows.height:  # compiling a pattern takes milliseconds
            return np.zeros(0, np.bool_)
        return self.where(self.names.str.contains(pattern))

    def named(self, names: Iterable[str]) -> Mask:
        return self.where(self.names.is_in(list(names)))


@dataclass(frozen=True)
class CaptureJoin:
    """What came of giving replayed launches the ops that their graphs were captured with."""

    files: int
    graphs: int
    graphs_used: int
    # The rows of the replayed launches that got no op, by reason.
    unmatched: dict[str, Ints]


@dataclass(frozen=True)
class Trace:
    path: str
    # For display only, such as "torch.profiler".
    format: str
    launches: pl.DataFrame = field(default_factory=lambda: table(LAUNCHES))
    calls: pl.DataFrame = field(default_factory=lambda: table(CALLS))
    ops: pl.DataFrame = field(default_factory=lambda: table(OPS))
    frames: pl.DataFrame = field(default_factory=lambda: table(FRAMES))
    steps: pl.DataFrame = field(default_factory=lambda: table(STEPS))
    memory: pl.DataFrame = field(default_factory=lambda: table(MEMORY))
    # The distinct (name, arguments) pairs of the ops.
    signatures: Sequence[OpCall] = ()
    # The storages that the ops read and wrote, where the file records them.
    topology: Topology | None = None
    # The process that each thread number belongs to.
    processes: Sequence[str] = ()
    device_hint: DeviceHint = field(default_factory=DeviceHint)
    origin_ns: int = 0
    rank: int | None = None
    world_size: int | None = None
    # False when the file has durations but no start times: gaps and overlap are then unknown.
    has_timeline: bool = True
    # False when the file does not even say in which order the launches ran.
    has_order: bool = True
    # The host's times between which the GPU's records are whole, if they start late or stop.
    recorded_ns: tuple[int, int] | None = None
    # True when the file has events of a kind that only an accelerator's runtime writes.
    uses_accelerator: bool = False
    # True when the launches ran on the CPU.
    on_cpu: bool = False
    # True when each launch was timed from the host, with its launch and a sync.
    host_timed: bool = False
    # True when the host's threads run one program together, such as with a thread for each GPU.
    threads_in_step: bool = False
    # What ran the model, which decides the advice that fits.
    framework: Literal["pytorch", "ggml", "jax"] = "pytorch"
    # The sizes that no trace holds, if the user gave the model's config.
    model_config: ModelConfig | None = None
    deployment: Deployment = field(default_factory=Deployment)
    # Set once the replayed launches have been given the ops of a capture.
    capture: CaptureJoin | None = None
    # A table of `topology.EXPERT_LOAD`, where the file records the routing.
    expert_load: pl.DataFrame | None = None
    # The time of Rooflight's own recorder, which it took out of the file.
    recorder_ns: int = 0
    # What was repaired or left out.
    warnings: tuple[Notice, ...] = ()

    @cached_property
    def op_nest(self) -> Nest:
        return Nest(self.ops)

    @cached_property
    def frame_nest(self) -> Nest:
        return Nest(self.frames)

    @cached_property
    def thread_count(self) -> int:
        tables = (self.calls, self.ops, self.frames, self.memory)
        return 1 + max(cast("int | None", rows["thread"].max()) or 0 for rows in tables)

    def unrecorded_steps(self) -> Mask:
        """The steps in which the host launched work outside `recorded_ns`."""
        start, end = bounds(self.steps)
        if self.recorded_ns is None:
            return np.zeros(len(start), np.bool_)
        since, until = self.recorded_ns
        return np.asarray((start < since) | (np.append(start[1:], end[-1:]) > until))
