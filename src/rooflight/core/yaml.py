"""YAML 1.1, as TensileLite and hipDNN read it: one loader with limits, and one dumper."""

from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import yaml

from rooflight.core.errors import RooflightError

MAX_DEPTH = 128
MAX_ALIASED_VALUES = 2_000_000
_CHARACTERS_PER_VALUE = 32
_TAG = "tag:yaml.org,2002:"
_COLLECTIONS = (dict, list, tuple)
_SCALARS = frozenset((str, int, float, bool, type(None)))
_NO_WRAPPING = -1
_RIGHT_FILE = "Check that it is the right file; real ones stay far below that."
_UNFINISHED = object()
_resolve: Any = yaml.resolver.Resolver().resolve
# By whether it is a mapping, and whether it stands in brackets.
_STARTS = {
    (is_mapping, flow): start(None, None, True, flow_style=flow)
    for is_mapping, start in ((False, yaml.SequenceStartEvent), (True, yaml.MappingStartEvent))
    for flow in (False, True)
}
_ENDS = {False: yaml.SequenceEndEvent(), True: yaml.MappingEndEvent()}

# Called with a key that a mapping gives twice, and its place. If it returns, the last one counts.
OnRepeat = Callable[[str, str], None]


class Block(NamedTuple):
    """Where the items of a list or a mapping in block style stand in the text."""

    column: int
    # A mapping's items start at their keys, and a list's after their dashes.
    starts: list[int]
    ends: list[int]
    # The values that are blocks too, by the item's position.
    inner: dict[int, "Block"]


def load_yaml(text: str, on_repeat: OnRepeat, *, dates_as_text: bool = False) -> Any:
    """Plain values. Aliases are expanded, so that no two places share a list or a mapping."""
    return _Builder(on_repeat, dates_as_text=dates_as_text).load(text)[0]


def load_with_layout(text: str, on_repeat: OnRepeat) -> tuple[Any, Block | None]:
    return _Builder(on_repeat, with_layout=True).load(text)


def _line(mark: Any) -> str | None:
    return f"line {mark.line + 1}" if mark else None


def _invalid(problem: str, event: Any) -> yaml.YAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


