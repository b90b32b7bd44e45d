"""Turning batches of events into columns. Texts are numbered, so each is stored once."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import compress
from operator import attrgetter
from typing import Annotated, Any, Generic, TypeVar

import msgspec
import numpy as np
import polars as pl

from rooflight.core.trace import Direction, Ints, Kind
from rooflight.readers import names
from rooflight.readers.chrome.arguments import Signatures
from rooflight.readers.chrome.events import LAUNCH_KINDS, NULL, TABLES, Event, GpuArgs, OpArgs
from rooflight.readers.chrome.stream import Batch

Key = TypeVar("Key", bound=Hashable)
_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

# From here on, in microseconds, a double no longer resolves a nanosecond.
_DOUBLE_RESOLVES_NS = 2.0**43
# Times and durations beyond this, in microseconds, would overflow as nanoseconds.
_MAX_US = 4e15

_HIP_DIRECTIONS = {"1": Direction.TO_DEVICE, "2": Direction.TO_HOST, "3": Direction.ON_DEVICE}
_MEMORY_KINDS = {1: "Pageable", 2: "Pinned", 3: "Device", 4: "Array", 5: "Managed"}
_COLLECTIVE_FIELDS = (
    "collective",
    "in_elements",
    "out_elements",
    "group_size",
    "group_name",
    "group_ranks",
    "dtype",
)
_TEXT_COLUMNS = ("call_stack", "kernel", "direction", "kind")
# Instants, counters, flows and metadata have no duration by nature.
_WITHOUT_DURATION = ("i", "I", "C", "s", "t", "f", "M")
_LOOSE_VALUES = 20_000
_TRAILING_NUMBER = re.compile(r"(?<![\dx])\d{1,15}$")


class Numbering(dict[Key, int], Generic[Key]):
    """Gives each new key the next number."""

    def __missing__(self, key: Key) -> int:
        number = self[key] = len(self)
        return number

    def of(self, keys: Iterable[Key]) -> np.typing.NDArray[np.int32]:
        return np.fromiter(map(self.__getitem__, keys), np.int32)


def whole_number(value: Any) -> int | None:
    """A count or id that may be written as `7`, `"7"` or `"stream 7"`."""
    if isinstance(value, int):
        return value if abs(value) < 2**63 else None
    found = _TRAILING_NUMBER.search(value) if isinstance(value, str) else None
    return int(found[0]) if found else None


def _signed(values: list[Any]) -> list[int | None]:
    """Other tools rewrite -5 as -5.0 or "-5". Halving the list finds a value that is no number."""
    try:
        return msgspec.convert(values, list[_Int64 | None], strict=False)
    except msgspec.ValidationError:
        half = len(values) // 2
        return _signed(values[:half]) + _signed(values[half:]) if half else [None]


def _ids(values: list[Any]) -> list[int | None]:
    if _all_equal(values):
        return [whole_number(values[0])] * len(values)
    return list(map(whole_number, values))


def _nanoseconds(microseconds: np.typing.NDArray[np.float64]) -> Ints:
    whole = np.floor(microseconds)
    return whole.astype(np.int64) * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)


def _volume(text: bytes) -> int | None:
    sizes = json.loads(text)
    if isinstance(sizes, list) and sizes and all(type(size) is int for size in sizes):
        return whole_number(math.prod(sizes))
    return None


def _inputs(args: list[OpArgs]) -> list[bytes]:
    """The input lists of each op, and any collective's facts or stated FLOPs, as JSON values."""
    is_old, joined = [arg for arg in args if arg.old_dims is not NULL], b",".join
    texts = [
        joined((arg.old_dims if is_old else arg.dims, arg.types, arg.strides, arg.values))
        for arg in args
    ]
    for index in compress(range(len(args)), [arg.collective for arg in args]):
        attrs = {name: getattr(args[index], name) for name in _COLLECTIVE_FIELDS}
        texts[index] += b"," + json.dumps(attrs).encode()
    for index in compress(range(len(args)), [arg.kernel_flop for arg in args]):
        texts[index] += b"," + json.dumps({"flops": args[index].kernel_flop}).encode()
    return texts


def _copy_name(event: Event) -> str:
    """PyTorch's CUPTI monitor names every copy `Memcpy`, and describes it in the arguments."""
    args = event.args
    if args.copy_kind is None or names.copy_direction(event.name):
        return event.name
    kind = names.CUPTI_COPY_KINDS.get(number := whole_number(args.copy_kind) or 0, number)
    source, target = (
        _MEMORY_KINDS.get(end, "Unknown") if isinstance(end, int) else str(end or "unknown").title()
        for end in (args.source_kind, args.target_kind)
    )
    return f"{event.name} {kind if number else args.copy_kind} ({source} -> {target})"


