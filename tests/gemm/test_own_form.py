"""What `set` and `merge` leave as it is, the legacy spelling, and what `show` tells apart."""

import copy
import random
import re

import pytest
import yaml
from gemm.builders import (
    LEGACY,
    POLICIES,
    as_list,
    canonical,
    config,
    full_solutions,
    load,
    logic,
    policy_of,
    runtime,
    save,
    solution,
)

from rooflight.core.yaml import dump_yaml, load_with_layout
from rooflight.gemm.kernel_names import decode_kernel_name
from rooflight.gemm.library.yaml_patch import patched

LOADER = yaml.CSafeLoader


@pytest.fixture
def run(cli, tmp_path):
    def go(command, data, *arguments):
        path, out = save(tmp_path / "in.yaml", data), tmp_path / "out.yaml"
        result = cli("gemm", command, path, "-o", out, *arguments, "--json", "-")
        result.data = load(out) if result.status == 0 else None
        return result

    return go


@pytest.mark.parametrize("before", POLICIES)
@pytest.mark.parametrize("after", POLICIES)
def test_a_policy_is_written_in_the_spelling_of_the_file(run, before, after):
    flags = [f"--set={name}={value}" for name, value in canonical(after).items()]
    stored = solution(**LEGACY[before], InternalSupportParams={"KernArgsVersion": 2})
    (keys,) = run("set", as_list(logic([stored])), *flags).data[5]
    assert policy_of(keys) == after
    assert keys.keys() - stored.keys() <= {"SolutionIndex", "GlobalSplitU", *LEGACY[after]}
    assert keys["InternalSupportParams"] == {"KernArgsVersion": 2}

    flags = [
        f"--set={key}={value}" for key, value in ({"StreamKForceDPOnly": 0} | LEGACY[after]).items()
    ]
    (keys,) = run("set", logic([solution(**canonical(before))]), *flags).data["Solutions"]
    assert policy_of(keys) == after
    assert "StreamK" not in keys


def test_an_old_file_without_policy_keys_gets_the_legacy_ones(run):
    result = run("set", as_list(logic([solution()])), "--set", "TileProcessingStrategy=StreamK")
    assert result.data[5] == [solution(SolutionIndex=0, StreamK=3, GlobalSplitU=0)]
    assert result.json["needs"] == "4.33"
    result = run("set", result.data, "--set", "WorkAssignment=Hybrid")
    assert result.json["needs"] == "5.0"
    assert any("5.0.0 or later" in note for note in result.json["notes"])


def test_an_inherited_option_that_the_new_policy_clears_is_written_as_off(run):
    data = logic([solution()], defaults={"StreamK": 3, "StreamKXCCMapping": 8, "GlobalSplitU": 0})
    after = run("set", data, "--set", "TileProcessingStrategy=None").data
    assert after["DefaultSolution"] == data["DefaultSolution"]
    off = solution(SolutionIndex=0, StreamK=0, StreamKXCCMapping=0, GlobalSplitU=1)
    assert after["Solutions"] == [off]


@pytest.mark.parametrize(
    ("setting", "old", "new"),
    [
        ("DepthU=64", "x32_", "x64_"),
        ("WorkGroup=[32,8,1]", "WG16_16_1", "WG32_8_1"),
        ("WorkGroupMapping=-4", "_WGM8", "_WGMn4"),
        ("AssertFree1ElementMultiple=8", "AFEM1_GSU", "AFEM8_GSU"),
        ("GlobalSplitUAlgorithm=SingleBuffer", "GSUAMB", "GSUASB"),
        ("WorkAssignment=Hybrid", "_SK3", "_SK5"),
        ("PersistentXCCMapping=8", "SKXCCM0", "SKXCCM8"),
        ("WorkGroupMappingXCC=8", "WGMXCC1", "WGMXCC8"),
        ("StaggerU=8", "", ""),
    ],
)
def test_a_name_changes_only_in_the_token_of_what_was_set(run, setting, old, new):
    name = "Cijk_Alik_Bljk_SB_MT128x64x32_SN_AFEM1_AFEM1_GSU0_GSUAMB_SK3_SKXCCM0_WG16_16_1"
    names = {"KernelNameMin": name, "SolutionNameMin": f"{name}_WGM8_WGMXCC1_WGMXCCGn1"}
    (keys,) = run("set", solution_file(names), "--set", setting).data[5]
    assert {key: keys[key] for key in names} == {key: names[key].replace(old, new) for key in names}


def solution_file(names):
    return as_list(logic([solution(StreamK=3, GlobalSplitU=0, **names)]))


