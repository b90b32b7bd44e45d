"""`gemm plan`, from the command line."""

import os

import pytest
from gemm.builders import LEGACY, POLICIES, logic, real, save, solution
from support.browser import chromium, visit

from rooflight._api.gemm import plan_gemm

NAME = "Cijk_Alik_Bljk_HHS_BH_MT256x128x32_MI16x16x1_SN_{}_WG32_8_1"


@pytest.fixture
def plan(cli, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TENSILE_")]:
        monkeypatch.delenv(name)

    def go(shape, *flags, device="MI300X"):
        result = cli("gemm", "plan", *shape, "--device", device, *flags, "--json", "-")
        if result.status == 0:
            result.plans = {one["policy"]: one for one in result.json["plans"]}
        return result

    return go


@pytest.mark.parametrize(
    ("shape", "tile", "wanted"),
    [
        ((4096, 4096, 4096), "256x256x64", (256, 64, 256, "tree", [64, 256, 256], 0)),
        ((5120, 5120, 4096), "256x256x64", (400, 64, 267, "tree", [95, 267, 400], 69_992_448)),
        ((8192, 8192, 8192), "256x256x64", (1024, 128, 293, "tree", [191, 293, 438], 76_808_192)),
        ((1024, 1024, 2048), "128x128x64", (64, 32, 256, "tree", [8, 256, 64], 16_777_216)),
        ((256, 256, 16384), "128x128x64", (4, 256, 128, "parallel", [8, 128, 32], 8_388_608)),
    ],
)
def test_the_worked_launches(plan, shape, tile, wanted):
    (one,) = plan(shape, "--tile", tile, "--policy", "StreamK/StaticGrid").json["plans"]
    found = [one[key] for key in ("tiles", "iters_per_tile", "grid", "reduction")]
    assert (*found, one["words"][3:], one["workspace_bytes"]) == wanted


def test_the_later_addition_applies_only_when_asked(plan):
    result = plan((8192, 8192, 8192), "--tile", "256x256x64", "--refine-grid")
    assert result.plans["StreamK/StaticGrid"]["grid"] == 1024


@pytest.mark.parametrize(
    ("shape", "grid"), [((256, 3584, 8192), 108), ((1024, 1024, 1024), 64), ((128, 128, 16384), 8)]
)
def test_the_grids_of_the_papers_figure_8(plan, shape, grid):
    result = plan(shape, "--tile", "128x128x32", "--grid-mode", "paper", device="A100")
    assert result.json["paper_grid"] == result.plans["StreamK/StaticGrid"]["grid"] == grid


def test_plans_are_ranked_and_the_simpler_policy_wins_a_tie(plan):
    ragged, full = (plan((256 * tiles, 256, 4096), "--tile", "256x256x64") for tiles in (400, 608))
    assert next(iter(ragged.plans)) == "StreamK/StaticGrid"
    assert list(full.plans) == POLICIES
    assert ragged.json == plan_gemm(256 * 400, 256, 4096, device="MI300X", tile="256x256x64")
    assert ragged.json["basis"] == "modelled"


def test_a_device_without_queue_kernels_says_so(plan):
    result = plan((512, 512, 512), "--tile", "64x64x64", device="MI300A")
    assert [one["policy"] for one in result.json["excluded"]] == POLICIES[3:]
    assert plan((8, 8, 8), "--tile", "8x8x8", "--policy", POLICIES[3], device="MI300A").status == 2


def test_the_layout_of_data_parallel(plan):
    shape, policy = (4096, 4096, 65536), "DataParallel/StaticGrid"
    for flags, count in (
        (["--tile", "256x256x256"], 6),
        (["--tile", "256x256x256", "--args-version", "1"], 2),
        (["--kernel", NAME.format("PLAV1_TPSDP_WASG")], 2),
        (["--kernel", NAME.format("SK3_SKFDPO1")], 6),
        (["--library", real("logic/gfx1250_list_forcedp.yaml")], 2),
    ):
        assert len(plan(shape, *flags).plans[policy]["words"]) == count


def test_a_name_gives_the_tile_the_split_and_the_policy(plan):
    result = plan((512, 128, 4096), "--kernel", NAME.format("GSU4_SK0"))
    assert (result.json["tile"], result.json["current_policy"]) == ("256x128x32", POLICIES[0])
    assert result.plans[POLICIES[0]]["grid"] == 2 * 4


def test_the_environment_counts_and_the_new_name_wins(plan, monkeypatch):
    def grid(*flags):
        return plan((5120, 5120, 4096), "--tile", "256x256x64", *flags).plans[POLICIES[2]]["grid"]

    monkeypatch.setenv("TENSILE_STREAMK_FIXED_GRID", "100")
    assert (grid(), grid("--grid", "50")) == (100, 50)
    monkeypatch.setenv("TENSILE_PERSISTENT_FIXED_GRID", "many")
    assert grid() == 267


@pytest.mark.parametrize(
    ("kind", "sizes", "shape", "wanted"),
    [
        ("Equality", [[64, 128, 1, 256], [128, 64, 1, 256, 1, 1, 1, 1]], (128, 64, 256), 1),
        ("Equality", [[64, 64, 1, 64], [999, 64, 1, 64]], (900, 64, 64), "--solution 1"),
        ("GridBased", [[64, 64, 1, 64], [999, 64, 1, 64]], (900, 64, 64), 1),
        ("Range", [[1, 9, 1, -1, 1, 1, 1, -1], [10, -1, 1, -1, 1, 1, 1, -1]], (10, 5, 5), 1),
        ("Range", [[1, 9, 1, -1, 1, 1, 1, -1]], (10, 5, 5), "no range holds"),
        ("Prediction", None, (64, 64 * 304, 64), 1),
    ],
)
def test_a_library_picks_its_solution(plan, tmp_path, kind, sizes, shape, wanted):
    rows = sizes and [[size, [at, 0.0]] for at, size in enumerate(sizes)]
    solutions = [solution(SolutionIndex=1), solution(SolutionIndex=0, MacroTile0=64)]
    result = plan(shape, "--library", save(tmp_path / "a.yaml", logic(solutions, rows, kind=kind)))
    if isinstance(wanted, str):
        assert wanted in result.err
    else:
        assert (result.json["solution"], result.json["tile"]) == (wanted, "64x64x32")


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [
        ({"InternalSupportParams": {"KernArgsVersion": 0}, "GlobalSplitU": 2}, [4, 16, 3]),
        ({"InternalSupportParams": {"KernArgsVersion": 2}, "GlobalSplitU": 2}, [192, 1, 1]),
        (
            {
                "CustomKernel": {
                    "name": "k",
                    "grid": ["TilesX", "TilesY", "Batch"],
                    "macrotile": [256, 64, 8],
                }
            },
            [2, 8, 3],
        ),
        (
            {"CustomKernel": {"name": "k", "grid": ["ComputeUnits", "One", "One"]}},
            "only its own code",
        ),
        (
            {
                "CustomKernel": {"name": "k", "grid": ["RocRollerStreamK", "One", "One"]},
                "StreamK": 3,
            },
            "not modelled",
        ),
        ({}, "declares neither its grid"),
        ({"ClusterDim": [2, 1]}, "clusters"),
        (LEGACY["StreamK/StaticGrid"], [192, 1, 1]),
    ],
)
def test_a_handwritten_kernel_keeps_its_own_grid(plan, tmp_path, keys, wanted):
    path = save(tmp_path / "a.yaml", logic([solution(CustomKernelName="k", **keys)]))
    result = plan((512, 512, 512), "--batch", 3, "--library", path, "--solution", 0)
    if isinstance(wanted, str):
        assert wanted in result.err
    else:
        (only,) = result.json["plans"]
        assert (only["grid_dims"], len(only["words"])) == (wanted, 7 if "StreamK" in keys else 0)


