"""Inductor's templates: matrix kernels with other ops fused in. Their buffers say which kind."""

import itertools
import math
import re
from dataclasses import replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.core.tensor import INT32, Tensor
from rooflight.costs.formulas import attention_cost, gemm_cost
from rooflight.costs.heads import dense_shape
from rooflight.costs.matrices import product_shape
from rooflight.costs.operands import assuming, traffic
from rooflight.costs.registry import cost_model


def _fused_bytes(others: list[Tensor], out: Tensor) -> int:
    return sum(buffer.dtype.nbytes(min(buffer.stored_numel, out.numel)) for buffer in others)


def _product(buffers: list[Tensor]) -> Cost | None:
    """The two matrices are neighbours among the buffers, and the result has their outer sizes."""
    out = buffers[-1]
    for position, (a, b) in enumerate(itertools.pairwise(buffers[:-1])):
        if len(a.shape) not in (2, 3) or len(a.shape) != len(b.shape) or a.shape[-1] != b.shape[-2]:
            continue
        shape = product_shape(a, b, out.dtype)
        if shape.batch * shape.m * shape.n == out.numel:
            added = _fused_bytes([*buffers[:position], *buffers[position + 2 : -1]], out)
            return gemm_cost(replace(shape, bias_bytes=added))
    return None


def _convolution_flops(first: Tensor, second: Tensor, weight: Tensor) -> int | None:
    """Of two images and a weight that fit each other. The smaller image gives the positions."""
    channels = first.shape[1], second.shape[1]
    fits = any(
        weight.shape[0] == out and given % weight.shape[1] == 0
        for out, given in (channels, channels[::-1])
    )
    if not fits or first.shape[0] != second.shape[0]:
        return None
    positions = min(math.prod(first.shape[2:]), math.prod(second.shape[2:]))
    return 2 * first.shape[0] * positions * weight.numel


def _convolution(buffers: list[Tensor]) -> Cost | None:
    """Image and weight give an image. A weight's gradient comes from two images."""
    out = buffers[-1]
    for position, (a, b) in enumerate(itertools.pairwise(buffers[:-1])):
        if not len(a.shape) == len(b.shape) == len(out.shape) > 2:
            continue
        # Where both readings fit, the weight is the one with fewer taps.
        readings = sorted([(out, b), (b, out)], key=lambda pair: math.prod(pair[1].shape[2:]))
        if flops := next(filter(None, (_convolution_flops(a, *pair) for pair in readings)), None):
            added = _fused_bytes([*buffers[:position], *buffers[position + 2 : -1]], out)
            return traffic([a, b, added], [out], flops, a.dtype, matrix=True)
    return None


def _flex_attention(buffers: list[Tensor]) -> Cost | None:
    """Q, K and V come first, and later the tables of the blocks that the mask leaves."""
    tables = [buffer for buffer in buffers if buffer.dtype == INT32 and len(buffer.shape) == 4]
    if len(buffers) < 6 or not tables:
        return None
    q, k, v = buffers[:3]
    if len(q.shape) == 5:  # decoding groups the heads that share their keys
        q = Tensor((q.shape[0], q.shape[1] * q.shape[2], *q.shape[3:]), q.dtype)
    if not len(q.shape) == len(k.shape) == len(v.shape) == 4 or q.shape[3] != k.shape[3]:
        return None
    # The backward kernel has the result's gradient where the forward one has a table.
    shape = replace(dense_shape(q, k, v, "bhsd"), backward=buffers[5].dtype == q.dtype)
    if tables[0].shape[-2:] == (1, 1):  # a single block, as when there is no mask
        return attention_cost(shape)
    cost = attention_cost(replace(shape, causal="bottom_right"))
    note = "assumes a causal mask, as the trace does not hold its blocks"
    return assuming(replace(cost, is_loose=True), note)


@cost_model(re.compile(r"triton_tem_\w*flex_"), family="attention")
@cost_model(re.compile(r"triton_tem_(?!\w*flex_)\w*conv(?!ert)"), family="conv")
@cost_model(re.compile(r"triton_tem_(?!\w*(flex_|conv(?!ert)))"), family="gemm")
def template(call: OpCall) -> Cost:
    """The name lists all the ops that were fused, or none, so it only decides what is tried."""
    if not (buffers := call.tensors):
        raise UnknownCostError("the trace lists none of its buffers")
    convolves = re.search("conv(?!ert)", call.name) or len(buffers[-1].shape) > 3
    found = _flex_attention(buffers) or (convolves and _convolution(buffers)) or _product(buffers)
    if found:
        return found
    if isinstance(flops := call.attrs.get("flops"), int | float) and "flex_" not in call.name:
        cost = traffic(buffers[:-1], buffers[-1:], int(flops), buffers[0].dtype, matrix=True)
        return assuming(cost, "takes Inductor's count of its FLOPs")
    # Its bytes alone would give a roof that no matrix kernel comes near.
    raise UnknownCostError("its buffers do not show the sizes of its matrix product")
