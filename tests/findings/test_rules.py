"""Each rule on a constructed step, with the saving worked out by hand."""

import re

import pytest
from support.traces import CALL, GAP, H100, LATENCY, MI300X, WAKE, TraceBuilder

import rooflight

FIRST = CALL + LATENCY


def report(builder, folder):
    return rooflight.analyze(builder.save(folder)).to_dict()


def findings(builder, folder, rule):
    return [one for one in report(builder, folder)["findings"] if one["rule"] == rule]


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("device", [H100, MI300X], ids=["nvidia", "rocm"])
def test_36_read_backs_are_one_finding(tmp_path, device, steps):
    t = TraceBuilder(device)
    for _ in range(steps):
        with t.step():
            t.launch(100)
            for _ in range(36):
                t.launch(100)
                with t.frame("decoder.py(88): layer"):
                    t.read_back(size=8, dur=3)
                t.host(20)
            t.launch(100)
            t.sync()
    (found,) = findings(t, tmp_path, "blocking-readback")
    # Between two kernels there is a gap, the copy, the wake-up, Python and a launch. Without the
    # read-back the next kernel is queued in time, and only the gap remains.
    each = (GAP + 3 + WAKE + 20 + CALL + LATENCY) - GAP
    assert found["saving_us"] == pytest.approx(36 * each, rel=0.002)
    assert (found["count_per_step"], found["where"]) == (36, "decoder.py(88): layer")
    assert "36" in found["title"]
    assert ".item()" in found["action"] and "fold" not in found["action"]


def test_waiting_for_useful_work_is_no_saving(tmp_path):
    t = TraceBuilder()
    with t.step():
        t.launch(100_000)
        t.read_back()
    found = report(t, tmp_path)
    assert found["blocking_calls"][0]["host_us"] > 99_000
    assert found["findings"] == []


def test_host_work_names_its_frame_and_saves_only_what_the_gpu_lost(tmp_path):
    t = TraceBuilder()
    with t.step(), t.frame("main.py(1): step"):
        t.launch(3000)
        with t.frame("data.py(7): augment"), t.frame("numpy/core/x.py(2): resize"):
            t.host(10_000)
        t.launch(3000)
    (found,) = findings(t, tmp_path, "host-work")
    assert found["where"] == "data.py(7): augment"
    assert found["saving_us"] == pytest.approx((10_000 + CALL) - (3000 + GAP))
    assert "inflates" in found["caveats"][0]


def test_the_profilers_own_stall_is_neither_host_work_nor_a_gain(tmp_path):
    t = TraceBuilder()
    t.launch(10)
    t.event("overhead", "Activity Buffer Request", t.now + 20, 1500, pid=-1, tid=0)
    t.host(1550)
    t.launch(10)
    found = report(t, tmp_path)
    assert (found["budget"]["idle_profiler"], found["budget"]["idle_host_work"]) == (1500, 0)
    assert found["combined"]["saving_us"] <= 50 + CALL


def test_slow_launches_gain_what_a_graph_would(tmp_path):
    t = TraceBuilder()
    with t.step():
        for _ in range(50):
            t.host(40)
            t.launch(5)
    (found,) = findings(t, tmp_path, "launch-bound")
    assert found["saving_us"] == pytest.approx(49 * ((40 + CALL) - (5 + GAP)))


def test_only_the_exposed_part_of_a_collective_is_a_gain_and_it_is_marked_inferred(tmp_path):
    t = TraceBuilder()
    with t.step():
        t.launch(100)
        t.wait(stream=20, other=7, named=False)
        t.launch(500, "ncclDevKernel_AllReduce", stream=20)
        t.launch(200)
        t.wait(stream=7, other=20, named=False)
        t.launch(300)
    (found,) = findings(t, tmp_path, "exposed-communication")
    assert (found["saving_us"], found["inferred"]) == (pytest.approx(500 - 200), True)


def attention(t, heads=16, length=4096, size=64):
    scores = [heads, length, length]
    t.kernel("aten::bmm", [heads, length, size], [heads, size, length], dur=400)
    t.kernel("aten::mul", scores, 0.125, dur=400)
    t.kernel("aten::_softmax", scores, -1, False, dur=800)
    t.kernel("aten::bmm", scores, [heads, length, size], dur=400)


