"""Predictions against arithmetic, and against the same model traced on another GPU."""

from dataclasses import replace
from functools import cache

import pytest
from support.needs import shared_path
from support.traces import CALL, GAP, H100, TraceBuilder

import rooflight

BIG = [8192, 8192]


def stepping(*, host_us=0, dtype="c10::BFloat16", mm_us=1500, device=H100):
    t = TraceBuilder(device)
    for _ in range(3):
        with t.step():
            t.host(host_us)
            t.kernel("aten::mm", BIG, BIG, dur=mm_us, dtype=dtype)
            t.kernel("aten::relu", [16384, 16384], dur=400)
    return t


def only(prediction):
    (entry,) = prediction.to_dict()["predictions"]
    return entry


def test_the_recording_device_gives_the_recording(tmp_path):
    found = rooflight.predict(stepping().save(tmp_path), on="H100")
    entry, source = only(found), found.to_dict()["source"]
    assert (entry["kernel_us"], entry["kernel_range_us"]) == (1900, [1900, 1900])
    assert entry["step_us"] == source["step_us"] == pytest.approx(1900 + 2 * GAP, abs=0.01)


def test_more_bandwidth_shortens_the_memory_bound_op_alone(tmp_path):
    h100 = rooflight.load_device("H100")
    twice = replace(
        h100, name="twice", aliases=(), mem_bw_gbps=2 * h100.mem_bw_gbps, achievable_bw_gbps=None
    )
    ops = {
        op["name"]: op["predicted_us"]
        for op in only(rooflight.predict(stepping().save(tmp_path), on=twice))["ops"]
    }
    assert ops == pytest.approx({"aten::relu": 200, "aten::mm": 1500}, rel=0.03)


@pytest.mark.parametrize(("factor", "limit"), [(1, "host"), (0.1, "gpu")])
def test_host_time_is_kept_unless_it_is_scaled(tmp_path, factor, limit):
    entry = only(
        rooflight.predict(stepping(host_us=3000).save(tmp_path), on="B200", host_factor=factor)
    )
    assert entry["gpu_step_us"] == pytest.approx(entry["kernel_us"] + 2 * GAP, abs=0.01)
    assert entry["step_us"] == pytest.approx(
        max(factor * (3000 + 2 * CALL), entry["gpu_step_us"]), abs=0.01
    )
    assert entry["limited_by"] == limit


def test_devices_that_the_host_holds_back_alike_are_ordered_by_their_kernels(tmp_path):
    found = rooflight.predict(stepping(host_us=9000).save(tmp_path), on=["A100", "B200", "H200"])
    assert found.devices["device"].to_list() == ["B200", "H200", "A100"]
    assert "host is the limit" in found.to_dict()["verdict"]


def test_a_precision_alone_stays_on_the_device_and_pays_for_its_casts(tmp_path):
    path = stepping(dtype="float", mm_us=21_000).save(tmp_path)
    tf32, bf16 = (only(rooflight.predict(path, precision=name)) for name in ("tf32", "bf16"))
    assert tf32["device"] == "H100"
    # No faster than the datasheet's rates, and two operands are read in FP32 and written in BF16.
    casts = 2 * 6 * 8192**2 / 3350e3
    assert (
        2 * 8192**3 / 989e6 + casts < bf16["kernel_us"] - 400 < tf32["kernel_us"] - 400 < 21_000 / 4
    )


def test_a_precision_that_changes_nothing_says_so(tmp_path):
    found = rooflight.predict(stepping().save(tmp_path), precision="tf32").to_dict()
    assert "no effect" in found["warnings"][0]


def test_ops_without_shapes_are_scaled_and_their_share_is_stated(tmp_path):
    t = TraceBuilder()
    t.kernel("aten::mm", BIG, BIG, dur=1500)
    t.launch(500, "my_elementwise_kernel")
    found = rooflight.predict(t.save(tmp_path), on="H200")
    assert found.to_dict()["source"]["scaled_share"] == 0.25
    assert "25% of the kernel time has no shapes" in " ".join(str(found).split())
    (scaled,) = [op for op in only(found)["ops"] if op["scaled"]]
    assert scaled["predicted_us"] == pytest.approx(500 * 3350 / 4800, rel=0.08)


