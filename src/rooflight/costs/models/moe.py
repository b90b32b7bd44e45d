"""Mixtures of experts. Which experts a batch used is not recorded, so their number is estimated."""

import itertools
import re
from dataclasses import dataclass, replace

from rooflight.core.cost import Cost, MissingSizeError, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.core.tensor import BF16, FP4, FP8, INT8, INT32, UINT8, DType, Tensor
from rooflight.costs.experts import (
    ROUTERS,
    Placement,
    known_placement,
    placement_by_mask,
    placement_doubt,
    placement_of,
)
from rooflight.costs.formulas import precision_of
from rooflight.costs.operands import (
    argument,
    assuming,
    at_most,
    dense,
    flag_at,
    optional_int,
    optional_tensor,
    tensor_at,
    traffic,
    within,
)
from rooflight.costs.registry import cost_model
from rooflight.costs.wrappers import wrapped

_MAX_EXPERTS_PER_TOKEN = 16
_PRODUCT_KERNEL = re.compile("gemm|matmul|^bmm_|fused_moe|fmoe|marlin|Cijk_|nvjet", re.IGNORECASE)
_FP4_KERNEL = re.compile("e2m1|fp4|f4x2|w4", re.IGNORECASE)
_FP8_KERNEL = re.compile("e4m3|fp8|f8_|a8w", re.IGNORECASE)
_ALL_FP4_KERNEL = re.compile(
    r"e2m1\w{0,2}e2m1|e2m1.*e2m1.*e2m1|a4w4|fp4_?x?_?(mx)?fp4", re.IGNORECASE
)
_WEIGHT_ONLY_KERNEL = re.compile("gptq|awq|marlin|w[n8]a16|a16w8|g1u[01]_a16", re.IGNORECASE)
_PACKED_INT8 = DType("int8 in int32", 1)
# Four-bit weights carry a scale byte for every 32 values, if not more.
_FP4_WITH_SCALES = DType("fp4", 17, block=32)


@dataclass(frozen=True, slots=True)
class _Experts:
    """The experts of a layer, and the part of them that this GPU holds."""

    placement: Placement
    # Routed experts only.
    per_token: int
    local_values: int
    dtype: DType
    # Whether the products take 8-bit activations. None leaves it to the kernels' names.
    quantises: bool | None = None


def _activation_type(call: OpCall, hidden: Tensor, experts: _Experts) -> DType:
    """The products may quantise their input on the way."""
    products, weights = " ".join(filter(_PRODUCT_KERNEL.search, call.kernels)), experts.dtype
    if weights.block > 1:
        quantised = FP4 if _ALL_FP4_KERNEL.search(products) else FP8
        return quantised if quantised == FP4 or _FP8_KERNEL.search(products) else hidden.dtype
    if experts.quantises is False or _WEIGHT_ONLY_KERNEL.search(products):
        return hidden.dtype
    return weights if weights.block_bytes == 1 else hidden.dtype


