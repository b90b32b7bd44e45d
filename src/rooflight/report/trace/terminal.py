"""The one-screen summary, with no colour needed."""

from collections import Counter

from rooflight.analysis.ops.rows import EARLIER_REASON
from rooflight.core.frames import without_folders
from rooflight.core.schemas.job import JobDocument
from rooflight.core.schemas.report import (
    Budget,
    Combined,
    OpEntry,
    ReportDocument,
    Saving,
)
from rooflight.core.schemas.sections import WhatIfEntry
from rooflight.core.terminal import table, width, wrap, wrap_command
from rooflight.core.text import counted, format_share, format_us, shorten
from rooflight.findings.ranking import TOP
from rooflight.report.labels import (
    bound_label,
    cause_labels,
    finding_limit,
    peaks_label,
    reproduce_command,
    row_label,
    steps_label,
    what_if_limit,
)
from rooflight.report.sections import section_lines
from rooflight.report.trace.model_text import RECORD_MEMORY, TABLES, is_of_jax, model_lines

_BAR, _BESIDE_THE_BAR = 28, 49
_TOP_OPS, _FEWEST_OPS = 5, 2
_SCREEN = 50
_NOTABLE = 0.05


def summary(report: ReportDocument) -> str:
    """Where the screen is full, the table of ops gives way: `--by op` has them all."""
    excess = len(_summary(report, _TOP_OPS).splitlines()) - _SCREEN
    return _summary(report, min(max(_TOP_OPS - excess, _FEWEST_OPS), _TOP_OPS))


