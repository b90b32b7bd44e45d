"""Which forward op made each backward op's node, for the cost models that need both."""

import numpy as np
import polars as pl

from rooflight.analysis.ops.settings import op_names
from rooflight.core.trace import Ints, Trace, ints
from rooflight.costs.registry import find_model


def forward_ops(trace: Trace) -> Ints:
    """For each backward op whose model asks, the row of its forward op; -1 for the rest."""
    ops = trace.ops
    forward = np.full(ops.height, -1)
    models = {name: model for name in op_names(trace) if (model := find_model(name))}
    asking = [name for name, model in models.items() if model.uses_forward]
    if not asking:
        return forward
    families = {name: model.family for name, model in models.items()}
    unnumbered = [name for name, model in models.items() if model.lacks_sequence]
    costed = (
        ops.with_row_index("row")
        .filter(pl.col("name").is_in(list(models)))
        .with_columns(
            family=pl.col("name").cast(pl.String).replace_strict(families, default=""),
            is_node=pl.col("name").is_in(asking),
            is_unnumbered=pl.col("name").is_in(unnumbered),
        )
        .sort("start_ns")
    )
    in_order = pl.col("family").is_in([families[name] for name in unnumbered])
    for node, maker in _last_made_runs_first(
        costed.filter(in_order, pl.col("is_node") | pl.col("is_unnumbered"))
    ):
        forward[node] = maker
    pairs = _by_sequence(costed.filter(~in_order, pl.col("sequence") >= 0))
    forward[ints(pairs["row"])] = ints(pairs["maker"])
    return forward


def _by_sequence(numbered: pl.DataFrame) -> pl.DataFrame:
    makers = numbered.filter(~pl.col("is_node"), pl.col("forward_thread").fill_null(0) == 0)
    return numbered.filter("is_node").join_asof(
        makers.select("start_ns", "sequence", "family", maker="row"),
        on="start_ns",
        by=["sequence", "family"],
        check_sortedness=False,
    )


def _last_made_runs_first(ops: pl.DataFrame) -> list[tuple[int, int]]:
    """Nodes with their makers. Autograd runs the nodes of a pass in reverse order of making."""
    pairs, waiting = [], []
    for row, is_node in ops.select("row", "is_node").iter_rows():
        if not is_node:
            waiting.append(row)
        elif waiting:
            pairs.append((row, waiting.pop()))
    return pairs
