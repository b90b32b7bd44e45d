"""Findings on JAX profiles, and that nothing printed for one speaks of PyTorch."""

import re

import pytest
from support.needs import library, shared_path
from support.xplane import PYTHON, Profile, Program, attention_training, gemm_config, message

import rooflight
from rooflight.analysis.timeline.framework import Framework
from rooflight.findings.advice import Need, advise

OF_PYTORCH = re.compile(
    r"(?i)torch|aten::|autograd|autocast|inductor|DataLoader|DistributedDataParallel|FSDP|NVTX"
    r"|record_shapes|with_stack|profile_memory|pin_memory|non_blocking|empty_cache|--capture"
    r"|ProfilerActivity|rooflight record|(fused|foreach|async_op)=True|sdpa|(cuda|hip)(Mem|Stream)"
    r"\w*(Async|Capture|Threshold)\b(?<!MemsetAsync)(?<!DAsync)|execution-trace|comm_hook"
)
# Their evidence is PyTorch's own ops, frames or kernels, or their rules leave JAX alone.
NEVER_FOR_JAX = {
    *("USE_WORKERS", "FASTER_WORKERS", "FASTER_OPTIMIZER", "LIGHTER_DDP", "DROP_SHAPE_READBACK"),
    *("PLAIN_OPERANDS", "SWITCH_ATTENTION", "ATTENTION_FELL_BACK", "SMALLER_BUCKETS"),
    *("LARGER_BUCKETS", "PREFETCH_SHARDS", "SMALLER_SHARDS", "COMPRESS_FSDP_GRADIENTS"),
    *("FUSE_OPTIMIZER", "FUSE_ADAGRAD", "FOREACH_OPTIMIZER", "COMPILE_OPTIMIZER"),
    *("COMPRESS_DDP_GRADIENTS",),
}


@pytest.fixture(autouse=True)
def protobuf():
    library("google.protobuf")


@pytest.mark.parametrize("api", ["cuda", "hip"])
def test_no_action_for_jax_is_pytorchs(api):
    facts = dict.fromkeys(
        ("profiler", "call", "waits", "size", "kind", "padded", "share", "layout", "settings"), "x"
    )
    for need in Need:
        if need.name not in NEVER_FOR_JAX:
            assert not OF_PYTORCH.search(advise(need, Framework.JAX, api=api, **facts)), need


def repeated(step):
    profile = Profile()
    for _ in profile.steps(4):
        step(profile)
    return profile


def unfused(dtype="bf16", precision="DEFAULT"):
    program, kernels = attention_training(dtype, precision)
    return repeated(lambda profile: (profile.run(program, kernels), profile.wait()))


def one_op(name, opcode, array):
    program = Program(name)
    program.entry.fusion(name, opcode, array, {program.entry.parameter(array): array})
    return program


def op_by_op(array="f32 16000000", time=50):
    programs = [one_op(name, name, array) for name in ("negate", "tanh", "exponential")]
    return repeated(lambda p: [p.run(one, [(one.name, time)]) for one in programs * 4])


def reading_back():
    program = one_op("step", "tanh", "f32 64000000")

    def step(profile):
        profile.python("$train.py:12 load_batch", 150)
        profile.run(program, [("step", 200)])
        profile.read_back()

    return repeated(step)


def recompiling():
    program = one_op("step", "tanh", "f32 64000000")

    def step(profile):
        profile.python("$pjit.py:250 cache_miss", 50_000)
        profile.run(program, [("step", 200)])

    return repeated(step)


def dispatching(place=None, calls=1):
    program = one_op("step", "tanh", "f32 64000000")

    def step(profile):
        for _ in range(calls):
            began = profile.now
            profile.now += 1
            profile.python(place or "ParseArguments", 2000)
            profile.run(program, [("step", 200)])
            profile.host.event(PYTHON, "PjitFunction(step)", began, profile.now - began - 1)
        profile.wait()

    return repeated(step)


def slow_product():
    program, square = Program(), "bf16 4096 4096"
    a = program.entry.parameter(square)
    program.entry.cublas("product", square, a, a, gemm_config(1, 0))
    return repeated(lambda profile: profile.run(program, [("product", 2700)]))


def exact_products():
    program, square = Program(), "f32 4096 4096"
    a = program.entry.parameter(square)
    program.entry.cublas("product", square, a, a, gemm_config(1, 0, precision="HIGHEST"))
    return repeated(lambda profile: profile.run(program, [("product", 2700)]))


