"""The stage of a training step that each launch, and each moment on the host, belongs to."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl

from rooflight.analysis.model.marks import MODULE_FRAME, Marks
from rooflight.analysis.timeline.host_causes import LOADER_FRAME, LOADER_OP
from rooflight.core import intervals
from rooflight.core.trace import (
    Direction,
    Floats,
    Ints,
    Mask,
    Nest,
    Role,
    Trace,
    distinct,
    follow,
    ints,
    mask,
)


class Stage(IntEnum):
    DATA = 0
    FORWARD = 1
    BACKWARD = 2
    RECOMPUTE = 3
    OPTIMIZER = 4
    OTHER = 5


_REDUCER_OP = r"^torch(\.|::)distributed(\.ddp\.|::)reducer::"
_BACKWARD_FRAME = r"torch[/\\](_tensor|autograd[/\\]__init__)\.py\(\d+\): (backward|grad)$"
_RECOMPUTE_FRAME = r"checkpoint\.py\(\d+\): recompute_fn$"
_OPTIMIZER_OP = r"^Optimizer\.(step|zero_grad)#|^aten::_(fused_(adam|sgd|adagrad)|amp_)"
_OPTIMIZER_FRAME = (
    r"torch[/\\]optim[/\\]\w+\.py\(\d+\): (step|zero_grad)$|clip_grad\.py\(\d+\): clip_grad"
    r"|grad_scaler\.py\(\d+\): (step|unscale_|update)$"
)
_COMPILED_OP = r"^(Torch-Compiled Region|CompiledFunction$|## Call CompiledFxGraph)"
_FORWARD_RANGE = r"^(Distributed|FullySharded)?DataParallel\.forward$"
# The user's own ranges count only where their whole name is that of a stage.
_RANGES = {
    stage: rf"(?i)^\W*(model\W?)?({words})([\W_](pass|step))?[\W\d_]*$"
    for stage, words in {
        Stage.FORWARD: "forward|fwd",
        Stage.BACKWARD: "backward|bwd",
        Stage.OPTIMIZER: "optimizer|optim",
    }.items()
}
_SPAN = ("thread", "start_ns", "end_ns")


@dataclass(frozen=True)
class Stages:
    # Spans with thread, start_ns and end_ns. Where two overlap, that of the later layer holds.
    layers: list[tuple[Stage, pl.DataFrame]]
    # For each launch of the trace, its `Stage`.
    of_launch: Ints
    process_of_thread: Ints

    @property
    def known(self) -> bool:
        """False for a trace that has nothing to tell stages by."""
        return any(spans.height for _, spans in self.layers)

    def at(self, thread: Ints, times: Ints) -> Ints:
        """The `Stage` that each thread was in at each time."""
        return _stage_at(self.layers, thread, times)

    def host_ns(self, start: Ints, end: Ints) -> Floats:
        """The time of each stage within these intervals, as a mean over the processes."""
        spent = np.zeros(len(Stage))
        threads = np.concatenate([ints(spans["thread"]) for _, spans in self.layers])
        processes = distinct(self.process_of_thread[threads])
        for process in processes:
            free = start, end
            for stage, spans in reversed(self.layers):
                own = spans.filter(self.process_of_thread[ints(spans["thread"])] == process)
                spent[stage] += intervals.overlap_ns(*free, *_edges(own)).sum() / len(processes)
                if own.height:
                    free = intervals.subtract(*free, *_edges(own))[1:]
        spent[Stage.OTHER] = (end - start).sum() - spent.sum()
        return spent


def find_stages(trace: Trace, marks: Marks) -> Stages:
    ops, frames, (thread, time) = trace.ops, Nest(marks.frames), marks.issued
    if ops["stage"].count():
        return _as_stated(trace, marks)
    driving = distinct(np.append(thread, ints(trace.steps["thread"]))).tolist()
    loaders = pl.concat([_named(trace.op_nest, LOADER_OP), _named(frames, LOADER_FRAME)])
    optimizer = pl.concat([_named(trace.op_nest, _OPTIMIZER_OP), _named(frames, _OPTIMIZER_FRAME)])
    nodes = _spans(ops, np.flatnonzero(marks.is_backward | trace.op_nest.matching(_REDUCER_OP)))
    uploads = _uploads(trace, marks)
    # Image transforms are modules too, and a compiled optimizer is a compiled region.
    compiled = _outside(_named(trace.op_nest, f"{_COMPILED_OP}|{_FORWARD_RANGE}"), optimizer)
    modules = _named(frames, f"^{MODULE_FRAME}")
    forward = pl.concat([modules, compiled, _spans(ops, np.flatnonzero(marks.makes_node))])
    forward = _outside(forward, pl.concat([loaders, nodes]))
    borders = pl.concat([optimizer, optimizer.with_columns(start_ns="end_ns")])
    backward = _bridged(nodes, pl.concat([forward, borders]), trace, marks)
    training = bool(nodes.height or optimizer.height or marks.makes_node.any())
    if not modules.height:
        others = pl.concat([loaders, backward, optimizer, uploads])
        forward = pl.concat([forward, _unmarked_forward(trace, marks, forward, others, training)])
    if training or not modules.height:
        forward = _bridged(forward, pl.concat([backward, borders]), trace, marks)
    ranges = Nest(ops["name", "thread", "start_ns", "dur_ns"].filter(ops["is_range"]))
    layers = [
        *((stage, _named(ranges, pattern)) for stage, pattern in _RANGES.items()),
        (Stage.FORWARD, _spans(trace.steps.filter(pl.col("phase").is_not_null()))),
        # A closure runs the forward and the backward pass inside the optimizer's step.
        (Stage.OPTIMIZER, optimizer),
        (Stage.DATA, _outside(uploads, optimizer)),
        (Stage.FORWARD, forward),
        (Stage.DATA, loaders),
        (Stage.BACKWARD, pl.concat([backward, _named(frames, _BACKWARD_FRAME)])),
        (Stage.RECOMPUTE, pl.concat([_recomputed(trace, marks), _named(frames, _RECOMPUTE_FRAME)])),
    ]
    # A thread that launches nothing, such as one that prefetches, holds no step up by itself.
    layers = [(stage, spans.filter(pl.col("thread").is_in(driving))) for stage, spans in layers]
    return Stages(layers, _stage_at(layers, thread, time), marks.process_of_thread)


def _as_stated(trace: Trace, marks: Marks) -> Stages:
    uploads = trace.launches.filter(pl.col("op").is_null(), direction=Direction.TO_DEVICE)
    layers = [(Stage.DATA, _spans(trace.calls[uploads["call"].drop_nulls()]))]
    layers += [
        (stage, _spans(trace.ops.filter(stage=stage.name.lower())))
        for stage in Stage
        if stage not in (Stage.DATA, Stage.OTHER)
    ]
    return Stages(layers, _stage_at(layers, *marks.issued), marks.process_of_thread)


def _stage_at(layers: list[tuple[Stage, pl.DataFrame]], thread: Ints, times: Ints) -> Ints:
    found = np.full(len(times), Stage.OTHER.value)
    for stage, spans in layers:
        found[_within(spans, thread, times)] = stage
    return found


def _spans(rows: pl.DataFrame, chosen: Ints | None = None) -> pl.DataFrame:
    times = rows["thread", "start_ns", "dur_ns"]
    return (times if chosen is None else times[chosen]).select(
        "thread", "start_ns", end_ns=pl.col("start_ns") + pl.col("dur_ns")
    )


def _edges(spans: pl.DataFrame) -> tuple[Ints, Ints]:
    return ints(spans["start_ns"]), ints(spans["end_ns"])


def _named(nest: Nest, pattern: str) -> pl.DataFrame:
    return _spans(nest.rows, np.flatnonzero(nest.matching(pattern)))


def _within(spans: pl.DataFrame, thread: Ints, times: Ints) -> Mask:
    inside = np.zeros(len(times), np.bool_)
    for (number,), own in spans.partition_by("thread", as_dict=True).items():
        rows = thread == number
        inside[rows] = intervals.contains(*_edges(own), times[rows])
    return inside


def _outside(spans: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    return spans.filter(~_within(others, ints(spans["thread"]), ints(spans["start_ns"])))


def _turns(spans: pl.DataFrame, borders: pl.DataFrame, trace: Trace, marks: Marks) -> Ints:
    """For each span, how many steps and how many borders of its process began before it."""
    start = ints(spans["start_ns"])
    turn = np.searchsorted(ints(trace.steps["start_ns"]), start, side="right")
    own, of_border = (marks.process_of_thread[ints(rows["thread"])] for rows in (spans, borders))
    for process in distinct(own):
        cuts = np.sort(ints(borders["start_ns"])[of_border == process])
        turn[own == process] += np.searchsorted(cuts, start[own == process], side="right")
    return turn


def _bridged(
    spans: pl.DataFrame, borders: pl.DataFrame, trace: Trace, marks: Marks
) -> pl.DataFrame:
    """A thread's spans become one where nothing else begins between them."""
    turns = spans.with_columns(turn=_turns(spans, borders, trace, marks))
    joined = turns.group_by("thread", "turn").agg(pl.col("start_ns").min(), pl.col("end_ns").max())
    return joined.select(_SPAN)


