"""What folders and globs hold, on this machine, behind an fsspec URL or in an archive."""

import glob
import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from rooflight.core.copies import file_system, is_pipe, resolve
from rooflight.core.files import StrPath, unreadable
from rooflight.core.paths import file_name, is_url

_MAX_DEPTH = 200
# With the lock files of spreadsheets, and what macOS leaves in archives.
_HIDDEN = (".", "~$", "__MACOSX")


class Kind(Enum):
    FILE = auto()
    FOLDER = auto()
    BROKEN_LINK = auto()
    # A pipe, a socket or a device: opening one may wait for ever.
    SPECIAL = auto()


class Entry(NamedTuple):
    name: str
    path: str
    kind: Kind

    @property
    def hidden(self) -> bool:
        return self.name.startswith(_HIDDEN)


class Visit(NamedTuple):
    """An entry that a walk met. A folder is given only if the walk could not enter it."""

    entry: Entry
    folder_name: str
    # Of a folder. None if it loops or lies too deep.
    error: OSError | None = None


def is_folder(path: str) -> bool:
    """An archive is none, but the folders in it are."""
    where = resolve(path)
    if not is_url(where):
        return os.path.isdir(where)  # noqa: PTH112 (Path raises on a name that is too long)
    system, inner = file_system(where)
    return bool(system.isdir(inner))


def entries(folder: StrPath) -> list[Entry]:
    """Everything in a folder or in an unpacked archive, by name."""
    path = os.fspath(folder)
    where = resolve(inside := f"{path.rstrip('/')}/")
    try:
        if where == inside and is_url(path):
            return _remote_entries(path)
        found = _local_entries(path if where == inside else where)
    except OSError as error:
        raise unreadable(path, error) from error
    prefix = inside if is_url(path) else ""
    return [
        entry._replace(path=prefix + entry.name if prefix else str(Path(path, entry.name)))
        for entry in found
    ]


def files_and_folders(folder: str) -> tuple[list[str], list[str]]:
    """Without hidden ones. A broken link counts as a file, so that reading it reports it."""
    shown = [entry for entry in entries(folder) if not entry.hidden]
    files = [entry.path for entry in shown if entry.kind in (Kind.FILE, Kind.BROKEN_LINK)]
    return files, [entry.path for entry in shown if entry.kind == Kind.FOLDER]


def walk(root: Path) -> Iterator[Visit]:
    """Everything under a local folder, by path, following links."""
    real = root.resolve()
    return _walk(Entry(real.name, str(root), Kind.FOLDER), real.parent.name, (real,))


def matches(pattern: str) -> list[str]:
    fixed = re.split(r"[^/\\]*[*?\[]", pattern, maxsplit=1)[0]
    if fixed and (copy := resolve(fixed)) != fixed:
        within = glob.glob(pattern[len(fixed) :], root_dir=copy, recursive=True)  # noqa: PTH207
        found = [fixed + path for path in within]
    elif is_url(pattern):
        system, path = file_system(pattern)
        try:
            found = [_address(pattern, system, match) for match in system.glob(path)]
        except OSError as error:
            raise unreadable(pattern, error) from error
    else:
        found = glob.glob(pattern, recursive=True)  # noqa: PTH207 (Path takes no absolute pattern)
    # Opening a pipe that nobody writes to would wait for ever.
    return [path for path in found if not (file_name(path).startswith(_HIDDEN) or is_pipe(path))]


def _walk(folder: Entry, parent_name: str, above: tuple[Path, ...]) -> Iterator[Visit]:
    try:
        children = _local_entries(folder.path)
    except OSError as error:
        yield Visit(folder, parent_name, error)
        return
    for child in children:
        if child.kind == Kind.FOLDER and len(above) <= _MAX_DEPTH:
            path = Path(child.path)
            real = path.resolve() if path.is_symlink() else above[-1] / child.name
            if real not in above:
                yield from _walk(child, folder.name, (*above, real))
                continue
        yield Visit(child, folder.name)


def _local_entries(folder: str) -> list[Entry]:
    with os.scandir(folder) as listing:
        return sorted(Entry(found.name, found.path, _kind(found)) for found in listing)


def _kind(found: os.DirEntry[str]) -> Kind:
    try:
        if found.is_file():
            return Kind.FILE
        if found.is_dir():
            return Kind.FOLDER
        found.stat()
    except OSError:
        return Kind.BROKEN_LINK
    return Kind.SPECIAL


def _remote_entries(url: str) -> list[Entry]:
    system, path = file_system(url)
    kinds = {
        _address(url, system, found["name"]): found["type"]
        for found in system.ls(path, detail=True)
    }
    return [
        Entry(file_name(address), address, Kind.FOLDER if kind == "directory" else Kind.FILE)
        for address, kind in sorted(kinds.items())
    ]


def _address(origin: str, system: Any, path: str) -> str:
    """The URL of a listed path. It keeps the host and the chain (`zip://*::a.zip`) of `origin`."""
    first, chain, rest = origin.partition("::")
    if is_url(path):
        return path
    stripped = system._strip_protocol(first).strip("/")
    prefix = first.rstrip("/").removesuffix(stripped) if stripped else first
    return f"{prefix}{path.lstrip('/')}{chain}{rest}"
