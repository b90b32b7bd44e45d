"""Constructed traces that between them fill every part of a report."""

import json

from ranks.jobs import data_parallel
from support import engines, ggml_files
from support.traces import LATENCY, MI300X, TraceBuilder

FLASH = "aten::_scaled_dot_product_flash_attention"
TILED = "Cijk_Alik_Bljk_BBS_BH_MT256x128x64_MI16x16x1_SN_SK0_WG32_8_1"


def training(rows=4096, kernel="gemm", last="my::op", bias=()):
    t = TraceBuilder()
    for _ in range(2):
        with t.step(), t.frame("train.py(10): step"):
            with t.frame("data.py(7): decode"):
                t.host(5000)
            t.kernel("aten::mm", [rows, 4096], [4096, 4096], dur=rows // 10, name=kernel)
            t.kernel("aten::addmm" if bias else "aten::mm", *bias, [64, 32], [32, 16], dur=9)
            for _ in range(3):
                t.kernel("aten::add", [8], [8], 1, dur=2, name="add")
            t.kernel("aten::relu", [4096, 4096], dur=1, name="faster_than_the_roof")
            t.read_back()
            t.kernel(last, [64], dur=50, name=last)
            t.launch(5)
            t.sync()
    return t


def changed_pair(folder):
    """From one to the other, ops change their name, shape and kernel, and one replaces another."""
    before = training()
    after = training(rows=8192, kernel="other_gemm", last="my::new_op", bias=[[16]])
    return before.save(folder, "before.json"), after.save(folder, "after.json")


def without_steps(folder):
    """Its device is unknown too, so most figures are null."""
    t = TraceBuilder(device=None)
    t.kernel("aten::mm", [64, 64], [64, 64], dur=500)
    t.kernel("aten::relu", [64], dur=5)
    t.sync()
    return t.save(folder, "stepless.json")


def attention_and_tiles(folder):
    t = TraceBuilder(MI300X)
    with t.step():
        for d, has_strides in ((128, True), (256, True), (64, False)):
            dims, first = [1, 8, 512, d], len(t.events)
            t.kernel(FLASH, dims, dims, dims, 0.0, True, False, None, dur=300)
            if has_strides:
                strides = [512 * 8 * d, d, 8 * d, 1]
                t.events[first]["args"]["Input Strides"] = [strides] * 3 + [[]] * 4
        t.kernel(FLASH, dims, dims, dims, 0.0, True, False, None, dur=300, dtype="float")
        t.kernel(FLASH, dur=7)
        for grid in (400, 399, None):
            with t.op("aten::mm", [5120, 4096], [4096, 2560]):
                t.launch(
                    1000, TILED, **({"grid": [grid, 1, 1], "block": [256, 1, 1]} if grid else {})
                )
        t.sync()
    return t.save(folder, "attention.json")


def configured(folder):
    """A replayed decode step with its config: with and without lengths, and of another model."""
    kernels = engines.model([engines.attention_block() + engines.experts()] * 2)
    plain = "step[DECODE bs=8]"
    for annotation, layers in ((engines.vllm_decode(), 2), (plain, 2), (plain, 3)):
        built = engines.replays((annotation, kernels))
        yield engines.save(folder, built, engines.QWEN3_30B | {"num_hidden_layers": layers})


def serving(folder):
    """A decode step that replays two graphs, a capture of one of them, and the model's config."""
    q = [8, 8, 64]
    graph = [
        ("vllm::unified_attention_with_output", (q, q, q, q), "paged_attention_kernel"),
        ("aten::mm", ([8, 512], [512, 256]), "gemm_kernel"),
        ("vllm::moe_forward", ([8, 512], [8, 32]), "fused_moe_kernel"),
    ]
    capture, t = TraceBuilder(MI300X), TraceBuilder(MI300X)
    capture.call("StreamBeginCapture")
    for op, arguments, kernel in graph:
        with capture.op(op, *arguments):
            capture.call("LaunchKernel", kernel=kernel)
    capture.call("StreamEndCapture")
    name = "execute_8_context_0(sq0sk0sqsq0sqsk0)_generation_8(sq8sk1000sqsq8sqsk1000)"
    with t.range("user_annotation", name):
        correlation = t.call("GraphLaunch")
        for _, _, kernel in graph:
            t.work(correlation, kernel, 100, t.now + LATENCY)
        t.graph(10, 10)
    config = {
        "hidden_size": 512,
        "num_hidden_layers": 2,
        "num_attention_heads": 8,
        "num_key_value_heads": 8,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "intermediate_size": 256,
        "sliding_window": 128,
        "layer_types": ["sliding_attention", "full_attention"],
        "quantization_config": {"quant_method": "fp8"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return (
        t.save(folder, "decode.json"),
        capture.save(folder, "capture.json"),
        folder / "config.json",
    )


def llama_cpp(folder):
    """A dense model's prefill and decode, ending in a fused span and a routed product."""
    r = ggml_files.transformer(ggml_files.Recording())
    x, ids = r.input("inp_x", 256), r.input("inp_ids", 2, type="i32")
    norm = r.node("RMS_NORM", "norm-2", [256], x)
    x = r.launch(norm, r.node("MUL", "ffn_norm-2", [256], norm, r.lasting("n.weight", "f32", 256)))
    experts = r.lasting("blk.2.ffn_up_exps.weight", "q4_0", 256, 64, 4)
    routing = {"experts_used": 2, "tokens_per_expert": [1, 0, 1, 0]}
    r.op("MUL_MAT_ID", "ffn_moe_up-2", [64, 2], experts, x, ids, **routing)
    return r.save(folder)


def warming_job(folder):
    """Rank 1 loads a module in its last step, which gives a finding without a gain."""
    job = data_parallel(ranks=2)
    with job.step():
        job.ranks[1].call("ModuleLoad", until=job.ranks[1].now + 60_000)
        job.compute(5000)
        job.collective()
    return job.save(folder / "warming")


def late_job(folder):
    """Rank 1 is late. The folder also holds a second copy of a rank, a broken file and a note."""
    job = data_parallel(ranks=3, late={1: 2000})
    for rank in job.ranks * 2:
        with rank.step():
            rank.host(20_000)
            rank.kernel("aten::mm", [64, 64], [64, 64], dur=500)
            rank.read_back()
    with job.step():
        job.collective("broadcast", elements=lambda rank: 100 + rank)
    job.ranks[0].event("kernel", "untimed", 0, -1, 0, 7, device=0, stream=7)
    run = job.save(folder / "job")
    (run / "rank2_again.json").write_text((run / "rank2.json").read_text())
    (run / "rank9.json").write_text('{"traceEvents": [')
    (run / "notes.txt").write_text("not a trace")
    return run


def host_bound(folder):
    """The host is nearly as slow as the GPU, so it holds back every fix to the kernels."""
    t, big = TraceBuilder(), [8192, 8192]
    for _ in range(3):
        with t.step():
            t.kernel("aten::mm", big, big, dur=9000)
            with t.frame("model.py(7): prepare"):
                t.host(8000)
            t.kernel("aten::relu", [1024], dur=3)
    return t.save(folder, "host-bound.json")
