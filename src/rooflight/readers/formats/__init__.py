"""Every module here defines one `FORMAT`, and is found by being here.

That is all it takes for its files to be read, found in a job's folder and kept from being
overwritten. Detection runs before any output replaces a file, so a module imports its reader late.
"""

import importlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING

from rooflight.core.compression import uncompressed_name
from rooflight.core.errors import RooflightError
from rooflight.core.paths import file_name
from rooflight.readers.source import Source

if TYPE_CHECKING:
    from rooflight.core.trace import Trace

# The block that both of Rooflight's recorders write.
_RECORDED_HERE = re.compile(rb'"rooflight"\s*:\s*\{')


class Content(Enum):
    TRACE = auto()
    # Belongs to a trace, but is no rank of its own: an execution trace, or a run's other tables.
    COMPANION = auto()
    # A profiler wrote it, but it is damaged or in a format that is not read.
    UNREADABLE = auto()
    # It may hold traces. Looking costs as much as unpacking it.
    ARCHIVE = auto()
    # Whole, and plainly something else, such as a config or a saved report.
    OTHER = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Format:
    detect: Callable[[Source], bool]
    read: Callable[[Source], "Trace"]
    # Asked only when no other format knows the file.
    last_resort: bool = False
    # What a detected file holds, where that is not always a trace.
    content: Callable[[Source], Content] = lambda _: Content.TRACE
    # The traces that a detected folder stands for: itself, or one for each rank.
    traces_in: Callable[[str], list[str]] = lambda folder: [folder]
    # A file of a job that cannot be read is reported if its name ends like this.
    endings: tuple[str, ...] = ()
    # The program writes it by itself. Beside a profiler's CSV files, it is of the same run.
    self_timed: bool = False


@cache
def _known_formats() -> list[Format]:
    modules = [
        importlib.import_module(f"{__name__}.{found.name}")
        for found in pkgutil.iter_modules(__path__)
    ]
    return sorted((module.FORMAT for module in modules), key=lambda known: known.last_resort)


def detect_format(source: Source) -> Format | None:
    if source.is_archive:  # the files in it would show through
        return None
    return next((known for known in _known_formats() if known.detect(source)), None)


def content_of(source: Source) -> Content:
    try:
        if source.is_archive:
            # A workbook is a zip file too, and may be an earlier export.
            return Content.OTHER if source.path.lower().endswith(".xlsx") else Content.ARCHIVE
        known = detect_format(source)
        return known.content(source) if known else Content.UNKNOWN
    except RooflightError:
        return Content.UNREADABLE if source.is_compressed else Content.UNKNOWN


def named_like_trace(path: str) -> bool:
    name = uncompressed_name(file_name(path).lower())
    return any(name.endswith(known.endings) for known in _known_formats())


def holds_trace(path: str, *, besides_recordings: bool) -> bool:
    """Whether a profiler wrote the file; `besides_recordings` leaves out Rooflight's recorders."""
    source = Source(path)
    content = content_of(source)
    if besides_recordings and content == Content.TRACE:
        return not _RECORDED_HERE.search(source.head)
    return content not in (Content.OTHER, Content.UNKNOWN)
