"""Choosing a generated kernel's tile, warps and stages."""

from collections.abc import Iterator
from dataclasses import replace

from rooflight.core.assumptions import GEMM_LOAD_IN_PRODUCTS, GEMM_TILE_OVERHEAD_IN_K
from rooflight.core.errors import RooflightError
from rooflight.gemm.plan.fit import SHARED_BYTES, Build, Demands, least_shared_bytes, padded
from rooflight.gemm.plan.launch import NoLaunchError
from rooflight.gemm.plan.ranking import Plan, Request
from rooflight.gemm.plan.values import Launch, Tile, cdiv
from rooflight.gemm.policy import Policy

# Largest first. Wide comes before tall, since Hopper's instruction is 64 rows by up to 256 columns.
_SIDES = (
    *((128, 256), (256, 128), (128, 128), (64, 128), (128, 64), (64, 64)),
    *((32, 128), (32, 64), (64, 32), (16, 128), (16, 64), (64, 16), (32, 32), (16, 32)),
)
# An architecture that is not known is taken to have as little shared memory as any.
_UNKNOWN_ARCH = "sm_60"


def with_chosen_tile(request: Request, policy: Policy | None, demands: Demands) -> Request:
    """Of the tiles that fit without spills, the one whose best launch is modelled fastest."""
    archs = demands.archs(request.machine) or [_UNKNOWN_ARCH]
    times: dict[Build, float] = {}
    refusal = RooflightError(
        "no tile fits with these --warps and --stages", hint="Leave them out, or give --tile."
    )
    for tile in _tiles(request, demands):
        try:
            plan = request.with_kernel(tile=tile).ranked(policy)[0][0]
        except NoLaunchError as error:
            refusal = error
            continue
        warps = demands.warps or usual_warps(tile)
        stages = demands.stages or _stages(tile, plan.launch, demands, archs)
        build = Build(tile, warps, stages)
        if all(_fits(build, plan.launch, request, demands, arch) for arch in archs):
            times[build] = _modelled_time(tile, plan)
    if not times:
        raise refusal
    tile, warps, stages = min(times, key=times.__getitem__)
    note = (
        f"the tile was chosen for a Triton kernel with {8 * demands.element_bytes}-bit inputs, "
        f"{warps} warps and {stages} stages"
    )
    if demands.targets:
        note += f", to fit {', '.join(dict.fromkeys(archs))}"
    source = replace(request.source, notes=(*request.source.notes, note), chosen=(warps, stages))
    return replace(request, source=source).with_kernel(tile=tile)


def usual_warps(block: Tile) -> int:
    return 8 if block.m * block.n >= 128 * 128 else 4


def _tiles(request: Request, demands: Demands) -> Iterator[Tile]:
    """A step reads 128 bytes of each row, or twice that where a small tile would wait for memory.

    Narrow loads take a register for each element and for its address, so their steps are short.
    """
    for m, n in _SIDES:
        depth = (256 if m + n <= 96 else 128) // demands.element_bytes
        if not demands.wide_loads(request.problem):
            depth = 32
        yield Tile(m, n, min(depth, padded(request.problem.k)))


def _stages(tile: Tile, launch: Launch, demands: Demands, archs: list[str]) -> int:
    """On AMD further stages take registers. On NVIDIA they are copies in flight."""
    if any(arch.startswith("gfx") for arch in archs):
        return 2

    def most(workgroups: int) -> int:
        fitting = (
            stages
            for stages in (4, 3)
            if all(
                workgroups * least_shared_bytes(tile, demands.element_bytes, stages, arch)
                < SHARED_BYTES[arch]
                for arch in archs
            )
        )
        return next(fitting, 2)

    # With two workgroups on a unit, one multiplies while the other starts or stores.
    return most(2) if launch.grid > launch.units and most(2) > 2 else most(1)


def _fits(build: Build, launch: Launch, request: Request, demands: Demands, arch: str) -> bool:
    tile, warps, stages = build
    if least_shared_bytes(tile, demands.element_bytes, stages, arch) >= SHARED_BYTES[arch]:
        return False
    lanes = 64 if arch.startswith("gfx9") else 32
    return tile.m * tile.n <= warps * lanes * _most_sums(tile, launch, request, demands, arch)


def _most_sums(tile: Tile, launch: Launch, request: Request, demands: Demands, arch: str) -> int:
    """How many of a tile's sums a thread can hold without spills, as found by compiling.

    benchmarks/kernel_tiles.py checks these limits.
    """
    problem, policy = request.problem, launch.policy
    wide = demands.wide_loads(problem) and problem.n * demands.element_bytes % 16 == 0
    if not wide or demands.element_bytes == 4:
        return 32
    if arch.startswith("gfx9"):
        return 32 if policy.has_queue else 64
    if arch == "sm_90" and not policy.has_queue and (tile.n > tile.m or not policy.stream_k):
        return 128
    return 64


def _modelled_time(tile: Tile, plan: Plan) -> float:
    """In multiply-adds on the busiest unit."""
    tiles_each = cdiv(plan.launch.tiles, plan.launch.units)
    length = plan.estimate.cost * tile.depth + tiles_each * GEMM_TILE_OVERHEAD_IN_K
    return length * (tile.m * tile.n + GEMM_LOAD_IN_PRODUCTS * (tile.m + tile.n))
