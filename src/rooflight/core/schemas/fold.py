"""The JSON that `fold` writes. docs/fold.md says what the keys mean."""

from typing import Literal, NotRequired, TypedDict

from rooflight.core.documents import Stamped

Removable = Literal["yes", "partly", "no", "not needed"]


class _FoldDocument(Stamped):
    model: str
    folded: int
    kept: int
    warnings: list[str]
    diff: NotRequired[str]


class MlirSiteRecord(TypedDict):
    function: str | None
    line: int
    column: int
    op: str
    result: str
    type: str | None
    folded: bool
    to_constant: int | None
    to_value: str | None
    reason: str | None
    folds_if_aggressive: bool
    explanation: str


class ErasedRecord(TypedDict):
    line: int
    result: str


class MlirDocument(_FoldDocument):
    format: Literal["mlir"]
    readbacks_before: int
    readbacks_after: int
    stage: str | None
    wrong_stage: bool
    sites: list[MlirSiteRecord]
    readbacks: list[MlirSiteRecord]
    erased: list[ErasedRecord]


class OnnxSiteRecord(TypedDict):
    graph: str
    node: str
    op: str
    operands: dict[str, list[int | str] | None]
    kind: str
    computed: bool
    computed_after: bool
    readbacks: int | None
    readbacks_after: int | None
    removable: Removable
    explanation: str
    readback: bool | None


class RewriteRecord(TypedDict):
    rule: str
    graph: str
    node: str
    op: str
    effect: str


class VerificationRecord(TypedDict):
    equal: bool
    runs: tuple[dict[str, list[int]], ...]
    difference: str | None


class OnnxDocument(_FoldDocument):
    format: Literal["onnx"]
    provider: str
    nodes_before: int
    nodes_after: int
    readbacks_before: int
    readbacks_after: int
    sites: list[OnnxSiteRecord]
    rewrites: list[RewriteRecord]
    verification: VerificationRecord | None
