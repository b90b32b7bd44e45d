"""`rooflight gemm`: TensileLite's files, launch plans and generated kernels."""

from typing import Annotated

import typer

from rooflight.cli import console
from rooflight.cli.gemm import files
from rooflight.cli.gemm.options import LaunchOptions, flag, option, takes_launch_options
from rooflight.core.files import check_outputs

app = console.command_group("GEMM execution policies: library files, launch plans and kernels.")

app.command()(files.show)
app.command()(files.normalize)
app.command("set")(files.set_parameters)
app.command()(files.merge)


@app.command()
@takes_launch_options
def plan(
    launch: LaunchOptions,
    library_tile: Annotated[
        bool, flag("--library-tile", "--tile is a library's, and need not fit a Triton kernel.")
    ] = False,
    html: Annotated[str | None, option("FILE", "Also draw the plans on a page.")] = None,
    json_path: console.JsonOption = None,
) -> None:
    """Model the launch of each policy, best first.

    Give one of --tile, --kernel and --library, or none to have a tile chosen. With the last two,
    M and N are the library's: for PyTorch's [m, k] @ [k, n], M is n and N is m.
    """
    from rooflight._api.tools.gemm_launch import plan_launches

    check_outputs([html, json_path], launch.inputs)
    outcome = plan_launches(launch.described(), html, library_tile=library_tile)
    console.deliver_outcome(outcome, json_path)


@app.command()
@takes_launch_options
def kernel(
    launch: LaunchOptions,
    context: typer.Context,
    output: Annotated[str | None, option("FILE", "The module to write.", "--output", "-o")] = None,
    dtype: Annotated[str, option("fp16|bf16|fp32", "Of all matrices; else fp16.")] = "fp16",
    transpose: Annotated[
        str, option("NN|NT|TN|TT", "Which of A and B the checks store transposed.")
    ] = "NN",
    stealing: Annotated[bool, flag("--stealing", "Also draw from the next queue.")] = False,
    warps: Annotated[int | None, option("N", "Triton's num_warps; else by the tile.")] = None,
    stages: Annotated[
        int, option("N", "Triton's num_stages; else 2, or chosen with the tile.")
    ] = 2,
    target: Annotated[
        list[str] | None, option("ARCH", "Compile for gfx942, sm_90, ... or all. Needs no GPU.")
    ] = None,
    verify: Annotated[bool, flag("--verify", "Compare with a float64 product.")] = False,
    alpha: Annotated[float, option("X", "The alpha that --verify uses; else 1.5.")] = 1.5,
    beta: Annotated[float, option("X", "The beta that --verify uses; else -0.5.")] = -0.5,
    bench: Annotated[bool, flag("--bench", "Time it beside torch.matmul, on a GPU.")] = False,
    time_limit: Annotated[float, option("SECONDS", "For each check; else 300.")] = 300,
    json_path: console.JsonOption = None,
) -> None:
    """Write a standalone Triton GEMM for a plan.

    Without --policy it is the best one. Without -o or a check, the module is printed.
    """
    from rooflight._api.tools.gemm_launch import Checks, KernelOptions, write_kernel

    check_outputs([output, json_path], launch.inputs)
    stages_given = getattr(context.get_parameter_source("stages"), "name", "") != "DEFAULT"
    outcome = write_kernel(
        launch.described(),
        KernelOptions(dtype.lower(), transpose.upper(), warps, stages if stages_given else None),
        Checks(target or (), verify, bench, alpha, beta, time_limit),
        output,
        stealing=stealing,
    )
    console.deliver_outcome(outcome, json_path)
    if not outcome.document["passed"]:
        raise typer.Exit(1)
