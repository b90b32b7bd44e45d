"""Finding the steps among the ranges of a trace, and the phase of each."""

import numpy as np
import polars as pl

from rooflight.core.annotations import SGLANG_STEP, VLLM_STEP, parse_batch
from rooflight.core.trace import STEPS, ints, step_at, table

PROFILER_STEP = r"^ProfilerStep#\d+$"
# In order of preference: the first kind that a trace has marks its steps.
_STEP_NAMES = (PROFILER_STEP, VLLM_STEP, SGLANG_STEP)


def find_steps(ops: pl.DataFrame) -> pl.DataFrame:
    candidates = ops.filter(pl.col("name").str.contains("|".join(_STEP_NAMES)))
    for pattern in _STEP_NAMES:
        found = candidates.filter(pl.col("name").str.contains(pattern))
        if found.height:
            found = found.sort("start_ns", "dur_ns", descending=[False, True])
            reach = (pl.col("start_ns") + pl.col("dur_ns")).cum_max()
            # A step within another is the same step, seen again from a second thread.
            steps = found.filter((reach > reach.shift()).fill_null(value=True))
            return table(STEPS, steps.with_columns(phase=_phases(steps, candidates)))
    return table(STEPS)


def _phases(steps: pl.DataFrame, annotations: pl.DataFrame) -> pl.Series:
    """From the engine's annotations, which may lie within a `ProfilerStep`."""
    seen: list[set[str]] = [set() for _ in range(steps.height)]
    annotations = annotations.filter(~pl.col("name").str.contains(PROFILER_STEP))
    owners = step_at(steps, ints(annotations["start_ns"]))
    for row in np.flatnonzero(owners >= 0).tolist():
        if (batch := parse_batch(annotations["name"][row])) and batch.phase:
            seen[owners[row]].add(batch.phase)
    phases = ["mixed" if len(found) > 1 else next(iter(found), None) for found in seen]
    return pl.Series(phases, dtype=pl.String)
