"""Rewriting a logic file, against only loading and dumping it with PyYAML's C classes.

    python benchmarks/gemm_normalize.py [LOGIC_FILE]

Exits with status 1 if normalising is not 3 times faster, or a file past a limit is slow to refuse.
"""

import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import yaml

from rooflight.core.errors import RooflightError
from rooflight.gemm.library.merge import MergeRules, merge_paths
from rooflight.gemm.library.normalize import normalize_file
from rooflight.gemm.library.rewrite import rewrite_file

SHARED = Path(os.environ.get("ROOFLIGHT_SHARED", Path(__file__).resolve().parents[2] / "shared"))
TARGET = 3
ROUNDS = 7
PAST_A_LIMIT = {
    "100,000 nested mappings": "{a: " * 100_000 + "}" * 100_000,
    "aliases that double 60 times": "a0: &a0 [0, 0]\n"
    + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
    "3,000 aliases of 10,000 values": f"a: &a [{'1, ' * 10_000}]\nb: [{'*a, ' * 3000}]\n",
}


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def refused(path: Path) -> None:
    try:
        normalize_file(path, path.with_suffix(".out"))
    except RooflightError as error:
        if "limit" in str(error):
            return
    raise SystemExit(f"{path} was not refused for its limit")


def main(path: Path, folder: Path) -> int:
    def pyyaml() -> None:
        data = yaml.load(path.read_text(), yaml.CSafeLoader)
        text = yaml.dump(data, Dumper=yaml.CSafeDumper, default_flow_style=None, sort_keys=False)
        (folder / "theirs.yaml").write_text(text)

    output = folder / "ours.yaml"
    commands: dict[str, Callable[[], object]] = {
        "PyYAML": pyyaml,
        "normalize": lambda: normalize_file(path, output),
        "set": lambda: rewrite_file(path, output, settings=["StaggerU=16"]),
        "merge with itself": lambda: merge_paths(path, path, output, MergeRules()),
    }
    warnings.simplefilter("ignore")
    rounds = [list(map(cpu_seconds, commands.values())) for _ in range(ROUNDS)]
    medians = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    ours, theirs = medians["normalize"], medians.pop("PyYAML")
    print(f"{path.name}, CPU time, median of {ROUNDS}. PyYAML takes {theirs:.3f} s")
    for name, seconds in medians.items():
        print(f"  {name} {seconds:.3f} s: {theirs / seconds:.1f} times faster")
    slowest = 0.0
    for name, text in PAST_A_LIMIT.items():
        (folder / "bad.yaml").write_text(text)
        seconds = cpu_seconds(lambda: refused(folder / "bad.yaml"))
        slowest = max(slowest, seconds)
        print(f"  refusing {name}: {seconds:.3f} s")
    return int(theirs < TARGET * ours or slowest > theirs)


if __name__ == "__main__":
    default = SHARED / "data/tensile/logic/gfx942_list_sk3_hhs.yaml"
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else default, Path(scratch)))
