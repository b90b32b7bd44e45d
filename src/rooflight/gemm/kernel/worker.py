"""Runs generated modules: `python -m rooflight.gemm.kernel.worker TASK JOBS.json RESULTS.json`.

It is a process of its own because Triton chooses between interpreting and compiling when it is
imported, and because a kernel that waits for ever can only be stopped from outside.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from rooflight.gemm.kernel.running import bench, operands, verify

Job = dict[str, Any]

_MATRIX_INSTRUCTION = re.compile(
    r"\b(?:v_mfma_\w+|v_wmma_\w+|wgmma\.mma_async[\w.]+|mma\.sync[\w.]+|tcgen05\.mma[\w.]+)"
)


def load(path: str) -> Any:
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def compile_ahead(job: Job) -> Job:
    """Compile exactly what a launch on the target would, by standing in for its driver."""
    import triton
    from triton.backends.compiler import GPUTarget

    if job["target"] == "gfx1250" and triton.__version__.startswith("3.6."):
        # Its assembler rejects what its own compiler writes for these kernels.
        return {"error": f"this target needs Triton 3.7 or later, not {triton.__version__}"}
    target = GPUTarget(*job["gpu"])
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: job["target"],
            get_current_stream=lambda device: 0,
            get_current_target=lambda: target,
        )
    )
    module = load(job["path"])
    a, b, c = operands(module, module.PLAN.shape, "meta")
    d = c.float() if hasattr(module, "scale_kernel") else c
    kernels = []
    form = module.form_of(a, b, c, d, module.PLAN, target.arch)
    for kernel, grid, arguments in module.kernel_calls(a, b, c, d, 1, 1, module.PLAN, form):
        options = module.options_of(target.arch)
        compiled = kernel.run(*arguments, grid=(grid,), warmup=True, **options)
        amd = target.backend == "hip"
        assembly = compiled.asm["amdgcn" if amd else "ptx"]
        instructions = _MATRIX_INSTRUCTION.findall(assembly)
        kernels.append(
            {
                "name": kernel.__name__,
                **(_amd_registers(assembly) if amd else _nvidia_registers(compiled.asm["cubin"])),
                "shared_bytes": compiled.metadata.shared,
                "matrix_instructions": len(instructions),
                "matrix_instruction": instructions[0] if instructions else None,
                **({"assembly": assembly} if job.get("assembly") else {}),
            }
        )
    return {"target": job["target"], "kernels": kernels}


def _count(pattern: str, text: str) -> int | None:
    return int(found[1]) if (found := re.search(pattern, text)) else None


def _amd_registers(assembly: str) -> Job:
    return {
        "registers": _count(r"\.vgpr_count:\s*(\d+)", assembly),
        "spills": _count(r"\.vgpr_spill_count:\s*(\d+)", assembly),
    }


def _nvidia_registers(cubin: bytes) -> Job:
    import triton

    with tempfile.TemporaryDirectory() as folder:
        (binary := Path(folder, "kernel.cubin")).write_bytes(cubin)
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    stack = _count(r"STACK:(\d+)", usage)
    return {"registers": _count(r"REG:(\d+)", usage), "spills": stack and stack // 4}


def run(task: str, job: Job) -> Job:
    if task == "compile":
        return compile_ahead(job)
    module = load(job["path"])
    return verify(module, job["cases"]) if task == "verify" else bench(module)


def main(task: str, jobs_path: str, results_path: str) -> None:
    interpret = task == "verify" and not torch.cuda.is_available()
    os.environ["TRITON_INTERPRET"] = "1" if interpret else "0"
    results = []
    for job in json.loads(Path(jobs_path).read_text("utf-8")):
        try:
            results.append(run(task, job))
        except Exception as error:  # noqa: BLE001  Triton's failures share no base class
            while error.__cause__ is not None and isinstance(error.__cause__, Exception):
                error = error.__cause__
            last_line = str(error).strip().rpartition("\n")[2]
            results.append({"error": f"{type(error).__name__}: {last_line}"})
    Path(results_path).write_text(json.dumps(results), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
