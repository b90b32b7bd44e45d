"""What the host was running during given stretches of time."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from rooflight.analysis.timeline.lanes import Lanes
from rooflight.core import intervals
from rooflight.core.frames import user_line
from rooflight.core.trace import Ints, Nest, Trace, follow, ints

SAMPLES = 1000
# Frames whose names would tell a reader nothing.
ANONYMOUS = r"(comp>|<genexpr>|<lambda>)$"
_WORTH_NAMING = 0.05
# Only the innermost count. Frames that overlap in part can look thousands of levels deep.
_MOST_LEVELS = 512

Stack = tuple[str, ...]


@dataclass(frozen=True)
class HostProfile:
    """Shares are of the stretches' time, from evenly spaced samples."""

    # The deepest line or op that holds most of the time, if any does.
    place: str | None
    share: float
    # The user's innermost lines, or the innermost ops where there are no frames.
    hottest: list[tuple[str, float]]
    # For each sample, all of its frames and then its ops, outermost first.
    samples: list[Stack]

    def share_in(self, pattern: str) -> float:
        """Of the samples that are within a frame or an op whose name matches."""
        names = pl.Series(list(set().union(*self.samples)), dtype=pl.String)
        matching = set(names.filter(names.str.contains(pattern)))
        return sum(not matching.isdisjoint(stack) for stack in self.samples) / len(self.samples)


def evenly_over(lengths: Ints) -> tuple[Ints, Ints]:
    """For each of `SAMPLES` points, the length that it falls in and its distance from the end."""
    reach = np.cumsum(lengths)
    offset = ((np.arange(SAMPLES) + 0.5) / SAMPLES * reach[-1]).astype(np.int64)
    which = np.minimum(np.searchsorted(reach, offset, side="right"), len(reach) - 1)
    return which, reach[which] - offset


def profile_host(trace: Trace, start: Ints, end: Ints, threads: list[Ints]) -> HostProfile:
    """`threads` lists, best first, where to look for each stretch."""
    stretch, before_end = evenly_over(end - start)
    times, sampled = end[stretch] - before_end, [thread[stretch] for thread in threads]
    frames, ops = (
        stacks_of(nest, running_at(nest, times, sampled))
        for nest in (trace.frame_nest, trace.op_nest)
    )
    steps = set(trace.steps["name"])
    own = {lines: users_lines(lines) for lines in set(frames)}
    stacks = [
        own[lines] or tuple(name for name in names if name not in steps)
        for lines, names in zip(frames, ops, strict=True)
    ]
    innermost = Counter(stack[-1] for stack in stacks if stack).most_common(3)
    return HostProfile(
        *place_holding_most(stacks),
        [(name, count / SAMPLES) for name, count in innermost if count >= _WORTH_NAMING * SAMPLES],
        [lines + names for lines, names in zip(frames, ops, strict=True)],
    )


def users_lines(frames: Stack) -> Stack:
    return tuple(filter(None, map(user_line, frames)))


def place_holding_most(stacks: Sequence[Stack]) -> tuple[str | None, float]:
    """The deepest name that is in over half of the stacks, and its share of them."""
    counts = Counter(stacks)
    inclusive: Counter[str] = Counter()
    depth: Counter[str] = Counter()
    for stack, count in counts.items():
        for name, level in {name: level for level, name in enumerate(stack)}.items():
            inclusive[name] += count
            depth[name] += level * count
    holding = [name for name, count in inclusive.items() if 2 * count > len(stacks)]
    named = [name for name in holding if not re.search(ANONYMOUS, name)]
    place = max(named or holding, key=lambda name: depth[name] / inclusive[name], default=None)
    return place, 0.0 if place is None else inclusive[place] / len(stacks)


def threads_around(trace: Trace, lanes: Lanes, stretch: Ints) -> list[Ints]:
    """Best first, the threads on which to look for what ran during each stretch."""
    thread, stretches = ints(trace.calls["thread"]), lanes.stretches
    main = [
        lanes.driving_threads[lanes.of_thread[lanes.driving_threads] == lane]
        for lane in range(lanes.count)
    ]
    first_of_lane = np.array([threads[0] if len(threads) else 0 for threads in main])
    return [
        follow(thread, stretches.next_call[stretch]),
        follow(thread, stretches.last_call[stretch]),
        first_of_lane[stretches.lane[stretch]],
    ]


def running_at(nest: Nest, times: Ints, threads: list[Ints]) -> Ints:
    """The innermost row at each time, on the first of its threads that has one."""
    row = np.full(len(times), -1)
    for thread in threads:
        missing = np.flatnonzero(row < 0)
        row[missing] = intervals.innermost(nest, thread[missing], times[missing], times[missing])
    return row


def levels_around(nest: Nest, innermost: Ints) -> Ints:
    """These rows and their ancestors, a level a line, and -1 above the outermost."""
    levels = [innermost]
    for _ in range(_MOST_LEVELS - 1):
        if (above := follow(nest.parent, levels[-1])).max(initial=-1) < 0:
            break
        levels.append(above)
    return np.array(levels)


def stacks_of(nest: Nest, innermost: Ints) -> list[Stack]:
    """The names around each of these rows, outermost first."""
    row, sample = np.unique(innermost, return_inverse=True)
    paths = levels_around(nest, row)[::-1].T
    seen, place = np.unique(paths[paths >= 0], return_inverse=True)
    names = nest.rows["name"].gather(seen).to_numpy()[place].tolist()
    edges = np.append(0, np.cumsum((paths >= 0).sum(axis=1))).tolist()
    stacks = [tuple(names[first:stop]) for first, stop in pairwise(edges)]
    return [stacks[index] for index in sample.tolist()]
