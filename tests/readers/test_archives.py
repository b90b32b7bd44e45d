"""Traces as they arrive: compressed, in an archive, or through a pipe."""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import threading
import zipfile

import fsspec
import pytest
from support import ggml_files
from support import system_profilers as write
from support.needs import program, shared_path
from support.traces import H100, MI300X

from rooflight import RooflightError, analyze, analyze_job, execution_graph
from rooflight.core import archives, compression
from rooflight.readers import read_trace

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CODECS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}
TRACE = json.dumps(write.training(H100).document()).encode()
LAUNCHES = 21


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(files, **links):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, (kind, target) in links.items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return packed.getvalue()


ARCHIVES = {
    "zip": zipped,
    "tar": tarred,
    **{
        f"tar.{name}": lambda files, pack=pack: pack(tarred(files)) for name, pack in CODECS.items()
    },
}


def ranks(count, folder="job/"):
    return {
        f"{folder}rank{rank}.json": json.dumps(
            {"distributedInfo": {"rank": rank, "world_size": count}} | json.loads(TRACE)
        ).encode()
        for rank in range(count)
    }


def saved(name, content):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(content)
    return name


@pytest.fixture(autouse=True)
def leaves_no_copy(tmp_path, monkeypatch):
    for name in ("work", "scratch"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    yield
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.fixture
def piped(monkeypatch):
    return lambda data: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


def refusal(path):
    with pytest.raises(RooflightError) as raised:
        read_trace(path)
    assert raised.value.path.startswith(path) and raised.value.hint
    return raised.value.cause


def _ggml(folder):
    recording = ggml_files.Recording()
    ggml_files.transformer(recording, layers=1)
    return recording.save(folder)


FORMATS = {
    "torch": lambda folder: write.training(H100).save(folder),
    "rocprof json": lambda folder: write.rocprof_json(folder, write.training(MI300X)),
    "rocpd": lambda folder: write.rocpd(folder, write.training(MI300X)),
    "nsight": lambda folder: write.nsight(folder, write.training(H100)),
    "ggml": _ggml,
}


@pytest.mark.parametrize("make", FORMATS.values(), ids=FORMATS)
def test_every_format_reads_the_same_however_it_arrives(tmp_path, piped, make):
    path = make(tmp_path)
    expected, content = read_trace(path).launches, path.read_bytes()
    beside = {f"a/b/c/d/{path.name}": content, "__MACOSX/._a": b"\0"}
    forms = [CODECS[name](content) for name in ("zst", "bz2", "xz")]
    for form in [*forms, zipped(beside), ARCHIVES["tar.zst"](beside)]:
        assert read_trace(saved("download", form)).launches.equals(expected)
    piped(forms[0])
    assert read_trace("-").launches.equals(expected)


@pytest.mark.parametrize("pack", CODECS.values(), ids=CODECS)
def test_joined_streams_are_one_file(pack):
    trace = read_trace(saved("trace", pack(TRACE[:3000]) + pack(TRACE[3000:])))
    assert (trace.launches.height, trace.warnings) == (LAUNCHES, ())


def test_the_format_before_xz_is_read_too():
    packed = lzma.compress(TRACE, lzma.FORMAT_ALONE)
    assert read_trace(saved("trace.json.lzma", packed)).launches.height == LAUNCHES
    assert "lzma data is damaged" in refusal(saved("bad", packed[:13] + b"\xff" * 99))


def test_the_tar_program_writes_what_is_read():
    saved("trace.json", TRACE)
    for style in ("pax", "ustar", "v7"):
        subprocess.run([program("tar"), f"--format={style}", "-czf", "../a", "."], check=True)
        assert read_trace("../a").launches.height == LAUNCHES


def test_a_run_of_csv_files_is_one_trace(tmp_path):
    folder = write.rocprof_csv(tmp_path, write.training(MI300X))
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    packed = {f"host/{name}.xz": lzma.compress(content) for name, content in files.items()}
    for form in (zipped(files), tarred(packed)):
        trace = read_trace(saved("run", form))
        assert trace.launches.equals(read_trace(folder).launches)


@pytest.mark.parametrize("pack", ARCHIVES.values(), ids=ARCHIVES)
def test_a_file_in_an_archive_can_be_named(pack):
    saved("run", pack(ranks(2) | {"job/notes.txt": b"slow"}))
    assert read_trace("run/job/rank1.json").rank == 1
    assert "no such file" in refusal("run/job/rank2.json")
    with pytest.raises(RooflightError, match=r"2 traces\n.*run.job.rank0\.json"):
        read_trace("run")


def test_a_job_is_unpacked_once_for_all_its_workers(cli, piped):
    piped(ARCHIVES["tar.zst"](ranks(2) | {"job/config.json": b"{}"}))
    document = cli("report", "-", "--workers", 2, "--json", "-").json
    assert [rank["rank"] for rank in document["ranks"]] == [0, 1]
    assert document["job"]["unreadable"] == []
    assert [os.path.split(path)[1] for path in document["job"]["ignored"]] == ["config.json"]


def job_paths(*arguments):
    found = analyze_job(arguments, workers=1).to_dict()
    return [rank["path"].replace(os.sep, "/") for rank in found["ranks"]], found["job"]


def test_jobs_in_archives_of_each_host_in_globs_and_behind_urls(tmp_path):
    files = list(ranks(3, folder="").items())
    hosts = {"a.tgz": gzip.compress(tarred(dict(files[:2]))), "b.zip": zipped(dict(files[2:]))}
    url = f"memory://{tmp_path.name}/run.zip"
    fsspec.filesystem("memory").pipe(url, zipped(hosts | {"c.zip": hosts["b.zip"][:99]}))
    paths, job = job_paths(url)
    assert paths == [
        f"{url}/a.tgz/rank0.json",
        f"{url}/a.tgz/rank1.json",
        f"{url}/b.zip/rank2.json",
    ]
    assert [file["path"] for file in job["unreadable"]] == [f"{url}/c.zip"]
    assert job_paths(f"{url}/a.tgz/*1.json")[0] == [f"{url}/a.tgz/rank1.json"]


def test_archives_beside_traces_and_checkpoints_stay_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "unpack", None)
    system, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    others = {"job.zip": zipped(ranks(2)), "job/model.pt": zipped({"data.pkl": b""})}
    for name, content in (ranks(2) | {"job/job.zip": others["job.zip"]} | others).items():
        system.pipe(f"{url}/{name}", content)
    paths, job = job_paths(f"{url}/job")
    assert (len(paths), len(job["ignored"]), job["duplicates"]) == (2, 2, [])


