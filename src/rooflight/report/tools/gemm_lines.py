"""Lines of text as the `gemm` commands wrap them."""

from collections.abc import Iterable

from rooflight.core.terminal import wrap


def wrapped(text: str, first: str = "", rest: str = "  ") -> list[str]:
    return wrap(text, rest, first, most=2000, whole_words=True)


def bullets(notes: Iterable[str]) -> list[str]:
    return [line for note in notes for line in wrapped(note, "  - ", "    ")]
