"""Steps rated from the config alone, against arithmetic that is spelled out."""

import pytest
from support import engines
from support.engines import (
    ALL_REDUCE,
    ATTENTION,
    DEEPSEEK_V3,
    LLAMA_8B,
    NORM,
    QWEN3_30B,
    attention_block,
    dense_mlp,
    experts,
    model,
    product,
    vllm_decode,
)

H100_BYTES_A_US = 3.35e6
LAYER = 4096 * (6144 + 4096 + 3 * 14336)
HEAD = 4096 * 128256
LLAMA = model([attention_block() + dense_mlp()] * 32)
QWEN = model([attention_block() + experts(150)] * 48)


@pytest.fixture
def given(tmp_path):
    def arguments(kernels, config, annotation=None, *, ranks=None, steps=1, after=0):
        built = engines.replays(*[(annotation or vllm_decode(), kernels)] * steps, after=after)
        return engines.save(tmp_path, built, config, ranks)

    return arguments


@pytest.fixture
def report(cli, given):
    def run(*inputs, flags=(), **options):
        return cli("report", *given(*inputs, **options), *flags, "--json", "-").json

    return run


def phase(document):
    return document["serving"]["phases"][0]


def estimated(document):
    return {op["name"]: op for op in reversed(document["ops"]) if op["from_config"]}


def test_a_dense_decode_step(report):
    document = report(LLAMA, LLAMA_8B)
    step, cache = phase(document), 32 * 32_000 * 2 * 8 * 128 * 2
    assert (step["weight_bytes"], step["kv_bytes"]) == (2 * (32 * LAYER + HEAD), cache)
    assert step["flops"] == 2 * 32 * (32 * LAYER + HEAD) + 32 * 32_000 * 4 * 32 * 128
    stored_us = (step["weight_bytes"] + cache) / H100_BYTES_A_US
    assert stored_us < step["floor_us"] < 1.02 * stored_us
    assert step["step_us"] == document["totals"]["step_us"]
    assert step["efficiency"] == pytest.approx(step["floor_us"] / step["step_us"], rel=1e-4)
    assert step["bandwidth_utilisation"] == pytest.approx(stored_us / step["step_us"], rel=1e-4)
    assert step["limit_tokens_per_s"] == pytest.approx(32e6 / step["floor_us"])
    assert (step["basis"], step["bound"], step["reason"]) == ("estimated", "MEMORY_BOUND", None)


def test_the_order_gives_each_kernel_its_shape(report):
    document = report(LLAMA, LLAMA_8B, steps=2)
    rows = estimated(document)
    assert rows["down_proj"]["shape"] == "bf16[32,14336] bf16[4096,14336]"
    assert (rows["down_proj"]["calls"], rows["down_proj"]["gpu_us"]) == (64, 64 * 45)
    assert rows["activation"]["bytes"] == 64 * 32 * 3 * 14336 * 2
    assert {op["basis"] for op in document["ops"]} == {"estimated"}
    assert document["totals"]["modelled_share"] == 1
    assert sum(op["launches"] for op in document["ops"]) == 2 * len(LLAMA)


def test_a_split_product_and_a_head_after_the_annotation(report):
    end = ("void cublasLt::splitKreduce_kernel<32, 16, int>(float)", 2)
    kernels = model([attention_block() + dense_mlp() + [end]] * 32)
    rows = estimated(report(kernels, LLAMA_8B, steps=3, after=1))
    assert (rows["down_proj"]["calls"], rows["down_proj"]["launches"]) == (96, 192)
    assert rows["lm_head"]["flops"] == rows["lm_head"]["calls"] * 2 * 32 * HEAD


@pytest.mark.parametrize(
    "kernels",
    [
        model([[product(16, 1), *attention_block(), *dense_mlp()]] * 32),
        # As many products as the layers have, but the times show that they are others.
        model([attention_block() + dense_mlp(times=(45, 85))] * 32),
    ],
    ids=["another count", "another order"],
)
def test_products_that_the_order_does_not_settle_are_a_group(report, kernels):
    rows = estimated(report(kernels, LLAMA_8B))
    assert "qkv_proj" not in rows
    assert rows["gemm_group"]["from_config"] == "group"
    assert rows["gemm_group"]["flops"] == pytest.approx(2 * 32 * (32 * LAYER + HEAD))
    weights_us = 2 * (32 * LAYER + HEAD) / H100_BYTES_A_US
    assert rows["gemm_group"]["floor_us"] == pytest.approx(weights_us, rel=0.02)


