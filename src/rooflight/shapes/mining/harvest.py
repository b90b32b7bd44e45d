"""What mining collects: every input ends as a shape, an exclusion or a counted skip."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Unpack

from rooflight.core.documents import SCHEMA
from rooflight.core.files import StrPath, unreadable
from rooflight.core.folders import Kind, walk
from rooflight.core.schemas.shapes import Exclusion, MineDocument, Origin
from rooflight.shapes.shape import (
    FAMILY_DTYPES,
    Entry,
    Shape,
    StopError,
    UnusableError,
    canonical_dtype,
    microseconds,
    total_ns,
)

_FIRST_READ = 2**16
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class File(NamedTuple):
    path: str
    name: str
    folder_name: str

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0] or self.name


@dataclass
class Harvest:
    strict: bool = False
    all_dtypes: bool = False
    entries: dict[Shape, Entry] = field(default_factory=dict)
    excluded: list[Exclusion] = field(default_factory=list)
    excluded_by_fault: dict[str, list[Exclusion]] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    skipped_ns: int = 0
    # Why shapes that were kept may not be what their files mean.
    doubts: list[str] = field(default_factory=list)
    # Shapes found in each kind of source, before merging.
    mined: dict[str, int] = field(default_factory=dict)
    # The files that shapes or exclusions came from, which no output may replace.
    inputs: set[str] = field(default_factory=set)

    @property
    def merged(self) -> int:
        return sum(self.mined.values()) - len(self.entries)

    def record(self) -> MineDocument:
        entries = list(self.entries.values())
        return {
            "schema": SCHEMA,
            "mined": self.mined,
            "distinct": len(entries),
            "merged": self.merged,
            "excluded": len(self.excluded),
            "excluded_by_reason": dict(Counter(record["reason"] for record in self.excluded)),
            "skipped": self.skipped.total(),
            "skipped_by_reason": dict(self.skipped),
            "skipped_gpu_us": self.skipped_ns / 1000 if "trace" in self.mined else None,
            "gpu_us": microseconds(total_ns(entries)),
        }

    def begin(self, source: str) -> None:
        """A source that yields nothing still shows in the counts."""
        self.mined.setdefault(source, 0)

    def add(self, source: str, path: str, entry: Entry) -> None:
        self.mined[source] += 1
        self.inputs.add(path)
        known = self.entries.setdefault(entry.shape, entry)
        if known is not entry:
            known.absorb(entry)

    def exclude(self, path: str, error: UnusableError, **where: Unpack[Origin]) -> None:
        if self.strict:
            raise StopError(
                error.reason,
                path=path,
                place=f"line {where['line']}" if "line" in where else None,
                hint="Correct it, or drop --strict to record it as excluded and go on.",
            )
        exclusion: Exclusion = {"path": path, "reason": error.reason, "kind": "invalid"}
        if error.dtype:
            exclusion["kind"], exclusion["dtype"] = "dtype", error.dtype
        exclusion = {**exclusion, **where}
        self.excluded.append(exclusion)
        self.excluded_by_fault.setdefault(error.fault, []).append(exclusion)
        self.inputs.add(path)

    def skip(self, reason: str) -> None:
        self.skipped[reason] += 1

    def dtype(self, spelling: object) -> str:
        return self.admit_dtype(canonical_dtype(spelling))

    def admit_dtype(self, name: str) -> str:
        if name not in FAMILY_DTYPES and not self.all_dtypes:
            raise UnusableError(f"dtype {name} is outside the bf16/fp16 family", dtype=name)
        return name

    def files(self, root: StrPath, suffixes: tuple[str, ...]) -> Iterator[File]:
        """The files under `root` in sorted path order, or `root` itself if it is a file."""
        top = Path(root)
        try:
            top.stat()
        except OSError as error:
            raise unreadable(root, error) from error
        if top.is_dir():
            yield from self._files_under(top, suffixes)
        else:
            yield File(str(top), top.name, top.resolve().parent.name)

    def _files_under(self, folder: Path, suffixes: tuple[str, ...]) -> Iterator[File]:
        for (name, path, kind), folder_name, error in walk(folder):
            if error:
                self.exclude(path, _cannot_read(error))
            elif kind == Kind.FOLDER:
                self.skip("folder that loops or is nested too deeply")
            elif not name.lower().endswith(suffixes):
                continue
            elif name.startswith("._"):  # what macOS leaves in archives
                self.skip("sidecar")
            elif kind == Kind.FILE:
                yield File(path, name, folder_name)
            else:
                self.exclude(path, UnusableError("a broken link, or not a regular file"))


def _cannot_read(error: OSError) -> UnusableError:
    return UnusableError(f"cannot read it: {str(error.strerror).lower()}")


def read_input(path: str, max_bytes: int) -> bytes:
    """One of very many small files, for which a buffered file object costs as much as parsing."""
    try:
        descriptor = os.open(path, _READ_FLAGS)
        try:
            chunks, size = [], 0
            while size <= max_bytes and (chunk := os.read(descriptor, size or _FIRST_READ)):
                chunks.append(chunk)
                size += len(chunk)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise _cannot_read(error) from error
    if size > max_bytes:
        raise UnusableError(f"larger than the limit of {max_bytes // 2**20} MiB")
    return b"".join(chunks)
