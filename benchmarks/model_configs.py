"""Compares the weights that Rooflight counts from a config with the model that transformers builds.

    pip install transformers && python benchmarks/model_configs.py

Every causal language model is built on the meta device, from its default config. Exits with 1 if
a model is counted wrongly, or if `model_types.CHECKED` is not the list of those counted rightly.
"""

import re
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from rooflight.analysis.serving.pieces import Product, Routed, Variant, forward_pass
from rooflight.core.architecture import ATTENTION_BLOCKS
from rooflight.core.errors import RooflightError
from rooflight.readers.model_config import model_types, read_model_config

TOLERANCE = 0.01
# Sizes for the models whose defaults cannot be built, or leave out what released models have.
SIZES = {
    "deepseek_v2": {"num_experts_per_tok": 6, "first_k_dense_replace": 1, "q_lora_rank": None},
    "dots1": {"n_routed_experts": 16, "n_shared_experts": 2, "num_experts_per_tok": 6},
    "gemma4_text": {
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 128,
        "top_k_experts": 8,
        "moe_intermediate_size": 704,
    },
    "hunyuan_v1_dense": {"head_dim": 128},
    "hunyuan_v1_moe": {"head_dim": 128, "num_experts": 16},
    "llama4_text": {"interleave_moe_layer_step": 2},
    "ministral": {"head_dim": 128},
    "nemotron": {"num_key_value_heads": 8},
    "qwen3_moe": {"decoder_sparse_step": 2, "mlp_only_layers": [3]},
}
OUTSIDE_LAYERS = re.compile("lm_head|embed_out|vision|visual|audio|multi_modal|bias")


def built(config):
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    tables = {id(part.weight) for part in model.modules() if isinstance(part, torch.nn.Embedding)}
    weights = Counter()
    for name, matrix in model.named_parameters():
        if matrix.dim() > 1 and id(matrix) not in tables and not OUTSIDE_LAYERS.search(name):
            weights["attention" if re.search("attn|attention", name) else "rest"] += matrix.numel()
    return weights


def counted(model):
    weights = Counter()
    for piece in forward_pass(model, 1, Variant())[:-1]:
        if isinstance(piece, Product):
            kind = "attention" if piece.block in ATTENTION_BLOCKS else "rest"
            weights[kind] += piece.batch * piece.n * piece.k
        elif isinstance(piece, Routed):
            matrices = piece.experts.count * (2 + model.gated)
            weights["rest"] += matrices * piece.experts.width * model.hidden_size
    return weights


def compare(name, folder):
    """The language model's type and its larger error, or the outcome if there is none."""
    try:
        config = transformers.AutoConfig.for_model(name, **SIZES.get(name, {}))
        reference = built(config)
    except Exception:  # noqa: BLE001 - the models fail in every way.
        return "not built"
    config.to_json_file(folder / "config.json", use_diff=False)
    try:
        model = read_model_config(folder).architecture
    except RooflightError:
        model = None
    if model is None:
        return "declined"
    own = counted(model)
    errors = [abs(own[kind] / max(reference[kind], 1) - 1) for kind in ("attention", "rest")]
    return config.get_text_config().model_type, max(errors)


def main():
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        results = [compare(name, Path(folder)) for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES]
    errors = dict(result for result in results if not isinstance(result, str))
    right = {name for name, error in errors.items() if error <= TOLERANCE}
    wrong = {name: round(error, 3) for name, error in errors.items() if name not in right}
    print(f"transformers {transformers.__version__}: {len(results)} models")
    close = sum(error <= 0.001 for error in errors.values())
    print(f"{len(right)} types within {TOLERANCE:.0%}, and {close} within 0.1%")
    print(dict(Counter(result for result in results if isinstance(result, str))))
    print("wrong:", wrong)
    print("right, and not in CHECKED:", *sorted(right - model_types.CHECKED))
    print("in CHECKED, and not right:", *sorted(model_types.CHECKED - right))
    return int(bool(wrong) or right != model_types.CHECKED)


if __name__ == "__main__":
    sys.exit(main())
