"""Planning a GEMM's launch under each execution policy."""

from typing import Any

from rooflight.core.device import Device
from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath
from rooflight.devices import load_device
from rooflight.gemm.plan import sources
from rooflight.gemm.plan.fit import Demands, check_any_kernel_fits
from rooflight.gemm.plan.ranking import Request, plan_document
from rooflight.gemm.plan.tiling import with_chosen_tile
from rooflight.gemm.plan.values import Kernel, Machine, Problem, Settings, Source, Tile
from rooflight.gemm.policy import parse_policy

__all__ = ["plan_gemm"]


def plan_gemm(
    m: int,
    n: int,
    k: int,
    *,
    device: Device | StrPath,
    tile: str | None = None,
    kernel: str | None = None,
    library: StrPath | None = None,
    batch: int = 1,
    policy: str | None = None,
) -> dict[str, Any]:
    """The modelled launch of each policy, best first: the JSON of `rooflight gemm plan`.

    Give one of `tile` (such as "256x256x64"), `kernel` (a kernel's name) and `library` (a logic
    file), or none to have a tile chosen. `tile` may be a library's, as with `--library-tile`. The
    host's settings are its defaults; the environment is not read.
    """
    machine = Machine.of(device if isinstance(device, Device) else load_device(device))
    only = None if policy is None else parse_policy(policy)
    request = launch_request(Problem(m, n, k, batch), machine, Settings(), tile, kernel, library)
    if tile is None and kernel is None and library is None:
        request = with_chosen_tile(request, only, Demands())
    return dict(plan_document(request, only))


def launch_request(
    problem: Problem,
    machine: Machine,
    settings: Settings,
    tile: str | None,
    kernel: str | None,
    library: StrPath | None,
    solution: int | None = None,
) -> Request:
    if solution is not None and library is None:
        raise RooflightError("--solution is a position in a logic file", hint="Add --library FILE.")
    if kernel is None and library is None:
        # Without a tile, the smallest stands in until the caller has one chosen.
        source = Source(Kernel(Tile(16, 16, 16) if tile is None else Tile.parse(tile)))
        check_any_kernel_fits(source.kernel.tile, machine)
    elif kernel is not None and tile is None and library is None:
        source = sources.from_name(kernel)
    elif library is not None and tile is None and kernel is None:
        source = sources.from_library(library, solution, problem, machine, settings)
    else:
        raise RooflightError(
            "say which kernel to plan, in one way",
            hint="Give at most one of --tile 256x256x64, --kernel NAME and --library FILE.",
        )
    return Request(problem, source, machine, settings)
