import numpy as np
import pytest
from support.traces import CALL, GAP, H100, LATENCY, MI300X, WAKE, TraceBuilder

import rooflight
from rooflight.analysis.timeline.host_profile import levels_around
from rooflight.readers import read_trace


def spent(budget):
    return {cause: us for cause, us in budget.items() if us}


def report(builder, folder, **options):
    return rooflight.analyze(builder.save(folder), **options).to_dict()


def test_overlap_counts_once_and_compute_comes_first(tmp_path):
    t = TraceBuilder()
    t.launch(100)  # 10 to 110
    t.launch(200, "ncclDevKernel_AllReduce", stream=20)  # 14 to 214
    t.work(
        t.call("MemcpyAsync"),
        "Memcpy HtoD (Pinned -> Device)",
        300,
        t.now + LATENCY,
        21,
        "gpu_memcpy",
    )  # 18 to 318
    found = report(t, tmp_path)
    assert spent(found["budget"]) == {
        "idle_launch": 10,
        "compute": 100,
        "exposed_communication": 104,
        "exposed_copies": 104,
    }
    assert (found["totals"]["window_us"], found["totals"]["gpu_busy_us"]) == (318, 308)


@pytest.mark.parametrize("device", [H100, MI300X], ids=["nvidia", "rocm"])
def test_every_gap_gets_its_cause(tmp_path, device):
    t = TraceBuilder(device)
    with t.step():
        t.host(5000)
        t.launch(100)
        t.launch(100)
        with t.frame("loop.py(9): decode"):
            t.read_back(size=8, dur=3)
        t.host(20)
        t.launch(2)
        t.host(50)
        t.launch(2)
    found = report(t, tmp_path)
    assert spent(found["budget"]) == {
        "idle_host_work": 5000,
        "idle_launch": (CALL + LATENCY) + (50 + CALL - 2),
        "compute": 204,
        "exposed_copies": 3,
        # On ROCm the gap before the copy falls inside the one blocking call.
        "idle_dispatch": GAP if t.amd else 2 * GAP,
        "idle_blocked": GAP * t.amd + WAKE + 20 + CALL + LATENCY,
    }
    (site,) = found["blocking_calls"]
    assert (site["where"], site["bytes"], site["direction"]) == ("loop.py(9): decode", 8, "to host")


def test_a_gap_before_a_stream_that_waited_is_that_wait(tmp_path):
    t = TraceBuilder()
    t.launch(100)
    t.wait(stream=20, other=7)
    t.launch(50, stream=20)
    assert report(t, tmp_path)["budget"]["idle_stream_wait"] == GAP


def three_steps():
    t = TraceBuilder()
    for duration in (100, 200, 300):
        with t.step():
            t.launch(duration)
            t.host(46)
    return t


def test_the_steps_share_out_the_window_even_when_the_gpu_lags(tmp_path):
    found = report(three_steps(), tmp_path)
    assert [step["window_us"] for step in found["steps"]] == [110, 201, 301]
    assert [step["budget"]["compute"] for step in found["steps"]] == [100, 200, 300]
    assert found["totals"]["window_us"] == 612


@pytest.mark.parametrize("choice", [2, "2", "2-2", "ProfilerStep#2", [2]])
def test_a_chosen_step_shows_the_work_of_others_apart(tmp_path, choice):
    found = report(three_steps(), tmp_path, steps=choice)
    assert (found["totals"]["kernels"], found["totals"]["window_us"]) == (1, 311 - 50)
    assert spent(found["budget"]) == {"unselected_work": 60, "idle_dispatch": 1, "compute": 200}


def test_an_unknown_step_lists_the_known_ones(cli, tmp_path):
    outcome = cli("report", three_steps().save(tmp_path), "--steps", "9")
    assert outcome.status == 2
    assert "Its steps are 1, 2, 3" in outcome.err


def test_a_cut_off_last_step_is_kept_and_flagged(tmp_path):
    t = three_steps()
    with t.step():
        t.host(500)
    found = report(t, tmp_path)
    assert [step["partial"] for step in found["steps"]] == [False, False, False, True]
    # When steps follow each other, a gap stands in for the first launch's latency.
    assert found["totals"]["step_us"] == (100 + 200 + 300 + 3 * GAP) / 3


def test_several_gpus_give_means_and_each_its_own(tmp_path):
    t = TraceBuilder()
    t.launch(100)
    t.launch(40, stream=8)["args"]["device"] = 1
    found = report(t, tmp_path)
    assert (found["totals"]["gpu_busy_us"], found["budget"]["compute"]) == (140, 70)
    assert [one["budget"]["compute"] for one in found["devices"]] == [100, 40]


def test_only_the_innermost_of_thousands_of_overlapping_frames_are_followed(tmp_path):
    t = TraceBuilder()
    t.launch(10)
    for number in range(2000):
        t.event("python_function", f"a.py({number}): f", t.now + 200 * number, 650)
    nest = read_trace(t.save(tmp_path)).frame_nest
    assert levels_around(nest, np.array([1999, 1])).T.tolist() == [
        [*range(1999, 1487, -1)],
        [1, 0, *[-1] * 510],
    ]
