"""A prediction in Markdown, for a pull request or a notebook."""

from rooflight.core.schemas.prediction import PredictionDocument
from rooflight.core.text import format_us, shorten
from rooflight.report import markdown
from rooflight.report.markdown import code, prose, text
from rooflight.report.prediction import terminal
from rooflight.report.trace.markdown import LONGEST_NAME


def prediction_markdown(document: PredictionDocument) -> str:
    name, *facts = terminal.facts(document)
    kernel_us = document["source"]["kernel_us"]
    changes = [
        markdown.table(
            (f"Ops that change most on the {text(entry['device'])}", "Recorded", "Predicted"),
            [
                (
                    code(shorten(terminal.op_label(op), LONGEST_NAME)),
                    format_us(op["source_us"]),
                    format_us(op["predicted_us"]) + (" !" if op["cliff"] else ""),
                )
                for op in terminal.changed_ops(entry, kernel_us)
            ],
            "< > >",
        )
        for entry in terminal.detailed(document)
    ]
    return markdown.document(
        f"### Rooflight: {code(name)}, predicted",
        text(", ".join(facts)),
        f"**{prose(document['verdict'])}**",
        markdown.warnings(document["warnings"]),
        markdown.plain_table(terminal.device_rows(document), "< > < > > < <"),
        *changes,
        *map(prose, terminal.notes(document)),
    )
