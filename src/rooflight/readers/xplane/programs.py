"""A compiled program's HLO, checked and turned into `core.hlo` values."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from rooflight.core import tensor
from rooflight.core.errors import RooflightError
from rooflight.core.frames import first_user_line
from rooflight.core.hlo import PRODUCTS, Computation, Contraction, Convolution, Instruction, Shape
from rooflight.core.tensor import DType, Tensor
from rooflight.readers.xplane.messages import parse

MAX_NESTING = 64
# The instructions that run others, which are launched by themselves.
CALLERS = frozenset({"while", "conditional", "call", "async-start"})
_MAX_ELEMENTS = 2**50
# By XLA's PrimitiveType.
_TYPES = {
    1: tensor.BOOL,
    2: tensor.INT8,
    3: tensor.INT16,
    4: tensor.INT32,
    5: tensor.INT64,
    6: tensor.UINT8,
    7: DType("uint16", 2),
    8: DType("uint32", 4),
    9: DType("uint64", 8),
    10: tensor.FP16,
    11: tensor.FP32,
    12: tensor.FP64,
    15: tensor.COMPLEX64,
    16: tensor.BF16,
    18: tensor.COMPLEX128,
    **dict.fromkeys((19, 20, 23, 24, 25, 28, 29, 33), tensor.FP8),
    **dict.fromkeys((21, 22), DType("int4", 1, block=2)),
    **dict.fromkeys((26, 27), DType("int2", 1, block=4)),
    **dict.fromkeys((30, 31), DType("int1", 1, block=8)),
    32: tensor.FP4,
    **dict.fromkeys((35, 36), DType("fp6", 3, block=4)),
}
# PrecisionConfig: the algorithms that make one pass in a narrower type, and full precision.
_ONE_PASS = {3: "fp16", 4: "fp16", 5: "bf16", 6: "bf16", 9: "tf32"}
_ALGORITHMS = {
    "ALG_UNSET": 0,
    "ALG_DOT_F16_F16_F16": 3,
    "ALG_DOT_F16_F16_F32": 4,
    "ALG_DOT_BF16_BF16_BF16": 5,
    "ALG_DOT_BF16_BF16_F32": 6,
    "ALG_DOT_TF32_TF32_F32": 9,
}
_HIGHEST = 2
_DOT_AXES = ("lhs_contracting", "rhs_contracting", "lhs_batch", "rhs_batch")
# A foreign function's settings are an MLIR dictionary: {heads = 16 : i64, causal = true}.
_ATTRIBUTE = re.compile(r"[{,] ?(\w{1,80}) = ([-+.\w]{1,80})")


@dataclass(frozen=True)
class Program:
    name: str
    entry: Computation

    def computations(self) -> Iterator[Computation]:
        """Those whose instructions are launched one by one: all but fusions and reducers."""
        seen, waiting = {self.entry}, [self.entry]
        while waiting:
            yield (computation := waiting.pop())
            for instruction in computation.instructions:
                if instruction.opcode in CALLERS:
                    waiting += [called for called in instruction.called if called not in seen]
                    seen.update(instruction.called)


def read_program(data: bytes, *, has_tf32: bool) -> Program:
    """`has_tf32` says that FP32 products run as TF32 unless they ask for more."""
    module = parse("Hlo", data).module
    try:
        return Program(module.name, _Converter(module, has_tf32).computation(module.entry, 0))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise RooflightError("its parts do not fit together") from error


class _Converter:
    def __init__(self, module: Any, has_tf32: bool) -> None:
        self._module, self._has_tf32 = module, has_tf32
        self._messages = {computation.id: computation for computation in module.computations}
        self._orders = {entry.key: entry.value.members for entry in module.schedule.orders}
        self._done: dict[int, Computation] = {}
        # How deep the calls inside each of those nest.
        self._heights: dict[int, int] = {}
        self._shape = cache(lambda data: _shape(parse("Shape", data)))
        self._source = cache(self._users_line)

    def computation(self, number: int, depth: int) -> Computation:
        if depth + self._heights.get(number, 0) > MAX_NESTING:
            raise RooflightError(f"its calls nest deeper than the limit of {MAX_NESTING}")
        if number in self._done:
            return self._done[number]
        message, places, converted = self._messages[number], dict[int, int](), list[Instruction]()
        for step in message.instructions:
            operands = tuple(places[operand] for operand in step.operands)
            inputs = tuple(converted[place].shape for place in operands)
            places[step.id] = len(converted)
            converted.append(self._instruction(step, operands, inputs, depth))
        order = [places.get(step, -1) for step in self._orders.get(number, ())]
        schedule = tuple(order) if sorted(order) == list(range(len(converted))) else ()
        self._done[number] = Computation(tuple(converted), places[message.root], schedule)
        inside = (self._heights[called] for step in message.instructions for called in step.called)
        self._heights[number] = 1 + max(inside, default=-1)
        return self._done[number]

    def _instruction(
        self, step: Any, operands: tuple[int, ...], inputs: tuple[Shape, ...], depth: int
    ) -> Instruction:
        if step.opcode == "fusion" and (len(step.called) != 1 or step.called[0] in self._done):
            raise RooflightError("a fusion has no body of its own")
        config = self._config(step) if step.target else {}
        contraction, convolution = _contraction(step, config), _convolution(step)
        group_size, devices = _groups(step)
        origin, window = step.origin, step.window.axes
        return Instruction(
            name=step.name,
            opcode=step.opcode,
            shape=self._shape(step.shape),
            operands=operands,
            inputs=inputs,
            called=tuple(self.computation(number, depth + 1) for number in step.called),
            index=step.parameter or step.tuple_index,
            target=step.target,
            config=config,
            contraction=contraction,
            convolution=convolution,
            window=tuple(step.fft_length) or tuple(axis.size for axis in window),
            base_dilation=tuple(axis.base_dilation for axis in window),
            precision=self._precision(step, config, inputs) if contraction or convolution else None,
            group_size=group_size,
            devices=devices,
            scope=origin.scope,
            source=self._source(origin.frame, origin.file, origin.line),
        )

    def _config(self, step: Any) -> dict[str, Any]:
        """A custom call's own settings, without XLA's wrapping."""
        payload = step.config_payload
        stored = self._module.payloads[payload.id] if payload.HasField("id") else payload.value
        text = (step.config or stored).decode(errors="replace")
        try:
            settings = json.loads(text)
        except (ValueError, RecursionError):
            return dict(_ATTRIBUTE.findall(text))
        for key, inner in settings.items() if isinstance(settings, dict) else ():
            if key.endswith("_backend_config") and isinstance(inner, dict):
                return inner | dict(_ATTRIBUTE.findall(str(inner.get("attributes", ""))))
        return {}

    def _precision(
        self, step: Any, config: dict[str, Any], inputs: tuple[Shape, ...]
    ) -> str | None:
        if not (inputs and isinstance(inputs[0], Tensor) and inputs[0].dtype == tensor.FP32):
            return None
        stated = config.get("precision_config", {})
        algorithm = step.precision.algorithm or _ALGORITHMS.get(
            stated.get("algorithm", "ALG_UNSET")
        )
        if algorithm != 0:
            return _ONE_PASS.get(algorithm or 0)
        exact = _HIGHEST in step.precision.operands or "HIGHEST" in stated.get(
            "operand_precision", ()
        )
        return "tf32" if self._has_tf32 and not exact else None

    def _users_line(self, frame: int, file: str, line: int) -> str | None:
        """The tables count from 1. Older releases name only the innermost file and line."""
        stacks, lines = self._module.stacks, list[str]()
        while 0 < frame <= len(stacks.frames) and len(lines) < MAX_NESTING:
            place = stacks.locations[stacks.frames[frame - 1].location - 1]
            function = stacks.functions[place.function - 1]
            lines.append(f"{stacks.files[place.file - 1]}({place.line}): {function}")
            frame = stacks.frames[frame - 1].parent
        return first_user_line(lines) or next(iter(lines), f"{file}({line})" if file else None)


def _shape(message: Any) -> Shape:
    if message.type not in _TYPES:
        return tuple(map(_shape, message.members))
    sizes, order = tuple(message.dimensions), list(message.layout.minor_to_major)
    if len(sizes) > MAX_NESTING or min(sizes, default=0) < 0 or math.prod(sizes) > _MAX_ELEMENTS:
        raise RooflightError("an array has a size that no device could hold")
    if sorted(order) != list(range(len(sizes))):
        return Tensor(sizes, _TYPES[message.type])
    strides, stride = [0] * len(sizes), 1
    for axis in order:
        strides[axis], stride = stride, stride * sizes[axis]
    return Tensor(sizes, _TYPES[message.type], tuple(strides))


def _contraction(step: Any, config: dict[str, Any]) -> Contraction | None:
    if stated := config.get("dot_dimension_numbers"):
        axes = (stated.get(f"{name}_dimensions", ()) for name in _DOT_AXES)
    elif step.opcode in PRODUCTS:
        numbers = step.ragged.dot if step.opcode == "ragged-dot" else step.dot
        axes = (getattr(numbers, name) for name in _DOT_AXES)
    else:
        return None
    return Contraction(*(tuple(map(int, some)) for some in axes))


def _convolution(step: Any) -> Convolution | None:
    if not step.HasField("convolution"):
        return None
    axes = step.convolution
    return Convolution(tuple(axes.input_spatial), axes.output_feature, tuple(axes.output_spatial))


def _groups(step: Any) -> tuple[int | None, int | None]:
    """The size of a collective's groups, and the devices in all of them. XLA has four spellings."""
    if step.pairs:
        return 2, 1 + max(max(pair.source, pair.target) for pair in step.pairs)
    if listed := step.groups or step.device_list.groups:
        return len(listed[0].members), sum(len(group.members) for group in listed)
    for iota in (step.iota_groups, step.device_list.iota_groups):
        if iota.size:
            return iota.size, iota.size * iota.count
    if sizes := [axis.size for axis in step.mesh_groups.mesh.axes[:MAX_NESTING]]:
        parts = step.mesh_groups.axes[:MAX_NESTING]
        return math.prod(part.part.size or sizes[part.axis] for part in parts), math.prod(sizes)
    return None, None
