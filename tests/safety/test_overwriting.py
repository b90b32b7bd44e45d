"""No command and no method replaces a trace or an input."""

import gzip
import json
import os
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import typer
from ranks.jobs import data_parallel

import rooflight
from rooflight import RooflightError
from rooflight.cli.main import command_line
from rooflight.core.files import write_file
from rooflight.recorders.output import check_output, save

SAMPLES = Path(__file__).parents[1] / "samples"
TRACE = json.dumps(data_parallel(1).document(0)).encode()
PACKED = gzip.compress(TRACE)
RECORDINGS = [SAMPLES / "recording" / "v1.json", SAMPLES / "llama-cpp" / "v1.json"]


def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE StringIds (id, value)")
        return connection.serialize()


TRACES = {
    "plain": TRACE,
    "gzipped": PACKED,
    "UTF-16": TRACE.decode().encode("utf-16"),
    "bare events": json.dumps(json.loads(TRACE)["traceEvents"]).encode(),
    "cut off": TRACE[: len(TRACE) // 2],
    "cut off before its events": b'{"schemaVersion": 1, "deviceProperties": [{"id"',
    "without its start": bytes(700) + TRACE[700:],
    "gzip cut off": PACKED[: len(PACKED) // 2],
    "gzip damaged": PACKED[:20] + bytes(50) + PACKED[70:],
    "events after a long header": b'{"notes": "' + b"x" * (2 << 20) + b'", ' + TRACE[1:],
    "execution trace": b'{"schema": "1.1.1", "pid": 1, "nodes": [{"id": 1}]}',
    "llama.cpp": b'{"device": "gfx1151", "total_gpu_time_us": 1, "rows": []}',
    "rocprofv3 JSON": b'{"rocprofiler-sdk-tool": []}',
    "rocprofv3 kernels": b"Kernel_Name,Start_Timestamp,End_Timestamp\nk,1,2\n",
    "rocprofv3 calls": b"Domain,Function,Start_Timestamp,End_Timestamp\nHIP,f,1,2\n",
    "SQLite": database(),
    "Nsight Systems report": b"NVIDIA Tegra Profiler Report" + bytes(9),
    "Nsight Compute report, gzipped": gzip.compress(b"NVR\0" + bytes(9)),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("trace.json").write_bytes(TRACE)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(cli, *arguments):
    before = files()
    outcome = cli(*arguments)
    assert (outcome.status, outcome.out, outcome.err.count("error:")) == (2, "", 1), outcome.err
    assert files() == before
    return outcome.err


@pytest.mark.parametrize("kind", TRACES)
def test_a_trace_is_known_by_its_content(kind):
    Path("out").write_bytes(TRACES[kind])
    for write in (lambda: write_file("out", "{}"), lambda: save("out", [b"{}"])):
        with pytest.raises(RooflightError, match="overwrite a trace"):
            write()
    assert Path("out").read_bytes() == TRACES[kind]


def test_a_glob_after_json_does_not_cost_the_first_trace(cli):
    for rank in range(3):
        Path(f"rank{rank}.json.gz").write_bytes(PACKED)
    message = refused(cli, "report", "--json", *sorted(Path().glob("*.json.gz")))
    assert "rank0.json.gz: this output would overwrite a trace" in message


# The inputs are absent, so a command that began its work would complain of them instead.
PLAN = "64 64 64 --device absent --tile 32x32x32"
SHAPES = "--profile absent --shapes absent"
COMMANDS = {
    "report": "absent",
    "demo": "",
    "predict": "absent",
    "reproduce": "absent",
    "diff": "absent absent",
    "graph": "absent",
    "record": "--gguf absent",
    "devices": "absent",
    "calibrate": "--seconds 0",
    "fold": "absent",
    "gemm show": "absent",
    "gemm normalize": "absent -o new",
    "gemm set": "absent --set A=1 -o new",
    "gemm merge": "absent absent new",
    "gemm plan": PLAN,
    "gemm kernel": PLAN,
    "shapes mine": "--graphs absent --out new",
    "shapes check": SHAPES,
    "shapes reconcile": SHAPES,
    "shapes sweep": f"{SHAPES} --plan",
    "shapes surface": "absent",
    "shapes libraries": "absent",
}
OUTPUT_FLAGS = {"--json", "--html", "--export", "--dot", "--output", "--out", "--excluded-out"}
OUTPUT_FLAGS |= {"--out-query-csv", "--emit-shapes", "--markdown", "--perfetto"}


def outputs(group, above=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from outputs(command, (*above, name))
        flags = {flag for parameter in command.params for flag in parameter.opts}
        yield from ((" ".join((*above, name)), flag) for flag in sorted(flags & OUTPUT_FLAGS))


@pytest.mark.parametrize(("command", "flag"), list(outputs(typer.main.get_command(command_line()))))
def test_every_output_of_every_command_is_refused_before_the_work(cli, command, flag):
    Path("kept.csv").write_bytes(TRACES["rocprofv3 kernels"])
    arguments = [*command.split(), *COMMANDS[command].split(), flag, "kept.csv"]
    assert "overwrite a trace" in refused(cli, *arguments)


def test_a_table_of_an_export_folder_is_refused_before_the_work(cli):
    Path("tables").mkdir()
    Path("tables/launches.csv").write_bytes(TRACES["rocprofv3 kernels"])
    assert "overwrite a trace" in refused(cli, "report", "absent", "--export", "tables")


def test_the_methods_refuse_too():
    report = rooflight.analyze("trace.json")
    job = rooflight.analyze_job(["trace.json"], workers=1)
    Path("model.mlir").write_text("module {}\n")
    Path("kept.csv").write_bytes(PACKED)
    for write in (
        report.write_html,
        report.export,
        job.write_html,
        job.export,
        rooflight.diff(report, report).write_html,
        lambda path: rooflight.fold_mlir("model.mlir", output=path),
    ):
        with pytest.raises(RooflightError, match="overwrite a trace"):
            write("kept.csv")
    assert Path("kept.csv").read_bytes() == PACKED


@pytest.mark.parametrize("name", ["file://{}/saved.json", "simplecache::file://{}/saved.json"])
def test_an_input_is_known_behind_a_url(cli, tmp_path, name):
    assert cli("report", "trace.json", "--json", "saved.json").status == 0
    arguments = ["diff", name.format(tmp_path), "trace.json", "--json", "saved.json"]
    assert "overwrite an input" in refused(cli, *arguments)


@pytest.mark.parametrize("archive", ["run.zip", "file://{}/run.zip"])
def test_the_archive_of_an_input_is_an_input(cli, tmp_path, archive):
    with zipfile.ZipFile("run.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        packed.write("trace.json")
    url = f"zip://trace.json::{archive.format(tmp_path)}"
    assert "overwrite an input" in refused(cli, "report", url, "--html", "run.zip")


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("output", ["model/config.json", "blob"])
def test_a_configs_folder_stands_for_the_config(cli, tmp_path, link, output):
    Path("model").mkdir()
    Path("blob").write_text('{"hidden_size": 8}')
    link(tmp_path / "blob", "model/config.json")
    arguments = ["report", "trace.json", "--model-config", "model", "--json", output]
    assert "overwrite an input" in refused(cli, *arguments)


@pytest.mark.parametrize(
    "arguments",
    ["report run", "report trace.json --capture run", "shapes mine --out new --graphs run"],
)
def test_a_file_inside_an_input_folder_is_an_input(cli, arguments):
    Path("run/host").mkdir(parents=True)
    Path("run/host/rank1.json").write_bytes(b"\x89 no longer known as a trace")
    message = refused(cli, *arguments.split(), "--json", "run/host/rank1.json")
    assert "overwrite an input" in message


def test_an_input_stays_known_after_a_change_of_folder(monkeypatch):
    shutil.copy(SAMPLES / "device" / "v1.json", "device.json")
    report = rooflight.analyze("trace.json", device="device.json")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    for result in (report, rooflight.diff(report, report)):
        with pytest.raises(RooflightError, match="overwrite an input"):
            result.write_html("../device.json")


@pytest.mark.parametrize(
    "arguments",
    [
        "report . --json out.json --html out.html --export .",
        "report . --export out.xlsx",
        "report trace.json --export . --export-format parquet",
        "diff trace.json trace.json --json out.json --html out.html",
        f"graph {RECORDINGS[1]} --json out.json --dot out.dot",
    ],
)
def test_a_command_replaces_its_earlier_results_even_in_its_input_folder(cli, arguments):
    assert [cli(*arguments.split()).status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("sample", RECORDINGS, ids=lambda path: path.parent.name)
@pytest.mark.parametrize("name", ["run.json", "run.json.gz"])
def test_only_a_recording_replaces_an_earlier_recording(sample, name):
    for _ in range(2):
        check_output(name)
        save(name, [sample.read_bytes()])
    with pytest.raises(RooflightError, match="overwrite a trace"):
        write_file(name, "{}")
