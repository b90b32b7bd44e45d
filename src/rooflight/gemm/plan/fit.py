"""What a GPU's compute unit holds, and whether a tile fits in it."""

from dataclasses import dataclass
from typing import NamedTuple

from rooflight.core.errors import RooflightError
from rooflight.core.text import counted
from rooflight.gemm.plan.values import Machine, Problem, Tile

# The most shared memory (on AMD, LDS) that one workgroup can have.
SHARED_BYTES = {
    arch: 1024 * kib
    for kib, archs in (
        (48, "sm_60 sm_61"),
        (64, "sm_75 gfx908 gfx90a gfx942 gfx1100 gfx1151 gfx1201"),
        (96, "sm_70"),
        (99, "sm_86 sm_89 sm_120"),
        (160, "gfx950"),
        (163, "sm_80"),
        (227, "sm_90 sm_100 sm_103"),
        (320, "gfx1250"),
    )
    for arch in archs.split()
}
# No compute unit has more registers than this, which is all that one of AMD's has.
_REGISTER_BYTES = 512 * 1024
# The least shared memory of the targets that can be compiled for, for one step of A and B.
_STEP_BYTES = 2**16
_WITHOUT_TILE = "Leave out --tile, --kernel and --library to have a tile chosen."


@dataclass(frozen=True, slots=True)
class Demands:
    """What a generated kernel is wanted for. None leaves a choice open."""

    element_bytes: int = 2
    transposes: str = "NN"
    # Architectures that it must fit, besides the device's.
    targets: tuple[str, ...] = ()
    warps: int | None = None
    stages: int | None = None

    def archs(self, machine: Machine) -> list[str]:
        return [arch for arch in (machine.arch, *self.targets) if arch in SHARED_BYTES]

    def wide_loads(self, problem: Problem) -> bool:
        """Whether each row of the dense A and B starts on a multiple of 16 bytes."""
        a_row = problem.k if self.transposes[0] == "N" else problem.m
        b_row = problem.n if self.transposes[1] == "N" else problem.k
        return all(row * self.element_bytes % 16 == 0 for row in (a_row, b_row))


class Build(NamedTuple):
    """A tile, and Triton's options for it."""

    tile: Tile
    warps: int
    stages: int


def padded(side: int) -> int:
    """Triton's blocks are powers of two, and its matrix product needs 16 on each side."""
    return max(16, 1 << (side - 1).bit_length())


def block_of(tile: Tile, element_bytes: int) -> Tile:
    m, n, depth = padded(tile.m), padded(tile.n), padded(tile.depth)
    while depth > 16 and (m + n) * depth * element_bytes > _STEP_BYTES:
        depth //= 2
    return Tile(m, n, depth)


def least_shared_bytes(block: Tile, element_bytes: int, stages: int, arch: str) -> int:
    """The buffers of Triton's pipeline. It may need more; only compiling tells.

    One stage waits in registers, except where the matrix units read shared memory themselves.
    """
    direct = arch in ("sm_90", "sm_100", "sm_103") and block.m >= 64
    buffers = stages if direct and element_bytes == 2 else max(1, stages - 1)
    rows = buffers * (block.m + block.n)
    if direct and element_bytes == 4 and stages > 1:
        rows += 2 * block.n  # B once more, split into its two TF32 terms
    return rows * block.depth * element_bytes


def generated_misfit(
    tile: Tile, problem: Problem, machine: Machine, demands: Demands
) -> RooflightError | None:
    """Why Triton cannot build a kernel of this tile, where that is certain."""
    block = block_of(tile, demands.element_bytes)
    if (sums := 4 * block.m * block.n) >= _REGISTER_BYTES:
        return RooflightError(
            f"the tile {tile} does not fit {machine.name} in a Triton kernel: it needs a "
            f"{block.m}x{block.n} block, whose sums take {sums:,} bytes, more than a compute unit "
            "can spare in registers or shared memory",
            hint=f"Use a tile of at most 256x256. {_WITHOUT_TILE}",
        )
    # Triton does not pipeline narrow loads.
    stages = (demands.stages or 2) if demands.wide_loads(problem) else 1
    for arch in demands.archs(machine):
        needed = least_shared_bytes(block, demands.element_bytes, stages, arch)
        if needed > SHARED_BYTES[arch]:
            return RooflightError(
                f"the tile {tile} does not fit {arch} in a Triton kernel: it needs {needed:,} "
                f"bytes of shared memory in {counted(stages, 'stage')}, and there are "
                f"{SHARED_BYTES[arch]:,}",
                hint=f"Use fewer --stages or a smaller tile. {_WITHOUT_TILE}",
            )
    return None


def check_any_kernel_fits(tile: Tile, machine: Machine) -> None:
    """Refuse only a tile that not even a library's assembly could have.

    That pads nothing, and may keep one operand out of shared memory and the other in four bits.
    """
    if machine.arch not in SHARED_BYTES:
        return
    hint = "Use a smaller tile, or leave out --tile to have one chosen."
    if (sums := 4 * tile.m * tile.n) >= _REGISTER_BYTES:
        raise RooflightError(
            f"the tile {tile} does not fit {machine.name}: its sums take {sums:,} bytes, and no "
            "compute unit has registers to spare for that",
            hint=hint,
        )
    if (needed := min(tile.m, tile.n) * tile.depth // 2) > SHARED_BYTES[machine.arch]:
        raise RooflightError(
            f"the tile {tile} does not fit {machine.name}: even in four bits, one operand takes "
            f"{needed:,} bytes of shared memory, and there are {SHARED_BYTES[machine.arch]:,}",
            hint=hint,
        )
