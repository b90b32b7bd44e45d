"""One size group of a benchmark config: the candidates that it sweeps, and rewriting them."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rooflight.core.errors import RooflightError
from rooflight.gemm.library.documents import expect, optional
from rooflight.gemm.library.logic_merge import frozen
from rooflight.gemm.library.notes import Notes
from rooflight.gemm.library.overrides import Choices
from rooflight.gemm.library.spelling import Spelling, legacy_keys
from rooflight.gemm.policy import Policy, RetiredPolicyError, UnsupportedPolicyError, quoted
from rooflight.gemm.selectors import (
    CANONICAL,
    FORCE,
    POLICY_KEYS,
    RENAMED,
    SELECTORS,
    STRATEGY,
    Keys,
    normalize,
    overlay,
    policy_in,
    resolve,
)

COMMON, FORK, GROUPS = "BenchmarkCommonParameters", "ForkParameters", "Groups"
MAX_COMBINATIONS = 200_000

# Keys whose one value is a list, and how deep. In a group, a deeper list holds alternatives.
_LIST_DEPTH = {
    "ClusterDim": 1,
    "ISA": 1,
    "MIBlock": 1,
    "MIWaveGroup": 1,
    "MIWaveTile": 1,
    "MacroTile": 1,
    "MatrixInstruction": 1,
    "SFCWGM": 2,
    "SpaceFillingAlgo": 1,
    "ThreadTile": 1,
    "WorkGroup": 1,
}
# These decide whether a policy is allowed, without being part of it.
_CONTEXT = ("InternalSupportParams", "CustomKernel", "CustomKernelName", "PersistentLoop")


@dataclass(frozen=True, slots=True)
class Sweep:
    """Candidates are the product of all of these. A group beats `values`, and earlier groups."""

    values: Choices
    groups: list[list[Keys]]


class Candidates(NamedTuple):
    """Counts before TensileLite rejects any."""

    policies: Counter[Policy]
    unsupported: int
    retired: int


def entries(size_group: Keys, section: str, place: str) -> list[Keys]:
    listed = optional(size_group.get(section), list, f"{place}, {section}")
    return [expect(entry, dict, f"{place}, {section}") for entry in listed if entry is not None]


def read_sweep(size_group: Keys, place: str) -> Sweep:
    values: Choices = {}
    groups: list[list[Keys]] = []
    for entry in entries(size_group, COMMON, place) + entries(size_group, FORK, place):
        for name, listed in entry.items():
            where = f"{place}, {name}"
            if name == GROUPS:
                for group in optional(listed, list, where):
                    groups.append([expect(one, dict, where) for one in expect(group, list, where)])
            elif not expect(listed, list, where):
                raise RooflightError("it has no values", place=where, hint="List at least one.")
            else:
                values[name] = listed
    return Sweep(values, groups)


def _alternatives(name: Any, value: Any) -> list[Any]:
    depth, inner = 0, value
    while isinstance(inner, list):
        depth, inner = depth + 1, inner[0] if inner else None
    return value if value and depth > _LIST_DEPTH.get(name, 0) else [value]


def _spread(alternative: Keys, names: Collection[Any]) -> Iterator[Keys]:
    """One mapping for each combination of the lists under `names`."""
    lists = {name: _alternatives(name, alternative[name]) for name in alternative if name in names}
    _check_size(math.prod(map(len, lists.values())))
    for picked in itertools.product(*lists.values()):
        yield alternative | dict(zip(lists, picked, strict=True))


def _check_size(combinations: int) -> None:
    if combinations > MAX_COMBINATIONS:
        raise RooflightError(
            f"the policy keys alone give more than the limit of {MAX_COMBINATIONS:,} combinations",
            hint="Split the size group.",
        )


def _policy_groups(sweep: Sweep) -> list[int]:
    """The groups that set policy keys, and those that compete with them for any key."""
    names: set[Any] = {*POLICY_KEYS, *_CONTEXT}
    taken: set[int] = set()
    while found := {
        position
        for position, group in enumerate(sweep.groups)
        if position not in taken and any(not names.isdisjoint(one) for one in group)
    }:
        taken |= found
        names.update(name for position in found for one in sweep.groups[position] for name in one)
    return sorted(taken)


def _policy_candidates(sweep: Sweep, repeats: int = 1) -> Iterator[Keys]:
    """The sweep over its policy keys. Other keys appear only where a group links them."""
    names = (*POLICY_KEYS, *_CONTEXT)
    axes = [
        [{name: value} for value in values]
        for name, values in sweep.values.items()
        if name in names
    ]
    for position in _policy_groups(sweep):
        axes.append([one for linked in sweep.groups[position] for one in _spread(linked, names)])
    _check_size(math.prod(map(len, axes)) * repeats)
    for parts in itertools.product(*axes):
        yield {name: value for part in parts for name, value in part.items()}


def _width(linked: Keys) -> int:
    return math.prod(len(_alternatives(name, value)) for name, value in linked.items())


def count_policies(sweep: Sweep) -> Candidates:
    in_policy = _policy_groups(sweep)
    others = math.prod(
        len(values)
        for name, values in sweep.values.items()
        if name not in (*POLICY_KEYS, *_CONTEXT)
    ) * math.prod(
        sum(map(_width, group)) for at, group in enumerate(sweep.groups) if at not in in_policy
    )
    policies, unsupported, retired = Counter[Policy](), 0, 0
    for candidate in _policy_candidates(sweep):
        try:
            policies[policy_in(normalize(candidate))] += others * _width(candidate)
        except UnsupportedPolicyError:
            unsupported += others * _width(candidate)
        except RetiredPolicyError:
            retired += others * _width(candidate)
    return Candidates(policies, unsupported, retired)


def names_in(sweep: Sweep) -> set[Any]:
    return {*sweep.values, *(name for group in sweep.groups for keys in group for name in keys)}


def set_plain(size_group: Keys, name: str, values: list[Any], place: str) -> None:
    fork = entries(size_group, FORK, place)
    if not any(name in entry for entry in fork):
        fork.insert(_insertion_point(fork), {name: None})
    size_group[FORK] = [entry | {name: list(values)} if name in entry else entry for entry in fork]


def _insertion_point(fork: list[Keys]) -> int:
    late = (at for at, entry in enumerate(fork) if GROUPS in entry or "MatrixInstruction" in entry)
    return next(late, len(fork))


def rewrite_policy(
    size_group: Keys, overrides: Choices, spelling: Spelling, place: str, notes: Notes
) -> None:
    """Apply `overrides` to every candidate, and write the result in `spelling`."""
    sweep = read_sweep(size_group, place)
    combinations = list(_spread(overrides, overrides)) if overrides else [{}]
    outcomes: dict[object, Keys] = {}
    refusal = None
    for candidate in _policy_candidates(sweep, len(combinations)):
        for combination in combinations:
            try:
                outcome = _applied(candidate, combination, spelling, notes)
            except UnsupportedPolicyError as error:
                refusal = error
                notes.count(f"dropped ({error.cause})", "combination")
            else:
                outcomes.setdefault(frozen(outcome), outcome)
    if not outcomes:
        raise refusal or RooflightError("one of its Groups is empty", hint="Remove that group.")
    written = list(outcomes.values())
    if spelling == "legacy":
        forced = any(outcome.get(STRATEGY) == "DataParallel" for outcome in written)
        with_force = forced or FORCE in names_in(sweep)
        written = [legacy_keys(outcome, with_force=with_force) for outcome in written]
    plain, linked = _factored(written)
    groups = [group for at, group in enumerate(sweep.groups) if at not in _policy_groups(sweep)]
    _write_policy(size_group, plain, groups + ([linked] if linked else []), place)


def _applied(
    candidate: Keys, combination: Mapping[str, Any], spelling: Spelling, notes: Notes
) -> Keys:
    """The candidate with the keys that it or the override states, and no filled-in zeros."""
    stated = overlay(combination, candidate)
    normal = resolve(combination, candidate) if combination else normalize(candidate)
    notes.compare(stated, normal, "combination", respelling=spelling == "current")
    names = [RENAMED.get(name, name) for name in stated if name not in SELECTORS]
    if any(name in stated for name in SELECTORS):
        names = [*CANONICAL, *names]
    return {name: (normal if name in POLICY_KEYS else stated)[name] for name in names}


def _factored(outcomes: list[Keys]) -> tuple[Choices, list[Keys]]:
    """Split off each policy key that varies freely of the rest; what remains is one group."""
    plain: Choices = {}
    for name in [name for name in outcomes[0] if name in POLICY_KEYS]:
        if all(name in outcome for outcome in outcomes):
            values = {frozen(outcome[name]): outcome[name] for outcome in outcomes}
            without = ({key: one[key] for key in one if key != name} for one in outcomes)
            rest = {frozen(one): one for one in without}
            if len(values) * len(rest) == len(outcomes):
                plain[name], outcomes = list(values.values()), list(rest.values())
    return plain, outcomes if any(outcomes) else []


def _write_policy(size_group: Keys, plain: Choices, groups: list[list[Keys]], place: str) -> None:
    """Change the entries in place, or else put the new ones where the first old one stood."""
    fork = entries(size_group, FORK, place)
    common = entries(size_group, COMMON, place)
    stated = [name for entry in common + fork for name in entry if name in POLICY_KEYS]
    if Counter(stated) == Counter(list(plain)) and groups == read_sweep(size_group, place).groups:
        for entry in common + fork:
            entry.update({name: plain[name] for name in entry if name in plain})
        # What is swept belongs in the fork.
        if all(len(entry[name]) == 1 for entry in common for name in entry if name in plain):
            return
    first = (at for at, entry in enumerate(fork) if not entry.keys().isdisjoint(POLICY_KEYS))
    at = next(first, _insertion_point(fork))
    new = [{name: values} for name, values in plain.items()]
    fork = _without(fork[:at], POLICY_KEYS) + new + _without(fork[at:], POLICY_KEYS)
    holders = [position for position, entry in enumerate(fork) if GROUPS in entry]
    at = holders[0] if holders else len(fork)
    new = [{GROUPS: groups}] if groups else []
    size_group[FORK] = fork[:at] + new + _without(fork[at:], [GROUPS])
    if common:
        size_group[COMMON] = _without(common, [*POLICY_KEYS, GROUPS])


def _without(listed: list[Keys], names: Collection[str]) -> list[Keys]:
    kept = ({name: entry[name] for name in entry if name not in names} for entry in listed)
    return [entry for entry in kept if entry]


def selectors_of(sweep: Sweep) -> dict[str, list[str | int]]:
    """The policy keys as the file spells them, with their values."""
    found: dict[str, list[Any]] = {}
    settings = [sweep.values, *(one for group in sweep.groups for one in group)]
    for name, listed in (item for one in settings for item in one.items()):
        if name in (*SELECTORS, "StreamKAtomic"):
            values = found.setdefault(name, [])
            shown = (
                v if isinstance(v, str | int) else quoted(v) for v in _alternatives(name, listed)
            )
            values += [value for value in shown if value not in values]
    return found
