"""A full disk, a closed stream, a lack of memory and SIGTERM, each in a real process."""

import gzip
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from ranks.jobs import data_parallel
from support.needs import library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and devices")

ROOFLIGHT = f"{sys.executable} -m rooflight"
# A command that has a scratch file, a scratch folder and a child process when it does ACTION.
BUSY = """
import os, sys, time
from rooflight.cli import main
from rooflight.core.files import atomic_output
from rooflight.core.processes import child_process
from rooflight.core.scratch import scratch_folder

def work(*_, **__):
    with atomic_output("out.json") as scratch, scratch_folder() as folder:
        scratch.write_text("half")
        (folder / "copy").write_text("half")
        ACTION

def wait():
    with child_process(["sleep", "60"]) as child:
        print(child.pid, flush=True)
        time.sleep(60)

main.command_line = lambda command: work
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.chdir(tmp_path)
    Path("out.json").write_text("old")


def shell(command, **streams):
    return subprocess.run(
        ["bash", "-c", command], stderr=subprocess.PIPE, text=True, timeout=120, **streams
    )


@contextmanager
def started(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *arguments], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_one_message(status, errors, words):
    assert status == 2, errors
    headline, hint = errors.splitlines()
    assert headline.startswith("error: ")
    assert words in headline
    assert hint.startswith("  ")


def assert_nothing_left(*others):
    left = {str(path) for path in Path().rglob("*") if path.is_file()}
    assert left == {"out.json", *others}
    assert not list(Path("temporary").iterdir())
    assert Path("out.json").read_text() == "old"


@pytest.mark.parametrize("arguments", ["devices", "devices --json -", "--help"])
@pytest.mark.parametrize(("target", "words"), [(">/dev/full", "no space"), (">&-", "closed")])
def test_standard_output_that_takes_nothing(arguments, target, words):
    done = shell(f"{ROOFLIGHT} {arguments} {target}")
    assert_one_message(done.returncode, done.stderr, words)


@pytest.mark.parametrize("arguments", ["devices", "devices --json -", "--help"])
def test_a_pipe_whose_reader_has_gone(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    done = shell(f"{ROOFLIGHT} {arguments}", stdout=writing)
    os.close(writing)
    assert_one_message(done.returncode, done.stderr, "closed")


@pytest.mark.parametrize("target", ["2>/dev/full", "2>&-"])
def test_without_standard_error_the_status_still_tells(target):
    assert shell(f"{ROOFLIGHT} devices absent {target}").returncode == 2
    assert shell(f"{ROOFLIGHT} devices >/dev/null {target}").returncode == 0


@pytest.mark.parametrize(
    "output", ["--json out.json", "--html o.html", "--export o.xlsx", "--export o.parquet"]
)
def test_a_disk_that_fills_up(output):
    data_parallel(1).save(Path())
    done = shell(f"ulimit -f 1; {ROOFLIGHT} report rank0.json {output}")
    errors = "\n".join(line for line in done.stderr.splitlines() if not line.startswith("warning"))
    assert_one_message(done.returncode, errors, "cannot write")
    assert_nothing_left("rank0.json")


def test_a_temporary_folder_that_fills_up():
    Path("run.db.gz").write_bytes(gzip.compress(b"SQLite format 3\0" + bytes(1 << 16)))
    done = shell(f"ulimit -f 1; {ROOFLIGHT} report run.db.gz")
    assert_one_message(done.returncode, done.stderr, "cannot write temporary files")
    assert_nothing_left("run.db.gz")


LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))"


@pytest.mark.parametrize(
    "action",
    [
        f"{LIMIT}; bytearray(16 << 30)",
        f"import polars; {LIMIT}; polars.int_range(1 << 32, eager=True).sum()",
        "os.kill(os.getpid(), 9)",
    ],
    ids=["in Python", "in Polars", "killed by the system"],
)
def test_a_lack_of_memory(action):
    with started("-c", BUSY.replace("ACTION", action) + "main.main()") as process:
        errors = process.communicate(timeout=120)[1]
    assert_one_message(process.returncode, errors, "memory")
    assert_nothing_left()


def test_another_crash_is_not_blamed_on_memory():
    with started("-c", BUSY.replace("ACTION", "1 / 0") + "main.main()") as process:
        assert "ZeroDivisionError" in process.communicate(timeout=120)[1]
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("call", "sent", "status", "message"),
    [
        ("main.main()", signal.SIGTERM, 2, "error: stopped by SIGTERM\n"),
        ("main.main([])", signal.SIGTERM, 2, "error: stopped by SIGTERM\n"),
        ("main.main()", signal.SIGKILL, -signal.SIGKILL, "error: stopped by SIGTERM\n"),
        # A program that uses the API ends as it would have without Rooflight.
        ("work()", signal.SIGTERM, -signal.SIGTERM, ""),
    ],
)
def test_a_signal_leaves_no_file_and_no_process(call, sent, status, message):
    with started("-c", BUSY.replace("ACTION", "wait()") + call) as process:
        child = int(process.stdout.readline())
        process.send_signal(sent)
        errors = process.communicate(timeout=30)[1]
    assert (process.returncode, errors) == (status, message)
    assert not library("psutil").pid_exists(child)
    assert_nothing_left()


def test_sigterm_ends_the_workers_of_a_job():
    psutil = library("psutil")
    data_parallel(64).save(Path())
    with started("-m", "rooflight", "report", ".", "--workers", "2") as process:
        family = []
        while len(family) < 3 and process.poll() is None:
            time.sleep(0.02)
            family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        errors = process.communicate(timeout=30)[1]
    assert (process.returncode, errors) == (2, "error: stopped by SIGTERM\n")
    assert not [member for member in family if member.is_running()]
    assert_nothing_left(*(f"rank{rank}.json" for rank in range(64)))
