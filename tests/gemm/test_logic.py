"""Normalising and editing logic files."""

import pytest
from gemm.builders import (
    LEGACY,
    POLICIES,
    as_list,
    canonical,
    full_solutions,
    load,
    logic,
    policy_of,
    save,
    solution,
)


@pytest.fixture
def run(cli, tmp_path):
    """Write `data`, run a command on it, and give the outcome with the output as `.data`."""

    def go(data, *arguments, command="set"):
        out = tmp_path / "out.yaml"
        result = cli("gemm", command, save(tmp_path / "in.yaml", data), "-o", out, *arguments)
        result.data = load(out) if out.exists() else None
        return result

    return go


def test_keys_come_in_canonical_order_and_unknown_ones_stay(run):
    keys = solution(zeta={1: [2]}, _Mine=1, SolutionUID="u", Future="x", **{"2Way": 0})
    data = run(logic([keys], defaults={"StreamK": 3}, Extra=[1]), command="normalize").data
    assert list(data) == [
        *[
            "MinimumRequiredVersion",
            "ScheduleName",
            "ArchitectureName",
            "DeviceNames",
            "ProblemType",
        ],
        *["DefaultSolution", "Solutions", "IndexOrder", "ExactLogic", "RangeLogic", "PerfMetric"],
        *("LibraryType", "Extra"),
    ]
    assert data["DefaultSolution"] == canonical("StreamK/StaticGrid")
    names = list(data["Solutions"][0])
    assert names[:5] == ["SolutionIndex", "SolutionUID", "KernelNameMin", "SolutionNameMin", "2Way"]
    assert names[-3:] == ["_Mine", "_PersistentLoop", "zeta"]
    assert "TileProcessingStrategy" not in names
    assert data["Solutions"][0].items() >= keys.items()


def test_the_five_policies_have_five_names_whatever_their_spelling(run):
    spellings = [LEGACY[policy] for policy in POLICIES] + [canonical(one) for one in POLICIES]
    data = run(logic([solution(**keys) for keys in spellings]), command="normalize").data
    names = [one["SolutionNameMin"] for one in data["Solutions"]]
    assert names[:5] == names[5:]
    assert names[0].startswith("Cijk_Alik_Bljk_HHS_BH_MT128x64x32_SN_")
    assert [
        [t for t in name.split("_") if t[:3] in ("TPS", "PLA") or t[:2] == "WA"]
        for name in names[:5]
    ] == [
        ["TPSN"],
        ["PLAV1", "TPSDP", "WASG"],
        ["TPSSK", "WASG"],
        ["TPSSK", "WADWQ"],
        ["TPSSK", "WAH"],
    ]


def test_a_list_with_its_own_defaults_keeps_their_meaning(run):
    data = as_list(logic([solution(), solution(StaggerU=32)], defaults={"StaggerU": 8}))
    data[2] = {"Architecture": "gfx942", "CUCount": 80}
    after = run([*data, "later"], command="normalize").data
    assert [one["StaggerU"] for one in full_solutions(after)] == [8, 32]
    assert (after["ArchitectureName"], after["CUCount"], after["ListItem13"]) == (
        "gfx942",
        80,
        "later",
    )


def test_what_is_cleared_or_dropped_is_reported(run):
    keys = solution(StreamK=0, StreamKXCCMapping=8, ProblemType={"Sparse": 1})
    result = run(as_list(logic([keys])), command="normalize")
    assert "StreamKXCCMapping cleared" in result.out
    assert "differed in Sparse" in " ".join(result.out.split())


def test_a_handwritten_kernel_keeps_its_name_and_layout(run):
    keys = {"CustomKernel": {"name": "mine"}, **LEGACY["DataParallel/StaticGrid"]}
    (after,) = run(logic([keys]), command="normalize").data["Solutions"]
    assert after["SolutionNameMin"] == "mine"
    assert after["InternalSupportParams"] == {"PersistentLoopArgsVersion": 0}


