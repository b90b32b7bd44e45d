"""The call that PyTorch makes to cuBLAS or hipBLASLt for a matrix product.

BLAS is column-major. A row-major result is its transpose there, so PyTorch asks for
C^T = B^T A^T: the operands change places, and so do M and N.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

from rooflight.core.cost import UnknownCostError
from rooflight.core.opcall import Argument, OpCall, TensorList
from rooflight.core.ops import Gemm
from rooflight.core.reproduction import CannotReproduceError, torch_type
from rooflight.core.tensor import Tensor
from rooflight.costs.registry import find_model
from rooflight.gemm.kernel_names import decode_kernel_name

# Where the first of the two matrices stands among each op's arguments.
_FIRST_MATRIX = {
    **{f"aten::{op}": 0 for op in ("mm", "bmm", "_int_mm", "_scaled_mm", "_scaled_mm_v2")},
    **{f"aten::{op}": 1 for op in ("addmm", "addmm_", "_addmm_activation", "baddbmm", "baddbmm_")},
}
_NVIDIA_TRANSPOSES = re.compile(r"_([nt]{2})(?![a-z\d])|^nvjet\w*_([NT]{2})[NT]$")

Scaling = Literal["scalar", "vector"]


@dataclass(frozen=True)
class Matrix:
    """`dtype` is PyTorch's name. `ld` and `stride` count elements to the next column and matrix."""

    dtype: str
    transposed: bool
    ld: int
    stride: int = 0


@dataclass(frozen=True)
class BlasGemm:
    """D = alpha op(A) op(B) + beta C, column-major, where op(A) is m x k."""

    m: int
    n: int
    k: int
    # None for an op without a batch axis.
    batch: int | None
    a: Matrix
    b: Matrix
    d: Matrix
    tf32: bool = False
    alpha: float = 1.0
    beta: float = 0.0
    # The type of a vector that the kernel itself adds to each column.
    bias: str | None = None
    activation: Literal["relu", "gelu"] | None = None
    scaling: Scaling | None = None
    kernel: str = ""
    notes: tuple[str, ...] = ()

    @property
    def transposes(self) -> str:
        return "".join("T" if matrix.transposed else "N" for matrix in (self.a, self.b))

    @property
    def rows(self) -> tuple[int, int, int]:
        """Of A, B and D as they are stored, which is the least `ld` of each."""
        a, b = self.a.transposed, self.b.transposed
        return self.k if a else self.m, self.n if b else self.k, self.m

    @property
    def columns(self) -> tuple[int, int, int]:
        a, b = self.a.transposed, self.b.transposed
        return self.m if a else self.k, self.k if b else self.n, self.n

    @property
    def size(self) -> tuple[int, int, int, int]:
        """In Tensile's order."""
        return self.m, self.n, self.batch or 1, self.k

    def noting(self, note: str) -> "BlasGemm":
        return replace(self, notes=(*self.notes, note))


def blas_gemm(call: OpCall, arch: str | None, *, tf32: bool = False) -> BlasGemm:
    kernel = call.kernels[0] if call.kernels else ""
    call = _library_call(call)
    shape, first = _shape_of(call), _FIRST_MATRIX[call.name]
    left, right = (call.args or ())[first : first + 2]
    assert isinstance(left, Tensor) and isinstance(right, Tensor)
    if not len(left.shape) == len(right.shape) == (3 if "bmm" in call.name else 2):
        raise CannotReproduceError("its matrices have the wrong number of axes")
    if not shape.m * shape.n * shape.k * shape.batch:
        raise CannotReproduceError("one of its sizes is 0")
    named = _named_transposes(kernel)
    operands = [
        (tensor, torch_type(tensor.dtype, call, position, arch))
        for position, tensor in enumerate((left, right), first)
    ]
    result = _result(call, Tensor((*left.shape[:-1], shape.n), shape.out_dtype))
    swapped = _is_row_major_result(result)
    (a, a_type), (b, b_type) = operands[::-1] if swapped else operands
    gemm = BlasGemm(
        m=shape.n if swapped else shape.m,
        n=shape.m if swapped else shape.n,
        k=left.shape[-1],
        batch=shape.batch if len(left.shape) == 3 else None,
        a=_matrix(_with_strides(a, named, 0, swapped), a_type, swapped),
        b=_matrix(_with_strides(b, named, 1, swapped), b_type, swapped),
        d=_result_matrix(result, torch_type(result.dtype, call, None, arch), swapped),
        tf32=tf32 and a_type == "float32",
        kernel=kernel,
    )
    if not (left.strides and right.strides):
        source = "come from the kernel's name" if named else "are a guess"
        gemm = gemm.noting(f"the trace has no strides, so the transposes {source}")
    elif named and named != gemm.transposes and "Cijk_" in kernel:
        gemm = gemm.noting("the kernel that ran has other transposes than the strides imply")
    if "scaled" in call.name:
        return _with_scales(gemm, call, shape, arch)
    return _with_added_term(gemm, call, swapped) if first else gemm


