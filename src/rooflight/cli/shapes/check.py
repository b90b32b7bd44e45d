"""`rooflight shapes check`."""

from enum import StrEnum
from typing import Annotated

import typer

from rooflight.cli import console
from rooflight.cli.shapes import options
from rooflight.core.files import check_outputs


class Form(StrEnum):
    COMPACT = "compact"
    ENUMERATED = "enumerated"


def check(
    profile: Annotated[
        list[str],
        typer.Option(
            metavar="NAME|FILE",
            help="A bundled library, a profile, or `all`. Repeat it for a coverage matrix.",
        ),
    ],
    shapes: options.ShapesOption,
    arch: Annotated[
        str | None, typer.Option(metavar="NAME", help="The target, such as sm80; else the traces'.")
    ] = None,
    report_gaps: Annotated[
        bool, typer.Option("--report-gaps", help="List the unserved shapes by reason.")
    ] = False,
    report_knobs: Annotated[
        bool, typer.Option("--report-knobs", help="List the spec fields that vary.")
    ] = False,
    out: Annotated[
        str | None, typer.Option(metavar="CATALOG", help="Write the kernels to build.")
    ] = None,
    form: Annotated[Form, typer.Option(help="The catalog's form.")] = Form.COMPACT,
    per_shape: options.PerShapeOption = False,
    knobs: Annotated[
        str | None,
        typer.Option(metavar="JSON", help='Pin knobs: {"block_n": [32, 64]}, or a list of maps.'),
    ] = None,
    allow_import: options.AllowImportOption = False,
    timeout: options.TimeoutOption = options.DEFAULT_TIMEOUT,
    python: options.PythonOption = None,
    root: options.RootOption = None,
    json_path: console.JsonOption = None,
) -> None:
    """Say which shapes a library serves, and which kernels to build.

    Exit status 1: nothing is servable. 2: bad input, or a live dispatcher failed.
    """
    from rooflight._api.tools.coverage import Wishes, check_libraries

    check_outputs([out, json_path], [shapes])
    live = options.live_options(allow_import, timeout, python, root)
    wishes = Wishes(out, form is Form.COMPACT, per_shape, report_gaps, report_knobs, json_path)
    with options.failures():
        outcome = check_libraries(profile, shapes, arch, knobs, wishes, live)
    options.finish(outcome, json_path, large=True)
