import random

import pytest
from gemm.builders import (
    LEGACY,
    POLICIES,
    as_list,
    canonical,
    full_solutions,
    load,
    logic,
    part,
    policy_of,
    save,
    solution,
)

from rooflight.gemm.library.merge import MergeRules, merge_paths


@pytest.fixture
def merge(cli, tmp_path):
    def go(base, incremental, *flags, folder="base"):
        save(tmp_path / folder / "a.yaml", base)
        save(tmp_path / "new" / "a.yaml", incremental)
        result = cli("gemm", "merge", tmp_path / folder, tmp_path / "new", tmp_path / "out", *flags)
        result.data = load(tmp_path / "out/a.yaml") if result.status == 0 else None
        return result

    return go


def row(m, position, efficiency):
    return [[m, 8, 1, 8], [position, efficiency]]


def depths(data):
    return [
        (size[0], data["Solutions"][at]["DepthU"], speed)
        for size, (at, speed) in data["ExactLogic"]
    ]


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ([], [(1, 64, 4.0), (2, 64, 5.0), (3, 64, 6.0), (4, 64, 1.0)]),
        (["--force_merge", "false"], [(1, 16, 5.0), (2, 16, 5.0), (3, 64, 6.0), (4, 64, 1.0)]),
        (
            ["--force-merge", "0", "--no_eff"],
            [(1, 16, 5.0), (2, 16, 5.0), (3, 64, 0.0), (4, 64, 0.0)],
        ),
    ],
)
def test_a_known_size_is_replaced_if_forced_or_strictly_faster(merge, flags, wanted):
    base = logic([solution(DepthU=16)], [row(m, 0, 5.0) for m in (1, 2, 3)])
    rows = [row(4, 0, 1.0), row(1, 0, 4.0), row(2, 0, 5.0), row(3, 0, 6.0)]
    assert depths(merge(base, logic([solution(DepthU=64)], rows), *flags).data) == wanted


def random_file(rng):
    """A file, and what each size means in it: (policy, DepthU, StaggerU, XCC, Mine), efficiency."""
    spell = rng.choice([LEGACY.get, canonical])
    inherited = rng.choice(POLICIES)
    defaults = rng.choice([{}, {"StaggerU": 8, "Mine": 1}, {"DepthU": 64}]) | spell(inherited)
    solutions, meanings = [], []
    for _ in range(rng.randint(1, 5)):
        keys = {"MacroTile0": 64, "MacroTile1": 64, "SolutionIndex": rng.randrange(99)}
        for name, values in (
            ("DepthU", [16, 64]),
            ("StaggerU", [8, 32]),
            ("WorkGroupMappingXCC", [1, 8]),
            ("Mine", [1, 2]),
        ):
            keys |= {name: rng.choice(values)} if rng.random() < 0.4 else {}
        policy = inherited
        if rng.random() < 0.7:
            policy = rng.choice(POLICIES)
            keys |= rng.choice([{"StreamKForceDPOnly": 0} | LEGACY[policy], canonical(policy)])
        solutions.append(keys)
        meanings.append((policy, *meaning(defaults | keys | {"StreamKForceDPOnly": 0})[1:]))
    rows = [
        row(rng.randint(1, 6), rng.randrange(len(solutions)), rng.randint(1, 3)) for _ in range(5)
    ]
    table = {size[0]: (meanings[at], efficiency) for size, (at, efficiency) in rows}
    for size, _ in rows:
        size += [rng.randint(1, 9)] * 4 * rng.randint(0, 1)
    data = logic(solutions, rows, defaults=defaults)
    return rng.choice([data, as_list(data)]), table


def meaning(keys):
    tuning = {"DepthU": -1, "StaggerU": 32, "WorkGroupMappingXCC": 1, "Mine": None}
    return policy_of(keys), *(keys.get(name, default) for name, default in tuning.items())


@pytest.mark.parametrize("seed", range(150))
def test_every_size_keeps_its_kernel_or_gets_the_intended_one(tmp_path, seed):
    rng = random.Random(seed)
    (base, wanted), (incremental, offered), force = (
        random_file(rng),
        random_file(rng),
        seed % 2 == 0,
    )
    for m, entry in offered.items():
        if m not in wanted or force or entry[1] > wanted[m][1]:
            wanted[m] = entry
    out, again = tmp_path / "out.yaml", tmp_path / "again.yaml"
    paths = save(tmp_path / "a.yaml", base), save(tmp_path / "b.yaml", incremental)
    merge_paths(*paths, out, MergeRules(force))
    data = load(out)
    meanings = list(map(meaning, full_solutions(data)))
    found = [(size[0], (meanings[at], speed)) for size, (at, speed) in part(data, "ExactLogic")]
    assert type(data) is type(base)
    if "TileProcessingStrategy" not in str(base):
        assert "TileProcessingStrategy" not in str(data)
    assert found == list(wanted.items())
    assert sorted(meanings, key=str) == sorted({entry[0] for entry in wanted.values()}, key=str)
    assert [one["SolutionIndex"] for one in part(data, "Solutions")] == list(range(len(meanings)))
    assert merge_paths(out, out, again, MergeRules(force))["solutions_added"] == 0
    assert load(again) == data


