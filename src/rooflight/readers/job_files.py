"""Which traces the folders, archives, globs and paths of a job or a capture stand for."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rooflight.core.archives import named_like_archive
from rooflight.core.compression import uncompressed_name
from rooflight.core.copies import resolve, unpack
from rooflight.core.errors import RooflightError
from rooflight.core.folders import Kind, files_and_folders, is_folder, matches, walk
from rooflight.core.paths import file_name, is_url, path_parts
from rooflight.readers.formats import Content, content_of, detect_format, named_like_trace
from rooflight.readers.source import Source

MAX_FILES = 65_536
_MAX_DEPTH = 3
# Of files whose names differ only in their numbers, this many are opened to find one trace.
_OPENED = 8
_CAPTURE = re.compile("capture", re.IGNORECASE)


@dataclass(frozen=True)
class JobFiles:
    traces: list[str]
    # Files that lie beside the traces, but are none.
    ignored: list[str]
    arguments: Sequence[str]


def _is_pattern(argument: str) -> bool:
    # In a web address, "?" starts the query.
    magic = r"\*" if argument.startswith(("http://", "https://")) else r"[*?\[]"
    return bool(re.search(magic, argument)) and not os.path.lexists(resolve(argument))


def names_one_trace(argument: str) -> bool:
    """Whether it is a file, there or not, an archive of one trace, or the folder of one CSV run."""
    if _is_pattern(argument):
        return False
    source = Source(argument)
    if source.is_folder:
        known = detect_format(source)
        return known is not None and len(known.traces_in(argument)) == 1
    return content_of(source) != Content.ARCHIVE or sum(_in_archive(argument).values()) < 2


def only_file(path: str, wanted: Content = Content.TRACE) -> str:
    """The file itself; or, of an archive, the one file in it that is wanted."""
    if not Source(path).is_archive:
        return path
    found = _in_archive(path)
    chosen = [
        file
        for file in sorted(found, key=_natural)
        if (found[file] if wanted == Content.TRACE else content_of(Source(file)) == wanted)
    ]
    # A lone file is passed on whatever it is, so that its reader says what is wrong with it.
    if len(chosen or found) == 1:
        return next(iter(chosen or found))
    if chosen:
        raise RooflightError(
            f"this archive holds {len(chosen):,} traces",
            path=path,
            hint=f"Name one, such as {chosen[0]}, or give them all to `report` or analyze_job().",
        )
    raise RooflightError(
        "this archive holds no trace" if wanted == Content.TRACE else "no file in it fits here",
        path=path,
        hint=f"Name a file in it as {path}/FILE, or give the file that the profiler wrote.",
    )


def find_files(arguments: Sequence[str]) -> JobFiles:
    named = [argument for argument in arguments if not _is_pattern(argument)]
    found: dict[str, bool] = {}
    for matched in [*map(_matches, filter(_is_pattern, arguments))]:
        found |= _sorted_out(matched, named=False)
    found |= _sorted_out(named, named=True)
    distinct = {
        _identity(path): path for path in sorted(found, key=lambda path: (-len(path), path))
    }
    paths = sorted(distinct.values(), key=_natural)
    traces = [path for path in paths if found[path]]
    if not traces:
        raise RooflightError(
            "no trace here" if len(arguments) == 1 else "none of these is a trace",
            path=arguments[0] if len(arguments) == 1 else None,
            hint="Give the folder that the profiler wrote to, with a trace for each rank.",
        )
    return JobFiles(traces, [path for path in paths if not found[path]], arguments)


def holds_files(path: str) -> bool:
    source = Source(path)
    return source.is_folder or source.is_archive


def traces_under(folder: str) -> list[str]:
    """Every trace at any depth, with the damaged files that are named like one."""
    if Source(folder).is_archive:
        unpack(folder)
    inside = f"{folder.rstrip('/')}/"
    root = Path(resolve(inside))
    entries = (visit.entry for visit in walk(root))
    files = [entry.path for entry in entries if entry.kind == Kind.FILE and not entry.hidden]
    _check_count(files)
    distinct: dict[str, str] = {}
    for path in files:
        distinct.setdefault(_identity(path), inside + str(Path(path).relative_to(root)))
    return [path for path in distinct.values() if _holds_traces([path], named=False)]


def _identity(path: str) -> str:
    return path if is_url(path) else os.path.realpath(path)


def _natural(path: str) -> list[str]:
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def _sorted_out(paths: list[str], *, named: bool) -> dict[str, bool]:
    """Whether each file is a rank's trace, with folders replaced by what they hold."""
    _check_count(paths)
    folders = {path for path in paths if is_folder(path)}
    files = [path for path in paths if path not in folders]
    found = _classify(files, named=named)
    # A glob that matches traces may also match the archive that they were unpacked from.
    if named or not any(found.values()):
        found = _with_archives(found, any_name=named and not any(found.values()))
    beside_traces = any(found.values())
    for folder in folders:
        is_capture = beside_traces and _CAPTURE.search(file_name(folder))
        found |= {folder: False} if is_capture else _in_folder(folder, _MAX_DEPTH)
    return found


