"""The parts of rocprofv3's JSON that are read. Everything else is skipped while decoding."""

import re
from collections import deque
from itertools import groupby
from operator import attrgetter

import msgspec
import polars as pl
from msgspec import field

from rooflight.core.device import DeviceHint
from rooflight.core.errors import RooflightError
from rooflight.core.text import shorten
from rooflight.core.trace import Direction, Schema, Trace
from rooflight.readers.source import Source
from rooflight.readers.system.columns import integers, mapped, stacked
from rooflight.readers.system.rocm import GRID, WORKGROUP, Run, copy_arguments, run_to_trace

MAX_BYTES = 16 << 30
_GPU = 2
# Between two records of a buffer. It cannot match within a string, where quotes are escaped.
_BOUNDARY = re.compile(rb'\}\s*,\s*(?=\{\s*"size"\s*:\s*\d+\s*,\s*"kind"\s*:)')
_LAST_BOUNDARY_WITHIN = 16 << 10
_COPY_ARGUMENT = re.compile(rb'"(?:sizeBytes|kind)"')
# Our columns, and where a record has them.
_FIELDS = {
    "start": "start_timestamp",
    "end": "end_timestamp",
    "thread": "thread_id",
    "correlation": "correlation_id.internal",
    "domain": "kind",
    "operation": "operation",
    "stream": "stream_id.handle",
    "queue": "dispatch_info.queue_id.handle",
    "bytes": "bytes",
    **{name: f"dispatch_info.{name[:-2]}_size.{name[-1]}" for name in GRID + WORKGROUP},
}
# These take all 64 bits.
_UNSIGNED_FIELDS = {
    "symbol": "dispatch_info.kernel_id",
    "device": "dispatch_info.agent_id.handle",
    "source": "src_agent_id.handle",
    "target": "dst_agent_id.handle",
}
_COLUMNS: Schema = {
    **dict.fromkeys([*_FIELDS, "copied_bytes"], pl.Int64),
    **dict.fromkeys(_UNSIGNED_FIELDS, pl.UInt64),
    "direction": pl.Enum(Direction),
}
_SPAN = ("start", "end", "thread", "correlation")


class _Part(msgspec.Struct, gc=False, frozen=True):
    pass


class _Handle(_Part, frozen=True):
    handle: int | None = None


class _Correlation(_Part, frozen=True):
    internal: int | None = None


class _Size(_Part, frozen=True):
    x: int | None = None
    y: int | None = None
    z: int | None = None


class _Dispatch(_Part, frozen=True):
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()
    kernel_id: int | None = None
    grid_size: _Size = _Size()
    workgroup_size: _Size = _Size()


class _Record(_Part, frozen=True):
    kind: int = 0
    operation: int = 0
    thread_id: int | None = None
    correlation_id: _Correlation = _Correlation()
    start_timestamp: int | None = None
    end_timestamp: int | None = None
    stream_id: _Handle = _Handle()
    dispatch_info: _Dispatch = _Dispatch()
    bytes: int | None = None
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    # Decoded for copies only.
    args: msgspec.Raw = msgspec.Raw(b"[]")
    # Set in the record that stands for a batch, which was taken out of the text.
    rooflight_batch: int | None = None


class _Argument(_Part, frozen=True):
    name: str = ""
    value: str | int = ""


class _Buffers(_Part, frozen=True):
    kernel_dispatch: list[_Record] = field(default_factory=list)
    memory_copy: list[_Record] = field(default_factory=list)
    hip_api: list[_Record] = field(default_factory=list)
    marker_api: list[_Record] = field(default_factory=list)
    rccl_api: list[_Record] = field(default_factory=list)


class _Domain(_Part, frozen=True):
    kind: str = ""
    operations: list[str] = field(default_factory=list)


class _Message(_Part, frozen=True):
    key: int
    value: str


class _Strings(_Part, frozen=True):
    buffer_records: list[_Domain] = field(default_factory=list)
    marker_api: list[_Message] = field(default_factory=list)


class _Symbol(_Part, frozen=True):
    kernel_id: int | None = None
    formatted_kernel_name: str = ""
    kernel_name: str = ""


class _Bank(_Part, frozen=True):
    size_in_bytes: int = 0
    width: int = 0
    mem_clk_max: int = 0


