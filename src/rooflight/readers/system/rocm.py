"""What rocprofv3's JSON, CSV and rocpd outputs have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from rooflight.core.device import DeviceHint
from rooflight.core.notices import Notice
from rooflight.core.trace import LAUNCHES, Direction, Kind, Role, Schema, Trace, table
from rooflight.readers import names
from rooflight.readers.system.columns import mapped, stacked
from rooflight.readers.system.ranges import with_details
from rooflight.readers.system.records import API_CALLS, SPANS, WORK, Profiler, Records, to_trace

GRID = ("grid_x", "grid_y", "grid_z")
WORKGROUP = ("workgroup_x", "workgroup_y", "workgroup_z")
_KERNELS: Schema = {**WORK, "queue": pl.Int64, **dict.fromkeys(GRID + WORKGROUP, pl.Int64)}
_COPIES: Schema = {**WORK, "source": pl.Int64, "target": pl.Int64}
_REGIONS: Schema = {**API_CALLS, "domain": pl.Categorical}
_PROFILER = Profiler(
    "amd", "`rocprofv3 --runtime-trace` or --kernel-trace", "--runtime-trace or --hip-runtime-trace"
)
# Stream numbers for work that has none of the profiler's.
_QUEUE_STREAMS, _COPY_STREAM = 1_000_000, 999_999
# Neighbours on a stream really do overlap by a microsecond or so.
_SIDE_BY_SIDE_NS = 5_000


@dataclass
class Run:
    """Tables with any of the columns of `_KERNELS`, `_COPIES` and `_REGIONS`."""

    kernels: list[pl.DataFrame] = field(default_factory=list)
    copies: list[pl.DataFrame] = field(default_factory=list)
    # API calls and ROCTx ranges, told apart by `domain`. A range's name is its message.
    regions: list[pl.DataFrame] = field(default_factory=list)
    gpus: dict[int, DeviceHint] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)


def copy_arguments(arguments: Mapping[str, str]) -> tuple[int | None, str | None]:
    """The size and direction that a hipMemcpy call was given."""
    size = arguments.get("sizeBytes", "")
    direction = names.copy_direction(arguments.get("kind", ""))
    return int(size) if size.isdecimal() and len(size) < 19 else None, direction and direction.value


def run_to_trace(run: Run, path: str, format_name: str) -> Trace:
    """It takes the tables out of `run`."""
    return to_trace(Trace(path, format_name), _records(run), _PROFILER)


def _records(run: Run) -> Records:
    kernels = _dispatches(stacked(_KERNELS, run.kernels))
    copies = stacked(_COPIES, run.copies)
    records = Records([kernels, _transfers(copies)], gpus=run.gpus, warnings=list(run.warnings))
    while run.regions:
        calls, ranges = _calls_and_ranges(table(_REGIONS, run.regions.pop(0)))
        records.calls.append(calls)
        records.ranges.append(ranges)
    if not copies.height and _copies_untraced(records.calls, kernels):
        records.warnings.append(
            Notice(
                "copies-untraced",
                "the run copies memory, but no copies were recorded, so their time looks idle; "
                "record with --memory-copy-trace",
            )
        )
    return records


def _calls_and_ranges(regions: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    domains = regions["domain"].drop_nulls().unique().to_list()

    def of_domain(start: str) -> pl.Expr:
        return pl.col("domain").is_in([d for d in domains if d.upper().startswith(start)])

    name = pl.col("name")
    # The compiler's stubs (`__hipPushCallConfiguration`) neither launch nor wait.
    calls = regions.filter(of_domain("HIP"), ~name.str.starts_with("__hip"))
    by_name = mapped(calls["name"], names.copy_direction, pl.Enum(Direction))
    calls = calls.with_columns(pl.col("direction").fill_null(by_name))
    # Marks take no time, and a record still named after the ROCTx call has no message.
    ranges = regions.filter(of_domain("MARKER_CORE") | of_domain("RCCL")).filter(
        (of_domain("MARKER_CORE") & ~name.str.contains(r"^roctx[A-Z]\w+$"))
        | (of_domain("RCCL") & ~name.str.contains("^nccl(Comm|Get)")),
        pl.col("start") != pl.col("end"),
    )
    return table(API_CALLS, calls), with_details(table(SPANS, ranges))


def _dispatches(kernels: pl.DataFrame) -> pl.DataFrame:
    # The grid counts work-items, not workgroups.
    groups = [-(-pl.col(grid) // pl.col(size)) for grid, size in zip(GRID, WORKGROUP, strict=True)]
    x, y, z = map(pl.col, WORKGROUP)
    kernels = kernels.with_columns(
        name=mapped(kernels["name"], lambda name: name and name.removesuffix(".kd"), pl.String()),
        kind=pl.lit(Kind.KERNEL.value, LAUNCHES["kind"]),
        workgroups=groups[0] * groups[1] * groups[2],
        workgroup_size=x * y * z,
    )
    kernels = kernels.drop(GRID + WORKGROUP).sort("start")
    # A graph's branches run side by side on several queues under one stream's number.
    stream, queue = pl.col("stream"), pl.col("queue").fill_null(0)
    overlaps = (queue != queue.shift()) & (
        pl.col("end").shift() - pl.col("start") > _SIDE_BY_SIDE_NS
    )
    branches = overlaps.any().over("process", "device", "stream")
    by_queue = stream + queue.rank("dense").cast(pl.Int64) * _QUEUE_STREAMS
    return kernels.with_columns(
        stream=pl.when(stream.is_null()).then(queue).when(branches).then(by_queue).otherwise(stream)
    )


def _transfers(copies: pl.DataFrame) -> pl.DataFrame:
    name, source, target = pl.col("name"), pl.col("source"), pl.col("target")
    to_peer = name.str.contains("DEVICE_TO_DEVICE") & (source != target)
    return copies.filter(~name.fill_null("").str.contains("HOST_TO_HOST")).with_columns(
        pl.col("stream").fill_null(_COPY_STREAM),
        kind=pl.lit(Kind.COPY.value),
        device=pl.when(name.str.contains("HOST_TO_DEVICE")).then(target).otherwise(source),
        direction=pl.when(to_peer).then(pl.lit(Direction.TO_PEER.value)),
    )


def _copies_untraced(calls: list[pl.DataFrame], kernels: pl.DataFrame) -> bool:
    """Whether some copy was done neither by a recorded transfer nor by a copy kernel."""
    on = ["process", "correlation"]
    copying = [
        part.select(on).filter(mapped(part["name"], names.call_role, pl.Enum(Role)) == Role.COPY)
        for part in calls
    ]
    return bool(calls) and pl.concat(copying).join(kernels.select(on), on, "anti").height > 0