def _outermost_operators(trace: Trace, marks: Marks, ops: Ints) -> Ints:
    found = intervals.outermost_ancestor(ops, marks.parent, trace.op_nest.matching(r"^\w+::"))
    return distinct(np.where(found >= 0, found, ops)[ops >= 0])


def _uploads(trace: Trace, marks: Marks) -> pl.DataFrame:
    ops = ints(trace.launches.filter(direction=Direction.TO_DEVICE)["op"])
    return _spans(trace.ops, _outermost_operators(trace, marks, ops))


def _unmarked_forward(
    trace: Trace, marks: Marks, marked: pl.DataFrame, others: pl.DataFrame, training: bool
) -> pl.DataFrame:
    """Without frames: the ops that lead up to a recorded forward op, or all where none trains."""
    if not training:
        # A replayed graph may hold a whole training step.
        graphs = trace.calls["role"] == Role.GRAPH_LAUNCH
        if 2 * graphs.gather(trace.launches["call"]).sum() > trace.launches.height:
            return marked.clear()
    working = _outermost_operators(trace, marks, ints(trace.launches["op"]))
    operators = _outside(_spans(trace.ops, working), others)
    if not training:
        return operators
    both = pl.concat([operators.with_columns(marked=False), marked.with_columns(marked=True)])
    last = pl.col("start_ns").filter("marked").max().over("thread", "turn")
    both = both.with_columns(turn=_turns(both, others, trace, marks))
    return both.filter(pl.col("start_ns") <= last).select(_SPAN)


