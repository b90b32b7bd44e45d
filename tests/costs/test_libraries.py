"""The ops of engines and libraries. Each call follows the op's schema in its source."""

import pytest
from support.calls import call, cost
from support.needs import shared_path
from support.traces import H100, MI300X, TraceBuilder, inputs

from rooflight import analyze
from rooflight.core.cost import UnknownCostError
from rooflight.core.opcall import TensorList
from rooflight.core.serving import Batch, ModelConfig, Requests, Setting
from rooflight.core.tensor import BF16
from rooflight.costs.registry import find_model

M, N, K = 32, 384, 256
# Four requests with 1,000 keys between them.
DECODE = Setting(Batch("decode", decode=Requests(4, 4, 1000)), window_known=True)
PREFILL = Setting(Batch("prefill", prefill=Requests(1, 64, 64)), window_known=True)


def arguments(text):
    """Tensors as in `support.calls`, `-` for None, and numbers."""
    words = text.format(m=M, n=N, k=K, h=K // 2).split()
    return [None if word == "-" else int(word) if word.isdigit() else word for word in words]


@pytest.mark.parametrize(
    ("name", "given", "precision", "bits"),
    [
        (
            "sglang::gemm_nt_f8f8bf16",
            "fp8[{m},{k}] fp32[1] fp8[{n},{k}] fp32[1] bf16[{m},{n}]",
            "fp8",
            (8, 8, 16),
        ),
        (
            "sglang::fp4_gemm",
            "uint8[{m},{h}] uint8[{h},{n}] fp8[1] fp8[1] fp32[] 15 {n}",
            "fp4",
            (4, 4, 16),
        ),
        (
            "sglang::fp4_gemm",
            "bf16[{m},{k}] uint8[{n},{h}] - fp8[1] fp32[] 15 {n}",
            "bf16",
            (16, 4, 16),
        ),
        (
            "sglang::fp8_blockwise_scaled_mm",
            "bf16[{m},{n}] fp8[{m},{k}] fp8[{k},{n}] fp32[1] fp32[1]",
            "fp8",
            (8, 8, 16),
        ),
        (
            "sglang::flashinfer_bmm_fp8",
            "fp8[{m},{k}] fp8[{k},{n}] fp32[] fp32[] 15",
            "fp8",
            (8, 8, 16),
        ),
        ("sglang::bf16_gemm_dispatch", "bf16[{m},{k}] bf16[{n},{k}] -", "bf16", (16, 16, 16)),
        (
            "sglang::apply_fp8_marlin_linear",
            "bf16[{m},{k}] int32[16,1536] bf16[1,{n}] int32[8]",
            "bf16",
            (16, 8, 16),
        ),
        (
            "vllm::marlin_gemm",
            "bf16[{m},{k}] int32[16,768] bf16[{n}] bf16[1,{n}]",
            "bf16",
            (16, 4, 16),
        ),
        (
            "vllm::rocm_aiter_w8a8_gemm",
            "int8[{m},{k}] int8[{n},{k}] fp32[1] fp32[1]",
            "int8",
            (8, 8, 16),
        ),
        (
            "vllm::rocm_aiter_gemm_a8wfp4",
            "fp8[{m},{k}] uint8[{n},{h}] fp32[1] uint8[1]",
            "fp8",
            (8, 4, 16),
        ),
        (
            "deep_gemm::bf16_gemm_nt",
            "bf16[{m},{k}] bf16[{n},{k}] fp32[{m},{n}] -",
            "bf16",
            (16, 16, 32),
        ),
        (
            "deep_gemm::bf16_gemm_tn",
            "bf16[{k},{m}] bf16[{k},{n}] bf16[{m},{n}] -",
            "bf16",
            (16, 16, 16),
        ),
        (
            "deep_gemm::fp8_fp4_gemm_nt",
            "fp8[{m},{k}] fp32[1] fp8[{n},{k}] fp32[1] bf16[{m},{n}]",
            "fp8",
            (8, 8, 16),
        ),
        (
            "deep_gemm::fp8_fp4_gemm_nt",
            "fp8[{m},{k}] int32[1] int8[{n},{h}] int32[1] bf16[{m},{n}]",
            "fp8",
            (8, 4, 16),
        ),
        ("bitsandbytes::int8_linear_matmul", "int8[2,16,{k}] int8[{n},{k}]", "int8", (8, 8, 32)),
        (
            "bitsandbytes::gemm_4bit",
            "fp16[{m},{k}] uint8[49152,1] - fp32[16] 64",
            "fp16",
            (16, 4, 16),
        ),
        (
            "vllm::rocm_aiter_triton_per_tensor_fp8_gemm",
            "fp8[{m},{k}] fp8[{k},{n}] 15 fp32[1] fp32[1]",
            "fp8",
            (8, 8, 16),
        ),
        ("torchao::int_matmul", "int8[{m},{k}] int8[{k},{n}]", "int8", (8, 8, 32)),
        (
            "torchao::scaled_int8_mm",
            "int8[{m},{k}] int8[{k},{n}] bf16[{m}] bf16[{n}]",
            "int8",
            (8, 8, 16),
        ),
        (
            "torchao::triton_fp8_gemm_1x128_128x128",
            "fp8[{m},{k}] fp8[{k},{n}] fp32[1] fp32[1]",
            "fp8",
            (8, 8, 16),
        ),
        (
            "ao::blockwise_fp8_gemm",
            "fp8[{m},{k}] fp32[1] fp8[{n},{k}] fp32[1] 128",
            "fp8",
            (8, 8, 16),
        ),
        (
            "sglang_profiler::gemm_a8w8_gemm_a8w8_preshuffle_8",
            "fp8[{m},{k}] fp8[{n},{k}] fp32[1] fp32[1]",
            "fp8",
            (8, 8, 16),
        ),
        (
            "sglang_profiler::fp8_utils_gemm_a8w8_blockscale_7",
            "fp8[{m},{k}] fp8[{n},{k}] fp32[1] fp32[1]",
            "fp8",
            (8, 8, 16),
        ),
        (
            "sglang_profiler::fp8_kernel_w8a8_block_fp8_matmul_triton_9",
            "fp8[{m},{k}] fp8[{n},{k}] fp32[1] fp32[1]",
            "fp8",
            (8, 8, 16),
        ),
    ],
)
def test_dense_products(name, given, precision, bits):
    found = cost(name, *arguments(given))
    assert (found.flops, found.precision) == (2 * M * N * K, precision)
    matrices = (M * K * bits[0] + N * K * bits[1] + M * N * bits[2]) // 8
    assert found.bytes - found.shape.scale_bytes == matrices


@pytest.mark.parametrize(
    ("name", "given", "precision", "basis"),
    [
        ("_C::cutlass_moe_mm", "bf16[{m},{n}] fp8[{m},{k}] fp8[2,{n},{k}]", "fp8", "estimated"),
        (
            "_C::cutlass_fp4_group_mm",
            "bf16[{m},{n}] uint8[{m},{h}] uint8[2,{n},{h}]",
            "fp4",
            "estimated",
        ),
        (
            "sgl_kernel::cutlass_w4a8_moe_mm",
            "bf16[{m},{n}] fp8[{m},{k}] int8[2,{n},{h}]",
            "fp8",
            "estimated",
        ),
        (
            "sgl_kernel::fp8_blockwise_scaled_grouped_mm",
            "bf16[{m},{n}] - - - - - fp8[{m},{k}] fp8[2,{k},{n}]",
            "fp8",
            "estimated",
        ),
        (
            "_moe_C::moe_wna16_marlin_gemm",
            "bf16[16,{k}] bf16[{m},{n}] int32[2,16,768]",
            "bf16",
            "estimated",
        ),
        (
            "deep_gemm::m_grouped_fp8_fp4_gemm_nt_contiguous",
            "fp8[{m},{k}] - fp8[2,{n},{k}] - bf16[{m},{n}]",
            "fp8",
            "upper bound",
        ),
        (
            "deep_gemm::m_grouped_fp8_fp4_gemm_nt_masked",
            "fp8[2,999,{k}] - fp8[2,{n},{k}] - bf16[2,999,{n}] int32[2] 16",
            "fp8",
            "estimated",
        ),
        (
            "deep_gemm::m_grouped_bf16_gemm_nt_masked",
            "bf16[2,999,{k}] bf16[2,{n},{k}] bf16[2,999,{n}] int32[2] 16",
            "bf16",
            "estimated",
        ),
        (
            "sglang_profiler::fused_moe_triton_kernels_invoke_fused_moe_kernel_427",
            "bf16[16,{k}] fp8[2,{n},{k}] - bf16[16,2,{n}] - - - fp32[16,2] int32[16,2]",
            "fp8",
            "estimated",
        ),
    ],
)
def test_grouped_products(name, given, precision, basis):
    found = cost(name, *arguments(given))
    assert (found.flops, found.precision, found.basis) == (2 * M * N * K, precision, basis)
    assert found.writes == (2 * M * N,)


def test_a_grouped_product_reads_only_the_experts_that_it_reaches():
    given = arguments("bf16[1,{n}] fp8[1,{k}] fp8[64,{n},{k}]")
    assert cost("_C::cutlass_moe_mm", *given).reads == (K, N * K)
    split = Setting(config=ModelConfig(experts=256), ranks=4)
    assert cost("_C::cutlass_moe_mm", *given, setting=split).basis == "upper bound"


@pytest.mark.parametrize(
    ("name", "given", "size"),
    [
        ("aiter::_topk_softmax", "fp32[8,2] int32[8,2] int32[8,2] bf16[8,64]", 3 * 64 + 1024),
        ("aiter::_moe_sum", "bf16[8,2,64] bf16[8,64]", 2048 + 1024),
        ("aiter::moe_sorting_fwd", "int32[8,2] - - - - - bf16[8,64] 4 32", 2 * 64 + 2 * 8 * 64),
        ("sglang::_run_activation_inplace", "silu bf16[8,128] bf16[8,64]", 2048 + 1024),
        ("sglang::fused_inplace_qknorm", "bf16[8,4,8] bf16[8,2,8] bf16[8] bf16[8]", 2 * 768 + 32),
        ("sglang::per_token_group_quant", "bf16[8,128] fp8[8,128] fp32[8,1]", 2048 + 1024 + 32),
        ("vllm::unified_kv_cache_update", "bf16[8,2,8] bf16[8,2,8]", 4 * 256),
        ("bitsandbytes::dequantize_4bit", "uint8[64,1] fp32[2] 64 nf4 - 15", 64 + 8 + 256),
        ("bitsandbytes::int8_vectorwise_quant", "fp16[8,16]", 256 + 128),
        ("bitsandbytes::int8_mm_dequant", "int32[8,16] fp32[8] fp32[16]", 512 + 96 + 256),
        ("sgl_kernel::causal_conv1d_update", "bf16[4,8] bf16[99,8,3] bf16[8,4]", 2 * 256 + 64),
        ("sglang::mamba_causal_conv1d_fwd", "bf16[8,50] bf16[8,4] -", 2 * 800 + 64),
        ("sglang_profiler::rmsnorm_rmsnorm2d_fwd_109", "bf16[8,64] bf16[64]", 2048 + 128),
        ("sglang_profiler::norm_rmsnorm_3", "bf16[8,64] bf16[64] -", 2048 + 128),
        ("sglang_profiler::rmsnorm_rmsnorm_4", "bf16[8,64] bf16[8,64] bf16[64]", 2048 + 128),
        ("sglang_profiler::layernorm_fused_add_rmsnorm_5", "bf16[8,64] bf16[8,64] bf16[64]", 4224),
    ],
)
def test_ops_that_only_move_their_operands(name, given, size):
    assert cost(name, *arguments(given)).bytes == size


@pytest.mark.parametrize(
    "name",
    ["sglang_profiler::utils_apply_qk_norm_487", "sglang_profiler::fused_qk_gated_rmsnorm_2"],
)
def test_a_wrapper_is_not_known_by_the_end_of_its_name(name):
    assert find_model(name) is None


def test_a_wrapper_does_not_count_again_the_op_that_it_holds():
    given = arguments("bf16[8,64] bf16[64]")
    inner = (call("aiter::rmsnorm2d_fwd_ck", *given),)
    with pytest.raises(UnknownCostError, match="has its own row"):
        cost("sglang_profiler::rmsnorm_rmsnorm2d_fwd_1", *given, inner=inner)


CACHE = "bf16[9999,1,2,128]"
SGLANG_LAYER = "sglang::unified_attention_with_output"
WRAPPED_DECODE = "sglang_profiler::decode_attention_decode_attention_fwd_1"


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("aiter::_pa_fwd_asm", "bf16[4,16,128] bf16[99,2,16,16,8]"),
        (
            "sglang_profiler::attention_paged_attention_ragged_100",
            f"bf16[4,16,128] uint8[999] bf16[4,16,128] {CACHE} {CACHE} int32[5] int32[1000]",
        ),
        (
            "sglang.kernels.ops.attention.decode_attention.decode_attention_fwd"
            "(arg0:[4, 16, 128], arg1:[9999, 2, 128], arg2:[9999, 2, 128], sinks:[16])",
            "",
        ),
    ],
)
def test_decode_attention(name, given):
    found = cost(name, *arguments(given), setting=DECODE)
    assert found.flops == 16 * 1000 * 4 * 128
    assert found.bytes == 2 * (2 * 1000 * 2 * 128 + 2 * 4 * 16 * 128)


