"""Timing and recording one step. Each runs in a fresh process, which no other has profiled."""

import statistics
import time

import torch
from torch.profiler import profile, schedule

from gpu_check.fixes import FIXES
from gpu_check.models import SIZES

WARM_STEPS, ROUNDS, STEPS = 3, 5, 6
CPU_ROUNDS = 1


def wait():
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def unprofiled_step_us(step):
    """Steps follow each other, as in a training loop. The median of a few such runs."""
    for _ in range(WARM_STEPS):
        step()
    times = []
    for _ in range(ROUNDS if torch.cuda.is_available() else CPU_ROUNDS):
        wait()
        began = time.perf_counter()
        for _ in range(2 * STEPS):
            step()
        wait()
        times.append((time.perf_counter() - began) / (2 * STEPS) * 1e6)
    return statistics.median(times)


def write_profile(step, path, *, stacks=True, steps=STEPS):
    """As docs/report.md tells users to."""
    with profile(
        schedule=schedule(wait=1, warmup=2, active=steps, repeat=1),
        record_shapes=True,
        with_stack=stacks,
        profile_memory=stacks,
    ) as profiler:
        for _ in range(3 + steps):
            step()
            profiler.step()
    profiler.export_chrome_trace(str(path))


def run_side(name, sizes, fixed, traces):
    """Write the traces, with and without stacks, and give the step's time without a profiler."""
    torch.manual_seed(0)
    if not torch.cuda.is_available():
        torch.set_num_threads(1)
    # A default device costs host time in every op, so it holds only while the step is made.
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        step = FIXES[name].make_step(SIZES[sizes], fixed)
    unprofiled = unprofiled_step_us(step)
    for stacks, path in traces.items():
        write_profile(step, path, stacks=stacks)
    return unprofiled
