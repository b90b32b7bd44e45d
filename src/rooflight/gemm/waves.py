"""A GEMM seen in a trace: how its tiles fill the compute units, checked against its grid."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

from rooflight.core.errors import RooflightError
from rooflight.core.ops import Gemm
from rooflight.gemm.kernel_names import ASSUMED_DEPTH, KernelName
from rooflight.gemm.plan.launch import NoLaunchError, plan_launch
from rooflight.gemm.plan.ranking import Plan, Request
from rooflight.gemm.plan.values import Kernel, Machine, Problem, Settings, Source, Tile, cdiv
from rooflight.gemm.policy import Policy

# What the recorded grid is, given the tiles that the kernel's name and the op's shape imply.
GridCheck = Literal["tiles", "split-k", "padded", "persistent", "mismatch", "not recorded"]
_LIKELIER = {"tiles": 0, "mismatch": 2}
_USUAL_SETTINGS = Settings()


@dataclass(frozen=True)
class Waves:
    # In PyTorch's terms, so the tile's sides are usually those of the kernel's name, swapped.
    request: Request
    grid_check: GridCheck
    # How it ran; None where neither the name nor the grid tells.
    policy: Policy | None

    @functools.cached_property
    def tiles(self) -> int:
        return self.request.source.kernel.tile.count(self.request.problem)

    @property
    def work_items(self) -> int:
        return self.tiles * self.request.source.kernel.split_k

    @property
    def units(self) -> int:
        return self.request.settings.max_cus or self.request.machine.units

    @property
    def count(self) -> int:
        return cdiv(self.work_items, self.units)

    @property
    def idle_in_last_wave(self) -> int:
        return self.count * self.units - self.work_items

    @functools.cached_property
    def utilisation(self) -> float | None:
        """None unless workgroups take whole items; Stream-K has no waves."""
        if self.policy is None or self.policy.stream_k:
            return None
        return self.work_items / (self.count * self.units)


def observe(gemm: Gemm, name: KernelName, workgroups: int | None, machine: Machine) -> Waves | None:
    """None for a helper kernel, or a shape that is empty or absurd."""
    if name.tile_m is None or name.tile_n is None:
        return None
    try:
        problem = Problem(gemm.m, gemm.n, gemm.k, gemm.batch)
        usual, swapped = _tiles(name.tile_n, name.tile_m, name.depth or ASSUMED_DEPTH)
    except RooflightError:
        return None

    def checked(tile: Tile) -> GridCheck:
        return _check(
            name, tile.count(problem), tile.iterations(problem), workgroups, machine.units
        )

    # PyTorch passes a row-major product as its transpose, but one with a single column, or with
    # a column-major output, as it is. Only the grid can tell that it did.
    tile, check = usual, checked(usual)
    if check != "tiles" and _LIKELIER.get(other := checked(swapped), 1) < _LIKELIER.get(check, 1):
        tile, check = swapped, other
    kernel, tiles, settings = Kernel(tile), tile.count(problem), _USUAL_SETTINGS
    policy = name.policy
    if check == "mismatch" or name.maybe_persistent or name.handwritten:
        policy = None
    elif check == "not recorded":
        # Names leave the K split out, and it is GEMMs of few tiles that have one.
        policy = policy if tiles >= machine.units or policy is not Policy.ORDINARY else None
    elif workgroups and check == "persistent":
        policy = policy or Policy.DATA_PARALLEL
        if workgroups < min(tiles, machine.units):
            settings = Settings(max_cus=workgroups)
    elif workgroups:
        policy, kernel = Policy.ORDINARY, Kernel(tile, split_k=workgroups // tiles)
    return Waves(Request(problem, Source(kernel, policy), machine, settings), check, policy)


@functools.lru_cache(maxsize=1024)
def _tiles(m: int, n: int, depth: int) -> tuple[Tile, Tile]:
    return Tile(m, n, depth), Tile(n, m, depth)


def _check(
    name: KernelName, tiles: int, iterations: int, workgroups: int | None, units: int
) -> GridCheck:
    if not workgroups or workgroups < 0:
        return "not recorded"
    if name.maybe_persistent or (name.policy and name.policy.persistent):
        return "persistent"
    parts, over = divmod(workgroups, tiles)
    if not over and parts == 1:
        return "tiles"
    if not over and parts <= min(iterations, 1024):
        return "split-k"
    if name.library == "tensile":
        return "mismatch"
    # NVIDIA's kernels round the grid up to their swizzle or cluster, or stay on the device.
    if parts == 1:
        return "padded"
    return "persistent" if parts == 0 and 0.8 * units <= workgroups <= units else "mismatch"


@functools.lru_cache(maxsize=256)
def against_stream_k(waves: Waves) -> tuple[Plan, Plan] | None:
    """The launch as it ran and static Stream-K's, or None if the host would split no tile."""
    request = waves.request
    arguments = request.problem, request.source.kernel, request.machine, request.settings
    ran = replace(request, machine=replace(request.machine, units=waves.units))
    try:
        if waves.tiles % plan_launch(Policy.STREAM_K, *arguments).grid == 0:
            return None
        return ran.plan(Policy.ORDINARY), request.plan(Policy.STREAM_K)
    except NoLaunchError:
        return None
