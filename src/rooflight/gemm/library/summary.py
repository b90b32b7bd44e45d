"""What a TensileLite file holds, as `gemm show` reports it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from rooflight.core.documents import stamp
from rooflight.core.errors import located
from rooflight.core.files import StrPath
from rooflight.core.schemas.gemm import Contents, Entry, ShowDocument, Written
from rooflight.gemm.library import config, logic, naming, runtime, size_group
from rooflight.gemm.library.documents import Kind, optional, read_document
from rooflight.gemm.library.notes import Notes
from rooflight.gemm.library.parameters import GLOBAL_DEFAULTS
from rooflight.gemm.library.readers import is_classic, needs
from rooflight.gemm.policy import Policy, RetiredPolicyError
from rooflight.gemm.selectors import (
    CANONICAL,
    LOOP_ARGS,
    RENAMED,
    STRATEGY,
    SUPPORT,
    Keys,
    handwritten_name,
    overlay,
    policy_in,
    resolve,
)

RETIRED = "retired"


def summarize_file(path: StrPath) -> ShowDocument:
    document = read_document(path)
    with located(path=path):
        return {
            **stamp(),
            "file": str(path),
            "kind": document.kind,
            "encoding": document.encoding,
            "generator": "Tensile" if is_classic(document.data) else "TensileLite",
            "needs": needs(document.data),
            **contents_of(document.kind, document.data),
        }


def contents_of(kind: Kind, data: Any) -> Contents:
    summarize = {"logic": _logic, "config": _config, "runtime": _runtime, "solution": _solution}
    return summarize[kind](data)


def policy_counts(policies: Iterable[Policy] | Counter[Policy]) -> dict[str, int]:
    counts = Counter(policies)
    return {str(policy): counts[policy] for policy in Policy if counts[policy]}


def _histogram(values: Iterable[object]) -> dict[str, int]:
    return dict(sorted(Counter(map(str, values)).items()))


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _tile(*sides: object) -> str | None:
    return None if None in sides else "x".join(map(str, sides))


def _logic(data: Any) -> Contents:
    file = logic.parse_logic(data)
    solutions = []
    for position, solution in enumerate(file.solutions):
        with located(place=logic.label(position, solution)):
            solutions.append(_unless_retired(solution, file.defaults or {}))
    rows = file.rows or []
    units = file.top.get("CUCount")
    summary: Contents = {
        "form": file.form,
        "architecture": _text(file.top.get("ArchitectureName")),
        "compute_units": units if type(units) is int else None,
        "library_type": file.library_type,
        "problem": file.prefix,
        "size_rows": len(rows),
        "size_lengths": sorted({len(row.size) for row in rows}),
        "legacy_stream_k": _histogram(keys.get("StreamK", "absent") for keys in file.solutions),
        **_stored(solutions),
    }
    uses = Counter(row.solution for row in rows)
    for entry in summary["entries"]:
        entry["size_rows"] = uses[entry["position"]]
    return summary


def _solution(data: Keys) -> Contents:
    return _stored([_unless_retired(data, {})])


def _unless_retired(solution: Keys, defaults: Keys) -> Keys:
    """A retired solution stays as it is stored, so it has no canonical selector."""
    try:
        return resolve(solution, defaults)
    except RetiredPolicyError:
        stored = overlay(solution, defaults)
        return {RENAMED.get(key, key): stored[key] for key in stored if key not in CANONICAL}


def _counts(entries: list[Entry]) -> Contents:
    policies = [Policy(entry["policy"]) for entry in entries if entry["policy"] != RETIRED]
    return {
        "solutions": len(entries),
        "policies": policy_counts(policies),
        "retired": len(entries) - len(policies),
        "entries": entries,
    }


def _stored(solutions: list[Keys]) -> Contents:
    entries: list[Entry] = [
        {
            "position": position,
            "name": _text(handwritten_name(keys) or keys.get(naming.SOLUTION_NAME)),
            "policy": str(policy_in(keys)) if STRATEGY in keys else RETIRED,
            "tile": _tile(
                keys.get("MacroTile0"),
                keys.get("MacroTile1"),
                keys.get("DepthU", GLOBAL_DEFAULTS["DepthU"]),
            ),
        }
        for position, keys in enumerate(solutions)
    ]
    return {
        **_counts(entries),
        "xcc_mapping": _histogram(keys.get("PersistentXCCMapping", 0) for keys in solutions),
        "args_versions": _histogram(
            keys[SUPPORT][LOOP_ARGS] if STRATEGY in keys else 0 for keys in solutions
        ),
        "handwritten": sum(handwritten_name(keys) is not None for keys in solutions),
    }


def _runtime(data: Keys) -> Contents:
    entries: list[Entry] = []
    for position, (place, solution) in enumerate(runtime.solutions_of(data)):
        mapping = solution["sizeMapping"]
        sides = optional(mapping.get("macroTile"), list, f"solution {position}, macroTile")
        try:
            with located(place=place):
                policy = str(runtime.runtime_policy(runtime.normalized(solution, Notes())))
        except RetiredPolicyError:
            policy = RETIRED
        entries.append(
            {
                "position": position,
                "name": _text(solution.get("name")),
                "policy": policy,
                "tile": _tile(*[*sides, None, None][:2], mapping.get("depthU")),
            }
        )
    return _counts(entries)


def _config(data: Keys) -> Contents:
    total, unsupported, entries = Counter[Policy](), 0, list[Entry]()
    for place, group in config.size_groups(data):
        with located(place=place):
            sweep = size_group.read_sweep(group, place)
            counts = size_group.count_policies(sweep)
        total += counts.policies
        unsupported += counts.unsupported
        entries.append(
            {
                "place": place,
                "selectors": size_group.selectors_of(sweep),
                "policies": policy_counts(counts.policies),
                "retired": counts.retired,
            }
        )
    with located(place="GlobalParameters"):
        hybrid = config.hybrid_policies(optional(data.get("GlobalParameters"), dict, ""))
    retired = sum(entry["retired"] for entry in entries)
    return {
        "problems": len(data["BenchmarkProblems"] or ()),
        "size_groups": len(entries),
        "solutions": total.total() + retired,
        "policies": policy_counts(total),
        "retired": retired,
        "unsupported": unsupported,
        "hybrid_assignment_policy": hybrid,
        "entries": entries,
    }


def written(kind: Kind, data: Any) -> Written:
    """What an output holds. Reading it again also refuses one that could not be read."""
    contents = contents_of(kind, data)
    if kind == "config":
        return {"size_groups": contents["size_groups"], "needs": needs(data)}
    result: Written = {
        "solutions": contents["solutions"],
        "policies": contents["policies"],
        "retired": contents["retired"],
        "needs": needs(data),
    }
    return {**result, "size_rows": contents["size_rows"]} if kind == "logic" else result
