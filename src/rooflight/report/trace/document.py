"""The view model: everything that a report says, as plain JSON values."""

from collections import Counter

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes.blocking import blocking_calls, blocking_sites
from rooflight.analysis.fixes.what_if import WhatIf
from rooflight.analysis.ops.rows import Flag, Row
from rooflight.analysis.timeline.idle import INHERITED
from rooflight.core.device import Device
from rooflight.core.documents import stamp, us
from rooflight.core.frames import without_folders
from rooflight.core.notices import Notice, texts
from rooflight.core.schemas.report import (
    BlockingEntry,
    DeviceEntry,
    OpEntry,
    OpKernel,
    ReplayEntry,
    ReportDocument,
    UnmodelledEntry,
)
from rooflight.core.schemas.sections import WhatIfEntry
from rooflight.core.text import counted, format_bytes, format_ns, format_share, format_us
from rooflight.core.trace import Mask, ints, step_at
from rooflight.core.version import __version__
from rooflight.findings.ranking import Ranking
from rooflight.report.sections import build_sections
from rooflight.report.trace.candidates import candidates_json, dispatch_us
from rooflight.report.trace.findings import finding_json, saving_json
from rooflight.report.trace.memory import memory_json
from rooflight.report.trace.model import modules_json, stages_json
from rooflight.report.trace.totals import (
    budget_json,
    devices_json,
    steps_json,
    totals_json,
    unexplained_json,
)
from rooflight.report.trace.verdict import verdict

# Past this error in the span, the replay's gains are given with a warning.
_TRUSTED_REPLAY = 0.05
_FLAGS = {
    Flag.CACHED: "above the roof: the data fits the last-level cache",
    Flag.PARTLY_CACHED: "above the roof: enough of the data can stay in the last-level cache",
    Flag.BRIEF: "above the roof: it does not wait for memory, or its time was rounded down",
    Flag.FEWER_PRODUCTS: "above the roof: a Winograd or FFT convolution does fewer FLOPs",
    Flag.UNEXPLAINED: (
        "above the roof: the cost model counts too much, or the device's peak is too low"
    ),
}


def build_document(analysis: Analysis, ranking: Ranking) -> ReportDocument:
    trace = analysis.trace
    report: ReportDocument = {
        **stamp(),
        "rooflight": __version__,
        "trace": {
            "path": trace.path,
            "format": trace.format,
            "on_cpu": trace.on_cpu,
            "has_timeline": trace.has_timeline,
            "rank": trace.rank,
            "world_size": trace.world_size,
            "framework": analysis.framework.value,
        },
        "device": _device(analysis),
        "verdict": "",
        "totals": totals_json(analysis),
        "budget": budget_json(analysis.budget.split_ns().values()),
        "step_budget": budget_json(analysis.step.by_cause_ns.values()),
        "unexplained": unexplained_json(analysis),
        "findings": [finding_json(analysis, ranked) for ranked in ranking.findings],
        "candidates": candidates_json(analysis, ranking),
        "combined": {
            "findings": len(ranking.top),
            **saving_json(analysis, ranking.combined_saving_ns),
        },
        "not_checked": ranking.not_checked,
        "replay": _replay(analysis),
        "steps": steps_json(analysis),
        "devices": devices_json(analysis),
        "blocking_calls": _blocking(analysis),
        "unmodelled": _unmodelled(analysis.work.rows),
        "ops": _ops(analysis),
        "op_kernels": _op_kernels(analysis),
        "stages": stages_json(analysis),
        "modules": modules_json(analysis),
        "memory": memory_json(analysis),
        **build_sections(analysis),
        "warnings": [],
        "warning_kinds": [],
    }
    report["verdict"] = verdict(report, ranking)
    notices = report_notices(analysis, report)
    report["warnings"] = texts(notices)
    report["warning_kinds"] = [notice.kind for notice in notices]
    return report


