"""Large torch.profiler traces of four kinds."""

import gzip
import json
import math
import os
import random
import subprocess
import sys
from pathlib import Path

SHARED = Path(os.environ.get("ROOFLIGHT_SHARED", Path(__file__).resolve().parents[3] / "shared"))
OWLV2, QWEN = (SHARED / f"data/traces/mi300x-{name}.json.gz" for name in ("owlv2", "qwen"))
MI300X = {"id": 0, "name": "AMD Instinct MI300X", "computeMajor": 9, "computeMinor": 4}
GRAPH_NODES = 16


def _events(path):
    return json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


def _repeated(source, path, copies):
    tool = SHARED / "tools/repeat_trace.py"
    subprocess.run([sys.executable, tool, source, str(copies), path], check=True)
    return copies * sum(event.get("cat") == "kernel" for event in _events(source))


def owlv2(path, copies):
    """Half of its events are Python frames."""
    return _repeated(OWLV2, path, copies)


def dense(path, copies):
    """Qwen's many kernels, without its Python frames and allocations."""
    left_out = ("python_function", "cpu_instant_event")
    source = path.with_name("once.json.gz")
    _write(source, (event for event in _events(QWEN) if event.get("cat") not in left_out))
    return _repeated(source, path, copies)


def _event(cat, name, start, dur, **args):
    place = {"pid": 0, "tid": 7} if cat == "kernel" else {"pid": 100, "tid": 100}
    return {"ph": "X", "cat": cat, "name": name, **place, "ts": start, "dur": dur, "args": args}


def _op(name, start, dur, *tensors):
    dims, strides = zip(*tensors, strict=True)
    inputs = {"Input Dims": dims, "Input Strides": strides, "Input type": ["c10::Half"] * len(dims)}
    return _event("cpu_op", name, start, dur, **inputs)


def _write(path, events):
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.write(f'{{"deviceProperties": [{json.dumps(MI300X)}], "traceEvents": [\n')
        file.writelines(f"{',' if at else ''}{json.dumps(e)}\n" for at, e in enumerate(events))
        file.write("]}\n")


def shallow_shapes(path, count):
    """At this K Stream-K helps no shape, so the search for one that it helps never ends early."""
    return distinct_shapes(path, count, depth=64)


def distinct_shapes(path, count, depth=None):
    """Linear layers that all differ, on a real hipBLASLt kernel with 256x128 tiles."""
    names = (event.get("name", "") for event in _events(OWLV2))
    kernel = next(name for name in names if name.startswith("Cijk_Alik") and "MT256x128" in name)

    def events():
        now, rng = 1e9, random.Random(0)
        for number, size in enumerate(rng.sample(range(100**2), count), 1):
            m, n = (64 * (4 + side) for side in divmod(size, 100))
            k = depth or 64 * rng.randrange(4, 104)
            tiles = math.ceil(n / 256) * math.ceil(m / 128)
            dur = round(25 + math.ceil(tiles / 304) * k * 0.03)
            launch = {"correlation": number, "grid": [tiles, 1, 1], "block": [256, 1, 1]}
            yield _op("aten::linear", now, 22, ([m, k], [k, 1]), ([n, k], [k, 1]))
            yield _op("aten::t", now + 1, 2, ([n, k], [k, 1]))
            yield _op("aten::mm", now + 4, 16, ([m, k], [k, 1]), ([k, n], [1, k]))
            yield _event("cuda_runtime", "hipModuleLaunchKernel", now + 10, 5, **launch)
            yield _event("kernel", kernel, now + 20, dur, correlation=number)
            now += max(dur + 2, 25)

    _write(path, events())
    return count


def graph_replays(path, count):
    """A step is one replay of a small graph, and a sync."""

    def events():
        for step in range(count):
            now, number = 1e9 + 250 * step, 2 * step + 1
            yield _event("user_annotation", f"ProfilerStep#{step}", now, 249)
            yield _event("cuda_runtime", "hipGraphLaunch", now + 30, 20, correlation=number)
            for node in range(GRAPH_NODES):
                start = now + 55 + 11 * node
                yield _event("kernel", f"triton_poi_fused_{node}", start, 10, correlation=number)
            yield _event(
                "cuda_runtime", "hipDeviceSynchronize", now + 52, 181, correlation=number + 1
            )

    _write(path, events())
    return count * GRAPH_NODES
