"""The bundled libraries at their documented limits, and libraries that a user writes."""

import shutil
from pathlib import Path

import pytest
from shapes.builders import save, shape

from rooflight._api.shapes import check_shapes
from rooflight.shapes.model import ModelLibrary
from rooflight.shapes.profile import load_profile
from rooflight.shapes.shapefile import shape_from_record

SAMPLES = Path(__file__).parents[1] / "samples/shapes"
DESCALE = "descale_q", "descale_k", "descale_v"


def with_features(*features, layouts=("BSHD",), **more):
    return shape(**more, _graph_features={"layouts": layouts, "features": features})


@pytest.mark.parametrize(
    ("library", "given", "outcome", "rule"),
    [
        ("rocke-gfx950", shape(d=192), "refused", "head-size"),
        ("rocke-gfx950", shape(hdim_v=64), "refused", "equal-head-sizes"),
        ("rocke-gfx950", shape(heads=(7, 2)), "refused", "head-groups"),
        ("rocke-gfx950", shape(lengths=(128, 288)), "refused", "key-tile"),
        ("rocke-gfx950", shape(lengths=(1, 512)), "refused", "query-tile"),
        ("rocke-gfx950", shape(lengths=(1, 512), mask=2), "servable", None),
        ("rocke-gfx950", shape(lengths=(512, 256), mask=2), "refused", "bottom-right"),
        ("rocke-gfx950", shape(mask=3, sliding_window=128), "servable", None),
        ("rocke-gfx950", shape(mask=3, sliding_window=129), "refused", "window"),
        ("rocke-gfx950", shape(lengths=(300, 300), mask=3, sliding_window=64), "refused", "ragged"),
        ("rocke-gfx950", shape(2047), "servable", None),
        ("rocke-gfx950", shape(2048), "refused", "kv-offsets"),
        ("rocke-gfx950", shape(4096, (8, 1)), "refused", "q-offsets"),
        ("rocke-gfx950", shape(use_sinks=True), "out_of_contract", "features"),
        ("rocke-gfx950", with_features(layouts=None), "out_of_contract", "layout"),
        ("rocke-gfx950 gfx942", shape(), "not_described", "target"),
        ("rocke-gfx950 gfx942", shape(use_sinks=True), "not_described", "target"),
        ("flash-attention-2 gfx942", shape(), "not_described", "target"),
        ("flash-attention-2 sm100", shape(), "servable", None),
        ("flash-attention-2 sm_120", shape(), "servable", None),
        ("flash-attention-3 sm_90a", shape(), "servable", None),
        ("flash-attention-3 sm100", shape(), "not_described", "target"),
        ("flash-attention-3", shape(d=64, hdim_v=512), "servable", None),
        ("flash-attention-3", shape(d=64, hdim_v=512, dtype="fp8_e4m3"), "declined", "wide-value"),
        ("pytorch-flash sm75", shape(dtype="fp16"), "declined", "target"),
        ("pytorch-flash", shape(lengths=(8, 9), mask=2), "servable", None),
        ("pytorch-flash", shape(lengths=(1, 9), mask=2), "servable", None),
        ("pytorch-flash", shape(mask=3, sliding_window=512), "servable", None),
        ("pytorch-flash", shape(mask=3, sliding_window=511), "declined", "window"),
        ("pytorch-flash", with_features("ragged_offset", lengths=(8, 9)), "servable", None),
        ("pytorch-flash", with_features("ragged_offset", d=60), "declined", "nested-head-size"),
        ("pytorch-efficient", shape(d=1024), "servable", None),
        ("pytorch-efficient gfx942", shape(d=512), "servable", None),
        ("pytorch-efficient gfx942", shape(d=576, hdim_v=512), "declined", "head-size"),
        ("pytorch-efficient gfx942", shape(d=36), "declined", "head-alignment"),
        ("pytorch-efficient gfx942", shape(d=36, dtype="fp32"), "servable", None),
        ("pytorch-efficient sm70", shape(d=36, dtype="fp16"), "declined", "head-alignment"),
        ("pytorch-efficient sm70", shape(d=35, dtype="fp32"), "servable", None),
        ("ck gfx90a", shape(dtype="fp8"), "declined", "fp8"),
        ("ck gfx906", shape(), "not_described", "target"),
        ("aiter gfx950", with_features(*DESCALE, d=256, dtype="fp8_e4m3"), "servable", None),
        ("aiter gfx942", with_features(*DESCALE, d=256, dtype="fp8"), "declined", "head-size"),
        ("aiter gfx950", shape(d=256), "declined", "head-size"),
        ("aiter", shape(dtype="fp8"), "servable", None),
        ("aiter", shape(dtype="fp8", d=192, hdim_v=128), "declined", "fp8"),
        ("aiter", with_features("descale_q", dtype="fp8_e4m3"), "declined", "fp8"),
        ("aiter", shape(mask=3, sliding_window=4096), "servable", None),
        # 128 heads of 192 make 49,152 bytes a token, and 2^32 / 49,152 = 87,381.3.
        ("aiter", shape(1, (128, 128), (87381,) * 2, 192, hdim_v=128), "servable", None),
        ("aiter", shape(1, (128, 128), (87382,) * 2, 192, hdim_v=128), "declined", "key-offsets"),
        ("rocke-gfx950", with_features(layouts=[" bshd"]), "servable", None),
        ("rocke-gfx942", shape(2048), "declined", "kv-offsets"),
        ("rocke-gfx942", shape(lengths=(300, 300)), "declined", "aligned-only"),
        ("rocke-gfx942", shape(lengths=(128, 256)), "refused", "query-tile"),
        ("rocke-gfx942", shape(mask=3, sliding_window=128), "refused", "plain-masks"),
        ("flash-attention-2", shape(d=256), "servable", None),
        ("flash-attention-2", shape(d=264), "declined", "head-size"),
        ("flash-attention-2", shape(d=60), "declined", "head-alignment"),
        ("flash-attention-2", shape(lengths=(1, 9)), "declined", "anchor"),
        ("flash-attention-2", shape(lengths=(1, 9), mask=2), "servable", None),
        ("flash-attention-2", with_features("alibi_mask"), "servable", None),
        ("flash-attention-2 sm75", shape(), "declined", "target"),
        ("flash-attention-3", with_features("alibi_mask"), "out_of_contract", "features"),
        ("flash-attention-3", shape(d=192, hdim_v=128), "servable", None),
        ("flash-attention-3", shape(d=192, hdim_v=96), "declined", "value-head-size"),
        ("flash-attention-3 sm80", shape(d=192, hdim_v=128), "declined", "value-head-size"),
        ("flash-attention-3", shape(d=72, dtype="fp8_e4m3"), "declined", "head-alignment"),
        ("flash-attention-3 sm89", shape(dtype="fp8_e4m3"), "declined", "dtype"),
        ("pytorch-flash", shape(d=512), "declined", "head-size"),
        ("pytorch-flash gfx942", shape(d=512), "servable", None),
        ("pytorch-flash", shape(lengths=(8, 9)), "declined", "square-causal"),
        ("pytorch-flash", with_features("attn_mask"), "out_of_contract", "features"),
        ("pytorch-efficient", with_features("attn_mask", d=12, dtype="fp32"), "servable", None),
        ("pytorch-efficient", shape(d=12), "declined", "head-alignment"),
        ("pytorch-efficient sm75", shape(), "declined", "dtype"),
        ("pytorch-efficient gfx942", shape(heads=(8, 2)), "declined", "head-groups"),
        ("ck", shape(lengths=(157, 211), d=40), "servable", None),
        ("ck", shape(d=53), "declined", "head-alignment"),
        ("aiter", shape(d=192, hdim_v=128), "servable", None),
        ("aiter", shape(dtype="fp16"), "declined", "dtype"),
        ("aiter", shape(mask=3, sliding_window=64), "declined", "window"),
        ("aiter", with_features(*DESCALE, dtype="fp8_e4m3", heads=(8, 2)), "servable", None),
        ("aiter", with_features(*DESCALE, dtype="fp8_e4m3", heads=(6, 2)), "declined", "fp8"),
    ],
)
def test_verdicts(library, given, outcome, rule, verdict):
    name, _, arch = library.partition(" ")
    found = verdict(name, given, *(["--arch", arch] if arch else []))
    assert (found["outcome"], found["rule"]) == (outcome, rule)


