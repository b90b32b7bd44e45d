"""How the report's keys are worded for people, in the terminal and in the HTML alike."""

import re
import shlex
from typing import cast

from rooflight.core.op_names import without_namespace
from rooflight.core.recording import PROFILE_OBJECT
from rooflight.core.schemas.job import JobDocument
from rooflight.core.schemas.report import DeviceEntry, FindingEntry, OpEntry, ReportDocument, Totals
from rooflight.core.schemas.sections import WhatIfEntry
from rooflight.core.text import counted, format_us

# The path of what no module launched.
NO_MODULE = "(no module)"
_IDLE_CAUSES = {
    "idle_host_work": "host work",
    "idle_launch": "slow launches",
    "idle_blocked": "host blocked in a sync",
    "idle_stream_wait": "waiting for a stream",
    "idle_dispatch": "between queued kernels",
    "idle_profiler": "profiler overhead",
}
_CAUSES = {
    "compute": "compute",
    "exposed_communication": "exposed communication",
    "exposed_copies": "exposed copies",
    "earlier_work": "launched before recording",
    "unselected_work": "work of other steps",
    **{cause: f"idle: {label}" for cause, label in _IDLE_CAUSES.items()},
    "unexplained": "unexplained",
    "idle_warm_up": "idle: warm-up stalls",
}
_CAUSES_ON_CPU = {
    "compute": "ops",
    "idle_host_work": "Python work",
    "idle_launch": "dispatch between ops",
    "idle_warm_up": "warm-up stalls",
}
_PEAKS = {
    "datasheet": "datasheet peaks",
    "measured": "measured peaks",
    "achievable": "achievable rates",
    "approximate": "approximate peaks",
}
_LIMITS = {"gpu": "the GPU", "host": "the host", "rank": "another rank"}
_TEMPLATE = re.compile(r"<[^<>]*>")


def cause_labels(*, on_cpu: bool) -> dict[str, str]:
    return _CAUSES | (_CAUSES_ON_CPU if on_cpu else {})


def gap_labels(*, on_cpu: bool) -> dict[str, str]:
    """For where it is already plain that the time is idle."""
    return _CAUSES | _IDLE_CAUSES | (_CAUSES_ON_CPU if on_cpu else {})


def limit_sentence(
    side: str | None, other_fix: str | None, together_us: float | None
) -> str | None:
    """What holds a gain back, and what lifts that limit."""
    if side is None:
        return None
    limit = f"Then {_LIMITS[side]} is the limit."
    if other_fix is None or together_us is None:
        return limit
    return f"{limit} Together with {other_fix}, this would save about {format_us(together_us)}."


def finding_limit(finding: FindingEntry) -> str | None:
    together = finding["together"]
    if together is None:
        return limit_sentence(finding["limited_by"], None, None)
    return limit_sentence(finding["limited_by"], together["remedy"], together["saving_us"])


def what_if_limit(result: WhatIfEntry) -> str | None:
    other_fix = result["together_with"] and f"the fix for {result['together_with']}"
    return limit_sentence(result["limited_by"], other_fix, result["together_saving_us"])


def steps_label(totals: Totals) -> str:
    step = format_us(totals["step_us"])
    if totals["typical_steps"] < totals["steps"]:
        return f"typical step {step} ({totals['typical_steps']:,} of {totals['steps']:,})"
    if totals["steps"]:
        return f"{counted(totals['steps'], 'step')} of {step}"
    # Work from before the recording is in the window, but no figure counts it.
    window = format_us(totals["window_us"])
    return f"{step if step == window else f'{step} of {window}'}, no steps"


def bound_label(bound: str | None) -> str:
    return bound.removesuffix("_BOUND").lower() if bound else "unknown"


def basis_label(basis: str | None, note: str | None) -> str:
    """What follows "The cost is"."""
    label = "an upper bound" if basis == "upper bound" else basis or "unknown"
    return f"{label} ({note})" if note else label


def peaks_label(device: DeviceEntry) -> str:
    if device["name"] is None:
        return "no device"
    borrowed = device["latency_borrowed_from"]
    latency = f", latency borrowed from {borrowed}" if borrowed else ""
    return f"{_PEAKS.get(device['peaks_are'] or '', 'peaks')} of {device['name']}{latency}"


def short_name(name: str) -> str:
    """An op without its prefix; a kernel without its namespaces, templates and parameters."""
    if "<" not in name and "(" not in name:
        return without_namespace(name)
    bare, removed = name[:2000].replace("(anonymous namespace)::", "").removeprefix("void "), 1
    while removed:
        bare, removed = _TEMPLATE.subn("", bare)
    return bare.partition("(")[0].rpartition("::")[2].strip() or name


def _arguments(kernel: str) -> str:
    before, bracket, rest = kernel.replace("(anonymous namespace)::", "").partition("<")
    return "" if "(" in before else bracket + rest.replace("at::native::", "")


def row_label(op: OpEntry) -> str:
    """A row's name, then what tells it from its namesakes: its shape, kernel or template."""
    if op["collective"]:
        return op["collective"]
    name, kernel = short_name(op["name"]), short_name(op["kernel"])
    detail = op["shape"] or (kernel if kernel != name else _arguments(op["kernel"]))
    return f"{name} {detail}".strip()


def reproduce_command(finding: FindingEntry, report: ReportDocument | JobDocument) -> str | None:
    """The finding's command with the path of its trace, unless that cannot be pasted."""
    if not (command := finding.get("reproduce")):
        return None
    if "ranks" in report:
        ranks = cast("JobDocument", report)["ranks"]
        path = next(rank["path"] for rank in ranks if rank["rank"] == finding["evidence_rank"])
    else:
        path = report["trace"]["path"]
    if path == PROFILE_OBJECT:
        return None
    trace = f"./{path}" if path.startswith("-") else path
    command = command.replace("TRACE", shlex.quote(trace), 1)
    return command if command.isprintable() else None