def test_wrapped_prefill_attention_is_causal():
    given = arguments("bf16[64,16,128] bf16[9999,2,128] bf16[9999,2,128] int32[2] int32[2] -")
    found = cost("sglang_profiler::mha__mha_batch_prefill_167", *given, setting=PREFILL)
    assert found.flops == 16 * (64 * 65 // 2) * 4 * 128


def test_wrappers_in_a_trace_get_their_steps_lengths(tmp_path):
    builder, q, cache = TraceBuilder(MI300X), [4, 16, 128], [9999, 2, 128]
    module = "sglang.srt.layers.attention.triton_ops.decode_attention"
    with builder.range("user_annotation", "step[DECODE bs=4 g_sq=4 g_sk=1000]"):
        name = "sglang_profiler::attention_paged_attention_ragged_100"
        builder.kernel(name, q, [9], q, cache, cache, dur=30, name="paged_attention_ll4mi")
        shapes = f"(arg0:{q}, arg1:{cache}, arg2:{cache})"
        with builder.range("user_annotation", f"{module}.decode_attention_fwd{shapes}"):
            for stage in ("_decode_grouped_att_m_fwd", "_decode_softmax_reducev_fwd"):
                with builder.range("user_annotation", f"{module}.{stage}{shapes}"):
                    builder.launch(10, "_fwd_kernel_stage1")
    rows = analyze(builder.save(tmp_path)).to_dict()["ops"]
    assert [(row["calls"], row["flops"]) for row in rows] == [(1, 16 * 1000 * 4 * 128)] * 2


@pytest.mark.parametrize(
    ("name", "given"),
    [
        (
            "_flashmla_C::dense_decode_fwd",
            "bf16[4,1,16,576] bf16[99,64,1,576] 512 int32[4] int32[4,9]",
        ),
        (
            "sgl_kernel::fwd_kvcache_mla",
            "bf16[4,1,16,576] bf16[99,64,1,576] 512 int32[4] int32[4,9]",
        ),
        ("vllm::rocm_aiter_mla_decode_fwd", "bf16[4,16,576] bf16[99,1,1,576] bf16[4,16,512]"),
        (SGLANG_LAYER, "bf16[4,16,576] bf16[4,1,576] bf16[4,1,512] bf16[4,8192] - 3"),
        (SGLANG_LAYER, "bf16[4,16,512] bf16[4,1,512] bf16[4,1,512] - - 3 bf16[4,16,64]"),
        (WRAPPED_DECODE, "bf16[4,16,576] bf16[9999,1,576] bf16[9999,1,512]"),
    ],
)
def test_latent_decode_reads_its_cache_once(name, given):
    found = cost(name, *arguments(given), setting=DECODE)
    assert found.flops == 2 * 16 * 1000 * (576 + 512)
    assert found.bytes == 2 * (1000 * 576 + 4 * 16 * (576 + 512))


@pytest.mark.parametrize(
    ("name", "given"),
    [
        (SGLANG_LAYER, "bf16[4,3072] bf16[4,1,192] bf16[4,1,128]"),
        (WRAPPED_DECODE, "bf16[4,16,192] bf16[9999,1,192] bf16[9999,1,128]"),
    ],
)
def test_narrow_values_beside_one_head_of_keys_are_a_cache_of_their_own(name, given):
    found = cost(name, *arguments(given), setting=DECODE)
    assert found.flops == 2 * 16 * 1000 * (192 + 128)
    assert found.bytes == 2 * (1000 + 4 * 16) * (192 + 128)


def test_sglangs_layer_is_not_taken_for_dense_when_it_lists_its_keys():
    given = *arguments("bf16[4,16,512] bf16[4,1,512] bf16[4,1,512]"), *[None] * 9, "int32[4,2048]"
    with pytest.raises(UnknownCostError, match="sparse"):
        cost(SGLANG_LAYER, *given, setting=DECODE)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("sgl_trtllm_fp8_block_scale_moe_wrapper", "fp32[4096,64] - X fp32[2,4096] W1 - W2 -"),
        ("sgl_trtllm_fp8_block_scale_routed_moe_wrapper", "int32[4096,4] - X - W1 - W2 -"),
        ("trtllm_fp8_block_scale_moe_out_wrapper", "fp32[4096,64] - X - W1 - - - - W2 - -"),
        ("trtllm_fp8_block_scale_routed_moe_out_wrapper", "int32[4096,4] - - X - W1 - - - - W2 -"),
        ("trtllm_fp8_per_tensor_scale_moe_wrapper", "fp32[4096,64] - X W1 - - W2 -"),
        ("trtllm_fp8_per_tensor_scale_routed_moe_out_wrapper", "int32[4096,4] - X W1 - - W2 - -"),
    ],
)
def test_tensorrt_llms_experts_in_sglang(name, given):
    """16 of 64 experts are here, and a token uses 4. The first stack is stored in blocks."""
    tensors = {"X": "fp8[4096,256]", "W1": "uint8[16,2,1024,128]", "W2": "fp8[16,256,512]"}
    found = cost(f"sglang::{name}", *(tensors.get(arg, arg) for arg in arguments(given)), 64, 4)
    assert (found.flops, found.precision) == (2 * 4096 * 4 * 3 * 256 * 512 // 4, "fp8")
    assert found.bytes == 16 * 3 * 256 * 512 + 4096 * 256 * (1 + 2)


def test_quantising_masked_rows_is_an_upper_bound():
    given = arguments("bf16[2,8,128] fp8[2,8,128] fp32[2,8,1] 128 - - - - - int32[2]")
    found = cost("sgl_kernel::sgl_per_token_group_quant_8bit_v2", *given)
    assert (found.bytes, found.basis) == (16 * (2 * 128 + 128 + 4), "upper bound")


def test_sparse_and_dense_prefill_of_flash_mla():
    given = arguments("bf16[64,16,576] bf16[500,1,576] int32[64,1,128]")
    sparse = cost("sgl_kernel::sparse_prefill_fwd", *given, 0.1, 512)
    assert (sparse.flops, sparse.basis) == (2 * 16 * 64 * 128 * (576 + 512), "upper bound")
    assert sparse.reads[1] == 2 * 500 * 576
    given = arguments("uint8[9] bf16[64,16,192] bf16[64,16,192] bf16[64,16,128] int32[2] - - - 1")
    dense = cost("_flashmla_C::dense_prefill_fwd", *given)
    assert dense.flops == 2 * 16 * (64 * 65 // 2) * (192 + 128)


def test_a_decoding_step_of_gated_deltanet_moves_each_requests_state():
    state = 4 * 4 * 8 * 64 * 32
    given = arguments(
        "bf16[4,768] bf16[4,8] bf16[4,8] fp32[8] bf16[8] - fp32[99,8,64,32] bf16[4,1,8,64]"
    )
    packed = cost("sglang::gdn_packed_decode", *given)
    assert (packed.flops, packed.is_loose) == (7 * 4 * 8 * 64 * 32, False)
    assert packed.bytes == 2 * state + 2 * 4 * (768 + 16 + 512)
    # The graph pads four requests to eight.
    padded = arguments("bf16[8,768] bf16[8,8] bf16[8,8] bf16[8,8,64]")
    view = (call("aten::select", "fp32[99,8,64,32]"),)
    layer = cost("vllm::qwen_gdn_attention_core", *padded, setting=DECODE, inner=view)
    assert (layer.flops, layer.writes[-1]) == (packed.flops, state)
    assert cost("vllm::gdn_attention_core", *padded, setting=DECODE).is_loose
    # These take the norm's gate beside Q, K and V, and both other gates as one.
    given = arguments("bf16[8,1280] bf16[8,16] bf16[8,8,64]")
    for kind in ("packed", "rocm"):
        name = f"vllm::qwen_gdn_attention_core_fused_norm_{kind}"
        fused = cost(name, *given, setting=DECODE, inner=view)
        assert fused.bytes == 2 * state + 2 * 4 * (1280 + 16 + 512)


def test_long_sequences_of_gated_deltanet_and_mamba_promise_no_gain():
    given = "bf16[1,64,4,32] bf16[1,64,4,32] bf16[1,64,8,64] fp32[1,64,8] bf16[1,64,8] - - int32[3]"
    delta = cost("ChunkGatedDeltaRuleFunction", *arguments(given))
    assert (delta.flops, delta.writes[-1]) == (7 * 64 * 8 * 64 * 32, 4 * 2 * 8 * 64 * 32)
    given = "bf16[2,64,8,16] bf16[2,64,8] fp32[8] bf16[2,64,1,128] bf16[2,64,1,128]"
    scan = cost("MambaChunkScanCombinedFn", *arguments(given))
    assert scan.flops == 5 * 2 * 64 * 8 * 16 * 128
    assert delta.is_loose and scan.is_loose


def test_a_mamba_layer_finds_the_size_of_its_state_among_its_views():
    given = arguments("bf16[4,520] bf16[4,128]")
    views = (call("aten::view", "bf16[4,8,16]"), call("aten::to", "fp32[8,16,128]"))
    found = cost("vllm::mamba_mixer2", *given, setting=DECODE, inner=views)
    assert (found.flops, found.writes[-1]) == (5 * 4 * 128 * 128, BF16.nbytes(4 * 128 * 128))
    with pytest.raises(UnknownCostError, match="sizes of its state"):
        cost("vllm::mamba_mixer2", *given, setting=DECODE, inner=views[:1])


def test_transformer_engine_costs_its_products_forward_and_backward(tmp_path):
    builder = TraceBuilder(H100)
    layers = {
        "_Linear": ([N, K], [2, 16, K], None),
        "_LayerNormLinear": ([M, K], [K], None, [2 * N, K], None),
    }
    for number, (name, given) in enumerate(layers.items()):
        with builder.range("cpu_op", name, **inputs(*given), **{"Sequence number": number}):
            builder.launch(7, "transformer_engine::cast_transpose_general_kernel")
            builder.launch(20, "nvjet_qqtst_128x128_128x6_2x1_v_bz_TNT")
    for number, name in reversed(list(enumerate(layers))):
        marks = {"Sequence number": number, "Fwd thread id": 1}
        with builder.range("cpu_op", f"{name}Backward", **inputs([M, N]), **marks):
            for layout in ("NNT", "NTT")[number:]:
                builder.launch(20, f"nvjet_tst_128x128_64x6_2x1_v_bz_{layout}")
    rows = analyze(builder.save(tmp_path)).to_dict()["ops"]
    found = {
        row["name"]: (row["flops"] // (2 * M * N * K), row["peak"]) for row in rows if row["flops"]
    }
    assert found == {
        "_Linear": (1, "matrix_fp8"),
        "_LayerNormLinear": (2, "matrix_fp8"),
        "_LinearBackward": (2, "matrix_bf16"),
        # Its weight is frozen.
        "_LayerNormLinearBackward": (2, "matrix_bf16"),
    }
    assert [row["gpu_us"] for row in rows if not row["flops"]] == [7, 7]


def test_transformer_engines_attention_has_its_tokens_first_or_second():
    for shape in ("bf16[64,2,4,8]", "bf16[2,64,4,8]"):
        forward = call("FusedAttnFunc", shape, shape, shape)
        assert find_model(forward.name).cost(forward).flops == 2 * 4 * (64 * 65 // 2) * 4 * 8
    backward = cost("FusedAttnFuncBackward", shape, forward=forward)
    assert backward.flops == 2 * 4 * (64 * 65 // 2) * 10 * 8


def test_fbgemm_reads_a_row_for_each_index():
    # Three tables of 96 columns together, 16 bags each, and 500 indices.
    rest = "int32[4] 96 64 int64[4] 20 int64[500] int64[49] 0"
    tables = "fp32[0] fp16[999999] fp16[0] fp16[0,0] int32[3] int64[3]"
    name = "fbgemm::split_embedding_codegen_lookup_sgd_function"
    found = cost(name, *arguments(f"{tables} {rest}"))
    assert (found.reads[0], found.writes) == (500 * 32 * 2, (16 * 96 * 4,))
    listed = "fp32[0]", TensorList(((999999,),)), *arguments(rest)
    kernel = "void split_embedding_codegen_forward_unweighted_kernel<c10::Half, c10::Half, float>"
    assert cost(f"{name}_pt2", *listed, kernels=(kernel,)).reads == found.reads
    tables = "uint8[999999] uint8[0] int32[3] int64[3] uint8[3]"
    given = f"{tables} int32[4] 96 0 64 0 0 0 int32[500] int32[49] 0"
    packed = cost("fbgemm::int_nbit_split_embedding_codegen_lookup_function", *arguments(given))
    assert packed.reads[0] == 500 * 32 // 2


def test_fbgemm_nodes_are_paired_with_their_lookups_in_reverse_order(tmp_path):
    builder = TraceBuilder(H100)
    types = ["float", "int", "Scalar", "Scalar", "long", "Scalar", "long", "long", "Scalar"]
    # Three tables with 16 bags each. The first lookup is never differentiated.
    for indices in (900, 500, 70):
        sizes = [[10**6], [4], [], [], [4], [], [indices], [49], []]
        name = "fbgemm::dense_embedding_codegen_lookup_function"
        with builder.range("cpu_op", name, **{"Input Dims": sizes, "Input type": types}):
            builder.launch(indices, "dense_embedding_codegen_forward_unweighted_kernel")
    for width in (30, 96):
        name = "torch::autograd::CppNode<SplitLookupFunction_Dense_Op>"
        builder.kernel(name, [16, width], dur=width, name="split_embedding_backward_codegen")
    rows = analyze(builder.save(tmp_path)).to_dict()["ops"]
    assert {row["gpu_us"]: row["flops"] for row in rows} == {
        900: None,
        500: 500 * 32,
        70: 70 * 10,
        96: 2 * 500 * 32,
        30: 2 * 70 * 10,
    }


def test_the_lookups_of_a_real_recommendation_model():
    document = analyze(shared_path("data/traces/v100-dlrm/rank-0.json.gz")).to_dict()
    rows = [row for row in document["ops"] if row["family"] == "embedding"]
    # 768 indices in three tables of 48 columns together, and 32 in two tables of 32.
    assert sorted(row["flops"] // row["calls"] for row in rows) == [512, 1024, 12288, 24576]
    assert all(0 < row["efficiency"] < 1 for row in rows)


def collective(name, elements):
    facts = {"dtype": BF16, "group_size": 4, "in_elements": elements, "out_elements": 4 * elements}
    return {"collective": name, **facts}


def test_coalesced_collectives():
    gathered, kernels = 2 * 4000 * 3 // 4, ("ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgs)",)
    for name in ("coalesced", "allgather_into_tensor_coalesced"):
        found = cost("record_param_comms", attrs=collective(name, 1000), kernels=kernels)
        assert found.bytes == gathered
    parts = (call("record_param_comms", attrs=collective("_allgather_base", 1000)),) * 2
    assert cost("c10d::allgather_into_tensor_coalesced_", inner=parts).bytes == 2 * gathered
    with pytest.raises(UnknownCostError, match="what was coalesced"):
        cost("record_param_comms", attrs=collective("coalesced", 0), kernels=kernels)