def _device(analysis: Analysis) -> DeviceEntry:
    device = analysis.device
    return {
        "name": device.name if device else None,
        "peaks_are": device.peaks_are if device else None,
        "mem_bw_gbps": device.mem_bw_gbps if device else None,
        "mem_latency_us": device.mem_latency_us if device else None,
        "latency_borrowed_from": device.latency_borrowed_from if device else None,
        "last_cache_mib": device.last_cache_mib if device else None,
        "peak_tflops": dict(device.peak_tflops) if device else {},
        "name_in_trace": analysis.trace.device_hint.name,
    }


def _ops(analysis: Analysis) -> list[OpEntry]:
    work = analysis.work

    def calls_and_time(launches: Mask) -> list[tuple[int, float]]:
        chosen = work.instances.filter(launches[ints(work.instances["launch"])])
        calls = np.bincount(ints(chosen["row"]), minlength=len(work.rows))
        time = np.bincount(ints(chosen["row"]), ints(chosen["dur_ns"]), len(work.rows))
        return list(zip(calls.tolist(), time.tolist(), strict=True))

    counts = calls_and_time(analysis.window.own), calls_and_time(analysis.typical.launches)
    return [_op(row, analysis.device, *both) for row, *both in zip(work.rows, *counts, strict=True)]


def _op_kernels(analysis: Analysis) -> list[OpKernel]:
    """Of the rows that make several launches a call, or not always the same one."""
    work = analysis.work
    launches = analysis.trace.launches.select("name", "dur_ns", row=work.row_of)
    launches = launches.filter(analysis.typical.launches, pl.col("row") >= 0)
    each = launches.group_by("row", pl.col("name").cast(pl.Categorical)).agg(
        pl.col("dur_ns").sum(), count=pl.len()
    )
    each = each.with_columns(several=pl.len().over("row") > 1).sort("row", "name")
    return [
        {"op_row": row, "kernel": name, "launches": count, "gpu_us": us(ns)}
        for row, name, ns, count, several in each.iter_rows()
        if several or work.rows[row].launches > work.rows[row].calls
    ]


def _op(
    row: Row, device: Device | None, own: tuple[int, float], typical: tuple[int, float]
) -> OpEntry:
    cost, floor, flag = row.cost, row.floor, row.flag(device)
    return {
        "name": row.name,
        "family": row.family,
        "shape": row.shape,
        "calls": row.calls,
        "launches": row.launches,
        "gpu_us": us(row.dur_ns + row.wait_ns),
        "wait_us": us(row.wait_ns),
        "flops": None if cost is None or cost.flops is None else cost.flops * row.calls,
        "bytes": cost.bytes * row.calls if cost else None,
        "floor_us": round(floor.ns * row.calls / 1000, 6) if floor else None,
        "bound": floor.bound.value if floor else None,
        "efficiency": row.efficiency and round(row.efficiency, 6),
        "basis": cost.basis if cost else None,
        "from_config": row.from_config,
        "peak": floor.peak if floor else None,
        "link": cost.link if cost else None,
        "flag": _FLAGS[flag] if flag else None,
        "note": cost.note if cost else None,
        "reason": row.reason,
        "kernel": row.kernel,
        "own_calls": own[0],
        "own_us": us(own[1]),
        "typical_calls": typical[0],
        "typical_us": us(typical[1]),
        "collective": row.message.label if row.message else None,
    }


def _unmodelled(rows: list[Row]) -> list[UnmodelledEntry]:
    time: Counter[str] = Counter()
    for row in rows:
        if row.reason:
            time[row.reason] += row.dur_ns
    return [{"reason": reason, "gpu_us": us(ns)} for reason, ns in time.most_common()]


def _replay(analysis: Analysis) -> ReplayEntry:
    accuracy = analysis.accuracy
    return {
        "measured_us": us(accuracy.measured_ns) if accuracy else None,
        "predicted_us": us(accuracy.predicted_ns) if accuracy else None,
        "median_start_error_us": us(accuracy.median_start_error_ns) if accuracy else None,
        "p95_start_error_us": us(accuracy.p95_start_error_ns) if accuracy else None,
        "launch_latency_us": us(analysis.latencies.launch) if accuracy else None,
        "gap_us": us(analysis.latencies.gap) if accuracy else None,
        "dispatch_us": dispatch_us(analysis),
        "inferred_waits": len(analysis.waits.inferred),
    }


