"""FBGEMM's lookups in many embedding tables at once."""

import re
from dataclasses import dataclass, replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import Argument, OpCall, TensorList
from rooflight.core.tensor import FP4, FP16, FP32, INT8, INT32, INT64, DType, Tensor
from rooflight.costs.operands import Operand, argument, assuming, optional_int, tensor_at, traffic
from rooflight.costs.registry import cost_model

_NO_POOLING = 2
_HALF_KERNEL = re.compile(r"embedding\w*<(c10::Half|at::Half|__half)\b")
# In the order of the arguments that give the widest table of each type.
_QUANTISED = (DType("int2", 1, block=4), FP4, INT8, FP16, FP32)
_NOTE = "assumes distinct rows of the tables' mean width"


@dataclass(frozen=True, slots=True)
class _Lookup:
    indices: Tensor
    offsets: Tensor
    # Over all lookups, and over the result.
    values: int
    results: int
    # Of the rows looked up, but no more than the tables hold.
    row_bytes: int


def _is_index_list(arg: Argument) -> bool:
    return isinstance(arg, Tensor) and len(arg.shape) == 1 and arg.dtype in (INT32, INT64)


def _row_type(call: OpCall, kernels: tuple[str, ...], widths: int) -> DType:
    if "nbit" in call.name:
        widest = (optional_int(call, widths + 2 + place) for place in range(len(_QUANTISED)))
        return next((dtype for dtype, width in zip(_QUANTISED, widest, strict=True) if width), INT8)
    if any(isinstance(arg, TensorList) for arg in call.args or ()):
        return FP16 if any(map(_HALF_KERNEL.search, kernels)) else FP32
    return max(call.tensors, key=lambda operand: operand.numel * operand.dtype.is_float).dtype


def _pooled_width(node: OpCall | None, tables: int, offsets: Tensor) -> int | None:
    """Old traces hold no scalars, but the gradient has a row for each sample, of all columns."""
    if node is None or not node.tensors or "NoBag" in node.name:
        return None
    samples, width = node.tensors[0].shape
    return width if samples * tables == offsets.numel - 1 else None


def _lookup(call: OpCall, kernels: tuple[str, ...], node: OpCall | None) -> _Lookup:
    """The tables come first, then where each one's columns start, and their sum."""
    args = call.args or ()
    places = range(len(args) - 1)
    widths, *_ = (
        p for p in places if _is_index_list(args[p]) and not isinstance(args[p + 1], Tensor)
    )
    pairs = [
        p for p in places[widths + 1 :] if _is_index_list(args[p]) and _is_index_list(args[p + 1])
    ]
    # In some ops another list stands directly before the indices and their offsets.
    at = pairs[0] + (pairs[0] + 1 in pairs)
    starts, indices, offsets = args[widths], args[at], args[at + 1]
    assert (
        isinstance(starts, Tensor) and isinstance(indices, Tensor) and isinstance(offsets, Tensor)
    )
    tables, dtype = starts.numel - 1, _row_type(call, kernels, widths)
    if not (columns := optional_int(call, widths + 1) or _pooled_width(node, tables, offsets)):
        raise UnknownCostError(
            "the trace does not hold the tables' widths (PyTorch 2.1 and later do)"
        )
    values = indices.numel * columns // tables
    is_pooled = argument(call, at + 2) != _NO_POOLING
    results = (offsets.numel - 1) * columns // tables if is_pooled else values
    stored = sum(arg.nbytes for arg in args[:widths] if isinstance(arg, Tensor))
    listed = any(isinstance(arg, TensorList) for arg in args[:widths])
    row_bytes = dtype.nbytes(values) if listed else min(stored, dtype.nbytes(values))
    return _Lookup(indices, offsets, values, results, row_bytes)


@cost_model(
    re.compile(r"fbgemm::(split|dense)_embedding_codegen_lookup_\w*function"),
    family="embedding",
    covers_inner=True,
    lacks_sequence=True,
)
@cost_model(
    re.compile(r"fbgemm::int_nbit_split_embedding_codegen_lookup_\w*function"),
    re.compile(r"fbgemm::split_embedding_codegen_forward_(un)?weighted_(cuda|pt2_wrapper)$"),
    family="embedding",
    covers_inner=True,
)
def lookup(call: OpCall) -> Cost:
    """Popular rows come from the cache, and rows in host memory come slowly."""
    found = _lookup(call, call.kernels, call.backward)
    reads = [found.row_bytes, found.indices.nbytes, found.offsets.nbytes]
    result = (FP16 if "nbit" in call.name else FP32).nbytes(found.results)
    return assuming(replace(traffic(reads, [result], found.values, FP32), is_loose=True), _NOTE)


@cost_model(
    re.compile(r"torch::autograd::CppNode<Split(NoBag)?LookupFunction_\w+>"),
    family="embedding",
    covers_inner=True,
    uses_forward=True,
)
def update(call: OpCall) -> Cost:
    """The backward op is the optimizer too: it updates the rows that were looked up."""
    if call.forward is None:
        raise UnknownCostError("the trace does not hold its forward call, which has the shapes")
    gradient, found = tensor_at(call, 0), _lookup(call.forward, call.kernels, call)
    if gradient.numel != found.results:
        raise UnknownCostError("its gradient does not fit the lookup that came before it")
    reads: list[Operand] = [gradient, found.row_bytes, found.indices, found.offsets]
    cost = traffic(reads, [found.row_bytes], 2 * found.values, FP32)
    return assuming(replace(cost, is_loose=True), _NOTE)
