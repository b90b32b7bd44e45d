"""One of the two products of a layer of experts: rows, each times its own expert's matrix."""

import math
from dataclasses import dataclass, replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.core.tensor import FP4, FP8, UINT8, DType, Tensor
from rooflight.costs.experts import Placement, known_placement, placement_doubt
from rooflight.costs.formulas import precision_of
from rooflight.costs.operands import (
    assuming,
    at_most,
    int_at,
    optional_tensor,
    tensor_at,
    traffic,
    within,
)
from rooflight.costs.registry import cost_model
from rooflight.costs.wrappers import wrapped


@dataclass(frozen=True, slots=True)
class _Schema:
    """Positions of the rows, the stack of matrices and the result."""

    rows: int
    weights: int
    out: int
    # Of the rows that an expert is expected to get, where each has a buffer of its own.
    expected: int | None = None
    # Of the tokens' chosen experts, where some of those may be on other GPUs.
    choices: int | None = None
    # Each expert's rows are padded to whole blocks.
    padded: bool = False


_SCHEMAS = {
    name: schema
    for names, schema in (
        (
            [
                *within("_C", "cutlass_moe_mm cutlass_w4a8_moe_mm"),
                *within("_C", "cutlass_fp4_group_mm cutlass_mxfp4_group_mm"),
                *within("sgl_kernel", "cutlass_w4a8_moe_mm es_fp8_blockwise_scaled_grouped_mm"),
            ],
            _Schema(1, 2, 0),
        ),
        (["sgl_kernel::fp8_blockwise_scaled_grouped_mm"], _Schema(6, 7, 0)),
        (["sgl_kernel::es_sm100_mxfp8_blockscaled_grouped_mm"], _Schema(0, 1, 4)),
        (within("_moe_C", "moe_wna16_gemm moe_wna16_marlin_gemm"), _Schema(0, 2, 1)),
        (wrapped("invoke_fused_moe_kernel"), _Schema(0, 1, 3, choices=8)),
        (
            within(
                "deep_gemm", "m_grouped_bf16_gemm_nt_contiguous m_grouped_bf16_gemm_nn_contiguous"
            ),
            _Schema(0, 1, 2, padded=True),
        ),
        (
            within(
                "deep_gemm",
                "m_grouped_fp8_fp4_gemm_nt_contiguous m_grouped_fp8_fp4_gemm_nn_contiguous",
            ),
            _Schema(0, 2, 4, padded=True),
        ),
        (["deep_gemm::m_grouped_bf16_gemm_nt_masked"], _Schema(0, 1, 2, expected=4)),
        (["deep_gemm::m_grouped_fp8_fp4_gemm_nt_masked"], _Schema(0, 2, 4, expected=6)),
        (
            within("sglang", "grouped_gemm_nt_f8f8bf16_nopad grouped_gemm_nt_i8i8bf16_nopad"),
            _Schema(0, 2, 4),
        ),
        (["sglang::grouped_gemm_nt_bf16bf16bf16_nopad"], _Schema(0, 1, 2)),
    )
    for name in names
}


def _input_type(call: OpCall, rows: Tensor) -> DType:
    """Rows of bytes hold two FP4 values each. DeepGEMM passes those as INT8."""
    is_bytes = rows.dtype == UINT8 or rows.dtype.name == "fp4x2"
    return FP4 if is_bytes or ("fp4" in call.name and rows.dtype.name == "int8") else rows.dtype


def _weight_type(weights: Tensor, values: int) -> DType:
    bits, spare = divmod(8 * weights.nbytes, values)
    if spare or not 0 < bits <= 64:
        raise UnknownCostError("its stack of matrices does not fit its rows and its result")
    if bits == 8 * weights.dtype.block_bytes:
        return weights.dtype
    return FP4 if bits == 4 else DType(f"int{bits}", bits, block=8)


def _arithmetic(schema: _Schema, rows: DType, weights: DType) -> str:
    # SGLang's launcher quantises the rows itself, unless the weights are only stored narrow.
    if schema.choices and weights == FP8:
        return FP8.name
    return precision_of(rows, weights)


@cost_model(*_SCHEMAS, family="moe", covers_inner=True, uses_setting=True)
def grouped_product(call: OpCall) -> Cost:
    schema = _SCHEMAS[call.name]
    rows, weights, out = (tensor_at(call, at) for at in (schema.rows, schema.weights, schema.out))
    row_type, stacked = _input_type(call, rows), weights.shape[0]
    k, n = rows.shape[-1] * row_type.block, out.shape[-1]
    weight_type = _weight_type(weights, stacked * k * n)
    held = math.prod(out.shape[:-1])
    place, doubt = known_placement(call, stacked), None
    if schema.expected is not None:
        m = stacked * min(int_at(call, schema.expected, "expected rows"), out.shape[1])
    elif place and (choices := optional_tensor(call, schema.choices)):
        m = choices.numel * place.local // place.count
    else:
        m = held
        if schema.padded:
            doubt = "counts the rows that pad each expert's"
        elif not place:
            doubt = placement_doubt(stacked)
        elif place.local < place.count:
            doubt = "assumes that every row is for an expert on this GPU"
    reached = Placement(stacked, stacked).reached(m, 1)
    reads = [min(rows.nbytes, row_type.nbytes(m * k)), int(weights.nbytes * reached / stacked)]
    cost = traffic(reads, [out.dtype.nbytes(m * n)], 2 * m * n * k, matrix=True)
    cost = replace(cost, precision=_arithmetic(schema, row_type, weight_type))
    routing = f"assumes even routing, which uses {reached:.3g} of {stacked} experts"
    return at_most(assuming(cost, routing), doubt)
