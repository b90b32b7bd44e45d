"""Attention runs as separate products and a softmax, so its scores cross memory many times."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rooflight.analysis.fixes import changes
from rooflight.analysis.fixes.freed_memory import freed_bytes
from rooflight.analysis.fixes.fusion import gemm_of
from rooflight.analysis.ops.rows import Row
from rooflight.core import assumptions
from rooflight.core.device import Device
from rooflight.core.ops import Attention
from rooflight.core.text import format_bytes, format_ns
from rooflight.core.trace import Ints, ints
from rooflight.costs.formulas import attention_cost
from rooflight.costs.times import Call, Workload, estimate
from rooflight.findings.advice import Need
from rooflight.findings.claims import Turn
from rooflight.findings.estimates import basis_of
from rooflight.findings.rule import Finding, NotCheckedError, Rule, Subject


def _need(subject: Subject, launches: Ints) -> Need:
    sources = subject.analysis.sources
    # The backward pass, two thirds of a training step, runs outside that op.
    if sources.share_within(launches, "^aten::_scaled_dot_product_attention_math$") > 0.25:
        return Need.ATTENTION_FELL_BACK
    # The models of transformers that can switch all go through a function of this name.
    can_switch = sources.has_frame(r"modeling_\w+\.py\(\d+\): eager_attention_forward$")
    return Need.SWITCH_ATTENTION if can_switch else Need.FUSE_ATTENTION


def find(subject: Subject) -> Iterator[Finding]:
    device, analysis = subject.rated_device(), subject.analysis
    if not analysis.trace.has_order:
        raise NotCheckedError("no order of launches")
    rows, recorded = analysis.work.rows, ints(analysis.work.instances["dur_ns"])
    found = subject.fusable.attention
    kinds = list(dict.fromkeys((block.rows, block.remaining_bytes) for block in found))
    work = Workload(_fused([rows[row] for row in some], size, device) for some, size in kinds)
    times, place_of = estimate(work, device), {kind: place for place, kind in enumerate(kinds)}
    places = np.array([place_of[block.rows, block.remaining_bytes] for block in found], int)
    before = np.array([recorded[block.instances].sum() for block in found])
    gaining = np.flatnonzero(times.ns[places] < before)
    if not len(gaining):
        return
    blocks, places, before = [found[at] for at in gaining], places[gaining], before[gaining]
    after = times.ns[places]
    longest = times.high_ns[places]
    # NVIDIA's bundled constants are a serving engine's. The others were fitted to PyTorch's own.
    if device.vendor == "nvidia" and not device.kernel_times:
        longest = np.maximum(longest, assumptions.FRAMEWORK_ATTENTION_AT_WORST * after)
    edit, least, most = changes.fused(
        analysis,
        [block.instances for block in blocks],
        np.transpose([after, np.minimum(longest, before), times.low_ns[places]]),
    )
    by_shape: Counter[str] = Counter()
    for place, duration in zip(places.tolist(), before.tolist(), strict=True):
        by_shape[_described(work.calls[place])] += duration
    launches = changes.launches_of(analysis, np.concatenate([block.instances for block in blocks]))
    saved = subject.per_step(sum(block.saved_bytes for block in blocks))
    count = subject.per_step(len(blocks))
    by_edges = all(block.by_edges for block in blocks)
    method = "counted along recorded edges" if by_edges else "judged by the operands' sizes"
    yield Finding(
        title="Attention is not fused",
        where=analysis.sources.of_launches(launches) or by_shape.most_common(1)[0][0],
        evidence=(
            f"A product, a softmax and a product run apart {subject.often(len(blocks), 'time')}. "
            f"They take {format_ns(subject.per_step(before.sum()))} and move "
            f"{format_bytes(saved)} of scores."
        ),
        action=subject.advise(_need(subject, launches)),
        remedy="fusing attention",
        edit=edit,
        least=least,
        most=most,
        launches=launches,
        frees_bytes=freed_bytes(analysis, [block.instances for block in blocks], saved_too=True),
        details=(
            *(
                f"{shape}: {format_ns(subject.per_step(ns))}{subject.a_step}"
                for shape, ns in by_shape.most_common(4)
            ),
            f"Intermediate bytes that would disappear: {format_bytes(saved)}{subject.a_step}, "
            f"{method}.",
            f"Fused, they are estimated at {format_ns(subject.per_step(after.sum()))}"
            f"{subject.a_step}.",
        ),
        assumes=(
            "It is replayed with a good fused kernel at the same sizes, with no mask.",
            basis_of(times.origins[places[0]]),
        ),
        count_per_step=count,
    )


def _fused(rows: list[Row], remaining_bytes: int, device: Device) -> Call:
    """The one kernel that would do the work of these."""
    products = [(at, gemm) for at, row in enumerate(rows) if (gemm := gemm_of(row))]
    if not products or not all(rows[at].floor for at, _ in products):
        return Call(None, "attention")
    softmax = next((at for at, row in enumerate(rows) if row.family == "softmax"), 0)
    # The last product before the softmax makes the scores, or their gradient.
    largest = max(products, key=lambda pair: pair[1].batch * pair[1].m * pair[1].n)
    at, scores = next((pair for pair in reversed(products) if pair[0] < softmax), largest)
    made = rows[at].call.cost
    assert made is not None
    shape = Attention(
        batch=1,
        q_heads=scores.batch,
        kv_heads=scores.b_batch or scores.batch,
        q_len=scores.m,
        kv_len=scores.n,
        head_dim=scores.k,
        v_head_dim=scores.k,
        dtype=scores.a_dtype,
        backward="backward" in rows[softmax].name.lower() or len(products) > 2,
    )
    # NVIDIA's fused FP32 kernel runs on the TF32 units, whatever the setting.
    has_tf32 = device.vendor == "nvidia" and "matrix_tf32" in device.peak_tflops
    precision = "tf32" if made.precision == "fp32" and has_tf32 else made.precision
    cost = replace(
        attention_cost(shape), bytes=remaining_bytes, precision=precision, matrix=made.matrix
    )
    return Call(cost, "attention")


def _described(fused: Call) -> str:
    shape = fused.cost and fused.cost.shape
    assert isinstance(shape, Attention)
    return f"{shape.q_heads} x {shape.q_len} x {shape.kv_len} scores, head size {shape.head_dim}"


RULE = Rule("unfused-attention", find, turn=Turn.REPLACES)
