"""Splitting the window by cause, on every device, so that the parts sum to it exactly."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rooflight.analysis.timeline.idle import Cause, IdleCauses
from rooflight.analysis.timeline.lanes import Lanes
from rooflight.analysis.timeline.window import Window
from rooflight.core import intervals
from rooflight.core.trace import Activity, Ints, Trace, bounds, distinct, follow, ints, mask


@dataclass(frozen=True)
class Budget:
    # The window of each device in pieces: device, start_ns, end_ns, cause (a `Cause` number),
    # call (the one to blame for an idle piece, or -1) and part (its place in `Window.steps`).
    spans: pl.DataFrame
    devices: list[int]

    def split_ns(self, where: pl.Expr | None = None) -> dict[Cause, float]:
        """Time by cause, as a mean over the devices that `where` leaves."""
        spans = self.spans if where is None else self.spans.filter(where)
        length = ints(spans["end_ns"] - spans["start_ns"])
        sums = np.bincount(ints(spans["cause"]), length, len(Cause))
        return {cause: float(sums[cause]) / max(spans["device"].n_unique(), 1) for cause in Cause}

    def by_part_ns(self, parts: int) -> np.typing.NDArray[np.float64]:
        """A row for each step of the window and a column for each cause; means over devices."""
        cell = ints(self.spans["part"]) * len(Cause) + ints(self.spans["cause"])
        length = ints(self.spans["end_ns"] - self.spans["start_ns"])
        return np.bincount(cell, length, parts * len(Cause)).reshape(parts, -1) / len(self.devices)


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
    spans = [
        _spans(trace, window, lanes, idle, work, number).with_columns(device=number)
        for number in devices
    ]
    return Budget(pl.concat(spans), devices)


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
