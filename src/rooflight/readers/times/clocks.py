"""Bringing each device's clock in line with the host's.

Work starts after its launch call, and ends before a sync that waited for it returns. The first
bounds the correction from below and the second from above. A clock within both is left alone.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rooflight.core import assumptions
from rooflight.core.notices import Notice
from rooflight.core.text import format_ns
from rooflight.core.trace import Ints, Mask, bounds, ints
from rooflight.readers.times.strays import out_of_order

# The clocks of healthy files disagree by up to 16 us.
_SKEW_NS = 30_000
# A longer gap between two launches is idle time, not dispatch.
_IDLE_NS = 20_000
# Launches whose delays after their calls are this close share one cause.
_ALIKE_NS = 50_000
# With no sync to prove it, a clock is late if this many launches on an idle GPU are equally late.
_LEAST_ECHOES, _LEAST_UNPROVEN_NS = 10, 1_000_000
_MOST_DRIFT, _STRETCHES = 0.02, 10


@dataclass(frozen=True)
class _Evidence:
    # Of each launch with a call, in order of start: its start, how long after its call's start
    # that was, and for how long the device had been idle.
    start: Ints
    lead: Ints
    idle: Ints
    # Of each proving call: the end of its last launch, how much later it returned, and its length.
    done: Ints
    slack: Ints
    waited: Ints


def align_clocks(
    launches: pl.DataFrame, calls: pl.DataFrame, proof: Ints
) -> tuple[pl.DataFrame, list[Notice]]:
    """`launches` are in order of start, and `proof` has the proving call of each."""
    start, notices = ints(launches["start_ns"]).copy(), []
    usable = (ints(launches["call"]) >= 0) & ~out_of_order(launches, calls)
    timed = launches.select("process", "device", "start_ns", "dur_ns", "call").with_row_index("row")
    for (_, device), own in timed.partition_by("process", "device", as_dict=True).items():
        rows = ints(own["row"])
        if not usable[rows].any():
            continue
        evidence = _gather(own, calls, proof[rows], usable[rows])
        if (shift := _correction(evidence, start[rows])).any():
            start[rows] += shift
            notices.append(_notice(device, shift))
    return launches.with_columns(start_ns=start), notices


def _gather(launches: pl.DataFrame, calls: pl.DataFrame, proof: Ints, usable: Mask) -> _Evidence:
    (start, end), (call_start, call_end) = bounds(launches), bounds(calls)
    idle = np.append(0, start[1:] - np.maximum.accumulate(end)[:-1])
    proven = np.flatnonzero(usable & (proof >= 0))[::-1]
    # Going by the last to start passes over a corrupt duration before it.
    sync, first = np.unique(proof[proven], return_index=True)
    done = end[proven[first]]
    lead = start - call_start[ints(launches["call"])]
    waited = (call_end - call_start)[sync]
    return _Evidence(start[usable], lead[usable], idle[usable], done, call_end[sync] - done, waited)


def _correction(evidence: _Evidence, times: Ints) -> Ints:
    """What to add to each of these times of the device."""
    disproved = min(evidence.lead.min(), evidence.slack.min(initial=0)) < -_SKEW_NS
    if disproved and (rate := _drift(evidence)):

        def drifted(at: Ints) -> Ints:
            return np.asarray(np.rint(rate * (at - evidence.start[0])), np.int64)

        steady = replace(
            evidence,
            lead=evidence.lead - drifted(evidence.start),
            slack=evidence.slack + drifted(evidence.done),
        )
        return _offset(steady) - drifted(times)
    return np.full(len(times), _offset(evidence))


def _drift(evidence: _Evidence) -> float:
    """The rate at which launches on an idle device fall behind their calls, if it is steady."""
    after_idle = evidence.idle > assumptions.LAUNCH_LATENCY_NS
    after_idle[0] = True
    time, lead = (evidence.start - evidence.start[0])[after_idle], evidence.lead[after_idle]
    # Where many of those were queued all the same, the promptest of each stretch were not.
    stretches = np.array_split(np.arange(len(time)), min(_STRETCHES, len(time)))
    promptest = [rows[np.argmin(lead[rows])] for rows in stretches]
    return _steady_slope(time, lead) or _steady_slope(time[promptest], lead[promptest])


def _steady_slope(time: Ints, lead: Ints) -> float:
    if (half := len(time) // 2) < 2:
        return 0.0
    rate = np.median((lead[-half:] - lead[:half]) / np.maximum(time[-half:] - time[:half], 1))
    residue, total = lead - rate * time, abs(rate) * time[-1]
    steady = np.median(np.abs(residue - np.median(residue))) < total / 20
    return float(rate) if steady and total > _SKEW_NS and abs(rate) < _MOST_DRIFT else 0.0


def _offset(evidence: _Evidence) -> int:
    lead = _without_strays(evidence)
    least = -int(lead.min())
    # A sync that no offset can satisfy has a corrupt duration before it.
    possible = np.flatnonzero(evidence.slack >= least - _SKEW_NS)
    tightest = possible[np.argmin(evidence.slack[possible])] if len(possible) else None
    most = 2**62 if tightest is None else int(evidence.slack[tightest])
    if least <= _SKEW_NS and most >= -_SKEW_NS and not _echoes_host(evidence, -least):
        return 0
    if tightest is not None and evidence.waited[tightest] > most - least:
        return max(most - assumptions.SYNC_RETURN_NS, least)
    return max(min(least + assumptions.LAUNCH_LATENCY_NS, most), least)


def _without_strays(evidence: _Evidence) -> Ints:
    """The leads, less the earliest ones if the rest of the trace rules out such an offset."""
    lead = evidence.lead
    while (shift := -int(lead.min())) > _SKEW_NS:
        rest = lead[lead > -shift // 2]
        if not len(rest) or _could_be_early_by(evidence, shift):
            break
        lead = rest
    return lead


def _could_be_early_by(evidence: _Evidence, shift: int) -> bool:
    if 2 * (evidence.slack < shift - _SKEW_NS).sum() > len(evidence.slack):
        return False

    def idle_with_work_issued(lead: Ints) -> int:
        return int(
            np.minimum(evidence.idle, lead - _IDLE_NS)[evidence.idle > _IDLE_NS].clip(0).sum()
        )

    alike = np.abs(evidence.lead + shift) < min(_ALIKE_NS, shift // 2)
    if alike.sum() >= 3 and shift < np.ptp(evidence.start - evidence.lead):
        return True
    added = idle_with_work_issued(evidence.lead + shift) - idle_with_work_issued(evidence.lead)
    return added < shift / 2


def _echoes_host(evidence: _Evidence, delay: int) -> bool:
    """Whether the device repeats the host's pauses after a fixed delay, which no queue does."""
    lead = evidence.lead[evidence.idle > _IDLE_NS]
    echoes = int((np.abs(lead - delay) < _ALIKE_NS).sum())
    return delay > _LEAST_UNPROVEN_NS and echoes >= max(_LEAST_ECHOES, len(lead) / 2)


def _notice(device: int, shift: Ints) -> Notice:
    furthest = int(shift[np.argmax(np.abs(shift))])
    amount = f"{'up to ' if np.ptp(shift) else ''}{format_ns(abs(furthest))}"
    return Notice(
        "clock-offset",
        f"the clock of GPU {device} is {amount} {'behind' if furthest > 0 else 'ahead of'} the "
        "host's, going by the launch calls and syncs; its events were moved to match",
    )
