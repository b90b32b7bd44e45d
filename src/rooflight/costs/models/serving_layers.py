"""The memory-bound kernels of engines and libraries: norms, activations, casts, RoPE, caches."""

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.kernel_names import kernel_family
from rooflight.core.opcall import OpCall
from rooflight.core.tensor import BF16, FP16, FP32, Tensor
from rooflight.costs.dtypes import scalar_type
from rooflight.costs.operands import (
    argument,
    assuming,
    at_most,
    dense,
    optional_int,
    optional_tensor,
    tensor_at,
    traffic,
    within,
)
from rooflight.costs.registry import cost_model
from rooflight.costs.wrappers import wrapped

# A letter for each argument: read, written, updated in place, or skipped. Each `+` is a result
# that the op allocates, like its first argument.
_NORMS = {
    "wrr": [
        "_C::rms_norm",
        *within("sgl_kernel", "rmsnorm gemma_rmsnorm"),
        *within("aiter", "rmsnorm rms_norm_cu"),
    ],
    "uur": [
        "_C::fused_add_rms_norm",
        *within("sgl_kernel", "fused_add_rmsnorm gemma_fused_add_rmsnorm"),
        "aiter::fused_add_rms_norm_cu",
        *wrapped("fused_add_rmsnorm gemma_fused_add_rmsnorm"),
    ],
    "rr+": [
        *within("aiter", "rms_norm rmsnorm2d_fwd rmsnorm2d_fwd_ck"),
        "vllm::rocm_aiter_rms_norm",
    ],
    "rrr+": [
        *within("aiter", "layer_norm layernorm2d_fwd"),
        *("sglang::layernorm", "vllm::fla_rms_norm_gated"),
    ],
    "uurr": ["sglang::fused_inplace_qknorm", *wrapped("fused_inplace_qknorm")],
    "rrr++": ["vllm::rocm_aiter_rmsnorm2d_fwd_with_add"],
    "wrrwr": within(
        "aiter",
        "add_rmsnorm rmsnorm2d_fwd_with_add rmsnorm2d_fwd_with_add_ck layernorm2d_fwd_with_add",
    ),
    "wrrr": ["_C::rms_norm_static_fp8_quant"],
    "wrurr": ["_C::fused_add_rms_norm_static_fp8_quant"],
    "wrrw--u": within("_C", "rms_norm_dynamic_per_token_quant rms_norm_per_block_quant"),
    "wrwr": within("aiter", "rmsnorm_quant rmsnorm2d_fwd_with_dynamicquant"),
    "wrrwwr": within("aiter", "add_rmsnorm_quant rmsnorm2d_fwd_with_add_dynamicquant"),
}
_GATED = "silu_and_mul gelu_and_mul gelu_tanh_and_mul"
_POINTWISE = {
    "wr": [
        *within("_C", f"{_GATED} mul_and_silu fatrelu_and_mul swigluoai_and_mul"),
        *within("_C", "gelu_new gelu_fast gelu_quick relu_squared silu_and_mul_with_clamp"),
        *within("sgl_kernel", f"{_GATED} gelu_quick"),
        *within("aiter", _GATED),
    ],
    "-rw": ["sglang::_run_activation_inplace"],
    "wrr": [
        *within("_C", "silu_and_mul_quant static_scaled_fp8_quant static_scaled_int8_quant"),
        *within("aiter", "scaled_silu_and_mul static_per_tensor_quant"),
    ],
    "wrw": [
        *within("_C", "dynamic_scaled_fp8_quant dynamic_per_token_scaled_fp8_quant"),
        *within("_C", "dynamic_scaled_int8_quant silu_and_mul_per_block_quant"),
        "aiter::dynamic_per_group_scaled_quant",
        *within("aiter", "dynamic_per_tensor_quant dynamic_per_token_scaled_quant"),
        "aiter::dynamic_per_group_scaled_quant_fp4",
    ],
    "rww": [
        *within("_C", "per_token_group_fp8_quant per_token_group_fp8_quant_packed"),
        "_C::per_token_group_quant_int8",
        *within("sgl_kernel", "sgl_per_token_quant_fp8 sgl_per_tensor_quant_fp8"),
        *within("sgl_kernel", "sgl_per_token_group_quant_fp8 sgl_per_token_group_quant_8bit"),
        *within("sglang", "per_token_quant_fp8 per_tensor_quant_fp8"),
    ],
    "wwrr": ["_C::silu_and_mul_nvfp4_quant"],
    "wwrrrr": ["_C::merge_attn_states"],
    "rrrrww": within("sgl_kernel", "merge_state merge_state_v2"),
}
_ROLES = {
    name: roles for table in (_NORMS, _POINTWISE) for roles, ops in table.items() for name in ops
}
_NORM_FLOPS = 4


