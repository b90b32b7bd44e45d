"""The totals and the time budget, as the report's JSON gives them."""

from collections.abc import Callable, Iterable
from typing import cast

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.ops.rows import Row
from rooflight.analysis.timeline.idle import Cause
from rooflight.analysis.timeline.unexplained import Sign, signs_of
from rooflight.analysis.timeline.window import step_numbers
from rooflight.core import intervals
from rooflight.core.documents import us
from rooflight.core.schemas.report import (
    Budget,
    DeviceTotals,
    LaunchTotals,
    StepEntry,
    Totals,
    UnexplainedEntry,
)
from rooflight.core.trace import Activity, Kind, bounds, distinct, ints, mask
from rooflight.report.trace.model import throughput_json

_PROBABLY = {
    Sign.NO_CALLS: "the host's time, which a trace without its launch calls does not show",
    Sign.BLOCKED: "work that is not in the file, or a host that wakes late: it goes on waiting "
    "after the GPU has run all that the file shows",
    Sign.LOST_KERNELS: "kernels whose records the profiler lost: their launch calls are there",
    Sign.UNLINKED: "the host's time, before launches whose calls are not in the file",
    Sign.HELD_UP: "GPU work that is not in the file, such as another process's or records that "
    "were dropped: kernels that were already queued do not start",
}
_TOTALLED = ("device", "kind", "activity", "start_ns", "dur_ns", "wait_ns")
_CAUSES = [cause.key for cause in Cause]


def budget_json(ns_by_cause: Iterable[float]) -> Budget:
    # Means over devices are not whole nanoseconds; more digits keep the sum exact.
    times = (round(float(ns) / 1000, 6) for ns in ns_by_cause)
    return dict(zip(_CAUSES, times, strict=True))


def unexplained_json(analysis: Analysis) -> list[UnexplainedEntry]:
    """Of the typical step, largest first."""
    spans = analysis.step.spans([Cause.UNEXPLAINED])
    if not (spans.height and analysis.trace.has_timeline):
        return []
    signs = signs_of(analysis.trace, analysis.lanes, analysis.idle, spans)
    times = spans.group_by(signs).agg(ns=(pl.col("end_ns") - pl.col("start_ns")).sum())
    return [
        {"kind": sign, "us": us(ns / analysis.step.divisor), "probably": _PROBABLY[sign]}
        for sign, ns in times.sort("ns", "sign", descending=True).rows()
    ]


def _busy_ns(launches: pl.DataFrame) -> int:
    device, (start, end) = ints(launches["device"]), bounds(launches)
    on_each = (device == number for number in distinct(device))
    return sum(intervals.covered_ns(start[on], end[on]) for on in on_each)


def _launch_totals(launches: pl.DataFrame) -> LaunchTotals:
    """As the file states them: with the time that kernels waited for their predecessors."""
    wait = pl.col("wait_ns").fill_null(0)
    launches = launches.select(
        "device", "kind", "activity", pl.col("start_ns") - wait, pl.col("dur_ns") + wait
    )
    kernels = launches.filter(pl.col("kind") == Kind.KERNEL)
    return {
        "kernels": kernels.height,
        "kernel_us": us(ints(kernels["dur_ns"]).sum()),
        "gpu_busy_us": us(_busy_ns(launches.filter(pl.col("kind") != Kind.OP))),
        "launches": launches.height,
        "launch_us": us(ints(launches["dur_ns"]).sum()),
        "communication_us": us(
            _busy_ns(launches.filter(pl.col("activity") == Activity.COMMUNICATION))
        ),
    }


def totals_json(analysis: Analysis) -> Totals:
    window, launches = analysis.window, analysis.trace.launches
    has_call = ints(launches["call"]) >= 0
    rated = window.selected & (has_call | ~has_call.any())
    rated &= ~mask(launches["activity"] == Activity.COMMUNICATION)
    rows = analysis.work.rows
    time = np.bincount(analysis.work.row_of[rated], ints(launches["dur_ns"])[rated], len(rows))

    def share(counts: Callable[[Row], object]) -> float:
        part = sum(ns for ns, row in zip(time, rows, strict=True) if counts(row))
        return round(float(part / time.sum()), 6) if part else 0.0

    earlier = launches.filter(window.selected & mask(launches["earlier"]))
    return {
        **_launch_totals(launches.select(_TOTALLED).filter(window.selected)),
        "earlier_launches": earlier.height,
        "earlier_us": _launch_totals(earlier)["launch_us"],
        "window_us": us(window.length_ns),
        "steps": len(window.steps),
        "typical_steps": analysis.typical.count if len(window.steps) else 0,
        "step_us": us(analysis.step_ns),
        "costed_share": share(lambda row: row.cost),
        "modelled_share": share(lambda row: row.floor),
        "exact_share": share(lambda row: row.floor and row.cost and row.cost.basis == "exact"),
        **throughput_json(analysis),
    }


def devices_json(analysis: Analysis) -> list[DeviceTotals]:
    launches = analysis.trace.launches.select(_TOTALLED).filter(analysis.window.selected)
    return [
        {
            "id": device,
            **_launch_totals(launches.filter(pl.col("device") == device)),
            "window_us": us(analysis.window.length_ns),
            "budget": budget_json(analysis.budget.split_ns(device).values()),
        }
        for device in analysis.budget.devices
    ]


def steps_json(analysis: Analysis) -> list[StepEntry]:
    window, steps = analysis.window, analysis.trace.steps
    budgets = np.round(analysis.budget.by_part_ns / 1000, 6)
    launches = np.bincount(ints(analysis.trace.launches["step"]) + 1, minlength=steps.height + 1)
    rows, count = window.steps, len(window.steps)
    columns = {
        "number": step_numbers(steps)[rows].tolist(),
        "name": steps["name"].gather(rows).to_list(),
        "phase": steps["phase"].gather(rows).to_list(),
        "partial": window.partial[:count].tolist(),
        "typical": analysis.typical.parts[:count].tolist(),
        "launches": launches[rows + 1].tolist(),
        "host_us": (ints(steps["dur_ns"])[rows] / 1000).tolist(),
        "start_us": ((window.edges[:count] - window.start_ns) / 1000).tolist(),
        "window_us": (np.diff(window.edges)[:count] / 1000).tolist(),
        "budget": (dict(zip(_CAUSES, row, strict=True)) for row in budgets[:count].tolist()),
    }
    entries = zip(*columns.values(), strict=True)
    return cast("list[StepEntry]", [dict(zip(columns, entry, strict=True)) for entry in entries])
