"""The stretches of time that a finding about idle time selects."""

from dataclasses import dataclass

import numpy as np

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.timeline.idle import OF_HOST, Cause
from rooflight.core import intervals
from rooflight.core.text import counted, format_ns
from rooflight.core.trace import Ints, ints
from rooflight.findings.rule import Finding


@dataclass(frozen=True)
class Stretches:
    start: Ints
    end: Ints
    summary: str
    # Launches that merely follow host work are not what its finding is about.
    with_launches: bool


def finding_stretches(analysis: Analysis, finding: Finding) -> Stretches | None:
    """None for a finding that is about its launches."""
    edit = finding.edit
    if not analysis.has_host_timeline:
        return None
    if finding.stretches:
        return _on_the_host(analysis, finding, *finding.stretches)
    if not (edit and edit.changes_host) or (edit.changes_gpu and not finding.idle_ns):
        return None
    if finding.host_activity:
        return _on_the_host(analysis, finding, edit.cut_starts, edit.cut_ends)
    start, end = _idle_because_of(analysis, edit)
    idle_ns = int((end - start).sum())
    if edit.changes_gpu and idle_ns < analysis.trace.launches["dur_ns"][finding.launches].sum():
        return None
    if not idle_ns:
        return _on_the_host(analysis, finding, edit.cut_starts, edit.cut_ends)
    summary = f"{stretch_count(len(start))}, idle for {each_step(analysis, idle_ns)}"
    return Stretches(*intervals.union(start, end), summary, with_launches=True)


def stretch_count(count: int) -> str:
    return counted(count, "stretch", "stretches")


def each_step(analysis: Analysis, device_ns: float) -> str:
    """Time on the devices in the typical steps, as the budget and the evidence give it."""
    return f"{format_ns(device_ns / analysis.step.divisor)}{a_step(analysis)}"


def a_step(analysis: Analysis) -> str:
    return " a step" if len(analysis.window.steps) > 1 else ""


def _idle_because_of(analysis: Analysis, edit: Edit) -> tuple[Ints, Ints]:
    if len(edit.unblocked):
        spans = analysis.step.spans([Cause.IDLE_BLOCKED])
        spans = spans.filter(np.isin(ints(spans["call"]), edit.unblocked))
        return ints(spans["start_ns"]), ints(spans["end_ns"])
    spans = analysis.step.spans(OF_HOST)
    idle = ints(spans["start_ns"]), ints(spans["end_ns"])
    return intervals.intersect(*idle, edit.cut_starts, edit.cut_ends)[1:]


def _on_the_host(analysis: Analysis, finding: Finding, start: Ints, end: Ints) -> Stretches:
    if finding.one_off_ns is not None:
        time = f"{format_ns(finding.one_off_ns)} of stalls"
    else:
        start, end = intervals.union(start, end)
        time = format_ns(finding.host_ns or float((end - start).sum()) / analysis.typical.count)
        time += f"{a_step(analysis)} on the host"
        if finding.idle_ns and not analysis.trace.on_cpu:
            time += f"; the GPU is idle for {format_ns(finding.idle_ns)}"
    return Stretches(start, end, f"{stretch_count(len(start))}, {time}", with_launches=False)
