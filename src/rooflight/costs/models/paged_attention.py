"""The attention layers of vLLM and SGLang, and their decode kernels over a paged cache."""

import math
import re
from dataclasses import replace

from rooflight.core.cost import Cost, MissingSizeError, UnknownCostError
from rooflight.core.kernel_names import kernel_family
from rooflight.core.opcall import OpCall
from rooflight.core.ops import Attention
from rooflight.core.serving import Requests
from rooflight.core.tensor import FP8, Tensor
from rooflight.costs.batches import batch_attention_cost, requests_for
from rooflight.costs.heads import cache_dtype
from rooflight.costs.operands import at_most, optional_tensor, tensor_at, within
from rooflight.costs.registry import cost_model, find_model, known_name
from rooflight.costs.wrappers import wrapped

# TensorRT-LLM's kernels name their mask.
_WINDOWED_KERNEL = re.compile("Sliding")
_FULL_KERNEL = re.compile("fmha.*Kv(Causal|Dense)")
# The positions of `q_rope` and `topk_indices` in SGLang's layer.
_ROTARY_QUERIES, _CHOSEN_KEYS = 6, 12
# Below this, narrower values are a head of their own, as 128 is beside keys of 192.
_NARROWEST_LATENT = 256


def with_layer_window(call: OpCall, heads: Attention, phases: list[Requests]) -> Cost:
    """These ops do not pass their window, so it comes from the model's config."""
    setting, kernels = call.setting, " ".join(call.kernels)
    known = setting.window_known or bool(_FULL_KERNEL.search(kernels))
    if _WINDOWED_KERNEL.search(kernels) and not setting.window:
        raise MissingSizeError("needs sliding_window: give --model-config")
    window = None if _FULL_KERNEL.search(kernels) else setting.window
    cost = batch_attention_cost(replace(heads, window=window), setting.batch, phases)
    if known:
        return cost
    missing = (
        "the model config does not give this layer's"
        if setting.config
        else "--model-config gives sliding_window"
    )
    return at_most(cost, f"assumes no sliding window ({missing})")


def cache_heads(q: Tensor, kv_heads: int, v_head_dim: int, cache: Tensor | None) -> Attention:
    return Attention(
        batch=1,
        q_heads=q.shape[-2],
        kv_heads=kv_heads,
        q_len=1,
        kv_len=1,
        head_dim=q.shape[-1],
        v_head_dim=v_head_dim,
        dtype=q.dtype,
        causal="bottom_right",
        layout="bshd",
        kv_dtype=cache_dtype(cache, q),
    )


def _served_by(call: OpCall, inner: OpCall) -> list[Requests]:
    return requests_for(call.setting.batch, inner.tensors[0].shape[0])


def left_to_wrapper(call: OpCall, tokens: int) -> list[Requests]:
    """The requests that no inner op serves. Those ops have their own rows."""
    phases = requests_for(call.setting.batch, tokens)
    for inner in call.inner:
        if (model := find_model(inner.name)) and model.family == "attention" and inner.tensors:
            decodes = known_name(inner.name) in _DECODE_KERNELS
            served = decoding_requests(call, tokens) if decodes else _served_by(call, inner)
            phases = [phase for phase in phases if not any(phase is other for other in served)]
    runs_attention = any(kernel_family(name) in ("attention", None) for name in call.kernels)
    if not phases or (call.kernels and not runs_attention):
        raise UnknownCostError("these are helper kernels; the attention itself has its own row")
    return phases


def cache_of(call: OpCall, tokens: int) -> Tensor | None:
    """The layer finds its cache by name, but then takes views of it."""
    seen = (operand for inner in call.inner for operand in inner.tensors if len(operand.shape) >= 3)
    cache = max(seen, key=lambda operand: operand.numel, default=None)
    return cache if cache and math.prod(cache.shape[:-2]) > tokens else None


