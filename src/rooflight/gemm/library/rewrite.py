"""`gemm set`, for each kind of file. The output keeps the form and the spelling of the input."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rooflight.core.documents import stamp
from rooflight.core.errors import RooflightError, located
from rooflight.core.files import StrPath, refuse_overwrite, write_file
from rooflight.core.schemas.gemm import RewriteDocument
from rooflight.core.yaml import plain_copy
from rooflight.gemm.library import config, logic, overrides, runtime, size_group
from rooflight.gemm.library.documents import Document, encode, read_document
from rooflight.gemm.library.logic_edit import edited, selected
from rooflight.gemm.library.notes import KEPT_RETIRED, Notes
from rooflight.gemm.library.overrides import Choices
from rooflight.gemm.library.readers import newer_reader
from rooflight.gemm.library.summary import written
from rooflight.gemm.selectors import SPELLED_TWICE, Keys, overlay


@dataclass(frozen=True, slots=True)
class _Edit:
    values: Choices
    where: Choices
    validate: bool

    def check(self, stored: Iterable[Iterable[Any]], notes: Notes) -> None:
        names = {name for keys in stored for name in keys}
        for name in self.values:
            if name not in names and name not in SPELLED_TWICE:
                notes.add(f"{name} is new to this file; a release that lacks it will ignore it")
        if self.validate:
            overrides.check_names(self.values | self.where, names)
            overrides.check_values(self.values)

    def for_stored_solutions(self) -> Keys:
        for name in (overrides.HYBRID_POLICY, overrides.HYBRID_MODE):
            if name in self.values:
                raise RooflightError(
                    f"{name} is a run-time setting, not a parameter of a solution",
                    hint="Set it in a benchmark config.",
                )
        return overrides.single_values(self.values)


def rewrite_file(
    path: StrPath,
    output: StrPath,
    *,
    settings: Sequence[str],
    where: Sequence[str] = (),
    validate: bool = True,
) -> RewriteDocument:
    edit = _Edit(
        overrides.parse_choices(settings, "--set"),
        overrides.parse_choices(where, "--where"),
        validate,
    )
    refuse_overwrite(output, [path])
    document, notes = read_document(path, to_edit=True), Notes()
    editor = {"logic": _logic, "config": _config, "runtime": _runtime, "solution": _solution}
    with located(path=path):
        data, matched = editor[document.kind](document.data, edit, notes)
    notes.add(*newer_reader(document.data, data))
    result = write_result(document, data, output, notes, keep_layout=True)
    if matched == 0:
        warnings.warn("no solution matches --where, so nothing was set", stacklevel=1)
    elif matched and not edit.where and document.kind != "solution":
        warnings.warn("there is no --where, so every solution was changed", stacklevel=1)
    return result if matched is None else {**result, "matched": matched}


def write_result(
    source: Document, data: Any, output: StrPath, notes: Notes, *, keep_layout: bool
) -> RewriteDocument:
    with located(path=source.path):
        counts = written(source.kind, data)
    notes.count(KEPT_RETIRED, times=counts.get("retired", 0))
    content, left_out = encode(data, output, source, keep_layout=keep_layout)
    write_file(output, content, inputs=[source.path])
    return {
        **stamp(),
        "file": str(source.path),
        "output": str(output),
        "kind": source.kind,
        **counts,
        "notes": notes.lines() + left_out,
    }


def _logic(data: Any, edit: _Edit, notes: Notes) -> tuple[Any, int | None]:
    file = logic.parse_logic(data)
    defaults, spelling = file.defaults or {}, file.spelling
    edit.check([defaults, *file.solutions], notes)
    values = edit.for_stored_solutions()
    solutions, matched = [], 0
    for position, solution in enumerate(file.solutions):
        with located(place=logic.label(position, solution)):
            is_picked = selected(overlay(solution, defaults), edit.where)
            matched += is_picked
            solutions.append(
                edited(solution, defaults, values, spelling, notes) if is_picked else solution
            )
    return logic.in_own_form(data, replace(file, solutions=solutions)), matched


def _solution(stored: Keys, edit: _Edit, notes: Notes) -> tuple[Any, int | None]:
    edit.check([stored], notes)
    values = edit.for_stored_solutions()
    if not selected(stored, edit.where):
        return stored, 0
    return edited(stored, {}, values, None, notes), 1


def _runtime(stored: Keys, edit: _Edit, notes: Notes) -> tuple[Any, int | None]:
    data = plain_copy(stored)
    values, where = (
        {runtime.parameter_name(name): listed for name, listed in choices.items()}
        for choices in (edit.values, edit.where)
    )
    edit = _Edit(values, where, edit.validate)
    edit.check((runtime.searchable(solution) for _, solution in runtime.solutions_of(data)), notes)
    return data, runtime.edit_runtime(data, edit.for_stored_solutions(), where)


def _config(stored: Keys, edit: _Edit, notes: Notes) -> tuple[Any, int | None]:
    if edit.where:
        raise RooflightError(
            "--where picks stored solutions, and a benchmark config has none",
            hint="Leave it out; --set reaches every size group.",
        )
    data = plain_copy(stored)
    sweeps = [size_group.read_sweep(group, place) for place, group in config.size_groups(data)]
    edit.check(map(size_group.names_in, sweeps), Notes())
    config.edit_config(data, edit.values, notes)
    return data, None
