"""How far a recording's step is from that of a plain profile, and what recording costs.

    python benchmarks/recorder.py

The two sides alternate on the demo's transformer, and each op and gap counts with its median time.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import rooflight

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
import small_transformer

ROUNDS, STEPS = 5, 3


def recorded(path, model):
    with rooflight.record(path, model) as recording:
        for number in range(STEPS):
            small_transformer.step(model, number)
            recording.step()


def profiled(path, model):
    with torch.profiler.profile(record_shapes=True, with_stack=True) as profiler:
        for number in range(STEPS):
            with torch.profiler.record_function(f"ProfilerStep#{number}"):
                small_transformer.step(model, number)
    profiler.export_chrome_trace(str(path))


def pieces(path):
    """For each step, the time of each op and of each gap between two, in microseconds."""
    launches = rooflight.analyze(path).launches
    start, length = (
        launches[name].to_numpy().reshape(STEPS, -1) for name in ("start_us", "dur_us")
    )
    return np.hstack([length, np.diff(start) - length[:, :-1]])


def compare(length, path):
    small_transformer.LENGTH = length
    model = small_transformer.Transformer().eval()
    plain, reported, removed = [], [], []
    for _ in range(ROUNDS):
        profiled(path, model)
        plain.append(pieces(path))
        path.unlink()  # a recording does not overwrite a plain trace
        recorded(path, model)
        reported.append(pieces(path))
        removed.append(json.loads(path.read_text())["rooflight"]["removed_ns"] / 1000 / STEPS)
    before, after = (np.median(np.vstack(side), axis=0) for side in (plain, reported))
    ops = (len(before) + 1) // 2
    print(
        f"{length} tokens, {ops} ops, {before.sum() / 1000:.1f} ms a step in a plain profile: "
        f"the recording has {after.sum() / before.sum():.2f} times that "
        f"({(after - before).sum() / ops:+.1f} us an op), "
        f"after {np.median(removed) / ops:.0f} us an op were taken out"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for tokens in (256, 16):
            compare(tokens, Path(scratch, "trace.json"))