class _Agent(_Part, frozen=True):
    id: _Handle = _Handle()
    type: int = 0
    logical_node_id: int | None = None
    name: str = ""
    product_name: str = ""
    cu_count: int | None = None
    max_engine_clk_fcompute: int | None = None
    mem_banks: list[_Bank] = field(default_factory=list)


class _Process(_Part, frozen=True):
    agents: list[_Agent] = field(default_factory=list)
    strings: _Strings = field(default_factory=_Strings)
    kernel_symbols: list[_Symbol] = field(default_factory=list)
    buffer_records: _Buffers = field(default_factory=_Buffers)


class _Document(_Part, frozen=True):
    processes: list[_Process] | _Process = field(name="rocprofiler-sdk-tool")


_RECORDS = msgspec.json.Decoder(list[_Record], strict=False)
_DOCUMENT = msgspec.json.Decoder(_Document, strict=False)
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_Batches = dict[int, pl.DataFrame]


def read_json(source: Source) -> Trace:
    return run_to_trace(_run(source), source.path, "rocprofv3 JSON")


def _run(source: Source) -> Run:
    batches: _Batches = {}
    try:
        document = _decode(_without_batches(source, batches), source)
    except RooflightError:
        if not batches:
            raise
        # Only the whole text gives the true place of the fault.
        batches.clear()
        document = _decode(source.read_all(max_bytes=MAX_BYTES), source)
    processes, run = document.processes, Run()
    for index, process in enumerate(processes if isinstance(processes, list) else [processes]):
        _Reader(process, str(index), batches).add_to(run)
    return run


def _without_batches(source: Source, batches: _Batches) -> bytearray:
    """The text, less the whole records of each chunk, which become a table in `batches`."""
    rest = bytearray()
    for chunk in source.chunks(max_bytes=MAX_BYTES):
        if found := _batch(chunk):
            start, end, batches[len(batches)] = found
            stand_in = b'{"rooflight_batch":%d}' % (len(batches) - 1)
            rest += chunk[:start] + stand_in + chunk[end:]
        else:
            rest += chunk
    return rest


def _batch(chunk: bytes) -> tuple[int, int, pl.DataFrame] | None:
    """None where the chunk holds more than the records of one buffer, or a damaged one."""
    if not (first := _BOUNDARY.search(chunk)):
        return None
    start = first.end()
    near_end = max(start, len(chunk) - _LAST_BOUNDARY_WITHIN)
    if not (last := deque(_BOUNDARY.finditer(chunk, near_end), maxlen=1)):
        return None
    end = last[0].start() + 1
    try:
        records = _RECORDS.decode(b"[" + chunk[start:end] + b"]")
    except _UNDECODABLE:
        return None
    return start, end, _table(records)


def _table(records: list[_Record]) -> pl.DataFrame:
    """Without the columns that no record has."""
    columns = {}
    for name, path in (_FIELDS | _UNSIGNED_FIELDS).items():
        values = list(map(attrgetter(path), records))
        if name == "start" or values.count(None) < len(values):
            columns[name] = pl.Series(values, dtype=_COLUMNS[name], strict=False)
    if any(len(record.args) > len(b"[]") for record in records):
        sizes, directions = zip(*(_copied(record.args) for record in records), strict=True)
        columns["copied_bytes"] = integers(sizes)
        columns["direction"] = pl.Series(directions, dtype=_COLUMNS["direction"])
    return pl.DataFrame(columns)


def _decode(content: bytearray, source: Source) -> _Document:
    try:
        try:
            return _DOCUMENT.decode(content)
        except UnicodeDecodeError:
            return _DOCUMENT.decode(content.decode(errors="replace"))
    except RecursionError:
        cause, place = "its JSON nests deeper than the limit of about 900", None
    except msgspec.ValidationError as error:
        fault, _, where = str(error).partition(" - at ")
        cause, place = f"not what rocprofv3 writes: {fault}", where.strip("`") or None
    except msgspec.DecodeError as error:
        cut_off = source.cut_off or "truncated" in str(error)
        cause, place = "it is cut off" if cut_off else shorten(str(error), 200), None
    raise RooflightError(
        cause, place=place, hint="Copy it again, or record again and let rocprofv3 finish writing."
    )


