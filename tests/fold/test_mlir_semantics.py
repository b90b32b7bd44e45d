"""The folded text verifies and computes the same, as judged by LLVM's tools."""

import random
import re

import pytest
from fold import mlir_programs
from fold.mlir_tools import BUFFERIZE, GEMMA, execute, mlir_opt

FORMS = {
    "as written": None,
    "custom": ["--mlir-print-debuginfo", "--mlir-print-elementsattrs-with-hex-if-larger=3"],
    "generic": ["--mlir-print-op-generic", "--mlir-print-debuginfo", "--mlir-print-local-scope"],
}


@pytest.mark.parametrize("aggressive", [False, True])
@pytest.mark.parametrize("seed, form", list(enumerate(FORMS)))
def test_random_programs_print_the_same_after_the_fold(fold_text, seed, form, aggressive):
    text, printed, foldable = mlir_programs.module(
        random.Random(2 * seed + aggressive), 12, aggressive=aggressive
    )
    if FORMS[form]:
        text = mlir_opt(text, *FORMS[form])

    result = fold_text(text, aggressive=aggressive)

    assert result.folded == foldable > 10
    assert execute(result.text) == execute(text) == printed


@pytest.mark.parametrize("aggressive", [False, True])
def test_many_random_programs_verify_and_fold_all_that_they_should(fold_text, aggressive):
    text, _, foldable = mlir_programs.module(random.Random(9), 120, aggressive=aggressive)
    result = fold_text(text, aggressive=aggressive)
    assert result.folded == foldable
    assert mlir_opt(result.text).count("tensor.extract ") == result.kept > 0


def test_the_gemma_pattern_has_no_copy_or_load_after_bufferization(fold_text):
    def transfers(text):
        return re.findall(r"memref\.(?:copy|load)", mlir_opt(text, BUFFERIZE))

    assert len(transfers(GEMMA)) == 2 + 3
    assert transfers(fold_text(GEMMA).text) == []


def test_blocks_out_of_order(fold_text):
    text = """\
func.func private @printI64(i64)
func.func @main() {
  %seven = arith.constant 7 : i64
  cf.br ^define
^use:
  %y = tensor.extract %numbers[%one] : tensor<2xi64>
  %sum = arith.addi %x, %y : i64
  call @printI64(%sum) : (i64) -> ()
  return
^define:
  %c0 = arith.constant 0 : index
  %indices = arith.constant dense<1> : tensor<1xindex>
  %one = tensor.extract %indices[%c0] : tensor<1xindex>
  %numbers = arith.constant dense<[10, 20]> : tensor<2xi64>
  %t = tensor.from_elements %seven : tensor<1xi64>
  %x = tensor.extract %t[%c0] : tensor<1xi64>
  cf.br ^use
}
"""
    result = fold_text(text)
    assert result.folded == 3
    assert "tensor" not in result.text
    assert execute(result.text) == [7 + 20]


