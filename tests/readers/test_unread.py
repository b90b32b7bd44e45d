"""Formats that are known but not read."""

import gzip
import json
import pickle

import pytest
from support.system_profilers import training
from support.traces import H100

from rooflight.readers import read_trace

JUNK = bytes(range(256))
EXECUTION_TRACE = {"schema": "1.1.1-chakra.0.0.4", "pid": 7, "nodes": [{"id": 2, "ctrl_deps": 1}]}
ONNX_RUNTIME = (
    b'[\n{"cat" : "Session","pid" :7,"tid" :7,"dur" :698,"ts" :11,"ph" : "X",'
    b'"name" :"model_loading_uri","args" : {}}]'
)
NSIGHT_COMPUTE = (
    b'==PROF== Connected\n"ID","Process ID","Process Name","Kernel Name"\n"0","7","a","k"'
)


def counter_recording():
    """With CUPTI's range profiler on, kernels are ranges with counters."""
    document = training(H100).document()
    document["traceEvents"] = [
        event | {"cat": "cuda_profiler_range"} if event["cat"] == "kernel" else event
        for event in document["traceEvents"]
        if event["cat"] != "gpu_memcpy"
    ]
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("run.nsys-rep", JUNK, "nsys export --type sqlite"),
        ("RUN.QDREP.gz", gzip.compress(JUNK), "nsys export --type sqlite"),
        ("renamed.json", b"NVIDIA Tegra Profiler Report 2024\n" + JUNK, "nsys export"),
        ("run.qdstrm", JUNK, "nsys import"),
        ("kernel.ncu-rep", JUNK, "Nsight Compute"),
        ("1234_results.pftrace", JUNK, "--output-format json"),
        ("starts-like-json.pftrace", b"\n{\x32\x08\x0a\x06\x08\x06" + JUNK, "--output-format json"),
        ("1234_results.otf2", JUNK, "in place of otf2"),
        ("et.json", json.dumps(EXECUTION_TRACE).encode(), "this is a PyTorch execution trace"),
        ("ort.json", ONNX_RUNTIME, "this is an ONNX Runtime profile"),
        ("ncu.csv", NSIGHT_COMPUTE, "hardware counters from Nsight Compute"),
        ("counters.json", counter_recording(), "this is a recording of hardware counters"),
        ("snapshot.pickle", pickle.dumps({"segments": []}), "PyTorch memory snapshot"),
        ("events.out", bytes(12) + b"\t12345678\x1a\rbrain.Event:2", "TensorBoard event log"),
        ("run.7z", b"7z\xbc\xaf\x27\x1c" + JUNK, "Unpack it first"),
        ("run.gz.gz", gzip.compress(gzip.compress(JUNK)), "compressed twice"),
    ],
)
def test_each_gets_the_way_to_a_format_that_is_read(tmp_path, cli, name, content, advice):
    (tmp_path / name).write_bytes(content)
    outcome = cli("report", tmp_path / name)
    assert outcome.status == 2
    assert name in outcome.err
    assert advice in outcome.err


def test_content_counts_for_more_than_a_name(tmp_path):
    assert read_trace(training(H100).save(tmp_path, "misnamed.pftrace")).launches.height == 21