def _recomputed(trace: Trace, marks: Marks) -> pl.DataFrame:
    """Forward ops that autograd recorded within a backward node, up to the node's own work."""
    node, ops = marks.backward_around, trace.ops
    if not (marks.is_numbered & (node >= 0)).any():
        return _spans(ops.clear())
    holder = intervals.nearest_ancestor(marks.parent, marks.parent, ~mask(ops["is_range"]))
    direct = (node >= 0) & (holder == node) & ~mask(ops["is_range"])
    children = ops.with_columns(
        node=node,
        numbered=marks.is_numbered,
        # A custom function has a number even where autograd records nothing.
        proof=marks.is_numbered & trace.op_nest.matching(r"^aten::|^CompiledFunction$"),
        reentrant=follow(trace.op_nest.matching(r"Checkpoint\w*Backward$").astype(int), node) > 0,
    ).filter(direct & ~marks.is_backward)
    start, numbered = pl.col("start_ns"), pl.col("numbered")
    # With `create_graph` a node's own work is recorded too, down to its last op.
    ends_unrecorded = ~numbered.last() | pl.col("reentrant").first()
    found = children.group_by("node").agg(
        pl.col("thread").first(),
        start_ns=start.filter(numbered).min(),
        end_ns=(start + pl.col("dur_ns")).filter(numbered).max(),
        recomputes=pl.col("proof").any() & ends_unrecorded,
    )
    return found.filter("recomputes").select(_SPAN)
