"""The content of a file that may be compressed, in chunks and within the limits against bombs."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from isal import igzip_lib

from rooflight.core.errors import RooflightError

CHUNK_BYTES = 1 << 20
# Small, so that the place in the file tells how far the content has got.
_PACKED_READ = 1 << 17
# Content may reach this size however small its file is. Past it, the ratio counts.
FREE_BYTES = 256 << 20
MAX_RATIO = 500
COPY_AGAIN = "Copy the file again from where it was recorded."
# 2 GiB, which `zstd --long=31` needs.
_WINDOW_BITS = 31
MAGIC_BYTES = 10
_SUFFIX = re.compile(r"\.(gz|zstd?|bz2|xz|lzma)$", re.IGNORECASE)


def _gzip() -> Any:
    return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)


def _bzip2() -> Any:
    import bz2

    return bz2.BZ2Decompressor()


def _xz() -> Any:
    import lzma

    return lzma.LZMADecompressor(memlimit=1 << _WINDOW_BITS)


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _WINDOW_BITS})


@dataclass(frozen=True)
class Codec:
    name: str
    magic: re.Pattern[bytes]
    # All have the interface of `bz2.BZ2Decompressor`.
    decompressor: Callable[[], Any]


_CODECS = (
    Codec("gzip", re.compile(rb"\x1f\x8b"), _gzip),
    Codec("bzip2", re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"), _bzip2),
    Codec("xz", re.compile(rb"\xfd7zXZ\0"), _xz),
    # xz's forerunner has no signature, but its tools all start with these settings.
    Codec("lzma", re.compile(rb"\x5d\0\0"), _xz),
    # The second form is a frame of other data, which pzstd writes first.
    Codec("zstd", re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), _zstd),
)


def codec_of(head: bytes) -> Codec | None:
    return next((codec for codec in _CODECS if codec.magic.match(head)), None)


def uncompressed_name(name: str) -> str:
    return _SUFFIX.sub("", name)


def check_growth(content_bytes: int, packed_bytes: int) -> None:
    if content_bytes > max(FREE_BYTES, MAX_RATIO * packed_bytes):
        raise RooflightError(
            f"it unpacks to more than the limit of {MAX_RATIO} times its size",
            hint="Traces do not shrink that much. If you trust the file, unpack it yourself.",
        )


class Content:
    """Iterate for the chunks. The libraries' file readers drop their last read at a cut."""

    def __init__(self, file: IO[bytes], packed_bytes: int | None = None) -> None:
        """`packed_bytes` is the size of the archive that the file came from."""
        self._file, self._packed_bytes = file, packed_bytes or sys.maxsize
        self._start = file.read(CHUNK_BYTES)
        self.codec = codec_of(self._start)
        # Set once reading has met the end of compressed data that stops short.
        self.cut_off = False

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in filter(None, self._decompressed(self.codec) if self.codec else self._plain()):
            size += len(chunk)
            if self.codec:
                check_growth(size, min(self._file.tell(), self._packed_bytes))
            yield chunk

    def _plain(self) -> Iterator[bytes]:
        yield self._start
        yield from iter(lambda: self._file.read(CHUNK_BYTES), b"")

    def _decompressed(self, codec: Codec) -> Iterator[bytes]:
        data = self._start
        while codec.magic.match(data):  # a file may hold several streams
            stream = codec.decompressor()
            while not stream.eof:
                starved = stream.needs_input and not (data := data or self._file.read(_PACKED_READ))
                try:
                    chunk = stream.decompress(data, CHUNK_BYTES)
                except MemoryError:
                    raise
                except Exception as error:  # each library has a class of its own
                    cause = f"its {codec.name} data is damaged ({error})"
                    raise RooflightError(cause, hint=COPY_AGAIN) from error
                if starved and not chunk:
                    self.cut_off = True
                    return
                data = b""
                yield chunk
            data = stream.unused_data + self._file.read(MAGIC_BYTES)
