"""How much of a trace's attention time a kernel library could serve."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from rooflight.shapes.check import Coverage, Verdict
from rooflight.shapes.library import Answer, Library, ask
from rooflight.shapes.live.client import LiveOptions
from rooflight.shapes.mining.traces import TimedAttention, reason_to_skip, shape_of
from rooflight.shapes.opening import open_library
from rooflight.shapes.profile import load_profile
from rooflight.shapes.shape import Entry, Shape

_NO_LAYOUT = "it needs a layout that the trace does not show"


@dataclass(frozen=True)
class TraceCoverage:
    coverage: Coverage
    # The numbers of the given rows behind each verdict, and behind each reason for having none.
    rows: list[list[int]]
    unchecked: dict[str, list[int]]
    # The trace's own target, when the profile does not describe it and its default was used.
    foreign_arch: str | None

    @property
    def checked_ns(self) -> int:
        return self.coverage.gpu_ns() or 0

    @property
    def unserved_ns(self) -> int:
        return self.checked_ns - (self.coverage.gpu_ns("servable") or 0)

    def rows_of(self, verdicts: list[Verdict]) -> list[int]:
        return sorted(row for verdict in verdicts for row in self.rows[verdict.number])


def cover_trace(name: str, timed: Mapping[int, TimedAttention], arch: str | None) -> TraceCoverage:
    profile, foreign_arch = load_profile(name), None
    if arch:
        here = profile.on_target(arch)
        if here.describes_target:
            profile = here
        else:
            foreign_arch = here.target
    by_shape: defaultdict[Shape, list[int]] = defaultdict(list)
    unchecked: defaultdict[str, list[int]] = defaultdict(list)
    for number, row in timed.items():
        reason = reason_to_skip(row)
        if row.attention and not reason:
            by_shape[shape_of(row.attention)].append(number)
        else:
            unchecked[str(reason)].append(number)
    verdicts: list[Verdict] = []
    rows = []
    with open_library(profile, LiveOptions()) as library:
        for shape, numbers in by_shape.items():
            answer = _answer(library, shape)
            if answer is None:
                unchecked[_NO_LAYOUT] += numbers
                continue
            calls = sum(timed[number].calls for number in numbers)
            gpu_ns = sum(timed[number].gpu_ns for number in numbers)
            verdicts.append(Verdict(len(verdicts), Entry(shape, [], calls, gpu_ns), answer))
            rows.append(numbers)
    return TraceCoverage(Coverage(profile, verdicts), rows, dict(unchecked), foreign_arch)


def _answer(library: Library, shape: Shape) -> Answer | None:
    """None when the verdict hangs on a layout that is not known."""
    answer = ask(library, shape)
    if answer.rule != "layout" or shape.layouts is not None:
        return answer
    suitable = tuple(library.profile.graph_contract.layouts or ())
    answer = ask(library, replace(shape, layouts=suitable))
    return None if answer.served else answer
