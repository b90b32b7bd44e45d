"""Interval arithmetic against the obvious, slow way."""

import random

import numpy as np
import polars as pl
import pytest

from rooflight.core import intervals
from rooflight.core.trace import Nest


@pytest.mark.parametrize("seed", range(30))
def test_coverage_equals_counting_every_tick(seed):
    rng = np.random.default_rng(seed)
    start = rng.integers(0, 80, rng.integers(0, 15))
    end = start + rng.integers(0, 12, len(start))
    ticks = {tick for low, high in zip(start, end, strict=True) for tick in range(low, high)}
    times = np.arange(-3, 100)
    assert intervals.covered_ns(start, end) == len(ticks)
    assert intervals.contains(start, end, times).tolist() == [time in ticks for time in times]
    assert intervals.covered_before(start, end, times).tolist() == [
        sum(tick < time for tick in ticks) for time in times
    ]


@pytest.mark.parametrize("seed", range(30))
def test_subtracting_equals_the_difference_of_sets(seed):
    rng = np.random.default_rng(seed)
    start, holes = rng.integers(0, 80, 6), rng.integers(0, 80, rng.integers(0, 8))
    end, hole_ends = start + rng.integers(0, 30, 6), holes + rng.integers(0, 9, len(holes))
    removed = {
        tick for low, high in zip(holes, hole_ends, strict=True) for tick in range(low, high)
    }
    pieces = zip(*intervals.subtract(start, end, holes, hole_ends), strict=True)
    assert [(which, tick) for which, low, high in pieces for tick in range(low, high)] == [
        (which, tick)
        for which in range(6)
        for tick in range(start[which], end[which])
        if tick not in removed
    ]


def grow(rng, rows, thread, parent, start, end):
    while start < end and rng.random() < 0.8:
        low = rng.randrange(start, end)
        start = rng.randrange(low, end) + 1
        rows.append((thread, low, start, parent))
        if start - low > 1:
            grow(rng, rows, thread, len(rows) - 1, low, start - 1)


@pytest.mark.parametrize("seed", range(30))
def test_nesting_recovers_the_tree_that_made_it(seed):
    rng, rows = random.Random(seed), [(0, -9, -5, -1)]
    for thread in range(3):
        grow(rng, rows, thread, -1, 0, 5000)
    nest = tuple(map(np.array, zip(*rows, strict=True)))
    assert intervals.parents(*nest[:3]).tolist() == nest[3].tolist()
    asked = [(rng.randrange(4), rng.randrange(5000)) for _ in range(50)]
    thread, time = map(np.array, zip(*asked, strict=True))
    columns = {"thread": nest[0], "start_ns": nest[1], "dur_ns": nest[2] - nest[1]}
    nested = Nest(pl.DataFrame({**columns, "parent": nest[3]}))
    assert intervals.innermost(nested, thread, time, time + 1).tolist() == [
        max((i for i, row in enumerate(rows) if row[0] == on and row[1] <= at < row[2]), default=-1)
        for on, at in asked
    ]


@pytest.mark.parametrize("seed", range(10))
def test_the_running_maximum_begins_anew_in_each_segment(seed):
    rng = np.random.default_rng(seed)
    values, segment = rng.normal(size=50) * 1e12, np.sort(rng.integers(0, 8, 50))
    expected = [values[: at + 1][segment[: at + 1] == segment[at]].max() for at in range(50)]
    assert intervals.running_max_by_segment(values, segment).tolist() == expected
