"""A GEMM as a `hipblaslt-bench` command, with its options in the order of hipBLASLt's own log."""

from rooflight.core.reproduction import CannotReproduceError
from rooflight.gemm.tuning.blas import BlasGemm

_TYPES = {
    "float64": "f64_r",
    "float32": "f32_r",
    "float16": "f16_r",
    "bfloat16": "bf16_r",
    "float8_e4m3fn": "f8_r",
    "float8_e5m2": "bf8_r",
    "float8_e4m3fnuz": "f8_fnuz_r",
    "float8_e5m2fnuz": "bf8_fnuz_r",
    "int8": "i8_r",
    "int32": "i32_r",
}
# The types that are added up in another than FP32.
_ACCUMULATORS = {"float64": "f64_r", "int8": "i32_r"}
_SCALE_MODES = {"scalar": 1, "vector": 2}


def _type(dtype: str) -> str:
    if dtype not in _TYPES:
        raise CannotReproduceError(f"hipblaslt-bench has no type for {dtype}")
    return _TYPES[dtype]


def bench_line(gemm: BlasGemm) -> str:
    matrices = gemm.a, gemm.b, gemm.d
    # A single column may have any stride in PyTorch, while BLAS wants room for its rows.
    lda, ldb, ldd = lds = [
        matrix.ld if columns > 1 else rows
        for matrix, rows, columns in zip(matrices, gemm.rows, gemm.columns, strict=True)
    ]
    accumulator = _ACCUMULATORS.get(gemm.a.dtype, "f32_r")
    words = [
        f"hipblaslt-bench --api_method c -m {gemm.m} -n {gemm.n} -k {gemm.k}",
        f"--lda {lda} --ldb {ldb} --ldc {ldd} --ldd {ldd}",
        f"--stride_a {gemm.a.stride} --stride_b {gemm.b.stride}",
        f"--stride_c {gemm.d.stride} --stride_d {gemm.d.stride}",
        f"--alpha {gemm.alpha:g} --beta {gemm.beta:g}",
        f"--transA {gemm.transposes[0]} --transB {gemm.transposes[1]}",
        f"--batch_count {gemm.batch or 1}",
    ]
    if gemm.scaling:
        words.append("--scaleA {0} --scaleB {0}".format(_SCALE_MODES[gemm.scaling]))
    if gemm.bias:
        words.append("--bias_vector --bias_source d")
    words += [
        f"--a_type {_type(gemm.a.dtype)} --b_type {_type(gemm.b.dtype)}",
        f"--c_type {_type(gemm.d.dtype)} --d_type {_type(gemm.d.dtype)}",
        f"--scale_type {accumulator}",
    ]
    if gemm.bias:
        words.append(f"--bias_type {_type(gemm.bias)}")
    words.append(f"--compute_type {'xf32_r' if gemm.tf32 else accumulator}")
    words.append(f"--activation_type {gemm.activation or 'none'}")
    spans = zip(matrices, lds, gemm.columns, strict=True)
    # Without this the bench widens a stride by which the matrices are shared or interleaved.
    if (gemm.batch or 1) > 1 and any(matrix.stride < ld * columns for matrix, ld, columns in spans):
        words.append("--any_stride")
    return " ".join(words)
