"""Reading an op's arguments by position, and adding up the tensors that it touches."""

from collections.abc import Iterable
from dataclasses import replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import Argument, OpCall, TensorList, Unrecorded
from rooflight.core.tensor import DType, Tensor

# A tensor, a size in bytes, or an optional operand that was not passed.
Operand = Tensor | int | None


def aten(names: str) -> list[str]:
    return within("aten", names)


def within(namespace: str, names: str) -> list[str]:
    return [f"{namespace}::{name}" for name in names.split()]


def short_name(call: OpCall) -> str:
    return call.name.rpartition("::")[2]


def argument(call: OpCall, position: int | None) -> Argument:
    """None also past the end: older schemas are shorter."""
    args = call.args or ()
    return args[position] if position is not None and -len(args) <= position < len(args) else None


def optional_tensor(call: OpCall, position: int | None) -> Tensor | None:
    found = argument(call, position)
    return found if isinstance(found, Tensor) else None


def tensor_at(call: OpCall, position: int) -> Tensor:
    if found := optional_tensor(call, position):
        return found
    raise UnknownCostError(f"the trace has no shape or type for its argument {position}")


def tensor_list_at(call: OpCall, position: int) -> TensorList:
    found = argument(call, position)
    if isinstance(found, TensorList) and found.shapes:
        return found
    raise UnknownCostError("the profiler records no shapes for a list of over 30 tensors")


def optional_int(call: OpCall, position: int | None) -> int | None:
    found = argument(call, position)
    return found if type(found) is int else None


def optional_ints(call: OpCall, position: int | None) -> tuple[int, ...] | None:
    found = argument(call, position)
    if type(found) is int:
        return (found,)
    if isinstance(found, tuple) and all(type(item) is int for item in found):
        return found
    return None


def int_at(call: OpCall, position: int, meaning: str) -> int:
    if (found := optional_int(call, position)) is None:
        raise _unrecorded(meaning)
    return found


def ints_at(call: OpCall, position: int, meaning: str) -> tuple[int, ...]:
    if (found := optional_ints(call, position)) is None:
        raise _unrecorded(meaning)
    return found


def flag_at(call: OpCall, position: int | None) -> bool | None:
    """None where the trace does not hold the value."""
    found = argument(call, position)
    return None if found is Unrecorded.VALUE else bool(found)


def flags_at(call: OpCall, position: int) -> tuple[bool, ...] | None:
    found = argument(call, position)
    if isinstance(found, tuple) and found and Unrecorded.VALUE not in found:
        return tuple(map(bool, found))
    return None


def _unrecorded(meaning: str) -> UnknownCostError:
    return UnknownCostError(f"the trace does not hold its {meaning} (PyTorch 2.1 and later do)")


def dense(like: Tensor, dtype: DType | None = None) -> Tensor:
    """A new tensor of the same shape, with every element stored."""
    return Tensor(like.shape, dtype or like.dtype)


def _sizes(operands: Iterable[Operand]) -> tuple[int, ...]:
    sizes = (one.nbytes if isinstance(one, Tensor) else one for one in operands)
    return tuple(size for size in sizes if size)


def traffic(
    reads: Iterable[Operand],
    writes: Iterable[Operand],
    flops: int | None = 0,
    dtype: DType | None = None,
    *,
    matrix: bool = False,
) -> Cost:
    """The cost of touching each operand once, with `flops` done in `dtype`."""
    read, written = _sizes(reads), _sizes(writes)
    return Cost(
        flops=flops,
        bytes=sum(read) + sum(written),
        precision=dtype.name if dtype else None,
        matrix=matrix,
        reads=read,
        writes=written,
    )


def assuming(cost: Cost, *assumptions: str | None) -> Cost:
    """The cost as an estimate, if there is any assumption."""
    notes = [note for note in assumptions if note]
    if not notes:
        return cost
    note = "; ".join(dict.fromkeys(filter(None, (cost.note, *notes))))
    return replace(cost, basis="estimated" if cost.basis == "exact" else cost.basis, note=note)


def at_most(cost: Cost, doubt: str | None) -> Cost:
    """The cost as an upper bound, if there is a doubt."""
    return replace(assuming(cost, doubt), basis="upper bound") if doubt else cost
