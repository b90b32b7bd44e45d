"""Choosing a tile, and refusing one that does not fit. None of this needs Triton."""

import random

import pytest

from rooflight import plan_gemm
from rooflight.devices import bundled_devices
from rooflight.gemm.plan.values import Tile


def kernel(cli, *arguments):
    return cli("gemm", "kernel", *arguments, "--json", "-")


@pytest.mark.parametrize(
    ("shape", "device", "tile", "warps", "stages"),
    [
        ((4096, 4096, 4096), "H100", "128x256x64", 8, 4),
        # 128 tiles for 132 units, where the largest tile would give 32.
        ((1024, 1024, 1024), "H100", "64x128x64", 4, 4),
        ((4096, 4096, 4096), "MI300X", "128x256x64", 8, 2),
    ],
)
def test_plan_and_kernel_choose_the_same_tile(cli, shape, device, tile, warps, stages):
    written = kernel(cli, *shape, "--device", device).json
    assert [written[key] for key in ("tile", "warps", "stages")] == [tile, warps, stages]
    assert f'"num_warps": {warps}, "num_stages": {stages}' in written["source"]
    planned = cli("gemm", "plan", *shape, "--device", device, "--json", "-").json
    assert planned == plan_gemm(*shape, device=device)
    assert (planned["tile"], planned["plans"][0]) == (tile, written["plan"])
    assert planned["tile_chosen"]


def test_a_few_rows_get_a_flat_tile_and_a_short_sum_a_shallow_one():
    assert Tile.parse(plan_gemm(1, 8192, 8192, device="H100")["tile"]).m == 16
    assert Tile.parse(plan_gemm(8192, 8192, 24, device="H100")["tile"]).depth == 32


def test_given_options_are_kept_and_the_tile_makes_room_for_them(cli):
    shape = 4096, 4096, 4096, "--device", "H100"
    assert kernel(cli, *shape, "--stages", 2).json["stages"] == 2
    assert kernel(cli, *shape, "--tile", "128x128x64").json["stages"] == 2
    deep = kernel(cli, *shape, "--stages", 7).json
    tile = Tile.parse(deep["tile"])
    assert deep["stages"] == 7
    assert 7 * (tile.m + tile.n) * tile.depth * 2 <= 227 * 1024
    few = kernel(cli, *shape, "--warps", 2).json
    tile = Tile.parse(few["tile"])
    assert (few["warps"], tile.m * tile.n / (2 * 32) <= 128) == (2, True)


def test_every_device_gets_a_tile_that_it_accepts_when_given():
    draw = random.Random(0)
    for device in (device for device in bundled_devices() if device.compute_units):
        shape = [draw.choice((1, 7, 64, 1000, 4097, 16384)) for _ in range(3)]
        chosen = plan_gemm(*shape, device=device)
        given = plan_gemm(*shape, device=device, tile=chosen["tile"])
        assert (given["plans"], given["notes"]) == (chosen["plans"], [])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "MI300X", "--tile", "224x320x64"], "256x512 block"),
        # Two buffers of (256 + 128) x 64 halves, and on Hopper five.
        (["--device", "MI300X", "--tile", "256x128x64", "--stages", 3], "98,304 bytes"),
        (["--device", "H100", "--tile", "256x128x64", "--stages", 5], "245,760 bytes"),
        # As Triton 3.7.1 reports it: three buffers of (128 + 128) x 64 floats, and B twice.
        (["--device", "H100", "--tile", "128x128x64", "--stages", 4, "--dtype", "fp32"], "262,144"),
    ],
)
def test_a_kernel_that_cannot_fit_is_refused(cli, flags, message):
    result = kernel(cli, 4096, 4096, 4096, *flags)
    assert result.status == 2
    assert message in " ".join(result.err.split())


def test_a_plan_refuses_a_given_tile_that_its_kernel_cannot_hold(cli):
    plan = "gemm", "plan", 4096, 4096, 4096, "--json", "-", "--device"
    # The second has 48 KiB for (256 + 256) x 64 halves.
    for device, tile in (("MI300X", "224x320x64"), ("P100", "256x256x64")):
        refused = cli(*plan, device, "--tile", tile)
        assert (refused.status, refused.out) == (2, "")
        assert "shared memory" in " ".join(refused.err.split())
        assert "--library-tile" in refused.err and "--stages" not in refused.err
    assert cli(*plan, "MI300X", "--tile", "256x224x64").json["notes"] == []


def test_a_plan_takes_the_tiles_of_a_library_but_no_impossible_one(cli):
    size = "gemm", "plan", 4096, 4096, 4096, "--device", "MI300X", "--json", "-"
    plan = *size, "--library-tile", "--tile"
    given = cli(*plan, "320x224x64").json
    # hipBLASLt runs this kernel on an MI300X.
    named = cli(*size, "--kernel", "Cijk_Alik_Bljk_BBS_BH_MT320x224x64_DTVA1_SK0_WG64_4_1").json
    assert given["tiles"] == named["tiles"] == 13 * 19
    assert given == plan_gemm(4096, 4096, 4096, device="MI300X", tile="320x224x64")
    assert given["notes"] == named["notes"]
    assert "`gemm kernel` refuses it" in given["notes"][0]
    for tile in ("512x512x64", "256x256x1024"):
        refused = cli(*plan, tile)
        assert (refused.status, "does not fit MI300X" in refused.err) == (2, True)
