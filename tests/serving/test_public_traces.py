import json
from dataclasses import replace
from functools import cache

import polars as pl
import pytest
from support.engines import QWEN3_8B
from support.needs import shared_path

from rooflight._api.report import Report, analyze
from rooflight.core.ops import Gemm
from rooflight.core.serving import Deployment
from rooflight.readers.model_config import read_model_config

DECODE, EAGER, PREFILL = "mi300x-vllm-decode", "b200-vllm-eager", "mi300x-sglang-prefill"


@cache
def report(name, configured=False):
    def path(pattern):
        return shared_path("data/traces/" + pattern.format(name))

    return analyze(
        path("{}.json.gz"),
        capture=path("{}.capture.json.gz") if name == DECODE else None,
        model_config=path("configs/{}.config.json") if configured else None,
    )


def rows(name, family, configured=False):
    return [op for op in report(name, configured).to_dict()["ops"] if op["family"] == family]


@pytest.mark.parametrize(
    ("name", "configured", "least"),
    [
        (PREFILL, False, 0.99),
        (DECODE, False, 0.90),
        (EAGER, False, 0.30),
        (DECODE, True, 0.95),
        (EAGER, True, 0.95),
    ],
)
def test_share_with_a_roof_and_nothing_above_it(name, configured, least):
    document = report(name, configured).to_dict()
    assert document["totals"]["modelled_share"] >= least
    assert max(op["efficiency"] or 0 for op in document["ops"]) <= 1.05
    assert all(op["note"] for op in document["ops"] if op["basis"] not in (None, "exact"))


def test_the_summary_names_the_missing_sizes():
    eager, decode = (" ".join(str(report(name)).split()) for name in (EAGER, DECODE))
    assert "num_experts_per_tok and the expert width" in eager
    assert "needs sliding_window" in eager
    assert "needs sliding_window" in decode


@pytest.mark.parametrize(("name", "flops"), [(DECODE, 78.0e9), (PREFILL, 213.4e12)])
def test_a_wrapper_and_its_inner_product_count_once(name, flops):
    assert sum(op["flops"] for op in rows(name, "gemm")) == pytest.approx(flops, rel=0.001)


def test_every_replayed_kernel_finds_its_captured_op():
    graphs = report(DECODE).to_dict()["serving"]["graphs"]
    assert (graphs["launches"], graphs["with_op"]) == (421, 421)


def test_the_windowed_layers_are_the_fast_ones():
    full, windowed = rows(DECODE, "attention", configured=True)
    assert (full["calls"], full["flops"]) == (12, 12 * 4 * 64 * 64 * 55086)
    assert windowed["shape"].endswith("window 128")
    assert windowed["kernel"] == "kernel_unified_attention_2d"


def test_expert_sizes_come_from_the_captures_views():
    experts = rows(DECODE, "moe")[0]
    assert experts["flops"] == 24 * 2 * 32 * 4 * (3072 * 5888 + 2944 * 3072)
    assert "31.6 of 32 experts" in experts["note"]


def test_multimem_all_reduces_are_communication():
    assert sum(op["gpu_us"] for op in rows(EAGER, "collective")) == pytest.approx(2100, rel=0.03)


def test_overhead_inside_the_model_is_not_put_down_to_the_scheduler():
    (overhead,) = (f for f in report(EAGER).to_dict()["findings"] if f["rule"] == "host-work")
    assert overhead["action"].startswith("Drop --enforce-eager")


def matrix_totals(document):
    ops = [op for op in document["ops"] if op["family"] in ("gemm", "moe", "attention")]
    return sum(op["bytes"] or 0 for op in ops), sum(op["flops"] or 0 for op in ops)


def test_the_config_alone_agrees_with_the_capture():
    captured = report(DECODE, configured=True).to_dict()
    alone = analyze(
        shared_path(f"data/traces/{DECODE}.json.gz"),
        model_config=shared_path(f"data/traces/configs/{DECODE}.config.json"),
    ).to_dict()
    (step,) = alone["serving"]["phases"]
    figures = step["weight_bytes"] + step["kv_bytes"], step["flops"]
    assert figures == pytest.approx(matrix_totals(captured), rel=0.1)
    assert step["step_us"] == alone["totals"]["step_us"]
    assert alone["totals"]["modelled_share"] >= 0.9
    assert "takes 4.1 times its estimated floor" in str(alone["verdict"])
    for document, share in ((alone, 26), (captured, 29), (report(DECODE).to_dict(), 29)):
        assert f"with 67% of the time at {share}% of its roof" in document["verdict"]
    own, reference = alone["findings"][0], captured["findings"][0]
    assert own["rule"] == reference["rule"]
    assert own["saving_us"] == pytest.approx(reference["saving_us"], rel=0.01)


@pytest.mark.parametrize("name", [PREFILL, EAGER])
def test_with_the_ops_taken_away_each_product_finds_its_shape_again(name, tmp_path):
    config = shared_path(f"data/traces/configs/{EAGER}.config.json")
    if name == PREFILL:
        (config := tmp_path / "config.json").write_text(json.dumps(QWEN3_8B))
    recorded = report(name, configured=name == EAGER)._analysis
    launches = recorded.trace.launches.with_columns(op=pl.lit(None, pl.Int32))
    bare = replace(recorded.trace, launches=launches, model_config=read_model_config(config))
    estimated = replace(recorded, trace=bare)

    def products(analysis):
        rows = (analysis.work.rows[row] for row in analysis.work.row_of)
        shapes = (row.cost and row.cost.shape for row in rows)
        return [(own.m, own.n, own.k) if isinstance(own, Gemm) else None for own in shapes]

    assert products(estimated) == products(recorded)
    (step,) = Report(estimated, []).to_dict()["serving"]["phases"]
    figures = step["weight_bytes"] + step["kv_bytes"] + step["activation_bytes"], step["flops"]
    assert figures == pytest.approx(matrix_totals(Report(recorded, []).to_dict()), rel=0.1)


def test_recorded_shapes_contradict_a_wrong_split():
    recorded = report(EAGER, configured=True)._analysis
    split = replace(recorded.trace, deployment=Deployment(tensor_parallel=4))
    estimate = replace(recorded, trace=split).estimate
    assert estimate.is_misfit
    assert "million weights a GPU" in estimate.withheld
