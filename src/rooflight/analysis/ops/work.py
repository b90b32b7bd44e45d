"""Grouping launches into op calls, and op calls into rows that are costed once each."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Literal

import numpy as np
import polars as pl

from rooflight.analysis.ops.context import OpContext
from rooflight.analysis.ops.identity import bag_identities, first_equal
from rooflight.analysis.ops.messages import Message, find_messages
from rooflight.analysis.ops.roofline import Bound, Floor, floor_of, noting_other_peak
from rooflight.analysis.ops.settings import op_names, settings_of
from rooflight.core import intervals
from rooflight.core.cost import Cost, MissingSizeError, UnknownCostError
from rooflight.core.device import Device
from rooflight.core.kernel_names import kernel_family
from rooflight.core.opcall import OpCall
from rooflight.core.ops import Attention
from rooflight.core.serving import Setting
from rooflight.core.text import format_bytes
from rooflight.core.trace import (
    Activity,
    Direction,
    Ints,
    Kind,
    Mask,
    Role,
    Trace,
    follow,
    ints,
    mask,
)
from rooflight.costs import wrappers
from rooflight.costs.registry import Model, find_model
from rooflight.costs.times import MATRIX_FAMILIES, Call

# Timer noise can put a kernel a little above its roof; past this it is flagged.
ABOVE_ROOF = 1.05
# The reason of the rows that hold work from before the recording.
EARLIER_REASON = "launched before the recording began"
_HOST_COPIES = [Direction.TO_HOST, Direction.TO_DEVICE]
_FAST_CONV = re.compile("winograd|fft|miopensp3", re.IGNORECASE)
_TIMES = ("dur_ns", "wait_ns")
_LAUNCH_TRAITS = (
    "name",
    "kind",
    "bytes",
    "direction",
    "earlier",
    "replayed",
    "modelled",
    "message",
)


class Flag(Enum):
    """Why a row is above its roof."""

    CACHED = auto()
    PARTLY_CACHED = auto()
    BRIEF = auto()
    UNEXPLAINED = auto()
    FEWER_PRODUCTS = auto()


@dataclass(frozen=True)
class Row:
    """One op at one shape. `cost` and `floor` are of one call; `reason` says why one is absent."""

    name: str
    family: str
    shape: str
    kernel: str
    cost: Cost | None = None
    floor: Floor | None = None
    reason: str | None = None
    # A convolution by Winograd's algorithm or an FFT, which needs fewer FLOPs than are counted.
    saves_products: bool = False
    # What the cost lacks is a size that the model's config would give.
    lacks_size: bool = False
    # The cost follows from the model's config: for each call, or for all of them as a group.
    from_config: Literal["call", "group"] | None = None
    # What a collective sends.
    message: Message | None = None
    calls: int = 0
    launches: int = 0
    dur_ns: int = 0
    # Spent waiting for a predecessor under dependent launch, and no part of `dur_ns`.
    wait_ns: int = 0

    @property
    def efficiency(self) -> float | None:
        return self.floor.ns * self.calls / self.dur_ns if self.floor and self.dur_ns else None

    @cached_property
    def call(self) -> Call:
        """What the kernel-time model needs of it."""
        cost = self.cost
        # The kernel that shows TF32 need not be the longest.
        if cost and self.floor and self.floor.peak == "matrix_tf32":
            cost = replace(cost, precision="tf32")
        return Call(cost, self.family, (self.kernel,))

    def flag(self, device: Device | None) -> Flag | None:
        efficiency = self.efficiency or 0
        if not (self.cost and self.floor and device and efficiency > ABOVE_ROOF):
            return None
        if self.saves_products:
            return Flag.FEWER_PRODUCTS
        if self.floor.bound == Bound.LATENCY:
            return Flag.BRIEF
        has_cache = self.floor.bound == Bound.MEMORY and self.cost.link == "memory"
        cache = (device.last_cache_mib or 0) * 2**20 if has_cache else 0
        if self.cost.bytes <= cache:
            return Flag.CACHED
        # The cache may hold inputs when the kernel starts, and results when it ends.
        too_many = self.cost.bytes * (1 - ABOVE_ROOF / efficiency)
        return Flag.PARTLY_CACHED if too_many <= 2 * cache else Flag.UNEXPLAINED


@dataclass(frozen=True)
class Work:
    # Longest first.
    rows: list[Row]
    # One line an op call, in order of start: row, op, launch (its first), launches, start_ns,
    # dur_ns (summed over its launches), device, stream, step.
    instances: pl.DataFrame
    # For each launch of the trace, its line in `instances`, or -1 if it is not selected.
    instance_of: Ints
    # The distinct messages of the collectives, and for each launch its own, or -1.
    messages: list[Message]
    message_of: Ints

    @cached_property
    def row_of(self) -> Ints:
        """For each launch of the trace, its row, or -1."""
        return np.append(ints(self.instances["row"]), -1)[self.instance_of]


def measure_work(trace: Trace, selected: Mask, device: Device | None) -> Work:
    messages, message_of = find_messages(trace)
    launches = _with_owners(trace).with_columns(message=message_of).filter(selected)
    instances = _instances(launches)
    context = OpContext(trace, ints(instances["op"]))
    settings, setting = settings_of(trace, instances)
    instances = instances.with_columns(
        setting=setting, op_identity=context.identities(ints(instances["op"]))
    )
    instances = instances.with_columns(
        kind_of_call=first_equal(instances.select("launches_identity", "op_identity", "setting"))
    )
    kinds = instances.group_by("kind_of_call", maintain_order=True).agg(
        pl.exclude(*_TIMES, "launches").first(), pl.col(*_TIMES, "launches").sum(), calls=pl.len()
    )
    examples = launches.filter(pl.col("instance").is_in(kinds["instance"].implode()))
    by_length = pl.col("name").sort_by("dur_ns", descending=True).unique(maintain_order=True)
    kinds = kinds.join(
        examples.group_by("instance").agg(kernels=by_length), on="instance", maintain_order="left"
    )
    rows, row_of_kind = _merged(
        [
            _sending(
                _row(kind, context, settings[kind["setting"]], device),
                messages[kind["message"]] if kind["message"] >= 0 else None,
            )
            for kind in kinds.to_dicts()
        ]
    )
    instances = instances.with_columns(
        row=pl.col("kind_of_call").replace_strict(
            kinds["kind_of_call"], row_of_kind, return_dtype=pl.Int32
        )
    )
    instance_of = np.full(trace.launches.height, -1)
    instance_of[selected] = np.searchsorted(ints(instances["launch"]), ints(launches["instance"]))
    kept = ("row", "op", "launch", "launches", "start_ns", "dur_ns", "device", "stream", "step")
    return Work(rows, instances.select(kept), instance_of, messages, message_of)


def _with_owners(trace: Trace) -> pl.DataFrame:
    """Give each launch the op that answers for it, and the first launch of that op call."""
    names = trace.ops["name"]
    models = {name: model for name in op_names(trace) if (model := find_model(name))}
    covering = trace.op_nest.named(name for name, model in models.items() if model.covers_inner)
    innermost = ints(trace.launches["op"])
    cover = intervals.outermost_ancestor(
        innermost, trace.op_nest.parent, covering & ~mask(trace.ops["is_range"])
    )
    if wrapping := [name for name in models if wrappers.is_range(name)]:
        # A launch's op is never a range, but that of its call may be.
        issuing = follow(ints(trace.calls["op"]), ints(trace.launches["call"]))
        wrapper = intervals.outermost_ancestor(
            issuing, trace.op_nest.parent, trace.op_nest.named(wrapping)
        )
        cover = np.where((wrapper >= 0) & ((cover < 0) | (wrapper < cover)), wrapper, cover)
    owner = pl.Series(np.where(cover >= 0, cover, innermost)).replace(-1, None)
    launches = trace.launches.drop("pageable", "workgroups", "workgroup_size").with_columns(
        launch=pl.int_range(pl.len()),
        op=owner,
        op_name=names.gather(owner),
        replayed=(trace.calls["role"] == Role.GRAPH_LAUNCH).gather(trace.launches["call"]),
    )
    # A host copy crosses another link than its op's kernels, and communication waits for peers.
    collectives = [name for name, model in models.items() if model.family == "collective"]
    communicates = pl.col("activity") == Activity.COMMUNICATION
    modelled = (
        pl.col("op_name").is_in(list(models))
        & ~pl.col("direction").is_in([*_HOST_COPIES, Direction.TO_PEER]).fill_null(value=False)
        & (pl.col("op_name").is_in(collectives) | ~communicates)
        & ~_beside_products(launches, models)
    ).fill_null(value=False)
    launches = launches.with_columns(modelled=modelled)
    # The replays of a graph share its captured ops, but each is a call of its own.
    calls = launches.select("op", pl.when("replayed").then("call")).filter(launches["modelled"])
    instance, rows = np.arange(launches.height), np.flatnonzero(mask(launches["modelled"]))
    instance[rows] = rows[first_equal(calls)]
    return launches.with_columns(instance=instance)


def _beside_products(launches: pl.DataFrame, models: dict[str, Model]) -> pl.Expr:
    """The casts and norms that a whole layer launches, where only its products are costed."""
    in_layer = pl.col("op_name").is_in([name for name in models if models[name].products_only])
    kernels = launches.filter(in_layer)["name"].unique()
    others = [name for name in kernels if kernel_family(name) not in MATRIX_FAMILIES]
    return in_layer & pl.col("name").is_in(others)


def _instances(launches: pl.DataFrame) -> pl.DataFrame:
    """A line an op call. `launches_identity` is equal for calls that launched the same."""
    instance = ints(launches["instance"])
    lines, place = (
        np.full(int(instance.max(initial=0)) + 1, len(instance)),
        np.arange(len(instance)),
    )
    np.minimum.at(lines, instance, place)
    is_first = lines[instance] == place
    lines[instance[is_first]] = np.arange(is_first.sum())
    line, instances = lines[instance], launches.filter(is_first)
    times = {name: np.zeros(instances.height, np.int64) for name in _TIMES}
    for name, sums in times.items():
        np.add.at(sums, line, ints(launches[name].fill_null(0)))
    traits = first_equal(launches.select(_LAUNCH_TRAITS))
    return instances.with_columns(
        **times,
        launches=np.bincount(line, minlength=instances.height).astype(np.uint32),
        launches_identity=bag_identities(traits, line, instances.height),
    )


def _row(kind: dict[str, Any], context: OpContext, setting: Setting, device: Device | None) -> Row:
    kernels = tuple(kind["kernels"])
    call = None if kind["op"] is None else context.call(kind["op"], kind["op_name"], kernels)
    model = find_model(call.name) if call and kind["modelled"] else None
    sized = kind["launches"] == kind["calls"] and kind["bytes"] is not None
    if call and sized and call.args is None and kind["activity"] != Activity.COMMUNICATION:
        model = None  # the op has no shapes, but a copy or a fill states its own size
    if call and model and model.uses_setting:
        call = replace(call, setting=setting)
    family = model.family if model else _family_without_model(kind)
    shape, cost = call.describe() if call else "", None
    row = partial(
        Row,
        call.name if call else kind["name"],
        kernel=kernels[0],
        calls=kind["calls"],
        launches=kind["launches"],
        dur_ns=kind["dur_ns"],
        wait_ns=kind["wait_ns"],
        saves_products=bool(model and model.family == "conv")
        and any(map(_FAST_CONV.search, kernels)),
    )
    try:
        cost = model.cost(call) if model and call else _cost_without_model(kind, call)
        shape = shape or format_bytes(cost.bytes)
        if kind["direction"] in _HOST_COPIES:
            shape += f" {kind['direction']}"
        if isinstance(cost.shape, Attention):
            family, shape = "attention", shape + _reach(cost.shape)
        if device is None:
            return row(family, shape, cost=cost, reason="the device is unknown")
        floor = floor_of(cost, device, kernels)
        return _unless_too_fast(
            row(family, shape, cost=noting_other_peak(cost, floor), floor=floor)
        )
    except UnknownCostError as error:
        lacks_size = isinstance(error, MissingSizeError)
        return row(family, shape, cost=cost, reason=str(error), lacks_size=lacks_size)


def _sending(row: Row, message: Message | None) -> Row:
    """A collective's roof is that of the links between GPUs, if they are known to carry it."""
    if message is None:
        return row
    if row.floor and not message.is_local:
        reason = "it may cross a network, whose speed the trace does not give"
        return replace(row, message=message, floor=None, reason=reason)
    if row.floor and row.floor.bound == Bound.MEMORY:
        return replace(row, message=message, floor=replace(row.floor, bound=Bound.LINK))
    return replace(row, message=message)


