"""Which input of a `tensor.concat` holds an element."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from rooflight.fold.mlir.literals import TensorType
from rooflight.fold.mlir.runs import Index


@dataclass(frozen=True, slots=True)
class Pieces:
    axis: int
    rank: int
    inputs: int
    # The start and end along the axis, and the operand's position, of each input whose place the
    # types fix. In order.
    placed: list[tuple[int, float, int]]

    def locate(self, index: Index) -> tuple[int, Index] | str:
        """The operand's position and the index in it, or the reason for keeping the read."""
        along = index[self.axis]
        if after := bisect_right(self.placed, along, key=lambda piece: piece[0]):
            start, end, position = self.placed[after - 1]
            if along < end:
                return position, (*index[: self.axis], along - start, *index[self.axis + 1 :])
        is_all_placed = len(self.placed) == self.inputs
        return "out-of-range" if is_all_placed or along < 0 else "dynamic-shape"


def pieces_of(axis: int | None, types: Sequence[TensorType | None]) -> Pieces | None:
    """From the types of the inputs and of the result. None if they make no concat."""
    known = [tensor for tensor in types if tensor is not None]
    ranks = {len(tensor.dims) for tensor in known}
    if axis is None or len(known) != len(types) or len(ranks) != 1 or axis >= min(ranks):
        return None
    *sizes, total = (tensor.dims[axis] for tensor in known)
    starts: list[int | None] = [0]
    for size in sizes:
        starts.append(None if starts[-1] is None or size is None else starts[-1] + size)
    if starts[-1] is None:
        # Inputs behind one of run-time size are placed from the end, if that is static.
        starts[-1] = total
        for position in reversed(range(len(sizes))):
            end, size = starts[position + 1], sizes[position]
            if starts[position] is None and end is not None and size is not None:
                starts[position] = end - size
    placed: list[tuple[int, float, int]] = []
    for position, start in enumerate(starts[:-1]):
        end = starts[position + 1]
        if start is not None and (end is not None or position == len(sizes) - 1):
            placed.append((start, inf if end is None else end, position))
    return Pieces(axis, min(ranks), len(sizes), placed)
