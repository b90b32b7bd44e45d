"""torch.profiler's JSON, from the spellings of 2021 on, for NVIDIA and ROCm."""

import json
import re
from dataclasses import replace
from typing import Any

import polars as pl

from rooflight.core.device import DeviceHint
from rooflight.core.errors import RooflightError
from rooflight.core.frames import first_user_line
from rooflight.core.notices import Notice
from rooflight.core.recording import EXCERPT_FORMAT
from rooflight.core.text import counted
from rooflight.core.trace import Trace
from rooflight.readers.chrome.columns import Columns, whole_number
from rooflight.readers.chrome.events import OTHER_RUNTIMES
from rooflight.readers.chrome.memory import with_memory
from rooflight.readers.chrome.ranks import needs_positions, separate_ranks
from rooflight.readers.chrome.sharing import collect, collect_with_positions
from rooflight.readers.linking import Events, link
from rooflight.readers.names import PAGEABLE, by_name
from rooflight.readers.source import Source


def read(source: Source) -> Trace:
    columns, tally = collect(source)
    events, syncs = _events(columns)
    if needs_positions(events, _pids(columns)):
        columns = collect_with_positions(source)
        events, syncs = _events(columns)
    events = replace(events, calls=_calls(events.calls, syncs))
    events, processes, moved = separate_ranks(events, _pids(columns))
    warnings = [*tally.warnings, *moved]
    if columns.untimed:
        warnings.append(
            Notice("untimed", f"left out {counted(columns.untimed, 'event')} without a valid time")
        )
    if "cuda_profiler_range" in columns.categories and not events.launches.height:
        raise RooflightError(
            "this is a recording of hardware counters, which has no true times for its kernels",
            hint="Record again without `profiler_metrics` in torch.profiler's experimental_config.",
        )
    if not (events.launches.height or events.calls.height or events.ops.height):
        raise RooflightError(
            f"no GPU work and no ops among its {counted(columns.events, 'event')}"
            + "".join(f"; {warning.text}" for warning in warnings),
            hint="Record with torch.profiler, with ProfilerActivity.CPU and CUDA (on ROCm too).",
        )
    metadata = tally.metadata.decode(errors="replace")
    distributed = metadata_value(metadata, "distributedInfo", dict) or {}
    if metadata_value(metadata, "format", str) == EXCERPT_FORMAT:
        warnings.append(
            Notice(
                "excerpt",
                "this is an excerpt for Perfetto, without the shapes and much of the host's work; "
                "for advice, give the trace that it was made from",
            )
        )
    trace = Trace(
        path=source.path,
        format="torch.profiler",
        signatures=columns.signatures(),
        processes=processes,
        uses_accelerator=not columns.categories.isdisjoint(OTHER_RUNTIMES),
        device_hint=_device_hint(metadata, events),
        origin_ns=metadata_value(metadata, "baseTimeNanoseconds", int) or 0,
        rank=whole_number(distributed.get("rank")),
        world_size=whole_number(distributed.get("world_size")),
        warnings=tuple(warnings),
    )
    ops = events.ops  # which `link` takes
    trace = with_memory(link(trace, events), columns.table("memory"), trace.origin_ns)
    if re.search(r'"rooflight"\s*:\s*\{', metadata):
        from rooflight.readers.chrome.recording import with_recording

        block = metadata_value(metadata, "rooflight", dict)
        return with_recording(trace, block, _op_ids(ops)["external_id"])
    return trace


def _events(columns: Columns) -> tuple[Events, pl.DataFrame]:
    launches, ops = _launches(columns.table("launches")), _ops(columns.table("ops"))
    events = Events(launches, columns.table("calls"), ops, columns.table("frames"))
    return events, columns.table("syncs")


def _pids(columns: Columns) -> list[str]:
    return [str(process) for process, _ in columns.threads]


def read_op_ids(source: Source) -> pl.DataFrame:
    """The name, `external_id` and `record_id` of each row of `Trace.ops`, which keeps no ids."""
    return _op_ids(collect(source)[0].table("ops"))


def _op_ids(ops: pl.DataFrame) -> pl.DataFrame:
    # The order that linking gives the ops.
    keys = ("thread", "start_ns", "dur_ns", "is_range", "external_id")
    in_order = ops.sort(keys, descending=[False, False, True, True, False], maintain_order=True)
    return in_order.select("name", "external_id", "record_id")


def metadata_value(metadata: str, key: str, kind: type) -> Any:
    """One value from the text around the events, which as a whole may be invalid or cut off."""
    for found in re.finditer(rf'"{key}"\s*:\s*', metadata):
        try:
            value = json.JSONDecoder(strict=False).raw_decode(metadata, found.end())[0]
        except (ValueError, RecursionError):
            continue
        if isinstance(value, kind):
            return value
    return None


def _launches(launches: pl.DataFrame) -> pl.DataFrame:
    return launches.rename({"grid": "workgroups", "block": "workgroup_size"}).with_columns(
        pageable=pl.col("name").str.contains(PAGEABLE)
    )


def _calls(calls: pl.DataFrame, syncs: pl.DataFrame) -> pl.DataFrame:
    named = pl.col("stream", "event_stream", "event_correlation")
    # "No stream" is -1, written signed or unsigned.
    waits = syncs.select("correlation", pl.when(named.is_between(0, 2**32 - 2)).then(named))
    # Ranks in one file may share an id. What they disagree on is not known of either.
    waits = waits.unique().unique("correlation", keep="none")
    grid, block = pl.col("grid"), pl.col("block")
    counts_work_items = pl.col("name") == "hipExtModuleLaunchKernel"
    return calls.join(waits, on="correlation", how="left").with_columns(
        workgroups=pl.when(counts_work_items).then(-(-grid // block)).otherwise(grid),
        workgroup_size=block,
    )


def _ops(ops: pl.DataFrame) -> pl.DataFrame:
    if ops["call_stack"].null_count() == ops.height:
        return ops
    stacks = ops["call_stack"].fill_null("")
    return ops.with_columns(
        source=by_name(stacks, lambda stack: first_user_line(stack.split(";")), pl.String())
    )


def _device_hint(metadata: str, events: Events) -> DeviceHint:
    listed = [
        d for d in metadata_value(metadata, "deviceProperties", list) or [] if type(d) is dict
    ]
    used = events.launches["device"].head(1).to_list()
    vendor = None
    if re.search('"(roctracer|hip_runtime)_version', metadata) or _called(events, "hip"):
        vendor = "amd"
    elif re.search('"(cupti|cuda_runtime)_version', metadata) or _called(events, "cu"):
        vendor = "nvidia"
    # On ROCm an event's device number is no index into this list.
    matching = [d for d in listed if vendor != "amd" and d.get("id") in used]
    found = next(iter(matching or listed), {})
    major, minor = whole_number(found.get("computeMajor")), whole_number(found.get("computeMinor"))
    return DeviceHint(
        name=str(found.get("name") or "") or None,
        vendor=vendor,
        capability=None if major is None or minor is None else (major, minor),
        multiprocessors=whole_number(found.get("numSms")),
        memory_bytes=whole_number(found.get("totalGlobalMem")),
        count=len(listed) or None,
    )


def _called(events: Events, prefix: str) -> bool:
    return events.calls["name"].head(100).str.starts_with(prefix).any()
