"""A file to read: local, remote, piped or in an archive, compressed or not, in any encoding."""

import codecs
import os
import sys
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property

from rooflight.core import archives, copies, folders
from rooflight.core.compression import COPY_AGAIN, Content
from rooflight.core.errors import RooflightError, located
from rooflight.core.files import StrPath, marked_encoding, unreadable

# Called with the share of the file that has been read.
Progress = Callable[[float], None]


class Source:
    def __init__(self, path: StrPath, progress: Progress | None = None) -> None:
        self.path = os.fspath(path)
        self._progress = progress
        # Set once reading has met the end of compressed data that stops short.
        self.cut_off = False
        self.is_compressed = False
        # How far into the file the latest chunk reaches, and the share that progress shows as all.
        self.share, self.shown_until = 0.0, 1.0

    @cached_property
    def location(self) -> str:
        """Where its bytes are: `path`, or the copy of what was piped or archived."""
        return copies.resolve(self.path)

    @cached_property
    def is_folder(self) -> bool:
        return folders.is_folder(self.path)

    @cached_property
    def head(self) -> bytes:
        """The start of the content, to tell formats apart. Empty for a folder."""
        if self.is_folder:
            return b""
        with closing(self._decoded()) as chunks:
            return next(chunks, (b"", 0))[0]

    @property
    def is_archive(self) -> bool:
        return archives.is_archive(self.head)

    def chunks(self, *, max_bytes: int = sys.maxsize) -> Iterator[bytes]:
        """The content as UTF-8 without a byte-order mark, inflated a chunk ahead on a thread."""
        size = 0
        with closing(self._decoded()) as chunks, ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(next, chunks, None)
            while read := ahead.result():
                ahead = pool.submit(next, chunks, None)
                chunk, self.share = read
                if self._progress:
                    self._progress(min(self.share / self.shown_until, 1.0))
                if (size := size + len(chunk)) > max_bytes:
                    raise RooflightError(
                        f"its content is larger than the limit of {max_bytes / 2**30:g} GiB",
                        path=self.path,
                        hint="Record a shorter run.",
                    )
                yield chunk

    def read_all(self, *, max_bytes: int) -> bytearray:
        content = bytearray()
        for chunk in self.chunks(max_bytes=max_bytes):
            content += chunk
        return content

    def _decoded(self) -> Generator[tuple[bytes, float], None, None]:
        try:
            with located(path=self.path), copies.open_file(self.location) as (file, size):
                content = Content(file, copies.packed_size(self.path))
                self.is_compressed = content.codec is not None
                decoder, chunk = None, b""
                for index, chunk in enumerate(content):
                    encoding = None if index else marked_encoding(chunk)
                    if encoding == "utf-8-sig":
                        chunk = chunk[len(codecs.BOM_UTF8) :]
                    elif encoding:
                        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
                    if text := decoder.decode(chunk).encode() if decoder else chunk:
                        yield text, file.tell() / size if size else 0.0
                self.cut_off |= content.cut_off
                if content.codec and content.cut_off and not chunk:
                    cause = f"its {content.codec.name} data is cut off before any content"
                    raise RooflightError(cause, hint=COPY_AGAIN)
        except OSError as error:
            raise unreadable(self.path, error) from error
