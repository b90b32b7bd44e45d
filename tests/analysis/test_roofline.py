import json
import subprocess
import sys

import pytest
from support.traces import MI300X, TraceBuilder

import rooflight
from rooflight.analysis.ops.roofline import classify

MIB = 2**20


@pytest.mark.parametrize(
    ("compute_us", "size", "latency_us", "floor_us", "bound"),
    [
        (0.01, 1024, 0.3, 0.3, "LATENCY_BOUND"),
        (1.0, 16 * MIB, 0.3, 16 * MIB / 5.3e6, "MEMORY_BOUND"),
        (100, 1024, 0.3, 100, "COMPUTE_BOUND"),
        (0.01, 1024, None, 0.01, "COMPUTE_BOUND"),
    ],
)
def test_the_three_way_rule_at_5300_gbps(compute_us, size, latency_us, floor_us, bound):
    assert classify(compute_us, size / 5.3e6, latency_us) == (pytest.approx(floor_us), bound)


def only_row(builder, folder, **options):
    return rooflight.analyze(builder.save(folder), **options).ops.row(0, named=True)


@pytest.mark.parametrize(
    ("kernel", "tflops"),
    [
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn", 494.5),
        ("cutlass_80_tensorop_s1688gemm_128x128", 494.5),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn", 67),
    ],
)
def test_the_kernel_name_chooses_between_tf32_and_fp32(tmp_path, kernel, tflops):
    t = TraceBuilder()
    t.kernel("aten::mm", [4096, 4096], [4096, 4096], dur=4000, name=kernel, dtype="float")
    row = only_row(t, tmp_path)
    assert row["floor_us"] == pytest.approx(2 * 4096**3 / tflops / 1e6, rel=2e-3)
    assert row["efficiency"] == pytest.approx(row["floor_us"] / 4000, rel=1e-4)


@pytest.mark.parametrize(("elements", "fits"), [(8 * MIB, True), (800 * MIB, False)])
def test_a_row_above_its_roof_is_flagged_and_never_clamped(tmp_path, elements, fits):
    t = TraceBuilder()
    t.kernel("aten::neg", [elements], dur=round(2 * 2 * elements / 3.35e6 / 2, 3))
    row = only_row(t, tmp_path)
    assert row["efficiency"] == pytest.approx(2, rel=1e-3)
    assert ("last-level cache" in row["flag"]) is fits


@pytest.mark.parametrize(
    ("op", "shapes", "dur", "cause"),
    [
        # 400 MiB take 125 us, and twice the 50 MiB of the cache are a quarter of them.
        ("aten::neg", [[100 * MIB]], 100, "enough of the data can stay"),
        ("aten::neg", [[100 * MIB]], 80, "counts too much"),
        # Its 24 MiB fit the cache, but its arithmetic alone takes 17 us.
        ("aten::mm", [[2048, 2048]] * 2, 10, "counts too much"),
        ("aten::neg", [[8]], 0.01, "rounded down"),
    ],
)
def test_the_cache_is_blamed_only_for_what_it_can_explain(tmp_path, op, shapes, dur, cause):
    t = TraceBuilder()
    t.kernel(op, *shapes, dur=dur)
    assert cause in only_row(t, tmp_path)["flag"]


def test_without_a_device_there_are_still_times_flops_and_bytes(tmp_path):
    t = TraceBuilder(device=None)
    t.kernel("aten::mm", [8, 16], [16, 32], dur=5)
    report = rooflight.analyze(t.save(tmp_path))
    assert report.ops.select("gpu_us", "flops", "bytes", "floor_us", "bound").rows() == [
        (5, 2 * 8 * 16 * 32, 2 * (8 * 16 + 16 * 32 + 8 * 32), None, None)
    ]
    assert report.to_dict()["device"]["name"] is None
    assert "--device" in report.warnings[0]


def test_a_device_that_contradicts_the_trace_is_used_with_a_warning(cli, tmp_path):
    t = TraceBuilder()
    t.launch(5)
    outcome = cli("report", t.save(tmp_path), "--device", "MI300X", "--json", "-")
    assert outcome.json["device"]["name"] == "MI300X"
    assert "H100" in outcome.json["warnings"][0]


@pytest.mark.parametrize("latency", [{}, {"mem_latency_us": 0.3}])
def test_an_arch_file_without_a_latency_keeps_the_two_way_rule_and_warns_once(tmp_path, latency):
    t = TraceBuilder(MI300X)
    t.kernel("aten::neg", [256], dur=2)
    arch = {"name": "MI300X", "mem_bw_gbps": 5300, "max_achievable_tflops": {"vector_bf16": 163}}
    (tmp_path / "arch.json").write_text(json.dumps(arch | latency))
    command = [
        "report",
        t.save(tmp_path),
        "--gpu_arch_json_path",
        tmp_path / "arch.json",
        "--json",
        "-",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "rooflight", *command], capture_output=True, text=True, check=True
    )
    assert json.loads(done.stdout)["ops"][0]["bound"] == (
        "LATENCY_BOUND" if latency else "MEMORY_BOUND"
    )
    assert sum("mem_latency_us" in line for line in done.stderr.splitlines()) == (
        0 if latency else 1
    )


def test_an_op_is_costed_once_however_many_kernels_it_runs(tmp_path):
    t = TraceBuilder()
    for _ in range(3):
        with t.op("aten::mm", [8, 16], [16, 32]):
            t.launch(5, "split_k")
            t.launch(2, "reduce")
    row = only_row(t, tmp_path)
    assert (row["calls"], row["launches"], row["gpu_us"], row["flops"]) == (
        3,
        6,
        21,
        3 * 2 * 8 * 16 * 32,
    )


def test_a_user_can_register_a_model_that_covers_the_ops_inside(tmp_path):
    @rooflight.cost_model("mine::rope_for_test", family="elementwise")
    def rope(call):
        x = call.args[0]
        return rooflight.Cost(flops=3 * x.numel, bytes=2 * x.nbytes, precision=x.dtype.name)

    t = TraceBuilder()
    with t.op("mine::rope_for_test", [1000, 1000]):
        t.kernel("aten::neg", [1000, 500], dur=4)
        t.launch(6)
    row = only_row(t, tmp_path)
    assert (row["name"], row["gpu_us"], row["flops"], row["bytes"]) == (
        "mine::rope_for_test",
        10,
        3e6,
        4e6,
    )
