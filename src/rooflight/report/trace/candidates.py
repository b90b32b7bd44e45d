"""Every fix that the rules tried, by which `diff` tells a fixed finding from a hidden one."""

import numpy as np

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes import changes
from rooflight.analysis.replay.edit import Edit
from rooflight.core import assumptions
from rooflight.core.documents import us
from rooflight.core.schemas.report import CandidateEntry
from rooflight.core.trace import distinct, mask
from rooflight.findings.ranking import Candidate, Ranking


def candidates_json(analysis: Analysis, ranking: Ranking) -> list[CandidateEntry]:
    listed = {id(ranked.candidate) for ranked in ranking.findings}
    return [_entry(analysis, tried, id(tried) in listed) for tried in ranking.candidates]


def _entry(analysis: Analysis, candidate: Candidate, listed: bool) -> CandidateEntry:
    finding, gains = candidate.finding, analysis.gains
    edit = finding.edit or Edit()
    # Work that is only moved beside other work is still there after the fix.
    shortens = edit.changes_gpu and not edit.least_step_ns
    host_ns = max(gains.host_time_removed_ns(edit), 0) if edit.changes_host else 0.0
    stretch_ns = host_ns / finding.count_per_step if finding.count_per_step else host_ns
    brief_ns = assumptions.BRIEF_STRETCH_FACTOR * analysis.lanes.stretches.long_ns
    waits = finding.count_per_step if _is_about_waits(analysis, edit) else None
    rows = np.unique(analysis.work.row_of[finding.launches if edit.changes_gpu else []])
    return {
        "rule": candidate.rule.name,
        "variant": finding.variant,
        "identity": list(finding.identity),
        "title": finding.title,
        "where": finding.where,
        "listed": listed,
        "saving_us": None if candidate.saving_ns is None else us(candidate.saving_ns),
        "removes_gpu_us": us(max(gains.gpu_time_removed_ns(edit), 0)) if shortens else 0.0,
        "removes_host_us": us(host_ns),
        "removes_waits": round(waits or 0.0, 3),
        "in_brief_stretches": bool(finding.host_activity and stretch_ns < brief_ns),
        "op_rows": rows[rows >= 0].tolist(),
    }


def _is_about_waits(analysis: Analysis, edit: Edit) -> bool:
    """A read-back is at most a copy's call and a sync. Other fixes remove mostly launch calls."""
    if analysis.trace.on_cpu:  # there every op blocks
        return False
    blocking = mask(analysis.trace.calls["blocking"])[distinct(edit.unblocked)]
    return bool(blocking.any() and 2 * blocking.sum() >= len(blocking))


def dispatch_us(analysis: Analysis) -> float | None:
    """The host's time in a step, less its waits and the stretches that count as host work."""
    if not analysis.has_host_timeline:
        return None
    return us(analysis.gains.host_ns(changes.without_pieces(analysis.host_work)))
