"""The type of each matrix, by the conventions of the quantisers of released checkpoints."""

import json
import random

import pytest
from support.engines import DEEPSEEK_V3, LLAMA_8B, MIXTRAL, QWEN3_30B, QWEN3_NEXT

from rooflight.analysis.serving.pieces import Product, Routed, Usual, Variant, forward_pass
from rooflight.core.errors import RooflightError
from rooflight.readers.model_config import read_model_config

FP4 = {"num_bits": 4, "type": "float", "group_size": 16}
FP8 = {"num_bits": 8, "type": "float"}
GEMMA4 = QWEN3_30B | {"enable_moe_block": True}


def read(folder, config, described):
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": described}))
    return read_model_config(folder).architecture


def types(model):
    """For each matrix, its types in the order of the layers, without repeats."""
    found = {}
    for piece in forward_pass(model, 1, Variant()):
        if isinstance(piece, Product | Routed):
            scheme = model.scheme if piece.storage is Usual.SCHEME else piece.storage
            name = piece.name.removesuffix("_proj") if isinstance(piece, Product) else "experts"
            found.setdefault(name, {})[scheme.weights.name if scheme else "plain"] = None
    return {name: " ".join(kinds) for name, kinds in found.items()}


def group(weights, *targets):
    return {"weights": weights, "input_activations": weights, "targets": list(targets)}


def groups(*every):
    return {"config_groups": {f"group_{number}": own for number, own in enumerate(every)}}


def ignoring(*entries):
    return {"quant_method": "fp8", "ignore": list(entries)}


@pytest.mark.parametrize(
    ("described", "bits", "weights_only"),
    [
        ({"quant_method": "mxfp4"}, 4.25, False),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, 4.5, False),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, 4.125, False),
        (groups(group(FP4, "Linear")), 4.5, False),
        (groups({"weights": {"num_bits": 4, "type": "int", "group_size": 32}}), 4.5, True),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 4.125, True),
        ({"quant_method": "gptq", "bits": 8}, 8, True),
        ({"quant_method": "fbgemm_fp8"}, 8, False),
        (groups(group(FP8, "re:.*_proj$")), 8, False),
    ],
)
def test_bits_a_weight_with_the_scales(tmp_path, described, bits, weights_only):
    scheme = read(tmp_path, MIXTRAL, described).scheme
    assert (scheme.weights.nbytes(1024), scheme.weights_only) == (128 * bits, weights_only)


@pytest.mark.parametrize(
    ("config", "described", "expected"),
    [
        (
            DEEPSEEK_V3,
            ignoring("lm_head", "model.layers.*.mlp.router", "model.layers.0.mlp.gate"),
            {"q_b": "fp8", "o": "fp8", "down": "fp8", "experts": "fp8", "lm_head": "plain"},
        ),
        (
            DEEPSEEK_V3,
            ignoring("model.layers.1.self_attn*", "model.layers.0.self_attn.q_norm"),
            {"q_b": "fp8 plain", "o": "fp8 plain", "down": "fp8"},
        ),
        (
            DEEPSEEK_V3,
            ignoring(*(f"*.self_attn.{name}_proj" for name in ("q_a", "q_b", "kv_b"))),
            {"q_b": "plain", "o": "fp8"},
        ),
        (
            DEEPSEEK_V3,
            ignoring("re:.*shared_experts.*", r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"),
            {"shared_down": "plain", "down": "plain", "experts": "fp8", "o": "fp8"},
        ),
        (DEEPSEEK_V3, ignoring("model.layers.0."), {"o": "plain fp8", "down": "plain fp8"}),
        (
            QWEN3_NEXT,
            ignoring(
                "vision_model.layers.3.self_attn",
                "model.layers.1.mlp.shared_expert_gate",
                *(f"model.layers.0.linear_attn.{name}" for name in ("in_proj_b", "A_log")),
            ),
            {"in": "fp8", "out": "fp8", "qkv": "fp8", "shared_down": "fp8"},
        ),
        (QWEN3_NEXT, ignoring("re:.*linear_attn.*"), {"in": "plain", "out": "plain", "o": "fp8"}),
        (GEMMA4, ignoring("model.layers.0.mlp*"), {"shared_down": "plain fp8", "experts": "fp8"}),
        (QWEN3_30B, ignoring("model.layers.0.mlp*"), {"experts": "plain fp8"}),
        (
            QWEN3_30B,
            {"quant_method": "gptq", "bits": 4, "dynamic": {"-:.*attn.*": {}}},
            {"qkv": "plain", "o": "plain", "experts": "int4"},
        ),
        (
            QWEN3_30B,
            groups(group(FP4, "re:.*(gate|up|down)_proj$")),
            {"qkv": "plain", "o": "plain", "experts": "fp4"},
        ),
        (
            LLAMA_8B,
            groups(group(FP8, r"re:.*self_attn\.(q|k|v|o)_proj"), group(FP4, "*.mlp*", "lm_head")),
            {"qkv": "fp8", "o": "fp8", "down": "fp4", "lm_head": "fp4"},
        ),
        (
            LLAMA_8B,
            {"quantized_layers": {"model.layers.0.mlp.down_proj": {"quant_algo": "NVFP4"}}},
            {"qkv": "plain", "down": "fp4 plain"},
        ),
        (
            DEEPSEEK_V3,
            {
                "global_quant_config": {"weight": {"dtype": "fp4"}},
                "layer_quant_config": {"*self_attn*": {"weight": {"dtype": "fp8_e4m3"}}},
            },
            {"o": "fp8", "shared_down": "fp4", "experts": "fp4"},
        ),
        (DEEPSEEK_V3, {"quant_method": "w4afp8"}, {"o": "fp8", "down": "fp8", "experts": "int4"}),
    ],
)
def test_the_type_of_each_matrix(tmp_path, config, described, expected):
    found = types(read(tmp_path, config, described))
    assert {name: found[name] for name in expected} == expected


def test_modelopts_own_file_beside_the_config(tmp_path):
    beside = tmp_path / "hf_quant_config.json"
    described = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "exclude_modules": ["*attn"]}
    beside.write_text(json.dumps({"quantization": described}))
    model = read(tmp_path, LLAMA_8B, None)
    assert (types(model)["o"], types(model)["down"], model.kv_dtype.name) == ("plain", "fp4", "fp8")
    assert types(read(tmp_path, LLAMA_8B, {"quant_method": "fp8"}))["down"] == "fp8"
    beside.write_text("{")
    with pytest.raises(RooflightError) as raised:
        read(tmp_path, LLAMA_8B, None)
    assert raised.value.path == str(beside)


def test_any_value_under_any_key_of_a_quantiser_is_read(tmp_path):
    choose, outcomes = random.Random(0), set()
    keys = ["quant_method", "bits", "group_size", "config_groups", "targets", "weights", "ignore"]
    keys += ["dynamic", "quantized_layers", "kv_cache_scheme", "quantization", "Linear", "lm_head"]

    def value(depth):
        if depth and choose.random() < 0.6:
            return {key: value(depth - 1) for key in choose.sample(keys, 4)}
        return choose.choice([None, True, 4, 8, 16, 32.0, "fp8", "", [], [{}], ["*attn", 3]])

    for _ in range(300):
        scheme = read(tmp_path, LLAMA_8B, value(3)).scheme
        outcomes.add(scheme and bool(scheme.weights))
    assert outcomes == {None, False, True}
