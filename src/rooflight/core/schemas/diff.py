"""The comparison of two traces. docs/diff.md says what each key means."""

from typing import Literal, TypedDict

from rooflight.core.documents import Stamped

ChangeKind = Literal["op", "idle", "overlap"]


class Times(TypedDict):
    before_us: float
    after_us: float
    change_us: float


class SideEntry(TypedDict):
    path: str
    format: str
    device: str | None
    on_cpu: bool
    gpus: int
    steps: int
    shortest_step_us: float | None
    longest_step_us: float | None
    window_us: float


class CauseEntry(TypedDict):
    cause: str
    # Null where the steps do not compare.
    before_us: float | None
    after_us: float | None
    change_us: float | None
    before_share: float
    after_share: float


class Subject(TypedDict):
    """What a row is about. Only an op has more than a kind and a name."""

    kind: ChangeKind
    name: str
    shape: str | None
    kernel: str | None
    family: str | None
    match: str | None
    after_name: str | None
    after_shape: str | None
    after_kernel: str | None


class Calls(TypedDict):
    before_calls: float | None
    after_calls: float | None


class CallTimes(Calls):
    before_call_us: float | None
    after_call_us: float | None


class ChangeEntry(Subject, Times, CallTimes):
    pass


class UnmatchedEntry(Subject, CallTimes):
    before_us: float
    after_us: float
    change_us: None


class OpTotal(Times, Calls):
    kind: ChangeKind
    name: str
    rows: int


class ModuleTimes(Times):
    path: str
    # Without the modules that it contains.
    own: Times


class Check(TypedDict):
    fail_above_percent: float
    passed: bool


class Named(TypedDict):
    rule: str
    title: str
    where: str


class OutcomeEntry(Named):
    """What has become of a finding of BEFORE."""

    status: str
    predicted_us: float | None
    remaining_us: float | None
    work_left: float | None
    ops_before_us: float | None
    ops_after_us: float | None
    # Null unless they differ.
    after_title: str | None
    after_where: str | None
    why_unknown: str | None


class NewFinding(Named):
    saving_us: float | None


class DiffDocument(Stamped, Times):
    """With --fail-above, the command adds `check`."""

    rooflight: str
    before: SideEntry
    after: SideEntry
    per: Literal["step", "call"]
    not_comparable: str | None
    verdict: str
    change_share: float | None
    matched_share: float | None
    findings: list[OutcomeEntry]
    new_findings: list[NewFinding]
    causes: list[CauseEntry]
    changes: list[ChangeEntry]
    by_op: list[OpTotal]
    by_module: list[ModuleTimes]
    unmatched: list[UnmatchedEntry]
    warnings: list[str]
