"""Telling the user's Python frames from the machinery around them."""

import re
from collections.abc import Iterable
from functools import lru_cache

# As the profiler writes a frame: `path/file.py(12): function`.
_PYTHON_FRAME = re.compile(r"(?P<file>.+)\((?P<line>\d+)\): (?P<function>.*)", re.DOTALL)
_MACHINERY = re.compile(
    r"^<(frozen|string)|(^|[/\\])(torch|jax|flax|optax|triton|aiter|numpy|scipy|PIL|einops)[/\\]|lib[/\\]python[\d.]+[/\\]\w+\.py"
    r"|^(contextlib|functools|threading|typing|copy|enum|abc|inspect|runpy|queue|os|re)\.py"
    r"|^(collections|logging|multiprocessing|concurrent|importlib)[/\\]|rooflight[/\\]recorders"
    # Inductor names the files that it generates by a hash.
    r"|(^|[/\\])c[a-z2-7]{51}\.py$"
    r"|kernel_shape_profiler\.py$"  # SGLang's profiling shim
)
_DECORATOR = re.compile(r"_?(wrapper|wrapped|decorat)|\w+_wrapper$")
# A Windows path written without escaping can still be valid JSON: `\tools` holds a tab.
_SWALLOWED_BACKSLASH = str.maketrans(
    {"\b": "\\b", "\f": "\\f", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
)


@lru_cache(maxsize=1 << 16)
def user_line(frame: str) -> str | None:
    """`file.py(12): function` for a frame of the user's or a model library's code."""
    found = _PYTHON_FRAME.fullmatch(frame)
    if not found or _MACHINERY.search(found["file"]) or _DECORATOR.match(found["function"]):
        return None
    return frame.translate(_SWALLOWED_BACKSLASH)


def first_user_line(innermost_first: Iterable[str]) -> str | None:
    return next(filter(None, map(user_line, innermost_first)), None)


def without_folders(frame: str) -> str:
    found = _PYTHON_FRAME.fullmatch(frame)
    if not found:
        return frame
    file = re.split(r"[/\\]", found["file"])[-1]
    return f"{file}({found['line']}): {found['function']}"


def without_line(frame: str) -> str:
    """What stays of a frame when its file is edited."""
    found = _PYTHON_FRAME.fullmatch(frame)
    return f"{found['file']}: {found['function']}" if found else frame


def function_name(frame: str) -> str:
    """The function of a frame; any other name as it is."""
    found = _PYTHON_FRAME.fullmatch(frame)
    return found["function"] if found else frame
