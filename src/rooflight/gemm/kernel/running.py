"""Verifying and timing a generated module. Only the worker process imports this."""

import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

Job = dict[str, Any]
Call = Callable[[], Any]

# On a GPU a case gets fresh inputs this many times, or as often as the time allows, but at least
# the fewest. Each set of inputs is run several times, back to back.
_MOST_INPUTS, _FEWEST_INPUTS, _SECONDS_A_CASE = 100, 4, 1.0
_RUNS_AN_INPUT = 4
_SAMPLES = 31
# A sample is a graph of calls that lasts about this long, which hides its own launch.
_SAMPLE_US, _MOST_CALLS = 2000, 100


def operands(module: Any, shape: Sequence[int], device: str) -> list[Any]:
    """Random A, B and C, stored as the module says."""
    batch, m, n, k = shape

    def matrix(rows: int, columns: int, layout: str) -> Any:
        stored = (batch, rows, columns) if layout == "N" else (batch, columns, rows)
        tensor = torch.randn(stored, device=device, dtype=module.DTYPE)
        return tensor if layout == "N" else tensor.mT

    a_layout, b_layout = module.TRANSPOSES
    return [matrix(m, k, a_layout), matrix(k, n, b_layout), matrix(m, n, "N")]


def verify(module: Any, cases: list[Job]) -> Job:
    on_gpu = torch.cuda.is_available()
    torch.manual_seed(0)
    # Whatever is read before it is written, or never written, then shows in the result.
    module.allocate = lambda like, shape, dtype: like.new_empty(shape, dtype=dtype).fill_(math.nan)
    results = [
        _verify_case(module, case, "cuda" if on_gpu else "cpu")
        for case in cases
        if on_gpu or not case["needs_gpu"]
    ]
    return {
        "ran_on": torch.cuda.get_device_name() if on_gpu else "interpreter",
        "passed": all(case["passed"] for case in results),
        "cases": results,
    }


def _verify_case(module: Any, case: Job, device: str) -> Job:
    fields = case["launch"]  # JSON made its tuples lists
    launch = module.Launch(**fields | {name: tuple(fields[name]) for name in ("shape", "words")})
    alpha, beta, on_gpu = case["alpha"], case["beta"], device == "cuda"
    a, b, c = operands(module, launch.shape, device)
    given_c = c if beta else torch.full_like(c, math.nan)

    def eager() -> Any:
        return module.gemm(a, b, given_c, alpha, beta, launch)

    call = _captured(eager, 1) if case.get("graph") else eager
    rival = _rival() if on_gpu else None
    inputs, runs_each = case.get("repeats") or (
        (_MOST_INPUTS, _RUNS_AN_INPUT) if on_gpu else (1, 1)
    )
    runs, failed_runs, errors, faults = 0, 0, [], Counter[str]()
    deadline = math.inf
    for number in range(inputs):
        for tensor in (a, b, c):
            tensor.normal_()
        exact, bound = _reference(a, b, c, alpha, beta)
        if rival and number % 2:
            rival()
        results = [call().clone() for _ in range(runs_each)]
        left_set = any(flags.any() for flags in getattr(module, "FLAGS", {}).values())
        for result in results:
            error = (result.double() - exact).abs()
            errors.append(error.max().item())
            found = {
                "not finite": not math.isfinite(errors[-1]),
                "wrong values": bool((error > bound).any()),
                "flags left set": left_set,
                # Only atomic additions may come in another order.
                "differs between runs": math.isfinite(errors[-1])
                and not hasattr(module, "scale_kernel")
                and not torch.equal(result, results[0]),
            }
            faults.update(fault for fault, holds in found.items() if holds)
            runs, failed_runs = runs + 1, failed_runs + any(found.values())
        # The clock starts after the first inputs, which pay for compiling.
        deadline = min(deadline, time.monotonic() + _SECONDS_A_CASE)
        if left_set or (number + 1 >= _FEWEST_INPUTS and time.monotonic() > deadline):
            break
    getattr(module, "FLAGS", {}).clear()
    return {
        "name": case["name"],
        "shape": dict(zip(("batch", "m", "n", "k"), launch.shape, strict=True)),
        "grid": launch.grid,
        "alpha": alpha,
        "beta": beta,
        "max_error": max(errors) if all(map(math.isfinite, errors)) else None,
        "runs": runs,
        "failed_runs": failed_runs,
        "faults": list(faults),
        "passed": not failed_runs,
    }