def test_everything_that_is_dropped_is_named(merge):
    rows = [row(1, 0, 1.0), row(2, 1, 1.0), row(2, 2, 1.0)]
    base = logic([solution(), solution(DepthU=8), solution()], rows)
    text = " ".join(merge(base, logic([solution(DepthU=64)], [])).out.split())
    assert "dropped for a later row of the same size, [2, 8, 1, 8]" in text
    assert "base solution 2 (Cijk_Alik_Bljk_HHS_BH_MT128x64x32): the same as solution 0" in text
    assert "base solution 1 (Cijk_Alik_Bljk_HHS_BH_MT128x64x8): no size uses it" in text
    assert "incremental solution 0 (Cijk_Alik_Bljk_HHS_BH_MT128x64x64): no size uses it" in text


def test_tunings_that_share_a_name_stay_apart(merge):
    base, new = (
        logic(
            [
                {
                    "CustomKernelName": "mine",
                    "WorkGroupMapping": m,
                    "InternalSupportParams": {"KernArgsVersion": 2},
                }
            ],
            [row(m, 0, 1.0)],
        )
        for m in (1, 4)
    )
    result = merge(base, new)
    assert [one["WorkGroupMapping"] for one in result.data["Solutions"]] == [1, 4]
    assert result.data["Solutions"][0]["InternalSupportParams"]["KernArgsVersion"] == 2
    assert "differs in WorkGroupMapping" in " ".join(result.out.split())


def test_stagger_details_do_not_count_when_stagger_is_off(merge):
    base, new = (
        logic([solution(StaggerU=0, StaggerUStride=m)], [row(m, 0, 1.0)]) for m in (64, 128)
    )
    (only,) = merge(base, new).data["Solutions"]
    assert only["StaggerUStride"] == 64


def test_ranges_stay_whole(merge):
    sizes = [[1, 64, 1, 64, 1, 1, 1, 128], [1, 64, 1, 64, 1, 1, 129, -1]]
    base, new = (logic([solution()], [[size, [0, 0.0]]], kind="Range") for size in sizes)
    assert [size for size, _ in merge(base, new).data["ExactLogic"]] == sizes


def test_files_without_rows_merge_as_a_union(merge):
    base = logic([solution(**LEGACY[one]) for one in POLICIES[:3]], kind="Prediction")
    new = logic([solution(**canonical(one)) for one in POLICIES[1:]], kind="Prediction")
    data = merge(base, new).data
    assert (list(map(policy_of, data["Solutions"])), data["ExactLogic"]) == (POLICIES, None)


def test_files_pair_by_name(merge, tmp_path):
    save(tmp_path / "base/old.yaml", logic([solution()]))
    lone = save(tmp_path / "new/lone.yaml", as_list(logic([solution(StreamK=3)])))
    (tmp_path / "new/notes.txt").write_text("x")
    result = merge(logic([solution()]), logic([solution()]), "--json", "-").json
    assert [result[key] for key in ("copied", "base_only", "ignored")] == [
        ["lone.yaml"],
        ["old.yaml"],
        ["notes.txt"],
    ]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.yaml", "lone.yaml"]
    assert (tmp_path / "out/lone.yaml").read_bytes() == lone.read_bytes()


@pytest.mark.parametrize(
    ("change", "folder", "message"),
    [
        ({"LibraryType": None}, "base", "no LibraryType"),
        ({"LibraryType": "GridBased"}, "Equality", "folder named Equality"),
        ({"LibraryType": "Range"}, "base", "rows mean different things"),
        ({"ArchitectureName": "gfx950"}, "base", "it is for gfx950"),
        ({"ProblemType": {"DataType": 7, "TransposeA": True}}, "base", "DataType (4 against 7)"),
    ],
)
def test_files_that_do_not_belong_together_leave_nothing_written(
    merge, tmp_path, change, folder, message
):
    save(tmp_path / "new/0_first.yaml", logic([solution()]))
    result = merge(logic([solution()]), logic([solution()]) | change, folder=folder)
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_problem_types_are_compared_once_defaulted(merge):
    new = logic([solution()])
    new["ProblemType"] |= {"DataTypeA": "h", "UseScaleAB": "", "TransposeA": 1, "Sparse": 0}
    assert merge(logic([solution()]), new).status == 0
    new["ProblemType"]["UseBias"] = 1
    assert "UseBias" in merge(logic([solution()]), new).err
