"""The GPUs' events as launches, and the host's events that issued them as calls."""

import re

import polars as pl

from rooflight.core.device import DeviceHint
from rooflight.core.trace import Direction, Kind
from rooflight.readers.names import by_name
from rooflight.readers.xplane.planes import Lines, Plane, whole

GPU_PLANE = re.compile(r"/device:GPU:([0-9]{1,6})")
_DIRECTIONS = {
    "H2D": Direction.TO_DEVICE.value,
    "D2H": Direction.TO_HOST.value,
    "D2D": Direction.ON_DEVICE.value,
    "P2P": Direction.TO_PEER.value,
}
_API_CALL = r"^(cu|cuda|hip)[A-Z]\w*$"
_DETAILS = ("kernel_details", "memcpy_details", "memset_details")


def device_hint(planes: list[Plane]) -> DeviceHint:
    """The bandwidth and the clock are left out: on AMD the first is half the true one."""
    if not planes:
        return DeviceHint()
    stats = planes[0].stats

    def count(name: str) -> int | None:
        number = whole(stats.get(name))
        return number if number and 0 < number < 2**50 else None

    vendor, major = str(stats.get("device_vendor", "")).lower(), count("compute_cap_major")
    name = stats.get("gpu_device_name")
    return DeviceHint(
        name=name if isinstance(name, str) else None,
        vendor=vendor if vendor in ("amd", "nvidia") else None,
        capability=(major, count("compute_cap_minor") or 0) if major else None,
        multiprocessors=count("core_count"),
        memory_bytes=count("memory_size"),
        count=len(planes),
    )


def launches_of(lines: Lines, device: int) -> pl.DataFrame:
    """Lines that a viewer derived, such as "XLA Ops", repeat the work and have no details."""
    is_graph = pl.col("cuda_graph_exec_id").is_not_null()
    events = lines.events.filter(pl.any_horizontal(pl.col(_DETAILS).is_not_null()) | is_graph)
    kind = (
        pl.when(pl.col("kernel_details").is_not_null())
        .then(pl.lit(Kind.KERNEL.value))
        .when(pl.col("memcpy_details").is_not_null())
        .then(pl.lit(Kind.COPY.value))
        .when(pl.col("memset_details").is_not_null())
        .then(pl.lit(Kind.FILL.value))
        .otherwise(pl.lit(Kind.GRAPH.value))
    )
    direction = pl.col("name").str.extract(r"^Memcpy(\w2\w)$")
    return events.select(
        *("name", "start_ns", "dur_ns", "program", "hlo_op", "cuda_graph_id"),
        kind=kind,
        device=pl.lit(device, pl.Int64),
        stream=pl.lit(pl.Series(lines.ids, dtype=pl.Int64)).gather("line"),
        correlation="correlation_id",
        bytes=_size(),
        direction=direction.replace_strict(_DIRECTIONS, default=None, return_dtype=pl.String),
        pageable=pl.col("memcpy_details").str.contains("(?i)pageable").fill_null(value=False),
        workgroups=_volume(events["kernel_details"], "grid"),
        workgroup_size=_volume(events["kernel_details"], "block"),
    )


def calls_of(host: pl.DataFrame, launches: pl.DataFrame, vendor: str | None) -> pl.DataFrame:
    """CUPTI's and older ROCm's events bear the name of what they launch, not that of the call."""
    calls = host.filter(pl.col("correlation_id").is_not_null()).select(
        pl.col("name").str.replace(r" \(CudaGraph:\d+\)$", ""),
        *("start_ns", "dur_ns", "hlo_op"),
        thread="line",
        correlation="correlation_id",
        bytes=_size(),
    )
    launched = launches.select("correlation", "kind", launched="name").unique("correlation")
    calls = calls.join(launched, on="correlation", how="left", maintain_order="left")
    name, api = pl.col("name"), "hip" if vendor == "amd" else "cu"
    is_api = name.str.contains(_API_CALL) & name.ne_missing(pl.col("launched"))
    real_name = (
        pl.when(is_api)
        .then(name)
        .when(name.str.starts_with("Memcpy") | (pl.col("kind") == Kind.COPY))
        .then(pl.lit(f"{api}MemcpyAsync"))
        .when(name.str.starts_with("Memset") | (pl.col("kind") == Kind.FILL))
        .then(pl.lit(f"{api}MemsetAsync"))
        .when(pl.col("kind") == Kind.KERNEL)
        .then(pl.lit(f"{api}LaunchKernel"))
        .otherwise(name)
    )
    return calls.with_columns(name=real_name).drop("kind", "launched")


def _size() -> pl.Expr:
    """ROCm writes 0 for a size that it does not know."""
    details = pl.coalesce("memcpy_details", "memset_details")
    return details.str.extract(r"\b(?:size|num_bytes):([1-9][0-9]{0,14})\b").cast(pl.Int64)


def _volume(details: pl.Series, key: str) -> pl.Series:
    def of_text(text: str) -> int | None:
        found = re.search(rf"\b{key}:(\d{{1,9}}),(\d{{1,5}}),(\d{{1,4}})\b", text)
        return int(found[1]) * int(found[2]) * int(found[3]) if found else None

    return by_name(details.fill_null(""), of_text, pl.Int64()).cast(pl.Int64)
