"""A GEMM as a line of TunableOp's untuned file: the op's signature, then that of its sizes."""

from rooflight.core.reproduction import CannotReproduceError
from rooflight.gemm.tuning.blas import BlasGemm

_TYPES = {
    "float64": "double",
    "float32": "float",
    "float16": "Half",
    "bfloat16": "BFloat16",
    "complex64": "c10::complex<float>",
    "complex128": "c10::complex<double>",
    **{f"float8_{form}": f"Float8_{form}" for form in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")},
}
_ONLINE = "tune it online, with PYTORCH_TUNABLEOP_ENABLED=1"


def _type(dtype: str) -> str:
    if dtype not in _TYPES:
        raise CannotReproduceError(f"TunableOp does not tune {dtype}")
    return _TYPES[dtype]


def tunable(gemm: BlasGemm) -> BlasGemm:
    """Refuses what would stop PyTorch's offline tuner, and notes what it would not tune."""
    if gemm.scaling and gemm.transposes != "TN":
        raise CannotReproduceError("TunableOp takes a scaled GEMM only as TN")
    if not gemm.scaling and gemm.a.dtype != gemm.d.dtype:
        raise CannotReproduceError("TunableOp does not tune a result of another type")
    if not gemm.scaling and gemm.bias and gemm.transposes in ("NN", "TT"):
        raise CannotReproduceError(
            f"the offline tuner stops at a bias with {gemm.transposes}; {_ONLINE}"
        )
    takes_vector = gemm.transposes == "NN" or (gemm.b.transposed and gemm.m == 1)
    is_plain = not (gemm.bias or gemm.scaling)
    if is_plain and 1 in (gemm.m, gemm.n, gemm.k) and (gemm.batch or not takes_vector):
        return gemm.noting(f"the offline tuner skips a GEMM with a side of 1; {_ONLINE}")
    if (gemm.a.ld, gemm.b.ld, gemm.d.ld) != gemm.rows:
        return gemm.noting("its rows are padded, which the offline tuner may not rebuild exactly")
    return gemm


def untuned_line(gemm: BlasGemm) -> str:
    layout, sizes = gemm.transposes, f"{gemm.m}_{gemm.n}_{gemm.k}"
    types, tail = "tf32" if gemm.tf32 else _type(gemm.a.dtype), ""
    if gemm.scaling:
        op = "ScaledGemm"
        types = "_".join(_type(matrix.dtype) for matrix in (gemm.a, gemm.b, gemm.d))
        # The bias is named as a scalar type, and the matrices as C++ types.
        bias = _type(gemm.bias).replace("float", "Float") if gemm.bias else "None"
        tail = f"_rw_{int(gemm.scaling == 'vector')}_bias_{bias}"
    elif gemm.batch:
        op, sizes = "GemmStridedBatched", f"{sizes}_B_{gemm.batch}"
    else:
        op = "GemmAndBias" if gemm.bias else "Gemm"
    lds = f"ld_{gemm.a.ld}_{gemm.b.ld}_{gemm.d.ld}"
    return f"{op}TunableOp_{types}_{layout},{layout.lower()}_{sizes}_{lds}{tail}"
