"""Unfused attention in a compiled program, where the softmax is spread over several fusions.

Such a block is known by its scores: a product of two activations makes them, every op that
touches them belongs to it, and another product sums over them.
"""

from collections import defaultdict

import numpy as np

from rooflight.analysis.fixes.graph_fusion import Fused, fused_traffic
from rooflight.analysis.graph.model import Graph
from rooflight.core.hlo import INSTRUCTION
from rooflight.core.ops import Gemm
from rooflight.core.topology import OperandKind
from rooflight.core.trace import Mask, Trace, follow, ints

# The largest head that fused kernels take.
_LARGEST_HEAD = 256
_SOFTMAX = {"exponential", "reduce"}


def attention_blocks(trace: Trace, graph: Graph, own: Mask) -> list[Fused]:
    blocks = _Blocks(trace, graph, own)
    may_score = own & ~graph.nodes_reading(OperandKind.WEIGHT)
    for node, gemm in blocks.gemms.items():
        is_free = may_score[node] and blocks.group[node] < 0
        if is_free and gemm.batch > 1 and gemm.k <= min(_LARGEST_HEAD, max(gemm.m, gemm.n)):
            blocks.try_from(node, gemm)
    return fused_traffic(graph, blocks.group, blocks.holds_scores)


class _Blocks:
    def __init__(self, trace: Trace, graph: Graph, own: Mask) -> None:
        self._graph, self._signatures = graph, trace.signatures
        ops = trace.ops[graph.nodes["op"]]
        self._signature, self._stage = ints(ops["signature"]), ops["stage"].to_list()
        shapes = [row.cost.shape if row.cost else None for row in graph.rows]
        is_gemm = np.array([*(isinstance(shape, Gemm) for shape in shapes), False])
        self.gemms = {
            node: shape
            for node in np.flatnonzero(is_gemm[graph.row] & own).tolist()
            if isinstance(shape := shapes[graph.row[node]], Gemm)
        }
        sizes = np.array([tensor.numel for tensor in graph.tensors], np.int64)
        self._elements = follow(sizes, ints(graph.operands["tensor"]))
        scores = [gemm.batch * gemm.m * gemm.n for gemm in self.gemms.values()]
        edges = np.isin(self._elements, scores) & (graph.writer >= 0) & own[graph.reader]
        self._readers: dict[tuple[int, int], list[int]] = defaultdict(list)
        columns = (graph.writer, self._elements, graph.reader)
        for writer, elements, reader in zip(*(c[edges].tolist() for c in columns), strict=True):
            self._readers[writer, elements].append(reader)
        self.group, self.holds_scores = np.full(graph.size, -1), np.zeros(graph.size, np.bool_)

    def try_from(self, maker: int, scores: Gemm) -> None:
        elements, stage = scores.batch * scores.m * scores.n, self._stage[maker]
        holders, users = self._spread([maker], elements, stage)
        if stage == "backward":
            # It reads the forward pass's probabilities, as does the product for V's gradient.
            saved = [
                writer
                for node in holders
                for writer in self._writers(node, elements)
                if self.holds_scores[writer]
            ]
            holders, users = self._spread([maker, *saved], elements, stage)
            holders = [node for node in holders if node not in saved]
            is_attention = bool(saved) or self._opcodes([*holders, *users]) >= _SOFTMAX
        else:
            is_attention = self._opcodes([*holders, *users]) >= _SOFTMAX
        sums_them = [self.gemms[node].k in (scores.m, scores.n) for node in users]
        # What is only recomputed for the backward pass has its second product there.
        if is_attention and all(sums_them) and (users or stage == "recompute"):
            self.group[holders + users], self.holds_scores[holders] = maker, True

    def _spread(self, starts: list[int], elements: int, stage: str) -> tuple[list[int], list[int]]:
        """The nodes of one pass that the scores reach: those that hand them on, and products."""
        holders, users = list(dict.fromkeys(starts)), list[int]()
        for node in holders:
            for reader in self._readers.get((node, elements), ()):
                is_new = reader not in holders and reader not in users and self.group[reader] < 0
                if is_new and self._stage[reader] == stage:
                    (users if reader in self.gemms else holders).append(reader)
        return holders, users

    def _writers(self, node: int, elements: int) -> list[int]:
        lines = self._graph.lines_of(node, node + 1)
        writers = self._graph.writer[lines][self._elements[lines] == elements]
        return list(writers[writers >= 0].tolist())

    def _opcodes(self, nodes: list[int]) -> set[str]:
        calls = (self._signatures[number] for number in self._signature[nodes].tolist())
        return {step.opcode for call in calls for step in call.attrs[INSTRUCTION].members()}
