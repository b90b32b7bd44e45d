"""From the keys of one solution, in either spelling, to canonical keys and a `Policy`."""

from collections.abc import Collection, Mapping
from typing import Any

from rooflight.gemm.policy import (
    ASSIGNMENTS,
    LEGACY_POLICIES,
    InvalidPolicyError,
    Policy,
    RetiredPolicyError,
    UnsupportedPolicyError,
    check_spelling,
    policy_of,
    quoted,
)

Keys = dict[Any, Any]

STRATEGY, ASSIGNMENT = "TileProcessingStrategy", "WorkAssignment"
MODE, FORCE = "StreamK", "StreamKForceDPOnly"
CANONICAL, LEGACY = (STRATEGY, ASSIGNMENT), (MODE, FORCE)
SELECTORS = (*CANONICAL, *LEGACY)
RENAMED = {"StreamKXCCMapping": "PersistentXCCMapping", "StreamKWorkStealing": "WorkQueueStealing"}
# Keys that have two spellings.
SPELLED_TWICE = (*SELECTORS, *RENAMED, *RENAMED.values())

# Options, with the value that turns each off.
STREAM_K_OPTIONS = {
    "StreamKAtomic": 0,
    "StreamKFixupTreeReduction": 0,
    "StreamKClusterMulticast": False,
    "DebugStreamK": 0,
}
PERSISTENT_OPTIONS = {
    "PrefetchAcrossPersistent": 0,
    "ReuseAcrossPersistent": 0,
    "DebugPersistentKernelLoopForever": False,
}
POLICY_KEYS = (*SPELLED_TWICE, *STREAM_K_OPTIONS, *PERSISTENT_OPTIONS)

SUPPORT = "InternalSupportParams"
LOOP_ARGS, KERNEL_ARGS = "PersistentLoopArgsVersion", "KernArgsVersion"
DERIVED_MARKS = ("AssignedDerivedParameters", "AssignedProblemIndependentDerivedParameters")


def policy_in(solution: Mapping[Any, Any]) -> Policy:
    """The policy of a solution that has been normalised."""
    return Policy(f"{solution[STRATEGY]}/{solution[ASSIGNMENT]}")


def handwritten_name(solution: Mapping[Any, Any]) -> str | None:
    custom = solution.get("CustomKernel")
    if isinstance(custom, dict) and custom.get("name"):
        return None if custom.get("generated") else str(custom["name"])
    return str(name) if (name := solution.get("CustomKernelName")) else None


def normalize(
    solution: Mapping[Any, Any],
    *,
    explicit: Collection[Any] | None = None,
    regenerate: bool = True,
) -> Keys:
    """Respell and check one solution. Other keys pass through, and the input is not changed.

    Keys outside `explicit` were inherited: where the policy has no use for one, it is cleared
    instead of refused. `regenerate` is false for a kernel that is already built.
    """
    keys = dict(solution)
    given = solution.keys() if explicit is None else solution.keys() & explicit
    if "PersistentLoop" in given:
        raise InvalidPolicyError(
            "PersistentLoop is derived and cannot be set", f"Remove it and set {STRATEGY}."
        )
    legacy = MODE in given or FORCE in given
    if legacy:
        _translate_legacy(keys, given)
    _rename(keys, given)
    policy = policy_of(keys.get(STRATEGY, "None"), keys.get(ASSIGNMENT, "StaticGrid"))
    if keys.get("_PersistentLoop", policy.persistent) != policy.persistent:
        raise InvalidPolicyError(
            f"_PersistentLoop {quoted(keys['_PersistentLoop'])} contradicts "
            f"{STRATEGY} {policy.strategy}",
            "Remove _PersistentLoop; it is derived.",
        )
    keys[STRATEGY], keys[ASSIGNMENT] = policy.strategy, policy.assignment
    keys["_PersistentLoop"] = policy.persistent
    _settle_options(keys, policy, () if legacy else given, legacy=legacy)
    layout_changed = _settle_layout(keys, policy, SUPPORT in given, regenerate=regenerate)
    if regenerate and (legacy or layout_changed):
        keys.update(dict.fromkeys(DERIVED_MARKS, False))
    return keys