@pytest.mark.parametrize(
    ("library", "given", "caveats"),
    [
        ("pytorch-flash sm90", shape(lengths=(8, 9), mask=2), ["lower-right"]),
        ("pytorch-flash sm90", shape(lengths=(1, 9), mask=2), []),
        ("pytorch-flash sm89", shape(d=224), ["training"]),
        ("pytorch-flash sm89", shape(d=256), []),
        ("pytorch-flash gfx1100", shape(), ["aotriton-target"]),
        ("pytorch-efficient gfx942", shape(d=192, hdim_v=128), ["older-aotriton"]),
        ("pytorch-efficient sm90", shape(mask=3, sliding_window=64), ["explicit-mask"]),
        ("rocke-gfx950 gfx950", shape(dense_persistent="on"), ["engine-grid"]),
        ("rocke-gfx950 gfx950", shape(dense_persistent="auto"), []),
        ("aiter gfx942", shape(lengths=(128, 512), mask=2), ["short-queries"]),
        # mha.py drops a left bound of at least the keys' length, and that bound is the width - 1.
        ("aiter gfx942", shape(lengths=(512, 512), mask=3, sliding_window=512), ["full-window"]),
        ("aiter gfx942", shape(lengths=(512, 512), mask=3, sliding_window=513), []),
        ("aiter gfx942", with_features(*DESCALE, dtype="fp8_e4m3"), ["fp8-format"]),
    ],
)
def test_caveats(library, given, caveats, verdict):
    name, arch = library.split()
    found = verdict(name, given, "--arch", arch)
    assert (found["outcome"], found["caveats"]) == ("servable", caveats)


