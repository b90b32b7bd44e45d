"""The launch that TensileLite's host makes for one kernel under one policy."""

import math
from dataclasses import replace

from rooflight.core.errors import RooflightError
from rooflight.core.text import format_bytes
from rooflight.gemm.plan import words
from rooflight.gemm.plan.grid import Work, static_grid
from rooflight.gemm.plan.values import (
    MAX_GRID,
    Kernel,
    Launch,
    Machine,
    Problem,
    Reduction,
    Settings,
    Words,
    cdiv,
)
from rooflight.gemm.policy import Policy

_MAX_FLAGS = 2048
_FLAG_BYTES = 4
_COUNTER_BYTES = 128
_COMPILED_QUEUES = {"gfx90a": 1, "gfx942": 8, "gfx950": 8}


class NoLaunchError(RooflightError):
    """The host would not launch this kernel here. Other policies may still have a launch."""


def work_of(problem: Problem, kernel: Kernel, machine: Machine, settings: Settings) -> Work:
    budgets = (settings.cu_budget, settings.max_cus if settings.grid_mode else 0)
    units = min(machine.units, *(budget or machine.units for budget in budgets))
    return Work(
        tiles=kernel.tile.count(problem),
        iterations=kernel.tile.iterations(problem),
        depth=kernel.tile.depth,
        batch=problem.batch,
        units=units,
        budgeted=any(budgets),
        occupancy=kernel.occupancy,
        partial_bytes=kernel.partial_bytes,
    )


def plan_launch(
    policy: Policy, problem: Problem, kernel: Kernel, machine: Machine, settings: Settings
) -> Launch:
    work = work_of(problem, kernel, machine, settings)
    if policy is Policy.ORDINARY:
        launch = _ordinary(problem, kernel, machine, work)
    elif policy is Policy.DATA_PARALLEL:
        launch = _whole_tiles(problem, kernel, machine, settings, work)
    else:
        launch = _stream_k(policy, problem, kernel, machine, settings, work)
    # A kernel that cuts the iterations of many tiles has to count them all.
    cut = launch.policy.stream_k and not launch.queues and launch.grid != launch.tiles
    count = work.tiles * (work.iterations if cut else 1)
    if max((count, launch.grid, *launch.words.values)) >= 2**32:
        raise NoLaunchError(
            "the launch does not fit in 32-bit counts", hint="Use a larger tile, or split the GEMM."
        )
    return launch


def _ordinary(problem: Problem, kernel: Kernel, machine: Machine, work: Work) -> Launch:
    across, down = cdiv(problem.m, kernel.tile.m), cdiv(problem.n, kernel.tile.n)
    grid = work.tiles * kernel.split_k
    sides = {
        "One": 1,
        "Batch": problem.batch,
        "TilesX": across,
        "TilesY": down,
        "TilesYGSU": down * kernel.split_k,
        "TilesXY": across * down,
        "TilesXYBatch": work.tiles,
        "TilesXYBatchGSU": grid,
    }
    dims = tuple(sides.get(side, 0) for side in kernel.grid_form)
    if math.prod(dims) != grid:
        raise NoLaunchError(
            f"the handwritten kernel's grid [{', '.join(kernel.grid_form)}] is not a workgroup for "
            "each tile, batch and K split, so only its own code says who does what",
            hint="Plan a generated kernel of the same size with --tile.",
        )
    launch = Launch(Policy.ORDINARY, work.tiles, work.iterations, machine.units, dims, "none")
    if kernel.split_k == 1:
        return launch
    if kernel.atomic:
        return replace(launch, reduction="atomic")
    return replace(launch, reduction="parallel", workspace_bytes=work.partial_bytes * grid)


