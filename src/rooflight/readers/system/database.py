"""Reading a profiler's SQLite file without ever writing to it or beside it."""

import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import polars as pl

from rooflight.core.errors import RooflightError
from rooflight.core.files import unreadable
from rooflight.core.paths import is_url
from rooflight.core.scratch import scratch_folder
from rooflight.core.text import shorten
from rooflight.readers.source import Source
from rooflight.readers.system.columns import stacked

MAGIC = b"SQLite format 3\0"
MAX_BYTES = 64 << 30
MAX_ROWS = 200_000_000
# A view can loop for ever. Real queries take a few of SQLite's steps for each byte of the file.
_STEPS_PER_BYTE = 100
_STEPS_PER_CHECK = 1_000_000
_BATCH_ROWS = 30_000
# SQLite lets any cell hold any type. Numbers sort before all text, and `+` forbids conversion.
_AS_NUMBER = "CASE WHEN +{0} < '' THEN CAST({0} AS INTEGER) END"
_AGAIN = "Copy or export it again, once the profiler has finished."


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _decoded(text: object) -> str:
    return text.decode(errors="replace") if isinstance(text, bytes) else str(text)


def _column(cells: tuple[int | bytes | None, ...], dtype: pl.DataType) -> pl.Series:
    if dtype != pl.String:
        return pl.Series(cells, dtype=dtype)
    try:
        return pl.Series(cells, dtype=pl.Binary).cast(dtype)
    except pl.exceptions.PolarsError:
        return pl.Series([cell if cell is None else _decoded(cell) for cell in cells], dtype=dtype)


class Database:
    def __init__(self, connection: sqlite3.Connection, size: int) -> None:
        self._connection = connection
        self._checks_allowed = self._checks_left = 5 + size * _STEPS_PER_BYTE // _STEPS_PER_CHECK
        connection.set_progress_handler(self._out_of_steps, _STEPS_PER_CHECK)
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type IN ('table','view')")
        self.tables = {_decoded(name) for (name,) in listed}

    def _out_of_steps(self) -> bool:
        self._checks_left -= 1
        return self._checks_left < 0

    def columns(self, table: str) -> set[str]:
        if table not in self.tables:
            return set()
        described = self._connection.execute(f"PRAGMA table_info({_quoted(table)})")
        return {_decoded(row[1]) for row in described}

    def select(
        self,
        table: str,
        numbers: Mapping[str, str],
        texts: Mapping[str, str] | None = None,
        *,
        needs: tuple[str, ...] = (),
        where: str = "1",
        condense: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows,
    ) -> pl.DataFrame:
        """Columns of `table` under our names. A missing table has no rows, a missing column nulls.

        `needs` names the columns without which a table that is there cannot be read.
        `condense` is applied to each batch of rows, so that what it drops never piles up.
        """
        present = self.columns(table)
        if present and (lacking := [name for name in needs if name not in present]):
            raise RooflightError(
                f"it has no column {lacking[0]}",
                place=f"table {table}",
                hint="Export the whole recording again with the profiler's own tools.",
            )
        texts = texts or {}
        schema = dict.fromkeys(numbers, pl.Int64()) | dict.fromkeys(texts, pl.String())
        casts = [(name, _AS_NUMBER) for name in numbers.values()]
        casts += [(name, "CAST({0} AS TEXT)") for name in texts.values()]
        terms = [cast.format(_quoted(name)) if name in present else "NULL" for name, cast in casts]
        batches, count = [condense(pl.DataFrame(schema=schema))], 0
        if not present:
            return batches[0]
        self._checks_left = self._checks_allowed
        query = f"SELECT {', '.join(terms)} FROM {_quoted(table)} WHERE {where}"
        cursor = self._connection.execute(query)
        while rows := cursor.fetchmany(_BATCH_ROWS):
            if (count := count + len(rows)) > MAX_ROWS:
                raise RooflightError(
                    f"it has more than the limit of {MAX_ROWS:,} rows",
                    place=f"table {table}",
                    hint="Record a shorter run.",
                )
            columns = map(_column, zip(*rows, strict=True), schema.values())
            batches.append(condense(pl.DataFrame(dict(zip(schema, columns, strict=True)))))
        return stacked(batches[0].schema, batches)


@contextmanager
def open_database(source: Source) -> Iterator[Database]:
    try:
        with ExitStack() as cleanup:
            path, options = Path(source.location), "mode=ro&immutable=1"
            if not _readable_in_place(source):
                folder = cleanup.enter_context(scratch_folder())
                path, options = _private_copy(source, folder), "mode=rw"
            uri = f"{path.resolve().as_uri()}?{options}"
            connection = cleanup.enter_context(closing(sqlite3.connect(uri, uri=True)))
            connection.text_factory = bytes
            connection.execute("PRAGMA query_only = ON")
            yield Database(connection, sum(part.stat().st_size for part in _parts(path)))
    except sqlite3.Error as error:
        cause = f"this database is damaged or cut off ({shorten(str(error), 100)})"
        if str(error) == "interrupted":
            cause = "a view in this database takes more work than its size can explain"
        raise RooflightError(cause, path=source.path, hint=_AGAIN) from error
    except OSError as error:
        raise unreadable(source.path, error) from error


def _parts(path: Path) -> list[Path]:
    """The file, and the logs in which a writer that was stopped left its last changes."""
    logs = [path.with_name(path.name + suffix) for suffix in ("-wal", "-journal")]
    return [path, *(log for log in logs if log.is_file() and log.stat().st_size)]


def _readable_in_place(source: Source) -> bool:
    if is_url(source.location):
        return False
    with Path(source.location).open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC and len(_parts(Path(source.location))) == 1


def _private_copy(source: Source, folder: Path) -> Path:
    path = folder / "copy"
    with path.open("wb") as file:
        for chunk in source.chunks():
            file.write(chunk)
            if file.tell() > MAX_BYTES:
                raise RooflightError(
                    f"its content is larger than the limit of {MAX_BYTES >> 30} GiB",
                    hint="Record a shorter run.",
                )
    if source.cut_off:
        raise RooflightError("this compressed database is cut off", hint=_AGAIN)
    for log in [] if is_url(source.location) else _parts(Path(source.location))[1:]:
        shutil.copyfile(log, folder / f"copy-{log.name.rpartition('-')[2]}")
    return path
