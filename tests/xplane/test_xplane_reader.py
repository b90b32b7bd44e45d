"""Constructed profiles of an NVIDIA GPU, whose right figures are known."""

import gzip
import random
import sys

import pytest
from support.needs import library, shared_path
from support.xplane import PYTHON, Plane, Profile, Program, attention_training, message

import rooflight
from rooflight.readers import read_trace
from rooflight.readers.xplane import messages
from rooflight.readers.xplane.scopes import module_paths


@pytest.fixture(autouse=True)
def protobuf():
    library("google.protobuf")


def training(*, graph=False, end=Profile.wait, steps=3):
    profile, (program, kernels) = Profile(), attention_training()
    for _ in profile.steps(steps):
        profile.run(program, kernels, graph=graph)
        end(profile)
    return profile


@pytest.mark.parametrize("graph", [False, True])
def test_stages_modules_and_costs_also_under_a_command_buffer(tmp_path, graph):
    document = rooflight.analyze(training(graph=graph).save(tmp_path)).to_dict()
    stages = {stage["name"]: stage["gpu_us"] for stage in document["stages"] if stage["gpu_us"]}
    modules = {module["path"]: module["gpu_us"] for module in document["modules"]}
    assert document["device"]["name"] == "H100"
    assert [step["name"] for step in document["steps"]] == ["train#10", "train#11", "train#12"]
    assert stages == {"forward": 3 * 500, "backward": 5 * 500, "optimizer": 20}
    assert (modules["step"], modules["step.Model.layers.*.attn"]) == (4020, 4000)
    assert document["totals"]["step_flops"] == 6 * 2 * 64 * 2048 * 2048 * 64
    assert document["totals"]["modelled_share"] == 1


def _await(profile):
    profile.host.event(PYTHON, "CommonPjRtBuffer::Await", profile.now, 0.1, _p=int(profile.now))
    began = int(profile.now)
    profile.wait(None)
    profile.host.event(PYTHON, "CommonPjRtBuffer::Await", profile.now - 2, 0.1, _c=began)


@pytest.mark.parametrize(
    "end",
    [Profile.wait, Profile.read_back, _await, lambda profile: profile.wait(None)],
    ids=["function", "read-back", "markers", "silence"],
)
def test_however_the_host_waits_a_faster_kernel_shortens_the_step(tmp_path, end):
    path = training(end=end).save(tmp_path)
    assert rooflight.analyze(path).what_if(scale={"dot": 0.5}).saving_us == pytest.approx(
        6 * 250, rel=0.01
    )


def test_a_sleep_as_long_as_the_gpus_work_is_no_wait(tmp_path):
    path = training(end=lambda profile: profile.python("$time sleep", 4000)).save(tmp_path)
    assert rooflight.analyze(path).what_if(scale={"dot": 0.5}).saving_us < 50


def test_a_loop_passes_its_state_from_one_round_to_the_next(tmp_path, cli):
    program, array = Program(), "f32 1024"
    main, body, condition = program.entry, program.computation(), program.computation()
    state = body.add("get-tuple-element", array, body.parameter((array,)))
    body.add("tuple", (array,), body.fusion("round", "tanh", array, {state: array}))
    condition.parameter((array,))
    condition.add("constant", "pred")
    first = main.fusion("before", "negate", array, {main.parameter(array): array})
    loop = main.add("while", (array,), main.add("tuple", (array,), first), called=[body, condition])
    main.fusion("after", "negate", array, {main.add("get-tuple-element", array, loop): array})
    profile = Profile()
    profile.run(program, [("before", 5), *[("round", 5)] * 3, ("after", 5)])
    view = cli("graph", profile.save(tmp_path), "--json", "-").json
    assert view["totals"]["edges"] == 4
    assert view["evaluations"][0]["critical_path_us"] == 25


