"""A few steps as a small Chrome trace, with what the analysis found as tracks and arguments."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, count
from typing import Any

import msgspec
import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.timeline.idle import Cause
from rooflight.core import intervals
from rooflight.core.errors import RooflightError
from rooflight.core.frames import user_line
from rooflight.core.recording import EXCERPT_FORMAT
from rooflight.core.text import format_us, shorten
from rooflight.core.trace import Ints, Kind, Mask, Role, bounds, ints, mask, step_at
from rooflight.findings.ranking import Ranked
from rooflight.report.labels import bound_label, gap_labels
from rooflight.report.trace.model import module_paths

VERSION = 1
# Perfetto's viewer opens about 1 GB of JSON, and this many launches stay below that.
MOST_LAUNCHES = 500_000
# Of the ops, and of the user's Python frames, only so many of the longest are kept.
HOST_EVENTS = 4_000
# The format repeats a kernel's name at each launch, and a template's runs to thousands of letters.
LONGEST_NAME = 160
_CATEGORIES = {Kind.COPY: "gpu_memcpy", Kind.FILL: "gpu_memset"}
_BUSY = [Cause.COMPUTE, Cause.EXPOSED_COMMUNICATION, Cause.EXPOSED_COPIES]
# Process ids. A GPU's is its own number, as in the profilers' files.
_ANALYSIS, _FIRST_HOST = 1_000_000, 1_000_001
_FIRST_FINDING = 10_000

Event = dict[str, Any]


def perfetto_trace(analysis: Analysis, findings: Sequence[Ranked]) -> bytes:
    """Of the chosen steps, or else of the one that is most like the typical step."""
    if not analysis.trace.has_timeline:
        raise RooflightError(
            "it has durations but no start times, so there is no timeline for Perfetto",
            path=analysis.trace.path,
            hint="Leave --perfetto out; --html shows what the file holds.",
        )
    excerpt = _Excerpt(analysis)
    events = chain(excerpt.launches(), excerpt.host(), excerpt.idle(), excerpt.findings(findings))
    return msgspec.json.encode(
        {
            "format": EXCERPT_FORMAT,
            "version": VERSION,
            "deviceProperties": [{"id": 0, "name": analysis.device.name}]
            if analysis.device
            else [],
            "traceEvents": list(events),
        }
    )


def _most_typical(analysis: Analysis) -> Ints:
    """Its place among the window's steps."""
    places = np.flatnonzero(analysis.typical.parts)
    lengths = np.diff(analysis.window.edges)[places]
    return places[np.argsort(np.abs(lengths - analysis.step_ns), kind="stable")[:1]]


