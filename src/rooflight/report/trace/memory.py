"""Memory, as the report's JSON and its frame give it."""

from typing import cast

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.model.marks import innermost_at
from rooflight.analysis.model.memory import Memory
from rooflight.analysis.model.stages import Stage
from rooflight.core import intervals
from rooflight.core.documents import us
from rooflight.core.schemas.model import MemoryEntry, PeakEntry
from rooflight.core.trace import MEMORY, follow, ints, mask, references, step_at, table
from rooflight.report.trace.model import STAGE_NAMES, module_paths


def _origins(analysis: Analysis, events: pl.DataFrame) -> pl.DataFrame:
    """Where each event came from. Its op is the one that the user called, not `aten::empty`."""
    ops, marks, modules = analysis.trace.ops, analysis.marks, analysis.modules
    thread, times = ints(events["thread"]), ints(events["start_ns"])
    inner = innermost_at(analysis.trace.op_nest, thread, times)
    inner = intervals.nearest_ancestor(inner, marks.parent, ~mask(ops["is_range"]))
    operators = analysis.trace.op_nest.matching(r"^\w+::\w+$") & ~marks.is_backward
    outer = intervals.outermost_ancestor(inner, marks.parent, operators)
    op = references(np.where(outer >= 0, outer, inner))
    lines = analysis.sources.lines_in(innermost_at(analysis.trace.frame_nest, thread, times))
    module = follow(modules.of_instance, modules.instance_at(thread, times))
    return pl.DataFrame(
        {
            "op": ops["name"].gather(op),
            "where": lines.fill_null(ops["source"].gather(op)),
            "module": module_paths(analysis, module),
            "stage": STAGE_NAMES.gather(analysis.stages.at(thread, times)),
        }
    )


def _at_peak(analysis: Analysis, memory: Memory) -> list[PeakEntry]:
    live = memory.live_at_peak()
    groups = (
        _origins(analysis, live)
        .with_columns(live["bytes"])
        .group_by("op", "where", "module", "stage", maintain_order=True)
        .agg(blocks=pl.len(), bytes=pl.col("bytes").sum())
    )
    largest_first = groups.sort("bytes", descending=True, maintain_order=True)
    return cast("list[PeakEntry]", largest_first.to_dicts())


def memory_json(analysis: Analysis) -> MemoryEntry | None:
    if (memory := analysis.memory) is None:
        return None
    typical, at_peak = analysis.typical, _at_peak(analysis, memory)
    growth = memory.allocated_at(typical.host_end) - memory.allocated_at(typical.host_start)
    peak = memory.events[memory.peak_event]
    reserved, known = memory.peak_reserved_bytes, memory.has_totals
    earlier = memory.peak_bytes - sum(entry["bytes"] for entry in at_peak)
    stage = analysis.stages.at(ints(peak["thread"]), ints(peak["start_ns"]))[0]
    return {
        "events": int(memory.chosen.sum()),
        "start_allocated_bytes": memory.start_bytes if known else None,
        "peak_allocated_bytes": memory.peak_bytes if known else None,
        "peak_reserved_bytes": reserved,
        "peak_rise_bytes": memory.peak_bytes - memory.start_bytes,
        "reserved_gap_bytes": reserved - memory.peak_bytes if reserved and known else None,
        "capacity_bytes": memory.capacity_bytes,
        "peak_us": us(peak["start_ns"][0] - analysis.window.start_ns),
        "peak_stage": Stage(stage).name.lower(),
        "growth_bytes": round(np.median(growth)) if len(growth) > 1 else None,
        "grows": len(growth) > 2 and bool(growth.min() > 0),
        "earlier_bytes": max(earlier, 0) if known and memory.blocks.height else None,
        "at_peak": at_peak,
    }


def memory_table(analysis: Analysis) -> pl.DataFrame:
    memory, steps = analysis.memory, analysis.trace.steps
    events = memory.events.filter(memory.chosen) if memory else table(MEMORY)
    figures = events.select(
        time_us=(pl.col("start_ns") - analysis.window.start_ns) / 1000,
        bytes="bytes",
        allocated_bytes=pl.when(bool(memory and memory.has_totals)).then("allocated"),
        reserved_bytes="reserved",
        step=steps["name"].gather(references(step_at(steps, ints(events["start_ns"])))),
    )
    return figures.hstack(_origins(analysis, events))
