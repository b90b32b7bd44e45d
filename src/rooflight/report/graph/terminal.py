"""The summary of `rooflight graph`, with no colour needed."""

import re
from collections import Counter

from rooflight.core.schemas.graph import EvaluationEntry, GraphOverview, View
from rooflight.core.terminal import table, wrap
from rooflight.core.text import (
    counted,
    format_bytes,
    format_flops,
    format_share,
    format_us,
    shorten,
)
from rooflight.report.graph.blocks import detail
from rooflight.report.labels import bound_label, short_name

_MOST_EVALUATIONS = 8
_MOST_NODES = 48
_MOST_BLOCKS = 4


def graph_summary(document: GraphOverview) -> str:
    view = document["views"][0]
    parts = [
        _heading(document),
        _evaluations(document["evaluations"]),
        _critical_path(view),
        _blocks(view),
        _nodes(view),
        [line for caveat in document["caveats"] for line in wrap(caveat)],
    ]
    return "\n\n".join("\n".join(part) for part in parts if part)


def _heading(document: GraphOverview) -> list[str]:
    totals = document["totals"]
    launches = counted(totals["launches"], "launch", "launches")
    if totals["fused_spans"]:
        launches += f" ({totals['fused_spans']:,} fused)"
    name = re.split(r"[/\\]", document["trace"]["path"])[-1]
    edges = (
        f"{counted(totals['edges'], 'edge')}: {totals['state_edges']:,} through state, "
        f"{totals['inferred_edges']:,} inferred."
    )
    if missing := totals["unresolved_operands"]:
        edges += f" No producer was recorded for {counted(missing, 'operand')}."
    evaluations = counted(len(document["evaluations"]), "evaluation")
    return [*wrap(f"{name} | {launches} | {evaluations}"), *wrap(edges)]


def _evaluations(evaluations: list[EvaluationEntry]) -> list[str]:
    rows = [_evaluation_row(evaluation) for evaluation in evaluations]
    if len(rows) > _MOST_EVALUATIONS:
        rows[_MOST_EVALUATIONS - 2 : -1] = [["..."]]
    header = ["Evaluation", "phase", "tokens", "launches", "time", "critical", "weights"]
    return table([[*header, "weight FLOPs"], *rows], "> <7 > >9 >9 >9 >9 >13", gap=1)


def _evaluation_row(evaluation: EvaluationEntry) -> list[object]:
    weights, flops = evaluation["weight_bytes_read"], evaluation["weight_matmul_flops"]
    return [
        str(evaluation["evaluation"]),
        shorten(evaluation["phase"] or "-", 8),
        str(evaluation["tokens"] or "-"),
        evaluation["launches"],
        format_us(evaluation["time_us"]),
        format_us(evaluation["critical_path_us"]),
        "-" if weights is None else format_bytes(weights),
        "-" if flops is None else format_flops(flops),
    ]


def _critical_path(view: View) -> list[str]:
    if not view["time_us"]:
        return []
    share = format_share(min(view["critical_path_us"] / view["time_us"], 1))
    return wrap(
        f"The critical path of evaluation {view['evaluation']} has "
        f"{view['critical_path_launches']:,} of its {view['launches']:,} launches and {share} of "
        f"their time. Overlapping independent launches could save at most "
        f"{format_us(view['time_us'] - view['critical_path_us'])}."
    )


def _blocks(view: View) -> list[str]:
    lines = []
    for block in view["blocks"][:_MOST_BLOCKS]:
        share = format_share(min(block["time_us"] / (view["time_us"] or 1), 1))
        lines += wrap(
            f"{block['count']} x a layer of {counted(block['launches'], 'launch', 'launches')} "
            f"(layers {block['layer_ranges']}): {share} of the time.",
            "  ",
            "",
        )
    return lines or ["No layer repeats."]


def _nodes(view: View) -> list[str]:
    """The largest block, or without one the evaluation. `*` marks the critical path."""
    block = 0 if view["blocks"] else None
    own = [index for index, node in enumerate(view["nodes"]) if node["block"] == block]
    number = {index: place for place, index in enumerate(own, 1)}
    sources: dict[int, Counter[str]] = {index: Counter() for index in own}
    for edge in view["edges"]:
        if edge["to"] in sources:
            inside = edge["from"] in number and not edge["from_earlier_layer"]
            sources[edge["to"]][f"{number[edge['from']]}" if inside else "in"] += 1
    title = "One layer (mean times)" if view["blocks"] else "Its launches"
    rows = [[f"{title}; * critical", "reads", "time", " bound"]]
    for index in own[:_MOST_NODES]:
        node = view["nodes"][index]
        what = f"{short_name(node['op'])} {detail(node)}"
        rows.append(
            [
                f"{number[index]:>4}{'*' if node['critical'] else ' '} {what}",
                shorten(",".join(sources[index]), 14),
                format_us(node["time_us"]),
                f" {bound_label(node['bound']) if node['bound'] else '-'}",
            ]
        )
    lines = table(rows, "<46~ <14 >9 <", gap=1)
    if (more := len(own) - _MOST_NODES) > 0:
        lines.append(f"      and {more:,} more, in --dot and --json")
    return lines
