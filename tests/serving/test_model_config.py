import json
import random

import pytest

from rooflight.core.errors import RooflightError
from rooflight.core.serving import ModelConfig
from rooflight.readers.model_config import MAX_BYTES, read_model_config

MIXTRAL = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "sliding_window": None,
}


def read(folder, document):
    path = folder / "config.json"
    path.write_bytes(document if isinstance(document, bytes) else json.dumps(document).encode())
    return read_model_config(path)


def test_a_mixture_of_experts(tmp_path):
    lacking = "the config lacks num_attention_heads"
    assert read(tmp_path, MIXTRAL) == ModelConfig((None, None), 64, 8, 2, 96, unsupported=lacking)


def test_the_experts_own_width_wins_and_a_language_model_may_be_nested(tmp_path):
    text = {"n_routed_experts": 256, "moe_intermediate_size": 2048, "intermediate_size": 18432}
    config = read(tmp_path, {"hidden_size": 1, "text_config": text | {"hidden_size": 7168}})
    assert (config.hidden_size, config.experts, config.expert_width) == (7168, 256, 2048)


@pytest.mark.parametrize(
    ("keys", "windows"),
    [
        ({}, (9, 9, 9, 9)),
        ({"use_sliding_window": False}, (None,) * 4),
        ({"use_sliding_window": True, "max_window_layers": 3}, (None, None, None, 9)),
        ({"model_type": "gemma2"}, (9, None, 9, None)),
        ({"sliding_window_pattern": 3}, (9, 9, None, 9)),
        ({"sliding_window_pattern": "LG"}, (9, None, 9, None)),
        ({"sliding_window": [None, 5]}, (None, 5, None, 5)),
        ({"layer_types": ["linear_attention", "sliding_attention", "full_attention"]}, (9, None)),
        ({"layer_types": ["chunked_attention", "full_attention"]}, ()),
    ],
)
def test_each_layers_window(tmp_path, keys, windows):
    assert read(tmp_path, {"num_hidden_layers": 4, "sliding_window": 9} | keys).windows == windows


@pytest.mark.parametrize(
    ("quantization", "name"),
    [
        ({"quant_method": "mxfp4"}, "fp4"),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8"),
        ({"quant_method": "gptq", "bits": 8}, "int8"),
        ({"config_groups": {"group_0": {"weights": {"num_bits": 8, "type": "float"}}}}, "fp8"),
        ({"global_quant_config": {"weight": {"dtype": "fp4"}}}, "fp4"),
    ],
)
def test_the_type_of_quantised_weights(tmp_path, quantization, name):
    assert read(tmp_path, MIXTRAL | {"quantization_config": quantization}).weight_dtype.name == name


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it_and_by_its_folder(tmp_path, encoding):
    clean = read(tmp_path, MIXTRAL)
    read(tmp_path, json.dumps(MIXTRAL, indent=1).replace("\n", "\r\n").encode(encoding))
    assert read_model_config(tmp_path) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b'{"hidden_size": 4,\n}', "line 2, column 1: not valid JSON"),
        (b"\x00\xff\xfe\x01", "not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b" " * (MAX_BYTES + 1), "larger than the limit"),
        ([1], "no JSON object"),
        ({"traceEvents": []}, "not a model config"),
        ({"text_config": {"hidden_size": "wide"}}, 'text_config.hidden_size: .*"wide"'),
        (MIXTRAL | {"num_hidden_layers": 10**9}, "num_hidden_layers: .*10,000"),
        (MIXTRAL | {"num_experts_per_tok": 9}, "9 experts, but has only 8"),
        (MIXTRAL | {"layer_types": [1]}, "layer_types: expected a list of names"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_get_one_message(tmp_path, content, message):
    with pytest.raises(RooflightError, match=f"config.json: .*{message}"):
        read(tmp_path, content)


def test_any_value_under_any_key_is_read_or_refused(tmp_path):
    choose = random.Random(0)
    keys = [*MIXTRAL, "layer_types", "sliding_window_pattern", "quantization_config", "text_config"]
    values = [None, True, 0, -1, -7, 3, 2.0, 1e400, "", "x", [], [None], [[1]], [2, 2], {}]
    values += [{"config_groups": {"a": [1]}}, {"bits": []}, {"hidden_size": {}}]
    outcomes = set()
    for _ in range(600):
        changed = {key: choose.choice(values) for key in choose.sample(keys, 2)}
        try:
            outcomes.add(type(read(tmp_path, MIXTRAL | changed)))
        except RooflightError:
            outcomes.add(RooflightError)
    assert outcomes == {ModelConfig, RooflightError}
