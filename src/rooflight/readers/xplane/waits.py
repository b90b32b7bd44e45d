"""Who waits for whom. The profile has none of the events and syncs that XLA orders its work with.

So they are added as the calls that they stand for: an event after each run of a program, a sync
where Python waits for an array, and a wait wherever data passes from one stream to another.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from rooflight.core import intervals
from rooflight.core.trace import CALLS, Direction, Role, Trace, bounds, follow, ints, mask

_RECORD, _STREAM_WAIT = "XLA event", "XLA wait for an event"
_READY, _READ = "block_until_ready", "device_get"
_ROLES = {
    _RECORD: Role.RECORD_EVENT.value,
    _STREAM_WAIT: Role.WAIT_EVENT.value,
    _READY: Role.EVENT_SYNC.value,
    _READ: Role.STREAM_SYNC.value,
}
_WAITING = (
    r"^\$.* (block_until_ready|_item)$|^np\.asarray\(jax\.Array\)$|Block(Host)?UntilReady$"
    r"|Buffer::Await$"
)
# An unmarked silence on the host is a wait if it is this long and ends this soon after a run.
_LEAST_SILENCE_NS, _WAKING_NS = 500_000, 200_000
_END = pl.col("start_ns") + pl.col("dur_ns")
_SPAN = ("thread", "start_ns", "dur_ns")


def marked_waits(events: pl.DataFrame) -> pl.DataFrame:
    """The spans in which Python waits for an array. `Await` marks only the two ends of one."""
    found = events.filter(pl.col("name").str.contains(_WAITING))
    opens = pl.col("_p").is_not_null() & (pl.col("_p") == pl.col("_c").shift(-1))
    until_next = _END.shift(-1) - pl.col("start_ns")
    found = found.with_columns(dur_ns=pl.when(opens).then(until_next).otherwise("dur_ns"))
    reach = _END.cum_max().shift().over("thread")
    is_new = (pl.col("start_ns") > reach).fill_null(value=True)
    merged = found.with_columns(wait=is_new.cum_sum()).group_by("wait", maintain_order=True)
    return merged.agg(
        pl.col("thread", "start_ns").first(), dur_ns=_END.max() - pl.col("start_ns").min()
    ).select(_SPAN)


def unmarked_waits(events: pl.DataFrame, marked: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    """Some releases leave no trace of `array.block_until_ready()` but the silence."""
    found, done = [marked.clear()], np.sort(ints(runs["done_ns"]))
    callers = events.filter(pl.col("name").str.starts_with("PjitFunction("))["thread"].unique()
    for own in events.filter(pl.col("thread").is_in(callers.implode())).partition_by("thread"):
        times = np.sort(np.concatenate(bounds(own)))
        long = np.diff(times) >= _LEAST_SILENCE_NS
        start, end = times[:-1][long], times[1:][long]
        latest = follow(done, np.searchsorted(done, end, side="right") - 1)
        waited = (latest > start + _LEAST_SILENCE_NS) & (end - latest < _WAKING_NS)
        # A function that calls no other, such as NumPy's or sleep, is silent too.
        busy = own.filter(pl.col("name").str.contains(r"^(\$|PjitFunction)"))
        waited &= ~np.isin(start, ints(busy["start_ns"]))
        waited &= intervals.overlap_ns(start, end, *bounds(marked)) == 0
        spans = pl.DataFrame({"start_ns": start, "dur_ns": end - start}).filter(waited)
        found.append(spans.with_columns(thread=pl.lit(own["thread"][0], pl.Int64)).select(_SPAN))
    return pl.concat(found)


def with_ordering(
    calls: pl.DataFrame,
    launches: pl.DataFrame,
    waits: pl.DataFrame,
    edges: pl.DataFrame,
) -> pl.DataFrame:
    """`launches` has `run`. `edges` pairs rows of them: the `reader` needs the `writer`."""
    calls = calls.unique("correlation", keep="first", maintain_order=True)
    calls, reads, waits = _as_read_backs(calls, launches, waits)
    issuers = calls.select("correlation", "thread", opens="start_ns")
    issued = launches.with_row_index("launch").join(
        issuers, on="correlation", how="left", maintain_order="left"
    )
    ends = issued.drop_nulls(["run", "thread"]).sort("opens", "start_ns").unique("run", keep="last")
    pairs = pl.concat([edges, _around_host_copies(issued, ends)]).unique()
    writers, readers = issued[ints(pairs["writer"])], issued[ints(pairs["reader"])]
    crosses = mask(
        (writers["stream"] != readers["stream"])
        & (writers["opens"] + 2 < readers["opens"])
        & (writers["start_ns"] + writers["dur_ns"] <= readers["start_ns"])
    )
    writers, readers = writers.filter(crosses), readers.filter(crosses)
    # Real correlation ids are positive.
    event = -1 - pl.col("launch").cast(pl.Int64)
    records = pl.concat([ends, writers]).unique("launch")
    added = [
        # Straight after the launch, before another thread's launch can come between them.
        records.select(
            "thread", start_ns=pl.col("opens") + 1, name=pl.lit(_RECORD), correlation=event
        ),
        readers.select(
            "thread",
            "stream",
            start_ns=pl.col("opens") - 1,
            name=pl.lit(_STREAM_WAIT),
            event_correlation=writers.select(event).to_series(),
            event_stream=writers["stream"],
        ),
        reads,
        waits.with_columns(name=pl.lit(_READY)),
    ]
    return pl.concat([calls, *added], how="diagonal_relaxed").with_columns(
        pl.col("dur_ns").fill_null(0)
    )


def _as_read_backs(
    calls: pl.DataFrame, launches: pl.DataFrame, waits: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The calls, the syncs that follow downloads, and the waits that read nothing.

    A helper thread copies an array once it is ready. Its call moves to where Python asked.
    """
    downloads = launches.filter(direction=Direction.TO_HOST.value).select("correlation", "stream")
    spans = waits.with_row_index("wait").select(
        "wait", waiter="thread", asked="start_ns", returned=_END
    )
    awaited = (
        calls.join(downloads.unique("correlation"), on="correlation")
        .sort("start_ns")
        .join_asof(spans.sort("asked"), left_on="start_ns", right_on="asked")
        .filter(pl.col("start_ns") <= pl.col("returned"))
        .with_columns(
            thread="waiter", start_ns=pl.col("asked") + 1 + 2 * pl.int_range(pl.len()).over("wait")
        )
        .with_columns(dur_ns=pl.lit(1, pl.Int64))
    )
    syncs = awaited.unique("wait", keep="last").select(
        "thread",
        "stream",
        name=pl.lit(_READ),
        start_ns=_END,
        dur_ns=(pl.col("returned") - _END).clip(0),
    )
    others = calls.join(awaited, on="correlation", how="anti")
    unread = waits.with_row_index("wait").join(awaited, on="wait", how="anti").drop("wait")
    return pl.concat([others, awaited.select(calls.columns)]), syncs, unread


