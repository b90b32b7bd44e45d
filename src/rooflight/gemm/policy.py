"""The five execution policies, and the two ways in which asking for one can fail."""

from enum import Enum
from typing import ClassVar

from rooflight.core.errors import RooflightError

STRATEGIES = ("None", "DataParallel", "StreamK")
ASSIGNMENTS = ("StaticGrid", "DynamicWorkQueue", "Hybrid")


class Policy(Enum):
    """How tiles are processed and how work is assigned. Only pairs with a kernel are members."""

    ORDINARY = "None/StaticGrid"
    DATA_PARALLEL = "DataParallel/StaticGrid"
    STREAM_K = "StreamK/StaticGrid"
    STREAM_K_QUEUE = "StreamK/DynamicWorkQueue"
    STREAM_K_HYBRID = "StreamK/Hybrid"

    def __str__(self) -> str:
        return self.value

    @property
    def strategy(self) -> str:
        return self.value.partition("/")[0]

    @property
    def assignment(self) -> str:
        return self.value.partition("/")[2]

    @property
    def persistent(self) -> bool:
        return self is not Policy.ORDINARY

    @property
    def stream_k(self) -> bool:
        return self.strategy == "StreamK"

    @property
    def has_queue(self) -> bool:
        return self.assignment != "StaticGrid"

    @property
    def legacy_selectors(self) -> tuple[int, int]:
        """The values of `StreamK` and `StreamKForceDPOnly` that spell this policy."""
        return next(pair for pair, policy in LEGACY_POLICIES.items() if policy is self)


LEGACY_POLICIES = {
    (0, 0): Policy.ORDINARY,
    (3, 1): Policy.DATA_PARALLEL,
    (3, 0): Policy.STREAM_K,
    (4, 0): Policy.STREAM_K_QUEUE,
    (5, 0): Policy.STREAM_K_HYBRID,
}


class PolicyError(RooflightError):
    kind: ClassVar[str]

    def __init__(self, cause: str, hint: str) -> None:
        super().__init__(f"{self.kind} policy: {cause}", hint=hint)


class InvalidPolicyError(PolicyError):
    """Malformed or contradictory."""

    kind = "invalid"


class RetiredPolicyError(InvalidPolicyError):
    """`StreamK` 1 or 2, which only older generators have."""


class UnsupportedPolicyError(PolicyError):
    """Well formed, but there is no such kernel. Sweeps skip these."""

    kind = "unsupported"


def quoted(value: object) -> str:
    """A value from a user's file, short enough for a message."""
    text = "null" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def check_spelling(key: str, value: object, names: tuple[str, ...]) -> None:
    if value not in names:
        raise InvalidPolicyError(
            f"{key} is {quoted(value)}", f"Write one of {', '.join(names)}; case matters."
        )


def policy_of(strategy: object, assignment: object = "StaticGrid") -> Policy:
    check_spelling("TileProcessingStrategy", strategy, STRATEGIES)
    check_spelling("WorkAssignment", assignment, ASSIGNMENTS)
    if strategy == "None":
        return Policy.ORDINARY
    if strategy == "DataParallel" and assignment != "StaticGrid":
        raise UnsupportedPolicyError(
            f"TileProcessingStrategy DataParallel with WorkAssignment {assignment}",
            "Set WorkAssignment to StaticGrid as well, or use StreamK.",
        )
    return Policy(f"{strategy}/{assignment}")


def parse_policy(text: str) -> Policy:
    """Read `StreamK/Hybrid`. A strategy alone has a static grid."""
    return policy_of(*text.split("/", 1))
