"""Constructed profiles of an NVIDIA GPU, whose right figures are known."""

import bz2
import gzip
import json
import lzma
import shutil
import sys

import pytest
from support.needs import library
from support.xplane import PYTHON, Profile, Program, attention_training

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
        ("jit(step)/LM/Block_0/Attention_0/Attention_0/key/add", "step.LM.Block.0.Attention_0.key"),
        ("jit(step)/transpose(jvp(LM))/jvp(LM)/checkpoint/layers_1/add", "step.LM.layers.1"),
        ("jit(step)/jvp(a/b)/while/body/closed_call/bsd,de->bse/dot_general", "step.a.b"),
        ("jit(step)/vmap(jit(_where))/select_n", "step"),
        ("jit(step)/jvp(jit(log_softmax))/exp;jit(step)/other/add", "step.log_softmax"),
        ("", "step"),
    ],
)
def test_scopes_as_modules(scope, path):
    program = type("Named", (), {"name": "jit_step"})
    assert module_paths(program, {"op": scope, "b": "jit(step)/LM/Block_4/a/add"})["op"] == path


def test_a_list_of_layers_is_named_with_their_numbers(tmp_path):
    modules = rooflight.analyze(training().save(tmp_path)).to_dict()["modules"]
    assert [module["name"] for module in modules][:3] == ["step", "Model", "layers.*"]


def test_a_file_that_only_jax_calls_is_not_the_users(tmp_path):
    program, kernels = attention_training()
    profile = Profile()
    for _ in profile.steps(2):
        profile.python("$data.py:3 load", 50)
        profile.host.event(PYTHON, "$api.py:9 grad_f", profile.now - 1, 110)
        profile.python("$ad_checkpoint.py:7 _trace_to_jaxpr", 50)
        profile.python("$data.py:8 callback", 50)
        profile.now += 20
        profile.run(program, kernels)
    assert set(read_trace(profile.save(tmp_path)).frames["name"]) == {
        *("data.py(3): load", "jax/api.py(9): grad_f", "data.py(8): callback")
    }


def profilers_folder(folder, *hosts):
    """With an earlier run, and all that the profiler and TensorBoard write beside a profile."""
    run = folder / "plugins" / "profile" / "2026_01_02"
    training(steps=1).save(run.with_name("2026_01_01"))
    viewers = {"traceEvents": [{"ph": "M", "name": "process_name", "args": {"name": "/host:CPU"}}]}
    for host in hosts:
        training().save(run, f"{host}.xplane.pb")
    for name in (*(f"{host}.trace" for host in hosts), "perfetto_trace"):
        (run / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(viewers).encode()))
    (folder / "events.out.tfevents.1.host").write_bytes(b"\x18")
    return folder


@pytest.mark.parametrize("form", [None, "zip", "gztar", "xztar"])
def test_the_latest_run_of_a_folder_or_of_its_archive(tmp_path, form):
    folder = profilers_folder(tmp_path / "logs", "a")
    trace = read_trace(shutil.make_archive(folder, form, tmp_path, "logs") if form else folder)
    assert trace.launches.height == 27
    assert [notice.kind for notice in trace.warnings] == ["latest-run"]


def test_the_hosts_of_a_run_are_a_job(tmp_path, cli):
    folder = profilers_folder(tmp_path, "a", "b")
    assert len(cli("report", folder, "--workers", "1", "--json", "-").json["ranks"]) == 2
    assert "a.xplane.pb" in cli("graph", folder).err


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_it_is_known_by_its_content_and_never_overwritten(tmp_path, cli, compress):
    path = tmp_path / "download"
    path.write_bytes(compress(training().encoded()))
    assert read_trace(path).launches.height == 27
    assert "overwrite a trace" in cli("devices", "--json", path).err


def test_without_protobuf_one_line_names_the_extra(tmp_path, cli, monkeypatch):
    messages.message_class.cache_clear()
    monkeypatch.setitem(sys.modules, "google.protobuf.message_factory", None)
    outcome = cli("report", training().save(tmp_path))
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert "'.[jax]'" in outcome.err
