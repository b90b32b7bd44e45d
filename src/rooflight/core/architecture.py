"""The layers of a language model, before any split across GPUs."""

from dataclasses import dataclass
from enum import Enum, auto

from rooflight.core.tensor import BF16, FP8, FP16, FP32, INT8, DType

# With their scales: a byte for 32 values, a byte for 16, and two bytes for 128.
MXFP4, NVFP4, INT4 = DType("fp4", 17, 32), DType("fp4", 9, 16), DType("int4", 66, 128)
# By the names that the user gives them.
STORED_TYPES = {
    "bf16": BF16,
    "fp16": FP16,
    "fp32": FP32,
    "fp8": FP8,
    "int8": INT8,
    "fp4": MXFP4,
    "mxfp4": MXFP4,
    "nvfp4": NVFP4,
    "int4": INT4,
}


class Block(Enum):
    """The parts of a model to which a quantiser may give different types."""

    # The projections before attention and the one after it, and the same of a linear layer.
    ATTENTION_IN = auto()
    ATTENTION_OUT = auto()
    LINEAR_IN = auto()
    LINEAR_OUT = auto()
    MLP = auto()
    SHARED_EXPERTS = auto()
    EXPERTS = auto()
    ROUTER = auto()
    HEAD = auto()


ATTENTION_BLOCKS = frozenset(
    {Block.ATTENTION_IN, Block.ATTENTION_OUT, Block.LINEAR_IN, Block.LINEAR_OUT}
)


@dataclass(frozen=True, slots=True)
class Scheme:
    """How a matrix is quantised."""

    # None for a format that is not known here.
    weights: DType | None
    # The products widen the weights, and leave the activations as they are.
    weights_only: bool = False


# The blocks that differ from the model's own scheme. None stands for unquantised.
Exceptions = tuple[tuple[Block, Scheme | None], ...]


@dataclass(frozen=True, slots=True)
class Heads:
    """Multi-head or grouped-query attention."""

    count: int
    kv_count: int
    size: int
    v_size: int
    # The query projection also makes a gate for the output.
    gated: bool = False
    # The part of each head that RoPE turns.
    rotated: float = 1.0


@dataclass(frozen=True, slots=True)
class Indexer:
    """The small heads that choose the keys of sparse attention."""

    count: int
    size: int


@dataclass(frozen=True, slots=True)
class LatentHeads:
    """Latent attention, which caches one vector of `kv_rank + rope_size` values a token."""

    count: int
    q_rank: int | None
    kv_rank: int
    plain_size: int
    rope_size: int
    v_size: int
    # A query sees only the keys that an indexer chose: this layer's own, or an earlier one's.
    is_sparse: bool = False
    indexer: Indexer | None = None


@dataclass(frozen=True, slots=True)
class DeltaHeads:
    """Gated DeltaNet, which keeps a matrix for each value head in place of a cache."""

    key_count: int
    value_count: int
    key_size: int
    value_size: int
    state_dtype: DType


@dataclass(frozen=True, slots=True)
class Experts:
    count: int
    per_token: int
    width: int
    # Of all the experts that every token passes through.
    shared_width: int = 0


@dataclass(frozen=True, slots=True)
class Layer:
    heads: Heads | LatentHeads | DeltaHeads
    # The width of a dense MLP, or the experts in its place.
    mlp: int | Experts
    # A query sees the last `window` keys, or those of its own `chunk`.
    window: int | None = None
    chunk: int | None = None
    exceptions: Exceptions = ()


@dataclass(frozen=True, slots=True)
class Architecture:
    hidden_size: int
    vocabulary: int
    layers: tuple[Layer, ...]
    # A gated MLP has three matrices, others two.
    gated: bool = True
    # As the config states them: the model's own type, and those that a quantiser gave it.
    dtype: DType | None = None
    scheme: Scheme | None = None
    head_scheme: Scheme | None = None
    kv_dtype: DType | None = None
    # Its sizes are known to agree with the model's implementation.
    is_checked: bool = False

    @property
    def is_sparse(self) -> bool:
        heads = self.layers[0].heads
        return isinstance(heads, LatentHeads) and heads.is_sparse

    @property
    def has_experts(self) -> bool:
        return any(isinstance(layer.mlp, Experts) for layer in self.layers)
