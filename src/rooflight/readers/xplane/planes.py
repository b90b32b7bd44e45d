"""The planes of a profile, each as one table of events."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import polars as pl

from rooflight.core.trace import Ints, Schema
from rooflight.readers.xplane.messages import parse

# The facts about an event that are read. Each is a column, null where the event lacks it.
_STATS: Schema = {
    **dict.fromkeys(("correlation_id", "program_id", "run_id", "device_ordinal"), pl.Int64),
    **dict.fromkeys(("step_num", "cuda_graph_id", "cuda_graph_exec_id"), pl.Int64),
    # The ids that tie an event to the one that continues it.
    **dict.fromkeys(("_p", "_c"), pl.Int64),
    **dict.fromkeys(("allocation_bytes", "bytes_allocated", "addr"), pl.Int64),
    **dict.fromkeys(("hlo_op", "hlo_module", "allocator_name"), pl.String),
    **dict.fromkeys(("kernel_details", "memcpy_details", "memset_details"), pl.String),
}
# Times past these are no times: sums of them would overflow.
_LATEST_NS, _LONGEST_PS = 2**61, 2**59


@dataclass(frozen=True)
class Plane:
    name: str
    stats: dict[str, Any]
    message: Any
    stat_names: dict[int, str]

    def event_metadata(self) -> Iterator[tuple[int, str, dict[str, Any]]]:
        """The id, name and facts of each kind of event."""
        for entry in self.message.event_metadata:
            yield entry.key, entry.value.name, _values(entry.value.stats, self.stat_names)


@dataclass(frozen=True)
class Lines:
    # Columns: line (a place in the two lists), name, start_ns, dur_ns, and those of `_STATS`.
    events: pl.DataFrame
    ids: list[int]
    names: list[str]
    untimed: int


def plane_of(data: bytes) -> Plane:
    message = parse("Plane", data)
    stat_names = {entry.key: entry.value.name for entry in message.stat_metadata}
    return Plane(message.name, _values(message.stats, stat_names), message, stat_names)


def lines_of(plane: Plane) -> Lines:
    """Most facts recur, so each distinct one is unpacked once and the events hold its number."""
    numbering: dict[bytes, int] = defaultdict(count().__next__)
    fields, facts, number_of = array("q"), array("q"), numbering.__getitem__
    ids, names, starts, sizes = [], [], [], []
    for data in plane.message.lines:
        line = parse("Line", data)
        for event in line.events:
            facts.extend(map(number_of, event.stats))
            fields.extend((event.metadata, event.offset_ps, event.duration_ps, len(facts)))
        ids.append(line.id)
        names.append(line.name)
        starts.append(line.start_ns)
        sizes.append(len(line.events))
    metadata, offset_ps, duration_ps, stop = np.frombuffer(fields, np.int64).reshape(-1, 4).T
    event_names = {entry.key: entry.value.name for entry in plane.message.event_metadata}
    line_start = np.repeat(np.array(starts, np.int64), np.array(sizes, np.int64))
    owner = np.repeat(np.arange(len(stop)), np.diff(stop, prepend=0))
    events = pl.DataFrame(
        {
            "line": np.repeat(np.arange(len(sizes)), np.array(sizes, np.int64)),
            "name": pl.Series(metadata).replace_strict(
                event_names, default="", return_dtype=pl.String
            ),
            "start_ns": line_start + (offset_ps + 500) // 1000,
            "dur_ns": (duration_ps + 500) // 1000,
            **_columns(plane, list(numbering), np.frombuffer(facts, np.int64), owner, len(stop)),
        }
    ).cast({"name": pl.String})
    timed = (line_start >= 0) & (line_start < _LATEST_NS)
    timed &= (duration_ps >= 0) & (duration_ps < _LONGEST_PS)
    timed &= (offset_ps > -_LONGEST_PS) & (offset_ps < _LONGEST_PS)
    return Lines(events.filter(timed), ids, names, int((~timed).sum()))


def _columns(
    plane: Plane, distinct: list[bytes], facts: Ints, owner: Ints, events: int
) -> dict[str, pl.Series]:
    numbers: dict[str, list[int]] = defaultdict(list)
    values: dict[str, list[Any]] = defaultdict(list)
    for number, data in enumerate(distinct):
        stat = parse("Stat", data)
        if (name := plane.stat_names.get(stat.metadata)) in _STATS and name:
            value = _value(stat, plane.stat_names)
            numbers[name].append(number)
            values[name].append(str(value) if _STATS[name] == pl.String else whole(value))
    columns = {}
    for name, dtype in _STATS.items():
        place = np.full(len(distinct), -1)
        place[numbers[name]] = np.arange(len(numbers[name]))
        own = np.flatnonzero((place >= 0)[facts]) if numbers[name] else facts[:0]
        chosen = np.full(events, len(numbers[name]))
        chosen[owner[own]] = place[facts[own]]
        columns[name] = pl.Series([*values[name], None], dtype=dtype).gather(chosen)
    return columns


def whole(value: object) -> int | None:
    """A number as 64 signed bits. Some releases write numbers as text."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,20}", value):
        value = int(value)
    return (value + 2**63) % 2**64 - 2**63 if isinstance(value, int) else None


def _values(stats: Any, names: dict[int, str]) -> dict[str, Any]:
    return {names.get(stat.metadata, ""): _value(stat, names) for stat in stats}


def _value(stat: Any, names: dict[int, str]) -> object:
    choice = stat.WhichOneof("choice")
    return (
        names.get(stat.reference, "") if choice == "reference" else choice and getattr(stat, choice)
    )
