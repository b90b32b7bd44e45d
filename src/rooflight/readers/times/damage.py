"""GPU events that were never stamped, and durations that cannot be true."""

import numpy as np
import polars as pl

from rooflight.core import assumptions
from rooflight.core.notices import Notice
from rooflight.core.text import counted, format_ns
from rooflight.core.trace import Ints, Mask, bounds, ints, mask
from rooflight.readers.times.strays import STREAM

# Neighbours on a stream really do overlap by a microsecond or so.
_REAL_OVERLAP_NS = 5_000
# Running less far past a sync could be the clocks' doing, unless it passes the next launch too.
_PAST_SYNC_NS, _PAST_SYNC_AND_NEXT_NS = 1_000_000, 100_000
# What waited for a launch starts, or returns, within this time of its end.
_JOIN_NS = 20_000
_FAR_FROM_ZERO_NS = 1_000_000_000


def drop_unstamped(
    launches: pl.DataFrame, host_start_ns: int | None
) -> tuple[pl.DataFrame, list[Notice]]:
    """Leave out GPU events stamped at time 0, unless the trace really starts there."""
    at_zero = launches["start_ns"] == 0
    first_stamped = launches["start_ns"].filter(~at_zero).min()
    others_start = first_stamped if host_start_ns is None else host_start_ns
    if not isinstance(others_start, int) or others_start < _FAR_FROM_ZERO_NS:
        at_zero &= launches["dur_ns"] == 0
    if not at_zero.any():
        return launches, []
    return launches.filter(~at_zero), [
        Notice(
            "unstamped", f"left out {counted(int(at_zero.sum()), 'GPU event')} stamped at time 0"
        )
    ]


def clip_overruns(launches: pl.DataFrame, deadline: Ints) -> tuple[pl.DataFrame, list[Notice]]:
    """Shorten a launch that outlasts several later ones on its stream, or its deadline."""
    starts, ends = bounds(launches)
    if (ends[:-1] - starts[1:] <= _REAL_OVERLAP_NS).all() and (ends <= deadline).all():
        return launches, []
    start = pl.col("start_ns")
    end, following = start + pl.col("dur_ns"), pl.col("following")
    outlasts = [end > end.shift(-ahead).over(STREAM) for ahead in range(1, 5)]
    rows = launches.with_columns(deadline=deadline, following=start.shift(-1).over(STREAM))
    # A neighbour may be corrupt too, so count those that end in time among the next few.
    suspect = (pl.sum_horizontal(outlasts) >= 2) & (end - following > _REAL_OVERLAP_NS)
    overruns = mask(rows.select(suspect).to_series()).copy()
    if overruns.any():
        overruns &= ~_runs_beside(rows.with_columns(overruns=overruns))
    late = end - pl.col("deadline")
    least = pl.when(outlasts[0]).then(_PAST_SYNC_AND_NEXT_NS).otherwise(_PAST_SYNC_NS)
    disproved = (late > least) & (late > pl.col("dur_ns") / 10) & (start <= pl.col("deadline"))
    # If the stream goes on right after it, the duration is true and the sync is not.
    disproved &= ~(following - end).is_between(0, _JOIN_NS).fill_null(value=False)
    true_end = pl.min_horizontal(following, pl.col("deadline") - assumptions.SYNC_RETURN_NS)
    cut = pl.when(pl.lit(pl.Series(overruns)) | disproved).then(end - true_end.clip(start))
    excess = rows.select(cut.fill_null(0)).to_series()
    if not (count := int((excess > 0).sum())):
        return launches, []
    return launches.with_columns(pl.col("dur_ns") - excess), [
        Notice(
            "clipped",
            f"clipped {counted(count, 'corrupt duration')} that ran past later kernels of the "
            f"same stream, or past a sync ({format_ns(float(excess.cast(pl.Float64).sum()))} "
            "removed)",
        )
    ]


def _runs_beside(rows: pl.DataFrame) -> Mask:
    """Overruns that are real: a branch that the file puts on the same stream as the others."""
    end = pl.col("start_ns") + pl.col("dur_ns")
    # A graph repeats its branches in every replay, and corruption does not.
    replays = pl.col("call").filter("overruns").n_unique().over("name")
    recurs = replays >= pl.max_horizontal(2, pl.col("call").n_unique().over("name") / 2)
    in_graph = pl.col("call").is_not_null() & (end < end.max().over("call"))
    beside = mask(rows.select(in_graph & recurs).to_series()).copy()
    for own in rows.with_row_index("row").partition_by(STREAM):
        start, ends = bounds(own)
        suspects = np.flatnonzero(own["overruns"])
        ended, in_order = ends[suspects], np.sort(ends)
        resumed = np.append(start, 2**62)[np.searchsorted(start, ended)]
        resumed = np.minimum(resumed, ints(own["deadline"])[suspects])
        # The stream waited for it: nothing else ran as it ended, and the next thing came at once.
        quiet = ended - _REAL_OVERLAP_NS
        alone = np.searchsorted(start, ended) - np.searchsorted(in_order, quiet) == 1
        beside[ints(own["row"])[suspects]] |= alone & (np.abs(resumed - ended) <= _JOIN_NS)
    return beside
