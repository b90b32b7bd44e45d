"""Where the bytes of a path are: on disk, behind a URL, or in a temporary copy.

Standard input (`-`) and pipes can be read only once, so they are copied. An archive is unpacked,
and `run.zip/host/rank0.json` names a file in it. The copies last until `keeping_copies` ends.
"""

import os
import re
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from rooflight.core import archives, scratch
from rooflight.core.compression import CHUNK_BYTES, Content
from rooflight.core.errors import RooflightError, located
from rooflight.core.files import unreadable
from rooflight.core.paths import is_url

STANDARD_INPUT = "-"
MAX_NESTED_ARCHIVES = 2


class Copy(NamedTuple):
    path: Path
    # Of an archive: what the outermost one may still give, and how many lie around this one.
    allowance: archives.Allowance | None = None
    depth: int = 0


@dataclass
class _Kept:
    # By absolute name. An archive's ends with a slash.
    copies: dict[str, Copy] = field(default_factory=dict)
    folders: list[Path] = field(default_factory=list)
    users: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)


_kept = _Kept()


@contextmanager
def keeping_copies(lent: dict[str, Copy] | None = None) -> Iterator[None]:
    """`lent` are the copies of another process, which are used if this one can see them."""
    with scratch.unwinding_on_stop():
        with _kept.lock:
            _kept.users += 1
            _kept.copies |= {name: c for name, c in (lent or {}).items() if c.path.exists()}
        try:
            yield
        finally:
            with _kept.lock:
                _kept.users -= 1
                if not _kept.users:
                    _kept.copies.clear()
                    while _kept.folders:
                        scratch.remove(_kept.folders.pop())


def copies_so_far() -> dict[str, Copy]:
    with _kept.lock:
        return dict(_kept.copies)


def file_system(url: str) -> tuple[Any, str]:
    """fsspec's file system for a URL, and the path in it."""
    import fsspec

    with located(path=url), archives.reporting_damage():
        try:
            system, path = fsspec.core.url_to_fs(url)
        except (ImportError, ValueError, OSError) as error:
            raise RooflightError(
                f"cannot open it: {error}",
                hint="Check the address, and that fsspec's package for its protocol is installed.",
            ) from error
    return system, path


@contextmanager
def open_file(path: str) -> Iterator[tuple[IO[bytes], int]]:
    """A file at a local path or a URL, and its size."""
    if not is_url(path):
        with Path(path).open("rb") as file:
            yield file, os.fstat(file.fileno()).st_size
        return
    system, inner = file_system(path)
    in_archive = path.startswith(("zip://", "tar://"))
    size = system.size(inner) or 0
    with archives.reporting_damage() if in_archive else nullcontext(), system.open(inner) as file:
        yield file, size


def resolve(path: str) -> str:
    """The path of its copy, or else the path itself."""
    if in_archive := _enclosing(path):
        archive, inner = in_archive
        return os.path.normpath(f"{archive.path}/{inner}")
    if path == STANDARD_INPUT or is_pipe(path) or _key(path) in _kept.copies:
        return str(_copied(_key(path), path, lambda folder: _drained(path, folder)).path)
    return path


def packed_size(path: str) -> int | None:
    """The size of the outermost archive that a file lies in."""
    in_archive = _enclosing(path)
    allowance = in_archive[0].allowance if in_archive else None
    return allowance.packed_bytes if allowance else None


def _key(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)  # noqa: PTH100 (it must drop `..`)


def is_pipe(path: str) -> bool:
    try:
        mode = Path(path).stat().st_mode
    except (OSError, ValueError):
        return False
    return stat.S_ISFIFO(mode)


def _enclosing(path: str) -> tuple[Copy, str] | None:
    """The innermost archive on the way to a path, unpacked, and the rest of the way."""
    # In a chain such as `zip://a::run.zip`, fsspec opens the archive.
    if "::" in path if is_url(path) else os.path.lexists(path):
        return None
    found = None
    for slash in re.finditer(r"(?<=[^/\\:])[/\\]", path):
        outer = path[: slash.start()]
        if f"{_key(outer)}/" in _kept.copies or _is_archive(outer, found):
            found = _unpacked(outer, found), slash.end()
    return (found[0], path[found[1] :]) if found else None


def _within(path: str, around: tuple[Copy, int] | None) -> str:
    if around:
        return f"{around[0].path}/{path[around[1] :]}"
    return resolve(path) if path == STANDARD_INPUT or _key(path) in _kept.copies else path


def _is_archive(path: str, around: tuple[Copy, int] | None) -> bool:
    where = _within(path, around)
    # Asking a server about every folder on the way would be slow.
    try:
        if not (archives.named_like_archive(where) if is_url(where) else Path(where).is_file()):
            return False
        with located(path=path), open_file(where) as (file, _):
            return archives.is_archive(next(iter(Content(file)), b""))
    except (OSError, ValueError):
        return False


def unpack(path: str) -> None:
    """Make the files of an archive known under its path."""
    in_archive = _enclosing(path)
    _unpacked(path, in_archive and (in_archive[0], len(path) - len(in_archive[1])))


def _unpacked(path: str, around: tuple[Copy, int] | None) -> Copy:
    def fill(folder: Path) -> Copy:
        depth = around[0].depth + 1 if around else 1
        if depth > MAX_NESTED_ARCHIVES:
            raise RooflightError(
                f"archives lie in each other deeper than the limit of {MAX_NESTED_ARCHIVES}",
                hint="Unpack the outer ones yourself.",
            )
        with open_file(_within(path, around)) as (file, size):
            allowance = (around[0].allowance if around else None) or archives.Allowance(size)
            archives.unpack(file, folder, allowance)
        return Copy(folder, allowance, depth)

    return _copied(f"{_key(path)}/", path, fill)


def _drained(path: str, folder: Path) -> Copy:
    if path == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
        raise RooflightError(
            "nothing is piped to standard input", hint="Pipe a trace in, or name its file."
        )
    pipe = nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else Path(path).open("rb")  # noqa: SIM115
    with pipe as source, (folder / "input").open("wb") as copy:
        while chunk := source.read(CHUNK_BYTES):
            copy.write(chunk)
            archives.check_size(copy.tell())
    return Copy(folder / "input")


def _copied(key: str, path: str, fill: Callable[[Path], Copy]) -> Copy:
    with _kept.lock:
        assert _kept.users, "nothing would remove the copy"
        if key not in _kept.copies:
            _kept.folders.append(folder := scratch.new_folder())
            try:
                with located(path=path):
                    _kept.copies[key] = fill(folder)
            except OSError as error:
                scratch.require_space(folder, error)
                raise unreadable(path, error) from error
        return _kept.copies[key]