def test_experts_are_read_as_often_as_even_routing_reaches_them(report):
    row = estimated(report(QWEN, QWEN3_30B))["experts"]
    expert, used = 3 * 2048 * 768, 128 * (1 - (120 / 128) ** 32)
    assert (row["calls"], row["launches"]) == (48, 4 * 48)
    assert row["flops"] == 48 * 2 * 32 * 8 * expert
    assert row["bytes"] == pytest.approx(48 * used * expert * 2, rel=0.001)


def deepseek(collective, *, shared=True, scale=1):
    def fp8(size, dur, grouped=0):
        name = f"void deep_gemm::sm90_fp8_gemm_1d2d_impl<{size}u, (deep_gemm::GemmType){grouped}>"
        return name, dur * scale

    attending = [("void flash_fwd_splitkv_mla_kernel<cutlass::bfloat16_t>(Params)", 40 * scale)]
    block = [NORM, fp8(1, 9), fp8(2, 5), product(1, 3 * scale), *attending, product(2, 3 * scale)]
    block += [fp8(3, 9), collective, NORM]
    routed = [product(8, 4), engines.TOP_K, fp8(6, 250, 1), fp8(7, 130, 1)]
    sparse = [*block, *([fp8(8, 4), fp8(9, 3)] if shared else []), *routed, collective]
    return model([[*block, fp8(4, 15), fp8(5, 9), collective]] * 3 + [sparse] * 58)


@pytest.mark.parametrize("shared", [True, False], ids=["shared apart", "shared fused"])
def test_latent_attention_under_tensor_parallelism(report, shared):
    document = report(deepseek(ALL_REDUCE, shared=shared), DEEPSEEK_V3, ranks=8)
    step, rows = phase(document), estimated(document)
    # Every GPU reads the whole latent cache, for its 16 heads.
    assert step["kv_bytes"] == 61 * 32_000 * 576 * 2
    assert rows["attention"]["flops"] == 61 * 32_000 * 16 * 2 * (576 + 512)
    assert rows["qkv_a_proj"]["shape"] == "fp8[32,7168] fp8[2112,7168]"
    attention = 7168 * 2112 + (1536 * 128 * 192 + 512 * 128 * 256 + 128 * 128 * 7168) / 8
    sparse = (256 * (1 - (248 / 256) ** 32) + 1) * 3 * 7168 * 2048 / 8 + 2 * 256 * 7168
    expected = 61 * attention + 3 * 3 * 7168 * 18432 / 8 + 58 * sparse + 2 * 129280 * 7168 / 8
    assert step["weight_bytes"] == pytest.approx(expected)


def test_expert_parallelism_needs_its_flag_and_then_takes_the_other_batches(report):
    kernels = deepseek(("void deep_ep::internode_ll::dispatch<true, 7168>(void*)", 20), scale=8)
    withheld = phase(report(kernels, DEEPSEEK_V3, ranks=32))
    assert withheld["floor_us"] is None
    assert "--expert-parallel" in withheld["reason"]
    row = estimated(report(kernels, DEEPSEEK_V3, ranks=32, flags=["--expert-parallel", 32]))
    assert row["experts"]["flops"] == 58 * 2 * 32 * 8 * 3 * 7168 * 2048
    assert row["experts"]["bytes"] == pytest.approx(58 * 8 * 3 * 7168 * 2048, rel=0.01)


def test_all_reduces_of_an_unknown_job_need_the_parallel_size(report):
    kernels = model([[*attention_block(), ALL_REDUCE, *dense_mlp(), ALL_REDUCE]] * 32)
    assert "give --tensor-parallel" in phase(report(kernels, LLAMA_8B))["reason"]
    step = phase(report(kernels, LLAMA_8B, flags=["--tensor-parallel", 4]))
    assert step["weight_bytes"] == 2 * (32 * LAYER + HEAD) / 4
    # Without them, the job's other GPUs are copies.
    assert phase(report(LLAMA, LLAMA_8B, ranks=4))["weight_bytes"] == 2 * (32 * LAYER + HEAD)


def test_windows_bound_the_cache_that_is_read(report):
    kernels = model([attention_block(times=(30, 900, 20)) + dense_mlp()] * 42)
    kernels[-1] = product(384, 700)
    step = phase(report(kernels, engines.GEMMA2_9B, vllm_decode(8, 8000)))
    assert step["kv_bytes"] == 8 * 21 * (8000 + 4096) * 2 * 8 * 256 * 2


