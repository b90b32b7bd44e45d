import json
import random

import pytest
from shapes.builders import graph, identities, save, shape, tensor


@pytest.fixture
def mine_graph(mine, tmp_path):
    return lambda content, *flags: mine("--graphs", save(tmp_path / "g.json", content), *flags)


def test_a_graph_gives_its_request_and_provenance(mine, tmp_path):
    path = save(tmp_path / "tree/llama/a.json", graph(causal_mask=True))
    [mined] = mine("--graphs", tmp_path / "tree").shapes
    features = {"_graph_features": {"layouts": ["BSHD"], "features": []}}
    assert identities([mined]) == [shape(2, (8, 2), d=64) | features]
    origin = mined["_provenance"]
    assert (origin["suite"], origin["graph"], origin["path"]) == ("llama", "g", str(path))
    assert origin["mask"]["causal_mask"] is True
    assert mined["_provenance_occurrences"] == [origin]


@pytest.mark.parametrize(
    ("attributes", "keys", "mask", "window", "features"),
    [
        ({}, 512, 0, 0, []),
        ({"right_bound": 0}, 512, 1, 0, []),
        ({"causal_mask": True, "left_bound": -1}, 640, 1, 0, []),
        ({"causal_mask_bottom_right": True}, 512, 1, 0, []),
        ({"causal_mask_bottom_right": True}, 640, 2, 0, []),
        ({"right_bound": 0, "diagonal_alignment": "BOTTOM_RIGHT"}, 640, 2, 0, []),
        ({"diagonal_alignment": "BOTTOM_RIGHT"}, 640, 0, 0, []),
        ({"left_bound": 0, "right_bound": 0}, 512, 3, 1, []),
        (
            {"left_bound": 127, "causal_mask_bottom_right": True},
            640,
            3,
            128,
            ["window_bottom_right"],
        ),
        ({"dropout_probability": 0.0, "generate_stats": None}, 512, 0, 0, []),
        (
            {"dropout_probability": 0.1, "alibi_mask": True},
            512,
            0,
            0,
            ["alibi_mask", "dropout_probability"],
        ),
    ],
)
def test_masks_and_features(attributes, keys, mask, window, features, mine_graph):
    [mined] = mine_graph(graph(kv=(2, 2, keys, 64), **attributes)).shapes
    assert (mined["mask_type"], mined["sliding_window"]) == (mask, window)
    assert mined["_graph_features"]["features"] == features


def changed(edit):
    content = graph()
    edit(content)
    return content


