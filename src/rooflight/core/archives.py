"""Unpacking a zip or tar archive into a folder of ours: only its files, and only so much."""

import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from rooflight.core.compression import CHUNK_BYTES, COPY_AGAIN, Content, check_growth
from rooflight.core.errors import RooflightError
from rooflight.core.scratch import NO_SPACE
from rooflight.core.text import shorten

MAX_BYTES = 256 << 30
MAX_MEMBERS = 65_536
MAX_FOLDER_LEVELS = 32
SUFFIX = r"(?i:\.(zip|tgz|tbz2?|txz|tzst|tar(\.(gz|zstd?|bz2|xz|lzma))?))"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_TAR = re.compile(rb".{257}ustar(\x0000|  \0)", re.DOTALL)
_UNPACK = "Unpack the traces yourself, and give their folder."


def is_archive(head: bytes) -> bool:
    """`head` is the start of the content, after any decompression."""
    try:
        # The oldest kind of tar has no signature, only its header's checksum.
        tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "latin-1", "strict")
    except tarfile.HeaderError:
        return head.startswith(_ZIP) or bool(_TAR.match(head))
    return True


def named_like_archive(path: str) -> bool:
    return bool(re.search(f"{SUFFIX}$", path))


@dataclass
class Allowance:
    """What has come out of an archive and of the archives in it."""

    packed_bytes: int
    bytes: int = 0
    members: int = 0

    def take(self, size: int) -> None:
        self.bytes += max(size, 0)
        self.members += 1
        if self.members > MAX_MEMBERS:
            cause = f"it holds more than the limit of {MAX_MEMBERS:,} files and folders"
            raise RooflightError(cause, hint=_UNPACK)
        check_size(self.bytes)
        check_growth(self.bytes, self.packed_bytes)


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        cause = f"it holds more than the limit of {MAX_BYTES >> 30} GiB"
        raise RooflightError(cause, hint="Give the traces as files of their own.")


@contextmanager
def reporting_damage() -> Iterator[None]:
    """The libraries meet a damaged archive with errors of a dozen classes."""
    try:
        yield
    except (RooflightError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in NO_SPACE:
            raise
        if isinstance(error, NotImplementedError):
            cause = f"this archive cannot be unpacked ({shorten(str(error), 100)})"
            raise RooflightError(cause, hint=_UNPACK) from error
        raise _damaged(getattr(error, "strerror", None) or str(error)) from error


def _damaged(detail: str) -> RooflightError:
    cause = f"this archive is damaged or cut off ({shorten(detail or 'it ends early', 100)})"
    return RooflightError(cause, hint=COPY_AGAIN)


def unpack(file: IO[bytes], folder: Path, allowance: Allowance) -> None:
    is_zip = file.read(4) in _ZIP
    file.seek(0)
    with reporting_damage():
        (_unzip if is_zip else _untar)(file, folder, allowance)


def _place(name: str, folder: Path) -> Path:
    """Where a member goes. No name leads out of the folder."""
    parts = [part for part in re.split(r"[/\\]", name) if part.strip(". ")]
    if len(parts) > MAX_FOLDER_LEVELS:
        cause = f"its folders are nested deeper than the limit of {MAX_FOLDER_LEVELS}"
        raise RooflightError(cause, hint=_UNPACK)
    # On Windows a colon would name a drive.
    return folder.joinpath(*(part.replace(":", "_") if folder.drive else part for part in parts))


def _write(member: IO[bytes], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # a later member replaces an earlier one, but not its links
    with member, target.open("wb") as copy:
        shutil.copyfileobj(member, copy, CHUNK_BYTES)


def _unzip(file: IO[bytes], folder: Path, allowance: Allowance) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            allowance.take(member.file_size)
            if member.flag_bits & 1:
                raise RooflightError("this archive needs a password", hint=_UNPACK)
        for member in archive.infolist():
            if not member.filename.endswith(("/", "\\")):
                _write(archive.open(member), _place(member.filename, folder))


class _Blocks:
    """A tar file's content, for `tarfile` to read once."""

    def __init__(self, content: Content) -> None:
        self._chunks = iter(content)
        # How much has been read, and how much of it before the closing zeros.
        self.size = self.used = 0

    def read(self, _: int = -1) -> bytes:
        chunk = next(self._chunks, b"")
        if used := len(chunk.rstrip(b"\0")):
            self.used = self.size + used
        self.size += len(chunk)
        return chunk


def _untar(file: IO[bytes], folder: Path, allowance: Allowance) -> None:
    content = Content(file, allowance.packed_bytes)
    blocks = _Blocks(content)
    with tarfile.open(fileobj=cast(IO[bytes], blocks), mode="r|", bufsize=CHUNK_BYTES) as archive:
        for member in archive:
            allowance.take(member.size)
            target = _place(member.name, folder)
            if member.isfile() and (data := archive.extractfile(member)):
                _write(data, target)
            elif member.islnk() and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                if (earlier := _place(member.linkname, folder)).is_file():
                    target.hardlink_to(earlier)
        end = archive.offset
    while blocks.read():  # the checksum comes last
        pass
    # `tarfile` takes a header that it cannot read for the end, which would lose ranks silently.
    if content.cut_off or blocks.size < end + tarfile.BLOCKSIZE:
        raise _damaged("it ends early")
    if blocks.used > end:
        raise _damaged(f"no valid header at byte {end:,}")
