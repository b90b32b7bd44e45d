"""Comparing two traces."""

import copy
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from rooflight._api.display import Displayed
from rooflight._api.profiles import Profile
from rooflight._api.report import Report, analyze
from rooflight.analysis.diff.comparison import compare
from rooflight.analysis.diff.side import Side, side_of
from rooflight.core.copies import keeping_copies
from rooflight.core.device import Device
from rooflight.core.documents import parse_json
from rooflight.core.errors import RooflightError, located
from rooflight.core.files import StrPath, write_file
from rooflight.core.paths import anchored
from rooflight.core.schemas.diff import DiffDocument
from rooflight.devices import load_device
from rooflight.readers import detect_format
from rooflight.readers.job_files import only_file
from rooflight.readers.source import Source
from rooflight.report.diff.document import build_diff
from rooflight.report.diff.markdown import diff_markdown
from rooflight.report.diff.tables import changes_table
from rooflight.report.diff.terminal import diff_summary

MAX_REPORT_BYTES = 1 << 30
_REPORT_KEY = re.compile(rb'"(?:schema"\s*:\s*-?\d|budget"\s*:|rooflight"\s*:\s*")')
_Steps = int | str | Iterable[int | str] | None


class Diff(Displayed):
    """What `diff` found. `str(diff)` is the terminal summary."""

    def __init__(self, document: DiffDocument, inputs: Iterable[StrPath]) -> None:
        self._document = document
        self._inputs = anchored(inputs)

    def __str__(self) -> str:
        return diff_summary(self._document)

    @property
    def verdict(self) -> str:
        return self._document["verdict"]

    def to_markdown(self) -> str:
        return diff_markdown(self._document)

    def to_dict(self) -> dict[str, Any]:
        """What `rooflight diff --json` writes."""
        return dict(copy.deepcopy(self._document))

    @property
    def step_change(self) -> float | None:
        """0.05 for a step that takes 5% longer. None without comparable steps."""
        share = self._document["change_share"]
        return share if self._document["per"] == "step" else None

    @property
    def changes(self) -> pl.DataFrame:
        """A row per op and shape, largest change first."""
        return changes_table(self._document)

    def write_html(self, path: StrPath) -> None:
        """Write the comparison as one page that needs no network."""
        from rooflight.report.diff.page import diff_page

        write_file(path, diff_page(self._document), inputs=self._inputs)


@keeping_copies()
def diff(
    before: StrPath | Profile | Report,
    after: StrPath | Profile | Report,
    *,
    steps: int | str | Iterable[int | str] | None = None,
    device: StrPath | Device | None = None,
    progress: Callable[[float], None] | None = None,
) -> Diff:
    """Say what changed per step, or per call where the steps do not compare.

    Each side is what `analyze` takes, a report saved as JSON, or a `Report`. `steps` chooses steps
    in both traces, and `device` says what they ran on; a report keeps its own device.
    `progress` is called with the share of the reading that is done.
    """
    if not isinstance(steps, int | str | None):
        steps = list(steps)
    sides, paths, inputs = [], [], list[StrPath]()
    if device is not None and not isinstance(device, Device):
        inputs.append(device)
        device = load_device(device)
    for index, given in enumerate((before, after)):
        if not isinstance(given, str | os.PathLike | Report):
            sides.append(side_of(analyze(given, steps=steps, device=device)._document))
            paths.append(sides[-1].trace.path)
            continue
        sides.append(_side(given, steps, device, _half(progress, index)))
        paths.append(sides[-1].trace.path if isinstance(given, Report) else os.fspath(given))
        inputs += given._inputs if isinstance(given, Report) else [given]
    return Diff(build_diff(compare(*sides), (paths[0], paths[1])), inputs)


def _half(progress: Callable[[float], None] | None, index: int) -> Callable[[float], None] | None:
    return None if progress is None else lambda share: progress((index + share) / 2)


def _side(
    given: StrPath | Report,
    steps: _Steps,
    device: Device | None,
    progress: Callable[[float], None] | None,
) -> Side:
    source = None if isinstance(given, Report) else Source(only_file(os.fspath(given)))
    if source and source.is_folder and not detect_format(source):
        raise RooflightError(
            "this folder does not hold exactly one run",
            path=source.path,
            hint="Name one trace: diff compares one rank at a time.",
        )
    if source and not _is_saved_report(source):
        report = analyze(source.path, steps=steps, device=device, progress=progress)
        return side_of(report._document)
    try:
        if steps is not None:
            raise RooflightError(
                "steps cannot be chosen in a finished report",
                hint="Choose them when the report is made, or give the trace.",
            )
        if isinstance(given, Report):
            return side_of(given._document)
        return side_of(_decoded(source or Source(given)))
    except RooflightError as error:
        error.path = error.path or (source.path if source else None)
        raise


def _is_saved_report(source: Source) -> bool:
    head = source.head
    if not head.lstrip().startswith(b"{") or b'"traceEvents"' in head:
        return False
    known = detect_format(source)
    return bool(_REPORT_KEY.search(head)) and (known is None or known.last_resort)


def _decoded(source: Source) -> object:
    hint = "The report is damaged or cut off. Write it again with `rooflight report --json`."
    with located(hint=hint):
        return parse_json(bytes(source.read_all(max_bytes=MAX_REPORT_BYTES)))
