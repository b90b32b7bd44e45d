"""How the model was served: its types, and its split across GPUs."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import StrEnum

from rooflight.analysis.serving import kernels as names
from rooflight.analysis.serving.kernels import Job
from rooflight.analysis.serving.passes import Pass
from rooflight.analysis.serving.pieces import Product, Routed, Usual, Variant, forward_pass
from rooflight.core.architecture import Architecture, Block, DeltaHeads
from rooflight.core.serving import Deployment
from rooflight.core.tensor import BF16, FP8, FP16, FP32, DType
from rooflight.core.text import counted
from rooflight.costs.kernel_types import arithmetic_of

Kernels = dict[Job, Counter[str]]
# Routers and the output head are never quantised, so a type needs only this share of the products.
_MOST = 0.6
_FEW = 0.1
_NO_TYPE = (
    "weights are quantised, but neither the config nor the kernels' names give their type: "
    "give --weight-dtype"
)


class WithheldError(Exception):
    """The estimate cannot be made. The message says why, and what would allow it."""


class MisfitError(WithheldError):
    """The trace contradicts the config or the flags."""


class Source(StrEnum):
    FLAG = "flag"
    CONFIG = "config"
    TRACE = "trace"
    ASSUMED = "assumed"


@dataclass(frozen=True)
class Stored:
    weights: DType
    # What the activations become before they are multiplied.
    inputs: DType
    source: Source


@dataclass(frozen=True)
class Split:
    tensor: int
    tensor_source: Source
    # The GPUs that share the experts, whether whole or in slices.
    experts: int
    experts_source: Source


@dataclass(frozen=True)
class Setup:
    model: Architecture
    activations: DType
    dense: Stored
    experts: Stored | None
    cache: DType
    cache_source: Source
    split: Split
    context_length: int | None
    decode_batch: int | None

    def stored(self, piece: Product | Routed) -> Stored:
        usual = self.experts if self.experts and isinstance(piece, Routed) else self.dense
        own, wide = piece.storage, self.activations
        if own is None:
            return replace(usual, weights=wide, inputs=wide)
        # A flag, or the kernels' names, overrule the config.
        if isinstance(own, Usual) or usual.source != Source.CONFIG:
            return usual
        if own.weights is None:
            raise WithheldError(_NO_TYPE)
        widens = own.weights_only or own.weights.name == "int4"
        return replace(usual, weights=own.weights, inputs=wide if widens else own.weights)

    def weight_types(self, kind: type[Product | Routed]) -> list[str]:
        """The names of the types in the layers, commonest first. Routers are left out."""
        pieces = forward_pass(self.model, 1, Variant())[:-1]
        types = Counter(
            self.stored(piece).weights.name
            for piece in pieces
            if isinstance(piece, kind)
            and (isinstance(piece, Routed) or piece.block != Block.ROUTER)
        )
        return [name for name, _ in types.most_common()]


def _share(kernels: Counter[str], chosen: list[str]) -> float:
    return sum(kernels[name] for name in chosen) / max(kernels.total(), 1)


def _commonest(types: list[tuple[DType | None, int]]) -> DType | None:
    votes: Counter[DType] = Counter()
    for dtype, count in types:
        if dtype:
            votes[dtype] += count
    return votes.most_common(1)[0][0] if votes else None


def _activations(model: Architecture, given: Deployment, kernels: Kernels) -> tuple[DType, Source]:
    products = kernels[Job.PRODUCT]
    if model.dtype in (BF16, FP16):
        return model.dtype or BF16, Source.CONFIG
    full = [name for name in products if arithmetic_of(name) in ("fp32", "tf32")]
    if _share(products, full) > _MOST:
        return FP32, Source.TRACE
    every = [(names.half_type(name), n) for some in kernels.values() for name, n in some.items()]
    if named := _commonest(every):
        return named, Source.TRACE
    if given.weight_dtype in (BF16, FP16, FP32):
        return given.weight_dtype or BF16, Source.FLAG
    # Engines serve an FP32 checkpoint in 16 bits unless they are told otherwise.
    if model.dtype or model.scheme or given.weight_dtype:
        return BF16, Source.ASSUMED
    raise WithheldError(
        "neither the config nor the kernels' names give the weights' type: give --weight-dtype"
    )


def _stored(
    model: Architecture, flag: DType | None, products: Counter[str], wide: tuple[DType, Source]
) -> Stored:
    quantised = [name for name in products if names.is_quantised(name)]
    share = _share(products, quantised)
    named = _commonest([(names.quantised_type(name), products[name]) for name in quantised])
    if flag:
        weights, source = flag, Source.FLAG
    elif model.scheme and model.scheme.weights:
        weights, source = model.scheme.weights, Source.CONFIG
    elif named and share > _MOST:
        weights, source = named, Source.TRACE
    elif share > _FEW or model.scheme:
        raise WithheldError(_NO_TYPE)
    else:
        return Stored(wide[0], *wide)
    if weights in (BF16, FP16, FP32):
        return Stored(weights, weights, source)
    if model.scheme and model.scheme.weights_only and source == Source.CONFIG:
        return Stored(weights, wide[0], source)
    kernel = max(quantised, key=products.__getitem__, default="")
    return Stored(weights, names.input_type(kernel, weights, wide[0]), source)


def _weights(
    model: Architecture, given: Deployment, kernels: Kernels, wide: tuple[DType, Source]
) -> tuple[Stored, Stored | None]:
    products, flag = kernels[Job.PRODUCT], given.weight_dtype
    plain = _share(products, [name for name in products if names.plain_type(name)]) > 1 - _FEW
    if plain and not model.has_experts and model.scheme and not flag:
        raise MisfitError(
            "it is quantised, but the trace's matrix products are not. Give the config of the "
            "model that ran, or --weight-dtype"
        )
    pieces = forward_pass(model, 1, Variant())
    listed = not any(isinstance(piece, Product) and piece.storage for piece in pieces)
    only_experts = model.has_experts and plain
    if only_experts or (listed and model.has_experts):
        dense = Stored(wide[0], wide[0], Source.TRACE if only_experts else Source.CONFIG)
    else:
        dense = _stored(model, flag, products, wide)
    if not model.has_experts:
        return dense, None
    experts = _stored(model, flag, kernels[Job.EXPERTS] or products, wide)
    if experts.weights == wide[0] and experts.source in (Source.TRACE, Source.CONFIG):
        # An engine that quantises as it loads leaves no mark in the config, nor in every name.
        if dense.weights != wide[0]:
            return dense, Stored(dense.weights, dense.inputs, Source.ASSUMED)
        if not model.dtype:
            return dense, Stored(wide[0], wide[0], Source.ASSUMED)
    return dense, experts


def _cache(
    model: Architecture, given: Deployment, kernels: Kernels, wide: DType
) -> tuple[DType, Source]:
    if given.kv_dtype:
        return given.kv_dtype, Source.FLAG
    said = {names.has_fp8_cache(name) for name in kernels[Job.ATTENTION] + kernels[Job.CACHE_WRITE]}
    if True in said or False in said:
        return FP8 if True in said else wide, Source.TRACE
    return (model.kv_dtype, Source.CONFIG) if model.kv_dtype else (wide, Source.ASSUMED)


def _tensor_parallel(ranks: int | None, *, sums: bool, exchanges: bool) -> tuple[int, Source]:
    if exchanges:
        raise WithheldError(
            "the layers exchange tokens between GPUs, and the trace does not say how the model is "
            "split: give --tensor-parallel and, for experts, --expert-parallel"
        )
    if not sums:
        return 1, Source.TRACE if (ranks or 1) == 1 else Source.ASSUMED
    if not ranks or ranks == 1:
        raise WithheldError(
            "every layer has an all-reduce, but the trace does not say over how many GPUs: "
            "give --tensor-parallel"
        )
    return ranks, Source.ASSUMED


def _split(model: Architecture, given: Deployment, ranks: int | None, passes: list[Pass]) -> Split:
    def in_most_layers(job: Job) -> bool:
        return 2 * max(found.count(job) for found in passes) > max(len(model.layers), 2)

    sums, exchanges = in_most_layers(Job.ALL_REDUCE), in_most_layers(Job.EXCHANGE)
    if ranks and (given.tensor_parallel or 1) > ranks:
        raise MisfitError(
            f"--tensor-parallel is {given.tensor_parallel}, but the job has {counted(ranks, 'GPU')}"
        )
    if given.tensor_parallel:
        tensor, source = given.tensor_parallel, Source.FLAG
    elif given.expert_parallel and exchanges and not sums:
        tensor, source = 1, Source.ASSUMED
    else:
        tensor, source = _tensor_parallel(ranks, sums=sums, exchanges=exchanges)
    for heads in {layer.heads for layer in model.layers}:
        if not isinstance(heads, DeltaHeads) and heads.count % tensor:
            raise MisfitError(
                f"its {heads.count} attention heads cannot be split over {tensor} GPUs. "
                "Check --tensor-parallel"
            )
    if given.expert_parallel:
        return Split(tensor, source, max(given.expert_parallel, tensor), Source.FLAG)
    if exchanges and model.has_experts and ranks != tensor:
        raise WithheldError(
            "the layers exchange tokens between GPUs, and the trace does not say how many share "
            "the experts: give --expert-parallel"
        )
    return Split(tensor, source, tensor, Source.ASSUMED if tensor > 1 else source)


def find_setup(
    model: Architecture, given: Deployment, ranks: int | None, passes: list[Pass], kernels: Kernels
) -> Setup:
    wide = _activations(model, given, kernels)
    return Setup(
        model,
        wide[0],
        *_weights(model, given, kernels, wide),
        *_cache(model, given, kernels, wide[0]),
        _split(model, given, ranks, passes),
        given.context_length,
        given.decode_batch,
    )
