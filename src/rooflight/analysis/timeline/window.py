"""The stretch of time that a report covers, and the launches that belong to it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from rooflight.core.errors import RooflightError
from rooflight.core.text import shorten
from rooflight.core.trace import Ints, Mask, Trace, bounds, ints, mask

StepChoice = int | str | Iterable[int | str] | None
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?")


@dataclass(frozen=True)
class Window:
    # Rows of `Trace.steps`; empty when the trace marks none.
    steps: Ints
    # Step i owns edges[i] to edges[i + 1]: until its GPU work is done and the next has begun.
    edges: Ints
    # Where the step before each was done, which is later than its edge if that was not chosen.
    own_starts: Ints
    # The launches that the totals and the op table count.
    selected: Mask
    # Those of them that the whole steps launched. Fixes apply to these.
    own: Mask
    # Steps that launched far less than the others, because the recording cut them off, and
    # steps for which the GPU's records are missing.
    partial: Mask
    # The user named the steps.
    is_chosen: bool = False

    @property
    def start_ns(self) -> int:
        return int(self.edges[0])

    @property
    def end_ns(self) -> int:
        return int(self.edges[-1])

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def whole_steps(self) -> int:
        """What a figure over `own` is divided by to give it per step."""
        return max(int((~self.partial).sum()), 1)


def step_numbers(steps: pl.DataFrame) -> Ints:
    """The N of `ProfilerStep#N`; other steps count from 0."""
    named = steps["name"].str.extract(r"#(\d{1,18})$").cast(pl.Int64)
    return np.arange(steps.height) if named.null_count() else ints(named)


def choose_window(trace: Trace, choice: StepChoice = None) -> Window:
    step, (_, launch_end) = ints(trace.launches["step"]), bounds(trace.launches)
    earlier = mask(trace.launches["earlier"])
    everything = np.ones(len(step), np.bool_)
    if choice is None and not trace.steps.height:
        none = np.zeros(0, np.int64)
        edges = _whole_trace(trace)
        return Window(none, edges, edges[:1], everything, ~earlier, none.astype(np.bool_))
    chosen = np.arange(trace.steps.height) if choice is None else _chosen_steps(trace, choice)
    start, end = bounds(trace.steps)
    end[:-1] = np.maximum(end[:-1], start[1:])
    np.maximum.at(end, step[step >= 0], launch_end[step >= 0])
    partial = _cut_off(trace.steps, np.bincount(step + 1, minlength=len(start) + 1)[1:])[chosen]
    partial &= len(chosen) > 1  # a step that is asked for alone counts, whole or not
    edges = np.append(start[chosen[0]], np.maximum.accumulate(end[chosen]))
    if (unrecorded := trace.unrecorded_steps()[chosen]).any():
        edges = _within_records(trace, edges, unrecorded)
        partial = unrecorded
    return Window(
        steps=chosen,
        edges=edges,
        own_starts=np.where(
            np.diff(chosen, prepend=chosen[0]) > 1, end[chosen - 1], start[chosen[0]]
        ),
        selected=everything if choice is None else np.isin(step, chosen),
        own=np.isin(step, chosen[~partial]),
        partial=partial,
        is_chosen=choice is not None,
    )


def _within_records(trace: Trace, edges: Ints, unrecorded: Mask) -> Ints:
    """Time that has no GPU records is not known to be idle, so the window leaves it out."""
    if unrecorded.all():
        raise RooflightError(
            "the GPU's records do not cover the chosen steps",
            path=trace.path,
            hint="Leave the choice out, or choose steps that the report does not call partial.",
        )
    whole, (start, end) = np.flatnonzero(~unrecorded), bounds(trace.launches)
    return edges.clip(min(edges[whole[0]], start.min()), max(edges[whole[-1] + 1], end.max()))


def _whole_trace(trace: Trace) -> Ints:
    events = [trace.launches, trace.calls[trace.launches["call"].drop_nulls()]]
    spans = [bounds(rows) for rows in events if rows.height] or [bounds(trace.ops)]
    start, end = (np.concatenate(side) for side in zip(*spans, strict=True))
    return np.array([start.min(), end.max()] if len(start) else [0, 0])


def _cut_off(steps: pl.DataFrame, launches: Ints) -> Mask:
    partial = np.zeros(len(launches), np.bool_)
    # Steps of different phases differ in size by nature.
    if len(launches) > 1 and steps["phase"].n_unique() == 1:
        partial[-1] = launches[-1] < launches[:-1].min() / 2
    return partial


def _chosen_steps(trace: Trace, choice: int | str | Iterable[int | str]) -> Ints:
    numbers = step_numbers(trace.steps)
    if not len(numbers):
        raise RooflightError(
            "steps were chosen, but this trace marks none",
            path=trace.path,
            hint="Leave the choice out, or call step() on the profiler when recording.",
        )
    items = [choice] if isinstance(choice, int | str) else list(choice)
    chosen = np.zeros(len(numbers), np.bool_)
    for term in ",".join(map(str, items)).split(","):
        matching = _matching_steps(trace.steps, numbers, term.strip())
        if not matching.any():
            known = ", ".join(map(str, numbers[:12])) + (" ..." if len(numbers) > 12 else "")
            raise RooflightError(
                f"no step matches '{shorten(term, 40)}'",
                path=trace.path,
                hint=f"Its steps are {known}. Give numbers, ranges such as 3-5, first or last.",
            )
        chosen |= matching
    return np.flatnonzero(chosen)


def _matching_steps(steps: pl.DataFrame, numbers: Ints, term: str) -> Mask:
    if found := _RANGE.fullmatch(term):
        return (numbers >= int(found[1])) & (numbers <= int(found[2] or found[1]))
    if term in ("first", "last"):
        return np.asarray(np.arange(len(numbers)) == (0 if term == "first" else len(numbers) - 1))
    return mask((steps["name"] == term) | (steps["phase"] == term.lower()))
