"""Calls as arrays of what their times depend on, whatever the device."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntFlag, auto
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from rooflight.core.cost import Cost
from rooflight.core.kernel_constants import Group
from rooflight.core.ops import Attention, Gemm
from rooflight.core.tensor import DType
from rooflight.core.trace import Floats, Ints
from rooflight.costs.peaks import passes_of, wanted_rate

# Matrix units load rows in pieces of this many bytes.
_ALIGNMENT = 16
# Up to this many queries a sequence, as in speculative decoding, kernels split the keys instead.
_MOST_DECODE_QUERIES = 8
_TINY_SIDE, _MANY_MATRICES = 32, 256
_SIXTEEN_BITS = ("matrix_bf16", "matrix_fp16")
# PyTorch's loops that work out an address for each element, where they cannot load vectors.
_STRIDED_KERNEL = re.compile(
    r"(?<!vectorized_)(?<!templated_)elementwise_kernel|CatArrayBatchedCopy(?!_vec|_al)"
)
_GROUP_OF_FAMILY = {
    **dict.fromkeys(("elementwise", "copy", "fused", "optimizer"), Group.ELEMENTWISE),
    # Off the matrix units, a product is a matrix times a vector, which streams the matrix.
    "gemm": Group.ELEMENTWISE,
    **dict.fromkeys(("norm", "reduction"), Group.NORM),
    "softmax": Group.SOFTMAX,
}
MATRIX_FAMILIES = ("gemm", "attention", "conv", "moe")


class Call(NamedTuple):
    """One call of an op. Without a cost it has no estimate, but its time can still be carried."""

    cost: Cost | None
    family: str
    # The names of its kernels, longest first.
    kernels: tuple[str, ...] = ()


class Caveat(IntFlag):
    """Why a time is less sure than its constants' own error says. Each widens the range."""

    # Libraries have cliffs at these two kinds of shape.
    ODD_SIZE = auto()
    TINY_BATCHED = auto()
    # No measurement covers the type, or a backward pass of attention.
    UNMEASURED_KIND = auto()
    # The device has no peak for the type, so it is rated on a wider one's.
    OTHER_PEAK = auto()
    # The cost is an estimate, or lacks the FLOPs or the sizes of a matrix kernel.
    ROUGH_COST = auto()
    # There is no cost: the time was scaled by its family.
    NO_COST = auto()
    CLIFF = ODD_SIZE | TINY_BATCHED


@dataclass(frozen=True)
class Batch:
    """The calls of one group that run on one kind of units."""

    group: Group
    # Such as "matrix_bf16".
    rate: str
    # Their places in the workload.
    places: Ints
    # "flops", "bytes" and, where every call has a shape, its sizes.
    sizes: Mapping[str, Floats]
    caveats: Ints


