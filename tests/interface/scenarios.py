"""For each command, runs that between them fill every key of its JSON.

A scenario yields documents. Its name is the command, then after a dot what sets it apart.
"""

import gzip
import json
import os
from itertools import chain

from fold.mlir_tools import GEMMA
from fold.onnx_tools import gemma
from gemm import builders as tensile
from interface import inputs
from ranks.jobs import data_parallel
from reproduce.recorded import Recorded, T
from shapes.builders import bench_record, graph, save, shape
from support.gguf_models import write_model
from support.model_traces import layered_model
from support.needs import ROOT, library, program
from support.pages import unexplained_run
from support.traces import TraceBuilder

SCENARIOS = {}
RECORDING = ROOT / "tests/samples/recording/v1.json"


def scenario(name):
    return lambda function: SCENARIOS.setdefault(name, function)


@scenario("report")
def report(run, folder):
    trace = inputs.training().save(folder)
    yield run("report", trace, "--scale", "gemm=0.5")
    yield run("report", inputs.host_bound(folder), "--scale", "gemm=0.1")
    yield run("report", inputs.without_steps(folder))
    libraries = "--library", "rocke-gfx950", "--library", "ck"
    yield run("report", inputs.attention_and_tiles(folder), *libraries)
    decode, capture, config = inputs.serving(folder)
    yield run("report", decode)
    yield run("report", decode, "--capture", capture)
    yield run("report", decode, "--capture", capture, "--model-config", config)
    for arguments in inputs.configured(folder):
        yield run("report", *arguments)
    yield run("report", inputs.llama_cpp(folder))
    yield run("report", RECORDING)
    yield run("report", unexplained_run("held_up").save(folder, "unexplained.json"))
    yield run("report", layered_model(leak=8).save(folder), "--tokens", 64, "--samples", 2)
    yield run("report", data_parallel(ranks=2).save(folder / "job") / "rank1.json")


@scenario("report.job")
def report_of_a_job(run, folder):
    yield run("report", inputs.late_job(folder), "--workers", 1)
    yield run("report", inputs.warming_job(folder), "--workers", 1)
    unnumbered = data_parallel(ranks=2, facts=False).save(folder / "old", stated=False)
    yield run("report", unnumbered, "--workers", 1)


@scenario("predict")
def predict(run, folder):
    t = inputs.training()
    with t.step():
        t.kernel("aten::mm", [4096, 4096], [4096, 4099], dur=900)
    yield run("predict", t.save(folder), "--on", "H200,MI300X,T4", "--precision", "fp8")
    yield run("predict", t.save(folder), "--host-factor", 0.5, "--precision", "tf32")
    t.hold(gib=30)
    yield run("predict", t.save(folder), "--on", "B200,T4")
    yield run("predict", *next(inputs.configured(folder)), "--on", "B200")


@scenario("reproduce")
def reproduce(run, folder):
    t = inputs.training()
    with t.step():
        t.kernel("aten::mm", [64, 32], [32, 16], dur=900)
        t.kernel("engine::rotate", [64, 32], dur=9)
    yield run("reproduce", t.save(folder), "--out", folder / "ops.py")
    yield run("reproduce", t.save(folder), "--format", "tunableop", "--out", folder / "gemms.csv")


@scenario("gemm-show.trace")
def gemms_of_a_trace(run, folder):
    t = Recorded().run("aten::mv", T([8, 8]), T([8]))
    for rows in (8, 16):
        t.run("aten::mm", T([rows, 8]), T([8, 1], [1, 8]))
    problem = {"DataType": 7, "ComputeDataType": 0, "TransposeB": False}
    logic = tensile.logic([tensile.solution()]) | {"ProblemType": problem}
    yield run("gemm", "show", tensile.save(folder / "logic.yaml", logic), "--trace", t.save(folder))


@scenario("demo")
def demo(run, folder):
    yield run("demo")


