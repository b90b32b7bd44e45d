"""Starting the second process of `sharing`. This loads nothing heavy, so that it can be early."""

import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rooflight.core.compression import MAGIC_BYTES, codec_of
from rooflight.core.errors import RooflightError
from rooflight.core.processes import (
    Child,
    child_process,
    in_child_process,
    python_module,
    usable_cores,
)
from rooflight.readers.chrome import ARRAY_START
from rooflight.readers.source import Source

# Below this much JSON, starting the helper costs what it saves.
MIN_SHARED_BYTES = 100 << 20
_USUAL_COMPRESSION = 16

_started_early: dict[str, Child] = {}


@contextmanager
def head_start(path: str) -> Iterator[None]:
    """Let the helper load and decode while this process is still loading its libraries."""
    with ExitStack() as running:
        if _is_large_trace(path) and (helper := running.enter_context(helper_for(path))):
            _started_early[path] = helper
            running.callback(_started_early.pop, path, None)
        yield


@contextmanager
def helper_for(location: str) -> Iterator[Child | None]:
    with ExitStack() as running:
        helper = _started_early.pop(location, None)
        with suppress(OSError):
            if not helper and _worth_sharing(location):
                starting = child_process(
                    python_module(f"{__package__}.sharing", location),
                    stderr=subprocess.DEVNULL,
                    environment={"OMP_NUM_THREADS": "1"},
                )
                helper = running.enter_context(starting)
        yield helper


def _is_large_trace(path: str) -> bool:
    """A quick look. Whatever is wrong with the file is for the reading itself to report."""
    with suppress(OSError, RooflightError):
        return _worth_sharing(path) and bool(ARRAY_START.search(Source(path).head))
    return False


def _worth_sharing(location: str) -> bool:
    # The workers of a many-rank job already have a core each.
    in_worker = in_child_process() or threading.current_thread() is not threading.main_thread()
    path = Path(location)
    if in_worker or usable_cores() < 2 or not path.is_file():
        return False
    with path.open("rb") as file:
        growth = _USUAL_COMPRESSION if codec_of(file.read(MAGIC_BYTES)) else 1
    return path.stat().st_size * growth >= MIN_SHARED_BYTES