def _in_folder(folder: str, depth: int) -> dict[str, bool]:
    """Its own traces; if it has none, those of its subfolders, as in a folder for each host."""
    if known := detect_format(Source(folder)):  # the files of one run
        return dict.fromkeys(known.traces_in(folder), True)
    files, folders = files_and_folders(folder)
    found = _classify(files, named=False)
    if not any(found.values()):
        found = _with_archives(found, any_name=False)
    if depth > 1 and not any(found.values()):
        for inner in [path for path in folders if not _CAPTURE.search(file_name(path))]:
            found |= _in_folder(inner, depth - 1)
            _check_count(found)
    return found


def _in_archive(archive: str) -> dict[str, bool]:
    unpack(archive)
    # Archives often keep the whole path to their files.
    folder = f"{archive}/"
    files, folders = files_and_folders(folder)
    while len(folders) == 1 and not files:
        files, folders = files_and_folders(folder := folders[0])
    return _in_folder(folder, _MAX_DEPTH)


def _with_archives(files: dict[str, bool], *, any_name: bool) -> dict[str, bool]:
    """With archives replaced by what they hold. Checkpoints are zip files too, so names count."""
    found: dict[str, bool] = {}
    for path, is_trace in files.items():
        if (any_name or named_like_archive(path)) and content_of(Source(path)) == Content.ARCHIVE:
            try:
                found |= _in_archive(path) or {path: False}
            except RooflightError:
                if len(files) == 1:
                    raise
                found[path] = True  # so that it is reported as a rank that cannot be read
            _check_count(found)
        else:
            found[path] = is_trace
    return found


def _classify(files: list[str], *, named: bool) -> dict[str, bool]:
    """A damaged file counts as a trace if its name says so, for it must be reported."""
    _check_count(files)
    families = defaultdict(list)
    for path in files:
        families[re.sub(r"\d+", "0", uncompressed_name(file_name(path)))].append(path)
    found: dict[str, bool] = {}
    for family in families.values():
        found |= dict.fromkeys(family, _holds_traces(family, named=named))
    # By the file's name, then by its folder's; unless no other trace would be left.
    for levels in (1, 2):
        captures = [path for path in files if _CAPTURE.search("/".join(path_parts(path)[-levels:]))]
        if sum(found.values()) > sum(found[path] for path in captures):
            found |= dict.fromkeys(captures, False)
    return found


def _holds_traces(family: list[str], *, named: bool) -> bool:
    first, contents = family[0], set()
    for path in family[:_OPENED]:
        if (content := content_of(Source(path))) == Content.TRACE:
            return True
        contents.add(content)
    if named and not is_url(where := resolve(first)) and not os.path.lexists(where):
        return True
    if Content.COMPANION in contents or not named_like_trace(first):
        return False
    return contents != {Content.OTHER}


def _check_count(files: Iterable[str]) -> None:
    if sum(1 for _ in files) > MAX_FILES:
        raise RooflightError(
            f"more than the limit of {MAX_FILES:,} files", hint="Give a narrower folder or glob."
        )


def _matches(pattern: str) -> list[str]:
    if not (found := matches(pattern)):
        raise RooflightError("no file matches", path=pattern, hint="Check the path or the pattern.")
    return found
