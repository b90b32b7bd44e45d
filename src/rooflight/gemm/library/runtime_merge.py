"""Merging two run-time libraries: their solutions, and the trees that choose among them."""

from dataclasses import dataclass, field
from typing import Any

from rooflight.core.errors import RooflightError
from rooflight.gemm.library.documents import expect
from rooflight.gemm.library.logic import short_name
from rooflight.gemm.library.logic_merge import Tally, frozen
from rooflight.gemm.library.notes import Notes
from rooflight.gemm.library.runtime import normalized
from rooflight.gemm.policy import quoted
from rooflight.gemm.selectors import Keys

_BRANCHES = {"Hardware": "rows", "Problem": "rows", "ProblemMap": "map", "Matching": "table"}
_FROM_LOGIC = "Merge the logic files instead, and build the library again."


def merge_runtime(
    base: Keys, incremental: Keys, notes: Notes, *, force: bool, no_efficiency: bool
) -> tuple[Keys, Tally]:
    """Merge two libraries of one spelling. Every solution stays: callers ask for them by index."""
    merger = _Merger(force, no_efficiency)
    solutions = list(base["solutions"])
    known = {_identity(solution): _index(solution) for solution in reversed(solutions)}
    by_index = {_index(solution): _identity(solution) for solution in solutions}
    free = max(map(_index, solutions + incremental["solutions"]), default=-1) + 1
    for solution in incremental["solutions"]:
        index, identity = _index(solution), _identity(solution)
        if by_index.get(index) == identity:
            merger.indices[index] = index
            continue
        if identity not in known:
            if index in by_index:
                notes.add(f"{short_name(solution.get('name'))}: index {index} becomes {free}")
                solution, free = solution | {"index": free}, free + 1
            known[identity] = solution["index"]
            solutions.append(solution)
            merger.tally.solutions_added += 1
        merger.indices[index] = known[identity]
    merged = incremental | base | {"solutions": solutions}
    if incremental.get("library") is not None:
        merged["library"] = merger.node(base.get("library"), incremental["library"], "library")
    for key, value in incremental.items():
        if key not in ("solutions", "library") and merged[key] != value:
            notes.add(f"{key} stays {quoted(merged[key])}; the incremental has {quoted(value)}")
    return merged, merger.tally


def _index(solution: Keys) -> int:
    if type(index := solution.get("index")) is not int:
        raise RooflightError(
            f"its index is {quoted(index)}",
            place=short_name(solution.get("name")),
            hint="Every solution of a run-time library needs an integer index.",
        )
    return index


def _identity(solution: Keys) -> object:
    return frozen({**normalized(solution, Notes()), "index": None, "libraryLogicIndex": None})


@dataclass(slots=True)
class _Merger:
    force: bool
    no_efficiency: bool
    # From the incremental library's indices to the output's.
    indices: dict[int, int] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)

    def node(self, base: Any, new: Any, place: str) -> Any:
        """`new` merged into `base`, which is None where the base has no such branch."""
        kind = str(expect(new, dict, place).get("type"))
        branch = "index" if kind == "Single" else _BRANCHES.get(kind)
        if branch is None:
            return self._opaque(base, new, place)
        if base is not None and {**expect(base, dict, place), branch: 0} != {**new, branch: 0}:
            raise RooflightError(
                "the two libraries choose by different rules here", place=place, hint=_FROM_LOGIC
            )
        if kind == "Single":
            return self._entry(base, new, place)
        holder = dict if branch == "map" else list
        ours: Any = holder() if base is None else expect(base.get(branch), holder, place)
        theirs = expect(new.get(branch), holder, place)
        if branch == "map":
            changed = {
                key: self.node(ours.get(key), child, f"{place}/{key}")
                for key, child in theirs.items()
            }
            return {**new, branch: ours | changed}
        for item in (*ours, *theirs):
            expect(item, dict, place)
        return {
            **new,
            branch: (self._rows if branch == "rows" else self._table)(ours, theirs, place),
        }

    def _opaque(self, base: Any, new: Keys, place: str) -> Keys:
        if base in (None, new) and all(old == index for old, index in self.indices.items()):
            return new
        raise RooflightError(
            f"cannot merge nodes of type {quoted(new.get('type'))}", place=place, hint=_FROM_LOGIC
        )

    def _rows(self, ours: list[Keys], theirs: list[Keys], place: str) -> list[Keys]:
        """Rows are tried in order, so a new one goes before any that matches everything."""
        rows = list(ours)
        unpaired = list(ours)
        for row in theirs:
            twin = next((old for old in unpaired if _same_branch(old, row)), None)
            merged = row | {
                "library": self.node(twin and twin["library"], row.get("library"), place)
            }
            if twin:
                unpaired.remove(twin)
                rows[rows.index(twin)] = twin | merged
            else:
                fallbacks = (at for at, old in enumerate(rows) if _always(old) and ours)
                rows.insert(len(rows) if _always(row) else next(fallbacks, len(rows)), merged)
        return rows

    def _table(self, ours: list[Keys], theirs: list[Keys], place: str) -> list[Keys]:
        """A key may have several entries, of which the fastest is used."""
        table, offered = _by_key(ours, place), _by_key(theirs, place)
        for key, entries in offered.items():
            known = table.get(key)
            taken = [self._renumbered(entry, place) for entry in entries]
            if known and not self.force and not _speed(taken) > _speed(known):
                self.tally.sizes_declined += taken != known
                continue
            self.tally.sizes_added += not known
            self.tally.sizes_replaced += bool(known) and _indices(known) != _indices(taken)
            table[key] = [
                entry | {"speed": 0.0} if self.no_efficiency and "speed" in entry else entry
                for entry in taken
            ]
        return [entry for key in sorted(table) for entry in table[key]]

    def _entry(self, base: Keys | None, new: Keys, place: str) -> Keys:
        taken = self._renumbered(new, place)
        if base is None or base == taken:
            return taken
        self.tally.sizes_replaced += self.force
        self.tally.sizes_declined += not self.force
        return taken if self.force else base

    def _renumbered(self, entry: Keys, place: str) -> Keys:
        index = entry.get("index")
        if type(index) is not int or index not in self.indices:
            raise RooflightError(
                f"no solution in the file has the index {quoted(index)}",
                place=place,
                hint=_FROM_LOGIC,
            )
        return entry | {"index": self.indices[index]}


def _always(row: Keys) -> bool:
    return bool(row.get("predicate") == {"type": "TruePred"})


def _same_branch(old: Keys, new: Keys) -> bool:
    return "library" in old and old.get("predicate") == new.get("predicate")


def _by_key(entries: list[Keys], place: str) -> dict[tuple[int, ...], list[Keys]]:
    table: dict[tuple[int, ...], list[Keys]] = {}
    for entry in entries:
        key = expect(entry.get("key"), list, place)
        if not all(isinstance(part, int | float) for part in (*key, entry.get("speed", 0))):
            raise RooflightError(
                f"cannot read the entry {quoted(entry)}",
                place=place,
                hint="Keys and speeds are numbers.",
            )
        table.setdefault(tuple(key), []).append(entry)
    return table


def _speed(entries: list[Keys]) -> float:
    return float(max(entry.get("speed", 0) for entry in entries))


def _indices(entries: list[Keys] | None) -> list[Any]:
    return [entry.get("index") for entry in entries or ()]
