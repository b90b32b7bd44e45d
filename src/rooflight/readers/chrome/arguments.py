"""From the profiler's four parallel input lists to typed arguments."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, overload

import msgspec

from rooflight.core import tensor
from rooflight.core.opcall import Argument, OpCall, TensorList, Unrecorded
from rooflight.core.tensor import DType, Tensor

_MAX_RANK = 64
_LENIENT = json.JSONDecoder(strict=False)
_FLOAT8 = re.compile(r"float8_e\dm\d[fnuz]{0,4}")
_SPELLINGS = {
    tensor.FP64: ("double", "float64"),
    tensor.FP32: ("float", "float32"),
    tensor.FP16: ("half", "float16", "__half"),
    tensor.BF16: ("bfloat16",),
    tensor.INT64: ("long", "long int", "long long", "long long int", "__int64", "int64", "int64_t"),
    tensor.INT32: ("int", "int32", "qint32"),
    tensor.INT16: ("short", "short int", "int16"),
    tensor.INT8: ("signed char", "char", "int8", "qint8"),
    tensor.UINT8: ("unsigned char", "byte", "uint8", "quint8", "bits8", "quint4x2"),
    tensor.BOOL: ("bool",),
    tensor.COMPLEX32: ("complex<half>", "complexhalf", "complex32"),
    tensor.COMPLEX64: ("complex<float>", "complexfloat", "complex64"),
    tensor.COMPLEX128: ("complex<double>", "complexdouble", "complex128"),
    DType("uint16", 2): ("unsigned short", "short unsigned int", "uint16", "bits16"),
    DType("uint32", 4): ("unsigned int", "uint32"),
    DType("uint64", 8): ("unsigned long", "long unsigned int", "unsigned long long", "uint64"),
    # One element of this type is a byte that packs two values.
    DType("fp4x2", 1): ("float4_e2m1fn_x2",),
}
# Releases of 2021 name a plain value by its kind, where later ones write "Scalar".
_PLAIN_VALUES = ("Int", "Double", "Bool")
_DTYPES = {spelling: dtype for dtype, spellings in _SPELLINGS.items() for spelling in spellings}


@lru_cache(maxsize=256)
def parse_dtype(spelling: str) -> DType | None:
    """A PyTorch type from its C++ or its scalar-type name, such as `c10::Half` or `Half`."""
    name = spelling.lower().replace("c10::", "").replace("torch.", "").replace("struct ", "")
    return tensor.FP8 if name.startswith("float8") else _DTYPES.get(name)


def _float8_types(types: Any) -> dict[int, str]:
    """By position, PyTorch's names of the 8-bit types, which all cost the same as `FP8`."""
    spellings = enumerate(types if isinstance(types, list) else ())
    found = ((at, _FLOAT8.search(str(spelling).lower())) for at, spelling in spellings)
    return {at: name[0] for at, name in found if name}


def _sizes(values: Any) -> tuple[int, ...] | None:
    if not isinstance(values, list) or len(values) > _MAX_RANK:
        return None
    if set(map(type, values)) - {int}:
        try:
            # Other tools rewrite 5 as 5.0 or "5".
            values = msgspec.convert(values, list[int], strict=False)
        except msgspec.ValidationError:
            return None
    return tuple(values) if max(map(abs, values), default=0) < 2**63 else None


def _concrete(text: Any) -> Argument:
    if not isinstance(text, str) or not text:
        return Unrecorded.VALUE
    if text.startswith("["):
        return tuple(_concrete(item.strip()) for item in text.strip("[]").split(",") if item)
    if text in ("True", "False"):
        return text == "True"
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text


def _tensor_list(dims: Any, strides: Any) -> Argument:
    shapes = [_sizes(shape) for shape in dims] if isinstance(dims, list) else []
    steps = [_sizes(step) for step in strides] if isinstance(strides, list) else []
    known_shapes = tuple(shape for shape in shapes if shape is not None)
    known_steps = tuple(step for step in steps if step is not None)
    if len(known_shapes) != len(shapes):
        return Unrecorded.VALUE
    matching = list(map(len, known_steps)) == list(map(len, known_shapes))
    return TensorList(known_shapes, known_steps if matching else None)


def _argument(dims: Any, spelling: Any, strides: Any, value: Any) -> Argument:
    if not spelling:
        return _concrete(value) if value else None
    if spelling == "TensorList":
        return _tensor_list(dims, strides)
    if spelling in _PLAIN_VALUES and not dims:
        return _concrete(value)
    dtype, shape = parse_dtype(str(spelling)), _sizes(dims)
    if dtype is None or shape is None or min(shape, default=0) < 0:
        return _concrete(value)
    steps = _sizes(strides)
    return Tensor(shape, dtype, steps if steps and len(steps) == len(shape) else None)


def parse_arguments(
    dims: Any, types: Any, strides: Any, values: Any
) -> tuple[Argument, ...] | None:
    if not isinstance(dims, list) or not isinstance(types, list):
        return None
    # Old files give shorter lists, or none, of strides and values.
    padded = [
        (column if isinstance(column, list) else []) + [None] * len(types)
        for column in (dims, strides, values)
    ]
    return tuple(map(_argument, padded[0], types, padded[1], padded[2]))


class Signatures(Sequence[OpCall]):
    """Op calls, parsed when first asked for: most belong to views and are never needed."""

    def __init__(self, raw: list[tuple[str, bytes]]) -> None:
        self._raw = raw
        self._parsed: dict[int, OpCall] = {}

    def __len__(self) -> int:
        return len(self._raw)

    @overload
    def __getitem__(self, index: int) -> OpCall: ...
    @overload
    def __getitem__(self, index: slice) -> list[OpCall]: ...
    def __getitem__(self, index: int | slice) -> OpCall | list[OpCall]:
        if isinstance(index, slice):
            return [self[one] for one in range(*index.indices(len(self)))]
        if index not in self._parsed:
            name, text = self._raw[index]
            try:
                dims, types, strides, values, *extra = _LENIENT.decode(
                    f"[{text.decode(errors='replace')}]"
                )
            except (ValueError, RecursionError):
                return OpCall(name)
            attrs = extra[0] if extra else {}
            if attrs and (dtype := parse_dtype(str(attrs.get("dtype")))):
                attrs["dtype"] = dtype
            if b"loat8" in text and (float8_types := _float8_types(types)):
                attrs["float8_types"] = float8_types
            self._parsed[index] = OpCall(name, parse_arguments(dims, types, strides, values), attrs)
        return self._parsed[index]
