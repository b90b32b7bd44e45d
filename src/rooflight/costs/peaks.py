"""Which of a device's peak rates a cost runs on."""

import re
from functools import lru_cache

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.device import Device
from rooflight.core.ops import Attention

# cuBLAS and cuDNN say tf32, or name the 16x8x8 tensor-core step; AMD says xf32, or type MX.
_TF32_KERNEL = re.compile(
    r"tf32|xf32|s1688(gemm|fprop|dgrad|wgrad)|_S_MX_|nvjet_(sm\d+_)?sss|fmha_cutlass._f32_\w+_sm[89]"
)
# A type that the matrix units lack is widened to the first of these that they have.
_WIDENED = {
    "fp4": ("fp6", "fp8", "bf16", "fp16"),
    "fp6": ("fp8", "bf16", "fp16"),
    "fp8": ("bf16", "fp16"),
}


@lru_cache(maxsize=4096)
def _is_tf32(kernel: str) -> bool:
    return bool(_TF32_KERNEL.search(kernel))


def wanted_rate(cost: Cost, kernels: tuple[str, ...] = ()) -> str:
    """The units and the type of the arithmetic, such as `matrix_bf16`."""
    precision = cost.precision or "fp32"
    if cost.matrix and precision == "fp32" and any(map(_is_tf32, kernels)):
        precision = "tf32"
    return f"{'matrix' if cost.matrix else 'vector'}_{precision}"


def passes_of(cost: Cost, peak: str | None) -> int:
    """FP32 attention keeps its accuracy on TF32 units by doing each product three times."""
    return 3 if peak == "matrix_tf32" and isinstance(cost.shape, Attention) else 1


def peak_for(wanted: str, device: Device) -> str | None:
    """The key of `peak_tflops` that such arithmetic runs on, if the device has one."""
    unit, _, precision = wanted.partition("_")
    if unit == "vector" or device.vendor == "cpu":
        keys = [wanted, f"{unit}_fp32", "vector_fp32"]
    else:
        keys = [f"matrix_{name}" for name in (precision, *_WIDENED.get(precision, ()))]
        # Without matrix units for the type, the product runs on the vector units.
        if precision in ("fp32", "fp64"):
            keys.append(f"vector_{precision}")
    return next((key for key in keys if key in device.peak_tflops), None)


def peak_key(cost: Cost, device: Device, kernels: tuple[str, ...] = ()) -> str | None:
    wanted = wanted_rate(cost, kernels)
    found = peak_for(wanted, device)
    if found is None and cost.matrix:
        raise UnknownCostError(f"the device file has no {wanted} rate")
    return found