def _library_call(call: OpCall) -> OpCall:
    """An engine's own op may do no more than call one of PyTorch's."""
    inner = [called for called in call.inner if called.name in _FIRST_MATRIX]
    if call.name not in _FIRST_MATRIX and len(inner) == 1:
        call = inner[0]
    if call.args is None:
        raise CannotReproduceError("the trace has no op with shapes for it")
    if call.name not in _FIRST_MATRIX:
        raise CannotReproduceError("it is not one GEMM of the BLAS library")
    return call


def _shape_of(call: OpCall) -> Gemm:
    model, first = find_model(call.name), _FIRST_MATRIX[call.name]
    try:
        shape = model.cost(call).shape if model else None
    except UnknownCostError as error:
        raise CannotReproduceError(str(error)) from error
    matrices = [arg for arg in (call.args or ())[first : first + 2] if isinstance(arg, Tensor)]
    if not isinstance(shape, Gemm) or len(matrices) < 2:
        raise CannotReproduceError("its sizes are unknown")
    return shape


def _named_transposes(kernel: str) -> str | None:
    decoded = decode_kernel_name(kernel)
    if decoded is None or decoded.library == "tensile":
        return decoded.transposes if decoded else None
    found = _NVIDIA_TRANSPOSES.search(kernel)
    return (found[1] or found[2]).upper() if found else None


def _dense(shape: tuple[int, ...], *, row_major: bool = True) -> tuple[int, ...]:
    rows, columns = shape[-2:]
    return (rows * columns, *((columns, 1) if row_major else (1, rows)))[-len(shape) :]


def _with_strides(tensor: Tensor, named: str | None, operand: int, swapped: bool) -> Tensor:
    if tensor.strides:
        return tensor
    row_major = named is None or (named[operand] == "T") != swapped
    return replace(tensor, strides=_dense(tensor.shape, row_major=row_major))


def _result(call: OpCall, new: Tensor) -> Tensor:
    """The tensor that the op writes: its `out=`, its first argument, or a new one."""
    arguments = call.args or ()
    has_out = len(arguments) > _FIRST_MATRIX[call.name] + 2
    given = arguments[0] if call.name.endswith("_") else arguments[-1] if has_out else None
    if isinstance(given, Tensor) and given.shape == new.shape and given.strides:
        return given
    return replace(new, strides=_dense(new.shape))


def _fits(tensor: Tensor, *, row_major: bool) -> bool:
    """Whether BLAS can read it in place as stored in that order."""
    assert tensor.strides
    (rows, columns), (down, across) = tensor.shape[-2:], tensor.strides[-2:]
    return (across == 1 and down >= columns) if row_major else (down == 1 and across >= rows)


def _stored_order(matrix: Tensor) -> bool | None:
    """For two axes: True if row-major, False if column-major, None if it has to be copied."""
    assert matrix.strides
    axes = list(zip(matrix.shape, matrix.strides, strict=True))
    for row_major in (True, False):
        dense = _dense(matrix.shape, row_major=row_major)
        # An axis of one element may have any stride, and such a matrix counts as row-major.
        if all(size == 1 or own == step for (size, own), step in zip(axes, dense, strict=True)):
            return row_major
    return next((order for order in (False, True) if _fits(matrix, row_major=order)), None)


