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
GATED_ATTENTION = _names("qwen3_next qwen3_5_text qwen3_5_moe_text")
ONE_SHARED_EXPERT = _names("llama4_text hunyuan_v1_moe")
# The weights that are counted equal those of the model as transformers builds it.
CHECKED = _names("")
# They have other weights than their keys suggest.
_DIFFERENT = _names(
    "apertus1p5_text bert bert-generation big_bird camembert data2vec-text doge electra ernie "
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
        r"^(block_configs|swa_\w*head\w*|hidden_size_per_layer_input)$",
        "sizes that differ between layers",
    ),
    (r"^(linear_attn_config|attn_type_list|conv_L_cache)$", "this kind of linear layer"),
    (r"^(zero_expert_num|moe_latent_size)$", "this kind of expert"),
)


def unmodelled_part(settings: Settings) -> str | None:
    used = settings.keys_in_use()
    for pattern, part in _PARTS:
        if key := next(filter(re.compile(pattern).search, used), None):
            return f"a model with {part} ({quoted(key)}) is not modelled"
    if settings.model_type in _DIFFERENT:
        return f"the layers of {quoted(settings.model_type)} are not modelled"
    return None
