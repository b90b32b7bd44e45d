"""A profile that is cut off, changed or past a limit gets a result or one message."""

import gzip
import random

import pytest
from support.needs import library, shared_path
from support.xplane import Plane, Profile, Program, attention_training, message, mutated

import rooflight
from rooflight.readers import read_trace


@pytest.fixture(autouse=True)
def protobuf():
    library("google.protobuf")


def constructed():
    profile, (program, kernels) = Profile(), attention_training()
    for step in profile.steps(2):
        profile.run(program, kernels, graph=step == 1, named=step == 0)
        profile.read_back()
    return profile.encoded()


def calling_itself(program):
    program.entry.add("call", "f32 1", name="again", called=[program.entry])


def nested_from_the_inside_out(program):
    inner = program.computation()
    inner.add("negate", "f32 1")
    for _ in range(2000):
        program.entry.add("async-start", ("f32 1", "f32 1"), called=[inner])
        inner, called = program.computation(), inner
        inner.add("async-start", ("f32 1", "f32 1"), called=[called])


@pytest.mark.parametrize("build", [calling_itself, nested_from_the_inside_out])
def test_calls_that_nest_too_deep_lose_their_costs_but_not_their_times(tmp_path, build):
    program, profile = Program(), Profile()
    build(program)
    profile.run(program, [("again", 5)])
    trace = read_trace(profile.save(tmp_path))
    assert trace.launches["dur_ns"].to_list() == [5000]
    assert any("limit of 64" in notice.text for notice in trace.warnings)


def test_tuples_that_double_at_every_step_are_not_spelled_out(tmp_path):
    program, profile = Program(), Profile()
    value = program.entry.add("negate", "f32 1", name="first")
    for _ in range(100):
        value = program.entry.add("tuple", ("f32 1", "f32 1"), value, value)
    profile.run(program, [("first", 5)])
    assert read_trace(profile.save(tmp_path)).topology.nodes.height == 1


def of_a_tpu():
    plane = Plane("/device:TPU:0")
    plane.event((1, "XLA Ops"), "fusion", 0, 1)
    return message((1, plane.encoded()))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: constructed()[:-100], "cut off"),
        (lambda: gzip.compress(constructed())[:-100], "cut off"),
        (bytes, "once jax.profiler has stopped"),
        (lambda: Profile().encoded(), "no GPU work"),
        (lambda: message((1, [b""] * 1025)), "limit of 1,024 planes"),
        (lambda: message((1, b"\x1a\0" * 65_537)), "limit of 65,536 threads"),
        (of_a_tpu, "TPU"),
    ],
)
def test_what_cannot_be_read_gets_one_message(tmp_path, cli, content, cause):
    (tmp_path / "a.xplane.pb").write_bytes(content())
    outcome = cli("report", tmp_path / "a.xplane.pb")
    assert (outcome.status, outcome.err.count("error:")) == (2, 1)
    assert cause in outcome.err


@pytest.fixture(params=["constructed", "gfx950-fused-attention"])
def whole(request):
    if request.param == "constructed":
        return constructed()
    return gzip.decompress(shared_path(f"data/xplane/{request.param}.xplane.pb.gz").read_bytes())


def test_a_file_that_is_cut_off_is_refused(tmp_path, whole):
    chance, path = random.Random(16), tmp_path / "a.xplane.pb"
    for content in (whole, gzip.compress(whole)):
        for length in chance.sample(range(1, len(content)), 25):
            path.write_bytes(content[:length])
            with pytest.raises(rooflight.RooflightError, match="cut off"):
                read_trace(path)


def test_a_mutated_file_gives_a_result_or_one_message(tmp_path, cli, whole):
    chance, statuses = random.Random(16), set()
    for turn in range(8):
        content = bytearray(whole)
        for _ in range(10):
            if turn % 2:
                content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
            else:
                content = mutated(bytes(content), chance)
        (tmp_path / "a.xplane.pb").write_bytes(content)
        outcome = cli("report", tmp_path / "a.xplane.pb", "--device", "H100")
        assert outcome.err.count("error:") == (outcome.status == 2)
        statuses.add(outcome.status)
    assert statuses == {0, 2}
