"""Writing a trace's ops as a script, or as the input of a tuner."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

from rooflight._api.report import Report, analyze
from rooflight.core.device import Device
from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath, write_file
from rooflight.core.forks import require_working_polars
from rooflight.core.paths import anchored
from rooflight.core.schemas.reproduce import ReproductionDocument
from rooflight.core.text import quoted
from rooflight.report.reproduce.document import build_reproduction
from rooflight.report.reproduce.formats import FORMATS
from rooflight.report.reproduce.terminal import reproduction_summary


class Reproduction:
    """What `reproduce` made. `str(reproduction)` is the terminal summary."""

    def __init__(
        self, document: ReproductionDocument, text: str, inputs: Iterable[StrPath]
    ) -> None:
        self._document = document
        self._text = text
        self._inputs = anchored(inputs)

    def __str__(self) -> str:
        return reproduction_summary(self._document)

    @property
    def text(self) -> str:
        """The script, or the tuner's input."""
        return self._text

    def to_dict(self) -> dict[str, Any]:
        """What `rooflight reproduce --json` writes."""
        return dict(copy.deepcopy(self._document))

    def write(self, path: StrPath) -> None:
        """Write `text` to a file."""
        write_file(path, self._text, inputs=self._inputs)


def reproduce(
    trace: StrPath | Report,
    *,
    format: str = "torch",
    op: str | Iterable[str] = (),
    top: int | None = None,
    device: StrPath | Device | None = None,
    steps: int | str | Iterable[int | str] | None = None,
    capture: StrPath | None = None,
    progress: Callable[[float], None] | None = None,
) -> Reproduction:
    """Describe the ops of a trace, or of a `Report`, so that they can be run again.

    `format` is "torch", or for GEMMs "hipblaslt-bench", "tunableop" or "tensilelite".
    `op` chooses ops by name, family, kernel, module or glob pattern; `top` keeps the longest.
    The other arguments are those of `analyze`.
    """
    if format.lower() not in FORMATS:
        raise RooflightError(
            f"there is no format {quoted(format)}", hint=f"Give one of {', '.join(FORMATS)}."
        )
    if top is not None and top < 1:
        raise RooflightError(f"cannot keep the top {top}", hint="Give a number from 1 up.")
    if not isinstance(trace, Report):
        trace = analyze(trace, device=device, steps=steps, capture=capture, progress=progress)
    elif any(option is not None for option in (device, steps, capture)):
        raise RooflightError(
            "a finished report has its device, steps and shapes already",
            hint="Give these options to analyze(), or give the trace.",
        )
    require_working_polars()
    patterns = [op] if isinstance(op, str) else list(op)
    document, text = build_reproduction(trace._analysis, format.lower(), patterns, top)
    return Reproduction(document, text, trace._inputs)
