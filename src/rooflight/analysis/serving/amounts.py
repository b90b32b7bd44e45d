"""The FLOPs and bytes of each piece of a forward pass, for one batch on one GPU."""

from dataclasses import dataclass, replace

from rooflight.analysis.serving.pieces import (
    Attending,
    Piece,
    Product,
    Recurrence,
    Routed,
    Streamed,
)
from rooflight.analysis.serving.setup import Setup, Source
from rooflight.core.architecture import Block, Heads, LatentHeads
from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.ops import Attention, Gemm
from rooflight.core.serving import Batch, Requests
from rooflight.costs.batches import batch_attention_cost
from rooflight.costs.formulas import gemm_cost, precision_of
from rooflight.costs.operands import assuming, traffic

NO_LENGTHS = (
    "the annotations lack the requests' lengths: record with detailed annotations, "
    "or give --context-length"
)


@dataclass(frozen=True, slots=True)
class Amount:
    name: str
    family: str
    # The sizes, as the table of ops shows them.
    shape: str
    cost: Cost
    # The parts of `cost.bytes` that are not activations.
    weight_bytes: int = 0
    kv_bytes: int = 0


def _product(piece: Product, setup: Setup, batch: Batch) -> Amount:
    stored = setup.stored(piece)
    # Of a prompt, only the last token needs its logits.
    is_head = piece.block == Block.HEAD
    rows = batch.prefill.count + batch.decode.queries if is_head else batch.tokens
    types = stored.inputs, stored.weights, setup.activations
    gemm = Gemm(rows, piece.n, piece.k, *types, piece.batch, a_transposed=False, b_transposed=True)
    cost, many = gemm_cost(gemm), f"{piece.batch}," if piece.batch > 1 else ""
    shape = (
        f"{stored.inputs.name}[{many}{rows},{piece.k}] "
        f"{stored.weights.name}[{many}{piece.n},{piece.k}]"
    )
    cost = replace(cost, precision=stored.inputs.name)
    return Amount(piece.name, "gemm", shape, cost, weight_bytes=cost.reads[1])


