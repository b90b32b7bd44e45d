"""The sizes that a config gives, against the parameter counts that the models' makers publish."""

import json
import random

import pytest
from support import engines

from rooflight.analysis.serving.pieces import Product, Routed, Variant, forward_pass
from rooflight.core.errors import RooflightError
from rooflight.readers.model_config import read_model_config


def read(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return read_model_config(folder)


def weights(model, *, active=False, gpus=1, variant=None):
    total = 0
    for piece in forward_pass(model, gpus, variant or Variant()):
        if isinstance(piece, Product):
            total += piece.batch * piece.n * piece.k
        elif isinstance(piece, Routed):
            used = piece.experts.per_token if active else piece.experts.count
            total += used * 3 * model.hidden_size * piece.experts.width // gpus
    return total


@pytest.mark.parametrize(
    ("config", "is_tied", "billions", "active"),
    [
        (engines.LLAMA_8B, False, 8.03, None),
        (engines.LLAMA_70B, False, 70.6, None),
        (engines.QWEN3_8B, False, 8.19, None),
        (engines.QWEN3_30B, False, 30.5, 3.3),
        (engines.MIXTRAL, False, 46.7, 12.9),
        (engines.DEEPSEEK_V3, False, 671, 37),
        (engines.GPT_OSS_120B, False, 116.8, None),
        (engines.GEMMA2_9B, True, 9.24, None),
        (engines.GEMMA3_4B, True, 3.88, None),
        (engines.QWEN3_NEXT, False, 79.7, None),
    ],
    ids=lambda value: value["model_type"] if isinstance(value, dict) else "",
)
def test_published_parameter_counts(tmp_path, config, is_tied, billions, active):
    model = read(tmp_path, config).architecture
    table = 0 if is_tied else model.vocabulary * model.hidden_size
    assert model.is_checked
    assert weights(model) + table == pytest.approx(billions * 1e9, rel=0.002)
    if active:
        assert weights(model, active=True) + table == pytest.approx(active * 1e9, rel=0.02)


def test_absorbing_the_latent_expansion_keeps_the_weights(tmp_path):
    model = read(tmp_path, engines.DEEPSEEK_V3).architecture
    assert weights(model, gpus=8, variant=Variant(absorbed=True)) == weights(model, gpus=8)


def test_with_more_gpus_than_kv_heads_each_has_a_copy(tmp_path):
    qkv = forward_pass(read(tmp_path, engines.QWEN3_30B).architecture, 8, Variant())[0]
    assert (qkv.n, qkv.k) == ((4 + 1 + 1) * 128, 2048)


def test_windows_and_chunks(tmp_path):
    layers = read(tmp_path, engines.GEMMA3_4B).architecture.layers
    assert [layer.window for layer in layers[:7]] == [1024] * 5 + [None, 1024]
    layers = read(tmp_path, engines.LLAMA_8B | {"attention_chunk_size": 8192}).architecture.layers
    assert [layer.chunk for layer in layers[:4]] == [8192, 8192, 8192, None]


def test_the_full_layers_of_gemma_4_have_their_own_heads(tmp_path):
    base = engines.LLAMA_8B | {"num_hidden_layers": 2, "sliding_window": 512, "head_dim": 256}
    base["layer_types"] = ["sliding_attention", "full_attention"]
    older = {"global_head_dim": 512, "num_global_key_value_heads": 2, "attention_k_eq_v": True}
    newer = {"per_layer_config": {"01": {"head_dim": 512, "num_key_value_heads": 2}}}
    for keys in (older, newer):
        layers = read(tmp_path, base | keys).architecture.layers
        assert [(layer.heads.kv_count, layer.heads.size) for layer in layers] == [
            (8, 256),
            (2, 512),
        ]


def test_a_multimodal_config_may_leave_out_its_language_models_defaults(tmp_path):
    llava = {"model_type": "llava", "text_config": {"model_type": "llama", "vocab_size": 32064}}
    layer = 4 * 4096 * 4096 + 3 * 4096 * 11008
    assert weights(read(tmp_path, llava).architecture) == 32 * layer + 32064 * 4096
    assert read(tmp_path, {"model_type": "llama", "hidden_size": 64}).architecture is None


def test_the_indexers_of_sparse_attention_are_counted_where_layers_have_one(tmp_path):
    plain = weights(read(tmp_path, engines.DEEPSEEK_V3).architecture)
    indexer = 1536 * 64 * 128 + 7168 * (128 + 64)
    assert weights(read(tmp_path, engines.DEEPSEEK_V32).architecture) == plain + 61 * indexer
    shared = engines.DEEPSEEK_V32 | {"indexer_types": ["full"] * 3 + ["shared"] * 58}
    assert weights(read(tmp_path, shared).architecture) == plain + 3 * indexer


def test_a_list_of_attention_types_may_hold_only_the_ordinary_one(tmp_path):
    assert read(tmp_path, engines.MIXTRAL | {"attn_type_list": [1] * 32}).architecture
    assert not read(tmp_path, engines.MIXTRAL | {"attn_type_list": [0, 1] * 16}).architecture


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"vocab_size": None}, "lacks vocab_size"),
        ({"mamba_d_state": 16}, "state-space layers"),
        ({"index_topk": 2048}, "sparse attention"),
        ({"attention_other_setting": {"num_attention_heads": 96}}, "differ between layers"),
        ({"model_type": "falcon"}, "'falcon' are not modelled"),
        ({"layer_types": ["full_attention"] * 3}, "32 layers, but its layer_types lists 3"),
        ({"num_key_value_heads": [8, 4]}, "num_key_value_heads is not modelled"),
    ],
)
def test_what_cannot_be_counted_is_declined_and_the_rest_still_read(tmp_path, keys, reason):
    config = read(tmp_path, engines.LLAMA_8B | keys)
    assert (config.architecture, config.hidden_size) == (None, 4096)
    assert reason in config.unsupported


def test_any_value_under_any_key_is_read_declined_or_refused(tmp_path):
    choose, outcomes = random.Random(0), set()
    bases = [engines.DEEPSEEK_V3, engines.QWEN3_NEXT, engines.GPT_OSS_120B]
    keys = sorted({key for base in bases for key in base})
    keys += ["layer_types", "per_layer_config", "moe_layer_freq", "mlp_layer_types", "dtype"]
    values = [None, True, 0, -1, 1, 3, 2.5, "x", [], [[1]] * 70, [{}] * 70, {"1": 2}, {"0": {}}]
    values += [{"bits": 4, "group_size": size, "ignore": [None, {}]} for size in ([], 32.0, "x")]
    for _ in range(400):
        changed = {key: choose.choice(values) for key in choose.sample(keys, 2)}
        try:
            model = read(tmp_path, choose.choice(bases) | changed).architecture
            outcomes.add(model and weights(model) > 0)
        except RooflightError:
            outcomes.add("refused")
    assert outcomes == {True, None, "refused"}
