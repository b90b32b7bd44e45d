"""What the script and the tuners' inputs share."""

from rooflight.core.opcall import OpCall
from rooflight.core.tensor import FP8, DType

_TORCH_NAMES = {
    **{f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "fp4x2": "float4_e2m1fn_x2",
    # A kernel that only moves elements is named by their size.
    "1 bytes": "uint8",
    "2 bytes": "bfloat16",
    "4 bytes": "float32",
    "8 bytes": "int64",
    "16 bytes": "complex128",
}


class CannotReproduceError(Exception):
    """Raised, with the reason, for an op call that a format cannot express."""


def torch_type(dtype: DType, call: OpCall, position: int | None, arch: str | None) -> str:
    """PyTorch's name for an argument's type. An unknown 8-bit type is the GPU's usual one."""
    if dtype != FP8:
        return _TORCH_NAMES.get(dtype.name, dtype.name)
    usual = "float8_e4m3fnuz" if arch == "gfx942" else "float8_e4m3fn"
    return str(call.attrs.get("float8_types", {}).get(position, usual))
