"""What a rule is given and what it gives back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes.blocking import blocking_calls
from rooflight.analysis.fixes.communication import Communication, find_communication
from rooflight.analysis.fixes.fusion import Fusable, find_fusable
from rooflight.analysis.replay.edit import Edit
from rooflight.core.device import Device
from rooflight.core.text import counted, format_ns, shorten
from rooflight.core.trace import Activity, Ints, Mask, distinct, ints
from rooflight.findings.advice import Need, advise
from rooflight.findings.claims import Claims, Turn

_DDP_OP = r"^DistributedDataParallel\.|^torch(\.distributed\.ddp\.|::distributed::)reducer::"


class NotCheckedError(Exception):
    """Raised by a rule, with the reason, when the trace lacks what it needs."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    title: str
    where: str
    evidence: str
    action: str
    # The fix as the subject of a sentence, such as "fusing attention".
    remedy: str
    # A further step that a job's report, which has all ranks, leaves out.
    action_alone: str | None = None
    # Tells the findings of one rule apart, and is the same on every rank of a job.
    identity: tuple[str, ...] = ()
    # Which fix it is, where a rule has several. In `diff`, one never stands in for another.
    variant: str = ""
    # The fix, which the ranking replays. None for a finding that has no gain to predict.
    edit: Edit | None
    # The fix at its worst and at its best. By default, see core/assumptions.py.
    least: Edit | None = None
    most: Edit | None = None
    # The GPU's idle time in a step that is put down to this cause.
    idle_ns: float = 0.0
    # For host work, what goes on meanwhile, such as "the host loads data".
    host_activity: str | None = None
    # Mere overhead, whose removal should not be credited with hiding the user's host work.
    is_overhead: bool = False
    # For warm-up, the stalls of the whole recording. Its gain needs no edit.
    one_off_ns: float | None = None
    # What selecting the finding selects.
    launches: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    # The starts and ends of the host work that it is about. By default, what its edit cuts.
    stretches: tuple[Ints, Ints] | None = None
    # Their time in a step, on the thread that has the most of it.
    host_ns: float | None = None
    # The figures behind it, a line each.
    details: tuple[str, ...] = ()
    # How the fix is modelled: what the trace cannot confirm. Every edit has a sentence here.
    assumes: tuple[str, ...] = ()
    # How many times a step the pattern occurs.
    count_per_step: float | None = None
    # How far the fix lowers the peak of allocated memory, where that was recorded.
    frees_bytes: int | None = None
    # Doubts about the gain that are grave enough to show beside it.
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Subject:
    """The analysis, and what several rules work out from it."""

    analysis: Analysis

    @cached_property
    def claims(self) -> Claims:
        return Claims(self.analysis)

    @cached_property
    def kernels(self) -> pl.DataFrame:
        """The typical steps' launches that compute, each with its `launch`, `row` and `family`."""
        analysis = self.analysis
        families = pl.Series([row.family for row in analysis.work.rows], dtype=pl.String)
        launches = analysis.trace.launches.select(
            "name", "dur_ns", "op", "device", "stream", launch=pl.int_range(pl.len())
        ).with_columns(row=analysis.work.row_of)
        computes = analysis.trace.launches["activity"] == Activity.COMPUTE
        own = launches.filter(analysis.typical.launches, computes, pl.col("row") >= 0)
        return own.with_columns(family=families.gather(own["row"]))

    def unclaimed(self) -> pl.DataFrame:
        """Those of `kernels` that no earlier rule has a fix for."""
        return self.kernels.filter(~self.claims.launches[ints(self.kernels["launch"])])

    @cached_property
    def fusable(self) -> Fusable:
        return find_fusable(self.analysis)

    @cached_property
    def blocking_calls(self) -> pl.DataFrame:
        """Those of the typical steps whose time is explained."""
        calls = blocking_calls(self.analysis).filter(~pl.col("unexplained"))
        start = ints(self.analysis.trace.calls["start_ns"])[ints(calls["call"])]
        return calls.filter(self.analysis.typical.holds(start))

    @cached_property
    def communication(self) -> Communication | None:
        return find_communication(self.analysis)

    def reduces_ddp_gradients(self, launches: Ints) -> Mask:
        """DDP starts a bucket's all-reduce when its last gradient has been accumulated."""
        has_ddp = self.analysis.trace.op_nest.names.str.contains(_DDP_OP).any()
        return self.analysis.sources.within(launches, "torch::autograd::AccumulateGrad") & has_ddp

    def rated_device(self) -> Device:
        """The device, for a rule that needs ops with floors."""
        if not (self.analysis.trace.launches.height or self.analysis.trace.on_cpu):
            raise NotCheckedError("no GPU events")
        if not any(row.cost and row.cost.flops != 0 for row in self.analysis.work.rows):
            raise NotCheckedError("no shapes")
        if self.analysis.device is None:
            raise NotCheckedError("no device")
        if self.analysis.trace.on_cpu and self.analysis.device.vendor in ("amd", "nvidia"):
            raise NotCheckedError("CPU times against a GPU")
        return self.analysis.device

    def need_host_timeline(self) -> None:
        if not self.analysis.has_host_timeline:
            some = self.analysis.trace.launches["call"].count()
            raise NotCheckedError("most launch calls are missing" if some else "no launch calls")

    @property
    def a_step(self) -> str:
        """What follows a figure that is given per step."""
        return " a step" if len(self.analysis.window.steps) else ""

    @property
    def vendor(self) -> str | None:
        device = self.analysis.device
        return self.analysis.trace.device_hint.vendor or (device.vendor if device else None)

    def advise(self, need: Need, **facts: object) -> str:
        is_amd = self.vendor == "amd"
        api, profiler = ("hip", "rocprof-compute") if is_amd else ("cuda", "Nsight Compute")
        return advise(need, self.analysis.framework, api=api, profiler=profiler, **facts)

    def often(self, count: int, noun: str, plural: str | None = None) -> str:
        """A count over the typical steps, as a whole number for one step."""
        each = self.per_step(count)
        if each < 0.95:
            return f"{counted(count, noun, plural)} in {self.analysis.typical.count} steps"
        about = "" if each == round(each) else "about "
        return f"{about}{counted(round(each), noun, plural)}{self.a_step}"

    def time_of(self, launches: Ints) -> str:
        """In one step."""
        return format_ns(self.per_step(self._total_ns(launches)))

    def host_time_saved(self, edit: Edit, launches: Ints) -> str:
        """A sentence for a fix to kernels that gains much on the host too, or nothing."""
        if self.analysis.trace.on_cpu or not len(edit.cut_lanes):
            return ""
        cut_ns = self.analysis.gains.host_time_removed_ns(edit)
        if cut_ns < self.per_step(self._total_ns(launches)) / 2:
            return ""
        return f" The launches that would go also take the host {format_ns(cut_ns)}."

    def share_of_compute(self, launches: Ints) -> float:
        computing = distinct(launches[np.isin(launches, ints(self.kernels["launch"]))])
        return self._total_ns(computing) / max(float(self.kernels["dur_ns"].sum()), 1)

    def _total_ns(self, launches: Ints) -> float:
        return float(ints(self.analysis.trace.launches["dur_ns"])[launches].sum())

    def place_of(self, launches: Ints) -> str:
        """The source line that holds most of their time, or else the ops with the most."""
        analysis = self.analysis
        if line := analysis.sources.of_launches(launches):
            return line
        names = pl.Series([row.name for row in analysis.work.rows])
        ran = analysis.trace.launches.select("dur_ns")[launches].with_columns(
            name=names.gather(analysis.work.row_of[launches])
        )
        times = ran.group_by("name").sum().sort("dur_ns", "name", descending=True)
        others = f" and {counted(times.height - 1, 'other')}" if times.height > 1 else ""
        return f"{shorten(times['name'][0], 60)}{others}"

    def per_step(self, total: float) -> float:
        return total / self.analysis.typical.count


@dataclass(frozen=True)
class Rule:
    name: str
    find: Callable[[Subject], Iterable[Finding]]
    # Of its findings, only this many of the largest are kept.
    most: int = 3
    # When it picks its launches. Without a turn it claims none, and runs last.
    turn: Turn | None = None
    # The fix starts with running the ops alone, so the report gives the command for that.
    reproduces: bool = False
