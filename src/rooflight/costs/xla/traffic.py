"""The bytes that an instruction moves, and how much of each instruction in a fusion is needed."""

from dataclasses import replace

from rooflight.core.hlo import PRODUCTS, VIEWS, Computation, Instruction, leaves
from rooflight.core.tensor import Tensor

# These need all of their operands, whatever part of the result is asked for.
_NEED_ALL = PRODUCTS | {"convolution", "sort", "custom-call"}
_SAMPLE = frozenset({"slice", "dynamic-slice", "gather"})
_UPDATES = frozenset({"dynamic-update-slice", "scatter"})


def elements(shape: object) -> int:
    return sum(tensor.numel for tensor in leaves(shape))


def moved_bytes(instruction: Instruction) -> tuple[list[int], list[int]]:
    """What it reads of each operand, and writes of each result."""
    body = body_of(instruction)
    needed, updates = needed_elements(body), _updates_in_place(body)
    reads = [
        tensor.dtype.nbytes(min(tensor.numel, count))
        for inner, count in zip(body.instructions, needed, strict=True)
        if inner.opcode == "parameter"
        for tensor in leaves(inner.shape)
    ]
    writes = [
        tensor.dtype.nbytes(min(tensor.numel, updates.get(place, tensor.numel)))
        for place in _results(body)
        for tensor in leaves(body.instructions[place].shape)
    ]
    return reads, writes


def body_of(instruction: Instruction) -> Computation:
    """A fusion's instructions. Any other is taken for a fusion of one."""
    if instruction.opcode == "fusion":
        return instruction.called[0]
    # An operand that is passed twice is read once.
    shapes = dict(zip(instruction.operands, instruction.inputs, strict=True))
    places = {operand: place for place, operand in enumerate(shapes)}
    parameters = (Instruction("", "parameter", shape) for shape in shapes.values())
    alone = replace(instruction, operands=tuple(map(places.__getitem__, instruction.operands)))
    return Computation((*parameters, alone), len(shapes))


def needed_elements(body: Computation) -> list[int]:
    """For each instruction, the elements that the results depend on: a slice needs only some."""
    instructions, updates = body.instructions, _updates_in_place(body)
    needed = [0] * len(instructions)
    for place in _results(body):
        needed[place] = updates.get(place, elements(instructions[place].shape))
    for place in reversed(range(len(instructions))):
        user = instructions[place]
        needed[place] = min(needed[place], elements(user.shape))
        if needed[place]:
            wanted = _wanted_of_operands(user, needed[place], in_place=place in updates)
            for operand, count in zip(user.operands, wanted, strict=True):
                needed[operand] += count
    return needed


def _wanted_of_operands(user: Instruction, needed: int, *, in_place: bool) -> list[int]:
    whole = [elements(shape) for shape in user.inputs]
    if user.opcode == "fusion":
        body = user.called[0]
        inner = zip(body.instructions, needed_elements(body), strict=True)
        of_parameter = {step.index: count for step, count in inner if step.opcode == "parameter"}
        return [of_parameter.get(number, 0) for number in range(len(whole))]
    if user.opcode in _UPDATES and in_place:
        # An update replaces its part of the buffer; a scatter combines with it.
        return [needed if user.opcode == "scatter" else 0, *whole[1:]]
    if user.opcode in _SAMPLE:
        return [needed, *whole[1:]]
    if user.opcode in _NEED_ALL or needed == elements(user.shape):
        return whole
    if user.opcode in ("reduce", "reduce-window"):
        return [-(-count * needed // elements(user.shape)) for count in whole]
    return [min(count, needed) for count in whole]


def _results(body: Computation) -> tuple[int, ...]:
    root = body.instructions[body.root]
    return root.operands if root.opcode == "tuple" else (body.root,)


def _updates_in_place(body: Computation) -> dict[int, int]:
    """The places that only change a part of a buffer, each with the elements that it writes."""
    found: dict[int, int] = {}
    for result in _results(body):
        way = _through_views(body, result)
        update = body.instructions[way[-1]]
        if update.opcode not in _UPDATES or not isinstance(update.shape, Tensor):
            continue
        buffer = body.instructions[_through_views(body, update.operands[0])[-1]]
        if buffer.opcode == "parameter":
            written = elements(update.inputs[2 if update.opcode == "scatter" else 1])
            found |= dict.fromkeys(way, written)
    return found


def _through_views(body: Computation, place: int) -> list[int]:
    way = [place]
    while (step := body.instructions[way[-1]]).opcode in VIEWS and len(step.operands) == 1:
        way.append(step.operands[0])
    return way
