"""Which buffer each instruction of a program reads and writes.

Tuples and bitcasts only pass buffers on. A loop's state is one buffer before, inside and after the
loop, so that the latest writer of a buffer is always the one that a reader sees.
"""

import re
from typing import Any, NamedTuple

from rooflight.core.hlo import Computation, Instruction, Shape, leaves
from rooflight.core.tensor import Tensor
from rooflight.core.topology import OperandKind
from rooflight.readers.xplane.programs import CALLERS, Program

_PASSES_ON = frozenset({"bitcast", "opt-barrier", "add-dependency", "domain", "async-update"})
# Which member of their result is their operands.
_RETURNS_OPERANDS = {"all-gather-start": 0, "collective-permute-start": 0, "copy-start": 1}
# JAX names a parameter for its place in the arguments, such as state.params['Dense_0']['kernel'].
_WEIGHT = re.compile(r"(?<![a-z])(param(eter)?s?|weights?|kernel|embedding)(?![a-z])")
_OPTIMIZER_STATE = re.compile(r"\b(opt\w*|mu|nu|trace|momentum)\b")


class Access(NamedTuple):
    buffer: int
    tensor: Tensor


class Argument(NamedTuple):
    name: str | None
    kind: OperandKind


class Buffers:
    def __init__(self, program: Program) -> None:
        self._leader: list[int] = []
        # Buffer numbers, nested like each instruction's shape.
        self._values: dict[Computation, list[Any]] = {}
        self._unwritten: list[tuple[Any, Argument]] = []
        self._entry = program.entry
        self._place = {
            step.name: (computation, place)
            for computation in program.computations()
            for place, step in enumerate(computation.instructions)
        }
        result = self._walk(program.entry)[program.entry.root]
        self.results = {self._find(buffer) for buffer in leaves(result)}
        # The buffers that come from outside the program, or that are its constants.
        self.given = {
            self._find(buffer): argument
            for value, argument in reversed(self._unwritten)
            for buffer in leaves(value)
        }

    def reads(self, name: str) -> list[Access]:
        computation, place = self._place[name]
        step, values = computation.instructions[place], self._values[computation]
        return self._accesses(tuple(values[operand] for operand in step.operands), step.inputs)

    def writes(self, name: str) -> list[Access]:
        computation, place = self._place[name]
        step, read = computation.instructions[place], {a.buffer for a in self.reads(name)}
        written = self._accesses(self._values[computation][place], step.shape)
        if step.opcode.endswith("-start"):  # it also returns its operands
            return [access for access in written if access.buffer not in read] or written
        return written

    def _accesses(self, value: Any, shape: Shape) -> list[Access]:
        pairs = zip(leaves(value), leaves(shape), strict=False)
        return [Access(self._find(buffer), tensor) for buffer, tensor in pairs if tensor.numel]

    def _walk(self, computation: Computation) -> list[Any]:
        if computation not in self._values:
            values = self._values[computation] = []
            for step in computation.instructions:
                value = self._value(step, [values[operand] for operand in step.operands])
                # In a damaged file, tuples of tuples could otherwise double at every step.
                value = value if _fits(value, step.shape) else self._new(step.shape)
                values.append(value)
                if step.opcode == "constant":
                    self._unwritten.append((value, Argument(None, OperandKind.INPUT)))
                elif step.opcode == "parameter" and computation is self._entry:
                    self._unwritten.append((value, _argument(step)))
        return self._values[computation]

    def _value(self, step: Instruction, operands: list[Any]) -> Any:
        if step.opcode == "tuple":
            return tuple(operands)
        if step.opcode == "get-tuple-element":
            return operands[0][step.index]
        if step.opcode in _PASSES_ON:
            return operands[0]
        if step.opcode.endswith("-done"):
            return _finished(step, operands[0])
        value = self._new(step.shape)
        if step.opcode in CALLERS:
            self._enter(step, operands, value)
        elif step.opcode in _RETURNS_OPERANDS:
            self._join(value[_RETURNS_OPERANDS[step.opcode]], tuple(operands))
        return value

    def _enter(self, step: Instruction, operands: list[Any], value: Any) -> None:
        for number, called in enumerate(step.called):
            inner = self._walk(called)
            given = [operands[number + 1]] if step.opcode == "conditional" else operands
            for parameter, own in zip(called.instructions, inner, strict=True):
                if parameter.opcode == "parameter":
                    self._join(own, given[parameter.index])
            if step.opcode == "async-start":
                self._join(value[0], tuple(operands))
                self._join(value[1], inner[called.root])
            elif step.opcode != "while" or number == 0:  # a loop's second is its condition
                self._join(value, inner[called.root])
        if step.opcode == "while":
            self._join(value, operands[0])

    def _new(self, shape: Shape) -> Any:
        if isinstance(shape, tuple):
            return tuple(map(self._new, shape))
        self._leader.append(len(self._leader))
        return self._leader[-1]

    def _join(self, first: Any, second: Any) -> None:
        for left, right in zip(leaves(first), leaves(second), strict=False):
            self._leader[self._find(left)] = self._find(right)

    def _find(self, buffer: int) -> int:
        leader = self._leader
        while leader[buffer] != buffer:
            leader[buffer] = buffer = leader[leader[buffer]]
        return buffer


def _fits(value: Any, shape: Shape) -> bool:
    if not isinstance(shape, tuple):
        return not isinstance(value, tuple)
    return isinstance(value, tuple) and len(value) == len(shape) and all(map(_fits, value, shape))


def _finished(done: Instruction, started: Any) -> Any:
    """Most starts return (operands, results, ...), but a copy and a receive the result first."""
    if done.shape == done.inputs[0] or not isinstance(started, tuple):
        return started
    return started[0 if done.opcode in ("copy-done", "recv-done") else 1]


def _argument(parameter: Instruction) -> Argument:
    name = ".".join(re.findall(r"\w+", parameter.scope[:200]))
    is_weight = _WEIGHT.search(name) and not _OPTIMIZER_STATE.search(name)
    return Argument(name or None, OperandKind.WEIGHT if is_weight else OperandKind.INPUT)
