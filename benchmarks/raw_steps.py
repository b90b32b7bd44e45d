"""A trace's step time from its raw events, without Rooflight."""

import gzip
import json
import statistics
from bisect import bisect_right
from itertools import pairwise

GPU_WORK = ("kernel", "gpu_memcpy", "memcpy", "gpu_memset", "memset")
CALLS = ("cuda_runtime", "cuda_driver", "runtime")


def measured_step_us(path):
    """The median time between the ends of the steps' GPU work; on a CPU, between their starts."""
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    spans = [(event.get("cat", "").lower(), event) for event in events if event.get("ph") == "X"]
    starts = sorted(
        event["ts"]
        for kind, event in spans
        if event["name"].startswith("ProfilerStep#") and not kind.startswith("gpu_")
    )
    called = {event["args"]["correlation"]: event["ts"] for kind, event in spans if kind in CALLS}
    ends = [0.0] * len(starts)
    for kind, event in spans:
        if kind in GPU_WORK and event["args"]["correlation"] in called:
            step = bisect_right(starts, called[event["args"]["correlation"]]) - 1
            if step >= 0:
                ends[step] = max(ends[step], event["ts"] + event["dur"])
    marks = ends if any(ends) else starts
    return statistics.median(later - earlier for earlier, later in pairwise(marks))
