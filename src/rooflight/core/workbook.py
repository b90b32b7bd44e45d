"""Tables as an .xlsx workbook. Text is always a string cell, and never a formula or a link.

XlsxWriter makes the file, and escapes and stores each distinct text once. It spends 5 to 10
microseconds on a cell, though, so the cells below the header are formatted a column at a time.
"""

import io
import traceback
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.utility import xl_col_to_name
from xlsxwriter.worksheet import Worksheet

from rooflight.core.errors import RooflightError
from rooflight.core.scratch import scratch_folder

_SHEET_ROWS = 1_048_575
_CELL_UTF16_UNITS = 32_767
_BLOCK_ROWS = 20_000
# Formatting the rows takes about this share of the time, and compressing them the rest.
_FORMATTING_SHARE = 0.3
_SAMPLE_CHARACTERS = 1 << 18


class _Output(io.BytesIO):
    """The file, which reports progress while rows are formatted and then compressed into it."""

    def __init__(self, rows: int, progress: Callable[[float], None] | None) -> None:
        super().__init__()
        self._rows, self._progress = rows, progress
        self._formatted = self._expected_bytes = self._written_bytes = 0

    def note_formatted(self, rows: int, text: str) -> None:
        sample = text[:_SAMPLE_CHARACTERS]
        self._expected_bytes += len(zlib.compress(sample.encode())) * len(text) // len(sample)
        self._formatted += rows
        self._report()

    @property
    def has_all_rows(self) -> bool:
        """They are written from a private method, which a later release might not call."""
        return self._formatted == self._rows

    def write(self, data: Any, /) -> int:
        count = super().write(data)
        self._written_bytes += count
        self._report()
        return count

    def _report(self) -> None:
        if self._progress:
            formatted = self._formatted / max(self._rows, 1)
            packed = min(self._written_bytes / max(self._expected_bytes, 1), 1.0)
            self._progress(_FORMATTING_SHARE * formatted + (1 - _FORMATTING_SHARE) * packed)


class _Sheet(Worksheet):  # type: ignore[misc]
    def fill(self, rows: pl.DataFrame, output: _Output, header_format: object) -> None:
        self.freeze_panes(1, 0)
        self.autofilter(0, 0, rows.height, rows.width - 1)
        for column, (name, dtype) in enumerate(rows.schema.items()):
            self.set_column(column, column, 32 if dtype == pl.String else 16)
            self.write_string(0, column, name, header_format)
        # The library numbers no more strings once it has begun to write.
        self._cells = [self._cell(rows[name], column) for column, name in enumerate(rows.columns)]
        self._body, self._output, self.dim_rowmax = rows, output, rows.height

    def _cell(self, values: pl.Series, column: int) -> pl.Expr:
        value = pl.nth(column)
        if values.dtype == pl.Boolean:
            cell_type, value = ' t="b"', value.cast(pl.UInt8)
        elif values.dtype.is_numeric():
            cell_type, value = "", pl.when(value.is_finite()).then(value)
        else:
            texts = values.cast(pl.String).drop_nulls().unique(maintain_order=True)
            numbers = pl.Series(list(map(self._string_number, texts)), dtype=pl.UInt32)
            cell_type = ' t="s"'
            value = value.cast(pl.String).replace_strict(texts, numbers, default=None)
        markup = f'<c r="{xl_col_to_name(column)}{{}}"{cell_type}><v>{{}}</v></c>'
        return pl.format(markup, pl.last(), value)

    def _string_number(self, text: str) -> int:
        fitting = text.encode("utf-16-le")[: 2 * _CELL_UTF16_UNITS].decode("utf-16-le", "ignore")
        return int(self.str_table._get_shared_string_index(fitting))

    def _write_rows(self) -> None:
        self.dim_rowmax = 0
        super()._write_rows()
        row = pl.concat_str(
            pl.format('<row r="{}">', pl.last()), *self._cells, pl.lit("</row>"), ignore_nulls=True
        )
        for first in range(0, self._body.height, _BLOCK_ROWS):
            block = self._body.slice(first, _BLOCK_ROWS)
            lines = (pl.int_range(pl.len()) + first + 2).cast(pl.String)
            text = block.with_columns(lines.alias("#")).select(row.str.join()).item()
            self.fh.write(text)
            self._output.note_formatted(block.height, text)


def workbook_of(
    tables: Mapping[str, pl.DataFrame], progress: Callable[[float], None] | None = None
) -> bytes:
    """A sheet a table. `progress` is called with the share of the work that is done."""
    output = _Output(sum(table.height for table in tables.values()), progress)
    with scratch_folder() as folder:
        try:
            _write(tables, output, folder)
        except FileCreateError as error:
            cause = error.args[0]
            # Its frames hold a zip file, which would complain if it outlived `output`.
            traceback.clear_frames(cause.__traceback__)
            raise cause from None
    if not output.has_all_rows:
        raise RooflightError(
            "this release of XlsxWriter left out the rows",
            hint="Install XlsxWriter 3.3.7, or export to a folder of CSV or Parquet files.",
        )
    return output.getvalue()


def _write(tables: Mapping[str, pl.DataFrame], output: _Output, scratch: Path) -> None:
    workbook = Workbook(output, {"tmpdir": scratch})
    bold = workbook.add_format({"bold": True})
    for name, table in tables.items():
        # A table longer than a sheet goes on in the next.
        for page, first in enumerate(range(0, max(table.height, 1), _SHEET_ROWS), 1):
            sheet = workbook.add_worksheet(name if page == 1 else f"{name} {page}", _Sheet)
            sheet.fill(table.slice(first, _SHEET_ROWS), output, bold)
    workbook.close()
