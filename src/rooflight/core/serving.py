"""What the ops of a serving engine depend on, beyond their arguments."""

from dataclasses import dataclass

from rooflight.core.architecture import Architecture
from rooflight.core.tensor import DType


@dataclass(frozen=True, slots=True)
class Requests:
    """Totals over the requests of one phase in a step. None where the annotation has none."""

    count: int = 0
    queries: int = 0
    keys: int | None = None
    # The sums, over the requests, of queries x queries and of queries x keys.
    query_squares: int | None = None
    query_keys: int | None = None


@dataclass(frozen=True, slots=True)
class Batch:
    """What a step's annotation says that it ran."""

    phase: str | None
    prefill: Requests = Requests()
    decode: Requests = Requests()

    @property
    def tokens(self) -> int:
        return self.prefill.queries + self.decode.queries


@dataclass(frozen=True, slots=True)
class ModelConfig:
    """Sizes of the whole model, before any split across GPUs."""

    # One entry for each layer that has attention: the keys that a query sees, or None for all.
    windows: tuple[int | None, ...] = ()
    hidden_size: int | None = None
    experts: int | None = None
    experts_per_token: int | None = None
    expert_width: int | None = None
    # Gated experts have three matrices, others two.
    gated: bool = True
    # How quantised weights are stored.
    weight_dtype: DType | None = None
    # Every layer's sizes, or else why the config does not give them.
    architecture: Architecture | None = None
    unsupported: str | None = None


@dataclass(frozen=True, slots=True)
class Deployment:
    """What the user says of how the model was served. None leaves it to the trace and config."""

    weight_dtype: DType | None = None
    kv_dtype: DType | None = None
    # The GPUs that share each layer's matrices, and those that share the experts.
    tensor_parallel: int | None = None
    expert_parallel: int | None = None
    # The mean length of the decoding requests, for annotations that lack it.
    context_length: int | None = None
    # The requests that each step decodes, for a trace whose steps state no batch.
    decode_batch: int | None = None


@dataclass(frozen=True, slots=True)
class Setting:
    """The circumstances of one op call."""

    batch: Batch | None = None
    config: ModelConfig | None = None
    # The sliding window of the call's layer. Meaningless unless `window_known`.
    window: int | None = None
    window_known: bool = False
    # The GPUs in the job.
    ranks: int | None = None
    # The experts that the trace's routers choose among, if they all agree.
    routed_experts: int | None = None
