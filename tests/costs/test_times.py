"""The kernel-time model: its arithmetic, borrowing, fitting, precisions and carrying."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.calls import cost
from support.needs import ROOT, shared_path

from rooflight.core.cost import Cost
from rooflight.core.device import Device
from rooflight.core.errors import RooflightError
from rooflight.core.kernel_constants import NAMES, Constants
from rooflight.core.ops import Attention, Gemm
from rooflight.core.tensor import BF16, FP4, FP8, FP32
from rooflight.costs.formulas import attention_cost, gemm_cost
from rooflight.costs.times import (
    Call,
    Caveat,
    Kinship,
    Workload,
    at_precision,
    carry,
    estimate,
    fit_constants,
)
from rooflight.costs.times.lending import bundled_lenders, stated_share
from rooflight.devices import bundled_devices, device_document, load_device

H100, H200, MI300X = map(load_device, ("H100", "H200", "MI300X"))
SAMPLE = ROOT / "tests/samples/device/v2.json"
CPU = Device(
    "cpu", 20, {"matrix_fp32": 0.1, "vector_fp32": 0.1}, vendor="cpu", peaks_are="measured"
)


def gemm(m, n, k, dtype=BF16, **more):
    return Call(gemm_cost(Gemm(m, n, k, dtype, dtype, dtype, **more)), "gemm")


def attention(queries, keys, **more):
    shape = Attention(4, 32, 8, queries, keys, 128, 128, BF16, **more)
    return Call(attention_cost(shape), "attention")


def moving(size, family="elementwise", link="memory", kernels=()):
    return Call(Cost(flops=0, bytes=size, link=link), family, kernels)


def us(call, device):
    return estimate(Workload([call]), device).ns[0] / 1000


def carried_us(call, measured_us, source, target, precision=None):
    return carry(Workload([call]), [1000 * measured_us], source, target, precision).ns[0] / 1000


def test_the_time_of_a_product_and_of_a_copy_spelled_out():
    device = load_device(SAMPLE)
    # 16 x 10 tiles of 128 x 256 fill 80 units twice, at half of 100 TFLOP/s.
    compute = 2 * (2 * 128 * 256 * (1024 + 64)) * 80 / 50e6
    memory = 2 * (2048 * 1024 + 1024 * 2560 + 2048 * 2560) / 800e3
    assert us(gemm(2048, 2560, 1024), device) == pytest.approx(3 + np.hypot(compute, memory))
    assert us(moving(90_000_000), device) == pytest.approx(2 + 100)


@pytest.mark.parametrize("device", [*bundled_devices(), CPU], ids=lambda device: device.name)
def test_every_device_has_times_above_its_floors_and_within_their_ranges(device):
    random = np.random.default_rng(0)
    calls = [gemm(*(2 ** random.uniform(0, 14, 3)).astype(int).tolist(), FP32) for _ in range(50)]
    calls += [moving(4**size, family) for size in range(16) for family in ("norm", "index", "copy")]
    times = estimate(Workload(calls), device)
    peak = device.peak_tflops.get("matrix_fp32") or device.peak_tflops["vector_fp32"]
    floors = [max(c.flops / peak / 1e3, c.bytes / device.mem_bw_gbps) for c, _, _ in calls]
    assert (times.ns > floors).all()
    assert ((times.low_ns < times.ns) & (times.ns < times.high_ns)).all()


def test_the_bundled_constants_were_fitted_to_the_device_files_as_they_are():
    for lender in bundled_lenders():
        device = load_device(lender.name)
        assert (lender.arch, lender.mem_bw_gbps) == (device.arch, device.mem_bw_gbps)
        for rate in ("bandwidth", *device.peak_tflops):
            assert lender.stated.get(rate) == stated_share(device, rate)
        for group, fit in lender.groups.items():
            assert tuple(fit.values) == NAMES[group]
            assert fit.source and fit.samples and fit.error


def test_a_device_borrows_from_the_nearest_and_its_range_widens():
    work = Workload([gemm(4096, 4096, 4096)])
    unknown = replace(H100, name="other", vendor=None, arch=None)
    devices = [H100, replace(H100, name="other"), replace(H100, name="x", arch="sm_91"), unknown]
    found = [estimate(work, device) for device in devices]
    assert [times.origins[0].kinship for times in found] == list(Kinship)[:4]
    widths = [times.high_ns[0] / times.ns[0] for times in found]
    assert widths == sorted(set(widths))
    for name, lender in (("MI325X", "MI300X"), ("L4", "L40S"), ("A100", "A100-80GB")):
        assert estimate(work, load_device(name)).origins[0].device == lender


def test_a_device_file_s_achievable_rates_are_honoured():
    slow = replace(H100, achievable_tflops={"matrix_bf16": 400}, achievable_bw_gbps=1000)
    assert us(gemm(16384, 16384, 16384), slow) == pytest.approx(2 * 16384**3 / 400e6, rel=0.05)
    assert us(moving(10**9), slow) == pytest.approx(1000, rel=0.01)
    assert us(gemm(2048, 2048, 2048, FP32), CPU) == pytest.approx(2 * 2048**3 / 1e5, rel=0.01)


@pytest.mark.parametrize(
    ("call", "caveat"),
    [
        (gemm(141, 512, 512), 0),
        (gemm(1, 30522, 512), 0),
        (gemm(141, 30522, 512, FP32), 0),
        (gemm(141, 30522, 512), Caveat.ODD_SIZE),
        (gemm(141, 512, 512, a_transposed=True), Caveat.ODD_SIZE),
        (gemm(8, 8, 64, batch=37632), Caveat.TINY_BATCHED),
        (attention(512, 512, backward=True), Caveat.UNMEASURED_KIND),
        (gemm(512, 512, 512, FP4), Caveat.UNMEASURED_KIND | Caveat.OTHER_PEAK),
        (Call(Cost(flops=None, bytes=9, matrix=True), "gemm"), Caveat.ROUGH_COST),
    ],
)
def test_caveats(call, caveat):
    assert estimate(Workload([call]), H100).caveats[0] == caveat


def test_what_is_unknown_has_a_reason():
    times = estimate(Workload([gemm(64, 64, 64), Call(None, "gemm")]), load_device("V100"))
    assert np.isnan(times.ns).all()
    assert list(times.reasons) == ["the device file has no matrix_bf16 rate", "its cost is unknown"]
    assert not len(carry(Workload([]), [], H100, MI300X, "fp8").ns)


def test_fifty_noisy_shapes_give_constants_that_predict_others():
    random = np.random.default_rng(1)

    def some(count):
        sizes = (8 * (2 ** random.uniform(0, 11, (count, 3))).astype(int)).tolist()
        lengths = (2 ** random.uniform(5, 13, count // 3)).astype(int).tolist()
        return [
            *(gemm(*size) for size in sizes),
            *(attention(length, length, causal="top_left") for length in lengths),
            *(moving(length**2 * 8) for length in lengths),
        ]

    calls, others = some(30), Workload(some(90))
    measured = estimate(Workload(calls), H100).ns * random.lognormal(0, 0.05, len(calls))
    measured[3] *= 5
    fitted = replace(H100, kernel_times=fit_constants(calls, measured, H100))
    assert set(fitted.kernel_times) == {"gemm", "causal_attention", "elementwise"}
    assert np.abs(estimate(others, fitted).ns / estimate(others, H100).ns - 1).mean() < 0.06


def test_a_lower_precision_brings_its_casts():
    product, *casts = at_precision(gemm(64, 128, 256, FP32), "bf16")
    assert product == gemm(64, 128, 256)
    assert [cast.cost.bytes for cast in casts] == [6 * 64 * 256, 6 * 256 * 128]
    product, quantising = at_precision(gemm(64, 128, 256), "fp8")
    assert (product.cost.shape.b_dtype, quantising.cost.bytes) == (FP8, 3 * 64 * 256)
    for call, precision in ((gemm(64, 100, 256), "fp8"), (gemm(64, 64, 64), "tf32")):
        assert at_precision(call, precision) == [call]
    small, large = gemm(16, 512, 512), gemm(8192, 8192, 8192)
    assert carried_us(small, us(small, H100), H100, H100, "fp8") > us(small, H100)
    assert carried_us(large, us(large, H100), H100, H100, "fp8") < 0.8 * us(large, H100)


def test_a_product_s_luck_travels_within_an_architecture_only():
    call = gemm(16, 8192, 8192)
    assert carried_us(call, 2 * us(call, H100), H100, H200) == pytest.approx(2 * us(call, H200))
    assert carried_us(call, 2 * us(call, H100), H100, MI300X) == pytest.approx(us(call, MI300X))


def test_other_kernels_keep_their_inefficiency_and_collectives_their_wait():
    gather, reduce = moving(10**9, "index"), moving(10**6, "collective", "peer")
    assert carried_us(gather, 9000, H100, H200) == pytest.approx(9000 * 3350 / 4800, rel=0.01)
    assert carried_us(Call(None, "norm"), 9000, H100, H200) == pytest.approx(6281, rel=0.01)
    assert carried_us(reduce, 9000, H100, load_device("B200")) == pytest.approx(9000, abs=10)
    pageable = moving(10**8, "transfer", "host", ("Memcpy HtoD (Pageable -> Device)",))
    assert carried_us(pageable, 9000, H100, load_device("A100")) == 9000


def test_carrying_to_the_same_device_changes_nothing():
    calls = [gemm(8, 9, 10), attention(1, 999), moving(99), Call(None, "moe"), gemm(8, 8, 8, FP4)]
    times = carry(Workload(calls), [5, 6, 7, 8, 9], H100, H100)
    assert times.ns.tolist() == times.low_ns.tolist() == times.high_ns.tolist() == [5, 6, 7, 8, 9]


def test_constants_go_through_a_device_file():
    device = load_device(SAMPLE)
    assert isinstance(device.kernel_times["gemm"], Constants)
    assert device_document(device) == json.loads(SAMPLE.read_text())
    assert device_document(replace(device, kernel_times={}))["version"] == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"gemm"', '"gem"', "kernel_times.gem"),
        ('"overlap": 2', '"overlap": 0', "kernel_times.gemm.values.overlap"),
        ('"ramp": 64,', "", "values.ramp: missing"),
        ('"high": 1.2', '"high": 0.5', "kernel_times.gemm.high"),
    ],
)
def test_wrong_constants_are_refused_with_their_place(tmp_path, old, new, message):
    (path := tmp_path / "device.json").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(RooflightError, match=message):
        load_device(path)


def test_cut_down_matrix_units_do_not_slow_a_thin_product():
    h20 = load_device("H20")
    assert us(gemm(1, 16384, 16384), h20) < 2 * 16384**2 / (0.7 * h20.mem_bw_gbps * 1e3)


def test_the_bundled_constants_meet_the_held_out_half_of_the_tables(monkeypatch):
    shared_path("data/timings")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from kernel_times import judge_table

    for name, most in (("gemm-bf16", 0.12), ("gemm-fp8", 0.2), ("attention-prefill", 0.15)):
        error, in_range, slow, caught = judge_table(name, 500, left_out=False)
        assert error < most and in_range > 0.8 and slow < 0.03 and caught > 0.9


def test_a_layer_of_experts_is_several_kernels_that_pass_its_routed_rows_on():
    weights = "bf16[16,384,4096]", "bf16[16,4096,192]"
    routing = "fp32[8192,8]", "int32[8192,8]", *[None] * 9, "int32[128]"
    layer = cost("vllm::fused_experts", "bf16[8192,4096]", *weights, *routing)
    # An eighth of the experts are here.
    assert layer.routed_bytes == 8192 * 8 * 4096 * 2 // 8
    costs = (
        layer,
        replace(layer, routed_bytes=2 * layer.routed_bytes),
        replace(layer, routed_bytes=0),
    )
    once, twice, products = estimate(Workload(Call(own, "moe") for own in costs), H100).ns
    passes = twice - once
    assert once == pytest.approx(products + 15_000 + passes)
    assert 0.7 < 3 * layer.routed_bytes / 3350 / passes < 1
