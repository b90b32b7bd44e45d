"""What the host was running: its lanes in the timeline, and its share of each long gap."""

from collections import Counter

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.timeline.idle import OF_HOST, Cause
from rooflight.core import intervals
from rooflight.core.frames import user_line
from rooflight.core.trace import Ints, Kind, Mask, Nest, Trace, bounds, follow, ints, mask
from rooflight.report.trace.page.detail import Detail, Excerpt, longest
from rooflight.report.trace.page.packing import Names, Packer, Rising

PROFILED_GAPS = 500
_SAMPLES = 100
_HOTTEST = 4
_CALLERS = 5
_CODE_LEVELS = 3
# A frame that spends this share of its time in one child is a wrapper, and gets no level.
_WRAPPER = 0.9


def main_thread(trace: Trace) -> int | None:
    """The thread that marks the steps."""
    return next(iter(trace.steps["thread"].drop_nulls()), None)


def _users_frames(trace: Trace) -> Mask:
    names = trace.frames["name"]
    return mask(names.is_in([name for name in names.unique() if user_line(name)]))


def _users_ops(trace: Trace) -> Mask:
    """Ops and ranges, but for the ranges that mark the steps."""
    return ~mask(trace.ops["name"].is_in(trace.steps["name"].implode()))


def add_host_context(packer: Packer, analysis: Analysis, excerpt: Excerpt, detail: Detail) -> int:
    """The outer levels of the user's code (or ranges), and the outermost ops. Counts the rest."""
    trace = analysis.trace
    is_range, frames = mask(trace.ops["is_range"]), _users_frames(trace)
    nest, wanted = (
        (trace.frames, frames) if frames.any() else (trace.ops, is_range & _users_ops(trace))
    )
    level = _levels(nest, wanted & ~_wrappers(nest, wanted))
    outermost = _levels(trace.ops, ~is_range) == 0
    outermost &= not (trace.launches["kind"] == Kind.OP).any()  # there the ops are the launches
    left_out = 0
    for table, events, drawn, levels in (
        ("code", nest, (level >= 0) & (level < _CODE_LEVELS), level),
        ("host_ops", trace.ops, outermost, np.zeros(trace.ops.height, np.int64)),
    ):
        start, end = bounds(events)
        found = np.flatnonzero(drawn & excerpt.overlaps(start, end))
        rows = longest(found, end - start, detail.host_events)
        left_out += len(found) - len(rows)
        packer.add(
            table,
            {
                "start": Rising(start[rows] - analysis.window.start_ns),
                "dur": (end - start)[rows],
                "name": Names(events["name"][rows])
                if events is trace.ops
                else events["name"][rows],
                "thread": ints(events["thread"])[rows],
                "level": levels[rows],
            },
        )
    return left_out


def _wanted_parents(nest: pl.DataFrame, wanted: Mask) -> Ints:
    parent = ints(nest["parent"])
    return intervals.nearest_ancestor(np.where(wanted, parent, -1), parent, wanted)


def _wrappers(nest: pl.DataFrame, wanted: Mask) -> Mask:
    parent, duration = _wanted_parents(nest, wanted), ints(nest["dur_ns"])
    wrappers = np.zeros(nest.height + 1, np.bool_)
    wrappers[parent[duration >= _WRAPPER * follow(duration, parent)]] = True
    return wrappers[:-1]


def _levels(nest: pl.DataFrame, wanted: Mask) -> Ints:
    """How many wanted rows lie above each wanted row, up to `_CODE_LEVELS`; else -1."""
    parent = above = _wanted_parents(nest, wanted)
    level = np.where(wanted, 0, -1)
    for _ in range(_CODE_LEVELS):
        level += above >= 0
        above = follow(parent, above)
    return level


def add_gap_profiles(packer: Packer, analysis: Analysis, spans: pl.DataFrame) -> None:
    """For the longest gaps: the hottest lines, by even samples, and who called the first."""
    trace = analysis.trace
    start, end = ints(spans["start_ns"]), ints(spans["end_ns"])
    hosts = [*OF_HOST, Cause.IDLE_WARM_UP, Cause.UNEXPLAINED]
    gaps = longest(np.flatnonzero(np.isin(ints(spans["cause"]), hosts)), end - start, PROFILED_GAPS)
    offsets = np.outer((end - start)[gaps], (np.arange(_SAMPLES) + 0.5) / _SAMPLES)
    times = (start[gaps, None] + offsets.astype(np.int64)).ravel()
    frames = _users_frames(trace)
    nest, wanted = (trace.frames, frames) if frames.any() else (trace.ops, _users_ops(trace))
    thread = follow(ints(trace.calls["thread"]), ints(spans["call"])[gaps])
    found = _running(trace, nest, wanted, times, np.repeat(thread, _SAMPLES))
    parent = _wanted_parents(nest, wanted)
    name_of = ints(nest["name"].rank("dense").cast(pl.Int64))
    lines: list[tuple[int, int, int]] = []
    for gap, sampled in zip(gaps.tolist(), found.reshape(-1, _SAMPLES), strict=True):
        lines += [(gap, *line) for line in _profile(sampled[sampled >= 0], name_of, parent)]
    span, row, samples = np.array(lines, np.int64).reshape(-1, 3).T
    # A share of 0 marks a caller of the gap's hottest line.
    packer.add(
        "profiles", {"span": span, "name": nest["name"][row], "percent": samples * 100 // _SAMPLES}
    )


def _running(trace: Trace, nest: pl.DataFrame, wanted: Mask, times: Ints, thread: Ints) -> Ints:
    """The innermost wanted row at each time: on the given thread, else on the main one."""
    nested, threads = Nest(nest), ints(nest["thread"])
    busiest = np.bincount(threads[wanted], minlength=1).argmax()
    main = main_thread(trace)
    found = np.full(len(times), -1)
    for choice in (thread, np.full(len(times), busiest if main is None else main)):
        inner = intervals.innermost(nested, choice, times, times)
        found = np.where(
            found >= 0, found, intervals.nearest_ancestor(inner, nested.parent, wanted)
        )
    return found


def _profile(sampled: Ints, name_of: Ints, parent: Ints) -> list[tuple[int, int]]:
    names = name_of[sampled].tolist()
    example = dict(zip(names, sampled.tolist(), strict=True))
    lines = [(example[name], count) for name, count in Counter(names).most_common(_HOTTEST)]
    caller = lines[0][0] if lines else -1
    for _ in range(_CALLERS):
        if caller < 0 or (caller := int(parent[caller])) < 0:
            break
        lines.append((caller, 0))
    return lines
