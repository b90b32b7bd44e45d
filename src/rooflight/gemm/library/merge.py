"""`gemm merge`: two files, or two folders whose files are paired by name."""

from dataclasses import dataclass
from pathlib import Path

from rooflight.core.documents import stamp
from rooflight.core.errors import RooflightError, located
from rooflight.core.files import StrPath, read_bytes, refuse_overwrite, write_file
from rooflight.core.folders import Kind, entries
from rooflight.core.schemas.gemm import MergedFile, MergeDocument, Written
from rooflight.gemm.library import config, logic, logic_merge, runtime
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
from rooflight.gemm.library.runtime_merge import merge_runtime
from rooflight.gemm.library.summary import policy_counts
from rooflight.gemm.selectors import Keys, policy_in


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
    base, new = read_document(base_path), read_document(new_path)
    if base.kind != new.kind or base.kind == "solution":
        raise RooflightError(
            f"cannot merge a {KIND_NAMES[new.kind]} into a {KIND_NAMES[base.kind]}",
            path=new_path,
            hint="Give two logic files, two run-time libraries or two benchmark configs.",
        )
    notes = Notes()
    merger = {"logic": _logic, "runtime": _runtime, "config": _configs}[base.kind]
    data, tally, counts = merger(base, new, rules, notes)
    content, left_out = encode(data, target, base)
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


def _logic(
    base: Document, new: Document, rules: MergeRules, notes: Notes
) -> tuple[Keys, Tally, Written]:
    files: list[logic.Logic] = []
    for document in (base, new):
        with located(path=document.path):
            file = logic.parse_logic(document.data)
            if files:
                logic_merge.check_compatible(files[0], file, base.path.absolute().parent.name)
            prefix = (files[0] if files else file).prefix
            files.append(logic_merge.prepared(file, logic.resolved(file, notes), prefix, notes))
    merged, tally = logic_merge.merge_logic(
        files[0], files[1], notes, force=rules.force, no_efficiency=rules.no_efficiency
    )
    counts: Written = {
        "size_rows": len(merged.rows or ()),
        "solutions": len(merged.solutions),
        "policies": policy_counts(map(policy_in, merged.solutions)),
    }
    return logic.logic_data(merged), tally, counts


def _runtime(
    base: Document, new: Document, rules: MergeRules, notes: Notes
) -> tuple[Keys, Tally, Written]:
    with located(path=base.path):
        known = runtime.normalize_runtime(base.data, notes)
    with located(path=new.path):
        offered = runtime.normalize_runtime(new.data, notes)
        data, tally = merge_runtime(
            known, offered, notes, force=rules.force, no_efficiency=rules.no_efficiency
        )
    policies = policy_counts(map(runtime.runtime_policy, data["solutions"]))
    return data, tally, {"solutions": len(data["solutions"]), "policies": policies}


def _configs(
    base: Document, new: Document, rules: MergeRules, notes: Notes
) -> tuple[Keys, Tally, Written]:
    for document in (base, new):
        with located(path=document.path):
            config.rewrite_config(document.data, {}, notes)
    data, tally = config.merge_configs(base.data, new.data, notes, force=rules.force)
    return data, tally, {"size_groups": sum(1 for _ in config.size_groups(data))}
