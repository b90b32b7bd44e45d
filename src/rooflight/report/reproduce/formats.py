"""The formats that cases are written in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rooflight.analysis.reproduce.arguments import TorchCall, torch_call
from rooflight.analysis.reproduce.cases import Case
from rooflight.core.device import Device
from rooflight.report.reproduce.script import torch_script

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Origin:
    """Where the cases come from."""

    trace: str
    device: Device | None
    arch: str | None


@dataclass(frozen=True)
class Format(Generic[Entry]):
    # Raises `CannotReproduceError` for a case that the format cannot express.
    express: Callable[[Case, Origin], Entry]
    write: Callable[[Sequence[tuple[Case, Entry]], Origin], str]
    # How the file is used; `{}` stands for its path.
    usage: str
    # What was assumed or changed to write an entry.
    notes: Callable[[Entry], Sequence[str]]
    # For a format of one line a case. Cases with the same line become one.
    line: Callable[[Entry], str] | None = None
    only_gemms: bool = False


_TORCH: Format[TorchCall] = Format(
    express=lambda case, origin: torch_call(case, origin.arch),
    write=lambda cases, origin: torch_script(
        cases, origin.trace, origin.device.name if origin.device else None
    ),
    usage="python {}",
    notes=lambda call: [f"assumes {what}" for what in call.assumed],
)

FORMATS: dict[str, Format[Any]] = {"torch": _TORCH}