def _routed(piece: Routed, setup: Setup, batch: Batch) -> Amount:
    model, split, experts = setup.model, setup.split, piece.experts
    stored = setup.stored(piece)
    # Where more GPUs share the experts than a batch, the other batches' tokens arrive too.
    tokens = batch.tokens * split.experts / split.tensor
    used = experts.count * (1 - (1 - experts.per_token / experts.count) ** tokens)
    a_column = (3 if model.gated else 2) * model.hidden_size
    shared = a_column * experts.shared_width // split.tensor if piece.holds_shared else 0
    values = a_column * experts.width / split.experts
    weights = stored.weights.nbytes(round(used * values) + shared)
    flops = round(2 * tokens * experts.per_token * values) + 2 * batch.tokens * shared
    hidden = setup.activations.nbytes(batch.tokens * model.hidden_size)
    cost = traffic([hidden, weights], [hidden], flops, stored.inputs, matrix=True)
    # Unless told to keep the experts whole, engines give every GPU a slice of each, and all rows.
    sharing = split.tensor if split.experts_source == Source.FLAG else 1
    cost = assuming(
        replace(cost, routed_bytes=hidden * experts.per_token // sharing),
        f"assumes even routing, which uses {used:.3g} of {experts.count} experts",
        "assumes that the other GPUs' batches are as large"
        if split.experts > split.tensor
        else None,
    )
    shape = (
        f"{setup.activations.name}[{batch.tokens},{model.hidden_size}] "
        f"{stored.weights.name}[{experts.count},{experts.width}] top {experts.per_token}"
    )
    return Amount("experts", "moe", shape, cost, weight_bytes=weights)


def _with_lengths(batch: Batch, context_length: int | None) -> Batch:
    decode = batch.decode
    if not decode.count or decode.keys is not None:
        return batch
    if not context_length:
        raise UnknownCostError(NO_LENGTHS)
    return replace(
        batch, decode=replace(decode, keys=max(decode.count * context_length, decode.queries))
    )


def _window(piece: Attending, requests: Requests) -> int | None:
    """Past its first chunk, a query sees half a chunk on average."""
    if piece.chunk and (requests.keys or requests.queries) > requests.count * piece.chunk:
        return max(piece.chunk // 2, 1)
    return piece.window


def _attention_of(
    piece: Attending, setup: Setup, batch: Batch, requests: Requests
) -> tuple[Cost, int]:
    """The cost for the requests of one phase, and the bytes of the cache in it."""
    heads, wide, cache = piece.heads, setup.activations, setup.cache
    if isinstance(heads, Heads):
        shape = Attention(1, heads.count, heads.kv_count, 1, 1, heads.size, heads.v_size, wide)
        shape = replace(shape, kv_dtype=cache)
    elif requests is batch.decode:
        width = heads.kv_rank + heads.rope_size
        shape = Attention(1, heads.count, 1, 1, 1, width, heads.kv_rank, wide)
        shape = replace(shape, kv_dtype=cache, shared_kv=True)
    else:
        width = heads.plain_size + heads.rope_size
        shape = Attention(1, heads.count, heads.count, 1, 1, width, heads.v_size, wide)
    shape = replace(shape, causal="bottom_right", layout="bshd", window=_window(piece, requests))
    cost = batch_attention_cost(shape, batch, [requests])
    if cache.block_bytes == 1:
        # Some kernels then compute in FP8, and a floor has to allow for them.
        cost = replace(cost, precision=precision_of(shape.kv_dtype or wide))
    if isinstance(heads, LatentHeads) and requests is not batch.decode:
        keys = requests.keys or requests.queries
        return cost, min(cache.nbytes(keys * (heads.kv_rank + heads.rope_size)), cost.bytes)
    return cost, sum(cost.reads[1:])


def _attending(piece: Attending, setup: Setup, annotated: Batch) -> Amount:
    if isinstance(piece.heads, LatentHeads) and piece.heads.is_sparse:
        raise UnknownCostError("the work of sparse attention is not modelled")
    batch = _with_lengths(annotated, setup.context_length)
    phases = [requests for requests in (batch.prefill, batch.decode) if requests.count]
    parts = [_attention_of(piece, setup, batch, requests) for requests in phases]
    costs = [cost for cost, _ in parts]
    whole = replace(
        max(costs, key=lambda cost: cost.bytes),
        flops=sum(cost.flops or 0 for cost in costs),
        bytes=sum(cost.bytes for cost in costs),
    )
    given = None if batch is annotated else "takes the lengths from --context-length"
    heads = piece.heads
    if isinstance(heads, Heads):
        query, cached = heads.size, f"{heads.kv_count},{heads.size}"
    else:
        query, cached = heads.plain_size + heads.rope_size, f"{heads.kv_rank + heads.rope_size}"
    shape = (
        f"{setup.activations.name}[{batch.tokens},{heads.count},{query}] "
        f"cache {setup.cache.name}[{cached}]"
    )
    if piece.window or piece.chunk:
        shape += f" window {piece.window}" if piece.window else f" chunk {piece.chunk}"
    cost = assuming(whole, *(cost.note for cost in costs), given)
    return Amount("attention", "attention", shape, cost, kv_bytes=sum(kv for _, kv in parts))


def _recurrence(piece: Recurrence, setup: Setup, batch: Batch) -> Amount:
    """A token reads the state with its key, updates it, and reads it with its query."""
    heads, requests = piece.heads, batch.prefill.count + batch.decode.count
    values = heads.value_count * heads.key_size * heads.value_size
    state = heads.state_dtype.nbytes(requests * values)
    out = setup.activations.nbytes(batch.tokens * heads.value_count * heads.value_size)
    keys = setup.activations.nbytes(2 * batch.tokens * heads.key_count * heads.key_size)
    flops = 3 * 2 * batch.tokens * values
    cost = traffic([keys, out, state], [out, state], flops, setup.activations, matrix=True)
    return Amount("gated_delta", "attention", "", cost, kv_bytes=2 * state)


def _streamed(piece: Streamed, setup: Setup, batch: Batch) -> Amount:
    wide, written = setup.activations, setup.cache if piece.writes_cache else setup.activations
    cost = traffic(
        [wide.nbytes(batch.tokens * width) for width in piece.reads],
        [written.nbytes(batch.tokens * width) for width in piece.writes],
    )
    shape = " ".join(f"{wide.name}[{batch.tokens},{width}]" for width in piece.reads)
    return Amount(piece.name, piece.family, shape, cost)


def amount_of(piece: Piece, setup: Setup, batch: Batch) -> Amount:
    """Raises `UnknownCostError` for attention that is sparse, or of unknown lengths."""
    match piece:
        case Product():
            return _product(piece, setup, batch)
        case Routed():
            return _routed(piece, setup, batch)
        case Attending():
            return _attending(piece, setup, batch)
        case Recurrence():
            return _recurrence(piece, setup, batch)
        case Streamed():
            return _streamed(piece, setup, batch)


def held_weight_bytes(pieces: list[Piece], setup: Setup) -> int:
    """What one GPU holds of the matrices, with every expert and without the embedding table."""
    many = Batch("prefill", Requests(1, 2**20))
    weighty = (piece for piece in pieces if isinstance(piece, Product | Routed))
    return sum(amount_of(piece, setup, many).weight_bytes for piece in weighty)
