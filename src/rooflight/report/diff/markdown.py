"""A diff in Markdown, for a pull request or a notebook."""

from collections.abc import Sequence

from rooflight.core.schemas.diff import Check, DiffDocument, Times
from rooflight.core.text import counted, format_share, shorten
from rooflight.report import markdown
from rooflight.report.diff import terminal
from rooflight.report.diff.document import summed
from rooflight.report.diff.labels import cause_label, outcome_note, side_label, signed_share
from rooflight.report.markdown import code, prose, text
from rooflight.report.trace.markdown import LONGEST_NAME

_TOP_ROWS = 10


def diff_markdown(document: DiffDocument, check: Check | None = None) -> str:
    sides = (("Before", document["before"]), ("After", document["after"]))
    per_step = document["per"] == "step"
    return markdown.document(
        "### Rooflight: what changed",
        "\n".join(
            f"- {name}: {code(terminal.file_name(side))}, {text(side_label(side))}"
            for name, side in sides
        ),
        f"**{prose(document['verdict'])}**",
        _check(check, document["change_share"]),
        markdown.warnings(document["warnings"]),
        _findings(document),
        _new_findings(document),
        *(
            (_causes(document), _step_rows(document))
            if per_step
            else (_call_rows(document), _shares(document))
        ),
        text(terminal.matching_sentence(document)),
    )


def _check(check: Check | None, share: float | None) -> str:
    if not check or share is None:
        return ""
    outcome, side = ("Passed", "within") if check["passed"] else ("Failed", "above")
    limit = f"{check['fail_above_percent']:g}%"
    return f"**{outcome}:** a change of {signed_share(share)} is {side} the limit of {limit}."


def _findings(document: DiffDocument) -> str:
    rows = [
        [
            prose(finding["title"]),
            terminal.gain_cell(finding["predicted_us"]),
            terminal.gain_cell(finding["remaining_us"]),
            f"**{finding['status']}** {prose(outcome_note(finding))}".strip(),
        ]
        for finding in document["findings"]
    ]
    return markdown.table(("Findings of BEFORE", "Predicted", "Remaining", "Now"), rows, "< > > <")


def _new_findings(document: DiffDocument) -> str:
    rows = [
        [prose(finding["title"]), terminal.gain_cell(finding["saving_us"])]
        for finding in document["new_findings"]
    ]
    return markdown.table(("Listed only for AFTER", "Predicted"), rows, "< >")


def _times(title: str, rows: Sequence[tuple[str, Times]]) -> str:
    cells = [[label, *terminal.time_cells(times)] for label, times in rows]
    return markdown.table((title, "Before", "After", "Change"), cells, "< > > >")


def _causes(document: DiffDocument) -> str:
    rows = [(text(label), times) for label, times in terminal.cause_rows(document)]
    return _times("A step by cause", rows)


def _step_rows(document: DiffDocument) -> str:
    shown, rest = terminal.moved(document["changes"], _TOP_ROWS)
    rows: list[tuple[str, Times]] = [
        (code(shorten(terminal.row_label(row), LONGEST_NAME)), row) for row in shown
    ]
    if rows and rest:
        rows.append((counted(len(rest), "other"), summed(rest)))
    return _times("By op and shape", rows)


def _call_rows(document: DiffDocument) -> str:
    rows = [
        [
            code(shorten(terminal.row_label(row), LONGEST_NAME)),
            *terminal.call_cells(row),
        ]
        for row in terminal.moved(document["changes"], _TOP_ROWS)[0]
    ]
    return markdown.table(("One call", "Before", "After", "Change", "In all"), rows, "< > > > >")


def _shares(document: DiffDocument) -> str:
    rows = [
        [
            text(cause_label(document, cause["cause"])),
            text(format_share(cause["before_share"])),
            text(format_share(cause["after_share"])),
        ]
        for cause in document["causes"]
    ]
    return markdown.table(("Share of the window by cause", "Before", "After"), rows, "< > >")
