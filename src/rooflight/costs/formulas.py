"""One formula a family, whichever framework described the op."""

from dataclasses import dataclass, replace

from rooflight.core.cost import Cost
from rooflight.core.ops import Attention, Gemm
from rooflight.core.tensor import DType


def precision_of(*operands: DType) -> str:
    """The type that the arithmetic runs in: narrower operands are widened to the widest."""
    widest = max(operands, key=lambda dtype: (dtype.block_bytes / dtype.block, dtype.is_float))
    return {"uint8": "int8", "fp4x2": "fp4"}.get(widest.name, widest.name)


def gemm_cost(gemm: Gemm) -> Cost:
    """A multiply-add is 2 FLOPs, and each matrix crosses memory once.

    Adding the bias is left out of the FLOPs, because the matrix units do not do it.
    """
    a = gemm.a_dtype.nbytes((gemm.a_batch or gemm.batch) * gemm.m * gemm.k)
    b = gemm.b_dtype.nbytes((gemm.b_batch or gemm.batch) * gemm.k * gemm.n)
    out = gemm.out_dtype.nbytes(gemm.batch * gemm.m * gemm.n)
    reads = tuple(size for size in (a, b, gemm.bias_bytes, gemm.scale_bytes) if size)
    return Cost(
        flops=2 * gemm.batch * gemm.m * gemm.n * gemm.k,
        bytes=sum(reads) + out,
        precision=precision_of(gemm.a_dtype, gemm.b_dtype),
        matrix=True,
        reads=reads,
        writes=(out,),
        shape=gemm,
    )


@dataclass(frozen=True, slots=True)
class Extent:
    """What one attention head touches, summed over the batch."""

    queries: int
    keys: int
    pairs: int

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(
            self.queries + other.queries, self.keys + other.keys, self.pairs + other.pairs
        )


def cells_up_to(diagonal: int, rows: int, columns: int) -> int:
    """Cells of a rows x columns matrix with column - row <= diagonal."""

    def triangle(side: int) -> int:
        return side * (side + 1) // 2 if side > 0 else 0

    reach = rows + diagonal
    return (
        triangle(reach)
        - triangle(diagonal)
        - triangle(reach - columns)
        + triangle(diagonal - columns)
    )


def _chunked_extent(attention: Attention, chunk: int) -> Extent:
    """Each chunk is an attention of its own. The queries are the last positions of the keys."""
    end = attention.kv_len
    first = max(0, end - attention.q_len)
    whole, last = range(-(-first // chunk), end // chunk), (end - 1) // chunk
    parts = [(chunk, chunk, len(whole))]
    for number in {first // chunk, last}:
        if number not in whole:
            start, stop = number * chunk, min(number * chunk + chunk, end)
            parts.append((stop - max(start, first), stop - start, 1))
    total = Extent(0, 0, 0)
    for queries, keys, count in parts:
        part = replace(attention, batch=count * attention.batch, q_len=queries, kv_len=keys)
        total += attention_extent(replace(part, chunk=None))
    return replace(total, queries=attention.batch * attention.q_len)


def attention_extent(attention: Attention) -> Extent:
    """The keys and the query-key pairs that the causal mask, the window and the chunks leave."""
    if attention.chunk:
        return _chunked_extent(attention, attention.chunk)
    rows, columns = attention.q_len, attention.kv_len
    own = 0 if attention.causal == "top_left" else columns - rows
    ahead = 0 if attention.causal else attention.window_right
    last = columns if ahead is None else own + ahead
    first = -rows if attention.window is None else own - attention.window + 1
    pairs = cells_up_to(last, rows, columns) - cells_up_to(first - 1, rows, columns)
    keys = max(0, min(columns, rows + last) - max(0, first))
    return Extent(attention.batch * rows, attention.batch * keys, attention.batch * pairs)


def attention_cost(attention: Attention, extent: Extent | None = None) -> Cost:
    """Fused attention: the scores never reach memory, and masked-out pairs cost nothing.

    `extent` gives the true totals of a batch whose sequences differ in length.
    """
    known = extent or attention_extent(attention)
    kv_dtype = attention.kv_dtype or attention.dtype
    q_rows, kv_rows = known.queries * attention.q_heads, known.keys * attention.kv_heads
    d_qk, d_v = attention.head_dim, attention.v_head_dim
    q, out = attention.dtype.nbytes(q_rows * d_qk), attention.dtype.nbytes(q_rows * d_v)
    k, v = kv_dtype.nbytes(kv_rows * d_qk), kv_dtype.nbytes(kv_rows * d_v)
    v = 0 if attention.shared_kv else v
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    if attention.backward:
        # The scores again, then dQ and dK at the width of Q; dP and dV at the width of V.
        width, reads, writes = 3 * d_qk + 2 * d_v, (q, k, v, out, out), (q, k, v)
    else:
        width, reads, writes = d_qk + d_v, (q, k, v), (out,)
    reads = tuple(size for size in (*reads, attention.mask_bytes) if size)
    from_means = attention.varlen and extent is None and attention.batch > 1
    return Cost(
        flops=2 * attention.q_heads * known.pairs * width,
        bytes=sum(reads) + sum(writes),
        precision=precision_of(attention.dtype, kv_dtype),
        matrix=True,
        basis="estimated" if from_means else "exact",
        note="assumes sequences of equal length" if from_means else None,
        reads=reads,
        writes=writes,
        shape=attention,
    )
