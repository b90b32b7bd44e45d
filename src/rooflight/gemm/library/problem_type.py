"""The `ProblemType` of a logic file: comparing two, and naming one."""

from collections.abc import Mapping
from typing import Any

from rooflight.gemm.library.parameters import names
from rooflight.gemm.policy import quoted

_TYPE_LETTERS = {
    0: "S",
    1: "D",
    2: "C",
    3: "Z",
    4: "H",
    6: "I",
    7: "B",
    8: "I8",
    10: "X",
    11: "F8N",
    12: "B8N",
    13: "F8B8N",
    14: "B8F8N",
    15: "F8",
    16: "B8",
    17: "F8B8",
    18: "B8F8",
    21: "F4",
    24: "I4",
}
_OFF_BY_DEFAULT = names(
    """Activation{,NoGuard} AllowNoFreeDims Batched ComplexConjugate{A,B} Gradient GroupedGemm
    HighPrecisionAccumulate MXBlock{A,B} MetadataLayout MirrorDims{A,B,Metadata} OutputAmaxD
    SetConstStride{A,B,Bias} SilentHighPrecisionAccumulate Sparse StochasticRounding
    SwizzleTensor{A,B} TileAwareSelection TransposeA
    Use{Bias,E,GateResidual,InitialStridesAB,InitialStridesCD,ScaleAB,ScaleAlphaVec,ScaleCD}"""
)
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(_OFF_BY_DEFAULT, False),
    **dict.fromkeys(names("StridedBatched SupportUserArgs TransposeB UseBeta"), True),
    "BiasSrc": "D",
    "DataType": 0,
    "F32XdlMathOp": 0,
    "OperationType": "GEMM",
}
# A type that is not given is that of another key.
_TYPE_FOLLOWS = {
    "DataTypeA": "DataType",
    "DataTypeB": "DataType",
    "DestDataType": "DataType",
    "DataTypeE": "DestDataType",
    "ComputeDataType": "DestDataType",
    "DataTypeAmaxD": "ComputeDataType",
}
NUMERIC_KEYS = {*_DEFAULTS, *_TYPE_FOLLOWS} - {"BiasSrc", "OperationType"}


def _defaulted(problem: Mapping[Any, Any]) -> dict[Any, Any]:
    keys = {**_DEFAULTS, **problem}
    for key, leader in _TYPE_FOLLOWS.items():
        keys.setdefault(key, keys[leader])
    keys.pop("AssignedDerivedParameters", None)
    return keys


def _letter(code: Any) -> str:
    if isinstance(code, int):
        return _TYPE_LETTERS.get(code, f"T{code}")
    return "".join(filter(str.isalnum, str(code))).upper()


def _comparable(key: Any, value: Any) -> Any:
    """Types are written as codes or letters, and "off" as false, 0, '' or []."""
    return _letter(value) if key == "DataType" or key in _TYPE_FOLLOWS else value or False


def differences(base: Mapping[Any, Any], other: Mapping[Any, Any]) -> list[str]:
    """Where two problems differ once defaulted. Derived keys that only one has do not count."""
    left, right = _defaulted(base), _defaulted(other)
    return [
        f"{key} ({quoted(value)} against {quoted(right[key])})"
        for key, value in sorted(left.items(), key=lambda item: str(item[0]))
        if key in right and _comparable(key, value) != _comparable(key, right[key])
    ]


def prefix_of(problem: Mapping[Any, Any]) -> str:
    """The start of a kernel name, for files whose own names do not show it."""
    keys = _defaulted(problem)
    types = [_letter(keys[key]) for key in ("DataType", "DestDataType", "ComputeDataType")]
    flags = "B" * bool(keys["UseBeta"]) + "H" * bool(keys["HighPrecisionAccumulate"])
    parts = [
        "Cijk",
        "Alik" if keys["TransposeA"] else "Ailk",
        "Bjlk" if keys["TransposeB"] else "Bljk",
        types[0] if len(set(types)) == 1 else "".join(types),
        flags,
    ]
    return "_".join(filter(None, parts))


def stated(problem: Mapping[Any, Any], key: str) -> Any:
    """A key's value once defaulted: a type as its letters, and False for any "off"."""
    return _comparable(key, _defaulted(problem).get(key))