def _cost(call: OpCall, hidden: Tensor, experts: _Experts, *assumptions: str | None) -> Cost:
    tokens, place = hidden.numel // hidden.shape[-1], experts.placement
    stacked, reached = place.local + place.shared, place.reached(tokens, experts.per_token)
    weights = int(experts.dtype.nbytes(experts.local_values) * (reached + place.shared) / stacked)
    # Under expert parallelism the GPUs take turns at the shared experts, token by token.
    choices = tokens * (experts.per_token + place.shared) * place.local
    flops = 2 * choices * experts.local_values // (place.count * stacked)
    result = dense(hidden, BF16) if hidden.dtype.block_bytes == 1 else hidden
    cost = traffic([hidden, weights], [result], flops, matrix=True)
    precision = precision_of(_activation_type(call, hidden, experts), experts.dtype)
    routed = result.dtype.nbytes(choices * hidden.shape[-1] // place.count)
    used = f"{reached * place.count / place.local:.3g} of {place.count}"
    return assuming(
        replace(cost, precision=precision, routed_bytes=routed),
        f"assumes even routing, which uses {used} experts",
        *assumptions,
    )


def _stored(hidden: Tensor, weights: list[Tensor]) -> tuple[int, DType]:
    """The number of values in the weight tensors, which may pack several to an element."""
    first, elements = weights[0], sum(operand.numel for operand in weights)
    if first.dtype == INT32:
        # Marlin's tiles of 16 rows make the second matrix's rows half as long as they have bits.
        is_bytes = any(operand.shape[-1] == 4 * hidden.shape[-1] for operand in weights[1:])
        return (4 * elements, _PACKED_INT8) if is_bytes else (8 * elements, _FP4_WITH_SCALES)
    halved = first.dtype == UINT8 and hidden.shape[-1] != first.shape[-1]
    if first.dtype.name == "fp4x2" or halved:
        return 2 * elements, _FP4_WITH_SCALES
    return elements, first.dtype


def _weights_seen(call: OpCall, experts: int) -> list[Tensor] | None:
    """The layer finds its weights by name, but may take views of them: up and gate, then down."""
    stacks = {
        operand.shape: operand
        for inner in call.inner
        for operand in inner.tensors
        if len(operand.shape) == 3
        and operand.shape[0] > 1
        and experts % operand.shape[0] == 0
        and min(operand.shape[1:]) > _MAX_EXPERTS_PER_TOKEN
    }
    largest = sorted(stacks.values(), key=lambda operand: -operand.nbytes)[:2]
    if len(largest) < 2 or largest[0].shape[0] != largest[1].shape[0]:
        return None
    return largest if largest[0].nbytes <= 2.2 * largest[1].nbytes else None


def _choices_seen(call: OpCall, tokens: int) -> int | None:
    """Routing makes a table of integers, with a row for each token."""
    for inner in call.inner:
        for operand in inner.tensors:
            chosen = (
                len(operand.shape) == 2
                and operand.shape[0] == tokens
                and not operand.dtype.is_float
            )
            if (
                chosen
                and operand.dtype.name.startswith("int")
                and operand.shape[1] <= _MAX_EXPERTS_PER_TOKEN
            ):
                return operand.shape[1]
    return None


def _configured_type(call: OpCall, hidden: Tensor) -> tuple[DType, str | None]:
    products = " ".join(filter(_PRODUCT_KERNEL.search, call.kernels))
    stated = call.setting.config.weight_dtype if call.setting.config else None
    if _FP4_KERNEL.search(products) or (stated and stated.block > 1):
        return _FP4_WITH_SCALES, None
    if stated or _FP8_KERNEL.search(products):
        return stated or FP8, None
    return hidden.dtype, f"assumes {hidden.dtype.name} weights"


@cost_model(*within("vllm", "moe_forward moe_forward_shared"), family="moe", uses_setting=True)
def layer(call: OpCall) -> Cost:
    """Only the kernels that the layer launches itself. Shared experts run in ops of their own."""
    hidden, logits, config = tensor_at(call, 0), tensor_at(call, 1), call.setting.config
    if call.kernels and not any(map(_PRODUCT_KERNEL.search, call.kernels)):
        return assuming(traffic([logits], []), "counts only the routing; the experts have a row")
    # A layer that holds its own router is passed the hidden states twice.
    routed = logits.shape != hidden.shape
    count = logits.shape[-1] if routed else config and config.experts
    if config and config.experts and count != config.experts:
        raise UnknownCostError(f"it has {count} experts, but the model config {config.experts}")
    per_token = (config and config.experts_per_token) or _choices_seen(call, hidden.shape[0])
    weights = _weights_seen(call, count) if count else None
    width = config and config.hidden_size and config.expert_width
    if count and per_token and weights:
        place = Placement(count, weights[0].shape[0])
        return _cost(call, hidden, _Experts(place, per_token, *_stored(hidden, weights)))
    if not (count and per_token and config and config.hidden_size and width):
        sizes = {"num_local_experts": count, "num_experts_per_tok": per_token}
        sizes["the expert width (intermediate_size)"] = width or bool(weights)
        missing = " and ".join(name for name, known in sizes.items() if not known)
        advice = ", which the model config lacks" if config else ": give --model-config"
        raise MissingSizeError(f"needs {missing}{advice}")
    ranks = call.setting.ranks or 1
    values = count * (2 + config.gated) * config.hidden_size * width // ranks
    dtype, note = _configured_type(call, hidden)
    split = f"assumes weights split evenly over {ranks} GPUs" if ranks > 1 else None
    experts = _Experts(Placement(count, count), per_token, values, dtype)
    return _cost(call, hidden, experts, split, note)


# Where the ops take the map or mask that says which experts are here, under expert parallelism.
_MAP_POSITIONS = {
    "vllm::fused_experts": 14,
    "sglang::fused_marlin_moe": 9,
    **dict.fromkeys(within("vllm", "rocm_aiter_fused_moe rocm_aiter_fused_moe_impl"), 5),
    "vllm::rocm_aiter_asm_moe_tkw1": 11,
    "aiter::fused_moe_": 5,
}
_SGLANG_OPS = within("sglang", "inplace_fused_experts outplace_fused_experts")


def _placement(call: OpCall, stacked: int) -> Placement | None:
    if call.name in _MAP_POSITIONS:
        mask = optional_tensor(call, _MAP_POSITIONS[call.name])
    else:
        # Earlier releases of vLLM moved it often.
        maps = (t for t in call.tensors[3:] if len(t.shape) == 1 and t.dtype == INT32)
        mask = next((t for t in maps if t.numel > stacked and t.numel % stacked == 0), None)
    if mask:
        return placement_by_mask(mask.numel, stacked, has_spare="aiter" in call.name)
    # SGLang marks other GPUs' experts in the ids, and sets `filter_expert` if there are any.
    filters = argument(call, 25 + ("outplace" in call.name))
    if call.name.startswith("sglang") and "marlin" not in call.name and filters is not False:
        return known_placement(call, stacked)
    return Placement(stacked, stacked)


def _quantises(call: OpCall, weights: DType) -> bool | None:
    """INT8 weights may be only stored so. The flags `use_int8_w8a8` and so on stand in a row."""
    if "tkw1" in call.name:
        return not flag_at(call, 9)
    if weights not in (INT8, UINT8) or "aiter" in call.name:
        return False if weights == _PACKED_INT8 else None
    rest = itertools.dropwhile(lambda arg: type(arg) is not bool, call.args or ())
    flags = list(itertools.takewhile(lambda arg: type(arg) is bool, rest))
    # `is_gated`, where there is one, then `apply_router_weight_on_input` and `use_fp8_w8a8`.
    has_gated = call.name != "vllm::fused_experts" and (
        flags[:1] == [True] or (call.name in _SGLANG_OPS and len(flags) > 6)
    )
    return flags[2 + has_gated :][:1] == [True]


@cost_model(
    *within("vllm", "inplace_fused_experts outplace_fused_experts fused_marlin_moe"),
    *_MAP_POSITIONS,
    *_SGLANG_OPS,
    family="moe",
    covers_inner=True,
    uses_setting=True,
)
def fused_experts(call: OpCall) -> Cost:
    """Takes the hidden states, the two stacks of weights, and later the chosen experts."""
    hidden, weights = tensor_at(call, 0), [tensor_at(call, 1), tensor_at(call, 2)]
    tables = [t for t in call.tensors[3:] if len(t.shape) == 2 and t.dtype.name.startswith("int")]
    stacked = weights[0].shape[0]
    known = _placement(call, stacked)
    place = known or Placement(stacked, stacked)
    # With a mask, vLLM follows the shared experts by a column that names the spare entry.
    spare = bool(place.shared) and call.name.startswith("vllm::rocm_aiter")
    per_token = min(place.count, max(1, tables[0].shape[1] - place.shared - spare))
    values, dtype = _stored(hidden, weights)
    cost = _cost(call, hidden, _Experts(place, per_token, values, dtype, _quantises(call, dtype)))
    return at_most(cost, None if known else placement_doubt(stacked))


# The positions of the hidden states and of the two stacks of weights.
_TRTLLM_OPS = {
    "sglang::sgl_trtllm_fp8_block_scale_moe_wrapper": (2, 4, 6),
    "sglang::sgl_trtllm_fp8_block_scale_routed_moe_wrapper": (2, 4, 6),
    "sglang::trtllm_fp8_block_scale_moe_out_wrapper": (2, 4, 9),
    "sglang::trtllm_fp8_block_scale_routed_moe_out_wrapper": (3, 5, 10),
    "sglang::trtllm_fp8_per_tensor_scale_moe_wrapper": (2, 3, 6),
    "sglang::trtllm_fp8_per_tensor_scale_routed_moe_out_wrapper": (2, 3, 6),
}


@cost_model(*_TRTLLM_OPS, family="moe", covers_inner=True)
def trtllm_experts(call: OpCall) -> Cost:
    """The first two whole numbers are the layer's experts, and those that a token uses."""
    hidden, *weights = (tensor_at(call, position) for position in _TRTLLM_OPS[call.name])
    count, per_token, *_ = (arg for arg in call.args or () if type(arg) is int)
    place, values = placement_of(count, weights[0].shape[0]), sum(stack.numel for stack in weights)
    return _cost(call, hidden, _Experts(place, per_token, values, FP8))


@cost_model(*ROUTERS, "SortTokens", family="moe")
def routing(call: OpCall) -> Cost:
    return traffic(call.tensors, [], max(operand.numel for operand in call.tensors))


@cost_model("TopK", family="moe")
def choose_experts(call: OpCall) -> Cost:
    logits = tensor_at(call, 0)
    chosen = logits.dtype.nbytes(logits.shape[0] * (optional_int(call, 1) or 1))
    return traffic([logits], [chosen], logits.numel, logits.dtype)


@cost_model(
    "_moe_C::moe_align_block_size",
    "sgl_kernel::moe_align_block_size",
    *within("aiter", "moe_sorting_fwd moe_align_block_size"),
    family="moe",
)
def sort_by_expert(call: OpCall) -> Cost:
    choices = tensor_at(call, 0)
    # AITER also clears the buffer that the experts add their results to.
    cleared = optional_tensor(call, 6) if call.name.endswith("sorting_fwd") else None
    return traffic([choices], [INT32.nbytes(choices.numel), cleared])


@cost_model(
    "_moe_C::moe_sum",
    "aiter::moe_sum",
    *within("sgl_kernel", "moe_sum moe_sum_reduce apply_shuffle_mul_sum"),
    *wrapped("moe_sum_reduce_triton"),
    family="moe",
)
def combine(call: OpCall) -> Cost:
    parts = tensor_at(call, 0)
    return traffic([parts], [tensor_at(call, 1)], parts.numel, parts.dtype)


# The positions of the rows before and after they are put in another order.
_SHUFFLES = {
    **dict.fromkeys(("_moe_C::shuffle_rows", "sgl_kernel::shuffle_rows"), (0, 2)),
    "_moe_C::moe_permute": (0, 7),
    "_moe_C::moe_unpermute": (0, 5),
}


@cost_model(*_SHUFFLES, family="moe")
def shuffle(call: OpCall) -> Cost:
    before, after = (tensor_at(call, position) for position in _SHUFFLES[call.name])
    return at_most(traffic([before], [after]), "assumes that every row is used")
