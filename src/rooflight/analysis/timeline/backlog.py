"""How much GPU work was still outstanding when each call was made."""

import numpy as np

from rooflight.core.trace import Ints, Trace, bounds, distinct, follow, ints, mask


class Backlog:
    """Processes are kept apart, since a call waits only for its own process's work."""

    def __init__(self, trace: Trace) -> None:
        names = np.array([*trace.processes, ""])
        process_of_thread = np.unique(names, return_inverse=True)[1]
        thread = np.minimum(ints(trace.calls["thread"]), len(names) - 1)
        self._process = process_of_thread[thread]
        self._issuer, self._end = ints(trace.launches["call"]), bounds(trace.launches)[1]
        self._earlier = mask(trace.launches["earlier"])
        self._device = ints(trace.launches["device"])

    def drained_at(self) -> Ints:
        """For each call, when all that had been issued before it had ended; -1 if nothing had."""
        drained = np.full(len(self._process), -1)
        linked = self._issuer >= 0
        for process in distinct(self._process):
            own = linked & (follow(self._process, self._issuer) == process)
            inherited = self._earlier & np.isin(self._device, self._device[own])
            reach = np.full(len(drained) + 1, self._end[inherited].max(initial=-1))
            np.maximum.at(reach, self._issuer[own] + 1, self._end[own])
            calls = self._process == process
            drained[calls] = np.maximum.accumulate(reach)[:-1][calls]
        return drained
