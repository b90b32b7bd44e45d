"""Rebuilding who feeds whom."""

import copy
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from rooflight.analysis.analysis import analyse
from rooflight.analysis.graph.model import Graph
from rooflight.core.copies import keeping_copies
from rooflight.core.device import Device
from rooflight.core.documents import stamp
from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath
from rooflight.core.forks import require_working_polars
from rooflight.core.notices import Notice, texts
from rooflight.core.schemas.graph import GraphDocument, GraphOverview
from rooflight.core.trace import Trace
from rooflight.core.version import __version__
from rooflight.devices import load_device
from rooflight.readers import read_trace
from rooflight.report.graph import document as graph_document
from rooflight.report.graph.blocks import folded_view
from rooflight.report.graph.dot import to_dot
from rooflight.report.graph.terminal import graph_summary


class ExecutionGraph:
    """What `execution_graph` found. `str(graph)` is the terminal summary."""

    def __init__(
        self, trace: Trace, graph: Graph, warnings: Iterable[Notice], evaluation: int | None
    ) -> None:
        self._trace, self._facts = trace, graph_document.GraphFacts(graph)
        self._warnings = texts(warnings)
        count = len(graph.step)
        if evaluation is None:
            phases = self._facts.by_phase(np.arange(count)).values()
            self._shown = [self._facts.typical(some) for some in phases]
        elif 0 <= evaluation < count:
            self._shown = [evaluation]
        else:
            raise RooflightError(
                f"it has no evaluation {evaluation}",
                path=trace.path,
                hint=f"Give a number from 0 to {count - 1}.",
            )

    @cached_property
    def _overview(self) -> GraphOverview:
        require_working_polars()
        graph = self._facts.graph
        return {
            **stamp(),
            "rooflight": __version__,
            "trace": {"path": self._trace.path, "format": self._trace.format},
            "totals": graph_document.edge_counts(graph),
            "caveats": list(graph.caveats),
            "warnings": self._warnings,
            "evaluations": graph_document.evaluations_json(self._facts),
            "views": [folded_view(self._facts, number) for number in self._shown],
        }

    def __str__(self) -> str:
        return graph_summary(self._overview)

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    def to_dict(self) -> dict[str, Any]:
        """What `rooflight graph --json` writes."""
        require_working_polars()
        launches = graph_document.launches_json(self._facts)
        document: GraphDocument = {**copy.deepcopy(self._overview), "launches": launches}
        return dict(document)

    def to_dot(self, *, fold: bool = True) -> str:
        """One evaluation for Graphviz; with `fold`, its repeated layers are drawn once."""
        require_working_polars()
        return to_dot(folded_view(self._facts, self._shown[0], fold=fold))


@keeping_copies()
def execution_graph(
    trace: StrPath,
    *,
    execution_trace: StrPath | None = None,
    device: StrPath | Device | None = None,
    evaluation: int | None = None,
    progress: Callable[[float], None] | None = None,
) -> ExecutionGraph:
    """Read a recording and rebuild its data edges.

    `execution_trace` is PyTorch's execution trace, for a profiler trace without storage ids.
    `device` only labels each launch with its bound.
    `evaluation` is the one to summarise and draw; by default a typical one, of decode if any.
    """
    if device is not None and not isinstance(device, Device):
        device = load_device(device)
    loaded = read_trace(trace, progress)
    if execution_trace is not None:
        from rooflight.readers.execution_trace import with_execution_trace

        loaded = with_execution_trace(loaded, execution_trace)
    if loaded.topology is None and loaded.framework == "jax":
        raise RooflightError(
            "it lacks the HLO of its programs, so it has no graph",
            path=trace,
            hint="Keep the jitted functions alive until the profiler stops, and leave "
            "enable_hlo_proto on.",
        )
    if loaded.topology is None or not loaded.topology.nodes.height:
        raise RooflightError(
            "it records no storage ids, so it has no graph",
            path=trace,
            hint="This early version of the format allows only `rooflight report`. Record again "
            "with a newer build, or with `rooflight record --gguf`."
            if loaded.framework == "ggml"
            else "Record with `rooflight record`, or give PyTorch's --execution-trace of this run.",
        )
    analysis = analyse(loaded, device)
    assert analysis.graph is not None
    # A graph needs no device, so its absence is no cause for a warning.
    warnings = analysis.warnings if device else loaded.warnings
    return ExecutionGraph(analysis.trace, analysis.graph, warnings, evaluation)
