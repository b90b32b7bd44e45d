"""Sharing a large file with a second process, since decoding holds the interpreter's lock.

The helper decodes the end of the file while this process decodes the start. It is only ever a
shortcut: if it fails in any way, this process goes on and reads the rest itself.
"""

import gc
import os
import pickle
import sys

from rooflight.readers.chrome.columns import Columns
from rooflight.readers.chrome.helper import helper_for
from rooflight.readers.chrome.stream import EventStream, Tally
from rooflight.readers.source import Source

# Over half, because the helper must inflate its way to its part.
_OWN_SHARE = 0.54


def collect(source: Source) -> tuple[Columns, Tally]:
    stream, columns = EventStream(source), Columns()
    with helper_for(source.location) as helper:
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
