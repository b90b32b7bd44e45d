"""`rooflight report` for a job of many ranks."""

from collections.abc import Sequence
from typing import Any

from rooflight.cli import console
from rooflight.cli.outputs import Outputs, deliver_report
from rooflight.cli.progress import showing_progress
from rooflight.core.errors import RooflightError


def rank_paths(traces: Sequence[str], *, always: bool = False) -> list[str]:
    """The folders, globs and files of a job; none if the arguments name one trace."""
    from rooflight._api.job.files import names_one_trace

    return [] if len(traces) == 1 and not always and names_one_trace(traces[0]) else list(traces)


def report_job(
    paths: Sequence[str],
    options: dict[str, Any],
    outputs: Outputs,
    *,
    cluster: str | None = None,
    workers: int | None = None,
) -> None:
    from dataclasses import replace

    from rooflight._api.job.files import find_files
    from rooflight._api.job.report import JobReport, analyze_files
    from rooflight.report.job.terminal import job_summary

    files = find_files(paths)
    outputs = replace(outputs, inputs=[*outputs.inputs, *files.traces])
    if len(files.traces) == 1 and not cluster:
        _report_only_trace(files.traces[0], options, outputs)
        return
    if outputs.perfetto:
        raise RooflightError("--perfetto is for one trace", hint="Name the trace of one rank.")
    outputs.check(JobReport._TABLES)
    options = dict(options)
    if options.pop("execution_trace", None):
        raise RooflightError(
            "an execution trace belongs to one rank", hint="Name the trace of that rank."
        )
    with showing_progress("ranks") as progress:
        found = analyze_files(files, options, cluster, workers, progress)
    document = found._document
    if outputs.export:
        with showing_progress("writing") as progress:
            found.export(outputs.export, format=outputs.export_format, progress=progress)
    if outputs.html:
        found._write_page(outputs.html, console.COMMAND.get())
    outputs.deliver(job_summary(document), document, found.to_markdown)


def _report_only_trace(path: str, options: dict[str, Any], outputs: Outputs) -> None:
    from rooflight._api.report import Report, analyze

    outputs.check(Report._TABLES)
    console.note(f"The only trace here is {path}")
    with showing_progress("reading") as progress:
        found = analyze(path, progress=progress, **options)
    deliver_report(found, outputs)