def bind(**uids):
    return changed(lambda g: g["nodes"][0]["inputs"].update(uids))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (graph(left_bound=4), "neither causal"),
        (graph(right_bound=3, causal_mask=True), "neither causal"),
        (graph(left_bound=-2), "left_bound"),
        (graph(right_bound=True), "right_bound"),
        (graph(causal_mask=1), "causal_mask"),
        (graph(causal_mask=True, causal_mask_bottom_right=True), "both true"),
        (graph(diagonal_alignment="MIDDLE"), "MIDDLE"),
        (graph(dtype="float17"), "float17"),
        (graph(q=(2, 8, 0, 64)), "Q's dims"),
        (graph(q=(2, 8, 512, 32)), "head size"),
        (graph(q=(3, 8, 512, 64)), "batch"),
        (changed(lambda g: g["tensors"][2].update(dims=[2, 2, 256, 64])), "K and V"),
        (changed(lambda g: g["tensors"][1].update(data_type="half")), "differ in dtype"),
        (changed(lambda g: g["tensors"][0].update(strides=[1, 1])), "four strides"),
        (changed(lambda g: g["nodes"].append(g["nodes"][0])), "2 SDPA nodes"),
        (changed(lambda g: g["tensors"].append(7)), "tensors[4]"),
        (bind(sink_token_tensor_uid=9), "sink_token"),
        (json.dumps(graph(), indent=1)[:200], "not JSON (line"),
        (b"", "empty"),
        (bytes(range(256)), "not JSON"),
        ('{"nodes":' + "[" * 100_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_broken_graph_is_recorded_and_the_run_goes_on(content, cause, mine, tmp_path):
    broken = save(tmp_path / "tree/a.json", content)
    save(tmp_path / "tree/b.json", graph())
    result = mine("--graphs", tmp_path / "tree")
    assert (result.status, len(result.shapes)) == (0, 1)
    [record] = result.excluded
    assert record["path"] == str(broken)
    assert cause in record["reason"]
    stopped = mine("--graphs", tmp_path / "tree", "--strict")
    assert (stopped.status, stopped.out) == (1, "")
    assert stopped.err.startswith(f"FAIL: {broken}")
    assert not hasattr(stopped, "shapes")


def test_bindings_beat_names_and_a_null_hides_nothing(mine_graph):
    content = graph()
    content["tensors"][0]["name"] = "anything"
    content["tensors"] += [tensor(7, "Q", (9, 9, 9, 9)), tensor(8, "sinks", (1, 8, 1, 1))]
    content["nodes"][0]["attributes"] = {"q_tensor_uid": 7, "sink_token_tensor_uid": 8}
    content["nodes"][0]["inputs"]["sink_token_tensor_uid"] = None
    [mined] = mine_graph(content).shapes
    assert (mined["batch"], mined["use_sinks"]) == (2, True)


def test_without_bindings_tensors_are_found_by_name(mine_graph):
    assert mine_graph(graph() | {"nodes": []}).shapes[0]["nhead_k"] == 2


def offsets(dims, strides):
    b, h, s, d = dims
    steps = [(i, j, k, n) for i in range(b) for j in range(h) for k in range(s) for n in range(d)]
    return [sum(index * step for index, step in zip(at, strides, strict=True)) for at in steps]


def test_a_layout_matches_when_every_element_is_where_that_layout_puts_it(mine, tmp_path):
    rng, wanted = random.Random(3), {}
    for number in range(200):
        dims = [rng.choice([1, 2, 3]) for _ in range(4)]
        content = graph(dims, dims, rng.choice(["BSHD", "BHSD"])) | {"name": str(number)}
        rng.choice(content["tensors"])["strides"][rng.randrange(4)] += rng.choice([0, 5])
        save(tmp_path / f"tree/{number}.json", content)
        wanted[str(number)] = [
            layout
            for layout in ("BHSD", "BSHD")
            if all(
                offsets(dims, one["strides"])
                == offsets(dims, tensor(0, "", dims, layout)["strides"])
                for one in content["tensors"]
            )
        ]
    found = {
        origin["graph"]: mined["_graph_features"]["layouts"]
        for mined in mine("--graphs", tmp_path / "tree").shapes
        for origin in mined["_provenance_occurrences"]
    }
    assert found == wanted
    assert len({tuple(layouts) for layouts in wanted.values()}) == 4


def test_layouts_and_features_are_part_of_identity(mine, tmp_path):
    unknown = changed(lambda g: g["tensors"][3].pop("strides"))
    ragged = changed(lambda g: g["tensors"][0].update(ragged_offset_tensor_uid=0))
    for name, content in enumerate([graph(), graph(), graph(layout="BHSD"), unknown, ragged]):
        save(tmp_path / f"tree/{name}.json", content)
    result = mine("--graphs", tmp_path / "tree")
    assert [tuple(one["_graph_features"].values()) for one in result.shapes] == [
        (["BSHD"], []),
        (["BHSD"], []),
        (None, []),
        (["BSHD"], ["ragged_offset"]),
    ]
    assert (result.json["merged"], len(result.shapes[0]["_provenance_occurrences"])) == (1, 2)


def test_a_template_gives_a_shape_or_an_exclusion_for_each_case(mine, tmp_path):
    template = graph(causal_mask="${case.causal}")
    for one in template["tensors"]:
        one.update({key: f"${{case.{key}}}" for key in ("dims", "strides", "data_type")})
    sources = {"a": graph(), "b": graph(dtype="float"), "c": graph((2, 4, 64, 64))}
    cases = [
        {"id": k, "values": {"causal": True, "tensors": g["tensors"]}} for k, g in sources.items()
    ]
    save(tmp_path / "tree/graph.template.json", template)
    save(tmp_path / "tree/sweep.json", {"cases": [*cases, {"id": "d", "values": {}}]})
    result = mine("--graphs", tmp_path / "tree")
    assert [(one["nhead_q"], one["mask_type"]) for one in result.shapes] == [(8, 1), (4, 1)]
    assert [one["case"] for one in result.excluded] == ["b", "d"]
    (tmp_path / "tree/sweep.json").unlink()
    assert "sweep.json" in mine("--graphs", tmp_path / "tree").excluded[0]["reason"]


def test_every_file_is_counted(mine, tmp_path):
    tree = tmp_path / "tree"
    files = {
        "good.json": graph(),
        "good.meta.json": {"seed": 1},
        "list.json": [1],
        "conv.json": {"tensors": [], "nodes": [{"type": "ConvolutionFwd"}]},
        "bwd.json": graph() | {"nodes": [{"type": "SdpaBwd"}]},
        "grad.json": changed(lambda g: g["tensors"].append({"name": "dQ"})),
    }
    for name, content in files.items():
        save(tree / name, content)
    (tree / "loop").symlink_to(tree)
    (tree / "gone.json").symlink_to(tree / "nowhere")
    result = mine("--graphs", tree).json
    assert (result["distinct"], result["excluded"], result["skipped"]) == (1, 1, 6)
    assert result["skipped_by_reason"]["backward"] == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_graph_saved_on_windows_reads_the_same(encoding, mine_graph):
    text = json.dumps(graph(), indent=2).replace("\n", "\r\n")
    assert mine_graph(text.encode(encoding)).shapes == mine_graph(graph()).shapes


def test_other_dtypes_are_excluded_unless_asked_for(mine_graph):
    result = mine_graph(graph(dtype="FLOAT"))
    assert (result.status, result.shapes) == (0, [])
    assert "fp32" in result.excluded[0]["reason"]
    assert "every input was excluded" in result.err
    assert mine_graph(graph(dtype="float"), "--all-dtypes").shapes[0]["dtype"] == "fp32"


@pytest.mark.parametrize(
    ("dims", "layout", "multiplier", "doubt"),
    [
        ((3, 4, 512, 128), "BSHD", 4 * 128, ""),
        ((3, 4, 512, 128), "BSHD", 128, ""),
        ((3, 4, 512, 128), "BSHD", 1, ""),
        ((3, 4, 512, 128), "BSHD", 1024, "whose token has 512 elements."),
        ((3, 512, 4, 128), "BHSD", 4 * 128, "it fits 4 heads and 512 tokens"),
    ],
)
def test_a_ragged_multiplier_that_contradicts_the_dims(
    mine, tmp_path, dims, layout, multiplier, doubt
):
    ragged = graph(dims, dims, layout)
    ragged["tensors"][0] |= {"ragged_offset_tensor_uid": 9, "ragged_offset_multiplier": multiplier}
    result = mine("--graphs", save(tmp_path / "g.json", ragged))
    assert result.shapes[0]["nhead_q"] == dims[1]
    assert (doubt in result.err, bool(result.err)) == (True, bool(doubt))
