"""Latent attention (MLA): vLLM's layer, and the kernels of CUTLASS, AITER and FlashMLA."""

import math
from dataclasses import replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.core.ops import Attention
from rooflight.core.tensor import INT32, Tensor
from rooflight.costs.batches import batch_attention_cost
from rooflight.costs.formulas import Extent, attention_cost
from rooflight.costs.heads import packed_shape
from rooflight.costs.models.paged_attention import (
    cache_heads,
    cache_of,
    decoding_requests,
    left_to_wrapper,
)
from rooflight.costs.operands import assuming, at_most, int_at, optional_tensor, tensor_at, within
from rooflight.costs.registry import cost_model


def _latent(q_heads: int, latent: int, rope: int, q: Tensor, cache: Tensor | None) -> Attention:
    """Decode over a latent cache: one wide head, which serves as both K and V."""
    wide = Tensor((1, q_heads, latent + rope), q.dtype)
    return replace(cache_heads(wide, 1, latent, cache), shared_kv=True)


@cost_model(
    *within("vllm", "unified_mla_attention unified_mla_attention_with_output"),
    family="attention",
    uses_setting=True,
)
def latent_layer(call: OpCall) -> Cost:
    q, latent, rope = (tensor_at(call, position) for position in range(3))
    batch, phases = call.setting.batch, left_to_wrapper(call, q.shape[0])
    if batch and any(phase is batch.prefill for phase in phases):
        # A prefill expands the latent into ordinary heads first, in a product with its own row.
        out = optional_tensor(call, 3)
        v_size = out.numel // (q.shape[0] * q.shape[1]) if out else q.shape[-1] - rope.shape[-1]
        cost = batch_attention_cost(
            cache_heads(q, q.shape[1], v_size, None), batch, [batch.prefill]
        )
        left_out = "leaves out the decoding requests" if len(phases) > 1 else None
        return assuming(cost, left_out)
    heads = _latent(q.shape[1], latent.shape[-1], rope.shape[-1], q, cache_of(call, q.shape[0]))
    return batch_attention_cost(heads, batch, phases)


# The positions of the latent part of Q, of its rotary part, and of the cache.
_LATENT_KERNELS = {
    "_C::sm100_cutlass_mla_decode": (-8, -7, -6),
    "sgl_kernel::cutlass_mla_decode": (1, 2, 3),
}


@cost_model(*_LATENT_KERNELS, family="attention", covers_inner=True, uses_setting=True)
def latent_decode_kernel(call: OpCall) -> Cost:
    q, rope, cache = (tensor_at(call, position) for position in _LATENT_KERNELS[call.name])
    heads = _latent(q.shape[-2], q.shape[-1], rope.shape[-1], q, cache)
    return batch_attention_cost(heads, call.setting.batch, decoding_requests(call, q.shape[0]))


@cost_model(
    "aiter::mla_decode_stage1_asm_fwd", family="attention", covers_inner=True, uses_setting=True
)
def aiter_latent_decode(call: OpCall) -> Cost:
    """Q holds both parts. The partial results, next of four axes, show the latent's."""
    q, cache = tensor_at(call, 0), tensor_at(call, 1)
    latent = max(operand.shape[-1] for operand in call.tensors[2:] if len(operand.shape) == 4)
    heads = _latent(q.shape[-2], latent, q.shape[-1] - latent, q, cache)
    return batch_attention_cost(heads, call.setting.batch, decoding_requests(call, q.shape[0]))


@cost_model(
    *within("vllm", "rocm_aiter_mla_decode_fwd rocm_aiter_mla_decode_fwd_lse"),
    family="attention",
    covers_inner=True,
    uses_setting=True,
)
def wrapped_latent_decode(call: OpCall) -> Cost:
    q, cache, latent = tensor_at(call, 0), tensor_at(call, 1), tensor_at(call, 2).shape[-1]
    heads = _latent(q.shape[-2], latent, q.shape[-1] - latent, q, cache)
    return batch_attention_cost(heads, call.setting.batch, decoding_requests(call, q.shape[0]))


def _flash_mla(names: str) -> list[str]:
    spaces = ("_flashmla_C", "_flashmla_extension_C", "sgl_kernel")
    return [name for space in spaces for name in within(space, names)]


def _flash_mla_heads(call: OpCall) -> tuple[Attention, int]:
    """With the number of queries. Q holds both parts, and the first number is the latent's size."""
    q, cache = tensor_at(call, 0), tensor_at(call, 1)
    latent = next((arg for arg in call.args or () if type(arg) is int), None)
    if latent is None:
        raise UnknownCostError("the trace does not hold the size of its values")
    heads = _latent(q.shape[-2], latent, q.shape[-1] - latent, q, cache)
    return heads, math.prod(q.shape[:-2])


@cost_model(
    *_flash_mla("dense_decode_fwd fwd_kvcache_mla fwd_kvcache_mla_fp8"),
    family="attention",
    covers_inner=True,
    uses_setting=True,
)
def flash_mla_decode(call: OpCall) -> Cost:
    if _chosen_keys(call):
        return flash_mla_sparse(call)
    heads, tokens = _flash_mla_heads(call)
    return batch_attention_cost(heads, call.setting.batch, decoding_requests(call, tokens))


def _chosen_keys(call: OpCall) -> int:
    """How many keys each query lists, in tables of three axes."""
    tables = (t for t in call.tensors[2:] if t.dtype == INT32 and len(t.shape) == 3)
    return sum(table.shape[-1] for table in tables)


@cost_model(
    *_flash_mla("sparse_decode_fwd sparse_prefill_fwd"),
    family="attention",
    covers_inner=True,
    uses_setting=True,
)
def flash_mla_sparse(call: OpCall) -> Cost:
    """Each query sees the keys that it lists. A short sequence leaves its list partly empty."""
    heads, tokens = _flash_mla_heads(call)
    cache, chosen = tensor_at(call, 1), _chosen_keys(call)
    keys = min(tokens * chosen, math.prod(cache.shape[:-1]))
    shape = replace(heads, batch=tokens, kv_len=chosen, causal=None)
    cost = attention_cost(shape, Extent(tokens, keys, tokens * chosen))
    return at_most(cost, f"assumes that each query has {chosen:,} keys to choose")


@cost_model(*_flash_mla("dense_prefill_fwd"), family="attention", covers_inner=True)
def flash_mla_prefill(call: OpCall) -> Cost:
    q, k, v, offsets = (tensor_at(call, position) for position in range(1, 5))
    is_causal = int_at(call, 8, "mask") == 1
    shape = packed_shape(q, k, v, offsets.numel - 1)
    return attention_cost(replace(shape, causal="bottom_right" if is_causal else None))
