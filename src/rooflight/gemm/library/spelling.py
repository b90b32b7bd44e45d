"""The two spellings of a policy: which one a file uses, and writing a solution in either."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from rooflight.core.errors import RooflightError
from rooflight.gemm.selectors import (
    CANONICAL,
    FORCE,
    KERNEL_ARGS,
    LEGACY,
    LOOP_ARGS,
    MODE,
    PERSISTENT_OPTIONS,
    RENAMED,
    STREAM_K_OPTIONS,
    SUPPORT,
    Keys,
    handwritten_name,
    normalize,
    overlay,
    policy_in,
    resolve,
)

Spelling = Literal["legacy", "current"]
LEGACY_KEYS = frozenset((*LEGACY, *RENAMED))
CURRENT_KEYS = frozenset((*CANONICAL, *RENAMED.values()))
_OPTIONS = {*STREAM_K_OPTIONS, *PERSISTENT_OPTIONS}
_OLD_NAMES = {new: old for old, new in RENAMED.items()}


def spelling_of(mappings: Iterable[Iterable[Any]]) -> Spelling | None:
    """One current key already needs a current reader. None if there is no policy key at all."""
    names = {name for keys in mappings for name in keys}
    if names & CURRENT_KEYS:
        return "current"
    return "legacy" if names & LEGACY_KEYS else None


def is_before_5(version: object) -> bool:
    return str(version).startswith("4.")


def legacy_keys(keys: Mapping[Any, Any], *, with_force: bool) -> Keys:
    """Current keys under their legacy names, in place.

    TensileLite 4.33 has no `StreamKForceDPOnly`, so a 0 is written only if `with_force`.
    """
    spelled: Keys = {}
    for name, value in keys.items():
        if name in CANONICAL:
            spelled[MODE], force = policy_in(keys).legacy_selectors
            if force or with_force:
                spelled[FORCE] = force
        else:
            spelled[_OLD_NAMES.get(name, name)] = value
    return spelled


def with_defaults(solution: Keys, defaults: Keys) -> Keys:
    """A solution that needs no defaults. An inherited option that its policy clears is off."""
    resolved = resolve(solution, defaults)
    return {
        key: value if key in solution or key not in _OPTIONS else resolved[key]
        for key, value in overlay(solution, defaults).items()
    }


def respelled(stored: Keys, spelling: Spelling | None) -> Keys:
    """A solution that has its file's defaults written in, with no key of the other spelling."""
    foreign = {"legacy": CURRENT_KEYS, "current": LEGACY_KEYS, None: frozenset()}[spelling]
    if foreign.isdisjoint(stored):
        return stored
    normal = normalize(stored, explicit={*LEGACY_KEYS, *CURRENT_KEYS})
    stated = {*CANONICAL, *(RENAMED.get(name, name) for name in stored)}
    keys = {name: value for name, value in normal.items() if name in stated}
    if spelling == "current":
        return keys
    support = normal[SUPPORT]
    if keys.pop("StreamKClusterMulticast", False) or (
        handwritten_name(keys) and support[LOOP_ARGS]
    ):
        raise RooflightError(
            f"its kernel takes arguments in layout {support[LOOP_ARGS]} ({LOOP_ARGS}), "
            "which no TensileLite with the legacy spelling has",
            hint="Use the current spelling, which `rooflight gemm normalize` writes.",
        )
    keys.pop("_PersistentLoop", None)
    if SUPPORT in keys:
        # A layout of its own raises KernArgsVersion too; an older generator chooses its own.
        newer = (LOOP_ARGS, KERNEL_ARGS) if stored[SUPPORT].get(LOOP_ARGS) else (LOOP_ARGS,)
        keys[SUPPORT] = {
            name: value for name, value in stored[SUPPORT].items() if name not in newer
        }
    return legacy_keys(keys, with_force=False)
