"""How much of a trace goes into the page. Totals never depend on it."""

from dataclasses import dataclass, replace

import numpy as np

from rooflight.analysis.analysis import Analysis
from rooflight.core.trace import Ints, Mask, bounds, ints

_FEW_HOST_EVENTS = 20_000
# Of one finding.
MOST_STRETCHES = 3_000


@dataclass(frozen=True)
class Detail:
    # Launches and pieces of the budget together: about three for each launch.
    events: int = 450_000
    # Of each kind of host event that only gives context.
    host_events: int = 150_000
    rows: int = 20_000
    longest_text: int = 8_000

    def reduced(self) -> "Detail":
        """Context goes first, then half of everything."""
        if self.host_events > _FEW_HOST_EVENTS:
            return replace(self, host_events=_FEW_HOST_EVENTS)
        text = max(self.longest_text // 2, 200)
        return Detail(self.events // 2, self.host_events // 2, self.rows // 2, text)


@dataclass(frozen=True)
class Excerpt:
    """The stretch of time whose launches are in the page one by one."""

    start_ns: int
    end_ns: int
    launches: Ints
    # Of the whole report: its launches, and the time from the first to the last thing in it.
    all_launches: int
    extent: tuple[int, int]

    @property
    def is_whole(self) -> bool:
        return (self.start_ns, self.end_ns) == self.extent and (
            len(self.launches) == self.all_launches
        )

    def overlaps(self, start: Ints, end: Ints) -> Mask:
        return (end >= self.start_ns) & (start <= self.end_ns)


def typical_step(analysis: Analysis) -> int:
    """The place in the window of the typical step of median length."""
    window = analysis.window
    whole = np.flatnonzero(analysis.typical.parts)
    if not len(whole):
        return 0
    return int(
        whole[np.argsort(np.diff(window.edges)[whole], kind="stable")[(len(whole) - 1) // 2]]
    )


def choose_excerpt(analysis: Analysis, detail: Detail) -> Excerpt:
    """Everything if it fits, else as much as fits from the typical step on."""
    window, (start, end) = analysis.window, bounds(analysis.trace.launches)
    shown = np.flatnonzero(window.selected | ((end > window.start_ns) & (start < window.end_ns)))
    extent = (
        int(start[shown].min(initial=window.start_ns)),
        int(end[shown].max(initial=window.end_ns)),
    )
    if not analysis.trace.has_timeline:
        return Excerpt(*extent, shown[: detail.events // 2], len(shown), extent)
    times = np.sort(np.concatenate([start[shown], ints(analysis.budget.spans["start_ns"])]))
    if len(times) <= detail.events:
        return Excerpt(*extent, shown, len(shown), extent)
    first = int(np.searchsorted(times, window.edges[typical_step(analysis)]))
    first = min(first, len(times) - detail.events)
    opens, closes = int(times[first]), int(np.append(times, extent[1])[first + detail.events])
    inside = shown[(end[shown] > opens) & (start[shown] <= closes)]
    return Excerpt(opens, closes, inside[: detail.events], len(shown), extent)


def longest(rows: Ints, duration: Ints, most: int) -> Ints:
    """At most so many of the rows, in their order."""
    return np.sort(rows[np.argsort(-duration[rows], kind="stable")[:most]])
