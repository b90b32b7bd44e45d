"""Merging an incremental logic file into its base."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from rooflight.core.errors import RooflightError
from rooflight.gemm.library import naming, problem_type
from rooflight.gemm.library.logic import Logic, Row, canonical, flat_size, label, resolved
from rooflight.gemm.library.notes import Notes
from rooflight.gemm.library.parameters import GLOBAL_DEFAULTS, SUPPORT_DEFAULTS
from rooflight.gemm.policy import quoted
from rooflight.gemm.selectors import DERIVED_MARKS, KERNEL_ARGS, SUPPORT, Keys, handwritten_name

_STAGGER_DETAILS = ("StaggerUMapping", "StaggerUStride", "_staggerStrideShift")
# Keys that say where a solution is stored or how it was last processed, not what it does.
_BOOKKEEPING = {
    "SolutionIndex",
    "SolutionUID",
    "BaseName",
    "CUCount",
    "DeviceNames",
    "ProblemType",
    naming.KERNEL_NAME,
    *DERIVED_MARKS,
}


@dataclass(slots=True)
class Tally:
    """What a merge did. `dropped` names each solution that is not in the output, and why."""

    sizes_added: int = 0
    sizes_replaced: int = 0
    sizes_declined: int = 0
    solutions_added: int = 0
    solutions_removed: int = 0
    dropped: list[str] = field(default_factory=list)


def frozen(value: Any) -> Hashable:
    """A value that can be a key, and that is equal where `value` is."""
    if isinstance(value, dict):
        return frozenset((key, frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(frozen, value))
    return value if isinstance(value, Hashable) else repr(value)


def _identity(solution: Keys) -> Hashable:
    """The name, policy included, and whatever else the name does not show.

    Names leave out parameters (the value of `WorkGroupMappingXCC`, any that are newer than this
    program, all of a handwritten kernel's), so the name alone would let one tuning replace another.
    """
    keys = {"StreamKClusterMulticast": False, **GLOBAL_DEFAULTS, **solution}
    keys[SUPPORT] = SUPPORT_DEFAULTS | keys[SUPPORT]
    return frozen({key: value for key, value in keys.items() if key not in _BOOKKEEPING})


@dataclass(slots=True)
class _Pool:
    """The distinct solutions of both files, the base's first."""

    solutions: list[Keys] = field(default_factory=list)
    stored: list[Keys] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    positions: dict[Hashable, int] = field(default_factory=dict)

    def take(self, logic: Logic, stored: list[Keys], origin: str, tally: Tally) -> list[int]:
        """Where in the pool each of a file's solutions is."""
        first_seen: dict[int, int] = {}
        places = []
        for position, solution in enumerate(logic.solutions):
            place = self.positions.setdefault(_identity(solution), len(self.solutions))
            name = f"{origin} {label(position, solution)}"
            if place == len(self.solutions):
                self.solutions.append(solution)
                self.stored.append(stored[position])
                self.labels.append(name)
            if first_seen.setdefault(place, position) != position:
                tally.dropped.append(f"{name}: the same as solution {first_seen[place]}")
            places.append(place)
        return places


def check_compatible(base: Logic, incremental: Logic, folder: str) -> None:
    kind = incremental.library_type
    if folder in ("Equality", "GridBased") and kind != folder:
        raise RooflightError(
            f"its LibraryType is {kind}, but the base is in a folder named {folder}",
            hint=f"Merge it into the {kind} folder.",
        )
    if kind != base.library_type and {kind, base.library_type} != {"Equality", "GridBased"}:
        raise RooflightError(
            f"its LibraryType is {kind}, but the base's is {base.library_type}",
            hint="Their rows mean different things; merge files of one type.",
        )
    if differing := problem_type.differences(
        base.top["ProblemType"], incremental.top["ProblemType"]
    ):
        raise RooflightError(
            f"its ProblemType differs from the base's in {', '.join(differing)}",
            hint="Merge files that were tuned for the same problem.",
        )
    ours, theirs = (logic.top.get("ArchitectureName") for logic in (base, incremental))
    if ours != theirs:
        raise RooflightError(
            f"it is for {theirs}, but the base is for {ours}",
            hint="Merge files of one architecture.",
        )


def prepared(logic: Logic, prefix: str) -> Logic:
    """A file's solutions as merging compares them: resolved, cleaned and named. Never written."""
    solutions = resolved(logic, Notes())
    for solution in solutions:
        if solution.get("StaggerU") == 0:
            solution.update(dict.fromkeys(_STAGGER_DETAILS, 0))
        if not handwritten_name(solution):
            solution[SUPPORT].pop(KERNEL_ARGS, None)
    return canonical(logic, solutions, Notes(), prefix)


def merge_logic(
    base: Logic,
    incremental: Logic,
    stored: tuple[list[Keys], list[Keys]],
    notes: Notes,
    *,
    force: bool,
    no_efficiency: bool,
) -> tuple[Logic, Tally]:
    """Merge two prepared files. `stored` has the solutions of each as they are to be written."""
    tally, pool = Tally(), _Pool()
    table = _table(base, pool.take(base, stored[0], "base", tally), "base", notes)
    from_base = len(pool.solutions)
    offered = _table(
        incremental, pool.take(incremental, stored[1], "incremental", tally), "incremental", notes
    )
    without_leading = bool(table) and all(len(row.size) < 8 for row in table.values())
    for size, offer in offered.items():
        known = table.get(size)
        row = Row(known.size, *offer[1:]) if known else offer
        if without_leading and _problem_size(row.size, base) != row.size:
            row = row._replace(size=_problem_size(row.size, base))
            notes.count("leading dimensions cut from the size, as in the base", "row")
        if known and not force and not row.efficiency > known.efficiency:
            tally.sizes_declined += row != known
            continue
        tally.sizes_added += known is None
        tally.sizes_replaced += known is not None and known.solution != row.solution
        table[size] = row._replace(efficiency=0.0) if no_efficiency else row

    used = dict.fromkeys(row.solution for row in table.values())
    if base.picks_by_size:
        # New solutions follow the base's, in the order in which rows brought them in.
        new = dict.fromkeys(row.solution for row in offered.values() if row.solution in used)
        kept = sorted(place for place in used if place < from_base)
        kept += [place for place in new if place >= from_base]
    else:
        kept = list(range(len(pool.solutions)))
    renumbered = {place: position for position, place in enumerate(kept)}
    tally.dropped += [
        f"{name}: no size uses it"
        for place, name in enumerate(pool.labels)
        if place not in renumbered
    ]
    tally.solutions_added = sum(place >= from_base for place in kept)
    tally.solutions_removed = len(base.solutions) + tally.solutions_added - len(kept)
    solutions = [pool.stored[old] | {"SolutionIndex": new} for old, new in renumbered.items()]
    _note_namesakes([pool.solutions[place] for place in kept], notes)
    rows = [row._replace(solution=renumbered[row.solution]) for row in table.values()]
    _note_other_headers(base.top, incremental.top, notes)
    return replace(base, solutions=solutions, rows=rows or base.rows), tally


def _problem_size(size: list[Any], logic: Logic) -> list[Any]:
    """Without the leading dimensions, by which no library picks."""
    return size[:-4] if len(size) >= 8 and logic.library_type != "Range" else size


def _table(
    logic: Logic, places: list[int], origin: str, notes: Notes
) -> dict[tuple[int, ...], Row]:
    """Rows by size, pointing into the pool. Of equal sizes the last wins, in the first's place."""
    table: dict[tuple[int, ...], Row] = {}
    for size, solution, efficiency in logic.rows or ():
        row, problem = Row(size, places[solution], efficiency), _problem_size(size, logic)
        if table.get(key := flat_size(problem), row)[1:] != row[1:]:
            notes.count(f"dropped for a later row of the same size, {problem}", f"{origin} row")
        elif key in table:
            notes.count("repeated, and dropped", f"{origin} row")
        table[key] = row
    return table


def _note_namesakes(solutions: list[Keys], notes: Notes) -> None:
    first: dict[str, Keys] = {}
    for solution in solutions:
        name = solution.get(naming.SOLUTION_NAME)
        if name and (other := first.setdefault(str(name), solution)) is not solution:
            ours, theirs = GLOBAL_DEFAULTS | solution, GLOBAL_DEFAULTS | other
            keys = (ours.keys() | theirs.keys()) - _BOOKKEEPING
            differing = sorted(str(key) for key in keys if ours.get(key) != theirs.get(key))
            shown = ", ".join(differing[:5]) + ", ..." * (len(differing) > 5)
            notes.count(f"kept beside another of the same name, which differs in {shown}")


def _note_other_headers(base: Keys, incremental: Keys, notes: Notes) -> None:
    """The output has the base's header."""
    only_new = incremental["ProblemType"].keys() - base["ProblemType"].keys()
    if stated := sorted(str(key) for key in only_new if incremental["ProblemType"][key]):
        notes.add(f"ProblemType stays without the incremental file's {', '.join(stated)}")
    for key, value in incremental.items():
        if key not in ("ProblemType", "Library") and value not in (None, base.get(key)):
            kept = quoted(base.get(key))
            notes.add(f"{key} stays {kept}; the incremental file has {quoted(value)}")