def _all_equal(values: list[Any]) -> bool:
    return bool(values) and values.count(values[0]) == len(values)


class _Column:
    """Arrays, or values that may be null. Making a Series costs too much to do for every batch."""

    def __init__(self, dtype: type[pl.DataType]) -> None:
        self.dtype = dtype
        self._arrays: list[np.typing.NDArray[Any]] = []
        self._series: list[pl.Series] = []
        self._values: list[Any] = []

    def extend(self, values: np.typing.NDArray[Any] | list[Any]) -> None:
        if isinstance(values, np.ndarray):
            self._arrays.append(values)
            return
        self._values += values
        if len(self._values) >= _LOOSE_VALUES:
            self._flush()

    def absorb(self, rest: "_Column", renumbered: np.typing.NDArray[np.int32] | None) -> None:
        self._flush()
        self._arrays += (
            rest._arrays if renumbered is None else [renumbered[a] for a in rest._arrays]
        )
        self._series += rest._series
        self._values = rest._values

    def series(self, name: str) -> pl.Series:
        if self._arrays:
            return pl.Series(name, np.concatenate(self._arrays))
        self._flush()
        return pl.concat(self._series, rechunk=True).alias(name)

    def _flush(self) -> None:
        values = self._values
        if values and values[0] == values[-1] and _all_equal(values):
            first = pl.Series(values[:1], dtype=self.dtype, strict=False)
            self._series.append(first.new_from_index(0, len(values)))
        else:
            self._series.append(pl.Series(values, dtype=self.dtype, strict=False))
        self._values = []