def _around_host_copies(issued: pl.DataFrame, ends: pl.DataFrame) -> pl.DataFrame:
    """A download follows the latest run that was done by then, and a run the latest upload."""
    uploads = issued.filter(pl.col("run").is_null(), direction=Direction.TO_DEVICE.value)
    downloads = issued.filter(pl.col("run").is_null(), direction=Direction.TO_HOST.value)
    starts = issued.drop_nulls("run").unique("run", keep="first", maintain_order=True)
    return pl.concat(
        readers.select("device", "start_ns", reader="launch")
        .sort("start_ns")
        .join_asof(
            writers.select("device", writer="launch", ended=_END).sort("ended"),
            left_on="start_ns",
            right_on="ended",
            by="device",
            check_sortedness=False,
        )
        .select(pl.col("writer", "reader").cast(pl.Int64))
        .drop_nulls()
        for writers, readers in ((ends, downloads), (uploads, starts))
    )


def with_roles(trace: Trace) -> Trace:
    """After linking, which would take a sync for proof of when the GPU's work ended."""
    role = pl.col("name").replace_strict(_ROLES, default=None, return_dtype=pl.String)
    calls = trace.calls.with_columns(
        role=pl.coalesce(role.cast(CALLS["role"]), "role"),
        blocking=pl.col("blocking") | pl.col("name").is_in([_READY, _READ]),
    )
    return replace(trace, calls=calls)
