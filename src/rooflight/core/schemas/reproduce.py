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
