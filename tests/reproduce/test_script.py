"""The generated script, judged by running it and by profiling that run."""

import ast
import html
import json
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from ranks.jobs import JobBuilder
from reproduce.recorded import Recorded, T, arguments, columns
from support.needs import library, shared_path
from support.traces import H100, TraceBuilder

import rooflight
from rooflight.readers import read_trace

pytestmark = pytest.mark.filterwarnings("ignore:Warning only once", "ignore:.*Profiler clears")


def profiled(work, path):
    torch = library("torch")
    with torch.profiler.profile(record_shapes=True) as profile:
        work()
    profile.export_chrome_trace(str(path))
    return path


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    """Gives the script's results, and the op calls that a profiler saw meanwhile."""
    torch = library("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)

    def run(reproduction, *options):
        script, results = tmp_path / "ops.py", tmp_path / "results.json"
        reproduction.write(script)
        argv = [str(script), "--device", "cpu", "--repeats", "1", "--json", str(results), *options]
        monkeypatch.setattr(sys, "argv", argv)

        def main():
            torch.empty(1)  # a trace without any op is refused
            namespace = runpy.run_path(str(script))
            try:
                namespace["main"]()
            except SystemExit as stop:
                assert stop.code == 1
            finally:
                namespace["CPU_KERNELS"]._destroy()

        trace = read_trace(profiled(main, tmp_path / "again.json"))
        return json.loads(results.read_text())["cases"], list(trace.signatures)

    with torch.random.fork_rng(), torch.backends.cudnn.flags(enabled=True):
        yield run
    torch.set_num_threads(threads)


def failures(results):
    return [(result["op"], result["error"]) for result in results if result["error"]]


def training_step():
    torch = library("torch")
    functional = torch.nn.functional
    ids, labels = torch.randint(50, (4, 6)), torch.randint(3, (4,))
    table = torch.randn(50, 8, requires_grad=True)
    weight = torch.randn(3, 2, 3, 3, requires_grad=True)
    x = functional.layer_norm(functional.embedding(ids, table), [8]) * 2
    bags = functional.embedding_bag(ids.flatten(), table, torch.tensor([0, 3, 9, 20]))
    x = x.masked_fill(ids[..., None] > 9, float("-inf")).clamp(min=-3) + bags[:, None]
    x = x.gather(1, ids[:, :, None].expand(4, 6, 8) % 6).index_select(2, labels)
    x = torch.cat([x, x.transpose(0, 2)], 2)[:, None].expand(4, 2, 6, 8)
    x = functional.max_pool2d(functional.conv2d(x, weight, stride=(1, 2), padding=1), 2)
    x = x[:, labels[:2], :, labels[:2] % 2].sum(0).repeat_interleave(labels[:3] * 0 + 1, dim=1)
    functional.cross_entropy(x, labels).backward()


def test_a_training_step_runs_again_with_the_same_arguments(run_script, tmp_path):
    trace = profiled(training_step, tmp_path / "step.json")
    reproduction = rooflight.reproduce(trace)
    results, again = run_script(reproduction)
    assert len(results) > 30 and not failures(results)
    ops = {result["op"].removeprefix("aten::") for result in results}
    assert {"embedding", "gather", "index", "nll_loss_backward", "cat"} <= ops
    written = {(case["op"], case["shape"]) for case in reproduction.to_dict()["cases"]}
    traced = [
        call for call in read_trace(trace).signatures if (call.name, call.describe()) in written
    ]
    seen = {(call.name, call.describe()) for call in again}
    assert written <= seen
    exact = {(call.name, call.args) for call in again}
    strided = [call for call in traced if call.name in ("aten::gather", "aten::convolution")]
    assert strided and all((call.name, call.args) in exact for call in strided)


def test_the_indices_of_a_subscript_are_read_from_the_ops_that_it_calls(tmp_path):
    torch = library("torch")
    x, rows = torch.randn(5, 6, 7, 8), torch.tensor([[1, 2, 3]])
    text = rooflight.reproduce(profiled(lambda: x[:, rows, :, rows], tmp_path / "t.json")).text
    assert "[None, Operand('int64', [1, 3]), None, Operand('int64', [1, 3])]," in text


def test_the_ops_of_a_gpu_library_run_on_the_cpu(run_script):
    heads, stats, channel = T([2, 4, 16, 8]), T([4], dtype="float"), T([4])
    trace = Recorded()
    trace.run("aten::_scaled_dot_product_flash_attention", *[heads] * 3, 0.0, True, False, 0.1)
    lse, seed = T([2, 4, 16], dtype="float"), T([], dtype="long int")
    saved = [lse, None, None, 16, 16, 0.0, True, seed, seed, 0.1]
    trace.run("aten::_scaled_dot_product_flash_attention_backward", *[heads] * 5, *saved)
    trace.run("aten::miopen_batch_norm", heads, *[stats] * 4, True, 0.1, 1e-5)
    mixed = [heads, heads, channel, channel, channel, stats, stats]
    trace.run("aten::native_batch_norm_backward", *mixed, True, 1e-5, [True] * 3)
    results, _ = run_script(reproduced(trace))
    assert not failures(results)
    assert [result["stand_in"] for result in results] == [True, True, True, False]
    assert "bfloat16 throughout" in results[3]["assumed"][0]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reproduced(trace, **options):
    return rooflight.reproduce(trace.save(Path.cwd()), **options)


def test_an_op_that_fails_does_not_stop_the_others(run_script):
    trace = Recorded()
    trace.run("aten::mm", T([4, 5]), T([6, 7]), dur=50)
    trace.run("aten::not_an_op", T([4]), dur=40)
    trace.run("aten::relu", T([2**24, 2**24]), dur=30)
    trace.run("aten::from_file", "notes", True, 64, None, None, None, None, dur=20)
    trace.run("aten::relu", T([4]))
    results, _ = run_script(reproduced(trace))
    kinds = [result["error"] and result["error"].partition(":")[0] for result in results]
    assert kinds == ["RuntimeError", "NotImplementedError", "MemoryError", "ValueError", None]
    assert results[4]["us"] > 0 and results[4]["traced_us"] == 10


def test_an_op_can_run_in_a_process_of_its_own(run_script):
    results, seen = run_script(reproduced(Recorded().run("aten::relu", T([4]))), "--isolate")
    assert results[0]["us"] > 0 and "aten::relu" not in {call.name for call in seen}


def test_a_trace_without_values_runs_with_guesses_that_it_names(run_script):
    trace = Recorded()
    old = arguments(T([4, 8], dtype="float"), None, T([8], dtype="float"), None, 0.5)
    with trace.range(
        "cpu_op", "aten::native_layer_norm", **{key: old[key] for key in list(old)[:2]}
    ):
        trace.launch(5)
    (result,), _ = run_script(reproduced(trace))
    assert result["assumed"] == ["contiguous tensors", "normalized_shape=[8]", "eps=1e-05"]
    assert result["error"] is None


def test_text_from_the_trace_stays_text(run_script, tmp_path):
    text = "\"\"\"'); open('made', 'w') #\n{{ 7 * 7 }}\x1b[2J\\"
    trace = Recorded().run("aten::gelu", T([4]), text, kernel=text).run(f"aten::x{text}", T([4]))
    reproduction = rooflight.reproduce(trace.save(tmp_path, "a'b\"{{c}}.json"))
    literals = [
        node.value
        for node in ast.walk(ast.parse(reproduction.text))
        if isinstance(node, ast.Constant)
    ]
    assert "a'b\"{{c}}.json" in literals and reproduction.text.isascii()
    results, _ = run_script(reproduction)
    assert len(results) == 1 and "{{ 7 * 7 }}" in results[0]["traced_kernel"]
    assert not failures(results) and not (tmp_path / "made").exists()


def test_cases_are_of_a_step_and_longest_first():
    trace = Recorded()
    for rate in (0.1, 0.2):
        with trace.step():
            for _ in range(3):
                trace.run("aten::add_", T([64]), T([64]), rate, dur=4)
            trace.run("aten::mm", T([8, 16]), columns(16, 32), dur=7)
            trace.run("aten::mm", T([8, 16]), T([16, 32]), dur=9)
            trace.run("engine::rotate", T([8]), dur=2)
            trace.sync()
    document = reproduced(trace).to_dict()
    found = [(case["op"], case["calls"], case["gpu_us"]) for case in document["cases"]]
    assert found == [("aten::add_", 3, 12), ("aten::mm", 1, 9), ("aten::mm", 1, 7)]
    assert [(entry["op"], entry["gpu_us"]) for entry in document["left_out"]] == [
        ("engine::rotate", 2)
    ]
    assert document["gpu_us"] == 30 and document["cases"][1]["flops"] == 2 * 8 * 16 * 32
    assert [case["gpu_us"] for case in reproduced(trace, op="gemm", top=1).to_dict()["cases"]] == [
        9
    ]


def test_a_call_is_timed_with_its_kernels_and_the_ops_that_it_calls():
    trace = Recorded()
    with trace.range("cpu_op", "aten::unheard_of", **arguments(T([8]))):
        trace.launch(5, "first")
        trace.run("aten::relu", T([8]), dur=3)
        trace.launch(6, "second")
    outer, inner = reproduced(trace).to_dict()["cases"]
    assert (outer["calls"], outer["gpu_us"], outer["call_us"], outer["best_us"]) == (
        1,
        11,
        14,
        None,
    )
    assert (inner["gpu_us"], inner["call_us"]) == (3, 3) and inner["best_us"] > 0


def test_an_upload_starts_in_the_hosts_memory():
    trace = Recorded(H100)
    with trace.range("cpu_op", "aten::copy_", **arguments(T([64]), T([64]), False)):
        name = "Memcpy HtoD (Pageable -> Device)"
        trace.work(trace.call("MemcpyAsync"), name, 5, trace.now, cat="gpu_memcpy", bytes=128)
    assert "[64]),\n            Operand('bfloat16', [64], memory='host')" in reproduced(trace).text


def test_resnets_longest_ops_run_again(run_script):
    trace = shared_path("data/traces/mi300x-resnet-train.json.gz")
    reproduction = rooflight.reproduce(trace, op=["norm", "*pool*", "mse_loss*"], top=12)
    results, again = run_script(reproduction)
    assert len(results) == 12 and not failures(results)
    written = {(case["op"], case["shape"]) for case in reproduction.to_dict()["cases"]}
    assert written <= {(call.name, call.describe()) for call in again}


def test_a_finding_prints_a_command_that_selects_its_op(cli, tmp_path):
    trace = Recorded(H100)
    for _ in range(2):
        with trace.step():
            trace.run("aten::mm", T([4096, 4096]), T([4096, 4096]), dur=4000)
            trace.run("aten::mm", T([2048, 4096]), T([4096, 4096]), dur=100)
            trace.run("engine::rotate", T([8]), dur=900)
            trace.sync()
    name = "-it's a $(trace).json"
    trace.save(tmp_path, name)
    report = cli("report", "--steps", "last", "--json", "report.json", "--", name)
    findings = json.loads((tmp_path / "report.json").read_text())["findings"]
    (command,) = filter(None, (finding["reproduce"] for finding in findings))
    printed = report.out.partition("   Try  ")[2].partition("ops.py")[0] + "ops.py"
    words = shlex.split(printed.replace("\\\n", ""))
    assert words[2:5] == [f"./{name}", "--steps", "last"]
    assert shlex.split(command) == [*words[:2], "TRACE", *words[3:]]
    (case,) = cli(*words[1:], "--json", "-").json["cases"]
    assert case["gpu_us"] == 4000 and (tmp_path / "ops.py").exists()


def test_a_jobs_finding_names_the_trace_of_the_rank_that_it_describes(cli, tmp_path):
    job = JobBuilder(2)
    for _ in range(2):
        with job.step():
            for rank, dur in zip(job.ranks, (400, 4000), strict=True):
                rank.kernel("aten::mm", [4096, 4096], [4096, 4096], dur=dur, name="gemm")
            job.collective(elements=1_000_000, transfer=400)
    outcome = cli("report", job.save(tmp_path), "--json", "job.json", "--html", "job.html")
    report = json.loads((tmp_path / "job.json").read_text())
    (finding,) = (finding for finding in report["findings"] if finding.get("reproduce"))
    assert finding["evidence_rank"] == 1
    command = f"rooflight reproduce {shlex.quote(report['ranks'][1]['path'])} --op aten::mm"
    assert command in " ".join(outcome.out.replace("\\\n", "").split())
    assert command in html.unescape((tmp_path / "job.html").read_text())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--format", "cublas"], "there is no format 'cublas'"),
        (["--top", 0], "cannot keep the top 0"),
        (["--op", "conv*"], "matches 'conv*'"),
        (["--format", "tunableop"], "there is no GEMM in its steps"),
        (["--op", "engine::*"], "it is not one of PyTorch's own ops"),
        (["--out", "trace.json"], "would overwrite an input"),
        (["--out", "-", "--json", "-"], "cannot both go to standard output"),
    ],
)
def test_bad_usage_is_refused_and_writes_nothing(cli, tmp_path, options, message):
    trace = Recorded().run("aten::relu", T([4])).run("engine::rotate", T([4])).save(tmp_path)
    outcome = cli("reproduce", trace, "--out", "ops.py", *options)
    assert outcome.status == 2 and message in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["trace.json"]


