"""The parts of an event that are decoded. Shape lists stay raw until known to be distinct."""

import math
import operator
from collections import defaultdict
from contextlib import suppress
from functools import reduce
from types import GenericAlias
from typing import Any

import msgspec
from msgspec import Raw, field

from rooflight.core.trace import Kind

NULL = Raw(b"null")


class Args(msgspec.Struct, gc=False, frozen=True):
    external_id: int | None = field(default=None, name="External id")
    dims: Raw = field(default=NULL, name="Input Dims")
    types: Raw = field(default=NULL, name="Input type")
    strides: Raw = field(default=NULL, name="Input Strides")
    values: Raw = field(default=NULL, name="Concrete Inputs")
    correlation: int | None = None
    record_id: int | None = field(default=None, name="Record function id")
    device: Any = None
    stream: Any = None
    grid: Raw = NULL
    block: Raw = NULL
    kind: Any = None
    kernel: Any = None
    bytes: Any = None
    size: Any = None
    copy_kind: Any = field(default=None, name="copy kind")
    source_kind: Any = field(default=None, name="src kind")
    target_kind: Any = field(default=None, name="dst kind")
    old_external_id: int | None = field(default=None, name="external id")
    old_dims: Raw = field(default=NULL, name="Input dims")
    call_stack: Any = field(default=None, name="Call stack")
    event_stream: int | None = field(default=None, name="wait_on_stream")
    event_correlation: int | None = field(default=None, name="wait_on_cuda_event_record_corr_id")
    collective: Any = field(default=None, name="Collective name")
    in_elements: Any = field(default=None, name="In msg nelems")
    out_elements: Any = field(default=None, name="Out msg nelems")
    group_size: Any = field(default=None, name="Group size")
    group_name: Any = field(default=None, name="Process Group Name")
    group_ranks: Any = field(default=None, name="Process Group Ranks")
    dtype: Any = None
    kernel_flop: Any = None
    sequence: Any = field(default=None, name="Sequence number")
    forward_thread: Any = field(default=None, name="Fwd thread id")
    memory_bytes: Any = field(default=None, name="Bytes")
    address: Any = field(default=None, name="Addr")
    allocated: Any = field(default=None, name="Total Allocated")
    reserved: Any = field(default=None, name="Total Reserved")
    device_id: Any = field(default=None, name="Device Id")
    device_type: Any = field(default=None, name="Device Type")


NO_ARGS = Args()


class Frame(msgspec.Struct, gc=False):
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = math.nan
    dur: float = math.nan


class Event(Frame, gc=False):
    args: Args = NO_ARGS


class AnyEvent(Event, gc=False):
    cat: str = ""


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
_MAX_CATEGORIES = 64


class _Unmet(msgspec.Struct, tag_field="cat", tag="\0"):
    """Keeps the union a union: a lone struct would also take the events that have no category."""


class EventDecoder:
    """Decodes a JSON array of events, and groups them by category.

    Once a category has been met it gets a struct of its own, with only the fields that it needs.
    That halves the time on frames and flows, which are most of a file.
    """

    def __init__(self) -> None:
        self._general = msgspec.json.Decoder(list[AnyEvent], strict=False)
        self._category_of: dict[type, str] = {}
        self._by_category: msgspec.json.Decoder[list[Any]] | None = None

    def decode(self, text: bytes) -> dict[str, list[Event]]:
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
            table = TABLES.get(category.lower())
            base = Frame if table == "frames" else Event if table else msgspec.Struct
            struct = msgspec.defstruct(
                "Tagged", [], bases=(base,), tag_field="cat", tag=category, gc=False
            )
            self._category_of[struct] = category
        union = reduce(operator.or_, [_Unmet, *self._category_of])
        self._by_category = msgspec.json.Decoder(GenericAlias(list, union), strict=False)
