"""The matrix products of engines and quantising libraries: FP8, INT8, FP4 and weight-only."""

import itertools
import math
import re
from dataclasses import replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.core.ops import Gemm
from rooflight.core.tensor import BF16, FP4, FP8, FP16, INT32, UINT8, DType, Tensor
from rooflight.costs.formulas import gemm_cost
from rooflight.costs.matrices import linear_shape, product_shape, size_of
from rooflight.costs.operands import optional_tensor, tensor_at, within
from rooflight.costs.registry import cost_model
from rooflight.costs.wrappers import wrapped

_FOUR_BIT = re.compile("fp4|a4w4|gemm_with_dynamic_quant")


def _completed(call: OpCall, shape: Gemm, operands: int) -> Cost:
    """Of the tensors after the two matrices, the full-sized one is the result; the rest, scales."""
    outs = [
        one
        for one in call.tensors
        # Some kernels pad the rows of their result.
        if one.shape[-1:] == (shape.n,)
        and one.numel >= shape.batch * shape.m * shape.n
        and one.dtype in (BF16, FP16)
    ]
    others = [one for one in call.tensors[operands:] if one not in outs]
    narrow = shape.a_dtype.block_bytes == 1
    out_dtype = outs[-1].dtype if outs and narrow else BF16 if narrow else shape.a_dtype
    return gemm_cost(replace(shape, out_dtype=out_dtype, scale_bytes=size_of(*others)))


def _by_weight(call: OpCall, rows: Tensor, weight: Tensor) -> Gemm:
    """For a weight stored as [n, k], or as [n, k / 2] bytes of FP4."""
    if _FOUR_BIT.search(call.name):
        k = 2 * rows.shape[-1] if rows.dtype.block_bytes == 1 else rows.shape[-1]
        m, n = math.prod(rows.shape[:-1]), 2 * weight.nbytes // k
        return Gemm(m, n, k, FP4, FP4, BF16, a_transposed=False, b_transposed=True)
    shape = linear_shape(rows, replace(weight, dtype=FP8) if weight.dtype == UINT8 else weight)
    # A wrapper quantises its input itself, so the product runs in the weight's type.
    both_narrow = shape.b_dtype.block_bytes == 1 and "a16" not in call.name
    return replace(shape, a_dtype=shape.b_dtype) if both_narrow else shape


@cost_model(
    *within("vllm", "rocm_unquantized_gemm rocm_unquantized_gemm_impl"),
    *within("vllm", "cuda_flashinfer_bf16_gemm cuda_skinny_unquantized_gemm"),
    *within("sglang", "bf16_gemm_dispatch cutedsl_tgv_bf16_gemm cutedsl_tgv_bf16_gemm_out"),
    "sglang::tiny_gemm_bf16",
    "aiter::gemm_a16w16",
    family="gemm",
    covers_inner=True,
)
def linear_wrapper(call: OpCall) -> Cost:
    shape = linear_shape(tensor_at(call, 0), tensor_at(call, 1))
    bias = optional_tensor(call, 2)
    return gemm_cost(
        replace(shape, bias_bytes=size_of(bias if bias and bias.numel == shape.n else None))
    )


@cost_model(
    re.compile(r"aiter::gemm_a(8w8|4w4|16w16|fp4wfp4)(?!.*(tune|fake|config))"),
    re.compile(r"vllm::(rocm_aiter_)?(triton_)?gemm_(w8a8|a8w8)"),
    *within("vllm", "w8a8_triton_block_scaled_mm_func w8a8_block_fp8_matmul_func"),
    *within("vllm", "apply_w8a8_block_fp8_linear gemm_with_dynamic_quant"),
    *within("vllm", "rocm_aiter_w8a8_gemm _rocm_aiter_preshuffled_per_token_w8a8_gemm"),
    *within("vllm", "flashinfer_fp8_blockscale_gemm dynamic_flashinfer_deepgemm_blockscale_gemm"),
    "vllm::rocm_aiter_mxfp4_gemm_dynamic_quant",
    *within("sglang", "aiter_gemm_a4w4 aiter_gemm_afp4wfp4 aiter_gemm_afp4wfp4_pre_quant"),
    "sglang::flashinfer_gemm_fp8_nt_groupwise",
    *wrapped("w8a8_block_fp8_matmul_triton w8a8_block_fp8_matmul_deepgemm"),
    family="gemm",
    covers_inner=True,
)
def rows_by_weight(call: OpCall) -> Cost:
    rows, weight = tensor_at(call, 0), tensor_at(call, 1)
    return _completed(call, _by_weight(call, rows, weight), operands=2)