def _name(what: str, pid: int, tid: int, name: str) -> Event:
    return {"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}}


class _Excerpt:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        trace, window = analysis.trace, analysis.window
        self._parts = np.arange(max(len(window.steps), 1))
        if len(window.steps) and not window.is_chosen:
            self._parts = _most_typical(analysis)
        self._steps = window.steps[self._parts] if len(window.steps) else window.steps
        self._launches = self._in_steps(ints(trace.launches["step"])) & window.selected
        if (total := int(self._launches.sum())) > MOST_LAUNCHES:
            raise RooflightError(
                f"these steps have {total:,} launches, and a Perfetto file takes {MOST_LAUNCHES:,}",
                path=trace.path,
                hint="Choose fewer with --steps, or record with the steps marked.",
            )

    def _in_steps(self, steps: Ints) -> Mask:
        return np.isin(steps, self._steps) | (not len(self._steps))

    def _holds(self, host_times: Ints) -> Mask:
        return self._in_steps(step_at(self._analysis.trace.steps, host_times))

    def _span(self, cat: str, name: str, track: tuple[int, int], start: int, end: int) -> Event:
        times = {"ts": (start - self._origin) / 1000, "dur": (end - start) / 1000}
        return {"ph": "X", "cat": cat, "name": name, "pid": track[0], "tid": track[1], **times}

    @cached_property
    def _origin(self) -> int:
        """Perfetto drops what starts before time 0."""
        trace = self._analysis.trace
        tables = (trace.launches, trace.calls, trace.ops, trace.frames, trace.steps)
        return min(int(ints(rows["start_ns"]).min()) for rows in tables if rows.height)

    def _host_track(self, thread: int | None) -> tuple[int, int]:
        processes = self._analysis.trace.processes
        known = thread is not None and thread < len(processes)
        first = processes.index(processes[thread or 0]) if known else 0
        return _FIRST_HOST + first, (thread or 0) + 1

    def launches(self) -> Iterator[Event]:
        analysis, trace = self._analysis, self._analysis.trace
        launches = trace.launches.with_columns(
            row=analysis.work.row_of,
            source=analysis.sources.lines_of(trace.launches),
            module=module_paths(analysis, analysis.modules.of_launch),
        ).filter(self._launches)
        for device in launches["device"].unique().sort():
            yield _name("process", device, 0, "CPU ops" if trace.on_cpu else f"GPU {device}")
        streams = int(ints(launches["stream"]).max(initial=0)) + 1
        launches = launches.with_columns(began=pl.col("start_ns") - pl.col("wait_ns").fill_null(0))
        # Perfetto drops events that overlap in part, so those get further tracks.
        ends: dict[tuple[int, int], int] = {}
        for launch in launches.sort("began", maintain_order=True).iter_rows(named=True):
            device, stream, began = launch["device"], launch["stream"], launch["began"]
            tracks = ((device, tid) for tid in count(stream, streams))
            track = next(track for track in tracks if ends.get(track, began) <= began)
            spills = track[1] != stream
            if track not in ends:
                yield _name("thread", *track, f"stream {stream}{', overlapping' if spills else ''}")
            ends[track] = launch["start_ns"] + launch["dur_ns"]
            category = "cpu_op" if trace.on_cpu else _CATEGORIES.get(launch["kind"], "kernel")
            name = shorten(launch["name"], LONGEST_NAME)
            event = self._span(category, name, track, began, ends[track])
            if launch["call"] is not None and not trace.on_cpu:
                event |= _arrow("flow_in", launch["call"])
            yield event | {"args": self._arguments(launch) | ({"stream": stream} if spills else {})}

    def _arguments(self, launch: dict[str, Any]) -> Event:
        row = self._analysis.work.rows[launch["row"]]
        arguments = {
            "op": row.name if row.name != launch["name"] else None,
            "shape": row.shape or None,
            "bound": bound_label(row.floor.bound if row.floor else None),
            "efficiency": row.efficiency and round(row.efficiency, 4),
            "no roof because": None if row.floor else row.reason,
            "module": launch["module"] and "/".join(launch["module"].split("/")[-2:]),
            **{key: launch[key] for key in ("source", "bytes")},
            "correlation": None if launch["call"] is None else launch["call"] + 1,
        }
        return {key: value for key, value in arguments.items() if value is not None}

    def host(self) -> Iterator[Event]:
        trace, tracks = self._analysis.trace, set()
        for event in chain(self._nests(), () if trace.on_cpu else self._calls()):
            tracks.add((event["pid"], event["tid"]))
            yield event
        for pid, tid in sorted(tracks):
            yield _name("process", pid, 0, "Host")
            yield _name("thread", pid, tid, f"thread {tid}")

    def _nests(self) -> Iterator[Event]:
        trace = self._analysis.trace
        names = trace.frames["name"]
        own = [name for name in names.unique() if user_line(name) or name.startswith("nn.Module")]
        ops = trace.ops.filter(~pl.col("name").is_in(trace.steps["name"].implode()))
        nests = {
            "user_annotation": ops.filter("is_range"),
            "cpu_op": ops.filter(~pl.col("is_range") & (not trace.on_cpu)),
            "python_function": trace.frames.filter(pl.col("name").is_in(own)),
        }
        for category, rows in nests.items():
            inside = rows.filter(self._holds(ints(rows["start_ns"])))
            nests[category] = inside.top_k(HOST_EVENTS, by="dur_ns").sort("start_ns")
        for category, rows in (("user_annotation", trace.steps[self._steps]), *nests.items()):
            for name, thread, start, length in rows["name", "thread", "start_ns", "dur_ns"].rows():
                pid, tid = self._host_track(thread)
                yield self._span(category, name, (pid, tid), start, start + length)

    def _calls(self) -> Iterator[Event]:
        trace = self._analysis.trace
        calls = trace.calls.with_row_index("call")
        launching = np.isin(np.arange(calls.height), ints(trace.launches["call"])[self._launches])
        matters = mask(calls["blocking"] | (calls["role"] != Role.OTHER) | (calls["tail_ns"] > 0))
        slow = ints(calls["dur_ns"]) > self._analysis.step_ns / 1000
        chosen = launching | ((matters | slow) & self._holds(ints(calls["start_ns"])))
        for call in calls.filter(chosen).iter_rows(named=True):
            end = call["start_ns"] + call["dur_ns"] + (call["tail_ns"] or 0)
            track = self._host_track(call["thread"])
            event = self._span("cuda_runtime", call["name"], track, call["start_ns"], end)
            if launching[call["call"]]:
                event |= _arrow("flow_out", call["call"])
            yield event | {"args": {"correlation": call["call"] + 1}}

    def idle(self) -> Iterator[Event]:
        analysis = self._analysis
        labels = gap_labels(on_cpu=analysis.trace.on_cpu)
        spans = analysis.budget.spans.filter(
            pl.col("part").is_in(self._parts.tolist()), ~pl.col("cause").is_in(_BUSY)
        )
        yield _name("process", _ANALYSIS, 0, "Rooflight")
        for device in analysis.budget.devices:
            what = "the CPU runs no op" if analysis.trace.on_cpu else f"GPU {device} is idle"
            yield _name("thread", _ANALYSIS, device + 1, f"Why {what}")
        for (device, cause), some in spans.group_by("device", "cause", maintain_order=True):
            name, track = labels[Cause(cause).key], (_ANALYSIS, device + 1)
            for start, end in _merged(ints(some["start_ns"]), ints(some["end_ns"])):
                yield self._span("idle", name, track, start, end)

    def findings(self, findings: Sequence[Ranked]) -> Iterator[Event]:
        for number, ranked in enumerate(findings, 1):
            finding, track = ranked.finding, (_ANALYSIS, _FIRST_FINDING + number)
            gain = (
                f", saves about {format_us(ranked.price.saving_ns / 1000)}" if ranked.price else ""
            )
            yield _name("thread", *track, f"{number}. {ranked.rule}{gain}")
            details: Event = {"args": {"where": finding.where, "fix": finding.action}}
            for start, end in _merged(*self._stretches(ranked)):
                yield self._span("finding", finding.title, track, start, end) | details
                details = {}  # on every stretch they would be most of the file

    def _stretches(self, ranked: Ranked) -> tuple[Ints, Ints]:
        """The time that its fix removes or shortens."""
        finding, edit = ranked.finding, ranked.finding.edit
        if finding.one_off_ns is not None:
            start, end = self._analysis.warm_up.bounds
        elif edit and len(edit.cut_starts) and not edit.changes_gpu:
            start, end = edit.cut_starts, edit.cut_ends
        else:
            own = finding.launches[self._launches[finding.launches]]
            return bounds(self._analysis.trace.launches[own])
        return start[self._holds(start)], end[self._holds(start)]


def _arrow(end: str, call: int) -> Event:
    """One end of the arrow from a call to what it launched."""
    return {"bind_id": call + 1, end: True}


def _merged(start: Ints, end: Ints) -> Iterator[tuple[int, int]]:
    start, end = intervals.union(start, end)
    return zip(start.tolist(), end.tolist(), strict=True)