def test_every_command_takes_an_archive_and_standard_input(cli, piped, tmp_path):
    archive = saved("run.zip", zipped({"run/trace.json.zst": zstd.compress(TRACE), "log": b"ok"}))
    plain = cli("report", saved("trace.json", TRACE), "--json", "-").json
    whole = cli("report", archive, "--scale", "mm=0.5", "--json", "-").json
    assert whole["totals"] == plain["totals"] and whole["what_if"]
    piped(lzma.compress(TRACE))
    assert cli("diff", archive, "-", "--json", "-").json["change_share"] == 0
    piped(zipped({"trace.json": TRACE}))
    assert cli("predict", "-", "--on", "B200").status == 0
    piped(TRACE)
    assert "hold no attention" in cli("shapes", "mine", "--trace", "-", "--out", "s").err
    piped(tarred({"ggml.json": _ggml(tmp_path).read_bytes()}))
    assert cli("graph", "-").status == 0
    assert "would overwrite a trace" in cli("report", "trace.json", "--html", archive).err


def test_the_companions_of_a_trace_may_be_in_an_archive(piped):
    paths = [shared_path(f"data/traces/a100-simple-add.{end}") for end in ("json.gz", "et.json.gz")]
    piped(tarred({path.name: path.read_bytes() for path in paths}))
    found = execution_graph("-", execution_trace="-").to_dict()
    assert (
        found["launches"]
        == execution_graph(paths[0], execution_trace=paths[1]).to_dict()["launches"]
    )
    saved("capture.zip", zipped({"a/0.json": TRACE, "a/1.json": TRACE}))
    with pytest.raises(RooflightError, match=r"capture\.zip: it records no graph being captured"):
        analyze(paths[0], capture="capture.zip")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_read_once(cli):
    os.mkfifo("pipe")
    threading.Thread(target=saved, args=("pipe", gzip.compress(TRACE)), daemon=True).start()
    assert cli("report", "pipe", "--json", "-").json["totals"]["launches"] == LAUNCHES