class _Builder:
    """Values from libyaml's events. PyYAML's tree of nodes would take three times as long."""

    def __init__(
        self, on_repeat: OnRepeat, *, dates_as_text: bool = False, with_layout: bool = False
    ) -> None:
        self._on_repeat, self._dates_as_text = on_repeat, dates_as_text
        self._with_layout = with_layout
        self._construct: Any = yaml.constructor.SafeConstructor().construct_document
        # Large files repeat a few hundred bare words, so each is resolved and built once.
        self._bare: dict[str, Any] = {}
        self._anchors: dict[str, Any] = {}
        self._sizes: dict[int, int] = {}
        self._aliased = 0
        self._has_special_keys = False

    def load(self, text: str) -> tuple[Any, Block | None]:
        try:
            self._events = iter(yaml.CSafeLoader(text).get_event, None)
            return self._document()
        except yaml.MarkedYAMLError as error:
            if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit too
                raise too_deep(_line(error.problem_mark)) from error
            raise RooflightError(
                f"not valid YAML: {' '.join(filter(None, (error.context, error.problem)))}",
                place=_line(error.problem_mark),
                hint="Correct it there, or check that the file is complete.",
            ) from error
        # PyYAML's constructors raise built-in errors on a value that does not fit its tag.
        except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise RooflightError(
                f"not valid YAML: {str(error).splitlines()[0][:200]}",
                hint="Check that it is the right file, and undamaged.",
            ) from error

    def _document(self) -> tuple[Any, Block | None]:
        next(self._events)
        if isinstance(start := next(self._events), yaml.StreamEndEvent):
            return None, None
        (root,), _, layout = self._collection(start, 0)
        if not isinstance(following := next(self._events), yaml.StreamEndEvent):
            raise _invalid("expected a single document, but found another", following)
        return plain_copy(root) if self._aliased else root, layout and layout.inner.get(0)

    def _collection(self, start: Any, depth: int) -> tuple[Any, int, Block | None]:
        """The value, where its text ends, and its layout. A document counts as a list of one."""
        if depth > MAX_DEPTH:
            raise too_deep(_line(start.start_mark))
        if depth and start.anchor:
            self._name(start, _UNFINISHED)
        bare, scalar_event = self._bare, yaml.ScalarEvent
        items: list[Any] = []
        firsts: list[Any] = []
        nested: dict[int, tuple[int, Block | None]] = {}
        event: Any
        for event in self._events:
            kind = type(event)
            if kind is scalar_event:
                if event.implicit[0] and event.value in bare and not event.anchor:
                    item = bare[event.value]
                else:
                    item = self._scalar(event)
            elif kind is yaml.SequenceStartEvent or kind is yaml.MappingStartEvent:
                item, end, block = self._collection(event, depth + 1)
                nested[len(items)] = end, block
            elif kind is yaml.AliasEvent:
                item = self._alias(event)
            else:
                break
            items.append(item)
            firsts.append(event)

        is_mapping = kind is yaml.MappingEndEvent
        if self._has_special_keys:
            self._refuse_special_keys(items[1::2] if is_mapping else items)
        value = self._mapping(items, firsts) if is_mapping else items
        if depth and start.tag:
            value = _as_tagged(value, start)
        if depth and start.anchor:
            self._anchors[start.anchor] = value
        if not self._with_layout or (depth and (start.flow_style or not items)):
            return value, event.end_mark.index, None
        layout = _layout(start, firsts, nested, 2 if is_mapping else 1)
        # A block's own mark lies past the comments that follow it.
        return value, layout.ends[-1], layout

    def _scalar(self, event: Any) -> Any:
        text, tag = event.value, event.tag
        is_bare = event.implicit[0]
        if is_bare and text.isascii() and text.isdigit() and text[0] != "0":
            value: Any = int(text)
        else:
            if tag in (None, "!"):
                tag = _resolve(yaml.ScalarNode, text, event.implicit)
            value = yaml.ScalarNode(tag, text, event.start_mark)
            if tag in (_TAG + "merge", _TAG + "value"):
                self._has_special_keys, is_bare = True, False
            elif tag == _TAG + "str" or (self._dates_as_text and tag == _TAG + "timestamp"):
                value = text
            else:
                value = self._construct(value)
        if is_bare:
            self._bare[text] = value
        if event.anchor:
            self._name(event, value)
        return value

    def _refuse_special_keys(self, values: list[Any]) -> None:
        """`<<` and `=` stay nodes, since they have a meaning only as keys."""
        for value in values:
            if isinstance(value, yaml.ScalarNode):
                raise _invalid(f"{value.value[:20]!r} needs quotes here", value)

    def _mapping(self, items: list[Any], firsts: list[Any]) -> dict[Any, Any]:
        keys, values = items[::2], items[1::2]
        if not self._has_special_keys and _SCALARS.issuperset(map(type, keys)):
            mapping = dict(zip(keys, values, strict=True))
            if len(mapping) == len(keys):
                return mapping
        inherited: dict[Any, Any] = {}
        mapping = {}
        for key, value, event in zip(keys, values, firsts[::2], strict=True):
            if isinstance(key, yaml.ScalarNode) and key.tag == _TAG + "merge":
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _invalid("only a mapping or a list of them can be merged", event)
                    inherited |= source
                continue
            if isinstance(key, _COLLECTIONS):
                raise _invalid("a list or a mapping cannot be a key", event)
            name = key.value if isinstance(key, yaml.ScalarNode) else key
            if name in mapping:
                self._on_repeat(getattr(event, "value", str(name)), str(_line(event.start_mark)))
            mapping[name] = value
        return inherited | mapping

    def _name(self, event: Any, value: Any) -> None:
        if event.anchor in self._anchors:
            raise _invalid("this anchor's name is taken", event)
        self._anchors[event.anchor] = value

    def _alias(self, event: Any) -> Any:
        """The anchor's own object. Copies are made at the end, once the total is known."""
        if event.anchor not in self._anchors:
            raise _invalid("found undefined alias", event)
        if (value := self._anchors[event.anchor]) is _UNFINISHED:
            raise RooflightError(
                "this value contains itself through an alias, so it has no limit",
                place=_line(event.start_mark),
                hint="Write the value out.",
            )
        self._aliased += self._size(value)
        if self._aliased > MAX_ALIASED_VALUES:
            cause = f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values"
            raise RooflightError(cause, place=_line(event.start_mark), hint=_RIGHT_FILE)
        return value

    def _size(self, value: Any) -> int:
        """How many values it amounts to with its aliases expanded."""
        if isinstance(value, str | bytes):
            return 1 + len(value) // _CHARACTERS_PER_VALUE
        if isinstance(value, int):
            return 1 + value.bit_length() // (4 * _CHARACTERS_PER_VALUE)
        if not isinstance(value, list | dict):
            return 1
        if id(value) not in self._sizes:
            parts = [*value, *value.values()] if isinstance(value, dict) else value
            self._sizes[id(value)] = 1 + sum(map(self._size, parts))
        return self._sizes[id(value)]


