"""`gemm merge`: two files, or two folders whose files are paired by name."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rooflight.core.documents import stamp
from rooflight.core.errors import RooflightError, located
from rooflight.core.files import StrPath, read_bytes, refuse_overwrite, write_file
from rooflight.core.folders import Kind, entries
from rooflight.core.schemas.gemm import MergedFile, MergeDocument
from rooflight.core.yaml import plain_copy
from rooflight.gemm.library import config, logic, logic_merge, runtime
from rooflight.gemm.library.adoption import adopted
from rooflight.gemm.library.documents import (
    ENDINGS,
    KIND_NAMES,
    MAX_BYTES,
    Document,
    encode,
    read_document,
)
from rooflight.gemm.library.logic_merge import Tally
from rooflight.gemm.library.notes import Notes
from rooflight.gemm.library.readers import is_classic, newer_reader
from rooflight.gemm.library.runtime_merge import merge_runtime
from rooflight.gemm.library.summary import contents_of, written


@dataclass(frozen=True, slots=True)
class MergeRules:
    # Whether a known size is replaced even if the new efficiency is no higher.
    force: bool = True
    no_efficiency: bool = False


def merge_paths(
    base: StrPath, incremental: StrPath, output: StrPath, rules: MergeRules
) -> MergeDocument:
    """Everything is merged in memory first, so that a refusal leaves nothing written."""
    base, incremental, output = Path(base), Path(incremental), Path(output)
    refuse_overwrite(output, [base, incremental])
    if base.is_dir() and incremental.is_dir():
        if output.exists() and not output.is_dir():
            raise RooflightError("this output is a file", path=output, hint="Give a folder.")
        known, new = _files_in(base), _files_in(incremental)
        jobs = [(known.get(name), path, output / name) for name, path in new.items()]
        not_written = [name for name in known if name not in new]
        ignored = [entry.name for entry in entries(incremental) if entry.name not in new]
    elif base.is_dir() or incremental.is_dir():
        folder, other = (base, incremental) if base.is_dir() else (incremental, base)
        cause = f"not a folder, though {folder} is one" if other.exists() else "no such folder"
        raise RooflightError(cause, path=other, hint="Give two folders, or two files.")
    else:
        jobs = [(base, incremental, output / incremental.name if output.is_dir() else output)]
        not_written, ignored = [], []

    inputs = [path for job in jobs for path in job[:2] if path]
    contents, merged, copied = {}, [], []
    for base_file, new_file, target in jobs:
        refuse_overwrite(target, inputs)
        if base_file is None:
            contents[target] = read_bytes(new_file, max_bytes=MAX_BYTES)
            copied.append(new_file.name)
        else:
            contents[target], result = _merge_pair(base_file, new_file, target, rules)
            merged.append(result)
    for target, content in contents.items():
        write_file(target, content)
    return {
        **stamp(),
        "sizes_added": sum(file["sizes_added"] for file in merged),
        "sizes_replaced": sum(file["sizes_replaced"] for file in merged),
        "solutions_added": sum(file["solutions_added"] for file in merged),
        "solutions_removed": sum(file["solutions_removed"] for file in merged),
        "files": merged,
        "copied": copied,
        "base_only": not_written,
        "ignored": ignored,
    }


def _files_in(folder: Path) -> dict[str, Path]:
    return {
        name: Path(path)
        for name, path, kind in entries(folder)
        if kind == Kind.FILE and name.lower().endswith(ENDINGS) and name[0] != "."
    }


def _merge_pair(
    base_path: Path, new_path: Path, target: Path, rules: MergeRules
) -> tuple[bytes, MergedFile]:
    base, new = read_document(base_path, to_edit=True), read_document(new_path)
    if base.kind != new.kind or base.kind == "solution":
        raise RooflightError(
            f"cannot merge a {KIND_NAMES[new.kind]} into a {KIND_NAMES[base.kind]}",
            path=new_path,
            hint="Give two logic files, two run-time libraries or two benchmark configs.",
        )
    if base.kind != "config" and is_classic(base.data) != is_classic(new.data):
        classic = base_path if is_classic(base.data) else new_path
        raise RooflightError(
            "it is from classic Tensile, and the other file is from TensileLite",
            path=classic,
            hint="Merge files of one generator; neither builds the other's solutions.",
        )
    notes = Notes()
    merger = {"logic": _logic, "runtime": _runtime, "config": _configs}[base.kind]
    data, tally = merger(base, new, rules, notes)
    notes.add(*newer_reader(base.data, data))
    with located(path=new_path):
        counts = written(base.kind, data)
    content, left_out = encode(data, target, base, keep_layout=True)
    if new.has_other_comments or new.header not in ("", base.header):
        left_out.append("the incremental file's comments are not carried over")
    return content, {
        "base": str(base_path),
        "incremental": str(new_path),
        "output": str(target),
        "kind": base.kind,
        **counts,
        "sizes_added": tally.sizes_added,
        "sizes_replaced": tally.sizes_replaced,
        "sizes_declined": tally.sizes_declined,
        "solutions_added": tally.solutions_added,
        "solutions_removed": tally.solutions_removed,
        "dropped": tally.dropped,
        "notes": notes.lines() + left_out,
    }


def _logic(base: Document, new: Document, rules: MergeRules, notes: Notes) -> tuple[Any, Tally]:
    with located(path=base.path):
        known = logic.parse_logic(base.data)
        compared = logic_merge.prepared(known, known.prefix)
    with located(path=new.path):
        offered = logic.parse_logic(new.data)
        logic_merge.check_compatible(known, offered, base.path.absolute().parent.name)
        newcomers = logic_merge.prepared(offered, known.prefix)
        known, stored = adopted(known, offered)
    merged, tally = logic_merge.merge_logic(
        compared,
        newcomers,
        (known.solutions, stored),
        notes,
        force=rules.force,
        no_efficiency=rules.no_efficiency,
    )
    output = replace(known, solutions=merged.solutions, rows=merged.rows)
    return logic.in_own_form(base.data, output), tally


def _runtime(base: Document, new: Document, rules: MergeRules, notes: Notes) -> tuple[Any, Tally]:
    with located(path=base.path):
        spelling = runtime.runtime_spelling(base.data)
        runtime.respell_runtime(base.data, "current", Notes())  # refuses what cannot be compared
    with located(path=new.path):
        offered = runtime.respell_runtime(new.data, spelling, notes)
        return merge_runtime(
            plain_copy(base.data),
            offered,
            notes,
            force=rules.force,
            no_efficiency=rules.no_efficiency,
        )


def _configs(base: Document, new: Document, rules: MergeRules, notes: Notes) -> tuple[Any, Tally]:
    with located(path=base.path):
        contents_of("config", base.data)
        spelling = config.config_spelling(base.data)
    with located(path=new.path):
        contents_of("config", new.data)
        offered = plain_copy(new.data)
        if spelling and config.config_spelling(offered) not in (None, spelling):
            config.respell_config(offered, spelling, notes)
    return config.merge_configs(base.data, offered, notes, force=rules.force)
