"""`gemm show --trace`."""

import warnings
from collections.abc import Callable
from typing import Any

from rooflight._api.report import analyze
from rooflight._api.tools.outcome import Outcome
from rooflight.core.errors import RooflightError
from rooflight.core.schemas.gemm import ShowDocument
from rooflight.core.text import counted
from rooflight.gemm.tuning.coverage import read_sizes
from rooflight.report.reproduce.coverage import build_coverage, coverage_text, is_for_traced_gpu


def with_trace(
    shown: Outcome[Any], trace: str, *, every: bool, progress: Callable[[float], None] | None
) -> Outcome[Any]:
    """What `gemm show` found in a file or a folder, and the trace's GEMMs that it lacks."""
    document = shown.document
    files: list[ShowDocument] = document.get("files", [document])
    if not any(file["kind"] == "logic" for file in files):
        raise RooflightError(
            "--trace looks in logic files, and there is none",
            path=document.get("folder") or document["file"],
            hint="Give a folder of hipBLASLt's logic files, such as Logic/asm_full.",
        )
    analysis = analyze(trace, progress=progress)._analysis
    with warnings.catch_warnings(action="ignore"):  # given when the files were first read
        sizes = [read_sizes(file["file"]) for file in files if is_for_traced_gpu(file, analysis)]
    coverage, notes = build_coverage(analysis, sizes), list(shown.warnings)
    if built := sum(file["kind"] == "runtime" for file in files):
        libraries = counted(built, "run-time library", "run-time libraries")
        notes.append(f"the trace's GEMMs were not looked up in {libraries}")
    return Outcome(
        f"{shown.text}\n\n{coverage_text(coverage, every=every)}",
        {**document, "trace": coverage},
        [*shown.inputs, trace],
        notes,
    )
