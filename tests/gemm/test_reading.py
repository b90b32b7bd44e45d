"""Encodings, limits and damaged files."""

import copy
import datetime
import gzip
import math
import random

import pytest
import yaml
from gemm.builders import as_list, config, load, logic, runtime, save, solution

from rooflight.core.errors import RooflightError
from rooflight.core.yaml import dump_yaml, load_yaml
from rooflight.gemm.library import documents

SPELLINGS = """yes No ON off y null ~ None 010 0o7 0x1F 0b11 1_000 1e5 1e-05 1.0e-05 1.5e5 .5 -.5 1.
    +1 1:30 2020-01-02 .inf nan true TRUE tRue 5.0.0 1LDSBuffer 0uR2w a=b a-b/c -1 -0 0.25 09 00
    0e1 0xZ 1E3 99999999999999999999 '4' "x" '' a:b"""
WORDS = SPELLINGS.split()


@pytest.mark.parametrize("word", [*WORDS, "Device 0049", "Device 0, 017", "a # b", "&a [1]"])
def test_a_scalar_reads_as_pyyaml_reads_it(word):
    text = (
        f"block: {word}\nflow: [{word}]\n"
        if "#" not in word and "&" not in word
        else f"a: {word}\n"
    )
    assert repr(load_yaml(text, pytest.fail)) == repr(yaml.safe_load(text))


def random_value(rng, depth=0):
    kind = rng.randrange(4 if depth < 4 else 2)
    if kind < 2:
        strings = [*WORDS, "", " a", "a ", "a: b", "a, b", "it's", "#", "- x", "[", "a\n", "?"]
        return rng.choice(
            [rng.choice(strings), rng.choice([0, -3, True, None, 1e-07, 1e22, 0.5, -math.inf])]
        )
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if kind == 2 else {random_value(rng, 9): item for item in items}


def test_what_is_written_reads_back_the_same():
    rng = random.Random(0)
    unusual = [{"a": ["é\x1b", datetime.date(2020, 1, 2), b"\0"]}, {"k" * 2000: 1}]
    for data in [
        *unusual,
        *({"a": random_value(rng), "b": [random_value(rng)]} for _ in range(1500)),
    ]:
        text = dump_yaml(data)
        assert repr(yaml.load(text, yaml.CSafeLoader)) == repr(data), text
        assert repr(load_yaml(text, pytest.fail)) == repr(data), text


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\n---\n", 1).encode() + b"...\n",
    ],
)
def test_a_file_saved_another_way_gives_the_same_output(cli, tmp_path, resave):
    clean = save(tmp_path / "clean.yaml", logic([solution(StreamK=3)]))
    clean.write_text("# Licence\n" + clean.read_text())
    (tmp_path / "other.yaml").write_bytes(resave(clean.read_text()))
    for name in ("clean", "other"):
        cli("gemm", "normalize", tmp_path / f"{name}.yaml", "-o", tmp_path / f"{name}.out")
    assert (tmp_path / "other.out").read_text().startswith("# Licence\nMinimumRequiredVersion")
    assert (tmp_path / "other.out").read_bytes() == (tmp_path / "clean.out").read_bytes()