@pytest.mark.parametrize(
    ("scope", "path"),
    [
        ("jit(step)/jit(main)/jvp(LM)/Block_3/Dense_0/dot_general", "step.LM.Block.3.Dense_0"),
        ("jit(step)/transpose(jvp(LM))/jvp(LM)/checkpoint/layers_1/add", "step.LM.layers.1"),
        ("jit(step)/jvp(a/b)/while/body/closed_call/bsd,de->bse/dot_general", "step.a.b"),
        ("jit(step)/vmap(jit(_where))/select_n", "step"),
        ("jit(step)/jvp(jit(log_softmax))/exp;jit(step)/other/add", "step.log_softmax"),
        ("", "step"),
    ],
)
def test_scopes_as_modules(scope, path):
    program = type("Named", (), {"name": "jit_step"})
    assert module_paths(program, {"op": scope}) == {"op": path}


def test_the_hosts_of_a_run_are_a_job(tmp_path, cli):
    run = tmp_path / "plugins" / "profile" / "2026_01_01"
    for host in ("a", "b"):
        training().save(run, f"{host}.xplane.pb")
    assert len(cli("report", run, "--workers", "1", "--json", "-").json["ranks"]) == 2
    assert f"give {run} to" in " ".join(cli("report", tmp_path).err.split())


def test_it_is_known_by_its_content_and_never_overwritten(tmp_path, cli):
    path = tmp_path / "download"
    path.write_bytes(gzip.compress(training().encoded()))
    assert read_trace(path).launches.height == 27
    assert "overwrite a trace" in cli("devices", "--json", path).err


def test_without_protobuf_one_line_names_the_extra(tmp_path, cli, monkeypatch):
    messages.message_class.cache_clear()
    monkeypatch.setitem(sys.modules, "google.protobuf.message_factory", None)
    outcome = cli("report", training().save(tmp_path))
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "'.[jax]'" in outcome.err


def test_a_program_that_calls_itself_loses_its_costs_but_not_its_times(tmp_path):
    program, profile = Program(), Profile()
    program.entry.add("call", "f32 1", name="again", called=[program.entry])
    profile.run(program, [("again", 5)])
    document = rooflight.analyze(profile.save(tmp_path)).to_dict()
    assert document["totals"]["kernel_us"] == 5
    assert any("limit of 64" in warning for warning in document["warnings"])


def _tpu():
    plane = Plane("/device:TPU:0")
    plane.event((1, "XLA Ops"), "fusion", 0, 1)
    return message((1, plane.encoded()))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: training().encoded()[:-100], "cut off"),
        (lambda: gzip.compress(training().encoded())[:-100], "cut off"),
        (lambda: Profile().encoded(), "no GPU work"),
        (lambda: message((1, [b""] * 2000)), "limit of 1,024 planes"),
        (_tpu, "TPU"),
    ],
)
def test_what_cannot_be_read_gets_one_message(tmp_path, cli, content, cause):
    (tmp_path / "a.xplane.pb").write_bytes(content())
    outcome = cli("report", tmp_path / "a.xplane.pb")
    assert (outcome.status, outcome.err.count("error:")) == (2, 1)
    assert cause in outcome.err


@pytest.mark.parametrize("name", ["constructed", "cpu-train"])
def test_a_mutated_file_gives_a_result_or_one_message(tmp_path, cli, name):
    whole = training(end=Profile.read_back).encoded()
    if name != "constructed":
        whole = gzip.decompress(shared_path(f"data/xplane/{name}.xplane.pb.gz").read_bytes())
    chance, statuses = random.Random(16), set()
    for _ in range(12):
        content = bytearray(whole)
        for _ in range(4):
            content[chance.randrange(len(content))] ^= 1 << chance.randrange(7)
        (tmp_path / "a.xplane.pb").write_bytes(content)
        outcome = cli("report", tmp_path / "a.xplane.pb")
        assert outcome.err.count("error:") == (outcome.status == 2)
        statuses.add(outcome.status)
    assert statuses == {0, 2}
