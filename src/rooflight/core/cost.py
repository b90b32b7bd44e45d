"""The least work that an op must do."""

from dataclasses import dataclass, field
from typing import Literal

from rooflight.core.ops import OpShape

Basis = Literal["exact", "estimated", "upper bound"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Cost:
    """FLOPs (None when unknown) and bytes of one call."""

    flops: int | None
    bytes: int
    # Selects the compute peak: "fp32", "bf16", "fp8", ..., on the matrix or the vector units.
    precision: str | None = None
    matrix: bool = False
    basis: Basis = "exact"
    # An assumption, shown with the row.
    note: str | None = None
    # What the bytes cross: device memory, the link to the host, or the links to other GPUs.
    link: Literal["memory", "host", "peer"] = "memory"
    # Bytes of each operand, where known. They size what fusion would save.
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    shape: OpShape | None = field(default=None, repr=False)
    # The true work may be several times this, as under an unseen mask: it promises no gain.
    is_loose: bool = False
    # Of a whole layer of experts: each token's row, once for each expert that it goes to.
    routed_bytes: int = 0


class UnknownCostError(Exception):
    """Raised by a cost model, with the reason, when the trace lacks what it needs."""


class MissingSizeError(UnknownCostError):
    """What is lacking is a size that the model's config would give."""
