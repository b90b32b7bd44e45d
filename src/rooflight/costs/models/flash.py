"""FlashAttention 2 and 3, and the libraries with the same interface: AITER, vLLM and SGLang.

Their arguments move between releases, but always come in the same order: Q, K and V first, and
the causal flag just before the two sides of the window.
"""

import itertools
from dataclasses import replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import Argument, OpCall
from rooflight.core.ops import Attention
from rooflight.core.tensor import INT32, Tensor
from rooflight.costs.batches import batch_attention_cost, requests_for
from rooflight.costs.formulas import attention_cost, attention_extent
from rooflight.costs.heads import cache_dtype, dense_shape, packed_shape, with_window
from rooflight.costs.models.paged_attention import with_layer_window
from rooflight.costs.operands import tensor_at, within
from rooflight.costs.registry import cost_model

_PYTHON_OPS = "_flash_attn_forward _flash_attn_backward"
_OPS = [
    *within("flash_attn", f"{_PYTHON_OPS} _flash_attn_varlen_forward _flash_attn_varlen_backward"),
    *within("flash_attn_3", f"{_PYTHON_OPS} fwd bwd"),
    *within("aiter", "mha_fwd mha_bwd mha_varlen_fwd mha_varlen_bwd mha_batch_prefill"),
    *within("aiter", "fmha_v3_fwd fmha_v3_bwd fmha_v3_varlen_fwd fmha_v3_varlen_bwd"),
    "_vllm_fa2_C::varlen_fwd",
    "_vllm_fa3_C::fwd",
    "sgl_kernel::fwd",
]


# In these, a whole number after the window is `attention_chunk`.
_TAKE_CHUNK = ("flash_attn_3::", "sgl_kernel::", "_vllm_fa3_C::")


def _chunked(shape: Attention, chunk: Argument) -> Attention:
    if type(chunk) is not int or chunk <= 0 or (chunk >= shape.kv_len and not shape.varlen):
        return shape
    return replace(shape, chunk=chunk, window=min(shape.window or chunk, chunk))


def _masked(shape: Attention, call: OpCall) -> Attention:
    args = [*(call.args or ()), None]
    for position in range(len(args) - 3):
        causal, left, right = args[position : position + 3]
        if type(causal) is bool and type(left) is int and type(right) is int:
            # The scale is always there. Where the op has dropout, that comes before it.
            rates = [arg for arg in args[:position] if type(arg) is float]
            shape = replace(
                shape,
                causal="bottom_right" if causal else None,
                dropout=len(rates) > 1 and rates[0] > 0,
            )
            chunk = args[position + 3] if call.name.startswith(_TAKE_CHUNK) else None
            return _chunked(with_window(shape, left, right), chunk)
    raise UnknownCostError("the trace does not say whether it is causal (PyTorch 2.1 and later do)")


def _is_paged(call: OpCall, q: Tensor, k: Tensor) -> bool:
    """Or otherwise a cache of which only a part is in use: a dense call that is given lengths."""
    has_table = any(
        one.dtype == INT32 and (len(one.shape) == 2 or len(q.shape) == 4) for one in call.tensors
    )
    return len(k.shape) > len(q.shape) or has_table or call.name.endswith("batch_prefill")


@cost_model(*_OPS, family="attention", covers_inner=True, uses_setting=True)
def flash_attention(call: OpCall) -> Cost:
    backward = call.name.endswith(("backward", "bwd"))
    q, k, v = (tensor_at(call, backward + offset) for offset in range(3))
    if _is_paged(call, q, k):
        return _paged(call, q, k, v)
    if len(q.shape) == 4:
        shape = dense_shape(q, k, v, "bshd")
    else:
        offsets = [one for one in call.tensors if one.dtype == INT32 and len(one.shape) == 1]
        shape = packed_shape(q, k, v, offsets[0].numel - 1)
    return attention_cost(replace(_masked(shape, call), backward=backward))


def _paged(call: OpCall, q: Tensor, k: Tensor, v: Tensor) -> Cost:
    tokens = q.numel // (q.shape[-2] * q.shape[-1])
    heads = replace(packed_shape(q, k, v, 1), kv_dtype=cache_dtype(k, q))
    # Latent attention passes the wide half of its queries apart, and it meets V.
    latent = any(one.shape == (*q.shape[:-1], v.shape[-1]) for one in call.tensors[3:4])
    if latent and v.shape[-1] > q.shape[-1]:
        heads = replace(heads, head_dim=q.shape[-1] + v.shape[-1], shared_kv=True)
    batch = call.setting.batch
    if all(arg is None or isinstance(arg, Tensor) for arg in call.args or ()):
        # A profiling wrapper keeps only the tensors. An engine's attention is causal.
        heads = replace(heads, causal="bottom_right")
        return with_layer_window(call, heads, requests_for(batch, tokens))
    heads = _masked(heads, call)
    if batch is None and (length := _common_length(call, tokens)):
        shape = replace(heads, batch=tokens // length, q_len=length, kv_len=length, paged=True)
        return attention_cost(shape, attention_extent(shape))
    return batch_attention_cost(heads, batch, requests_for(batch, tokens))


def _common_length(call: OpCall, tokens: int) -> int | None:
    """The length of every sequence, where the longest query and key lengths leave no choice."""
    pairs = itertools.pairwise(call.args or ())
    queries, keys = next(((a, b) for a, b in pairs if type(a) is int and type(b) is int), (0, 0))
    offsets = next((one for one in call.tensors if one.dtype == INT32), None)
    filled = offsets is not None and queries * (offsets.numel - 1) == tokens
    return queries if filled and queries == keys > 1 else None