def test_a_cliff_is_flagged(tmp_path):
    t = TraceBuilder()
    t.kernel("aten::bmm", [37632, 8, 64], [37632, 64, 8], dur=41)
    entry = only(rooflight.predict(t.save(tmp_path), on="MI300X"))
    assert (entry["cliff_share"], entry["ops"][0]["cliff"]) == (1, "many tiny matrices")


def test_all_lists_every_device_once_and_fits_the_terminal(cli, tmp_path):
    t = stepping()
    t.hold(gib=30)
    arguments = "predict", t.save(tmp_path), "--on", "all,H100"
    outcome, found = cli(*arguments), cli(*arguments, "--json", "-").json
    names = [entry["device"] for entry in found["predictions"] + found["not_predicted"]]
    assert sorted(names) == sorted(
        entry["name"] for entry in cli("devices", "--json", "-").json["devices"]
    )
    assert "T4" in [entry["device"] for entry in found["not_predicted"]]
    steps = [entry["step_us"] for entry in found["predictions"]]
    assert steps == sorted(steps)
    assert max(map(len, outcome.out.splitlines())) <= 80


def test_text_from_the_trace_stays_text_in_the_page(cli, tmp_path):
    t = TraceBuilder()
    t.kernel("x::op><img src=x onerror=alert", BIG, dur=900)
    assert (
        cli("predict", t.save(tmp_path), "--on", "B200", "--html", tmp_path / "p.html").status == 0
    )
    page = (tmp_path / "p.html").read_text()
    assert "onerror=alert" in page and "<img src=x" not in page


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--on", "H9000"], "H9000"),
        (["--on", ","], "no device"),
        (["--on", "T4"], "matrix_bf16"),
        (["--precision", "int3"], "tf32, bf16"),
        (["--host-factor", "-1"], "from 0"),
        (["--host-factor", "nan"], "from 0"),
    ],
)
def test_what_cannot_be_predicted_gets_one_message(cli, tmp_path, options, cause):
    outcome = cli("predict", stepping().save(tmp_path), *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err


def test_an_unknown_recording_device_must_be_named(cli, tmp_path):
    path = stepping(device=None).save(tmp_path)
    assert "--device" in cli("predict", path, "--on", "H200").err
    assert cli("predict", path, "--on", "H200", "--device", "H100").status == 0


@cache
def real(name):
    report = rooflight.analyze(shared_path(f"data/traces/{name}.json.gz"))
    found = rooflight.predict(report, on="H100,MI300X").to_dict()
    return found["source"], {entry["device"]: entry for entry in found["predictions"]}


@pytest.mark.parametrize("model", ["bert", "qwen", "timesformer"])
@pytest.mark.parametrize(("source", "target"), [("H100", "MI300X"), ("MI300X", "H100")])
def test_a_model_on_the_other_vendors_gpu(model, source, target):
    """These traces helped to fit the constants; benchmarks/kernel_times.py leaves each one out."""
    recorded, predicted = real(f"{source.lower()}-{model}")
    truth = real(f"{target.lower()}-{model}")[0]["kernel_us"]
    low, high = predicted[target]["kernel_range_us"]
    assert predicted[target]["kernel_us"] == pytest.approx(truth, rel=0.3)
    assert low <= truth <= high
    assert predicted[source]["step_us"] == pytest.approx(recorded["step_us"], rel=0.02)


@pytest.mark.parametrize(
    ("gib", "target", "fits"),
    [(20, "L4", True), (23, "L4", False), (78, "H100", True), (78, "L40S", False)],
)
def test_the_peak_must_leave_room_on_a_smaller_gpu(tmp_path, gib, target, fits):
    t = stepping()
    t.hold(gib)
    found = rooflight.predict(t.save(tmp_path), on=target)
    assert found.to_dict()["source"]["peak_memory_bytes"] == gib * 2**30
    assert only(found)["fits_memory"] is fits


def test_without_memory_events_the_fit_is_unknown(tmp_path):
    assert only(rooflight.predict(stepping().save(tmp_path), on="L4"))["fits_memory"] is None


def test_one_of_several_lenders_is_not_named_as_the_only_one():
    found = rooflight.predict(shared_path("data/traces/h100-bert.json.gz"), on="A100")
    assert len(found.to_dict()["predictions"][0]["borrowed_from"]) > 1
    assert "* Estimated from the nearest measured GPUs" in str(found)
