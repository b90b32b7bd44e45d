"""`rooflight diff`."""

import math
from functools import partial
from typing import Annotated

import typer

from rooflight.cli import console
from rooflight.cli.outputs import Outputs
from rooflight.cli.progress import showing_progress
from rooflight.cli.report import DeviceOption, StepsOption
from rooflight.core.errors import RooflightError

app = console.command_group("Comparisons.")

_SIDE = "A trace, or a report saved with --json."


@app.command("diff")
def diff(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_SIDE)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help=_SIDE)],
    steps: StepsOption = None,
    device: DeviceOption = None,
    fail_above: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Exit with 1 if the step is more than this slower."),
    ] = None,
    json_path: console.JsonOption = None,
    markdown: console.MarkdownOption = None,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the comparison as one offline page.")
    ] = None,
) -> None:
    """Say what changed between two traces, by cause, op and shape."""
    limit = None if fail_above is None else _percent(fail_above)
    inputs = [before, after, *filter(None, [device])]
    outputs = Outputs(json_path, html, inputs=inputs, markdown=markdown)
    outputs.check()
    from rooflight._api.diff import diff as compare
    from rooflight.report.diff.markdown import diff_markdown

    with showing_progress("reading") as progress:
        found = compare(before, after, steps=steps, device=device, progress=progress)
    document = found.to_dict()
    failed = False
    if limit is not None:
        if found.step_change is None:
            reason = document["not_comparable"] or "the step of BEFORE takes no time"
            raise RooflightError(
                f"--fail-above needs comparable steps, but {reason}",
                hint="Mark steps when recording (the profiler's step(), or a range named step), or "
                "choose a phase with --steps. Without --fail-above, ops are compared per call.",
            )
        failed = round(100 * found.step_change, 6) > limit
        document["check"] = {"fail_above_percent": limit, "passed": not failed}
    if html:
        found.write_html(html)
    outputs.deliver(
        str(found), document, partial(diff_markdown, found._document, document.get("check"))
    )
    if failed:
        percent = f"{100 * document['change_share']:+.4g}%"
        console.note(
            f"failed: the step changed by {percent}, which is above the limit of {limit:g}%"
        )
        raise typer.Exit(1)


def _percent(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not math.isfinite(percent):
        raise RooflightError(
            f"cannot read --fail-above {text}", hint="Give a percentage, such as 5 or 2.5."
        )
    return percent