def _by_roles(call: OpCall, flops_each: int) -> Cost:
    roles = _ROLES[call.name]
    first = tensor_at(call, roles.startswith("-"))
    operands = [(role, optional_tensor(call, position)) for position, role in enumerate(roles)]
    reads = [one for role, one in operands if role in "ru"]
    writes = [one for role, one in operands if role in "wu"] + [dense(first)] * roles.count("+")
    widest = max(call.tensors, key=lambda one: one.nbytes)
    return traffic(reads, writes, flops_each * first.numel, widest.dtype)


@cost_model(*(name for ops in _NORMS.values() for name in ops), family="norm", covers_inner=True)
def fused_norm(call: OpCall) -> Cost:
    return _by_roles(call, _NORM_FLOPS)


@cost_model(*(name for ops in _POINTWISE.values() for name in ops), family="elementwise")
def fused_pointwise(call: OpCall) -> Cost:
    return _by_roles(call, 1)


@cost_model(*wrapped("rmsnorm gemma_rmsnorm"), family="norm")
def wrapped_norm(call: OpCall) -> Cost:
    """SGLang and AITER have functions of these names, with their arguments in other orders."""
    values, weight = tensor_at(call, 0), min(call.tensors, key=lambda operand: operand.numel)
    return traffic([values, weight], [dense(values)], _NORM_FLOPS * values.numel, values.dtype)


@cost_model(
    *within("sglang", "per_token_group_quant per_token_group_quant_8bit_v2"),
    "sgl_kernel::sgl_per_token_group_quant_8bit_v2",
    family="elementwise",
)
def quantise_groups(call: OpCall) -> Cost:
    values = tensor_at(call, 0)
    cost = traffic([values], call.tensors[1:3], values.numel, values.dtype)
    return at_most(cost, "counts the rows that are masked" if call.tensors[3:] else None)


@cost_model(
    *within("vllm", "rocm_aiter_group_fp8_quant rocm_aiter_per_token_quant"),
    *wrapped("per_token_group_quant_fp8 scaled_fp8_quant"),
    "bitsandbytes::int8_vectorwise_quant",
    *within("torchao", "triton_to_mxfp8_dim0 triton_to_mxfp8_dim1"),
    *within("torchao", "triton_fp8_blockwise_act_quant_lhs triton_fp8_rowwise_2d_scale_and_cast"),
    *within("fbgemm", "FloatToFP8RowwiseQuantized FloatToHFP8Quantized"),
    family="elementwise",
)
def quantise_to_bytes(call: OpCall) -> Cost:
    """These allocate their result. Its scales are few, and left out."""
    values = tensor_at(call, 0)
    return traffic([values], [values.numel], values.numel, values.dtype)


# The position of the result's type, the type without that argument, and the values in an element.
_WIDENING = {
    "bitsandbytes::dequantize_4bit": (5, BF16, 2),
    "bitsandbytes::dequantize_blockwise": (4, FP32, 1),
    "fbgemm::FP8RowwiseQuantizedToFloat": (None, FP32, 1),
    "fbgemm::HFP8QuantizedToFloat": (None, FP32, 1),
}


@cost_model(*_WIDENING, family="elementwise")
def dequantise(call: OpCall) -> Cost:
    position, usual, per_byte = _WIDENING[call.name]
    count = tensor_at(call, 0).nbytes * per_byte
    dtype = scalar_type(argument(call, position)) or usual
    return traffic(call.tensors[:2], [dtype.nbytes(count)], count, dtype)


