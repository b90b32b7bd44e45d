"""What a model's code settles and its config does not say, by `model_type`."""

import re

from rooflight.core.text import quoted
from rooflight.readers.model_config.settings import Settings


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their MLPs have two matrices.
UNGATED = _names(
    "apertus arcee biogpt codegen gpt2 gpt_bigcode gpt_neox gptj jais2 nanochat nemotron opt "
    "persimmon phi starcoder2"
)
GATED_ATTENTION = _names("afmoe qwen3_next qwen3_5_text qwen3_5_moe_text")
SPARSE_LATENT = _names("deepseek_v32 glm_moe_dsa")
ONE_SHARED_EXPERT = _names("llama4_text hunyuan_v1_moe")
# The weights that are counted equal those of the model as transformers builds it, by
# benchmarks/model_configs.py.
CHECKED = _names(
    "afmoe apertus arcee aria_text axk1 biogpt bitnet codegen cohere cohere2 cohere2_moe cwm "
    "deepseek_v2 deepseek_v3 deepseek_v32 diffllama dots1 emu3_text_model ernie4_5 ernie4_5_moe "
    "exaone exaone4 exaone_moe flex_olmo flint gemma gemma2 gemma3_text gemma4_text "
    "gemma4_unified_text glm glm4 glm4_moe glm4_moe_lite glm_moe_dsa gpt2 gpt_bigcode gpt_neox "
    "gpt_oss gptj granite granite_swa granitemoe granitemoe_swa granitemoeshared helium "
    "hunyuan_v1_dense hunyuan_v1_moe hy_v3 hyperclovax internlm3 iquestcoder jais2 kolibri1 laguna "
    "lara_mini llama llama4_text mellum minicpm3 minimax_m2 minimax_m3_vl_text ministral "
    "ministral3 mistral mixtral modernbert-decoder nanochat nemotron olmo olmo2 olmo3 olmo_hybrid "
    "olmoe opt param2moe persimmon phi phi3 phimoe qwen2 qwen2_moe qwen3 qwen3_5_moe_text "
    "qwen3_5_text qwen3_moe qwen3_next sarvam_mla sarvam_moe seed_oss smollm3 solar_open stablelm "
    "starcoder2 vaultgemma youtu"
)
# Their layers are those of a checked type.
_SAME_LAYERS = {
    "kimi_k2": "deepseek_v3",
    "qwen2_vl": "qwen2",
    "qwen2_vl_text": "qwen2",
    "qwen2_5_vl": "qwen2",
    "qwen2_5_vl_text": "qwen2",
    "qwen3_vl_text": "qwen3",
    "qwen3_vl_moe_text": "qwen3_moe",
}
# They have other weights than their keys suggest.
_DIFFERENT = _names(
    "apertus1p5_text beam bert bert-generation big_bird camembert data2vec-text doge electra ernie "
    "falcon git hrm_text jetmoe megatron-bert mimo_v2_flash minicpm5_moe moshi phi4_multimodal "
    "recurrent_gemma rembert roberta roberta-prelayernorm roc_bert roformer xlm-roberta "
    "xlm-roberta-xl xmod"
)
# Keys that give away a part which is not counted.
_PARTS = (
    (
        r"^(mamba_(?!ssm_dtype)|ssm_|hybrid_override_pattern|layers_block_type)",
        "state-space layers",
    ),
    (r"^(index_topk|sparse_attention_config)$", "sparse attention"),
    (r"^(is_encoder_decoder|cross_attention_layers|add_cross_attention)$", "cross-attention"),
    (r"^(num_kv_shared_layers|cla_share_factor)$", "a cache that layers share"),
    (
        r"^(block_configs|swa_\w*head\w*|hidden_size_per_layer_input|attention_other_setting)$",
        "sizes that differ between layers",
    ),
    (r"^(linear_attn_config|conv_L_cache)$", "this kind of linear layer"),
    (r"^(zero_expert_num|moe_latent_size)$", "this kind of expert"),
)


def is_checked(model_type: str) -> bool:
    return _SAME_LAYERS.get(model_type, model_type) in CHECKED


def unmodelled_part(settings: Settings) -> str | None:
    used = settings.keys_in_use()
    if settings.model_type in SPARSE_LATENT and settings.get("kv_lora_rank"):
        used = [key for key in used if key != "index_topk"]
    for pattern, part in _PARTS:
        if key := next(filter(re.compile(pattern).search, used), None):
            return f"a model with {part} ({quoted(key)}) is not modelled"
    # MiniMax marks its layers of ordinary attention with 1.
    if isinstance(kinds := settings.get("attn_type_list"), list) and any(k != 1 for k in kinds):
        return "a model with this kind of linear layer ('attn_type_list') is not modelled"
    if settings.model_type in _DIFFERENT:
        return f"the layers of {quoted(settings.model_type)} are not modelled"
    return None
