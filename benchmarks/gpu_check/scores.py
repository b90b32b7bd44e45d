"""Each rule's predicted gain, beside the gain of really making its fix."""

import numpy as np
from raw_steps import measured_step_us

import rooflight
from gpu_check.fixes import FIXES
from gpu_check.processes import isolated
from gpu_check.recording import run_side

SIDES = {"before": False, "after": True}
PROFILES = {"stacks": True, "plain": False}


def trace_path(folder, name, side, profile="stacks"):
    return folder / f"{name}.{side}.{profile}.json.gz"


def record_fix(name, sizes, folder):
    """The step's time without a profiler, before and after."""
    return {
        side: isolated(
            run_side,
            name,
            sizes,
            fixed,
            {stacks: trace_path(folder, name, side, kind) for kind, stacks in PROFILES.items()},
        )
        for side, fixed in SIDES.items()
    }


def _gain(report, rule):
    """The summed gain of a rule's findings and the ends of its range, or None without any."""
    gains = [
        (finding["saving_us"], *finding["saving_range_us"])
        for finding in report["findings"]
        if finding["rule"] == rule and finding["saving_us"] is not None
    ]
    return np.sum(gains, axis=0).tolist() if gains else None


def _score(rule, before, after, device):
    reports = [rooflight.analyze(path, device=device).to_dict() for path in (before, after)]
    step = measured_step_us(before)
    measured = step - measured_step_us(after)
    predicted, remaining = (_gain(report, rule) for report in reports)
    rules = list(dict.fromkeys(finding["rule"] for finding in reports[0]["findings"]))
    score = {
        "step_us": step,
        "reported_step_us": reports[0]["totals"]["step_us"],
        "measured_us": measured,
        "found": predicted is not None,
        "rules": rules,
        "remaining_us": remaining[0] if remaining else 0,
        "warnings": [warning for report in reports for warning in report["warnings"]],
    }
    if predicted:
        expected, low, high = predicted
        score |= {"predicted_us": expected, "range_us": [low, high]}
        score |= {"error": expected / measured - 1, "in_range": low <= measured <= high}
    return score


def score_fix(name, folder, unprofiled, device):
    fix = FIXES[name]
    profiles = {
        kind: _score(fix.rule, *(trace_path(folder, name, side, kind) for side in SIDES), device)
        for kind in PROFILES
    }
    return {
        "rule": fix.rule,
        "change": fix.change,
        "unprofiled_step_us": unprofiled["before"],
        "unprofiled_gain_us": unprofiled["before"] - unprofiled["after"],
        **profiles,
    }


def table(scores):
    yield "| Rule | Fix | Step, ms | Predicted | Range | Measured | Error | Without a profiler |"
    yield "|---" * 8 + "|"
    for score in scores:
        profiled = score["stacks"]
        predicted, spread, error = "not found", "", ""
        if profiled["found"]:
            predicted = _ms(profiled["predicted_us"])
            spread = " to ".join(map(_ms, profiled["range_us"]))
            error = f"{profiled['error']:+.0%}"
        cells = (
            f"`{score['rule']}`",
            score["change"],
            _ms(profiled["step_us"]),
            predicted,
            spread,
            _ms(profiled["measured_us"]),
            error,
            _ms(score["unprofiled_gain_us"]),
        )
        yield f"| {' | '.join(cells)} |"


def _ms(microseconds):
    return f"{microseconds / 1000:.3g}"