def _paged(row: Row) -> bool:
    return bool(row.cost and isinstance(row.cost.shape, Attention) and row.cost.shape.paged)


def _reach(shape: Attention) -> str:
    if shape.chunk:
        return f" chunk {shape.chunk}"
    return f" window {shape.window}" if shape.window else ""


def _unless_too_fast(row: Row) -> Row:
    """An op that beats the time of the work that was assumed did less."""
    cost = row.cost
    if not cost or (row.efficiency or 0) <= ABOVE_ROOF:
        return row
    if cost.basis == "upper bound" and _paged(row):
        reason = (
            "needs sliding_window, as it ran too fast to read its whole cache: give --model-config"
        )
        return replace(row, cost=None, floor=None, reason=reason, lacks_size=True)
    if cost.is_loose or (cost.basis == "upper bound" and cost.matrix):
        reason = f"it ran too fast for its estimate, which {cost.note}"
        return replace(row, cost=None, floor=None, reason=reason)
    return row


def _family_without_model(kind: dict[str, Any]) -> str:
    if kind["activity"] == Activity.COMMUNICATION:
        return "collective"
    if kind["direction"] in _HOST_COPIES:
        return "transfer"
    if kind["activity"] == Activity.COPY or kind["kind"] == Kind.FILL:
        return "copy"
    return kernel_family(kind["name"]) or "other"