@pytest.mark.parametrize(
    ("shape", "flags", "message"),
    [
        ((0, 8, 8), ["--tile", "8x8x8"], "M is 0"),
        ((8, 8, 8), ["--tile", "8x8"], "MxNxDepthU"),
        ((8, 8, 8), ["--tile", "8x0x8"], "the tile's N is 0"),
        ((8, 8, 8), ["--tile", "8x8x8", "--kernel", "softmax"], "one of --tile"),
        ((8, 8, 8), ["--kernel", "softmax"], "gives no tile"),
        ((8, 8, 8), ["--kernel", "Custom_" + NAME], "handwritten"),
        ((8, 8, 8), ["--tile", "8x8x8", "--policy", "DataParallel/Hybrid"], "unsupported"),
        ((8, 8, 8), ["--tile", "8x8x8", "--grid-mode", "7"], "--grid-mode"),
        ((2**31 - 1, 2**31 - 1, 8), ["--tile", "1x1x1"], "32-bit"),
    ],
)
def test_bad_requests(plan, shape, flags, message):
    result = plan(shape, *flags)
    assert result.status == 2
    assert message in result.err


def test_the_drawing_in_the_terminal(cli):
    text = cli("gemm", "plan", 5120, 5120, 4096, "--device", "MI300X", "--tile", "256x256x64").out
    assert "(modelled)" in text
    assert f"None/StaticGrid\n     96 units  {'#' * 44}  128\n" in text
    assert f"    208 units  {'#' * 22}{'.' * 22}  64\n" in text
    assert max(map(len, text.splitlines())) <= 80


def test_the_page_draws_every_policy_and_keeps_names_as_text(plan, tmp_path):
    page, name = tmp_path / "plan.html", NAME.format("SK0") + "<script>alert(1)</script>"
    plan((5120, 2560, 4096), "--kernel", name, "--html", page)
    with chromium() as browser, visit(browser, page) as seen:
        assert name in seen.page.inner_text("#launches")
        assert seen.page.locator("#work svg").count() == 5
        ordinary = seen.page.locator("#work figure", has_text="None/StaticGrid").locator("g g")
        busy, waiting = (ordinary.nth(at).bounding_box() for at in (0, 1))
        assert busy["width"] / waiting["width"] == pytest.approx(96 / 208, rel=0.02)
        assert busy["height"] / waiting["height"] == pytest.approx(2, rel=0.02)


def test_the_page_names_the_winner_and_labels_its_words_on_a_phone(plan, tmp_path):
    page = tmp_path / "plan.html"
    best = plan((5120, 5120, 4096), "--tile", "256x256x64", "--html", page).json["plans"][0]
    with chromium() as browser, visit(browser, page, width=390) as seen:
        assert seen.page.inner_text("h1").startswith("StreamK/StaticGrid is modelled best")
        # 104 iterations against two waves of 64.
        assert "19% less than None/StaticGrid" in seen.page.inner_text("#verdict")
        rows = seen.page.locator("#words table").first.locator("tr")
        assert rows.locator("code").all_inner_texts() == best["word_names"]
        assert [int(word, 0) for word in rows.locator(".num").all_inner_texts()] == best["words"]
        assert all(seen.page.locator("#words td .note").all_inner_texts())
        assert seen.page.locator("#launches th", has_text="Cost").is_visible()
        overflowing = """[document.documentElement, ...document.querySelectorAll('.scroll, .card')]
            .filter(box => box.scrollWidth > box.clientWidth).length"""
        assert seen.page.evaluate(overflowing) == 0
