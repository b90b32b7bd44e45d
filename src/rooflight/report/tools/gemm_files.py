"""The results of `gemm show`, `normalize`, `set` and `merge` as terminal text."""

from pathlib import Path

from rooflight.core.schemas.gemm import (
    Contents,
    Entry,
    FolderDocument,
    MergeDocument,
    RewriteDocument,
    ShowDocument,
    Written,
)
from rooflight.core.terminal import table
from rooflight.core.text import counted, shorten
from rooflight.gemm.library.documents import KIND_NAMES
from rooflight.report.tools.gemm_lines import bullets, wrapped

_FIRST_ENTRIES = 12
_RETIRED = "Retired: StreamK 1 and 2, which the current TensileLite refuses."
_WAY_FORWARD = {
    "config": " `gemm set --set StreamK=3` moves every size group to two-tile Stream-K.",
    "logic": " Move them with `gemm set --set StreamK=3 --where StreamK=1,2`, then tune again.",
}


def _policies(holder: Contents | Entry | FolderDocument | Written) -> str:
    counts = dict(holder["policies"])
    if retired := holder.get("retired"):
        counts["retired"] = retired
    return ", ".join(f"{count:,} {policy}" for policy, count in counts.items()) or "none"


def _is_classic(summary: ShowDocument) -> bool:
    return summary["generator"] == "Tensile"


def summary_text(summary: ShowDocument, *, every: bool) -> str:
    rows: list[list[object]]
    facts: list[str | None] = [
        KIND_NAMES[summary["kind"]]
        + (" of classic Tensile (rocBLAS), not of TensileLite" if _is_classic(summary) else ""),
        "MessagePack" if summary["encoding"] == "msgpack" else "",
    ]
    if summary["kind"] == "logic":
        units = summary["compute_units"]
        facts += [f"{summary['form']} form", summary["library_type"], summary["architecture"]]
        facts += [f"{units} compute units" if units else "", counted(summary["size_rows"], "size")]
        facts.append(summary["problem"])
    if summary["kind"] == "config":
        facts += [counted(summary["problems"], "problem")]
        facts += [counted(summary["size_groups"], "size group")]
        noun, rows, alignment = "candidate", [["Where", "Candidates"]], "< <"
        rows += [[entry["place"], _policies(entry)] for entry in summary["entries"]]
    else:
        noun, alignment = "solution", "> < < >"
        rows = [["#", "Tile", "Policy", "Sizes" if "size_rows" in summary else ""]]
        rows += [
            [
                entry["position"],
                shorten(entry["tile"] or "-", 24),
                entry["policy"],
                entry.get("size_rows", ""),
            ]
            for entry in summary["entries"]
        ]
    lines = [shorten(summary["file"], 1000), *wrapped(", ".join(filter(None, facts)), "  "), ""]
    lines += wrapped(f"{counted(summary['solutions'], noun)}: {_policies(summary)}")
    if summary["retired"]:
        lines += wrapped(_RETIRED + _WAY_FORWARD.get(summary["kind"], ""))
    if summary.get("unsupported"):
        lines.append(f"{summary['unsupported']:,} more have no kernel, and a sweep skips them")
    if summary.get("handwritten"):
        lines.append(f"{summary['handwritten']:,} of them handwritten")
    shown = rows if every else rows[: _FIRST_ENTRIES + 1]
    if len(rows) > 1:
        lines += ["", *table(shown, alignment)]
    if len(shown) < len(rows):
        lines.append(f"... and {len(rows) - len(shown):,} more; --all lists them")
    return "\n".join(lines)


def folder_text(summary: FolderDocument, *, every: bool) -> str:
    files, skipped = summary["files"], summary["skipped"]
    lines = [shorten(summary["folder"], 1000)]
    lines += wrapped(
        f"{counted(len(files), 'file')}, {counted(summary['size_rows'], 'size')}, "
        f"{counted(summary['solutions'], 'solution')}: {_policies(summary)}",
        "  ",
    )
    rows: list[list[object]] = [["Kind", "Target", "Solutions", "Sizes", "File"]]
    for file in files[: None if every else _FIRST_ENTRIES]:
        rows.append(
            [
                shorten(file.get("library_type") or KIND_NAMES[file["kind"]], 16),
                shorten(file.get("architecture") or "-", 12),
                "-" if file["kind"] == "config" else file["solutions"],
                file.get("size_rows", "-"),
                Path(file["file"]).relative_to(summary["folder"]).as_posix(),
            ]
        )
    lines += ["", *table(rows, "< < > > <")]
    if left_out := len(files) - len(rows) + 1:
        lines.append(f"... and {left_out:,} more; --all lists them")
    if classic := sum(map(_is_classic, files)):
        lines.append(f"{classic:,} of them from classic Tensile (rocBLAS), not TensileLite")
    if skipped:
        lines += ["", f"{counted(len(skipped), 'file')} could not be read:"]
        listed = skipped[: None if every else _FIRST_ENTRIES]
        lines += bullets(f"{file['file']}: {file['reason']}" for file in listed)
    return "\n".join(lines)


def _contents(result: Written) -> str:
    if "size_groups" in result:
        return counted(result["size_groups"], "size group")
    sizes = f"{counted(result['size_rows'], 'size')}, " if "size_rows" in result else ""
    return f"{sizes}{counted(result['solutions'], 'solution')} ({_policies(result)})"


def rewrite_text(result: RewriteDocument) -> str:
    matched = [f"set in {counted(result['matched'], 'solution')}"] if "matched" in result else []
    headline = wrapped(f"Wrote {result['output']}: {_contents(result)}")
    return "\n".join(headline + bullets(matched + result["notes"]))


def merge_text(result: MergeDocument) -> str:
    lines = []
    for file in result["files"]:
        if file["kind"] == "config":
            changes = [f"{counted(file['sizes_added'], 'size group')} added"]
        else:
            changes = [
                f"sizes: {file['sizes_added']:,} added, {file['sizes_replaced']:,} given another "
                f"solution, {file['sizes_declined']:,} offered but no faster",
                f"solutions: {file['solutions_added']:,} added, "
                f"{file['solutions_removed']:,} removed",
            ]
        dropped = [f"dropped {solution}" for solution in file["dropped"]]
        lines += wrapped(f"Wrote {file['output']}: {_contents(file)}")
        lines += bullets(changes + file["notes"] + dropped)
    for names, heading in (
        (result["copied"], "Copied as they are, having no base file:"),
        (result["base_only"], "Not written, having no incremental file:"),
        (result["ignored"], "Ignored in the incremental folder:"),
    ):
        if names:
            lines += [heading, *bullets(names)]
    return "\n".join(lines) or "Nothing to merge: the folders hold no library files."
