"""The keys of every command's JSON, and the types of their values."""

import re

import pytest
from interface.pins import PINNED, assert_pinned
from interface.scenarios import SCENARIOS

KINDS = {
    type(None): "null",
    bool: "bool",
    int: "integer",
    float: "float",
    str: "string",
    list: "list",
    dict: "object",
}
# The objects whose keys are data, such as reasons or the names of knobs.
KEYED_BY_DATA = {
    "report": r"serving\.graphs\.families",
    "devices|calibrate": r"(devices\[\]\.)?sources|kernel_times|kernel_times\.\*\.values",
    "fold.onnx": r"sites\[\]\.operands|verification\.runs\[\]",
    "gemm": r"(.*\.)?(policies|selectors)"
    r"|(files\[\]\.)?(args_versions|legacy_stream_k|xcc_mapping)",
    "shapes-mine": r"(excluded|skipped)_by_reason",
    "shapes-check": r"(profiles\[\]\.)?(caveats|dropped_combinations)|.*\.(metadata|spec|constant)",
    "shapes-reconcile": "differing_fields",
    "shapes-sweep": r"candidates|left_out|arms\[\]\.knobs",
}


def entries(value, is_keyed_by_data, path=""):
    if path:
        yield f"{path} {KINDS[type(value)]}"
    if isinstance(value, list):
        for item in value:
            yield from entries(item, is_keyed_by_data, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            step = "*" if path and is_keyed_by_data(path) else key
            yield from entries(item, is_keyed_by_data, f"{path}.{step}".removeprefix("."))


@pytest.fixture
def run(cli):
    def json_of(*arguments, last=(), status=0):
        outcome = cli(*arguments, "--json", "-", *last)
        assert outcome.status == status, outcome.err
        return outcome.json

    return json_of


@pytest.mark.parametrize("name", SCENARIOS)
def test_keys_and_their_types_are_pinned(name, run, tmp_path):
    paths = [paths for names, paths in KEYED_BY_DATA.items() if re.match(names, name)]
    is_keyed_by_data = re.compile("|".join(paths)).fullmatch
    documents = SCENARIOS[name](run, tmp_path)
    found = {entry for one in documents for entry in entries(one, is_keyed_by_data)}
    assert_pinned(f"json/{name}", found)


def test_every_pinned_file_has_its_scenario():
    assert {path.stem for path in (PINNED / "json").iterdir()} == set(SCENARIOS)
