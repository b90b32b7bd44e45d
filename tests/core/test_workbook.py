"""Workbooks, read back with openpyxl."""

import io
import random

import polars as pl
import pytest
from support.needs import library

from rooflight import RooflightError
from rooflight.core.workbook import workbook_of

AWKWARD = ["=1+1", "{=A1}", "https://example.com", " a ", "<r>&</r>", "007", "TRUE", "{}", "é😀\n"]


def opened(tables, **options):
    return library("openpyxl").load_workbook(io.BytesIO(workbook_of(tables)), **options)


def test_every_cell_comes_back_with_its_type_across_blocks_and_sheets(monkeypatch):
    monkeypatch.setattr("rooflight.core.workbook._BLOCK_ROWS", 7)
    monkeypatch.setattr("rooflight.core.workbook._SHEET_ROWS", 60)
    pick = random.Random(0).choice
    kinds = [AWKWARD, [0, -3, 2**53], [1e-9, 0.1, -2.5e300], [True, False]] * 7
    rows = [(row, *(pick([*kind, None]) for kind in kinds)) for row in range(100)]
    table = pl.DataFrame(rows, orient="row")
    book = opened({"t": table, "empty": table.clear()})
    assert book.sheetnames == ["t", "t 2", "empty"]
    assert {next(sheet.values) for sheet in book} == {tuple(table.columns)}
    assert [row for sheet in book for row in list(sheet.values)[1:]] == rows
    types = {(type(cell.value), cell.data_type) for row in book["t"] for cell in row}
    assert types == {(str, "s"), (int, "n"), (float, "n"), (bool, "b"), (type(None), "n")}
    assert opened({"t": table}, read_only=True)["t"].calculate_dimension() == "A1:AC61"


def test_what_no_cell_can_hold_is_cut_or_left_empty():
    columns = {
        "text": ["x" * 40_000, "😀" * 20_000, "\x01"],
        "number": [float("nan"), float("inf"), 1.0],
        "nothing": [None] * 3,
        "no text": pl.Series([None] * 3, dtype=pl.String),
        "kind": pl.Series(["a", "b", None], dtype=pl.Enum(["b", "a"])),
    }
    assert list(opened({"t": pl.DataFrame(columns)})["t"].values)[1:] == [
        ("x" * 32_767, None, None, None, "a"),
        ("😀" * 16_383, None, None, None, "b"),
        ("_x0001_", 1, None, None, None),  # as Excel spells the character
    ]


def test_progress_rises_through_formatting_and_compressing():
    shares = []
    workbook_of({"t": pl.select(n=pl.int_range(50_000))}, shares.append)
    assert shares == sorted(shares)
    assert {int(share * 5) for share in shares} >= {0, 1, 2, 3, 4}
    assert shares[-1] <= 1


def test_a_library_that_skips_our_rows_gives_an_error_and_no_empty_sheet(monkeypatch):
    monkeypatch.delattr("rooflight.core.workbook._Sheet._write_rows")
    with pytest.raises(RooflightError, match="left out the rows"):
        workbook_of({"ops": pl.DataFrame({"calls": [1]})})
