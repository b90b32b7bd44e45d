"""A trace's ops, written so that they can be run again. docs/reproduce.md has each key."""

from typing import TypedDict

from rooflight.core.documents import Stamped


class CaseEntry(TypedDict):
    op: str
    shape: str
    calls: float
    gpu_us: float
    call_us: float
    best_us: float | None
    flops: int | None
    kernel: str
    line: str | None
    notes: list[str]


class LeftOutEntry(TypedDict):
    op: str
    gpu_us: float
    reason: str


class ReproductionDocument(Stamped):
    rooflight: str
    trace: str
    device: str | None
    format: str
    gpu_us: float
    cases: list[CaseEntry]
    left_out: list[LeftOutEntry]
    warnings: list[str]


class TracedGemm(TypedDict):
    op: str
    shape: str
    problem: str
    # M, N, batch and K, column-major.
    size: list[int]
    calls: float
    gpu_us: float
    # With its entry, or else of its problem type.
    file: str | None
    lacks: str | None


class LibraryCoverage(TypedDict):
    """What `gemm show --trace` adds, as `trace`."""

    path: str
    architecture: str | None
    files: int
    gpu_us: float
    missing_us: float
    missing: list[TracedGemm]
    found: list[TracedGemm]
    left_out: list[LeftOutEntry]
