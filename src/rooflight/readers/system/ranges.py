"""NVTX and ROCTx ranges as ops and steps."""

import re

import numpy as np
import polars as pl

from rooflight.core import intervals
from rooflight.core.opcall import OpCall
from rooflight.core.trace import OPS, STEPS, Ints, Schema, bounds, follow, ints, mask, table
from rooflight.readers.steps import find_steps
from rooflight.readers.system.columns import by_column, mapped, shared

# What torch.autograd.profiler.emit_nvtx appends to an op's name, and the like.
_CALL_DETAILS = r"(?s), (?:(?:stashed )?seq|\w*_?ids?|sizes) ?= ?[-\d\[].*$"
_FRAMEWORK_OP = r", (?:seq|op_id|sizes) ?= ?|^aten::"
_SIZES = r", sizes = (\[[\[\]\d, ]*\])"
_ONE_SIZE = re.compile(r"\[\d[\d, ]*\]")
# NCCL launches the work of a whole group in here, whatever that work is.
_BRACKETS = ["ncclGroupStart", "ncclGroupEnd"]
_STEP = (
    r"(?i)^(?:(?:train|training|eval|inference|decode|engine|global|profiler?|bench)[ _./:-]?)?"
    r"(?:step|iter|iteration|batch)[ _#:=/\[(-]*(\d{1,18})?[\])]?$"
)
_LAST_NUMBER = r"^(?<before>(?:.*\D)?)(?<number>\d{1,18})(?<after>\D*)$"
_MIN_COUNTED_RANGES = 3

DETAILS: Schema = {"framework": pl.Boolean, "sizes": pl.Categorical}


def with_details(ranges: pl.DataFrame) -> pl.DataFrame:
    """Move what a framework appends to an op's name into the columns of `DETAILS`."""
    name = ranges["name"].fill_null("unnamed")
    return ranges.with_columns(
        name=shared(name.str.replace(_CALL_DETAILS, "")),
        framework=name.str.contains(_FRAMEWORK_OP),
        sizes=name.str.extract(_SIZES).fill_null("").cast(pl.Categorical),
    )


def in_order(ranges: pl.DataFrame) -> pl.DataFrame:
    """By thread and start, the outer first. It empties `ranges`."""
    keys = ("thread", "start_ns", "dur_ns")
    order = ranges.select(
        pl.arg_sort_by(keys, descending=[False, False, True], maintain_order=True)
    )
    return by_column(ranges, lambda column: column[order.to_series()])


def as_ops_and_steps(
    ranges: pl.DataFrame, work: pl.DataFrame, calls: pl.DataFrame
) -> tuple[pl.DataFrame, list[OpCall], pl.DataFrame]:
    """The loose ops, their signatures, and the steps of the processes that launch work.

    `ranges` are `in_order`.
    """
    ranges = ranges.with_columns(external_id="correlation")
    steps = _steps(ranges, work, calls)
    ranges = ranges.with_columns(is_range=_mere_ranges(ranges, steps))
    ranges = ranges.with_columns(name=_without_counters(ranges))
    key = ["name", "sizes"]
    distinct = ranges.select(key).unique(maintain_order=True)
    signatures = [
        OpCall(op, attrs={"untyped": " ".join(s.replace(" ", "") for s in _ONE_SIZE.findall(text))})
        for op, text in distinct.iter_rows()
    ]
    numbered = distinct.with_row_index("signature")
    found = ranges.select(key).join(numbered, on=key, how="left", maintain_order="left")
    return ranges.with_columns(found["signature"]), signatures, steps


def _mere_ranges(ranges: pl.DataFrame, steps: pl.DataFrame) -> pl.Series:
    """Steps, what encloses steps, and a library's ranges inside a framework's op."""
    parent = intervals.parents(ints(ranges["thread"]), *bounds(ranges))
    framework = mask(ranges["framework"])
    in_framework = intervals.nearest_ancestor(parent, parent, framework) >= 0
    where = pl.struct("thread", "start_ns", "dur_ns")
    around_steps = np.isin(ints(ranges["start_ns"]), ints(steps["start_ns"]))
    candidates = ranges.select("thread", "start_ns", "dur_ns").filter(around_steps)
    is_step = candidates.select(where.is_in(steps.select(where).to_series().implode()))
    around_steps[around_steps.copy()] = mask(is_step.to_series())
    outward = parent[around_steps]
    while len(outward := outward[outward >= 0]):
        around_steps[outward] = True
        outward = follow(parent, outward)
    bracket = mask(ranges["name"].is_in(_BRACKETS))
    return pl.Series(around_steps | bracket | (in_framework & ~framework))


