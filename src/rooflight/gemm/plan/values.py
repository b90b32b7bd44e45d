"""The inputs of a launch, and the launch."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rooflight.core.device import Device
from rooflight.core.errors import RooflightError
from rooflight.gemm.policy import Policy, quoted

Reduction = Literal["none", "tree", "parallel", "atomic"]

MAX_SIDE = 2**31 - 1
MAX_TILE_SIDE = 4096
MAX_UNITS = 4096
MAX_GRID = 65536


def cdiv(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def check_range(name: str, value: object, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise RooflightError(
            f"{name} is {quoted(value)}", hint=f"Give an integer from {low:,} to {high:,}."
        )


@dataclass(frozen=True, slots=True)
class Problem:
    m: int
    n: int
    k: int
    batch: int = 1

    def __post_init__(self) -> None:
        for name, side, low in (("M", self.m, 1), ("N", self.n, 1), ("K", self.k, 0)):
            check_range(name, side, low, MAX_SIDE)
        check_range("the batch", self.batch, 1, MAX_SIDE)


@dataclass(frozen=True, slots=True)
class Tile:
    """The output tile, and the part of K that one iteration covers (DepthU)."""

    m: int
    n: int
    depth: int

    def __post_init__(self) -> None:
        for name, side in (("M", self.m), ("N", self.n), ("depth", self.depth)):
            check_range(f"the tile's {name}", side, 1, MAX_TILE_SIDE)

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.depth}"

    @classmethod
    def parse(cls, text: str) -> "Tile":
        if found := re.fullmatch(r"(?:mt)?(\d{1,9})x(\d{1,9})x(\d{1,9})", text.strip().lower()):
            return cls(*map(int, found.groups()))
        raise RooflightError(
            f"cannot read the tile {quoted(text)}", hint="Write MxNxDepthU, such as 256x256x64."
        )

    def count(self, problem: Problem) -> int:
        return cdiv(problem.m, self.m) * cdiv(problem.n, self.n) * problem.batch

    def iterations(self, problem: Problem) -> int:
        return max(1, cdiv(problem.k, self.depth))


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    units: int
    arch: str | None = None
    chiplets: int = 1

    def __post_init__(self) -> None:
        check_range("the number of compute units", self.units, 1, MAX_UNITS)
        check_range("the number of chiplets", self.chiplets, 1, 32)

    @classmethod
    def of(cls, device: Device, chiplets: int | None = None) -> "Machine":
        if not (units := device.compute_units):
            raise RooflightError(
                f"the description of {device.name} has no number of compute units",
                hint="Add compute_units to the device file, or pick one from `rooflight devices`.",
            )
        # An MI300 chiplet has 38 units, or 20 or 16 in the cut-down parts; an MI350's has 32.
        sizes = {"gfx942": (38, 20, 16), "gfx950": (32,)}.get(device.arch or "", ())
        known = next((units // size for size in sizes if units % size == 0), 1)
        return cls(device.name, units, device.arch, known if chiplets is None else chiplets)


@dataclass(frozen=True, slots=True)
class Kernel:
    """What the host knows about a kernel, apart from its policy."""

    tile: Tile
    threads: int = 256
    occupancy: int = 1
    # GlobalSplitU. Only the ordinary policy has it.
    split_k: int = 1
    atomic: bool = False
    stealing: bool = False
    partial_element_bytes: int = 4
    args_version: int = 0
    handwritten: bool = False
    # What each side of an ordinary launch's grid counts.
    grid_form: tuple[str, ...] = ("TilesXYBatchGSU", "One", "One")
    can_share_per_tile: bool = True

    def __post_init__(self) -> None:
        check_range("the number of threads", self.threads, 1, 2**16)
        check_range("the occupancy", self.occupancy, 1, 64)
        check_range("GlobalSplitU", self.split_k, 1, 1024)
        check_range("PersistentLoopArgsVersion", self.args_version, 0, 1)
        check_range("the workspace size per element", self.partial_element_bytes, 1, 64)

    @property
    def partial_bytes(self) -> int:
        return self.tile.m * self.tile.n * self.partial_element_bytes


@dataclass(frozen=True, slots=True)
class Source:
    kernel: Kernel
    # The policy that the kernel has now, where that is known.
    policy: Policy | None = None
    name: str | None = None
    position: int | None = None
    notes: tuple[str, ...] = ()
    # Triton's warps and stages, where the tile was chosen and not given.
    chosen: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class Settings:
    """The host's run-time settings. Zero turns one off, as in the environment."""

    fixed_grid: int = 0
    grid_mode: int | Literal["paper"] = 6
    # Mode 6's later addition, which returns to a workgroup per tile when the waves are full.
    refine_grid: bool = False
    max_cus: int = 0
    grid_multiplier: int = 0
    cu_budget: int = 0
    full_tiles: int = 1
    # How many tiles a queue launch splits in two.
    split_tiles: int = 0
    hybrid: Literal["Default", "DynamicWorkQueue", "Auto"] = "Default"
    force_queue: bool | None = None
    workspace_limit: int | None = None
    uniform_order: bool = False
    # Overrules the host's choice for a static Stream-K launch.
    reduction: Literal["tree", "parallel"] | None = None

    def __post_init__(self) -> None:
        if self.grid_mode != "paper":
            check_range("the grid mode", self.grid_mode, 0, 6)
        check_range("the fixed grid", self.fixed_grid, 0, MAX_GRID)
        check_range("the limit of compute units", self.max_cus, 0, MAX_GRID)
        check_range("the budget of compute units", self.cu_budget, 0, MAX_GRID)
        check_range("the grid multiplier", self.grid_multiplier, 0, 64)
        check_range("the number of full tiles", self.full_tiles, 0, 16)
        check_range("the number of split tiles", self.split_tiles, 0, MAX_GRID)
        check_range("the workspace limit", self.workspace_limit or 0, 0, 2**63)


class Words(NamedTuple):
    """The scheduling words, and what the kernel's source calls each."""

    names: tuple[str, ...] = ()
    values: tuple[int, ...] = ()

    def get(self, name: str) -> int:
        return self.values[self.names.index(name)]


@dataclass(frozen=True, slots=True)
class Launch:
    policy: Policy
    tiles: int
    iters_per_tile: int
    # Compute units that the launch may use.
    units: int
    grid_dims: tuple[int, ...]
    reduction: Reduction
    words: Words = Words()  # noqa: RUF009
    # The number of queues, or 0 on a static grid.
    queues: int = 0
    workspace_bytes: int = 0
    flag_bytes: int = 0
    notes: tuple[str, ...] = ()

    @property
    def grid(self) -> int:
        x, y, z = self.grid_dims
        return x * y * z
