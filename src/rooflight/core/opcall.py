"""One call of an op, as a cost model sees it."""

import bisect
import enum
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from rooflight.core.serving import Setting
from rooflight.core.tensor import DType, Tensor


class Unrecorded(enum.Enum):
    """An argument that was passed, but whose value the trace does not hold."""

    VALUE = "unrecorded"


@dataclass(frozen=True, slots=True)
class TensorList:
    """A list of tensors. Profilers record no type for it, and no shapes for a long one."""

    shapes: tuple[tuple[int, ...], ...]
    strides: tuple[tuple[int, ...], ...] | None = None


Argument = Tensor | TensorList | bool | int | float | str | tuple[Any, ...] | Unrecorded | None


@dataclass(frozen=True, slots=True)
class OpCall:
    """`args` follows the op's schema, and is None when the trace has no shapes."""

    name: str
    args: tuple[Argument, ...] | None = None
    # What else the profiler noted, such as a collective's group size.
    attrs: Mapping[str, Any] = field(default_factory=dict)
    # The distinct kernels that it launched, longest first.
    kernels: tuple[str, ...] = ()
    # The ops that it called, at any depth and in order, and the op that called it.
    inner: tuple["OpCall", ...] = ()
    outer: "OpCall | None" = None
    # The type of the tensor used just before it: a last resort for a `TensorList`.
    nearby_dtype: DType | None = None
    # Filled in only for the models that ask for it.
    setting: Setting = field(default_factory=Setting)
    # Of a backward op whose model asks, the call that it differentiates; and the reverse.
    forward: "OpCall | None" = None
    backward: "OpCall | None" = None

    @property
    def tensors(self) -> list[Tensor]:
        return [arg for arg in self.args or () if isinstance(arg, Tensor)]

    def describe(self) -> str:
        """The tensor arguments, such as `bf16[512,64] bf16[64,128]`."""
        typed = " ".join(filter(None, map(_describe, self.args or ())))
        return typed or str(self.attrs.get("untyped", ""))


class ChainedCalls(Sequence[OpCall]):
    """Several sequences as one. A reader's are parsed on demand, so they must not be copied."""

    def __init__(self, parts: Sequence[Sequence[OpCall]]) -> None:
        self._parts = parts
        self._starts = list(itertools.accumulate(map(len, parts), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> OpCall: ...
    @overload
    def __getitem__(self, index: slice) -> list[OpCall]: ...
    def __getitem__(self, index: int | slice) -> OpCall | list[OpCall]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[one] for one in chosen]
        part = bisect.bisect_right(self._starts, chosen) - 1
        return self._parts[part][chosen - self._starts[part]]


def _describe(argument: Argument) -> str:
    if isinstance(argument, Tensor):
        return f"{argument.dtype.name}[{','.join(map(str, argument.shape))}]"
    if isinstance(argument, TensorList):
        shown = [f"[{','.join(map(str, shape))}]" for shape in argument.shapes[:3]]
        more = len(argument.shapes) - len(shown)
        return f"({' '.join(shown) or '...'}{f' +{more}' if more else ''})"
    return ""
