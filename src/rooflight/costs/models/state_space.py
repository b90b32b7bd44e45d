"""Layers that carry a state from token to token: Gated DeltaNet and Mamba.

The work is that of the plain recurrence. Kernels for long sequences do more, in chunks on the
matrix units, and come nowhere near this floor, so only a decoding step promises a gain.
"""

import math
import re
from dataclasses import replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.core.tensor import FP32, INT32, INT64, DType, Tensor
from rooflight.costs.batches import requests_for
from rooflight.costs.operands import assuming, dense, optional_tensor, tensor_at, traffic, within
from rooflight.costs.registry import cost_model
from rooflight.costs.wrappers import wrapped

# For each token and element of the state: decay, recall, update and read-out.
_DELTA_FLOPS = 1 + 2 + 2 + 2
# Decay, update and read-out.
_SCAN_FLOPS = 1 + 2 + 2


def _recurrence(
    inputs: list[Tensor],
    out: Tensor,
    depth: int,
    flops_each: int,
    states: int,
    tokens: int,
    dtype: DType,
) -> Cost:
    """Each value of `out` comes from `depth` elements of a state; `states` are read and written."""
    width = out.numel // tokens
    state = dtype.nbytes(states * width * depth)
    flops = flops_each * out.numel * depth
    if states == tokens:
        return traffic([*inputs, state], [out, state], flops, FP32)
    return replace(traffic(inputs, [out, state], flops, out.dtype, matrix=True), is_loose=True)


def _in_step(call: OpCall, rows: int) -> tuple[int, int]:
    """The sequences and the tokens of the step, without the rows that pad it."""
    phases = requests_for(call.setting.batch, rows)
    return sum(phase.count for phase in phases), sum(phase.queries for phase in phases)


def _first_rows(operand: Tensor, rows: int) -> Tensor:
    return Tensor((rows, *operand.shape[1:]), operand.dtype)


def _seen_inside(call: OpCall) -> list[Tensor]:
    return [operand for inner in call.inner for operand in inner.tensors if operand.dtype.is_float]


@cost_model(
    *within("vllm", "gdn_attention_core qwen_gdn_attention_core"),
    re.compile(r"vllm::qwen_gdn_attention_core_fused_norm_(packed|rocm)$"),
    family="attention",
    covers_inner=True,
    uses_setting=True,
)
def delta_layer(call: OpCall) -> Cost:
    """Takes Q, K and V side by side, the gates and the result. It finds its state by name."""
    mixed, out = tensor_at(call, 0), tensor_at(call, 2 if "fused_norm" in call.name else 3)
    sequences, tokens = _in_step(call, out.shape[0])
    # The states of all requests, as [slots, heads, value size, key size].
    seen = (t for t in _seen_inside(call) if len(t.shape) == 4 and t.shape[1:3] == out.shape[1:])
    state = next(seen, None)
    cost = _recurrence(
        [_first_rows(operand, tokens) for operand in (mixed, tensor_at(call, 1))],
        _first_rows(out, tokens),
        (state or out).shape[-1],
        _DELTA_FLOPS,
        sequences,
        tokens,
        (state or out).dtype,
    )
    if state:
        return cost
    note = f"assumes keys as wide as the values, and a state in {out.dtype.name}"
    return assuming(replace(cost, is_loose=True), note)


@cost_model(
    "sglang::gdn_packed_decode",
    *wrapped("fused_recurrent_gated_delta_rule_packed_decode"),
    family="attention",
)
def delta_step(call: OpCall) -> Cost:
    mixed, a, b, _, _, state, out, *_ = call.tensors
    tokens = mixed.shape[0]
    return _recurrence(
        [mixed, a, b], out, state.shape[-1], _DELTA_FLOPS, tokens, tokens, state.dtype
    )


@cost_model(*wrapped("fused_sigmoid_gating_delta_rule_update"), family="attention")
def delta_update(call: OpCall) -> Cost:
    _, a, _, q, k, v, b, state, slots, *_ = call.tensors
    tokens = math.prod(v.shape[:2])
    return _recurrence(
        [q, k, v, a, b], dense(v), k.shape[-1], _DELTA_FLOPS, slots.numel, tokens, state.dtype
    )


