"""`rooflight report --json` beside its peer, a bare decode and the first release.

Every side is a whole process. The sides take turns, and the median of each counts.

    python benchmarks/report_speed.py --work /tmp/rooflight-bench [--only peer shapes ...]

`peer` reads the OWLv2 trace repeated 10 times, beside HolisticTraceAnalysis, which is installed
under --work. Each other kind is read at two sizes, beside the release that git holds.
Exits with 1 if an aim is missed.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from speed_inputs import pytorch, system

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "65882b8"

HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
files = {0: sys.argv[1]}
analysis = TraceAnalysis(trace_files=files, trace_dir="/", include_last_profiler_step=True)
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
"""
BARE = """
import sys, msgspec
from isal import igzip
class Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    ts: float = 0
    dur: float = 0
class File(msgspec.Struct):
    traceEvents: list[Event]
msgspec.json.decode(igzip.open(sys.argv[1]).read(), type=File)
"""
# The maker, the larger size and the file's ending.
KINDS = {
    "owlv2": (pytorch.owlv2, 10, ".json.gz"),
    "dense": (pytorch.dense, 100, ".json.gz"),
    "shapes": (pytorch.shallow_shapes, 10_000, ".json.gz"),
    "deep-shapes": (pytorch.distinct_shapes, 10_000, ".json.gz"),
    "replays": (pytorch.graph_replays, 50_000, ".json.gz"),
    "nsight": (system.nsight, system.NSIGHT_COPIES, ".sqlite"),
    "rocprofv3-json": (system.rocprof_json, system.ROCPROF_JSON_COPIES, ".json"),
    "rocprofv3-csv": (system.rocprof_csv, system.ROCPROF_CSV_COPIES, ""),
}
# How many times as much the release should need, at the larger size.
AIMS = {
    "shapes": ("seconds", 3),
    "replays": ("seconds", 2),
    **dict.fromkeys(("nsight", "rocprofv3-json", "rocprofv3-csv"), ("mb", 2)),
}


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    mb: float


class Side(NamedTuple):
    command: list
    source: Path | None = None
    one_core: bool = False


def sampled_peak(process, ended):
    peak = 0
    while not ended.wait(0.2):
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
    return peak


def apart(function, *arguments):
    """In another process: a child's peak memory is never less than this one's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def kernels_in(report):
    return json.loads(report.read_text())["totals"]["kernels"]


def measure(side):
    """The peak memory is that of the largest process, or sampled over all of them together."""
    environment = os.environ | ({"PYTHONPATH": str(side.source)} if side.source else {})
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    core = {min(os.sched_getaffinity(0))}
    began = time.perf_counter()
    child = subprocess.Popen(
        list(map(str, side.command)),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment,
        preexec_fn=(lambda: os.sched_setaffinity(0, core)) if side.one_core else None,
    )
    with ThreadPoolExecutor(1) as sampler:
        ended = threading.Event()
        sampled = sampler.submit(sampled_peak, psutil.Process(child.pid), ended)
        _, status, used = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        ended.set()
    peak = sampled.result()
    if status:
        sys.exit(f"failed: {' '.join(map(str, side.command))[-200:]}")
    return Usage(seconds, used.ru_utime + used.ru_stime, max(peak, used.ru_maxrss * 1024) / 1e6)


class Bench:
    def __init__(self, work, rounds):
        self.work, self.rounds, self.missed = work, rounds, []

    def made(self, kind, size):
        """The file, and its number of kernels."""
        maker, _, ending = KINDS[kind]
        path, count = self.work / f"{kind}-{size}{ending}", self.work / f"{kind}-{size}.kernels"
        if not count.exists():
            count.write_text(str(apart(maker, path, size)))
        return path, int(count.read_text())

    def report(self, path, source=ROOT / "src", output="report.json", *, one_core=False):
        command = [sys.executable, "-m", "rooflight", "report", path, "--json", self.work / output]
        return Side(command, source, one_core)

    def medians(self, sides, kernels):
        runs = [[measure(side) for side in sides.values()] for _ in range(self.rounds)]
        found = apart(kernels_in, self.work / "report.json")
        if found != kernels:
            sys.exit(f"wrong result: {found:,} kernels, where the file has {kernels:,}")
        return {
            name: Usage(*map(statistics.median, zip(*usages, strict=True)))
            for name, usages in zip(sides, zip(*runs, strict=True), strict=True)
        }

    def aim(self, words, met):
        print(f"  {words}: {'met' if met else 'MISSED'}", flush=True)
        self.missed += [] if met else [words]

    def beside_the_peer(self):
        python = self.work / "hta/bin/python"
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", self.work / "hta"], check=True)
            packages = ["HolisticTraceAnalysis==0.5.0", "psutil"]
            subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        path, kernels = self.made("owlv2", 10)
        sides = {
            "Rooflight": self.report(path),
            "HTA 0.5.0": Side([python, "-c", HTA, path]),
            "Rooflight, one core": self.report(path, one_core=True),
            "bare decode, one core": Side([sys.executable, "-c", BARE, path], one_core=True),
        }
        medians = self.medians(sides, kernels)
        for name, usage in medians.items():
            show(name, usage)
        own, peer, alone, bare = medians.values()
        speed, memory = peer.seconds / own.seconds, peer.mb / own.mb
        effort = alone.cpu_seconds / bare.cpu_seconds
        self.aim(f"{speed:.1f} times HTA's speed, of 12", speed >= 12)
        self.aim(f"HTA needs {memory:.1f} times the memory, of 5", memory >= 5)
        self.aim(f"{effort:.2f} times the bare decode's CPU time, of 1.8", effort <= 1.8)

    def beside_the_release(self, kind):
        release = self.work / RELEASE
        if not release.exists():
            archive = self.work / "release.tar"
            subprocess.run(["git", "archive", "-o", archive, RELEASE, "src"], cwd=ROOT, check=True)
            shutil.unpack_archive(archive, release)
        for size in (KINDS[kind][1] // 10, KINDS[kind][1]):
            path, kernels = self.made(kind, size)
            sides = {
                f"{kind} {size:,}": self.report(path),
                f"  at {RELEASE}": self.report(path, release / "src", "release.json"),
            }
            own, earlier = (medians := self.medians(sides, kernels)).values()
            for name, usage in medians.items():
                show(name, usage)
        if kind in AIMS:
            figure, least = AIMS[kind]
            ratio = getattr(earlier, figure) / getattr(own, figure)
            self.aim(
                f"the release needs {ratio:.2f} times the {figure}, of {least}", ratio >= least
            )


def show(name, usage):
    print(f"{name:24}{usage.seconds:9.2f}{usage.cpu_seconds:9.2f}{usage.mb:9.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, required=True, help="folder for the large files")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=["peer", *KINDS], default=["peer", *KINDS])
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.work.resolve(), options.rounds)
    print(f"{'':24}{'seconds':>9}{'CPU':>9}{'peak MB':>9}")
    for kind in options.only:
        if kind == "peer":
            bench.beside_the_peer()
        else:
            bench.beside_the_release(kind)
    sys.exit(1 if bench.missed else 0)


if __name__ == "__main__":
    main()
