"""Whether logic files hold an exact entry for a GEMM."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rooflight.gemm.library.documents import read_document
from rooflight.gemm.library.logic import flat_size, parse_logic
from rooflight.gemm.library.problem_type import stated
from rooflight.gemm.tuning.blas import BlasGemm
from rooflight.gemm.tuning.tensilelite import problem_type

# With any of these a file serves other calls than PyTorch's GEMMs.
_SPECIAL = ("Sparse", "GroupedGemm", "Gradient", "SwizzleTensorA", "SwizzleTensorB", "MXBlockA")

Lack = Literal["size", "problem type"]


@dataclass(frozen=True)
class ExactSizes:
    """Of one logic file."""

    path: str
    problem: Mapping[Any, Any]
    # M, N, batch and K. The library ignores the leading dimensions that may follow them.
    sizes: frozenset[tuple[int, ...]]

    def serves(self, gemm: BlasGemm) -> bool:
        wanted = problem_type(gemm)

        def has(key: str, *values: object) -> bool:
            return stated(self.problem, key) in values

        scales = {None: (False,), "scalar": ("Scalar", True), "vector": ("Vector",)}
        return (
            has("DataType", wanted.data_type)
            and has("DataTypeA", wanted.a, wanted.data_type)
            and has("DataTypeB", wanted.b, wanted.data_type)
            and has("DestDataType", wanted.result)
            and has("ComputeDataType", wanted.compute_type)
            and has("TransposeA", gemm.a.transposed)
            and has("TransposeB", gemm.b.transposed)
            and has("F32XdlMathOp", 10, "X", "x") == wanted.tf32
            and has("UseScaleAB", *scales[wanted.scaling])
            and not (gemm.bias and has("UseBias", False))
            and not (gemm.activation and has("Activation", False))
            and all(has(key, False) for key in _SPECIAL)
        )


def read_sizes(path: str) -> ExactSizes:
    logic = parse_logic(read_document(path).data)
    is_exact = logic.picks_by_size and logic.library_type != "Range"
    sizes = (flat_size(row.size)[:4] for row in logic.rows or () if is_exact)
    return ExactSizes(path, logic.top["ProblemType"], frozenset(sizes))


def look_up(gemm: BlasGemm, files: Iterable[ExactSizes]) -> tuple[str | None, Lack | None]:
    """The file with its entry; else the file that the entry belongs in, and what is lacking."""
    serving = [file for file in files if file.serves(gemm)]
    if exact := [file for file in serving if gemm.size in file.sizes]:
        return exact[0].path, None
    if not serving:
        return None, "problem type"
    return max(serving, key=lambda file: len(file.sizes)).path, "size"
