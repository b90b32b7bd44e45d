"""Grouping launches into op calls, and op calls into rows that are costed once each."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from rooflight.analysis.ops.context import OpContext
from rooflight.analysis.ops.costing import HOST_COPIES, costed_row, sending
from rooflight.analysis.ops.identity import bag_identities, first_equal
from rooflight.analysis.ops.messages import Message, find_messages
from rooflight.analysis.ops.rows import Row, merged
from rooflight.analysis.ops.settings import op_names, settings_of
from rooflight.core import intervals
from rooflight.core.device import Device
from rooflight.core.kernel_names import kernel_family
from rooflight.core.trace import (
    Activity,
    Direction,
    Ints,
    Mask,
    Role,
    Trace,
    follow,
    ints,
    mask,
)
from rooflight.costs import wrappers
from rooflight.costs.registry import Model, find_model
from rooflight.costs.times import MATRIX_FAMILIES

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
    rows, row_of_kind = merged(
        [
            sending(
                costed_row(kind, context, settings[kind["setting"]], device),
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
        & ~pl.col("direction").is_in([*HOST_COPIES, Direction.TO_PEER]).fill_null(value=False)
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
