"""Ops that are easy to cost wrongly: as constructed here, and in the reference cases."""

import json
import random
from dataclasses import replace

import pytest
from support.calls import cost
from support.needs import shared_path
from support.traces import H100, TraceBuilder

from rooflight import analyze
from rooflight.core.cost import UnknownCostError
from rooflight.core.ops import Attention
from rooflight.core.serving import ModelConfig, Setting
from rooflight.core.tensor import BF16
from rooflight.costs.formulas import attention_extent

CAUSAL_4096 = 4096 * 4097 // 2
# Every token through one expert, of 3,072 x 4,096 and 4,096 x 1,536.
ONE_EXPERT = 2 * 8192 * (3072 * 4096 + 4096 * 1536)


@pytest.mark.parametrize(
    ("name", "flops", "facts"),
    [
        ("flex-attention", 8 * 32 * CAUSAL_4096 * 4 * 128, {"basis": "estimated"}),
        ("conv-template", 2 * 64 * 56 * 56 * 512 * 512 * 9, {"basis": "exact", "family": "conv"}),
        ("allreduce-between-nodes", 0, {"efficiency": None}),
        ("moe-expert-parallel", 8 * ONE_EXPERT, {"basis": "upper bound"}),
        ("moe-shared-expert", (8 + 1) * ONE_EXPERT // 8, {"peak": "matrix_fp8"}),
        ("moe-int8-weights", 8 * ONE_EXPERT, {"peak": "matrix_bf16"}),
        ("attention-3xtf32", 8 * 16 * 2048**2 * 4 * 64, {"efficiency": pytest.approx(0.7, 0.01)}),
        ("attention-chunked", 8 * 8 * (8192 * 8193 // 2) * 4 * 128, {"basis": "exact"}),
        ("int8-matmul", 2 * 512 * 4096 * 14336, {"peak": "matrix_int8"}),
    ],
)
def test_the_reference_cases(name, flops, facts):
    document = analyze(shared_path(f"data/cases/{name}.json.gz")).to_dict()
    row = document["ops"][0]
    assert row["flops"] == flops * row["calls"]
    assert {key: row[key] for key in facts} == facts
    if row["peak"]:
        peak = document["device"]["peak_tflops"][row["peak"]]
        at_peak_us = sum(op["flops"] for op in document["ops"]) / (peak * 1e6)
        totals = document["totals"]
        assert totals["mfu"] == pytest.approx(at_peak_us / totals["window_us"], rel=0.02)
    # Only the INT8 product really is slow.
    assert any(found["rule"] == "below-roof" for found in document["findings"]) == (
        name == "int8-matmul"
    )


def typed(builder, name, *arguments, **more):
    """An op whose tensors are (type, shape), and may differ in type."""
    is_tensor = [isinstance(argument, tuple) for argument in arguments]
    pairs = list(zip(arguments, is_tensor, strict=True))
    lists = {
        "Input Dims": [arg[1] if tensor else [] for arg, tensor in pairs],
        "Input type": [arg[0] if tensor else "Scalar" for arg, tensor in pairs],
        "Concrete Inputs": ["" if tensor else str(arg) for arg, tensor in pairs],
    }
    return builder.range("cpu_op", name, **lists, **more)


def report(folder, name, *arguments, dur, kernel=None, top=None, device=H100, **more):
    builder = TraceBuilder(device)
    for _ in range(3):
        with builder.step():
            with typed(builder, name, *arguments, **more):
                builder.launch(dur, kernel or name)
            builder.sync()
    (folder / "trace.json").write_text(json.dumps(builder.document() | (top or {})))
    return analyze(folder / "trace.json").to_dict()


def bf16(*shape):
    return "c10::BFloat16", list(shape)


def flex(blocks=32):
    tables = [("int", [1, 1, blocks]), ("int", [1, 1, blocks, blocks])] * 2
    heads = bf16(8, 32, 4096, 128)
    return heads, heads, heads, ("float", [8, 32, 4096]), *tables, heads


def test_flex_attention_promises_no_gain_under_a_mask_that_is_not_seen(tmp_path):
    document = report(tmp_path, "triton_tem_fused_0", *flex(), dur=40_000)
    row = document["ops"][0]
    assert (row["family"], row["flops"]) == ("attention", 3 * 8 * 32 * CAUSAL_4096 * 4 * 128)
    assert document["findings"] == []
    unmasked = report(tmp_path, "triton_tem_fused_flex_attention_0", *flex(1), dur=40_000)
    assert unmasked["ops"][0]["flops"] == 3 * 8 * 32 * 4096**2 * 4 * 128
    assert [finding["rule"] for finding in unmasked["findings"]] == ["below-roof"]


def test_flex_attention_that_beats_a_causal_mask_gets_no_roof(tmp_path):
    row = report(tmp_path, "triton_tem_fused_flex_attention_0", *flex(), dur=300)["ops"][0]
    assert row["flops"] is None and "too fast" in row["reason"]


def test_the_backward_and_decoding_templates_of_flex_attention():
    q, stats, tables = "bf16[2,8,256,64]", "fp32[2,8,256]", ("int32[1,1,1]", "int32[1,1,1,1]")
    backward = cost("triton_tem_fused_zeros_1", q, q, q, stats, stats, q, q, q, *tables, q)
    assert backward.flops == 2 * 2 * 8 * 256 * 256 * 5 * 64
    kv, parts = "bf16[2,2,900,64]", "fp32[2,4,8,1]"
    arguments = "bf16[2,2,4,1,64]", kv, kv, parts, parts, *tables, "fp32[2,4,8,1,64]"
    assert cost("triton_tem_fused_flex_attention_0", *arguments).flops == 2 * 2 * 8 * 900 * 2 * 64


@pytest.mark.parametrize(
    ("buffers", "flops"),
    [
        ("8,16,32,32 64,16,3,3 8,64,16,16", 2 * 8 * 16 * 16 * 64 * 16 * 9),
        ("8,16,32,32 64,4,3,3 64 8,64,32,32", 2 * 8 * 32 * 32 * 64 * 4 * 9),
        # Patches have more taps than the result has positions.
        ("8,3,224,224 768,3,16,16 8,768,14,14", 2 * 8 * 14 * 14 * 768 * 3 * 256),
        # The gradients of the first, for its input and for its weight.
        ("8,64,16,16 64,16,3,3 8,16,32,32", 2 * 8 * 16 * 16 * 64 * 16 * 9),
        ("8,16,32,32 8,64,16,16 64,16,3,3", 2 * 8 * 16 * 16 * 64 * 16 * 9),
        ("64,64,32,32 64,64,32,32 64,64,3,3", 2 * 64 * 32 * 32 * 64 * 64 * 9),
    ],
)
def test_convolution_templates(buffers, flops):
    found = cost("triton_tem_fused_convolution_0", *(f"bf16[{shape}]" for shape in buffers.split()))
    assert (found.flops, found.matrix) == (flops, True)


def test_a_template_of_unknown_sizes_has_no_roof_unless_inductor_counts_it(tmp_path):
    arguments = "triton_tem_fused_7", bf16(4096 * 4096), bf16(4096 * 4096), bf16(4096, 4096)
    document = report(tmp_path, *arguments, dur=300)
    assert (document["ops"][0]["efficiency"], document["findings"]) == (None, [])
    counted = report(tmp_path, *arguments, dur=300, kernel_flop=2 * 4096**3)
    assert counted["ops"][0]["flops"] == 3 * 2 * 4096**3


def test_fp32_attention_on_tf32_units_is_rated_on_three_products(tmp_path):
    heads = ("float", [8, 16, 2048, 64])
    arguments = heads, heads, heads, "", False, 0.0, False
    name = "aten::_scaled_dot_product_efficient_attention"
    kernel = "fmha_cutlassF_f32_aligned_64x64_rf_sm80"
    document = report(tmp_path, name, *arguments, "", dur=2000, kernel=kernel)
    peak = document["device"]["peak_tflops"]["matrix_tf32"]
    expected = 3 * 4 * 8 * 16 * 2048**2 * 64 / (peak * 1e6) / 2000
    assert document["ops"][0]["efficiency"] == pytest.approx(expected, rel=1e-3)


def test_chunks_leave_the_pairs_that_a_mask_spelled_out_does():
    rng = random.Random(5)
    for _ in range(300):
        keys, chunk, window = rng.randint(1, 24), rng.randint(1, 9), rng.choice([None, 2, 5])
        queries, causal = rng.randint(1, keys), rng.choice([None, "bottom_right"])
        shape = Attention(2, 1, 1, queries, keys, 8, 8, BF16, causal, window, chunk=chunk)
        seen = [
            key
            for query in range(keys - queries, keys)
            for key in range(keys)
            if key // chunk == query // chunk
            and (not causal or key <= query)
            and (not window or key > query - window)
        ]
        found = attention_extent(shape)
        assert (found.pairs, found.keys) == (2 * len(seen), 2 * len(set(seen)))


def test_only_flash_attention_3_has_a_chunk_after_its_window():
    heads, options = ["bf16[1,64,2,8]"] * 3, (0.1, True, -1, -1, 16, 0.0)
    assert cost("flash_attn_3::fwd", *heads, *options).flops == 2 * 4 * (16 * 17 // 2) * 4 * 8
    assert cost("aiter::mha_fwd", *heads, *options).flops == 2 * (64 * 65 // 2) * 4 * 8


def experts(count, dtype="bf16", chosen=8):
    weights = f"{dtype}[{count},3072,4096]", f"{dtype}[{count},4096,1536]"
    return "bf16[8192,4096]", *weights, f"fp32[8192,{chosen}]", f"int32[8192,{chosen}]"


def sglang_experts(count, dtype="bf16", chosen=8, *, int8=(False, False), filters=True, **context):
    flags = None, None, "silu", True, False, False, *int8, False, False
    arguments = *experts(count, dtype, chosen), *flags, *[None] * 10, filters
    return cost("sglang::inplace_fused_experts", *arguments, **context)


def test_sglang_passes_no_map_of_the_experts_on_other_gpus():
    job = Setting(ranks=8)
    unknown = sglang_experts(16, setting=job)
    assert (unknown.flops, unknown.basis) == (8 * ONE_EXPERT, "upper bound")
    assert "--model-config" in unknown.note
    assert sglang_experts(16, filters=False, setting=job).basis == "estimated"
    configured = replace(job, config=ModelConfig(experts=128))
    found = sglang_experts(16, setting=configured)
    assert (found.flops, found.basis) == (ONE_EXPERT, "estimated")
    # All experts are here, split by width, with a shared one after them.
    assert sglang_experts(129, chosen=9, setting=configured).flops == 9 * ONE_EXPERT


def test_the_router_of_a_trace_tells_the_number_of_experts(tmp_path):
    builder, choices = TraceBuilder(H100), [("float", [8192, 8]), ("int", [8192, 8])]
    with typed(builder, "sgl_kernel::topk_softmax", *choices, bf16(8192, 128), True):
        builder.launch(9, "topkGatingSoftmax")
    weights = bf16(16, 3072, 4096), bf16(16, 4096, 1536)
    with typed(builder, "sglang::inplace_fused_experts", bf16(8192, 4096), *weights, *choices):
        builder.launch(600, "fused_moe_kernel")
    job = {"distributedInfo": {"rank": 0, "world_size": 8}}
    (tmp_path / "trace.json").write_text(json.dumps(builder.document() | job))
    assert analyze(tmp_path / "trace.json").to_dict()["ops"][0]["flops"] == ONE_EXPERT


@pytest.mark.parametrize(
    ("stacked", "chosen", "mask", "experts_a_token"),
    [
        (32, 8, 256, 1),
        (32, 8, 257, 1),
        (33, 10, 258, 1 + 1 / 8),
        (34, 11, 259, 1 + 2 / 8),
        (257, 9, None, 9),
    ],
)
def test_the_mask_of_aiter_counts_shared_and_spare_entries(stacked, chosen, mask, experts_a_token):
    arguments = *experts(stacked, "fp8", chosen), mask and f"int32[{mask}]"
    assert cost("vllm::rocm_aiter_fused_moe", *arguments).flops == experts_a_token * ONE_EXPERT


def test_int8_weights_run_on_int8_units_only_with_int8_activations():
    assert sglang_experts(8, "int8", int8=(True, False)).precision == "int8"
    assert sglang_experts(8, "int8", int8=(False, True)).precision == "bf16"
    for flags, precision in (((True, False), "int8"), ((False, True), "bf16")):
        arguments = *experts(16, "int8"), "silu", False, False, *flags, False, None, False, 128
        found = cost("vllm::fused_experts", *arguments, "int32[128]")
        assert (found.precision, found.flops) == (precision, ONE_EXPERT)


@pytest.mark.parametrize("bits", [4, 8])
def test_marlin_packs_by_its_number_of_bits(bits):
    weights = f"int32[8,256,{3072 * bits // 2}]", f"int32[8,96,{4096 * bits // 2}]"
    routing = "fp32[8192,8]", "fp32[8192,2]", "int32[8192,2]", -1, None
    workspace = [None] * 10 + ["int32[528]", bits]
    arguments = "bf16[8192,4096]", *weights, None, None, *routing, *workspace
    found = cost("sglang::fused_marlin_moe", *arguments)
    assert (found.flops, found.precision) == (2 * ONE_EXPERT, "bf16")


def test_an_op_that_its_caller_hands_the_same_data_reads_it_once(tmp_path):
    builder, values = TraceBuilder(H100), bf16(64, 49)
    with typed(builder, "aten::isnan", values), typed(builder, "aten::ne", values, values):
        builder.launch(9, "not_equal")
    with (
        typed(builder, "MeanBackward1", bf16(64, 1)),
        typed(builder, "aten::div", values, 49),
        typed(builder, "aten::div", values, ("long", [])),
    ):
        builder.launch(5, "divide")
    rows = analyze(builder.save(tmp_path)).to_dict()["ops"]
    assert [row["bytes"] for row in rows] == [64 * 49 * (2 + 1), 64 * 2 + 64 * 49 * 2]


def test_a_product_whose_rows_may_be_more_is_not_blamed_on_its_sizes(tmp_path):
    def rules(ranks):
        layer = "_Linear", bf16(50257, 1024), bf16(8192, 1024)
        job = {"distributedInfo": {"rank": 0, "world_size": ranks}}
        document = report(tmp_path, *layer, dur=3500, kernel="gemm", top=job)
        return [finding["rule"] for finding in document["findings"]]

    assert (rules(1), rules(8)) == (["misaligned-gemm"], [])


def test_an_op_without_its_matrices_has_a_reason():
    with pytest.raises(UnknownCostError, match="no shape"):
        cost("bitsandbytes::int8_linear_matmul", None, None)