class _Reader:
    def __init__(self, process: _Process, label: str, batches: _Batches) -> None:
        self._process, self._label, self._batches = process, label, batches
        # The number that the CSV output gives an agent too.
        self._agents = {
            agent.id.handle: index if agent.logical_node_id is None else agent.logical_node_id
            for index, agent in enumerate(process.agents)
        }
        self._operations = {
            (kind, operation): name
            for kind, domain in enumerate(process.strings.buffer_records)
            for operation, name in enumerate(domain.operations)
        }

    def add_to(self, run: Run) -> None:
        buffers = self._process.buffer_records
        run.kernels.append(self._kernels(buffers.kernel_dispatch))
        run.copies.append(self._copies(buffers.memory_copy))
        run.regions += [
            self._hip_calls(buffers.hip_api),
            self._named(buffers.rccl_api).with_columns(domain=pl.lit("RCCL", pl.Categorical)),
            self._marks(buffers.marker_api),
        ]
        for agent in self._process.agents:
            if agent.type == _GPU:
                run.gpus[self._agents[agent.id.handle]] = DeviceHint(
                    name=agent.product_name or None,
                    arch=agent.name or None,
                    multiprocessors=agent.cu_count,
                    memory_bytes=sum(bank.size_in_bytes for bank in agent.mem_banks) or None,
                    clock_mhz=agent.max_engine_clk_fcompute,
                    mem_bus_bits=next((bank.width for bank in agent.mem_banks), None),
                    mem_clock_mhz=next((bank.mem_clk_max for bank in agent.mem_banks), None),
                )

    def _spans(self, records: list[_Record], *more: str) -> pl.DataFrame:
        parts = []
        for number, neighbours in groupby(records, attrgetter("rooflight_batch")):
            batch = None if number is None else self._batches.pop(number, None)
            parts.append(_table(list(neighbours)) if batch is None else batch)
        rows = stacked({name: _COLUMNS[name] for name in (*_SPAN, *more)}, parts)
        return rows.with_columns(process=pl.lit(self._label, pl.Categorical))

    def _named(self, records: list[_Record], *more: str) -> pl.DataFrame:
        rows = self._spans(records, "domain", "operation", *more)
        names = mapped(
            rows.select("domain", "operation").to_struct(),
            lambda key: self._operations.get((key["domain"], key["operation"]), "unnamed"),
            pl.String(),
        )
        return rows.drop("domain", "operation").with_columns(name=names)

    def _agent(self, handles: pl.Series) -> pl.Series:
        return mapped(handles, lambda handle: self._agents.get(handle, handle), pl.Int64())

    def _kernels(self, records: list[_Record]) -> pl.DataFrame:
        symbols = {
            symbol.kernel_id: symbol.formatted_kernel_name or symbol.kernel_name
            for symbol in self._process.kernel_symbols
        }
        rows = self._spans(records, "symbol", "device", "queue", "stream", *GRID, *WORKGROUP)
        names = mapped(rows["symbol"], lambda key: symbols.get(key) or f"kernel {key}", pl.String())
        return rows.drop("symbol").with_columns(self._agent(rows["device"]), name=names)

    def _copies(self, records: list[_Record]) -> pl.DataFrame:
        rows = self._named(records, "source", "target", "stream", "bytes")
        return rows.with_columns(self._agent(rows["source"]), self._agent(rows["target"]))

    def _hip_calls(self, records: list[_Record]) -> pl.DataFrame:
        copies = pl.when(pl.col("name").str.contains("Memcpy"))
        return (
            self._named(records, "copied_bytes", "direction")
            .with_columns(
                domain=pl.lit("HIP", pl.Categorical),
                bytes=copies.then("copied_bytes"),
                direction=copies.then("direction"),
            )
            .drop("copied_bytes")
        )

    def _marks(self, records: list[_Record]) -> pl.DataFrame:
        messages = {message.key: message.value for message in self._process.strings.marker_api}
        rows = self._spans(records)
        names = mapped(rows["correlation"], lambda key: messages.get(key or 0), pl.String())
        return rows.with_columns(name=names, domain=pl.lit("MARKER_CORE", pl.Categorical))


def _copied(text: msgspec.Raw) -> tuple[int | None, str | None]:
    if not _COPY_ARGUMENT.search(text):
        return None, None
    try:
        arguments = msgspec.json.decode(text, type=list[_Argument])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None, None
    return copy_arguments({one.name: str(one.value) for one in arguments})