@cost_model("ChunkGatedDeltaRuleFunction", family="attention", covers_inner=True)
def delta_chunks(call: OpCall) -> Cost:
    """Takes Q, K and V as [batch, tokens, heads, size], and two gates."""
    inputs = [tensor_at(call, position) for position in range(5)]
    k, v = inputs[1:3]
    lists = [t for t in call.tensors if t.dtype in (INT32, INT64) and len(t.shape) == 1]
    # SGLang lists the sequences' slots before their offsets, which have one entry more.
    sequences = max(t.numel for t in lists[:2]) - 1 if lists and v.shape[0] == 1 else v.shape[0]
    tokens = math.prod(v.shape[:2])
    cost = _recurrence(inputs, dense(v), k.shape[-1], _DELTA_FLOPS, sequences, tokens, FP32)
    return replace(cost, is_loose=True)


@cost_model("vllm::mamba_mixer2", family="attention", uses_setting=True)
def mamba_layer(call: OpCall) -> Cost:
    """The convolution and the scan. The gate, as wide as the result, is passed but not read."""
    projected, out = tensor_at(call, 0), tensor_at(call, 1)
    rows, width = out.shape
    if projected.shape[-1] <= 2 * width:
        raise UnknownCostError("the trace does not hold the sizes of its state")
    sequences, tokens = _in_step(call, rows)
    seen = [operand for operand in _seen_inside(call) if _may_be_state(operand, width, rows)]
    if not seen:
        raise UnknownCostError("the trace does not hold the sizes of its state")
    state = next((operand for operand in seen if len(operand.shape) == 4), None)
    read = Tensor((tokens, projected.shape[-1] - width), projected.dtype)
    cost = _recurrence(
        [read],
        _first_rows(out, tokens),
        seen[0].shape[-1],
        _SCAN_FLOPS,
        sequences,
        tokens,
        (state or out).dtype,
    )
    note = f"assumes a state in {out.dtype.name}"
    return cost if state else assuming(replace(cost, is_loose=True), note)


def _may_be_state(operand: Tensor, width: int, rows: int) -> bool:
    """Whether it ends in [heads, head size, state size], and is not [tokens, heads, head size]."""
    shape = operand.shape
    if len(shape) < 3 or shape[-1] == 1 or shape[-3] * shape[-2] != width:
        return False
    return len(shape) > 3 or shape[0] != rows or shape[1] * shape[2] != width


@cost_model(*wrapped("selective_state_update"), family="attention")
def mamba_step(call: OpCall) -> Cost:
    state, x, dt, _, b, c = (tensor_at(call, position) for position in range(6))
    tokens = x.shape[0]
    return _recurrence(
        [x, dt, b, c], dense(x), state.shape[-1], _SCAN_FLOPS, tokens, tokens, state.dtype
    )


@cost_model(
    "MambaChunkScanCombinedFn",
    *wrapped("mamba_chunk_scan_combined"),
    family="attention",
    covers_inner=True,
)
def mamba_chunks(call: OpCall) -> Cost:
    """Takes x as [batch, tokens, heads, size], the step sizes, the decay, B and C."""
    x, dt, _, b, c = (tensor_at(call, position) for position in range(5))
    tokens = math.prod(x.shape[:2])
    cost = _recurrence([x, dt, b, c], dense(x), b.shape[-1], _SCAN_FLOPS, x.shape[0], tokens, FP32)
    return replace(cost, is_loose=True)


@cost_model(
    "sgl_kernel::causal_conv1d_fwd",
    "sglang::mamba_causal_conv1d_fwd",
    *wrapped("causal_conv1d_fn"),
    family="elementwise",
)
def short_convolution(call: OpCall) -> Cost:
    """A few taps along each channel, in place."""
    x, weight = tensor_at(call, 0), tensor_at(call, 1)
    reads = [x, weight, optional_tensor(call, 2)]
    return traffic(reads, [dense(x)], 2 * x.numel * weight.shape[-1], x.dtype)


@cost_model(
    "sgl_kernel::causal_conv1d_update",
    "sglang::mamba_causal_conv1d_update",
    *wrapped("causal_conv1d_update"),
    family="elementwise",
)
def short_convolution_step(call: OpCall) -> Cost:
    """Only the batch's own slots of the earlier tokens are read, and shifted by one."""
    x, earlier, weight = (tensor_at(call, position) for position in range(3))
    kept = _first_rows(earlier, x.shape[0])
    return traffic([x, kept, weight], [dense(x), kept], 2 * x.numel * weight.shape[-1], x.dtype)
