"""Numbers that are equal exactly where the things that they stand for are."""

import numpy as np
import polars as pl

from rooflight.core.trace import Ints, ints


def first_equal(lines: pl.DataFrame) -> Ints:
    """For each line, the first that equals it in every column. Nulls equal each other."""
    varies = [column.name for column in lines if column.ne_missing(column.head(1)).any()]
    if not varies:
        return np.zeros(lines.height, np.int64)
    # Grouping by several columns copies every key, and kernels' names are long.
    lines = lines.select(varies).with_columns(pl.col(pl.String).cast(pl.Categorical))
    first = pl.col("line").first().over(varies)
    return ints(lines.with_row_index("line").select(first).to_series())


def bag_identities(items: Ints, bag_of_item: Ints, bags: int) -> Ints:
    """For each bag, a number shared by the bags with the same items as often, in any order."""
    size = np.bincount(bag_of_item, minlength=bags)
    # Most bags hold one item or none, and that says all.
    several = size[bag_of_item] > 1
    content = np.zeros(bags, np.int64)
    content[bag_of_item] = items
    larger = (
        pl.DataFrame({"bag": bag_of_item[several], "item": items[several]})
        .group_by("bag")
        .agg(pl.col("item").sort())
    )
    content[ints(larger["bag"])] = first_equal(larger.select("item"))
    return first_equal(pl.DataFrame({"size": size, "content": content}))
