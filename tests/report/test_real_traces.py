"""The public traces against their independently counted figures."""

import json
from functools import cache

import pytest
from support.needs import shared_path

import rooflight

BERT, QWEN = ["mi300x-bert", "h100-bert"], ["mi300x-qwen", "h100-qwen"]
TIMESFORMER = ["mi300x-timesformer", "h100-timesformer"]
INFERENCE = [*BERT, *QWEN, *TIMESFORMER, "mi300x-owlv2", "mi300x-sd35-compiled"]
WITH_SHAPES = [*INFERENCE, "mi300x-resnet-train", "mi300x-inductor"]
EVERY = [
    *WITH_SHAPES,
    *(
        "b200-vllm-eager",
        "mi300x-vllm-decode",
        "mi300x-vllm-decode.capture",
        "mi300x-sglang-prefill",
    ),
    *("mi210-gpu-only", "mi300x-norms", "mi250-train", "cpu-only", "a100-event-sync", "a100-nccl"),
    *("a100-alexnet-no-shapes", "a100-train-2022", "a100-simple-add"),
    *("two-ranks/rank-0", "two-ranks/rank-1"),
]


@cache
def report(name):
    return rooflight.analyze(shared_path(f"data/traces/{name}.json.gz")).to_dict()


@cache
def references():
    return json.loads(shared_path("data/traces/expected.json").read_text())["traces"]


def rules(name):
    return [finding["rule"] for finding in report(name)["findings"]]


def test_every_profiler_trace_is_listed_here():
    listed = {
        name
        for name, one in references().items()
        if one.get("independent", {}).get("format") == "kineto"
    }
    assert listed == {f"{name}.json.gz" for name in EVERY}


@pytest.mark.parametrize("name", EVERY)
def test_totals_equal_the_census_and_the_parts_sum_to_them(name):
    found, expected = report(name), references()[f"{name}.json.gz"]["independent"]
    totals = found["totals"]
    assert totals["kernels"] == expected["kernel_count"]
    assert totals["kernel_us"] == pytest.approx(expected["kernel_dur_sum_us"], abs=0.01)
    assert totals["gpu_busy_us"] == pytest.approx(expected["gpu_busy_us"], rel=1e-4)
    assert totals["earlier_launches"] == expected["gpu_events_without_launch_call"]["count"]
    assert sum(op["gpu_us"] for op in found["ops"]) == pytest.approx(
        expected["gpu_event_dur_sum_us"], abs=0.01
    )
    assert sum(found["budget"].values()) == pytest.approx(totals["window_us"], abs=0.001)
    for step in found["steps"]:
        assert sum(step["budget"].values()) == pytest.approx(step["window_us"], abs=0.001)
    assert all(0 < one["saving_us"] < totals["step_us"] for one in found["findings"])


@pytest.mark.parametrize("name", WITH_SHAPES)
def test_gemm_flops_match_tracelens_and_nearly_all_time_has_a_believable_roof(name):
    found, peer = report(name), references()[f"{name}.json.gz"]["tracelens"][0]
    flops = sum(op["flops"] or 0 for op in found["ops"] if op["family"] == "gemm")
    assert flops == pytest.approx(peer["gemm_flops"], rel=0.002)
    assert found["totals"]["modelled_share"] >= 0.99
    modelled = [op for op in found["ops"] if op["floor_us"]]
    above = [op for op in modelled if op["efficiency"] > 1.05]
    assert sum(op["gpu_us"] for op in above) < 0.01 * sum(op["gpu_us"] for op in modelled)
    assert all(op["flag"] for op in above)


def test_bert_has_latency_bound_rows():
    assert "LATENCY_BOUND" in {op["bound"] for op in report("mi300x-bert")["ops"]}


@pytest.mark.parametrize("name", [*INFERENCE, "b200-vllm-eager"])
def test_the_replay_predicts_the_span_and_the_starts(name):
    replay = report(name)["replay"]
    assert replay["predicted_us"] == pytest.approx(replay["measured_us"], rel=0.01)
    assert replay["median_start_error_us"] < 0.005 * replay["measured_us"]


