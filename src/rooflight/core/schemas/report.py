"""The report of one trace. docs/report-json.md says what each key means."""

from typing import NotRequired, TypedDict

from rooflight.core.documents import Stamped
from rooflight.core.schemas.model import MemoryEntry, ModuleEntry, StageEntry, ThroughputTotals
from rooflight.core.schemas.sections import Sections

# Microseconds by cause.
Budget = dict[str, float]


class TraceEntry(TypedDict):
    path: str
    format: str
    on_cpu: bool
    has_timeline: bool
    rank: int | None
    world_size: int | None
    framework: str


class DeviceEntry(TypedDict):
    name: str | None
    peaks_are: str | None
    mem_bw_gbps: float | None
    mem_latency_us: float | None
    latency_borrowed_from: str | None
    last_cache_mib: float | None
    peak_tflops: dict[str, float]
    name_in_trace: str | None


class LaunchTotals(TypedDict):
    kernels: int
    kernel_us: float
    gpu_busy_us: float
    launches: int
    launch_us: float
    communication_us: float


class Totals(LaunchTotals, ThroughputTotals):
    earlier_launches: int
    earlier_us: float
    window_us: float
    steps: int
    typical_steps: int
    step_us: float
    costed_share: float
    modelled_share: float
    exact_share: float


class DeviceTotals(LaunchTotals):
    id: int
    window_us: float
    budget: Budget


class Saving(TypedDict):
    saving_us: float | None
    saving_share: float | None


class Term(TypedDict):
    what: str
    us: float


class TogetherEntry(Saving):
    rule: str
    remedy: str
    action: str
    assumptions: list[str]


class FindingEntry(Saving):
    saving_range_us: list[float] | None
    arithmetic: list[Term]
    limited_by: str | None
    together: TogetherEntry | None
    after: str | None
    one_off_us: float | None
    remedy: str
    rule: str
    title: str
    where: str
    evidence: str
    action: str
    count_per_step: float | None
    inferred: bool
    caveats: list[str]
    details: list[str]
    assumptions: list[str]
    # In the report of one trace.
    op_rows: NotRequired[list[int]]
    module: NotRequired[str | None]
    frees_bytes: NotRequired[int | None]
    identity: NotRequired[list[str]]
    reproduce: NotRequired[str | None]
    # In the report of a job; the delay is the straggler's.
    ranks: NotRequired[list[int]]
    evidence_rank: NotRequired[int]
    delay_us: NotRequired[float]


class CandidateEntry(TypedDict):
    """A fix that a rule tried, whether or not it gains enough to be a finding."""

    rule: str
    variant: str
    identity: list[str]
    title: str
    where: str
    listed: bool
    saving_us: float | None
    removes_gpu_us: float
    removes_host_us: float
    removes_waits: float
    in_brief_stretches: bool
    op_rows: list[int]


class Combined(Saving):
    findings: int


class ReplayEntry(TypedDict):
    measured_us: float | None
    predicted_us: float | None
    median_start_error_us: float | None
    p95_start_error_us: float | None
    launch_latency_us: float | None
    gap_us: float | None
    dispatch_us: float | None
    inferred_waits: int


class StepEntry(TypedDict):
    number: int
    name: str
    phase: str | None
    partial: bool
    typical: bool
    launches: int
    host_us: float
    start_us: float
    window_us: float
    budget: Budget


class BlockingEntry(TypedDict):
    call: str
    op: str | None
    where: str
    count: int
    bytes: int | None
    direction: str | None
    host_us: float
    idle_us: float
    unexplained: bool


class UnmodelledEntry(TypedDict):
    reason: str
    gpu_us: float


class OpKernel(TypedDict):
    op_row: int
    kernel: str
    launches: int
    gpu_us: float


class UnexplainedEntry(TypedDict):
    kind: str
    us: float
    probably: str


class OpEntry(TypedDict):
    name: str
    family: str
    shape: str
    calls: int
    launches: int
    gpu_us: float
    wait_us: float
    flops: int | None
    bytes: int | None
    floor_us: float | None
    bound: str | None
    efficiency: float | None
    from_config: str | None
    basis: str | None
    peak: str | None
    link: str | None
    flag: str | None
    note: str | None
    reason: str | None
    kernel: str
    own_calls: int
    own_us: float
    typical_calls: int
    typical_us: float
    collective: str | None


class Overview(TypedDict):
    """The parts of a report that do not grow with the trace. A job keeps them of each rank."""

    trace: TraceEntry
    device: DeviceEntry
    verdict: str
    totals: Totals
    budget: Budget
    step_budget: Budget
    unexplained: list[UnexplainedEntry]
    findings: list[FindingEntry]
    # Why, by rule.
    not_checked: dict[str, str]


class ReportDocument(Stamped, Overview, Sections):
    rooflight: str
    candidates: list[CandidateEntry]
    combined: Combined
    replay: ReplayEntry
    steps: list[StepEntry]
    devices: list[DeviceTotals]
    blocking_calls: list[BlockingEntry]
    unmodelled: list[UnmodelledEntry]
    ops: list[OpEntry]
    op_kernels: list[OpKernel]
    stages: list[StageEntry]
    modules: list[ModuleEntry]
    memory: MemoryEntry | None
    warnings: list[str]
    warning_kinds: list[str]
