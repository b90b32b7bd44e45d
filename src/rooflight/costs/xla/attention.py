"""The shape of a fused attention call, from the settings that its library was given."""

from typing import Literal

from rooflight.core.hlo import Instruction
from rooflight.core.ops import Attention

Corner = Literal["top_left", "bottom_right"]
# Transformer Engine's NVTE_Mask_Type. The odd ones also mask padding.
_ENGINE_CORNERS: dict[int, Corner] = {
    2: "top_left",
    3: "top_left",
    4: "bottom_right",
    5: "bottom_right",
}


def attention_of(call: Instruction) -> tuple[Attention, bool]:
    """Its shape, and whether its sequences may be shorter than that says."""
    return _of_cudnn(call) if call.target.startswith("__cudnn") else _of_transformer_engine(call)


def _of_cudnn(call: Instruction) -> tuple[Attention, bool]:
    settings, (query, key, value) = call.config, call.tensors[:3]
    batch, heads, q_len, kv_len = map(int, settings["intermediate_tensor_shape"]["dimensions"])
    mask, backward = settings.get("mask_type", ""), "Backward" in call.target
    # The heads are the second axis or the third, and the products' axes tell which.
    if backward:
        heads_axis = settings["bmm2_grad_gemm2_dot_dimension_numbers"]["rhs_batch_dimensions"][1]
    else:
        heads_axis = settings["bmm1_dot_dimension_numbers"]["rhs_batch_dimensions"][1]
    shape = Attention(
        batch=batch,
        q_heads=heads,
        kv_heads=key.shape[int(heads_axis)],
        q_len=q_len,
        kv_len=kv_len,
        head_dim=query.shape[-1],
        v_head_dim=value.shape[-1],
        dtype=query.dtype,
        causal="top_left" if "CAUSAL" in mask else None,
        window=int(settings.get("sliding_window_length", 0)) or None,
        mask_bytes=call.tensors[5 if backward else 3].nbytes if "Bias" in call.target else 0,
        dropout=float(settings.get("dropout_rate", 0)) > 0,
        backward=backward,
        layout="bhsd" if int(heads_axis) == 1 else "bshd",
    )
    return shape, "PADDING" in mask


def _of_transformer_engine(call: Instruction) -> tuple[Attention, bool]:
    settings, mask = call.config, int(call.config["mask_type"])
    left, right = (int(settings.get(f"window_size_{side}", -1)) for side in ("left", "right"))
    width = int(settings.get("qk_head_dim") or settings["head_dim"])
    shape = Attention(
        batch=int(settings["input_batch"]),
        q_heads=int(settings["attn_heads"]),
        kv_heads=int(settings["num_gqa_groups"]),
        q_len=int(settings["q_max_seqlen"]),
        kv_len=int(settings["kv_max_seqlen"]),
        head_dim=width,
        v_head_dim=int(settings.get("v_head_dim", width)),
        dtype=call.tensors[0].dtype,
        causal=_ENGINE_CORNERS.get(mask),
        window=left + 1 if left >= 0 else None,
        window_right=right if right >= 0 and mask not in _ENGINE_CORNERS else None,
        mask_bytes=call.tensors[3].nbytes,
        dropout=float(settings.get("dropout_probability", 0)) > 0,
        backward="backward" in call.target,
        layout="bshd",
    )
    return shape, mask % 2 == 1
