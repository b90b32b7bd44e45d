"""Follow one element back through the ops that built its tensor."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

from rooflight.fold.mlir import syntax
from rooflight.fold.mlir.concat import Pieces, pieces_of
from rooflight.fold.mlir.ir import Program, Value
from rooflight.fold.mlir.literals import MAX_WIDTH, Dims, TensorType, integer_width
from rooflight.fold.mlir.ops import OpReader
from rooflight.fold.mlir.runs import Box, Index, Runs, contains

# Shorter walks are quicker without the index.
_LONG_WALK = 12


class Forward(NamedTuple):
    """The element is an existing value."""

    value: Value
    spelling: str


# A constant, an existing value, or the reason for keeping the read.
Answer = int | Forward | str
_Step = tuple[Value, Index] | str


class Resolver:
    def __init__(self, program: Program, *, aggressive: bool) -> None:
        self.program = program
        self.aggressive = aggressive
        self.ops = OpReader(program.code)
        self._boxes: dict[Value, Box] = {}
        self._pieces: dict[Value, Pieces | None] = {}
        self._answers: dict[tuple[Value, Index], int | Forward] = {}

    def resolve(self, read: Value) -> tuple[Answer, str | None]:
        """What a `tensor.extract` or `hip.readback_scalar` gives, and its element type."""
        if read.syntax is None or not read.operands:
            return "unreadable", None
        if read.op == syntax.EXTRACT:
            tensor_type = self.ops.types(read)[0]
            tensor, indices = read.operands[0], self._constants(read.operands[1:])
        else:
            tensor_type = self._readback_type(read)
            tensor = read.operands[-1]
            indices = (0,) * len(tensor_type.dims) if tensor_type else ()
        if tensor_type is None:
            return "unreadable", None
        element = tensor_type.element
        if integer_width(element) is None:
            return "float", element
        if indices is None:
            return "dynamic-index", element
        if len(indices) != len(tensor_type.dims):
            return "unreadable", element
        answer = self._answers.get((tensor, indices))
        if answer is not None:
            return answer, element
        found = self._walk(tensor, indices, element)
        if not isinstance(found, str):
            self._answers[tensor, indices] = found
        return found, element

    def _readback_type(self, read: Value) -> TensorType | None:
        """The one-element tensor that is read, if the result is that element unconverted."""
        assert read.syntax is not None
        found = next(filter(None, self.ops.types(read)), None)
        if found is None or found.shape is None or prod(found.shape) != 1:
            return None
        result = read.syntax["types"].rpartition("->")[2].strip("() \t\r\n")
        return found if result == found.element else None

    def _constants(self, values: Sequence[Value]) -> Index | None:
        numbers = []
        for value in values:
            number = value.constant
            if number is None and (number := self.ops.scalar(value.final())) is None:
                return None
            numbers.append(number)
        return tuple(numbers)

    def _walk(self, tensor: Value, index: Index, element: str) -> Answer:
        steps = 0
        passed_early: set[Value] = set()
        while True:
            if tensor.early:  # the only way into a circle
                if tensor in passed_early:
                    return "unreadable"
                passed_early.add(tensor)
            if tensor.op == syntax.INSERT_SLICE:
                steps += 1
                if steps > _LONG_WALK:
                    tensor = self._runs.skip(tensor, index)
                step = self._through_insert(tensor, index)
            elif self.aggressive and tensor.op == syntax.CONCAT:
                step = self._through_concat(tensor, index)
            elif self.aggressive and tensor.op in _VIEWS:
                step = self._through_view(tensor, index)
            else:
                return self._element(tensor, index, element)
            if isinstance(step, str):
                return step
            tensor, index = step

    @cached_property
    def _runs(self) -> Runs:
        def box_of(insert: Value) -> Box | None:
            box = self._box(insert)
            return None if isinstance(box, str) else box

        return Runs(self.program.ops, box_of)

    def _through_insert(self, insert: Value, index: Index) -> _Step:
        box = self._boxes.get(insert) or self._box(insert)
        if isinstance(box, str):
            return box
        if len(box[0]) != len(index):
            return "unreadable"
        if contains(box, index):
            return insert.operands[0], tuple(map(int.__sub__, index, box[0]))
        return insert.operands[1], index

    def _box(self, insert: Value) -> Box | str:
        types = self.ops.types(insert)
        source, destination = types[0], types[-1]
        bounds = self.ops.bounds(insert)
        if source is None or destination is None or bounds is None or len(insert.operands) < 2:
            return "unreadable"
        if len(source.dims) != len(destination.dims):
            return "rank-reducing"
        if self.aggressive:
            bounds = self._fill_in(bounds, insert.operands[2:])
        offsets, sizes = _static(bounds[0]), _static(bounds[1])
        if offsets is None or sizes is None:
            return "dynamic-slice"
        if bounds[2].count(1) != len(bounds[2]):
            return "strided"
        box = self._boxes[insert] = offsets, sizes
        return box

    def _fill_in(
        self, bounds: tuple[Dims, Dims, Dims], operands: Sequence[Value]
    ) -> tuple[Dims, Dims, Dims]:
        """Put in the bounds that are SSA constants. Both forms list them in this order."""
        numbers = (self.ops.scalar(operand.final()) for operand in operands)
        offsets, sizes, strides = (
            tuple(next(numbers, None) if bound is None else bound for bound in one)
            for one in bounds
        )
        return offsets, sizes, strides

    def _through_concat(self, concat: Value, index: Index) -> _Step:
        if concat not in self._pieces:
            self._pieces[concat] = pieces_of(self.ops.axis(concat), self.ops.types(concat))
        pieces = self._pieces[concat]
        if pieces is None or pieces.inputs != len(concat.operands) or pieces.rank != len(index):
            return "unreadable"
        found = pieces.locate(index)
        return found if isinstance(found, str) else (concat.operands[found[0]], found[1])

    def _through_view(self, view: Value, index: Index) -> _Step:
        types = self.ops.types(view)
        source, result = types[0], types[-1]
        if source is None or result is None or not view.operands:
            return "dynamic-shape"
        if len(index) != len(result.dims):
            return "unreadable"
        if view.op == "tensor.cast":
            return view.operands[0], index
        if view.op == "tensor.extract_slice":
            return self._through_slice(view, index, result)
        moved = _reshaped(index, result.shape, source.shape)
        return moved if isinstance(moved, str) else (view.operands[0], moved)

    def _through_slice(self, view: Value, index: Index, result: TensorType) -> _Step:
        bounds = self.ops.bounds(view)
        if bounds is None:
            return "unreadable"
        offsets, sizes, strides = map(_static, self._fill_in(bounds, view.operands[1:]))
        if offsets is None or sizes is None or strides is None:
            return "dynamic-slice"
        # Dropping axes of size 1 is a reshape of the slice.
        inside = _reshaped(index, sizes if len(sizes) == len(index) else result.shape, sizes)
        if isinstance(inside, str):
            return inside
        moved = zip(offsets, inside, strides, strict=True)
        return view.operands[0], tuple(offset + at * stride for offset, at, stride in moved)

    def _element(self, tensor: Value, index: Index, element: str) -> Answer:
        if tensor.op == "tensor.empty":
            return "unwritten"
        is_splat = self.aggressive and tensor.op == "tensor.splat"
        if not (is_splat or tensor.op == "tensor.from_elements" or tensor.op in syntax.CONSTANTS):
            return "other-producer"
        tensor_type = self.ops.types(tensor)[-1]
        if tensor_type is None or tensor_type.element != element:
            return "unreadable"
        shape = tensor_type.shape
        if shape is None:
            return "dynamic-shape"
        position = _position(index, shape)
        if position is None:
            return "out-of-range"
        if tensor.op in syntax.CONSTANTS:
            return self._constant_element(tensor, shape, position, element)
        if len(tensor.operands) != (1 if is_splat else prod(shape)):
            return "unreadable"
        position = 0 if is_splat else position
        return Forward(tensor.operands[position], self.ops.spelling(tensor, position))

    def _constant_element(self, op: Value, shape: Index, position: int, element: str) -> Answer:
        width = integer_width(element) or 0
        dense = self.ops.dense(op, shape, width)
        if dense is None:
            return "no-inline-value"
        if element[0] in "su":
            return "not-signless"
        number = dense.at(position) if width <= MAX_WIDTH else None
        return "unreadable" if number is None else number


_VIEWS = syntax.RESHAPES | {"tensor.cast", "tensor.extract_slice"}


def _static(dims: Dims) -> Index | None:
    return None if None in dims else dims  # type: ignore[return-value]


def _position(index: Index, shape: Index) -> int | None:
    """The row-major position of an index, if it is in range."""
    if len(index) != len(shape):
        return None
    position = 0
    for at, size in zip(index, shape, strict=True):
        if not 0 <= at < size:
            return None
        position = position * size + at
    return position


def _reshaped(index: Index, shape: Index | None, other: Index | None) -> Index | str:
    """The index in `other` of the element that has `index` in `shape`."""
    if shape is None or other is None:
        return "dynamic-shape"
    position = _position(index, shape)
    if position is None or prod(shape) != prod(other):
        return "out-of-range"
    moved = []
    for size in reversed(other):
        position, at = divmod(position, size)
        moved.append(at)
    return tuple(reversed(moved))
