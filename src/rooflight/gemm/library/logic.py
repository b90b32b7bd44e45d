"""Library-logic files: reading either form, and writing the same form or the canonical one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rooflight.core.errors import RooflightError, located
from rooflight.gemm.library import naming, problem_type
from rooflight.gemm.library.documents import expect, optional
from rooflight.gemm.library.notes import Notes
from rooflight.gemm.library.parameters import GLOBAL_DEFAULTS
from rooflight.gemm.library.readers import is_classic
from rooflight.gemm.library.spelling import Spelling, is_before_5, spelling_of
from rooflight.gemm.policy import PolicyError, quoted
from rooflight.gemm.selectors import (
    CANONICAL,
    LEGACY,
    RENAMED,
    SELECTORS,
    SUPPORT,
    Keys,
    normalize,
    overlay,
    resolve,
)

_LIST_ITEMS = (
    "MinimumRequiredVersion",
    "ScheduleName",
    "ArchitectureName",
    "DeviceNames",
    "ProblemType",
    "Solutions",
    "IndexOrder",
    "ExactLogic",
    "RangeLogic",
    "TileSelectionIndices",
    "PerfMetric",
    "LibraryType",
    "DefaultSolution",
)
_TOP_ORDER = (
    *_LIST_ITEMS[:3],
    "CUCount",
    *_LIST_ITEMS[3:5],
    "DefaultSolution",
    *_LIST_ITEMS[5:12],
)
SOLUTION_ORDER = ("SolutionIndex", "SolutionUID", naming.KERNEL_NAME, naming.SOLUTION_NAME)


class Row(NamedTuple):
    size: list[Any]
    # A position in the list of solutions, which `SolutionIndex` need not equal.
    solution: int
    efficiency: float


@dataclass(frozen=True, slots=True)
class Logic:
    """`top` holds the top-level keys, apart from the three that have fields here."""

    form: str
    top: Keys
    defaults: Keys | None
    solutions: list[Keys]
    rows: list[Row] | None

    @property
    def library_type(self) -> str:
        """Some releases write `Matching`, and the real type under `Library`."""
        library = self.top.get("Library")
        distance = library.get("distance") if isinstance(library, dict) else None
        stated = self.top["LibraryType"]
        return str(distance if stated == "Matching" and distance else stated)

    @property
    def picks_by_size(self) -> bool:
        return self.library_type not in ("FreeSize", "Prediction")

    @property
    def spelling(self) -> Spelling | None:
        """Without policy keys, the list form and versions before 5 take those that all can read."""
        is_old = self.form == "list" or is_before_5(self.top.get("MinimumRequiredVersion"))
        stated = spelling_of([self.defaults or {}, *self.solutions])
        return stated or ("legacy" if is_old else None)

    @property
    def prefix(self) -> str:
        return naming.own_prefix(self.solutions) or problem_type.prefix_of(self.top["ProblemType"])


def parse_logic(data: Any) -> Logic:
    form = "list" if isinstance(data, list) else "dict"
    top = _keyed(data) if form == "list" else dict(data)
    if isinstance(architecture := top.get("ArchitectureName"), dict):
        top |= architecture
        top["ArchitectureName"] = top.pop("Architecture", None)
    if not isinstance(top.get("LibraryType"), str) and is_classic(data):
        # Classic Tensile has a flag there, and may give its distance as the next item.
        distance = top.pop("DefaultSolution", None)
        top["LibraryType"] = distance if isinstance(distance, str) else "Euclidean"
    if not top.get("LibraryType") or not isinstance(top["LibraryType"], str):
        raise RooflightError(
            f"no LibraryType{' at item 11 of the list' if form == 'list' else ''}",
            hint="Write Equality, GridBased, Range, FreeSize or Prediction.",
        )
    expect(top.get("ProblemType"), dict, "ProblemType")
    solutions = expect(top.pop("Solutions", None), list, "Solutions")
    for position, solution in enumerate(solutions):
        expect(solution, dict, f"solution {position}")
    if (defaults := top.pop("DefaultSolution", None)) is not None:
        expect(defaults, dict, "DefaultSolution")
    listed = top.pop("ExactLogic", None)
    rows = [
        _row(row, len(solutions), number)
        for number, row in enumerate(optional(listed, list, "ExactLogic"))
    ]
    return Logic(form, top, defaults, solutions, None if listed is None else rows)


def _keyed(items: list[Any]) -> Keys:
    if len(items) < 9:
        raise RooflightError(
            f"a logic file in list form has 12 or 13 items, and this list has {len(items)}",
            hint="Check that it is the right file, and whole.",
        )
    top: Keys = {"CUCount": None, **dict(zip(_LIST_ITEMS, items, strict=False))}
    top |= expect(top.pop("MinimumRequiredVersion"), dict, "item 0")
    for position in range(len(_LIST_ITEMS), len(items)):
        top[f"ListItem{position}"] = items[position]
    return top


def _row(row: Any, solution_count: int, number: int) -> Row:
    match row:
        case [size, [solution, efficiency]] if (
            isinstance(size, list)
            and isinstance(solution, int)
            and isinstance(efficiency, (int, float))
            and is_size(size)
        ):
            if not isinstance(solution, bool) and 0 <= solution < solution_count:
                return Row(size, solution, efficiency)
            raise RooflightError(
                f"it points to solution {solution}, but the file holds {solution_count}",
                place=f"ExactLogic row {number}",
                hint="A row gives a position in Solutions, counted from 0.",
            )
    raise RooflightError(
        f"cannot read {quoted(row)}",
        place=f"ExactLogic row {number}",
        hint="Write [[M, N, batch, K], [solution, efficiency]].",
    )


def flat_size(size: list[Any]) -> tuple[int, ...]:
    """A range's pairs may be nested."""
    if list not in map(type, size):
        return tuple(size)
    return tuple(part for item in size for part in (item if isinstance(item, list) else [item]))