def _summary(report: ReportDocument, ops: int) -> str:
    blocks = [
        [*_heading(report), *wrap(report["verdict"])],
        findings_lines(report, report["combined"]),
        _what_if(report.get("what_if")),
        _budget(report),
        model_lines(report),
        *section_lines(report),
        _top_ops(report, ops),
        wrap(trust_sentence(report, with_tip=ops > _FEWEST_OPS)),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def breakdown(report: ReportDocument, by: str) -> str:
    """One of the longer tables, of the typical step."""
    blocks = [_heading(report), _what_if(report.get("what_if")), TABLES[by](report)]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _heading(report: ReportDocument) -> list[str]:
    return wrap(" | ".join(trace_facts(report)))


def trace_facts(report: ReportDocument) -> list[str]:
    totals, trace = report["totals"], report["trace"]
    device = report["device"]["name"] or ("CPU" if trace["on_cpu"] else "unknown device")
    if len(report["devices"]) > 1:
        device += f" x{len(report['devices'])}"
    parts = [trace["path"].replace("\\", "/").rstrip("/").rpartition("/")[2], device]
    phases = Counter(step["phase"] or "other" for step in report["steps"])
    if len(phases) > 1:
        steps = " + ".join(f"{count} {phase}" for phase, count in phases.items())
        parts.append(f"{steps} steps, mean {format_us(totals['step_us'])} (--steps picks a phase)")
    else:
        parts.append(steps_label(totals))
    if trace["on_cpu"] and not totals["kernels"]:
        parts.append(f"CPU trace: {counted(totals['launches'], 'op')} as launches")
    else:
        parts.append(counted(totals["launches"], "launch", "launches"))
    return parts


def gain_words(saving: Saving) -> str:
    us, share = saving["saving_us"], saving["saving_share"]
    assert us is not None and share is not None
    return f"about {format_us(us)}, {format_share(share)}"


def range_words(ends: list[float] | None) -> str:
    return f" ({format_us(ends[0])} to {format_us(ends[1])})" if ends else ""


def findings_lines(
    report: ReportDocument | JobDocument, combined: Combined | None = None
) -> list[str]:
    findings = report["findings"]
    shown = findings[:TOP] + [finding for finding in findings[TOP:] if finding["saving_us"] is None]
    caveats = dict.fromkeys(text for finding in shown for text in finding["caveats"])
    marks = {text: "*" * number for number, text in enumerate(caveats, 1)}
    lines = []
    for number, finding in enumerate(shown, 1):
        gain = "" if finding["saving_us"] is None else f": {gain_words(finding)}"
        gain += range_words(finding["saving_range_us"])
        noted = "".join(f" {marks[text]}" for text in finding["caveats"])
        lines += wrap(f"{finding['rule']}{gain}{noted}", " " * 3, f"{number}. ")
        place = shorten(without_folders(finding["where"]), width() - 8)
        if module := finding.get("module"):
            place = shorten(f"{place}, in {module.rpartition('/')[2]}", width() - 8)
        lines += wrap(f"{finding['title']}. {finding['evidence']}", " " * 8, "   Why  ")
        lines += [f"   At   {place}", *wrap(finding["action"], " " * 8, "   Fix  ")]
        if command := reproduce_command(finding, report):
            lines += wrap_command(command, " " * 8, "   Try  ")
        if limit := finding_limit(finding):
            lines += wrap(limit, " " * 8, "   ")
    if combined and combined["findings"] > 1:
        more = len(findings) - len(shown)
        rest = f" {more} more in --html and --json." if more else ""
        lines += wrap(f"The top {combined['findings']} together: {gain_words(combined)}.{rest}")
    return lines + [line for text, mark in marks.items() for line in wrap(f"{mark} {text}")]


def _what_if(result: WhatIfEntry | None) -> list[str]:
    if result is None:
        return []
    return wrap(what_if_sentence(result))


def what_if_sentence(result: WhatIfEntry) -> str:
    before, after = format_us(result["step_us"]), format_us(result["predicted_step_us"])
    change = "saves" if result["saving_us"] >= 0 else "costs"
    return (
        f"What if {'; '.join(result['changes'])}: the step goes from {before} to {after}, "
        f"which {change} about {format_us(abs(result['saving_us']))}"
        f"{range_words(sorted(map(abs, result['saving_range_us'])))}. {what_if_limit(result) or ''}"
    )


def _budget(report: ReportDocument) -> list[str]:
    if not report["trace"]["has_timeline"]:
        return []
    unit = "step" if report["steps"] else "window"
    lines = budget_lines(report["step_budget"], on_cpu=report["trace"]["on_cpu"], unit=unit)
    return [*lines, *wrap(unexplained_sentence(report), "  ")]


def unexplained_sentence(report: ReportDocument) -> str:
    """Empty unless it is a notable part of the step."""
    for entry in report["unexplained"][:1]:
        if entry["us"] > _NOTABLE * report["totals"]["step_us"]:
            return (
                f"{format_us(entry['us'])} of the unexplained time is probably {entry['probably']}."
            )
    return ""


def budget_lines(budget: Budget, *, on_cpu: bool = False, unit: str = "window") -> list[str]:
    window, labels = sum(budget.values()), cause_labels(on_cpu=on_cpu)
    if not window:
        return []
    bar = min(max(width() - _BESIDE_THE_BAR, 0), _BAR)
    rows = [
        (
            f"  {labels[cause]}",
            format_us(us),
            format_share(us / window),
            " " + "#" * round(bar * us / window),
        )
        for cause, us in budget.items()
        if us
    ]
    return [f"Time budget of the {format_us(window)} {unit}", *table(rows, "<31 >8 >6 <", gap=1)]


def own_ops(report: ReportDocument) -> list[OpEntry]:
    """Longest first. Work from outside the steps would crowd out their own."""
    return sorted((op for op in report["ops"] if op["own_us"]), key=lambda op: -op["own_us"])


def _top_ops(report: ReportDocument, count: int) -> list[str]:
    own = own_ops(report)
    if not (total := sum(op["own_us"] for op in own)):
        return []
    rows: list[tuple[object, ...]] = [("Top ops", "calls", "time", " bound", "of roof")]
    for op in own[:count]:
        roof = "-" if op["efficiency"] is None else format_share(op["efficiency"])
        if op["from_config"] and op["efficiency"] is not None:
            roof = f"~{roof}"
        rows.append(
            (
                f"  {row_label(op)}",
                op["own_calls"],
                format_share(op["own_us"] / total),
                f" {bound_label(op['bound'])}",
                f"{roof}!" if op["flag"] else roof,
            )
        )
    lines = table(rows, "<48~ >6 >5 <8 >7", gap=1)
    return lines + [
        f"  ! {flag}" for flag in dict.fromkeys(op["flag"] for op in own[:count]) if flag
    ]


def rated_words(report: ReportDocument) -> str:
    """Of all the time, and of the part that `modelled_share` counts where that differs."""
    totals, what = report["totals"], "op" if report["trace"]["on_cpu"] else "GPU"
    times = [(op["gpu_us"] - op["wait_us"], op["floor_us"]) for op in report["ops"]]
    rated_us = sum(us for us, floor in times if floor is not None)
    rated = format_share(round(rated_us / (sum(us for us, _ in times) or 1), 6))
    words = f"{rated} of {what} time has a roof ({peaks_label(report['device'])})"
    if rated == (modelled := format_share(totals["modelled_share"])):
        return words
    apart = {"communication": totals["communication_us"], "earlier work": totals["earlier_us"]}
    named = " and ".join(name for name, us in apart.items() if us)
    return f"{words}, or {modelled} without {named or 'launches whose call is not in the file'}"


def trust_sentence(report: ReportDocument, *, with_tip: bool = True) -> str:
    totals, replay = report["totals"], report["replay"]
    parts = [rated_words(report)]
    if any(op["from_config"] for op in report["ops"]):
        parts.append("~ marks roofs estimated from the config")
    if totals["modelled_share"] < 0.95:
        reasons = [
            entry["reason"] for entry in report["unmodelled"] if entry["reason"] != EARLIER_REASON
        ]
        if reasons:
            parts.append(f"unrated: {'; '.join(reasons[:2])}")
    if (
        replay["measured_us"]
        and replay["predicted_us"] is not None
        and not report["trace"]["on_cpu"]
    ):
        error = abs(replay["predicted_us"] / replay["measured_us"] - 1)
        parts.append(f"the replay is {format_share(error)} off the recorded span")
    by_reason: dict[str, list[str]] = {}
    for rule, reason in report["not_checked"].items():
        by_reason.setdefault(reason, []).append(rule)
    parts += [f"not checked ({reason}): {', '.join(rules)}" for reason, rules in by_reason.items()]
    if with_tip and report["modules"] and not (report["memory"] or is_of_jax(report)):
        parts.append(RECORD_MEMORY)
    return f"Trust: {'; '.join(parts)}."