@scenario("diff")
def diff(run, folder):
    before, after = inputs.changed_pair(folder)
    yield run("diff", before, after, "--fail-above", 1000)
    yield run("diff", before, inputs.without_steps(folder))
    other = TraceBuilder()
    other.kernel("aten::neg", [8], dur=5, name="neg")
    yield run("diff", before, other.save(folder, "other.json"))
    sides = layered_model().save(folder, "a.json"), layered_model(mlp_us=9).save(folder, "b.json")
    yield run("diff", *sides)


@scenario("graph")
def execution_graph(run, folder):
    yield run("graph", inputs.llama_cpp(folder))
    yield run("graph", RECORDING)


@scenario("devices.list")
def devices(run, folder):
    yield run("devices")


@scenario("devices.one")
def device(run, folder):
    for one in run("devices")["devices"]:
        yield run("devices", one["name"])
    yield run("devices", ROOT / "tests/samples/device/v1.json")


@scenario("calibrate")
def calibrate(run, folder):
    document = run(
        "calibrate", "--cpu", "--threads", 1, "--seconds", 0.1, "-o", folder / "cpu.json"
    )
    assert document == json.loads((folder / "cpu.json").read_text())
    # Not every machine tells its cache size. The bundled devices pin that key.
    document.pop("last_cache_mib", None)
    yield document


SCRIPT = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
for _ in range(2):
    model(torch.ones(2, 4))[0].add_(1)
"""
# One library call compiles fastest.
COMPILED_SCRIPT = """
import torch
torch.compile(torch.mm)(torch.ones(4, 4), torch.ones(4, 4))
torch.compiler.reset()
"""


def record_script(run, folder, script=SCRIPT):
    library("torch")
    return run("record", "-o", folder / "run.json.gz", last=[save(folder / "train.py", script)])


def without_warnings(document):
    """Whether the recorder warns of its own time depends on the machine's load."""
    document["warnings"].clear()
    return document


@scenario("record.torch")
def record_torch(run, folder):
    yield without_warnings(record_script(run, folder))


@scenario("record.file")
def recording_file(run, folder):
    program("g++", "clang++")
    for script in (SCRIPT, COMPILED_SCRIPT):
        record_script(run, folder, script)
        trace = json.loads(gzip.decompress((folder / "run.json.gz").read_bytes()))
        # The other keys of the file are PyTorch's.
        yield without_warnings(trace["rooflight"])


@scenario("record.llama-cpp")
def record_llama_cpp(run, folder):
    if not os.environ.get("ROOFLIGHT_LLAMA_LIB"):
        program("llama-cli")
    write_model(folder / "tiny.gguf")
    options = "--threads", 1, "--gpu-layers", 0, "--prompt-tokens", 2, "--steps", 1
    yield run("record", "--gguf", folder / "tiny.gguf", "-o", folder / "run.json", *options)


KEPT = """\
func.func @kept(%ctx: !hip.context, %s: tensor<i64>) -> (i64, i64) {
  %x = tensor.extract %s[] : tensor<i64>
  %n = hip.readback_scalar(%ctx, %s : tensor<i64>) -> i64
  return %x, %n : i64, i64
}
"""
TOO_EARLY = """\
// -----// IR Dump After Canonicalizer (canonicalize) //----- //
func.func @early(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = "onnx.Relu"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
"""


@scenario("fold.mlir")
def fold_mlir(run, folder):
    yield run("fold", save(folder / "model.mlir", GEMMA + KEPT), "--diff")
    yield run("fold", save(folder / "dump.mlir", TOO_EARLY))


@scenario("fold.onnx")
def fold_onnx(run, folder):
    library("onnxruntime")
    rest = "out = ConstantOfShape(v) width = Slice(v, one, two) wide = ConstantOfShape(width)"
    model = gemma(
        "float[?,?,?] out, float[?] wide", "two = Constant<value = int64[1] {2}>() " + rest
    )
    path = save(folder / "model.onnx", model.SerializeToString())
    yield run("fold", path, "--diff", "--verify")
    yield run("fold", path)


def named(name, **sizes):
    usage = {"version": 1, "calls": 2, "gpu_us": 10.5}
    return shape(**sizes, _provenance={"graph": name, "path": f"{name}.json"}, _usage=usage)


