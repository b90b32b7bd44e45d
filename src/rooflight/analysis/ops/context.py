"""What surrounds an op in the trace, for the cost models that need more than its arguments."""

import numpy as np
import polars as pl

from rooflight.analysis.ops.autograd import forward_ops
from rooflight.analysis.ops.identity import bag_identities, first_equal
from rooflight.core.opcall import OpCall, TensorList
from rooflight.core.tensor import DType
from rooflight.core.trace import Ints, Nest, Trace, distinct, follow, ints, mask

_MAX_INNER_OPS = 256
_LOOK_BACK = 24


class OpContext:
    """For these op rows alone: most ops launch nothing. -1 may be among them."""

    def __init__(self, trace: Trace, ops: Ints) -> None:
        self._signatures, self._signature = trace.signatures, ints(trace.ops["signature"])
        self._rows = rows = distinct(ops[ops >= 0])
        self._stop = _ends_of_descendants(trace.op_nest, rows)
        self._outer = _callers(trace, rows)
        forward = forward_ops(trace)
        nodes = np.flatnonzero(forward >= 0)
        backward = np.full(len(forward), -1)
        backward[forward[nodes]] = nodes
        self._forward, self._backward = forward[rows], backward[rows]

    def identities(self, ops: Ints) -> Ints:
        """Equal just for the ops that a cost model cannot tell apart; -1 for a row of -1."""
        rows, own = self._rows, self._signature[self._rows]
        listing = [s for s in distinct(own).tolist() if s >= 0 and _takes_list(self._signatures[s])]
        traits = {
            "own": own,
            "outer": follow(self._signature, self._outer),
            "before": np.where(np.isin(own, listing), follow(self._signature, rows - 1), -1),
            "forward": follow(self._signature, self._forward),
            "backward": follow(self._signature, self._backward),
            "inner": self._inner_identities(),
        }
        found = np.full(len(ops), -1)
        found[ops >= 0] = first_equal(pl.DataFrame(traits))[np.searchsorted(rows, ops[ops >= 0])]
        return found

    def _inner_identities(self) -> Ints:
        ops = self._rows
        counts = np.minimum(self._stop - ops - 1, _MAX_INNER_OPS)
        owner = np.repeat(np.arange(len(ops)), counts)
        nth = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        return bag_identities(self._signature[ops[owner] + 1 + nth], owner, len(ops))

    def call(self, op: int, name: str, kernels: tuple[str, ...]) -> OpCall:
        own, place = self._bare(op) or OpCall(name), self._rows.searchsorted(op)
        inner = range(op + 1, min(self._stop[place], op + 1 + _MAX_INNER_OPS))
        return OpCall(
            own.name,
            own.args,
            own.attrs,
            kernels=kernels,
            inner=tuple(filter(None, map(self._bare, inner))),
            outer=self._bare(int(self._outer[place])),
            forward=self._bare(int(self._forward[place])),
            backward=self._bare(int(self._backward[place])),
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


def _ends_of_descendants(nest: Nest, rows: Ints) -> Ints:
    """An op's descendants are the rows after it, up to this one."""
    start = ints(nest.rows["start_ns"])
    end, stop = start[rows] + ints(nest.rows["dur_ns"])[rows], rows + 1
    for thread in nest.of_thread.values():
        own = slice(*rows.searchsorted([thread.start, thread.stop]))
        stop[own] = np.maximum(thread.start + start[thread].searchsorted(end[own]), stop[own])
    return stop


def _callers(trace: Trace, rows: Ints) -> Ints:
    """Each op's parent, or the parent's where an op passed its work to an overload of itself."""
    names, parent = trace.ops["name"], trace.op_nest.parent
    is_overload = names.gather(trace.ops["parent"].gather(rows)) == names.gather(rows)
    return np.where(mask(is_overload), follow(parent, parent[rows]), parent[rows])


def _takes_list(call: OpCall) -> bool:
    return any(isinstance(argument, TensorList) for argument in call.args or ())
