"""The report of a job. docs/ranks.md says what each key means."""

from typing import Literal, TypedDict

from rooflight.core.documents import Stamped
from rooflight.core.schemas.report import (
    Budget,
    DeviceEntry,
    FindingEntry,
    Totals,
    UnexplainedEntry,
)

NumberedBy = Literal["trace", "file name", "order"]


class UnreadableFile(TypedDict):
    path: str
    reason: str


class DuplicateFile(TypedDict):
    path: str
    rank: int


class JobEntry(TypedDict):
    ranks: int
    world_size: int | None
    pacing_rank: int
    on_cpu: bool
    has_timeline: bool
    steps: list[str]
    unreadable: list[UnreadableFile]
    duplicates: list[DuplicateFile]
    ignored: list[str]


class JobTotals(Totals):
    wait_us: float | None


class CollectiveTimes(TypedDict):
    gpu_us: float
    transfer_us: float
    wait_us: float
    unmatched_us: float


class CollectiveRow(CollectiveTimes):
    kind: str
    dtype: str | None
    bytes: int | None
    group_size: int | None
    launches: int
    matched: int
    algorithm_gbps: float | None
    bus_gbps: float | None


class UnmatchedReason(TypedDict):
    reason: str
    launches: int


class CollectivesEntry(CollectiveTimes):
    launches: int
    matched: int
    unmatched: int
    matches: int
    inferred_matches: int
    unmatched_reasons: list[UnmatchedReason]
    rows: list[CollectiveRow]


class RankFinding(TypedDict):
    rule: str
    title: str
    saving_us: float | None
    where: str


class RankEntry(TypedDict):
    rank: int
    numbered_by: NumberedBy
    path: str
    device: str | None
    verdict: str
    totals: Totals
    budget: Budget
    step_budget: Budget
    matched: int
    unmatched: int
    wait_us: float | None
    delay_us: float | None
    wait_by_step_us: list[float | None]
    findings: list[RankFinding]
    warnings: list[str]


class JobDocument(Stamped):
    rooflight: str
    job: JobEntry
    device: DeviceEntry
    verdict: str
    totals: JobTotals
    budget: Budget
    step_budget: Budget
    unexplained: list[UnexplainedEntry]
    findings: list[FindingEntry]
    not_checked: dict[str, str]
    collectives: CollectivesEntry
    ranks: list[RankEntry]
    warnings: list[str]
