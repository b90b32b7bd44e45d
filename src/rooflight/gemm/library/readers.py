"""Which generator a file is from, and the oldest TensileLite that reads it as it is meant."""

from collections.abc import Iterator
from typing import Any, Literal

from rooflight.gemm.library.parameters import names
from rooflight.gemm.library.spelling import CURRENT_KEYS
from rooflight.gemm.selectors import FORCE, MODE

Needs = Literal["4.33", "5.0", "named-policies"]
OLDEST_FIRST: tuple[Needs, ...] = ("4.33", "5.0", "named-policies")
NEEDS_IN_WORDS: dict[str, str] = {
    "4.33": "its form and policy keys are those of TensileLite 4.33, and later ones read them too",
    "5.0": "it needs TensileLite 5.0.0 or later; 4.33 does not know its form or its Stream-K keys",
    "named-policies": "it needs a TensileLite that has TileProcessingStrategy. Earlier ones, some "
    "of which are also numbered 5.0.0, fail on it or silently lose Stream-K",
}

# Parameters of classic Tensile, which rocBLAS is tuned with, that TensileLite does not have.
_CLASSIC = frozenset(
    names(
        """AggressivePerfMode FractionalLoad GlobalReadCoalesceGroup{A,B} LdcEqualsLdd
        PackBatchDims packBatchDims PersistentKernelAlongBatch persistentKernelAlongBatch"""
    )
)
# TensileLite derives this one, and refuses it in a config.
_CLASSIC_IN_CONFIGS = "EdgeType"
_SINCE_5 = frozenset((FORCE, "StreamKWorkStealing", "StreamKHybridMode", "DefaultSolution"))
_LIST_ITEMS_BEFORE_5 = 12
_COLLECTIONS = frozenset((dict, list))


def _mappings(data: Any) -> Iterator[dict[Any, Any]]:
    """Level by level, since a call for each of a file's rows would take longer than all else."""
    level = [data]
    while level:
        yield from (value for value in level if type(value) is dict)
        level = [
            item
            for value in level
            for item in (value.values() if type(value) is dict else value)
            if type(item) in _COLLECTIONS
        ]


def is_classic(data: Any) -> bool:
    is_config = isinstance(data, dict) and "BenchmarkProblems" in data
    marks = _CLASSIC | {_CLASSIC_IN_CONFIGS} if is_config else _CLASSIC
    return any(not marks.isdisjoint(keys) for keys in _mappings(data))


def needs(data: Any) -> Needs:
    """Going by the form and the policy keys. Any other parameter may be newer."""
    mappings = list(_mappings(data))

    def values_of(*names: str) -> list[Any]:
        # Run-time libraries have the same names with a small first letter.
        spellings = [*names, *(name[0].lower() + name[1:] for name in names)]
        return [keys[name] for keys in mappings for name in spellings if name in keys]

    if values_of(*CURRENT_KEYS, "HybridAssignmentPolicy"):
        return "named-policies"
    modes = [
        mode
        for value in values_of(MODE)
        for mode in (value if isinstance(value, list) else [value])
    ]
    newer_form = any(data[_LIST_ITEMS_BEFORE_5:]) if isinstance(data, list) else "Solutions" in data
    # A stored solution's unknown keys are ignored, which is right for one that is off.
    return "5.0" if newer_form or any(values_of(*_SINCE_5)) or 4 in modes or 5 in modes else "4.33"


def newer_reader(before: Any, after: Any) -> list[str]:
    """A remark if what was asked for puts the file out of reach of its former readers."""
    old, new = (OLDEST_FIRST.index(needs(data)) for data in (before, after))
    return [f"from now on {NEEDS_IN_WORDS[OLDEST_FIRST[new]]}"] if new > old else []
