"""Which kernels of a forward pass do which of its pieces.

Where the kernels follow the layers' order exactly, each gets its own piece. Otherwise a family's
kernels share its pieces as a group.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rooflight.analysis.serving.kernels import Job
from rooflight.analysis.serving.passes import Pass
from rooflight.analysis.serving.pieces import (
    Attending,
    Piece,
    Product,
    Routed,
    Streamed,
    Variant,
    forward_pass,
)
from rooflight.analysis.serving.setup import Setup
from rooflight.core.architecture import Block, Heads
from rooflight.core.trace import Ints

_VARIANTS = [Variant(absorbed, fused) for fused in (False, True) for absorbed in (True, False)]
_PRODUCTS = (Job.PRODUCT, Job.PRODUCT_END)
# What runs between the products of a layer's experts.
_WITHIN_EXPERTS = (Job.EXPERTS, Job.ROUTING, Job.ACTIVATION)
# Engines merge some small products, but none needs fewer kernels than this share of them.
_FEWEST_PRODUCTS = 0.5


@dataclass(frozen=True)
class Slot:
    """Pieces, and the op calls that do them."""

    # With how often each runs.
    pieces: tuple[tuple[Piece, int], ...]
    # Places in the pass. Unless it is a group, each list is one run of its only piece.
    runs: tuple[list[int], ...]
    # The name of a group.
    group: str | None = None

    @property
    def places(self) -> list[int]:
        return [place for run in self.runs for place in run]


@dataclass(frozen=True)
class Placing:
    # All that the pass does.
    pieces: Counter[Piece]
    slots: list[Slot]


def _at(found: Pass, *jobs: Job) -> list[int]:
    return [int(at) for at in np.flatnonzero(np.isin(found.jobs[: found.inside], jobs))]


def _group(name: str, pieces: list[Piece], places: list[int]) -> Slot:
    return Slot(tuple(Counter(pieces).items()), tuple([place] for place in places), name)


def _singly(runs: list[tuple[Piece, list[int]]]) -> list[Slot]:
    by_piece = defaultdict(list)
    for piece, run in runs:
        by_piece[piece].append(run)
    return [Slot(((piece, len(some)),), tuple(some)) for piece, some in by_piece.items()]


def _product_runs(found: Pass) -> list[list[int]]:
    """Those within the annotation, and the first after it, which may be the output head."""
    runs: list[list[int]] = []
    for place in np.flatnonzero(np.isin(found.jobs, _PRODUCTS)).tolist():
        if found.jobs[place] == Job.PRODUCT_END:
            if runs:
                runs[-1].append(place)
        elif runs and runs[-1][0] >= found.inside:
            break
        else:
            runs.append([place])
    return runs


def _in_order(found: Pass, pieces: list[Piece]) -> list[tuple[Product, list[int]]] | None:
    """The products with their kernels, if as many precede each attention as the layers have."""
    products, expected, layer = [], [], 0
    for piece in pieces:
        layer += isinstance(piece, Attending)
        if isinstance(piece, Product):
            products.append(piece)
            expected.append(layer)
    runs = _product_runs(found)
    inside = sum(run[0] < found.inside for run in runs)
    passed = np.maximum.accumulate(found.attention_layers) + 1
    seen = [int(passed[run[0]]) for run in runs[: len(products)]]
    if inside not in (len(products) - 1, len(products)) or seen != expected[: len(seen)]:
        return None
    paired = list(zip(products, runs, strict=False))
    # A library picks one kernel for one shape, so other kernels mean another order.
    kernels = {(piece, int(found.rows[run[0]])) for piece, run in paired if piece.has_place}
    return paired if len(kernels) == len({piece for piece, _ in kernels}) else None


def _attention(found: Pass, pieces: list[Piece]) -> list[Slot]:
    layers: list[Piece] = [piece for piece in pieces if isinstance(piece, Attending)]
    places = _at(found, Job.ATTENTION)
    if found.layers_seen != len(layers):
        return [_group("attention_group", layers, places)] if places else []
    runs: list[list[int]] = [[] for _ in layers]
    for place in places:
        runs[found.attention_layers[place]].append(place)
    return _singly(list(zip(layers, runs, strict=True)))


def _experts(found: Pass, pieces: list[Piece]) -> list[Slot]:
    layers = [piece for piece in pieces if isinstance(piece, Routed)]
    places = _at(found, Job.EXPERTS)
    if not layers or len(places) < len(layers):
        return []
    if len(places) % len(layers):
        return [_group("expert_group", list(layers), places)]
    runs: list[tuple[Piece, list[int]]] = []
    for piece, own in zip(layers, np.reshape(places, (len(layers), -1)).tolist(), strict=True):
        stop = own[-1] + 1
        # The experts' results are then summed for each token.
        while stop < found.inside and found.jobs[stop] == Job.ROUTING:
            stop += 1
        runs.append(
            (piece, [at for at in range(own[0], stop) if found.jobs[at] in _WITHIN_EXPERTS])
        )
    taken = {place for _, run in runs for place in run}
    routing = [place for place in _at(found, Job.ROUTING) if place not in taken]
    logits: list[Piece] = [Streamed("routing", "moe", (own.experts.count,), ()) for own in layers]
    return _singly(runs) + ([_group("routing_group", logits, routing)] if routing else [])


def _around_attention(found: Pass, pieces: list[Piece]) -> Iterator[tuple[Piece, list[int]]]:
    """RoPE and the cache write, where each runs once before a layer's attention."""
    layers = [piece.heads for piece in pieces if isinstance(piece, Attending)]
    if found.layers_seen != len(layers):
        return
    upcoming = np.maximum.accumulate(found.attention_layers) + 1
    for job in (Job.ROPE, Job.CACHE_WRITE):
        places = _at(found, job)
        counts = Counter(upcoming[places].tolist())
        for place in places:
            layer = int(upcoming[place])
            heads = layers[layer] if layer < len(layers) and counts[layer] == 1 else None
            if not isinstance(heads, Heads):
                continue
            if job == Job.ROPE:
                size = round(heads.size * heads.rotated)
                turned = heads.count * size, heads.kv_count * size
                yield Streamed("rotary_embedding", "elementwise", turned, turned), [place]
            else:
                new = heads.kv_count * heads.size, heads.kv_count * heads.v_size
                yield Streamed("cache_write", "copy", new, new, writes_cache=True), [place]


