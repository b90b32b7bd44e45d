"""The parts of a report that only some traces have."""

from typing import Literal, TypedDict

from rooflight.core.documents import Json
from rooflight.core.schemas.gemm import PlanEntry
from rooflight.core.schemas.graph import EdgeCounts, View


class UncheckedAttention(TypedDict):
    reason: str
    gpu_us: float
    op_rows: list[int]


class AttentionShape(TypedDict):
    label: str
    calls: int | None
    gpu_us: float
    outcome: str
    rule: str | None
    reason: str | None
    caveats: list[str]
    op_rows: list[int]


class LibraryCoverage(TypedDict):
    name: str
    describes: str | None
    arch: str | None
    foreign_arch: str | None
    checked_us: float
    unserved_us: float
    # By outcome.
    gpu_us: dict[str, float]
    # As in `shapes check`, with `op_rows`.
    gaps: list[Json]
    not_checked: list[UncheckedAttention]
    shapes: list[AttentionShape]


class AttentionSection(TypedDict):
    libraries: list[LibraryCoverage]


class StreamK(TypedDict):
    stream_k_us: float | None
    # As in `gemm plan`.
    plans: list[PlanEntry]


class GemmEntry(StreamK):
    op_row: int
    kernel: str
    m: int
    n: int
    k: int
    batch: int
    tile: str
    policy: str | None
    calls: int
    gpu_us: float
    tiles: int
    split_k: int | None
    recorded_grid: int | None
    grid_check: str
    compute_units: int
    waves: int | None
    utilisation: float | None
    command: str | None


class GemmSection(TypedDict):
    basis: Literal["modelled"]
    grid_checks: dict[str, int]
    gemms: list[GemmEntry]


class GraphSection(EdgeCounts):
    caveats: list[str]
    views: list[View]


class RecordingSection(TypedDict):
    removed_us: float


class FamilyEstimate(TypedDict):
    family: str
    gpu_us: float
    flops: int
    bytes: int
    floor_us: float | None
    efficiency: float | None


class StepEstimate(TypedDict):
    """Of a phase's mean step on one GPU. `reason` says why any of it is null."""

    basis: Literal["estimated"] | None
    reason: str | None
    step_us: float | None
    tokens: float | None
    weight_bytes: int | None
    kv_bytes: int | None
    activation_bytes: int | None
    flops: int | None
    floor_us: float | None
    bound: str | None
    efficiency: float | None
    bandwidth_utilisation: float | None
    tokens_per_s: float | None
    limit_tokens_per_s: float | None
    families: list[FamilyEstimate]


class ServingPhase(StepEstimate):
    phase: str
    steps: int
    gpu_us: float


class ServingSetting(TypedDict):
    name: str
    value: str
    source: str
    flag: str


class ConfigEstimate(TypedDict):
    fits: bool | None
    reason: str | None
    settings: list[ServingSetting]
    architecture_checked: bool | None
    held_weight_bytes: int | None
    # The time of the kernels that have their cost from the config: one by one, and as groups.
    single_us: float
    grouped_us: float
    notes: list[str]


class UnmatchedReplay(TypedDict):
    reason: str
    launches: int
    gpu_us: float
    kernels: list[str]


class CaptureEntry(TypedDict):
    files: int
    graphs: int
    graphs_used: int
    unmatched: list[UnmatchedReplay]


class ReplayedGraphs(TypedDict):
    replays: int
    launches: int
    gpu_us: float
    with_op: int
    families: dict[str, float]
    advice: str | None
    capture: CaptureEntry | None


class ModelConfigEntry(TypedDict):
    windows: list[int | None]
    hidden_size: int | None
    experts: int | None
    experts_per_token: int | None
    expert_width: int | None
    gated: bool
    weight_dtype: str | None


class MissingSize(TypedDict):
    op: str
    reason: str
    gpu_us: float
    op_rows: list[int]


class Assumption(TypedDict):
    op: str
    note: str
    op_rows: list[int]


class ServingSection(TypedDict):
    phases: list[ServingPhase]
    graphs: ReplayedGraphs | None
    model_config: ModelConfigEntry | None
    estimate: ConfigEstimate | None
    missing_sizes: list[MissingSize]
    assumptions: list[Assumption]


class Bandwidth(TypedDict):
    peak_gbps: float
    achievable_gbps: float


class LayerEntry(TypedDict):
    layer: int | None
    time_us: float
    floor_us: float | None
    flops: int
    # Of `weights`, `kv_cache` and `activations`.
    bytes: dict[str, int]


class TokenPhase(TypedDict):
    phase: str
    evaluations: int
    tokens: int
    time_us: float
    step_us: float
    us_per_token: float
    # As a layer's bytes, and their `total`.
    bytes_per_token: dict[str, int]
    flops_per_token: int
    attention_flops_per_token: int
    achieved_gbps: float | None
    bandwidth_limited_tokens_per_s: float | None
    achievable_tokens_per_s: float | None
    layers: list[LayerEntry]


class LayerLoad(TypedDict):
    layer: int
    tokens_per_expert: list[int]


class ExpertLoad(TypedDict):
    phase: str | None
    experts: int
    mean_experts_used: float
    mean_busiest_over_even: float
    layers: list[LayerLoad]


class TokensSection(TypedDict):
    times: Literal["host", "cpu", "gpu"]
    bandwidth: Bandwidth | None
    phases: list[TokenPhase]
    expert_load: list[ExpertLoad]
    cannot_tell: list[str]
    caveats: list[str]


class WhatIfEntry(TypedDict):
    changes: list[str]
    step_us: float
    predicted_step_us: float
    saving_us: float
    saving_range_us: list[float]
    limited_by: str | None
    together_with: str | None
    together_saving_us: float | None


class Sections(TypedDict, total=False):
    attention_coverage: AttentionSection
    gemm_waves: GemmSection
    graph: GraphSection
    recording: RecordingSection
    serving: ServingSection
    tokens: TokensSection
    what_if: WhatIfEntry
