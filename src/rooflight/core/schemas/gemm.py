"""The JSON that the `gemm` commands write. docs/gemm-*.md say what the keys mean."""

from typing import NotRequired, TypedDict

from rooflight.core.documents import Stamped

# How many there are of each policy, or of each value of a parameter.
Histogram = dict[str, int]


class Entry(TypedDict, total=False):
    """A solution, or with the last four keys a size group of a config."""

    position: int
    name: str | None
    policy: str
    tile: str | None
    size_rows: int
    place: str
    selectors: dict[str, list[str | int]]
    policies: Histogram
    retired: int


class Contents(TypedDict):
    solutions: int
    policies: Histogram
    # With StreamK 1 or 2, and so in no policy.
    retired: int
    entries: list[Entry]
    # Of a logic file.
    form: NotRequired[str]
    architecture: NotRequired[str | None]
    compute_units: NotRequired[int | None]
    library_type: NotRequired[str]
    problem: NotRequired[str]
    size_rows: NotRequired[int]
    size_lengths: NotRequired[list[int]]
    legacy_stream_k: NotRequired[Histogram]
    # Of a logic file or a single solution.
    xcc_mapping: NotRequired[Histogram]
    args_versions: NotRequired[Histogram]
    handwritten: NotRequired[int]
    # Of a config.
    problems: NotRequired[int]
    size_groups: NotRequired[int]
    unsupported: NotRequired[int]
    hybrid_assignment_policy: NotRequired[list[str]]


class ShowDocument(Stamped, Contents):
    file: str
    kind: str
    encoding: str
    generator: str
    needs: str


class SkippedFile(TypedDict):
    file: str
    reason: str


class FolderDocument(Stamped):
    """The totals leave out the candidates of configs, which are not solutions yet."""

    folder: str
    solutions: int
    size_rows: int
    policies: Histogram
    retired: int
    files: list[ShowDocument]
    skipped: list[SkippedFile]


class Written(TypedDict, total=False):
    """What a written file holds: size groups if it is a config, and else solutions."""

    size_groups: int
    size_rows: int
    solutions: int
    policies: Histogram
    retired: int
    matched: int
    needs: str


class RewriteDocument(Stamped, Written):
    file: str
    output: str
    kind: str
    notes: list[str]


class MergeTotals(TypedDict):
    sizes_added: int
    sizes_replaced: int
    solutions_added: int
    solutions_removed: int


class MergedFile(Written, MergeTotals):
    base: str
    incremental: str
    output: str
    kind: str
    sizes_declined: int
    dropped: list[str]
    notes: list[str]


class MergeDocument(Stamped, MergeTotals):
    files: list[MergedFile]
    copied: list[str]
    base_only: list[str]
    ignored: list[str]


class Sizes(TypedDict):
    m: int
    n: int
    k: int
    batch: int


class PlanDevice(TypedDict):
    name: str
    compute_units: int
    chiplets: int


class Work(TypedDict):
    units: int
    whole: int
    split: int


class PlanEntry(TypedDict):
    policy: str
    tiles: int
    iters_per_tile: int
    grid: int
    grid_dims: list[int]
    waves: int
    utilisation: float
    reduction: str
    queues: int
    words: list[int]
    word_names: list[str]
    workspace_bytes: int
    flag_bytes: int
    cost: float
    work: list[Work]
    notes: list[str]


class ExcludedPolicy(TypedDict):
    policy: str
    reason: str


class PlanDocument(Stamped):
    basis: str
    cost_model: str
    problem: Sizes
    device: PlanDevice
    tile: str
    tile_chosen: bool
    kernel: str | None
    solution: int | None
    current_policy: str | None
    tiles: int
    iters_per_tile: int
    tile_waves: int
    paper_grid: int
    plans: list[PlanEntry]
    excluded: list[ExcludedPolicy]
    notes: list[str]


class VerifiedCase(TypedDict):
    name: str
    shape: Sizes
    grid: int
    alpha: float
    beta: float
    max_error: float | None
    runs: int
    failed_runs: int
    # What was wrong in those runs.
    faults: list[str]
    passed: bool


class Verified(TypedDict):
    passed: bool
    cases: list[VerifiedCase]
    ran_on: NotRequired[str]
    error: NotRequired[str]


class Timed(TypedDict, total=False):
    """Either `error` or all the others."""

    ran_on: str | None
    kernel_us: float
    torch_matmul_us: float
    kernel_tflops: float
    speedup: float
    torch_matmul_tflops: float
    # The lower and the upper quartile of the samples.
    kernel_quartiles_us: list[float]
    torch_matmul_quartiles_us: list[float]
    # What an eager call costs the host.
    kernel_host_us: float
    torch_matmul_host_us: float
    samples: int
    calls_per_sample: int
    versions: dict[str, str]
    error: str


class CompiledKernel(TypedDict):
    name: str
    registers: int | None
    spills: int | None
    shared_bytes: int
    matrix_instructions: int
    matrix_instruction: str | None


class Compiled(TypedDict):
    target: str
    passed: bool
    shared_limit_bytes: int
    kernels: list[CompiledKernel]
    error: NotRequired[str]


class KernelDocument(Stamped):
    passed: bool
    tile: str
    tile_chosen: bool
    warps: int
    stages: int
    problem: Sizes
    device: str
    dtype: str
    transposes: str
    plan: PlanEntry
    verify: Verified | None
    bench: Timed | None
    targets: list[Compiled]
    notes: list[str]
    source: str
    output: str | None