def test_linear_layers_read_and_write_their_state(report):
    delta = [NORM, product(1, 30), product(2, 3), ("fused_recurrent_gated_delta_rule_fwd", 40)]
    linear, full = [*delta, product(3, 9), *experts(200)], attention_block() + experts(200)
    kernels = model([linear, linear, linear, full] * 12)
    shared = [
        extra for kernel in kernels for extra in [kernel] * (3 if kernel == product(8, 4) else 1)
    ]
    step = phase(report(shared, engines.QWEN3_NEXT))
    assert step["kv_bytes"] == 12 * 32_000 * 2 * 2 * 256 * 2 + 36 * 32 * 2 * 32 * 128 * 128 * 2


@pytest.mark.parametrize(
    "annotation", ["execute_context_0(0)_generation_32(32)", "step[DECODE bs=32]"]
)
def test_without_lengths_attention_is_left_out_until_a_flag_gives_them(report, annotation):
    document = report(LLAMA, LLAMA_8B, annotation)
    step = phase(document)
    assert (step["kv_bytes"], step["flops"]) == (None, 2 * 32 * (32 * LAYER + HEAD))
    assert "--context-length" in step["reason"]
    assert "attention" not in estimated(document)
    flagged = phase(report(LLAMA, LLAMA_8B, annotation, flags=["--context-length", 1000]))
    assert flagged["kv_bytes"] == phase(report(LLAMA, LLAMA_8B))["kv_bytes"]


def test_a_mixed_step_has_logits_only_for_each_request(report):
    name = "step[MIXED bs=9 c=1 g=8 c_sq=24 c_sk=124 c_sqsq=576 c_sqsk=2976 g_sq=8 g_sk=800 "
    name += "g_sqsq=8 g_sqsk=800 forward_id=7]"
    pairs = sum(range(101, 125)) + 800
    expected = 2 * (32 * 32 * LAYER + 9 * HEAD) + 32 * pairs * 4 * 32 * 128
    assert phase(report(LLAMA, LLAMA_8B, name))["flops"] == expected


def test_a_draft_model_is_not_rated_as_the_target(cli, tmp_path):
    draft = ("step[DRAFT bs=8 g_sq=8 g_sqsq=8 g_sqsk=800 g_sk=800]", model([attention_block()]))
    verify = ("step[VERIFY bs=8 g_sq=32 g_sqsq=128 g_sqsk=3200 g_sk=800]", LLAMA)
    inputs = engines.save(tmp_path, engines.replays(draft, verify, draft, verify), LLAMA_8B)
    drafted, verified = cli("report", *inputs, "--json", "-").json["serving"]["phases"]
    assert (drafted["flops"], verified["tokens"]) == (None, 32)
    assert "draft model" in drafted["reason"]


def test_types_come_from_the_flag_the_config_or_the_kernels(report):
    in_fp8 = model([attention_block(kind="qqtst") + dense_mlp(kind="qqtst")] * 32)
    unnamed = [(f"gemm_{name[10:13]}" if "nvjet" in name else name, dur) for name, dur in LLAMA]
    quantised = LLAMA_8B | {"quantization_config": {"quant_method": "fp8"}}
    for source, document in {
        "trace": report(in_fp8, LLAMA_8B),
        "config": report(unnamed, quantised),
        "flag": report(unnamed, LLAMA_8B, flags=["--weight-dtype", "FP8"]),
    }.items():
        assert phase(document)["weight_bytes"] == 32 * LAYER + 2 * HEAD
        assert document["serving"]["estimate"]["settings"][0]["source"] == source
    halved = phase(report(LLAMA, LLAMA_8B, flags=["--kv-dtype", "fp8_e4m3"]))
    assert halved["kv_bytes"] == 32 * 32_000 * 2 * 8 * 128


def test_an_unknown_type_is_not_guessed(report):
    packed = [("void marlin::Marlin<1125899906909960>" if "nvjet" in n else n, d) for n, d in LLAMA]
    bare = model([[("gemm", 30), (ATTENTION, 60), *[("gemm", 60)] * 3]] * 32)[:-1]
    for kernels, config in ((packed, LLAMA_8B), (bare, LLAMA_8B | {"torch_dtype": None})):
        document = report(kernels, config)
        assert (phase(document)["weight_bytes"], estimated(document)) == (None, {})
        assert "give --weight-dtype" in phase(document)["reason"]


