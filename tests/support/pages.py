"""Traces for the tests of the HTML report, and reading a page back without a browser."""

import base64
import gzip
import json
import re

import numpy as np

from rooflight._api.report import Report
from rooflight.analysis.analysis import analyse
from rooflight.core.trace import CALLS, LAUNCHES, STEPS, Trace, table
from support.traces import H100, TraceBuilder


def small_model(device=H100, steps=2, kernel="gemm_kernel"):
    """Each step: 5 ms of Python, a product, three tiny adds, a read-back and an unknown op."""
    run = TraceBuilder(device)
    for _ in range(steps):
        with run.step(), run.frame("app/train.py(10): step"):
            with run.frame("app/data.py(7): decode"):
                run.host(3750)
            with run.frame("app/data.py(21): augment"):
                run.host(1250)
            run.kernel("aten::mm", [4096, 4096], [4096, 4096], dur=400, name=kernel)
            for _ in range(3):
                run.kernel("aten::add", [8], [8], 1, dur=2, name="add_kernel")
            with run.frame("app/train.py(14): log_loss"):
                run.read_back(size=8)
                run.host(150)
            run.kernel("mylib::mystery", [64], dur=50, name="mystery_kernel")
            run.sync()
    return run


def unexplained_run(kind):
    """Each step has 3 ms of idle time with this sign, between two kernels."""
    run = TraceBuilder()
    for _ in range(2):
        with run.step():
            for _ in range(4):
                run.launch(100)
            if kind == "held_up":
                run.free[7] += 3000
            elif kind == "blocked":
                run.call("DeviceSynchronize", until=run.free[7] + 3000)
            elif kind == "lost_kernels":
                run.sync()
                run.call("LaunchKernel")
                run.host(3000)
            else:
                run.sync()
                run.work(10_000 + len(run.events), "unlinked", 10, run.now + 3000)
                run.host(3000)
            run.launch(100)
            if kind == "held_up":
                run.host(3500)
            run.sync()
    if kind == "no_calls":
        run.events = [event for event in run.events if event["cat"] != "cuda_runtime"]
    return run


def random_run(launches, *, steps=20, names=300, devices=1, streams=1, seed=0):
    """Launches whose times are noise, which is the hardest case for compression."""
    random = np.random.default_rng(seed)
    duration = random.integers(1_000, 200_000, launches)
    start = np.cumsum(duration + random.integers(15_000, 60_000, launches)) - duration
    call_start = start - random.integers(9_000, 14_000, launches)
    step = np.arange(launches) * steps // launches
    edges = np.append(call_start[np.searchsorted(step, np.arange(steps))], start[-1] + 200_000)
    pool = np.array([f"kernel_{random.bytes(24).hex()}" for _ in range(names)])
    columns = {
        "name": random.choice(pool, launches),
        "start_ns": start,
        "dur_ns": duration,
        "kind": ["kernel"] * launches,
        "activity": ["compute"] * launches,
        "device": random.integers(0, devices, launches),
        "stream": random.integers(0, streams, launches),
        "call": np.arange(launches),
        "step": step,
    }
    calls = {
        "name": ["cudaLaunchKernel"] * launches,
        "start_ns": call_start,
        "dur_ns": random.integers(2_000, 8_000, launches),
        "thread": [0] * launches,
        "role": ["launch"] * launches,
    }
    marks = {
        "name": [f"ProfilerStep#{number}" for number in range(steps)],
        "start_ns": edges[:-1],
        "dur_ns": np.diff(edges),
        "thread": [0] * steps,
    }
    return Trace(
        "random.json",
        "constructed",
        launches=table(LAUNCHES, columns),
        calls=table(CALLS, calls),
        steps=table(STEPS, marks),
    )


def write_page(trace, path, device=None):
    """Returns the report's JSON."""
    report = Report(analyse(trace, device), [])
    report.write_html(path)
    return report.to_dict()


def unpacked(packed):
    """The header of a packed block, with every column as a list of Python numbers."""
    block = gzip.decompress(base64.b64decode(packed))
    end = 4 + int.from_bytes(block[:4], "little")
    header = json.loads(block[4:end])
    for columns in header["tables"].values():
        for name, column in columns.items():
            if isinstance(column, dict):
                size = column["length"] * column["width"]
                planes = np.frombuffer(block, np.uint8, size, end + column["at"])
                planes = planes.reshape(column["width"], column["length"]).astype(np.int64)
                values = column["least"] + 256 ** np.arange(column["width"]) @ planes
                columns[name] = (values.cumsum() if column.get("rising") else values).tolist()
    return header


def page_data(path):
    return unpacked(re.search(r'id="data">([^<]+)<', path.read_text())[1])
