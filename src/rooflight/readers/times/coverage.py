"""GPU records that stop before the host's do, or start after them."""

from dataclasses import replace

import numpy as np
import polars as pl

from rooflight.core.notices import Notice
from rooflight.core.text import counted, format_ns
from rooflight.core.trace import Ints, Role, Trace, bounds, follow, ints, mask, step_at

# An op is expected to launch if this share of its calls did, while there were records.
_USUALLY = 0.9
# This many launches must be missing, and this share of them: a few are cut off from any recording.
_LEAST_MISSING, _LEAST_SHARE, _PLENTY = 3, 0.02, 200
_NEVER = 2**62
_MATRIX_OP = r"^aten::(mm|addmm|bmm|baddbmm|\w*convolution\w*)$"


def with_recorded_span(trace: Trace) -> Trace:
    """Set `recorded_ns`, and warn, if the host launched work outside the GPU's records."""
    names, process = np.unique([*trace.processes, ""], return_inverse=True)
    linked = ints(trace.launches["call"].drop_nulls().unique())
    owner = process[ints(trace.calls["thread"]).clip(-1, len(process) - 1)]
    spans = [
        _span(trace, linked[owner[linked] == number], process == number)
        for number in range(len(names))
        if (owner[linked] == number).any()
    ]
    since = max((span[0] for span in spans), default=-_NEVER)
    until = min((span[1] for span in spans), default=_NEVER)
    if (since, until) == (-_NEVER, _NEVER) or since >= until:
        return trace
    trace = replace(trace, recorded_ns=(since, until))
    left_out = int(trace.unrecorded_steps().sum())
    if left_out == trace.steps.height:
        launches = trace.launches.with_columns(step=pl.lit(None, pl.Int32))
        trace = replace(trace, steps=trace.steps.clear(), launches=launches)
    return replace(trace, warnings=(*trace.warnings, _notice(trace, since, until, left_out)))


def _span(trace: Trace, linked: Ints, threads: np.typing.NDArray[np.bool_]) -> tuple[int, int]:
    """Of one process: from after the launches missing at the start, to those at the end."""
    calls, (start, end) = trace.calls, bounds(trace.calls)
    first, last = int(start[linked].min()), int(end[linked].max())
    own = threads[ints(calls["thread"]).clip(-1, len(threads) - 1)]
    lost = start[own & mask(calls["lost"])]
    replays = start[own & mask(calls["role"] == Role.GRAPH_LAUNCH)]
    silent = _silent_ops(trace, linked, threads, first, last)
    empty = _empty_steps(trace)
    least = max(_LEAST_MISSING, min(_LEAST_SHARE * len(linked), _PLENTY))

    def missing(low: int, high: int) -> Ints:
        found = [times[(times >= low) & (times < high)] for times in (lost, replays, silent, empty)]
        enough = max(map(len, found)) >= least or len(found[-1])
        return np.concatenate(found) if enough else np.zeros(0, np.int64)

    before, after = missing(-_NEVER, first), missing(last, _NEVER)
    return int(before.max(initial=-_NEVER - 1)) + 1, int(after.min(initial=_NEVER))


def _silent_ops(
    trace: Trace, linked: Ints, threads: np.typing.NDArray[np.bool_], first: int, last: int
) -> Ints:
    """The starts of ops outside the records that repeat what launched work within them."""
    start, end = bounds(trace.ops)
    own = threads[ints(trace.ops["thread"]).clip(-1, len(threads) - 1)]
    own &= ~mask(trace.ops["is_range"])
    outside = (start >= last) | (end <= first)
    if (own & outside).sum() < _LEAST_MISSING:
        return np.zeros(0, np.int64)
    launched = np.zeros(len(start) + 1, np.bool_)
    launched[follow(ints(trace.calls["op"]), linked)] = True
    ops = trace.ops.select("name", "signature", "thread", "start_ns")
    ops = ops.with_columns(outside=outside, launched=launched[:-1]).filter(own)
    is_outside, signature = pl.col("outside"), pl.col("signature")
    # Only what launched work at least once can be missed.
    launching = ops["name"].filter(ops["launched"]).unique().implode()
    ops = ops.filter(pl.col("name").is_in(launching) | signature.is_null())
    usually = pl.col("launched").filter(~is_outside).mean() >= _USUALLY
    matrix = ops.filter(pl.col("name").str.contains(_MATRIX_OP)).filter(usually.over("name"))
    # The same op may also run on the CPU, but not in the same company.
    in_turn = ops.filter(usually.over(signature)).with_columns(
        second=signature.shift(-1).over("thread"), third=signature.shift(-2).over("thread")
    )
    repeats = (~is_outside).any().over(signature, "second", "third") & is_outside
    varied = pl.any_horizontal(
        pl.col("name") != pl.col("name").shift(-ahead).over("thread") for ahead in (1, 2)
    )
    in_turn = in_turn.with_columns(repeats=repeats & varied & pl.col("third").is_not_null())
    accompanied = pl.any_horizontal(
        pl.col("repeats").shift(back).over("thread") for back in range(3)
    )
    found = (in_turn.filter(accompanied, is_outside), matrix.filter(is_outside))
    return np.unique(np.concatenate([ints(rows["start_ns"]) for rows in found]))


def _empty_steps(trace: Trace) -> Ints:
    """The starts of steps that look like the others, but launched nothing."""
    steps = trace.steps.height
    launches = np.bincount(ints(trace.launches["step"]) + 1, minlength=steps + 1)[1:]
    if launches.all() or not launches.any():
        return np.zeros(0, np.int64)
    operators = ints(trace.ops.filter(~pl.col("is_range"))["start_ns"])
    ops = np.bincount(step_at(trace.steps, operators) + 1, minlength=steps + 1)[1:]
    start, end = bounds(trace.steps)
    usual = np.median(ops[launches > 0])
    empty = (launches == 0) & (np.abs(ops - usual) <= usual / 10)
    # The profiler opens one more step as it stops. With no ops to go by, that one looks the same.
    if not usual and empty.sum() == 1:
        empty[-1] = False
    return np.asarray(start[empty & (end > start)])


def _notice(trace: Trace, since: int, until: int, left_out: int) -> Notice:
    edges = []
    if since > -_NEVER:
        edges.append(f"start only {format_ns(since)} into the trace")
    if until < _NEVER:
        edges.append(f"stop {format_ns(until)} into the trace")
    if trace.steps.height and left_out:
        covered = f"the figures leave out {counted(left_out, 'step')} of {trace.steps.height}"
    else:
        covered = "the figures cover only the recorded part"
        covered += ", which holds no whole step" if left_out else ""
    advice = ". The profiler's buffer may have filled: record fewer steps" if until < _NEVER else ""
    return Notice(
        "gpu-records-incomplete",
        f"the GPU's records {' and '.join(edges)}, although the host launches more work; "
        f"{covered}{advice}",
    )