def legacy_policy(mode: object, force: object, atomic: object = 0) -> Policy:
    if type(mode) is int and mode in (1, 2):
        raise RetiredPolicyError(
            f"{MODE} {mode} is retired, and no policy behaves like it",
            "Move to two-tile Stream-K with `rooflight gemm set FILE --set StreamK=3 -o OUT`\n"
            f"  ({STRATEGY} StreamK, {ASSIGNMENT} StaticGrid), then tune again.",
        )
    if type(mode) is not int or mode not in (0, 3, 4, 5):
        raise InvalidPolicyError(
            f"{MODE} is {quoted(mode)}", "Write the integer 0, 3, 4 or 5, without quotes."
        )
    if not isinstance(force, int) or force not in (0, 1):
        raise InvalidPolicyError(f"{FORCE} is {quoted(force)}", "Write 0 or 1.")
    if force and mode != 3:
        raise UnsupportedPolicyError(
            f"{FORCE} 1 with {MODE} {mode}", f"Set {FORCE} to 0, or {MODE} to 3."
        )
    if force and atomic:
        raise UnsupportedPolicyError(
            f"{FORCE} 1 with StreamKAtomic {quoted(atomic)}", "Set one of the two to 0."
        )
    return LEGACY_POLICIES[mode, force]


def _translate_legacy(keys: Keys, given: Collection[Any]) -> None:
    policy = legacy_policy(keys.get(MODE, 0), keys.get(FORCE, 0), keys.get("StreamKAtomic"))
    for key, meant in ((STRATEGY, policy.strategy), (ASSIGNMENT, policy.assignment)):
        if key in given and key == ASSIGNMENT and not policy.persistent:
            check_spelling(key, keys[key], ASSIGNMENTS)
        elif key in given and keys[key] != meant:
            stated = " and ".join(f"{name} {keys[name]}" for name in LEGACY if name in keys)
            raise InvalidPolicyError(
                f"{key} {quoted(keys[key])} conflicts with {stated}, which means {policy}",
                f"Keep one spelling; {STRATEGY} and {ASSIGNMENT} are the current one.",
            )
        keys[key] = meant


def _rename(keys: Keys, given: Collection[Any]) -> None:
    for old, new in RENAMED.items():
        if old in given and new in given and keys[old] != keys[new]:
            raise InvalidPolicyError(
                f"{old} {quoted(keys[old])} conflicts with {new} {quoted(keys[new])}",
                f"They are one setting; keep {new}.",
            )
        if old in given:
            keys[new] = keys[old]
    for old in (*RENAMED, *LEGACY):
        keys.pop(old, None)


def _settle_options(keys: Keys, policy: Policy, strict: Collection[Any], *, legacy: bool) -> None:
    def switch_off(options: Mapping[str, int], needs: str) -> None:
        for key in options:
            if key in strict and keys[key]:
                raise UnsupportedPolicyError(
                    f"{key} {quoted(keys[key])} with {STRATEGY} {policy.strategy}",
                    f"Set {key} to 0, or {STRATEGY} to {needs}.",
                )
        keys.update(options)

    if not policy.stream_k:
        switch_off(STREAM_K_OPTIONS, "StreamK")
    stealing = keys.get("WorkQueueStealing")
    if stealing and not policy.has_queue and (policy.persistent or not legacy):
        raise UnsupportedPolicyError(
            f"WorkQueueStealing (StreamKWorkStealing) is on, but {policy} has no queue",
            f"Set WorkQueueStealing to 0, or {ASSIGNMENT} to DynamicWorkQueue or Hybrid.",
        )
    if not policy.persistent:
        switch_off(PERSISTENT_OPTIONS, "DataParallel or StreamK")
        keys.update(dict.fromkeys(RENAMED.values(), 0))


