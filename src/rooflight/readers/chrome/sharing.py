"""Sharing a large file with a second process, since decoding holds the interpreter's lock.

The helper decodes the end of the file while this process decodes the start. It is only ever a
shortcut: if it fails in any way, this process goes on and reads the rest itself.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rooflight.core.paths import is_url
from rooflight.core.processes import (
    Child,
    child_process,
    in_child_process,
    python_module,
    usable_cores,
)
from rooflight.readers.chrome.columns import Columns
from rooflight.readers.chrome.stream import EventStream, Tally
from rooflight.readers.source import Source

# Below this much JSON, starting the helper costs what it saves.
MIN_SHARED_BYTES = 100 << 20
_USUAL_COMPRESSION = 16
# Over half, because the helper must start up and inflate its way to its part.
_OWN_SHARE = 0.64


def collect(source: Source) -> tuple[Columns, Tally]:
    stream, columns = EventStream(source), Columns()
    with _helper(source) as helper:
        source.shown_until = _OWN_SHARE if helper else 1.0
        for batch in stream:
            columns.add(batch)
            if helper and source.share >= _OWN_SHARE and stream.between_events:
                if (output := helper.communicate()[0]) and not helper.returncode:
                    rest, tally = pickle.loads(output)
                    columns.absorb(rest)
                    return columns, stream.tally.followed_by(tally)
                helper = None
    return columns, stream.tally


def collect_with_positions(source: Source) -> Columns:
    columns = Columns(positions=True)
    for batch in EventStream(source):
        columns.add(batch)
    return columns


def _worth_sharing(source: Source) -> bool:
    # The workers of a many-rank job already have a core each.
    in_worker = in_child_process() or threading.current_thread() is not threading.main_thread()
    if in_worker or usable_cores() < 2 or is_url(source.location):
        return False
    size = Path(source.location).stat().st_size
    return size * (_USUAL_COMPRESSION if source.is_compressed else 1) >= MIN_SHARED_BYTES


@contextmanager
def _helper(source: Source) -> Iterator[Child | None]:
    with ExitStack() as running:
        helper = None
        if _worth_sharing(source):
            starting = child_process(
                python_module(__name__, source.location),
                stderr=subprocess.DEVNULL,
                environment={"OMP_NUM_THREADS": "1"},
            )
            with suppress(OSError):
                helper = running.enter_context(starting)
        yield helper


def _decode_the_rest(path: str) -> None:
    gc.disable()  # reading makes no cycles
    stream, columns = EventStream(Source(path), from_share=_OWN_SHARE), Columns()
    for batch in stream:
        columns.add(batch)
    pickle.dump((columns, stream.tally), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # the other process is waiting, and there is nothing to tidy


if __name__ == "__main__":
    _decode_the_rest(sys.argv[1])
