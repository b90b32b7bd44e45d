profile_version: 1
name: ck
title: Composable Kernel's tile FMHA, forward
describes: ROCm/rocm-libraries 00e4a660, the README of example/ck_tile/01_fmha
arch: gfx942
targets: [gfx90a, gfx942, gfx950, gfx1250]

# It takes any batch, head and token strides, so no layout is required.
graph_contract:
  features:
    [alibi_mask, attn_mask, descale_k, descale_q, descale_v, dropout_probability, generate_stats,
     max_seq_len_kv, offset, padding_mask, page_table_k, page_table_v, ragged_offset, scale, seed,
     seq_len_kv, seq_len_q, sink_token, stats, window_bottom_right, window_right]

rules:
  - id: dtype
    require: dtype in ('bf16', 'fp16', 'fp32', 'fp8', 'fp8_e4m3', 'fp8_e4m3_fnuz')
    message: dtype must be bf16, fp16, fp32 or fp8
  - id: fp8
    when: dtype in ('fp8', 'fp8_e4m3', 'fp8_e4m3_fnuz')
    require: arch != 'gfx90a'
    message: fp8 needs gfx942, gfx950 or gfx1250
  - id: head-size
    require: hdim_q <= 256 and hdim_v <= 256
    message: head sizes must be at most 256
  - id: head-alignment
    require: hdim_q % 8 == 0 and hdim_v % 8 == 0
    message: head sizes must be multiples of 8
  - id: head-groups
    require: nhead_q % nhead_k == 0
    message: query heads must be a multiple of key/value heads

  - id: other-dtypes
    stage: caveat
    require: dtype in ('bf16', 'fp16')
    message: fp32 and fp8 are options whose head sizes are not described here
  - id: paged
    stage: caveat
    require: "'page_table_k' not in features"
    message: paged K and V go to the batch_prefill kernel, whose limits are not described here
