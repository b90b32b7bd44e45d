"""One module a trace format, in `formats`; each gives the same `Trace`."""

import os
from typing import TYPE_CHECKING

from rooflight.core.copies import keeping_copies
from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath
from rooflight.core.forks import require_working_polars
from rooflight.readers.formats import detect_format
from rooflight.readers.job_files import only_file
from rooflight.readers.source import Progress, Source

if TYPE_CHECKING:
    from rooflight.core.trace import Trace

__all__ = ["detect_format", "read_trace"]


@keeping_copies()
def read_trace(path: StrPath, progress: Progress | None = None) -> "Trace":
    """Read a trace in any known format, told by its content."""
    require_working_polars()
    source = Source(only_file(os.fspath(path)), progress)
    if known := detect_format(source):
        try:
            return known.read(source)
        except RooflightError as error:
            error.path = error.path or source.path
            raise
    if source.is_folder:
        raise RooflightError(
            "this folder is not a single trace",
            path=source.path,
            hint="Name a trace file, or give a job's folder to `report` or analyze_job().",
        )
    raise RooflightError(
        "not a trace in a format that Rooflight reads" if source.head.strip() else "it is empty",
        path=source.path,
        hint="Record one with torch.profiler's export_chrome_trace(), or try `rooflight demo`.",
    )
