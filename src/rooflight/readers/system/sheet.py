"""A CSV file as the profiler wrote it, or as a spreadsheet saved it again."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import polars as pl

from rooflight.core.errors import RooflightError, located
from rooflight.core.files import decode_text
from rooflight.core.notices import Notice
from rooflight.core.spreadsheets import SCIENTIFIC, plain_number, read_rows
from rooflight.core.text import counted, shorten
from rooflight.readers.source import Source
from rooflight.readers.system.columns import by_column, mapped, shared
from rooflight.readers.system.csv_runs import Header

MAX_BYTES = 16 << 30
# A spreadsheet keeps this many digits of a number, and this many rows of a file.
_KEPT_DIGITS, _KEPT_ROWS = 15, 1_048_576
# Times rounded to this or more no longer tell kernels, or the gaps between them, apart.
_TOO_COARSE_NS = 1_000
# So many zeros at the ends of the times of one file are no accident.
_TELLING_ZEROS = 6
_LABELS = ("kind", "kernelname", "direction", "domain", "function")
_TEXTS = (*_LABELS, "guid", "agenttype", "productname", "name")
_PIECE_BYTES = 4 << 20
_LINE_START = re.compile(rb"[\r\n](?=[^\r\n])")
_ORIGINAL = (
    "Use the file that rocprofv3 wrote. To edit one in a spreadsheet, import its columns as text."
)


@dataclass
class Sheet:
    path: str
    # Cells under `column_key` names, and `#`: the row's number in the file. A column of plain
    # whole numbers is Int64, and any other is text.
    cells: pl.DataFrame
    header: Header
    warnings: list[Notice]

    def text(self, *columns: str) -> pl.Series:
        return self._column(columns).cast(pl.String)

    def trimmed(self, *columns: str) -> pl.Series:
        """Text without the spaces around it."""
        return mapped(self.text(*columns), lambda cell: cell and cell.strip(), pl.String())

    def _column(self, columns: tuple[str, ...]) -> pl.Series:
        """The first of these columns that the file has; nulls if it has none."""
        found = next((name for name in columns if name in self.cells.columns), None)
        absent = pl.repeat(None, self.cells.height, dtype=pl.Int64, eager=True)
        return self.cells[found] if found else absent

    def numbers(self, *columns: str, label: str = "") -> pl.Series:
        """A column of whole numbers, after `label` (a pattern) where they have one."""
        text = self._column(columns)
        if text.dtype == pl.Int64:
            return text
        if label:
            text = text.str.replace(rf"(?i)^\s*(?:{label})\s*", "")
        plain = text.cast(pl.Int64, strict=False)
        if plain.null_count() == text.null_count():
            return plain
        text = _unformatted(text)
        if len(odd := (~text.str.contains("^-?[0-9]+$")).arg_true()):
            raise self._fault(text.name, odd[0], "is not a whole number")
        return text.cast(pl.Int64, strict=False)

    def times(self) -> tuple[pl.Series, pl.Series]:
        """Starts and ends in nanoseconds. Says what a spreadsheet has rounded away."""
        columns = ("starttimestamp", "endtimestamp")
        start, end = map(self.numbers, columns)
        for name, times in zip(columns, (start, end), strict=True):
            cells, scientific = self.cells[name], pl.Series([False])
            if cells.dtype == pl.String:
                scientific = cells.str.strip_chars().str.contains(SCIENTIFIC)
            suspect = scientific if scientific.any() else times >= 10**_KEPT_DIGITS
            zeros = _common_zeros(times.filter(suspect))
            if not scientific.any():
                lost = len(str(times.max())) - _KEPT_DIGITS
                zeros = lost if zeros >= lost and 2 * lost * suspect.sum() >= _TELLING_ZEROS else 0
            if zeros > 0:
                self._rounded(name, int(suspect.arg_true()[0]), 10**zeros)
        return start, end

    def _rounded(self, column: str, row: int, step_ns: int) -> None:
        rounded = f"a spreadsheet has rounded the timestamps to multiples of {step_ns:,} ns"
        if step_ns >= _TOO_COARSE_NS:
            raise self._fault(column, row, f"has lost digits: {rounded}, so the durations are lost")
        warning = Notice(
            "rounded-times",
            f"{_file_name(self.path)}: {rounded}, so each duration may be off by as much",
            subject=self.header.table,
        )
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _fault(self, column: str, row: int, cause: str) -> RooflightError:
        title = self.header.titles[self.header.keys.index(column)]
        return RooflightError(
            f"'{shorten(str(self.cells[column][row]), 40)}' {cause}",
            path=self.path,
            place=f"row {self.cells['#'][row]}, column {shorten(title, 40)}",
            hint=_ORIGINAL,
        )


def _file_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]


def _common_zeros(values: pl.Series) -> int:
    if not values.count():
        return 0
    return next((zeros for zeros in range(18) if (values % 10 ** (zeros + 1) != 0).any()), 18)


def _unformatted(text: pl.Series) -> pl.Series:
    cells = text.drop_nulls().unique().to_list()
    # `256.000` could be thousands; it is decimals if the whole column ends so.
    endings = {
        found[1] if (found := re.search(r'([.,]0+)"?\s*$', cell)) else None
        for cell in cells
        if plain_number(cell)
    }
    uniform = len(endings) == 1 and None not in endings
    return text.replace({cell: plain_number(cell, has_decimals=uniform) or None for cell in cells})


def read_sheet(source: Source, header: Header) -> Sheet:
    keys = header.keys
    # Of columns with one name, the first counts.
    keys = [key if key and key not in keys[:at] else f"#{at}" for at, key in enumerate(keys)]
    try:
        parts = (_parse_quickly(piece, header, keys) for piece in _pieces(source, header))
        return _gathered(parts, source, header)
    except (pl.exceptions.PolarsError, UnicodeDecodeError):
        pass
    # Its encoding, or where its cells end, can only be told from the whole file.
    text = decode_text(bytes(source.read_all(max_bytes=MAX_BYTES)))
    content = _with_plain_line_ends(text.encode())
    try:
        cells = _parse_quickly(_below(header, content), header, keys)
    except pl.exceptions.PolarsError:
        with located(path=source.path, hint=_ORIGINAL):
            cells = _parse_leniently(content.decode(), header, keys)
    return _gathered([cells], source, header)


def _with_plain_line_ends(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def _below(header: Header, content: bytes) -> bytes:
    return b"".join(content.split(b"\n", header.line)[header.line :])


def _pieces(source: Source, header: Header) -> Iterator[bytes]:
    """The rows under the header, some thousands at a time."""
    pending, is_first = bytearray(), True
    for chunk in chain(source.chunks(max_bytes=MAX_BYTES), [b""]):
        pending += chunk
        end = len(pending)
        if chunk:
            # No piece starts with an empty line, which the parser would not count.
            found = end > _PIECE_BYTES and _LINE_START.search(pending, end - len(chunk) // 16 - 1)
            if not found:
                continue
            if pending.count(b'"', 0, end := found.end()) % 2:
                raise pl.exceptions.ComputeError("a quote is open at the end of a line")
        piece = _with_plain_line_ends(bytes(pending[:end]))
        del pending[:end]
        if not piece.isascii():
            piece.decode()  # to raise if it is no UTF-8
        yield _below(header, piece) if is_first else piece
        is_first = False


def _parse_quickly(rows: bytes, header: Header, keys: list[str]) -> pl.DataFrame:
    if header.padded:
        raise pl.exceptions.ComputeError("spaces before quotes")
    schema = dict.fromkeys(keys, pl.String)
    return pl.read_csv(rows, has_header=False, separator=header.separator, schema=schema)


def _parse_leniently(text: str, header: Header, keys: list[str]) -> pl.DataFrame:
    """For stray quotes, and names whose separators lost their quotes."""
    name = next((at for at, key in enumerate(keys) if key in ("kernelname", "function")), 0)
    rows: list[list[str | None]] = []
    for _, row in read_rows(text, header, padded=header.padded):
        while len(row) > len(keys) and not row[-1].strip():
            row.pop()
        if (surplus := len(row) - len(keys)) > 0:
            pieces = slice(name, name + surplus + 1)
            row[pieces] = [header.separator.join(row[pieces])]
        rows.append([*row, *[None] * (len(keys) - len(row))])
    return pl.DataFrame(rows, dict.fromkeys(keys, pl.String), orient="row")


def _gathered(parts: Iterable[pl.DataFrame], source: Source, header: Header) -> Sheet:
    """Drop empty rows, totals and repeated headers, and tell of a file that lost its end."""
    kept, lines, stray = [], header.line, 0
    for part in parts:
        cells = part.with_columns(pl.all().replace("", None)).with_row_index("#", lines + 1)
        lines += cells.height
        first = pl.col(cells.columns[1]).str.strip_chars()
        filled = pl.any_horizontal(pl.exclude("#").str.strip_chars() != "")
        if not cells.select((first != "").all(ignore_nulls=False)).item():
            cells = cells.filter(filled)
        rows = cells.filter(~first.eq_missing(header.titles[0] or "#"))
        # Every record has all of these that its table has; a row of totals lacks one at least.
        labels = [pl.col(key).is_not_null() for key in _LABELS if key in rows.columns]
        records = rows.filter(pl.lit(value=True), *labels)
        stray += rows.height - records.height
        kept.append(records.with_columns(map(_condensed, records.drop("#"))))
    cells = pl.concat(kept, how="vertical_relaxed")
    kept.clear()
    sheet = Sheet(source.path, by_column(cells, pl.DataFrame.rechunk), header, [])
    name = _file_name(sheet.path)
    if source.cut_off:
        sheet.warnings.append(
            Notice(
                "cut-off",
                f"{name} is cut off: whatever followed is missing from every figure",
                subject=sheet.header.table,
            )
        )
    if lines == _KEPT_ROWS:
        sheet.warnings.append(
            Notice(
                "spreadsheet-limit",
                f"{name} has exactly {counted(_KEPT_ROWS, 'row')}, the most that a spreadsheet "
                "keeps: later records are probably missing",
                subject=sheet.header.table,
            )
        )
    if stray:
        sheet.warnings.append(
            Notice(
                "stray-rows",
                f"{name}: left out {counted(stray, 'row')} without a name or kind",
                subject=sheet.header.table,
            )
        )
    return sheet


def _condensed(cells: pl.Series) -> pl.Series:
    if cells.name not in _TEXTS:
        numbers = cells.cast(pl.Int64, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
    return shared(cells)
