"""Stored names after an edit: only the tokens of what changed, so that a name keeps its style.

Each release names other parameters, and old ones name only those that vary within a file.
"""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from rooflight.gemm.library import naming
from rooflight.gemm.library.naming import KERNEL_NAME, SOLUTION_NAME, capitals, token
from rooflight.gemm.library.parameters import GLOBAL_DEFAULTS
from rooflight.gemm.library.spelling import CURRENT_KEYS, legacy_keys
from rooflight.gemm.policy import PolicyError
from rooflight.gemm.selectors import (
    CANONICAL,
    FORCE,
    MODE,
    RENAMED,
    Keys,
    handwritten_name,
    policy_in,
    resolve,
)

_PARTS = re.compile(r"(Cijk_\w+?)_(MT\d+x\d+x\d+)(?:_(\w+))?")
# The numbers of a list are part of the token before them.
_BETWEEN_TOKENS = re.compile(r"_(?!n?\d+(?:_|$))")
# Parameters that only older releases have or name.
_SINCE_REMOVED = ("DirectToLds", "GlobalReadVectorWidth", "VectorWidth")
_SPLIT, _CHIPLETS = "GlobalSplitU", "WorkGroupMappingXCC"


def edited_names(before: Keys, after: Keys) -> dict[str, str]:
    """The stored names of a solution that has its file's defaults written in, for `after`."""
    old, new = _in_both_spellings(before), _in_both_spellings(after)
    stored = {key: before[key] for key in (KERNEL_NAME, SOLUTION_NAME) if key in before}
    if custom := handwritten_name(after):
        return dict.fromkeys(stored, custom) if custom != handwritten_name(before) else {}
    if "_WGMXCC" in str(stored.get(KERNEL_NAME)) and CANONICAL[0] in old.keys() & new.keys():
        for keys in (old, new):
            keys[_CHIPLETS] = naming.chiplet_mapping_kind(keys, policy_in(keys))
    changed = [key for key in new if isinstance(key, str) and old.get(key) != new[key]]
    names = {}
    for key, name in stored.items():
        if key not in changed and (parts := _PARTS.fullmatch(str(name))):
            tokens = _BETWEEN_TOKENS.split(parts[3]) if parts[3] else []
            names[key] = _recomputed(key, name, parts[1], before, after) or "_".join(
                [parts[1], _tile(parts[2], new, changed), *_edited(key, tokens, old, new, changed)]
            )
    return names


def _in_both_spellings(stored: Keys) -> Keys:
    keys = {name: value for name, value in GLOBAL_DEFAULTS.items() if name not in CANONICAL}
    keys |= stored
    with contextlib.suppress(PolicyError):  # a retired mode has only its number
        keys |= {name: value for name, value in resolve({}, stored).items() if name in CURRENT_KEYS}
        keys |= legacy_keys(keys, with_force=True)
    return keys


def _recomputed(key: str, name: str, prefix: str, before: Keys, after: Keys) -> str | None:
    """A name in the current style is computed anew if tokens may have to come or go."""
    if "_TPS" not in name:
        return None
    try:
        old, new = resolve({}, before), resolve({}, after)
    except PolicyError:
        return None
    is_ours = naming.computed_names(old, prefix).get(key) == name
    is_due = is_ours or policy_in(old) is not policy_in(new)
    return naming.computed_names(new, prefix).get(key) if is_due else None


def _tile(stored: str, new: Keys, changed: list[str]) -> str:
    sides = zip(("MacroTile0", "MacroTile1", "DepthU"), stored[2:].split("x"), strict=True)
    return "MT" + "x".join(
        str(new[key]) if key in changed and type(new[key]) is int and new[key] > 0 else side
        for key, side in sides
    )


def _edited(name: str, tokens: list[str], old: Keys, new: Keys, changed: list[str]) -> list[str]:
    edited = list(tokens)
    for key in changed:
        if (at := _position(tokens, key, old)) is not None:
            edited[at] = token(key, new[key])
    if name == KERNEL_NAME and _SPLIT in changed and 0 in (old[_SPLIT], new[_SPLIT]):
        return _with_split(tokens, edited, new[_SPLIT])
    return edited


def _position(tokens: list[str], key: str, old: Keys) -> int | None:
    """Where the name states `key`. Parameters with the same capitals come in order of name."""
    if key not in naming.NAMED and key not in (MODE, FORCE, *RENAMED, *_SINCE_REMOVED):
        return None
    if isinstance(old.get(key), str):
        pattern = re.escape(token(key, old[key]))
    else:
        pattern = capitals(key) + r"n?\d\w*"
    places = [at for at, text in enumerate(tokens) if re.fullmatch(pattern, text)]
    rivals = [other for other in naming.NAMED if capitals(other) == capitals(key) and other in old]
    if len(rivals) < 2 or key not in rivals:
        return places[0] if places else None
    if len(places) == len(rivals):
        return places[rivals.index(key)]
    stated = [other for other in rivals if places and token(other, old[other]) == tokens[places[0]]]
    return places[0] if stated == [key] else None


def _with_split(tokens: list[str], edited: list[str], split: Any) -> list[str]:
    """A kernel's name says only whether GlobalSplitU is 0. Some releases write `GSUM` if not."""
    if split != 0:
        return [text for text, was in zip(edited, tokens, strict=True) if was != "GSU0"]
    if "GSUM" in edited or "GSU0" in edited:
        return ["GSU0" if text == "GSUM" else text for text in edited]
    algorithm = (at for at, text in enumerate(edited) if re.fullmatch("GSUA[A-Z]+", text))
    at = next(algorithm, None)
    return edited if at is None else [*edited[:at], "GSU0", *edited[at:]]


def legacy_names(solution: Mapping[Any, Any]) -> dict[str, str]:
    """The stored names of a solution with legacy keys, with policy tokens to match."""
    selectors = [token(key, solution[key]) for key in (MODE, FORCE) if key in solution]
    spelled = {capitals(new): capitals(old) for old, new in RENAMED.items()}
    names = {}
    for key in (KERNEL_NAME, SOLUTION_NAME):
        name = solution.get(key)
        if isinstance(name, str) and selectors and not handwritten_name(solution):
            name = re.sub(r"_(PLAV\d|WA(SG|DWQ|H))(?=_|$)", "", name)
            name = re.sub(r"(?<=_)TPS(N|DP|SK)(?=_|$)", "_".join(selectors), name)
            names[key] = re.sub(r"(?<=_)(PXCCM|WQS)(?=\d)", lambda found: spelled[found[0]], name)
    return names
