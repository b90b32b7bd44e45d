"""Which advice a slow kernel's shape and name support."""

from rooflight.analysis.ops.rows import Row
from rooflight.core.ops import Attention, Gemm
from rooflight.core.trace import Ints
from rooflight.findings.advice import Need
from rooflight.findings.rule import Subject

_TUNED_HEAD_SIZES = (64, 128, 256)
# A batch of matrices with no side above this wastes most of every tile.
_TINY_SIDE, _MANY = 16, 256
# PyTorch's elementwise kernels for operands that it cannot load as vectors.
_UNVECTORISED = r"native::(unrolled_)?elementwise_kernel(_manual_unroll)?<"
_BY_FAMILY = {"moe": Need.TUNE_MOE, "fused": Need.TUNE_FUSED}


def advice_for_kernel(subject: Subject, row: Row, launches: Ints) -> str:
    """`launches` are those of the op, whose slowest shape is `row`."""
    trace, shape = subject.analysis.trace, row.cost.shape if row.cost else None
    if trace.on_cpu and trace.framework != "ggml":
        return subject.advise(Need.TUNE_ON_CPU)
    if row.family == "gemm":
        return _for_gemm(subject, row, shape if isinstance(shape, Gemm) else None)
    if row.family == "attention":
        if (
            isinstance(shape, Attention)
            and shape.head_dim not in _TUNED_HEAD_SIZES
            and not shape.paged
            and trace.framework != "ggml"
        ):
            return subject.advise(Need.PAD_HEADS, size=shape.head_dim)
        return subject.advise(Need.TUNE_ATTENTION)
    if row.family == "conv":
        return subject.advise(Need.TUNE_CONV)
    ran = trace.launches["name", "dur_ns"][launches]
    unvectorised = ran["dur_ns"].filter(ran["name"].str.contains(_UNVECTORISED))
    if 2 * unvectorised.sum() > ran["dur_ns"].sum():
        return subject.advise(Need.PLAIN_OPERANDS)
    return subject.advise(_BY_FAMILY.get(row.family, Need.INSPECT_KERNEL))


def _for_gemm(subject: Subject, row: Row, gemm: Gemm | None) -> str:
    if gemm and gemm.batch >= _MANY and min(gemm.m, gemm.n) <= _TINY_SIDE:
        return subject.advise(Need.RESHAPE_TINY_GEMMS)
    if "aiter" in row.name:
        return subject.advise(Need.TUNE_AITER_GEMM)
    return subject.advise(Need.TUNE_GEMM_ON_AMD if subject.vendor == "amd" else Need.TUNE_GEMM)
