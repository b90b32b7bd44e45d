"""A trace without GPU work is analysed with its ops as the launches."""

import re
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


def _launching_ops(ops: pl.DataFrame) -> Mask:
    """The outermost ops with a cost model, and the outermost other operators that hold none."""
    distinct = ops["name"].unique().to_list()
    parent, rows, is_op = ints(ops["parent"]), np.arange(ops.height), ~mask(ops["is_range"])
    working = [name for name in distinct if not NO_WORK.match(name)]
    modelled = is_op & mask(ops["name"].is_in([name for name in working if find_model(name)]))
    operator = is_op & mask(ops["name"].is_in([name for name in working if _OPERATOR.match(name)]))
    holds_modelled = np.zeros(ops.height, np.bool_)
    above = parent[modelled]
    while len(above := np.unique(above[above >= 0])):
        holds_modelled[above] = True
        above = parent[above]
    candidate = modelled | (operator & ~holds_modelled)
    return np.asarray(intervals.outermost_ancestor(rows, parent, candidate) == rows)


def with_ops_as_launches(trace: Trace) -> Trace:
    """Each op becomes a call that blocks while its launch runs on that thread's own stream."""
    ops = trace.ops.with_row_index("op").filter(_launching_ops(trace.ops)).sort("start_ns", "op")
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
