"""A job's report as one page. It needs no script."""

import math
from dataclasses import dataclass

from rooflight.analysis.ops.messages import message_label
from rooflight.core.schemas.job import JobDocument
from rooflight.report.html import render
from rooflight.report.job.terminal import job_facts, notable_ranks, stragglers, times
from rooflight.report.trace.verdict import leading_fix

# More ranks than this are listed behind a fold.
_LISTED_RANKS = 16
_LISTED_COLLECTIVES = 40
# The map of waiting has at most this many cells across and down; neighbours share a cell.
_MAP_RANKS, _MAP_STEPS = 256, 24


@dataclass(frozen=True)
class WaitMap:
    ranks: list[str]
    steps: list[str]
    # A row for each of `steps`. Microseconds, or None where nothing matched.
    cells: list[list[float | None]]
    longest_us: float


def _runs(count: int, most: int) -> list[range]:
    size = math.ceil(count / most)
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def _span(labels: list[str], run: range) -> str:
    return labels[run[0]] + (f"\N{EN DASH}{labels[run[-1]]}" if len(run) > 1 else "")


def wait_map(report: JobDocument) -> WaitMap | None:
    ranks, steps = report["ranks"], report["job"]["steps"]
    # Where no straggler can be named, the map would still seem to show one.
    if not steps or "straggler" in report["not_checked"]:
        return None
    across, down = _runs(len(ranks), _MAP_RANKS), _runs(len(steps), _MAP_STEPS)

    def cell(of_ranks: range, of_steps: range) -> float | None:
        """The least of the ranks' means, so that a late rank stays visible among its neighbours."""
        known = (
            [us for step in of_steps if (us := ranks[rank]["wait_by_step_us"][step]) is not None]
            for rank in of_ranks
        )
        return min((sum(waits) / len(waits) for waits in known if waits), default=None)

    cells = [[cell(of_ranks, of_steps) for of_ranks in across] for of_steps in down]
    longest = max(us or 0 for row in cells for us in row)
    numbers = [str(rank["rank"]) for rank in ranks]
    names = [
        name.rpartition("#")[2][:18] if "#" in name else str(place)
        for place, name in enumerate(steps)
    ]
    labels = [f"Step {_span(names, run)}" for run in down] if steps[0] else ["Window"]
    return (
        WaitMap([_span(numbers, run) for run in across], labels, cells, longest)
        if longest
        else None
    )


def job_page(report: JobDocument, command: str | None) -> str:
    return render(
        "job.html",
        report=report,
        command=command,
        facts=job_facts(report),
        lead=leading_fix(report["findings"], report["totals"]["step_us"]),
        late=stragglers(report),
        notable=notable_ranks(report, _LISTED_RANKS),
        listed_collectives=_LISTED_COLLECTIVES,
        times=times,
        kind_label=message_label,
        map=wait_map(report),
    )
