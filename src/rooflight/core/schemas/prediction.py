"""A step on other devices. docs/predict.md says what each key means."""

from typing import TypedDict

from rooflight.core.documents import Stamped


class SourceEntry(TypedDict):
    path: str
    device: str
    steps: int
    kernel_us: float
    step_us: float
    peak_memory_bytes: int | None
    scaled_share: float
    estimated_share: float
    weight_bytes: int | None


class PredictedOp(TypedDict):
    name: str
    shape: str
    family: str
    calls: float
    source_us: float
    predicted_us: float
    change_us: float
    scaled: bool
    cliff: str | None


class PredictionEntry(TypedDict):
    device: str
    kernel_us: float
    kernel_range_us: list[float]
    step_us: float
    gpu_step_us: float
    limited_by: str
    fits_memory: bool | None
    measured_share: float
    borrowed_from: list[str]
    cliff_share: float
    ops: list[PredictedOp]
    other_ops_change_us: float


class UnservedEntry(TypedDict):
    device: str
    reason: str


class PredictionDocument(Stamped):
    rooflight: str
    source: SourceEntry
    precision: str | None
    host_factor: float
    verdict: str
    predictions: list[PredictionEntry]
    not_predicted: list[UnservedEntry]
    assumptions: list[str]
    warnings: list[str]