def _cost_without_model(kind: dict[str, Any], call: OpCall | None) -> Cost:
    """Copies and fills state their own size."""
    size, direction = kind["bytes"], kind["direction"]
    if direction in _HOST_COPIES and size is None and call and call.name == "aten::copy_":
        size = min((tensor.nbytes for tensor in call.tensors), default=None)
    if size is not None and size >= 0 and not kind["earlier"]:
        if direction in (*_HOST_COPIES, Direction.TO_PEER):
            return Cost(flops=0, bytes=size, link="host" if direction in _HOST_COPIES else "peer")
        if kind["kind"] == Kind.FILL:
            return Cost(flops=0, bytes=size, writes=(size,))
        if kind["activity"] == Activity.COPY:
            return Cost(flops=0, bytes=2 * size, reads=(size,), writes=(size,))
    if kind["earlier"]:
        raise UnknownCostError(EARLIER_REASON)
    if kind["replayed"] and not call:
        raise UnknownCostError("replayed from a graph, which records no shapes")
    if call and (model := find_model(call.name)) and model.products_only:
        raise UnknownCostError("only the matrix products of this layer have a cost")
    raise UnknownCostError("no cost model for this op" if call else "the trace has no op for it")


def _merge_key(row: Row) -> object:
    if row.cost and _paged(row):
        # The cache grows with every step; a row for each length would bury the op.
        rated = row.floor and (row.floor.bound, row.floor.peak)
        return row.name, row.shape, row.cost.basis, row.cost.note, rated, row.reason
    return (
        row.name,
        row.family,
        row.shape,
        row.cost or row.kernel,
        row.floor,
        row.reason,
        row.message,
    )


