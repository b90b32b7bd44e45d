"""Each time that an instruction ran: its place on the host, and the run of its program."""

import polars as pl

from rooflight.core.trace import Role
from rooflight.readers.names import by_name, call_role
from rooflight.readers.xplane.catalog import Catalog

_KEY = ("program", "hlo_op")
_RUN = r":XLA GPU module$"
_END = pl.col("start_ns") + pl.col("dur_ns")


def on_cpu(events: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """Columns: those of the catalog, thread, start_ns, dur_ns, device and run."""
    ran = events.filter(pl.col("hlo_op").is_not_null(), pl.col("correlation_id").is_null())
    ran = ran.select(*_KEY, "start_ns", "dur_ns", "run_id", thread="line", device="device_ordinal")
    known = ran.join(catalog.instructions, on=_KEY).sort("start_ns", "thread")
    # An instruction may start its successors from within, before its own event ends.
    to_next = pl.col("start_ns").shift(-1).over("thread") - pl.col("start_ns")
    known = known.with_columns(
        pl.col("device").fill_null(0), dur_ns=pl.min_horizontal("dur_ns", to_next)
    )
    return _with_runs(known).with_columns(time_ns="dur_ns", done_ns=_END)


def on_gpu(
    launches: pl.DataFrame, calls: pl.DataFrame, host: pl.DataFrame, catalog: Catalog
) -> tuple[pl.DataFrame, pl.Series]:
    """The same columns as `on_cpu`, and for each launch its line in them, or null."""
    issuers = calls.unique("correlation", keep="first").select(
        "correlation",
        "thread",
        opens="start_ns",
        closes=_END,
        call_name="name",
    )
    rows = launches.with_row_index("launch").join(issuers, on="correlation", how="left")
    roles = by_name(rows["call_name"].fill_null(""), call_role, pl.String())
    rows = rows.with_columns(replayed=roles == Role.GRAPH_LAUNCH.value)
    # Without its call, an instruction stands at its kernels' time, on a thread for its stream.
    spare = int(host["line"].to_numpy().max(initial=0)) + pl.struct("device", "stream").rank(
        "dense"
    )
    rows = rows.with_columns(
        pl.col("thread").fill_null(spare),
        pl.col("opens").fill_null(pl.col("start_ns")),
        pl.col("closes").fill_null(_END),
    ).sort("device", "thread", "opens", "start_ns", "launch")
    rows = _with_ranges(rows.join(catalog.instructions, on=_KEY, maintain_order="left"), host)
    # A program of one instruction may run twice in a row. Then its first kernel comes again.
    again = pl.col("name") == pl.col("name").first().over("signature")
    again &= pl.col("alone") & pl.col("range_opens").is_null()
    graph = pl.when("replayed").then("correlation")
    same = pl.struct("device", "thread", "signature", "range_opens", graph).rle_id()
    rows = rows.with_columns(execution=(same + again.cum_sum()).rle_id().cast(pl.Int64))
    found = rows.group_by("execution", maintain_order=True).agg(
        pl.col(
            *catalog.instructions.columns, "device", "thread", "replayed", "correlation"
        ).first(),
        start_ns=pl.coalesce("range_opens", "opens").min(),
        end_ns=pl.max_horizontal("range_closes", "closes").max(),
    )
    of_launch = pl.repeat(None, launches.height, dtype=pl.Int64, eager=True)
    found = _sharing_replays(found)
    began = host.filter(pl.col("name").str.contains(_RUN)).select(thread="line", run_id="start_ns")
    found = found.sort("start_ns").join_asof(
        began.sort("run_id"),
        left_on="start_ns",
        right_on="run_id",
        by="thread",
        check_sortedness=False,
    )
    return _with_runs(found.sort("execution")), of_launch.scatter(rows["launch"], rows["execution"])


def _with_ranges(rows: pl.DataFrame, host: pl.DataFrame) -> pl.DataFrame:
    """The range, named like the instruction, in which XLA's runtime made each call."""
    ranges = host.filter(pl.col("correlation_id").is_null()).select(
        thread="line", hlo_op="name", range_opens="start_ns", range_closes=_END
    )
    ranges = ranges.filter(pl.col("hlo_op").is_in(rows["hlo_op"].unique().implode()))
    found = (
        rows.with_row_index("place")
        .sort("opens")
        .join_asof(
            ranges.sort("range_opens"),
            left_on="opens",
            right_on="range_opens",
            by=["thread", "hlo_op"],
            check_sortedness=False,
        )
    )
    inside = (pl.col("opens") <= pl.col("range_closes")) & ~pl.col("replayed")
    return found.with_columns(pl.when(inside).then(pl.col("range_opens", "range_closes"))).sort(
        "place"
    )


def _sharing_replays(found: pl.DataFrame) -> pl.DataFrame:
    """The instructions of a replayed graph divide the time of its one call among them."""
    length = pl.col("end_ns") - pl.col("start_ns")
    share = pl.when("replayed").then(length // pl.len().over("correlation")).otherwise(length)
    before = pl.when("replayed").then(pl.int_range(pl.len()).over("correlation")).otherwise(0)
    return found.with_columns(start_ns=pl.col("start_ns") + before * share, dur_ns=share)


def _with_runs(found: pl.DataFrame) -> pl.DataFrame:
    """Without a `run_id`, a run begins wherever its program's first instruction recurs."""
    in_order = found.with_row_index("line").sort("start_ns", "line")
    own = ("device", "program")
    opener = pl.col("signature").filter("in_entry").first().over(own)
    opens = (pl.col("signature") == opener).fill_null(value=False)
    in_order = in_order.with_columns(pl.col("run_id").fill_null(opens.cum_sum().over(own)))
    run = pl.col("line").min().over(*own, "run_id").cast(pl.Int64)
    return in_order.with_columns(run=run).sort("line").drop("line")


def runs_of(executions: pl.DataFrame) -> pl.DataFrame:
    """A line a run, in order: run, program, device, thread, start_ns and end_ns on the host.

    The executions' `time_ns` on the device are summed, and `done_ns` is when the last ended there.
    """
    return (
        executions.sort("start_ns")
        .group_by("run", maintain_order=True)
        .agg(
            pl.col("program", "device", "thread", "start_ns").first(),
            pl.col("time_ns").sum(),
            pl.col("done_ns").max(),
            end_ns=_END.max(),
        )
    )