def corpus(folder):
    """Shapes that are served, refused, declined and out of contract, with and without times."""
    shapes = [
        named("served"),
        named("half", d=64, dtype="fp16"),
        named("wide", d=256),
        named("sinks", use_sinks=True),
        shape(lengths=(256, 320), mask=0),
        shape(heads=(32, 8), lengths=(512, 288), d=64, mask=0),
        shape(lengths=(7, 512)),
        shape(d=192),
        shape(d=1001),
        shape(mask=3, sliding_window=128),
    ]
    return "--shapes", save(folder / "corpus.json", shapes)


TABLE = """\
shape_idx,arch,model,batch,heads_q,heads_kv,seq_q,seq_kv,head_dim,mask,window_size,dtype
0,gfx942,llama,1,32,8,4096,4096,128,causal,,bf16
1,gfx942,old,1,8,8,128,128,64,none,,fp32
"""


def mine(run, folder):
    """Most sources hold a shape, and something to exclude."""
    save(folder / "graphs/good.json", graph())
    save(folder / "graphs/causal.json", graph(causal_mask=True))
    save(folder / "graphs/float.json", graph(dtype="float"))
    save(folder / "graphs/broken.json", "{")
    save(folder / "bench/a.jsonl", json.dumps(bench_record()) + "\n{")
    sources = {
        "--graphs": folder / "graphs",
        "--rocke-bench": folder / "bench",
        "--published": save(folder / "published.csv", TABLE),
        "--shape-dir": save(folder / "tables/a.csv", TABLE).parent,
        "--shapes": save(folder / "earlier.json", [shape(3)]),
        "--trace": inputs.attention_and_tiles(folder),
    }
    outputs = "--emit-shapes", folder / "out.jsonl", "--out-query-csv", folder / "out.csv"
    return run("shapes", "mine", *chain(*sources.items()), "--out", folder / "out.json", *outputs)


@scenario("shapes-mine")
def shapes_mine(run, folder):
    yield mine(run, folder)


@scenario("shapes-mine.out")
def shapes_file(run, folder):
    mine(run, folder)
    yield from json.loads((folder / "out.json").read_text())


@scenario("shapes-mine.excluded")
def excluded_file(run, folder):
    mine(run, folder)
    yield from json.loads((folder / "out.excluded.json").read_text())


@scenario("shapes-mine.bench")
def bench_file(run, folder):
    mine(run, folder)
    yield from map(json.loads, (folder / "out.jsonl").read_text().splitlines())


@scenario("shapes-check")
def shapes_check(run, folder):
    check = "shapes", "check", *corpus(folder), "--profile"
    yield run(*check, "rocke-gfx950", "--knobs", '{"block_m": [128, 256], "block_n": [32, 256]}')
    yield run(*check, "pytorch-efficient")
    yield run(*check, "all")


@scenario("shapes-libraries")
def shapes_libraries(run, folder):
    yield run("shapes", "libraries")
    yield run("shapes", "libraries", "ck")


@scenario("shapes-reconcile")
def shapes_reconcile(run, folder):
    text = "extends: rocke-gfx950\nrules: [{id: dtype, require: dtype == 'bf16'}]"
    narrower = save(folder / "narrower.yaml", text)
    reconcile = "shapes", "reconcile", *corpus(folder), "--allow-unreconciled", "--profile"
    yield run(*reconcile, narrower, "--reference", "rocke-gfx950", "--boundaries")
    yield run(*reconcile, "rocke-gfx950", "--reference", narrower)
    yield run(*reconcile, "rocke-gfx950", "--reference", "rocke-gfx942")


@scenario("shapes-sweep")
def shapes_sweep(run, folder):
    sweep = "shapes", "sweep", *corpus(folder), "--profile", "rocke-gfx950"
    yield run(*sweep, "--plan")
    yield run(*sweep, "--isolate", "--out-dir", folder / "arms")
    yield run(*sweep, "--pairwise", "block_m,block_n")


