profile_version: 1
name: aiter
title: AITER's assembly forward path; what it declines falls back to ck
describes: >-
  can_impl_fmha_v3_fwd in ROCm/aiter's aiter/ops/mha.py, with the fp8 kernels of pull request 3732,
  as the fork zhou9402/aiter has it at 05efe5a8
arch: gfx942
targets: [gfx942, gfx950]

# The variable-length call passes a page table on, but mha.py does not show that a kernel reads it.
graph_contract:
  features:
    [descale_k, descale_q, descale_v, generate_stats, max_seq_len_kv, ragged_offset, scale,
     seq_len_kv, seq_len_q, stats, window_bottom_right]

terms:
  is_fp8: dtype in ('fp8', 'fp8_e4m3', 'fp8_e4m3_fnuz')
  # A trace says only fp8, and does not show the factors.
  is_descaled: >
    dtype == 'fp8'
    or ('descale_q' in features and 'descale_k' in features and 'descale_v' in features)
  key_row_bytes: 2 * hdim_q * (1 if 'BHSD' in layouts else nhead_k)

rules:
  - id: dtype
    require: dtype == 'bf16' or is_fp8
    message: dtype must be bf16 or fp8
  - id: head-size
    require: >
      (hdim_q in (128, 192) and hdim_v == 128)
      or (hdim_q == 256 and hdim_v == 256 and is_fp8 and arch == 'gfx950')
    message: head size must be 128 or 192, with 128 for V, or 256 for fp8 on gfx950
  - id: head-groups
    require: nhead_q % nhead_k == 0
    message: query heads must be a multiple of key/value heads
  - id: fp8
    when: is_fp8
    require: hdim_q == hdim_v and is_pow2(nhead_q // nhead_k) and is_descaled
    message: fp8 needs equal head sizes, all three descale factors and a power-of-two head ratio
  - id: window
    require: sliding_window == 0 or sliding_window >= seqlen_k
    message: takes no window, unless it covers all keys
  - id: anchor
    when: causal and not bottom_right
    require: seqlen_q == seqlen_k
    message: masks anchor bottom-right, so a top-left mask needs equal lengths
  - id: key-offsets
    when: hdim_q == 192
    require: seqlen_k * key_row_bytes < 2**32
    message: at head size 192, one sequence's keys must span less than 4 GiB

  - id: short-queries
    stage: caveat
    require: seqlen_q > 128 or 'ragged_offset' in features
    message: flash_attn_func prefers ck for up to 128 queries; the variable-length call does not
  - id: full-window
    stage: caveat
    require: sliding_window != seqlen_k
    message: a window as long as the keys must be left out; only a longer one is dropped for you
  - id: fp8-format
    stage: caveat
    require: dtype != ('fp8_e4m3' if arch == 'gfx942' else 'fp8_e4m3_fnuz')
    message: fp8 must be e4m3 fnuz on gfx942, and plain e4m3 on gfx950
