"""The op table's rows, and the groups of launches that can be selected as one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.model.stages import Stage
from rooflight.analysis.timeline.idle import INHERITED, Cause
from rooflight.core.documents import Json
from rooflight.core.schemas.report import OpEntry
from rooflight.core.text import format_ns
from rooflight.core.trace import Ints, ints
from rooflight.findings.ranking import Ranking
from rooflight.findings.rule import Finding
from rooflight.report.labels import cause_labels
from rooflight.report.trace.page.detail import MOST_STRETCHES, Excerpt, longest
from rooflight.report.trace.page.packing import Names, Packer, Rising
from rooflight.report.trace.page.stretch_data import (
    Stretches,
    a_step,
    each_step,
    finding_stretches,
    stretch_count,
)
from rooflight.report.trace.page.timeline_data import work_causes

_SUMMED = ("calls", "launches", "gpu_us", "own_calls", "own_us")
_NUMBERS = (*_SUMMED, "flops", "bytes", "floor_us", "efficiency")
_TEXTS = ("family", "shape", "bound", "basis", "peak", "link", "flag", "note", "reason")


def folded_rows(entries: list[OpEntry], most: int) -> list[Json]:
    """The rows, with the shortest summed into the last if there are too many."""
    # The page rates each op on its own time, which leaves out any wait for its predecessor.
    ops: list[Json] = [{**op, "gpu_us": round(op["gpu_us"] - op["wait_us"], 3)} for op in entries]
    if len(ops) <= most:
        return ops
    rest = ops[most - 1 :]
    summed = {
        **dict.fromkeys(ops[0]),
        **{key: round(sum(op[key] for op in rest), 3) for key in _SUMMED},
        "name": f"{len(rest):,} shorter rows",
        "reason": "summed to keep this page small; --json and --export list each",
    }
    return [*ops[: most - 1], summed]


def add_rows(packer: Packer, rows: list[Json]) -> None:
    def texts(key: str) -> pl.Series:
        return pl.Series([row[key] for row in rows], dtype=pl.String)

    def numbers(key: str) -> list[float | None]:
        return [None if row[key] is None else float(row[key]) for row in rows]

    packer.add("ops", {key: Names(texts(key)) for key in ("name", "kernel")})
    packer.add("ops", {key: texts(key) for key in (*_TEXTS, "collective")})
    packer.add("ops", {key: numbers(key) for key in _NUMBERS})


def add_kernels_and_lines(packer: Packer, analysis: Analysis, last_row: int) -> None:
    """Each row's kernels and source lines, of the whole window. The search reads them."""
    launches, sources = analysis.trace.launches, analysis.sources
    placed = launches.select(
        "name",
        "dur_ns",
        row=np.minimum(analysis.work.row_of, last_row),
        line=sources.lines_of(launches),
        call_line=sources.line.gather(launches["call"]),
    ).filter(pl.col("row") >= 0)
    # The kernels of rows that were summed into one would undo what that saves.
    if last_row < len(analysis.work.rows) - 1:
        placed = placed.filter(pl.col("row") < last_row)
    kernels = placed.group_by("row", "name").agg(pl.col("dur_ns").sum(), launches=pl.len())
    kernels = kernels.sort("row", "dur_ns", "name", descending=[False, True, False])
    packer.add("kernels", {key: ints(kernels[key]) for key in ("row", "dur_ns", "launches")})
    packer.add("kernels", {"name": kernels["name"]})
    lines = placed.drop("name").unpivot(["line", "call_line"], index="row", value_name="name")
    lines = lines.select("row", "name").drop_nulls().unique(maintain_order=True)
    packer.add("lines", {"row": ints(lines["row"]), "name": lines["name"]})


@dataclass(frozen=True)
class Group:
    key: str
    label: str
    launches: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    stretches: Stretches | None = None
    # What it is in the figures of the budget or of the finding. It follows the launches' total.
    note: str | None = None


def selectable_groups(analysis: Analysis, ranking: Ranking) -> Iterator[Group]:
    for number, ranked in enumerate(ranking.findings, 1):
        yield _of_finding(analysis, number, ranked.finding)
    if analysis.stages.known:
        for stage in Stage:
            inside = analysis.window.own & (analysis.stages.of_launch == stage)
            name = stage.name.lower()
            yield Group(f"stage={name}", name.capitalize(), np.flatnonzero(inside))
    if analysis.trace.has_timeline:
        yield from _of_causes(analysis)


def add_groups(
    packer: Packer, analysis: Analysis, groups: list[Group], excerpt: Excerpt, last_row: int
) -> None:
    """Mark each group's launches and stretches, and total all of its launches by row."""
    row_of = np.minimum(analysis.work.row_of, last_row)
    duration = ints(analysis.trace.launches["dur_ns"])
    for group in groups:
        member = np.zeros(len(row_of), np.bool_)
        member[group.launches] = True
        counted = member & (row_of >= 0)
        count = np.bincount(row_of[counted])
        rows = np.flatnonzero(count)
        time = np.bincount(row_of[counted], duration[counted]).astype(np.int64)
        packer.add("members", {group.key: member[excerpt.launches]})
        packer.add(group.key, {"row": rows, "launches": count[rows], "ns": time[rows]})
        if stretches := group.stretches:
            inside = np.flatnonzero(excerpt.overlaps(stretches.start, stretches.end))
            shown = longest(inside, stretches.end - stretches.start, MOST_STRETCHES)
            start, end = stretches.start[shown], stretches.end[shown]
            packer.add(
                f"stretches of {group.key}",
                {"start": Rising(start - analysis.window.start_ns), "dur": end - start},
            )


def _of_finding(analysis: Analysis, number: int, finding: Finding) -> Group:
    group = Group(f"finding={number}", f"Finding {number}: {finding.title}")
    if stretches := finding_stretches(analysis, finding):
        launches = finding.launches if stretches.with_launches else group.launches
        return replace(group, launches=launches, stretches=stretches, note=stretches.summary)
    typical = finding.launches[analysis.typical.launches[finding.launches]]
    time = float(analysis.trace.launches["dur_ns"][typical].sum())
    note = each_step(analysis, time) if a_step(analysis) else None
    return replace(group, launches=finding.launches, note=note)


def _of_causes(analysis: Analysis) -> Iterator[Group]:
    labels, work = cause_labels(on_cpu=analysis.trace.on_cpu), work_causes(analysis)
    counts = np.bincount(ints(analysis.budget.spans["cause"]), minlength=len(Cause))
    for cause, ns in analysis.budget.split_ns().items():
        if not ns:
            continue
        label = labels[cause.key][0].upper() + labels[cause.key][1:]
        group = Group(f"cause={cause.key}", label)
        time = f"{format_ns(analysis.step.by_cause_ns[cause])}{a_step(analysis)}"
        if cause < Cause.IDLE_HOST_WORK:
            launches = np.flatnonzero(work == cause)
            total = format_ns(float(analysis.trace.launches["dur_ns"][launches].sum()))
            note = None if cause in INHERITED or total == time else f"the budget counts {time}"
            yield replace(group, launches=launches, note=note)
        else:
            yield replace(group, note=f"{stretch_count(int(counts[cause]))}, {time}")
