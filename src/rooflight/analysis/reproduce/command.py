"""The command that reproduces a finding's ops."""

import shlex
from collections import Counter

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.reproduce.arguments import is_aten
from rooflight.core.trace import Ints

_MOST_PATTERNS = 3


def reproduce_command(analysis: Analysis, launches: Ints) -> str | None:
    """None where the script would lack these ops.

    TRACE stands for the path, so that a finding does not depend on where its file lies.
    """
    work = analysis.work
    instances = work.instances[np.unique(work.instance_of[launches])].drop_nulls("op")
    by_row = instances.group_by("row").agg(pl.col("op").first(), pl.col("dur_ns").sum())
    by_row = by_row.sort("dur_ns", "row", descending=True)
    signatures = analysis.trace.ops["signature"].gather(by_row["op"])
    rows = [
        work.rows[row]
        for row, signature in zip(by_row["row"], signatures, strict=True)
        if signature is not None and is_aten(analysis.trace.signatures[signature])
    ]
    if not rows:
        return None
    patterns = list(dict.fromkeys(row.name for row in rows))[:_MOST_PATTERNS]
    if len(rows) == 1 and Counter(row.name for row in work.rows)[rows[0].name] > 1:
        patterns = [f"{rows[0].name} {rows[0].shape}"]
    words = ["rooflight", "reproduce", "TRACE"]
    words += [*analysis.options, *(word for pattern in patterns for word in ("--op", pattern))]
    command = shlex.join([*words, "--out", "ops.py"])
    return command if command.isprintable() else None
