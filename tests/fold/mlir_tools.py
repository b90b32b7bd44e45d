"""LLVM's own tools, as the judge of what MLIR text means."""

import subprocess
from pathlib import Path

from support.needs import missing, program

# LLVM 19 bufferizes a concat only once its own pattern has turned it into inserts.
_SPLIT_CONCAT = Path(__file__).with_name("split_concat.mlir")
BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries"
_TO_LLVM = (
    f"--transform-preload-library=transform-library-paths={_SPLIT_CONCAT}",
    "--transform-interpreter",
    BUFFERIZE,
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--finalize-memref-to-llvm",
    "--convert-arith-to-llvm",
    "--convert-index-to-llvm",
    "--convert-func-to-llvm",
    "--reconcile-unrealized-casts",
)

GEMMA = """\
func.func @gemma(%q: tensor<?x2048xf16>) -> (i64, i64, i64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %dim = tensor.dim %q, %c0 : tensor<?x2048xf16>
  %batch = arith.index_cast %dim : index to i64
  %head = tensor.from_elements %batch : tensor<1xi64>
  %tail = arith.constant dense<[0, 512]> : tensor<2xi64>
  %none = tensor.empty() : tensor<3xi64>
  %part = tensor.insert_slice %head into %none[0] [1] [1] : tensor<1xi64> into tensor<3xi64>
  %all = tensor.insert_slice %tail into %part[1] [2] [1] : tensor<2xi64> into tensor<3xi64>
  %b = tensor.extract %all[%c0] : tensor<3xi64>
  %s = tensor.extract %all[%c1] : tensor<3xi64>
  %h = tensor.extract %all[%c2] : tensor<3xi64>
  return %b, %s, %h : i64, i64, i64
}
"""
GEMMA_FOLDED = """\
func.func @gemma(%q: tensor<?x2048xf16>) -> (i64, i64, i64) {
  %c0 = arith.constant 0 : index
  %dim = tensor.dim %q, %c0 : tensor<?x2048xf16>
  %batch = arith.index_cast %dim : index to i64
  %s = arith.constant 0 : i64
  %h = arith.constant 512 : i64
  return %batch, %s, %h : i64, i64, i64
}
"""


def _run(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[:3000]
    return done


def mlir_opt(text, *options):
    """Parse, verify and print."""
    return _run([program("mlir-opt-19"), *options], text).stdout


def dump(text, *options):
    return _run([program("mlir-opt-19"), "--mlir-disable-threading", *options], text).stderr


def execute(text):
    """The numbers that `@main` prints."""
    runner = program("mlir-cpu-runner-19")
    library = Path(runner).resolve().parents[1] / "lib/libmlir_c_runner_utils.so.19.1"
    if not library.exists():
        missing("needs libmlir-19")
    command = [runner, "-e", "main", "-entry-point-result=void", f"-shared-libs={library}"]
    return [int(word) for word in _run(command, mlir_opt(text, *_TO_LLVM)).stdout.split()]


def file_check(checks, text):
    _run([program("FileCheck-19"), str(checks)], text)
