"""The `wave-quantization` finding and the report's GEMM waves."""

import json
import math
import re
import shlex

import pytest
from support.browser import chromium, visit
from support.needs import shared_path
from support.traces import H100, MI300X, TraceBuilder

from rooflight.analysis.analysis import analyse
from rooflight.readers import read_trace
from rooflight.report.sections.gemm_waves import SECTION

NAME = "Cijk_Alik_Bljk_BBS_BH_MT256x128x64_MI16x16x1_SN_{}_WG32_8_1"
ORDINARY = NAME.format("SK0")
# With the name's 256 along PyTorch's N, these are 40 x 10 = 400 tiles.
SHAPE = (5120, 2560, 4096)


def trace(folder, name=ORDINARY, grid=400, shape=SHAPE, dur=1000, device=MI300X):
    (m, n, k), builder = shape, TraceBuilder(device)
    recorded = {"grid": [grid, 1, 1], "block": [256, 1, 1]} if grid else {}
    with builder.step():
        for _ in range(4):
            with builder.op("aten::mm", [m, k], [k, n]):
                builder.launch(dur, name, **recorded)
        builder.sync()
    return builder.save(folder)


def reported(cli, path):
    document = cli("report", path, "--json", "-").json
    found = [one for one in document["findings"] if one["rule"] == "wave-quantization"]
    return document.get("gemm_waves", {}).get("gemms"), found


def test_the_finding_replays_the_plan_that_its_command_prints(cli, tmp_path):
    _, (finding,) = reported(cli, trace(tmp_path))
    assert "400 tiles, so the last of 2 waves leaves 208 of 304" in finding["evidence"]
    command = shlex.split(re.search(r"`rooflight (.*?)`", finding["action"])[1])
    costs = {one["policy"]: one["cost"] for one in cli(*command, "--json", "-").json["plans"]}
    assert (costs["None/StaticGrid"], costs["StreamK/StaticGrid"]) == (128, 96 + 2 * 4)
    assert finding["saving_us"] == pytest.approx(4 * 1000 * (1 - 104 / 128), rel=0.01)


def test_the_command_runs_for_a_tile_that_only_a_library_holds(cli, tmp_path):
    name, shape = ORDINARY.replace("256x128", "320x224"), (224 * 20, 320 * 20, 4096)
    _, (finding,) = reported(cli, trace(tmp_path, name, shape=shape, dur=2000))
    command = shlex.split(re.search(r"`rooflight (.*?)`", finding["action"])[1])
    assert command[-3:] == ["--tile", "224x320x64", "--library-tile"]
    assert cli(*command, "--json", "-").json["tiles"] == 400


@pytest.mark.parametrize(
    ("changes", "check", "waves", "found"),
    [
        ({"grid": None}, "not recorded", 2, True),
        ({"name": NAME.format("GSUAMB")}, "tiles", 2, True),
        ({"name": NAME.format("SK3_SKFDPO1"), "grid": 304}, "persistent", 2, True),
        ({"grid": 1200}, "split-k", 4, False),
        # Stream-K would leave these 48 tiles whole, and more units idle than the split does.
        ({"shape": (128, 256 * 48, 192), "grid": 144}, "split-k", 1, False),
        ({"grid": 401}, "mismatch", None, False),
        ({"name": NAME.format("GSU0_SK3"), "grid": 267}, "persistent", None, False),
        ({"name": NAME.format("GSU0_SKXCCM0"), "grid": 400}, "persistent", None, False),
        ({"name": NAME.format("GSUAMB"), "grid": None}, "not recorded", None, False),
        ({"shape": (128, 256, 8192), "grid": None}, "not recorded", None, False),
        ({"shape": (128 * 38, 256 * 16, 4096), "grid": 608}, "tiles", 2, False),
        # Already at the rate that the device achieves.
        ({"dur": 110}, "tiles", 2, False),
        # A single column is not transposed: 256 runs along M.
        ({"shape": (256 * 400, 1, 4096)}, "tiles", 2, True),
        (
            {"name": "nvjet_tst_256x128_64x4_1x2", "grid": 132, "device": H100},
            "persistent",
            4,
            True,
        ),
    ],
)
def test_the_grid_decides_what_can_be_said(cli, tmp_path, changes, check, waves, found):
    (gemm,), findings = reported(cli, trace(tmp_path, **changes))
    assert (gemm["grid_check"], gemm["waves"], bool(findings)) == (check, waves, found)


def test_kernels_without_a_tile_are_not_checked(cli, tmp_path):
    document = cli("report", trace(tmp_path, name="my_matmul"), "--json", "-").json
    assert "gemm_waves" not in document
    assert "no GEMM with a known tile" in json.dumps(document)


def test_the_report_draws_the_work_per_compute_unit(cli, tmp_path):
    assert cli("report", trace(tmp_path), "--html", tmp_path / "report.html").status == 0
    with chromium() as browser, visit(browser, tmp_path / "report.html") as seen:
        captions = seen.page.locator("#gemm_waves figcaption").all_inner_texts()
        assert [re.search(r"\d+% busy", text)[0] for text in captions] == ["66% busy", "88% busy"]


@pytest.mark.parametrize(
    "name",
    [
        "b200-vllm-eager",
        "h100-bert",
        "h100-qwen",
        "h100-timesformer",
        "mi250-train",
        "mi300x-bert",
        "mi300x-inductor",
        "mi300x-owlv2",
        "mi300x-qwen",
        "mi300x-resnet-train",
        "mi300x-sd35-compiled",
        "mi300x-sglang-prefill",
        "mi300x-timesformer",
        "mi300x-vllm-decode",
    ],
)
def test_wave_counts_agree_with_the_recorded_grids(name):
    gemms = SECTION.data(analyse(read_trace(shared_path(f"data/traces/{name}.json.gz"))))["gemms"]
    for gemm in gemms:
        grid, units = gemm["recorded_grid"], gemm["compute_units"]
        if gemm["kernel"].startswith("Cijk"):
            assert grid == gemm["tiles"] * gemm["split_k"]
            assert gemm["waves"] == math.ceil(grid / units)
        else:
            assert gemm["grid_check"] in ("tiles", "padded", "persistent")
