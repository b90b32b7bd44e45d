"""Decoding the event array a chunk at a time, so that memory does not grow with the file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import chain

import msgspec

from rooflight.core.errors import RooflightError
from rooflight.core.notices import Notice
from rooflight.core.text import counted
from rooflight.readers.chrome import ARRAY_START
from rooflight.readers.chrome.events import AnyEvent, Event, EventDecoder
from rooflight.readers.chrome.repair import repaired
from rooflight.readers.source import Source

MAX_EVENT_BYTES = 64 << 20
MAX_REPAIRED_BYTES = 64 << 10
MAX_EVENTS = 500_000_000

_ARRAY_END = re.compile(rb'\}\s*(?:,\s*)?\]\s*(?=\Z|\}\s*\Z|,\s*"\w+"\s*:)')
_BOUNDARY = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|pid|tid|ts|dur|id|bp)"\s*:)')
# What msgspec says when its input goes on past the array, or stops inside it.
_TRUNCATED = "truncated"
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")


class _ExactTime(msgspec.Struct, gc=False):
    cat: str = ""
    ts: Decimal = Decimal(0)


class _Heading(msgspec.Struct, gc=False):
    cat: str = ""
    ph: object = None


_HEADINGS = msgspec.json.Decoder(list[_Heading], strict=False)
_EVENT = msgspec.json.Decoder(AnyEvent, strict=False)
_EXACT_TIMES = msgspec.json.Decoder(list[_ExactTime], strict=False)
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError)


@dataclass(frozen=True)
class Batch:
    by_category: dict[str, list[Event]]
    text: bytes

    def exact_times(self, category: str) -> list[Decimal]:
        """Every `ts` as written, for epoch times whose fraction a double cannot hold."""
        return [event.ts for event in _EXACT_TIMES.decode(self.text) if event.cat == category]

    @cached_property
    def _headings(self) -> list[_Heading]:
        return _HEADINGS.decode(self.text)

    def phases(self, category: str) -> list[object]:
        return [event.ph for event in self._headings if event.cat == category]

    def positions(self, category: str) -> list[int]:
        """The places of this category's events among all of the batch."""
        return [place for place, event in enumerate(self._headings) if event.cat == category]


@dataclass
class Tally:
    """What a stream has met, other than its events."""

    # The text around the event array.
    metadata: bytes = b""
    read: int = 0
    repaired: int = 0
    dropped: int = 0
    cut_off: bool = False

    def followed_by(self, rest: "Tally") -> "Tally":
        return replace(
            rest,
            read=self.read + rest.read,
            repaired=self.repaired + rest.repaired,
            dropped=self.dropped + rest.dropped,
        )

    @property
    def warnings(self) -> list[Notice]:
        notes = []
        if self.repaired:
            notes.append(
                Notice(
                    "repaired-json",
                    f"repaired {counted(self.repaired, 'event')} of invalid JSON "
                    "(unescaped quotes, backslashes or control characters, or missing values)",
                )
            )
        if self.dropped:
            notes.append(
                Notice(
                    "unreadable-events",
                    f"left out {counted(self.dropped, 'event')} that could not be read",
                )
            )
        if self.cut_off:
            notes.append(
                Notice(
                    "cut-off",
                    f"the file is cut off after {counted(self.read, 'event')}: "
                    "whatever followed is missing from every figure",
                )
            )
        return notes


