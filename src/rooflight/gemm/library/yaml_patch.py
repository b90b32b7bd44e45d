"""Changing a YAML file's values in its own text, so that its comments and layout stay."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby, starmap
from operator import itemgetter
from typing import Any, NamedTuple

from rooflight.core.yaml import Block

_MOST_ALIGNED = 1000
_ALIAS = re.compile(r"\*[\w-]")


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


def patched(
    text: str,
    layout: Block,
    old: Any,
    new: Any,
    dump: Callable[[Any], str],
    load: Callable[[str], Any],
) -> str | None:
    """`text`, which holds `old`, changed to hold `new`. `dump` writes the parts that are new.

    None unless `load` reads each change back as it was meant, among its neighbours. An alias or a
    merge ties distant places together, so a text that may have one is read back whole.
    """
    patcher = _Patcher(text, dump)
    if (excerpt := patcher.within(layout, old, new)) is None:
        return None
    result = _spliced(text, patcher.changes)
    if _ALIAS.search(text) or "<<" in text:
        return result if load(result) == new else None
    return result if load(_spliced(text, patcher.changes + patcher.omissions)) == excerpt else None


def _spliced(text: str, splices: list[_Splice]) -> str:
    pieces, done = [], 0
    for start, end, replacement in sorted(splices, key=itemgetter(0, 1)):
        pieces += [text[done:start], replacement]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _stretches(old: list[str], new: list[str]) -> list[tuple[int, int, int, int]]:
    """Ranges of `old` and `new` that stand for each other. Aligning takes quadratic time."""
    if len(old) > _MOST_ALIGNED or old == new:
        return [(0, len(old), 0, len(new))]
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    return [opcode[1:] for opcode in matcher.get_opcodes()]


def _same(old: Any, new: Any) -> bool:
    """Equal values may be spelled differently, as 1, 1.0 and true are."""
    return old is new or (old == new and repr(old) == repr(new))


@dataclass(frozen=True, slots=True)
class _Patcher:
    text: str
    dump: Callable[[Any], str]
    changes: list[_Splice] = field(default_factory=list)
    # Runs of unchanged items that have an unchanged one on either side.
    omissions: list[_Splice] = field(default_factory=list)

    def within(self, block: Block | None, old: Any, new: Any) -> Any:
        """Note the changes inside a block, and return `new` without the omissions.

        None if the value must be written anew.
        """
        if not (block and new and type(old) is type(new) and len(old) == len(block.starts)):
            return None
        return _BlockEdit(self, block, old, new).excerpt()


class _BlockEdit:
    """One list or mapping. Its items are values, or pairs of a key and a value."""

    def __init__(self, patcher: _Patcher, block: Block, old: Any, new: Any) -> None:
        self.patcher, self.text, self.block, self.kind = patcher, patcher.text, block, type(old)
        self.labels, self.new_labels = list(map(repr, old)), list(map(repr, new))
        self.old: list[Any] = old if self.kind is list else list(old.items())
        self.new: list[Any] = new if self.kind is list else list(new.items())
        first = self._start(0)
        self.newline = "\n" + " " * (first - self._line_start(first))

    def excerpt(self) -> Any:
        kept = []
        for first, last, new_first, new_last in _stretches(self.labels, self.new_labels):
            pairs = list(zip(range(first, last), range(new_first, new_last), strict=False))
            for is_unchanged, run in groupby(pairs, self._is_unchanged):
                if is_unchanged:
                    kept += self._ends_of(list(run))
                else:
                    kept += starmap(self._change, run)
            if added := self.new[new_first + len(pairs) : new_last]:
                self._insert(first + len(pairs), added)
                kept += added
            elif first + len(pairs) < last:
                self._remove(first + len(pairs), last)
        return self.kind(kept)

    def _is_unchanged(self, pair: tuple[int, int]) -> bool:
        at, new_at = pair
        return self.labels[at] == self.new_labels[new_at] and (
            self.kind is list or _same(self.old[at][1], self.new[new_at][1])
        )

    def _ends_of(self, run: list[tuple[int, int]]) -> list[Any]:
        if len(run) > 2:
            omission = _Splice(self._start(run[1][0]), self._start(run[-1][0]), "")
            self.patcher.omissions.append(omission)
            del run[1:-1]
        return [self.new[new_at] for _, new_at in run]

    def _change(self, at: int, new_at: int) -> Any:
        old, new, block = self.old[at], self.new[new_at], self.block.inner.get(at)
        if self.kind is list:
            if inner := self.patcher.within(block, old, new):
                return inner
        elif _same(old[0], new[0]) and (inner := self.patcher.within(block, old[1], new[1])):
            return new[0], inner
        self._splice(self._start(at), self.block.ends[at], self._written([new]))
        return new

    def _insert(self, at: int, items: list[Any]) -> None:
        if at:
            place = self._line_end(self.block.ends[at - 1])
            self._splice(place, place, self.newline + self._written(items))
        else:
            self._splice(self._start(0), self._start(0), self._written(items) + self.newline)

    def _remove(self, first: int, last: int) -> None:
        if first == 0:  # It may share its line with the dashes of the lists around it.
            self._splice(self._start(0), self._start(last), "")
            return
        for at in range(first, last):
            line = self._line_start(self._start(at))
            self._splice(line - 1, self._line_end(self.block.ends[at]), "")

    def _splice(self, start: int, end: int, text: str) -> None:
        self.patcher.changes.append(_Splice(start, end, text))

    def _written(self, items: list[Any]) -> str:
        return self.patcher.dump(self.kind(items)).rstrip("\n").replace("\n", self.newline)

    def _start(self, at: int) -> int:
        """Of a key or a dash. Comments may stand between a dash and its value."""
        if self.kind is not list:
            return self.block.starts[at]
        line = self._line_start(self.block.starts[at])
        while line and not self._has_dash(line):
            line = self._line_start(line - 1)
        return line + self.block.column

    def _has_dash(self, line: int) -> bool:
        opening = self.text[line : line + self.block.column + 1]
        return opening.endswith("-") and not opening.strip(" -")

    def _line_start(self, index: int) -> int:
        return self.text.rfind("\n", 0, index) + 1

    def _line_end(self, index: int) -> int:
        found = self.text.find("\n", index)
        return len(self.text) if found < 0 else found
