"""Which launches share a row is decided by equality, checked here against plain tuples."""

import numpy as np
import polars as pl
import pytest
from support.traces import TraceBuilder

from rooflight.analysis.ops.context import OpContext
from rooflight.analysis.ops.identity import bag_identities, first_equal
from rooflight.readers import read_trace


def firsts(values):
    return [values.index(value) for value in values]


@pytest.mark.parametrize("seed", range(20))
def test_bags_are_equal_when_their_sorted_items_are(seed):
    rng = np.random.default_rng(seed)
    count = seed * 10
    items, bag = rng.integers(-1, 3, count), rng.integers(0, 60, count)
    expected = firsts([sorted(items[bag == number].tolist()) for number in range(60)])
    assert firsts(bag_identities(items, bag, 60).tolist()) == expected


def test_a_null_equals_only_a_null():
    lines = pl.DataFrame({"name": ["a", "a", None, "a", None], "bytes": [None, 0, 0, None, 0]})
    assert first_equal(lines).tolist() == [0, 1, 2, 0, 2]


def test_an_op_is_told_by_its_arguments_its_parent_and_what_it_contains(tmp_path):
    t = TraceBuilder()
    for outer, size, inner in [
        ("a", 8, "xy"),
        ("a", 8, "yx"),
        ("b", 8, "xy"),
        ("a", 9, "xy"),
        ("a", 8, "xyy"),
        ("a", 8, ""),
        ("a", 8, "xy"),
    ]:
        with t.op(f"my::{outer}", [1]), t.op("my::own", [size]):
            t.launch(1)
            for name in inner:
                t.kernel(f"my::{name}", [1], dur=1)
    trace = read_trace(t.save(tmp_path))
    ops = np.flatnonzero(trace.ops["name"] == "my::own")
    found = OpContext(trace, ops).identities(np.append(ops, -1))
    assert firsts(found.tolist()) == [0, 0, 2, 3, 4, 5, 0, 7]