def _without_counters(ranges: pl.DataFrame) -> pl.Series:
    """`request 17`, `request 18`... become `request N`: a counter is no part of an op's name."""
    own = ranges.select("name", "process").filter(~ranges["framework"] & ~ranges["is_range"])
    named = own.group_by("name").agg(repeats=pl.len() > pl.col("process").n_unique())
    parts = named.with_columns(parts=pl.col("name").str.extract_groups(_LAST_NUMBER))
    number, family = pl.col("number").cast(pl.Int64), ("before", "after")
    counts_up = (pl.len() >= _MIN_COUNTED_RANGES) & (number.max() - number.min() < 2 * pl.len())
    counters = (
        parts.unnest("parts")
        .drop_nulls()
        .filter((counts_up & ~pl.col("repeats").any()).over(family))
        .select("name", plain=pl.concat_str("before", pl.lit("N"), "after"))
    )
    plain = dict(counters.iter_rows())
    if not plain:
        return ranges["name"]
    return mapped(ranges["name"], lambda name: plain.get(name, name), pl.String())


def _issue_times(work: pl.DataFrame, hosts: list[pl.DataFrame], process: int) -> Ints:
    """The best that is known of when the host issued each launch of a process."""
    own = pl.col("process") == process
    issued = work.select("process", "start_ns", id=pl.coalesce("correlation", "external_id"))
    with_ids = pl.concat(
        rows.select("process", id="correlation", host_ns="start_ns").filter(
            own, pl.col("id").is_not_null()
        )
        for rows in hosts
    )
    joined = issued.filter(own).join(with_ids.unique("id", keep="first"), on="id", how="left")
    return ints(joined["host_ns"].fill_null(joined["start_ns"]))


def _steps(ranges: pl.DataFrame, work: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """The steps of the busiest process that marks any, and of those that keep pace with it."""
    kept: list[pl.DataFrame] = []
    busiest = work["process"].value_counts().sort("count", "process", descending=[True, False])
    for process in busiest["process"] if ranges.height else ():
        # Threads are numbered by process, so its ranges lie together.
        first, end = (ranges["process"].search_sorted(process, side) for side in ("left", "right"))
        own = ranges[first:end]
        steps = find_steps(table(OPS, own.with_columns(is_range=True)))
        if not steps.height and (named := own.filter(pl.col("name").str.contains(_STEP))).height:
            steps = _steps_by_name(named, _issue_times(work, [calls, own], process))
        if steps.height and (not kept or _keep_pace(kept[0], steps)):
            kept.append(steps.with_columns(process=pl.lit(process, pl.Int32)))
    return pl.concat(kept) if kept else table({**STEPS, "process": pl.Int32})


def _keep_pace(steps: pl.DataFrame, others: pl.DataFrame) -> bool:
    if steps.height != others.height:
        return False
    (start, end), (other_start, other_end) = bounds(steps), bounds(others)
    return bool(((start <= other_end) & (other_start <= end)).all())


def _steps_by_name(ranges: pl.DataFrame, issued: Ints) -> pl.DataFrame:
    """Ranges such as `step 3` or `train_step`, if most work is launched inside them.

    The condition tells a training step from an optimiser's, and `batch` from loading one.
    """
    name = pl.col("name")
    candidates = ranges.sort("start_ns").with_columns(
        family=name.str.replace(r"[ _#:=/\[(-]*\d*[\])]?$", ""), number=name.str.extract(_STEP)
    )
    best, most = table(STEPS), 0
    for family in candidates.partition_by("family"):
        reach = (pl.col("start_ns") + pl.col("dur_ns")).cum_max()
        family = family.filter((pl.col("start_ns") >= reach.shift()).fill_null(value=True))
        start, end = bounds(family)
        inside = int(intervals.contains(start, end, issued).sum())
        # Warm-up may come before the steps, but one range alone proves nothing by its span.
        spanned = ((issued >= start[0]) & (issued < end[-1])).sum()
        if inside > most and 2 * inside >= (spanned if family.height > 1 else len(issued)):
            best, most = _numbered(family), inside
    return best


def _numbered(steps: pl.DataFrame) -> pl.DataFrame:
    """Spell `iter_3` as `iter#3`, so that it is chosen as step 3."""
    if not steps["number"].null_count() and steps["number"].is_unique().all():
        steps = steps.with_columns(name=pl.concat_str("family", pl.lit("#"), "number"))
    return table(STEPS, steps)
