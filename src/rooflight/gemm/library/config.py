"""Benchmark configs: every size group of every problem, and the run-time hybrid setting."""

from collections.abc import Iterator
from typing import Any

from rooflight.core.errors import RooflightError, located
from rooflight.core.yaml import plain_copy
from rooflight.gemm.library import size_group
from rooflight.gemm.library.documents import expect, optional
from rooflight.gemm.library.logic_merge import Tally
from rooflight.gemm.library.notes import KEPT_RETIRED, Notes
from rooflight.gemm.library.overrides import HYBRID_MODE, HYBRID_POLICY, Choices
from rooflight.gemm.library.spelling import (
    CURRENT_KEYS,
    LEGACY_KEYS,
    Spelling,
    is_before_5,
    spelling_of,
)
from rooflight.gemm.policy import InvalidPolicyError, RetiredPolicyError, check_spelling, quoted
from rooflight.gemm.selectors import POLICY_KEYS, SPELLED_TWICE, Keys

HYBRID_POLICIES = ("Default", "DynamicWorkQueue", "Auto")
_HYBRID = (HYBRID_POLICY, HYBRID_MODE)


def size_groups(config: Keys) -> Iterator[tuple[str, Keys]]:
    """Each size group, with the place that messages give for it."""
    problems = optional(config["BenchmarkProblems"], list, "BenchmarkProblems")
    for number, problem in enumerate(problems, 1):
        for position, item in enumerate(expect(problem, list, f"problem {number}")):
            place = f"problem {number}, " + (f"size group {position}" if position else "its type")
            expect(item, dict, place)
            if position:
                yield place, item


def config_spelling(config: Keys) -> Spelling | None:
    settings = optional(config.get("GlobalParameters"), dict, "GlobalParameters")
    stated = spelling_of(
        size_group.names_in(size_group.read_sweep(group, place))
        for place, group in size_groups(config)
    )
    is_old = HYBRID_MODE in settings or is_before_5(settings.get("MinimumRequiredVersion"))
    return "current" if HYBRID_POLICY in settings else stated or ("legacy" if is_old else None)


def respell_config(config: Keys, spelling: Spelling, notes: Notes) -> None:
    """In place. Refuses a policy that is retired or has no kernel."""
    _write_hybrid(config, {}, spelling)
    foreign = LEGACY_KEYS if spelling == "current" else CURRENT_KEYS
    for place, group in size_groups(config):
        with located(place=place):
            sweep = size_group.read_sweep(group, place)
            if foreign & size_group.names_in(sweep):
                size_group.rewrite_policy(group, {}, spelling, place, notes)
            _check_candidates(group, place)


def edit_config(config: Keys, overrides: Choices, notes: Notes) -> None:
    """Apply `overrides` in place, in the spelling that the file has."""
    overrides = dict(overrides)
    asked: Spelling = "legacy" if HYBRID_MODE in overrides else "current"
    spelling = config_spelling(config) or spelling_of([overrides]) or asked
    if hybrid := {name: overrides.pop(name) for name in _HYBRID if name in overrides}:
        _write_hybrid(config, hybrid, spelling)
    changes_policy = any(name in SPELLED_TWICE for name in overrides)
    policy = {name: overrides[name] for name in overrides if changes_policy and name in POLICY_KEYS}
    groups = list(size_groups(config))
    if overrides and not groups:
        raise RooflightError(
            "there is no size group to change",
            place="BenchmarkProblems",
            hint="Each problem is a list: its type, then at least one size group.",
        )
    for place, group in groups:
        with located(place=place):
            sweep = size_group.read_sweep(group, place)
            for name in (name for name in overrides if name not in policy):
                size_group.set_plain(group, name, overrides[name], place)
                if any(name in keys for linked in sweep.groups for keys in linked):
                    notes.add(f"{place}: Groups also sets {name}, and wins where it does")
            if policy:
                size_group.rewrite_policy(group, policy, spelling, place, notes)
            try:
                _check_candidates(group, place)
            except RetiredPolicyError:
                notes.count(KEPT_RETIRED, "size group")


def _check_candidates(group: Keys, place: str) -> None:
    counts = size_group.count_policies(size_group.read_sweep(group, place))
    if counts.retired or (counts.unsupported and not counts.policies):
        # A rewrite of a copy raises with the reason.
        size_group.rewrite_policy(plain_copy(group), {}, "current", place, Notes())


def _write_hybrid(config: Keys, overrides: Choices, spelling: Spelling) -> None:
    """The current spelling carries both keys, as TensileLite's own result does."""
    settings = optional(config.get("GlobalParameters"), dict, "GlobalParameters")
    with located(place="GlobalParameters"):
        if names := hybrid_policies(overrides or settings):
            modes = [HYBRID_POLICIES.index(name) for name in names]
            config["GlobalParameters"] = settings | {HYBRID_POLICY: names, HYBRID_MODE: modes}
            if spelling == "legacy":
                del config["GlobalParameters"][HYBRID_POLICY]


def hybrid_policies(settings: Keys) -> list[str]:
    """The values of the run-time hybrid setting, from either spelling or both."""
    names, modes = (_listed(settings, key) for key in (HYBRID_POLICY, HYBRID_MODE))
    for name in names:
        check_spelling(HYBRID_POLICY, name, HYBRID_POLICIES)
    for mode in modes:
        if type(mode) is not int or mode not in range(len(HYBRID_POLICIES)):
            raise InvalidPolicyError(f"{HYBRID_MODE} is {quoted(mode)}", "Write 0, 1 or 2.")
    meant = [HYBRID_POLICIES[mode] for mode in modes]
    if names and modes and names != meant:
        raise InvalidPolicyError(
            f"{HYBRID_POLICY} {names} conflicts with {HYBRID_MODE} {modes}",
            f"They are one setting; keep {HYBRID_POLICY}.",
        )
    return names or meant


def _listed(settings: Keys, key: str) -> list[Any]:
    if key not in settings:
        return []
    if settings[key] == []:
        raise InvalidPolicyError(f"{key} is empty", "Give at least one value.")
    return settings[key] if isinstance(settings[key], list) else [settings[key]]


def merge_configs(
    base: Keys, incremental: Keys, notes: Notes, *, force: bool
) -> tuple[Keys, Tally]:
    """Join the size groups of two configs of one spelling, problem by problem."""
    tally = Tally()
    problems = [list(problem) for problem in base["BenchmarkProblems"] or ()]
    for problem in filter(None, incremental["BenchmarkProblems"] or ()):
        twins = [known for known in problems if known[:1] == problem[:1]]
        new = [group for group in problem[1:] if not any(group in twin[1:] for twin in twins)]
        tally.sizes_added += len(new)
        if twins:
            twins[0] += new
        else:
            problems.append(problem[:1] + new)
    rest = {key: value for key, value in incremental.items() if key != "BenchmarkProblems"}
    return _joined(base, rest, notes, force=force) | {"BenchmarkProblems": problems}, tally


def _joined(base: Keys, incremental: Keys, notes: Notes, *, force: bool) -> Keys:
    joined = dict(base)
    for key, new in incremental.items():
        old = base.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            joined[key] = _joined(old, new, notes, force=force)
        elif old is None:
            joined[key] = new
        elif new is not None and old != new:
            # A config of another version is refused, and the output is for the base's reader.
            kept, lost = (new, old) if force and key != "MinimumRequiredVersion" else (old, new)
            joined[key] = kept
            notes.add(f"{key} is {quoted(kept)}; the other file has {quoted(lost)}")
    return joined
