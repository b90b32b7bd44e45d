"""What the pages list as assumed. Every list is read from data, so that none can fall behind."""

import ast
import inspect
from dataclasses import dataclass
from functools import cache

from rooflight.core import assumptions
from rooflight.core.schemas.report import FindingEntry, OpEntry
from rooflight.core.text import format_bytes, format_ns, format_us
from rooflight.report.labels import basis_label, short_name

_FORMS = {"NS": format_ns, "US": format_us, "BYTES": format_bytes}


@dataclass(frozen=True)
class Constants:
    """Figures of core/assumptions.py, and the comment above them."""

    ground: str
    values: dict[str, str]


@dataclass(frozen=True)
class AssumedCost:
    label: str
    ops: list[str]
    rows: list[int]
    gpu_us: float


def rests_on(finding: FindingEntry) -> list[str]:
    """Everything that its gain takes for granted, the gravest first."""
    return list(dict.fromkeys([*finding["caveats"], *finding["assumptions"]]))


def assumed_costs(ops: list[OpEntry]) -> list[AssumedCost]:
    """The rows whose cost is not exact, by what it rests on. Longest first."""
    rows_by_label: dict[str, list[int]] = {}
    for row, op in enumerate(ops):
        if op["basis"] not in (None, "exact"):
            rows_by_label.setdefault(basis_label(op["basis"], op["note"]), []).append(row)
    found = [
        AssumedCost(
            label,
            list(dict.fromkeys(short_name(ops[row]["name"]) for row in rows)),
            rows,
            sum(ops[row]["gpu_us"] - ops[row]["wait_us"] for row in rows),
        )
        for label, rows in rows_by_label.items()
    ]
    return sorted(found, key=lambda cost: -cost.gpu_us)


@cache
def assumed_constants() -> list[Constants]:
    source = inspect.getsource(assumptions)
    lines, groups, after = source.splitlines(), list[Constants](), 0
    for statement in ast.parse(source).body:
        comments = [line[2:] for line in lines[after : statement.lineno] if line.startswith("# ")]
        after = statement.end_lineno or statement.lineno
        if comments:
            groups.append(Constants(" ".join(comments), {}))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                groups[-1].values[node.id] = _written(node.id, getattr(assumptions, node.id))
    return groups


def _written(name: str, value: object) -> str:
    if isinstance(value, tuple):
        return " and ".join(_written(name, part) for part in value)
    if not isinstance(value, int | float):
        return str(value)
    if form := _FORMS.get(name.rpartition("_")[2]):
        return form(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}"
