"""A TensileLite file on disk: its encoding, and which kind of file it is. Both go by content."""

import gzip
import re
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import yaml

from rooflight.core.errors import RooflightError, located
from rooflight.core.files import StrPath, decode_text, marked_encoding, read_bytes
from rooflight.core.text import counted
from rooflight.core.yaml import Block, dump_yaml, load_with_layout, load_yaml, plain_copy, too_deep
from rooflight.gemm.library.parameters import GLOBAL_DEFAULTS, WITHOUT_DEFAULT
from rooflight.gemm.library.quoted_numbers import unquoted
from rooflight.gemm.library.yaml_patch import patched
from rooflight.gemm.policy import quoted
from rooflight.gemm.selectors import POLICY_KEYS

MAX_BYTES = 512 * 2**20
# The files that are taken from a folder.
ENDINGS = (".yaml", ".yml", ".yaml.gz", ".dat", ".dat.zlib", ".dat.gz", ".msgpack")

Encoding = Literal["yaml", "msgpack"]
Kind = Literal["logic", "config", "runtime", "solution"]
KIND_NAMES: dict[str, str] = {
    "logic": "logic file",
    "config": "benchmark config",
    "runtime": "run-time library",
    "solution": "single solution",
}
_SOLUTION_KEYS = {*GLOBAL_DEFAULTS, *WITHOUT_DEFAULT, *POLICY_KEYS, "PersistentLoop"}
_MESSAGEPACK_COLLECTIONS = {*range(0x80, 0xA0), *range(0xDC, 0xE0)}
_OPENING_COMMENTS = re.compile(r"(?:[ \t]*+(?:#[^\n]*+)?\n)*+")
_COMMENT = re.compile(r"#(?<=\s#)")
# Text that every version of YAML reads as text.
_BARE_TEXT = re.compile(
    r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)"
    r"(?:[A-Za-z_]|\d+[A-DF-Zac-df-np-wyz])(?:[\w .=+/-]*[\w.=+/-])?|\d+\.\d+\.\d+",
    re.ASCII,
)
_ZLIB_HEADS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


@dataclass(frozen=True, slots=True)
class Document:
    path: Path
    kind: Kind
    encoding: Encoding
    data: Any
    # Empty for MessagePack.
    text: str
    # Noted while reading `to_edit`, which saves a second pass.
    layout: Block | None

    @property
    def header(self) -> str:
        """The comments that open the file, which hold its licence."""
        lines = self.text[: _body_start(self.text)].split("\n")
        return "".join(f"{line.strip()}\n" for line in lines if line.strip())

    @property
    def has_other_comments(self) -> bool:
        return bool(_COMMENT.search(self.text, _body_start(self.text) + 1))


def read_document(path: StrPath, *, to_edit: bool = False) -> Document:
    with located(path=path):
        content = _inflated(read_bytes(path, max_bytes=MAX_BYTES))
        packed = bool(content) and content[0] in _MESSAGEPACK_COLLECTIONS
        if packed and not marked_encoding(content):
            data, text, layout = _unpack(content), "", None
        else:
            text = decode_text(content).replace("\r\n", "\n").replace("\r", "\n")
            start = _body_start(text)
            # YAML takes no tab before a comment.
            text = re.sub(r"(?m)^[ \t]+", "", text[:start]) + text[start:]
            data, layout = _parse_yaml(text, path, to_edit)
        encoding: Encoding = "msgpack" if packed else "yaml"
        return Document(Path(path), _kind_of(data), encoding, data, text, layout)


def _body_start(text: str) -> int:
    opening = _OPENING_COMMENTS.match(text)
    return opening.end() if opening else 0


def _parse_yaml(text: str, path: StrPath, to_edit: bool) -> tuple[Any, Block | None]:
    def warn(key: str, place: str) -> None:
        twice = f"{path}: {place}: {quoted(key)} is given twice; the last one counts"
        warnings.warn(twice, stacklevel=1)

    data, layout = load_with_layout(text, warn) if to_edit else (load_yaml(text, warn), None)
    data, in_quotes = unquoted(data, text)
    if in_quotes:
        others = f" and {counted(len(in_quotes) - 3, 'other key')}" if len(in_quotes) > 3 else ""
        warnings.warn(
            f"{path}: the quoted values of {', '.join(in_quotes[:3])}{others} are read as numbers "
            "here. TensileLite takes them for text, so remove the quotes",
            stacklevel=1,
        )
    return data, layout


