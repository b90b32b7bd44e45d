"""The GEMMs of a trace that a library's logic files have no exact entry for."""

import shlex
from collections.abc import Sequence

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.reproduce.cases import find_cases
from rooflight.core.documents import us
from rooflight.core.schemas.gemm import ShowDocument
from rooflight.core.schemas.reproduce import LibraryCoverage, TracedGemm
from rooflight.core.terminal import table, wrap, wrap_command
from rooflight.core.text import counted, format_share, format_us
from rooflight.gemm.tuning.coverage import ExactSizes, look_up
from rooflight.gemm.tuning.tensilelite import problem_type
from rooflight.report.reproduce.document import expressed, left_out_json, nothing_to_write
from rooflight.report.reproduce.formats import EXACT_SIZES, Origin
from rooflight.report.reproduce.terminal import format_calls, left_out_lines

_MOST_GEMMS = 15
_LACKS = {"size": "this size", "problem type": "a file of this type"}


def amd_architecture(analysis: Analysis) -> str | None:
    arch = Origin.of(analysis).arch
    return arch if arch and arch.startswith("gfx") else None


def is_for_traced_gpu(file: ShowDocument, analysis: Analysis) -> bool:
    """For a trace from another vendor's GPU, every logic file counts."""
    arch, units = amd_architecture(analysis), analysis.device and analysis.device.compute_units
    if file["kind"] != "logic" or arch is None:
        return file["kind"] == "logic"
    has_units = not units or file.get("compute_units") in (None, units)
    return has_units and str(file.get("architecture")).partition(":")[0] == arch


def build_coverage(analysis: Analysis, files: Sequence[ExactSizes]) -> LibraryCoverage:
    cases = [case for case in find_cases(analysis) if case.row.family == "gemm"]
    known, left_out = expressed(cases, EXACT_SIZES, Origin.of(analysis))
    if not known:
        raise nothing_to_write(analysis, EXACT_SIZES, left_out, is_chosen=False)
    gemms: list[TracedGemm] = [
        {
            "op": case.call.name,
            "shape": case.call.describe(),
            "problem": str(problem_type(gemm)),
            "size": list(gemm.size),
            "calls": round(case.calls, 3),
            "gpu_us": us(case.ns),
            "file": file,
            "lacks": lacks,
        }
        for case, gemm in known
        for file, lacks in [look_up(gemm, files)]
    ]
    missing = [gemm for gemm in gemms if gemm["lacks"]]
    return {
        "path": analysis.trace.path,
        "architecture": amd_architecture(analysis),
        "files": len(files),
        "gpu_us": round(sum(gemm["gpu_us"] for gemm in gemms), 3),
        "missing_us": round(sum(gemm["gpu_us"] for gemm in missing), 3),
        "missing": missing,
        "found": [gemm for gemm in gemms if not gemm["lacks"]],
        "left_out": left_out_json(left_out),
    }


def coverage_text(coverage: LibraryCoverage, *, every: bool) -> str:
    missing, arch = coverage["missing"], coverage["architecture"]
    gemms = counted(len(missing) + len(coverage["found"]), "GEMM")
    files = f"{counted(coverage['files'], 'logic file')} for {arch or 'any architecture'}"
    left_out = left_out_lines(coverage["left_out"])
    if not missing:
        return "\n".join([*wrap(f"The {files} cover the trace's {gemms} exactly."), *left_out])
    share = format_share(coverage["missing_us"] / (coverage["gpu_us"] or 1))
    lines = wrap(
        f"No exact entry in the {files}: {len(missing):,} of the trace's {gemms}, with "
        f"{format_us(coverage['missing_us'])} a step ({share} of their time)."
    )
    shown = missing if every else missing[:_MOST_GEMMS]
    rows = [
        (
            format_us(gemm["gpu_us"]),
            format_calls(gemm["calls"]),
            *map(str, gemm["size"]),
            gemm["problem"],
            _LACKS[gemm["lacks"] or "size"],
        )
        for gemm in shown
    ]
    header = ("a step", "calls", "M", "N", "batch", "K", "problem", "lacks")
    lines += ["", *table([header, *rows], "> > > > > > < <")]
    if len(shown) < len(missing):
        lines.append(f"and {len(missing) - len(shown):,} more, which --all lists")
    command = ["rooflight", "reproduce", coverage["path"], "--format", "tensilelite"]
    command += ["--out", "tune.yaml", *([] if arch else ["--device", "MI300X"])]
    return "\n".join(
        [
            *lines,
            *left_out,
            "",
            "To tune the trace's GEMMs:",
            *wrap_command(shlex.join(command), "  "),
        ]
    )
