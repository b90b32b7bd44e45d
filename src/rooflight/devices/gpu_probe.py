"""The GPU measurements, through torch on CUDA or ROCm."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rooflight.core.device import Device, DeviceHint
from rooflight.core.errors import RooflightError
from rooflight.core.text import format_bytes
from rooflight.devices import names
from rooflight.devices.catalog import with_board_figures
from rooflight.devices.detection import detect_device
from rooflight.devices.timing import Work, best_seconds, rounded

MATMUL_SIZES = (2048, 4096, 8192)
# Eight times the largest last-level cache among the bundled devices.
STREAM_BYTES = 2**31
HOST_COPY_BYTES = 2**28
# A batch of launches this long hides the cost of launching and of the wait at its end.
BATCH_SECONDS = 0.02
_SLOW_CALL_SECONDS = 0.05
# With TF32 allowed, a part that lacks it runs at its FP32 rate.
_TF32_LEAST_GAIN = 1.3
_FLOAT_TYPES = {
    "fp64": "float64",
    "fp32": "float32",
    "tf32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
}


@dataclass(frozen=True)
class _Bench:
    torch: Any
    gpu: Any
    budget: float

    def seconds(self, work: Work) -> float:
        """The best time of one call, from batches that end with a wait for the GPU."""

        def batch(calls: int) -> None:
            for _ in range(calls):
                work()
            self.torch.cuda.synchronize(self.gpu)

        once = best_seconds({"once": partial(batch, 1)}, 0)["once"]
        calls = max(1, int(BATCH_SECONDS / once))
        return best_seconds({"batch": partial(batch, calls)}, self.budget)["batch"] / calls

    def matmul(self, precision: str, size: int) -> Work:
        torch = self.torch
        # Random values: zeros draw less power, and so run at a clock that real work never sees.
        a, b = torch.randn(2, size, size, device=self.gpu)
        if precision == "int8":
            a, b = (a * 20).to(torch.int8), (b * 20).to(torch.int8)
            return partial(torch._int_mm, a, b.t())
        if precision == "fp8":
            return fp8_product(torch, a, b)
        if precision == "fp4":
            return fp4_product(torch, size, self.gpu)
        dtype = getattr(torch, _FLOAT_TYPES[precision])
        return partial(torch.mm, a.to(dtype), b.to(dtype).t())

    def matmul_tflops(self, precision: str) -> float | None:
        best = None
        with tf32(self.torch, allowed=precision == "tf32"):
            for size in MATMUL_SIZES:
                try:
                    seconds = self.seconds(self.matmul(precision, size))
                except (RuntimeError, TypeError, ValueError, AttributeError):
                    break  # not on this part or in this torch, or out of memory
                best = max(best or 0, rounded(2 * size**3 / seconds / 1e12))
                if seconds > _SLOW_CALL_SECONDS:
                    break
        return best

    def memory_gbps(self, size: int) -> float:
        a, b = self.torch.rand(2, size // 8, device=self.gpu)
        # Each moves two arrays' worth: `size` bytes.
        streams: tuple[Callable[[], object], ...] = (
            partial(self.torch.dot, a, b),
            partial(a.copy_, b),
            a.neg_,
        )
        return rounded(size / min(map(self.seconds, streams)) / 1e9)

    def host_link_gbps(self, size: int) -> float | None:
        try:
            host = self.torch.zeros(size, dtype=self.torch.uint8).pin_memory()
        except RuntimeError:
            return None
        there = self.torch.empty_like(host, device=self.gpu)
        copies = (
            partial(to.copy_, of, non_blocking=True) for to, of in ((there, host), (host, there))
        )
        return rounded(size / min(map(self.seconds, copies)) / 1e9)


def fp8_product(torch: Any, a: Any, b: Any) -> Work:
    """Of `a` and the transpose of `b`."""
    arch = getattr(torch.cuda.get_device_properties(a.device), "gcnArchName", "")
    fp8 = torch.float8_e4m3fnuz if arch.startswith("gfx94") else torch.float8_e4m3fn
    scale = torch.ones((), device=a.device)
    operands = a.to(fp8), b.to(fp8).t()
    return partial(torch._scaled_mm, *operands, scale, scale, out_dtype=torch.bfloat16)


def fp4_product(torch: Any, size: int, gpu: Any) -> Work:
    """AMD's MXFP4 or NVIDIA's NVFP4, which differ in their scales. `size` is a multiple of 128."""
    is_amd = torch.version.hip is not None
    block, scale_type = (32, torch.float8_e8m0fnu) if is_amd else (16, torch.float8_e4m3fn)
    pairs = torch.randint(256, (2, size, size // 2), dtype=torch.uint8, device=gpu)
    a, b = pairs.view(torch.float4_e2m1fn_x2)
    scales = torch.ones(size, size // block, device=gpu).to(scale_type)
    return partial(torch._scaled_mm, a, b.t(), scales, scales, out_dtype=torch.bfloat16)


@contextmanager
def tf32(torch: Any, *, allowed: bool) -> Iterator[None]:
    settings = torch.backends.cuda.matmul
    # torch refuses a mix of its two switches, so use the newer one wherever it exists.
    key, value = (
        ("fp32_precision", "tf32" if allowed else "ieee")
        if hasattr(settings, "fp32_precision")
        else ("allow_tf32", allowed)
    )
    before = getattr(settings, key)
    setattr(settings, key, value)
    try:
        yield
    finally:
        setattr(settings, key, before)


def _hint(torch: Any, gpu: Any) -> DeviceHint:
    found = torch.cuda.get_device_properties(gpu)
    is_amd = torch.version.hip is not None
    return DeviceHint(
        name=found.name,
        vendor="amd" if is_amd else "nvidia",
        arch=names.arch_in(found.gcnArchName) if is_amd else f"sm_{found.major}{found.minor}",
        multiprocessors=found.multi_processor_count,
        memory_bytes=found.total_memory,
    )


def _rates(bench: _Bench) -> dict[str, float]:
    rates = {
        f"matrix_{precision}": tflops
        for precision in (*_FLOAT_TYPES, "fp8", "fp4", "int8")
        if (tflops := bench.matmul_tflops(precision))
    }
    if "matrix_fp32" not in rates:
        raise RuntimeError("an FP32 matmul failed")
    if rates.get("matrix_tf32", 0) < _TF32_LEAST_GAIN * rates["matrix_fp32"]:
        rates.pop("matrix_tf32", None)
    for precision in ("fp64", "fp32"):
        if f"matrix_{precision}" in rates:
            rates[f"vector_{precision}"] = rates[f"matrix_{precision}"]
    return rates


def measure_gpu(torch: Any, gpu: Any, seconds: float) -> Device:
    """Measure the torch device `gpu`. What torch cannot measure comes from the bundled part."""
    bench = _Bench(torch, gpu, seconds / 30)
    try:
        hint = _hint(torch, gpu)
        stream_bytes = min(STREAM_BYTES, torch.cuda.mem_get_info(gpu)[0] // 2)
        bandwidth = bench.memory_gbps(stream_bytes)
        host_link = bench.host_link_gbps(min(HOST_COPY_BYTES, stream_bytes))
        rates = _rates(bench)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise RooflightError(
            f"the GPU could not be measured: {cause}",
            hint="Free the GPU's memory, or choose another with --gpu, or use --cpu.",
        ) from error
    measured = f"Measured with torch {torch.__version__}"
    sources = {
        "peak_tflops": f"{measured}: the fastest square matmul, up to {MATMUL_SIZES[-1]} a side",
        "mem_bw_gbps": f"{measured}: best of read, copy and update of {format_bytes(stream_bytes)}",
        **{
            f"peak_tflops.{rate}": "Derived: the matmul rate at this precision"
            for rate in rates
            if rate.startswith("vector")
        },
    }
    if host_link:
        sources["host_link_gbps"] = f"{measured}: a pinned copy, in the faster direction"
    device = Device(
        name=_name(hint),
        vendor=hint.vendor,
        arch=hint.arch,
        peaks_are="measured",
        peak_tflops=rates,
        mem_bw_gbps=bandwidth,
        host_link_gbps=host_link,
        sources=sources,
    )
    return _completed(
        device, hint, getattr(torch.cuda.get_device_properties(gpu), "L2_cache_size", 0)
    )


def _completed(device: Device, hint: DeviceHint, l2_bytes: int) -> Device:
    if bundled := detect_device(hint):
        device = with_board_figures(device, bundled)
        return replace(
            device,
            memory_gb=bundled.memory_gb,
            mem_latency_us=bundled.mem_latency_us,
            latency_borrowed_from=bundled.latency_borrowed_from or bundled.name,
            sources={**device.sources, "mem_latency_us": bundled.sources["mem_latency_us"]},
        )
    # HIP counts RDNA's units in pairs, and reports an L2 that is not AMD's last cache.
    pairs = 2 if names.is_rdna(hint.arch) else 1
    return replace(
        device,
        compute_units=hint.multiprocessors and hint.multiprocessors * pairs,
        memory_gb=hint.memory_bytes and rounded(hint.memory_bytes / 2**30),
        last_cache_mib=None if hint.vendor == "amd" else l2_bytes / 2**20 or None,
    )


def _name(hint: DeviceHint) -> str:
    bundled = detect_device(hint)
    return bundled.name if bundled else hint.name or hint.arch or "GPU"