def test_aliases_are_expanded_into_separate_values(cli, tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text(
        "BenchmarkProblems:\n- - {DataType: s}\n  - &group {ForkParameters: [{StreamK: [3]}]}\n"
        "  - {<<: *group, Note: 1, Note: 2}  # again\n"
    )
    result = cli("gemm", "set", path, "--set", "DepthU=8", "-o", tmp_path / "b.yaml")
    first, second = load(tmp_path / "b.yaml")["BenchmarkProblems"][0][1:]
    assert second == first | {"Note": 2}
    assert "line 4: 'Note' is given twice" in result.err
    assert second["ForkParameters"] == [{"StreamK": [3]}, {"DepthU": [8]}]


BOMB = "a0: &a0 [0, 0]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
TOWER = "a0: &a0 0\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"[" * 100_000, "limit of 128 levels", id="brackets"),
        pytest.param(b"{a: " * 100_000 + b"}" * 100_000, "limit of 128 levels", id="braces"),
        pytest.param(b"- " * 100_000 + b"a", "limit of 128 levels", id="dashes"),
        pytest.param(b"\x91" * 100_000 + b"\0", "limit of 128 levels", id="packed"),
        pytest.param(b"\x91" * 129 + b"\0", "limit of 128 levels", id="packed-129"),
        pytest.param(TOWER.encode(), "limit of 128 levels", id="alias-tower"),
        pytest.param(BOMB.encode(), "limit of 2,000,000 values", id="alias-bomb"),
        (b"a: &a [*a]", "contains itself"),
        (b"", "it is empty"),
        (b"name: x", "not a TensileLite file"),
        (b"[1, 2]", "this list has 2"),
        (b"a: 1\nb: [", "line 3"),
        (b"a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (b"a: !!int x", "not valid YAML"),
        (b"\0\1\2\xff", "not valid YAML"),
        (b"\x82\xa1a", "not valid MessagePack"),
        (b"\xdd\xff\xff\xff\xff", "not valid MessagePack"),
        (gzip.compress(b"a: 1", mtime=0)[:-6], "cut short"),
    ],
)
def test_a_bad_file_gets_one_message(cli, tmp_path, content, message):
    (tmp_path / "bad.yaml").write_bytes(content)
    result = cli("gemm", "show", tmp_path / "bad.yaml")
    assert result.status == 2
    assert "bad.yaml" in result.err
    assert message in result.err


def test_inflation_stops_at_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", 2**20)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b" " * 2**21))
    with pytest.raises(RooflightError, match="limit of 1 MiB"):
        documents.read_document(tmp_path / "a.gz")


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


FULL = solution(
    StreamK=3,
    SolutionNameMin="Cijk_X_MT1x1x1",
    InternalSupportParams={"KernArgsVersion": 2},
    **dict.fromkeys(
        ["NumThreads", "CUOccupancy", "GlobalSplitU", "StaggerU", "WorkGroupMappingXCC"], 2
    ),
    ISA=[9, 4, 2],
    CustomKernel={"name": "", "grid": ["StreamKNoBatch", "One", "One"], "macrotile": [8, 8, 8]},
)
SAMPLES = [
    logic([FULL], defaults={"StreamK": 0}, kind="GridBased"),
    as_list(logic([FULL], kind="GridBased")),
    FULL,
    config(
        [{"StreamK": [3]}, {"Groups": [[{"StreamK": [4], "DepthU": 8}]]}],
        GlobalParameters={"StreamKHybridMode": [1]},
    ),
    runtime([{"streamK": 3, "streamKAtomic": 0}], internalArgsSupport={"version": 2, "wgm": True}),
]


@pytest.mark.parametrize("sample", range(len(SAMPLES)))
def test_a_wrong_type_anywhere_never_crashes(cli, tmp_path, sample):
    rng, good = random.Random(sample), save(tmp_path / "good.yaml", SAMPLES[sample])
    statuses = set()
    for at in range(len(list(places(SAMPLES[sample])))):
        data = copy.deepcopy(SAMPLES[sample])
        holder, key = list(places(data))[at]
        holder[key] = rng.choice([None, "x\x1b", -1.5, True, [], [[1]], {}, {1: {}}, math.nan])
        path, out = save(tmp_path / "a.yaml", data), tmp_path / "out.yaml"
        result = cli(
            "gemm",
            *rng.choice(
                [
                    ["show", path, "--json", tmp_path / "a.json"],
                    ["set", path, "--set", "WorkGroupMapping=4", "-o", out],
                    ["merge", *rng.sample([good, path], 2), out],
                    ["plan", 64, 64, 64, "--device", "MI300X", "--library", path],
                ]
            ),
        )
        assert "\x1b" not in result.out + result.err
        statuses.add(result.status)
    assert statuses == {0, 2}
