"""The summary in Markdown, for a pull request or a notebook."""

from rooflight.core.frames import without_folders
from rooflight.core.schemas.job import JobDocument
from rooflight.core.schemas.report import Budget, ReportDocument
from rooflight.core.text import format_share, format_us, shorten
from rooflight.report import markdown
from rooflight.report.labels import (
    bound_label,
    cause_labels,
    finding_limit,
    reproduce_command,
    row_label,
)
from rooflight.report.markdown import code, prose, text
from rooflight.report.sections import section_lines
from rooflight.report.trace import terminal
from rooflight.report.trace.model_text import TABLES, model_lines

_TOP_OPS = 10
LONGEST_NAME = 100


def report_markdown(report: ReportDocument, by: str | None = None) -> str:
    name, *facts = terminal.trace_facts(report)
    combined, what_if = report["combined"], report.get("what_if")
    together = ""
    if combined and combined["findings"] > 1:
        together = f"The top {combined['findings']} together: {terminal.gain_words(combined)}."
    unit = "step" if report["steps"] else "window"
    budget = budget_table(report["step_budget"], unit, on_cpu=report["trace"]["on_cpu"])
    return markdown.document(
        f"### Rooflight: {code(name)}",
        text(", ".join(facts)),
        f"**{prose(report['verdict'])}**",
        markdown.warnings(report["warnings"]),
        findings_list(report),
        text(together),
        prose(terminal.what_if_sentence(what_if)) if what_if else "",
        budget if report["trace"]["has_timeline"] else "",
        text(terminal.unexplained_sentence(report)),
        *map(markdown.block, (model_lines(report), *section_lines(report))),
        markdown.block(TABLES[by](report)) if by else _top_ops(report),
        prose(terminal.trust_sentence(report)),
    )


def findings_list(report: ReportDocument | JobDocument) -> str:
    lines = []
    for number, finding in enumerate(report["findings"], 1):
        gain = ""
        if finding["saving_us"] is not None:
            spread = terminal.range_words(finding["saving_range_us"])
            gain = f": {terminal.gain_words(finding)}{spread}"
        parts = [
            f"Why: {prose(finding['evidence'])}",
            f"At: {code(shorten(without_folders(finding['where']), 2 * LONGEST_NAME))}",
            f"Fix: {prose(finding['action'])}",
            *(prose(note) for note in (finding_limit(finding), *finding["caveats"]) if note),
        ]
        if command := reproduce_command(finding, report):
            parts.insert(3, f"Try: {code(command)}")
        lines.append(f"{number}. **{prose(finding['title'])}** ({code(finding['rule'])}){gain}")
        lines += [f"{' ' * len(f'{number}. ')}- {part}" for part in parts]
    return "\n".join(lines)


def budget_table(budget: Budget, unit: str, *, on_cpu: bool) -> str:
    whole, labels = sum(budget.values()), cause_labels(on_cpu=on_cpu)
    rows = [
        (text(labels[cause]), format_us(us), text(format_share(us / whole)))
        for cause, us in budget.items()
        if us
    ]
    return markdown.table((f"The {format_us(whole)} {unit}", "Time", "Share"), rows, "< > >")


def _top_ops(report: ReportDocument) -> str:
    own = terminal.own_ops(report)
    total = sum(op["own_us"] for op in own)
    rows = [
        (
            code(shorten(row_label(op), LONGEST_NAME)),
            f"{op['own_calls']:,}",
            text(format_share(op["own_us"] / total)),
            bound_label(op["bound"]),
            ""
            if op["efficiency"] is None
            else text(format_share(op["efficiency"]))
            + (f" ({prose(op['flag'])})" if op["flag"] else ""),
        )
        for op in own[:_TOP_OPS]
    ]
    return markdown.table(("Top ops", "Calls", "Time", "Bound", "Of its roof"), rows, "< > > < >")
