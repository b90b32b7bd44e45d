"""The formats that cases are written in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, Generic, TypeVar

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.reproduce.arguments import TorchCall, torch_call
from rooflight.analysis.reproduce.cases import Case
from rooflight.core.device import Device
from rooflight.gemm.tuning.blas import BlasGemm, blas_gemm
from rooflight.gemm.tuning.hipblaslt import bench_line
from rooflight.gemm.tuning.tensilelite import (
    checked_target,
    problem_type,
    tunable_on,
    tuning_config,
)
from rooflight.gemm.tuning.tunableop import tunable, untuned_line
from rooflight.report.reproduce.script import torch_script

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Origin:
    """Where the cases come from."""

    trace: str
    device: Device | None
    arch: str | None

    @classmethod
    def of(cls, analysis: Analysis) -> "Origin":
        device, trace = analysis.device, analysis.trace
        arch = (device.arch if device else None) or trace.device_hint.arch
        return cls(PurePath(trace.path).name, device, arch)


@dataclass(frozen=True)
class Format(Generic[Entry]):
    # This and `key` raise `CannotReproduceError` for a case that the format cannot express.
    express: Callable[[Case, Origin], Entry]
    write: Callable[[Sequence[tuple[Case, Entry]], Origin], str]
    # How the file is used; `{}` stands for its path.
    usage: str
    # What was assumed or changed to write an entry.
    notes: Callable[[Entry], Sequence[str]]
    # Cases with the same key become one. In a format of one line a case, it is that line.
    key: Callable[[Entry], str] | None = None
    is_line: bool = False
    only_gemms: bool = False


_TORCH: Format[TorchCall] = Format(
    express=lambda case, origin: torch_call(case, origin.arch),
    write=lambda cases, origin: torch_script(
        cases, origin.trace, origin.device.name if origin.device else None
    ),
    usage="python {}",
    notes=lambda call: [f"assumes {what}" for what in call.assumed],
)


def _gemm(case: Case, origin: Origin) -> BlasGemm:
    return blas_gemm(case.call, origin.arch, tf32=case.in_tf32)


def _of_lines(
    express: Callable[[Case, Origin], BlasGemm], line: Callable[[BlasGemm], str], usage: str
) -> Format[BlasGemm]:
    return Format(
        express=express,
        write=lambda cases, _: "".join(f"{line(gemm)}\n" for _, gemm in cases),
        usage=usage,
        notes=lambda gemm: gemm.notes,
        key=line,
        is_line=True,
        only_gemms=True,
    )


_TENSILELITE: Format[BlasGemm] = Format(
    express=lambda case, origin: tunable_on(_gemm(case, origin), checked_target(origin.device)),
    write=lambda cases, origin: tuning_config(
        [gemm for _, gemm in cases], checked_target(origin.device)
    ),
    usage="Tensile {} tuned",
    notes=lambda gemm: gemm.notes,
    key=lambda gemm: f"{problem_type(gemm)} {gemm.size}",
    only_gemms=True,
)
# The GEMMs as a logic file tells them apart, on any device.
EXACT_SIZES = replace(_TENSILELITE, express=_gemm)
_TUNE_OFFLINE = (
    "PYTORCH_TUNABLEOP_ENABLED=1 python -c "
    "'import sys,torch; torch.cuda.tunable.tune_gemm_in_file(sys.argv[1])' {}"
)

FORMATS: dict[str, Format[Any]] = {
    "torch": _TORCH,
    "hipblaslt-bench": _of_lines(_gemm, bench_line, "sh {}"),
    "tunableop": _of_lines(
        lambda case, origin: tunable(_gemm(case, origin)), untuned_line, _TUNE_OFFLINE
    ),
    "tensilelite": _TENSILELITE,
}