def is_size(size: list[Any]) -> bool:
    return bool(size) and {int}.issuperset(map(type, flat_size(size)))


def label(position: int, solution: Mapping[Any, Any]) -> str:
    """A solution as messages name it: its position, and its name up to the tile."""
    name = solution.get(naming.SOLUTION_NAME)
    return f"solution {position}" + (f" ({short_name(name)})" if name else "")


def short_name(name: object) -> str:
    return str(name).partition("_MI")[0].partition("_SN_")[0][:100]


def resolved(logic: Logic, notes: Notes) -> list[Keys]:
    """Every solution over the file's defaults, in canonical spelling."""
    solutions = []
    for position, solution in enumerate(logic.solutions):
        with located(place=label(position, solution)):
            solutions.append(resolve(solution, logic.defaults or {}))
        notes.compare(overlay(solution, logic.defaults or {}), solutions[-1])
    return solutions


def canonical(logic: Logic, solutions: list[Keys], notes: Notes, prefix: str) -> Logic:
    """The dict form of a file, given its resolved solutions."""
    named = []
    for solution in solutions:
        keys = solution | naming.computed_names(solution, prefix)
        if keys.get(naming.SOLUTION_NAME) != solution.get(naming.SOLUTION_NAME):
            notes.count("names recomputed")
        if logic.form == "list" and "ProblemType" in keys:
            _note_dropped_problem_type(keys.pop("ProblemType"), logic.top["ProblemType"], notes)
        named.append(keys)
    defaults = logic.defaults
    if defaults is None and logic.form == "list":
        defaults = GLOBAL_DEFAULTS
    respelled = None if defaults is None else _respelled(defaults)
    return replace(logic, form="dict", defaults=respelled, solutions=named)


def _note_dropped_problem_type(own: Any, shared: Keys, notes: Notes) -> None:
    items = own.items() if isinstance(own, dict) else ()
    differing = sorted(str(key) for key, value in items if shared.get(key, ...) != value)
    detail = f"; it differed in {', '.join(differing)}" if differing else ""
    notes.count(f"own ProblemType dropped, since the file's overrides it{detail}")


def _respelled(defaults: Keys) -> Keys:
    keys = {RENAMED.get(key, key): value for key, value in defaults.items()}
    if any(key in keys for key in SELECTORS):
        try:
            pair = normalize({key: keys[key] for key in SELECTORS if key in keys})
        except PolicyError:
            pair = GLOBAL_DEFAULTS  # every solution overrode them, or it would not have resolved
        keys |= {key: pair[key] for key in CANONICAL}
    for key in (*LEGACY, "_PersistentLoop"):
        keys.pop(key, None)
    return keys