def test_unfused_attention_is_one_finding_and_no_other_rule_claims_its_kernels(tmp_path):
    t = TraceBuilder()
    with t.step():
        attention(t)
        attention(t)
    (found,) = report(t, tmp_path)["findings"]
    # FlashAttention 3 was measured at 168 us for these sizes on an H100.
    fused = 168
    assert (found["rule"], found["count_per_step"]) == ("unfused-attention", 2)
    assert found["saving_us"] == pytest.approx(2 * (2000 + 3 * GAP - fused), abs=0.3 * fused)


def test_attention_that_fell_back_is_not_told_to_call_what_it_already_calls(tmp_path):
    t = TraceBuilder()
    with t.op("aten::_scaled_dot_product_attention_math"):
        attention(t)
    assert "fell back" in findings(t, tmp_path, "unfused-attention")[0]["action"]


def test_a_classifier_softmax_is_not_attention(tmp_path):
    t = TraceBuilder()
    t.kernel("aten::mm", [4096, 64], [64, 1000], dur=400)
    t.kernel("aten::_softmax", [4096, 1000], -1, False, dur=800)
    t.kernel("aten::mm", [4096, 64], [64, 64], dur=400)
    assert findings(t, tmp_path, "unfused-attention") == []


def test_a_chain_is_fused_down_to_its_outside_operands(tmp_path):
    t, x = TraceBuilder(), [8192, 8192]
    with t.step():
        t.kernel("aten::silu", x, dur=150)
        t.kernel("aten::mul", x, x, dur=200)
    (found,) = findings(t, tmp_path, "fusable-chain")
    assert "SwiGLU" in found["title"]
    # Three tensors remain, and PyTorch's vectorised kernels move 3,000 GB/s on an H100.
    assert found["saving_us"] == pytest.approx(150 + GAP + 200 - 3 * 2 * 8192**2 / 3e6, rel=0.02)


def test_the_host_time_of_a_chain_leaves_out_a_stall_for_loading_its_kernel(tmp_path):
    t, x = TraceBuilder(), [64, 64]
    with t.step():
        for chain in range(20):
            t.kernel("aten::mm", x, x, dur=2)
            t.kernel("aten::silu", x, dur=2)
            t.host(40)
            if not chain:
                t.call("cuModuleLoadData", until=t.now + 50_000)
            t.kernel("aten::mul", x, x, dur=2)
    (found,) = findings(t, tmp_path, "fusable-chain")
    said = re.search(r"take the host ([\d.]+) (\w+)", found["evidence"])
    assert (float(said[1]), said[2]) == (pytest.approx(20 * (40 + CALL), rel=0.1), "us")


def test_a_fill_inside_a_library_op_is_no_part_of_a_chain(tmp_path):
    t, x = TraceBuilder(), [8192, 8192]
    with t.step():
        with t.op("vendor::convolve", x):
            t.launch(300, "implicit_convolve_sgemm")
            t.launch(60, "Memset (Device)", cat="gpu_memset", bytes=2 * 8192**2)
        t.kernel("aten::relu", x, dur=150)
    assert not findings(t, tmp_path, "fusable-chain")


def test_fixes_that_share_time_are_replayed_together_and_not_added(tmp_path):
    t = TraceBuilder()
    with t.step():
        for _ in range(40):
            t.host(50)
            t.kernel("aten::neg", [1024], dur=3)
    found = report(t, tmp_path)
    savings = [one["saving_us"] for one in found["findings"]]
    assert (
        sum(savings) > found["totals"]["step_us"] > found["combined"]["saving_us"] >= max(savings)
    )


def test_a_healthy_step_has_nothing_large_to_fix(tmp_path):
    t = TraceBuilder()
    with t.step():
        for _ in range(20):
            t.kernel("aten::mm", [8448, 8192], [8192, 8192], dur=1500)
    found = report(t, tmp_path)
    assert found["findings"] == []
    assert "nothing large to fix" in found["verdict"]


def test_a_rule_that_lacks_its_input_says_so_rather_than_fine(tmp_path):
    t = TraceBuilder()
    t.kernel("aten::mm", dur=5000)
    found = report(t, tmp_path)
    assert found["not_checked"]["below-roof"] == "no shapes"
    assert "could not be rated" in found["verdict"]
