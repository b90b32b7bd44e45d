"""The launches, calls and gaps that the page draws. Times count from the window's start."""

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes.blocking import blocking_calls, blocking_sites
from rooflight.analysis.timeline.idle import Cause
from rooflight.core import intervals
from rooflight.core.text import counted
from rooflight.core.trace import Activity, Ints, Role, bounds, follow, ints, mask
from rooflight.report.trace.page.detail import Detail, Excerpt, longest
from rooflight.report.trace.page.host_data import add_gap_profiles, add_host_context
from rooflight.report.trace.page.packing import Names, Packer, Rising

_OVERVIEW_BINS = 1200
# The runtime's bookkeeping, such as asking for the current device, is drawn only when this slow.
_SLOW_CALL_NS = 20_000


def work_causes(analysis: Analysis) -> Ints:
    """For each launch, the cause that the budget books it under when nothing hides it."""
    launches, window = analysis.trace.launches, analysis.window
    cause = np.full(launches.height, Cause.COMPUTE.value)
    cause[mask(launches["activity"] == Activity.COPY)] = Cause.EXPOSED_COPIES
    cause[mask(launches["activity"] == Activity.COMMUNICATION)] = Cause.EXPOSED_COMMUNICATION
    cause[~window.selected | ((ints(launches["step"]) >= 0) & ~window.own)] = Cause.UNSELECTED_WORK
    cause[mask(launches["earlier"])] = Cause.EARLIER_WORK
    return cause


def add_timeline(
    packer: Packer, analysis: Analysis, excerpt: Excerpt, detail: Detail, last_row: int
) -> list[str]:
    """Returns what was left out, in words."""
    spans = analysis.budget.spans
    spans = spans.filter(
        excerpt.overlaps(ints(spans["start_ns"]), ints(spans["end_ns"]))
        & analysis.trace.has_timeline
    )
    calls, left_out = _chosen_calls(analysis, excerpt, spans, detail)
    place_of_call = np.full(analysis.trace.calls.height, -1)
    place_of_call[calls] = np.arange(len(calls))
    _add_launches(packer, analysis, excerpt.launches, place_of_call, last_row)
    _add_calls(packer, analysis, calls)
    if not analysis.trace.has_timeline:
        return []
    _add_spans(packer, analysis, spans, place_of_call)
    _add_overview(packer, analysis)
    add_gap_profiles(packer, analysis, spans)
    left_out += add_host_context(packer, analysis, excerpt, detail)
    if not left_out:
        return []
    return [f"The host lanes leave out the {counted(left_out, 'shortest event')}."]


def _chosen_calls(
    analysis: Analysis, excerpt: Excerpt, spans: pl.DataFrame, detail: Detail
) -> tuple[Ints, int]:
    calls = analysis.trace.calls
    start, end = bounds(calls)
    needed = np.zeros(calls.height + 1, np.bool_)
    needed[ints(analysis.trace.launches["call"])[excerpt.launches]] = True
    needed[ints(spans["call"])] = True
    matters = mask(calls["blocking"] | (calls["role"] != Role.OTHER)) | (
        end - start > _SLOW_CALL_NS
    )
    others = np.flatnonzero(matters & ~needed[:-1] & excerpt.overlaps(start, end))
    kept = longest(others, end - start, detail.host_events)
    needed[kept] = True
    return np.flatnonzero(needed[:-1]), len(others) - len(kept)


def _add_launches(
    packer: Packer, analysis: Analysis, rows: Ints, place_of_call: Ints, last_row: int
) -> None:
    launches = analysis.trace.launches[rows]
    numbers = ("device", "stream", "bytes", "workgroups", "workgroup_size")
    packer.add(
        "launches",
        {
            "start": Rising(ints(launches["start_ns"]) - analysis.window.start_ns),
            "dur": ints(launches["dur_ns"]),
            "name": Names(launches["name"]),
            "cause": work_causes(analysis)[rows],
            "row": np.minimum(analysis.work.row_of[rows], last_row),
            "call": Rising(follow(place_of_call, ints(launches["call"]))),
            "step": analysis.trace.steps["name"].gather(launches["step"]),
            "line": analysis.sources.lines_of(launches),
            **{name: ints(launches[name]) for name in numbers},
        },
    )


def _add_calls(packer: Packer, analysis: Analysis, rows: Ints) -> None:
    calls, sources = analysis.trace.calls[rows], analysis.sources
    blocking = blocking_calls(analysis)
    sites = blocking_sites(blocking).drop("host_ns", "idle_ns", "count", "bytes")
    blocking = blocking.join(sites.with_row_index("site"), on=sites.columns, nulls_equal=True)
    of_calls = pl.DataFrame({"call": rows}).join(
        blocking, on="call", how="left", maintain_order="left"
    )
    packer.add(
        "calls",
        {
            "start": Rising(ints(calls["start_ns"]) - analysis.window.start_ns),
            "dur": ints(calls["dur_ns"]),
            "name": calls["name"],
            "thread": ints(calls["thread"]),
            "op": sources.ops_of(pl.Series(rows)),
            "line": sources.line[rows],
            "module": sources.module[rows],
            "blocking": mask(calls["blocking"]),
            # The line of the report's `blocking_calls`.
            "site": ints(of_calls["site"]),
            "bytes": ints(of_calls["bytes"]),
            "direction": of_calls["direction"],
        },
    )


def _add_spans(
    packer: Packer, analysis: Analysis, spans: pl.DataFrame, place_of_call: Ints
) -> None:
    start, end = ints(spans["start_ns"]), ints(spans["end_ns"])
    packer.add(
        "spans",
        {
            # Zero but at a device's first span: the spans of a device leave no holes.
            "hole": start - np.append(analysis.window.start_ns, end[:-1]),
            "dur": end - start,
            "device": ints(spans["device"]),
            "cause": ints(spans["cause"]),
            "call": Rising(follow(place_of_call, ints(spans["call"]))),
        },
    )


def _add_overview(packer: Packer, analysis: Analysis) -> None:
    """The whole window in equal bins: time by cause, summed over the devices."""
    window, spans = analysis.window, analysis.budget.spans
    edges = window.start_ns + np.linspace(0, window.length_ns, _OVERVIEW_BINS + 1).astype(np.int64)
    time = np.zeros((len(Cause), _OVERVIEW_BINS), np.int64)
    for part in spans.partition_by("device", "cause"):
        covered = intervals.covered_before(ints(part["start_ns"]), ints(part["end_ns"]), edges)
        time[part["cause"][0]] += np.diff(covered)
    packer.add("overview", {cause.key: time[cause] for cause in Cause})