def _is_row_major_result(result: Tensor) -> bool:
    if len(result.shape) == 2:
        return _stored_order(result) is not False
    assert result.strides
    (_, rows, columns), (_, down, across) = result.shape, result.strides
    if down == 1 and (columns == 1 or across >= rows):
        return False
    return across == 1 and (rows == 1 or down >= columns)


def _matrix(tensor: Tensor, dtype: str, swapped: bool) -> Matrix:
    if len(tensor.shape) == 2:
        row_major = _stored_order(tensor)
    else:
        # With a batch, the order that needs no transpose is tried first.
        orders = (swapped, not swapped)
        row_major = next((order for order in orders if _fits(tensor, row_major=order)), None)
    strides = _dense(tensor.shape) if row_major is None else tensor.strides
    assert strides
    row_major = row_major is not False
    batch_stride = strides[0] if len(strides) == 3 else 0
    return Matrix(dtype, row_major != swapped, strides[-2 if row_major else -1], batch_stride)


def _result_matrix(result: Tensor, dtype: str, swapped: bool) -> Matrix:
    strides = result.strides or ()
    if strides[-1 if swapped else -2] != 1 and 1 not in result.shape[-2:]:
        strides = _dense(result.shape, row_major=swapped)
    return Matrix(dtype, False, strides[-2 if swapped else -1], strides[0] if strides[2:] else 0)


def _number(value: Argument) -> float:
    return float(value) if isinstance(value, int | float) and abs(value) < 1e300 else 1.0


def _with_added_term(gemm: BlasGemm, call: OpCall, swapped: bool) -> BlasGemm:
    """A vector is added by the kernel. Anything else is copied into the result, and is C."""
    added, *_ = arguments = call.args or ()
    scalars = [argument for argument in arguments[3:] if not isinstance(argument, Tensor)]
    has_activation = call.name == "aten::_addmm_activation"
    # An `out_dtype` comes before the two factors, and `use_gelu` after them.
    factors = scalars[1:] if len(scalars) == 3 and not has_activation else scalars
    beta, alpha = map(_number, (*factors, None, None)[:2])
    is_vector = isinstance(added, Tensor) and added.shape[-1:] == (added.numel,) == (gemm.m,)
    copies = any(inner.name == "aten::copy_" for inner in call.inner)
    may_fuse = swapped and gemm.batch is None and beta == 1 and gemm.m > 1 and gemm.k > 1
    if not (is_vector and may_fuse) or copies or call.name.endswith("_"):
        return replace(gemm, alpha=alpha, beta=beta)
    gemm = replace(gemm, alpha=alpha, bias=gemm.a.dtype)
    if has_activation:
        return replace(gemm, activation="gelu" if scalars[2:3] == [True] else "relu")
    return gemm


def _with_scales(gemm: BlasGemm, call: OpCall, shape: Gemm, arch: str | None) -> BlasGemm:
    arguments = (*(call.args or ()), *[None] * 9)
    # Up to PyTorch 2.4 the scales came after the bias and the type.
    *scales, bias = (2, 3, 4) if isinstance(arguments[3], Tensor) else (4, 5, 2)
    if call.name.endswith("_v2"):
        *scales, bias = 2, 5, 8
    counts = [_scale_count(arguments[position]) for position in scales]
    if counts not in ([1, 1], [shape.m, shape.n]) or not gemm.a.dtype.startswith("float8"):
        raise CannotReproduceError("it is scaled by blocks, which this format does not describe")
    added = arguments[bias]
    return replace(
        gemm,
        scaling="scalar" if counts == [1, 1] else "vector",
        bias=torch_type(added.dtype, call, bias, arch) if isinstance(added, Tensor) else None,
    )


def _scale_count(scale: Argument) -> int:
    if isinstance(scale, TensorList):
        return sum(map(math.prod, scale.shapes))
    return scale.numel if isinstance(scale, Tensor) else 1