def in_own_form(data: Any, logic: Logic) -> Any:
    """`data`, which a file was parsed from, with the solutions, rows and defaults of `logic`."""
    parts: Keys = {"Solutions": logic.solutions}
    if logic.rows is not None:
        parts["ExactLogic"] = _row_data(logic)
    if logic.defaults is not None:
        parts["DefaultSolution"] = logic.defaults
    if isinstance(data, list):
        changed = {_LIST_ITEMS.index(name): part for name, part in parts.items()}
        return [changed.get(position, item) for position, item in enumerate(data)]
    library = data.get("Library")
    if isinstance(library, dict) and "table" in library:
        # TensileLite 4.33 reads a dict's rows from here.
        table = parts.get("ExactLogic") if logic.picks_by_size else [0, len(logic.solutions)]
        parts["Library"] = library | {"table": table or library["table"]}
    return data | parts


def legacy_list(logic: Logic, solutions: list[Keys]) -> list[Any]:
    """The list form as TensileLite 4.33 reads it, given solutions that need no defaults."""
    top = dict(logic.top)
    architecture, units = top.get("ArchitectureName"), top.get("CUCount")
    top |= {
        "MinimumRequiredVersion": {"MinimumRequiredVersion": top.get("MinimumRequiredVersion")},
        "Solutions": solutions,
        "ExactLogic": _row_data(logic),
        "LibraryType": logic.library_type,
    }
    if units is not None:
        top["ArchitectureName"] = {"Architecture": architecture, "CUCount": units}
    return [top.get(name) for name in _LIST_ITEMS[:-1]]


def keys_outside_list(logic: Logic) -> list[str]:
    return [str(key) for key in logic.top if key not in (*_TOP_ORDER, "Library")]


def self_contained(solution: Keys, logic: Logic) -> Keys:
    """With the keys that TensileLite 4.33 looks up in a solution without a default."""
    required = {key: GLOBAL_DEFAULTS[key] for key in ("KernelLanguage", "CustomKernelName")}
    required["ProblemType"] = logic.top["ProblemType"]
    return with_keys(solution, {key: required[key] for key in required if key not in solution})


def with_keys(solution: Keys, changes: Keys) -> Keys:
    """New keys go to their place in a sorted solution, and else to the end."""
    changed = solution | changes
    if len(changed) > len(solution):
        for first in ((), SOLUTION_ORDER):
            if list(ordered(solution, first)) == list(solution):
                return ordered(changed, first)
    return changed


def _row_data(logic: Logic) -> list[Any] | None:
    if logic.rows is None:
        return None
    return [[row.size, [row.solution, row.efficiency]] for row in logic.rows]


def logic_data(logic: Logic) -> Keys:
    """What to write for a canonical file: keys in order, and default values left out."""
    data = logic.top | {
        "ProblemType": ordered(logic.top["ProblemType"]),
        "ExactLogic": _row_data(logic),
    }
    if is_before_5(data.get("MinimumRequiredVersion")):
        data["MinimumRequiredVersion"] = "5.0.0"
    # A default that a solution never had would change its meaning, unless a global one undoes it.
    defaults = {
        key: value
        for key, value in (logic.defaults or {}).items()
        if key in GLOBAL_DEFAULTS or all(key in solution for solution in logic.solutions)
    }
    if logic.defaults is not None:
        data["DefaultSolution"] = ordered_solution(defaults)
    undone = {key: GLOBAL_DEFAULTS[key] for key in defaults if key in GLOBAL_DEFAULTS}
    data["Solutions"] = [
        ordered_solution(
            {
                key: value
                for key, value in (undone | keys).items()
                if defaults.get(key, ...) != value
            }
        )
        for keys in logic.solutions
    ]
    return ordered(data, _TOP_ORDER)


def ordered(keys: Mapping[Any, Any], first: Iterable[str] = ()) -> Keys:
    leading = {key: keys[key] for key in first if key in keys}
    return leading | {key: keys[key] for key in sorted(keys, key=str)}


def ordered_solution(solution: Mapping[Any, Any]) -> Keys:
    keys = ordered(solution, SOLUTION_ORDER)
    for nested in (SUPPORT, "ProblemType"):
        if isinstance(keys.get(nested), dict):
            keys[nested] = ordered(keys[nested])
    return keys
