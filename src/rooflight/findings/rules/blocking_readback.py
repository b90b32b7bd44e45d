"""The host waits for a few bytes from the GPU, and the queue runs dry each time."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rooflight.analysis.fixes import changes
from rooflight.analysis.fixes.blocking import SMALL_BYTES
from rooflight.analysis.replay.edit import Edit
from rooflight.core.frames import without_folders
from rooflight.core.text import format_bytes, format_ns
from rooflight.core.trace import Direction, Ints, distinct, ints
from rooflight.findings.advice import Need
from rooflight.findings.rule import Finding, Rule, Subject

# Each costs a replay, so only the places that idle the GPU most are tried.
_MOST_PLACES = 8
# Ops whose result's size depends on the data.
_SIZED_BY_DATA = ("nonzero", "masked_select", "_unique2", "unique_consecutive", "repeat_interleave")


def find(subject: Subject) -> Iterator[Finding]:
    analysis = subject.analysis
    if analysis.trace.on_cpu:
        return
    subject.need_host_timeline()
    # Old ROCm files give no size, but `.item()` reads one element.
    small = (pl.col("bytes") <= SMALL_BYTES) | (pl.col("op") == "aten::_local_scalar_dense")
    reads = subject.blocking_calls.filter(pl.col("direction") == Direction.TO_HOST, small)
    copy_call = analysis.trace.launches["call"].gather(reads["copy"])
    reads = reads.with_columns(place=analysis.sources.places_of(copy_call))
    places = reads.partition_by("place", maintain_order=True)
    for site in sorted(places, key=lambda site: -site["idle_ns"].sum())[:_MOST_PLACES]:
        yield _finding(subject, site)


def _finding(subject: Subject, site: pl.DataFrame) -> Finding:
    analysis = subject.analysis
    copies = distinct(ints(site["copy"]))
    calls = np.union1d(ints(site["call"]), changes.calls_of(analysis, copies))
    largest = int(ints(site["bytes"]).max())
    size = f" up to {format_bytes(largest)}" if largest >= 0 else " a value"
    idle, waited = (
        subject.per_step(site[column].to_numpy().sum()) for column in ("idle_ns", "host_ns")
    )
    return Finding(
        title=f"The host blocks for {subject.often(len(copies), 'read-back')}",
        where=site["place"][0],
        evidence=(
            f"It reads{size} through {site['name'][0]}, which empties the queue and costs the "
            "host its lead. The GPU is idle for "
            f"{format_ns(idle)}{subject.a_step} at the reads themselves."
        ),
        action=_action(subject, copies),
        remedy="doing without the read-backs",
        identity=(without_folders(site["place"][0]),),
        edit=Edit(removed=copies) | changes.without_waiting(analysis, calls),
        idle_ns=idle,
        launches=copies,
        assumes=("It is replayed without the copies and their waits.",),
        details=(
            f"The host spends {format_ns(waited)}{subject.a_step} in these calls. "
            "Whatever of that the GPU spends on useful work is no saving.",
        ),
        count_per_step=subject.per_step(len(copies)),
    )


def _action(subject: Subject, copies: Ints) -> str:
    names = subject.analysis.trace.ops["name"]
    for op in _SIZED_BY_DATA:
        if (names == f"aten::{op}").any() and subject.analysis.sources.share_within(
            copies, f"^aten::{op}$"
        ) > 0.5:
            return subject.advise(Need.DROP_SHAPE_READBACK, op=f"aten::{op}")
    return subject.advise(Need.DROP_READBACK)


RULE = Rule("blocking-readback", find)