def test_a_kernel_name_says_only_whether_the_split_is_zero(run):
    name = "Cijk_Alik_Bljk_SB_MT128x64x32_SN_GSU0_GSUAMB_SK3"
    data = solution_file({"KernelNameMin": name, "SolutionNameMin": name})
    after = run("set", data, "--set", "StreamK=0").data
    assert after[5][0]["KernelNameMin"].endswith("_SN_GSUAMB_SK0")
    assert after[5][0]["SolutionNameMin"].endswith("_SN_GSU1_GSUAMB_SK0")
    assert run("set", after, "--set", "StreamK=3").data == data


@pytest.mark.parametrize("policy", POLICIES)
def test_the_legacy_spelling_keeps_the_policy_in_keys_and_names(run, policy):
    current = run("normalize", logic([solution(**LEGACY[policy])], CUCount=80))
    assert current.json["needs"] == "named-policies"
    legacy = run("normalize", current.data, "--spelling", "legacy")
    (keys,) = legacy.data[5]
    assert legacy.data[2] == {"Architecture": "gfx942", "CUCount": 80}
    assert {key: keys[key] for key in keys if key in ("StreamK", "StreamKForceDPOnly")} == LEGACY[
        policy
    ]
    assert str(decode_kernel_name(keys["KernelNameMin"]).policy) == policy
    assert legacy.json["needs"] == (
        "4.33" if LEGACY[policy] in ({"StreamK": 0}, {"StreamK": 3}) else "5.0"
    )

    sweep = config([{name: [value]} for name, value in canonical(policy).items()])
    wanted = config([{name: [value]} for name, value in LEGACY[policy].items()])
    assert run("normalize", sweep, "--spelling", "legacy").data == wanted


@pytest.mark.parametrize(
    "data",
    [
        logic([solution(**canonical("StreamK/StaticGrid"), StreamKClusterMulticast=True)]),
        runtime(
            [{"tileProcessingStrategy": "DataParallel"}],
            internalArgsSupport={"persistentLoopArgsVersion": 1},
        ),
    ],
)
def test_a_kernel_that_no_legacy_release_can_run_is_refused(run, data):
    assert "layout" in run("normalize", data, "--spelling", "legacy").err


def test_a_current_file_merges_into_an_old_one_in_the_old_form(cli, tmp_path):
    base = as_list(logic([solution(StreamK=0, KernelLanguage="Assembly", CustomKernelName="")]))
    base[5][0]["ProblemType"] = dict(base[4])
    defaults = canonical("StreamK/StaticGrid") | {"PersistentXCCMapping": 8}
    new = logic([solution()], [[[9, 8, 1, 8], [0, 1.0]]], defaults=defaults)
    out = tmp_path / "out.yaml"
    cli("gemm", "merge", save(tmp_path / "a.yaml", base), save(tmp_path / "b.yaml", new), out)
    base[5].append(base[5][0] | {"SolutionIndex": 1, "StreamK": 3, "StreamKXCCMapping": 8})
    base[7].append([[9, 8, 1, 8], [1, 1.0]])
    assert load(out) == base


def test_a_newcomer_does_not_gain_an_option_from_either_files_defaults(cli, tmp_path):
    defaults = canonical("StreamK/StaticGrid") | {"StreamKAtomic": 1}
    base = logic([solution()], defaults=defaults)
    rows = [[[9, 8, 1, 8], [0, 1.0]]]
    new = logic([solution(**canonical("DataParallel/StaticGrid"))], rows, defaults=defaults)
    out = tmp_path / "out.yaml"
    cli("gemm", "merge", save(tmp_path / "a.yaml", base), save(tmp_path / "b.yaml", new), out)
    assert [keys["StreamKAtomic"] for keys in full_solutions(load(out))] == [1, 0]


def test_a_runtime_library_keeps_its_selectors(run):
    data = runtime([{"streamK": 3}], internalArgsSupport={"wgm": True})
    after = run("set", data, "--set", "WorkGroupMapping=4").data
    data["solutions"][0]["sizeMapping"]["workGroupMapping"] = 4
    assert after == data


def test_a_retired_solution_is_shown_and_survives_an_ordinary_edit(cli, run, tmp_path):
    result = run(
        "set", as_list(logic([solution(StreamK=2), solution(StreamK=3)])), "--set=StaggerU=8"
    )
    assert [keys["StreamK"] for keys in result.data[5]] == [2, 3]
    shown = cli("gemm", "show", tmp_path / "out.yaml", "--json", "-").json
    assert [entry["policy"] for entry in shown["entries"]] == ["retired", "StreamK/StaticGrid"]


