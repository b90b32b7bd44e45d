"""`gemm normalize`: a whole file in the current spelling and form, or in the legacy ones."""

from typing import Any

from rooflight.core.errors import located
from rooflight.core.files import StrPath, refuse_overwrite
from rooflight.core.schemas.gemm import RewriteDocument
from rooflight.core.yaml import plain_copy
from rooflight.gemm.library import config, logic, naming, runtime
from rooflight.gemm.library.documents import read_document
from rooflight.gemm.library.name_edit import legacy_names
from rooflight.gemm.library.notes import Notes
from rooflight.gemm.library.readers import NEEDS_IN_WORDS, is_classic, needs
from rooflight.gemm.library.rewrite import write_result
from rooflight.gemm.library.spelling import Spelling, respelled, with_defaults
from rooflight.gemm.selectors import Keys, normalize


def normalize_file(
    path: StrPath, output: StrPath, spelling: Spelling = "current"
) -> RewriteDocument:
    refuse_overwrite(output, [path])
    document, notes = read_document(path), Notes()
    rewriter = {
        "logic": _logic,
        "config": _config,
        "runtime": runtime.respell_runtime,
        "solution": _solution,
    }
    with located(path=path):
        data = rewriter[document.kind](document.data, spelling, notes)
    if not is_classic(data):
        notes.add(NEEDS_IN_WORDS[needs(data)])
    elif spelling == "current":
        notes.add("the input is from classic Tensile, which cannot read the current spelling")
    if spelling == "current" and needs(data) == "named-policies":
        notes.add("--spelling legacy writes the form that older releases read")
    return write_result(document, data, output, notes, keep_layout=document.kind == "config")


def _logic(data: Any, spelling: Spelling, notes: Notes) -> Any:
    file = logic.parse_logic(data)
    if spelling == "current":
        solutions = logic.resolved(file, notes)
        if file.form == "list":
            notes.add("written in dict form, with values that equal DefaultSolution left out")
        return logic.logic_data(logic.canonical(file, solutions, notes, file.prefix))
    solutions = []
    for position, solution in enumerate(file.solutions):
        with located(place=logic.label(position, solution)):
            keys = _legacy(with_defaults(solution, file.defaults or {}), notes)
            solutions.append(logic.ordered(logic.self_contained(keys, file)))
    if file.form == "dict" or file.defaults:
        notes.add("written in list form, with the defaults written into every solution")
    if left_out := logic.keys_outside_list(file):
        notes.add(f"the list form has no place for {', '.join(left_out)}")
    return logic.legacy_list(file, solutions)


def _legacy(stored: Keys, notes: Notes) -> Keys:
    keys = respelled(stored, "legacy")
    if keys != stored:
        notes.count("policy keys written in the legacy spelling")
    return keys | legacy_names(keys)


def _solution(stored: Keys, spelling: Spelling, notes: Notes) -> Keys:
    """A lone solution is a record of what was built, so its names change only with its keys."""
    solution = normalize(stored)
    if spelling == "legacy":
        return logic.ordered_solution(_legacy(stored, notes))
    notes.compare(stored, solution)
    if solution != stored and (prefix := naming.own_prefix([solution])):
        solution |= naming.computed_names(solution, prefix)
        notes.count("names recomputed")
    return logic.ordered_solution(solution)


def _config(stored: Keys, spelling: Spelling, notes: Notes) -> Keys:
    data: Keys = plain_copy(stored)
    config.respell_config(data, spelling, notes)
    return data
