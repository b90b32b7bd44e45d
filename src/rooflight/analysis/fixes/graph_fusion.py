"""What could fuse, found by the edges, with exactly the bytes that would leave memory."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rooflight.analysis.graph.model import Graph
from rooflight.core.ops import Gemm
from rooflight.core.topology import OperandKind
from rooflight.core.trace import Floats, Ints, Mask, follow, ints, mask

# How many ops may stand between a softmax and one of its products.
_ATTENTION_REACH = 12


@dataclass(frozen=True)
class Fused:
    nodes: list[int]
    remaining_bytes: int
    saved_bytes: int


def chains(graph: Graph, fusable: Mask, stretch: Ints) -> list[Fused]:
    """Sets of `fusable` nodes that feed each other within one `stretch`.

    The fused kernel would run where its last member does. So a set takes no more members once
    something outside it has needed one of its results: that would be a cycle.
    """
    lines = np.flatnonzero((graph.writer >= 0) & fusable[graph.writer])
    writer, reader = graph.writer[lines], graph.reader[lines]
    joins = fusable[reader] & (stretch[writer] == stretch[reader])
    joins &= graph.of_kind(OperandKind.ACTIVATION)[lines]
    # What a node cannot join closes first.
    order = np.lexsort((joins, reader))
    leader, closed = list(range(graph.size)), set()
    for source, target, joinable in zip(
        *(one[order].tolist() for one in (writer, reader, joins)), strict=True
    ):
        while leader[source] != source:
            leader[source] = source = leader[leader[source]]
        if not joinable:
            closed.add(source)
        elif source not in closed:
            leader[source] = target
    group = np.array(leader, np.int64)
    while ((further := group[group]) != group).any():
        group = further
    group[np.bincount(group, minlength=graph.size)[group] < 2] = -1
    return [
        one
        for one in fused_traffic(graph, group, np.zeros(graph.size, np.bool_))
        if one.saved_bytes
    ]


def attention_blocks(graph: Graph, own: Mask, between: Mask) -> list[Fused]:
    """Each softmax with the products that make and use its matrix, and what lies `between`."""
    is_softmax = own & (graph.summed(lambda row: row.family == "softmax") > 0)
    if not is_softmax.any():
        return []
    walk = _Walk(graph, own & between & ~is_softmax, own & ~graph.nodes_reading(OperandKind.WEIGHT))
    group, scores = np.full(graph.size, -1), np.zeros(graph.size, np.bool_)
    for softmax in np.flatnonzero(is_softmax).tolist():
        holders, users = walk.block(softmax, taken=group)
        if users and (group[holders + users] < 0).all():
            group[holders + users], scores[holders] = softmax, True
    return fused_traffic(graph, group, scores)


class _Walk:
    def __init__(self, graph: Graph, between: Mask, may_multiply: Mask) -> None:
        self._graph, self._between = graph, between
        self._elements = np.array([*(one.numel for one in graph.tensors), 0])[graph.result]
        self._by_writer = np.argsort(graph.writer, kind="stable")
        self._sorted_writers = graph.writer[self._by_writer]
        self._gemms: dict[int, Gemm] = {}
        shapes = [row.cost.shape if row.cost else None for row in graph.rows]
        is_gemm = np.array([isinstance(shape, Gemm) for shape in shapes])[graph.row_of_instance]
        is_gemm &= np.append(may_multiply, False)[graph.node_of_instance]
        for node, row in zip(
            graph.node_of_instance[is_gemm].tolist(),
            graph.row_of_instance[is_gemm].tolist(),
            strict=True,
        ):
            if isinstance(shape := shapes[row], Gemm):
                self._gemms[node] = shape

    def block(self, softmax: int, taken: Ints) -> tuple[list[int], list[int]]:
        """The nodes whose results are the scores, and the products that use them."""
        elements = int(self._elements[softmax])
        before, makers = self._reach(softmax, self._producers, taken)
        makers = [one for one in makers if self._elements[one] == elements]
        if not makers or softmax in self._gemms:
            return [], []
        scores = self._gemms[max(makers)]

        def uses(node: int) -> bool:
            gemm = self._gemms[node]
            sides = (gemm.batch * gemm.m * gemm.k, gemm.batch * gemm.k * gemm.n)
            return elements in sides and gemm.k in (scores.m, scores.n) and taken[node] < 0

        after, users = self._reach(softmax, self._consumers, taken)
        users = list(filter(uses, users))
        if "backward" not in self._graph.nodes["name"][softmax].lower():
            # A later product that reads the probabilities is the backward pass's.
            after, users = [one for one in after if one < min(users, default=0)], users[:1]
        elif users:
            # The gradient of V: the output's gradient times the forward pass's probabilities.
            siblings = {s for p in self._producers(max(makers)) for s in self._consumers(p)}
            users += [
                one for one in siblings - {*makers, *users} if one in self._gemms and uses(one)
            ]
        return [max(makers), *before, softmax, *after], users

    def _reach(
        self, start: int, neighbours: Callable[[int], list[int]], taken: Ints
    ) -> tuple[list[int], list[int]]:
        """The nodes on the way from `start` to products, all of its size, and those products."""
        elements, evaluation = self._elements[start], self._graph.evaluation
        came_from, products, frontier = {start: start}, {}, [start]
        for _ in range(_ATTENTION_REACH):
            met = [(one, node) for node in frontier for one in neighbours(node)]
            frontier = []
            for one, node in met:
                if one in came_from or taken[one] >= 0 or evaluation[one] != evaluation[start]:
                    continue
                if one in self._gemms:
                    products[one] = node
                elif self._between[one] and self._elements[one] == elements:
                    came_from[one] = node
                    frontier.append(one)
        way = set()
        for node in products.values():
            while node != start:
                way.add(node)
                node = came_from[node]
        return sorted(way), sorted(products)

    def _producers(self, node: int) -> list[int]:
        writers = self._graph.writer[self._graph.lines_of(node, node + 1)]
        return list(writers[writers >= 0].tolist())

    def _consumers(self, node: int) -> list[int]:
        first, stop = np.searchsorted(self._sorted_writers, [node, node + 1])
        return list(self._graph.reader[self._by_writer[first:stop]].tolist())


def fused_traffic(graph: Graph, group: Ints, scores: Mask) -> list[Fused]:
    """`group` has a number for each node, or -1. A read of `scores` by any group disappears too:
    a fused backward pass works them out again."""
    source, read = ints(graph.operands["source"]), ints(graph.operands["bytes"])
    writer, written = ints(graph.outputs["node"]), ints(graph.outputs["bytes"])
    reading, writing = group[graph.reader], group[writer]
    inner = (source >= 0) & (reading >= 0) & graph.of_kind(OperandKind.ACTIVATION)
    inner &= (follow(writing, source) == reading) | scores[graph.writer]
    # A result stays if anything else reads it. One that nothing reads is an output of the model.
    inner_reads, reads = (
        np.bincount(source[chosen], minlength=len(writer)) for chosen in (inner, source >= 0)
    )
    lasts = mask(graph.outputs["state"] | graph.outputs["partial"])
    vanishes = (inner_reads > 0) & (inner_reads == reads) & ~lasts

    def total(groups: Ints, sizes: Ints, chosen: Mask) -> Floats:
        chosen = chosen & (groups >= 0)
        return np.asarray(np.bincount(groups[chosen], sizes[chosen], graph.size), float)

    saved = total(reading, read, inner) + total(writing, written, vanishes)
    # An outside result that several members read is read once.
    shared = ~inner & (reading >= 0) & (source >= 0) & ~np.append(lasts, True)[source]
    pairs, pair = np.unique(reading[shared] * len(writer) + source[shared], return_inverse=True)
    once = np.minimum(np.bincount(pair, read[shared]), written[pairs % max(len(writer), 1)])
    remaining = (
        total(reading, read, ~inner & ~shared)
        + np.bincount(pairs // max(len(writer), 1), once, graph.size)
        + total(writing, written, ~vanishes)
    )
    members = defaultdict(list)
    for node, number in zip(
        np.flatnonzero(group >= 0).tolist(), group[group >= 0].tolist(), strict=True
    ):
        members[number].append(node)
    return [Fused(nodes, int(remaining[one]), int(saved[one])) for one, nodes in members.items()]