def _reference(a: Any, b: Any, c: Any, alpha: float, beta: float) -> tuple[Any, Any]:
    """The float64 result, and how far each element may be from it."""
    limits, k = torch.finfo(a.dtype), a.shape[-1]
    a, b, c = a.double(), b.double(), c.double()
    exact = alpha * a @ b + beta * c
    # One rounding to the output's type, and float32's rounding over a sum of K products.
    magnitude = abs(alpha) * a.abs() @ b.abs() + abs(beta) * c.abs()
    bound = limits.eps * (exact.abs() + limits.tiny) + (16 + math.sqrt(k)) * 2**-24 * magnitude
    return exact, bound


def _rival() -> Call:
    """Work on another stream that holds some compute units, so that workgroups start unevenly."""
    stream = torch.cuda.Stream()
    wide = torch.ones(1024, 32768, device="cuda", dtype=torch.float16)

    def start() -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(4):
                wide @ wide.mT

    return start


def _captured(call: Call, times: int) -> Call:
    """A replay of the call, so many times over, that gives its last result."""
    call()  # compiling cannot be captured
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(times):
            result = None  # frees it, so that the next call takes the same memory
            result = call()

    def replay() -> Any:
        graph.replay()
        return result

    return replay


def bench(module: Any) -> Job:
    if not torch.cuda.is_available():
        return {"ran_on": None}
    import triton

    torch.manual_seed(0)
    # Without a batch, torch.matmul must see matrices to take its usual path.
    a, b, _ = (tensor.squeeze(0) for tensor in operands(module, module.PLAN.shape, "cuda"))
    calls = [lambda: module.gemm(a, b), lambda: torch.matmul(a, b)]
    slowest_us = max(_device_us([_captured(call, 1)] * 3, 1)[-1][0] for call in calls)
    times = max(1, min(_MOST_CALLS, round(_SAMPLE_US / slowest_us)))
    graphs = [_captured(call, times) for call in calls]
    _device_us(graphs, _SAMPLES)  # until the clocks have settled
    samples = [[us / times for us in side] for side in _device_us(graphs, _SAMPLES)]
    return {
        "ran_on": torch.cuda.get_device_name(),
        **summary(*samples, flops=2 * math.prod(module.PLAN.shape)),
        "kernel_host_us": _host_us(calls[0]),
        "torch_matmul_host_us": _host_us(calls[1]),
        "calls_per_sample": times,
        "versions": {"torch": str(torch.__version__), "triton": triton.__version__},
    }


def _device_us(calls: list[Call], rounds: int) -> list[list[float]]:
    """Each call's times between events. They take turns, so that all meet the same clocks."""
    events = []
    for _ in range(rounds):
        for call in calls:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            call()
            end.record()
            events.append((start, end))
    torch.cuda.synchronize()
    times = [1000 * start.elapsed_time(end) for start, end in events]
    return [times[side :: len(calls)] for side in range(len(calls))]


def _host_us(call: Call) -> float:
    """Too few calls to fill the queue of launches, so that none waits for the GPU."""
    times = []
    for _ in range(_SAMPLES):
        start = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - start))
    torch.cuda.synchronize()
    return statistics.median(times)


def summary(kernel_us: list[float], matmul_us: list[float], *, flops: int) -> Job:
    result: Job = {"samples": len(kernel_us)}
    for side, times in (("kernel", kernel_us), ("torch_matmul", matmul_us)):
        lower, median, upper = statistics.quantiles(times, method="inclusive")
        result[f"{side}_us"] = median
        result[f"{side}_quartiles_us"] = [lower, upper]
        result[f"{side}_tflops"] = flops / median / 1e6
    return result | {"speedup": result["torch_matmul_us"] / result["kernel_us"]}
