"""The grammar of masked MLIR text, as regular expressions that never backtrack far."""

import re

EXTRACT = "tensor.extract"
INSERT_SLICE = "tensor.insert_slice"
CONCAT = "tensor.concat"
READBACK_SCALAR = "hip.readback_scalar"
READBACK_DIM = "hip.readback_dim"
READBACKS = frozenset({READBACK_SCALAR, READBACK_DIM})


def _ops(dialect: str, names: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{name}" for name in names.split())


CONSTANTS = frozenset({"arith.constant", "hip.constant", "index.constant"})
RESHAPES = _ops("tensor", "collapse_shape expand_shape reshape")
# Ops without side effects, which may go once a fold has taken their last use.
PURE = (
    CONSTANTS
    | _ops("tensor", "empty from_elements insert_slice extract_slice extract dim")
    | _ops("arith", "addi subi muli divsi divui ceildivsi ceildivui floordivsi remsi remui")
    | _ops("arith", "andi ori xori shli shrsi shrui maxsi maxui minsi minui cmpi select")
    | _ops("arith", "index_cast index_castui extsi extui trunci bitcast")
    | _ops("arith", "fptosi fptoui sitofp uitofp")
)
PURE_WHEN_AGGRESSIVE = PURE | RESHAPES | _ops("tensor", "splat cast concat")


def _nested(opening: str, closing: str, plain: str, depth: int) -> str:
    """A bracketed group up to `depth` deep. An op with deeper ones is read as unknown."""
    pattern = f"{opening}(?:{plain})*+{closing}"
    for _ in range(depth - 1):
        pattern = f"{opening}(?:{plain}|{pattern})*+{closing}"
    return pattern


def _one_of(names: frozenset[str]) -> str:
    dialects: dict[str, list[str]] = {}
    for name in sorted(names):
        dialect, _, op = name.partition(".")
        dialects.setdefault(dialect, []).append(op)
    return "|".join(rf"{dialect}\.(?:{'|'.join(ops)})" for dialect, ops in dialects.items())


_NAME = r"%(?:\d++|[A-Za-z_$.-][\w$.-]*+)"
_USE = rf"{_NAME}(?:\#\d++)?+"
_RESULT_COUNT = r"(?:\s*+:\s*+\d++(?=\s*+[,=]))?+"
_DICTIONARY = _nested(r"\{", r"\}", r"[^{}%]++", 8)
_ANGLES = _nested("<", ">", r"[^<>%-]++|->?+", 8)
_PARENS = _nested(r"\(", r"\)", r"[^(){}]++", 6)
_SQUARES = _nested(r"\[", r"\]", r"[^][{}()=]++", 2)
_TYPE_LIST = _nested(r"\(", r"\)", r"[^()%]++", 6)
_TYPE = rf"(?:!?+[A-Za-z_][\w$.]*+(?:\s*+{_ANGLES})?+|{_TYPE_LIST})"
_TYPES = rf"{_TYPE}(?:\s*+(?:->|,|(?:in)?to\s)\s*+{_TYPE})*+"

# What stands between an op's name and its types. It cannot run on into the next op.
_HEAD = (
    rf"(?:[\s,]++|{_USE}|{_SQUARES}|{_PARENS}"
    rf"|(?!return\b)\#?+[A-Za-z_]\w*+(?!\.)|(?:-(?!>)|\d)[\w.+]*+|{_DICTIONARY}|{_ANGLES})*+"
)
_UNTYPED_LITERAL = (
    rf"(?<=\.constant)\s*+(?:{_DICTIONARY}\s*+)?+(?:true|false|\#[\w$.]++|-?+\d\w*+)"
    rf"(?:\s*+{_DICTIONARY})?+(?!\s*+[:.])"
)
_KNOWN_OP = (
    rf"(?P<result>{_NAME})(?:\s*+:\s*+1)?+\s*+=\s*+"
    rf'(?P<quote>"?+)(?P<op>{_one_of(PURE_WHEN_AGGRESSIVE | READBACKS)})(?![\w$.])(?P=quote)'
    rf"(?:(?P<literal>{_UNTYPED_LITERAL})|(?P<head>{_HEAD})(?::|->)\s*+(?P<types>{_TYPES}))"
    r"(?!\s*+[-<,:(\[{](?!-\#))"
)
_NAME_LIST = (
    rf"(?P<list>{_USE}{_RESULT_COUNT}(?:\s*+,\s*+{_USE}{_RESULT_COUNT})*+)"
    r'(?:\s*+(?P<equals>=)(?:\s*+"?+(?!(?:max|min|symbol|affine_map)\b(?!\.))'
    r"(?P<producer>[A-Za-z_][\w$.]*+))?+|(?P<typed>:))?+"
)
_LABEL = rf"\^[\w$.-]*+(?:\s*+(?P<arguments>{_PARENS})?+\s*+(?P<colon>:))?+"
_PLAIN = r"[^][%^(){}]"
_SKIPPED = rf"(?:{_PLAIN}++|\({_PLAIN}*+\)|\[{_PLAIN}*+\]|{_DICTIONARY})*+"

TOKEN = re.compile(
    rf"{_SKIPPED}(?:(?P<known>{_KNOWN_OP})|(?P<names>{_NAME_LIST})|(?P<label>{_LABEL})"
    r"|(?P<opening>[(\[{])|(?P<closing>[)\]}])|(?P<stray>%)|\Z)",
    re.ASCII,
)
NAME = re.compile(_NAME, re.ASCII)
USE = re.compile(_USE, re.ASCII)
TYPE = re.compile(_TYPE, re.ASCII)
# An attribute dictionary starts with `key =`; any other brace may hold operations.
BRACE_OF_REGION = re.compile(r"\{(?!\s*+\w++\s*+=)")
FUNCTION = re.compile(
    r'\.func(?:"\s*+\(|\s++(?:\w++\s++){0,4}@(?P<name>[\w$.-]++|"[^"]*+"))', re.ASCII
)
SYMBOL_NAME = re.compile(r'\bsym_name\s*+=\s*+("[^"]*+")')
ALIAS = re.compile(
    rf"([!#][\w$.]++)\s*+=\s*+((?:dense\s*+<[^<>]*+>|-?+\d\w*+)\s*+:\s*+{_TYPE}|{_TYPE})", re.ASCII
)
# How a file of operations can begin.
OPENING = re.compile(
    r'\s*+(?:[%#!][\w$.]|\{-\#|"[\w$.]++"\s*+\(|(?:module|func)\b|[A-Za-z_]\w*+\.[A-Za-z_]|\Z)'
)
