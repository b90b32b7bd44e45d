"""The one JSON loader, and the one YAML loader and dumper."""

import json
import random

import pytest
import yaml

from rooflight.core.documents import check_stamp, encode_large_json, parse_json, stamp
from rooflight.core.errors import RooflightError
from rooflight.core.yaml import MAX_DEPTH, dump_yaml, load_yaml


def test_a_stamped_document_is_read_and_a_newer_one_is_not():
    assert check_stamp({**stamp(), "a": 1}, "report", "") == {"schema": 1, "a": 1}
    with pytest.raises(RooflightError, match="schema 2, and this Rooflight reads up to 1"):
        check_stamp({"schema": 2}, "report", "")
    for document in ([], {}, {"schema": "1"}, {"schema": 0}, {"schema": float("nan")}):
        with pytest.raises(RooflightError, match="no `schema` number"):
            check_stamp(document, "report", "")


def test_a_fault_in_json_has_its_place():
    with pytest.raises(RooflightError) as caught:
        parse_json(b'{"a": 1,\n "b": ?}')
    assert caught.value.place == "line 2, column 7"


def test_large_json_is_ascii_whatever_it_holds():
    for document in ({"a": [1, 0.5, None]}, {"caf\xe9": "\udc80"}):
        assert encode_large_json(document) == json.dumps(document, indent=2) + "\n"


def nested(rng, depth=0):
    if depth > 3 or rng.random() < 0.4:
        return rng.choice([0, 1, True, False, 0.0, -0.0, 1.0, None, "1", "no", "a b " * 40, "\xe9"])
    items = [nested(rng, depth + 1) for _ in range(rng.randrange(5))]
    return items if rng.random() < 0.5 else {f"k{at}": item for at, item in enumerate(items)}


def test_yaml_is_written_as_pyyaml_writes_it():
    rng = random.Random(1)
    for _ in range(300):
        document = {"a": [nested(rng)], "b": nested(rng)}
        options = {"default_flow_style": None, "sort_keys": False, "width": 100}
        text = dump_yaml(document, width=100)
        assert text == yaml.dump(document, Dumper=yaml.CSafeDumper, **options)
        assert repr(load_yaml(text, pytest.fail)) == repr(document)


@pytest.mark.parametrize("innermost", ["", "1"])
def test_yaml_may_nest_exactly_to_the_limit(innermost):
    text = "[" * MAX_DEPTH + innermost + "]" * MAX_DEPTH
    assert load_yaml(text, pytest.fail) == json.loads(text)
    with pytest.raises(RooflightError, match="limit of 128 levels"):
        load_yaml(f"[{text}]", pytest.fail)


def test_a_repeated_yaml_key_is_reported_but_an_overridden_merge_is_not():
    repeats = []
    text = "a: &a {x: 1}\nb: {<<: *a, x: 2}\nc: {1: a, '1': b}\nd: 2020-01-02\nd: 2021-01-02\n"
    found = load_yaml(text, lambda *repeat: repeats.append(repeat), dates_as_text=True)
    assert found == {"a": {"x": 1}, "b": {"x": 2}, "c": {1: "a", "1": "b"}, "d": "2021-01-02"}
    assert repeats == [("d", "line 5")]


def test_yaml_fragments_are_read_or_refused_as_pyyaml_does():
    words = """a b 1 01 ~ "q" &x &y *x *y = [ ] { } , : a: ? - ! !!str !!int !z --- 1.5 | #c"""
    pieces = [*words.split(), "\n", "\n  ", "\n- ", "\nb: ", "\nc: {<<: [*x, {a: 2, d: 3}], d: 4}"]
    rng, read = random.Random(2), 0
    for _ in range(5000):
        text = rng.choice(["", "a: &x {a: 1}\nb: "]) + " ".join(rng.choices(pieces, k=4))
        try:
            expected = repr(yaml.load(text, yaml.CSafeLoader))
        except (yaml.YAMLError, ValueError, IndexError):
            expected = None
        if expected is None or "..." in expected:  # Python's mark for a value inside itself
            with pytest.raises(RooflightError):
                load_yaml(text, lambda *_: None)
        else:
            read += 1
            assert repr(load_yaml(text, lambda *_: None)) == expected, text
    assert read > 500


def test_tagged_yaml_collections_become_lists_and_mappings():
    text = "[!!set {b, a}, !!omap [b: 1, a: 2], !!seq [1], !!map {}]"
    assert load_yaml(text, pytest.fail) == [{"a": None, "b": None}, [["b", 1], ["a", 2]], [1], {}]