class EventStream:
    """Iterate for the events; `tally` is complete afterwards.

    With `from_share`, it starts at the last boundary of the first chunk that far into the file.
    """

    def __init__(self, source: Source, from_share: float | None = None) -> None:
        self._source, self._from_share = source, from_share
        self.tally = Tally()
        self._decoder = EventDecoder()
        self._ended = self._off_boundary = False

    @property
    def between_events(self) -> bool:
        """Whether the latest batch ended where a stream that skips ahead would also have cut."""
        return not (self._ended or self._off_boundary)

    def __iter__(self) -> Iterator[Batch]:
        chunks = self._source.chunks()
        chunk: bytes | None = self._skip_header(chunks)
        while chunk is not None:
            header_bytes = len(self.tally.metadata)
            yield from self._events(chunk, chunks)
            chunk = self._next_array(header_bytes, chunks) if self._ended else None
        self.tally.cut_off = not self._ended or self._source.cut_off

    def _events(self, chunk: bytes, chunks: Iterator[bytes]) -> Iterator[Batch]:
        pending, self._ended = b"", False
        while True:
            end, following = _last_boundary(chunk)
            if self._from_share is not None:
                if end and self._source.share >= self._from_share:
                    pending, self._from_share = chunk[following:], None
            elif end and (batch := self._decode(_array(pending, memoryview(chunk)[:end]))):
                yield batch
                pending = chunk[end if self._ended else following :]
            else:
                self._off_boundary |= bool(end)
                pending += chunk
            self._check_size(pending, "one event")
            if self._ended or not (chunk := next(chunks, b"")):
                break
        if self._ended:
            self.tally.metadata += pending
        else:
            self._off_boundary = True  # the last batch ends with the file, at no boundary
            yield from filter(None, [self._decode(b"[" + pending, last=True)])

    def _next_array(self, searched: int, chunks: Iterator[bytes]) -> bytes | None:
        """Read on past the events. Traces that were joined with `cat` have a further array."""
        for chunk in chain([b""], chunks):
            text = self.tally.metadata = self.tally.metadata + chunk
            if found := ARRAY_START.search(text, searched):
                self.tally.metadata = text[: found.end()]
                return text[found.end() :]
            self._check_size(text, "the text around the events")
            searched = max(len(text) - 64, searched)
        return None

    def _skip_header(self, chunks: Iterator[bytes]) -> bytes:
        header = b""
        for chunk in chunks:
            searched = max(len(header) - 64, 0)
            header += chunk
            if found := ARRAY_START.search(header, searched):
                self.tally.metadata = header[: found.end()]
                return header[found.end() :]
            self._check_size(header, "the text before `traceEvents`")
        raise RooflightError(
            "this JSON has no `traceEvents` list, so it is not a profiler trace",
            hint="Record one with torch.profiler's export_chrome_trace().",
        )

    def _check_size(self, text: bytes, what: str) -> None:
        if len(text) > MAX_EVENT_BYTES:
            raise self._past_limit(
                f"{what} is larger than the limit of {MAX_EVENT_BYTES >> 20} MiB"
            )

    def _past_limit(self, cause: str) -> RooflightError:
        return RooflightError(
            cause,
            place=f"after {counted(self.tally.read, 'event')}",
            hint="Check that this is a profiler trace, or record a shorter one.",
        )

    def _decode(self, text: bytes, *, last: bool = False) -> Batch | None:
        """None when `text` was cut inside an event, at a nested list of objects."""
        try:
            try:
                batch = Batch(self._decoder.decode(text), text)
                self._ended = last
            except _UNDECODABLE as error:
                if trailing := _TRAILING.search(str(error)):
                    batch = self._decode_to_end(text, int(trailing[1]), last)
                elif _TRUNCATED in str(error) and not last:
                    return None
                else:
                    batch = self._decode_singly(text, last)
        except RecursionError:
            raise self._past_limit("its JSON nests deeper than Python can read") from None
        self.tally.read += sum(map(len, batch.by_category.values()))
        if self.tally.read > MAX_EVENTS:
            raise self._past_limit(f"it has more than the limit of {MAX_EVENTS:,} events")
        return batch

    def _decode_to_end(self, text: bytes, offset: int, last: bool) -> Batch:
        """The array closed before `offset`: the rest is metadata."""
        end = text.rindex(b"]", 0, offset - 1) + 1
        self.tally.metadata += text[end : None if last else -1]
        self._ended = True
        return Batch(self._decoder.decode(text[:end]), text[:end])

    def _decode_singly(self, text: bytes, last: bool) -> Batch:
        *whole, rest = _BOUNDARY.split(text[1 : None if last else -1])
        pieces = [piece + b"}" for piece in whole] + [rest.rstrip().removesuffix(b",")]
        texts = []
        for index, piece in enumerate(pieces):
            decoded = self._decode_one(piece)
            # A damaged piece may hold the array's end; repair must not swallow what follows it.
            if not decoded and (end := _ARRAY_END.search(piece)):
                self.tally.metadata += b",".join([piece[end.end() :], *pieces[index + 1 :]])
                self._ended = True
                piece = piece[: end.start() + 1]
                decoded = self._decode_one(piece)
            if not decoded and len(piece) <= MAX_REPAIRED_BYTES:
                decoded = self._decode_one(piece := repaired(piece))
                self.tally.repaired += bool(decoded)
            if decoded:
                texts.append(piece)
            elif piece.strip():
                self.tally.dropped += 1
            if self._ended:
                break
        text = b"[" + b",".join(texts) + b"]"
        return Batch(self._decoder.decode(text), text)

    @staticmethod
    def _decode_one(text: bytes) -> Event | None:
        try:
            return _EVENT.decode(text)
        except _UNDECODABLE:
            return None


def _array(pending: bytes, more: memoryview) -> bytes:
    return b"".join((b"[", pending, more, b"]"))


def _last_boundary(chunk: bytes) -> tuple[int, int]:
    """Where the chunk's last whole event ends and the next one starts; zeros if it has none."""
    for reach in (1 << 13, len(chunk)):
        if found := list(_BOUNDARY.finditer(chunk, max(len(chunk) - reach, 0))):
            return found[-1].start() + 1, found[-1].end()
    return 0, 0
