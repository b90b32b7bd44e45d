"""Measuring this machine, for a part that is not bundled or that falls short of its datasheet."""

import importlib
import json
import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rooflight.core.device import Device
from rooflight.core.errors import RooflightError, import_extra
from rooflight.core.processes import allowed_cpus, python_module, run_to_end
from rooflight.core.text import counted, format_bytes
from rooflight.devices.timing import rounded

_BLAS_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# glibc would hand large outputs back to the system, and page faults would be timed with the ops.
# Its caches of small blocks would keep the heap from reusing them.
KEEP_FREED_MEMORY = {
    "GLIBC_TUNABLES": f"glibc.malloc.trim_threshold={2**31 - 1}:glibc.malloc.mmap_max=0:"
    "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
}
_LEAST_BUFFER_BYTES = 2**29
_BUFFER_CACHES = 8
_LONGEST_SECONDS = 600


def check_seconds(seconds: float) -> None:
    if not 0 < seconds <= _LONGEST_SECONDS:
        raise RooflightError(f"--seconds must be above 0 and at most {_LONGEST_SECONDS}")


def measure_roofs(
    *,
    cpu: bool = False,
    gpu: int | None = None,
    threads: int | None = None,
    name: str | None = None,
    seconds: float,
) -> Device:
    """Of GPU number `gpu`; by default of the first GPU that torch finds, or else of the CPU."""
    if cpu or threads is not None:
        if gpu is not None:
            raise RooflightError("--gpu goes with neither --cpu nor --threads")
        device = _measure_cpu(threads, seconds)
    elif torch := _torch_with_gpu(gpu):
        from rooflight.devices.gpu_probe import measure_gpu

        device = measure_gpu(torch, torch.device("cuda", gpu or 0), seconds)
    else:
        device = _measure_cpu(None, seconds)
    return replace(device, name=(name or "").strip() or device.name)


def record_samples(device: Device, gpu: int | None, seconds: float, path: Path) -> str:
    """Write a trace of the sample shapes on the measured device, and name what ran them."""
    if device.vendor != "cpu":
        from rooflight.devices.sampling import record_on_gpu

        torch = import_extra("torch", "torch")
        # A part without BF16 units emulates the type, several times slower.
        bf16, fp16 = (device.peak_tflops.get(f"matrix_{name}", 0) for name in ("bf16", "fp16"))
        where = torch.device("cuda", gpu or 0)
        try:
            record_on_gpu(torch, where, in_bf16=bf16 > 0.7 * fp16, seconds=seconds, path=path)
        except RuntimeError as error:
            raise RooflightError(str(error).partition("\n")[0]) from error
        return f"torch {torch.__version__}"
    threads = device.compute_units or 1
    recorder = run_to_end(
        python_module("rooflight.devices.sampling", json.dumps([threads, seconds, str(path)])),
        environment=dict.fromkeys(_BLAS_THREAD_VARIABLES, str(threads)) | KEEP_FREED_MEMORY,
    )
    if recorder.status:
        raise RooflightError(recorder.last_line or f"exit status {recorder.status}")
    return recorder.output.decode(errors="replace").splitlines()[-1]


def _torch_with_gpu(index: int | None) -> Any:
    if index is None:
        try:
            torch = importlib.import_module("torch") if find_spec("torch") else None
        except (ImportError, OSError) as error:
            warnings.warn(f"torch does not load, so the CPU is measured: {error}", stacklevel=3)
            return None
        return torch if torch and torch.cuda.is_available() else None
    torch = import_extra("torch", "torch")
    if not 0 <= index < (count := torch.cuda.device_count()):
        raise RooflightError(
            f"there is no GPU {index}: torch finds {counted(count, 'GPU')}",
            hint="GPUs count from 0 and need a CUDA or ROCm build of torch; --cpu needs neither.",
        )
    return torch


def buffer_size(cache_bytes: int | None, memory_bytes: int | None) -> int:
    """Well past the last cache, within a quarter of the memory."""
    wanted = max(_LEAST_BUFFER_BYTES, _BUFFER_CACHES * (cache_bytes or 0))
    size = min(wanted, (memory_bytes or 4 * wanted) // 4)
    if cache_bytes and size < 4 * cache_bytes:
        warnings.warn("too little memory to get past the cache: bandwidth reads high", stacklevel=4)
    return size


def _run_probe(threads: int, buffer_bytes: int, seconds: float) -> dict[str, float]:
    arguments = json.dumps([threads, buffer_bytes, seconds])
    probe = run_to_end(
        python_module("rooflight.devices.cpu_probe", arguments),
        environment=dict.fromkeys(_BLAS_THREAD_VARIABLES, "1"),
    )
    if probe.status:
        cause = probe.last_line or f"exit status {probe.status}"
        raise RooflightError(
            f"the CPU could not be measured: {cause}",
            hint=f"It needs {buffer_bytes >> 20} MiB of free memory, and 50 MiB a thread.",
        )
    figures: dict[str, float] = json.loads(probe.output)
    return figures


def _measure_cpu(threads: int | None, seconds: float) -> Device:
    from rooflight.devices import host

    cpus = allowed_cpus()
    threads = host.default_threads(cpus) if threads is None else threads
    if not 1 <= threads <= len(cpus):
        raise RooflightError(f"--threads must be from 1 to {len(cpus)}, the CPUs available")
    cache_bytes = host.last_cache_bytes(cpus)
    buffer_bytes = buffer_size(cache_bytes, host.memory_bytes())
    figures = _run_probe(threads, buffer_bytes, seconds)
    name = f"{host.processor_name()}, {counted(threads, 'thread')}"
    return cpu_device(name, figures, threads, cache_bytes, buffer_bytes)


def cpu_device(
    name: str, figures: dict[str, float], threads: int, cache_bytes: int | None, buffer_bytes: int
) -> Device:
    fp32, fp64 = rounded(figures["float32"] / 1e12), rounded(figures["float64"] / 1e12)
    latency = rounded(figures["latency_us"]) if figures["latency_us"] > 1e-3 else None
    measured, buffer = "Measured with NumPy", format_bytes(buffer_bytes)
    # A fused kernel does far more a cycle than NumPy's one operation a pass, and a roof must hold.
    same_units = "Derived: the matmul rate, since a CPU runs matmuls on its vector units"
    sources = {
        "peak_tflops": f"{measured}: the fastest square matmul, one on each thread",
        "peak_tflops.vector_fp64": same_units,
        "peak_tflops.vector_fp32": same_units,
        "achievable_tflops": f"{measured}: an elementwise multiplication inside the cache",
        "mem_bw_gbps": f"{measured}: best of read, copy and update of {buffer}",
    }
    if latency:
        sources["mem_latency_us"] = f"Measured: a random pointer chase through {buffer}"
    if cache_bytes:
        sources["last_cache_mib"] = "Reported by the operating system"
    return Device(
        name=name,
        vendor="cpu",
        peaks_are="measured",
        compute_units=threads,
        mem_bw_gbps=rounded(max(figures[kind] for kind in ("read", "copy", "update")) / 1e9),
        mem_latency_us=latency,
        last_cache_mib=cache_bytes / 2**20 if cache_bytes else None,
        peak_tflops={
            "matrix_fp64": fp64,
            "matrix_fp32": fp32,
            "vector_fp64": fp64,
            "vector_fp32": fp32,
        },
        achievable_tflops={"vector_fp32": rounded(figures["scale"] / 1e12)},
        sources=sources,
    )
