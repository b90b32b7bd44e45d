"""Giving one kind of op call its cost and its floor, or the reason why it has none."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from rooflight.analysis.ops.context import OpContext
from rooflight.analysis.ops.messages import Message
from rooflight.analysis.ops.roofline import Bound, floor_of, noting_other_peak
from rooflight.analysis.ops.rows import ABOVE_ROOF, EARLIER_REASON, Row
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
    Kind,
)
from rooflight.costs.registry import find_model

HOST_COPIES = [Direction.TO_HOST, Direction.TO_DEVICE]
_FAST_CONV = re.compile("winograd|fft|miopensp3", re.IGNORECASE)


def costed_row(
    kind: dict[str, Any], context: OpContext, setting: Setting, device: Device | None
) -> Row:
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
        if kind["direction"] in HOST_COPIES:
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


def sending(row: Row, message: Message | None) -> Row:
    """A collective's roof is that of the links between GPUs, if they are known to carry it."""
    if message is None:
        return row
    if row.floor and not message.is_local:
        reason = "it may cross a network, whose speed the trace does not give"
        return replace(row, message=message, floor=None, reason=reason)
    if row.floor and row.floor.bound == Bound.MEMORY:
        return replace(row, message=message, floor=replace(row.floor, bound=Bound.LINK))
    return replace(row, message=message)


def _reach(shape: Attention) -> str:
    if shape.chunk:
        return f" chunk {shape.chunk}"
    return f" window {shape.window}" if shape.window else ""


def _unless_too_fast(row: Row) -> Row:
    """An op that beats the time of the work that was assumed did less."""
    cost = row.cost
    if not cost or (row.efficiency or 0) <= ABOVE_ROOF:
        return row
    if cost.basis == "upper bound" and row.is_paged:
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
    if kind["direction"] in HOST_COPIES:
        return "transfer"
    if kind["activity"] == Activity.COPY or kind["kind"] == Kind.FILL:
        return "copy"
    return kernel_family(kind["name"]) or "other"


def _cost_without_model(kind: dict[str, Any], call: OpCall | None) -> Cost:
    """Copies and fills state their own size."""
    size, direction = kind["bytes"], kind["direction"]
    if direction in HOST_COPIES and size is None and call and call.name == "aten::copy_":
        size = min((tensor.nbytes for tensor in call.tensors), default=None)
    if size is not None and size >= 0 and not kind["earlier"]:
        if direction in (*HOST_COPIES, Direction.TO_PEER):
            return Cost(flops=0, bytes=size, link="host" if direction in HOST_COPIES else "peer")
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
