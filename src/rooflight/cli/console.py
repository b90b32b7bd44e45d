"""What every command shares: the `--json` option and the two output streams."""

import sys
from collections.abc import Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Annotated

import typer

from rooflight.core.files import StrPath, write_file
from rooflight.core.text import printable

if TYPE_CHECKING:
    from rooflight._api.tools.outcome import Outcome

# The command as it was typed, for a page's provenance.
COMMAND = ContextVar("command", default="rooflight")

JsonOption = Annotated[
    str | None,
    typer.Option("--json", metavar="FILE", help="Write the result as JSON; - is standard output."),
]
MarkdownOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Write the summary as Markdown; - is standard output."),
]


def command_group(help_text: str) -> typer.Typer:
    """A group of commands with plain help (Rich's is slow to import) and `--a_b` for `--a-b`."""
    return typer.Typer(
        help=help_text,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={
            "help_option_names": ["-h", "--help"],
            "token_normalize_func": lambda token: token.replace("_", "-"),
        },
    )


def show(text: str) -> None:
    sys.stdout.write(printable(text) + "\n")


def note(text: str) -> None:
    sys.stderr.write(printable(text) + "\n")


def warn(text: str) -> None:
    note(f"warning: {text}")


def deliver(
    text: str,
    document: object,
    json_path: str | None,
    *,
    inputs: Iterable[StrPath] = (),
    large: bool = False,
) -> None:
    """Show `text` and write `document`. With `--json -`, standard output holds only the JSON."""
    if json_path is None:
        show(text)
        return
    from rooflight.core.documents import encode_json, encode_large_json

    encoded = encode_large_json(document) if large else encode_json(document)
    if json_path == "-":
        sys.stdout.write(encoded)
    else:
        write_file(json_path, encoded, inputs=inputs)
        show(text)


def deliver_outcome(
    outcome: "Outcome[object]", json_path: str | None, *, large: bool = False
) -> None:
    """`large` is for a document with a row a shape."""
    deliver(outcome.text, outcome.document, json_path, inputs=outcome.inputs, large=large)
    for warning in outcome.warnings:
        warn(warning)
