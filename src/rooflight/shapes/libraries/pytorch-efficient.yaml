profile_version: 1
name: pytorch-efficient
title: The memory-efficient back end of PyTorch's scaled_dot_product_attention
describes: pytorch/pytorch 001f694a, sdp_utils.cpp; on ROCm with AOTriton 0.12
arch: sm90
targets: ["sm[5-9]?", "sm1[01]?", "sm12[01]", gfx*]

graph_contract:
  features:
    [attn_mask, dropout_probability, generate_stats, offset, ragged_offset, scale, seed, stats,
     window_bottom_right, window_right]

terms:
  # Without tensor cores for the type, any head size will do.
  alignment: >
    (4 if dtype == 'fp32' else 8) if rocm or sm >= 80 else 8 if sm >= 70 and dtype != 'fp32' else 1
  has_window: 0 < sliding_window < (seqlen_k if bottom_right else seqlen_q)

rules:
  - id: dtype
    require: dtype in ('fp16', 'fp32') or (dtype == 'bf16' and (rocm or sm >= 80))
    message: dtype must be fp16, fp32 or, from sm80 on, bf16
  - id: head-alignment
    require: hdim_q % alignment == 0 and hdim_v % alignment == 0
    message: head sizes must be multiples of 8, or of 4 for fp32
  - id: head-size
    when: rocm
    require: hdim_q <= 512 and hdim_v <= 512
    message: head sizes must be at most 512 on ROCm
  - id: head-groups
    require: nhead_q == nhead_k or (not rocm and nhead_q % nhead_k == 0)
    message: query heads must be a multiple of key/value heads, and equal to them on ROCm

  - id: explicit-mask
    stage: caveat
    require: not has_window and 'window_right' not in features
    message: a window must be passed as a mask
  - id: lower-right
    stage: caveat
    require: not bottom_right or seqlen_q == 1 or has_window
    message: a bottom-right diagonal must be passed as causal_lower_right
  - id: unmodelled-alignment
    stage: caveat
    when: alignment == 1
    require: hdim_q % 4 == 0 and hdim_v % 4 == 0
    message: the back end admits this head size, but the limits of its kernels are not described
  - id: nested
    stage: caveat
    require: "'ragged_offset' not in features"
    message: variable lengths must be passed as nested tensors
  - id: older-aotriton
    stage: caveat
    when: rocm
    require: hdim_q == hdim_v and hdim_q <= 256 and hdim_q % 8 == 0
    message: before AOTriton 0.12, head sizes must be equal, a multiple of 8 and at most 256
  - id: aotriton-target
    stage: caveat
    when: rocm
    require: arch in ('gfx90a', 'gfx942', 'gfx950')
    message: >-
      AOTriton must have kernels for this GPU, and may need
      TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL=1
