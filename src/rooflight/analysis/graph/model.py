"""The execution graph: the topology's nodes with their edges, times and costs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from rooflight.analysis.graph.edges import resolve
from rooflight.analysis.ops.rows import Row
from rooflight.analysis.ops.work import Work
from rooflight.core import intervals
from rooflight.core.tensor import Tensor
from rooflight.core.topology import OperandKind, Topology
from rooflight.core.trace import Floats, Ints, Mask, Trace, follow, ints, mask, step_at


@dataclass(frozen=True)
class Graph:
    # The topology's tables, as `edges.resolve` leaves them, with `bytes` filled in.
    nodes: pl.DataFrame
    operands: pl.DataFrame
    outputs: pl.DataFrame
    tensors: Sequence[Tensor]
    caveats: tuple[str, ...]
    rows_are_tokens: bool
    # By node.
    evaluation: Ints
    dur_ns: Ints
    # By evaluation: its row of `Trace.steps` or -1, and its phase.
    step: Ints
    phases: list[str | None]
    # The rows of the op table; for each op call of `Work.instances`, its row and its node or -1.
    rows: list[Row]
    row_of_instance: Ints
    node_of_instance: Ints
    # By node: the row that most of its time is in, or -1.
    row: Ints

    @property
    def size(self) -> int:
        return self.nodes.height

    @cached_property
    def borders(self) -> Ints:
        """Evaluation i has the nodes from `borders[i]` up to `borders[i + 1]`."""
        return np.searchsorted(self.evaluation, np.arange(len(self.step) + 1))

    @cached_property
    def reader(self) -> Ints:
        """By operand."""
        return ints(self.operands["node"])

    @cached_property
    def writer(self) -> Ints:
        """By operand: the node that it comes from, or -1."""
        return ints(self.operands["writer"])

    @cached_property
    def dependencies(self) -> tuple[Ints, Ints]:
        """Pairs of nodes of one evaluation where the second waits for the first, by the second."""
        # Whoever reads a storage needs every partial write to it, not only the last.
        source = np.append(self.writer, ints(self.outputs["previous"]))
        target = np.append(self.reader, ints(self.outputs["node"]))
        inside = np.flatnonzero(follow(self.evaluation, source) == self.evaluation[target])
        inside = inside[np.argsort(target[inside], kind="stable")]
        return source[inside], target[inside]

    @cached_property
    def labels(self) -> pl.Series:
        """By node: the name of its first output, or null."""
        first = self.outputs.unique("node", keep="first", maintain_order=True)
        empty = pl.repeat(None, self.size, dtype=pl.String, eager=True)
        return empty.scatter(first["node"], first["name"].replace("", None))

    @cached_property
    def result(self) -> Ints:
        """By node: its first output's index into `tensors`, or -1."""
        found = np.full(self.size, -1)
        found[ints(self.outputs["node"])[::-1]] = ints(self.outputs["tensor"])[::-1]
        return found

    def of_kind(self, kind: OperandKind) -> Mask:
        return mask(self.operands["kind"] == kind)

    def nodes_reading(self, kind: OperandKind) -> Mask:
        return np.bincount(self.reader[self.of_kind(kind)], minlength=self.size) > 0

    def summed(self, value: Callable[[Row], float]) -> Floats:
        """By node: a figure of a row, summed over the node's op calls."""
        known = self.node_of_instance >= 0
        values = np.array([value(row) for row in self.rows], float)[self.row_of_instance[known]]
        return np.asarray(np.bincount(self.node_of_instance[known], values, self.size), float)

    def lines_of(self, first: int, stop: int) -> slice:
        """The operands of a range of nodes."""
        return slice(*np.searchsorted(self.reader, [first, stop]).tolist())