def _inflated(content: bytes) -> bytes:
    if not content.startswith((b"\x1f\x8b", *_ZLIB_HEADS)):
        return content
    stream = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
    try:
        inflated = stream.decompress(content, MAX_BYTES + 1)
    except zlib.error:
        inflated = b""
    if len(inflated) > MAX_BYTES:
        raise RooflightError(
            f"inflates to more than the limit of {MAX_BYTES >> 20} MiB",
            hint="Check that it is the right file.",
        )
    if not stream.eof or stream.unused_data.strip(b"\0"):
        raise RooflightError("the compressed data is damaged or cut short", hint="Copy it again.")
    return inflated


def _unpack(content: bytes) -> Any:
    try:
        return plain_copy(msgspec.msgpack.decode(content))
    except RecursionError as error:
        raise too_deep() from error
    except (ValueError, TypeError, MemoryError, msgspec.DecodeError) as error:
        raise RooflightError(
            f"not valid MessagePack: {error}", hint="Check that it is the right file, and whole."
        ) from error


def _kind_of(data: Any) -> Kind:
    if isinstance(data, list):
        return "logic"
    if isinstance(data, dict):
        if "BenchmarkProblems" in data:
            return "config"
        if "Solutions" in data or "ScheduleName" in data:
            return "logic"
        if "solutions" in data:
            return "runtime"
        if not _SOLUTION_KEYS.isdisjoint(data):
            return "solution"
    raise RooflightError(
        "it is empty" if data is None else "this is not a TensileLite file",
        hint="Give a logic file, a benchmark config, a run-time library or a single solution.",
    )


def _needs_quotes(text: str) -> bool:
    return not _BARE_TEXT.fullmatch(text)


def _dump(data: Any) -> str:
    return dump_yaml(data, quote=_needs_quotes)


def _ignore_repeat(_key: str, _place: str) -> None:
    """The first reading has warned of it."""


def _read_back(text: str) -> Any:
    return unquoted(load_yaml(text, _ignore_repeat), text)[0]


def _in_own_text(data: Any, source: Document) -> str | None:
    """The source's text with only the differences written, if that can hold `data`."""
    if source.data == data and repr(source.data) == repr(data):
        return source.text
    layout = source.layout or load_with_layout(source.text, _ignore_repeat)[1]
    try:
        return layout and patched(source.text, layout, source.data, data, _dump, _read_back)
    except RooflightError:
        return None


def encode(
    data: Any, output: StrPath, source: Document, *, keep_layout: bool
) -> tuple[bytes, list[str]]:
    """The bytes for a file of that name, and what they leave out. The ending picks the encoding."""
    name = Path(output).name.lower()
    stem = name.removesuffix(".gz").removesuffix(".zlib")
    packed = stem.endswith((".dat", ".msgpack")) or (
        source.encoding == "msgpack" and not stem.endswith((".yaml", ".yml"))
    )
    own_text = None
    try:
        if packed:
            content = msgspec.msgpack.encode(data)
        else:
            own_text = _in_own_text(data, source) if keep_layout and source.text else None
            content = (own_text or source.header + _dump(data)).encode()
    except (OverflowError, TypeError, ValueError, yaml.YAMLError) as error:
        raise RooflightError(
            f"a value cannot be written in this encoding: {error}",
            path=output,
            hint="Write the output in the encoding of the input.",
        ) from error
    if name.endswith(".gz"):
        content = gzip.compress(content, mtime=0)
    elif name.endswith(".zlib"):
        content = zlib.compress(content)
    if packed and (source.header or source.has_other_comments):
        return content, ["MessagePack holds no comments; they are not carried over"]
    if source.has_other_comments and not own_text:
        return content, ["comments below the file's opening block are not carried over"]
    return content, []


def expect(value: Any, kind: type, place: str) -> Any:
    """`value`, if it is a list or a mapping as the format says."""
    if not isinstance(value, kind):
        wanted = "a mapping" if kind is dict else "a list"
        raise RooflightError(
            f"expected {wanted}, found {quoted(value)}",
            place=place,
            hint="Correct it there, or check that the file is complete.",
        )
    return value


def optional(value: Any, kind: type, place: str) -> Any:
    """Like `expect`, where null stands for an empty one."""
    return kind() if value is None else expect(value, kind, place)
