"""Whole-array arithmetic on half-open time intervals."""

from collections.abc import Callable

import numpy as np

from rooflight.core.errors import RooflightError
from rooflight.core.trace import Floats, Ints, Mask, Nest, ints

MAX_NESTING = 10_000


def union(start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """The same time as sorted, disjoint intervals."""
    if not len(start):
        return start, end
    if (start[1:] < start[:-1]).any():
        order = np.argsort(start, kind="stable")
        start, end = start[order], end[order]
    reach = np.maximum.accumulate(end)
    opens = np.flatnonzero(np.append(True, start[1:] > reach[:-1]))
    return start[opens], reach[np.append(opens[1:] - 1, len(start) - 1)]


def covered_ns(start: Ints, end: Ints) -> int:
    start, end = union(start, end)
    return int((end - start).sum())


class Cover:
    """The time that some intervals cover."""

    def __init__(self, start: Ints, end: Ints) -> None:
        self._start, end = union(start, end)
        self._length = end - self._start
        self._earlier = np.cumsum(self._length) - self._length

    def before(self, times: Ints) -> Ints:
        """For each time, how much of the time before it is covered."""
        if not len(self._start):
            return np.zeros(len(times), np.int64)
        last = np.searchsorted(self._start[1:], times, side="right")
        covered: Ints = times - self._start[last]
        covered.clip(0, self._length[last], out=covered)
        covered += self._earlier[last]
        return covered


def covered_before(start: Ints, end: Ints, times: Ints) -> Ints:
    return Cover(start, end).before(times)


def contains(start: Ints, end: Ints, times: Ints) -> Mask:
    if not len(start):
        return np.zeros(len(times), np.bool_)
    start, end = union(start, end)
    last = np.searchsorted(start, times, side="right") - 1
    inside: Mask = (last >= 0) & (times < end[last])
    return inside


def subtract(start: Ints, end: Ints, hole_start: Ints, hole_end: Ints) -> tuple[Ints, Ints, Ints]:
    """What the holes leave of the intervals: each piece's interval, start and end."""
    if not len(hole_start):
        return np.arange(len(start)), start, end
    hole_start, hole_end = union(hole_start, hole_end)
    limits = np.iinfo(np.int64)
    free_start, free_end = np.append(limits.min, hole_end), np.append(hole_start, limits.max)
    first = np.searchsorted(free_end, start, side="right")
    count = np.maximum(np.searchsorted(free_start, end) - first, 0)
    which = np.repeat(np.arange(len(start)), count)
    free = np.arange(len(which)) + np.repeat(first - (np.cumsum(count) - count), count)
    return which, np.maximum(start[which], free_start[free]), np.minimum(end[which], free_end[free])


def intersect(
    start: Ints, end: Ints, other_start: Ints, other_end: Ints
) -> tuple[Ints, Ints, Ints]:
    """The parts of the intervals that the others cover: each piece's interval, start and end."""
    other_start, other_end = union(other_start, other_end)
    limits = np.iinfo(np.int64)
    gaps = np.append(limits.min, other_end), np.append(other_start, limits.max)
    which, start, end = subtract(start, end, *gaps)
    return which[end > start], start[end > start], end[end > start]


def overlap_ns(start: Ints, end: Ints, other_start: Ints, other_end: Ints) -> Ints:
    """For each interval, how much of it the others cover."""
    covered = covered_before(other_start, other_end, np.append(start, end))
    return covered[len(start) :] - covered[: len(start)]


def split(start: Ints, end: Ints, edges: Ints, longest: int) -> tuple[Ints, Ints, Ints]:
    """The intervals cut at `edges` and at multiples of `longest`, as for `subtract`."""
    lines = np.maximum((end - 1) // longest - start // longest, 0)
    owner = np.repeat(np.arange(len(start)), lines)
    nth = np.arange(len(owner)) - np.repeat(np.cumsum(lines) - lines, lines)
    edges = np.append(edges, (start[owner] // longest + 1 + nth) * longest)
    return subtract(start, end, edges, edges)


def running_max_by_segment(values: Floats, segment: Ints) -> Floats:
    """The running maximum, begun anew wherever the non-decreasing `segment` rises."""
    # Complex numbers order by their real part first, so a later segment beats every earlier value.
    return np.asarray(np.maximum.accumulate(segment + 1j * values).imag)


def _middle(start: Ints, end: Ints) -> Ints:
    # Containment goes by the middle, because rounded timestamps nest imperfectly at the edges.
    middle: Ints = start + (end - start + 1) // 2
    return middle


def _climb(found: Ints, parent: Ints, end_of: Callable[[Ints], Ints], point: Ints) -> Ints:
    """Move each of `found` up through `parent` until its interval reaches its `point`."""
    pending = np.flatnonzero(found >= 0)
    at, point = found[pending], point[pending]
    for _ in range(MAX_NESTING):
        short = np.flatnonzero((at >= 0) & (end_of(at) < point))
        if not len(short):
            return found
        pending, at, point = pending[short], parent[at[short]], point[short]
        found[pending] = at
    raise RooflightError(
        f"events nest deeper than the limit of {MAX_NESTING:,} levels",
        hint="Record again without stacks, or check the file's timestamps.",
    )


def parents(thread: Ints, start: Ints, end: Ints) -> Ints:
    """The enclosing row of each, or -1. Rows are sorted by thread, start, then longest first."""
    parent = np.arange(-1, len(start) - 1)
    parent[np.flatnonzero(np.diff(thread)) + 1] = -1
    # Climbing through the very array being solved skips whole runs of siblings at once.
    return _climb(parent, parent, end.take, _middle(start, end))


def innermost(nest: Nest, thread: Ints, start: Ints, end: Ints) -> Ints:
    """For each interval, the deepest row of `nest` around it, or -1."""
    began, lasted = ints(nest.rows["start_ns"]), ints(nest.rows["dur_ns"])
    found = np.full(len(start), -1)
    by_thread = np.argsort(thread, kind="stable")
    for asking in np.split(by_thread, np.flatnonzero(np.diff(thread[by_thread])) + 1):
        if len(asking) and (own := nest.of_thread.get(thread[asking[0]])):
            last_started = np.searchsorted(began[own], start[asking], side="right") - 1
            found[asking] = np.where(last_started < 0, -1, last_started + own.start)
    return _climb(found, nest.parent, lambda rows: began[rows] + lasted[rows], _middle(start, end))


def nearest_ancestor(rows: Ints, parent: Ints, wanted: Mask) -> Ints:
    """For each row, itself or its closest ancestor that is `wanted`, or -1."""
    found = rows.copy()
    pending = np.flatnonzero(found >= 0)
    while len(pending := pending[~wanted[found[pending]]]):
        found[pending] = parent[found[pending]]
        pending = pending[found[pending] >= 0]
    return found


def outermost_ancestor(rows: Ints, parent: Ints, wanted: Mask) -> Ints:
    """For each row, the highest of itself and its ancestors that is `wanted`, or -1."""
    found = np.full(len(rows), -1)
    pending = np.flatnonzero(rows >= 0)
    current = rows[pending]
    while len(pending):
        found[pending[wanted[current]]] = current[wanted[current]]
        current = parent[current]
        pending, current = pending[current >= 0], current[current >= 0]
    return found