def _whole_tiles(
    problem: Problem, kernel: Kernel, machine: Machine, settings: Settings, work: Work
) -> Launch:
    grid = settings.fixed_grid or static_grid(work, settings, parallel=False)
    if problem.k == 0:
        grid = work.tiles
    if grid > (most := (2**32 - 1) // kernel.threads):
        grid = min(machine.units * kernel.occupancy, most)
    idle = (f"{grid - work.tiles:,} workgroups have no tile and end at once",)
    return Launch(
        Policy.DATA_PARALLEL,
        work.tiles,
        work.iterations,
        _usable_units(machine, work, grid),
        (grid, 1, 1),
        "none",
        words.whole_tile_words(work.iterations, grid, kernel.args_version),
        notes=idle if grid > work.tiles else (),
    )


def _usable_units(machine: Machine, work: Work, grid: int) -> int:
    """A budget only sizes the grid. One that comes out larger still spreads over the device."""
    return min(machine.units, max(work.units, cdiv(grid, work.occupancy)))


def _stream_k(
    policy: Policy,
    problem: Problem,
    kernel: Kernel,
    machine: Machine,
    settings: Settings,
    work: Work,
) -> Launch:
    tiles, iterations = work.tiles, work.iterations
    queues = machine.chiplets if _takes_queue(policy, machine, settings, work) else 0
    parallel = not queues and _prefers_parallel(kernel, settings, work)
    if settings.fixed_grid:
        grid = settings.fixed_grid
    elif queues:
        grid = min(tiles, machine.units * min(kernel.occupancy, 3), settings.max_cus or tiles)
    else:
        grid = static_grid(work, settings, parallel=parallel)
    notes: list[str] = []
    if parallel and (grid // tiles < 2 or problem.k == 0):
        parallel = False
        notes.append("too few workgroups for a parallel reduction, so it uses the tree")
    if problem.k == 0:
        grid = tiles
    elif not parallel and (limited := _tree_limit(grid, kernel, machine, work, queues)) != grid:
        notes.append(f"the host's limits on counts and flags turn a grid of {grid:,} into this one")
        grid = limited

    can_split = queues and iterations > 1 and grid <= MAX_GRID
    split_tiles = min(settings.split_tiles, tiles) if can_split else 0
    slots = grid if parallel or (tiles % grid and iterations > 1) else 0
    workspace = 0 if kernel.atomic else work.partial_bytes * max(slots, 2 * split_tiles)
    if settings.workspace_limit is not None and workspace > settings.workspace_limit:
        notes.append(f"{format_bytes(workspace)} of workspace is not there, so no tile is split")
        parallel, grid, split_tiles, workspace = False, tiles, 0, 0

    reduction: Reduction = "parallel" if parallel else "atomic" if kernel.atomic else "tree"
    if kernel.atomic:
        notes.append("TensileLite has atomic Stream-K only for fp32 inputs")
    if queues:
        flags = words.QUEUE_PATH if policy is Policy.STREAM_K_HYBRID else 0
        scheduling = words.queue_words(tiles, iterations, grid, split_tiles, flags)
    else:
        scheduling = _static_words(kernel, settings, work, grid, parallel=parallel)
    flag_bytes = _FLAG_BYTES * max(grid, split_tiles) if reduction == "tree" else 0
    return Launch(
        policy,
        tiles,
        iterations,
        _usable_units(machine, work, grid),
        (grid, 1, 1),
        reduction,
        scheduling,
        queues,
        workspace,
        flag_bytes + _COUNTER_BYTES * queues,
        tuple(notes),
    )


def _takes_queue(policy: Policy, machine: Machine, settings: Settings, work: Work) -> bool:
    if not policy.has_queue:
        return False
    if machine.chiplets != (compiled := _COMPILED_QUEUES.get(machine.arch or "", machine.chiplets)):
        raise NoLaunchError(
            f"{machine.arch} queue kernels are built for {compiled} chiplets, "
            f"and {machine.name} has {machine.chiplets}",
            hint=f"Use {Policy.STREAM_K}, or correct the count with --chiplets.",
        )
    if policy is Policy.STREAM_K_QUEUE:
        return True
    if settings.force_queue is not None:
        return settings.force_queue
    if settings.hybrid == "DynamicWorkQueue":
        return True
    return (
        (settings.hybrid == "Auto" or settings.cu_budget > 0)
        and machine.arch == "gfx950"
        and work.tiles > 480
        and 0 < settings.cu_budget < machine.units
        and (work.occupancy <= 3 or work.tiles / work.units > 8.41)
    )


def _prefers_parallel(kernel: Kernel, settings: Settings, work: Work) -> bool:
    if kernel.atomic or kernel.handwritten:
        return False
    if settings.reduction:
        return settings.reduction == "parallel"
    return settings.grid_mode == 6 and work.iterations >= 64 and work.tiles <= work.units // 4


def _tree_limit(grid: int, kernel: Kernel, machine: Machine, work: Work, queues: int) -> int:
    total, most = work.tiles * work.iterations, 2**32 // kernel.threads
    if work.iterations >= 65536 or total // grid >= 65536 or total >= most:
        grid = work.tiles if work.tiles < most else machine.units * kernel.occupancy
    if work.tiles % grid and not kernel.atomic:
        return min(grid, _MAX_FLAGS - queues * _COUNTER_BYTES // _FLAG_BYTES)
    return grid


def _static_words(
    kernel: Kernel, settings: Settings, work: Work, grid: int, *, parallel: bool
) -> Words:
    tiles, iterations = work.tiles, work.iterations
    if parallel:
        return words.static_words(iterations, iterations // (grid // tiles), grid, grid // tiles)
    flags = words.PER_TILE_SHARING if settings.uniform_order and kernel.can_share_per_tile else 0
    scheduling = words.two_tile_words(tiles, iterations, grid, settings.full_tiles, flags)
    return words.with_total(scheduling, tiles * iterations) if kernel.handwritten else scheduling
