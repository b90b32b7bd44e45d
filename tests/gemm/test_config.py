"""Overrides on benchmark configs, checked by expanding the written file into its candidates."""

import itertools
import random

import pytest
from gemm.builders import LEGACY, POLICIES, canonical, config, load, policy_of, save

from rooflight.gemm.policy import UnsupportedPolicyError
from rooflight.gemm.selectors import resolve


@pytest.fixture
def run(cli, tmp_path):
    def go(data, *settings):
        path, out = save(tmp_path / "in.yaml", data), tmp_path / "out.yaml"
        flags = [word for one in settings for word in ("--set", one)]
        result = cli("gemm", "set" if settings else "normalize", path, "-o", out, *flags)
        if result.status == 0:
            result.data = load(out)
            result.groups = result.data["BenchmarkProblems"][0][1:]
        return result

    return go


def candidates(group):
    listed = (group.get("BenchmarkCommonParameters") or []) + (group.get("ForkParameters") or [])
    values = {name: options for entry in listed for name, options in entry.items()}
    linked = [
        [one for keys in options for one in product(keys)] for options in values.pop("Groups", [])
    ]
    for parts in itertools.product(product(values), *linked):
        yield {name: value for part in parts for name, value in part.items()}


def product(keys):
    lists = [value if isinstance(value, list) else [value] for value in keys.values()]
    return [dict(zip(keys, picked, strict=True)) for picked in itertools.product(*lists)]


def test_an_ordinary_key_is_replaced_inserted_or_appended(run):
    groups = [[{"DepthU": 8}]]
    data = config(
        [{"DepthU": [16]}, {"StaggerU": [0]}],
        [{"StaggerU": [0]}, {"MatrixInstruction": [[16, 16, 4, 1]]}],
        {"ForkParameters": None, "Other": 1},
        [{"Groups": groups}],
    )
    result = run(data, "DepthU=32,64")
    new = {"DepthU": [32, 64]}
    assert result.groups == [
        {"ForkParameters": [new, {"StaggerU": [0]}]},
        {"ForkParameters": [{"StaggerU": [0]}, new, {"MatrixInstruction": [[16, 16, 4, 1]]}]},
        {"ForkParameters": [new], "Other": 1},
        {"ForkParameters": [new, {"Groups": groups}]},
    ]
    assert "size group 4: Groups also sets DepthU" in result.out


@pytest.mark.parametrize(
    ("fork", "settings", "wanted"),
    [
        ({"TileProcessingStrategy": ["DataParallel"]}, ["StreamKForceDPOnly=0,1"], [2, 1]),
        ({"StreamK": [3]}, ["TileProcessingStrategy=None,StreamK"], [0, 2]),
        ({"StreamK": [0, 3, 4]}, ["StreamK=5"], [4]),
        (
            {"StreamK": [3]},
            ["TileProcessingStrategy=DataParallel,StreamK", "WorkAssignment=StaticGrid,Hybrid"],
            [1, 2, 4],
        ),
        ({"StreamK": [3]}, ["StreamK=4", "WorkAssignment=Hybrid"], "invalid"),
        (
            {"StreamK": [3]},
            ["TileProcessingStrategy=DataParallel", "WorkAssignment=Hybrid"],
            "unsupported",
        ),
        ({"StreamK": [0, 3], "StreamKForceDPOnly": [0, 1]}, [], [0, 2, 1]),
        ({"StreamK": [2, 3]}, [], "retired"),
        ({"StreamK": [2, 3]}, ["StreamKXCCMapping=8"], "retired"),
    ],
)
def test_a_selector_override(run, fork, settings, wanted):
    result = run(config(*[[{name: values} for name, values in fork.items()]] * 2), *settings)
    if isinstance(wanted, str):
        assert result.status == 2
        assert wanted in result.err
        assert "problem 1, size group 1" in result.err
    else:
        for group in result.groups:
            assert list(map(policy_of, candidates(group))) == [POLICIES[at] for at in wanted]


def random_group(rng):
    def some(values):
        return rng.sample(values, rng.randint(1, 2))

    entries = [{"StreamK": some([0, 3, 4, 5])}, {"StreamKXCCMapping": some([0, 8])}]
    entries += [{"StreamKAtomic": some([0, 1])}, {"StaggerU": some([0, 8])}]
    rng.shuffle(entries)
    linked = [{"DepthU": depth} | LEGACY[rng.choice(POLICIES)] for depth in (16, 64)]
    others = [[{"WorkGroupMapping": [1, 4]}], [{"DepthU": 128}, {"DepthU": 256, "MaxOccupancy": 2}]]
    groups = [linked, rng.choice(others)][rng.randint(0, 2) :]
    fork = entries[1:] + [{"Groups": groups}] * bool(groups)
    return {"BenchmarkCommonParameters": entries[:1], "ForkParameters": fork}


