"""One side of a comparison: the part of a report's JSON that `diff` reads."""

from collections import Counter, defaultdict
from typing import Annotated

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from rooflight.analysis.timeline.idle import Cause
from rooflight.core.documents import check_stamp
from rooflight.core.errors import RooflightError

_Time = Annotated[float, Meta(ge=-1e-3, le=1e15)]
_Count = Annotated[int, Meta(ge=0, le=10**15)]
_INHERITED = (Cause.EARLIER_WORK.key, Cause.UNSELECTED_WORK.key)
# Warnings about the roofline and the replay do not bear on measured times. Beside each kind
# stand the words by which it is known in a report that was saved without `warning_kinds`.
_BESIDE_THE_POINT = {
    "unknown-device": "no roofline",
    "approximate-device": "its roof is approximate",
    "assumed-device": "is taken to be the",
    "above-roof": "above the roof",
    "replay-error": "the replay misses",
}
_WRITE_AGAIN = "Write it again with `rooflight report TRACE --json FILE`."


class Kernel(msgspec.Struct, frozen=True):
    op_row: int
    kernel: str
    launches: _Count
    gpu_us: _Time


class Op(msgspec.Struct, frozen=True):
    name: str
    # Of the steps alone: not the warm-up, nor what was launched before the recording.
    own_calls: _Count
    own_us: _Time
    family: str = "other"
    shape: str = ""
    kernel: str = ""
    typical_calls: _Count | None = None
    typical_us: _Time | None = None
    calls: _Count = 0
    launches: _Count = 0
    # Filled in from the rest of the report: its place in `ops`, and its part of `op_kernels`.
    row: int = -1
    typical_kernels: tuple[Kernel, ...] = ()

    @property
    def is_bare_kernel(self) -> bool:
        """No op is known for it, as in a graph's replay."""
        return self.name == self.kernel and (not self.shape or self.family == "copy")

    def by_kernel(self) -> list["Op"]:
        """A row for each of its kernels, whose calls are that kernel's launches."""
        total_us = sum(part.gpu_us for part in self.typical_kernels)
        if not (total_us and self.typical_calls):
            return [self]
        return [
            replace(
                self,
                kernel=part.kernel,
                own_us=self.own_us * part.gpu_us / total_us,
                own_calls=max(round(self.own_calls * part.launches / self.typical_calls), 1),
                launches=self.calls,
                typical_kernels=(),
            )
            for part in self.typical_kernels
        ]


class Fix(msgspec.Struct, frozen=True):
    """A candidate or, of a report without candidates, a finding."""

    rule: str
    title: str = ""
    where: str = ""
    variant: str = ""
    identity: tuple[str, ...] = ()
    listed: bool = True
    saving_us: Annotated[float, Meta(ge=-1e15, le=1e15)] | None = None
    removes_gpu_us: _Time = 0.0
    removes_host_us: _Time = 0.0
    removes_waits: _Time = 0.0
    in_brief_stretches: bool = False
    op_rows: tuple[int, ...] = ()


class Step(msgspec.Struct, frozen=True):
    budget: dict[str, _Time]
    phase: str | None = None
    partial: bool = False
    typical: bool = True


class Module(msgspec.Struct, frozen=True):
    path: str
    gpu_us: _Time
    self_us: _Time


class _Trace(msgspec.Struct, frozen=True):
    path: str = ""
    format: str = ""
    on_cpu: bool = False
    has_timeline: bool = True


class _Replay(msgspec.Struct, frozen=True):
    dispatch_us: _Time | None = None


class _Totals(msgspec.Struct, frozen=True):
    step_flops: Annotated[float, Meta(ge=0)] | None = None
    recomputed_flops: Annotated[float, Meta(ge=0)] | None = None

    @property
    def matrix_flops(self) -> float:
        return (self.step_flops or 0) + (self.recomputed_flops or 0)


class _Device(msgspec.Struct, frozen=True):
    name: str | None = None
    name_in_trace: str | None = None


def _own(budget: dict[str, float]) -> dict[str, float]:
    """In one order whatever the file's, with the causes of a later version last."""
    causes = dict.fromkeys([*(cause.key for cause in Cause), *sorted(budget)])
    return {cause: budget.get(cause, 0.0) for cause in causes if cause not in _INHERITED}


