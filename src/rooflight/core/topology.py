"""Which storages each op call read and wrote. Readers fill these tables; edges come later.

A storage is a whole allocation: a view has the storage of its root. Calls that only make a view
or allocate have no node. Build each table with `core.trace.table`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import polars as pl

from rooflight.core.tensor import Tensor

_Schema = Mapping[str, pl.DataType | type[pl.DataType]]


class OperandKind(StrEnum):
    WEIGHT = "weight"
    # Outlives an evaluation and is updated in place, such as a KV cache.
    STATE = "state"
    INPUT = "input"
    ACTIVATION = "activation"
    # The call's own result, listed among its sources. It has no edge.
    SELF = "self"


# One line an op call or fused span, in the order of issue.
NODES: _Schema = {
    "invocation": pl.UInt64,  # the id that users see; unique
    "name": pl.String,  # of the op, such as aten::linear or MUL_MAT
    # Row of `Trace.ops`. The launches of that op and of its descendants are the node's.
    "op": pl.Int32,
    # Counts from 0 and never falls. Null takes the step that the op started in.
    "evaluation": pl.Int32,
    "module": pl.String,  # the path of the module that made the call, such as layers.3.mlp
    "fused": pl.Boolean,  # stands for several ops, and lists only what crosses its border
    "members": pl.String,  # those ops, where they are known, such as MUL_MAT+ADD
}

_ACCESS: _Schema = {
    "node": pl.Int32,
    "storage": pl.UInt64,  # null for what cannot have a writer, such as a wrapped Python number
    "name": pl.String,  # of the root, such as a parameter's path
    "tensor": pl.Int32,  # index into `Topology.tensors`: the view's type and shape
    "bytes": pl.Int64,  # that were moved; null for the whole view
    "inferred": pl.Boolean,  # the storage is a deduction, so its edges are too
}

# The tensor arguments, by node and then in argument order, repeats kept. An argument that the
# call updates in place is listed here and among the outputs.
OPERANDS: _Schema = {
    **_ACCESS,
    # Null where the recorder does not know. An input becomes an activation once it is written.
    "kind": pl.Enum(OperandKind),
    "unresolved": pl.Boolean,  # without a writer, this is a missing producer, not a true input
}

# The results and updated arguments, by node.
OUTPUTS: _Schema = {
    **_ACCESS,
    "partial": pl.Boolean,  # the rest of the storage keeps what earlier writers put there
}

# One line a launch of routed experts.
EXPERT_LOAD: _Schema = {"op": pl.Int32, "tokens_per_expert": pl.List(pl.Int64)}


@dataclass(frozen=True)
class Topology:
    nodes: pl.DataFrame
    operands: pl.DataFrame
    outputs: pl.DataFrame
    # The distinct types and shapes.
    tensors: Sequence[Tensor]
    # True when an id means the same storage in every evaluation. Otherwise only that of state
    # does, and every other kind gives way to a writer in the same evaluation.
    lasting_ids: bool = True
    # False where a compiler has transposed and split the operands of the products.
    rows_are_tokens: bool = True
    # What limits these edges, one sentence each, shown with the graph.
    caveats: tuple[str, ...] = ()