def _blocking(analysis: Analysis) -> list[BlockingEntry]:
    return [
        {
            "call": site["name"],
            "op": site["op"],
            "where": site["place"],
            "count": site["count"],
            "bytes": site["bytes"],
            "direction": site["direction"],
            "host_us": us(site["host_ns"]),
            "idle_us": us(site["idle_ns"]),
            "unexplained": site["unexplained"],
        }
        for site in blocking_sites(blocking_calls(analysis)).to_dicts()
    ]


def what_if_json(result: WhatIf) -> WhatIfEntry:
    return {
        "changes": list(result.changes),
        "step_us": result.step_us,
        "predicted_step_us": result.predicted_step_us,
        "saving_us": result.saving_us,
        "saving_range_us": list(result.saving_range_us),
        "limited_by": result.limited_by,
        "together_with": result.together_with,
        "together_saving_us": result.together_saving_us,
    }


def _slow_steps(analysis: Analysis, report: ReportDocument) -> list[Notice]:
    """Steps far from the typical one, for a reason that the warm-up finding does not give."""
    window, trace = analysis.window, analysis.trace
    start, end = analysis.warm_up.bounds
    stalled = np.bincount(step_at(trace.steps, start) + 1, end - start, trace.steps.height + 1)
    slow = [
        step
        for step, stalled_ns in zip(report["steps"], stalled[window.steps + 1], strict=True)
        if not (step["typical"] or step["partial"])
        and step["window_us"] - sum(step["budget"][cause.key] for cause in INHERITED)
        > (2 * analysis.step_ns + stalled_ns) / 1000
    ]
    if not slow:
        return []
    worst = max(slow, key=lambda step: step["window_us"])
    others = f" and {len(slow) - 1:,} more" if slow[1:] else ""
    text = (
        f"the typical step leaves out step {worst['number']} ({format_us(worst['window_us'])})"
        f"{others}, as slow for no recurring reason; --steps {worst['number']} reports on it"
    )
    return [Notice("slow-step", text)]


def report_notices(analysis: Analysis, report: ReportDocument) -> list[Notice]:
    """The report's warnings, with the subjects that its JSON lacks."""
    warnings = [*analysis.warnings, *analysis.estimate.notices]
    warnings += [
        Notice(
            "partial-step", f"step {step['number']} looks cut off; figures per step leave it out"
        )
        for step in report["steps"]
        if step["partial"] and not analysis.trace.recorded_ns
    ]
    warnings += _slow_steps(analysis, report)
    for site in [site for site in report["blocking_calls"] if site["unexplained"]][:3]:
        moved = f" of {format_bytes(site['bytes'])}" if site["bytes"] is not None else ""
        at = "" if site["where"] == site["call"] else f" at {without_folders(site['where'])}"
        calls = f" over {site['count']:,} calls" if site["count"] > 1 else ""
        warnings.append(
            Notice(
                "unexplained-block",
                f"{site['call']}{moved}{at} blocks for {format_ns(site['host_us'] * 1000)}{calls} "
                "while the GPU shows no work. It may wait for work that is not in the file, so the "
                "time is unexplained and is not a gain",
                subject=(site["call"], without_folders(site["where"])),
            )
        )
    if (accuracy := analysis.accuracy) and accuracy.span_error > _TRUSTED_REPLAY:
        missing = accuracy.measured_ns - accuracy.predicted_ns
        unexplained = report["budget"]["unexplained"] * 1000
        accounted_for = 0 < missing <= unexplained + _TRUSTED_REPLAY * accuracy.measured_ns
        warnings.append(
            Notice(
                "replay-error",
                f"the replay misses the recorded span by {format_share(accuracy.span_error)}, "
                + (
                    "because it leaves out the unexplained time"
                    if accounted_for
                    else "so the savings are rough"
                ),
                subject=accounted_for,
            )
        )
    flags = [row.flag(analysis.device) for row in analysis.work.rows]
    if flagged := flags.count(Flag.UNEXPLAINED):
        warnings.append(
            Notice(
                "above-roof",
                f"{counted(flagged, 'row')} above the roof, by more than the cache explains: "
                "see `flag` in the op table, and check the device",
            )
        )
    return warnings
