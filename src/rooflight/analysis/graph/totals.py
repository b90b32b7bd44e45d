"""What each evaluation, or each layer, reads and computes."""

from dataclasses import dataclass

import numpy as np

from rooflight.analysis.graph.model import Graph
from rooflight.analysis.ops.rows import Row
from rooflight.core.ops import Gemm
from rooflight.core.topology import OperandKind
from rooflight.core.trace import Floats, Mask, ints, mask


@dataclass(frozen=True)
class NodeFigures:
    """By node. A figure that is not known is NaN."""

    weight_bytes: Floats
    # Read and written.
    state_bytes: Floats
    activation_bytes: Floats
    flops: Floats
    floor_ns: Floats
    weight_matmul_flops: Floats
    attention_matmul_flops: Floats
    other_matmul_flops: Floats
    multiplies_weight: Mask


def node_figures(graph: Graph) -> NodeFigures:
    weight, state = graph.of_kind(OperandKind.WEIGHT), graph.of_kind(OperandKind.STATE)
    read, written = ints(graph.operands["bytes"]), ints(graph.outputs["bytes"])
    writer, writes_state = ints(graph.outputs["node"]), mask(graph.outputs["state"])

    def reads(chosen: Mask) -> Floats:
        return np.asarray(np.bincount(graph.reader, read * chosen, graph.size), float)

    def writes(chosen: Mask) -> Floats:
        return np.asarray(np.bincount(writer, written * chosen, graph.size), float)

    products = graph.summed(_product_flops)
    has_weight = graph.nodes_reading(OperandKind.WEIGHT)
    is_product = graph.summed(lambda row: row.family in ("gemm", "moe")) > 0
    attends = graph.summed(lambda row: row.family == "attention") > 0
    attends |= graph.nodes_reading(OperandKind.STATE) & ~has_weight
    # Where no operand is known to be a weight, the weights are among the inputs.
    unknown = 0.0 if weight.any() else np.nan
    return NodeFigures(
        weight_bytes=reads(weight) + unknown,
        state_bytes=reads(state) + writes(writes_state),
        activation_bytes=reads(~weight & ~state) + writes(~writes_state) + unknown,
        flops=graph.summed(lambda row: (row.cost and row.cost.flops) or 0),
        floor_ns=graph.summed(lambda row: row.floor.ns if row.floor else np.nan),
        weight_matmul_flops=np.where(has_weight & ~attends, products, 0) + unknown,
        attention_matmul_flops=np.where(attends, products, 0),
        other_matmul_flops=np.where(~has_weight & ~attends, products, 0) + unknown,
        multiplies_weight=has_weight & is_product,
    )


def _product_flops(row: Row) -> float:
    if row.family not in ("gemm", "moe", "attention"):
        return 0
    if row.cost is None or row.cost.flops is None:
        return np.nan
    gemm = row.cost.shape  # a fused span's FLOPs also hold what surrounds its products
    return 2 * gemm.batch * gemm.m * gemm.n * gemm.k if isinstance(gemm, Gemm) else row.cost.flops


def by_evaluation(graph: Graph, values: Floats) -> Floats:
    return np.asarray(np.bincount(graph.evaluation, values, len(graph.step)), float)


def tokens_of_evaluations(graph: Graph, figures: NodeFigures) -> list[int | None]:
    """The rows that each evaluation's first product with a weight is given."""
    tokens: list[int | None] = [None] * len(graph.step)
    products = np.flatnonzero(figures.multiplies_weight & graph.rows_are_tokens)
    evaluations, firsts = np.unique(graph.evaluation[products], return_index=True)
    tensor, weight = ints(graph.operands["tensor"]), graph.of_kind(OperandKind.WEIGHT)
    for evaluation, node in zip(evaluations.tolist(), products[firsts].tolist(), strict=True):
        lines = graph.lines_of(node, node + 1)
        given = tensor[lines][~weight[lines]]
        if len(given) and given[0] >= 0 and (rows := graph.tensors[given[0]]).numel:
            tokens[evaluation] = rows.numel // (rows.shape or (1,))[-1]
    return tokens
