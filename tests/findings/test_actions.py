"""Each action is given only where its condition holds, and fits the framework in the trace."""

from contextlib import nullcontext

import pytest
from support.traces import CALL, GAP, H100, LATENCY, MI300X, WAKE, TraceBuilder

import rooflight
from rooflight.analysis.timeline.framework import Framework
from rooflight.findings.advice import Need, advise
from rooflight.findings.advice.general import ADVICE

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def report(t, folder):
    return rooflight.analyze(t.save(folder)).to_dict()


def findings(t, folder, rule):
    return [finding for finding in report(t, folder)["findings"] if finding["rule"] == rule]


@pytest.mark.parametrize(
    ("op", "kernel", "device", "wanted", "unwanted"),
    [
        ("aten::neg", "neg", H100, "torch.cuda.graph", "eager"),
        ("triton_poi_fused_0", "triton_poi_fused_0", H100, "reduce-overhead", "torch.cuda.graph"),
        ("vllm::moe_forward", "moe", H100, "--enforce-eager", "torch"),
        ("sgl_kernel::rmsnorm", "norm", H100, "--disable-decode-cuda-graph", "torch"),
        (None, "saxpy", H100, "cudaStreamBeginCapture", "torch"),
        (None, "saxpy", MI300X, "hipStreamBeginCapture", "cuda"),
        (None, "void mul_mat_vec_q<(ggml_type)2, 1>", MI300X, "GGML_HIP_GRAPHS", "torch"),
    ],
)
def test_graph_advice_fits_the_framework(tmp_path, op, kernel, device, wanted, unwanted):
    t = TraceBuilder(device)
    for _ in range(30):
        t.host(50)
        with t.op(op) if op else nullcontext():
            t.launch(3, kernel)
    (found,) = findings(t, tmp_path, "launch-bound")
    assert wanted in found["action"] and unwanted not in found["action"]


@pytest.mark.parametrize("need", Need)
def test_every_need_has_advice_for_every_framework(need):
    class Facts(dict):
        def __missing__(self, key):
            return 8

    for text in ADVICE[need].values():
        assert text.format_map(Facts()).endswith(".")
    assert None in ADVICE[need]


def test_compiled_pytorch_falls_back_to_eager_advice():
    assert advise(Need.WARM_UP, Framework.COMPILED) == advise(Need.WARM_UP, Framework.EAGER)


def test_each_cause_of_host_work_is_a_finding_with_its_own_time(tmp_path):
    t = TraceBuilder()
    for _ in range(3):
        with t.step(), t.frame("train.py(1): step"):
            with t.range("user_annotation", LOADER):
                t.host(9000)
            with t.frame("aug.py(4): mixup"):
                t.host(5000)
            with t.frame("report.py(7): note"), t.frame("logging/__init__.py(9): info"):
                t.host(3000)
            t.launch(100)
            with (
                t.range("user_annotation", "Optimizer.step#Adam.step"),
                t.frame("torch/optim/adam.py(9): step"),
            ):
                t.host(2000)
                t.launch(100)
            t.sync()
    found = [
        finding for finding in report(t, tmp_path)["findings"] if finding["rule"] != "launch-bound"
    ]
    assert [(finding["rule"], finding["where"]) for finding in found] == [
        ("data-loading", "train.py(1): step"),
        ("host-work", "aug.py(4): mixup"),
        ("host-work", "report.py(7): note"),
        ("host-work", "Optimizer.step#Adam.step"),
    ]
    # The other host work is taken to run 5% slower beside workers; the first kernel hides 97 us.
    expected = [9000 - 80 - 0.05 * 10_080, 5000, 3000, 2000 - (100 + GAP - CALL)]
    assert [finding["saving_us"] for finding in found] == pytest.approx(expected, rel=0.001)
    assert ["num_workers" in finding["action"] for finding in found] == [True, False, False, False]
    assert "background" in found[2]["action"] and "fused=True" in found[3]["action"]


def test_a_loader_on_a_prefetching_thread_holds_nothing_up(tmp_path):
    t = TraceBuilder()
    with t.step():
        t.event("user_annotation", LOADER, 0, 5000, tid=2)
        with t.frame("main.py(3): decide"):
            t.host(5000)
        t.launch(100)
    assert [finding["where"] for finding in report(t, tmp_path)["findings"]] == [
        "main.py(3): decide"
    ]


def test_a_sleep_is_not_told_to_be_vectorised(tmp_path):
    t = TraceBuilder()
    with t.step():
        with t.frame("serve.py(3): next_request"), t.frame("<built-in function sleep>"):
            t.host(5000)
        t.launch(100)
    assert "waits" in findings(t, tmp_path, "host-work")[0]["action"]


def test_a_graph_that_would_only_hide_the_loader_comes_after_the_loaders_fix(tmp_path):
    t = TraceBuilder()
    for _ in range(4):
        with t.step():
            with t.range("user_annotation", LOADER):
                t.host(7000)
            for _ in range(100):
                t.host(110)
                t.launch(100)
    first, second = report(t, tmp_path)["findings"]
    assert (first["rule"], second["rule"], second["after"]) == (
        "data-loading",
        "launch-bound",
        "data-loading",
    )
    assert first["saving_us"] + second["saving_us"] == pytest.approx(
        7000 + 100 * (110 + CALL - 100 - GAP)
    )


