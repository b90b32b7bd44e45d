"""Laying text out for a terminal: paragraphs and tables."""

import re
import shlex
import textwrap
from collections.abc import Iterable, Sequence

from rooflight.core.text import shorten

WIDTH = 80
_NO_BREAK = "\N{NO-BREAK SPACE}"
# A command, so that it can be pasted, and a figure with its unit.
_KEPT_TOGETHER = re.compile(r"`[^`]+`|\d (?:[um]?s|[kMGT]?B)\b")


def wrap(
    text: str,
    indent: str = "",
    first: str | None = None,
    *,
    most: int = 6 * WIDTH,
    whole_words: bool = False,
) -> list[str]:
    """Lines with at most `most` characters of the text. `first` stands for the first indent.

    With `whole_words`, a long path or address overruns the line, so that it can be copied.
    """

    def unbroken(command: re.Match[str]) -> str:
        fits = len(command[0]) < WIDTH - len(indent)
        return command[0].replace(" ", _NO_BREAK) if fits else command[0]

    lines = textwrap.wrap(
        _KEPT_TOGETHER.sub(unbroken, shorten(text, most)),
        WIDTH,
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
        if len(f"{lines[-1]} {piece} \\") <= WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines[-1] += " \\"
            lines.append(f"{indent}  {piece}")
    return lines


def table(rows: Iterable[Sequence[object]], columns: str, *, gap: int = 2) -> list[str]:
    """A line a row. Whole numbers get commas, and a row may end early.

    `columns` has a word for each: `<` or `>` for its side, and perhaps a least width, as in
    "<30 > >8". A column grows to fit its cells, so the caller shortens text from a file.
    """
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    forms = []
    for at, column in enumerate(columns.split()):
        longest = max((len(row[at]) for row in cells if at < len(row)), default=0)
        forms.append(f"{column[0]}{max(longest, int(column[1:] or 1))}")
    return [(" " * gap).join(map(format, row, forms)).rstrip() for row in cells]
