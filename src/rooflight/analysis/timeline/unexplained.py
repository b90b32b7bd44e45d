"""What the budget's unexplained time probably is, by the sign that made it unexplained."""

from enum import StrEnum

import numpy as np
import polars as pl

from rooflight.analysis.timeline.idle import IdleCauses
from rooflight.analysis.timeline.lanes import Lanes, has_most_calls
from rooflight.core import intervals
from rooflight.core.trace import Ints, Trace, bounds, follow, ints, mask


class Sign(StrEnum):
    NO_CALLS = "no_calls"
    BLOCKED = "blocked"
    LOST_KERNELS = "lost_kernels"
    UNLINKED = "unlinked"
    HELD_UP = "held_up"


def signs_of(trace: Trace, lanes: Lanes, idle: IdleCauses, spans: pl.DataFrame) -> pl.Series:
    """A `Sign` for each of these unexplained pieces of the budget."""
    call, start, end = ints(spans["call"]), ints(spans["start_ns"]), ints(spans["end_ns"])
    applying = {
        Sign.NO_CALLS: np.full(spans.height, not has_most_calls(trace)),
        Sign.BLOCKED: idle.unexplained_calls[call],
        Sign.LOST_KERNELS: intervals.contains(*_after_lost(trace, lanes), (start + end) // 2),
        Sign.UNLINKED: call < 0,
    }
    signs = np.select(
        list(applying.values()), [sign.value for sign in applying], Sign.HELD_UP.value
    )
    return pl.Series("sign", signs, pl.String)


def _after_lost(trace: Trace, lanes: Lanes) -> tuple[Ints, Ints]:
    """From each call whose kernel is missing to the end of the next call."""
    stretches, (start, end) = lanes.stretches, bounds(trace.calls)
    after = np.append(mask(trace.calls["lost"]), False)[stretches.last_call]
    until = np.maximum(stretches.end, follow(end, stretches.next_call))
    return start[stretches.last_call[after]], until[after]
