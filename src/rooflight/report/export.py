"""Tables as CSV, Parquet or one workbook. Text from a trace never becomes a formula."""

import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath, atomic_output, check_outputs, write_file
from rooflight.core.spreadsheets import write_csv

FORMATS = ("csv", "parquet")


def export_files(names: Sequence[str], target: StrPath, file_format: str) -> list[Path]:
    """A folder gets a file a table, FILE.xlsx a sheet a table, FILE.csv or .parquet the first."""
    if file_format not in FORMATS:
        raise RooflightError(f"cannot export as '{file_format}'", hint="Choose csv or parquet.")
    path = Path(target)
    if not path.is_dir() and path.suffix.lower().lstrip(".") in ("xlsx", *FORMATS):
        return [path]
    if path.is_file():
        raise RooflightError(
            "this is a file, but not .xlsx, .csv or .parquet",
            path=path,
            hint="Give a folder or such a name.",
        )
    return [path / f"{name}.{file_format}" for name in names]


def export_tables(
    tables: Mapping[str, pl.DataFrame],
    target: StrPath,
    file_format: str,
    inputs: Sequence[StrPath],
    progress: Callable[[float], None] | None = None,
) -> list[Path]:
    files = export_files(list(tables), target, file_format)
    check_outputs(files, inputs)
    if files[0].suffix.lower() == ".xlsx":
        from rooflight.core.workbook import workbook_of

        write_file(files[0], workbook_of(tables, progress))
        return files
    with ExitStack() as all_or_none:
        for file, table in zip(files, tables.values(), strict=False):
            # In memory first: Polars reports a full disk as an error of its own.
            content = io.BytesIO()
            if file.suffix.lower() == ".csv":
                write_csv(table, content)
            else:
                table.write_parquet(content)
            all_or_none.enter_context(atomic_output(file)).write_bytes(content.getbuffer())
    return files
