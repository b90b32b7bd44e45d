"""Against jax.profiler.ProfileData's counts, XLA's own cost analysis, and arithmetic."""

import gzip
import shutil
from functools import cache

import pytest
from support.needs import library, shared_path

import rooflight
from rooflight.readers import read_trace


@pytest.fixture(autouse=True)
def protobuf():
    library("google.protobuf")


def path_of(name):
    return shared_path(f"data/xplane/{name}.xplane.pb.gz")


@cache
def report(name, device=None):
    return rooflight.analyze(path_of(name), device=device).to_dict()


def row(document, name, shape=""):
    return next(op for op in document["ops"] if op["name"] == name and shape in op["shape"])


@pytest.mark.parametrize(
    ("name", "events", "time_ns", "joined"),
    [("mi300x-conv", 235, 28_137_077, 198), ("gfx950-fused-attention", 150, 12_133_585, 150)],
)
def test_the_gpu_events_and_their_time(name, events, time_ns, joined):
    launches, totals = read_trace(path_of(name)).launches, report(name)["totals"]
    assert (launches.height, launches["dur_ns"].sum()) == (events, time_ns)
    assert launches["op"].count() == joined
    assert (totals["launches"], totals["launch_us"]) == (events, time_ns / 1000)
    assert totals["costed_share"] >= 0.95


def test_the_cpu_step_has_the_flops_of_its_model_and_of_xla():
    document = report("cpu-train")
    tokens, width, hidden, heads, length, head = 512, 256, 1024, 4 * 4, 128, 64
    projection = 2 * 2 * tokens * width * width  # forward, and the weight's gradient
    attention = 6 * 2 * heads * length * length * head
    output = 3 * 2 * tokens * width * hidden
    assert document["totals"]["launches"] == 87
    assert document["totals"]["step_flops"] == projection + attention + output
    steps = document["totals"]["steps"]
    for key, by_xla in (("flops", 1_166_411_776), ("bytes", 64_831_516)):
        assert sum(op[key] for op in document["ops"]) / steps == pytest.approx(by_xla, rel=0.005)


def test_a_library_convolution_on_eight_gpus():
    document = report("mi300x-conv")
    conv, positions, window = row(document, "xla::convolution"), 34 * 31 * 53, 16 * 1 * 2 * 2
    assert document["device"]["name"] == "MI300X"
    assert (conv["calls"], document["totals"]["steps"]) == (8 * 5, 5)
    assert conv["flops"] == 40 * 2 * positions * 5120 * window
    # The input is on one GPU, and is resharded in every call.
    assert "jax.device_put" in document["findings"][0]["action"]
    # Without the 7 MB of workspace.
    assert conv["bytes"] == 40 * 2 * (16 * 32 * 60 * 104 + 5120 * window + 5120 * positions)


def test_transformer_engines_attention_and_products_by_triton_and_hipblaslt():
    document = report("gfx950-fused-attention", "MI355X")
    pairs = 2 * 16 * 2048 * 2049 // 2  # causal
    assert row(document, "xla::attention")["flops"] == 10 * 2 * pairs * 2 * 128
    assert row(document, "xla::attention_backward")["flops"] == 10 * 2 * pairs * 5 * 128
    products = [op for op in document["ops"] if op["name"] == "xla::dot"]
    assert {op["flops"] / op["calls"] for op in products} == {2 * 4096 * 2048 * 6144}
    assert sum(op["calls"] for op in products) == 5 * 6
    assert max(op["efficiency"] for op in document["ops"]) < 1.05
    assert {stage["name"] for stage in document["stages"] if stage["gpu_us"]} == {
        "forward",
        "backward",
    }


def test_the_host_is_seen_to_wait_so_that_a_faster_kernel_shortens_the_step():
    found = rooflight.analyze(path_of("gfx950-fused-attention"), device="MI355X")
    document, faster = found.to_dict(), found.what_if(scale={"attention_backward": 0.5})
    each = (
        row(document, "xla::attention_backward")["typical_us"] / document["totals"]["typical_steps"]
    )
    assert faster.saving_us == pytest.approx(each / 2, rel=0.05)


def test_the_graph_has_the_edges_of_the_hlo(cli):
    document = cli("graph", path_of("gfx950-fused-attention"), "--json", "-").json
    nodes, edges = (document["views"][0][key] for key in ("nodes", "edges"))
    named = {(nodes[edge["from"]]["name"], nodes[edge["to"]]["name"]) for edge in edges}
    # Through get-tuple-element and bitcast, which launch nothing.
    assert ("te_fused_attn_forward_ffi.10", "gemm_fusion_dot") in named
    assert ("te_fused_attn_backward_ffi.12", "custom-call.1") in named
    assert document["totals"]["unresolved_operands"] == 0


def test_the_profilers_folder_and_the_trace_for_viewers(tmp_path, cli):
    runs = [tmp_path / "plugins" / "profile" / date for date in ("2026_01_01", "2026_01_02")]
    for run, name in zip(runs, ("mi300x-conv", "cpu-train"), strict=True):
        run.mkdir(parents=True)
        (run / "node.xplane.pb").write_bytes(gzip.decompress(path_of(name).read_bytes()))
    viewers = runs[1] / "node.trace.json.gz"
    shutil.copy(shared_path("data/xplane/cpu-train.trace.json.gz"), viewers)
    for folder in (tmp_path, runs[1].parent, runs[1]):
        outcome = cli("report", folder, "--json", "-")
        assert outcome.json["totals"]["launches"] == 87
        assert ("2 runs" in outcome.err) == (folder != runs[1])
    refused = cli("report", viewers)
    assert refused.status == 2
    assert "node.xplane.pb" in refused.err
