"""The text of a standalone Triton module for one planned launch."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from rooflight.core.errors import RooflightError
from rooflight.gemm.plan.fit import Build, block_of
from rooflight.gemm.plan.ranking import Request
from rooflight.gemm.plan.tiling import usual_warps
from rooflight.gemm.plan.values import Launch, Machine, Problem, Tile, check_range
from rooflight.gemm.policy import Policy, quoted

DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}
TRANSPOSES = ("NN", "NT", "TN", "TT")

# A 16-byte load for each thread of eight warps.
_STRIP_ELEMENTS = 1024


@dataclass(frozen=True, slots=True)
class KernelOptions:
    dtype: str = "fp16"
    # How A and B are stored: N is row-major, T is column-major.
    transposes: str = "NN"
    warps: int | None = None
    stages: int | None = None

    def __post_init__(self) -> None:
        for name, value, known in (
            ("type", self.dtype, tuple(DTYPES)),
            ("transposition", self.transposes, TRANSPOSES),
            ("number of warps", self.warps or 4, (1, 2, 4, 8, 16)),
        ):
            if value not in known:
                raise RooflightError(
                    f"no kernel for the {name} {quoted(value)}",
                    hint=f"Give one of {', '.join(map(str, known))}.",
                )
        if self.stages is not None:
            check_range("the number of stages", self.stages, 1, 8)

    @property
    def element_bytes(self) -> int:
        return 4 if self.dtype == "fp32" else 2


def build_of(request: Request, options: KernelOptions) -> Build:
    tile = request.source.kernel.tile
    warps, stages = request.source.chosen or (usual_warps(block_of(tile, 2)), 2)
    return Build(tile, options.warps or warps, options.stages or stages)


def launch_fields(problem: Problem, launch: Launch, tile: Tile) -> dict[str, Any]:
    """The fields of the generated module's `Launch`."""
    if launch.tiles * launch.iters_per_tile >= 2**31:
        raise RooflightError(
            "the kernel counts iterations in 31 bits, and this GEMM has more",
            hint="Use a larger tile, or split the GEMM.",
        )
    return {
        "shape": (problem.batch, problem.m, problem.n, problem.k),
        "grid": launch.grid,
        "words": launch.words.values,
        "workspace": launch.workspace_bytes // (4 * tile.m * tile.n),
        "flags": launch.flag_bytes // 4,
    }


def _panels(block: Tile) -> int:
    """Panels of 8,192 sums, at most four, and none narrower than a cache line of output."""
    return max(1, min(4, block.m * block.n // 8192, block.n // 64))


def _band(tile: Tile, machine: Machine) -> int:
    """The tiles that run at once behind one cache read least if they cover a square."""
    rows = math.sqrt(machine.units / machine.chiplets * tile.n / tile.m)
    return 1 << max(0, round(math.log2(rows)))


def render(request: Request, launch: Launch, options: KernelOptions) -> str:
    """Only numbers and our own words reach the text: no name from a user's file does."""
    kernel, policy = request.source.kernel, launch.policy
    block = block_of(kernel.tile, options.element_bytes)
    build = build_of(request, options)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    hybrid = policy is Policy.STREAM_K_HYBRID
    words = launch.words.names
    return environment.get_template("module.py.jinja").render(
        policy=policy,
        ordinary=policy is Policy.ORDINARY,
        whole_tiles=policy is Policy.DATA_PARALLEL,
        hybrid=hybrid,
        static=hybrid or policy is Policy.STREAM_K,
        queue=policy.has_queue,
        chiplets=request.machine.chiplets,
        panels=_panels(block),
        band=_band(kernel.tile, request.machine),
        strip=max(1, min(block.m, _STRIP_ELEMENTS // block.n)),
        stealing=kernel.stealing,
        reduction=launch.reduction,
        tile=kernel.tile,
        block=block,
        dtype=DTYPES[options.dtype],
        transposes=options.transposes,
        warps=build.warps,
        # A unit has 255 registers a thread for eight warps. Ordinary launches want two workgroups.
        all_registers=build.warps * (kernel.occupancy if policy.persistent else 2) <= 8,
        stages=build.stages,
        units=request.machine.units,
        word_names=words,
        parameters=[f"word{at}" for at in range(6)] if hybrid else words,
        launch=launch_fields(request.problem, launch, kernel.tile),
    )
