"""Kinds of file that are known but not read. Each gets the way to one that is."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from rooflight.core.compression import codec_of, uncompressed_name
from rooflight.core.errors import RooflightError
from rooflight.readers.formats import Content, Format
from rooflight.readers.source import Source

_TEXT = re.compile(rb"\s*[\[{]|SQLite format 3\0")
_EXECUTION_TRACE = re.compile(
    rb'\s*\{[^{}]*"nodes"\s*:\s*\[\s*\{.*"(op_schema|rf_id|ctrl_deps)"', re.DOTALL
)
_SNIFFED_BYTES = 4096
_WHOLE_RUN = "Record the whole run with `nsys profile --export=sqlite`, or with torch.profiler."


@dataclass(frozen=True)
class _Unread:
    what: str
    advice: str
    suffixes: tuple[str, ...]
    # For a file that lost its name.
    looks_like: Callable[[bytes], object] = lambda _: False
    content: Content = Content.UNREADABLE


def _is_execution_trace(head: bytes) -> bool:
    return bool(_EXECUTION_TRACE.match(head)) and b'"traceEvents"' not in head


_KNOWN = (
    _Unread(
        "a PyTorch execution trace, which has ops but no times",
        "Give the profiler's trace of the same run, and this file as --execution-trace.",
        (),
        _is_execution_trace,
        Content.COMPANION,
    ),
    _Unread(
        "an ONNX Runtime profile",
        "Record the program with `nsys profile --export=sqlite` or `rocprofv3 --runtime-trace`.",
        (),
        re.compile(rb'\s*\[\s*\{[^{}]*"cat"\s*:\s*"(Session|Node)"').match,
    ),
    _Unread(
        "a table of hardware counters from Nsight Compute",
        _WHOLE_RUN,
        (),
        re.compile(rb'(?m)^"?ID"?([,;\t])"?Process ID"?\1"?Process Name').search,
    ),
    _Unread(
        "a PyTorch memory snapshot",
        "For the memory of a step, record with torch.profiler and profile_memory=True.",
        (),
        re.compile(rb"\x80[\x02-\x05].{0,16}segments", re.DOTALL).match,
        Content.OTHER,
    ),
    _Unread(
        "a TensorBoard event log",
        "Give the profiler's own file, such as the *.pt.trace.json beside it.",
        (),
        re.compile(rb".{12,40}brain\.Event:", re.DOTALL).match,
        Content.OTHER,
    ),
    _Unread(
        "a 7z, RAR or LZ4 file",
        "Unpack it first. Files in zip, tar, gzip, zstd, bzip2 or xz are read as they are.",
        (),
        re.compile(rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07|\x04\x22\x4d\x18").match,
    ),
    _Unread("a file that was compressed twice", "Unpack it once.", (), codec_of),
    _Unread(
        "an Nsight Systems report",
        "Export it with `nsys export --type sqlite FILE`, and give the .sqlite file.",
        (".nsys-rep", ".qdrep"),
        lambda head: head.startswith(b"NVIDIA Tegra Profiler Report"),
    ),
    _Unread(
        "an unfinished Nsight Systems recording",
        "Run `nsys import FILE`, then `nsys export --type sqlite` on the .nsys-rep file.",
        (".qdstrm",),
    ),
    _Unread(
        "an Nsight Compute report",
        _WHOLE_RUN,
        (".ncu-rep",),
        lambda head: head.startswith(b"NVR\0"),
    ),
    _Unread(
        "a Perfetto trace",
        "Run rocprofv3 with `--output-format json`, csv or rocpd in place of pftrace, or give "
        "the rocpd .db file that this was converted from.",
        (".pftrace", ".perfetto-trace", ".perfetto", ".proto"),
        # The marker that Perfetto's writer puts near the start of every trace.
        lambda head: bytes.fromhex("82477a76b28d42ba81dc33326d57a079") in head,
    ),
    _Unread(
        "an OTF2 archive",
        "Run rocprofv3 with `--output-format json`, csv or rocpd in place of otf2.",
        (".otf2",),
    ),
    _Unread(
        "the log of an SQLite database",
        "Give the database that lies beside it.",
        (".db-wal", ".db-journal", ".sqlite-wal", ".sqlite-journal"),
    ),
)


def _known(source: Source) -> _Unread | None:
    head = source.head[:_SNIFFED_BYTES]
    if by_content := next((one for one in _KNOWN if one.looks_like(head)), None):
        return by_content
    # A protobuf may start with the bytes of "\n{", but goes on with some that no JSON has.
    readable = _TEXT.match(head) and not re.search(rb"[\0-\x08]", head[:15])
    if source.is_folder or readable:
        return None
    name = uncompressed_name(source.path.lower())
    return next((one for one in _KNOWN if name.endswith(one.suffixes)), None)


def _refuse(source: Source) -> NoReturn:
    known = _known(source)
    assert known is not None
    verdict = "" if known.content == Content.COMPANION else ", which Rooflight does not read"
    raise RooflightError(f"this is {known.what}{verdict}", hint=known.advice)


def _content(source: Source) -> Content:
    if not source.head:  # known only by its name
        return Content.UNKNOWN
    known, path = _known(source), Path(source.location)
    assert known is not None
    was_exported = path.suffix == ".nsys-rep" and path.with_suffix(".sqlite").exists()
    return Content.COMPANION if was_exported else known.content


FORMAT = Format(
    lambda source: _known(source) is not None,
    _refuse,
    content=_content,
    endings=(".nsys-rep", ".pftrace"),
)
