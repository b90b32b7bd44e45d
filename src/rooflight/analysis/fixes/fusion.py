"""Runs of op calls that one kernel could do: unfused attention, and memory-bound chains.

The execution graph's edges say who feeds whom. Without them, an input is taken to be a neighbour's
output when their sizes are equal.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes import changes, compiled_attention, graph_fusion
from rooflight.analysis.graph.model import Graph
from rooflight.analysis.ops.roofline import Bound
from rooflight.analysis.ops.rows import Row
from rooflight.core.ops import Gemm
from rooflight.core.trace import Ints, Mask, Trace, follow, ints

_FUSABLE = {"elementwise", "reduction", "softmax", "norm", "copy"}
# Reductions by family, which keep kernels of their own under a compiler.
_NEVER_FUSED = re.compile(
    r"aten::(sort|topk|kthvalue|(nan)?median|mode|multinomial|nonzero|_?unique|bincount|histc|_cdist)"
)
# How many op calls may stand between a softmax and its products.
_ATTENTION_REACH = 12
# How far back an input is looked for among the outputs of a chain.
_CHAIN_REACH = 6


@dataclass(frozen=True)
class Group:
    """Op calls of one stream, in order, and what fusing them would leave."""

    instances: list[int]
    rows: tuple[int, ...]
    remaining_bytes: int
    saved_bytes: int
    # Kernels that would remain: parts that share no data are not counted as fused.
    kernels: int = 1
    # The bytes are counted along recorded edges, not guessed from sizes.
    by_edges: bool = False


@dataclass(frozen=True)
class Fusable:
    attention: list[Group]
    chains: list[Group]


def find_fusable(analysis: Analysis, without: Mask | None = None) -> Fusable:
    """`without` marks op calls that join no chain. They still stand between their neighbours."""
    if not analysis.trace.has_order:
        return Fusable([], [])
    own = changes.own_instances(analysis)
    barred = np.zeros(len(own), np.bool_) if without is None else without[own]
    apart = _separated(analysis, own)
    if (graph := analysis.graph) is None:
        return _by_sizes(analysis, own, apart, barred)
    found = _by_edges(analysis.trace, graph, own, apart, barred)
    # Edges show nothing of calls without a node, nor of the inside of a node.
    node = graph.node_of_instance[own]
    taken = [one for group in (*found.attention, *found.chains) for one in group.instances]
    unseen = ((node < 0) | (np.bincount(node + 1)[node + 1] > 1)) & ~np.isin(own, taken)
    if not unseen.any():
        return found
    border = apart | (np.diff(node, prepend=-2) != 0)
    rest = _by_sizes(analysis, own[unseen], border[unseen], barred[unseen])

    def in_one_node(group: Group) -> bool:
        return len(set(graph.node_of_instance[group.instances].tolist())) == 1

    return Fusable(
        [*found.attention, *filter(in_one_node, rest.attention)], [*found.chains, *rest.chains]
    )


def _by_edges(trace: Trace, graph: Graph, own: Ints, apart: Mask, barred: Mask) -> Fusable:
    node = graph.node_of_instance[own]
    stretch = np.full(graph.size + 1, -1)
    stretch[node] = np.cumsum(apart)
    selected = stretch[:-1] >= 0
    small = selected & (graph.summed(lambda row: row.family not in _FUSABLE) == 0)
    if trace.framework != "jax":
        attention = graph_fusion.attention_blocks(graph, selected, small)
    else:
        # XLA has no fused attention for a CPU.
        attention = compiled_attention.attention_blocks(trace, graph, selected & (not trace.on_cpu))
    free = small & (graph.summed(lambda row: not _is_fusable(row)) == 0)
    free[[one for block in attention for one in block.nodes]] = False
    free[node[barred & (node >= 0)]] = False
    by_node = own[np.argsort(node, kind="stable")]
    starts = np.searchsorted(np.sort(node), np.arange(graph.size + 1)).tolist()
    instances, rows = by_node.tolist(), graph.row_of_instance[by_node].tolist()

    def group(fused: graph_fusion.Fused) -> Group:
        places = [at for one in fused.nodes for at in range(starts[one], starts[one + 1])]
        members, kinds = [instances[at] for at in places], tuple(rows[at] for at in places)
        return Group(members, kinds, fused.remaining_bytes, fused.saved_bytes, by_edges=True)

    chains = graph_fusion.chains(graph, free, stretch[:-1])
    return Fusable(list(map(group, attention)), list(map(group, chains)))


def _by_sizes(analysis: Analysis, own: Ints, apart: Mask, barred: Mask) -> Fusable:
    rows, row_of = analysis.work.rows, ints(analysis.work.instances["row"])[own]
    sequence, instances = row_of.tolist(), own.tolist()

    @cache
    def around(neighbours: tuple[int, ...], at: int) -> tuple[list[int], int, int] | None:
        return _attention_around([rows[one] for one in neighbours], at)

    attention, free = [], np.array([_is_fusable(row) for row in rows], np.bool_)[row_of]
    claimed = np.zeros(len(own), np.bool_)
    for at in np.flatnonzero(
        np.array([row.family == "softmax" for row in rows], np.bool_)[row_of]
    ).tolist():
        first = max(at - _ATTENTION_REACH, 0)
        if found := around(tuple(sequence[first : at + _ATTENTION_REACH + 1]), at - first):
            members = [first + offset for offset in found[0]]
            if not claimed[members].any():
                claimed[members] = True
                attention.append(
                    Group(
                        [instances[m] for m in members],
                        tuple(sequence[m] for m in members),
                        *found[1:],
                    )
                )

    @cache
    def traffic(chain: tuple[int, ...]) -> tuple[int, int, int]:
        return _chain_traffic([rows[one] for one in chain])

    # A library's own fills and copies, as inside a convolution, go with its kernels.
    op = ints(analysis.work.instances["op"])[own]
    inside = np.isin(op, op[~free & (op >= 0)])
    free &= ~(claimed | inside | barred)
    continues = free & np.append(False, free[:-1]) & ~apart
    starts, stops = (
        np.flatnonzero(free & ~continues),
        np.flatnonzero(free & ~np.append(continues[1:], False)) + 1,
    )
    chains = []
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        if stop - start > 1 and (sizes := traffic(chain := tuple(sequence[start:stop])))[1]:
            chains.append(Group(instances[start:stop], chain, *sizes))
    return Fusable(attention, chains)


def _separated(analysis: Analysis, own: Ints) -> Mask:
    """Whether a new stream, a new step, a sync or host work comes before each op call."""
    trace, stretches = analysis.trace, analysis.lanes.stretches
    first = ints(analysis.work.instances["launch"])[own]
    barrier = np.zeros(trace.calls.height + 1, np.int64)
    # Host work between two calls hints that they are unrelated. Edges need no hint.
    if trace.topology is None:
        barrier[stretches.next_call[stretches.long]] = 1
    if not trace.on_cpu:
        barrier[list(analysis.waits.of_call)] = 1
    passed = follow(np.cumsum(barrier), ints(trace.launches["call"])[first])
    context = np.stack([analysis.waits.stream[first], ints(trace.launches["step"])[first], passed])
    return np.asarray(np.diff(context, axis=1, prepend=-2).any(axis=0))


def _is_fusable(row: Row) -> bool:
    is_small = row.floor is not None and row.floor.bound != Bound.COMPUTE
    return row.family in _FUSABLE and is_small and not _NEVER_FUSED.match(row.name)


def gemm_of(row: Row) -> Gemm | None:
    return row.cost.shape if row.cost and isinstance(row.cost.shape, Gemm) else None


def _attention_around(rows: Sequence[Row], softmax: int) -> tuple[list[int], int, int] | None:
    """The products that make and use a softmax's matrix, and whatever touches it in between."""
    cost = rows[softmax].cost
    if cost is None or not cost.reads:
        return None

    def makes(gemm: Gemm) -> bool:  # the softmax may run in a wider type than the products
        return any(gemm.batch * gemm.m * gemm.n * width == cost.reads[0] for width in (2, 4, 8))

    before = next((i for i in range(softmax - 1, -1, -1) if gemm_of(rows[i])), None)
    if before is None or not (scores := gemm_of(rows[before])) or not makes(scores):
        return None
    elements = scores.batch * scores.m * scores.n

    def uses(index: int) -> bool:
        gemm = gemm_of(rows[index]) if 0 <= index < len(rows) else None
        return (
            gemm is not None
            and (
                (gemm.batch * gemm.m * gemm.k == elements and gemm.n <= 4 * scores.k)
                or (gemm.batch * gemm.k * gemm.n == elements and gemm.m <= 4 * scores.k)
            )
            and gemm.k in (scores.m, scores.n)
        )

    after = next((i for i in range(softmax + 1, len(rows)) if gemm_of(rows[i])), None)
    if after is None or not uses(after):
        return None
    sizes = {elements * width for width in (1, 2, 4, 8)}
    touching = [
        index
        for index in range(before, after + 1)
        if (one := rows[index].cost) and (index in (before, after) or sizes & set(one.writes))
    ]
    if "backward" in rows[softmax].name.lower():  # the gradients of V and of K are products too
        touching = [before - 1] * uses(before - 1) + touching + [after + 1] * uses(after + 1)
    total = sum(one.bytes for index in touching if (one := rows[index].cost))
    remaining = sum(
        gemm.batch * gemm.out_dtype.nbytes(gemm.m * gemm.k + gemm.k * gemm.n + gemm.m * gemm.n)
        - gemm.out_dtype.nbytes(elements)
        for index in touching
        if (gemm := gemm_of(rows[index]))
    )
    return touching, remaining, max(total - remaining, 0)


def _chain_traffic(rows: Sequence[Row]) -> tuple[int, int, int]:
    """Bytes that remain, bytes saved, and kernels that remain."""
    costs = [row.cost for row in rows if row.cost]
    saved, kernels = 0, len(rows)
    unread: list[tuple[int, int]] = []
    for index, (row, cost) in enumerate(zip(rows, costs, strict=True)):
        for size in cost.reads:
            made = next((one for one in reversed(unread) if one[1] == size), None)
            # Copies of equal size in a row are a list being moved, not a chain.
            if (
                made
                and index - made[0] <= _CHAIN_REACH
                and (row.name, row.family) != (rows[made[0]].name, "copy")
            ):
                unread.remove(made)
                saved, kernels = saved + 2 * size, kernels - 1
        unread = [*unread[-4 * _CHAIN_REACH :], *((index, size) for size in cost.writes)]
    return max(sum(cost.bytes for cost in costs) - saved, 0), saved, max(kernels, 1)