@pytest.mark.parametrize(
    ("kernels", "config", "words"),
    [
        (LLAMA, engines.QWEN3_8B, "36 layers with attention, but a step's kernels show 32"),
        (LLAMA, LLAMA_8B | {"num_hidden_layers": 16}, "16 layers with attention"),
        (LLAMA, LLAMA_8B | {"intermediate_size": 57344}, "would need at least"),
        (LLAMA, engines.MIXTRAL, "it has experts"),
        (QWEN, LLAMA_8B | {"num_hidden_layers": 48}, "it has no experts"),
        (QWEN, QWEN3_30B | {"moe_intermediate_size": 1280}, "its experts would need at least"),
        (LLAMA, LLAMA_8B | {"quantization_config": {"quant_method": "fp8"}}, "it is quantised"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_config_that_does_not_fit_is_said_so_and_gives_no_advice(report, kernels, config, words):
    document = report(kernels, config)
    assert document["serving"]["estimate"]["fits"] is False
    assert words in document["warnings"][document["warning_kinds"].index("config-misfit")]
    assert (phase(document)["efficiency"], estimated(document)) == (None, {})
    assert not {"below-roof", "fusable-chain"} & {found["rule"] for found in document["findings"]}


def test_attention_that_beats_its_floor_is_withheld_alone(report):
    step = phase(report(LLAMA, LLAMA_8B, vllm_decode(32, 4000)))
    assert (step["kv_bytes"], step["weight_bytes"]) == (None, 2 * (32 * LAYER + HEAD))
    assert "--kv-dtype" in step["reason"]


def test_a_step_that_lost_kernels_is_left_out(cli, tmp_path):
    steps = [(vllm_decode(), kernels) for kernels in (LLAMA, LLAMA[20:], LLAMA)]
    document = cli(
        "report", *engines.save(tmp_path, engines.replays(*steps), LLAMA_8B), "--json", "-"
    ).json
    assert estimated(document)["o_proj"]["calls"] == 64
    assert phase(document)["weight_bytes"] == 2 * (32 * LAYER + HEAD)


@pytest.mark.parametrize(("extra", "name"), [([], "down_proj"), ([product(16, 1)], "gemm_group")])
def test_a_slow_product_is_a_finding_that_says_what_it_rests_on(report, extra, name):
    kernels = model([extra + attention_block() + dense_mlp(times=(85, 1500))] * 32)
    first = report(kernels, LLAMA_8B)["findings"][0]
    assert (first["rule"], first["title"].split()[0]) == ("below-roof", name)
    assert first["saving_us"] == pytest.approx(32 * (1500 - 45), rel=0.05)
    assert any("estimated from the model's config" in caveat for caveat in first["caveats"])


def test_predict_follows_the_bandwidth_and_knows_where_the_weights_do_not_fit(cli, given):
    inputs = given(QWEN, QWEN3_30B)
    document = cli("predict", *inputs, "--on", "h200,a100", "--json", "-").json
    faster, smaller = document["predictions"]
    assert (document["source"]["estimated_share"], document["source"]["scaled_share"]) == (1, 0)
    assert document["source"]["weight_bytes"] == pytest.approx(2 * 30.2e9, rel=0.002)
    assert faster["kernel_us"] / document["source"]["kernel_us"] == pytest.approx(
        3.35 / 4.8, rel=0.1
    )
    assert (faster["fits_memory"], smaller["fits_memory"]) == (None, False)


def test_the_terminal_and_the_page_say_estimated_and_name_the_flags(cli, given, tmp_path):
    text = cli("report", *given(LLAMA, LLAMA_8B), "--html", tmp_path / "page.html").out
    assert "Serving, estimated from the model's config" in text
    assert "Assumes bf16 cache (--kv-dtype)" in " ".join(text.split())
    assert len(text.splitlines()) <= 50
    assert max(len(line) for line in text.splitlines() if not line.startswith("Wrote ")) <= 80
    assert 'its floor <span class="tag warn">estimated' in (tmp_path / "page.html").read_text()
    assert "--model-config" in cli("report", given(LLAMA, LLAMA_8B)[0]).out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--weight-dtype", "fp7"], "'fp7' as the type of the weights"),
        (["--tensor-parallel", "0"], "0 as the tensor-parallel size"),
        (["--context-length", "-5"], "-5 as the context length"),
    ],
)
def test_a_bad_flag_gets_one_message(cli, given, flags, words):
    outcome = cli("report", *given(LLAMA[:9], LLAMA_8B), *flags)
    assert (outcome.status, words in outcome.err) == (2, True)


def test_the_flags_need_a_config(cli, given):
    outcome = cli("report", given(LLAMA[:9], LLAMA_8B)[0], "--kv-dtype", "fp8")
    assert (outcome.status, "--model-config" in outcome.err) == (2, True)


def test_kernels_of_unknown_names_leave_the_step_its_floor(report):
    kernels = [("mystery" if "nvjet" in name else name, dur) for name, dur in LLAMA]
    document = report(kernels, LLAMA_8B)
    assert phase(document)["weight_bytes"] == 2 * (32 * LAYER + HEAD)
    assert {op["family"] for op in estimated(document).values()} == {"attention", "norm"}
    assert "number of layers" in document["serving"]["estimate"]["notes"][0]


def test_a_checkpoint_of_mixed_types_counts_each_matrix_in_its_own(report):
    described = {"quant_method": "modelopt", "quantized_layers": {"*.mlp": {"quant_algo": "NVFP4"}}}
    described["quantized_layers"]["*.self_attn.o_proj"] = {"quant_algo": "FP8"}
    kernels = model([attention_block(kind="qqtst") + dense_mlp(kind="qqtst")] * 32)
    document = report(kernels, LLAMA_8B | {"quantization_config": described})
    layer = 4096 * (6144 * 2 + 4096 + 3 * 14336 * 9 // 16)
    assert phase(document)["weight_bytes"] == 32 * layer + 2 * HEAD
    assert document["serving"]["estimate"]["settings"][0]["value"] == "fp4/bf16/fp8"


@pytest.mark.parametrize("annotation", ["forward", "ProfilerStep#{}"])
def test_without_annotations_a_flag_gives_the_batch(cli, report, tmp_path, annotation):
    steps = [(annotation.format(number), LLAMA) for number in range(3)]
    bare = ("report", *engines.save(tmp_path, engines.replays(*steps, after=1), LLAMA_8B))
    assert "--decode-batch" in cli(*bare, "--json", "-").json["serving"]["estimate"]["reason"]
    flagged = cli(*bare, "--decode-batch", 32, "--context-length", 1000, "--json", "-").json
    own, annotated = phase(flagged), phase(report(LLAMA, LLAMA_8B, steps=3, after=1))
    for key in ("steps", "weight_bytes", "kv_bytes", "flops", "floor_us"):
        assert own[key] == annotated[key]
    assert own["step_us"] == pytest.approx(annotated["step_us"], rel=0.01)
    assert flagged["totals"]["tokens_per_step"] == 32


def test_pieces_of_a_graph_are_not_taken_for_steps(cli, tmp_path):
    pieces = engines.replays(*[("piece", attention_block() + dense_mlp())] * 32)
    given = engines.save(tmp_path, pieces, LLAMA_8B)
    document = cli("report", *given, "--decode-batch", 32, "--json", "-").json
    assert "no graph of the whole model" in document["serving"]["estimate"]["reason"]


def test_the_trace_overrules_a_flag_that_it_contradicts(report):
    document = report(LLAMA, LLAMA_8B, flags=["--decode-batch", 8])
    assert phase(document)["tokens"] == 32
    assert "--decode-batch is unused" in str(document["warnings"])
    document = report(LLAMA, LLAMA_8B, ranks=2, flags=["--tensor-parallel", 8])
    assert "the job has 2 GPUs" in document["serving"]["estimate"]["reason"]


def test_a_much_smaller_model_of_as_many_layers_gives_no_advice(report):
    sizes = {"hidden_size": 512, "intermediate_size": 1536, "vocab_size": 32000}
    document = report(LLAMA, LLAMA_8B | sizes)
    assert "A larger model probably ran" in document["serving"]["estimate"]["reason"]
    assert not document["findings"]
    # Its own kernels are far from their floors too, but short.
    own = [attention_block(times=(6, 9, 6)) + dense_mlp(times=(12, 9))] * 32
    assert report(model(own), LLAMA_8B | sizes)["serving"]["estimate"]["fits"]


def test_sparse_attention_is_left_out_and_the_rest_is_rated(report):
    fp8, scores = product(64, 8, "qqtst"), ("deep_gemm::sm90_fp8_paged_mqa_logits<1u, 64u>", 20)
    layer = [NORM, *[fp8] * 4, scores, fp8, (ATTENTION, 30), fp8, fp8, ALL_REDUCE]
    layers = [layer + dense_mlp(kind="qqtst")] * 3 + [[*layer, fp8, fp8, *experts(150)]] * 58
    document = report(model(layers), engines.DEEPSEEK_V32, ranks=8)
    step, rows = phase(document), estimated(document)
    assert step["kv_bytes"] is None
    assert "sparse attention is not modelled" in step["reason"]
    assert (rows["experts"]["calls"], rows["gemm_group"]["launches"]) == (58, 9 * 61 + 58 + 1)