def recomputing():
    program, array = Program(), "f32 64000000"
    main = program.entry
    x = main.parameter(array)
    scopes = {
        "forward": "jvp(M)",
        "again": "transpose(jvp(M))/checkpoint/rematted_computation",
        "backward": "transpose(jvp(M))",
    }
    for name, scope in scopes.items():
        x = main.fusion(name, "tanh", array, {x: array}, f"jit(step)/{scope}/tanh")
    return repeated(lambda profile: profile.run(program, [(name, 180) for name in scopes]))


def communicating():
    program, array = Program(), "f32 64000000"
    main = program.entry
    x = main.fusion("before", "tanh", array, {main.parameter(array): array})
    groups = [(92, message((1, 1), (2, 8)))]
    x = main.add(
        "all-reduce-done", array, main.add("all-reduce-start", array, x, name="sum", more=groups)
    )
    main.fusion("after", "tanh", array, {x: array})
    kernels = [("before", 180), ("sum", 1500, "ncclDevKernel_AllReduce_Sum_f32", 8), ("after", 180)]
    return repeated(lambda profile: profile.run(program, kernels))


def without_hlo():
    profile = unfused()
    profile.programs.clear()
    return profile


@pytest.mark.parametrize(
    ("profile", "rule", "words"),
    [
        (unfused, "unfused-attention", 'implementation="cudnn"'),
        (op_by_op, "fusable-chain", "jax.jit"),
        (lambda: op_by_op("f32 1000", 2), "launch-bound", "jax.jit"),
        (reading_back, "blocking-readback", "jax.device_get"),
        (recompiling, "host-work", "JAX_EXPLAIN_CACHE_MISSES"),
        (dispatching, "host-work", "one jitted call already"),
        (lambda: dispatching(calls=3), "host-work", "under one jax.jit"),
        (lambda: dispatching("shard_args"), "host-work", "jax.device_put"),
        (slow_product, "below-roof", "--xla_gpu_enable_triton_gemm"),
        (exact_products, "precision", 'precision="highest"'),
        (recomputing, "recompute", "jax.checkpoint"),
        (communicating, "exposed-communication", "another sharding"),
    ],
)
def test_each_fault_gets_jaxs_fix(tmp_path, profile, rule, words):
    document = rooflight.analyze(profile().save(tmp_path)).to_dict()
    (found,) = [finding for finding in document["findings"] if finding["rule"] == rule]
    assert words in " ".join([found["action"], *found["details"]])
    assert not OF_PYTORCH.search(str(document))
    assert found["reproduce"] is None
    replay = document["replay"]
    assert replay["predicted_us"] == pytest.approx(replay["measured_us"], rel=0.02)


def test_unfused_attention_takes_in_both_passes_and_nothing_else(tmp_path):
    found = rooflight.analyze(unfused().save(tmp_path)).to_dict()["findings"][0]
    assert (found["rule"], found["count_per_step"]) == ("unfused-attention", 2)
    assert "They take 4 ms" in found["evidence"]


def test_what_xla_has_fused_is_not_offered_for_fusing(tmp_path):
    findings = rooflight.analyze(recomputing().save(tmp_path)).to_dict()["findings"]
    assert [finding["rule"] for finding in findings] == ["recompute"]


@pytest.mark.parametrize("name", ["cpu-train", "unfused", "without_hlo"])
def test_no_command_gives_a_hint_of_pytorchs(tmp_path, cli, name):
    made = {"unfused": unfused, "without_hlo": without_hlo}.get(name)
    path = made().save(tmp_path) if made else shared_path(f"data/xplane/{name}.xplane.pb.gz")
    page = tmp_path / "page.html"
    # The page is slow to build, and says nothing else for a CPU.
    outputs = ("--html", page) if made else ()
    commands = [
        ("report", path, *outputs, "--json", tmp_path / "report.json"),
        *(("report", path, "--by", table) for table in ("module", "memory")),
        ("reproduce", path, "--out", tmp_path / "ops.py"),
        ("graph", path),
        ("diff", path, path),
        ("predict", path, "--on", "B200", "--precision", "fp8"),
    ]
    refused = []
    for command in commands:
        outcome = cli(*command)
        assert not OF_PYTORCH.findall(outcome.out + outcome.err), command
        refused += command[:1] if outcome.status else ()
    also = {"cpu-train": ["predict"], "without_hlo": ["graph"]}.get(name, [])
    assert refused == ["reproduce", *also]
    assert not OF_PYTORCH.findall((tmp_path / "report.json").read_text())
    if made:
        # Plotly and the packed data are base64, in which any word may turn up.
        assert not OF_PYTORCH.findall(re.sub(r"[\w+/=]{200,}", "", page.read_text()))


def test_recompiling_is_named_in_the_verdict(tmp_path):
    verdict = rooflight.analyze(recompiling().save(tmp_path)).to_dict()["verdict"]
    assert "while JAX compiles. Compiling only once would save" in verdict
