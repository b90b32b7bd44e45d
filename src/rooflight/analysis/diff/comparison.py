"""What changed between two reports, in parts that sum to the whole change."""

from dataclasses import dataclass, replace

from rooflight.analysis.diff.matching import Match, Pair, line_up
from rooflight.analysis.diff.side import Op, Side
from rooflight.analysis.timeline.idle import Cause
from rooflight.core.text import shorten

BUSY = (Cause.COMPUTE.key, Cause.EXPOSED_COMMUNICATION.key, Cause.EXPOSED_COPIES.key)
# Mean steps compare while each phase's share of the steps differs by no more than this.
_PHASE_TOLERANCE = 0.02
# Below this share of the time in ops that both run, they are hardly the same program.
_ALIKE = 0.5
_FLOPS_TOLERANCE = 0.01


@dataclass(frozen=True)
class Part:
    before_us: float
    after_us: float

    @property
    def change_us(self) -> float:
        return self.after_us - self.before_us


@dataclass(frozen=True)
class OpChange(Part):
    pair: Pair
    # In a step on one GPU; without comparable steps, in the whole trace.
    before_calls: float
    after_calls: float


@dataclass(frozen=True)
class Comparison:
    before: Side
    after: Side
    # Why the steps do not compare; None if they do.
    obstacle: str | None
    # The step. Without comparable steps: the calls of `before` that both sides make, at the
    # time per call of each side.
    whole: Part
    # Largest change first. With `idle` and `overlap` they sum to `whole`.
    ops: list[OpChange]
    # Per step only. The causes sum to `whole` too.
    causes: dict[str, Part]
    idle: Part | None = None
    overlap: Part | None = None
    # Per call only: what one side alone runs, and so has no change.
    unmatched: tuple[OpChange, ...] = ()
    # Why the means of all steps are compared, if the typical steps are others.
    why_all_steps: str | None = None

    @property
    def are_alike(self) -> bool:
        """A fix may replace most of one side's ops, or else change the shapes of all."""

        def shares(*matches: Match) -> list[float]:
            changes = [*self.ops, *self.unmatched]
            common = _total([change for change in changes if change.pair.match in matches])
            whole = _total(changes)
            parts = (common.before_us, whole.before_us), (common.after_us, whole.after_us)
            return [part / total if total else 0.0 for part, total in parts]

        close = Match.SAME, Match.SIMILAR, Match.KERNEL
        shared = max(*shares(*close), min(shares(*close, Match.OP, Match.FAMILY)))
        return shared >= _ALIKE or self._have_equal_flops

    @property
    def _have_equal_flops(self) -> bool:
        """A compiler replaces nearly every op, but keeps the model's products."""
        before, after = (side.totals.matrix_flops for side in (self.before, self.after))
        return before > 0 and not self.obstacle and abs(after / before - 1) <= _FLOPS_TOLERANCE


def compare(before: Side, after: Side) -> Comparison:
    """Both sides go by their typical step, or else both by the mean of all their steps."""
    sides = before, after
    if older := [name for name, side in _named(*sides) if not side.knows_typical_step]:
        why = f"{older[0]} was saved by a version that did not pick typical steps"
    elif _obstacle(before.typical(), after.typical()) and not _obstacle(*sides):
        why = "the typical steps mix their phases differently"
    else:
        return _compare(before.typical(), after.typical())
    matters = any(not step.typical for side in sides for step in side.whole_steps)
    comparison = _compare(before.all_steps(), after.all_steps())
    return replace(comparison, why_all_steps=why if matters else None)


def _compare(before: Side, after: Side) -> Comparison:
    obstacle = _obstacle(before, after)
    pairs = line_up(
        *([op for op in side.ops if op.own_calls] for side in (before, after)),
        per_step=obstacle is None,
        same_device=before.device_name is not None and before.device_name == after.device_name,
        steps=(before.gpu_steps, after.gpu_steps),
    )
    if obstacle:
        return _per_call(before, after, pairs, obstacle)
    return _per_step(before, after, pairs)


def _obstacle(before: Side, after: Side) -> str | None:
    stepless = [name for name, side in _named(before, after) if not side.whole_steps]
    if stepless:
        return "neither trace marks steps" if stepless[1:] else f"{stepless[0]} marks no steps"
    if before.trace.has_timeline != after.trace.has_timeline:
        name = "AFTER" if before.trace.has_timeline else "BEFORE"
        return f"{name} has no start times, so its step lacks the idle time"
    # Steps that name no phase may be of any.
    if set(before.phases) == {None} or set(after.phases) == {None}:
        return None
    for phase in before.phases | after.phases:
        shares = [side.phases[phase] / len(side.whole_steps) for side in (before, after)]
        if abs(shares[0] - shares[1]) > _PHASE_TOLERANCE or not all(shares):
            mixes = (f"{name} has {_phase_mix(side)}" for name, side in _named(before, after))
            return f"the steps differ in phase: {' and '.join(mixes)}"
    return None


def _named(before: Side, after: Side) -> list[tuple[str, Side]]:
    return [("BEFORE", before), ("AFTER", after)]


def _phase_mix(side: Side) -> str:
    common = side.phases.most_common(4)
    return " + ".join(f"{count} {shorten(phase or 'other', 20)}" for phase, count in common)


def _time(ops: list[Op]) -> float:
    return sum(op.own_us for op in ops)


def _calls(ops: list[Op]) -> int:
    return sum(op.own_calls for op in ops)


def _total(parts: list[Part] | list[OpChange]) -> Part:
    return Part(sum(part.before_us for part in parts), sum(part.after_us for part in parts))


def _ranked(changes: list[OpChange]) -> list[OpChange]:
    return sorted(changes, key=lambda change: (-round(abs(change.change_us), 6), -change.before_us))


def _per_step(before: Side, after: Side, pairs: list[Pair]) -> Comparison:
    old_budget, new_budget = before.step_by_cause, after.step_by_cause
    causes = {
        cause: Part(old_budget.get(cause, 0), new_budget.get(cause, 0))
        for cause in old_budget | new_budget
    }
    # The budget is a mean over the GPUs, while an op's time is their sum.
    old, new = before.gpu_steps, after.gpu_steps
    ops = [
        OpChange(
            _time(pair.before) / old,
            _time(pair.after) / new,
            pair,
            _calls(pair.before) / old,
            _calls(pair.after) / new,
        )
        for pair in pairs
    ]
    whole, summed = _total(list(causes.values())), _total(ops)
    busy = _total([part for cause, part in causes.items() if cause in BUSY])
    return Comparison(
        before,
        after,
        None,
        whole,
        _ranked(ops),
        causes,
        idle=Part(whole.before_us - busy.before_us, whole.after_us - busy.after_us),
        overlap=Part(busy.before_us - summed.before_us, busy.after_us - summed.after_us),
    )


def _per_call(before: Side, after: Side, pairs: list[Pair], obstacle: str) -> Comparison:
    ops, unmatched = [], []
    for pair in pairs:
        old, new = _calls(pair.before), _calls(pair.after)
        if pair.match in (Match.ADDED, Match.REMOVED):
            unmatched.append(OpChange(_time(pair.before), _time(pair.after), pair, old, new))
        else:
            repriced = _time(pair.after) * (old / new)
            ops.append(OpChange(_time(pair.before), repriced, pair, old, new))
    return Comparison(
        before, after, obstacle, _total(ops), _ranked(ops), {}, unmatched=tuple(_ranked(unmatched))
    )