@pytest.mark.parametrize(
    ("library", "given", "pins", "cause"),
    [
        ("rocke-gfx942", shape(d=64), {"use_cfvst": True}, "only at head size 128"),
        ("rocke-gfx942", shape(d=64), {"use_v_swizzle": True}, "needs a transposed V"),
        (
            "rocke-gfx950",
            shape(lengths=(8192, 8192), dense_persistent="auto"),
            {"block_n": 128},
            "wide DMA needs block_n 64",
        ),
        ("rocke-gfx950", shape(d=64, dense_persistent="on"), {"wide_lds_dma": True}, "size 128"),
        ("rocke-gfx950", shape(lengths=(256, 512), mask=2), {"persistent": True}, "plain grid"),
        ("rocke-gfx950", shape(lengths=(256, 512), mask=2), {"sliding_window": 64}, "a window"),
        ("rocke-gfx950", shape(), {"sliding_window": -64}, "a window must"),
        ("rocke-gfx950", shape(mask=0), {"varlen": True}, "need a causal mask"),
    ],
)
def test_knobs_that_the_kernel_rejects(library, given, pins, cause):
    model = ModelLibrary(load_profile(library))
    assert cause in model.rebuild(model.dispatch(shape_from_record(given)), pins, full=True).reason


def test_an_undescribed_target_is_not_said_to_be_unsupported(on_shapes):
    result = on_shapes("check", "flash-attention-2", [shape()], "--arch", "gfx942")
    assert (result.status, "not described" in result.out) == (1, True)
    assert "gfx942 is not described by flash-attention-2" in result.err
    assert "does not run" not in result.out + result.err


def test_gfx950_falls_back_to_the_smaller_tile(verdict):
    assert verdict("rocke-gfx950", shape(lengths=(128, 256), mask=0))["spec"]["block_m"] == 128
    assert verdict("rocke-gfx950", shape(lengths=(256, 256), mask=0))["spec"]["block_m"] == 256


@pytest.mark.parametrize(
    ("given", "variant"),
    [
        (shape(lengths=(8192 - 256,) * 2), "grid-256"),
        (shape(lengths=(8192, 8192)), "wide-256"),
        (shape(lengths=(8192, 8192), d=64), "persistent-256"),
        (shape(lengths=(8190, 8190)), "persistent-256"),
        (shape(lengths=(8192, 16384), mask=2), "grid-256"),
    ],
)
def test_gfx950_goes_persistent_from_256_blocks_when_allowed(given, variant, verdict):
    assert verdict("rocke-gfx950", given | {"dense_persistent": "auto"})["variant"] == variant


def test_gfx942_derives_its_spec(verdict):
    small = verdict("rocke-gfx942", shape(303, (1, 1), (256, 256), 64))["spec"]
    large = verdict("rocke-gfx942", shape(304, (1, 1), (256, 256), 128))["spec"]
    assert (small["persistent"], small["waves_per_eu"]) == (False, 4)
    assert (large["persistent"], large["waves_per_eu"]) == (True, 2)


