"""The few constants of a trace that the replay needs, each a typical value over the whole file."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from rooflight.analysis.timeline.waits import Waits
from rooflight.core import assumptions
from rooflight.core.trace import Floats, Ints, Kind, Mask, Role, Trace, bounds, follow, ints, mask

# Longer than this is a wait for something else, not a latency.
_MAX_LATENCY_NS = 200_000
_MAX_GAP_NS = 15_000
_MAX_STAGING_NS = 2_000_000


@dataclass(frozen=True)
class Latencies:
    """Nanoseconds. The defaults stand where a trace has no sample."""

    # From the end of a call to the start of its work on an idle stream.
    launch: float = assumptions.LAUNCH_LATENCY_NS
    graph_launch: float = assumptions.LAUNCH_LATENCY_NS
    # From the start of a blocking copy call to the start of the copy.
    copy: float = assumptions.LAUNCH_LATENCY_NS
    large_copy: float = assumptions.LAUNCH_LATENCY_NS
    # Between queued launches of one stream, and from another stream's end to a waiter's start.
    gap: float = assumptions.QUEUED_GAP_NS
    graph_gap: float = assumptions.QUEUED_GAP_NS
    signal: float = assumptions.QUEUED_GAP_NS
    # From the end of the awaited work to the return of the call.
    sync_return: float = assumptions.SYNC_RETURN_NS
    copy_return: float = assumptions.SYNC_RETURN_NS
    # A sync with nothing to wait for.
    idle_sync: float = assumptions.SYNC_RETURN_NS


def _median(samples: Ints, default: float, limit: int = _MAX_LATENCY_NS) -> float:
    plausible = samples[np.abs(samples) <= limit]
    return float(np.median(plausible)) if len(plausible) else default


def _mean_gap(samples: Ints, default: float) -> float:
    # Gaps add up along a stream, so it is their mean that predicts its end.
    plausible = samples[np.abs(samples) <= _MAX_GAP_NS]
    return float(plausible.mean()) if len(plausible) else default


def measure_latencies(trace: Trace, waits: Waits) -> Latencies:
    if not trace.has_timeline or (trace.launches["kind"] == Kind.OP).any():
        return Latencies(*[0.0] * len(Latencies.__dataclass_fields__))
    (start, end), (call_start, call_end) = bounds(trace.launches), bounds(trace.calls)
    call = ints(trace.launches["call"])
    previous = _previous_on_stream(waits)
    free = follow(end, previous)
    awaited = np.full(len(start), -1)
    for launch, others in waits.of_launch.items():
        awaited[launch] = end[others].max()
    issued, returned = follow(call_start, call), follow(call_end, call)

    def called(flags: Mask) -> Mask:
        return np.asarray(np.append(flags, False)[call])

    blocking = called(mask(trace.calls["blocking"]))
    in_graph = called(mask(trace.calls["role"] == Role.GRAPH_LAUNCH))
    opens_call = follow(call, previous) != call
    idle = (call >= 0) & opens_call & (np.maximum(free, awaited) <= issued)
    launch_ns = _median((start - returned)[idle & ~blocking & ~in_graph], Latencies.launch)
    queued = (previous >= 0) & (awaited <= free) & (~opens_call | (returned + launch_ns <= free))
    # With no queued launch to learn from, no gap can be longer than the shortest one seen.
    least_gap = float(np.clip((start - free)[previous >= 0].min(initial=Latencies.gap), 0, None))
    gap = _mean_gap((start - free)[queued & ~in_graph], least_gap)
    large = ints(trace.launches["bytes"]) >= assumptions.LARGE_COPY_BYTES
    usual_call = _median((returned - issued)[(call >= 0) & ~blocking], 0.0)
    copy = _median((start - issued)[idle & blocking & ~large], usual_call + launch_ns)
    signalled = awaited > np.maximum(free, returned + launch_ns)
    return Latencies(
        launch=launch_ns,
        graph_launch=_median((start - returned)[idle & in_graph], launch_ns, _MAX_STAGING_NS),
        copy=copy,
        large_copy=_median((start - issued)[idle & blocking & large], copy, _MAX_STAGING_NS),
        gap=gap,
        graph_gap=_mean_gap((start - free)[queued & in_graph], gap),
        signal=_median((start - awaited)[signalled], gap, 4 * _MAX_GAP_NS),
        **_returns(trace, waits),
    )


def _awaited_until(trace: Trace, waits: Waits) -> Ints:
    """For each call, the recorded end of the work that it waits for, or -1."""
    done = np.full(trace.calls.height, -1)
    calls = np.repeat(np.fromiter(waits.of_call, np.int64), list(map(len, waits.of_call.values())))
    launches = np.fromiter(chain.from_iterable(waits.of_call.values()), np.int64)
    np.maximum.at(done, calls, bounds(trace.launches)[1][launches])
    return done


def _returns(trace: Trace, waits: Waits) -> dict[str, float]:
    calls = np.fromiter(waits.of_call, np.int64)
    done = _awaited_until(trace, waits)[calls]
    start, end = (times[calls] for times in bounds(trace.calls))
    copies, waited = mask(trace.calls["role"] == Role.COPY)[calls], done > start
    sync_return = _median((end - done)[waited & ~copies], Latencies.sync_return)
    return {
        "sync_return": sync_return,
        "copy_return": _median((end - done)[waited & copies], sync_return),
        "idle_sync": _median((end - start)[~waited & ~copies], 0.0),
    }


@dataclass(frozen=True)
class SyncTimes:
    """For each call, what it costs besides waiting. Only those of blocking calls are used."""

    # From its start to that of its own copy, on an idle stream.
    before_work: Floats
    # From the end of the awaited work to its return.
    after_work: Floats
    # When it has nothing to wait for.
    least: Floats


def typical_sync_times(trace: Trace, waits: Waits, typical: Latencies) -> SyncTimes:
    calls, issuer = trace.calls.height, ints(trace.launches["call"])
    issues, large = np.zeros((2, calls + 1), np.bool_)
    issues[issuer] = True
    large[issuer[ints(trace.launches["bytes"]) >= assumptions.LARGE_COPY_BYTES]] = True
    least = np.where(issues[:-1], 0.0, typical.idle_sync)
    # Unseen work has no launch to wait for, so its recorded time stands in.
    start, end = bounds(trace.calls)
    unseen = _in_opening(trace, waits) & ~issues[:-1]
    least[unseen] = (end - start)[unseen]
    return SyncTimes(
        np.where(large[:-1], typical.large_copy, typical.copy),
        np.where(issues[:-1], typical.copy_return, typical.sync_return),
        least,
    )


def recorded_sync_times(trace: Trace, waits: Waits, typical: Latencies) -> SyncTimes:
    """Each call's own times where the recording shows them, such as the staging of its bytes."""
    usual = typical_sync_times(trace, waits, typical)
    if (trace.launches["kind"] == Kind.OP).any() or not trace.has_timeline:
        return usual
    (start, end), done = bounds(trace.calls), _awaited_until(trace, waits)
    launch_start, launch_end = bounds(trace.launches)
    shown = ~_in_opening(trace, waits)
    before_work, issuer = usual.before_work.copy(), ints(trace.launches["call"])
    own = np.flatnonzero(np.append(mask(trace.calls["blocking"]) & shown, False)[issuer])
    free = follow(launch_end, _previous_on_stream(waits))[own]
    own = own[(free <= start[issuer[own]]) & ~np.isin(own, list(waits.of_launch))][::-1]
    before_work[issuer[own]] = launch_start[own] - start[issuer[own]]
    waited = done > start
    return SyncTimes(
        before_work,
        np.where(
            waited & shown,
            np.maximum(end - done, np.minimum(usual.after_work, 0)),
            usual.after_work,
        ),
        np.where(waited | ~shown, np.minimum(typical.idle_sync, end - start), end - start),
    )


def _in_opening(trace: Trace, waits: Waits) -> Mask:
    return np.asarray(ints(trace.calls["start_ns"]) < max(waits.opening.values(), default=-1))


def _previous_on_stream(waits: Waits) -> Ints:
    by_stream = np.argsort(waits.stream, kind="stable")
    previous = np.full(len(by_stream), -1)
    previous[by_stream[1:]] = np.where(np.diff(waits.stream[by_stream]), -1, by_stream[:-1])
    return previous
