"""What the MLIR fold reports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rooflight.core.documents import SCHEMA
from rooflight.core.schemas.fold import MlirDocument, MlirSiteRecord

REASONS = {
    "float": "the element is not an integer",
    "dynamic-index": "an index is not a constant",
    "dynamic-slice": "a slice has a run-time offset or size",
    "strided": "a slice's stride is not the literal 1",
    "rank-reducing": "a slice changes the rank",
    "unwritten": "no insert wrote this element",
    "no-inline-value": "the constant has no inline dense value",
    "other-producer": "an argument or another op makes the tensor",
    "not-signless": "arith.constant cannot hold siN or uiN",
    "dynamic-shape": "the tensor's shape is not static",
    "out-of-range": "the index is outside the tensor",
    "ambiguous-name": "a name could mean two values",
    "unreadable": "an op on the way has a form that is not read",
    "explicit-readback": "the op copies to the host by design",
    "unused": "only erased code used it",
}


@dataclass(frozen=True, slots=True)
class MlirSite:
    """One read of a tensor element on the host. Lines and columns are the input's, from 1."""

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

    @property
    def explanation(self) -> str:
        if self.reason is not None:
            return REASONS[self.reason]
        return self.to_value or f"{self.to_constant} : {self.type}"


@dataclass(frozen=True)
class MlirFold:
    """The outcome of `fold_mlir`."""

    path: str
    # The folded text, which is what an output file holds.
    text: str = field(repr=False)
    # Every `tensor.extract`, and each `hip.readback_scalar` that was folded.
    sites: tuple[MlirSite, ...] = field(repr=False)
    # The `hip.readback_*` ops that stay.
    readbacks: tuple[MlirSite, ...] = field(repr=False)
    # Line and name of each producer that the folds left unused.
    erased: tuple[tuple[int, str], ...] = field(repr=False)
    # The copy that was read, if the file is a dump: `before:PASS` or `after:PASS`.
    stage: str | None
    wrong_stage: bool
    warnings: tuple[str, ...]
    _diff: Callable[[], str] = field(repr=False, compare=False)

    @property
    def folded(self) -> int:
        return sum(site.folded for site in self.sites)

    @property
    def kept(self) -> int:
        return len(self.sites) - self.folded

    @property
    def readbacks_before(self) -> int:
        """The ops that read an element on the host: `tensor.extract` and `hip.readback_*`."""
        return len(self.sites) + len(self.readbacks)

    @property
    def readbacks_after(self) -> int:
        return self.readbacks_before - self.folded

    def diff(self) -> str:
        """The edit as a unified diff; empty if nothing folds."""
        return self._diff()

    def to_json(self) -> dict[str, Any]:
        """What `rooflight fold --json` writes."""
        return dict(self._document())

    def _document(self) -> MlirDocument:
        return {
            "schema": SCHEMA,
            "format": "mlir",
            "model": self.path,
            "folded": self.folded,
            "kept": self.kept,
            "readbacks_before": self.readbacks_before,
            "readbacks_after": self.readbacks_after,
            "stage": self.stage,
            "wrong_stage": self.wrong_stage,
            "sites": [_site_json(site) for site in self.sites],
            "readbacks": [_site_json(site) for site in self.readbacks],
            "erased": [{"line": line, "result": name} for line, name in self.erased],
            "warnings": list(self.warnings),
        }


def _site_json(site: MlirSite) -> MlirSiteRecord:
    return {
        "function": site.function,
        "line": site.line,
        "column": site.column,
        "op": site.op,
        "result": site.result,
        "type": site.type,
        "folded": site.folded,
        "to_constant": site.to_constant,
        "to_value": site.to_value,
        "reason": site.reason,
        "folds_if_aggressive": site.folds_if_aggressive,
        "explanation": site.explanation,
    }
