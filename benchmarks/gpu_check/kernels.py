"""Generated GEMMs, checked under repetition and timed beside torch.matmul."""

from gpu_check.processes import run_rooflight

# Square; one and a bit waves of tiles; few tiles with a long K; and an odd K.
ON_GPU = (
    "4096 4096 4096 --policy None",
    "4096 4096 4096 --policy StreamK --reduction tree",
    "1536 3072 8192 --policy None",
    "1536 3072 8192 --policy StreamK --reduction tree",
    "1536 3072 8192 --policy StreamK --reduction atomic",
    "512 512 32768 --policy StreamK --reduction parallel",
    "5000 3000 1000",
)
ON_CPU = ("96 80 200 --tile 32x32x32 --policy StreamK --reduction tree",)


def check_kernel(arguments, device, folder, on_gpu):
    checks = ["--verify", "--bench"] if on_gpu else ["--verify"]
    command = ["gemm", "kernel", *arguments.split(), "--device", device, "--dtype", "fp16", *checks]
    result = run_rooflight(*command, "-o", folder / "gemm.py")
    return {key: result[key] for key in ("passed", "tile", "plan", "verify", "bench")}


def table(results):
    yield "| M, N, K and options | Tile | Correct | Kernel, us | torch.matmul, us | Speed |"
    yield "|---" * 6 + "|"
    for arguments, result in results.items():
        bench = result["bench"] or {}
        times = [
            f"{bench[key]:.0f}" if key in bench else "" for key in ("kernel_us", "torch_matmul_us")
        ]
        speed = f"{bench['speedup']:.0%}" if "speedup" in bench else ""
        correct = "yes" if result["verify"]["passed"] else "no"
        yield f"| {' | '.join([f'`{arguments}`', result['tile'], correct, *times, speed])} |"
