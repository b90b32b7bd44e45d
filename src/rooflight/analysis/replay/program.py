"""The replay's program: launches in runs, and the blocking calls between them.

A run is a stretch of launches on one stream that nothing waits on or into. Its end follows from
two numbers, so the replay loops over runs and not over launches.
"""

from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np

from rooflight.analysis.timeline.waits import Waits
from rooflight.core import assumptions
from rooflight.core.trace import Ints, Kind, Mask, Trace, bounds, distinct, ints, mask

# Shorter kernels that fill the device hold others up too little to be worth a run each.
_FILLING_NS = 200_000


class Run(msgspec.Struct, gc=False, frozen=True):
    lane: int
    stream: int
    inferred: bool
    # It starts with a kernel; it is one kernel that fills the device.
    needs_room: bool
    fills: bool


class Sync(msgspec.Struct, gc=False, frozen=True):
    lane: int


@dataclass(frozen=True)
class Program:
    # In order of issue. Those that are alike are one object.
    items: list[Run | Sync]
    # For each item, its number among the runs or the syncs, and the slots that it waits for.
    # The slots are the runs, the fixed ends, then the carried streams.
    numbers: Ints
    awaited: list[tuple[int, ...]]
    # Positions in `Waits.order`: where each run starts, and the run of each.
    firsts: Ints
    run_of: Ints
    # The recorded ends of awaited launches from before the recording.
    fixed_ends: list[float]
    # The streams whose last launch of the pass before is awaited.
    carried_streams: list[int]
    device_of_stream: list[int]


def _filling(trace: Trace, waits: Waits, is_kernel: Mask) -> Mask:
    launches, units = trace.launches, trace.device_hint.multiprocessors
    if not units or len(distinct(waits.stream[is_kernel])) < 2:
        return np.zeros(launches.height, np.bool_)
    threads = launches["workgroups"] * launches["workgroup_size"]
    return mask(
        (threads >= assumptions.FILLING_THREADS * units) & (launches["dur_ns"] >= _FILLING_NS)
    )


def split_into_runs(
    trace: Trace, waits: Waits, lane: Ints, syncs: Ints, sync_lane: Ints
) -> Program:
    """`lane` follows `waits.order`; `syncs` are the blocking calls, in order."""
    order, stream = waits.order, waits.stream[waits.order]
    position = np.full(trace.launches.height, -1)
    position[order] = np.arange(len(order))
    is_kernel = mask(trace.launches["kind"] == Kind.KERNEL)
    fills = _filling(trace, waits, is_kernel)[order]
    awaited = sorted(
        {launch for some in (*waits.of_launch.values(), *waits.of_call.values()) for launch in some}
    )
    carried = [launch for launch in awaited if launch < 0]
    awaited = awaited[len(carried) :]
    after_sync = np.searchsorted(waits.issuer, syncs, side="right")
    opens = np.zeros(len(order) + 1, np.bool_)
    opens[:-1] = (np.diff(stream, prepend=-1) != 0) | (np.diff(lane, prepend=-1) != 0) | fills
    for positions in (
        position[list(waits.of_launch)],
        position[awaited] + 1,
        after_sync,
        np.flatnonzero(fills) + 1,
    ):
        opens[positions] = True
    firsts, run_of = np.flatnonzero(opens[:-1]), np.cumsum(opens[:-1]) - 1
    fixed = [launch for launch in awaited if position[launch] < 0]
    slot = {launch: len(firsts) + index for index, launch in enumerate([*fixed, *carried])}
    slots = zip(awaited, np.append(run_of, -1)[position[awaited]].tolist(), strict=True)
    slot = dict(slots) | slot
    inferred = np.isin(order[firsts], list(waits.inferred))
    traits = (lane[firsts], stream[firsts], inferred, is_kernel[order[firsts]], fills[firsts])
    items: list[Run | Sync] = [
        *map(cache(Sync), sync_lane.tolist()),
        *map(cache(Run), *(trait.tolist() for trait in traits)),
    ]
    of_items = [
        *map(waits.of_call.get, syncs.tolist()),
        *map(waits.of_launch.get, order[firsts].data),
    ]
    # The sort is stable, so a sync comes before the run that starts right after it.
    in_order = np.argsort(np.append(after_sync, firsts), kind="stable")
    device_of_stream = np.zeros(int(waits.stream.max(initial=0)) + 1, np.int64)
    device_of_stream[waits.stream] = ints(trace.launches["device"])
    return Program(
        [items[index] for index in in_order.data],
        np.where(in_order < len(syncs), in_order, in_order - len(syncs)),
        [
            tuple(map(slot.__getitem__, some)) if (some := of_items[index]) else ()
            for index in in_order.data
        ],
        firsts,
        run_of,
        bounds(trace.launches)[1][fixed].astype(float).tolist(),
        waits.stream[carried].tolist(),
        device_of_stream.tolist(),
    )
