"""Copies between host and GPU that are pageable, not overlapped, or repeated."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from rooflight.analysis.fixes import changes
from rooflight.analysis.fixes.blocking import SMALL_BYTES
from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.timeline.idle import Cause
from rooflight.core import assumptions, intervals
from rooflight.core.frames import without_folders
from rooflight.core.text import format_bytes, format_ns
from rooflight.core.trace import Direction, Floats, Ints, bounds, ints, mask
from rooflight.findings.advice import Need
from rooflight.findings.rule import Finding, Rule, Subject

# Each costs a few replays, so only the places with the most time are tried.
_MOST_PLACES = 4
# So many uploads a step from one place are a loop, and not the step's inputs.
_REPEATED = 8
# ROCm does not say which memory is pinned. A blocking copy under this share of that rate is not.
_SLOW = 0.6


def find(subject: Subject) -> Iterator[Finding]:
    analysis, trace = subject.analysis, subject.analysis.trace
    if trace.on_cpu:
        return
    # A small download is a read-back, which has a rule of its own.
    wanted = (pl.col("direction") == Direction.TO_DEVICE) | (
        (pl.col("direction") == Direction.TO_HOST) & (pl.col("bytes") > SMALL_BYTES)
    )
    copies = trace.launches.with_row_index("launch").filter(analysis.typical.launches, wanted)
    if not copies.height:
        return
    subject.need_host_timeline()
    copies = copies.drop_nulls("call").with_columns(
        large=pl.col("bytes").fill_null(0) > SMALL_BYTES
    )
    copies = copies.with_columns(place=analysis.sources.places_of(copies["call"]))
    sites = [
        _Site(subject, rows)
        for rows in copies.partition_by("place", "direction", "large", maintain_order=True)
    ]
    for site in sorted(sites, key=lambda site: -site.exposed_ns - site.idle_ns)[:_MOST_PLACES]:
        if finding := site.finding():
            yield finding


class _Site:
    """The copies of one place, in one direction, either all large or all small."""

    def __init__(self, subject: Subject, rows: pl.DataFrame) -> None:
        self._subject, self._rows, self._launches = subject, rows, ints(rows["launch"])
        self._is_upload = rows["direction"][0] == Direction.TO_DEVICE
        self._bytes, self._durations = np.maximum(ints(rows["bytes"]), 0), ints(rows["dur_ns"])
        waits = subject.blocking_calls.filter(pl.col("copy").is_in(self._launches.tolist()))
        self._waits = ints(waits["call"])
        self.idle_ns = subject.per_step(waits["idle_ns"].to_numpy().sum())
        step = subject.analysis.step
        exposed = step.spans([Cause.EXPOSED_COPIES])
        covered = intervals.overlap_ns(
            ints(exposed["start_ns"]), ints(exposed["end_ns"]), *bounds(rows)
        )
        self.exposed_ns = float(covered.sum()) / step.divisor

    def finding(self) -> Finding | None:
        subject, rows = self._subject, self._rows
        repeated = self._is_upload and subject.per_step(rows.height) >= _REPEATED
        if not rows["large"][0]:
            # Without steps, a few uploads in each of many steps look repeated too.
            if repeated and (subject.a_step or not len(self._waits)):
                return self._repeated(Need.BATCH_COPIES, "packing the small uploads into one")
            return self._blocking() if len(self._waits) else None
        if repeated and subject.a_step and rows["bytes"].n_unique() == 1:
            finding = self._repeated(Need.KEEP_ON_GPU, "keeping that data on the GPU")
            return replace(
                finding,
                least=self._pinned(),
                caveats=("It assumes that the same data is sent each time.",),
            )
        overlapped = self._not_overlapped()
        if not self._is_pageable().any():
            return overlapped
        pinned = self._pageable()
        assert pinned.edit and overlapped.edit
        by_pinning, by_both = map(subject.analysis.saving_ns, (pinned.edit, overlapped.edit))
        if by_pinning < by_both / 4:
            return overlapped
        further = f"On a stream of its own, beside other work, it would gain {format_ns(by_both)}."
        return (
            replace(pinned, details=(*pinned.details, further))
            if by_both > 1.1 * by_pinning
            else pinned
        )

    def _link_gbps(self) -> float | None:
        device = self._subject.analysis.device
        return (
            device.host_link_gbps * assumptions.PINNED_SHARE_OF_LINK
            if device and device.host_link_gbps
            else None
        )

    def _is_pageable(self) -> np.typing.NDArray[np.bool_]:
        stated, link = mask(self._rows["pageable"]), self._link_gbps()
        if self._subject.vendor != "amd" or not link:
            return stated
        blocks = mask(self._subject.analysis.trace.calls["blocking"])[ints(self._rows["call"])]
        return stated | (blocks & (self._bytes < _SLOW * link * self._durations))

    def _pinned_durations(self) -> Floats:
        link = self._link_gbps()
        best = self._bytes / link if link else self._durations / assumptions.PINNED_OVER_PAGEABLE
        return np.where(self._is_pageable(), np.minimum(best, self._durations), self._durations)

    def _pinned(self, slower: float = 1.0) -> Edit:
        """A download is still waited for, since the host needs it."""
        durations = np.minimum(self._pinned_durations() * slower, self._durations)
        waits = self._waits if self._is_upload else self._waits[:0]
        return Edit(self._launches, durations) | changes.without_waiting(
            self._subject.analysis, waits
        )

    def _finding(
        self, title: str, evidence: str, need: Need, remedy: str, edit: Edit, *assumes: str
    ) -> Finding:
        subject, place = self._subject, self._rows["place"][0]
        noun = "upload" if self._is_upload else "download"
        size = f" of {format_bytes(self._bytes.mean())}" if self._bytes.any() else ""
        size += " on average" if size and self._bytes.min() < self._bytes.max() else ""
        return Finding(
            title=title,
            where=place,
            evidence=f"It makes {subject.often(len(self._launches), noun)}{size}. {evidence}",
            action=subject.advise(need),
            remedy=remedy,
            identity=(without_folders(place), noun, need.name),
            variant=f"{noun} {need.name}",
            edit=edit,
            idle_ns=self.idle_ns + self.exposed_ns,
            launches=self._launches,
            assumes=assumes,
            count_per_step=subject.per_step(len(self._launches)),
        )

    def _time(self, durations: Ints | Floats) -> str:
        return format_ns(self._subject.per_step(float(durations.sum())))

    def _pageable(self) -> Finding:
        rate = self._bytes.sum() / max(self._durations.sum(), 1)
        link = self._link_gbps()
        finding = self._finding(
            "The host copies with pageable memory"
            if self._rows["pageable"].any()
            else "Copies run as slowly as from pageable memory",
            f"That takes {self._time(self._durations)} at {rate:.3g} GB/s, against an estimated "
            f"{self._time(self._pinned_durations())} when pinned.",
            Need.PIN_UPLOAD if self._is_upload else Need.PIN_DOWNLOAD,
            "copying with pinned memory",
            self._pinned(),
            f"Pinned memory is taken to reach {link:.3g} GB/s on this GPU's link."
            if link
            else "The link is unknown, so pinned memory is taken to be "
            f"{assumptions.PINNED_OVER_PAGEABLE:.1f} times as fast.",
        )
        # A board may sit in a slot of half the GPU's own speed.
        return replace(finding, least=self._pinned(slower=2.0), most=finding.edit)

    def _not_overlapped(self) -> Finding:
        analysis, on_link = self._subject.analysis, float(self._pinned_durations().sum())
        edit = Edit(removed=self._launches, least_step_ns=on_link / analysis.step.divisor)
        exposed, whole = format_ns(self.exposed_ns), self._time(self._durations)
        waited = " The host waits for each, and so loses its lead over the GPU."
        finding = self._finding(
            "Copies are not overlapped with compute",
            f"The GPU does nothing else for {'all' if exposed == whole else exposed} of "
            f"their {whole}.{waited if len(self._waits) == len(self._launches) else ''}",
            Need.OVERLAP_COPY,
            "overlapping those copies with compute",
            edit | changes.without_waiting(analysis, self._waits),
            "It is replayed with the copies off the step's path, though "
            "no step is shorter than they are.",
        )
        return (
            replace(finding, least=self._pinned())
            if not analysis.steps_follow_each_other
            else finding
        )

    def _blocking(self) -> Finding:
        return self._finding(
            "Small uploads block the host",
            "Each waits for the queue, so that the host loses its lead over the GPU.",
            Need.UNBLOCK_COPY,
            "uploading without waiting",
            changes.without_waiting(self._subject.analysis, self._waits),
            "It is replayed with these calls returning at once.",
        )

    def _repeated(self, need: Need, remedy: str) -> Finding:
        analysis = self._subject.analysis
        rest = ints(self._rows.filter(~pl.col("step").is_first_distinct())["launch"])
        waits = self._subject.blocking_calls.filter(pl.col("copy").is_in(rest.tolist()))["call"]
        return self._finding(
            "One place uploads again and again",
            f"They take {self._time(self._durations)}, and leave the GPU idle for "
            f"another {format_ns(self.idle_ns)}.",
            need,
            remedy,
            changes.without_launches(analysis, rest)
            | changes.without_waiting(analysis, ints(waits)),
            "It is replayed with only the first upload of each step.",
        )


RULE = Rule("host-copies", find)
