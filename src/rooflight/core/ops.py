"""Op shapes that mean the same whichever framework or profiler described them."""

from dataclasses import dataclass
from typing import Literal

from rooflight.core.tensor import DType


@dataclass(frozen=True, slots=True)
class Gemm:
    """`batch` products of an m x k matrix A and a k x n matrix B, in row-major terms."""

    m: int
    n: int
    k: int
    a_dtype: DType
    b_dtype: DType
    out_dtype: DType
    batch: int = 1
    # Distinct matrices, where an operand is shared across the batch.
    a_batch: int | None = None
    b_batch: int | None = None
    # Stored column-major; None when the trace has no strides.
    a_transposed: bool | None = None
    b_transposed: bool | None = None
    # Size of the term added to the product, and of any quantisation scales.
    bias_bytes: int = 0
    scale_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Attention:
    """softmax(Q K^T) V for `batch` sequences. With `varlen`, the lengths are means."""

    batch: int
    q_heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    head_dim: int
    v_head_dim: int
    dtype: DType
    # Which corner of the score matrix the causal diagonal starts from.
    causal: Literal["top_left", "bottom_right"] | None = None
    # Keys that a query sees, itself included.
    window: int | None = None
    # Size of an explicit mask or bias tensor.
    mask_bytes: int = 0
    dropout: bool = False
    backward: bool = False
    varlen: bool = False
    paged: bool = False
    sinks: bool = False
    # Order of Q's axes in memory; None when the trace has no strides or they fit neither.
    layout: Literal["bhsd", "bshd"] | None = None
    # The type of K and V, where a cache stores another than `dtype`.
    kv_dtype: DType | None = None
    # Keys after its own that a query sees, where attention is not causal; None for all.
    window_right: int | None = None
    # V is a part of K, as in latent attention, so that the two are read together.
    shared_kv: bool = False
    # A query sees only the keys of its own stretch of this many positions.
    chunk: int | None = None


OpShape = Gemm | Attention
