"""The check's steps run in processes of their own."""

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

# The profiler would otherwise log every start and stop.
os.environ.setdefault("KINETO_LOG_LEVEL", "6")
# A process that has asked the driver for its GPUs cannot fork one that uses them.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")


def isolated(function, *arguments):
    """In a fresh process: settings, cached memory and a profiler's hooks all outlive their use."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo", "gpu_check.recording"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def run_rooflight(*arguments):
    """A command's JSON, which it also writes when a check fails."""
    command = [sys.executable, "-m", "rooflight", *arguments, "--json", "-"]
    done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout:
        raise RuntimeError(done.stderr.strip())
    return json.loads(done.stdout)