@pytest.mark.parametrize(("width", "pads"), [(4096, False), (4099, True)])
def test_padding_is_advised_only_for_a_size_that_needs_it(tmp_path, width, pads):
    t = TraceBuilder()
    t.kernel("aten::mm", [4096, 4096], [4096, width], dur=5000)
    (finding,) = report(t, tmp_path)["findings"]
    action = finding["action"]
    assert finding["rule"] == ("misaligned-gemm" if pads else "below-roof")
    assert ("4,099 to 4,104" in action, "Pad" in action) == (pads, pads)


@pytest.mark.parametrize(
    ("function", "switches"), [("forward", False), ("eager_attention_forward", True)]
)
def test_attn_implementation_is_advised_only_for_a_model_that_has_it(tmp_path, function, switches):
    t, scores = TraceBuilder(), [16, 4096, 4096]
    with t.frame(f"transformers/models/x/modeling_x.py(9): {function}"):
        t.kernel("aten::bmm", [16, 4096, 64], [16, 64, 4096], dur=400)
        t.kernel("aten::_softmax", scores, -1, False, dur=800)
        t.kernel("aten::bmm", scores, [16, 4096, 64], dur=400)
    assert (
        "attn_implementation" in findings(t, tmp_path, "unfused-attention")[0]["action"]
    ) == switches


def test_the_place_named_holds_most_of_the_time(tmp_path):
    t = TraceBuilder()
    with t.frame("net.py(1): forward"), t.frame("net.py(20): block"):
        for line in (30, 40, 50):
            with t.frame(f"net.py({line}): part"):
                t.kernel("aten::mm", [4096, 4096], [4096, 4096], dur=5000)
    assert findings(t, tmp_path, "below-roof")[0]["where"] == "net.py(20): block"


def upload(t, size, us, memory):
    name = f"Memcpy HtoD ({memory} -> Device)"
    with t.frame("feed.py(2): send"):
        t.work(t._correlation + 1, name, us, t.now + CALL + LATENCY, cat="gpu_memcpy", bytes=size)
        t.call("MemcpyAsync", until=t.free[7] + WAKE if memory == "Pageable" else None)


def uploading(size, us, memory, count=1, compute=2000):
    t = TraceBuilder()
    for _ in range(3):
        with t.step():
            for _ in range(count):
                upload(t, size, us, memory)
            t.launch(compute)
    return t


def test_a_step_that_is_mostly_one_pageable_upload(tmp_path):
    found = report(uploading(60_000_000, 6000, "Pageable"), tmp_path)
    (finding,) = found["findings"]
    assert (finding["rule"], finding["where"]) == ("host-copies", "feed.py(2): send")
    assert finding["saving_us"] == pytest.approx(6000 - 60_000_000 / 57_000, rel=0.01)
    assert "pin_memory=True" in finding["action"]
    assert found["verdict"].startswith("The GPU does nothing but copy for 75%")


@pytest.mark.parametrize(("copy_us", "compute_us"), [(1000, 2000), (3000, 2000)])
def test_an_overlapped_upload_leaves_the_longer_of_copy_and_compute(tmp_path, copy_us, compute_us):
    (finding,) = findings(
        uploading(60_000_000, copy_us, "Pinned", compute=compute_us), tmp_path, "host-copies"
    )
    assert finding["saving_us"] == pytest.approx(min(copy_us, compute_us), rel=0.01)
    assert "stream of its own" in finding["action"]


def test_the_same_upload_many_times_a_step(tmp_path):
    (finding,) = findings(uploading(4_000_000, 100, "Pinned", count=12), tmp_path, "host-copies")
    assert finding["saving_us"] == pytest.approx(11 * (100 + GAP))
    assert "same data" in finding["caveats"][0]


def test_a_range_with_a_counter_is_one_place(tmp_path):
    t = TraceBuilder()
    for number in range(3):
        with t.step():
            with t.range("user_annotation", f"prepare batch {number}"):
                t.host(5000)
            t.launch(100)
            t.sync()
    assert [finding["saving_us"] for finding in findings(t, tmp_path, "host-work")] == [5000]


def test_another_accelerator_is_not_told_to_use_cuda_graphs(tmp_path):
    t = TraceBuilder(None)
    for _ in range(30):
        t.host(50)
        t.kernel("aten::neg", [8], dur=3)
    for event in t.events:
        if event["cat"] == "cuda_runtime":
            event.update(cat="xpu_runtime", name="urEnqueueKernelLaunch")
    assert "cuda" not in findings(t, tmp_path, "launch-bound")[0]["action"]


@pytest.mark.parametrize(
    ("stacks", "wanted"),
    [(None, "with_stack=True"), ("of ops", "record_function"), ("as frames", "record_function")],
)
def test_stacks_are_asked_for_only_where_the_trace_has_none(tmp_path, stacks, wanted):
    t = TraceBuilder()
    args = {"Call stack": "train.py(9): main"} if stacks == "of ops" else {}
    for _ in range(2):
        frame = t.frame("train.py(9): main") if stacks == "as frames" else nullcontext()
        with frame, t.range("cpu_op", "aten::neg", **args):
            t.launch(100)
        t.host(20_000)
    (found,) = findings(t, tmp_path, "host-work")
    assert wanted in found["action"]


def test_a_download_that_blocks_the_host_says_so(tmp_path):
    t = TraceBuilder()
    for _ in range(3):
        with t.step():
            t.launch(5000)
            t.read_back(size=100 << 20, dur=2000)
    (found,) = findings(t, tmp_path, "host-copies")
    assert "for all of their 2 ms. The host waits for each" in found["evidence"]
