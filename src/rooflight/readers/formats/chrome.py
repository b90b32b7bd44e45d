"""Chrome's trace events, as torch.profiler writes them. It answers for all other JSON too."""

import json
import re
from itertools import islice
from typing import TYPE_CHECKING

from rooflight.core.errors import RooflightError
from rooflight.core.files import is_earlier_result
from rooflight.core.recording import EXCERPT_FORMAT
from rooflight.readers.formats import Content, Format
from rooflight.readers.source import Source

if TYPE_CHECKING:
    from rooflight.core.trace import Trace

_JSON_START = re.compile(rb"\s*(\{|\[\s*(\{|\]))")
_EVENTS = re.compile(rb'"traceEvents"\s*:|"ph"\s*:\s*"')
_EXECUTION_NODES = re.compile(rb'"nodes"\s*:\s*\[')
_PROFILER_HEADER = re.compile(rb'"(schemaVersion|deviceProperties|distributedInfo)"\s*:')
# What the events still show of a trace whose start is lost.
_EVENT = re.compile(rb'"ph"\s*:\s*"X"\s*,\s*"(cat|name|pid|ts)"\s*:')
# What `report --perfetto` wrote is a result: it can be read, but also written again.
_EXCERPT = re.compile(rb'\s*\{\s*"format"\s*:\s*"%b"' % EXCERPT_FORMAT.encode())
_SEARCHED_CHUNKS = 32


def detect(source: Source) -> bool:
    return bool(_JSON_START.match(source.head) or _EVENT.search(source.head))


def content(source: Source) -> Content:
    head = source.head
    is_json = _JSON_START.match(head)
    if is_json and _EVENTS.search(head) and not _EXCERPT.match(head):
        return Content.TRACE
    if is_earlier_result(head):
        return Content.OTHER
    if not is_json:
        return Content.UNREADABLE
    if _EXECUTION_NODES.search(head):
        return Content.COMPANION
    try:
        json.loads(head)
    except (ValueError, RecursionError):
        if any(b'"traceEvents"' in chunk for chunk in islice(source.chunks(), _SEARCHED_CHUNKS)):
            return Content.TRACE
        return Content.UNREADABLE if _PROFILER_HEADER.search(head) else Content.UNKNOWN
    return Content.OTHER


def read(source: Source) -> "Trace":
    from rooflight.readers.chrome import kineto

    if not _JSON_START.match(source.head):
        raise RooflightError(
            "the start of this trace is missing or damaged",
            hint="Copy the file again from where it was recorded.",
        )
    return kineto.read(source)


FORMAT = Format(detect, read, last_resort=True, content=content, endings=(".json", ".trace"))
