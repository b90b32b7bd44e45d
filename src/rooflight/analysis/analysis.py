"""Everything that is known about one trace. Each part is worked out when first asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np
import polars as pl

from rooflight.analysis.graph.model import Graph, build_graph
from rooflight.analysis.model.marks import Marks
from rooflight.analysis.model.memory import Memory, find_memory
from rooflight.analysis.model.modules import Modules
from rooflight.analysis.model.stages import Stages, find_stages
from rooflight.analysis.model.throughput import Load
from rooflight.analysis.ops.host_ops import with_ops_as_launches
from rooflight.analysis.ops.missing_gpu import doubt_about_cpu, missing_gpu_events
from rooflight.analysis.ops.work import Work, measure_work
from rooflight.analysis.replay.accuracy import Accuracy, measure_accuracy
from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.replay.gains import Gains
from rooflight.analysis.replay.latencies import Latencies, measure_latencies
from rooflight.analysis.replay.steady import SteadyReplay
from rooflight.analysis.serving.estimate import Estimate, estimate_steps
from rooflight.analysis.serving.rating import with_estimates
from rooflight.analysis.timeline.budget import Budget, split_window
from rooflight.analysis.timeline.framework import Framework, find_framework
from rooflight.analysis.timeline.hidden_waits import launches_block, with_hidden_waits
from rooflight.analysis.timeline.host_causes import find_host_work
from rooflight.analysis.timeline.idle import Cause, IdleCauses
from rooflight.analysis.timeline.lanes import Lanes, find_lanes, has_most_calls
from rooflight.analysis.timeline.sources import Sources
from rooflight.analysis.timeline.step import Step, typical_step, unseen_work_ns
from rooflight.analysis.timeline.typical import Typical, find_typical
from rooflight.analysis.timeline.waits import Waits, find_waits
from rooflight.analysis.timeline.warm_up import WarmUp, find_warm_up
from rooflight.analysis.timeline.window import StepChoice, Window, choose_window
from rooflight.core.device import Device
from rooflight.core.notices import Notice
from rooflight.core.trace import Floats, Kind, Trace
from rooflight.devices import (
    approximate_device,
    contradiction,
    detect_device,
    namesake_warning,
    possible_devices,
)

Result = TypeVar("Result")
_MUCH_UNEXPLAINED = 0.2


@dataclass(frozen=True)
class Analysis:
    trace: Trace
    device: Device | None
    window: Window
    warnings: tuple[Notice, ...] = ()
    # Kernel libraries, by name or path, to check the attention shapes against.
    libraries: tuple[str, ...] = ()
    # What a step handles on one device, if the user said so.
    tokens_per_step: float | None = None
    samples_per_step: float | None = None
    # The command-line options that give the same steps, shapes and device again.
    options: tuple[str, ...] = ()

    @cached_property
    def _recorded_work(self) -> Work:
        return measure_work(self.trace, self.window.selected, self.device)

    @cached_property
    def estimate(self) -> Estimate:
        """The work of a serving engine's steps, by the model's config."""
        return estimate_steps(self.trace, self._recorded_work, self.device)

    @cached_property
    def work(self) -> Work:
        if self.estimate.is_other_model:
            unconfigured = replace(self.trace, model_config=None)
            return measure_work(unconfigured, self.window.selected, self.device)
        if not self.estimate.passes:
            return self._recorded_work
        return with_estimates(self.trace, self._recorded_work, self.estimate, self.device)

    @cached_property
    def graph(self) -> Graph | None:
        return build_graph(self.trace, self.work) if self.trace.topology else None

    @cached_property
    def lanes(self) -> Lanes:
        return find_lanes(self.trace, self.window.start_ns, self.window.end_ns)

    @cached_property
    def waits(self) -> Waits:
        return find_waits(self.trace, self.lanes)

    @cached_property
    def framework(self) -> Framework:
        return find_framework(self.trace)

    @cached_property
    def latencies(self) -> Latencies:
        return measure_latencies(self.trace, self.waits)

    @cached_property
    def accuracy(self) -> Accuracy | None:
        return measure_accuracy(self.trace, self.window, self.lanes, self.waits, self.latencies)

    @cached_property
    def warm_up(self) -> WarmUp:
        return find_warm_up(self.trace, self.lanes, self.window.start_ns, self.window.end_ns)

    @cached_property
    def host_work(self) -> pl.DataFrame:
        span = (
            self.window.start_ns,
            self.window.end_ns if self.has_host_timeline else self.window.start_ns,
        )
        return find_host_work(self.trace, self.lanes, self.warm_up, span)

    @cached_property
    def idle(self) -> IdleCauses:
        return IdleCauses(self.trace, self.lanes, self.waits, self.warm_up, self.latencies.launch)

    @cached_property
    def budget(self) -> Budget:
        return split_window(self.trace, self.window, self.lanes, self.idle)

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.trace)

    @cached_property
    def marks(self) -> Marks:
        return Marks(self.trace)

    @cached_property
    def stages(self) -> Stages:
        return find_stages(self.trace, self.marks)

    @cached_property
    def modules(self) -> Modules:
        return Modules(self.trace, self.marks, self.stages)

    @cached_property
    def load(self) -> Load:
        chosen, divisor = self.typical.launches, self.step.divisor
        return Load(self.trace, self.work, self.stages, chosen, divisor, self.device)

    @cached_property
    def memory(self) -> Memory | None:
        """None unless the allocations of the device that ran the model were recorded."""
        return find_memory(self.trace, self.window)

    @cached_property
    def typical(self) -> Typical:
        return find_typical(self.trace, self.window, self.budget, self.warm_up, self.host_work)

    @cached_property
    def steps_follow_each_other(self) -> bool:
        """A lone step that began on an idle GPU shows nothing of how the next would overlap it."""
        inherits = bool(self.waits.opening) or self.trace.launches["earlier"].any()
        whole_steps = self.trace.steps.height - int(self.window.partial.sum())
        return self.has_host_timeline and whole_steps > (0 if inherits else 1)

    @cached_property
    def replay(self) -> SteadyReplay:
        return SteadyReplay(
            self.trace,
            self.lanes,
            self.waits,
            self.latencies,
            self.typical,
            unseen_ns=self._unseen_work_ns,
            loops=self.steps_follow_each_other,
        )

    @cached_property
    def step(self) -> Step:
        cold_start = self.replay.cold_start_ns if self.steps_follow_each_other else 0.0
        return typical_step(self.budget, self.typical, cold_start)

    @property
    def step_ns(self) -> float:
        return self.step.ns

    @cached_property
    def shortest_kernel_ns(self) -> float:
        """No fix is credited with making a kernel shorter than this."""
        if self.device and self.device.min_kernel_us:
            return self.device.min_kernel_us * 1000
        timed = self.trace.launches.filter(
            pl.col("kind").is_in([Kind.KERNEL, Kind.OP]), pl.col("dur_ns") > 0
        )
        return float(timed["dur_ns"].to_numpy().min()) if timed.height else 0.0

    @cached_property
    def has_host_timeline(self) -> bool:
        return self.trace.has_timeline and has_most_calls(self.trace)

    @property
    def has_much_unexplained(self) -> bool:
        much = self.step.by_cause_ns[Cause.UNEXPLAINED] > _MUCH_UNEXPLAINED * self.step_ns
        return much and bool(self._unseen_work_ns.any())

    @cached_property
    def _unseen_work_ns(self) -> Floats:
        if not self.has_host_timeline:
            return np.zeros(self.trace.launches.height)
        return unseen_work_ns(self.trace, self.budget, self.typical)

    @cached_property
    def gains(self) -> Gains:
        return Gains(
            self.trace,
            self.replay,
            self.step,
            self.warm_up,
            self.typical,
            has_host_timeline=self.has_host_timeline,
            has_much_unexplained=self.has_much_unexplained,
        )

    def once(self, work_out: Callable[["Analysis"], Result]) -> Result:
        """For what a later layer works out from this, and needs in several places."""
        if work_out not in self._worked_out:
            self._worked_out[work_out] = work_out(self)
        return cast("Result", self._worked_out[work_out])

    @cached_property
    def _worked_out(self) -> dict[object, object]:
        return {}

    def saving_ns(self, edit: Edit) -> float:
        """The lasting change in the typical step."""
        return self.gains.of(edit)


def analyse(
    trace: Trace,
    device: Device | None = None,
    steps: StepChoice = None,
    libraries: tuple[str, ...] = (),
) -> Analysis:
    trace, warnings = with_hidden_waits(trace), list(trace.warnings)
    if not (trace.on_cpu or trace.host_timed) and launches_block(trace):
        warnings.append(
            Notice(
                "launches-block",
                "every launch waits for its kernel, so the host and the GPU never overlap; "
                "unset CUDA_LAUNCH_BLOCKING, HIP_LAUNCH_BLOCKING or "
                "AMD_SERIALIZE_KERNEL and record again",
            )
        )
    if not trace.launches.height:
        if missing := missing_gpu_events(trace):
            window = choose_window(trace, steps)
            device = device or detect_device(trace.device_hint)
            return Analysis(trace, device, window, (*warnings, missing), libraries)
        if trace.ops.height:
            warnings += doubt_about_cpu(trace)
            trace = with_ops_as_launches(trace)
    if device is None:
        device, doubts = (None, []) if trace.on_cpu else _recording_gpu(trace)
        warnings += doubts
    elif trace.on_cpu and device.vendor not in ("cpu", None):
        warnings.append(
            Notice(
                "cpu-against-gpu",
                f"the trace was timed on a CPU, but is rated against the {device.name}",
            )
        )
    elif not trace.on_cpu and (mismatch := contradiction(device, trace.device_hint)):
        warnings.append(Notice("other-device", mismatch, subject=trace.device_hint.name))
    if device is None:
        warnings.append(_unknown_device(trace))
    return Analysis(trace, device, choose_window(trace, steps), tuple(warnings), libraries)


def _recording_gpu(trace: Trace) -> tuple[Device | None, list[Notice]]:
    if device := detect_device(trace.device_hint):
        doubt = namesake_warning(device, trace.device_hint)
        return device, [Notice("assumed-device", doubt, subject=device.name)] if doubt else []
    if device := approximate_device(trace.device_hint):
        doubt = (
            f"'{device.name}' is not a bundled device, so its roof is approximate: it follows "
            "from the clock and bandwidth in the trace. `rooflight calibrate` measures it"
        )
        return device, [Notice("approximate-device", doubt, subject=device.name)]
    return None, []


def _unknown_device(trace: Trace) -> Notice:
    if trace.on_cpu:
        what, advice = "CPU", "FILE (`rooflight calibrate` writes one)"
    else:
        what = f"device '{trace.device_hint.name}'" if trace.device_hint.name else "device"
        names = [device.name for device in possible_devices(trace.device_hint)]
        advice = " or ".join(names) if 0 < len(names) <= 3 else "NAME or FILE"
    return Notice(
        "unknown-device",
        f"the {what} is unknown, so there is no roofline; give --device {advice}",
        subject=(trace.on_cpu, trace.device_hint.name),
    )
