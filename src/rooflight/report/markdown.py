"""GitHub's Markdown. Whatever passes through here stays text, whatever a trace put in it."""

import re
from collections.abc import Iterable, Sequence

from rooflight.core.text import printable

# What could begin markup, a link, an emoji or a formula. An underscore within a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]<>~$&#]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s:]|:(?!\w))|(?<=www)\.")
_BLOCK_START = re.compile(r"^(\d*)([-+=.)])(?=[\s=-]|$)")
_COMMAND = re.compile(r"`([^`]+)`")
# GitHub finds mentions and references after it has undone the escapes. This unseen sign parts them.
_WORD_JOINER = "&#8288;"


def _line(words: str) -> str:
    return " ".join(printable(words).split())


def text(words: str) -> str:
    escaped = _BLOCK_START.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", _line(words)))
    return re.sub(r"@(?=\w)|#(?=\d)", rf"\g<0>{_WORD_JOINER}", escaped)


def _fence(words: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", words))])


def code(name: str) -> str:
    if not (name := _line(name)):
        return ""
    fence, space = _fence(name, 1), " " if "`" in name else ""
    return f"{fence}{space}{name}{space}{fence}"


def prose(words: str) -> str:
    """A sentence of ours, whose commands stand between backticks."""
    parts = _COMMAND.split(_line(words))
    return "".join(code(part) if at % 2 else _keeping_spaces(part) for at, part in enumerate(parts))


def _keeping_spaces(part: str) -> str:
    return re.sub(r"\S(.*\S)?", lambda found: text(found[0]), part)


def block(lines: Iterable[str]) -> str:
    """Lines that are laid out for a terminal."""
    content = printable("\n".join(lines))
    return f"{_fence(content, 3)}text\n{content}\n{_fence(content, 3)}" if content else ""


def table(header: Sequence[str], rows: Iterable[Sequence[str]], columns: str) -> str:
    """Of cells that are Markdown already. `columns` has a `<` or a `>` for each."""
    rule = [":--" if side == "<" else "--:" for side in columns.split()]
    # A bar ends a cell even within code, unless a backslash is before it.
    body = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body)) if body else ""


def plain_table(rows: Sequence[Sequence[object]], columns: str) -> str:
    """Of a terminal's rows, the first of which is the header."""
    cells = [
        [text(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row] for row in rows
    ]
    header = [cell[:1].upper() + cell[1:] for cell in cells[0]] if cells else []
    return table([*header, *[""] * (len(columns.split()) - len(header))], cells[1:], columns)


def warnings(texts: Iterable[str]) -> str:
    return "\n>\n".join(f"> **Warning:** {prose(warning)}" for warning in texts)


def document(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_html(markdown: str) -> str:
    """For a notebook, whose own style it takes."""
    from markdown_it import MarkdownIt

    body = MarkdownIt("commonmark", {"html": False}).enable("table").render(markdown)
    # Without these classes, MathJax would set the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}</div>'
