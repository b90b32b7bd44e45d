"""`rooflight reproduce`."""

from typing import Annotated

import typer

from rooflight.cli import console
from rooflight.cli.progress import showing_progress
from rooflight.cli.report import CaptureOption, DeviceOption, StepsOption
from rooflight.core.errors import RooflightError
from rooflight.core.files import check_outputs

app = console.command_group("Reproducers.")


@app.command("reproduce")
def reproduce(
    trace: Annotated[str, typer.Argument(metavar="TRACE", help="A PyTorch trace with shapes.")],
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="The file to write; - is standard output.")
    ] = None,
    format_name: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="NAME",
            help="torch, or for GEMMs hipblaslt-bench, tunableop or tensilelite.",
        ),
    ] = "torch",
    op: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Only this op, family, kernel or module. Repeatable."),
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="Only the N longest cases.")] = None,
    device: DeviceOption = None,
    steps: StepsOption = None,
    capture: CaptureOption = None,
    json_path: console.JsonOption = None,
) -> None:
    """Write a trace's ops as a PyTorch script, or its GEMMs for a tuner."""
    if out == json_path == "-":
        raise RooflightError(
            "--out and --json cannot both go to standard output", hint="Give one a file name."
        )
    inputs = [trace, *filter(None, [device, capture])]
    check_outputs([out, json_path], inputs)
    from rooflight._api.reproduce import reproduce as describe
    from rooflight.report.reproduce.terminal import usage

    with showing_progress("reading") as progress:
        found = describe(
            trace,
            format=format_name,
            op=op or (),
            top=top,
            device=device,
            steps=steps,
            capture=capture,
            progress=progress,
        )
    for warning in found._document["warnings"]:
        console.warn(warning.replace("\n", "\\n"))
    if out == "-":
        text = found.text.removesuffix("\n")
    elif out:
        found.write(out)
        text = f"{found}\n\nWrote {out}. To run it:\n{usage(found._document, out)}"
    else:
        text = f"{found}\n\nNothing was written: give --out FILE."
    console.deliver(text, found.to_dict(), json_path, inputs=inputs)