@pytest.mark.parametrize(("asked", "grid"), [(256, (False, 304)), (228, (True, 228))])
def test_gfx942_takes_a_grid_of_256_for_none_given(asked, grid, verdict):
    spec = verdict("rocke-gfx942", shape(300, (1, 1), (256, 256), dense_num_persistent=asked))[
        "spec"
    ]
    assert (spec["persistent"], spec["num_persistent"]) == grid


def test_gfx942_pads_v_by_head_size_even_if_v_is_not_transposed():
    model = ModelLibrary(load_profile("rocke-gfx942"))
    served = model.dispatch(shape_from_record(shape()))
    pinned = model.rebuild(served, {"use_cfvst": False, "block_n": 32}, full=True)
    assert model.policy("v_row_pad", pinned) == 64 - 32


def test_every_bundled_library_says_what_it_describes(cli):
    listed = cli("shapes", "libraries", "--json", "-").json["libraries"]
    assert len(listed) == 8
    for library in listed:
        assert library["describes"] and library["rules"]
        text = cli("shapes", "libraries", library["name"]).out
        assert all(rule["id"] in text for rule in library["rules"])


def test_version_1_of_each_format_still_reads(mine):
    result = check_shapes(SAMPLES / "shapes-v1.json", SAMPLES / "library-v1.yaml")
    assert [(one["outcome"], one["rule"]) for one in result["shapes"]] == [
        ("servable", None),
        ("refused", "head-size"),
    ]
    assert result["kernels"][0]["name"] == "tiny_hs64_ti64_pa4"
    assert result["gaps"][0]["gpu_us"] == 250.5
    [mined] = mine("--rocke-bench", SAMPLES / "bench-v1.jsonl").shapes
    assert (mined["hdim_v"], mined["mask_type"], mined["_usage"]["calls"]) == (128, 2, 4)


def test_a_profile_may_change_one_rule_of_another(verdict, tmp_path):
    shutil.copy(SAMPLES / "library-v1.yaml", tmp_path / "base.yaml")
    text = "extends: base.yaml\nrules:\n  - {id: head-size, require: head_size <= 256}\n"
    wider = save(tmp_path / "wider.yaml", text)
    assert verdict(wider, shape(d=256))["outcome"] == "servable"
    assert verdict(wider, shape(lengths=(65, 65)))["rule"] == "tile"


RULE = "profile_version: 1\nrules:\n  - {id: r, message: m, require: %s}\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("profile_version: 2\nnew_key: 1\n", "reads up to 1"),
        ("profile_version: 1\nrule: []\n", "did you mean rules?"),
        ("rules: [{id: r, message: m, require: batch}]", "needs `profile_version: 1`"),
        ("profile_version: 1\nrules: [{id: r, message: m}]", "rules[0]: missing key `require`"),
        (RULE % "head_dim < 9", "rule r: unknown name 'head_dim'"),
        (RULE % "batch.real", "not allowed"),
        (RULE % "dtype > 3", "cannot be computed with dtype bf16"),
        (RULE % "batch % sliding_window", "cannot be computed with batch 1, sliding_window 0"),
        (RULE % "batch" + "rules: []\n", "'rules' appears twice"),
        ("extends: rocke-gfx950\nrequest: {defaults: {dense_persistent: off}}", "in quotes"),
        ("extends: ./p.yaml", "loop"),
        ("a: &a [*a]", "limit"),
        ("[" * 50_000 + "a", "limit"),
        ("a: !!python/name:os.getcwd ''", "not valid YAML"),
        ("sweep: {a: {values: [.nan]}}", "finite"),
        ("a: b: c", "line 1"),
        ("- 1", "must be a mapping"),
        ("arch: gfx950", "neither a dispatch block"),
        ("", "empty"),
        (bytes(range(256)), "not valid YAML"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_profile_gets_one_message(text, cause, on_shapes, tmp_path):
    result = on_shapes("check", save(tmp_path / "p.yaml", text), [shape()])
    assert (result.status, result.out) == (2, "")
    assert "p.yaml" in result.err
    assert cause in result.err


def test_an_unknown_library_lists_the_known_ones(on_shapes):
    assert "rocke-gfx942, rocke-gfx950" in on_shapes("check", "rocke", [shape()]).err
