"""The parts of an event that are decoded. Shape lists stay raw until known to be distinct."""

import math
import operator
from collections import defaultdict
from contextlib import suppress
from functools import reduce
from types import GenericAlias
from typing import Any, Literal, cast

import msgspec
from msgspec import Raw, field
from msgspec.structs import fields

from rooflight.core.trace import Kind

NULL = Raw(b"null")


class OpArgs(msgspec.Struct, gc=False, frozen=True):
    external_id: int | None = field(default=None, name="External id")
    record_id: int | None = field(default=None, name="Record function id")
    sequence: Any = field(default=None, name="Sequence number")
    forward_thread: Any = field(default=None, name="Fwd thread id")
    values: Raw = field(default=NULL, name="Concrete Inputs")
    types: Raw = field(default=NULL, name="Input type")
    strides: Raw = field(default=NULL, name="Input Strides")
    dims: Raw = field(default=NULL, name="Input Dims")
    old_dims: Raw = field(default=NULL, name="Input dims")
    call_stack: Any = field(default=None, name="Call stack")
    collective: Any = field(default=None, name="Collective name")
    in_elements: Any = field(default=None, name="In msg nelems")
    out_elements: Any = field(default=None, name="Out msg nelems")
    group_size: Any = field(default=None, name="Group size")
    group_name: Any = field(default=None, name="Process Group Name")
    group_ranks: Any = field(default=None, name="Process Group Ranks")
    dtype: Any = None
    kernel_flop: Any = None


class GpuArgs(msgspec.Struct, gc=False, frozen=True):
    """Of launches, runtime calls and syncs."""

    external_id: int | None = field(default=None, name="External id")
    device: Any = None
    stream: Any = None
    kernel: Any = None
    correlation: int | None = None
    grid: Raw = NULL
    block: Raw = NULL
    kind: Any = None
    bytes: Any = None
    size: Any = None
    copy_kind: Any = field(default=None, name="copy kind")
    source_kind: Any = field(default=None, name="src kind")
    target_kind: Any = field(default=None, name="dst kind")
    old_external_id: int | None = field(default=None, name="external id")
    event_stream: int | None = field(default=None, name="wait_on_stream")
    event_correlation: int | None = field(default=None, name="wait_on_cuda_event_record_corr_id")


class MemoryArgs(msgspec.Struct, gc=False, frozen=True):
    reserved: Any = field(default=None, name="Total Reserved")
    allocated: Any = field(default=None, name="Total Allocated")
    memory_bytes: Any = field(default=None, name="Bytes")
    device_id: Any = field(default=None, name="Device Id")
    device_type: Any = field(default=None, name="Device Type")
    address: Any = field(default=None, name="Addr")


# For an event whose category is not known yet.
Args = msgspec.defstruct(
    "Args",
    [
        (info.name, info.type, field(default=info.default, name=info.encode_name))
        for info in {
            info.name: info for part in (OpArgs, GpuArgs, MemoryArgs) for info in fields(part)
        }.values()
    ],
    gc=False,
    frozen=True,
)


class Frame(msgspec.Struct, gc=False):
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = math.nan
    dur: float = math.nan


class Event(Frame, gc=False):
    args: Any = None


def _event_with(args: type, *more: Any, **options: Any) -> type[Event]:
    own = [("args", args, args()), *more]
    return cast("type[Event]", msgspec.defstruct("Event", own, bases=(Event,), gc=False, **options))


AnyEvent = _event_with(Args, ("cat", str, ""))

# Kineto's categories for the host's calls into other accelerators' runtimes.
OTHER_RUNTIMES = (
    *("xpu_runtime", "xpu_driver", "mtia_runtime", "mlu_runtime", "glow_runtime", "hpu_op"),
    *("privateuse1_runtime", "privateuse1_driver"),
)
LAUNCH_KINDS = {
    **dict.fromkeys(("kernel", "mtia_ccp_events"), Kind.KERNEL),
    **dict.fromkeys(("gpu_memcpy", "mlu_memcpy", "memcpy"), Kind.COPY),
    **dict.fromkeys(("gpu_memset", "mlu_memset", "memset"), Kind.FILL),
}
# The table that each category goes to, in lower case. Other categories are skipped unread.
TABLES = {
    **dict.fromkeys(LAUNCH_KINDS, "launches"),
    **dict.fromkeys(
        ("cuda_runtime", "cuda_driver", "runtime", "overhead", *OTHER_RUNTIMES), "calls"
    ),
    **dict.fromkeys(("cpu_op", "operator", "user_annotation"), "ops"),
    "python_function": "frames",
    "cuda_sync": "syncs",
    # Until 2022 these instants had no category.
    **dict.fromkeys(("cpu_instant_event", ""), "memory"),
}
_ARGS = {"ops": OpArgs, "memory": MemoryArgs} | dict.fromkeys(
    ("launches", "calls", "syncs"), GpuArgs
)
_MAX_CATEGORIES = 64


def _struct_of(category: str, more: list[tuple[str, Any]], **options: Any) -> type:
    table = TABLES.get(category.lower())
    if table in _ARGS:
        return _event_with(_ARGS[table], *more, **options)
    base = Frame if table else msgspec.Struct
    return msgspec.defstruct("Event", more, bases=(base,), gc=False, **options)


class _Unmet(msgspec.Struct, tag_field="cat", tag="\0"):
    """Keeps the union a union: a lone struct would also take the events that have no category."""


class EventDecoder:
    """Decodes a JSON array of events, and groups them by category.

    Once a category has been met it gets a struct of its own, with only the fields that it needs.
    That halves the time on frames and flows, which are most of a file.
    """

    def __init__(self) -> None:
        self._general = msgspec.json.Decoder(GenericAlias(list, AnyEvent), strict=False)
        self._category_of: dict[type, str] = {}
        self._by_category: msgspec.json.Decoder[list[Any]] | None = None
        self._alone: dict[str, msgspec.json.Decoder[list[Any]]] = {}
        self._latest: list[str] = []

    def decode(self, text: bytes) -> dict[str, list[Event]]:
        by_category = self._grouped(text)
        self._latest = list(by_category)
        return by_category

    def _grouped(self, text: bytes) -> dict[str, list[Event]]:
        # The profiler writes most categories in one piece, which then needs no sorting out.
        if len(self._latest) == 1 and (alone := self._alone.get(self._latest[0])):
            with suppress(msgspec.ValidationError):
                return {self._latest[0]: alone.decode(text)}
        if self._by_category:
            by_type = defaultdict(list)
            with suppress(msgspec.ValidationError):  # a new category, or an event without one
                for event in self._by_category.decode(text):
                    by_type[type(event)].append(event)
                return {self._category_of.get(kind, ""): events for kind, events in by_type.items()}
        by_category: dict[str, list[Event]] = defaultdict(list)
        for event in self._general.decode(text):
            by_category[event.cat].append(event)
        self._learn(set(by_category) - {"", "\0", *self._category_of.values()})
        return by_category

    def _learn(self, categories: set[str]) -> None:
        if not categories or len(categories) + len(self._category_of) > _MAX_CATEGORIES:
            return
        for category in categories:
            tagged = _struct_of(category, [], tag_field="cat", tag=category)
            self._category_of[tagged] = category
            alone = _struct_of(category, [("cat", Literal[category])], kw_only=True)
            self._alone[category] = msgspec.json.Decoder(GenericAlias(list, alone), strict=False)
        union = reduce(operator.or_, [_Unmet, *self._category_of])
        self._by_category = msgspec.json.Decoder(GenericAlias(list, union), strict=False)
