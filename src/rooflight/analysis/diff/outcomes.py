"""Did it work? What has become of each finding of BEFORE.

A gain that has vanished proves nothing: the other side may now set the pace, or the rule may no
longer see the ops. So a finding is gone only when the work that its fix would remove is.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from rooflight.analysis.diff.comparison import Comparison, OpChange, Part
from rooflight.analysis.diff.side import Fix, Side
from rooflight.core import assumptions
from rooflight.core.frames import without_line


class Status(StrEnum):
    GONE = "gone"
    REDUCED = "reduced"
    REMAINS = "remains"
    # The work is still there, but removing it would now gain less.
    HIDDEN = "hidden"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Outcome:
    finding: Fix
    status: Status
    # The same fix in AFTER, however little it gains there.
    successor: Fix | None = None
    remaining_us: float | None = None
    # The share of the work that the fix would remove which is still there.
    work_left: float | None = None
    # For a fix to GPU work, the measured time of its ops.
    ops: Part | None = None
    why_unknown: str | None = None


def outcomes_of(comparison: Comparison) -> tuple[list[Outcome], list[Fix]]:
    """Those of BEFORE's findings, and the findings of AFTER that BEFORE does not list."""
    successors = _successors(comparison)
    scale = _scale(comparison)
    outcomes = [
        _outcome(comparison, fix, successors.get(id(fix)), scale)
        for fix in comparison.before.fixes
        if fix.listed
    ]
    known = {id(outcome.successor) for outcome in outcomes}
    return outcomes, [fix for fix in comparison.after.fixes if fix.listed and id(fix) not in known]


def _successors(comparison: Comparison) -> dict[int, Fix]:
    """By the `id` of BEFORE's fixes. Minor ones take part, lest theirs pass for another's."""
    sides = comparison.before, comparison.after
    knows_variants = all(side.candidates is not None for side in sides)

    def kind(fix: Fix) -> Hashable:
        return fix.rule, fix.variant if knows_variants else ""

    def is_same(old: Fix, new: Fix) -> bool:
        return old.identity == new.identity

    def is_on_another_line(old: Fix, new: Fix) -> bool:
        return [*map(without_line, old.identity)] == [*map(without_line, new.identity)]

    def has_moved(old: Fix, new: Fix) -> bool:
        """Host work may turn up under any name, and GPU work only in the same ops."""
        if not old.removes_gpu_us or old.removes_waits:
            return True
        rows = {op.row for change in _changes_of(comparison, old) for op in change.pair.after}
        return not rows.isdisjoint(new.op_rows)

    found: dict[int, Fix] = {}
    left = list(comparison.after.fixes)
    tests: list[Callable[[Fix, Fix], bool]] = [is_same, is_on_another_line, has_moved]
    for alike in tests:
        for old in comparison.before.fixes:
            if id(old) in found:
                continue
            if new := next((n for n in left if kind(n) == kind(old) and alike(old, n)), None):
                found[id(old)] = new
                left.remove(new)
    return found


def _changes_of(comparison: Comparison, fix: Fix) -> list[OpChange]:
    rows = set(fix.op_rows)
    changes = (*comparison.ops, *comparison.unmatched)
    return [change for change in changes if any(op.row in rows for op in change.pair.before)]


def _scale(comparison: Comparison) -> float | None:
    """What brings AFTER's figures to as much work as BEFORE's are of."""
    if not comparison.obstacle:
        return 1.0
    timed = [change for change in comparison.ops if change.before_us > 0]
    if not timed:
        return None
    # A median, since the fix itself may change how often some ops run.
    calls = np.quantile(
        [change.before_calls / change.after_calls for change in timed],
        0.5,
        weights=[change.before_us for change in timed],
        method="inverted_cdf",
    )
    return float(calls) * comparison.after.gpu_steps / comparison.before.gpu_steps


def _measured(comparison: Comparison, fix: Fix, scale: float) -> Part | None:
    is_about_waits = fix.removes_waits and 2 * fix.removes_gpu_us < (fix.saving_us or 0)
    if not fix.removes_gpu_us or is_about_waits or not (changes := _changes_of(comparison, fix)):
        return None
    before = sum(op.own_us for change in changes for op in change.pair.before)
    after = sum(op.own_us for change in changes for op in change.pair.after)
    return Part(before / comparison.before.gpu_steps, after / comparison.after.gpu_steps * scale)


