"""The Python line and the module that each call came from."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl

from rooflight.analysis.timeline.host_profile import (
    evenly_over,
    place_holding_most,
    stacks_of,
    users_lines,
)
from rooflight.core import intervals
from rooflight.core.frames import user_line
from rooflight.core.trace import Ints, Mask, Trace, follow, ints, references

_MODULE = re.compile(r"nn\.Module: (.+?)(_\d+)?")


def without_counter(names: pl.Series) -> pl.Series:
    """A range such as "batch 12" is the same place in every step."""
    return names.str.replace(r"^([^:(]*[^\d\s#=])[\s#=]+\d+$", "$1")


def _module_class(frame: str) -> str | None:
    found = _MODULE.fullmatch(frame)
    return found[1] if found else None


class Sources:
    """Columns over the calls, null where the trace has no stacks."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def line(self) -> pl.Series:
        """The innermost frame outside PyTorch and the standard library."""
        from_op = self._trace.ops["source"].gather(self._trace.calls["op"])
        return self._innermost(user_line).fill_null(from_op) if self._distinct_frames else from_op

    @cached_property
    def module(self) -> pl.Series:
        """The class of the innermost `nn.Module`."""
        return self._innermost(_module_class)

    def ops_of(self, calls: pl.Series) -> pl.Series:
        """The innermost op or range, unless that is the step itself."""
        names = self._trace.ops["name"].gather(self._trace.calls["op"].gather(calls))
        return names.set(
            names.is_in(self._trace.steps["name"].implode()).fill_null(value=False), None
        )

    def places_of(self, calls: pl.Series) -> pl.Series:
        """The best that is known of where these calls were made. Null only for a null."""
        op, line = self.ops_of(calls), self.line.gather(calls)
        ops = op.filter(line.is_null()).drop_nulls().unique()
        ranges = op.replace_strict(ops, without_counter(ops), default=None, return_dtype=pl.String)
        return line.fill_null(ranges).fill_null(self._trace.calls["name"].gather(calls))

    def lines_in(self, frames: Ints) -> pl.Series:
        """The same as `line`, for rows of the frames."""
        return self._innermost(user_line, frames)

    def lines_of(self, launches: pl.DataFrame) -> pl.Series:
        """The op's own line comes first: under graph replay the call's is only `replay()`."""
        from_op = self._trace.ops["source"].gather(launches["op"])
        return from_op.fill_null(self.line.gather(launches["call"]))

    def of_launches(self, launches: Ints) -> str | None:
        """The deepest source line that holds most of these launches' time, if any does."""
        if not len(launches):
            return None
        trace = self._trace
        rows = trace.launches[launches[evenly_over(ints(trace.launches["dur_ns"])[launches])[0]]]
        frames = stacks_of(trace.frame_nest, follow(ints(trace.calls["frame"]), ints(rows["call"])))
        lines = {stack: users_lines(stack) for stack in set(frames)}
        from_op = trace.ops["source"].gather(rows["op"])
        stacks = [
            (own,) if own else lines[stack] for own, stack in zip(from_op, frames, strict=True)
        ]
        return place_holding_most(stacks)[0]

    def share_within(self, launches: Ints, pattern: str) -> float:
        """Of these launches' time, the part inside an op or range whose name matches."""
        durations = ints(self._trace.launches["dur_ns"])[launches]
        return float(durations[self.within(launches, pattern)].sum() / max(durations.sum(), 1))

    def within(self, launches: Ints, pattern: str) -> Mask:
        """Which of these launches are inside an op or range whose name matches."""
        trace = self._trace
        rows, ops = trace.launches["call", "op"][launches], trace.op_nest
        of_call = follow(ints(trace.calls["op"]), ints(rows["call"]))
        op = np.where(ints(rows["op"]) >= 0, ints(rows["op"]), of_call)
        return intervals.nearest_ancestor(op, ops.parent, ops.matching(pattern)) >= 0

    def has_frame(self, pattern: str) -> bool:
        return any(map(re.compile(pattern).search, self._distinct_frames))

    def _innermost(
        self, label: Callable[[str], str | None], frames: Ints | None = None
    ) -> pl.Series:
        nest = self._trace.frame_nest
        labels = {name: text for name in self._distinct_frames if (text := label(name))}
        frame = intervals.nearest_ancestor(
            ints(self._trace.calls["frame"]) if frames is None else frames,
            nest.parent,
            nest.named(labels),
        )
        found = nest.rows["name"].gather(references(frame))
        return found.replace_strict(labels, default=None, return_dtype=pl.String)

    @cached_property
    def _distinct_frames(self) -> list[str]:
        return self._trace.frame_nest.names.to_list()
