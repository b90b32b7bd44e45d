"""The files that a report command was asked to write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from rooflight.cli import console
from rooflight.cli.progress import showing_progress
from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath, check_outputs, write_file
from rooflight.core.terminal import USUAL_WIDTH, laid_out_for

if TYPE_CHECKING:
    from rooflight._api.report import Report


@dataclass(frozen=True)
class Outputs:
    json: str | None = None
    html: str | None = None
    export: str | None = None
    export_format: str = "csv"
    inputs: Sequence[str] = ()
    markdown: str | None = None
    perfetto: str | None = None

    @property
    def _files(self) -> list[str]:
        paths = (self.html, self.markdown, self.perfetto, self.export, self.json)
        return [path for path in paths if path and path != "-"]

    def check(self, tables: Sequence[str] = ()) -> None:
        """Refuse before the analysis, rather than after it with some files written."""
        if "-" in (self.html, self.export, self.perfetto) or self.json == self.markdown == "-":
            raise RooflightError(
                "only --json or --markdown can go to standard output", hint="Give a file name."
            )
        exported: Sequence[StrPath] = ()
        if self.export:
            from rooflight.report.export import export_files

            exported = export_files(tables, self.export, self.export_format)
            if self.export in (self.html, self.markdown, self.perfetto, self.json):
                exported = [self.export]  # which is refused as a second use of the path
        check_outputs([self.html, self.markdown, self.perfetto, *exported, self.json], self.inputs)

    def deliver(
        self, summary: str, document: Mapping[str, Any], markdown: Callable[[], str]
    ) -> None:
        from rooflight.core.documents import encode_large_json

        for warning in document["warnings"]:
            console.warn(warning.replace("\n", "\\n"))
        with laid_out_for(USUAL_WIDTH):
            written = markdown() if self.markdown else ""
        if self.markdown == "-":
            if self.json:
                write_file(self.json, encode_large_json(document), inputs=self.inputs)
            console.show(written.rstrip("\n"))
            return
        if self.markdown:
            write_file(self.markdown, written, inputs=self.inputs)
        text = "\n".join([summary, *(f"Wrote {path}" for path in self._files)])
        console.deliver(text, dict(document), self.json, inputs=self.inputs, large=True)


def deliver_report(
    found: "Report", outputs: Outputs, what_if: dict[str, Any] | None = None, by: str | None = None
) -> None:
    from rooflight.report.trace.document import what_if_json
    from rooflight.report.trace.markdown import report_markdown
    from rooflight.report.trace.terminal import breakdown, summary

    document = found._document.copy()
    if what_if:
        document["what_if"] = what_if_json(found.what_if(**what_if))
    if outputs.perfetto:
        found.write_perfetto(outputs.perfetto)
    if outputs.export:
        with showing_progress("writing") as progress:
            found.export(outputs.export, format=outputs.export_format, progress=progress)
    if outputs.html:
        found._write_page(outputs.html, document, console.COMMAND.get())
    text = breakdown(document, by) if by else summary(document)
    outputs.deliver(text, document, partial(report_markdown, document, by))
