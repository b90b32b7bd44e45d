"""The JSON that the shape commands write. docs/shapes.md says what the keys mean."""

from typing import Any, Literal, NotRequired, TypedDict

from rooflight.core.documents import Json, Stamped

Outcome = Literal["servable", "declined", "refused", "out_of_contract", "not_described"]
Bucket = Literal["both_serve", "both_decline", "only_reference", "only_ours", "out_of_contract"]
# A shape has hipDNN's request keys, and any further ones that its file gives.
ShapeRecord = Json
# A library chooses the fields of its specs.
Spec = dict[str, Any]


class Origin(TypedDict, total=False):
    """Where in its file an excluded input stands."""

    graph: str
    case: str
    trace: str
    shape_idx: str
    line: int
    row: int
    shape: str
    op: str
    calls: int
    gpu_us: float


class Exclusion(Origin):
    path: str
    reason: str
    kind: Literal["dtype", "invalid"]
    dtype: NotRequired[str]


class MineDocument(Stamped):
    mined: dict[str, int]
    distinct: int
    merged: int
    excluded: int
    excluded_by_reason: dict[str, int]
    skipped: int
    skipped_by_reason: dict[str, int]
    skipped_gpu_us: float | None
    gpu_us: float | None
    emitted: NotRequired[int]
    query_rows: NotRequired[int]


class VerdictRecord(TypedDict):
    index: int
    shape: ShapeRecord
    calls: int | None
    gpu_us: float | None
    outcome: Outcome
    rule: str | None
    reason: str | None
    variant: str | None
    spec: Spec | None
    caveats: tuple[str, ...]


class CheckedShape(VerdictRecord):
    arch: str | None
    kernels: list[str]
    per_shape: bool


class GapRecord(TypedDict):
    outcome: Outcome
    rule: str | None
    reason: str
    count: int
    calls: int | None
    gpu_us: float | None
    shapes: list[int]


class SpecFields(TypedDict):
    varying: list[str]
    constant: Spec


class KernelRecord(TypedDict):
    name: str
    metadata: Spec
    shapes: list[int]


class CheckDocument(Stamped):
    profile: str
    describes: str | None
    arch: str | None
    shapes_in: int
    servable: int
    declined: int
    refused: int
    out_of_contract: int
    not_described: int
    catalog_entries: int | None
    dropped_combinations: dict[str, int]
    gpu_us: dict[Outcome, float | None]
    gaps: list[GapRecord]
    caveats: dict[str, int]
    spec_fields: SpecFields
    shapes: list[CheckedShape]
    kernels: list[KernelRecord]


class MatrixRow(TypedDict):
    index: int
    outcomes: list[Outcome]


class MatrixDocument(CheckDocument):
    profiles: list[CheckDocument]
    matrix: list[MatrixRow]
    served_by_none: list[int]


class AnswerRecord(TypedDict):
    outcome: Outcome
    rule: str | None
    reason: str


class Comparison(TypedDict):
    index: int
    shape: ShapeRecord
    bucket: Bucket
    ours: AnswerRecord
    reference: AnswerRecord | None


class DriftRecord(GapRecord):
    stricter: Literal["ours", "reference"]
    rules: list[str]
    inferred: bool


class ReconcileDocument(Stamped):
    profile: str
    reference: str
    both_serve: int
    both_decline: int
    only_reference: int
    only_ours: int
    out_of_contract: int
    boundary_shapes: int
    drifted_rules: list[str]
    drift: list[DriftRecord]
    differing_fields: dict[str, int]
    comparisons: list[Comparison]


class ArmRecord(TypedDict):
    name: str
    knobs: Spec
    kernels: int
    equals_baseline: bool
    narrowed: int
    narrowed_by: list[GapRecord]
    coverage: int
    gained: list[int]


class SweepDocument(Stamped):
    profile: str
    servable: int
    candidates: dict[str, list[Any]]
    left_out: dict[str, str]
    coverage_shapes: list[int]
    arms: list[ArmRecord]


class SurfaceRecord(TypedDict):
    name: str
    python_source: str
    cpp_mirror: str
    kmd_fields: list[str]
    guard: str
    test: str


class SurfaceFailure(TypedDict):
    surface: str
    problem: str


class SurfaceDocument(Stamped):
    surfaces: list[SurfaceRecord]
    failures: list[SurfaceFailure] | None
    unguarded: list[str]


class LibraryRecord(TypedDict):
    arch: str | None
    name: str
    title: str
    describes: str
    targets: list[str] | None
    # These two are as a profile spells them.
    graph_contract: Json
    rules: list[Json]


class LibrariesDocument(Stamped):
    libraries: list[LibraryRecord]
