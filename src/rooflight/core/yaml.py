"""YAML 1.1, as TensileLite and hipDNN read it: one loader with limits, and one dumper."""

from collections.abc import Callable
from functools import cache, lru_cache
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
    return _load(text, on_repeat, dates_as_text=dates_as_text)[0]


def load_with_layout(text: str, on_repeat: OnRepeat) -> tuple[Any, Block | None]:
    """A value that is an alias has the place of its anchor."""
    return _load(text, on_repeat, with_layout=True)


def _load(
    text: str, on_repeat: OnRepeat, *, dates_as_text: bool = False, with_layout: bool = False
) -> tuple[Any, Block | None]:
    try:
        loader = _Loader(text, on_repeat, dates_as_text)
        if (root := loader.get_single_node()) is None:
            return None, None
        loader.measure(root)
        # First, since constructing moves merged keys into their mappings.
        layout = _layout(root, {}) if with_layout and _is_block(root) else None
        return plain_copy(loader.construct_document(root)), layout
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


def _is_block(node: yaml.Node) -> bool:
    return isinstance(node, yaml.CollectionNode) and not node.flow_style


def _layout(node: Any, known: dict[yaml.Node, Block]) -> Block:
    if node not in known:
        is_mapping = isinstance(node, yaml.MappingNode)
        firsts, values = zip(*node.value, strict=True) if is_mapping else (node.value, node.value)
        inner = {at: _layout(value, known) for at, value in enumerate(values) if _is_block(value)}
        # A block's own mark lies past the comments that follow it.
        ends = [
            inner[at].ends[-1] if at in inner else value.end_mark.index
            for at, value in enumerate(values)
        ]
        starts = [first.start_mark.index for first in firsts]
        known[node] = Block(node.start_mark.column, starts, ends, inner)
    return known[node]


def _line(mark: Any) -> str | None:
    return f"line {mark.line + 1}" if mark else None


class _Loader(yaml.CSafeLoader):
    """Large files repeat a few hundred scalars, so each is resolved and built once."""

    def __init__(self, text: str, on_repeat: OnRepeat, dates_as_text: bool) -> None:
        super().__init__(text)
        self.resolve = cache(self.resolve)  # type: ignore[method-assign]
        self._on_repeat, self._dates_as_text = on_repeat, dates_as_text
        self._depth = self._aliased = 0
        self._scalars: dict[tuple[str, str], Any] = {}
        # None while the node is being measured.
        self._sizes: dict[yaml.Node, int | None] = {}

    def descend_resolver(self, current_node: yaml.Node, current_index: object) -> None:
        """The composer calls this for each node, and would recurse in C until it crashes."""
        if self._depth > MAX_DEPTH:
            raise too_deep(_line(current_node.start_mark))
        self._depth += 1

    def ascend_resolver(self) -> None:
        self._depth -= 1

    def measure(self, node: yaml.Node) -> int:
        """How many values the node amounts to with its aliases expanded."""
        if node in self._sizes:
            return self._aliased_size(node)
        if isinstance(node, yaml.ScalarNode):
            size = 1 + len(node.value) // _CHARACTERS_PER_VALUE
        else:
            self._sizes[node], children = None, node.value
            if isinstance(node, yaml.MappingNode):
                self._find_repeats(node)
                children = [child for pair in children for child in pair]
            size = 1 + sum(map(self.measure, children))
        self._sizes[node] = size
        return size

    def _aliased_size(self, node: yaml.Node) -> int:
        place = _line(node.start_mark)
        if (size := self._sizes[node]) is None:
            raise RooflightError(
                "this value contains itself through an alias, so it has no limit",
                place=place,
                hint="Write the value out.",
            )
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            cause = f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values"
            raise RooflightError(cause, place=place, hint=_RIGHT_FILE)
        return size

    def _find_repeats(self, node: yaml.MappingNode) -> None:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if (key.tag, key.value) in seen:
                    self._on_repeat(key.value, f"line {key.start_mark.line + 1}")
                seen.add((key.tag, key.value))

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep)
        if (spelling := (node.tag, node.value)) not in self._scalars:
            as_text = self._dates_as_text and node.tag == _TAG + "timestamp"
            self._scalars[spelling] = node.value if as_text else super().construct_object(node)
        return self._scalars[spelling]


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
