"""What has become of the findings, as the diff's JSON gives it."""

from rooflight.analysis.diff.outcomes import Outcome
from rooflight.analysis.diff.side import Fix
from rooflight.core.schemas.diff import NewFinding, OutcomeEntry


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3) + 0.0


def outcome_json(outcome: Outcome) -> OutcomeEntry:
    old, ops = outcome.finding, outcome.ops
    new = outcome.successor or old
    return {
        "rule": old.rule,
        "title": old.title,
        "where": old.where,
        "status": outcome.status.value,
        "predicted_us": old.saving_us,
        "remaining_us": _rounded(outcome.remaining_us),
        "work_left": _rounded(outcome.work_left),
        "ops_before_us": _rounded(ops.before_us) if ops else None,
        "ops_after_us": _rounded(ops.after_us) if ops else None,
        "after_title": new.title if new.title != old.title else None,
        "after_where": new.where if new.where != old.where else None,
        "why_unknown": outcome.why_unknown,
    }


def new_finding_json(fix: Fix) -> NewFinding:
    return {"rule": fix.rule, "title": fix.title, "where": fix.where, "saving_us": fix.saving_us}
