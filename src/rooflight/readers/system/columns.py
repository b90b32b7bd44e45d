"""Keeping long tables small: a text that repeats is stored once, and no table is held twice."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from rooflight.core.trace import Schema, table


def integers(values: Iterable[int | None]) -> pl.Series:
    """Null stands for a number that is too large."""
    return pl.Series(list(values), dtype=pl.Int64, strict=False)


def mapped(column: pl.Series, convert: Callable[[Any], Any], dtype: pl.DataType) -> pl.Series:
    """Convert each distinct value once, null included. Equal texts then share their bytes."""
    distinct = column.unique()
    converted = pl.Series([convert(value) for value in distinct], dtype=dtype, strict=False)
    places = distinct.to_frame("value").with_row_index()
    found = column.to_frame("value").join(
        places, on="value", how="left", nulls_equal=True, maintain_order="left"
    )
    return converted.gather(found["index"]).alias(column.name)


def shared(texts: pl.Series) -> pl.Series:
    """The same texts, without the bytes of their repeats or of what they were cut from."""
    return mapped(texts, lambda text: text, pl.String())


def stacked(schema: Schema, parts: list[pl.DataFrame]) -> pl.DataFrame:
    """The parts as one table. It empties `parts`, to free each column once it is copied."""
    filled = [table(schema, part) for part in parts if part.height] or [table(schema)]
    parts.clear()
    rows = pl.concat(filled)
    del filled
    return by_column(rows, pl.DataFrame.rechunk)


def by_column(rows: pl.DataFrame, change: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """Change a table a column at a time. It empties `rows`, so that only one column is doubled."""
    changed = []
    for name in rows.columns:
        changed.append(change(rows.select(name)))
        rows.drop_in_place(name)
    return pl.concat(changed, how="horizontal")