class Columns:
    """Collects the events of each table, and on request the `position` of each in the file."""

    def __init__(self, *, positions: bool = False) -> None:
        self._positions = positions
        self.categories: set[str] = set()
        self.names = Numbering[str]()
        self.threads = Numbering[tuple[int | str, int | str]]()
        self._signatures = Numbering[tuple[str, bytes]]()
        self._volumes = Numbering[bytes]()
        self._collected: dict[str, dict[str, _Column]] = defaultdict(dict)
        self.events = self.untimed = 0

    def add(self, batch: Batch) -> None:
        for category, events in batch.by_category.items():
            self.categories.add(category.lower())
            if target := TABLES.get(category.lower()):
                self._add_category(target, category, events, batch)
        self.events += sum(map(len, batch.by_category.values()))

    def absorb(self, rest: "Columns") -> None:
        """Append the events that another collector has, whose texts have numbers of its own."""
        volumes = self._volumes.of(rest._volumes)
        renumbered = {
            "name": self.names.of(rest.names),
            "thread": self.threads.of(rest.threads),
            "signature": self._signatures.of(rest._signatures),
            "grid": volumes,
            "block": volumes,
        }
        for target, columns in rest._collected.items():
            for key, column in columns.items():
                own = self._collected[target].setdefault(key, _Column(column.dtype))
                own.absorb(column, renumbered.get(key))
        self.categories |= rest.categories
        self.events += rest.events
        self.untimed += rest.untimed

    def table(self, name: str) -> pl.DataFrame:
        """The finished table. What was collected for it is released."""
        if name not in self._collected:
            self._add_category(name, "kernel", [], Batch({}, b"[]"))
        rows = pl.DataFrame(
            [column.series(key) for key, column in self._collected.pop(name).items()]
        )
        volumes = pl.Series([_volume(text) for text in self._volumes], dtype=pl.Int64)
        return rows.with_columns(
            pl.Series(list(self.names), dtype=pl.String).gather(rows["name"]).alias("name"),
            *(volumes.gather(rows[c]).alias(c) for c in ("grid", "block") if c in rows.columns),
        )

    def signatures(self) -> Signatures:
        return Signatures(list(self._signatures))

    def _add_category(self, target: str, category: str, events: list[Event], batch: Batch) -> None:
        if target == "memory":
            self._add_memory(
                [
                    event
                    for event in events
                    if event.name == "[memory]" and -_MAX_US < event.ts < _MAX_US
                ]
            )
            return
        start = np.fromiter([event.ts for event in events], float, len(events))
        duration = np.fromiter([event.dur for event in events], float, len(events))
        timed = (np.abs(start) < _MAX_US) & (duration >= 0) & (duration < _MAX_US)
        if not timed.all():
            phases = compress(batch.phases(category), ~timed)
            self.untimed += sum(phase not in _WITHOUT_DURATION for phase in phases)
            events, start, duration = list(compress(events, timed)), start[timed], duration[timed]
        start_ns = _nanoseconds(start)
        if start.max(initial=0) > _DOUBLE_RESOLVES_NS and (start % 1 + duration % 1).any():
            exact = compress(batch.exact_times(category), timed)
            start_ns = np.array([round(microseconds * 1000) for microseconds in exact])
        is_copy = LAUNCH_KINDS.get(category.lower()) == Kind.COPY
        columns: dict[str, Any] = {
            "name": self.names.of(
                map(_copy_name, events) if is_copy else [event.name for event in events]
            ),
            "start_ns": start_ns,
            "dur_ns": _nanoseconds(duration),
        }
        if self._positions:
            columns["position"] = self.events + np.array(batch.positions(category), np.int64)[timed]
        if target == "launches":
            columns |= self._launch_columns(events, LAUNCH_KINDS[category.lower()])
        elif target == "syncs":
            columns |= self._sync_columns([event.args for event in events])
        else:
            columns["thread"] = self._threads_of(events)
            if target == "calls":
                columns |= self._call_columns([event.args for event in events])
            elif target == "ops":
                columns |= self._op_columns(events, is_range=category.lower() == "user_annotation")
        for key, values in columns.items():
            dtype = pl.String if key in _TEXT_COLUMNS else pl.Int64
            self._collected[target].setdefault(key, _Column(dtype)).extend(values)

    def _add_memory(self, events: list[Event]) -> None:
        columns: dict[str, Any] = {
            "name": np.full(len(events), self.names["[memory]"], np.int32),
            "start_ns": _nanoseconds(np.array([event.ts for event in events], float)),
            "thread": self._threads_of(events),
        }
        args = [event.args for event in events]
        for key in ("memory_bytes", "address", "allocated", "reserved", "device_id", "device_type"):
            columns[key] = _signed(list(map(attrgetter(key), args)))
        for key, values in columns.items():
            self._collected["memory"].setdefault(key, _Column(pl.Int64)).extend(values)

    def _threads_of(self, events: list[Event]) -> np.typing.NDArray[np.int32]:
        pids, tids = [event.pid for event in events], [event.tid for event in events]
        if _all_equal(pids) and _all_equal(tids):
            return np.full(len(events), self.threads[pids[0], tids[0]], np.int32)
        return self.threads.of(zip(pids, tids, strict=True))

    def _op_columns(self, events: list[Event], *, is_range: bool) -> dict[str, Any]:
        args = [event.args for event in events]
        return {
            "is_range": np.full(len(events), is_range),
            "signature": self._signatures.of(
                zip([event.name for event in events], _inputs(args), strict=True)
            ),
            "external_id": [arg.external_id for arg in args],
            "record_id": [arg.record_id for arg in args],
            "call_stack": [arg.call_stack or None for arg in args],
            "sequence": _signed([arg.sequence for arg in args]),
            "forward_thread": _signed([arg.forward_thread for arg in args]),
        }

    def _shared_columns(self, args: list[GpuArgs]) -> dict[str, Any]:
        return {
            "correlation": [arg.correlation for arg in args],
            "external_id": [arg.external_id or arg.old_external_id for arg in args],
            "bytes": [
                whole_number(size) if (size := arg.bytes or arg.size) else None for arg in args
            ],
            "grid": self._volumes_of([arg.grid for arg in args]),
            "block": self._volumes_of([arg.block for arg in args]),
        }

    def _volumes_of(self, texts: list[msgspec.Raw]) -> np.typing.NDArray[np.int32]:
        if _all_equal(texts):
            return np.full(len(texts), self._volumes[bytes(texts[0])], np.int32)
        return self._volumes.of(map(bytes, texts))

    def _call_columns(self, args: list[GpuArgs]) -> dict[str, Any]:
        directions = [arg.kind and _HIP_DIRECTIONS.get(str(arg.kind)) for arg in args]
        return {
            **self._shared_columns(args),
            "kernel": [arg.kernel for arg in args],
            "direction": directions,
        }

    def _launch_columns(self, events: list[Event], kind: Kind) -> dict[str, Any]:
        devices = [e.pid if e.args.device is None else e.args.device for e in events]
        streams = [e.tid if e.args.stream is None else e.args.stream for e in events]
        return {
            **self._shared_columns([event.args for event in events]),
            "kind": [kind.value] * len(events),
            "gpu_pid": _ids([event.pid for event in events]),
            "device": _ids(devices),
            "stream": _ids(streams),
        }

    @staticmethod
    def _sync_columns(args: list[GpuArgs]) -> dict[str, Any]:
        return {
            "correlation": [arg.correlation for arg in args],
            "stream": [whole_number(arg.stream) for arg in args],
            "event_stream": [arg.event_stream for arg in args],
            "event_correlation": [arg.event_correlation for arg in args],
        }
