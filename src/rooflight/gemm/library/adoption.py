"""Writing the solutions of one logic file as another file writes its own."""

from dataclasses import replace

from rooflight.core.errors import located
from rooflight.gemm.library import logic
from rooflight.gemm.library.logic import Logic
from rooflight.gemm.library.name_edit import legacy_names
from rooflight.gemm.library.parameters import GLOBAL_DEFAULTS
from rooflight.gemm.library.spelling import Spelling, legacy_keys, respelled, with_defaults
from rooflight.gemm.selectors import CANONICAL, FORCE, RENAMED, SELECTORS, SPELLED_TWICE, Keys

# Every reader overwrites the last three.
_CAN_BE_UNDONE = {*GLOBAL_DEFAULTS, *SPELLED_TWICE, "_PersistentLoop", "CUCount", "DeviceNames"}


def adopted(base: Logic, other: Logic) -> tuple[Logic, list[Keys]]:
    """The base, and the other's solutions in its spelling and over its defaults.

    A default of the base that a newcomer lacks, and that no global default undoes, moves into
    the base's own solutions.
    """
    spelling = base.spelling or other.spelling
    newcomers = []
    for position, solution in enumerate(other.solutions):
        with located(place=logic.label(position, solution)):
            keys = respelled(with_defaults(solution, other.defaults or {}), spelling)
            newcomers.append(keys | legacy_names(keys) if spelling == "legacy" else keys)
    moved = {
        key: value
        for key, value in (base.defaults or {}).items()
        if key not in _CAN_BE_UNDONE and any(key not in keys for keys in newcomers)
    }
    if moved and base.defaults:
        base = replace(
            base,
            defaults={key: value for key, value in base.defaults.items() if key not in moved},
            solutions=[logic.with_keys(keys, moved | keys) for keys in base.solutions],
        )
    undone = _undone(base.defaults or {}, spelling)
    first = logic.SOLUTION_ORDER if base.form == "dict" else ()
    return base, [logic.ordered(_as_in(base, other, undone | keys), first) for keys in newcomers]


def _undone(defaults: Keys, spelling: Spelling | None) -> Keys:
    """The global default of each key that a file gives a default of its own."""
    names = {RENAMED.get(key, key) for key in defaults}
    if not names.isdisjoint(SELECTORS):
        names.update(CANONICAL)
    keys = {key: value for key, value in GLOBAL_DEFAULTS.items() if key in names}
    return legacy_keys(keys, with_force=FORCE in defaults) if spelling == "legacy" else keys


def _as_in(base: Logic, other: Logic, keys: Keys) -> Keys:
    if other.top["ProblemType"] != base.top["ProblemType"]:
        # Early releases refuse a solution whose own problem type is not the file's.
        keys.pop("ProblemType", None)
    defaults = base.defaults or {}
    required = logic.self_contained(keys, base)
    stated = base.solutions[0] if base.solutions else required
    keys = {key: required[key] for key in required if key in keys or key in stated}
    # Selectors are inherited as a set, so they are left out only together.
    inherits_policy = all(keys.get(key) == defaults.get(key) for key in SELECTORS)
    return {
        key: value
        for key, value in keys.items()
        if defaults.get(key, ...) != value or (key in SELECTORS and not inherits_policy)
    }
