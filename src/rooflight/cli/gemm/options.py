"""The options that describe a launch, which `gemm plan` and `gemm kernel` share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rooflight.core.errors import RooflightError

if TYPE_CHECKING:
    from rooflight._api.tools.gemm_launch import Launch


def option(metavar: str, help_text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, show_default=False)


def flag(name: str, help_text: str) -> Any:
    return typer.Option(name, help=help_text)


def one_of(name: str, value: str | None, choices: tuple[str, ...]) -> Any:
    if value is not None and value not in choices:
        raise RooflightError(f"{name} cannot be {value!r}", hint=f"Give {', '.join(choices)}.")
    return value


@dataclass(frozen=True)
class LaunchOptions:
    m: Annotated[int, typer.Argument(metavar="M", help="Rows of the output.")]
    n: Annotated[int, typer.Argument(metavar="N", help="Columns of the output.")]
    k: Annotated[int, typer.Argument(metavar="K", help="Length of the sum.")]
    device: Annotated[str, option("NAME|FILE", "One of `rooflight devices`, or a device file.")]
    tile: Annotated[str | None, option("MxNxDEPTH", "Such as 256x256x64; else chosen.")] = None
    kernel: Annotated[str | None, option("NAME", "Take the tile from a kernel's name.")] = None
    library: Annotated[str | None, option("FILE", "Pick the solution from a logic file.")] = None
    solution: Annotated[int | None, option("N", "Take this position in the logic file.")] = None
    batch: Annotated[int, option("N", "The number of products; else 1.")] = 1
    policy: Annotated[
        str | None, option("POLICY", "Only this one, such as StreamK/StaticGrid.", "--policy")
    ] = None
    reduction: Annotated[
        str | None, option("tree|parallel|atomic", "Overrule how split tiles are added up.")
    ] = None
    split_k: Annotated[int | None, option("N", "GlobalSplitU of the policy None.")] = None
    occupancy: Annotated[int | None, option("N", "Workgroups that fit on a compute unit.")] = None
    args_version: Annotated[
        int | None, option("0|1", "DataParallel's layout: six words or two.")
    ] = None
    grid: Annotated[int | None, option("N", "A fixed grid for the persistent policies.")] = None
    grid_mode: Annotated[
        str | None, option("0-6|paper", "The rule that sizes a static grid; else 6.")
    ] = None
    refine_grid: Annotated[
        bool, flag("--refine-grid", "Apply mode 6's later addition for nearly full waves.")
    ] = False
    grid_multiplier: Annotated[int | None, option("N", "Workgroups per unit in mode 0.")] = None
    max_cus: Annotated[int | None, option("N", "Use at most this many compute units.")] = None
    cu_budget: Annotated[int | None, option("N", "The caller's budget of compute units.")] = None
    full_tiles: Annotated[
        int | None, option("N", "Whole tiles per workgroup that join the split; else 1.")
    ] = None
    split_tiles: Annotated[int | None, option("N", "Tiles that a queue splits in two.")] = None
    hybrid: Annotated[
        str | None, option("POLICY", "HybridAssignmentPolicy: Default, DynamicWorkQueue or Auto.")
    ] = None
    workspace: Annotated[int | None, option("BYTES", "The workspace that the caller has.")] = None
    uniform_order: Annotated[
        bool, flag("--uniform-order", "Cut every tile alike, where the grid allows it.")
    ] = False
    chiplets: Annotated[int | None, option("N", "The device's chiplets (XCDs).")] = None

    @property
    def inputs(self) -> list[str]:
        return [path for path in (self.device, self.library) if path]

    def described(self) -> "Launch":
        from rooflight._api.tools.gemm_launch import Launch

        reduction = one_of("--reduction", self.reduction, ("tree", "parallel", "atomic"))
        mode = one_of("--grid-mode", self.grid_mode, (*"0123456", "paper"))
        settings = {
            "fixed_grid": self.grid,
            "grid_mode": int(mode) if mode and mode.isdigit() else mode,
            "refine_grid": self.refine_grid,
            "grid_multiplier": self.grid_multiplier,
            "max_cus": self.max_cus,
            "cu_budget": self.cu_budget,
            "full_tiles": self.full_tiles,
            "split_tiles": self.split_tiles,
            "hybrid": one_of("--hybrid", self.hybrid, ("Default", "DynamicWorkQueue", "Auto")),
            "workspace_limit": self.workspace,
            "uniform_order": self.uniform_order,
            "reduction": None if reduction == "atomic" else reduction,
        }
        changes = {
            "split_k": self.split_k,
            "occupancy": self.occupancy,
            "args_version": self.args_version,
            "atomic": reduction and reduction == "atomic",
        }
        return Launch(
            sizes=(self.m, self.n, self.k, self.batch),
            device=self.device,
            chiplets=self.chiplets,
            tile=self.tile,
            kernel=self.kernel,
            library=self.library,
            solution=self.solution,
            policy=self.policy,
            settings=settings,
            kernel_changes=changes,
        )


def takes_launch_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `LaunchOptions` in place of the command's first parameter."""
    shared = inspect.signature(LaunchOptions).parameters
    own = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in list(inspect.signature(command).parameters.values())[1:]
    ]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(LaunchOptions(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*shared.values(), *own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