@cost_model(
    "vllm::fp8_gemm_nt_op",
    *within("sglang", "deep_gemm_fp8_fp8_bf16_nt deep_gemm_mxfp8_fp8_bf16_nt"),
    *within("sglang", "gemm_nt_f8f8bf16 gemm_nt_i8i8bf16"),
    *within("vllm", "rocm_aiter_triton_mxfp8_gemm rocm_mxfp8_block32_gemm"),
    "ao::blockwise_fp8_gemm",
    family="gemm",
    covers_inner=True,
)
def each_with_scales(call: OpCall) -> Cost:
    """Each matrix is followed by its scales, and then comes the result, if it is passed."""
    out = optional_tensor(call, 4)
    shape = linear_shape(tensor_at(call, 0), tensor_at(call, 2), out.dtype if out else BF16)
    return gemm_cost(replace(shape, scale_bytes=size_of(tensor_at(call, 1), tensor_at(call, 3))))


@cost_model(
    re.compile(r"deep_gemm::(bf16|cublaslt|cublaslt_nvfp4|fp8_fp4)_gemm_[nt][nt]$"),
    family="gemm",
    covers_inner=True,
)
def deep_gemm(call: OpCall) -> Cost:
    """Takes A, B, the result and a term to add. Where A and B have scales, those follow them."""
    step = 2 if "fp4" in call.name else 1
    a, b, out = (tensor_at(call, position * step) for position in range(3))
    m, n = out.shape
    # FP4 is passed as bytes of two values.
    a_type, b_type = (
        operand.dtype if operand.dtype.is_float and operand.dtype.name != "fp4x2" else FP4
        for operand in (a, b)
    )
    scales = size_of(tensor_at(call, 1), tensor_at(call, 3)) if step > 1 else 0
    shape = Gemm(m, n, a.numel * a_type.block // m, a_type, b_type, out.dtype, scale_bytes=scales)
    added = size_of(optional_tensor(call, 2 * step + 1))
    a_transposed, b_transposed = (letter == "t" for letter in call.name[-2:])
    return gemm_cost(
        replace(shape, bias_bytes=added, a_transposed=a_transposed, b_transposed=b_transposed)
    )


@cost_model(
    "sglang::fp4_gemm",
    *within("vllm", "flashinfer_mm_bf16_fp4 rocm_aiter_gemm_a8wfp4"),
    *within("bitsandbytes", "gemv_4bit gemm_4bit"),
    family="gemm",
    covers_inner=True,
)
def four_bit_weight(call: OpCall) -> Cost:
    """The rows keep their type, unless they are bytes of FP4 too. The weight has any shape."""
    rows, weight = tensor_at(call, 0), tensor_at(call, 1)
    row_type = FP4 if rows.dtype == UINT8 or rows.dtype.name == "fp4x2" else rows.dtype
    m, k = math.prod(rows.shape[:-1]), rows.shape[-1] * row_type.block
    shape = Gemm(m, 2 * weight.nbytes // k, k, row_type, FP4, BF16)
    return _completed(call, shape, operands=2)


@cost_model("bitsandbytes::int8_linear_matmul", family="gemm", covers_inner=True)
def integer_linear(call: OpCall) -> Cost:
    return gemm_cost(linear_shape(tensor_at(call, 0), tensor_at(call, 1), INT32))


@cost_model("torchao::int_matmul", family="gemm", covers_inner=True)
def integer_product(call: OpCall) -> Cost:
    return gemm_cost(product_shape(tensor_at(call, 0), tensor_at(call, 1), INT32))


@cost_model(*within("_rocm_C", "wvSplitK wvSplitKQ LLMM1"), family="gemm")
def skinny(call: OpCall) -> Cost:
    """The weight comes first."""
    return _completed(call, linear_shape(tensor_at(call, 1), tensor_at(call, 0)), operands=2)


@cost_model(
    *within("_C", "cutlass_scaled_mm cutlass_scaled_mm_azp dsv3_fused_a_gemm"),
    "sglang::fp8_blockwise_scaled_mm",
    family="gemm",
)
def scaled_into(call: OpCall) -> Cost:
    return _completed(call, product_shape(tensor_at(call, 1), tensor_at(call, 2)), operands=3)


@cost_model(
    *within("_C", "cutlass_scaled_fp4_mm"), "sgl_kernel::cutlass_scaled_fp4_mm", family="gemm"
)
def fp4_into(call: OpCall) -> Cost:
    return _completed(call, _by_weight(call, tensor_at(call, 1), tensor_at(call, 2)), operands=3)


@cost_model(
    *within("sgl_kernel", "fp8_scaled_mm int8_scaled_mm fp8_blockwise_scaled_mm"),
    *within("vllm", "bmm_fp8 rocm_per_tensor_w8a8_scaled_mm_impl mm_mxfp8"),
    "vllm::rocm_per_tensor_float_w8a8_scaled_mm_impl",
    "vllm::rocm_aiter_triton_per_tensor_fp8_gemm",
    *within("sglang", "flashinfer_bmm_fp8 flashinfer_bmm_fp8_batched flashinfer_mm_mxfp8"),
    *within("torchao", "scaled_int8_mm int_scaled_matmul mx_fp8_bf16 blockwise_scaled_mm"),
    *within("torchao", "swizzle_mm swizzle_scaled_mm"),
    *within("torchao", "triton_fp8_gemm_1x128_128x1 triton_fp8_gemm_1x128_128x128"),
    "aiter::hipb_mm",
    family="gemm",
    covers_inner=True,
)
def scaled(call: OpCall) -> Cost:
    return _completed(call, product_shape(tensor_at(call, 0), tensor_at(call, 1)), operands=2)


@cost_model("vllm::flashinfer_mm_fp4", family="gemm", covers_inner=True)
def fp4(call: OpCall) -> Cost:
    return _completed(call, _by_weight(call, tensor_at(call, 0), tensor_at(call, 1)), operands=2)


@cost_model(
    *within("_C", "marlin_gemm gptq_marlin_gemm machete_mm awq_gemm gptq_gemm"),
    *within("sgl_kernel", "gptq_marlin_gemm gptq_gemm"),
    *within("vllm", "marlin_gemm triton_w4a16_gemm"),
    *within("sglang", "unified_apply_gptq_marlin_gemm unified_apply_gptq_marlin_gemm_with_wtype"),
    *within("sglang", "apply_fp4_marlin_linear apply_fp8_marlin_linear"),
    family="gemm",
    covers_inner=True,
)
def packed_weights(call: OpCall) -> Cost:
    """The weight is packed into integers; the scales after it have a column for each output."""
    rows, *rest = call.tensors
    weight, *rest = itertools.dropwhile(lambda one: one.dtype.is_float, rest)
    scales, *_ = (one for one in rest if one.dtype.is_float and len(one.shape) == 2)
    k, n = rows.shape[-1], scales.shape[-1]
    bits, spare = divmod(8 * weight.nbytes, k * n)
    if spare or not 0 < bits <= 8:
        raise UnknownCostError("its packed weight does not fit its scales")
    dtype = DType(f"int{bits}", bits, block=8)
    out_dtype = rows.dtype if rows.dtype.block_bytes > 1 else BF16
    m = math.prod(rows.shape[:-1])
    return gemm_cost(Gemm(m, n, k, rows.dtype, dtype, out_dtype, scale_bytes=scales.nbytes))