def test_a_classic_logic_file_is_named_as_such(cli, tmp_path):
    classic = as_list(logic([solution(AggressivePerfMode=1, PersistentKernel=0)]))[:10]
    path = save(tmp_path / "classic.yaml", classic)
    assert "classic Tensile" in cli("gemm", "show", path).out
    lite = save(tmp_path / "lite.yaml", as_list(logic([solution()])))
    assert "classic Tensile" in cli("gemm", "merge", lite, path, tmp_path / "out.yaml").err
    cli("gemm", "set", path, "--set", "DepthU=8", "-o", tmp_path / "out.yaml")
    classic[5][0]["DepthU"] = 8
    assert load(tmp_path / "out.yaml") == classic


def test_quoted_numbers_are_read_as_numbers_with_a_warning(cli, tmp_path):
    data = as_list(logic([solution(StreamK=3, StreamKWorkStealing=0, CodeObjectVersion="V4")]))
    data[2] = {"Architecture": "gfx942", "CUCount": 80}
    path = save(tmp_path / "a.yaml", data)
    clean = cli("gemm", "show", path, "--json", "-")
    quoted = re.sub(
        r"(?<!StreamK: )(?<=[\[ ])(\d+(\.0)?|false)(?=[],}\n])", r"'\1'", path.read_text()
    )
    path.write_text(quoted.replace("Device '0049'", "Device 0049"))
    result = cli("gemm", "show", path, "--json", "-")
    assert (result.json, clean.err) == (clean.json, "")
    assert "quoted values of CUCount" in result.err
    path.write_text(path.read_text().replace("StreamK: 3", "StreamK: '3'"))
    assert "without quotes" in cli("gemm", "show", path).err


def random_tree(rng, depth=0):
    if depth > 3 or (depth and rng.random() < 0.3):
        return rng.choice([0, 1, False, None, "é x", [1, 2], []])
    items = [random_tree(rng, depth + 1) for _ in range(rng.randint(1, 4))]
    return items if rng.random() < 0.5 else dict(zip(rng.sample("abcdef", 4), items, strict=False))


def mutated(rng, value):
    if not isinstance(value, list | dict) or not value:
        return rng.choice([value, value, value, 7, {"z": [1]}])
    pairs = list(value.items() if isinstance(value, dict) else enumerate(value))
    pairs = [(key, mutated(rng, item)) for key, item in pairs if rng.random() < 0.85]
    if rng.random() < 0.3:
        pairs.insert(rng.randint(0, len(pairs)), ("new", random_tree(rng, 3)))
    return dict(pairs) if isinstance(value, dict) else [item for _, item in pairs]


def patch(text, new, dump=dump_yaml):
    old, layout = load_with_layout(text, pytest.fail)
    return layout and patched(text, layout, old, new, dump, lambda read: yaml.load(read, LOADER))


def test_patched_text_reads_as_the_new_values():
    rng, patches = random.Random(0), 0
    for _ in range(400):
        old = random_tree(rng)
        new = mutated(rng, copy.deepcopy(old))
        style = rng.choice([None, False])
        lines = yaml.safe_dump(old, default_flow_style=style, sort_keys=False, allow_unicode=True)
        text = "".join(
            line + rng.choice(["\n", " # - a\n", "\n# - b\n"]) for line in lines.splitlines()
        )
        if (result := patch(text, new)) is not None:
            patches += 1
            assert repr(yaml.safe_load(result)) == repr(new), (text, result)
    assert patches > 300


@pytest.mark.parametrize("count", [900, 1100, 1300])
def test_a_table_too_long_to_align_is_patched_row_by_row(count):
    old = {"rows": [[number, 0] for number in range(1100)], "last": 1}
    new = {"rows": [[number, int(number % 100 == 0)] for number in range(count)], "last": 1}
    text = dump_yaml(old).replace("last: 1", "last: 1  # kept")
    result = patch(text, new)
    assert yaml.load(result, LOADER) == new
    assert result.endswith("last: 1  # kept\n")


LETTERS = "".join(f"{letter}: 0\n" for letter in "bcdefgh")


def test_a_change_that_reads_back_wrongly_is_not_made():
    new = yaml.safe_load(LETTERS) | {"e": "1"}
    assert patch(LETTERS, new) == LETTERS.replace("e: 0", "e: '1'")
    assert patch(LETTERS, new, lambda part: dump_yaml(part).replace("'", "")) is None


def test_a_change_that_reaches_a_distant_alias_is_not_made():
    text = f"a: &a\n  x: 1\n{LETTERS.replace('e: 0', 'e: *a')}"
    old = yaml.safe_load(text)
    assert patch(text, old | {"a": {"x": 2}}) is None
    assert patch(text, old | {"h": 1}) == text.replace("h: 0", "h: 1")
