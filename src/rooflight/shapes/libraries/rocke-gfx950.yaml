profile_version: 1
extends: _rocke-dense
name: rocke-gfx950
title: rocKE dense attention for gfx950, as hipDNN's engine offers it
describes: ROCm/rocm-libraries, dispatcher 00fd9d8e and kernel 035eca92
arch: gfx950
slug: gfx950_attention_dense

request:
  defaults:
    # hipDNN ships only the plain grid. The dispatcher's own default is auto.
    dense_persistent: "off"
    dense_num_persistent: 256

terms:
  may_use_grid: dense_persistent != 'on'
  may_persist: dense_persistent != 'off' and not bottom_right
  should_persist: may_persist and (dense_persistent == 'on' or work >= dense_num_persistent)
  may_go_wide: may_persist and hdim_q == 128 and causal and not sliding_window and not use_sinks

spec:
  lds_v_row_pad: 32
  wide_lds_dma: false

# The dispatcher tries each variant with the predicate, and raises when none passes.
dispatcher_runs_predicate: true
variants:
  - name: grid-256
    when: may_use_grid
  - name: grid-128
    when: may_use_grid
    set: {block_m: 128}
  - name: wide-256
    when: may_go_wide
    prefer: should_persist
    set: {persistent: true, wide_lds_dma: true}
  - name: persistent-256
    when: may_persist
    prefer: should_persist
    set: {persistent: true}
  - name: persistent-128
    when: may_persist
    set: {block_m: 128, persistent: true}
  - name: wide-128
    when: may_go_wide
    set: {block_m: 128, persistent: true, wide_lds_dma: true}

rules:
  - id: tile-rows
    require: block_m in (128, 256)
    message: block_m must be 128 or 256
  - id: columns-per-wave
    require: block_n % waves == 0
    message: the block's waves must divide block_n
  - id: v-row-pad
    stage: spec
    require: lds_v_row_pad >= 0 and lds_v_row_pad % 8 == 0
    message: lds_v_row_pad must be a multiple of 8, and not negative
  - id: wide-dma
    stage: spec
    when: wide_lds_dma
    require: persistent and head_size == 128 and not (ragged or varlen)
    message: wide DMA needs a persistent grid, head size 128 and lengths that the tile divides
  - id: wide-dma-tile
    stage: spec
    when: wide_lds_dma
    require: block_n == 64 and lds_k_group_pad == 8 and lds_v_row_pad == 32
    message: wide DMA needs block_n 64, and pads of 8 for K and 32 for V
  - id: bottom-right-modes
    stage: spec
    when: causal_bottom_right
    require: not (persistent or sliding_window or varlen)
    message: a bottom-right diagonal needs a plain grid and fixed lengths, without a window
    source: rdoshi-amd/rocm-libraries 46eae36c

  # The native matcher is narrower than the dispatcher.
  - id: engine-modes
    stage: caveat
    require: not (ragged or sliding_window or causal_bottom_right)
    message: hipDNN's engine does not launch ragged, windowed or bottom-right kernels
    source: native matcher 03c6d3cd
  - id: engine-grid
    stage: caveat
    require: not persistent
    message: hipDNN's engine launches only the plain grid; a persistent kernel takes other arguments
    source: native geometry 23b5dd9d
  - id: engine-lds
    stage: caveat
    require: block_n <= (256 if head_size == 64 else 128)
    message: the tile needs more than the 160 KiB of LDS, so it cannot be compiled or launched
    source: native geometry 23b5dd9d

sweep:
  lds_k_group_pad:
    verdict: The kernel's authors swept it and chose 8.
  lds_v_row_pad:
    verdict: The kernel's authors swept it and chose 32.
  block_m:
    values: [128, 256]
    hazard: Must be a multiple of block_n.
  block_n:
    values: [32, 64, 128, 256]
    hazard: 256 fits the LDS only at head size 64, and needs block_m 256.

source: kernels/gfx950/attention_dense.py
metadata_fields: &catalog_key
  [dtype, head_size, num_query_heads, num_kv_heads, causal, ragged, sliding_window, batch,
   seqlen_q, seqlen_kv, block_m, block_n]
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
    ragged: {field: ragged}
    sliding_window: {field: sliding_window}
    batch: {field: batch}
    seqlen_q: {field: seqlen_q}
    seqlen_kv: {field: seqlen_kv}
    block_m: {field: block_m}
    block_n: {field: block_n}
engine:
  name: hipkernel:Gfx950AttentionDense
  sdk_version: 1.0.0
  knobs: [head_size, num_query_heads, num_kv_heads, causal, block_m, block_n]
  heuristic: native
kmd_fields:
  - {name: dtype, type: string}
  - {name: head_size, type: int, default_value: 128}
  - {name: num_query_heads, type: int, default_value: 8}
  - {name: num_kv_heads, type: int, default_value: 8}
  - {name: causal, type: int, default_value: 1}
  - {name: ragged, type: int, default_value: 0}
  - {name: sliding_window, type: int, default_value: 0}
  - {name: batch, type: int, default_value: 1}
  - {name: seqlen_q, type: int, default_value: 512}
  - {name: seqlen_kv, type: int, default_value: 512}
  - {name: block_m, type: int, default_value: 256}
  - {name: block_n, type: int, default_value: 64}
