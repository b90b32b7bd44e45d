"""Changes that a user names: scale or remove an op, remove a sync, capture a graph."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes import changes
from rooflight.analysis.fixes.blocking import blocking_calls
from rooflight.analysis.replay.edit import Edit
from rooflight.core.errors import RooflightError
from rooflight.core.op_names import without_namespace
from rooflight.core.text import counted, shorten
from rooflight.core.trace import Ints, ints

MAX_FACTOR = 1e6


@dataclass(frozen=True)
class WhatIf:
    """The typical step as recorded and as predicted. A negative saving is a slowdown."""

    changes: tuple[str, ...]
    step_us: float
    predicted_step_us: float
    saving_us: float
    saving_range_us: tuple[float, float] = (0.0, 0.0)
    # "host" or "gpu", where that side then holds the gain back.
    limited_by: str | None = None
    # The rule whose fix would lift that limit, and what the two would save.
    together_with: str | None = None
    together_saving_us: float | None = None


def named_changes(
    analysis: Analysis,
    scale: Mapping[str, float],
    remove: Iterable[str],
    remove_sync: Iterable[str],
    graph: bool,
) -> tuple[Edit, tuple[str, ...]]:
    """All of them as one edit, and each in words."""
    edit, described = Edit(), []
    for pattern, factor in scale.items():
        if not (math.isfinite(factor) and 0 <= factor <= MAX_FACTOR):
            raise RooflightError(
                f"cannot scale {pattern} by {factor:g}",
                hint=f"Give a factor for its duration from 0 to {MAX_FACTOR:,.0f}: 0.5 halves it.",
            )
        instances = op_calls(analysis, pattern)
        edit |= changes.scaled(analysis, instances, factor)
        described.append(f"{pattern} x{factor:g} ({counted(len(instances), 'call')})")
    for pattern in remove:
        instances = op_calls(analysis, pattern)
        edit |= changes.without_launches(analysis, changes.launches_of(analysis, instances))
        described.append(f"no {pattern} ({counted(len(instances), 'call')})")
    for pattern in remove_sync:
        calls = _syncs(analysis, pattern)
        edit |= Edit(unblocked=calls)
        described.append(f"no sync at {pattern} ({counted(len(calls), 'call')})")
    if graph:
        if analysis.trace.on_cpu or not analysis.has_host_timeline:
            raise RooflightError(
                "graph capture cannot be replayed: the trace has no GPU launch calls",
                path=analysis.trace.path,
                hint="Record on the GPU, with runtime API tracing on.",
            )
        calls = changes.captured_calls(analysis, across_host_work=True)
        edit |= changes.as_graph(analysis, calls)
        described.append(f"captured as a graph ({counted(len(calls), 'call')} fewer)")
    return edit, tuple(described)


def op_calls(analysis: Analysis, pattern: str) -> Ints:
    rows = analysis.work.rows
    matching = [
        index
        for index, row in enumerate(rows)
        for name in (row.name, without_namespace(row.name), row.family, row.kernel)
        if name == pattern or fnmatchcase(name, pattern)
    ]
    own = changes.own_instances(analysis)
    chosen = own[np.isin(ints(analysis.work.instances["row"])[own], matching)]
    if not len(chosen):
        first = ints(analysis.work.instances["launch"])[own]
        chosen = own[np.isin(first, analysis.modules.launches_in(pattern))]
    if not len(chosen):
        known = [*(row.name for row in rows), *(module.name for module in analysis.modules.folded)]
        names = list(dict.fromkeys(shorten(name, 40) for name in known))
        raise RooflightError(
            "no op, family, kernel or module of the selected steps "
            f"matches '{shorten(pattern, 60)}'",
            path=analysis.trace.path,
            hint=f"It has {', '.join(get_close_matches(pattern, names) or names[:3]) or 'none'}. "
            "A pattern may hold * and ?.",
        )
    return chosen


def _syncs(analysis: Analysis, pattern: str) -> Ints:
    found = blocking_calls(analysis)
    chosen = [
        call
        for call, *texts in found.select("call", "name", "op", "place").iter_rows()
        if pattern == "all"
        or any(pattern in text or fnmatchcase(text, pattern) for text in filter(None, texts))
    ]
    if not chosen:
        known = ", ".join(
            shorten(place, 60) for place in found["place"].unique(maintain_order=True)[:3]
        )
        raise RooflightError(
            f"no blocking call matches '{shorten(pattern, 60)}'",
            path=analysis.trace.path,
            hint=f"Give all, or part of a call, op or source line. It has: {known or 'none'}.",
        )
    # On NVIDIA a read-back blocks twice, in the copy and in the sync: both must go.
    copies = found.filter(found["call"].is_in(chosen))["copy"].drop_nulls()
    return np.union1d(chosen, ints(found.filter(found["copy"].is_in(copies.implode()))["call"]))
