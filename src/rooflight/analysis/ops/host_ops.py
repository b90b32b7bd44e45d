"""A trace without GPU work is analysed with its ops as the launches."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from rooflight.core import intervals
from rooflight.core.op_names import NO_WORK
from rooflight.core.trace import (
    CALLS,
    LAUNCHES,
    Activity,
    Kind,
    Mask,
    Role,
    Trace,
    bounds,
    ints,
    mask,
    references,
    step_at,
    table,
)
from rooflight.costs.registry import find_model

_OPERATOR = re.compile(r"(?!autograd::|torch::|profiler::|c10d::|inductor::_)\w+::\w+$")
# Inductor marks its C++ kernels only with `config.cpp.enable_kernel_profile`.
_MARKED_KERNEL = r"^(graph_\d+_)?cpp_fused"
_COMPILED_GRAPH, _UNMARKED_KERNEL = r"^## Call CompiledFxGraph", "inductor::fused_kernels"
# No dispatch takes this long, so it is work.
_LEAST_WORK_NS = 100_000
# All that an op which computes by itself calls, to prepare its input and check its result.
# One that calls any other family is a wrapper, and its own time is overhead.
_HELPING_FAMILIES = ("copy", "elementwise", "reduction")


def _holding(ops: pl.DataFrame, held: Mask) -> Mask:
    """The ops that have one of `held` inside them, at any depth."""
    parent, holds = ints(ops["parent"]), np.zeros(ops.height, np.bool_)
    above = parent[held]
    while len(above := np.unique(above[above >= 0])):
        holds[above] = True
        above = parent[above]
    return holds


def _computing_themselves(ops: pl.DataFrame, families: dict[str, str]) -> list[str]:
    """The aten ops that spend most of their time outside the ops that they call, as an SVD does."""
    inner = np.bincount(ints(ops["parent"]) + 1, ints(ops["dur_ns"]), ops.height + 1)[1:]
    main = [name for name, family in families.items() if family not in _HELPING_FAMILIES]
    wraps = _holding(ops, mask(ops["name"].is_in(main)))
    own = pl.col("dur_ns") - pl.col("inner")
    by_name = ops.select("name", "dur_ns", inner=inner, wraps=wraps).group_by("name")
    # In most calls, since one may stall or set itself up.
    mostly = ((own >= _LEAST_WORK_NS) & (own > pl.col("inner"))).mean() > 0.5
    works = by_name.agg(works=mostly & ~pl.col("wraps").any())
    return [name for name in works.filter("works")["name"] if name.startswith("aten::")]


def _launching_ops(ops: pl.DataFrame) -> Mask:
    """The outermost ops that are known to work, and other outermost operators that hold none."""
    names = [name for name in ops["name"].unique() if not NO_WORK.match(name)]
    parent, rows, is_op = ints(ops["parent"]), np.arange(ops.height), ~mask(ops["is_range"])
    families = {name: model.family for name in names if (model := find_model(name))}
    working = {name for name in names if name in families or re.match(_MARKED_KERNEL, name)}
    working |= set(_computing_themselves(ops, families)) & set(names)
    works = is_op & mask(ops["name"].is_in(list(working)))
    operator = is_op & mask(ops["name"].is_in([name for name in names if _OPERATOR.match(name)]))
    candidate = works | (operator & ~_holding(ops, works))
    return np.asarray(intervals.outermost_ancestor(rows, parent, candidate) == rows)


def _unmarked_kernels(trace: Trace, launching: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The long gaps between the ops of a compiled graph, for each thread."""
    if trace.op_nest.matching(_MARKED_KERNEL).any():
        return
    graphs = trace.ops.filter(trace.op_nest.matching(_COMPILED_GRAPH))
    for (thread,), own in graphs.partition_by("thread", as_dict=True).items():
        ops = launching.filter(thread=thread)
        _, start, end = intervals.subtract(*intervals.union(*bounds(own)), *bounds(ops))
        gaps = pl.DataFrame({"start_ns": start, "dur_ns": end - start})
        yield gaps.filter(pl.col("dur_ns") >= _LEAST_WORK_NS).with_columns(
            name=pl.lit(_UNMARKED_KERNEL), thread=pl.lit(thread)
        )


def with_ops_as_launches(trace: Trace) -> Trace:
    """Each op becomes a call that blocks while its launch runs on that thread's own stream."""
    ops = trace.ops.with_row_index("op").filter(_launching_ops(trace.ops))
    ops = pl.concat([ops, *_unmarked_kernels(trace, ops)], how="diagonal_relaxed")
    ops = ops.sort("start_ns", "op")
    calls = ops.with_columns(
        role=pl.lit(Role.LAUNCH.value),
        blocking=True,
        frame=references(intervals.innermost(trace.frame_nest, ints(ops["thread"]), *bounds(ops))),
    )
    launches = ops.with_columns(
        kind=pl.lit(Kind.OP.value),
        activity=pl.lit(Activity.COMPUTE.value),
        device=0,
        stream="thread",
        call=pl.int_range(pl.len()),
        step=references(step_at(trace.steps, ints(ops["start_ns"]))),
    )
    return replace(
        trace, launches=table(LAUNCHES, launches), calls=table(CALLS, calls), on_cpu=True
    )
