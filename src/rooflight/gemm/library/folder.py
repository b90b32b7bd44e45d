"""The TensileLite files under a folder. One that cannot be read does not stop the others."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rooflight.core.documents import stamp
from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath, unreadable
from rooflight.core.folders import Entry, Kind, walk
from rooflight.core.schemas.gemm import FolderDocument, SkippedFile
from rooflight.gemm.library.documents import ENDINGS
from rooflight.gemm.library.summary import policy_counts, summarize_file
from rooflight.gemm.policy import Policy

_Result = TypeVar("_Result")


def read_folder(
    folder: StrPath, read: Callable[[str], _Result]
) -> tuple[list[_Result], list[SkippedFile]]:
    """What `read` gives for each file at any depth, and the files that it refused."""
    results: list[_Result] = []
    skipped: list[SkippedFile] = []
    for entry, _, error in walk(Path(folder)):
        if error:
            skipped.append({"file": entry.path, "reason": unreadable(entry.path, error).cause})
        elif _is_wanted(entry, folder):
            try:
                results.append(read(entry.path))
            except RooflightError as refusal:
                reason = ": ".join(filter(None, (refusal.place, refusal.cause)))
                skipped.append({"file": entry.path, "reason": reason})
    if not results:
        first = f" ({skipped[0]['file']}: {skipped[0]['reason']})" if skipped else ""
        raise RooflightError(
            f"it holds no TensileLite file that can be read{first}",
            path=folder,
            hint="Give a folder with logic files (.yaml) or run-time libraries (.dat).",
        )
    return results, skipped


def _is_wanted(entry: Entry, folder: StrPath) -> bool:
    parts = Path(entry.path).relative_to(folder).parts
    return (
        entry.kind in (Kind.FILE, Kind.BROKEN_LINK)
        and entry.name.lower().endswith(ENDINGS)
        and not any(entry._replace(name=part).hidden for part in parts)
    )


def summarize_folder(folder: StrPath) -> FolderDocument:
    files, skipped = read_folder(folder, summarize_file)
    stored = [file for file in files if file["kind"] != "config"]
    policies = Counter[Policy]()
    for file in stored:
        policies.update({Policy(name): count for name, count in file["policies"].items()})
    return {
        **stamp(),
        "folder": str(folder),
        "solutions": sum(file["solutions"] for file in stored),
        "size_rows": sum(file.get("size_rows", 0) for file in stored),
        "policies": policy_counts(policies),
        "retired": sum(file["retired"] for file in stored),
        "files": files,
        "skipped": skipped,
    }
