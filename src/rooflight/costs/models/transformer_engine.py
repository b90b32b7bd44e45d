"""TransformerEngine's layers. Each is one autograd function, which launches its kernels itself.

Its tensors are recorded in their wide type, so only the kernels' names show FP8 or FP4.
"""

import math
import re
from dataclasses import replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.core.ops import Gemm
from rooflight.core.tensor import BF16, FP4, FP8, FP32, INT32, DType, Tensor
from rooflight.costs.formulas import attention_cost, gemm_cost
from rooflight.costs.heads import dense_shape, packed_shape
from rooflight.costs.kernel_types import arithmetic_of
from rooflight.costs.operands import assuming, tensor_at
from rooflight.costs.registry import cost_model

_FP8_KERNEL = re.compile(r"(?i:e4m3|e5m2|fp8)|nvjet_(sm\d+_)?[qr][qr]|Cijk_A[a-z]+_B[a-z]+_[FB]8")
_FP4_KERNEL = re.compile(r"(?i:e2m1|fp4)|nvjet_(sm\d+_)?oo")
_SECOND_HALF = re.compile("splitk_?reduce|PostGSU", re.IGNORECASE)
# The positions of the input and of each weight.
_LAYERS = {"_Linear": (1, 0), "_LayerNormLinear": (0, 3), "_LayerNormMLP": (0, 3, 5)}


def _arithmetic(call: OpCall, recorded: DType) -> DType:
    for kernel, dtype in ((_FP4_KERNEL, FP4), (_FP8_KERNEL, FP8)):
        if any(map(kernel.search, call.kernels)):
            return dtype
    # Under autocast the layer casts its arguments itself.
    is_cast = recorded == FP32 and "narrow" in map(arithmetic_of, call.kernels)
    return BF16 if is_cast else recorded


def _products(layer: OpCall, call: OpCall) -> list[Gemm]:
    """The forward products of `layer`, in the type of the kernels of `call`."""
    rows, *weights = (tensor_at(layer, position) for position in _LAYERS[layer.name])
    if rows.shape[-1] != weights[0].shape[-1] or any(len(w.shape) != 2 for w in weights):
        raise UnknownCostError("its weight does not fit its input")
    dtype, m = _arithmetic(call, rows.dtype), math.prod(rows.shape[:-1])
    out = dtype if dtype.block_bytes > 1 else BF16
    return [Gemm(m, n, k, dtype, dtype, out) for n, k in (weight.shape for weight in weights)]


def _together(call: OpCall, products: list[Gemm]) -> Cost:
    costs = [gemm_cost(product) for product in products]
    flops, size = sum(cost.flops or 0 for cost in costs), sum(cost.bytes for cost in costs)
    whole = Cost(flops=flops, bytes=size, precision=costs[0].precision, matrix=True)
    cost = costs[0] if len(costs) == 1 else whole
    if (call.setting.ranks or 1) == 1:
        return cost
    note = "assumes that the layer gathers no more rows, as sequence parallelism would"
    return assuming(replace(cost, is_loose=True), note)


def _forward_of(call: OpCall) -> OpCall:
    if call.forward is None or f"{call.forward.name}Backward" != call.name:
        raise UnknownCostError("the trace does not hold its forward call, which has the shapes")
    return call.forward


@cost_model(*_LAYERS, family="gemm", uses_setting=True, products_only=True)
def linear(call: OpCall) -> Cost:
    return _together(call, _products(call, call))


@cost_model(
    *(f"{name}Backward" for name in _LAYERS),
    family="gemm",
    uses_setting=True,
    uses_forward=True,
    products_only=True,
)
def linear_backward(call: OpCall) -> Cost:
    """The two gradients have other layouts, and so other kernels. A frozen weight has only one."""
    products = _products(_forward_of(call), call)
    gradients = [replace(product, n=product.k, k=product.n) for product in products]
    if sum(not _SECOND_HALF.search(kernel) for kernel in call.kernels) > 1:
        gradients += [
            replace(product, m=product.n, n=product.k, k=product.m) for product in products
        ]
    return assuming(_together(call, gradients), "assumes a gradient for each kind of kernel")


def _attention(layer: OpCall, *, backward: bool) -> Cost:
    q, k, v, *_ = (t for t in layer.tensors if t.dtype.is_float and len(t.shape) > 2)
    if len(q.shape) == 3:
        offsets = [t for t in layer.tensors if t.dtype == INT32 and len(t.shape) == 1]
        if not offsets:
            raise UnknownCostError("the trace does not hold the number of its sequences")
        shape = packed_shape(q, k, v, offsets[0].numel - 1)
    else:
        # The tokens come before the batch or after it. They are taken to be the more.
        if q.shape[0] > q.shape[1]:
            q, k, v = (Tensor((t.shape[1], t.shape[0], *t.shape[2:]), t.dtype) for t in (q, k, v))
        shape = dense_shape(q, k, v, "bshd")
    cost = attention_cost(replace(shape, causal="bottom_right", backward=backward))
    note = "assumes a causal mask, which the trace does not record"
    return assuming(replace(cost, is_loose=True), note)


@cost_model("FusedAttnFunc", family="attention")
def fused_attention(call: OpCall) -> Cost:
    return _attention(call, backward=False)


@cost_model("FusedAttnFuncBackward", family="attention", uses_forward=True)
def fused_attention_backward(call: OpCall) -> Cost:
    return _attention(_forward_of(call), backward=True)
