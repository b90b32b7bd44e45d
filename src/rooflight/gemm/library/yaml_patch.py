"""Changing a YAML file's values in its own text, so that its comments and layout stay."""

import difflib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

_MOST_ALIGNED = 1000


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


class _Item(NamedTuple):
    """A key with its value, or a dash with its value."""

    start: int
    end: int
    value: yaml.Node


def patched(text: str, old: Any, new: Any, dump: Callable[[Any], str]) -> str | None:
    """`text`, which holds `old`, changed to hold `new`. `dump` writes the parts that are new.

    An alias ties places together, so the caller must check what the result reads as.
    """
    splices = _Patcher(text, dump).within(yaml.compose(text, yaml.CSafeLoader), old, new)
    if splices is None:
        return None
    pieces, done = [], 0
    for start, end, replacement in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [text[done:start], replacement]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _stretches(old: list[str], new: list[str]) -> list[tuple[int, int, int, int]]:
    """Ranges of `old` and `new` that stand for each other. Aligning takes quadratic time."""
    if len(old) > _MOST_ALIGNED:
        return [(0, len(old), 0, len(new))]
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    return [opcode[1:] for opcode in matcher.get_opcodes()]


def _is_block(node: yaml.Node) -> bool:
    return isinstance(node, yaml.CollectionNode) and not node.flow_style


def _end(node: Any) -> int:
    """A block's own mark lies past the comments that follow it."""
    while _is_block(node):
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)


@dataclass(frozen=True, slots=True)
class _Patcher:
    text: str
    dump: Callable[[Any], str]

    def within(self, node: Any, old: Any, new: Any) -> list[_Splice] | None:
        """The changes inside a block, or None if the node must be written anew."""
        if repr(old) == repr(new):
            return []
        if not (_is_block(node) and new and type(old) is type(new) and len(old) == len(node.value)):
            return None
        before: list[Any]
        after: list[Any]
        if isinstance(old, dict):
            items = [_Item(key.start_mark.index, _end(value), value) for key, value in node.value]
            before, after = ([{key: keys[key]} for key in keys] for keys in (old, new))
            labels = [list(map(repr, keys)) for keys in (old, new)]
        else:
            column = node.start_mark.column
            items = [_Item(self._dash(value, column), _end(value), value) for value in node.value]
            before, after = ([[value] for value in values] for values in (old, new))
            labels = [list(map(repr, values)) for values in (old, new)]
        return list(self._splices(items, before, after, labels))

    def _splices(
        self, items: list[_Item], before: list[Any], after: list[Any], labels: list[list[str]]
    ) -> Iterator[_Splice]:
        """`before` and `after` hold each item as a collection of its own."""
        newline = "\n" + " " * (items[0].start - self._line_start(items[0].start))

        def written(parts: list[Any]) -> str:
            return "".join(map(self.dump, parts)).rstrip("\n").replace("\n", newline)

        for first, last, new_first, new_last in _stretches(*labels):
            paired = min(last - first, new_last - new_first)
            for offset in range(paired):
                item, new = items[first + offset], after[new_first + offset]
                inner = self._in_item(item, before[first + offset], new)
                yield from (
                    [_Splice(item.start, item.end, written([new]))] if inner is None else inner
                )
            at = first + paired
            if added := after[new_first + paired : new_last]:
                place = self._line_end(items[at - 1].end) if at else items[0].start
                lines = newline + written(added) if at else written(added) + newline
                yield _Splice(place, place, lines)
            elif at == 0 and last:
                yield _Splice(items[0].start, items[last].start, "")
            else:
                for item in items[at:last]:
                    yield _Splice(self._line_start(item.start) - 1, self._line_end(item.end), "")

    def _in_item(self, item: _Item, old: Any, new: Any) -> list[_Splice] | None:
        if isinstance(old, list):
            return self.within(item.value, old[0], new[0])
        if old.keys() != new.keys():
            return None
        return self.within(item.value, *old.values(), *new.values())

    def _dash(self, value: Any, column: int) -> int:
        """Comments may stand between a dash and its value."""
        line = self._line_start(value.start_mark.index)
        while line and not self._has_dash(line, column):
            line = self._line_start(line - 1)
        return line + column

    def _has_dash(self, line: int, column: int) -> bool:
        opening = self.text[line : line + column + 1]
        return opening.endswith("-") and not opening.strip(" -")

    def _line_start(self, index: int) -> int:
        return self.text.rfind("\n", 0, index) + 1

    def _line_end(self, index: int) -> int:
        found = self.text.find("\n", index)
        return len(self.text) if found < 0 else found
