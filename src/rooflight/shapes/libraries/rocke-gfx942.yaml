profile_version: 1
extends: _rocke-dense
name: rocke-gfx942
title: rocKE dense attention for gfx942, with its single-tile dispatcher
describes: ROCm/rocm-libraries, dispatcher 02748e02 and kernel 00c34479
arch: gfx942
slug: gfx942_attention_dense

request:
  defaults:
    dense_num_persistent: 304

terms:
  # The dispatcher takes 256, the default of both targets, for a count that was not given.
  grid: 304 if dense_num_persistent == 256 else dense_num_persistent
  padded_columns: block_n + v_row_pad
  k_bytes: (272 if head_size == 128 else 128 + lds_k_group_pad) * block_n
  v_bytes: >
    2 * head_size * padded_columns if use_cfvst else (272 if head_size == 128 else 128) * block_n

spec:
  waves_per_eu: 4 if dtype == 'bf16' and hdim_q == 64 else 2
  persistent: dense_persistent == 'on' or (dense_persistent == 'auto' and work >= grid)
  num_persistent: grid

# Left open in the spec, these are decided when the kernel is built. Each may use those above it.
policies:
  use_cfvst: # V is stored transposed
    value: head_size == 128
  use_v_swizzle:
    value: use_cfvst
  v_row_pad: # the same with use_cfvst pinned off
    value: max(64, next_pow2(block_n)) - block_n if head_size == 128 else 8
  use_exp2_fast:
    value: persistent or not (dtype == 'bf16' and head_size == 128)

rules:
  # The dispatcher's factory would drop a window, sinks and the diagonal's anchor without a word.
  - id: plain-masks
    stage: request
    require: sliding_window == 0 and not bottom_right and not use_sinks
    message: takes only unmasked and top-left causal requests, without sinks

  - id: aligned-only
    require: not (ragged or varlen)
    message: the tile must divide both lengths
  - id: whole-waves
    require: block_m % 32 == 0 and block_m <= 512
    message: block_m must be a multiple of 32, and at most 512
  - id: columns-per-wave
    require: block_n % waves == 0 and (block_n // waves) % (128 // head_size) == 0
    message: each wave must load a whole number of K rows
  - id: v-row-pad
    require: v_row_pad >= 0 and v_row_pad % 4 == 0
    message: v_row_pad must be a multiple of 4, and not negative
  - id: transposed-v-size
    when: use_cfvst
    require: head_size == 128
    message: V can be transposed only at head size 128
  - id: swizzle-needs-transposed-v
    when: use_v_swizzle
    require: use_cfvst
    message: the swizzle needs a transposed V
  - id: transposed-v
    when: use_cfvst
    require: (block_n // 2) * (head_size // 2) % (64 * waves) == 0
    message: the block's threads must divide the transposed V tile
  - id: v-swizzle
    when: use_cfvst and use_v_swizzle
    require: padded_columns >= 64 and is_pow2(padded_columns)
    message: with the swizzle, block_n plus v_row_pad must be a power of two of at least 64
  - id: lds
    require: k_bytes + v_bytes <= 65536
    message: the K and V tiles must fit 64 KiB of LDS

sweep:
  block_m:
    values: [128, 256, 512]
    hazard: Must be a multiple of block_n.
  block_n:
    values: [32, 64, 128]
    hazard: Changes v_row_pad. 128 fits the LDS only at head size 64.
  use_exp2_fast:
    values: [false, true]
    hazard: Pinning it discards the kernel's own policy for every shape.

# The kernel also reads both head counts at launch, on either grid. The catalog keeps them in its
# key, and a persistent kernel's lengths too, so it may list more kernels than it must.
source: kernels/gfx942/attention_dense.py
metadata_fields: &catalog_key
  [dtype, head_size, num_query_heads, num_kv_heads, causal, batch, seqlen_q, seqlen_kv,
   block_m, block_n, waves_per_eu, persistent, use_exp2_fast, v_row_pad]
specialization:
  metadata_fields: *catalog_key
  matcher_only_fields: []
  vocabulary:
    dtype: {bf16: BF16, fp16: FP16}
  bindings:
    dtype: {field: dtype}
    head_size: {field: head_size}
    num_query_heads: {field: num_query_heads}
    num_kv_heads: {field: num_kv_heads}
    causal: {field: causal}
    batch: {field: batch}
    seqlen_q: {field: seqlen_q}
    seqlen_kv: {field: seqlen_kv}
    block_m: {field: block_m}
    block_n: {field: block_n}
    waves_per_eu: {field: waves_per_eu}
    persistent: {field: persistent}
    use_exp2_fast: {method: resolved_use_exp2_fast}
    v_row_pad: {method: resolved_v_row_pad}
engine:
  name: hipkernel:Gfx942AttentionDense
  sdk_version: 1.0.0
  knobs: [head_size, num_query_heads, num_kv_heads, causal, block_m, block_n, waves_per_eu,
    use_exp2_fast]
  heuristic: native
kmd_fields:
  - {name: dtype, type: string}
  - {name: head_size, type: int, default_value: 128}
  - {name: num_query_heads, type: int, default_value: 8}
  - {name: num_kv_heads, type: int, default_value: 8}
  - {name: causal, type: int, default_value: 1}
  - {name: batch, type: int, default_value: 1}
  - {name: seqlen_q, type: int, default_value: 512}
  - {name: seqlen_kv, type: int, default_value: 512}
  - {name: block_m, type: int, default_value: 256}
  - {name: block_n, type: int, default_value: 64}
  - {name: waves_per_eu, type: int, default_value: 2}
  - {name: persistent, type: int, default_value: 0}
  - {name: use_exp2_fast, type: int, default_value: 1}
  - {name: v_row_pad, type: int, default_value: 8}
