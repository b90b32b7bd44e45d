"""Upstream's own files, against the counts that upstream's code gave for them."""

import gzip
import json
import re

import msgspec
import pytest
from gemm.builders import canonical, full_solutions, load, part, policy_of, real, save

from rooflight.gemm.library import config, naming, size_group
from rooflight.gemm.library.documents import read_document
from rooflight.gemm.library.parameters import GLOBAL_DEFAULTS

LOGIC = [
    "gfx1250_dict_minimal",
    "gfx1250_list_forcedp",
    "gfx90a_list_nokeys",
    "gfx942_80cu_list_sk3_sgemm",
    "gfx942_list_custom",
    "gfx942_list_sk0_mixed",
    "gfx942_list_sk3_hhs",
    "gfx942_list_sk3_sgemm",
    "gfx950_dict_sk5_prediction",
]
NAMES = {"SolutionNameMin", "KernelNameMin"}
# What normalising may change.
RESPELLED = {
    "StreamK",
    "StreamKForceDPOnly",
    "StreamKXCCMapping",
    "StreamKWorkStealing",
    "ProblemType",
    "SolutionNameMin",
    "KernelNameMin",
    "InternalSupportParams",
    "AssignedDerivedParameters",
    "AssignedProblemIndependentDerivedParameters",
}


@pytest.fixture(scope="module")
def expected():
    return json.loads(real("expected.json").read_text())


def test_logic_files_give_the_expected_counts(cli, expected):
    assert sorted(expected["logic"]) == sorted(f"logic/{name}.yaml" for name in LOGIC)
    for name, wanted in expected["logic"].items():
        shown = cli("gemm", "show", real(name), "--json", "-").json
        assert shown["generator"] == "TensileLite"
        architecture = shown["architecture"]
        if shown["compute_units"]:
            architecture = {"Architecture": architecture, "CUCount": shown["compute_units"]}
        found = {
            "format": shown["form"],
            "architecture": architecture,
            "size_key_lengths": shown["size_lengths"],
            "legacy_StreamK_in_solution": shown["legacy_stream_k"],
            "PersistentXCCMapping": shown["xcc_mapping"],
            "PersistentLoopArgsVersion": shown["args_versions"],
            "custom_kernels": shown["handwritten"],
            **{key: shown[key] for key in ("library_type", "solutions", "size_rows", "policies")},
        }
        assert found == {key: wanted[key] for key in found}, name


def test_configs_give_the_expected_counts_and_retired_modes_are_reported(cli, expected):
    for name, wanted in expected["configs"].items():
        data = read_document(real(name)).data
        sweeps = [size_group.read_sweep(group, place) for place, group in config.size_groups(data)]
        assert list(map(size_group.selectors_of, sweeps)) == wanted["selectors_per_group"]
        assert len(data["BenchmarkProblems"]) == wanted["problems"]
        shown = cli("gemm", "show", real(name), "--json", "-")
        assert shown.json["size_groups"] == wanted["size_groups"]
        assert [entry["retired"] > 0 for entry in shown.json["entries"]] == [
            not {1, 2}.isdisjoint(selectors.get("StreamK", ()))
            for selectors in wanted["selectors_per_group"]
        ]
        # Those two are from the repository of classic Tensile.
        assert shown.json["generator"] == ("Tensile" if "retired" in name else "TensileLite")


@pytest.mark.parametrize("name", ["legacy_sk1_retired", "legacy_sk2_sk3_retired"])
def test_the_way_forward_from_a_retired_mode_works(cli, tmp_path, name):
    path, out = real(f"configs/{name}.yaml"), tmp_path / "out.yaml"
    advice = re.search(r"`rooflight (.*)`", cli("gemm", "normalize", path, "-o", out).err)[1]
    assert cli(*({"FILE": path, "OUT": out}.get(word, word) for word in advice.split())).status == 0
    assert list(cli("gemm", "show", out, "--json", "-").json["policies"]) == ["StreamK/StaticGrid"]


def test_the_runtime_library_and_the_lone_solution(cli, expected, tmp_path):
    for name, wanted in (expected["msgpack"] | expected["solutions"]).items():
        shown = cli("gemm", "show", real(name), "--json", "-").json
        assert (shown["solutions"], shown["policies"]) == (wanted["solutions"], wanted["policies"])
    lone = real("solutions/gfx942_canonical_streamk.yaml")
    assert cli("gemm", "normalize", lone, "-o", tmp_path / "out.yaml").status == 0
    assert load(tmp_path / "out.yaml") == load(lone)


