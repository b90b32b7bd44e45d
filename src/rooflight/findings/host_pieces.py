"""One cause's share of the host's work, and what the rules on host work say about it alike."""

from functools import cached_property

import numpy as np
import polars as pl

from rooflight.analysis.timeline.host_causes import Work
from rooflight.analysis.timeline.host_profile import HostProfile, profile_host, threads_around
from rooflight.core import intervals
from rooflight.core.frames import without_folders
from rooflight.core.text import format_ns, format_share
from rooflight.core.trace import Ints, distinct, ints
from rooflight.findings.rule import Subject

# Where the GPU idles for less of the time, the gain comes from the work that starts later.
_LITTLE_IDLE = 0.1


def typical_pieces(subject: Subject, work: Work) -> pl.DataFrame:
    pieces = subject.analysis.host_work.filter(pl.col("work") == work)
    middle = ints((pieces["start_ns"] + pieces["end_ns"]) // 2)
    return pieces.filter(subject.analysis.typical.holds(middle))


class HostPieces:
    def __init__(self, subject: Subject, pieces: pl.DataFrame) -> None:
        self._subject, self.pieces = subject, pieces
        self._start, self._end = ints(pieces["start_ns"]), ints(pieces["end_ns"])
        self.stretches = distinct(ints(pieces["stretch"]))
        # Several lanes, such as the ranks of a merged file, spend their time side by side.
        by_lane = np.bincount(ints(pieces["lane"]), self._end - self._start)
        self.host_ns = subject.per_step(float(by_lane.max()))

    @cached_property
    def idle_ns(self) -> float:
        return self._subject.analysis.step.idle_during_ns(self._start, self._end)

    @cached_property
    def profile(self) -> HostProfile:
        analysis = self._subject.analysis
        threads = threads_around(analysis.trace, analysis.lanes, ints(self.pieces["stretch"]))
        return profile_host(analysis.trace, self._start, self._end, threads)

    @cached_property
    def next_launches(self) -> Ints:
        """The launches that these pieces held up."""
        analysis = self._subject.analysis
        calls = analysis.lanes.stretches.next_call[self.stretches]
        return np.flatnonzero(np.isin(ints(analysis.trace.launches["call"]), calls[calls >= 0]))

    @property
    def bounds(self) -> tuple[Ints, Ints]:
        return self._start, self._end

    @property
    def count_per_step(self) -> float:
        return self._subject.per_step(len(self.stretches))

    def evidence(self) -> str:
        subject = self._subject
        taken = f"It takes {format_ns(self.host_ns)}{subject.a_step}"
        if not subject.analysis.trace.on_cpu and self.idle_ns < _LITTLE_IDLE * self.host_ns:
            taken += ", which delays the launches after it"
        elif not subject.analysis.trace.on_cpu:
            whole = self.idle_ns > 0.995 * self.host_ns
            taken += (
                f", and the GPU is idle for {'all' if whole else format_ns(self.idle_ns)} of that"
            )
        if self.profile.place and self.profile.share < 0.995:
            taken += (
                f"; {format_share(self.profile.share)} of it is in "
                f"{without_folders(self.profile.place)}"
            )
        return f"{taken}."

    def details(self) -> tuple[str, ...]:
        count = len(intervals.union(*self.bounds)[0])
        stretches = self._subject.often(count, "stretch", "stretches")
        hottest = (
            f"{format_share(share)} is directly in {name}." for name, share in self.profile.hottest
        )
        return (f"It comes as {stretches}.", *hottest)
