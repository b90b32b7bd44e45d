"""`gemm show`, `normalize`, `set` and `merge`."""

from pathlib import Path

from rooflight._api.tools.outcome import Outcome
from rooflight.core.schemas.gemm import FolderDocument, MergeDocument, RewriteDocument, ShowDocument
from rooflight.gemm.library.folder import summarize_folder
from rooflight.gemm.library.merge import MergeRules, merge_paths
from rooflight.gemm.library.normalize import normalize_file
from rooflight.gemm.library.rewrite import rewrite_file
from rooflight.gemm.library.summary import summarize_file
from rooflight.report.tools.gemm_files import folder_text, merge_text, rewrite_text, summary_text


def show_library(path: str, *, every: bool) -> Outcome[ShowDocument | FolderDocument]:
    if Path(path).is_dir():
        folder = summarize_folder(path)
        read = [file["file"] for file in folder["files"]]
        return Outcome(folder_text(folder, every=every), folder, read)
    summary = summarize_file(path)
    return Outcome(summary_text(summary, every=every), summary, [path])


def rewrite_library(
    path: str, output: str, settings: list[str], where: list[str], *, validate: bool
) -> Outcome[RewriteDocument]:
    result = rewrite_file(path, output, settings=settings, where=where, validate=validate)
    return Outcome(rewrite_text(result), result)


def normalize_library(path: str, output: str, *, legacy: bool) -> Outcome[RewriteDocument]:
    result = normalize_file(path, output, "legacy" if legacy else "current")
    return Outcome(rewrite_text(result), result)


def merge_libraries(
    base: str, incremental: str, output: str, *, force: bool, no_efficiency: bool
) -> Outcome[MergeDocument]:
    result = merge_paths(base, incremental, output, MergeRules(force, no_efficiency))
    read = [path for file in result["files"] for path in (file["base"], file["incremental"])]
    return Outcome(merge_text(result), result, read)
