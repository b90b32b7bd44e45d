"""Who waits for which launch: streams for other streams, and the host for the GPU."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import starmap

import msgspec
import numpy as np
import polars as pl

from rooflight.analysis.timeline.lanes import Lanes
from rooflight.analysis.timeline.opening import opening_waits
from rooflight.analysis.timeline.turns import streams_taking_turns
from rooflight.core.trace import Activity, Ints, Mask, Role, Trace, bounds, distinct, ints, mask

_ORDERING_ROLES = [
    Role.DEVICE_SYNC,
    Role.STREAM_SYNC,
    Role.EVENT_SYNC,
    Role.RECORD_EVENT,
    Role.WAIT_EVENT,
]
# An event sync that names no event is looked for among this many of the latest records.
_EVENT_CANDIDATES = 16
_OPEN_COLLECTIVES = 1024
_CLOCK_SKEW_NS = 100_000
_COLLECTIVE_OP = "^(nccl:|c10d::|record_param_comms)"


@dataclass(frozen=True)
class Waits:
    # For each launch, its place in `streams`, which has each (device, stream).
    stream: Ints
    streams: list[tuple[int, ...]]
    # The launches that the replay runs, in order of issue, and the call that issues each.
    order: Ints
    issuer: Ints
    # The launches that a launch, or a blocking call, waits for. Stream order is implied.
    # In a loop, a negative number is that launch, counted from the end, in the pass before.
    of_launch: dict[int, list[int]] = field(default_factory=dict)
    of_call: dict[int, list[int]] = field(default_factory=dict)
    # The launches whose waits the trace does not name.
    inferred: set[int] = field(default_factory=set)
    # By device, the end of a wait for work from before the recording that the file lacks.
    opening: dict[int, int] = field(default_factory=dict)


def find_waits(trace: Trace, lanes: Lanes) -> Waits:
    launches = trace.launches
    # With no calls nothing ties streams together, so a device counts as one queue.
    queue = ints(launches["stream"]) * int(launches["call"].count() > 0)
    queues = pl.DataFrame({"device": launches["device"], "queue": queue})
    pairs = queues.unique().sort("device", "queue").with_row_index("stream")
    stream = ints(queues.join(pairs, on=["device", "queue"], maintain_order="left")["stream"])
    earlier, streams = mask(launches["earlier"]), pairs.drop("stream").rows()
    waits = Waits(
        stream, streams, *_in_order(trace, stream, ~earlier), opening=opening_waits(trace)
    )
    walk = _Walk(trace, lanes, waits)
    walk.follow(np.flatnonzero(earlier).tolist())
    walk.run(np.ones(trace.calls.height, np.bool_))
    return waits


def waits_among(
    trace: Trace, lanes: Lanes, recorded: Waits, launches: Mask, calls: Mask, *, loops: bool
) -> Waits:
    """When just these launches and calls run: from an idle GPU, or in a loop."""
    issue = _in_order(trace, recorded.stream, launches)
    waits = Waits(recorded.stream, recorded.streams, *issue, opening=recorded.opening)
    walk = _Walk(trace, lanes, waits)
    if loops:
        walk.follow_itself()
    walk.run(calls)
    return waits


def _in_order(trace: Trace, stream: Ints, chosen: Mask) -> tuple[Ints, Ints]:
    """The chosen launches in order of issue, and the call that issues each."""
    call, earlier = ints(trace.launches["call"]), mask(trace.launches["earlier"])
    # A launch whose call is missing goes out with the one before it on its stream.
    issuer = call.copy()
    for number in distinct(stream[(call < 0) & ~earlier]):
        rows = np.flatnonzero(stream == number)
        issuer[rows] = np.where(call[rows] < 0, np.maximum.accumulate(call[rows]), call[rows])
    order = np.flatnonzero(chosen)
    order = order[np.argsort(issuer[order], kind="stable")]
    return order, issuer[order]


class _Call(msgspec.Struct, gc=False):
    row: int
    role: str
    # The stream and the recording call that the trace names for it, if any.
    stream: int | None
    event: int | None
    # The first call of the collective op that it is part of, if it is.
    op_began: int | None


class _Walk:
    """Goes through the calls in order, keeping what each stream and event stands for.

    Where the trace names no events, a collective waits for the stream that was last launched on,
    and each further wait makes the next launch wait for the oldest collective not yet awaited.
    """

    def __init__(self, trace: Trace, lanes: Lanes, waits: Waits) -> None:
        self.trace, self.waits, streams = trace, waits, waits.streams
        self.lane_of_call = [*lanes.of_call.tolist(), 0]
        self.stream_of = waits.stream.tolist()
        self.device_of_stream = [device for device, _ in streams]
        self.named_streams = {(device, name): i for i, (device, name) in enumerate(streams)}
        # What must finish before anything more can run on a stream.
        self.frontier: dict[int, list[int]] = defaultdict(list)
        self.turns = streams_taking_turns(trace, waits.stream)
        self.records: dict[int, list[int]] = {}
        self.recorded_on = dict(
            trace.calls.select("event_call", "event_stream").drop_nulls().iter_rows()
        )
        self.names_waits = trace.calls.filter(role=Role.WAIT_EVENT)["event_call"].count() > 0
        # By lane: its stream, its latest records, its collectives (with the stream that each
        # came from), the call of the last one, and the waits that have yet to find theirs.
        self.current: dict[int, int] = {}
        self.latest_records: dict[int, deque[list[int]]] = defaultdict(
            lambda: deque(maxlen=_EVENT_CANDIDATES)
        )
        self.unawaited: dict[int, deque[tuple[int, int]]] = defaultdict(
            lambda: deque(maxlen=_OPEN_COLLECTIVES)
        )
        self.last_collective_call: dict[int, int] = defaultdict(lambda: -1)
        self.open_waits: dict[int, int] = defaultdict(int)
        self.launch_end, self.call_end = bounds(trace.launches)[1], bounds(trace.calls)[1]
        self.carried_end = self.launch_end

    def follow(self, launches: list[int]) -> None:
        """Start with these launches under way."""
        for launch in launches:
            self.frontier[self.stream_of[launch]] = [launch]

    def follow_itself(self) -> None:
        """Start as the program ends, with the last launch of each stream still under way."""
        order, stream, count = self.waits.order, self.waits.stream, len(self.stream_of)
        backwards = order[::-1]
        lasts = backwards[np.unique(stream[backwards], return_index=True)[1]]
        self.follow((lasts - count).tolist())
        self.carried_end = self.launch_end.copy()
        # Whether a call can have waited for one is judged by what really came before.
        device = ints(self.trace.launches["device"])
        for number, (last,) in self.frontier.items():
            first = order[stream[order] == number].min()
            before = self.launch_end[:first][stream[:first] == number]
            self.carried_end[last] = before.max(initial=self.waits.opening.get(device[first], 0))
        computing = mask(self.trace.launches["activity"] == Activity.COMPUTE)[order]
        lane = np.array(self.lane_of_call)[self.waits.issuer[computing]]
        lanes, latest = np.unique(lane[::-1], return_index=True)
        self.current = dict(
            zip(lanes.tolist(), stream[order[computing]][::-1][latest].tolist(), strict=True)
        )

    def run(self, calls: Mask) -> None:
        pending, order = deque(self._ordering_calls(calls)), self.waits.order
        is_collective = mask(self.trace.launches["activity"] == Activity.COMMUNICATION)[order]
        issuer, stream = self.waits.issuer, self.waits.stream[order]
        # A launch that only follows the one before it on their stream changes nothing else.
        lane = np.array(self.lane_of_call)[issuer]
        after_call = np.searchsorted([call.row for call in pending], issuer)
        special = is_collective | np.isin(stream, list(self.turns))
        opens = np.diff(after_call, prepend=-1) != 0
        opens[1:] |= (stream[1:] != stream[:-1]) | (lane[1:] != lane[:-1])
        firsts = np.flatnonzero(opens | special | np.roll(special, 1))
        lasts = np.append(firsts[1:], len(order))[: len(firsts)] - 1
        columns = (order[firsts], order[lasts], issuer[firsts], is_collective[firsts])
        for launch, last, call, collective in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            while pending and pending[0].row < call:
                self._call(pending.popleft())
            self._launch(launch, call, collective)
            self.frontier[self.stream_of[last]] = [last]
        for remaining in pending:
            self._call(remaining)

    def _ordering_calls(self, wanted: Mask) -> list[_Call]:
        calls, ops = self.trace.calls.with_row_index("row"), self.trace.ops
        chosen = calls.filter(calls["role"].is_in(_ORDERING_ROLES) | calls["blocking"], wanted)
        op = ops[["name", "start_ns"]].select(pl.all().gather(chosen["op"]))
        began = pl.Series(np.searchsorted(ints(calls["start_ns"]), ints(op["start_ns"])))
        in_collective = op["name"].str.contains(_COLLECTIVE_OP)
        rows = chosen.select(
            "row", "role", "stream", "event_call", pl.when(in_collective).then(began)
        )
        return list(starmap(_Call, rows.iter_rows()))

    def _launch(self, launch: int, call: int, collective: bool) -> None:
        lane, stream = self.lane_of_call[call], self.stream_of[launch]
        named, guessed = self.frontier[stream], []
        if not collective or self.current.get(lane, stream) == stream:
            self.current[lane] = stream
            if self.open_waits[lane]:
                guessed = self._awaited_collectives(lane, stream)
        elif not self.names_waits:
            guessed = self.frontier[self.current[lane]]
            self.unawaited[lane].append((launch, self.current[lane]))
            self.last_collective_call[lane] = call
            self.open_waits[lane] = max(self.open_waits[lane] - 1, 0)
        if stream in self.turns:
            turns = [other for number in self.turns[stream] for other in self.frontier[number]]
            guessed = guessed + [other for other in turns if other not in named]
        if guessed or len(named) > 1 or (named and self.stream_of[named[0]] != stream):
            others = [other for other in (*named, *guessed) if self.stream_of[other] != stream]
            if others:
                self.waits.of_launch[launch] = others
                self.waits.inferred.update([launch] if guessed else [])

    def _awaited_collectives(self, lane: int, stream: int) -> list[int]:
        """Use up the open waits, first on the collectives that this stream itself asked for."""
        queue = self.unawaited[lane]
        chosen = sorted(queue, key=lambda entry: entry[1] != stream)[: self.open_waits.pop(lane, 0)]
        for entry in chosen:
            queue.remove(entry)
        return [launch for launch, _ in chosen]

    def _call(self, call: _Call) -> None:
        lane = self.lane_of_call[call.row]
        if call.role == Role.RECORD_EVENT:
            recorded = self.frontier[self._stream(lane, self.recorded_on.get(call.row))]
            self.records[call.row] = recorded
            self.latest_records[lane].append(recorded)
        elif call.role != Role.WAIT_EVENT:
            self.waits.of_call[call.row] = self._blocks_on(call, lane)
        elif call.event in self.records and call.stream is not None:
            stream = self._stream(lane, call.stream)
            self.frontier[stream] = self._latest(self.frontier[stream] + self.records[call.event])
        # A wait after a collective's launch, inside its op, is the library's own bookkeeping.
        elif call.op_began is None or call.op_began > self.last_collective_call[lane]:
            self.open_waits[lane] += 1

    def _blocks_on(self, call: _Call, lane: int) -> list[int]:
        stream = self._stream(lane, call.stream)
        if call.role == Role.DEVICE_SYNC:
            self.unawaited[lane].clear()
            device_of = self.device_of_stream
            return self._latest(
                [
                    launch
                    for other, launches in self.frontier.items()
                    if other >= 0 and (stream < 0 or device_of[other] == device_of[stream])
                    for launch in launches
                ]
            )
        if call.role == Role.EVENT_SYNC:
            if call.event in self.records:
                return self.records[call.event]
            return self._guess_event(call.row, lane, stream)
        if call.role == Role.STREAM_SYNC:
            if call.stream is None:
                stream = self._guess_stream(call.row, stream)
            awaited = self._awaited_collectives(lane, stream)
            self.frontier[stream] = self._latest(self.frontier[stream] + awaited)
            return self.frontier[stream]
        # A blocking copy, or an op on the CPU, waits for its own launches.
        first, stop = np.searchsorted(self.waits.issuer, (call.row, call.row + 1))
        return self._latest(self.waits.order[first:stop].tolist())

    def _stream(self, lane: int, name: int | None) -> int:
        """The named stream, else the one that this lane last launched on; -1 if it ran nothing."""
        only_stream = 0 if len(self.device_of_stream) == 1 else -1
        current = self.current.get(lane, only_stream)
        if name is None or not self.device_of_stream:
            return current
        key = (self.device_of_stream[max(current, 0)], name)
        if self.trace.threads_in_step and key not in self.named_streams:
            key = next((known for known in self.named_streams if known[1] == name), key)
        if key not in self.named_streams:
            self.named_streams[key] = len(self.device_of_stream)
            self.device_of_stream.append(key[0])
        return self.named_streams[key]

    def _latest(self, launches: list[int]) -> list[int]:
        """Of launches on one stream, waiting for the last covers the rest."""
        if len(launches) < 2:
            return launches
        return list({self.stream_of[launch]: launch for launch in sorted(launches)}.values())

    def _ended(self, launches: list[int]) -> int:
        """When the recording shows the last of them to end."""
        ends = (
            (self.launch_end if launch >= 0 else self.carried_end)[launch] for launch in launches
        )
        return int(max(ends, default=-1))

    def _guess_stream(self, call: int, current: int) -> int:
        """The stream last launched on, unless the call returned before its work had ended."""
        returned = self.call_end[call] + _CLOCK_SKEW_NS
        if current < 0 or self._ended(self.frontier[current]) <= returned:
            return current
        device = self.device_of_stream[current]
        ends = {
            stream: ended
            for stream, launches in self.frontier.items()
            if stream >= 0
            and self.device_of_stream[stream] == device
            and (ended := self._ended(launches)) <= returned
        }
        return max(ends, key=ends.__getitem__, default=-1)

    def _guess_event(self, call: int, lane: int, stream: int) -> list[int]:
        """The latest record that the call can have waited for: it returned after that work."""
        candidates = self.latest_records[lane] or [self.frontier[stream]]
        for launches in reversed(candidates):
            if self._ended(launches) <= self.call_end[call]:
                return list(launches)
        return []
