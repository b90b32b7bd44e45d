"""The FLOPs of XLA's own instructions."""

import math

from rooflight.core.cost import UnknownCostError
from rooflight.core.hlo import VIEWS, Instruction
from rooflight.core.ops import Gemm
from rooflight.core.tensor import Tensor
from rooflight.costs.xla.traffic import body_of, elements, needed_elements

_MOVES_ONLY = VIEWS | {
    *("parameter", "constant", "iota", "broadcast", "copy", "transpose", "reverse", "pad"),
    *("slice", "dynamic-slice", "dynamic-update-slice", "concatenate", "gather"),
    *("bitcast-convert", "copy-start"),
}


def vector_flops(instruction: Instruction) -> int:
    """One for each element that an operation gives, or that a reduction takes in."""
    body = body_of(instruction)
    return sum(map(_flops_of, body.instructions, needed_elements(body)))


def _flops_of(step: Instruction, needed: int) -> int:
    if step.opcode in _MOVES_ONLY or not needed:
        return 0
    if step.opcode == "fusion":
        return vector_flops(step)
    combining = sum(
        inner.opcode not in _MOVES_ONLY for called in step.called for inner in called.instructions
    )
    if step.opcode == "reduce":
        return max(elements(step.inputs[0]) - step.results[0].numel, 0) * combining
    if step.opcode == "reduce-window":
        return step.results[0].numel * (math.prod(step.window) - 1) * combining
    if step.opcode == "select-and-scatter":
        return elements(step.inputs[1]) * math.prod(step.window)
    if step.opcode == "scatter":
        return elements(step.inputs[-1]) * combining
    if step.opcode == "fft":
        points = max(elements(step.inputs[0]), needed)
        return round(5 * points * math.log2(math.prod(step.window)))
    return needed


def gemm_of(product: Instruction) -> Gemm:
    """Of a dot, or of a library's call that names its axes in the same way."""
    if (axes := product.contraction) is None:
        raise UnknownCostError("the profile does not say which axes this product sums over")
    (lhs, rhs), out = product.tensors[:2], product.results[0]
    k, batch = _size(lhs, axes.lhs), _size(lhs, axes.lhs_batch)
    m = math.prod(
        size for axis, size in enumerate(lhs.shape) if axis not in (*axes.lhs, *axes.lhs_batch)
    )
    n = math.prod(
        size for axis, size in enumerate(rhs.shape) if axis not in (*axes.rhs, *axes.rhs_batch)
    )
    return Gemm(
        m,
        n,
        k,
        lhs.dtype,
        rhs.dtype,
        out.dtype,
        batch,
        a_transposed=not _is_innermost(lhs, axes.lhs),
        b_transposed=_is_innermost(rhs, axes.rhs),
    )


def product_flops(product: Instruction) -> int:
    """Where the rows of a ragged product are split into groups, each meets one group's matrix."""
    gemm = gemm_of(product)
    return 2 * gemm.k * min(gemm.batch * gemm.m * gemm.n, product.results[0].numel)


def convolution_flops(convolution: Instruction) -> int:
    """Every weight meets every position of the result, except the gaps of a dilated input."""
    if (axes := convolution.convolution) is None:
        raise UnknownCostError("the profile does not give the axes of this convolution")
    (image, kernel), out = convolution.tensors[:2], convolution.results[0]
    # cuDNN's calls for gradients take the forward pass's tensors in another order.
    if convolution.target.endswith("BackwardInput"):
        image, out = out, image
    elif convolution.target.endswith("BackwardFilter"):
        kernel, out = out, kernel
    sides = zip(axes.input_spatial, axes.output_spatial, convolution.base_dilation, strict=True)
    positions = math.prod(
        min(image.shape[inward], out.shape[outward]) if dilation > 1 else out.shape[outward]
        for inward, outward, dilation in sides
    )
    batch = out.numel // _size(out, (axes.output_feature, *axes.output_spatial))
    return 2 * batch * positions * kernel.numel


def _size(tensor: Tensor, axes: tuple[int, ...]) -> int:
    return math.prod(tensor.shape[axis] for axis in axes)


def _is_innermost(tensor: Tensor, axes: tuple[int, ...]) -> bool:
    if tensor.strides is None:
        return len(tensor.shape) - 1 in axes
    return any(tensor.strides[axis] == 1 and tensor.shape[axis] > 1 for axis in axes)