def test_the_runtime_library_survives_a_trip_through_yaml(cli, tmp_path):
    path = real("msgpack/KernelsLiteNavi.dat.gz")
    cli("gemm", "normalize", path, "-o", tmp_path / "a.yaml")
    cli("gemm", "normalize", tmp_path / "a.yaml", "-o", tmp_path / "b.dat")
    wanted = msgspec.msgpack.decode(gzip.decompress(path.read_bytes()))
    for solution in wanted["solutions"]:
        assert solution["sizeMapping"].pop("streamK") == 0
        solution["sizeMapping"] |= {
            "tileProcessingStrategy": "None",
            "workAssignment": "StaticGrid",
        }
    assert load(tmp_path / "a.yaml") == wanted
    assert msgspec.msgpack.decode((tmp_path / "b.dat").read_bytes()) == wanted
    merged = cli("gemm", "merge", path, tmp_path / "a.yaml", tmp_path / "c.dat", "--json", "-").json
    assert (merged["solutions_added"], merged["sizes_added"]) == (0, 0)
    cli("gemm", "normalize", tmp_path / "a.yaml", "--spelling", "legacy", "-o", tmp_path / "d.dat")
    stored = msgspec.msgpack.decode(gzip.decompress(path.read_bytes()))
    for name in ("c.dat", "d.dat"):
        assert msgspec.msgpack.decode((tmp_path / name).read_bytes()) == stored


@pytest.mark.parametrize("name", LOGIC)
def test_normalising_loses_nothing_and_twice_equals_once(cli, tmp_path, name):
    path, once, twice = real(f"logic/{name}.yaml"), tmp_path / "1.yaml", tmp_path / "2.yaml"
    assert cli("gemm", "normalize", path, "-o", once).status == 0
    assert cli("gemm", "normalize", once, "-o", twice).status == 0
    assert once.read_bytes() == twice.read_bytes()
    before, after = load(path), load(once)
    listed = isinstance(before, list)
    assert after["ExactLogic"] == before[7 if listed else "ExactLogic"]
    stored = before[5] if listed else full_solutions(before)
    for old, new in zip(stored, full_solutions(after), strict=True):
        assert all(new[key] == old[key] for key in old.keys() - RESPELLED)
        assert new.get("PersistentXCCMapping", 0) == old.get("StreamKXCCMapping", 0)


@pytest.mark.parametrize("name", LOGIC)
def test_merging_with_itself_or_its_twin_gains_no_solution(cli, tmp_path, name):
    path, out = real(f"logic/{name}.yaml"), tmp_path / "out.yaml"
    twin = load(path)
    solutions = twin[5 if isinstance(twin, list) else "Solutions"]
    for keys in solutions:
        modes = keys.pop("StreamK", 0), keys.pop("StreamKForceDPOnly", 0)
        named = {(0, 0): "None", (3, 1): "DataParallel"}.get(modes, "StreamK")
        keys |= canonical(f"{named}/{'Hybrid' if modes[0] == 5 else 'StaticGrid'}")
        keys["PersistentXCCMapping"] = keys.pop("StreamKXCCMapping", 0)
    for other in (path, save(tmp_path / "twin.yaml", twin)):
        result = cli("gemm", "merge", path, other, out, "--json", "-").json
        assert (result["solutions_added"], result["sizes_replaced"]) == (0, 0)
        assert result["files"][0]["solutions"] == len(solutions)
        assert out.read_text() == path.read_text().replace("SolutionIndex: 207", "SolutionIndex: 0")


def test_overrides_reach_all_six_size_groups(cli, tmp_path):
    path, out = real("configs/legacy_sk3.yaml"), tmp_path / "out.yaml"
    cli("gemm", "set", path, "--set", "DepthU=32", "--set", "WorkAssignment=Hybrid", "-o", out)
    before, after = load(path), load(out)
    for data in (before, after):
        for problem in data["BenchmarkProblems"]:
            for group in problem[1:]:
                group["ForkParameters"] = {
                    k: v for e in group["ForkParameters"] for k, v in e.items()
                }
    groups = [group for problem in before["BenchmarkProblems"] for group in problem[1:]]
    assert len(groups) == 6
    for group in groups:
        group["ForkParameters"] |= {"DepthU": [32], "StreamK": [5]}
    assert after == before


