import random

import pytest
from support.traces import TraceBuilder

from rooflight.core.annotations import parse_batch
from rooflight.core.serving import Batch, Requests
from rooflight.readers import read_trace

NONE = Requests()


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        (
            "execute_32_context_0(sq0sk0sqsq0sqsk0)_generation_32(sq32sk55086sqsq32sqsk55086)",
            Batch("decode", NONE, Requests(32, 32, 55086, 32, 55086)),
        ),
        (
            "execute_context_2(6144)_generation_3(3)",
            Batch("mixed", Requests(2, 6144), Requests(3, 3)),
        ),
        (
            "execute_context_1(888_788544)_generation_0(0)",
            Batch("prefill", Requests(1, 888, query_squares=788544)),
        ),
        ("execute_context_0(0)_generation_0(0)", Batch("idle")),
        ("execute_new_2_cached_0", Batch("prefill")),
        ("execute_new_0_cached_8", None),
        ("step[DECODE bs=32]", Batch("decode", NONE, Requests(32, 32))),
        ("step[EXTEND bs=15 toks=15360]", Batch("prefill", Requests(15, 15360))),
        (
            "step[EXTEND bs=1 c_sq=1 c_sqsq=1 c_sqsk=97 c_sk=97]",
            Batch("prefill", Requests(1, 1, 97, 1, 97)),
        ),
        (
            "step[MIXED bs=2 c=1 g=1 c_sq=5 c_sk=8 c_sqsq=25 c_sqsk=40 g_sq=1 g_sk=12]",
            Batch("mixed", Requests(1, 5, 8, 25, 40), Requests(1, 1, 12)),
        ),
        ("step[TARGET_VERIFY bs=4]", Batch("verify", NONE, Requests(4))),
        ("ProfilerStep#3", None),
    ],
)
def test_an_annotation_gives_the_batch(name, batch):
    assert parse_batch(name) == batch


def test_damaged_annotations_never_raise():
    choose = random.Random(0)
    whole = ["execute_9_context_1(sq5sk8sqsq25sqsk40)_generation_4(4_90)", "step[MIXED c=1 c_sq=5]"]
    parsed = 0
    for _ in range(3000):
        text = list(choose.choice(whole))
        text[choose.randrange(len(text))] = choose.choice(["", "9" * 5000, "_", ")", "٣", "0"])
        batch = parse_batch("".join(text))
        parsed += batch is not None
        assert batch is None or batch.tokens >= 0
    assert parsed > 500


def steps_of(folder, *names, profiler_steps=False):
    built = TraceBuilder()
    for name in names:
        with built.step() if profiler_steps else built.frame("loop"):
            built.host(1)
            with built.range("user_annotation", name):
                built.launch(10)
            built.host(1)
    return read_trace(built.save(folder)).steps


@pytest.mark.parametrize("profiler_steps", [False, True])
def test_steps_take_their_phase_from_the_annotation(tmp_path, profiler_steps):
    names = ("step[EXTEND bs=1 toks=9]", "step[DECODE bs=1]", "step[DECODE bs=1]")
    steps = steps_of(tmp_path, *names, profiler_steps=profiler_steps)
    assert steps["phase"].to_list() == ["prefill", "decode", "decode"]


def test_a_phase_selects_its_steps(tmp_path, cli):
    steps_of(tmp_path, "step[EXTEND bs=1 toks=9]", "step[DECODE bs=1]", "step[DECODE bs=1]")
    report = cli("report", tmp_path / "trace.json", "--steps", "decode", "--json", "-").json
    (phase,) = report["serving"]["phases"]
    assert (phase["phase"], phase["steps"], phase["gpu_us"]) == ("decode", 2, 20)