@scenario("shapes-surface")
def shapes_surface(run, folder):
    surface = {
        "name": "grid",
        "python_source": "gone.py:grid",
        "cpp_mirror": "Gone.cpp:grid",
        "kmd_fields": ["batch"],
        "guard": "none",
        "test": "none",
    }
    profile = {"provider_root": ".", "kmd_fields": [{"name": "batch"}], "launch_surface": [surface]}
    path = save(folder / "profile.json", profile)
    yield run("shapes", "surface", path, "--root", folder, "--check", status=1)
    yield run("shapes", "surface", path, "--root", folder, "--report")


def tensile_files(folder, depth=32):
    solutions = [tensile.solution(DepthU=depth, **keys) for keys in tensile.LEGACY.values()]
    fork = [{"StreamK": [0, 3]}, {"DepthU": [depth]}]
    kinds = {
        "logic": tensile.logic(solutions),
        "list": tensile.as_list(tensile.logic(solutions)),
        "config": tensile.config(fork),
        "runtime": tensile.runtime([{"streamK": 3, "depthU": depth}]),
        "solution": solutions[2] | {"ProblemType": tensile.PROBLEM},
    }
    return {kind: tensile.save(folder / f"{kind}.yaml", data) for kind, data in kinds.items()}


@scenario("gemm-show")
def gemm_show(run, folder):
    for path in tensile_files(folder).values():
        yield run("gemm", "show", path)
    (folder / "other.yaml").write_text("name: value")
    yield run("gemm", "show", folder)


@scenario("gemm-normalize")
def gemm_normalize(run, folder):
    for kind, path in tensile_files(folder).items():
        yield run("gemm", "normalize", path, "-o", folder / f"new-{kind}.yaml")


@scenario("gemm-set")
def gemm_set(run, folder):
    files, change = tensile_files(folder), ("gemm", "set", "-o", folder / "new.yaml", "--set")
    yield run(*change, "WorkAssignment=Hybrid", "--where", "StreamK=4", files["logic"])
    yield run(*change, "WorkAssignment=StaticGrid,Hybrid", files["config"])
    both = "TileProcessingStrategy=DataParallel,StreamK", "--set", "WorkAssignment=Hybrid"
    yield run(*change, *both, files["config"])


@scenario("gemm-merge")
def gemm_merge(run, folder):
    base, tuned = tensile_files(folder / "base"), tensile_files(folder / "tuned", depth=64)
    for kind in ("logic", "config", "runtime"):
        yield run("gemm", "merge", base[kind], tuned[kind], folder / f"{kind}.yaml")
    for path in (base["solution"], tuned["solution"], base["list"], tuned["config"]):
        path.unlink()
    yield run("gemm", "merge", folder / "base", folder / "tuned", folder / "merged")


@scenario("gemm-plan")
def gemm_plan(run, folder):
    plan = "gemm", "plan", 5120, 5120, 4096, "--device"
    yield run(*plan, "MI300X", "--tile", "256x256x64")
    yield run(*plan, "MI300A", "--tile", "256x256x64", "--workspace", 0)
    yield run(*plan, "MI300X", "--kernel", inputs.TILED)
    logic = tensile.logic([tensile.solution(StreamK=3)], kind="FreeSize")
    yield run(*plan, "MI300X", "--library", tensile.save(folder / "logic.yaml", logic))


SMALL_KERNEL = "gemm", "kernel", 32, 32, 16, "--device", "MI300X", "--tile", "32x32x16"


@scenario("gemm-kernel")
def gemm_kernel(run, folder):
    yield run(*SMALL_KERNEL)
    yield run(*SMALL_KERNEL, "--policy", "StreamK", "--tile", "48x32x16", "-o", folder / "gemm.py")


@scenario("gemm-kernel.checks")
def gemm_kernel_checks(run, folder):
    library("triton")
    checked = *SMALL_KERNEL, "--policy", "None", "--verify", "--target", "gfx942"
    yield run(*checked)
    yield run(*checked, "--bench", "--time-limit", 0.001, status=1)
