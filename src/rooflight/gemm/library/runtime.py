"""Run-time libraries. Their kernels exist already, so names and layout versions never change."""

from collections.abc import Iterator, Mapping
from typing import Any

from rooflight.core.errors import RooflightError, located
from rooflight.gemm.library.documents import expect, optional
from rooflight.gemm.library.logic import short_name
from rooflight.gemm.library.logic_edit import selected
from rooflight.gemm.library.notes import Notes
from rooflight.gemm.library.overrides import Choices
from rooflight.gemm.library.spelling import Spelling, spelling_of
from rooflight.gemm.policy import InvalidPolicyError, Policy, policy_of, quoted
from rooflight.gemm.selectors import KERNEL_ARGS, LOOP_ARGS, SELECTORS, SUPPORT, Keys, normalize

# What the host passes as an argument, and the flag by which a kernel says that it reads it.
_LAUNCH_TIME = {
    "workGroupMapping": "wgm",
    "workGroupMappingXCCGroup": "wgm",
    "staggerU": "staggerU",
    "staggerUMapping": "staggerU",
}


def field_name(parameter: str) -> str:
    """`DepthU` is `depthU` in a run-time library."""
    return parameter if parameter[:2].isupper() else parameter[:1].lower() + parameter[1:]


def parameter_name(field: Any) -> Any:
    return field[:1].upper() + field[1:] if isinstance(field, str) else field


def parameters(solution: Keys) -> Keys:
    """A solution's `sizeMapping` under the names that logic files use."""
    return {parameter_name(key): value for key, value in solution["sizeMapping"].items()}


def runtime_policy(solution: Keys) -> Policy:
    """The policy of a solution that has been normalised."""
    mapping = solution["sizeMapping"]
    return policy_of(mapping["tileProcessingStrategy"], mapping["workAssignment"])


def solutions_of(data: Keys) -> Iterator[tuple[str, Keys]]:
    """Each solution, with the place that messages give for it."""
    for position, solution in enumerate(expect(data["solutions"], list, "solutions")):
        place = f"solution {position}"
        name = expect(solution, dict, place).get("name")
        expect(solution.get("sizeMapping"), dict, f"{place}, sizeMapping")
        optional(solution.get("internalArgsSupport"), dict, f"{place}, internalArgsSupport")
        yield f"{place} ({short_name(name)})" if name else place, solution


def runtime_spelling(data: Keys) -> Spelling:
    """A library without selectors is from before both."""
    return spelling_of(parameters(solution) for _, solution in solutions_of(data)) or "legacy"


def normalized(solution: Keys, notes: Notes) -> Keys:
    return solution | {"sizeMapping": _size_mapping(solution, notes)}


def respell_runtime(data: Keys, spelling: Spelling, notes: Notes) -> Keys:
    solutions = []
    for place, solution in solutions_of(data):
        with located(place=place):
            is_current = spelling == "current"
            solutions.append(normalized(solution, notes) if is_current else _legacy(solution))
    return data | {"solutions": solutions}


def _legacy(solution: Keys) -> Keys:
    mapping = _size_mapping(solution, Notes())
    if spelling_of([parameters(solution)]) != "current":
        return solution
    if version := (solution.get("internalArgsSupport") or {}).get("persistentLoopArgsVersion"):
        raise RooflightError(
            f"its kernel was built for argument layout {version} (persistentLoopArgsVersion), "
            "which no hipBLASLt with the legacy spelling has",
            hint="Keep the current spelling, or build the library again from its logic files.",
        )
    policy = policy_of(mapping.pop("tileProcessingStrategy"), mapping.pop("workAssignment"))
    mapping["streamK"], force = policy.legacy_selectors
    if force:
        mapping["streamKForceDPOnly"] = force
    return solution | {"sizeMapping": mapping}


def _size_mapping(solution: Keys, notes: Notes) -> Keys:
    stated = parameters(solution)
    support = solution.get("internalArgsSupport") or {}
    keys = {
        key: stated[key]
        for key in (*SELECTORS, "StreamKAtomic", "StreamKClusterMulticast")
        if key in stated
    }
    if keys.get("StreamKAtomic", 0) not in (0, 1):
        raise InvalidPolicyError(
            f"streamKAtomic is {quoted(keys['StreamKAtomic'])}", "Write 0 or 1."
        )
    version = support.get("persistentLoopArgsVersion", 0)
    keys.setdefault("StreamKClusterMulticast", version == 2)
    keys[SUPPORT] = {LOOP_ARGS: version, KERNEL_ARGS: support.get("version", 3)}
    normal = normalize(keys, regenerate=False)
    notes.compare(keys, normal)

    mapping = dict(solution["sizeMapping"])
    for legacy in ("streamK", "streamKForceDPOnly"):
        mapping.pop(legacy, None)
    mapping["tileProcessingStrategy"] = normal["TileProcessingStrategy"]
    mapping["workAssignment"] = normal["WorkAssignment"]
    if "streamKAtomic" in mapping:
        mapping["streamKAtomic"] = normal["StreamKAtomic"]
    return mapping


def edit_runtime(data: Keys, values: Mapping[str, Any], where: Choices) -> int:
    """Change launch-time fields in place. Returns how many matched."""
    fields = {field_name(name): value for name, value in values.items()}
    for field in fields:
        if field not in _LAUNCH_TIME:
            raise RooflightError(
                f"{field} is fixed in the kernels of a run-time library, which are already built",
                hint="Set it in the logic file and build again. Here you can set "
                + ", ".join(_LAUNCH_TIME)
                + ".",
            )
    matched = 0
    for place, solution in solutions_of(data):
        if not selected(searchable(solution), where):
            continue
        for field in fields:
            if not (solution.get("internalArgsSupport") or {}).get(_LAUNCH_TIME[field]):
                raise RooflightError(
                    f"its kernel does not read {field} from its arguments",
                    place=place,
                    hint="Leave it out with --where, or set it in the logic file and build again.",
                )
        solution["sizeMapping"].update(fields)
        matched += 1
    return matched


def searchable(solution: Keys) -> Keys:
    return {parameter_name(key): value for key, value in solution.items()} | parameters(solution)
