"""rocprofv3's rocpd database, read through the views that its published schema defines."""

from collections import defaultdict
from typing import Any

import msgspec
import polars as pl

from rooflight.core.device import DeviceHint
from rooflight.core.errors import RooflightError
from rooflight.core.trace import Direction, Schema, Trace
from rooflight.readers.system.columns import mapped, shared
from rooflight.readers.system.database import Database
from rooflight.readers.system.rocm import GRID, WORKGROUP, Run, copy_arguments, run_to_trace

# `stack_id` holds the id that ties work to its call; `corr_id` holds the user's external one.
_SPAN = {"start": "start", "end": "end", "pid": "pid", "thread": "tid", "correlation": "stack_id"}
# Up to schema 3, and from schema 4.
_AGENT_COLUMNS = ("agent_abs_index", "agent_absolute_index")


def is_rocpd(database: Database) -> bool:
    return any(name.startswith("rocpd_kernel_dispatch") for name in database.tables) or (
        not database.columns("kernels").isdisjoint(_AGENT_COLUMNS)
    )


def _agent_column(database: Database, view: str, prefix: str = "") -> str:
    """Read as nulls, a column of another name would merge all GPUs into one."""
    present = database.columns(view)
    known = [prefix + name for name in _AGENT_COLUMNS]
    if present and present.isdisjoint(known):
        raise RooflightError(
            f"it has no column {' or '.join(known)}, so its GPUs cannot be told apart",
            place=f"table {view}",
            hint="Record with --output-format json.",
        )
    return next((name for name in known if name in present), known[0])


def read_rocpd(database: Database, path: str) -> Trace:
    if "kernels" not in database.tables:
        raise RooflightError(
            "this rocpd database lacks its `kernels` view",
            hint="Use the file that rocprofv3 wrote, or record with --output-format json.",
        )
    return run_to_trace(_run(database), path, "rocprofv3 rocpd")


def _run(database: Database) -> Run:
    sizes = {name: name for name in GRID + WORKGROUP}
    device = _agent_column(database, "kernels")
    kernels = _spans(
        database,
        "kernels",
        {"device": device, "stream": "stream_id", "queue": "queue_id", **sizes},
    )
    agents = {
        "source": _agent_column(database, "memory_copies", "src_"),
        "target": _agent_column(database, "memory_copies", "dst_"),
    }
    copies = _spans(database, "memory_copies", {"stream": "stream_id", "bytes": "size", **agents})
    return Run([kernels], [copies], [_regions(database)], _gpus(database))


def _spans(database: Database, view: str, numbers: dict[str, str], **texts: str) -> pl.DataFrame:
    texts |= {"name": "name", "guid": "guid"}
    needs = ("name", "start", "end")
    return database.select(view, _SPAN | numbers, texts, needs=needs, condense=_condensed)


def _condensed(rows: pl.DataFrame) -> pl.DataFrame:
    if "extra" in rows.columns:
        # A range is named after the ROCTx call; what the user called it is in the event's data.
        is_marker = pl.col("domain").str.to_uppercase().str.starts_with("MARKER")
        extra = rows.select(pl.when(is_marker).then("extra").fill_null("")).to_series()
        name = pl.coalesce(mapped(extra, _message, pl.String()), "name")
        rows = rows.with_columns(pl.col("domain").cast(pl.Categorical), name=name).drop("extra")
    process = pl.concat_str("guid", "pid", separator="/", ignore_nulls=True)
    return rows.with_columns(
        shared(rows["name"]),
        pl.col("guid").cast(pl.Categorical),
        process=process.cast(pl.Categorical),
    ).drop("pid")


def _extra(text: str | None) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}


def _message(text: str) -> str | None:
    message = _extra(text).get("message")
    return message if isinstance(message, str) else None


def _regions(database: Database) -> pl.DataFrame:
    rows = _spans(database, "regions", {"id": "id"}, domain="category", extra="extdata")
    on = ["guid", "id"]
    copied = rows.select(on).join(_copy_arguments(database), on, "left", maintain_order="left")
    return rows.drop(on).hstack(copied.drop(on))


def _copy_arguments(database: Database) -> pl.DataFrame:
    calls: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    if "name" in database.columns("region_args"):
        texts = {name: name for name in ("guid", "name", "value")}
        rows = database.select(
            "region_args", {"id": "id"}, texts, where="name IN ('sizeBytes', 'kind')"
        )
        for region, guid, name, value in rows.drop_nulls().iter_rows():
            calls[guid, region][name] = value
    schema: Schema = {
        "guid": pl.Categorical,
        "id": pl.Int64,
        "bytes": pl.Int64,
        "direction": pl.Enum(Direction),
    }
    found = [(*key, *copy_arguments(arguments)) for key, arguments in calls.items()]
    return pl.DataFrame(found, schema, orient="row")


def _gpus(database: Database) -> dict[int, DeviceHint]:
    texts = {"type": "type", "arch": "name", "name": "product_name", "extra": "extdata"}
    agents = database.select("rocpd_info_agent", {"index": "absolute_index"}, texts)
    gpus = {}
    for agent in agents.filter(type="GPU").drop_nulls("index").iter_rows(named=True):
        units = _extra(agent["extra"]).get("cu_count")
        gpus[agent["index"]] = DeviceHint(
            name=agent["name"] or None,
            arch=agent["arch"] or None,
            multiprocessors=units if type(units) is int else None,
        )
    return gpus
