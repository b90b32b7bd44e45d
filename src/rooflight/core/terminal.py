"""Laying text out for a terminal: paragraphs and tables."""

import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import accumulate, zip_longest

from rooflight.core.text import shorten

USUAL_WIDTH, _NARROWEST, _WIDEST = 80, 40, 160
# Longer lines of prose are hard to read, so only names and tables use a wider terminal.
_WIDEST_PROSE = 100
_NARROWEST_TEXT_COLUMN = 12
_width = ContextVar("width", default=USUAL_WIDTH)
_NO_BREAK = "\N{NO-BREAK SPACE}"
# A command, so that it can be pasted, and a figure with its unit.
_KEPT_TOGETHER = re.compile(r"`[^`]+`|\d (?:[um]?s|[kMGT]?B)\b")


def width() -> int:
    return _width.get()


@contextmanager
def laid_out_for(columns: int) -> Iterator[None]:
    token = _width.set(min(max(columns, _NARROWEST), _WIDEST))
    try:
        yield
    finally:
        _width.reset(token)


def wrap(
    text: str,
    indent: str = "",
    first: str | None = None,
    *,
    most: int = 6 * USUAL_WIDTH,
    whole_words: bool = False,
) -> list[str]:
    """Lines with at most `most` characters of the text. `first` stands for the first indent.

    With `whole_words`, a long path or address overruns the line, so that it can be copied.
    """
    columns = min(width(), _WIDEST_PROSE)

    def unbroken(command: re.Match[str]) -> str:
        fits = len(command[0]) < columns - len(indent)
        return command[0].replace(" ", _NO_BREAK) if fits else command[0]

    lines = textwrap.wrap(
        _KEPT_TOGETHER.sub(unbroken, shorten(text, most)),
        columns,
        initial_indent=indent if first is None else first,
        subsequent_indent=indent,
        break_long_words=not whole_words,
        break_on_hyphens=False,
    )
    return [line.replace(_NO_BREAK, " ") for line in lines]


def wrap_command(command: str, indent: str, first: str | None = None) -> list[str]:
    """A shell command on lines that can be pasted. An option stays with its value."""
    pieces: list[str] = []
    for word in map(shlex.quote, shlex.split(command)):
        follows_option = pieces and pieces[-1].startswith("-") and " " not in pieces[-1]
        pieces.append(f"{pieces.pop()} {word}" if follows_option else word)
    lines = [(indent if first is None else first) + pieces[0]]
    for piece in pieces[1:]:
        if len(f"{lines[-1]} {piece} \\") <= width():
            lines[-1] += f" {piece}"
        else:
            lines[-1] += " \\"
            lines.append(f"{indent}  {piece}")
    return lines


def table(rows: Iterable[Sequence[object]], columns: str, *, gap: int = 2) -> list[str]:
    """A string a row. Whole numbers get commas, and a row may end early.

    `columns` has a word for each: `<` or `>` for its side, perhaps a least width, and `~` on a
    column of names that may be cut to fit, as in "<30~ > >8". Other columns grow to fit their
    cells. Where that is too wide, text goes on in the next line, and then the last columns
    follow as a table of their own. Figures are never cut.
    """
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    forms = columns.split()
    longest = [
        max((len(row[at]) for row in cells if at < len(row)), default=0) for at in range(len(forms))
    ]
    widths = _fitted(forms, longest, width() - gap * (len(forms) - 1))
    fitting = sum(end <= width() + gap for end in accumulate(size + gap for size in widths))
    if 2 <= fitting < len(forms):
        first = table([row[:fitting] for row in cells], " ".join(forms[:fitting]), gap=gap)
        rest = [row[:1] + row[fitting:] for row in cells]
        return [*first, "", *table(rest, " ".join(forms[:1] + forms[fitting:]), gap=gap)]
    aligned = [f"{form[0]}{size}" for form, size in zip(forms, widths, strict=True)]
    return [
        "\n".join(
            (" " * gap).join(map(format, parts, aligned)).rstrip()
            for parts in zip_longest(*map(_cell_lines, row, forms, widths), fillvalue="")
        )
        for row in cells
    ]


def _fitted(forms: list[str], longest: list[int], room: int) -> list[int]:
    least = [int(form[1:].rstrip("~") or 1) for form in forms]
    widths = list(map(max, longest, least))
    names = [at for at, form in enumerate(forms) if form.endswith("~")]
    texts = sorted(
        (at for at, form in enumerate(forms) if form[0] == "<"), key=lambda at: -widths[at]
    )
    # What gives way, in this order: long names, padding, and then all text.
    floors = [(at, least[at]) for at in names]
    floors += [(at, max(cells, 1)) for at, cells in enumerate(longest)]
    floors += [(at, _NARROWEST_TEXT_COLUMN) for at in (*names, *texts)]
    for at, floor in floors:
        widths[at] -= max(min(sum(widths) - room, widths[at] - floor), 0)
    return widths


def _cell_lines(cell: str, form: str, columns: int) -> list[str]:
    if form.endswith("~"):
        return [shorten(cell, columns)]
    if len(cell) <= columns:
        return [cell]
    indent = " " * (len(cell) - len(cell.lstrip()) + 1)
    return textwrap.wrap(cell, columns, subsequent_indent=indent, break_on_hyphens=False)
