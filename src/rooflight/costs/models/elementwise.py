"""Pointwise ops: broadcasting, type promotion, in place and `out=`. One FLOP an element."""

import numpy as np

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.core.tensor import BOOL, COMPLEX64, COMPLEX128, FP32, FP64, DType, Tensor
from rooflight.costs.dtypes import promote
from rooflight.costs.formulas import cells_up_to
from rooflight.costs.operands import (
    argument,
    assuming,
    aten,
    dense,
    flag_at,
    optional_tensor,
    short_name,
    tensor_at,
    traffic,
)
from rooflight.costs.registry import cost_model

_TO_FLOAT = {
    1: "acos acosh asin asinh atan atanh cos cosh deg2rad digamma erf erfc erfinv exp exp2 expm1 "
    "i0 lgamma log log10 log1p log2 logit rad2deg reciprocal rsqrt sigmoid sin sinc sinh sqrt tan "
    "tanh special_entr special_erfcx special_i0e special_i1 special_i1e special_log_ndtr "
    "special_ndtri",
    2: "atan2 copysign div hypot logaddexp logaddexp2 xlogy special_xlog1py igamma igammac",
}
_TO_BOOL = {
    1: "isnan isinf isneginf isposinf logical_not signbit",
    2: "eq ge gt le lt ne logical_and logical_or logical_xor",
}
_SAME_TYPE = {
    1: "abs angle bitwise_not ceil celu conj_physical elu floor frac gelu hardshrink hardsigmoid "
    "hardswish hardtanh leaky_relu log_sigmoid_forward mish nan_to_num neg relu round sgn sign "
    "silu softplus softshrink threshold trunc",
    2: "add sub rsub mul pow remainder fmod floor_divide maximum minimum fmax fmin clamp_min "
    "clamp_max bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift "
    "__lshift__ __rshift__ gcd lcm heaviside nextafter _add_relu _prelu_kernel complex polar "
    "gelu_backward silu_backward mish_backward sigmoid_backward tanh_backward threshold_backward "
    "hardtanh_backward hardsigmoid_backward hardswish_backward hardshrink_backward logit_backward "
    "leaky_relu_backward softplus_backward softshrink_backward log_sigmoid_backward "
    "native_dropout_backward _masked_scale",
    3: "addcmul addcdiv clamp lerp where masked_fill",
    6: "elu_backward",
}
# How many leading arguments may be inputs. A tensor after them is `out=`.
_INPUTS = {
    name: count
    for group in (_TO_FLOAT, _TO_BOOL, _SAME_TYPE)
    for count, names in group.items()
    for name in names.split()
}
_FLOAT_RESULT = set(" ".join(_TO_FLOAT.values()).split())
_BOOL_RESULT = set(" ".join(_TO_BOOL.values()).split())
_IN_PLACE = {f"{name}_": name for name in _INPUTS if not name.endswith("__")}
_WIDEN_TO_COMPLEX = {FP32: COMPLEX64, FP64: COMPLEX128}


def broadcast(tensors: list[Tensor]) -> tuple[int, ...]:
    return tuple(map(int, np.broadcast_shapes(*(one.shape for one in tensors))))


def _arithmetic_type(call: OpCall, name: str, inputs: list[Tensor]) -> DType:
    if name in ("masked_fill", "native_dropout_backward", "_masked_scale"):
        return inputs[0].dtype
    values = inputs[1:] if name == "where" and len(inputs) > 1 else inputs
    dtype = promote(values)
    # With a rounding mode, a division of integers gives integers.
    rounds = name == "div" and len(call.args or ()) > 2 and not optional_tensor(call, 2)
    fractional = name in ("pow", "mul", "add", "sub") and isinstance(argument(call, 1), float)
    return (
        FP32
        if not dtype.is_float and (fractional or name in _FLOAT_RESULT) and not rounds
        else dtype
    )


