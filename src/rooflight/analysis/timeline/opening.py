"""The wait, at the start of a recording, for GPU work that is not in the file."""

import numpy as np
import polars as pl

from rooflight.core import assumptions, intervals
from rooflight.core.trace import Kind, Role, Trace, bounds, follow, ints, mask

# Shorter delays are the latency of a first launch.
_LEAST_WAIT_NS = 500_000
# The file may show this much work during the wait, on streams that were not held up.
_MOST_SEEN = 0.05
# Work from before the recording cannot start a wait long after the recording began.
_SOON_IN_WAITS = 10


def opening_waits(trace: Trace) -> dict[int, int]:
    """For each device that was busy with unseen work, the time at which that ended."""
    if not (trace.has_timeline and trace.calls.height) or (trace.launches["kind"] == Kind.OP).any():
        return {}
    timed = trace.launches.select("device", "stream", "call", "bytes", "start_ns", "dur_ns")
    ends = {
        int(device): _end_of_wait(trace, launches)
        for (device,), launches in timed.partition_by("device", as_dict=True).items()
    }
    return {device: end for device, end in ends.items() if end}


def _end_of_wait(trace: Trace, launches: pl.DataFrame) -> int:
    calls, (call_start, call_end) = trace.calls, bounds(trace.calls)
    own = launches.filter(pl.col("call").is_not_null())
    firsts = own.unique("stream", keep="first", maintain_order=True)
    # A large copy may be slow to start for its own reasons.
    firsts = firsts.filter(pl.col("bytes").fill_null(0) < assumptions.LARGE_COPY_BYTES)
    call, started = ints(firsts["call"]), ints(firsts["start_ns"])
    asked = np.where(mask(calls["blocking"])[call], call_start[call], call_end[call])
    # A sync before the first launch can only be waiting for earlier work.
    syncs = mask(calls["role"].is_in([Role.DEVICE_SYNC, Role.STREAM_SYNC, Role.EVENT_SYNC]))
    syncs &= np.arange(calls.height) < ints(own["call"]).min(initial=calls.height)
    since = np.append(asked, call_start[syncs])
    until = np.append(started, call_end[syncs])
    start, end = bounds(launches.filter(pl.col("start_ns") <= until.max(initial=0)))
    seen = intervals.covered_before(start, end, until)
    wait = until - since
    began = follow(bounds(trace.steps)[0], np.zeros(1, np.int64)).clip(0)[0]
    waited = (wait >= _LEAST_WAIT_NS) & (seen <= _MOST_SEEN * wait)
    waited &= since - began <= _SOON_IN_WAITS * wait
    # Once a device sync has returned, nothing from before is left.
    drained = call_end[mask(calls["role"] == Role.DEVICE_SYNC)]
    waited &= since < drained.min(initial=np.iinfo(np.int64).max)
    return int(until[waited].max(initial=0))
