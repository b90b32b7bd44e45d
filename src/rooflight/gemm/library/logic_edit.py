"""`--set` and `--where` on stored solutions."""

import contextlib
from typing import Any

from rooflight.gemm.library.logic import with_keys
from rooflight.gemm.library.name_edit import edited_names
from rooflight.gemm.library.notes import Notes
from rooflight.gemm.library.overrides import Choices, matches
from rooflight.gemm.library.parameters import GLOBAL_DEFAULTS
from rooflight.gemm.library.readers import is_classic
from rooflight.gemm.library.spelling import Spelling, legacy_keys, spelling_of
from rooflight.gemm.policy import PolicyError, RetiredPolicyError
from rooflight.gemm.selectors import (
    CANONICAL,
    FORCE,
    LEGACY,
    LOOP_ARGS,
    PERSISTENT_OPTIONS,
    POLICY_KEYS,
    RENAMED,
    SELECTORS,
    SPELLED_TWICE,
    STRATEGY,
    STREAM_K_OPTIONS,
    SUPPORT,
    Keys,
    handwritten_name,
    normalize,
    overlay,
    policy_in,
    resolve,
)

_SHAPE_THE_TILE = ("MatrixInstruction", "MIWaveTile", "ThreadTile", "WorkGroup")
_OPTIONS = {*STREAM_K_OPTIONS, *PERSISTENT_OPTIONS, *RENAMED.values()}


def selected(stored: Keys, where: Choices) -> bool:
    """Whether a solution, laid over its file's defaults, meets `where` in either spelling."""
    view = dict(stored)
    for old, new in RENAMED.items():
        if old in view or new in view:
            view[old] = view[new] = view.get(new, view.get(old))
    with contextlib.suppress(PolicyError):  # a retired mode can still be picked by its number
        pair = normalize({key: stored[key] for key in SELECTORS if key in stored})
        view |= {key: pair[key] for key in CANONICAL}
        if any(key in stored for key in CANONICAL):
            view |= zip(LEGACY, policy_in(pair).legacy_selectors, strict=True)
    return matches(view, where)


def edited(
    solution: Keys, defaults: Keys, values: Keys, spelling: Spelling | None, notes: Notes
) -> Keys:
    """The stored solution with `values`, what a new policy entails, and its names to match."""
    before = overlay(solution, defaults)
    changes = dict(values)
    if any(key in values for key in SPELLED_TWICE):
        spelling = spelling_of([before]) or spelling or spelling_of([values])
        changes = _policy_changes(before, values, spelling, notes)
        solution = {key: solution[key] for key in solution if not _is_superseded(key, changes)}
    elif any(key in values for key in POLICY_KEYS):
        with contextlib.suppress(RetiredPolicyError):
            entailed = resolve(values, before)
            notes.compare(before | values, entailed, respelling=False)
            changes = {key: entailed[key] for key in values}
    solution = with_keys(solution, changes)
    after = overlay(solution, defaults)
    if handwritten_name(after) and any(key in values for key in SPELLED_TWICE):
        notes.count("handwritten, so the assembly must be changed to match the new policy")
    if any(key in values for key in _SHAPE_THE_TILE):
        notes.count(
            "the macro tile, also in the names, is stale until TensileLite derives it again"
        )
    names = edited_names(before, after)
    return solution | {key: names[key] for key in names if key in solution}


def _policy_changes(before: Keys, values: Keys, spelling: Spelling | None, notes: Notes) -> Keys:
    """The keys to write, in `spelling`. An option that stays off is left unsaid."""
    after = resolve(values, before)
    stated = overlay(values, before)
    if spelling == "legacy":
        # The argument layouts came with the current spelling.
        after[SUPPORT] = stated.get(SUPPORT, {})
    notes.compare(stated, after, respelling=False)
    asked = {RENAMED.get(key, key) for key in values} - set(LEGACY)
    old = {RENAMED.get(key, key): value for key, value in before.items()}
    changes = {
        key: value
        for key, value in after.items()
        if key in asked or (key in _OPTIONS and value != old.get(key, value))
    }
    if after[SUPPORT].get(LOOP_ARGS, 0) != before.get(SUPPORT, {}).get(LOOP_ARGS, 0):
        changes[SUPPORT] = after[SUPPORT]
    if "_PersistentLoop" in before:
        changes["_PersistentLoop"] = after["_PersistentLoop"]
    if any(key in values for key in SELECTORS):
        changes |= {key: after[key] for key in CANONICAL}
        if "GlobalSplitU" not in values and not is_classic(before):
            changes |= _split_for_policy(after, notes)
    return legacy_keys(changes, with_force=FORCE in before) if spelling == "legacy" else changes


def _split_for_policy(solution: Keys, notes: Notes) -> Keys:
    split = solution.get("GlobalSplitU", GLOBAL_DEFAULTS["GlobalSplitU"])
    if policy_in(solution).persistent and split != 0:
        notes.count(f"GlobalSplitU {split} set to 0, as persistent kernels have it")
        return {"GlobalSplitU": 0}
    if not policy_in(solution).persistent and split == 0:
        notes.count("GlobalSplitU 0 set to 1, as ordinary kernels have it")
        return {"GlobalSplitU": 1}
    return {}


def _is_superseded(key: Any, changes: Keys) -> bool:
    """Whether `changes` give the same setting in the other spelling."""
    if key in LEGACY:
        return STRATEGY in changes
    return key in RENAMED and RENAMED[key] in changes