def test_our_tables_agree_with_upstreams():
    upstream = load(real("logic/gfx950_dict_sk5_prediction.yaml"))["DefaultSolution"]
    kept = {key: value for key, value in upstream.items() if key not in RESPELLED}
    assert json.dumps({key: GLOBAL_DEFAULTS[key] for key in kept}) == json.dumps(kept)
    assert GLOBAL_DEFAULTS.keys() - kept.keys() == {
        *canonical("None/StaticGrid"),
        "PersistentXCCMapping",
        "WorkQueueStealing",
        "ReuseAcrossPersistent",
    }
    tokens = json.loads(real("name_tokens.json").read_text())
    named = {*tokens["kernel"], *tokens["conditional"], *tokens["solution_name_only"]}
    assert set(naming.NAMED) == named - {"PostLoopStoreInNll"}
    assert set(tokens["solution_name_only"]) == naming.LAUNCH_TIME


@pytest.mark.parametrize("key", ["KernelNameMin", "SolutionNameMin"])
def test_a_recomputed_name_is_the_stored_one_with_the_new_policy_tokens(cli, tmp_path, key):
    path = real("logic/gfx1250_list_forcedp.yaml")
    cli("gemm", "normalize", path, "-o", tmp_path / "out.yaml")
    old, new = load(path)[5][0][key].split("_"), load(tmp_path / "out.yaml")["Solutions"][0][key]
    legacy = {"SK3", "SKFTR0", "SKFDPO1", "SKWS0", "SKXCCM0"}
    added = {"PLAV1", "TPSDP", "WASG", "PXCCM0", "WQS0"}
    newer_parameters = {"IA0", "LDSSI0", "NTG0", "RAP0", "TDMLWS0", "TDMPLB0"}
    assert added < set(new.split("_"))
    assert [token for token in new.split("_") if token not in added | newer_parameters] == [
        token for token in old if token not in legacy
    ]


@pytest.mark.parametrize("name", LOGIC)
def test_setting_a_parameter_changes_only_it_and_its_token(cli, tmp_path, name):
    path, out = real(f"logic/{name}.yaml"), tmp_path / "out.yaml"
    assert cli("gemm", "set", path, "--set", "WorkGroupMapping=7", "-o", out).status == 0
    wanted = load(path)
    for keys in part(wanted, "Solutions"):
        keys["WorkGroupMapping"] = 7
        for key in keys.keys() & NAMES:
            keys[key] = re.sub(r"_WGMn?\d+", "_WGM7", keys[key])
    assert load(out) == wanted
    changed = set(out.read_text().splitlines()) ^ set(path.read_text().splitlines())
    assert {line.split(":")[0].strip() for line in changed} <= {"WorkGroupMapping", *NAMES}


def test_setting_a_parameter_of_a_config_keeps_every_other_line(cli, expected, tmp_path):
    for name in expected["configs"]:
        path, out = real(name), tmp_path / "out.yaml"
        assert cli("gemm", "set", path, "--set", "NonTemporalE=1,2", "-o", out).status == 0
        lines = out.read_text().splitlines()
        kept = [line for line in lines if line.strip() != "- NonTemporalE: [1, 2]"]
        assert kept == path.read_text().splitlines()
        assert len(lines) - len(kept) == expected["configs"][name]["size_groups"]


@pytest.mark.parametrize("name", [name for name in LOGIC if "hhs" not in name])
def test_the_legacy_spelling_of_the_current_one_has_what_4_33_looks_up(cli, tmp_path, name):
    path, current, out = real(f"logic/{name}.yaml"), tmp_path / "1.yaml", tmp_path / "2.yaml"
    cli("gemm", "normalize", path, "-o", current)
    assert cli("gemm", "normalize", current, "--spelling", "legacy", "-o", out).status == 0
    before, after = load(path), load(out)
    assert (len(after), after[7]) == (12, part(before, "ExactLogic"))
    assert not re.search(
        "TileProcessing|WorkAssignment|PersistentXCC|LoopArgs|_TPS", out.read_text()
    )
    for old, new in zip(full_solutions(before), after[5], strict=True):
        assert {"KernelLanguage", "CustomKernelName"} < new.keys()
        assert new["ProblemType"] == after[4]
        assert policy_of(new) == policy_of(old)
        assert all(new[key] == old[key] for key in old.keys() - RESPELLED)


def test_list_files_merge_into_a_list_with_every_solution_as_it_was(cli, tmp_path):
    base, out = real("logic/gfx942_list_sk3_sgemm.yaml"), tmp_path / "out.yaml"
    new = real("logic/gfx942_80cu_list_sk3_sgemm.yaml")
    assert cli("gemm", "merge", base, new, out).status == 0

    def kernels(data):
        return {tuple(size): data[5][at] | {"SolutionIndex": 0} for size, (at, _) in data[7]}

    merged = load(out)
    assert merged[:5] == load(base)[:5]
    assert kernels(merged) == kernels(load(base)) | kernels(load(new))
