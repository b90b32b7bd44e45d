"""Figures for the parts of the report that are plain HTML."""

import heapq
import math
from dataclasses import dataclass

from rooflight.analysis.timeline.idle import INHERITED
from rooflight.core.schemas.report import Budget, OpEntry, ReportDocument, StepEntry

_STEP_BARS = 24
_ROWS_ABOVE_FLOOR = 8


@dataclass(frozen=True)
class StepBar:
    label: str
    note: str
    # The step that a click shows, by its place in the window.
    part: int
    window_us: float
    budget: Budget

    @property
    def inherited_us(self) -> float:
        """The part of its window that is the work of other steps."""
        return sum(self.budget[cause.key] for cause in INHERITED)


def step_bars(steps: list[StepEntry], typical: int) -> list[StepBar]:
    """A bar a step. Many steps are drawn as means of neighbours, then the typical and slowest."""
    if len(steps) < 2:
        return []
    if len(steps) <= _STEP_BARS:
        return [
            _bar(steps, part, "typical" if part == typical else "") for part in range(len(steps))
        ]
    slowest = max(range(len(steps)), key=lambda part: steps[part]["window_us"])
    size = math.ceil(len(steps) / (_STEP_BARS // 2))
    means = [_mean_bar(steps[first : first + size], first) for first in range(0, len(steps), size)]
    return [*means, _bar(steps, typical, "typical"), _bar(steps, slowest, "slowest")]


def _bar(steps: list[StepEntry], part: int, remark: str) -> StepBar:
    step = steps[part]
    state = "cut off" if step["partial"] else "" if step["typical"] else "left out"
    note = ", ".join(filter(None, [step["phase"], state, remark]))
    return StepBar(f"Step {step['number']}", note, part, step["window_us"], step["budget"])


def _mean_bar(steps: list[StepEntry], part: int) -> StepBar:
    budget = {
        cause: sum(step["budget"][cause] for step in steps) / len(steps)
        for cause in steps[0]["budget"]
    }
    label = f"Steps {steps[0]['number']}\N{EN DASH}{steps[-1]['number']}"
    return StepBar(label, "mean", part, sum(budget.values()), budget)


def above_floor(ops: list[OpEntry]) -> list[tuple[int, OpEntry]]:
    """The rows that exceed their floor by the most time, with their numbers."""
    own: list[OpEntry] = [{**op, "gpu_us": _own_us(op)} for op in ops]
    over = [(row, op) for row, op in enumerate(own) if op["gpu_us"] > (op["floor_us"] or math.inf)]
    return heapq.nlargest(
        _ROWS_ABOVE_FLOOR, over, key=lambda pair: pair[1]["gpu_us"] - (pair[1]["floor_us"] or 0)
    )


def chart_coverage(ops: list[OpEntry]) -> dict[str, float]:
    """The rows' time by the chart that can place them. static/report/roofline.js draws them."""
    time = dict.fromkeys(("flops", "bandwidth", "neither"), 0.0)
    for op in ops:
        on_flops = op["flops"] and op["link"] == "memory"
        time["neither" if not op["bytes"] else "flops" if on_flops else "bandwidth"] += _own_us(op)
    return time


def _own_us(op: OpEntry) -> float:
    return op["gpu_us"] - op["wait_us"]


def busy_share(report: ReportDocument) -> float | None:
    """Of the steps' own time, as the verdict counts it."""
    budget, own = report["step_budget"], report["totals"]["step_us"]
    busy = budget["compute"] + budget["exposed_communication"] + budget["exposed_copies"]
    return min(busy / own, 1.0) if own > 0 else None
