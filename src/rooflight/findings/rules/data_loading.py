"""The GPU waits while a DataLoader prepares a batch, or waits for its workers."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from rooflight.analysis.fixes import changes
from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.timeline.host_causes import Work
from rooflight.core import assumptions
from rooflight.core.text import format_ns
from rooflight.findings.advice import Need
from rooflight.findings.host_pieces import HostPieces, typical_pieces
from rooflight.findings.rule import Finding, Rule, Subject


def find(subject: Subject) -> Iterator[Finding]:
    subject.need_host_timeline()
    for work in (Work.LOADING, Work.WAITING_FOR_WORKERS):
        pieces = typical_pieces(subject, work)
        if work == Work.WAITING_FOR_WORKERS:
            # Taking a batch that is ready is no wait.
            pieces = pieces.filter(
                pl.col("end_ns") - pl.col("start_ns") > assumptions.HAND_OVER_AT_WORST_NS
            )
        if pieces.height:
            yield _finding(subject, HostPieces(subject, pieces), has_workers=work != Work.LOADING)


def _finding(subject: Subject, host: HostPieces, *, has_workers: bool) -> Finding:
    def leaving(ns: int, host_factor: float) -> Edit:
        kept = pl.min_horizontal(pl.col("start_ns") + ns, "end_ns")
        return replace(
            changes.without_pieces(host.pieces.with_columns(start_ns=kept)), host_factor=host_factor
        )

    return Finding(
        title="The step waits for the DataLoader's workers"
        if has_workers
        else "The DataLoader prepares each batch in the main process",
        where=host.profile.place or "DataLoader",
        evidence=host.evidence(),
        action=subject.advise(Need.FASTER_WORKERS if has_workers else Need.USE_WORKERS),
        remedy="making the workers keep up" if has_workers else "moving the loading to workers",
        identity=("workers" if has_workers else "main process",),
        edit=leaving(assumptions.HAND_OVER_NS, assumptions.HOST_BESIDE_WORKERS),
        least=leaving(assumptions.HAND_OVER_AT_WORST_NS, assumptions.HOST_BESIDE_WORKERS_AT_WORST),
        most=leaving(0, 1.0),
        idle_ns=host.idle_ns,
        host_activity="the host waits for data" if has_workers else "the host loads data",
        launches=host.next_launches,
        stretches=host.bounds,
        host_ns=host.host_ns,
        details=host.details(),
        assumes=(
            "It assumes enough cores for the workers to keep up, and that they slow the host's "
            f"other work by {assumptions.HOST_BESIDE_WORKERS - 1:.0%}.",
            f"Taking a batch from them is taken to cost {format_ns(assumptions.HAND_OVER_NS)}.",
        ),
        count_per_step=host.count_per_step,
    )


RULE = Rule("data-loading", find)
