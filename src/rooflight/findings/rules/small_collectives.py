"""Many small collectives in a row, none of which needs another's result."""

from collections.abc import Iterator

import polars as pl

from rooflight.analysis.fixes.communication import merged
from rooflight.analysis.ops.messages import message_label
from rooflight.core import assumptions
from rooflight.core.text import format_ns
from rooflight.core.trace import ints
from rooflight.findings.advice import Need
from rooflight.findings.collective_names import collectives_at
from rooflight.findings.rule import Finding, Rule, Subject


def find(subject: Subject) -> Iterator[Finding]:
    if subject.communication is None:
        return
    table, messages = subject.communication.table, subject.analysis.work.messages
    kinds = pl.Series([message.kind for message in messages])
    small = table.with_columns(kind=kinds.gather(table["message"])).drop_nulls("run")
    for rows in small.partition_by("kind", maintain_order=True):
        yield _finding(subject, rows)


def _finding(subject: Subject, rows: pl.DataFrame) -> Finding:
    analysis, kind, launches = subject.analysis, rows["kind"][0], ints(rows["launch"])
    word, gpus = message_label(kind), len(analysis.budget.devices)
    each = subject.often(round(rows.height / gpus), "call")
    time = format_ns(ints(rows["dur_ns"]).sum() / analysis.step.divisor)
    runs = subject.often(round(rows["run"].n_unique() / gpus), "call")
    by_ddp = kind == "all_reduce" and subject.reduces_ddp_gradients(launches).mean() > 0.5
    return Finding(
        title=f"Many small {word} calls each pay the fixed cost",
        where=collectives_at(subject, rows, "dur_ns"),
        evidence=f"There are {each}, which take {time}, and nothing between them computes with "
        "their results.",
        action=subject.advise(Need.LARGER_BUCKETS if by_ddp else Need.MERGE_COLLECTIVES, kind=word),
        remedy="merging those collectives",
        identity=(kind,),
        edit=merged(analysis, rows),
        least=merged(analysis, rows, slower=assumptions.MERGED_AT_WORST).with_cuts(
            assumptions.LEAST_OVERHEAD_SHARE
        ),
        launches=launches,
        assumes=(
            f"They are replayed as {runs}, each as long as the longest that it replaces plus the "
            "others' bytes on the link.",
        ),
        count_per_step=rows.height / analysis.step.divisor,
    )


RULE = Rule("small-collectives", find)