def build_graph(trace: Trace, work: Work) -> Graph:
    topology = trace.topology
    if topology is None:
        raise ValueError("the trace has no topology")
    evaluation, step = _evaluations(trace, topology)
    node_of_launch = _node_of_launches(trace, topology)
    timed = node_of_launch >= 0
    duration = np.bincount(
        node_of_launch[timed], ints(trace.launches["dur_ns"])[timed], topology.nodes.height
    )
    node_of_instance = node_of_launch[ints(work.instances["launch"])]
    row_of_instance = ints(work.instances["row"])
    row = np.full(topology.nodes.height + 1, -1)
    longest_last = np.argsort(ints(work.instances["dur_ns"]), kind="stable")
    row[node_of_instance[longest_last]] = row_of_instance[longest_last]
    operands, outputs = resolve(topology, evaluation)
    phases = trace.steps["phase"].to_list()
    return Graph(
        nodes=topology.nodes,
        operands=_with_bytes(operands, topology, _most_read(work.rows)[row[:-1]]),
        outputs=_with_bytes(outputs, topology, None),
        tensors=topology.tensors,
        caveats=topology.caveats,
        rows_are_tokens=topology.rows_are_tokens,
        evaluation=evaluation,
        dur_ns=duration.astype(np.int64),
        step=step,
        phases=[phases[one] if one >= 0 else None for one in step.tolist()],
        rows=work.rows,
        row_of_instance=row_of_instance,
        node_of_instance=node_of_instance,
        row=row[:-1],
    )


def _evaluations(trace: Trace, topology: Topology) -> tuple[Ints, Ints]:
    """Each node's evaluation, and each evaluation's step."""
    nodes = topology.nodes
    start = trace.ops["start_ns"].gather(nodes["op"]).forward_fill().backward_fill()
    step = step_at(trace.steps, ints(start))
    given = nodes["evaluation"].null_count() == 0
    marks = ints(nodes["evaluation"]) if given else step
    starts = np.diff(marks, prepend=-2) != 0
    if given and starts.sum() == trace.steps.height:
        return np.cumsum(starts) - 1, np.arange(trace.steps.height)
    return np.cumsum(starts) - 1, step[starts]


def _node_of_launches(trace: Trace, topology: Topology) -> Ints:
    op, parent = ints(topology.nodes["op"]), ints(trace.ops["parent"])
    node_of_op = np.full(trace.ops.height + 1, -1)
    node_of_op[op] = np.arange(len(op))
    node_of_op[-1] = -1
    launching = ints(trace.launches["op"])
    # A kernel that is replayed from a graph has no op of its own, but its call has one.
    calling = follow(ints(trace.calls["op"]), ints(trace.launches["call"]))
    by_op, by_call = (
        node_of_op[intervals.nearest_ancestor(inner, parent, node_of_op[:-1] >= 0)]
        for inner in (launching, calling)
    )
    found = np.where(by_op >= 0, by_op, by_call)
    # On a CPU, the op that stands in for a launch may lie around the node's op instead.
    is_launch = np.zeros(trace.ops.height + 1, np.bool_)
    is_launch[launching[found < 0]] = True
    if trace.on_cpu and is_launch[:-1].any():
        around = intervals.nearest_ancestor(op, parent, is_launch[:-1])
        alone = (around >= 0) & (np.bincount(around + 1)[around + 1] == 1)
        node_of_op[around[alone]] = np.flatnonzero(alone)
        found = np.where(found < 0, node_of_op[launching], found)
    return np.asarray(found, np.int64)


def _most_read(rows: list[Row]) -> Floats:
    """By row, then for no row: the most that a lookup reads of any one operand."""
    most = np.full(len(rows) + 1, np.inf)
    for index, row in enumerate(rows):
        if row.cost and row.family in ("index", "embedding"):
            most[index] = max(row.cost.reads, default=row.cost.bytes)
    return most


def _with_bytes(accesses: pl.DataFrame, topology: Topology, most: Floats | None) -> pl.DataFrame:
    sizes = np.array([one.nbytes for one in topology.tensors], np.int64)
    whole = np.maximum(follow(sizes, ints(accesses["tensor"])), 0)
    if most is not None:
        whole = np.minimum(whole, most[ints(accesses["node"])]).astype(np.int64)
    return accesses.with_columns(pl.col("bytes").fill_null(pl.Series(whole)))