def _as_tagged(value: Any, start: Any) -> Any:
    kind = start.tag.removeprefix(_TAG) if start.tag.startswith(_TAG) else None
    if start.tag == "!" or kind == ("map" if isinstance(value, dict) else "seq"):
        return value
    if kind == "set" and isinstance(value, dict):
        return plain_copy(set(value))
    is_pairs = all(isinstance(pair, dict) and len(pair) == 1 for pair in value)
    if kind in ("omap", "pairs") and isinstance(value, list) and is_pairs:
        return [[key, item] for pair in value for key, item in pair.items()]
    raise _invalid(f"this value cannot have the tag {start.tag[:100]!r}", start)


def _layout(
    start: Any, firsts: list[Any], nested: dict[int, tuple[int, Block | None]], step: int
) -> Block:
    """`firsts` has the first event of each key and value, and `step` of them make an item."""
    starts = [event.start_mark.index for event in firsts[::step]]
    ends = [event.end_mark.index for event in firsts[step - 1 :: step]]
    inner = {}
    for position, (end, block) in nested.items():
        ends[position // step] = end
        if block:
            inner[position // step] = block
    return Block(start.start_mark.column, starts, ends, inner)


def too_deep(place: str | None = None) -> RooflightError:
    cause = f"nested deeper than the limit of {MAX_DEPTH} levels"
    return RooflightError(cause, place=place, hint=_RIGHT_FILE)


def plain_copy(value: Any, depth: int = 1) -> Any:
    """A copy of lists and mappings in which no two places share an object, as aliases do."""
    if not isinstance(value, dict | list | tuple | set):
        return value
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(value, set):
        return dict.fromkeys(sorted(value, key=str))
    if isinstance(value, dict):
        return {
            key: item if type(item) in _SCALARS else plain_copy(item, depth + 1)
            for key, item in value.items()
        }
    return [item if type(item) in _SCALARS else plain_copy(item, depth + 1) for item in value]


def dump_yaml(
    document: dict[Any, Any] | list[Any],
    *,
    width: int | None = None,
    quote: Callable[[str], bool] | None = None,
) -> str:
    """Block style, with lists and mappings of scalars in brackets. Writes no aliases.

    Lines wrap at `width`. `quote` chooses texts that get quotes although YAML needs none.
    """
    # PyYAML's own representer would build and resolve a node for each scalar, in Python.
    events: list[yaml.Event] = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]

    def add(value: Any, is_root: bool = False) -> None:
        is_mapping = isinstance(value, dict)
        items = list(chain.from_iterable(value.items())) if is_mapping else value
        start = len(events)
        events.append(_STARTS[is_mapping, not is_root])
        for item in items:
            if type(item) is str or type(item) is int:
                events.append(_scalar_event(item, "", quote))
            elif isinstance(item, _COLLECTIONS):
                events[start] = _STARTS[is_mapping, False]
                add(item)
            else:
                events.append(_scalar_event(item, repr(item), quote))  # 0.0 == -0.0 == False
        events.append(_ENDS[is_mapping])

    add(document, is_root=True)
    events += [yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    text: str = yaml.emit(events, Dumper=yaml.CSafeDumper, width=width or _NO_WRAPPING)
    return text


@lru_cache(maxsize=2**14)
def _scalar_event(
    value: object, _spelling: str, quote: Callable[[str], bool] | None
) -> yaml.ScalarEvent:
    if type(value) is int:
        return yaml.ScalarEvent(None, None, (True, False), str(value))
    node: Any = yaml.representer.SafeRepresenter().represent_data(value)
    implicit = (
        type(value) is float or node.tag == _resolve(yaml.ScalarNode, node.value, (True, False)),
        node.tag == _TAG + "str",
    )
    style = "'" if quote and isinstance(value, str) and quote(value) else node.style
    return yaml.ScalarEvent(None, node.tag, implicit, node.value, style=style)
