import gzip
import itertools
import zlib

import msgspec
import pytest
from gemm.builders import load, runtime, save


def test_round_trips_keep_names_versions_and_unknown_fields(cli, tmp_path):
    support = {"version": 2, "newFlag": True}
    mapping = {"streamK": 3, "streamKForceDPOnly": 1, "future": [0.1, None, "no"]}
    data = runtime([mapping], internalArgsSupport=support, ideals={128: 1e-05}) | {"tag": b"\0"}
    (tmp_path / "in").write_bytes(zlib.compress(msgspec.msgpack.encode(data)))
    chain = [tmp_path / name for name in ("in", "a.yaml", "b.dat.zlib", "c.dat.gz", "d.yaml")]
    for source, target in itertools.pairwise(chain):
        assert cli("gemm", "normalize", source, "-o", target).status == 0
    stored = data["solutions"][0]["sizeMapping"]
    del stored["streamK"], stored["streamKForceDPOnly"]
    stored |= {"tileProcessingStrategy": "DataParallel", "workAssignment": "StaticGrid"}
    assert load(chain[1]) == load(chain[4]) == data
    assert msgspec.msgpack.decode(zlib.decompress(chain[2].read_bytes())) == data
    assert gzip.decompress(chain[3].read_bytes()) == zlib.decompress(chain[2].read_bytes())


@pytest.mark.parametrize(
    ("mapping", "support", "wanted"),
    [
        ({}, {}, "None/StaticGrid"),
        ({"streamK": 0, "streamKAtomic": 1}, {}, "None/StaticGrid"),
        ({"streamK": 5, "workAssignment": "Hybrid"}, {}, "StreamK/Hybrid"),
        ({"streamK": 2}, {}, "retired"),
        ({"streamK": 3, "workAssignment": "Hybrid"}, {}, "conflicts"),
        ({"streamK": 3, "streamKAtomic": 2}, {}, "streamKAtomic is 2"),
        ({"tileProcessingStrategy": "DataParallel", "streamKAtomic": 1}, {}, "unsupported"),
        ({"streamK": 3}, {"persistentLoopArgsVersion": 1}, "needs TileProcessingStrategy"),
        (
            {"tileProcessingStrategy": "DataParallel"},
            {"persistentLoopArgsVersion": 1, "version": 2},
            "needs KernArgs",
        ),
    ],
)
def test_reading_a_policy(cli, tmp_path, mapping, support, wanted):
    path = save(tmp_path / "a.yaml", runtime([mapping], internalArgsSupport=support))
    result = cli("gemm", "show", path)
    assert wanted in (result.out if "/" in wanted or wanted == "retired" else result.err)


def test_only_launch_time_fields_can_be_set(cli, tmp_path):
    data = runtime([{"depthU": 16}, {"depthU": 64}], internalArgsSupport={"wgm": True})
    path, out = save(tmp_path / "a.yaml", data), tmp_path / "out.yaml"
    for setting, message in (("StreamK=3", "already built"), ("StaggerU=8", "does not read")):
        assert message in cli("gemm", "set", path, "--set", setting, "-o", out).err
    cli("gemm", "set", path, "--set", "WorkGroupMapping=4", "--where", "depthU=64", "-o", out)
    assert [one["sizeMapping"].get("workGroupMapping") for one in load(out)["solutions"]] == [
        None,
        4,
    ]


@pytest.mark.parametrize(
    ("force", "wanted"), [("true", [8, 64, 16, 64]), ("false", [8, 16, 16, 64])]
)
def test_merging_renumbers_and_keeps_the_table_sorted(cli, tmp_path, force, wanted):
    def entries(*pairs):
        return [{"key": [m, 8], "index": index, "speed": 1.0} for m, index in pairs]

    base = runtime([{"depthU": 8}, {"depthU": 16, "streamK": 3}], entries((1, 0), (2, 1)))
    twin = {"depthU": 16, "tileProcessingStrategy": "StreamK"}
    new = runtime([twin, {"depthU": 64}], entries((9, 1), (2, 1), (3, 0)))
    paths = save(tmp_path / "a.yaml", base), save(tmp_path / "b.yaml", new), tmp_path / "c.yaml"
    assert (
        cli("gemm", "merge", *paths, "--force-merge", force, "--json", "-").json["solutions_added"]
        == 1
    )
    merged = load(paths[2])
    depth = {one["index"]: one["sizeMapping"]["depthU"] for one in merged["solutions"]}
    table = merged["library"]["rows"][0]["library"]["table"]
    assert [(one["key"][0], depth[one["index"]]) for one in table] == list(
        zip([1, 2, 3, 9], wanted, strict=True)
    )


def test_a_new_branch_goes_before_the_fallback_and_unknown_nodes_are_refused(cli, tmp_path):
    new = runtime([{"depthU": 64}])
    new["library"]["rows"][0]["predicate"] = {"type": "AMDGPU"}
    paths = (
        save(tmp_path / "a.yaml", runtime([{}])),
        save(tmp_path / "b.yaml", new),
        tmp_path / "c.yaml",
    )
    cli("gemm", "merge", *paths)
    rows = load(paths[2])["library"]["rows"]
    assert [(row["predicate"]["type"], row["library"]["table"][0]["index"]) for row in rows] == [
        ("AMDGPU", 1),
        ("TruePred", 0),
    ]
    new["library"]["rows"][0]["library"] = {"type": "Prediction", "table": [0]}
    save(paths[1], new)
    assert "cannot merge nodes of type 'Prediction'" in cli("gemm", "merge", *paths).err
