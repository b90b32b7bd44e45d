"""A diff as one HTML page."""

from functools import partial

from rooflight.core.schemas.diff import DiffDocument
from rooflight.report.diff import labels as diff_labels
from rooflight.report.diff.document import format_change, is_zero
from rooflight.report.html import render
from rooflight.report.labels import cause_labels

# The rest of a table is one line, so that its sum stays exact.
_MAX_ROWS = 500


def diff_page(document: DiffDocument) -> str:
    def signed(us: float) -> str:
        return format_change(us).replace("-", "\N{MINUS SIGN}")

    known = cause_labels(on_cpu=False)
    return render(
        "diff.html",
        diff=document,
        max_rows=_MAX_ROWS,
        change=signed,
        is_zero=is_zero,
        labels=diff_labels,
        cause_label=partial(diff_labels.cause_label, document),
        # A saved report may name any cause, and a colour goes into a style.
        colour=lambda cause: cause if cause in known else "unexplained",
    )
