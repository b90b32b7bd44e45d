"""The sizes of released models, and made-up graph replays of them with real kernels' names."""

import json

from support.traces import LATENCY, TraceBuilder


def _config(model_type, layers, hidden, heads, kv_heads, width, vocabulary, **more):
    return {
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": width,
        "vocab_size": vocabulary,
        "torch_dtype": "bfloat16",
    } | more


LLAMA_8B = _config("llama", 32, 4096, 32, 8, 14336, 128256)
LLAMA_70B = _config("llama", 80, 8192, 64, 8, 28672, 128256)
QWEN3_8B = _config("qwen3", 36, 4096, 32, 8, 12288, 151936, head_dim=128)
QWEN3_30B = _config("qwen3_moe", 48, 2048, 32, 4, 6144, 151936, head_dim=128) | {
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}
MIXTRAL = _config("mixtral", 32, 4096, 32, 8, 14336, 32000) | {
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
DEEPSEEK_V3 = _config("deepseek_v3", 61, 7168, 128, 128, 18432, 129280) | {
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 3,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}
DEEPSEEK_V32 = DEEPSEEK_V3 | {
    "model_type": "deepseek_v32",
    "index_topk": 2048,
    "index_n_heads": 64,
    "index_head_dim": 128,
}
GPT_OSS_120B = _config("gpt_oss", 36, 2880, 64, 8, 2880, 201088, head_dim=64) | {
    "num_local_experts": 128,
    "num_experts_per_tok": 4,
    "sliding_window": 128,
    "quantization_config": {"quant_method": "mxfp4"},
}
GEMMA2_9B = _config("gemma2", 42, 3584, 16, 8, 14336, 256000, head_dim=256, sliding_window=4096)
# As released, its text_config leaves out the heads and the vocabulary.
GEMMA3_4B = {
    "model_type": "gemma3",
    "torch_dtype": "bfloat16",
    "text_config": {
        "model_type": "gemma3_text",
        "num_hidden_layers": 34,
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "sliding_window": 1024,
    },
    "vision_config": {"num_hidden_layers": 27, "hidden_size": 1152},
}
QWEN3_NEXT = _config("qwen3_next", 48, 2048, 16, 2, 5120, 151936, head_dim=256) | {
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
    "full_attention_interval": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}

NORM = ("triton_red_fused__to_copy_add_mean_mul_pow_rsqrt_0", 3)
ROPE = ("void vllm::rotary_embedding_kernel<c10::BFloat16, true>(long const*)", 3)
CACHE = ("void vllm::reshape_and_cache_flash_kernel<__nv_bfloat16>(long const*)", 3)
ATTENTION = "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<>>>"
GATE = ("triton_poi_fused_mul_silu_1", 3)
ALL_REDUCE = ("void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)", 8)
TOP_K = ("void vllm::moe::topkGatingSoftmax<4, 128, 4, 16, int>(float const*)", 3)


def product(tile, dur, kind="tst"):
    return f"nvjet_{kind}_{tile}x32_64x8_4x1_v_bz_TNT", dur


def attention_block(*, times=(20, 60, 15), kind="tst"):
    qkv, attending, output = times
    middle = [ROPE, CACHE, (ATTENTION, attending)]
    return [NORM, product(64, qkv, kind), *middle, product(128, output, kind)]


def dense_mlp(*, times=(85, 45), kind="tst"):
    return [NORM, product(192, times[0], kind), GATE, product(256, times[1], kind)]


def experts(dur=200):
    up, down = ("fused_moe_kernel", 2 * dur), ("fused_moe_kernel", dur)
    return [NORM, product(8, 4), TOP_K, up, GATE, down, ("moe_sum_kernel", 3)]


def model(layers):
    return [kernel for layer in layers for kernel in layer] + [NORM, product(384, 400)]


def vllm_decode(requests=32, length=1000):
    keys = requests * length
    totals = f"sq{requests}sk{keys}sqsq{requests}sqsk{keys}"
    return f"execute_{requests}_context_0(sq0sk0sqsq0sqsk0)_generation_{requests}({totals})"


def replays(*steps, after=0):
    """Each step is an annotation and its kernels. The last `after` run outside the annotation."""
    built = TraceBuilder()
    for annotation, kernels in steps:
        with built.range("user_annotation", annotation):
            correlation = built.call("GraphLaunch")
            for name, dur in kernels[: len(kernels) - after]:
                built.work(correlation, name, dur, built.now + LATENCY)
        built.host(1)
        for name, dur in kernels[len(kernels) - after :]:
            built.launch(dur, name)
        built.sync()
    return built


def save(folder, built, config, ranks=None):
    """The arguments that name the trace and the config."""
    job = {"distributedInfo": {"rank": 0, "world_size": ranks}} if ranks else {}
    (folder / "trace.json").write_text(json.dumps(job | built.document()))
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "trace.json", "--model-config", folder / "config.json"