@pytest.mark.parametrize(
    ("where", "matched"),
    [
        (["DepthU=16,64"], [0, 2]),
        (["DepthU=16,64", "StreamK=3"], [2]),
        (["TileProcessingStrategy=None"], [0, 1]),
        (["PersistentXCCMapping=8"], [2]),
        (["SourceSwap=1"], [1]),
        (["SourceSwap=true"], [0]),
        (["WorkGroup=[16,4,1]"], [0]),
        (["StaggerU=8"], [0, 1, 2]),
        (["MaxOccupancy=40"], []),
    ],
)
def test_where_picks_solutions(run, where, matched):
    solutions = [
        solution(DepthU=16, StreamK=0, SourceSwap=True, WorkGroup=[16, 4, 1]),
        solution(SourceSwap=1),
        solution(DepthU=64, StreamK=3, StreamKXCCMapping=8),
    ]
    for keys in solutions:
        keys["SolutionNameMin"] = "Cijk_X_MT1x1x1_WGM8_WGMXCC1"
    flags = [word for one in where for word in ("--where", one)]
    result = run(logic(solutions, defaults={"StaggerU": 8}), "--set", "WorkGroupMapping=4", *flags)
    after = result.data["Solutions"]
    assert [at for at, one in enumerate(after) if one.get("WorkGroupMapping") == 4] == matched
    assert [at for at, one in enumerate(after) if "_WGM4_" in one["SolutionNameMin"]] == matched
    assert ("no solution matches" in result.err) == (not matched)


def test_a_policy_change_moves_the_split_and_the_layout_with_it(run):
    data = logic(
        [solution(GlobalSplitU=0, **LEGACY["DataParallel/StaticGrid"]), solution(GlobalSplitU=4)]
    )
    result = run(data, "--set", "TileProcessingStrategy=None")
    assert [keys["StreamK"] for keys in result.data["Solutions"]] == [0, 0]
    assert "there is no --where" in result.err
    assert [(policy_of(one), one["GlobalSplitU"]) for one in result.data["Solutions"]] == [
        ("None/StaticGrid", 1),
        ("None/StaticGrid", 4),
    ]
    result = run(run(data, command="normalize").data, "--set", "TileProcessingStrategy=StreamK")
    assert "GlobalSplitU 4 set to 0" in result.out
    for one in result.data["Solutions"]:
        assert one["InternalSupportParams"]["PersistentLoopArgsVersion"] == one["GlobalSplitU"] == 0


def test_a_retired_solution_can_be_picked_and_moved(run):
    data = logic([solution(StreamK=2), solution(StreamK=0)])
    after = run(data, "--set", "StreamK=3", "--where", "StreamK=1,2").data
    assert list(map(policy_of, after["Solutions"])) == ["StreamK/StaticGrid", "None/StaticGrid"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("DepthU", "needs a name and a value"),
        ("=3", "needs a name and a value"),
        ("DepthU=", "needs a name and a value"),
        ("DepthU=16,32", "holds one"),
        ("Depthu=16", "Did you mean DepthU"),
        ("DepthU=deep", "DepthU cannot be 'deep'"),
        ("StaggerU=3", "0, 2, 4, 8, 16, 32, 64"),
        ("SourceSwap=2", "true or false"),
        ("WorkGroup=4", "a list"),
        ("StreamK=1", "retired"),
        ("TileProcessingStrategy=DataParallel", "unsupported"),
        ("HybridAssignmentPolicy=Auto", "run-time setting"),
    ],
)
def test_a_bad_setting_writes_nothing(run, setting, message):
    result = run(logic([solution(StreamK=3), solution(StreamK=5)]), "--set", setting)
    assert (result.status, result.data) == (2, None)
    assert message in result.err


def test_skip_validation_takes_new_names_and_python_literals(run):
    settings = ["New=None", "List=[1,[2]]", "Word=a b", "StaggerU=3", "Ratio=0.5", "On=True"]
    flags = [word for one in settings for word in ("--set", one)]
    (after,) = run(logic([solution()]), "--skip_validation", *flags).data["Solutions"]
    wanted = {"New": None, "List": [1, [2]], "Word": "a b", "StaggerU": 3, "Ratio": 0.5, "On": True}
    assert after.items() >= wanted.items()


def test_an_input_is_never_overwritten(cli, tmp_path):
    path = save(tmp_path / "in.yaml", logic([solution(StreamK=3)]))
    before, out = path.read_bytes(), tmp_path / "out.yaml"
    assert cli("gemm", "normalize", path, "-o", path).status == 2
    assert cli("gemm", "normalize", path, "-o", out, "--json", path).status == 2
    assert cli("gemm", "normalize", path, "-o", out, "--json", out).status == 2
    assert cli("gemm", "merge", path, path, path).status == 2
    assert cli("gemm", "merge", tmp_path, tmp_path, tmp_path).status == 2
    assert (path.read_bytes(), out.exists()) == (before, False)