class Side(msgspec.Struct, frozen=True):
    budget: dict[str, _Time]
    ops: list[Op]
    steps: list[Step]
    trace: _Trace = _Trace()
    device: _Device = _Device()
    replay: _Replay = _Replay()
    totals: _Totals = _Totals()
    devices: list[dict[str, object]] = field(default_factory=list)
    # Only those that bear on measured times.
    warnings: list[str] = field(default_factory=list)
    warning_kinds: list[str] | None = None
    step_budget: dict[str, _Time] | None = None
    modules: list[Module] = field(default_factory=list)
    op_kernels: list[Kernel] = field(default_factory=list)
    findings: list[Fix] = field(default_factory=list)
    # A report of the first release has none.
    candidates: list[Fix] | None = None
    not_checked: dict[str, str] = field(default_factory=dict)

    @property
    def fixes(self) -> list[Fix]:
        return self.findings if self.candidates is None else self.candidates

    @property
    def device_name(self) -> str | None:
        return self.device.name or self.device.name_in_trace

    @property
    def gpus(self) -> int:
        return max(len(self.devices), 1)

    @property
    def whole_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.partial]

    @property
    def gpu_steps(self) -> int:
        """How many times the ops' totals hold one GPU's step, or its window without steps."""
        return max(len(self.whole_steps), 1) * self.gpus

    @property
    def phases(self) -> Counter[str | None]:
        return Counter(step.phase for step in self.whole_steps)

    @property
    def own_budget(self) -> dict[str, float]:
        """The window by cause, less the work that it inherited."""
        return _own(self.budget)

    @property
    def knows_typical_step(self) -> bool:
        """A report of the first release does not."""
        counted = all(None not in (op.typical_calls, op.typical_us) for op in self.ops)
        return counted and self.step_budget is not None

    def typical(self) -> "Side":
        """With only the typical steps and their calls."""
        ops = [
            replace(op, own_calls=op.typical_calls or 0, own_us=op.typical_us or 0.0)
            for op in self.ops
        ]
        return replace(self, ops=ops, steps=[step for step in self.steps if step.typical])

    def all_steps(self) -> "Side":
        return replace(self, step_budget=None)

    @property
    def step_by_cause(self) -> dict[str, float]:
        """The report's own step, or else the mean of the steps that were recorded whole."""
        if self.step_budget is not None:
            return _own(self.step_budget)
        total: dict[str, float] = defaultdict(float)
        for step in self.whole_steps:
            for cause, us in _own(step.budget).items():
                total[cause] += us
        return {cause: us / len(self.whole_steps) for cause, us in total.items()}

    @property
    def step_times_us(self) -> list[float]:
        return [sum(_own(step.budget).values()) for step in self.whole_steps]


def side_of(report: object) -> Side:
    side = _checked(report)
    if side.warning_kinds is not None and len(side.warning_kinds) == len(side.warnings):
        kinds = zip(side.warnings, side.warning_kinds, strict=True)
        kept = [text for text, kind in kinds if kind not in _BESIDE_THE_POINT]
    else:
        phrases = _BESIDE_THE_POINT.values()
        kept = [text for text in side.warnings if not any(phrase in text for phrase in phrases)]
    kernels = defaultdict(list)
    for kernel in side.op_kernels:
        kernels[kernel.op_row].append(kernel)
    ops = [
        replace(op, row=row, typical_kernels=tuple(kernels[row])) for row, op in enumerate(side.ops)
    ]
    return replace(side, ops=ops, warnings=kept, warning_kinds=None)


def _checked(report: object) -> Side:
    """Check a report's JSON values. Keys that a later version added are ignored."""
    report = check_stamp(report, "report", _WRITE_AGAIN)
    if "ranks" in report:
        raise RooflightError(
            "this is the report of a job of several ranks",
            hint="Compare one rank: give its trace, or its own report.",
        )
    if "ops" not in report or "budget" not in report:
        raise RooflightError("this JSON is not from `rooflight report`", hint=_WRITE_AGAIN)
    try:
        return msgspec.convert(report, Side, strict=False)
    except msgspec.ValidationError as error:
        fault, _, where = str(error).partition(" - at ")
        raise RooflightError(
            f"this report is damaged: {fault}", place=where.strip("`") or None, hint=_WRITE_AGAIN
        ) from error