@pytest.mark.parametrize("generic", [False, True])
def test_region_arguments_are_not_taken_for_the_values_of_other_regions(fold_text, generic):
    text = """\
func.func @f(%n: index, %out: tensor<4xi64>, %flag: i1) -> (i64, tensor<4xi64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %k = arith.constant dense<[1, 2, 3, 4]> : tensor<4xi64>
  scf.if %flag {
    %t = arith.constant dense<9> : tensor<4xi64>
    %i = arith.constant 3 : index
  }
  %pair:2 = scf.for %i = %c0 to %n step %c1 iter_args(%t = %k, %u = %out)
      -> (tensor<4xi64>, tensor<4xi64>) {
    %carried = tensor.extract %t[%c0] : tensor<4xi64>
    %moving = tensor.extract %k[%i] : tensor<4xi64>
    scf.yield %u, %t : tensor<4xi64>, tensor<4xi64>
  }
  affine.for %i = max affine_map<() -> (0, 1)>() to 4 {
    %moving = tensor.extract %k[%i] : tensor<4xi64>
  }
  scf.forall (%i) in (4) {
    %moving = tensor.extract %k[%i] : tensor<4xi64>
  }
  %mapped = linalg.map ins(%k : tensor<4xi64>) outs(%out : tensor<4xi64>) (%in: i64) {
    %mapped = tensor.from_elements %in : tensor<i64>
    %same = tensor.extract %mapped[] : tensor<i64>
    linalg.yield %same : i64
  }
  %i = arith.constant 2 : index
  %three = tensor.extract %k[%i] : tensor<4xi64>
  return %three, %pair#1 : i64, tensor<4xi64>
}
"""
    result = fold_text(mlir_opt(text, "--mlir-print-op-generic") if generic else text)
    reasons = [site.reason for site in result.sites]
    assert reasons == ["other-producer", *["dynamic-index"] * 3, None, None]
    assert result.sites[-1].to_constant == 3
    assert {site.function for site in result.sites} == {"f"}
    assert mlir_opt(result.text).count("tensor.extract ") == 4


@pytest.mark.parametrize("generic", [False, True])
@pytest.mark.parametrize(
    ("types", "total", "folds"),
    [
        ("2 1 2", "5", "yyyyy"),
        ("2 1 2", "?", "yyyyy"),
        ("2 ? 2", "5", "yyyyy"),
        ("2 ? 2", "?", "yynnn"),
        ("? ? 2", "5", "nnnyy"),
        ("2 1 ?", "?", "yyyyy"),
    ],
)
def test_a_concat_is_read_where_its_types_place_the_element(
    fold_text, generic, types, total, folds
):
    pieces = ([10, 11], [12], [13, 14])
    lines = ["func.func private @printI64(i64)", "func.func private @printNewline()"]
    lines.append("func.func @main() {")
    for at, (numbers, size) in enumerate(zip(pieces, types.split(), strict=True)):
        static = f"tensor<{len(numbers)}xi64>"
        lines.append(f"%k{at} = arith.constant dense<{numbers}> : {static}")
        lines.append(f"%p{at} = tensor.cast %k{at} : {static} to tensor<{size}xi64>")
    inputs = ", ".join(f"tensor<{size}xi64>" for size in types.split())
    lines.append(f"%all = tensor.concat dim(0) %p0, %p1, %p2 : ({inputs}) -> tensor<{total}xi64>")
    for at in range(5):
        lines.append(f"%i{at} = arith.constant {at} : index")
        lines.append(f"%x{at} = tensor.extract %all[%i{at}] : tensor<{total}xi64>")
        lines += [f"call @printI64(%x{at}) : (i64) -> ()", "call @printNewline() : () -> ()"]
    text = "\n".join([*lines, "return", "}"])
    text = mlir_opt(text, "--mlir-print-op-generic") if generic else text

    result = fold_text(text, aggressive=True)

    assert [site.reason for site in result.sites] == [
        None if mark == "y" else "dynamic-shape" for mark in folds
    ]
    assert ("tensor.concat" in result.text) == ("n" in folds)
    assert execute(result.text) == [10, 11, 12, 13, 14]
    assert sum(site.folds_if_aggressive for site in fold_text(text).sites) == result.folded


@pytest.mark.parametrize(
    ("axis", "at", "reason"),
    [(0, 2, "out-of-range"), (0, -1, "out-of-range"), (1, 0, "unreadable")],
)
def test_a_read_outside_a_concat_stays(fold_text, axis, at, reason):
    text = f"""\
func.func @f() -> i64 {{
  %i = arith.constant {at} : index
  %k = arith.constant dense<7> : tensor<1xi64>
  %all = tensor.concat dim({axis}) %k, %k : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64>
  %x = tensor.extract %all[%i] : tensor<2xi64>
  return %x : i64
}}
"""
    assert [site.reason for site in fold_text(text, aggressive=True).sites] == [reason]