def _work_left(old: Fix, new: Fix, scale: float) -> float | None:
    if old.removes_waits:
        return new.removes_waits * scale / old.removes_waits
    if not (whole := old.removes_gpu_us + old.removes_host_us):
        return None
    left = (new.removes_gpu_us + new.removes_host_us) * scale / whole
    # The same kernels from a quicker host are no less work.
    of_gpu = new.removes_gpu_us * scale / old.removes_gpu_us if old.removes_gpu_us else 0.0
    return max(left, min(of_gpu, 1.0))


def _phases(side: Side) -> set[str]:
    return set(filter(None, side.phases))


def _why_unseen(comparison: Comparison, fix: Fix) -> str | None:
    """Why AFTER might lack a finding that nobody fixed."""
    before, after = comparison.before, comparison.after
    if reason := after.not_checked.get(fix.rule):
        return f"AFTER cannot be checked for it: {reason}"
    if before.trace.on_cpu != after.trace.on_cpu:
        return "only one of the traces has GPU work"
    if not comparison.are_alike:
        return "the traces run mostly different ops"
    if _phases(after) and _phases(before) - _phases(after):
        return "AFTER lacks a phase that BEFORE has"
    if before.candidates is None or after.candidates is None:
        name = "BEFORE" if before.candidates is None else "AFTER"
        return f"{name} was saved by a version that kept too little to tell; give its trace"
    return None


def _outcome(
    comparison: Comparison, fix: Fix, successor: Fix | None, scale: float | None
) -> Outcome:
    if scale is None:
        return Outcome(fix, Status.UNKNOWN, successor, why_unknown="the traces share no op")
    ops, unseen = _measured(comparison, fix, scale), _why_unseen(comparison, fix)
    if unseen and successor is None:
        return Outcome(fix, Status.UNKNOWN, ops=ops, why_unknown=unseen)
    now = successor or Fix(fix.rule, saving_us=0.0)
    remaining = None if now.saving_us is None else max(now.saving_us, 0.0) * scale
    if not fix.saving_us or remaining is None:
        return Outcome(fix, Status.REMAINS if successor else Status.GONE, successor, remaining)
    gain_left = remaining / fix.saving_us
    work_left = None if comparison.after.candidates is None else _work_left(fix, now, scale)
    status = _status(gain_left, gain_left if work_left is None else work_left)
    doubt = unseen or _doubt(comparison, fix, now, ops, scale)
    if doubt and status in (Status.GONE, Status.REDUCED):
        remaining = remaining if successor else None
        return Outcome(fix, Status.UNKNOWN, successor, remaining, ops=ops, why_unknown=doubt)
    return Outcome(fix, status, successor, remaining, work_left, ops)


def _doubt(
    comparison: Comparison, old: Fix, new: Fix, ops: Part | None, scale: float
) -> str | None:
    """Where measured times do not bear out that there is less to remove."""
    least = assumptions.LEAST_MEASURED_SHARE
    claimed = old.removes_gpu_us - new.removes_gpu_us * scale
    if ops and not old.removes_waits and claimed > 0 and -ops.change_us < least * claimed:
        return "the rule finds less in AFTER, but the ops are hardly faster"
    before, after = (side.replay.dispatch_us for side in (comparison.before, comparison.after))
    if old.in_brief_stretches and before is not None and after is not None:
        claimed = old.removes_host_us - new.removes_host_us * scale
        if claimed - (after * scale - before) < least * claimed:
            return "AFTER has fewer long stretches of it, but that much more time in short ones"
    return None


def _status(gain_left: float, work_left: float) -> Status:
    if gain_left >= assumptions.UNCHANGED_FROM:
        return Status.REMAINS
    if work_left >= assumptions.UNCHANGED_FROM:
        return Status.HIDDEN if gain_left < assumptions.HIDDEN_BELOW else Status.REMAINS
    return Status.GONE if max(gain_left, work_left) <= assumptions.GONE_BELOW else Status.REDUCED
