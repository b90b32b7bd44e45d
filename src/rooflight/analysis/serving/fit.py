"""Whether a trace can be of the model that a config describes."""

from collections import Counter

import numpy as np

from rooflight.analysis.ops.work import Work
from rooflight.analysis.serving.kernels import Job
from rooflight.analysis.serving.passes import Pass
from rooflight.analysis.serving.pieces import Product, Variant, forward_pass
from rooflight.analysis.serving.setup import MisfitError, Setup
from rooflight.core.architecture import Architecture, DeltaHeads, LatentHeads
from rooflight.core.ops import Gemm
from rooflight.core.text import counted

# With more of the time in kernels of unknown purpose, the absence of a family shows nothing.
_MOST_UNKNOWN = 0.1
# Padding and small extra products change the weights by less than this share.
_WEIGHTS_DIFFER = 0.15


class OtherModelError(MisfitError):
    """The config is of another model, so that none of its sizes should be used."""


def attention_layers(model: Architecture) -> int:
    return sum(not isinstance(layer.heads, DeltaHeads) for layer in model.layers)


def _has_layers(found: Pass, model: Architecture) -> bool:
    expected, seen = attention_layers(model), found.layers_seen
    # A latent prefill expands each part of its cache, and attends to it, in turn.
    latent = found.batch.prefill.count and isinstance(model.layers[0].heads, LatentHeads)
    return seen == expected or ((bool(latent) or model.is_sparse) and seen > expected)


def fitting_passes(passes: list[Pass], model: Architecture, ranks: int | None) -> list[Pass]:
    """Without those that lost kernels, or that ran a second model too."""
    _check_experts(passes, model)
    if not any(found.layers_seen for found in passes):
        return passes
    if fitting := [found for found in passes if _has_layers(found, model)]:
        return fitting
    counts = Counter(found.layers_seen for found in passes if found.layers_seen)
    seen, expected = counts.most_common(1)[0][0], attention_layers(model)
    text = f"it has {counted(expected, 'layer')} with attention, but a step's kernels show {seen}"
    if seen < expected and (ranks or 1) > 1:
        raise MisfitError(f"{text}. A stage of a pipeline cannot be estimated")
    plain = (run.batch.decode.count == run.batch.tokens for run in passes)
    if seen > expected and not any(plain):
        raise MisfitError(f"{text}. An encoder or a draft model may run in the step too")
    raise OtherModelError(text)


def _check_experts(passes: list[Pass], model: Architecture) -> None:
    routed = max(found.count(Job.EXPERTS, Job.ROUTING) for found in passes)
    if not model.has_experts and routed >= len(model.layers):
        raise OtherModelError("it has no experts, but the trace's kernels route tokens to experts")
    unknown = sum(found.ns[found.jobs == Job.UNKNOWN].sum() for found in passes)
    is_known = unknown < _MOST_UNKNOWN * sum(found.ns.sum() for found in passes)
    if model.has_experts and not routed and is_known and any(run.layers_seen for run in passes):
        raise OtherModelError("it has experts, but none of the trace's kernels is of experts")


def check_shapes(passes: list[Pass], setup: Setup, work: Work) -> bool:
    """Whether the trace has the shapes of its products. If so, they must be the config's."""
    weights = np.array(
        [
            gemm.batch * gemm.n * gemm.k if isinstance(gemm, Gemm) else np.nan
            for gemm in (row.cost and row.cost.shape for row in work.rows)
        ]
    )
    totals = []
    for fused in (True, False):
        pieces = forward_pass(setup.model, setup.split.tensor, Variant(fused_shared_experts=fused))
        *layers, head = (own.batch * own.n * own.k for own in pieces if isinstance(own, Product))
        totals += [sum(layers), sum(layers) + head]
    seen = [
        weights[found.rows[: found.inside][found.jobs[: found.inside] == Job.PRODUCT]].sum()
        for found in passes
    ]
    known = [total for total in seen if total > 0]
    if known and np.abs(np.divide.outer(known, totals) - 1).min() > _WEIGHTS_DIFFER:
        raise MisfitError(
            f"its matrices outside any experts have {totals[-1] / 1e6:,.0f} million "
            f"weights a GPU, but the trace's have {known[0] / 1e6:,.0f} million. "
            "Check the config, and --tensor-parallel"
        )
    return bool(known)
