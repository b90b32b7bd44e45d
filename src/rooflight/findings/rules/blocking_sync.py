"""The host waits for the GPU many times a step, and reads nothing."""

from collections.abc import Iterator

import polars as pl

from rooflight.analysis.fixes import changes
from rooflight.analysis.timeline.warm_up import FREEING_CALL
from rooflight.core.frames import without_folders
from rooflight.core.text import format_ns, shorten
from rooflight.core.trace import Role, ints
from rooflight.findings.advice import Need
from rooflight.findings.rule import Finding, Rule, Subject

# One or two syncs a step time it or hand over its result.
_LEAST_A_STEP = 3
_MOST_PLACES = 4


def find(subject: Subject) -> Iterator[Finding]:
    analysis = subject.analysis
    if analysis.trace.on_cpu or analysis.trace.host_timed:
        return
    subject.need_host_timeline()
    syncs = subject.blocking_calls.filter(pl.col("copy").is_null())
    role = analysis.trace.calls["role"].gather(syncs["call"])
    syncs = syncs.filter(role.is_in([Role.DEVICE_SYNC, Role.STREAM_SYNC, Role.EVENT_SYNC]))
    # The waits in frees are the allocator's.
    syncs = syncs.filter(~pl.col("name").str.contains(FREEING_CALL))
    sites = syncs.partition_by("place", "name", maintain_order=True)
    frequent = [site for site in sites if subject.per_step(site.height) >= _LEAST_A_STEP]
    for site in sorted(frequent, key=lambda site: -site["idle_ns"].sum())[:_MOST_PLACES]:
        idle = subject.per_step(site["idle_ns"].to_numpy().sum())
        yield Finding(
            title=f"The host waits for the GPU {subject.often(site.height, 'time')}",
            where=site["place"][0],
            evidence=f"Each {shorten(site['name'][0], 40)} empties the queue, which leaves the "
            f"GPU idle for {format_ns(idle)}{subject.a_step}.",
            action=subject.advise(Need.DROP_SYNC),
            remedy="removing those syncs",
            identity=(without_folders(site["place"][0]), site["name"][0]),
            edit=changes.without_waiting(analysis, ints(site["call"])),
            idle_ns=idle,
            assumes=("It is replayed with these calls returning at once.",),
            count_per_step=subject.per_step(site.height),
        )


RULE = Rule("blocking-sync", find)
