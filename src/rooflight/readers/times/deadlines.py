"""By when each launch had ended, as proved by the calls that waited for it."""

import numpy as np
import polars as pl

from rooflight.core.trace import Direction, Ints, Role, bounds, follow, ints, mask

# A call that returned sooner may have had nothing to wait for.
_WAITED_NS = 50_000
_OF_CALLS = (
    "process",
    "thread",
    "role",
    "blocking",
    "start_ns",
    "dur_ns",
    "stream",
    "event_stream",
)


def proving_calls(launches: pl.DataFrame, calls: pl.DataFrame) -> Ints:
    """For each launch, the first call to return that must have waited for it, or -1."""
    linked = (
        launches.select("call", "process", "device", "stream", "direction")
        .with_row_index("row")
        .filter(pl.col("call").is_not_null())
    )
    start, end = bounds(calls)
    issued = np.maximum(end, start + 1)
    proofs = _proofs(linked, calls)
    found = np.full(launches.height, -1)
    by_stream = linked.partition_by("process", "device", "stream", as_dict=True)
    for (process, device, stream), own in by_stream.items():
        covering = proofs.filter(
            pl.col("process") == process,
            pl.col("device").fill_null(device) == device,
            pl.col("stream").fill_null(stream) == stream,
        ).sort("issued_ns")
        if not covering.height:
            continue
        proof = ints(covering["proof"])
        by_return = np.argsort(end[proof], kind="stable")
        soonest = by_return[np.minimum.accumulate(np.argsort(by_return)[::-1])[::-1]]
        # Another thread's launch may take effect at any time during its call.
        first = np.searchsorted(ints(covering["issued_ns"]), issued[ints(own["call"])])
        found[ints(own["row"])] = np.append(proof[soonest], -1)[first]
    return found


def deadlines_ns(proof: Ints, calls: pl.DataFrame) -> Ints:
    """When each of the proving calls returned; far in the future where there is none."""
    return np.where(proof < 0, 2**62, follow(bounds(calls)[1], proof))


def _proofs(linked: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """Each covers what was issued by `issued_ns` to its device and stream; null is any."""
    by_call = linked.unique("call", keep="last").select(
        "device", "direction", proof="call", launched_on="stream"
    )
    sizes = linked.group_by("process").agg(
        devices=pl.col("device").n_unique(), streams=pl.struct("device", "stream").n_unique()
    )
    role, launched = pl.col("role"), pl.col("device").is_not_null()
    rows = (
        calls.with_columns(
            proof=pl.int_range(pl.len(), dtype=pl.Int32),
            recorded_ns=calls["start_ns"].gather(calls["event_call"]),
        )
        .select(*_OF_CALLS, "proof", "recorded_ns")
        .filter(mask(calls["role"] != Role.OTHER))
        .join(by_call, on="proof", how="left", maintain_order="left")
        .join(sizes, on="process", maintain_order="left")
        .with_columns(
            reads_back=(pl.col("direction") == Direction.TO_HOST).fill_null(value=False),
            since_launch=launched.cum_sum(),
        )
    )
    before = rows.select(pl.col("device", "launched_on", "reads_back").shift().over("thread"))
    waited, one_device = pl.col("dur_ns") > _WAITED_NS, pl.col("devices") == 1
    # A device sync does not name its device, so it takes as many in a row as there are devices.
    in_a_row = (role == Role.DEVICE_SYNC).cum_sum().over("process", "since_launch")
    if (sizes["devices"] == 1).all():
        in_a_row = pl.lit(1)
    unnamed = (role == Role.STREAM_SYNC) & pl.col("stream").is_null()
    start, anywhere = pl.col("start_ns"), pl.lit(None)
    kinds = [
        ((role == Role.DEVICE_SYNC) & (in_a_row >= pl.col("devices")), start, anywhere, anywhere),
        (unnamed & waited & (pl.col("streams") == 1), start, anywhere, anywhere),
        (
            unnamed & pl.lit(before["reads_back"]),
            start,
            pl.lit(before["device"]),
            pl.lit(before["launched_on"]),
        ),
        (
            (role == Role.STREAM_SYNC) & ~unnamed & one_device,
            start,
            anywhere,
            pl.col("stream"),
        ),
        (
            (role == Role.EVENT_SYNC) & pl.col("event_stream").is_not_null() & one_device,
            pl.col("recorded_ns"),
            anywhere,
            pl.col("event_stream"),
        ),
        (
            pl.col("blocking") & pl.col("reads_back") & waited,
            start + pl.col("dur_ns"),
            pl.col("device"),
            pl.col("launched_on"),
        ),
    ]
    return pl.concat(
        rows.select(
            "proof",
            "process",
            proves=proves,
            issued_ns=issued,
            device=device.cast(pl.Int64),
            stream=stream.cast(pl.Int64),
        ).filter("proves", pl.col("issued_ns").is_not_null())
        for proves, issued, device, stream in kinds
    )
