"""A change to a trace, whose effect on the step the replay predicts."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rooflight.core.trace import Floats, Ints


def _no_rows() -> Ints:
    return np.zeros(0, np.int64)


def _joined(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Most changes leave most arrays empty, and the others may be long."""
    if len(first) and len(second):
        return np.concatenate([first, second])
    return first if len(first) else second


@dataclass(frozen=True, eq=False)
class Edit:
    # These launches take these durations instead. Of two given for one launch, the shorter holds.
    resized: Ints = field(default_factory=_no_rows)
    durations_ns: Floats = field(default_factory=lambda: np.zeros(0))
    # These launches no longer run.
    removed: Ints = field(default_factory=_no_rows)
    # These blocking calls return at once.
    unblocked: Ints = field(default_factory=_no_rows)
    # These stretches of recorded host time, each on one lane, no longer happen.
    cut_lanes: Ints = field(default_factory=_no_rows)
    cut_starts: Ints = field(default_factory=_no_rows)
    cut_ends: Ints = field(default_factory=_no_rows)
    # Work that is moved out of the way still takes its time somewhere, as on a link.
    least_step_ns: float = 0.0
    # What remains of the host's time takes this many times as long.
    host_factor: float = 1.0

    def __or__(self, other: "Edit") -> "Edit":
        """Both changes together."""
        arrays = {
            name: _joined(getattr(self, name), getattr(other, name))
            for name in (array.name for array in fields(self) if array.type is not float)
        }
        return Edit(
            **arrays,
            least_step_ns=max(self.least_step_ns, other.least_step_ns),
            host_factor=self.host_factor * other.host_factor,
        )

    @property
    def changes_gpu(self) -> bool:
        return bool(len(self.resized) or len(self.removed))

    @property
    def changes_host(self) -> bool:
        return bool(len(self.cut_lanes) or len(self.unblocked) or self.host_factor != 1)

    @property
    def on_gpu(self) -> "Edit":
        """Only its changes to the launches."""
        return Edit(self.resized, self.durations_ns, self.removed, least_step_ns=self.least_step_ns)

    def durations(self, recorded_ns: Ints) -> Floats:
        """Of every launch, with this change."""
        durations = np.full(len(recorded_ns), np.nan)
        np.fmin.at(durations, self.resized, self.durations_ns)
        np.copyto(durations, recorded_ns, where=np.isnan(durations))
        durations[self.removed] = 0
        return durations

    def with_cuts(self, share: float) -> "Edit":
        """Cut only this share of each stretch."""
        length = np.rint((self.cut_ends - self.cut_starts) * share).astype(np.int64)
        return replace(self, cut_starts=self.cut_ends - length)