def essence(keys):
    names = (
        "PersistentXCCMapping",
        "StreamKAtomic",
        "StaggerU",
        "DepthU",
        "WorkGroupMapping",
        "MaxOccupancy",
    )
    keys = {"PersistentXCCMapping": keys.get("StreamKXCCMapping", 0)} | keys
    return policy_of(keys), *(keys.get(name, 0) for name in names)


@pytest.mark.parametrize("seed", range(60))
def test_the_new_sweep_is_the_old_one_with_each_override_applied(run, seed):
    rng = random.Random(seed)
    group = random_group(rng)
    override = rng.choice(
        [
            {"TileProcessingStrategy": ["None", "DataParallel", "StreamK"]},
            {"WorkAssignment": ["StaticGrid", "Hybrid"]},
            {"PersistentXCCMapping": [4]},
            {"StreamK": [3], "StreamKForceDPOnly": [0, 1]},
        ]
    )
    wanted = set()
    for candidate, values in itertools.product(candidates(group), product(override)):
        try:
            wanted.add(essence(resolve(values, candidate)))
        except UnsupportedPolicyError:
            continue
    settings = [f"{name}={','.join(map(str, values))}" for name, values in override.items()]
    result = run(config(group), *settings)
    if not wanted:
        assert "unsupported" in result.err
        return
    assert sorted(map(essence, candidates(result.groups[0]))) == sorted(wanted)
    assert not any("TileProcessingStrategy" in keys for keys in candidates(result.groups[0]))
    current = run(result.data)
    assert sorted(map(essence, candidates(current.groups[0]))) == sorted(wanted)
    assert run(current.data).data == current.data


def test_a_group_keeps_its_links(run):
    linked = [{"StreamK": 3, "DepthU": 16}, {"StreamK": 4, "DepthU": 64}]
    (group,) = run(config([{"Groups": [linked]}]), "PersistentXCCMapping=8").groups
    assert list(candidates(group)) == [
        {"StreamK": 3, "DepthU": 16, "StreamKXCCMapping": 8},
        {"StreamK": 4, "DepthU": 64, "StreamKXCCMapping": 8},
    ]


def test_show_counts_candidates(cli, tmp_path):
    tiles = [
        {"MatrixInstruction": [16, 16, 4, 1]},
        {"MatrixInstruction": [[32, 32, 2, 1], [4, 4, 1, 16]]},
    ]
    fork = [
        {"StreamK": [0, 3]},
        {"StreamKForceDPOnly": [0, 1]},
        {"DepthU": [8, 16]},
        {"Groups": [tiles]},
    ]
    shown = cli("gemm", "show", save(tmp_path / "a.yaml", config(fork)), "--json", "-").json
    assert (shown["policies"], shown["unsupported"]) == (dict.fromkeys(POLICIES[:3], 2 * 3), 2 * 3)


def test_the_hybrid_setting_has_both_spellings_only_once_normalised(run):
    data = config([], GlobalParameters={"StreamKHybridMode": 1})
    both = {"StreamKHybridMode": [1], "HybridAssignmentPolicy": ["DynamicWorkQueue"]}
    assert run(data).data["GlobalParameters"] == both
    after = run(data, "HybridAssignmentPolicy=Auto,Default").data["GlobalParameters"]
    assert after == {"StreamKHybridMode": [2, 0]}
    data["GlobalParameters"]["HybridAssignmentPolicy"] = "Auto"
    assert "conflicts" in run(data).err


def test_a_config_without_a_size_group_is_refused(run):
    assert "no size group" in run(config(), "DepthU=32").err


def test_merging_joins_size_groups(cli, tmp_path):
    base = save(tmp_path / "a.yaml", config([{"StreamK": [3]}], GlobalParameters={"Runs": 1}))
    twin = [{name: [value]} for name, value in canonical("StreamK/StaticGrid").items()]
    new = save(tmp_path / "b.yaml", config(twin, [{"DepthU": [8]}], GlobalParameters={"Runs": 2}))
    result = cli("gemm", "merge", base, new, tmp_path / "c.yaml")
    wanted = config([{"StreamK": [3]}], [{"DepthU": [8]}], GlobalParameters={"Runs": 2})
    assert load(tmp_path / "c.yaml") == wanted
    assert "Runs is 2; the other file has 1" in result.out
