"""An op call's arguments as plain values, with what the profiler left out worked out."""

import re
from dataclasses import dataclass, replace

from rooflight.analysis.reproduce.cases import Case
from rooflight.core.cost import UnknownCostError
from rooflight.core.opcall import Argument, OpCall, TensorList, Unrecorded
from rooflight.core.reproduction import CannotReproduceError, torch_type
from rooflight.core.tensor import BOOL, FP32, INT32, INT64, Tensor
from rooflight.core.trace import Direction
from rooflight.costs.dtypes import list_dtype

_ATEN = re.compile(r"aten::\w{1,100}", re.ASCII)
_INDEXING = ("index", "_unsafe_index", "index_put", "index_put_", "_index_put_impl_")


@dataclass(frozen=True)
class Operand:
    """A tensor to make. `dtype` is PyTorch's name."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    # "host" or "pinned", if it is not on the device.
    memory: str | None = None


Value = Operand | list["Value"] | bool | int | float | str | Unrecorded | None


@dataclass(frozen=True)
class TorchCall:
    op: str
    arguments: list[Value]
    # What had to be taken for granted.
    assumed: tuple[str, ...] = ()


def is_aten(call: OpCall) -> bool:
    return call.args is not None and bool(_ATEN.fullmatch(call.name))


def _aten_name(call: OpCall) -> str:
    """The name under `torch.ops.aten` of a call that can be made again."""
    if call.args is None:
        raise CannotReproduceError("the trace has no op with shapes for it")
    if not is_aten(call):
        raise CannotReproduceError("it is not one of PyTorch's own ops")
    return call.name.removeprefix("aten::")


def torch_call(case: Case, arch: str | None) -> TorchCall:
    call, op = case.call, _aten_name(case.call)
    assumed: list[str] = []
    values: list[Value] = []
    for position, argument in enumerate(call.args or ()):
        if isinstance(argument, TensorList):
            values.append(_tensors(call, argument, arch, assumed))
        elif isinstance(argument, Tensor):
            dtype = torch_type(argument.dtype, call, position, arch)
            values.append(Operand(dtype, argument.shape, argument.strides))
        else:
            values.append(_value(argument))
    if op in _INDEXING and len(values) > 1 and not isinstance(values[1], list):
        values[1] = _indices(call, assumed)
    host_side = {Direction.TO_HOST.value: 0, Direction.TO_DEVICE.value: 1}.get(case.direction or "")
    if op == "copy_" and host_side is not None and len(values) > 1:
        on_host = values[host_side]
        if isinstance(on_host, Operand):
            values[host_side] = replace(on_host, memory="host" if case.pageable else "pinned")
    if any(len(tensor.shape) > 1 and not tensor.strides for tensor in call.tensors):
        if case.strides_are_recorded:
            raise CannotReproduceError("it has a sparse tensor, whose layout is not in the trace")
        assumed.append("contiguous tensors")
    return TorchCall(op, values, tuple(dict.fromkeys(assumed)))


def _value(argument: Argument) -> Value:
    if isinstance(argument, tuple):
        return [_value(item) for item in argument]
    # PyTorch's options are single words. Any other text is a number that could not be read.
    if isinstance(argument, Tensor | TensorList) or (
        isinstance(argument, str) and not argument.isidentifier()
    ):
        return Unrecorded.VALUE
    return argument


def _tensors(call: OpCall, listed: TensorList, arch: str | None, assumed: list[str]) -> Value:
    if not listed.shapes:
        raise CannotReproduceError("the profiler records no shapes for so long a list of tensors")
    try:
        dtype, assumption = list_dtype(call)
    except UnknownCostError:
        dtype, assumption = FP32, "the default"
    # Such a kernel gives only the size, which a neighbour's type may share.
    neighbours = [tensor.dtype for inner in call.inner for tensor in inner.tensors]
    if dtype.name.endswith("bytes"):
        alike = (found for found in (*neighbours, call.nearby_dtype) if found)
        dtype = next((found for found in alike if found.block_bytes == dtype.block_bytes), dtype)
    name = torch_type(dtype, call, None, arch)
    if assumption:
        assumed.append(f"a list of {name}")
    strides = listed.strides or (None,) * len(listed.shapes)
    return [Operand(name, *layout) for layout in zip(listed.shapes, strides, strict=True)]


def _indices(call: OpCall, assumed: list[str]) -> Value:
    """The profiler omits the index tensors of `x[i]`, but the ops that it calls show them.

    PyTorch moves the indexed axes together, gives them a stride of 0 in a view of `x`, and
    reshapes each index to that view's rank. A mask has been turned into indices by then.
    """
    if not call.tensors or not (source := call.tensors[0]).shape:
        raise CannotReproduceError("the trace does not hold its indices")
    order, before, indices = list(range(len(source.shape))), None, []
    for inner in call.inner:
        first, second, third = (*(inner.args or ()), None, None, None)[:3]
        if not (isinstance(first, Tensor) and isinstance(second, tuple)):
            continue
        is_source = first.dtype == source.dtype and len(first.shape) == len(order)
        if inner.name == "aten::permute" and is_source and before is None:
            axes = [axis for axis in second if isinstance(axis, int)]
            order = axes if sorted(axes) == sorted(order) else order
        elif inner.name == "aten::as_strided" and is_source and isinstance(third, tuple):
            own = first.strides or (1,) * len(first.shape)
            changed = (at for at, old in enumerate(own[: len(third)]) if old and not third[at])
            before = next(changed, None) if before is None else before
        elif inner.name == "aten::reshape" and before is not None and first.dtype in (INT64, INT32):
            indices.append(Operand(first.dtype.name, first.shape, first.strides))
    if before is None or not 0 < len(indices) <= len(order) - before:
        return _guessed_indices(call, source, assumed)
    if any(inner.tensors and inner.tensors[0].dtype == BOOL for inner in call.inner):
        assumed.append("indices in place of a mask")
    by_axis: dict[int, Value] = dict(zip(order[before:], indices, strict=False))
    return [by_axis.get(axis) for axis in range(max(by_axis) + 1)]


def _guessed_indices(call: OpCall, source: Tensor, assumed: list[str]) -> Value:
    """Indices that fit the values which are put there."""
    values = call.tensors[1].shape if len(call.tensors) > 1 else ()
    trailing = zip(values[::-1], source.shape[:0:-1], strict=False)
    if any(size not in (1, room) for size, room in trailing):
        assumed.append("an index on every axis")
        return [Operand("int64", values) for _ in source.shape]
    assumed.append("one index on the first axis")
    shape = values[: max(len(values) - len(source.shape) + 1, 0)] or source.shape[:1]
    return [Operand("int64", shape)]