def _settle_layout(keys: Keys, policy: Policy, declared: bool, *, regenerate: bool) -> bool:
    """Check or choose the layout of the kernel's arguments. True if it had to change."""
    support = keys.get(SUPPORT, {})
    if not isinstance(support, dict):
        raise InvalidPolicyError(f"{SUPPORT} is {quoted(support)}", "Write a mapping.")
    loop, kernel = _version(support, LOOP_ARGS, 0, 2), _version(support, KERNEL_ARGS, 3, 3)
    frozen = not regenerate or handwritten_name(keys) is not None
    multicast = bool(keys.get("StreamKClusterMulticast"))
    rebuild = "Declare the layout that the kernel was built with, or generate the kernel again."
    if loop == 1 and policy is not Policy.DATA_PARALLEL and (frozen or declared):
        raise InvalidPolicyError(f"{LOOP_ARGS} 1 needs {STRATEGY} DataParallel", rebuild)
    if multicast and policy is not Policy.STREAM_K:
        raise UnsupportedPolicyError(
            f"StreamKClusterMulticast with {ASSIGNMENT} {policy.assignment}",
            f"Turn it off, or use {Policy.STREAM_K}.",
        )
    if loop == 2 and not multicast and (frozen or declared):
        raise InvalidPolicyError(f"{LOOP_ARGS} 2 needs StreamKClusterMulticast", rebuild)
    if frozen and multicast and loop != 2:
        raise InvalidPolicyError(f"StreamKClusterMulticast needs {LOOP_ARGS} 2", rebuild)
    if frozen and loop and kernel != 3:
        raise InvalidPolicyError(f"{LOOP_ARGS} {loop} needs {KERNEL_ARGS} 3", rebuild)

    wanted = loop if frozen else 2 if multicast else int(policy is Policy.DATA_PARALLEL)
    keys[SUPPORT] = support = {**support, LOOP_ARGS: wanted}
    if wanted and not frozen:
        support[KERNEL_ARGS] = 3
    return (wanted, support.get(KERNEL_ARGS, 3)) != (loop, kernel)


def _version(support: Keys, key: str, default: int, newest: int) -> int:
    version = support.get(key, default)
    if type(version) is not int or not 0 <= version <= newest:
        raise InvalidPolicyError(
            f"{key} is {quoted(version)}", f"The known versions are the integers 0 to {newest}."
        )
    return version


def overlay(solution: Mapping[Any, Any], defaults: Mapping[Any, Any]) -> Keys:
    """Lay a solution over defaults so that it wins, whichever spelling either of them uses."""
    keys = {**defaults, **solution}

    def drop_inherited(*names: str) -> None:
        for name in names:
            if name not in solution:
                keys.pop(name, None)

    if any(key in solution for key in LEGACY):
        if inherited := {key: defaults[key] for key in CANONICAL if key in defaults}:
            if MODE not in keys:
                keys[MODE] = policy_in(normalize(inherited)).legacy_selectors[0]
            keys.setdefault(FORCE, int(inherited.get(STRATEGY) == "DataParallel"))
        drop_inherited(*CANONICAL)
    elif any(key in solution for key in CANONICAL) and any(key in defaults for key in LEGACY):
        for absent in (key for key in CANONICAL if key not in solution):
            overruled = (STRATEGY, FORCE) if absent == ASSIGNMENT else (ASSIGNMENT,)
            kept = (key for key in SELECTORS if key in defaults and key not in overruled)
            keys[absent] = normalize({key: defaults[key] for key in kept})[absent]
        drop_inherited(*LEGACY)
    for spellings in RENAMED.items():
        if any(key in solution for key in spellings):
            drop_inherited(*spellings)
    if any(key in solution for key in SELECTORS):
        drop_inherited("_PersistentLoop")
    return keys


def resolve(solution: Mapping[Any, Any], defaults: Mapping[Any, Any]) -> Keys:
    """Normalise a solution over its file's defaults. Global defaults must come afterwards."""
    return normalize(overlay(solution, defaults), explicit={*solution, *SPELLED_TWICE})