def _norms(
    before: Product | None, heads: Heads | None, hidden: int, count: int
) -> list[Streamed] | None:
    """Those that follow a product: of Q and K after their projection, or of the residual stream."""
    if before and before.name == "qkv_proj":
        widths = [heads.count * heads.size, heads.kv_count * heads.size] if heads else []
        norms = [Streamed("norm", "norm", (width,), (width,)) for width in widths]
        return norms if len(norms) == count else None
    if before and before.n != hidden and before.block != Block.ROUTER:
        return None
    # A norm that stands alone between two blocks also adds the residual.
    streams = (hidden, hidden) if before and count == 1 else (hidden,)
    return [Streamed("norm", "norm", streams, streams)] * count


def _between_products(
    found: Pass, pieces: list[Piece], paired: list[tuple[Product, list[int]]], hidden: int
) -> Iterator[tuple[Piece, list[int]]]:
    layers = [piece.heads for piece in pieces if isinstance(piece, Attending)]
    upcoming = np.maximum.accumulate(found.attention_layers) + 1
    edges: list[tuple[Product | None, int]] = [(piece, run[0]) for piece, run in paired]
    for (before, start), (after, stop) in pairwise([(None, -1), *edges, (None, found.inside)]):
        gap: Ints = np.arange(start + 1, min(stop, found.inside))
        norms, gates = (gap[found.jobs[gap] == job].tolist() for job in (Job.NORM, Job.ACTIVATION))
        if norms:
            heads = layers[min(int(upcoming[norms[0]]), len(layers) - 1)]
            sized = _norms(before, heads if isinstance(heads, Heads) else None, hidden, len(norms))
            yield from ((piece, [place]) for piece, place in zip(sized or (), norms, strict=False))
        if before and after and len(gates) == 1 and before.block == after.block == Block.MLP:
            yield Streamed("activation", "elementwise", (before.n,), (after.k,)), gates


def _unordered(found: Pass, pieces: list[Piece], setup: Setup, *, with_experts: bool) -> list[Slot]:
    runs, layers = _product_runs(found), len(setup.model.layers)
    kinds = (Product, Routed) if with_experts else Product
    own: list[Piece] = [piece for piece in pieces if isinstance(piece, kinds)]
    slots = []
    if len(runs) >= _FEWEST_PRODUCTS * len(own):
        name = "gemm_and_expert_group" if with_experts else "gemm_group"
        slots.append(_group(name, own, [place for run in runs for place in run]))
    if len(norms := _at(found, Job.NORM)) in (2 * layers, 2 * layers + 1):
        streams = (setup.model.hidden_size,) * 2
        slots.append(
            _group("norm_group", [Streamed("norm", "norm", streams, streams)] * len(norms), norms)
        )
    return slots


def place(found: Pass, setup: Setup, *, may_order: bool) -> Placing:
    """`may_order` is false once the kernels' times have shown the order to be wrong."""
    model, gpus = setup.model, setup.split.tensor
    hidden_experts = model.has_experts and not found.count(Job.EXPERTS)
    paired = None
    # An indexer's products run beside the others, in an order that differs between engines.
    is_ordered = may_order and found.layers_seen and not hidden_experts and not model.is_sparse
    for variant in _VARIANTS if is_ordered else ():
        pieces = forward_pass(model, gpus, variant)
        if paired := _in_order(found, pieces):
            break
    if not paired:
        pieces = forward_pass(model, gpus, Variant(absorbed=not found.batch.prefill.count))
    slots = _attention(found, pieces) + _experts(found, pieces)
    small = list(_around_attention(found, pieces))
    if paired:
        slots += _singly([(piece, run) for piece, run in paired if piece.has_place])
        if loose := [(piece, run) for piece, run in paired if not piece.has_place]:
            places = [place for _, run in loose for place in run]
            slots.append(_group("other_gemm_group", [piece for piece, _ in loose], places))
        small += _between_products(found, pieces, paired, model.hidden_size)
        # The output head ran after the recording ended, or on another GPU.
        if paired[-1][0].block != Block.HEAD:
            pieces = pieces[:-1]
    else:
        slots += _unordered(found, pieces, setup, with_experts=hidden_experts)
    return Placing(Counter(pieces), slots + _singly(small))
