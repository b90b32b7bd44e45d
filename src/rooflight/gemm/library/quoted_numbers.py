"""Numbers and booleans in quotes. As text, `'0'` and `'false'` would count as true."""

import re
from typing import Any

from rooflight.gemm.library.parameters import GLOBAL_DEFAULTS, WITHOUT_DEFAULT, names
from rooflight.gemm.library.problem_type import NUMERIC_KEYS
from rooflight.gemm.selectors import RENAMED

_LITERAL = r"-?\d{1,18}(?:\.\d+(?:e[-+]\d+)?)?|[Tt]rue|[Ff]alse"
_BARE, _QUOTED = re.compile(_LITERAL), re.compile(f"[\"'](?:{_LITERAL})[\"']")
_ROWS_IN_LIST_FORM = 7
# Without the selectors, which TensileLite itself refuses in quotes. Run-time libraries have the
# same names with a small first letter.
_NUMERIC = {
    name.lower()
    for name in (
        *(name for name, default in GLOBAL_DEFAULTS.items() if not isinstance(default, str)),
        *WITHOUT_DEFAULT,
        *RENAMED,
        *NUMERIC_KEYS,
        *names("CUCount CUOccupancy ExactLogic MacroTile{,0,1} NumThreads SolutionIndex generated"),
    )
}


def unquoted(data: Any, text: str) -> tuple[Any, list[str]]:
    """The values of `text` with such numbers read as numbers, and the keys that had any."""
    found: dict[str, None] = {}

    def read(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {inner: read(item, str(inner)) for inner, item in value.items()}
        if isinstance(value, list):
            return [read(item, key) for item in value]
        if not (isinstance(value, str) and key.lower() in _NUMERIC and _BARE.fullmatch(value)):
            return value
        found[key] = None
        if value.isalpha():
            return value.lower() == "true"
        return float(value) if "." in value else int(value)

    if not _QUOTED.search(text):
        return data, []
    if isinstance(data, list):
        keys = {_ROWS_IN_LIST_FORM: "ExactLogic"}
        return [read(item, keys.get(at, "")) for at, item in enumerate(data)], list(found)
    return read(data, ""), list(found)