def _result_type(name: str, dtype: DType) -> DType:
    if name in ("complex", "polar"):
        return _WIDEN_TO_COMPLEX.get(dtype, dtype)
    if name in ("abs", "angle"):
        return next((real for real, wide in _WIDEN_TO_COMPLEX.items() if wide == dtype), dtype)
    return BOOL if name in _BOOL_RESULT else dtype


def _distinct(call: OpCall, reads: list[Tensor]) -> list[Tensor]:
    """What the caller shows of operands that repeat their data."""
    caller = call.outer
    if caller and caller.name == "aten::isnan":  # x != x
        return reads[:1]
    # A mean's gradient is expanded before it is divided, which old traces have no strides to show.
    if caller and caller.name.startswith("MeanBackward") and reads[0].strides is None:
        return caller.tensors[:1] or reads
    return reads


@cost_model(*(f"aten::{name}" for name in (*_INPUTS, *_IN_PLACE)), family="elementwise")
def pointwise(call: OpCall) -> Cost:
    in_place = short_name(call) in _IN_PLACE
    name = _IN_PLACE.get(short_name(call), short_name(call))
    args = call.args or ()
    inputs = [arg for arg in args[: _INPUTS[name]] if isinstance(arg, Tensor)]
    if not inputs:
        raise UnknownCostError("the trace has no shape or type for its inputs")
    dtype = _arithmetic_type(call, name, inputs)
    out = inputs[0] if in_place else optional_tensor(call, -1) if args[_INPUTS[name] :] else None
    if name == "log_sigmoid_backward":
        out = None  # its last argument is a scratch buffer
    result = Tensor(broadcast(inputs), out.dtype if out else _result_type(name, dtype))
    # A Python number is recorded as a tensor without axes, but travels with the launch.
    reads = [one for one in inputs if one.shape] or inputs[:1]
    return traffic(_distinct(call, reads), [result], result.numel, dtype)


@cost_model(*aten("glu"), family="elementwise")
def gated(call: OpCall) -> Cost:
    both = tensor_at(call, 0)
    return traffic([both], [dense(both).nbytes // 2], both.numel, both.dtype)


@cost_model(*aten("glu_backward"), family="elementwise", covers_inner=True)
def gated_backward(call: OpCall) -> Cost:
    grad, both = tensor_at(call, 0), tensor_at(call, 1)
    return traffic([grad, both], [dense(both)], both.numel, both.dtype)


@cost_model(*aten("_prelu_kernel_backward"), family="elementwise")
def prelu_backward(call: OpCall) -> Cost:
    values = tensor_at(call, 1)
    return traffic(call.tensors, [dense(values)] * 2, 2 * values.numel, values.dtype)


@cost_model(*aten("native_dropout _fused_dropout"), family="elementwise", covers_inner=True)
def dropout(call: OpCall) -> Cost:
    values = tensor_at(call, 0)
    training = call.name.endswith("_fused_dropout") or flag_at(call, 2) is not False
    writes = [dense(values), dense(values, BOOL)]
    return traffic([values], writes, values.numel if training else 0, values.dtype)


@cost_model(*aten("tril tril_ triu triu_"), family="elementwise")
def triangle(call: OpCall) -> Cost:
    """The kept part is read. In place it stays where it is, and only the rest is written."""
    matrix = tensor_at(call, 0)
    rows, columns = matrix.shape[-2:]
    offset = argument(call, 1)
    diagonal = offset if type(offset) is int else 0
    if "triu" in call.name:
        rows, columns, diagonal = columns, rows, -diagonal
    kept = matrix.numel // max(1, rows * columns) * cells_up_to(diagonal, rows, columns)
    if call.name.endswith("_"):
        cost = traffic([], [matrix.dtype.nbytes(matrix.numel - kept)])
    else:
        cost = traffic([min(matrix.nbytes, matrix.dtype.nbytes(kept))], [dense(matrix)])
    return assuming(cost, None if type(offset) is int else "assumes the main diagonal")
