"""Ordinary variations of the file, and files that are wrong."""

import gzip
import json
import random

import pytest
from support.ggml_files import Recording, save, transformer

from rooflight._api.graph import execution_graph
from rooflight._api.report import analyze
from rooflight.core import compression
from rooflight.core.errors import RooflightError
from rooflight.readers import read_trace


@pytest.fixture
def document():
    return json.loads(json.dumps(transformer(Recording()).document()))


def launches(path):
    return execution_graph(path).to_dict()["launches"]


def with_spans(document):
    for row in document["rows"][::5]:
        row["kernels"] *= 2
        row["kernels"][0] = {"name": 'k<{"a": 1}, {"kernels": [', "gpu_time_us": 1}
    return document


FORMS = {
    "indented": lambda d: json.dumps(d, indent=2).encode(),
    "sorted keys": lambda d: json.dumps(d, sort_keys=True, separators=(",", ":")).encode(),
    "bom and crlf": lambda d: json.dumps(d, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda d: json.dumps(d).encode("utf-16"),
    "gzip": lambda d: gzip.compress(json.dumps(d).encode()),
    "unknown keys": lambda d: json.dumps(
        {"about": {"rows": [1]}, **d, "more": [{"kernels": [1]}, {"kernels": 2}] * 400}
    ).encode(),
}


@pytest.mark.parametrize("chunk", [3000, 1 << 22])
@pytest.mark.parametrize("form", FORMS)
def test_variations_read_the_same_in_any_chunks(form, chunk, document, tmp_path, monkeypatch):
    expected = launches(save(with_spans(document), tmp_path))
    monkeypatch.setattr(compression, "CHUNK_BYTES", chunk)
    (tmp_path / "other").write_bytes(FORMS[form](document))
    assert launches(tmp_path / "other") == expected


def test_names_may_hold_what_the_producer_does_not_escape(document, tmp_path):
    text = json.dumps(document).encode().replace(b"result_output", b"a\tb\xe2\x82")
    (tmp_path / "raw.json").write_bytes(text)
    assert launches(tmp_path / "raw.json")[-1]["name"] == "a\tb\ufffd"


def test_times_are_summed_from_the_rows(document, tmp_path):
    document["rows"][0]["kernels"] = [{"name": "", "gpu_time_us": 4.74471e6}, {"gpu_time_us": 5}]
    document["total_gpu_time_us"] = 6e6
    report = analyze(save(document, tmp_path)).to_dict()
    assert report["totals"]["kernel_us"] == 4_744_715 + 10 * (len(document["rows"]) - 1)
    assert "in none of its rows" in report["warnings"][0]


def test_the_architecture_names_the_device(document, tmp_path):
    assert analyze(save(document, tmp_path)).to_dict()["device"]["name"] == "Strix Halo 8060S"
    assert read_trace(save(document | {"device": "cpu"}, tmp_path)).on_cpu
    assert analyze(save(document | {"device": ""}, tmp_path)).to_dict()["device"]["name"] is None


def test_our_own_recordings_are_labelled_as_host_times(document, tmp_path):
    document["rooflight"] = {"version": 1, "times": "host"}
    report = analyze(save(document, tmp_path)).to_dict()
    assert report["tokens"]["times"] == "host"
    assert "host times" in report["warnings"][0] and "host times" in report["trace"]["format"]


def first_row(**changes):
    return lambda d: d["rows"][0].update(changes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (first_row(ne=[1, "x", 1, 1]), "row 1, `ne[1]`: expected `int`"),
        (first_row(ne=[-1, 1, 1, 1]), "row 1, `ne[0]`"),
        (first_row(ne=[2**30, 2**30, 1, 1]), "row 1: a tensor of shape"),
        (first_row(kernels=[{"gpu_time_us": -1}]), "`kernels[0].gpu_time_us`"),
        (first_row(in_names=["one"]), "`in_names` has 1 entries, but `in_storage_ids` has 2"),
        (first_row(out_storage_id=2**64), "64 bits"),
        (first_row(invocation=1), "invocation 1 is there twice"),
        (lambda d: d["rows"][3].pop("invocation"), "row 4: it has no `invocation`"),
        (lambda d: d["rows"][3].pop("kernels"), "row 4: object missing required field `kernels`"),
        (lambda d: d["rows"].append(7), "expected `object`, got `int`"),
        (lambda d: d.update(rows=[]), "no rows"),
        (lambda d: d.update(rows={}), "expected `array`"),
        (lambda d: d.update(rooflight={"version": 2}), "version 2"),
    ],
)
def test_a_wrong_file_gets_one_message(damage, message, document, tmp_path, cli):
    damage(document)
    outcome = cli("report", save(document, tmp_path))
    assert outcome.status == 2
    assert message in outcome.err and "ggml.json" in outcome.err


def test_an_error_late_in_a_large_file_names_its_row(document, tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "CHUNK_BYTES", 3000)
    document["rows"][69]["dtype"] = 5
    with pytest.raises(RooflightError, match="row 70, `dtype`"):
        read_trace(save(document, tmp_path))


def test_a_file_that_is_cut_off_is_refused(document, tmp_path):
    text, generator = json.dumps(document), random.Random(0)
    for length in [generator.randrange(200, len(text)) for _ in range(40)] + [len(text) - 1]:
        (tmp_path / "cut.json").write_text(text[:length])
        with pytest.raises(RooflightError, match="cut off"):
            read_trace(tmp_path / "cut.json")


def test_deep_nesting_is_refused(document, tmp_path):
    text = json.dumps(document)[:-1] + ', "x": ' + "[" * 10**5 + "]" * 10**5 + "}"
    (tmp_path / "deep.json").write_text(text)
    with pytest.raises(RooflightError, match="nests deeper"):
        read_trace(tmp_path / "deep.json")


def test_no_change_to_a_value_ends_in_a_traceback(tmp_path):
    generator = random.Random(7)
    clean = json.dumps(transformer(Recording(), (2, 1), layers=2, flash=False).document())
    values = [
        None,
        0,
        "",
        "VIEW",
        "MUL_MAT_ID",
        "ROPE",
        "CPY",
        [],
        [0],
        [[0, 0, 0, 0]],
        [[1, 0]],
        2**40,
    ]
    refused = 0
    for _ in range(60):
        document = json.loads(clean)
        row = generator.choice(document["rows"])
        if generator.random() < 0.3:
            row["fused_ops"] = [dict(one) for one in generator.sample(document["rows"], 2)]
            row = generator.choice(row["fused_ops"])
        key = generator.choice(sorted(row))
        row[key] = generator.choice(
            [one for one in values if type(one) is type(row[key])] or values
        )
        try:
            path = save(document, tmp_path)
            json.dumps([analyze(path).to_dict(), launches(path)], allow_nan=False)
        except RooflightError:
            refused += 1
    assert 0 < refused < 40
