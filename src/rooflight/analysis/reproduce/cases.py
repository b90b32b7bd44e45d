"""The distinct op calls of the typical step, each with its time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes import changes
from rooflight.analysis.fixes.what_if import op_calls
from rooflight.analysis.ops.context import OpContext
from rooflight.analysis.ops.rows import Row
from rooflight.core.kernel_names import kernel_family
from rooflight.core.opcall import OpCall
from rooflight.core.trace import Floats, Ints, Role, follow, ints
from rooflight.costs.times import MATRIX_FAMILIES, Call, Workload, estimate


@dataclass(frozen=True)
class Case:
    """One op with one set of arguments. `calls` and `ns` are of a step."""

    # Without `args` where the trace has no op or no shapes for the kernel.
    call: OpCall
    row: Row
    calls: float
    ns: float
    # Of one call together with the ops that it calls, which is what running it again takes.
    whole_call_ns: float
    best_call_ns: float | None
    # For a copy between the host and the device.
    direction: str | None = None
    pageable: bool = False
    replayed: bool = False
    strides_are_recorded: bool = False

    @property
    def in_tf32(self) -> bool:
        cost = self.row.call.cost
        return cost is not None and cost.precision == "tf32"

    def joined(self, other: "Case") -> "Case":
        calls = self.calls + other.calls
        whole_ns = self.whole_call_ns * self.calls + other.whole_call_ns * other.calls
        call_ns, ns = whole_ns / calls, self.ns + other.ns
        best_ns = self.best_call_ns and min(self.best_call_ns, call_ns)
        return replace(self, calls=calls, ns=ns, whole_call_ns=call_ns, best_call_ns=best_ns)


def find_cases(analysis: Analysis, patterns: Sequence[str] = ()) -> list[Case]:
    """Longest first. With `patterns`, only the op calls that one of them matches."""
    typical = changes.own_instances(analysis)
    matched = [_matching(analysis, pattern, typical) for pattern in patterns]
    calls = _op_calls(analysis, typical, np.concatenate(matched or [typical]))
    kinds = calls.group_by("signature", "row", maintain_order=True).agg(
        pl.col("op", "direction", "pageable", "replay").first(),
        pl.col("ns", "whole_ns", "best_ns").sum(),
        calls=pl.len(),
    )
    context, steps = OpContext(analysis.trace, ints(kinds["op"])), analysis.typical.count
    tensors = (tensor for call in analysis.trace.signatures for tensor in call.tensors)
    has_strides = any(tensor.strides for tensor in tensors)
    cases: dict[object, Case] = {}
    for kind in kinds.sort("ns", descending=True, maintain_order=True).iter_rows(named=True):
        row = analysis.work.rows[kind["row"]]
        call = OpCall(row.name, kernels=(row.kernel,))
        if kind["op"] is not None:
            call = context.call(kind["op"], row.name, call.kernels)
        # What the traced kernel took is within reach, whatever the estimate says.
        best_ns = np.minimum(kind["best_ns"], kind["whole_ns"]) / kind["calls"]
        case = Case(
            call,
            row,
            calls=kind["calls"] / steps,
            ns=kind["ns"] / steps,
            whole_call_ns=kind["whole_ns"] / kind["calls"],
            best_call_ns=None if np.isnan(best_ns) else float(best_ns),
            direction=kind["direction"],
            pageable=kind["pageable"],
            replayed=kind["replay"] is not None,
            strides_are_recorded=has_strides,
        )
        key = (kind["row"], *map(_apart_from_value, call.args or ()))
        cases[key] = cases[key].joined(case) if key in cases else case
    return sorted(cases.values(), key=lambda case: -case.ns)


def _apart_from_value(argument: object) -> object:
    """A learning rate that changes with every step makes no new case."""
    if isinstance(argument, tuple):
        return tuple(map(_apart_from_value, argument))
    return float if isinstance(argument, float) and argument not in (0, 1) else argument


def _matching(analysis: Analysis, pattern: str, typical: Ints) -> Ints:
    """Brackets mean something else in a glob, so an op with its shape is matched as it stands."""
    rows = [at for at, row in enumerate(analysis.work.rows) if f"{row.name} {row.shape}" == pattern]
    chosen = typical[np.isin(ints(analysis.work.instances["row"])[typical], rows)]
    return chosen if len(chosen) else op_calls(analysis, pattern)


def _best_ns(analysis: Analysis) -> Floats:
    """For each row, what good libraries take at its very shape, or NaN."""

    def judged(row: Row) -> Call:
        is_matrix = bool({row.family, kernel_family(row.kernel)} & set(MATRIX_FAMILIES))
        if row.floor and row.cost and not (is_matrix and row.cost.flops is None):
            return row.call
        return Call(None, row.family)

    rows = analysis.work.rows
    if analysis.device is None or not rows:
        return np.full(len(rows), np.nan)
    return estimate(Workload(map(judged, rows)), analysis.device).ns


def _op_calls(analysis: Analysis, instances: Ints, chosen: Ints) -> pl.DataFrame:
    """A line a chosen op call. An op without a cost model has an instance for each kernel."""
    trace, parts = analysis.trace, analysis.work.instances[instances]
    first = trace.launches[ints(parts["launch"])]
    replayed = (trace.calls["role"] == Role.GRAPH_LAUNCH).gather(first["call"])
    parts = parts.select(
        "op",
        "row",
        chosen=np.isin(instances, chosen),
        ns="dur_ns",
        best_ns=_best_ns(analysis)[ints(parts["row"])],
        direction=first["direction"].cast(pl.String),
        pageable=first["pageable"],
        # The replays of a graph share its captured ops, but each is a call of its own.
        replay=pl.when(replayed).then(first["call"]),
        alone=pl.when(pl.col("op").is_null()).then(pl.Series(instances)),
    )
    calls = (
        parts.sort("ns", descending=True, maintain_order=True)
        .group_by("op", "replay", "alone", maintain_order=True)
        .agg(
            pl.exclude("ns", "best_ns", "chosen").first(),
            pl.col("ns", "best_ns").sum(),
            pl.col("chosen").any(),
        )
    )
    ops, parent = ints(calls["op"]), ints(trace.ops["parent"])
    return calls.with_columns(
        signature=follow(ints(trace.ops["signature"]), ops),
        whole_ns=_with_inner_ops(calls["ns"].to_numpy().astype(float), ops, parent),
        best_ns=_with_inner_ops(calls["best_ns"].to_numpy(), ops, parent),
    ).filter("chosen")


def _with_inner_ops(times: Floats, ops: Ints, parent: Ints) -> Floats:
    """Each call's time plus that of the calls within its op."""
    # The last place takes the calls that have no op, or no op above them.
    within = np.zeros(len(parent) + 1)
    above = follow(parent, ops)
    while (above >= 0).any():
        np.add.at(within, above, times)
        above = follow(parent, above)
    within[-1] = 0
    repeats = np.bincount(ops % len(within), minlength=len(within))
    return np.asarray(times + within[ops] / repeats[ops])


def by_reason(left_out: Sequence[tuple[Case, str]]) -> list[tuple[str, str, float]]:
    """The op, the reason and the time, longest first."""
    times: Counter[tuple[str, str]] = Counter()
    for case, reason in left_out:
        times[case.call.name, reason] += round(case.ns)
    return [(name, reason, ns) for (name, reason), ns in times.most_common()]
