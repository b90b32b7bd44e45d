"""The details of known ops, in custom and generic form, decoded when the fold asks."""

import re
from functools import cache, cached_property

from rooflight.fold.mlir import syntax
from rooflight.fold.mlir.ir import Value
from rooflight.fold.mlir.literals import (
    DenseIntegers,
    Dims,
    TensorType,
    as_printed,
    parse_bounds,
    parse_integer,
    parse_tensor_type,
)

_ATTRIBUTE_TOKEN = re.compile(r'[{}]|(?<![\w$.])"?value"?\s*=\s*')
# `dim(0)`, or the generic form's `<{dim = 0 : i64}>`.
_AXIS = re.compile(r'(?:^\s*dim\s*\(|[{,]\s*"?dim"?\s*=)\s*(\d{1,9})(?!\w)')
_LITERAL = re.compile(r"\s*(?:dense\s*<([^<>]*)>|(#[\w$.]+)|(-?\s*\w+))")


class OpReader:
    """Reads the ops of one part. Types and bounds repeat, so each spelling is parsed once."""

    def __init__(self, code: str) -> None:
        self.code = code
        self._types: dict[str, tuple[TensorType | None, ...]] = {}
        self._bounds = cache(parse_bounds)
        self._dense: dict[Value, DenseIntegers | None] = {}
        self._spellings: dict[Value, list[str]] = {}

    @cached_property
    def aliases(self) -> dict[str, str]:
        # An alias is defined once and before its uses, which can look like `: !type = value`.
        return dict(reversed(syntax.ALIAS.findall(self.code)))

    def types(self, op: Value) -> tuple[TensorType | None, ...]:
        """Every type in the op's signature, in order; None for one that is no ranked tensor."""
        assert op.syntax is not None
        text = op.syntax["types"]
        if text is None:  # `arith.constant #alias`
            text = self.aliases.get(op.syntax["literal"].strip(), "").partition(":")[2]
        elif op.op == syntax.READBACK_SCALAR and not op.syntax["quote"]:
            text = f"{op.syntax['head'].partition(':')[2].partition(')')[0]}, {text}"
        if text not in self._types:
            self._types[text] = self._parse_types(text)
        return self._types[text]

    def _parse_types(self, text: str) -> tuple[TensorType | None, ...]:
        aliases = self.aliases if "!" in text else {}
        types: list[TensorType | None] = []
        for found in syntax.TYPE.findall(text):
            if found[0] == "(":
                types.extend(self._parse_types(found[1:-1]))
            elif found not in ("to", "into"):
                types.append(parse_tensor_type(found, aliases))
        return tuple(types) or (None,)

    def bounds(self, op: Value) -> tuple[Dims, Dims, Dims] | None:
        assert op.syntax is not None
        head = op.syntax["head"]
        return self._bounds(head[head.find(")" if op.syntax["quote"] else "[") :])

    def axis(self, concat: Value) -> int | None:
        assert concat.syntax is not None
        found = _AXIS.search(concat.syntax["head"])
        return None if found is None else int(found[1])

    def spelling(self, op: Value, position: int) -> str:
        """An operand as written, with its `#n`."""
        assert op.syntax is not None
        if op not in self._spellings:
            self._spellings[op] = syntax.USE.findall(op.syntax["head"])
        return self._spellings[op][position]

    def scalar(self, value: Value) -> int | None:
        """The value of an `index` that a constant op, or an earlier fold, defines."""
        if value.constant is None and value.op in syntax.CONSTANTS:
            found = self._literal(value)
            if found is not None and found[3]:
                value.constant = as_printed(parse_integer(found[3]), 64)
        return value.constant

    def dense(self, op: Value, shape: tuple[int, ...], width: int) -> DenseIntegers | None:
        """The inline elements of a tensor constant, if it has any."""
        if op not in self._dense:
            found = self._literal(op)
            body = None if found is None else found[1]
            self._dense[op] = None if body is None else DenseIntegers(body, shape, width)
        return self._dense[op]

    def _literal(self, op: Value) -> re.Match[str] | None:
        assert op.syntax is not None
        head = op.syntax["literal"] or op.syntax["head"]
        start: int | None = 0
        if op.syntax["quote"] or op.op == "hip.constant":
            start = _value_attribute(head)
        elif head.lstrip().startswith("{"):
            start = head.rfind("}") + 1
        found = None if start is None else _LITERAL.match(head, start)
        if found is not None and found[2]:
            return _LITERAL.match(self.aliases.get(found[2], ""))
        return found


def _value_attribute(head: str) -> int | None:
    """Where the op's own `value` starts; a nested dictionary may have one too."""
    depth = 0
    for token in _ATTRIBUTE_TOKEN.finditer(head):
        if token[0] in ("{", "}"):
            depth += 1 if token[0] == "{" else -1
        elif depth == 1:
            return token.end()
    return None
