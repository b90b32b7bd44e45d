"""The summary of a job in Markdown, for a pull request or a notebook."""

from rooflight.core.schemas.job import JobDocument
from rooflight.report import markdown
from rooflight.report.job import terminal
from rooflight.report.markdown import prose, text
from rooflight.report.trace.markdown import budget_table, findings_list


def job_markdown(report: JobDocument) -> str:
    job = report["job"]
    unit = f"{'step' if report['totals']['steps'] else 'window'} of rank {job['pacing_rank']}"
    return markdown.document(
        f"### Rooflight: {text(', '.join(terminal.job_facts(report)))}",
        f"**{prose(report['verdict'])}**",
        markdown.warnings(report["warnings"]),
        findings_list(report),
        markdown.plain_table(terminal.rank_rows(report), "< > > > > > > <"),
        text(terminal.ranks_left_out(report)),
        markdown.plain_table(terminal.collective_rows(report["collectives"]), "< > > > >"),
        budget_table(report["step_budget"], unit, on_cpu=job["on_cpu"])
        if job["has_timeline"]
        else "",
        prose(terminal.trust_sentence(report)),
    )
