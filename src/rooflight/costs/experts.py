"""Which part of a layer's experts a GPU holds, and how many of them its tokens reach."""

from dataclasses import dataclass

from rooflight.core.opcall import OpCall
from rooflight.costs.operands import within

ROUTERS = (
    *within("_moe_C", "topk_softmax topk_sigmoid grouped_topk topk_softplus_sqrt"),
    *within("sgl_kernel", "topk_softmax topk_sigmoid moe_fused_gate"),
    *within("aiter", "topk_softmax topk_sigmoid grouped_topk biased_grouped_topk_hip"),
    *within("vllm", "rocm_aiter_topk_softmax rocm_aiter_topk_gating rocm_aiter_grouped_topk"),
    "vllm::rocm_aiter_biased_grouped_topk",
)
_MOST_SHARED = 4


def scored_experts(router: OpCall) -> int | None:
    """A router's widest table has a score for each expert."""
    tables = [operand.shape[1] for operand in router.tensors if len(operand.shape) == 2]
    return max(tables, default=None)


@dataclass(frozen=True, slots=True)
class Placement:
    # The routed experts of the layer, and those on this GPU.
    count: int
    local: int
    # Experts that every token uses, stacked after the routed ones.
    shared: int = 0

    def reached(self, tokens: int, per_token: int) -> float:
        """The routed experts here that get a token, under even routing."""
        return float(self.local * (1 - (1 - min(per_token / self.count, 1)) ** tokens))


def placement_of(count: int, stacked: int) -> Placement:
    """For a layer of `count` routed experts, on a GPU whose weights stack `stacked` experts."""
    for shared in range(min(_MOST_SHARED + 1, stacked)):
        if count % (stacked - shared) == 0:
            return Placement(count, stacked - shared, shared)
    return Placement(max(count, stacked), stacked)


def placement_by_mask(entries: int, stacked: int, *, has_spare: bool) -> Placement:
    """A mask has an entry for each routed and shared expert, and AITER's a spare one."""
    for shared in range(min(_MOST_SHARED + 1, stacked)):
        for spare in (1, 0) if has_spare else (0,):
            count = entries - shared - spare
            if count >= stacked - shared and count % (stacked - shared) == 0:
                return Placement(count, stacked - shared, shared)
    return Placement(max(entries - has_spare, stacked), stacked)


def known_placement(call: OpCall, stacked: int) -> Placement | None:
    """From what lies outside the call. None where other GPUs may hold further experts."""
    setting = call.setting
    if count := (setting.config and setting.config.experts) or setting.routed_experts:
        return placement_of(count, stacked)
    return None if (setting.ranks or 1) > 1 else Placement(stacked, stacked)


def placement_doubt(stacked: int) -> str:
    return (
        f"assumes that the layer has only the {stacked} experts on this GPU "
        "(--model-config gives their number)"
    )
