# What rocKE's dense attention kernels share between targets. Not a library by itself.
profile_version: 1

request:
  defaults:
    algorithm: attention_dense
    dense_persistent: auto

graph_contract:
  layouts: [BSHD]
  features: []

terms:
  # Here "ragged" means that the tile does not divide the lengths.
  overhangs: seqlen_q % block_m != 0 or seqlen_k % block_n != 0
  # Blocks of the preferred 256-row tile.
  work: ceil_div(seqlen_q, 256) * nhead_q * batch
  waves: block_m // 32

spec:
  batch: batch
  seqlen_q: seqlen_q
  seqlen_kv: seqlen_k
  num_query_heads: nhead_q
  num_kv_heads: nhead_k
  head_size: hdim_q
  causal: causal
  dtype: dtype
  sliding_window: sliding_window
  ragged: (seqlen_q == seqlen_k or bottom_right) and overhangs
  varlen: false
  paged: false
  use_sinks: use_sinks
  causal_bottom_right: bottom_right
  block_m: 256
  block_n: 64
  waves_per_eu: 2
  lds_k_group_pad: 8
  persistent: false
  num_persistent: dense_num_persistent
  interleave: false
  persist_decode: "'auto'"
  lazy_rescale: true
  block_size: 0
  num_kv_blocks: 0

rules:
  - id: persistent-mode
    stage: request
    require: dense_persistent in ('auto', 'on', 'off')
    message: dense_persistent must be auto, on or off
  - id: equal-head-sizes
    stage: request
    require: hdim_q == hdim_v
    message: Q and V must have the same head size
  - id: head-groups
    stage: request
    require: nhead_q % nhead_k == 0
    message: query heads must be a multiple of key/value heads

  - id: dtype
    stage: spec
    require: dtype in ('bf16', 'fp16')
    message: dtype must be bf16 or fp16
  - id: head-size
    stage: spec
    require: head_size in (64, 128)
    message: head size must be 64 or 128
  - id: tile-rows
    stage: spec
    require: block_m > 0
    message: block_m must be positive
  - id: tile-columns
    stage: spec
    require: block_n > 0 and block_n % 32 == 0
    message: block_n must be a positive multiple of 32
  - id: occupancy
    stage: spec
    require: waves_per_eu in (1, 2, 3, 4, 5, 6, 7, 8)
    message: waves_per_eu must be from 1 to 8
  - id: k-group-pad
    stage: spec
    require: lds_k_group_pad >= 0 and lds_k_group_pad % 8 == 0
    message: lds_k_group_pad must be a multiple of 8, and not negative
  - id: persistent-grid
    stage: spec
    when: persistent
    require: num_persistent > 0
    message: num_persistent must be positive
  - id: query-tile
    stage: spec
    when: not ragged
    require: seqlen_q % block_m == 0
    message: the tile must divide the query length
  - id: key-tile
    stage: spec
    when: not ragged
    require: seqlen_kv % block_n == 0
    message: the tile must divide the key length
  - id: ragged
    stage: spec
    when: ragged
    require: (seqlen_q == seqlen_kv or causal_bottom_right) and sliding_window == 0 and not varlen
    message: lengths that the tile does not divide must be equal, without a window
  - id: window
    stage: spec
    when: sliding_window
    require: causal and sliding_window > 0 and sliding_window % block_n == 0
    message: a window must be causal, and a multiple of block_n wide
  - id: bottom-right
    stage: spec
    when: causal_bottom_right
    require: causal and seqlen_q <= seqlen_kv
    message: a bottom-right diagonal needs at least as many keys as queries
    source: rdoshi-amd/rocm-libraries 46eae36c
  - id: varlen
    stage: spec
    when: varlen
    require: causal and not persistent and not use_sinks
    message: variable lengths need a causal mask and a plain grid, without sinks

  - id: tile-ratio
    require: block_m % block_n == 0
    message: block_n must divide block_m
  - id: kv-offsets
    require: batch * seqlen_kv * num_kv_heads * head_size < 2**30
    message: K must be smaller than 2 GiB, for 32-bit byte offsets
  - id: q-offsets
    require: batch * seqlen_q * num_query_heads * head_size < 2**31
    message: Q must have fewer than 2^31 elements

runtime_param_fields:
  batch: 1
  seqlen_q: 512
  seqlen_kv: {canonical: 512, request: seqlen_k}
runtime_when: not (persistent or ragged or varlen or paged or sliding_window or causal_bottom_right)

vocabulary:
  dtype: {bf16: BF16, fp16: FP16}
builder: build_attention_dense