def test_a_trace_without_shapes_is_told_how_to_record_them(cli, tmp_path):
    trace = TraceBuilder()
    trace.kernel("aten::mm", dur=5)
    outcome = cli("reproduce", trace.save(tmp_path), "--out", "ops.py")
    assert outcome.status == 2 and "record_shapes=True" in outcome.err


def test_the_best_time_is_never_above_the_traced_one():
    trace = Recorded().run("aten::mm", T([4096, 4096]), T([4096, 4096]), dur=130)
    (case,) = reproduced(trace).to_dict()["cases"]
    assert case["best_us"] == case["call_us"] == 130


def test_sparse_and_replayed_ops_are_left_out_with_their_reasons():
    trace = Recorded().run("aten::relu", T([8]))
    with trace.op("aten::mm", [8, 8], [8, 8]):
        trace.launch(9)
    trace.graph(5)
    sparse, replayed = reproduced(trace).to_dict()["left_out"]
    assert "sparse" in sparse["reason"] and "--capture" in replayed["reason"]


def test_the_calls_of_old_releases_run(run_script):
    trace = Recorded()
    for op, types, dims in [
        ("aten::copy_", ["float", "float", "Bool"], [[8], [8], []]),
        ("aten::add_", ["float", "float", "Int"], [[8], [8], []]),
        ("aten::div_", ["long int", "long int", ""], [[8], [], []]),
        ("aten::index_put_", ["float", "", "float", "Bool"], [[4, 5, 5], [], [4, 10], []]),
    ]:
        with trace.range("cpu_op", op, **{"Input type": types, "Input Dims": dims}):
            trace.launch(5)
    results, _ = run_script(reproduced(trace))
    assert len(results) == 4 and not failures(results)