def _together(parts: list[Row]) -> Row:
    """Where the parts cost differently, the cost and the floor are means over the calls."""
    if len(parts) == 1:
        return parts[0]
    calls = sum(part.calls for part in parts)
    row = replace(
        max(parts, key=lambda part: part.dur_ns),
        calls=calls,
        launches=sum(part.launches for part in parts),
        dur_ns=sum(part.dur_ns for part in parts),
        wait_ns=sum(part.wait_ns for part in parts),
    )

    def mean(field: str) -> Any:
        return sum(attrgetter(field)(part) * part.calls for part in parts) / calls

    if row.cost and any(part.cost != row.cost for part in parts):
        cost = replace(row.cost, flops=round(mean("cost.flops")), bytes=round(mean("cost.bytes")))
        floor = row.floor and replace(row.floor, ns=mean("floor.ns"))
        return replace(row, cost=cost, floor=floor)
    return row


def _merged(kinds: list[Row]) -> tuple[list[Row], list[int]]:
    """Join rows that differ in nothing that shows, such as a stride or a learning rate."""
    numbers: dict[object, int] = {}
    group_of = [numbers.setdefault(_merge_key(row), len(numbers)) for row in kinds]
    groups: list[list[Row]] = [[] for _ in numbers]
    for group, row in zip(group_of, kinds, strict=True):
        groups[group].append(row)
    merged = list(map(_together, groups))
    ranked = np.argsort([-row.dur_ns for row in merged], kind="stable")
    return [merged[group] for group in ranked], np.argsort(ranked)[group_of].tolist()
