profile_version: 1
name: flash-attention-3
title: FlashAttention-3, forward
describes: Dao-AILab/flash-attention 01d6dd19, hopper/flash_api_stable.cpp
arch: sm90
# Its entry admits later GPUs too, but its kernels are written for these.
targets: ["sm[5-8]?", sm90]

graph_contract:
  features:
    [descale_k, descale_q, descale_v, generate_stats, max_seq_len_kv, padding_mask, page_table_k,
     page_table_v, ragged_offset, scale, seq_len_kv, seq_len_q, stats, window_bottom_right,
     window_right]

terms:
  # A trace says only fp8.
  is_fp8: dtype in ('fp8_e4m3', 'fp8')

rules:
  - id: target
    require: sm >= 80
    message: needs sm80 or later
  - id: dtype
    require: dtype in ('bf16', 'fp16') or (is_fp8 and sm == 90)
    message: dtype must be bf16, fp16 or, on Hopper, fp8 e4m3
  - id: head-size
    require: hdim_q <= 256
    message: head size must be at most 256
  - id: head-alignment
    require: hdim_q % (16 if is_fp8 else 8) == 0 and hdim_v % (16 if is_fp8 else 8) == 0
    message: head sizes must be multiples of 8, or of 16 for fp8
  - id: value-head-size
    when: hdim_q != hdim_v
    require: >
      sm == 90 and ((128 < hdim_q <= 192 and 96 < hdim_v <= 128) or (hdim_q <= 64 and hdim_v <= 512))
    message: V's head size may differ only on Hopper, near 192/128 or with Q's at most 64
  - id: wide-value
    when: hdim_v > 256
    require: not is_fp8
    message: a V head size above 256 needs bf16 or fp16
  - id: head-groups
    require: nhead_q % nhead_k == 0
    message: query heads must be a multiple of key/value heads
  - id: anchor
    when: causal and not bottom_right
    require: seqlen_q == seqlen_k
    message: masks anchor bottom-right, so a top-left mask needs equal lengths
