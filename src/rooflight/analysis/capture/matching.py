"""Which captured graph a replay ran, and which captured launch each of its kernels is.

Nothing in a trace links the two. A wrong match would give a kernel another batch's shapes, so
whatever cannot be told apart stays unmatched.
"""

import difflib
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from rooflight.analysis.capture.graphs import TRANSFER, CapturedGraph
from rooflight.core.kernel_names import kernel_family
from rooflight.core.trace import Ints
from rooflight.costs.registry import find_model

# The share of both sides that must pair up. Profilers lose some of a replay's kernels.
_ENOUGH = 0.8
# Engines pad a batch up to the next captured size, at most this many tokens or a factor of 2.
_SMALL_PADDING = 8
_CHECKED_FAMILIES = ("gemm", "attention")


@dataclass(frozen=True)
class Match:
    graph: CapturedGraph
    # For each launch of the replay, its op among the graph's, or -1.
    ops: Ints


@dataclass(frozen=True)
class _Pairing:
    graph: CapturedGraph
    nodes: Ints
    # The replay has kernels that the graph never launches.
    foreign: bool = False

    @property
    def share(self) -> float:
        return int((self.nodes >= 0).sum()) / max(len(self.nodes), len(self.graph.kernels))


def _by_name(kernels: tuple[str, ...], graph: CapturedGraph) -> _Pairing | None:
    """The n-th launch of a kernel is the n-th on both sides, even if streams interleave."""
    replayed, captured = Counter(kernels), Counter(graph.kernels)
    common = sum(min(count, captured[name]) for name, count in replayed.items())
    if common < _ENOUGH * max(len(kernels), len(graph.kernels)):
        return None
    nodes = np.full(len(kernels), -1)
    if any(captured[name] not in (0, count) for name, count in replayed.items()):
        # With launches missing, only its neighbours tell which one a kernel is.
        matcher = difflib.SequenceMatcher(None, kernels, graph.kernels, autojunk=False)
        for at, node, length in matcher.get_matching_blocks():
            nodes[at : at + length] = np.arange(node, node + length)
    places = defaultdict(list)
    for node, name in reversed(list(enumerate(graph.kernels))):
        places[name].append(node)
    for at, name in enumerate(kernels):
        if replayed[name] == captured[name]:
            nodes[at] = places[name].pop()
    foreign = any(name not in captured and name != TRANSFER for name in replayed)
    return _Pairing(graph, nodes, foreign)


def _by_position(kernels: tuple[str, ...], graph: CapturedGraph) -> _Pairing | None:
    """CUDA's launch calls name no kernel, so the order must fit what the ops would launch."""
    if len(kernels) != len(graph.kernels):
        return None
    families: dict[int, set[str | None]] = defaultdict(set)
    expected = {}
    for kernel, op, call in zip(kernels, graph.node_ops.tolist(), graph.calls, strict=True):
        generated = call is not None and call.name.startswith("triton_")
        if (
            call
            and (generated or kernel.startswith("triton_"))
            and not kernel.startswith(call.name)
        ):
            return None
        if call and (model := find_model(call.name)) and model.family in _CHECKED_FAMILIES:
            expected[op] = model.family
            families[op].add(kernel_family(kernel))
    if any(not families[op] & {family, None} for op, family in expected.items()):
        return None
    return _Pairing(graph, np.arange(len(kernels)))


def _whole_ops(pairing: _Pairing) -> Ints:
    """An op that lost a launch would look faster than it is, so it is left out."""
    ops = np.where(pairing.nodes >= 0, pairing.graph.node_ops[pairing.nodes], -1)
    lost = np.delete(pairing.graph.node_ops, pairing.nodes[pairing.nodes >= 0])
    return np.where(np.isin(ops, lost), -1, ops)


def _may_hold(graph: CapturedGraph, tokens: int | None) -> bool:
    if not tokens or not graph.tokens:
        return True
    return tokens <= graph.tokens < max(2 * tokens, tokens + _SMALL_PADDING)


class Matcher:
    def __init__(self, graphs: list[CapturedGraph]) -> None:
        self._graphs = graphs
        self._pairings: dict[tuple[str, ...], list[_Pairing]] = {}

    def _paired(self, kernels: tuple[str, ...]) -> list[_Pairing]:
        if kernels not in self._pairings:
            found = (
                (_by_position if None in graph.kernels else _by_name)(kernels, graph)
                for graph in self._graphs
            )
            self._pairings[kernels] = [
                pairing for pairing in found if pairing and pairing.share >= _ENOUGH
            ]
        return self._pairings[kernels]

    def match(self, kernels: tuple[str, ...], tokens: int | None, piece: int) -> Match | str:
        """The match, or why there is none. `piece` counts the replays of a forward pass."""
        # Other kernels mean another batch size, unless the size is known to be the same.
        paired = [
            pairing
            for pairing in self._paired(kernels)
            if not pairing.foreign or (tokens and pairing.graph.tokens == tokens)
        ]
        if not paired:
            return "no captured graph launches these kernels"
        fitting = [pairing for pairing in paired if _may_hold(pairing.graph, tokens)]
        if not fitting:
            return "no graph was captured for this batch size"

        def merit(pairing: _Pairing) -> tuple[float, int]:
            return pairing.share, -(pairing.graph.tokens or 0) if tokens else 0

        most = max(map(merit, fitting))
        best = [pairing for pairing in fitting if merit(pairing) == most]
        if len({pairing.graph.shapes for pairing in best}) > 1:
            best = [pairing for pairing in best if pairing.graph.piece == piece] if tokens else []
        if len({pairing.graph.shapes for pairing in best}) != 1:
            return "several captured graphs launch these kernels, with different shapes"
        return Match(best[0].graph, _whole_ops(best[0]))
