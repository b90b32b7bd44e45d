"""PyTorch's execution trace (Chakra's host side), joined to the profiler trace of the same run."""

import os
from collections import Counter
from dataclasses import replace

from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath
from rooflight.core.notices import Notice
from rooflight.core.text import counted
from rooflight.core.trace import Trace
from rooflight.readers.chrome import kineto
from rooflight.readers.execution_trace.nodes import Node, read_nodes
from rooflight.readers.execution_trace.storages import build_topology
from rooflight.readers.formats import Content
from rooflight.readers.job_files import only_file
from rooflight.readers.source import Source

# Of the ids that both files have, this share must name the same op.
_AGREEMENT = 0.98
_SAME_RUN = "Pass the observer to torch.profiler.profile as execution_trace_observer."


def with_execution_trace(trace: Trace, path: StrPath) -> Trace:
    if trace.format != "torch.profiler" or not trace.ops.height:
        raise RooflightError(
            "an execution trace goes with a torch.profiler trace that has ops",
            path=trace.path,
            hint="Leave --execution-trace out, or record with ProfilerActivity.CPU.",
        )
    nodes, warnings = read_nodes(Source(only_file(os.fspath(path), Content.COMPANION)))
    row_of = _rows(trace, nodes)
    topology, unmatched = build_topology(nodes, row_of)
    if not topology.nodes.height:
        raise RooflightError(
            f"its ops are not those of {trace.path}",
            path=path,
            hint=f"Both files must come from one run. {_SAME_RUN}",
        )
    if unmatched:
        warnings.append(
            Notice(
                "nodes-without-op",
                f"left out {counted(unmatched, 'op')} of the execution trace that the profiler's "
                "lacks",
            )
        )
    return replace(trace, topology=topology, warnings=(*trace.warnings, *warnings))


def _rows(trace: Trace, nodes: list[Node]) -> dict[int, int]:
    """The row of `Trace.ops` for each node's id. Empty if no numbering makes the names agree."""
    ops = kineto.read_op_ids(Source(trace.path))
    names = ops["name"].to_list()
    # Before the profiler wrote record function ids, its external ids counted along with them.
    for column in ("record_id", "external_id"):
        row_of = {number: row for row, number in enumerate(ops[column]) if number}
        shifts = [0] if column == "record_id" else _shifts(nodes, row_of, names)
        for shift in shifts:
            pairs = [(n, row_of[n.record + shift]) for n in nodes if n.record + shift in row_of]
            agreed = {node.id: row for node, row in pairs if node.name == names[row]}
            enough = min(len(row_of), len(nodes)) / 2 if column == "external_id" else 1
            if len(agreed) >= max(_AGREEMENT * len(pairs), enough):
                return agreed
    return {}


def _shifts(nodes: list[Node], row_of: dict[int, int], names: list[str]) -> list[int]:
    """Likely differences between the two counters, from the ops that each file has once."""
    in_nodes, in_ops = Counter(node.name for node in nodes), Counter(names)
    number_of = {names[row]: number for number, row in row_of.items() if in_ops[names[row]] == 1}
    votes = Counter(
        number_of[node.name] - node.record
        for node in nodes
        if node.record and in_nodes[node.name] == 1 and node.name in number_of
    )
    records = [node.record for node in nodes if node.record]
    aligned = [min(row_of) - min(records)] if row_of and records else []
    return [0, *aligned, *(shift for shift, _ in votes.most_common(2))]
