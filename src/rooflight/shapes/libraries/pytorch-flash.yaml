profile_version: 1
name: pytorch-flash
title: The flash back end of PyTorch's scaled_dot_product_attention
describes: pytorch/pytorch 001f694a, sdp_utils.cpp; on ROCm with AOTriton 0.9 or later
arch: sm90
targets: ["sm[5-9]?", "sm1[01]?", "sm12[01]", gfx*]

graph_contract:
  features:
    [dropout_probability, generate_stats, offset, ragged_offset, scale, seed, stats,
     window_bottom_right]

terms:
  is_nested: "'ragged_offset' in features"

rules:
  - id: target
    require: rocm or sm >= 80
    message: needs sm80 or later
  - id: dtype
    require: dtype in ('bf16', 'fp16')
    message: dtype must be bf16 or fp16, unless FlashAttention-3 is activated; see its profile
  - id: equal-head-sizes
    require: hdim_q == hdim_v
    message: Q and V must have the same head size
  - id: head-size
    require: hdim_q <= (512 if rocm else 256)
    message: head size must be at most 256, or 512 on ROCm
  - id: head-groups
    require: nhead_q % nhead_k == 0
    message: query heads must be a multiple of key/value heads
  - id: nested-head-size
    when: is_nested
    require: hdim_q % 8 == 0 and hdim_q <= 256
    message: with variable lengths, head size must be a multiple of 8 and at most 256
  - id: window
    require: sliding_window == 0 or sliding_window >= (seqlen_k if bottom_right else seqlen_q)
    message: a window that hides keys needs an explicit mask, which this back end does not take
  - id: square-causal
    when: causal and not bottom_right and not is_nested
    require: seqlen_q == seqlen_k
    message: a top-left causal mask needs equal lengths

  - id: lower-right
    stage: caveat
    require: not bottom_right or seqlen_q == 1 or is_nested
    message: a bottom-right diagonal must be passed as causal_lower_right
  - id: nested
    stage: caveat
    require: not is_nested
    message: variable lengths must be passed as nested tensors
  - id: training
    stage: caveat
    when: 86 <= sm <= 89 or sm >= 120
    require: hdim_q <= 192 or (hdim_q > 224 and 'dropout_probability' not in features)
    message: on this GPU it takes this head size only for inputs that need no gradient
  - id: aotriton-target
    stage: caveat
    when: rocm
    require: arch in ('gfx90a', 'gfx942', 'gfx950')
    message: >-
      AOTriton must have kernels for this GPU, and may need
      TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL=1
