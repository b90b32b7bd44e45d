"""A diff on one screen, with no colour needed."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import cast

from rooflight.core.frames import without_folders
from rooflight.core.schemas.diff import ChangeEntry, DiffDocument, SideEntry, Subject, Times
from rooflight.core.terminal import table, width, wrap
from rooflight.core.text import counted, format_ns, format_share, shorten
from rooflight.report.diff.document import Change, format_change, is_zero, summed
from rooflight.report.diff.labels import (
    call_change,
    cause_label,
    detail,
    outcome_note,
    side_label,
    signed_share,
)
from rooflight.report.labels import short_name

_TOP_OPS, _TOP_ROWS = 5, 8
_TOP_MODULES = 3
_TOP_FINDINGS, _TOP_NEW = 8, 3
_MARKS = {"added": "new: ", "removed": "gone: "}


def diff_summary(document: DiffDocument) -> str:
    blocks = [
        [*_heading(document), *wrap(document["verdict"])],
        _findings(document),
        _new_findings(document),
        *(_per_step(document) if document["per"] == "step" else _per_call(document)),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _time(us: float) -> str:
    return "0" if is_zero(us) else ("-" if us < 0 else "") + format_ns(abs(us) * 1000)


def _block(header: list[str], rows: list[list[str]]) -> list[str]:
    """The columns have least widths, so that the tables of one diff line up."""
    body = [[f"  {label}", *cells] for label, *cells in rows]
    label = max(width() - 10 * max(len(header) - 1, 3), 1)
    return table([header, *body], f"<{label}~" + " >9" * (len(header) - 1), gap=1)


def file_name(side: SideEntry) -> str:
    return re.split(r"[/\\]", side["path"].rstrip("/\\"))[-1]


def _heading(document: DiffDocument) -> list[str]:
    return [
        line
        for name, side in (("Before", document["before"]), ("After", document["after"]))
        for line in wrap(f"{file_name(side)} | {side_label(side)}", " " * 8, f"{name:<8}")
    ]


def time_cells(part: Times) -> list[str]:
    return [_time(part["before_us"]), _time(part["after_us"]), format_change(part["change_us"])]


def gain_cell(us: float | None) -> str:
    return "-" if us is None else _time(us)


def _findings(document: DiffDocument) -> list[str]:
    findings = document["findings"]
    shown = findings[:_TOP_FINDINGS]
    if not shown:
        return []
    rows = [
        [
            row["title"],
            gain_cell(row["predicted_us"]),
            gain_cell(row["remaining_us"]),
            row["status"],
        ]
        for row in shown
    ]
    header, *body = _block(["Findings of BEFORE", "predicted", "remaining", "now"], rows)
    lines, titles = [header], Counter(row["title"] for row in shown)
    for line, finding in zip(body, shown, strict=True):
        note = outcome_note(finding)
        if titles[finding["title"]] > 1:
            note = f"At {shorten(without_folders(finding['where']), 72)}. {note}".strip()
        lines += [line, *(wrap(note, " " * 4, " " * 4) if note else [])]
    if rest := Counter(finding["status"] for finding in findings[_TOP_FINDINGS:]):
        statuses = ", ".join(f"{status} {count}" for status, count in rest.items())
        lines += wrap(f"{counted(rest.total(), 'other')}: {statuses}", " " * 4, "  ")
    return lines


def _new_findings(document: DiffDocument) -> list[str]:
    findings = document["new_findings"]
    rows = [[row["title"], gain_cell(row["saving_us"])] for row in findings[:_TOP_NEW]]
    if rest := findings[_TOP_NEW:]:
        rows.append([counted(len(rest), "other"), ""])
    return _block(["Listed only for AFTER", "predicted"], rows) if rows else []


def call_cells(row: ChangeEntry) -> list[str]:
    times = _time(row["before_call_us"] or 0), _time(row["after_call_us"] or 0)
    return [*times, call_change(row), format_change(row["change_us"])]


def row_label(change: Subject) -> str:
    mark = _MARKS.get(change["match"] or "", "")
    return f"{mark}{short_name(change['name'])} {detail(change)}".strip()


def moved(rows: list[Change], limit: int) -> tuple[list[Change], list[Change]]:
    """The rows to show, and the rest."""
    shown = [row for row in rows if not is_zero(row["change_us"])][:limit]
    return shown, [row for row in rows if not any(row is kept for kept in shown)]


def _changes(title: str, rows: Sequence[tuple[str, Times]], rest: Sequence[Times]) -> list[str]:
    if not rows:
        return []
    if any(part["before_us"] or part["after_us"] for part in rest):
        rows = [*rows, (counted(len(rest), "other"), summed(rest))]
    return _block(
        [title, "before", "after", "change"], [[label, *time_cells(part)] for label, part in rows]
    )


def cause_rows(document: DiffDocument) -> list[tuple[str, Times]]:
    # Where the steps compare, every cause has its times.
    causes = [
        (cause_label(document, entry["cause"]), cast("Times", entry))
        for entry in document["causes"]
    ]
    return [*causes, ("the whole step", document)]


def _per_step(document: DiffDocument) -> list[list[str]]:
    ops, other_ops = moved(document["by_op"], _TOP_OPS)
    rows, other_rows = moved(document["changes"], _TOP_ROWS)
    by_op = _changes("By op", [(short_name(op["name"]), op) for op in ops], other_ops)
    return [
        _changes("A step by cause", cause_rows(document), []),
        by_op if any(op["rows"] > 1 for op in ops) else [],
        _by_module(document),
        _changes("By op and shape", [(row_label(row), row) for row in rows], other_rows),
        wrap(matching_sentence(document)),
    ]


def _by_module(document: DiffDocument) -> list[str]:
    changed = [row for row in document["by_module"] if not is_zero(row["own"]["change_us"])]
    shown = changed[:_TOP_MODULES]
    rest = [row["own"] for row in document["by_module"] if row not in shown]
    rows = [("/".join(row["path"].split("/")[-2:]), row["own"]) for row in shown]
    return _changes("By module, without those inside it", rows, rest)


def _per_call(document: DiffDocument) -> list[list[str]]:
    causes = [
        [
            cause_label(document, cause["cause"]),
            format_share(cause["before_share"]),
            format_share(cause["after_share"]),
        ]
        for cause in document["causes"]
    ]
    shares = _block(["Share of the window by cause", "before", "after"], causes)
    ops, other_ops = moved(document["by_op"], _TOP_OPS)
    by_op = [(short_name(op["name"]), op) for op in ops]
    return [
        _changes("By op, for as many calls as before", by_op, other_ops),
        _call_rows(document),
        shares if causes else [],
        wrap(matching_sentence(document)),
    ]


def _call_rows(document: DiffDocument) -> list[str]:
    rows, rest = moved(document["changes"], _TOP_ROWS)
    if not rows:
        return []
    body = [[row_label(row), *call_cells(row)] for row in rows]
    if rest:
        others = format_change(summed(rest)["change_us"])
        body.append([counted(len(rest), "other"), "", "", "", others])
    share = "" if document["change_share"] is None else signed_share(document["change_share"])
    body.append(["all matched calls", "", "", share, format_change(document["change_us"])])
    return _block(["One call", "before", "after", "change", "in all"], body)


def matching_sentence(document: DiffDocument) -> str:
    subjects: list[Subject] = [*document["changes"], *document["unmatched"]]
    rows = [row for row in subjects if row["kind"] == "op"]
    if not rows or document["matched_share"] is None:
        return ""
    alone = {match: sum(row["match"] == match for row in rows) for match in _MARKS}
    loosely = sum(row["match"] != "same" for row in rows) - sum(alone.values())
    parts = [
        f"Lined up: {counted(len(rows) - sum(alone.values()), 'row')} with "
        f"{format_share(document['matched_share'])} of the op time",
    ]
    counts = {
        "of them under another name, shape or kernel": loosely,
        "only before": alone["removed"],
        "only after": alone["added"],
    }
    parts += [f"{count} {label}" for label, count in counts.items() if count]
    left_out = " (left out of the sums)" if document["unmatched"] else ""
    return f"{'; '.join(parts)}{left_out}."