@cost_model(
    *within("vllm", "unified_attention unified_attention_with_output"),
    "sglang::unified_attention_with_output",
    family="attention",
    uses_setting=True,
)
def attention_layer(call: OpCall) -> Cost:
    q, k, v = (tensor_at(call, position) for position in range(3))
    tokens = q.shape[0]
    cache = cache_of(call, tokens)
    if len(q.shape) == 2:
        # Heads are flattened here; the cache still has their size.
        size = k.shape[-1] if len(k.shape) == 3 else cache.shape[-1] if cache else None
        if size is None:
            raise UnknownCostError("the trace does not hold the size of its heads")
        q, k, v = (
            t if len(t.shape) == 3 else Tensor((tokens, t.numel // tokens // size, size), t.dtype)
            for t in (q, k, v)
        )
    heads = cache_heads(q, k.shape[-2], v.shape[-1], cache or (k if q.dtype != FP8 else None))
    if call.name.startswith("sglang::"):
        if optional_tensor(call, _CHOSEN_KEYS):
            raise UnknownCostError("its attention is sparse, which is not modelled for this op")
        # Latent attention may pass the rotary part of Q apart.
        rotary = optional_tensor(call, _ROTARY_QUERIES)
        heads = replace(heads, head_dim=heads.head_dim + (rotary.shape[-1] if rotary else 0))
    return _over_cache(call, heads, left_to_wrapper(call, tokens))


def _over_cache(call: OpCall, heads: Attention, phases: list[Requests]) -> Cost:
    """A latent cache has one head, of which V is the start, and no window."""
    if heads.kv_heads == 1 and _NARROWEST_LATENT <= heads.v_head_dim < heads.head_dim:
        return batch_attention_cost(replace(heads, shared_kv=True), call.setting.batch, phases)
    return with_layer_window(call, heads, phases)


def decoding_requests(call: OpCall, tokens: int) -> list[Requests]:
    """A decode kernel is handed the whole batch, and skips the requests that are prefilling."""
    phases, batch = requests_for(call.setting.batch, tokens), call.setting.batch
    return [batch.decode] if batch and batch.decode.count else phases


# The positions of Q and of the K cache.
_DECODE_KERNELS = {
    "_C::paged_attention_v1": (1, 2),
    "_C::paged_attention_v2": (4, 5),
    "_rocm_C::paged_attention": (4, 5),
    "aiter::paged_attention_rocm": (4, 5),
    "aiter::paged_attention_v1": (2, 3),
    "aiter::paged_attention_ragged": (2, 3),
    "aiter::pa_fwd_asm": (0, 1),
    "aiter::pa_ps_fwd_asm": (0, 1),
}


@cost_model(*_DECODE_KERNELS, family="attention", covers_inner=True, uses_setting=True)
def decode_kernel(call: OpCall) -> Cost:
    q, cache = (tensor_at(call, position) for position in _DECODE_KERNELS[call.name])
    # [blocks, heads, size / x, block, x], or else [blocks, block, heads, size].
    kv_heads = cache.shape[1] if len(cache.shape) == 5 else cache.shape[-2]
    if q.shape[-2] % kv_heads:
        raise UnknownCostError("the layout of its cache is unknown")
    heads = cache_heads(q, kv_heads, q.shape[-1], cache)
    return with_layer_window(call, heads, decoding_requests(call, q.shape[0]))


@cost_model(
    *wrapped("decode_attention_fwd decode_attention_fwd_normal decode_attention_fwd_grouped"),
    family="attention",
    uses_setting=True,
)
def triton_decode(call: OpCall) -> Cost:
    """Takes Q and the two caches."""
    q, k, v = (tensor_at(call, position) for position in range(3))
    heads = cache_heads(q, k.shape[-2], v.shape[-1], k)
    return _over_cache(call, heads, decoding_requests(call, q.shape[0]))


@cost_model(*wrapped("extend_attention_fwd"), family="attention", uses_setting=True)
def triton_extend(call: OpCall) -> Cost:
    q, k, v = (tensor_at(call, position) for position in range(3))
    heads = cache_heads(q, k.shape[-2], v.shape[-1], optional_tensor(call, 4))
    return _over_cache(call, heads, requests_for(call.setting.batch, q.shape[0]))
