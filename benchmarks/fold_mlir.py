"""Time `rooflight fold` on large MLIR modules, against mlir-opt's parse and print.

Run: python benchmarks/fold_mlir.py [--rounds N]. Needs mlir-opt-19. Times are CPU seconds of the
whole process, the median of the rounds, with the two programs taking turns. Exits with 1 if the
fold takes more than 4 times as long at 100,000 ops, or if its time grows faster than linearly.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

MLIR_OPT = "mlir-opt-19"
SIZES = (25_000, 100_000, 400_000)
MOST_RATIO = 4.0
# Linear growth gives 4 for 4 times the ops, and quadratic growth 16.
MOST_GROWTH = 6.0


def gemma_patterns(ops: int) -> str:
    """Ten ops a pattern, three of them extracts that fold."""
    lines = [f"%c{at} = arith.constant {at} : index" for at in range(3)]
    into = "into tensor<3xi64>"
    for n in range(ops // 10):
        lines += [
            f"%d{n} = arith.index_cast %batch : index to i64",
            f"%h{n} = tensor.from_elements %d{n} : tensor<1xi64>",
            f"%k{n} = arith.constant dense<[0, {n}]> : tensor<2xi64>",
            f"%e{n} = tensor.empty() : tensor<3xi64>",
            f"%u{n} = tensor.insert_slice %h{n} into %e{n}[0] [1] [1] : tensor<1xi64> {into}",
            f"%v{n} = tensor.insert_slice %k{n} into %u{n}[1] [2] [1] : tensor<2xi64> {into}",
            *(f"%x{n}_{at} = tensor.extract %v{n}[%c{at}] : tensor<3xi64>" for at in range(3)),
            f'"hip.use"(%x{n}_0, %x{n}_1, %x{n}_2) : (i64, i64, i64) -> ()',
        ]
    return _function(lines)


def one_chain(ops: int) -> str:
    """One chain of inserts, every element of which is read."""
    depth = ops // 5
    vector = f"tensor<{depth}xi64>"
    lines = [f"%v0 = tensor.empty() : {vector}"]
    for n in range(depth):
        lines += [
            f"%k{n} = arith.constant dense<{n}> : tensor<1xi64>",
            f"%v{n + 1} = tensor.insert_slice %k{n} into %v{n}[{n}] [1] [1]"
            f" : tensor<1xi64> into {vector}",
        ]
    for n in range(depth):
        lines += [
            f"%c{n} = arith.constant {n} : index",
            f"%x{n} = tensor.extract %v{depth}[%c{n}] : {vector}",
            f'"hip.use"(%x{n}) : (i64) -> ()',
        ]
    return _function(lines)


def generic_gemma_patterns(ops: int) -> str:
    command = [MLIR_OPT, "--allow-unregistered-dialect", "--mlir-print-op-generic"]
    return subprocess.check_output(command, input=gemma_patterns(ops), text=True)


def _function(lines: list[str]) -> str:
    return "\n  ".join(["func.func @f(%batch: index) {", *lines, "return"]) + "\n}\n"


def cpu_seconds(command: list[str | Path]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(make: Callable[[int], str], ops: int, rounds: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        model, output = Path(folder, "model.mlir"), Path(folder, "out.mlir")
        model.write_text(make(ops))
        times = [
            (
                cpu_seconds([MLIR_OPT, "--allow-unregistered-dialect", model, "-o", output]),
                cpu_seconds([sys.executable, "-m", "rooflight", "fold", model, "-o", output]),
            )
            for _ in range(rounds)
        ]
        if "tensor." in output.read_text():
            sys.exit(f"{make.__name__} did not fold completely")
    theirs, ours = map(statistics.median, zip(*times, strict=True))
    return theirs, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    passed = True
    print(f"{'module':24}{'ops':>9}{'mlir-opt':>10}{'fold':>8}{'ratio':>8}{'growth':>8}")
    for make in (gemma_patterns, generic_gemma_patterns, one_chain):
        previous = None
        for ops in SIZES:
            theirs, ours = measure(make, ops, rounds)
            growth = "" if previous is None else f"{ours / previous:8.1f}"
            times = f"{theirs:10.2f}{ours:8.2f}{ours / theirs:8.1f}"
            print(f"{make.__name__:24}{ops:9,}{times}{growth}")
            passed &= ops != 100_000 or ours <= MOST_RATIO * theirs
            passed &= previous is None or ours <= MOST_GROWTH * previous
            previous = ours
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
