"""`rooflight gemm show`, `normalize`, `set` and `merge`."""

from pathlib import Path
from typing import Annotated

import typer

from rooflight.cli import console
from rooflight.cli.gemm.options import flag, one_of, option
from rooflight.cli.progress import showing_progress
from rooflight.core.files import check_outputs

FileArgument = Annotated[
    str,
    typer.Argument(
        metavar="FILE", help="A logic file, benchmark config, run-time library or single solution."
    ),
]
OutputOption = Annotated[
    str, option("FILE", "The file to write; .dat is MessagePack.", "--output", "-o")
]


def show(
    path: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A TensileLite file, or a folder to search for them."),
    ],
    every: Annotated[bool, flag("--all", "List every solution or file.")] = False,
    trace: Annotated[
        str | None, option("FILE", "Also list this trace's GEMMs that have no exact entry.")
    ] = None,
    json_path: console.JsonOption = None,
) -> None:
    """Count the solutions of a file or a folder by policy."""
    from rooflight._api.tools.gemm_files import show_library

    check_outputs([json_path], [path, trace])
    shown = show_library(path, every=every)
    if trace is not None:
        from rooflight._api.tools.gemm_trace import with_trace

        with showing_progress("reading") as progress:
            shown = with_trace(shown, trace, every=every, progress=progress)
    console.deliver_outcome(shown, json_path)


def normalize(
    path: FileArgument,
    output: OutputOption,
    spelling: Annotated[
        str, option("current|legacy", "With legacy, the keys and list form of TensileLite 4.33.")
    ] = "current",
    json_path: console.JsonOption = None,
) -> None:
    """Rewrite a file in one spelling, and say which TensileLite it needs."""
    from rooflight._api.tools.gemm_files import normalize_library

    legacy = one_of("--spelling", spelling, ("current", "legacy")) == "legacy"
    check_outputs([output, json_path], [path])
    console.deliver_outcome(normalize_library(path, output, legacy=legacy), json_path)


def set_parameters(
    path: FileArgument,
    output: OutputOption,
    settings: Annotated[
        list[str], option("NAME=V1[,V2...]", "A parameter to set; may be repeated.", "--set")
    ],
    where: Annotated[
        list[str] | None, option("NAME=V1[,V2...]", "Only solutions with one of these values.")
    ] = None,
    skip_validation: Annotated[
        bool, flag("--skip-validation", "Accept names and values that are not known here.")
    ] = False,
    json_path: console.JsonOption = None,
) -> None:
    """Set parameters in every size group, or in chosen solutions."""
    from rooflight._api.tools.gemm_files import rewrite_library

    check_outputs([output, json_path], [path])
    outcome = rewrite_library(path, output, settings, where or [], validate=not skip_validation)
    console.deliver_outcome(outcome, json_path)


def merge(
    base: Annotated[str, typer.Argument(help="The file or folder that is in use.")],
    incremental: Annotated[str, typer.Argument(help="The file or folder with new tuning.")],
    out: Annotated[str, typer.Argument(help="The file or folder to write.")],
    force_merge: Annotated[
        str, option("true|false", "With false, replace a size only if it gets faster.")
    ] = "true",
    no_eff: Annotated[bool, flag("--no-eff", "Store efficiency 0.0 on the rows taken.")] = False,
    json_path: console.JsonOption = None,
) -> None:
    """Merge new tuning into a library."""
    from rooflight._api.tools.gemm_files import merge_libraries

    force = one_of("--force-merge", force_merge.lower(), ("true", "false", "1", "0", "none"))
    check_outputs([None if Path(out).is_dir() else out, json_path], [base, incremental])
    outcome = merge_libraries(
        base, incremental, out, force=force not in ("false", "0"), no_efficiency=no_eff
    )
    console.deliver_outcome(outcome, json_path)