class Workload:
    """Build it once, and ask about as many devices as needed."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self.calls = tuple(calls)

    def __len__(self) -> int:
        return len(self.calls)

    @cached_property
    def batches(self) -> list[Batch]:
        members = defaultdict(list)
        for place, (cost, family, kernels) in enumerate(self.calls):
            if cost is not None:
                rate = wanted_rate(cost, kernels)
                group = _group(cost, family, kernels, rate)
                sizes = _sizes(cost, rate)
                caveats = _caveats(cost, family, rate)
                members[group, rate, tuple(sizes)].append((place, caveats, *sizes.values()))
        batches = []
        for (group, rate, names), lines in members.items():
            places, flags, *columns = np.array(lines, float).T.copy()
            arrays = dict(zip(names, columns, strict=True))
            batches.append(Batch(group, rate, places.astype(int), arrays, flags.astype(int)))
        return batches


@lru_cache(maxsize=4096)
def _is_strided(kernel: str) -> bool:
    return bool(_STRIDED_KERNEL.search(kernel))


def _group(cost: Cost, family: str, kernels: tuple[str, ...], rate: str) -> Group:
    if cost.link != "memory":
        return Group.HOST_COPY if cost.link == "host" else Group.COLLECTIVE
    shape = cost.shape
    if isinstance(shape, Attention):
        if shape.q_len <= _MOST_DECODE_QUERIES and (shape.q_len == 1 or shape.q_len < shape.kv_len):
            return Group.DECODE_ATTENTION
        return Group.CAUSAL_ATTENTION if shape.causal else Group.ATTENTION
    if family == "attention":
        return Group.ATTENTION
    if family == "conv":
        return Group.CONV
    if cost.matrix:
        if rate in (*_SIXTEEN_BITS, "matrix_tf32"):
            return Group.GEMM
        return Group.GEMM_FP32 if rate in ("matrix_fp32", "matrix_fp64") else Group.GEMM_FP8
    group = _GROUP_OF_FAMILY.get(family, Group.IRREGULAR)
    is_strided = group == Group.ELEMENTWISE and kernels and _is_strided(kernels[0])
    return Group.STRIDED if is_strided else group


def _sizes(cost: Cost, rate: str) -> dict[str, float]:
    sizes: dict[str, float] = {"flops": cost.flops or 0, "bytes": cost.bytes}
    shape = cost.shape
    if not (cost.flops and cost.matrix):
        return sizes
    if cost.routed_bytes:
        return sizes | {"routed_bytes": cost.routed_bytes}
    if isinstance(shape, Gemm):
        # Products that share their second matrix run as one.
        batch = shape.b_batch or shape.batch
        rows = shape.m * shape.batch / batch
        return sizes | {"batch": batch, "m": rows, "n": shape.n, "k": shape.k}
    if isinstance(shape, Attention):
        return sizes | {
            "heads": shape.batch * shape.q_heads,
            "sharing": max(shape.q_heads / max(shape.kv_heads, 1), 1),
            "queries": shape.q_len,
            "keys": min(shape.kv_len, shape.window or shape.kv_len),
            "width": (shape.head_dim + shape.v_head_dim) / 2,
            "backward": shape.backward,
            "passes": passes_of(cost, rate),
        }
    return sizes


def _padded(gemm: Gemm) -> Gemm:
    """With every row of the three matrices ending on a piece. A vector has no rows."""
    if min(gemm.m, gemm.n) == 1 or not (gemm.m | gemm.n | gemm.k) % (2 * _ALIGNMENT):
        return gemm
    # Without strides, the product is taken for a linear layer's.
    rows: tuple[tuple[str, DType], ...] = (
        ("m" if gemm.a_transposed else "k", gemm.a_dtype),
        ("n" if gemm.b_transposed is False else "k", gemm.b_dtype),
        ("n", gemm.out_dtype),
    )
    sides = {"m": gemm.m, "n": gemm.n, "k": gemm.k}
    for side, dtype in rows:
        # Types that are stored in blocks have kernels of their own.
        if dtype.block <= 2:
            sides[side] += -sides[side] % max(_ALIGNMENT * dtype.block // dtype.block_bytes, 1)
    m, n, k = sides.values()
    return gemm if (m, n, k) == (gemm.m, gemm.n, gemm.k) else replace(gemm, m=m, n=n, k=k)


def _is_odd(cost: Cost, gemm: Gemm, rate: str) -> bool:
    on_vector_units = not cost.matrix or rate in ("matrix_fp32", "matrix_fp64")
    return not on_vector_units and _padded(gemm) is not gemm


def aligned(call: Call) -> Call:
    """The call with its odd sizes padded, if they are what keeps it from the fastest kernels."""
    cost = call.cost
    if not (cost and cost.flops and isinstance(gemm := cost.shape, Gemm)):
        return call
    if not _is_odd(cost, gemm, wanted_rate(cost, call.kernels)):
        return call
    padded = _padded(gemm)
    flops = 2 * padded.batch * padded.m * padded.n * padded.k
    return call._replace(cost=replace(cost, flops=flops, shape=padded))


def _caveats(cost: Cost, family: str, rate: str) -> int:
    found, shape = 0, cost.shape
    if isinstance(shape, Gemm):
        if _is_odd(cost, shape, rate):
            found |= Caveat.ODD_SIZE
        if shape.batch >= _MANY_MATRICES and sorted((shape.m, shape.n, shape.k))[1] < _TINY_SIDE:
            found |= Caveat.TINY_BATCHED
        measured = rate in (*_SIXTEEN_BITS, "matrix_fp8", "matrix_fp32")
        if not measured or shape.a_dtype != shape.b_dtype:
            found |= Caveat.UNMEASURED_KIND
    elif isinstance(shape, Attention):
        unusual = shape.backward or shape.mask_bytes or shape.dropout or shape.shared_kv
        if unusual or rate not in _SIXTEEN_BITS:
            found |= Caveat.UNMEASURED_KIND
    elif family in MATRIX_FAMILIES and (family != "conv" or not cost.flops):
        found |= Caveat.ROUGH_COST
    if cost.basis != "exact":
        found |= Caveat.ROUGH_COST
    return int(found)
