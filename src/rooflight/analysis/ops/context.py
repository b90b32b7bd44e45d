"""What surrounds an op in the trace, for the cost models that need more than its arguments."""

from itertools import pairwise

import numpy as np
import polars as pl

from rooflight.analysis.ops.autograd import forward_ops
from rooflight.analysis.ops.identity import bag_identities, first_equal
from rooflight.core.opcall import OpCall, TensorList
from rooflight.core.tensor import DType
from rooflight.core.trace import Ints, Trace, distinct, follow, ints, mask

_MAX_INNER_OPS = 256
_LOOK_BACK = 24


class OpContext:
    def __init__(self, trace: Trace) -> None:
        self._signatures = trace.signatures
        self._signature = ints(trace.ops["signature"])
        thread, start, end, _ = trace.op_nest.nesting
        # An op's descendants are the rows after it, up to this one.
        self._stop = np.arange(len(start)) + 1
        edges = [0, *(np.flatnonzero(np.diff(thread)) + 1), len(start)]
        for first, stop in pairwise(edges):
            after = first + np.searchsorted(start[first:stop], end[first:stop])
            self._stop[first:stop] = np.maximum(after, self._stop[first:stop])
        self._outer = _callers(trace.ops)
        self._forward = forward_ops(trace)
        self._backward = np.full(len(start), -1)
        nodes = np.flatnonzero(self._forward >= 0)
        self._backward[self._forward[nodes]] = nodes

    def identities(self, ops: Ints) -> Ints:
        """Equal just for the ops that a cost model cannot tell apart; -1 for a row of -1."""
        rows, place = np.unique(ops[ops >= 0], return_inverse=True)
        own = self._signature[rows]
        listing = [s for s in distinct(own).tolist() if s >= 0 and _takes_list(self._signatures[s])]
        traits = {
            "own": own,
            "outer": follow(self._signature, self._outer[rows]),
            "before": np.where(np.isin(own, listing), follow(self._signature, rows - 1), -1),
            "forward": follow(self._signature, self._forward[rows]),
            "backward": follow(self._signature, self._backward[rows]),
            "inner": self._inner_identities(rows),
        }
        found = np.full(len(ops), -1)
        found[ops >= 0] = first_equal(pl.DataFrame(traits))[place]
        return found

    def _inner_identities(self, ops: Ints) -> Ints:
        counts = np.minimum(self._stop[ops] - ops - 1, _MAX_INNER_OPS)
        owner = np.repeat(np.arange(len(ops)), counts)
        nth = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        return bag_identities(self._signature[ops[owner] + 1 + nth], owner, len(ops))

    def call(self, op: int, name: str, kernels: tuple[str, ...]) -> OpCall:
        own = self._bare(op) or OpCall(name)
        inner = range(op + 1, min(self._stop[op], op + 1 + _MAX_INNER_OPS))
        return OpCall(
            own.name,
            own.args,
            own.attrs,
            kernels=kernels,
            inner=tuple(filter(None, map(self._bare, inner))),
            outer=self._bare(int(self._outer[op])),
            forward=self._bare(int(self._forward[op])),
            backward=self._bare(int(self._backward[op])),
            nearby_dtype=self._nearby_dtype(op) if _takes_list(own) else None,
        )

    def _bare(self, op: int) -> OpCall | None:
        signature = int(self._signature[op]) if op >= 0 else -1
        return self._signatures[signature] if signature >= 0 else None

    def _nearby_dtype(self, op: int) -> DType | None:
        for row in range(op - 1, max(op - _LOOK_BACK, -1), -1):
            if (call := self._bare(row)) and call.tensors:
                return call.tensors[0].dtype
        return None


def _callers(ops: pl.DataFrame) -> Ints:
    """Each op's parent, or the parent's where an op passed its work to an overload of itself."""
    parent, is_overload = ints(ops["parent"]), ops["name"].gather(ops["parent"]) == ops["name"]
    return np.where(mask(is_overload), follow(parent, parent), parent)


def _takes_list(call: OpCall) -> bool:
    return any(isinstance(argument, TensorList) for argument in call.args or ())
