"""The rows of the roofline: one op at one shape, with its cost and its floor."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from rooflight.analysis.ops.messages import Message
from rooflight.analysis.ops.roofline import Bound, Floor
from rooflight.core.cost import Cost
from rooflight.core.device import Device
from rooflight.core.ops import Attention
from rooflight.costs.times import Call

# Timer noise can put a kernel a little above its roof; past this it is flagged.
ABOVE_ROOF = 1.05
# The reason of the rows that hold work from before the recording.
EARLIER_REASON = "launched before the recording began"


class Flag(Enum):
    """Why a row is above its roof."""

    CACHED = auto()
    PARTLY_CACHED = auto()
    BRIEF = auto()
    UNEXPLAINED = auto()
    FEWER_PRODUCTS = auto()


@dataclass(frozen=True)
class Row:
    """One op at one shape. `cost` and `floor` are of one call; `reason` says why one is absent."""

    name: str
    family: str
    shape: str
    kernel: str
    cost: Cost | None = None
    floor: Floor | None = None
    reason: str | None = None
    # A convolution by Winograd's algorithm or an FFT, which needs fewer FLOPs than are counted.
    saves_products: bool = False
    # What the cost lacks is a size that the model's config would give.
    lacks_size: bool = False
    # The cost follows from the model's config: for each call, or for all of them as a group.
    from_config: Literal["call", "group"] | None = None
    # What a collective sends.
    message: Message | None = None
    calls: int = 0
    launches: int = 0
    dur_ns: int = 0
    # Spent waiting for a predecessor under dependent launch, and no part of `dur_ns`.
    wait_ns: int = 0

    @property
    def efficiency(self) -> float | None:
        return self.floor.ns * self.calls / self.dur_ns if self.floor and self.dur_ns else None

    @property
    def is_paged(self) -> bool:
        return bool(self.cost and isinstance(self.cost.shape, Attention) and self.cost.shape.paged)

    @cached_property
    def call(self) -> Call:
        """What the kernel-time model needs of it."""
        cost = self.cost
        # The kernel that shows TF32 need not be the longest.
        if cost and self.floor and self.floor.peak == "matrix_tf32":
            cost = replace(cost, precision="tf32")
        return Call(cost, self.family, (self.kernel,))

    def flag(self, device: Device | None) -> Flag | None:
        efficiency = self.efficiency or 0
        if not (self.cost and self.floor and device and efficiency > ABOVE_ROOF):
            return None
        if self.saves_products:
            return Flag.FEWER_PRODUCTS
        if self.floor.bound == Bound.LATENCY:
            return Flag.BRIEF
        has_cache = self.floor.bound == Bound.MEMORY and self.cost.link == "memory"
        cache = (device.last_cache_mib or 0) * 2**20 if has_cache else 0
        if self.cost.bytes <= cache:
            return Flag.CACHED
        # The cache may hold inputs when the kernel starts, and results when it ends.
        too_many = self.cost.bytes * (1 - ABOVE_ROOF / efficiency)
        return Flag.PARTLY_CACHED if too_many <= 2 * cache else Flag.UNEXPLAINED


def _merge_key(row: Row) -> object:
    if row.cost and row.is_paged:
        # The cache grows with every step; a row for each length would bury the op.
        rated = row.floor and (row.floor.bound, row.floor.peak)
        return row.name, row.shape, row.cost.basis, row.cost.note, rated, row.reason
    return (
        row.name,
        row.family,
        row.shape,
        row.cost or row.kernel,
        row.floor,
        row.reason,
        row.message,
    )


def _together(parts: list[Row]) -> Row:
    """Where the parts cost differently, the cost and the floor are means over the calls."""
    if len(parts) == 1:
        return parts[0]
    calls = sum(part.calls for part in parts)
    row = replace(
        max(parts, key=lambda part: part.dur_ns),
        calls=calls,
        launches=sum(part.launches for part in parts),
        dur_ns=sum(part.dur_ns for part in parts),
        wait_ns=sum(part.wait_ns for part in parts),
    )

    def mean(field: str) -> Any:
        return sum(attrgetter(field)(part) * part.calls for part in parts) / calls

    if row.cost and any(part.cost != row.cost for part in parts):
        cost = replace(row.cost, flops=round(mean("cost.flops")), bytes=round(mean("cost.bytes")))
        floor = row.floor and replace(row.floor, ns=mean("floor.ns"))
        return replace(row, cost=cost, floor=floor)
    return row


def merged(kinds: list[Row]) -> tuple[list[Row], list[int]]:
    """Join rows that differ in nothing that shows, such as a stride or a learning rate."""
    numbers: dict[object, int] = {}
    group_of = [numbers.setdefault(_merge_key(row), len(numbers)) for row in kinds]
    groups: list[list[Row]] = [[] for _ in numbers]
    for group, row in zip(group_of, kinds, strict=True):
        groups[group].append(row)
    joined = list(map(_together, groups))
    ranked = np.argsort([-row.dur_ns for row in joined], kind="stable")
    return [joined[group] for group in ranked], np.argsort(ranked)[group_of].tolist()