def test_empty_standard_input_and_a_terminal_are_refused(piped, monkeypatch):
    piped(b"")
    assert refusal("-") == "it is empty"
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    assert refusal("-") == "nothing is piped to standard input"


def test_an_archive_without_a_trace_says_what_it_holds():
    assert "Nsight Systems report" in refusal(saved("a", zipped({"run.nsys-rep": bytes(99)})))
    assert "no trace" in refusal(saved("b", zipped({"a.txt": b"a", "b.txt": b"b"})))
    assert "no trace" in refusal(saved("c", zipped({})))


def test_no_name_or_link_leads_out_of_the_copy(tmp_path):
    outside = write.training(H100).save(tmp_path)
    links = {"soft.json": (tarfile.SYMTYPE, str(outside)), "hard": (tarfile.LNKTYPE, str(outside))}
    links["again.json"] = (tarfile.LNKTYPE, "../../first.json")
    saved("run.tar", tarred({"../../first.json": TRACE, f"{tmp_path}/new": b""}, **links))
    before = sorted(tmp_path.rglob("*"))
    for name in ("first.json", "again.json"):
        assert read_trace(f"run.tar/{name}").launches.height == LAUNCHES
    for name in ("soft.json", "hard"):
        assert "no such file" in refusal(f"run.tar/{name}")
    assert sorted(tmp_path.rglob("*")) == before


def test_a_tar_that_loses_ranks_is_refused():
    whole, first = tarred(ranks(2)), len(tarred(ranks(1)).rstrip(b"\0"))
    second = -(-first // 512) * 512
    for cut in (second, second + 100):
        assert "cut off" in refusal(saved("run.tar", whole[:cut]))
    damaged = whole[:second] + b"?" + whole[second + 1 :]
    assert f"no valid header at byte {second:,}" in refusal(saved("run.tar", damaged))


def test_a_password_is_named():
    packed = bytearray(zipped({"trace.json": TRACE}))
    packed[packed.index(b"PK\1\2") + 8] |= 1
    assert refusal(saved("run.zip", packed)) == "this archive needs a password"


@pytest.mark.parametrize("pack", [*CODECS.values(), zipped, ARCHIVES["tar.zst"]])
def test_bombs_are_refused(pack, monkeypatch):
    monkeypatch.setattr(compression, "FREE_BYTES", 1 << 20)
    content = b'{"traceEvents": [' + b" " * (4 << 20)
    bomb = pack(content if pack in CODECS.values() else {"trace.json": content})
    assert "limit of 500 times its size" in refusal(saved("bomb", bomb))


def test_the_limits_of_members_size_and_nesting(monkeypatch):
    nested = zipped({"b.zip": zipped({"c.zip": zipped({"trace.json": TRACE})})})
    assert "deeper than the limit of 2" in refusal(saved("a.zip", nested))
    assert "limit of 32" in refusal(saved("deep.tar", tarred({"a/" * 40 + "trace.json": TRACE})))
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)
    assert "limit of 2 files" in refusal(saved("many.tar", tarred(ranks(3))))
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    assert "GiB" in refusal(saved("large.zip", zipped(ranks(1))))


@pytest.mark.parametrize("name", [*CODECS, *ARCHIVES])
def test_a_truncated_or_mutated_file_gets_a_result_or_a_message(name):
    rng = random.Random(name)
    whole = CODECS[name](TRACE) if name in CODECS else ARCHIVES[name]({"a/trace.json": TRACE})
    refused = 0
    for _ in range(int(os.environ.get("ROOFLIGHT_MUTATIONS", 16))):
        changed = bytearray(whole[: rng.choice([None, rng.randrange(len(whole))])])
        for _ in range(rng.randrange(3) if changed else 0):
            changed[rng.randrange(min(len(changed), rng.choice([600, 10**6])))] = rng.randrange(256)
        try:
            assert read_trace(saved("download", changed)).launches.height <= LAUNCHES
        except RooflightError as error:
            assert error.path.startswith("download") and error.hint
            refused += 1
    assert refused > 2


def test_a_damaged_archive_behind_an_fsspec_url_gets_a_message():
    saved("run.zip", zipped({"trace.json": TRACE})[:200])
    assert "damaged or cut off" in refusal("zip://trace.json::run.zip")
