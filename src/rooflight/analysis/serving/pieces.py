"""The pieces of a forward pass on one GPU, in the order in which engines run them."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from rooflight.core.architecture import (
    Architecture,
    Block,
    DeltaHeads,
    Experts,
    Heads,
    LatentHeads,
    Layer,
    Scheme,
)

# Engines pad the vocabulary to a multiple of this.
_VOCABULARY_PADDING = 64


class Usual(Enum):
    """Stands for the scheme of most of the weights, which a flag or the kernels may give."""

    SCHEME = auto()


# None for a matrix that is left unquantised.
Storage = Scheme | Usual | None


@dataclass(frozen=True, slots=True)
class Product:
    """The tokens times `batch` matrices of k x n weights."""

    name: str
    block: Block
    n: int
    k: int
    storage: Storage
    batch: int = 1
    # False where engines run it before or after its neighbours, as they like.
    has_place: bool = True


@dataclass(frozen=True, slots=True)
class Attending:
    # This GPU's share.
    heads: Heads | LatentHeads
    window: int | None
    chunk: int | None


@dataclass(frozen=True, slots=True)
class Recurrence:
    # This GPU's share.
    heads: DeltaHeads


@dataclass(frozen=True, slots=True)
class Routed:
    experts: Experts
    storage: Storage
    # The shared experts run in the same kernels.
    holds_shared: bool = False


@dataclass(frozen=True, slots=True)
class Streamed:
    """A small kernel, by the values that it reads and writes for each token."""

    name: str
    family: str
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    writes_cache: bool = False


Piece = Product | Attending | Recurrence | Routed | Streamed


@dataclass(frozen=True, slots=True)
class Variant:
    """Ways to run a layer that leave its work the same, but change its kernels."""

    # Latent attention's expansion is applied to the queries and the output, not to the cache.
    absorbed: bool = False
    fused_shared_experts: bool = False


def _share(size: int, gpus: int) -> int:
    """With fewer heads than GPUs, each has a copy of one."""
    return -(-size // gpus)


def _storage(layer: Layer, block: Block) -> Storage:
    exceptions: dict[Block, Storage] = dict(layer.exceptions)
    return exceptions.get(block, Usual.SCHEME)


def _attention(layer: Layer, hidden: int, gpus: int, variant: Variant) -> list[Piece]:
    heads = layer.heads
    is_linear = isinstance(heads, DeltaHeads)
    inward = Block.LINEAR_IN if is_linear else Block.ATTENTION_IN
    outward = Block.LINEAR_OUT if is_linear else Block.ATTENTION_OUT

    def product(name: str, n: int, k: int, batch: int = 1, *, has_place: bool = True) -> Product:
        return Product(name, inward, n, k, _storage(layer, inward), batch, has_place)

    if isinstance(heads, DeltaHeads):
        keys, values = _share(heads.key_count, gpus), _share(heads.value_count, gpus)
        width = values * heads.value_size
        own = DeltaHeads(keys, values, heads.key_size, heads.value_size, heads.state_dtype)
        return [
            product("in_proj", 2 * keys * heads.key_size + 2 * width, hidden, has_place=False),
            Product("in_proj_ba", Block.ROUTER, 2 * values, hidden, None, has_place=False),
            Recurrence(own),
            Product("out_proj", outward, hidden, width, _storage(layer, outward)),
        ]
    count = _share(heads.count, gpus)
    output = Product("o_proj", outward, hidden, count * heads.v_size, _storage(layer, outward))
    if isinstance(heads, Heads):
        kv_count = _share(heads.kv_count, gpus)
        queries = count * heads.size * (2 if heads.gated else 1)
        local = Heads(count, kv_count, heads.size, heads.v_size, heads.gated, heads.rotated)
        return [
            product("qkv_proj", queries + kv_count * (heads.size + heads.v_size), hidden),
            Attending(local, layer.window, layer.chunk),
            output,
        ]
    rank, plain, rope, v_size = heads.kv_rank, heads.plain_size, heads.rope_size, heads.v_size
    attending = Attending(replace(heads, count=count, indexer=None), layer.window, layer.chunk)
    # Every GPU has the whole of the projections into the latent spaces.
    inputs = (
        [
            product("qkv_a_proj", heads.q_rank + rank + rope, hidden),
            product("q_b_proj", count * (plain + rope), heads.q_rank),
        ]
        if heads.q_rank
        else [
            product("q_proj", count * (plain + rope), hidden, has_place=False),
            product("kv_a_proj", rank + rope, hidden, has_place=False),
        ]
    )
    if (indexer := heads.indexer) and heads.q_rank:
        inputs += [
            product("index_q_proj", indexer.count * indexer.size, heads.q_rank),
            product("index_k_proj", indexer.size + indexer.count, hidden),
        ]
    if variant.absorbed:
        into, out_of = (
            product("k_up_proj", rank, plain, count),
            product("v_up_proj", v_size, rank, count),
        )
        return [*inputs, into, attending, out_of, output]
    return [*inputs, product("kv_b_proj", count * (plain + v_size), rank), attending, output]


def _mlp(model: Architecture, layer: Layer, block: Block, width: int) -> list[Piece]:
    storage, is_dense = _storage(layer, block), block == Block.MLP
    prefix, hidden = "" if is_dense else "shared_", model.hidden_size
    name, first = ("gate_up_proj", 2 * width) if model.gated else ("up_proj", width)
    return [
        Product(prefix + name, block, first, hidden, storage, has_place=is_dense),
        Product(prefix + "down_proj", block, hidden, width, storage, has_place=is_dense),
    ]


def _feed_forward(model: Architecture, layer: Layer, gpus: int, variant: Variant) -> list[Piece]:
    experts = layer.mlp
    if not isinstance(experts, Experts):
        return _mlp(model, layer, Block.MLP, _share(experts, gpus))
    fused = variant.fused_shared_experts and bool(experts.shared_width)
    apart = bool(experts.shared_width) and not fused
    return [
        Product("router", Block.ROUTER, experts.count, model.hidden_size, None, 1, not apart),
        *(
            _mlp(model, layer, Block.SHARED_EXPERTS, _share(experts.shared_width, gpus))
            if apart
            else ()
        ),
        Routed(experts, _storage(layer, Block.EXPERTS), fused),
    ]


def forward_pass(model: Architecture, gpus: int, variant: Variant) -> list[Piece]:
    """`gpus` share each matrix. The last piece is the output head."""
    of_layer = {
        layer: _attention(layer, model.hidden_size, gpus, variant)
        + _feed_forward(model, layer, gpus, variant)
        for layer in set(model.layers)
    }
    padded = _VOCABULARY_PADDING * _share(model.vocabulary, _VOCABULARY_PADDING)
    head = Product(
        "lm_head", Block.HEAD, _share(padded, gpus), model.hidden_size, model.head_scheme
    )
    return [*(piece for layer in model.layers for piece in of_layer[layer]), head]