@cost_model("bitsandbytes::int8_mm_dequant", family="elementwise")
def rescale_product(call: OpCall) -> Cost:
    sums = tensor_at(call, 0)
    return traffic(call.tensors, [dense(sums, FP16)], 2 * sums.numel, FP32)


@cost_model(
    "_C::scaled_fp4_quant",
    "sgl_kernel::scaled_fp4_quant",
    "sglang::flashinfer_fp4_quantize",
    family="elementwise",
)
def quantise_to_fp4(call: OpCall) -> Cost:
    """Half a byte a value, and a scale byte for every 16."""
    values = max(call.tensors, key=lambda one: one.nbytes)
    return traffic([values], [values.numel // 2, values.numel // 16], values.numel, values.dtype)


def _rotation(positions: Tensor, rotated: list[Tensor], head_size: int, table: Tensor) -> Cost:
    """Only the first part of each head turns, as wide as the table of cosines and sines."""
    width = min(head_size, table.shape[-1])
    sizes = [one.nbytes * width // head_size for one in rotated]
    flops = 3 * sum(one.numel for one in rotated) * width // head_size
    # Requests may be at the same positions, so a row of the table is all that is certain.
    return traffic([*sizes, positions, table.dtype.nbytes(width)], sizes, flops, rotated[0].dtype)


@cost_model(
    "_C::rotary_embedding",
    "sgl_kernel::rotary_embedding",
    "sglang::rotary_embedding_with_key",
    family="elementwise",
)
def rotary(call: OpCall) -> Cost:
    positions, *rotated, table = call.tensors[: 4 if optional_tensor(call, 2) else 3]
    return _rotation(positions, rotated, optional_int(call, 3) or table.shape[-1], table)


@cost_model("vllm::flashinfer_rotary_embedding", family="elementwise", covers_inner=True)
def wrapped_rotary(call: OpCall) -> Cost:
    return rotary(call)


@cost_model("sglang::apply_rope_inplace", family="elementwise")
def rotary_in_place(call: OpCall) -> Cost:
    q, k, table, positions = (tensor_at(call, position) for position in range(4))
    return _rotation(positions, [q, k], q.shape[-1], table)


@cost_model("sgl_kernel::apply_rope_pos_ids_cos_sin_cache", family="elementwise")
def rotary_by_head(call: OpCall) -> Cost:
    q, k = tensor_at(call, 0), tensor_at(call, 1)
    return _rotation(tensor_at(call, 5), [q, k], q.shape[-1], tensor_at(call, 4))


@cost_model(
    *within("_C_cache_ops", "reshape_and_cache reshape_and_cache_flash concat_and_cache_mla"),
    *within("aiter", "reshape_and_cache reshape_and_cache_flash concat_and_cache_mla"),
    "sglang::store_cache",
    *wrapped("set_kv_buffer_impl"),
    family="copy",
)
def write_cache(call: OpCall) -> Cost:
    """Only the new tokens' slots are written, in the cache's own type."""
    new, cache = [tensor_at(call, 0), tensor_at(call, 1)], tensor_at(call, 2)
    return traffic(new, [cache.dtype.nbytes(one.numel) for one in new])


@cost_model("sgl_kernel::store_kv_cache", family="copy")
def store_cache(call: OpCall) -> Cost:
    new, cache = [tensor_at(call, 3), tensor_at(call, 4)], tensor_at(call, 0)
    return traffic(new, [cache.dtype.nbytes(one.numel) for one in new])


@cost_model("vllm::unified_kv_cache_update", "vllm::unified_mla_kv_cache_update", family="copy")
def update_named_cache(call: OpCall) -> Cost:
    """Only where the layer launches the kernel itself. It finds its cache by name."""
    new = [tensor_at(call, 0), tensor_at(call, 1)]
    if any(kernel_family(kernel) != "copy" for kernel in call.kernels):
        raise UnknownCostError("its kernel does more than write to the cache")
    return assuming(traffic(new, map(dense, new)), "assumes a cache of the same type")
