"""Which of rocprofv3's CSV files a file is, and which files belong to one run."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from rooflight.core import spreadsheets
from rooflight.core.errors import RooflightError
from rooflight.core.files import decode_text
from rooflight.core.folders import files_and_folders
from rooflight.core.paths import is_url
from rooflight.readers.source import Source

_HEADER_WITHIN_BYTES = 16 << 10
_TABLE = re.compile(r"\.(csv|tsv|txt)(\.(gz|zstd?|bz2|xz|lzma))?$", re.IGNORECASE)
_DOMAIN = re.compile(
    r"(?:^|(?<=[_.-]))(?:(?:kernel|memory_\w+|scratch_memory|[a-z]+_api|regions?|domain)"
    r"_(?:trace|stats)|agent_info|counter_collection|results)(?!.*_(?:trace|stats))",
    re.IGNORECASE,
)


class Table(Enum):
    KERNELS = auto()
    COPIES = auto()
    REGIONS = auto()
    AGENTS = auto()
    # Known, but not read.
    COUNTERS = auto()
    STATISTICS = auto()
    LEGACY = auto()
    NSIGHT = auto()
    INCOMPLETE_KERNELS = auto()


# The first table whose columns are all there.
_COLUMNS = (
    (Table.COUNTERS, {"kernelname", "countername"}),
    (Table.KERNELS, {"kernelname", "starttimestamp", "endtimestamp"}),
    (Table.COPIES, {"direction", "starttimestamp", "endtimestamp"}),
    (Table.REGIONS, {"domain", "function", "starttimestamp", "endtimestamp"}),
    (Table.AGENTS, {"nodeid", "agenttype"}),
    (Table.STATISTICS, {"name", "calls", "totaldurationns"}),
    (Table.LEGACY, {"kernelname", "beginns", "endns"}),
    (Table.NSIGHT, {"name", "corrid", "durationns"}),
    (Table.INCOMPLETE_KERNELS, {"kernelname", "dispatchid"}),
    (Table.INCOMPLETE_KERNELS, {"kernelid", "dispatchid"}),
)
READ_WITH_KERNELS = (Table.COPIES, Table.REGIONS, Table.AGENTS)


@dataclass(frozen=True)
class Header(spreadsheets.Header):
    table: Table
    # Whether spaces follow the separators.
    padded: bool


def _table_with(keys: list[str]) -> Table | None:
    return next((table for table, needed in _COLUMNS if needed.issubset(keys)), None)


def find_header(head: bytes) -> Header | None:
    head = head[:_HEADER_WITHIN_BYTES]
    if b"\0" in head[:256] or head.lstrip().startswith((b"{", b"[")):
        return None
    text = decode_text(head)
    found = spreadsheets.find_header(text, _table_with)
    if found is None or (table := _table_with(found.keys)) is None:
        return None
    padded = f"{found.separator} " in re.split(r"\r\n|\r|\n", text)[found.line - 1]
    return Header(found.titles, found.separator, found.line, table, padded)


def _split(path: str) -> tuple[str, str]:
    first, chain, rest = path.partition("::") if is_url(path) else (Path(path).as_posix(), "", "")
    folder, _, name = first.rpartition("/")
    if folder.endswith(":/"):  # the top of an archive
        folder += "/"
    return (folder or ("/" if path.startswith("/") else ".")) + chain + rest, name


def run_prefix(path: str) -> str | None:
    """`1234_` of `1234_kernel_trace.csv`; None for a file that was renamed."""
    name = _split(path)[1]
    found = _DOMAIN.search(name)
    return name[: found.start()] if found else None


def is_companion(path: str) -> bool:
    """Whether its name makes it one of a run's CSV files other than the kernel trace."""
    name = _split(path)[1]
    return bool(_TABLE.search(name) and _DOMAIN.search(name)) and not _names_kernels(name)


def _is_table(path: str) -> bool:
    return bool(_TABLE.search(_split(path)[1]))


def _names_kernels(name: str) -> bool:
    return "kernel_trace" in name.lower() and bool(_TABLE.search(name))


def _files_of(folder: str) -> list[str]:
    """rocprofv3 puts its files in a folder named after the host, inside the one it was given."""
    files, folders = files_and_folders(folder)
    if len(folders) == 1 and not any(map(_names_kernels, (_split(one)[1] for one in files))):
        return files + files_and_folders(folders[0])[0]
    return files


def _head(path: str) -> bytes:
    try:
        return Source(path).head
    except RooflightError:
        if _DOMAIN.search(_split(path)[1]):
            raise  # a damaged file of the run must not just vanish from it
        return b""


def _tables(files: list[str]) -> dict[str, Header]:
    headers = {path: find_header(_head(path)) for path in files if _is_table(path)}
    return {path: header for path, header in headers.items() if header}


def _kernel_traces(files: list[str]) -> int:
    return sum(_names_kernels(_split(path)[1]) for path in files)


def run_in_folder(folder: str) -> dict[str, Header] | None:
    """The CSV files of the one run that a folder holds; None if it holds none, or several."""
    files = _files_of(folder)
    if _kernel_traces(files) > 1:
        return None
    tables = _tables(files)
    kernels = [path for path, header in tables.items() if header.table == Table.KERNELS]
    if len(kernels) != 1:
        return None
    prefix = run_prefix(kernels[0])
    return {kernels[0]: tables[kernels[0]]} | {
        path: header
        for path, header in tables.items()
        if header.table in READ_WITH_KERNELS
        and (None in (prefix, run_prefix(path)) or run_prefix(path) == prefix)
    }


def strangers(folder: str, run: dict[str, Header]) -> list[str]:
    """The files that lie with a run, are no tables, and are not named as its own."""
    prefix = run_prefix(next(iter(run)))
    return [
        path
        for path in _files_of(folder)
        if not _is_table(path) and (prefix is None or run_prefix(path) != prefix)
    ]


def companions(kernel_trace: str) -> tuple[dict[str, Header], bool]:
    """The other files of a kernel trace's run, and whether other runs share their folder."""
    prefix = run_prefix(kernel_trace)
    try:
        files = [] if prefix is None else files_and_folders(_split(kernel_trace)[0])[0]
    except RooflightError:  # a file may be readable where its folder is not
        return {}, False
    own = _tables([path for path in files if is_companion(path) and run_prefix(path) == prefix])
    read = {path: header for path, header in own.items() if header.table in READ_WITH_KERNELS}
    return read, _kernel_traces(files) > 1