@pytest.mark.parametrize("name", ["mi300x-resnet-train", "a100-train-2022"])
def test_the_replay_predicts_the_span_of_several_streams(name):
    replay = report(name)["replay"]
    assert replay["predicted_us"] == pytest.approx(replay["measured_us"], rel=0.03)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mi300x-owlv2", "image_processing_owlv2.py"),
        *((one, "image_processing_videomae.py") for one in TIMESFORMER),
    ],
)
def test_preprocessing_comes_first_and_attention_second(name, file):
    # Only OWLv2's pipeline prepares its images inside a DataLoader.
    first = "data-loading" if "owlv2" in name else "host-work"
    assert rules(name)[:2] == [first, "unfused-attention"]
    assert file in report(name)["findings"][0]["where"]


def test_the_first_findings_of_the_other_models():
    assert [rules(name)[0] for name in BERT] == ["launch-bound"] * 2
    assert rules("mi300x-resnet-train")[0] == "exposed-communication"
    assert all("fusable-chain" in rules(name)[:3] for name in QWEN)


def test_with_much_unexplained_time_the_host_gains_no_more_than_the_idle_that_it_causes():
    found = report("two-ranks/rank-1")
    caused = sum(
        found["budget"][cause] for cause in ("idle_host_work", "idle_launch", "idle_blocked")
    )
    assert found["combined"]["saving_us"] <= caused / found["totals"]["steps"] + 0.001
    assert any("unexplained" in caveat for caveat in found["findings"][0]["caveats"])


def test_a_long_blocking_copy_is_credited_with_little():
    analysed = rooflight.analyze(shared_path("data/traces/h100-timesformer.json.gz"))
    found = analysed.to_dict()
    assert max(site["host_us"] for site in found["blocking_calls"]) == pytest.approx(125_949, abs=1)
    assert all(
        one["saving_share"] < 0.02
        for one in found["findings"]
        if one["rule"] == "blocking-readback"
    )
    assert analysed.what_if(remove_sync="all").saving_us < 0.02 * found["totals"]["step_us"]


@pytest.mark.parametrize(
    ("name", "wait_us", "step_us"),
    [("mi300x-sglang-prefill", 493_366, 494_000), ("mi300x-vllm-decode", 8_371, 10_743)],
)
def test_an_opening_wait_is_no_part_of_the_step(name, wait_us, step_us):
    """The wait ends where the raw events show the main stream's first work."""
    found = report(name)
    assert found["budget"]["earlier_work"] == pytest.approx(wait_us, rel=0.001)
    assert found["totals"]["step_us"] == pytest.approx(step_us, rel=0.001)
    assert found["replay"]["predicted_us"] == pytest.approx(
        found["replay"]["measured_us"], rel=0.03
    )
    assert not {"host-work", "blocking-readback", "host-copies"} & set(rules(name))
    assert found["warnings"] == []


@pytest.mark.parametrize(
    ("name", "stalls_us"),
    # The sums of the launch calls that take over a millisecond, from the raw events.
    [("a100-cold-start", 486_400), ("mi250-train", 6_543), ("mi300x-norms", 1_089_900)],
)
def test_a_cold_trace_leads_with_warm_up_and_no_other_fix_is_credited_with_it(name, stalls_us):
    first, *others = report(name)["findings"]
    assert first["rule"] == "warm-up"
    assert first["saving_us"] == pytest.approx(stalls_us, rel=0.06)
    rest = report(name)["totals"]["step_us"] - first["saving_us"]
    assert all(finding["saving_us"] <= rest for finding in others)


def test_the_gain_from_hiding_resnets_communication_is_what_its_host_allows():
    found = report("mi300x-resnet-train")
    first, host_us = found["findings"][0], sum(step["host_us"] for step in found["steps"]) / 3
    assert first["saving_us"] == pytest.approx(found["totals"]["step_us"] - host_us, rel=0.15)
    assert (first["limited_by"], first["together"]["rule"]) == ("host", "launch-bound")
    assert first["together"]["saving_us"] > first["saving_us"]


def test_the_heading_has_the_time_that_the_shares_are_of():
    """10 ms of this window belong to work that was launched before the recording."""
    text = str(rooflight.analyze(shared_path("data/traces/h100x2-nsys-before.sqlite")))
    assert "290 ms of 300 ms, no steps" in text
    assert "Time budget of the 290 ms window" in text
