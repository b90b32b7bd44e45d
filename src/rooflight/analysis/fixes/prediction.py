"""The typical step with each kernel's time carried to another device or precision."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes.pricing import Side
from rooflight.analysis.ops.rows import Row
from rooflight.analysis.replay.edit import Edit
from rooflight.core import assumptions
from rooflight.core.device import Device
from rooflight.core.trace import Floats, Kind, distinct, ints, mask
from rooflight.costs.times import Call, Times, Workload, at_precision, carry

# A device that lacks the rates for no more of the time than this still gets a prediction.
_MOST_UNRATED = 0.02


class UnservedError(Exception):
    """The device cannot be rated on much of the work. The message says why."""


@dataclass(frozen=True)
class Predicted:
    """Nanoseconds a step on one GPU."""

    device: Device
    # For a call of each of `Predictor.rows`.
    times: Times
    kernel_ns: float
    kernel_range_ns: tuple[float, float]
    # On the recorded host, and on one that always keeps up.
    step_ns: float
    gpu_step_ns: float
    limited_by: Side


class Predictor:
    """Holds what all targets share, so that each further one costs only its replays."""

    def __init__(
        self, analysis: Analysis, source: Device, precision: str | None, host_factor: float
    ) -> None:
        self._analysis, self._source, self._precision = analysis, source, precision
        self._host = Edit(host_factor=host_factor)
        work, launches = analysis.work, analysis.trace.launches
        self._launches = np.flatnonzero(analysis.typical.launches)
        used, self._row = np.unique(work.row_of[self._launches], return_inverse=True)
        self.rows: list[Row] = [work.rows[row] for row in used.tolist()]
        self._recorded = ints(launches["dur_ns"])[self._launches]
        instances = distinct(work.instance_of[self._launches])
        calls = np.bincount(np.searchsorted(used, ints(work.instances["row"])[instances]))
        is_kernel = mask(launches["kind"] == Kind.KERNEL)[self._launches]
        time = np.bincount(self._row, self._recorded)
        # For each row, a step's calls, their time, and the part of it that is in kernels.
        self.calls, self.row_ns = calls / analysis.step.divisor, time / analysis.step.divisor
        self.kernel_ns = np.bincount(self._row, self._recorded * is_kernel) / analysis.step.divisor
        self._family = np.unique([row.family for row in self.rows], return_inverse=True)[1]
        self._measured = time / calls
        self._workload = Workload(Call(row.cost, row.family, (row.kernel,)) for row in self.rows)

    @property
    def changes_precision(self) -> bool:
        precision = self._precision
        return any(
            precision and at_precision(call, precision)[0] is not call
            for call in self._workload.calls
        )

    def factors(self, call_ns: Floats) -> Floats:
        """How many times its recorded time each row takes; 1 where that is unknown."""
        known = np.isfinite(call_ns) & (self._measured > 0)
        return np.divide(call_ns, self._measured, out=np.ones(len(call_ns)), where=known)

    def on(self, device: Device) -> Predicted:
        analysis = self._analysis
        times = carry(self._workload, self._measured, self._source, device, self._precision)
        unrated = np.isnan(times.ns) * self.row_ns
        if unrated.sum() > _MOST_UNRATED * self.row_ns.sum():
            raise UnservedError(times.reasons[unrated.argmax()])
        factors = self.factors(times.ns)
        edit = replace(
            self._host, resized=self._launches, durations_ns=self._recorded * factors[self._row]
        )
        step = analysis.step_ns - analysis.saving_ns(edit)
        gpu_step = min(analysis.gains.step_with_ns(edit | analysis.replay.instant_host), step)
        kernel = float(self.kernel_ns @ factors)
        below, above = (
            self._doubt(self.factors(ns) - factors) for ns in (times.low_ns, times.high_ns)
        )
        limit = Side.HOST if self._host_ns > gpu_step else Side.GPU
        return Predicted(
            device, times, kernel, (kernel - below, kernel + above), step, gpu_step, limit
        )

    def _doubt(self, of_factors: Floats) -> float:
        """Kernels of one family err together, and the families partly so."""
        by_family = np.bincount(self._family, self.kernel_ns * of_factors)
        shared = assumptions.SHARED_ERROR_OF_FAMILIES
        return float(
            np.sqrt(shared * by_family.sum() ** 2 + (1 - shared) * np.square(by_family).sum())
        )

    @cached_property
    def _host_ns(self) -> float:
        analysis = self._analysis
        return analysis.gains.host_ns(self._host) if analysis.has_host_timeline else 0.0
