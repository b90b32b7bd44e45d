profile_version: 1
name: flash-attention-2
title: FlashAttention-2, forward
describes: Dao-AILab/flash-attention 054cf4b8, csrc/flash_attn/flash_api_unstable.cpp (CUDA only)
arch: sm90
# It is built for 80, 90, 100, 110 and 120.
targets: ["sm[5-9]?", "sm1[0-2]?"]

graph_contract:
  features:
    [alibi_mask, dropout_probability, generate_stats, max_seq_len_kv, offset, padding_mask,
     page_table_k, page_table_v, ragged_offset, scale, seed, seq_len_kv, seq_len_q, stats,
     window_bottom_right, window_right]

rules:
  - id: target
    require: sm >= 80
    message: needs sm80 or later
  - id: dtype
    require: dtype in ('bf16', 'fp16')
    message: dtype must be bf16 or fp16
  - id: head-size
    require: hdim_q <= 256
    message: head size must be at most 256
  - id: head-alignment
    require: hdim_q % 8 == 0
    message: head size must be a multiple of 8 (the Python wrapper pads it)
  - id: equal-head-sizes
    require: hdim_q == hdim_v
    message: Q and V must have the same head size
  - id: head-groups
    require: nhead_q % nhead_k == 0
    message: query heads must be a multiple of key/value heads
  - id: anchor
    when: causal and not bottom_right
    require: seqlen_q == seqlen_k
    message: masks anchor bottom-right, so a top-left mask needs equal lengths

  - id: page-size
    stage: caveat
    require: "'page_table_k' not in features"
    message: the page size must be a multiple of 256, which a shape does not record
