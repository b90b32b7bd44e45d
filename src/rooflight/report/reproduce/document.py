"""Choosing the cases that a format can express, and describing them."""

from collections.abc import Sequence
from typing import Any

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.reproduce.cases import Case, by_reason, find_cases
from rooflight.core.documents import stamp, us
from rooflight.core.errors import RooflightError
from rooflight.core.reproduction import CannotReproduceError
from rooflight.core.schemas.reproduce import CaseEntry, LeftOutEntry, ReproductionDocument
from rooflight.core.text import shorten
from rooflight.core.version import __version__
from rooflight.report.reproduce.formats import FORMATS, Format, Origin

_NEEDS_CAPTURE = "it is replayed from a graph, which has shapes only with --capture"


def build_reproduction(
    analysis: Analysis, format_name: str, patterns: Sequence[str], top: int | None
) -> tuple[ReproductionDocument, str]:
    """The document, and the text of the file."""
    form, origin = FORMATS[format_name], Origin.of(analysis)
    cases = find_cases(analysis, patterns)
    if form.only_gemms:
        cases = [case for case in cases if case.row.family == "gemm"]
    written, left_out = expressed(cases, form, origin)
    if not written:
        raise nothing_to_write(analysis, form, left_out, bool(patterns))
    document: ReproductionDocument = {
        **stamp(),
        "rooflight": __version__,
        "trace": analysis.trace.path,
        "device": origin.device.name if origin.device else None,
        "format": format_name,
        "gpu_us": us(sum(case.ns for case in cases)),
        "cases": [_case_entry(case, entry, form) for case, entry in written[:top]],
        "left_out": left_out_json(left_out),
        "warnings": [notice.text for notice in analysis.warnings],
    }
    return document, form.write(written[:top], origin)


def expressed(
    cases: Sequence[Case], form: Format[Any], origin: Origin
) -> tuple[list[tuple[Case, Any]], list[tuple[Case, str]]]:
    """The cases with their entries, longest first, and the others with the reasons."""
    written: dict[object, tuple[Case, Any]] = {}
    left_out = []
    for number, case in enumerate(cases):
        try:
            entry = form.express(case, origin)
            key = form.key(entry) if form.key else number
        except CannotReproduceError as error:
            needs_capture = case.replayed and case.call.args is None
            left_out.append((case, _NEEDS_CAPTURE if needs_capture else str(error)))
            continue
        earlier, entry = written.get(key, (None, entry))
        written[key] = (earlier.joined(case) if earlier else case, entry)
    return sorted(written.values(), key=lambda pair: -pair[0].ns), left_out


def left_out_json(left_out: Sequence[tuple[Case, str]]) -> list[LeftOutEntry]:
    return [
        {"op": op, "gpu_us": us(ns), "reason": reason} for op, reason, ns in by_reason(left_out)
    ]


def _case_entry(case: Case, entry: Any, form: Format[Any]) -> CaseEntry:
    flops = case.row.cost.flops if case.row.cost else None
    return {
        "op": case.call.name,
        "shape": case.call.describe(),
        "calls": round(case.calls, 3),
        "gpu_us": us(case.ns),
        "call_us": us(case.whole_call_ns),
        "best_us": case.best_call_ns and us(case.best_call_ns),
        "flops": None if flops is None else round(flops * case.calls),
        "kernel": case.row.kernel,
        "line": form.key(entry) if form.key and form.is_line else None,
        "notes": list(form.notes(entry)),
    }


def nothing_to_write(
    analysis: Analysis, form: Format[Any], left_out: Sequence[tuple[Case, str]], is_chosen: bool
) -> RooflightError:
    noun, path = "GEMM" if form.only_gemms else "op", analysis.trace.path
    if analysis.trace.framework == "jax":
        return RooflightError(
            "the ops of a JAX profile cannot be written out",
            path=path,
            hint="`rooflight report --by op` lists their shapes.",
        )
    if not any(call.args for call in analysis.trace.signatures):
        return RooflightError(
            "it has no PyTorch ops with shapes",
            path=path,
            hint="Record with torch.profiler and record_shapes=True, or with `rooflight record`.",
        )
    if not left_out:
        return RooflightError(
            f"there is no {noun} {'among the chosen ops' if is_chosen else 'in its steps'}",
            path=path,
            hint="`rooflight report` lists its ops, and --format torch takes any of them.",
        )
    op, reason, _ = by_reason(left_out)[0]
    return RooflightError(
        f"no {noun} can be written; the longest is {shorten(op, 60)}, and {reason}",
        path=path,
        hint="Choose other ops or another --format.",
    )
