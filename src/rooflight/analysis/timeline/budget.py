"""Splitting the window by cause, on every device, so that the parts sum to it exactly."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rooflight.analysis.timeline.idle import Cause, IdleCauses
from rooflight.analysis.timeline.lanes import Lanes
from rooflight.analysis.timeline.window import Window
from rooflight.core import intervals
from rooflight.core.trace import Activity, Floats, Ints, Trace, bounds, distinct, follow, ints, mask


@dataclass(frozen=True)
class Budget:
    # The window of each device in pieces: device, start_ns, end_ns, cause (a `Cause` number),
    # call (the one to blame for an idle piece, or -1) and part (its place in `Window.steps`).
    spans: pl.DataFrame
    # The time of each cause, by device.
    by_device_ns: dict[int, Floats]
    # A row for each step of the window and a column for each cause; means over the devices.
    by_part_ns: Floats

    @property
    def devices(self) -> list[int]:
        return list(self.by_device_ns)

    def split_ns(self, device: int | None = None) -> dict[Cause, float]:
        """Time by cause, on one device or as a mean over all."""
        chosen = self.devices if device is None else [device]
        sums = np.sum([self.by_device_ns[number] for number in chosen], axis=0)
        return {cause: float(sums[cause]) / len(chosen) for cause in Cause}


def split_window(trace: Trace, window: Window, lanes: Lanes, idle: IdleCauses) -> Budget:
    launches = trace.launches
    work = np.select(
        [
            mask(launches["earlier"]),
            ~window.selected,
            mask(launches["activity"] == Activity.COMMUNICATION),
            mask(launches["activity"] == Activity.COPY),
        ],
        [
            Cause.EARLIER_WORK,
            Cause.UNSELECTED_WORK,
            Cause.EXPOSED_COMMUNICATION,
            Cause.EXPOSED_COPIES,
        ],
        Cause.COMPUTE,
    )
    devices = distinct(ints(launches["device"])).tolist() or [0]
    spans, by_device = [], {}
    by_part = np.zeros((len(window.edges) - 1, len(Cause)))
    for number in devices:
        own = _spans(trace, window, lanes, idle, work, number)
        cell = ints(own["part"]) * len(Cause) + ints(own["cause"])
        sums = np.bincount(cell, ints(own["end_ns"]) - ints(own["start_ns"]), by_part.size)
        by_part += sums.reshape(by_part.shape)
        by_device[number] = sums.reshape(by_part.shape).sum(axis=0)
        spans.append(own.with_columns(device=number))
    return Budget(pl.concat(spans), by_device, by_part / len(devices))


def _spans(
    trace: Trace, window: Window, lanes: Lanes, idle: IdleCauses, work: Ints, device: int
) -> pl.DataFrame:
    rows, opening = np.flatnonzero(trace.launches["device"] == device), idle.opening_end_ns(device)
    start, end = (times[rows] for times in bounds(trace.launches))
    turns = (start, end, idle.handed_over[rows], lanes.stretches.start, lanes.stretches.end)
    edges = np.sort(
        np.concatenate(
            [
                *turns,
                *lanes.stalls,
                *idle.warm_up.bounds,
                window.edges,
                window.own_starts,
                [opening],
            ]
        ).clip(window.start_ns, window.end_ns),
        kind="stable",  # which is quick on parts that are in order
    )
    edges = edges[np.append(True, np.diff(edges) > 0)]
    times = edges[:-1]
    cause, call = np.full(len(times), -1), np.full(len(times), -1)
    for kind in distinct(work[rows])[::-1]:
        chosen = work[rows] == kind
        cause[intervals.contains(start[chosen], end[chosen], times)] = kind
    waiting = np.flatnonzero(cause < 0)
    upcoming = np.searchsorted(start, times[waiting], side="right")
    last_call = ints(trace.launches["call"])[rows].max(initial=-1)
    cause[waiting], call[waiting] = idle.explain(
        times[waiting],
        idle_since=np.append(window.start_ns, np.maximum.accumulate(end))[upcoming],
        next_launch=np.append(rows, -1)[upcoming],
        main_lane=max(int(follow(lanes.of_call, np.array([last_call]))[0]), 0),
    )
    # The window's edges are among the times, and far fewer.
    part = np.bincount(np.searchsorted(times, window.edges), minlength=len(times) + 1)
    part = np.cumsum(part[: len(times)]) - 1
    waiting = waiting[times[waiting] < np.maximum(window.own_starts[part[waiting]], opening)]
    cause[waiting] = np.where(times[waiting] < opening, Cause.EARLIER_WORK, Cause.UNSELECTED_WORK)
    call[waiting] = -1
    changes = (cause[1:] != cause[:-1]) | (call[1:] != call[:-1]) | (part[1:] != part[:-1])
    firsts = np.flatnonzero(np.append(True, changes)[: len(times)])
    return pl.DataFrame(
        {
            "start_ns": times[firsts],
            "end_ns": edges[np.append(firsts, len(times))[1:]],
            "cause": cause[firsts].astype(np.int8),
            "call": call[firsts].astype(np.int32),
            "part": part[firsts].astype(np.int32),
        }
    )
