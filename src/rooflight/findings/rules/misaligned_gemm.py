"""Products with a side that is no multiple of 16 bytes, which the fast kernels cannot load."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from rooflight.analysis.fixes import changes
from rooflight.analysis.fixes.fusion import gemm_of
from rooflight.analysis.ops.rows import Row
from rooflight.core import assumptions
from rooflight.core.device import Device
from rooflight.core.ops import Gemm
from rooflight.core.tensor import FP16
from rooflight.core.text import counted, format_ns, shorten
from rooflight.core.trace import Floats, Ints, distinct, ints
from rooflight.costs.formulas import gemm_cost
from rooflight.costs.kernel_types import loaded_bytes
from rooflight.costs.times import Call, Caveat, Workload, aligned, estimate
from rooflight.findings.advice import Need
from rooflight.findings.claims import Turn
from rooflight.findings.rule import Finding, NotCheckedError, Rule, Subject

_ALIGNMENT_BYTES = 16
_MOST_SIZES = 4
# Large enough that its time is all arithmetic.
_PROBE = Gemm(8192, 8192, 8192, FP16, FP16, FP16)


class _Padding(NamedTuple):
    # Each size with what it becomes. There are none where only the kernel's name tells.
    sizes: tuple[tuple[int, int], ...]
    # The share of its time that a call then takes: expected, at worst and at best.
    shares: tuple[float, float, float]


def find(subject: Subject) -> Iterator[Finding]:
    analysis, device = subject.analysis, subject.analysis.device
    if analysis.trace.on_cpu or analysis.trace.framework == "ggml":
        return
    free = subject.unclaimed().filter(family="gemm")
    if not free.height:
        return
    if device is None:
        raise NotCheckedError("no device")
    rows, slowdown = analysis.work.rows, _usual_slowdown(device)
    by_sizes: dict[tuple[tuple[int, int], ...], dict[int, _Padding]] = defaultdict(dict)
    for number in free["row"].unique(maintain_order=True):
        if padding := _padding(rows[number], device, slowdown):
            by_sizes[padding.sizes][number] = padding
    longest = sorted(by_sizes.values(), key=lambda some: -sum(rows[row].dur_ns for row in some))
    for paddings in longest[:_MOST_SIZES]:
        launches = ints(free.filter(pl.col("row").is_in(list(paddings)))["launch"])
        yield _finding(subject, launches, paddings)
    if not longest and not any(gemm_of(row) or loaded_bytes(row.kernel) for row in rows):
        raise NotCheckedError("no shapes")


def _usual_slowdown(device: Device) -> float:
    calls = [Call(gemm_cost(replace(_PROBE, k=_PROBE.k + odd)), "gemm") for odd in (0, 1)]
    aligned, misaligned = estimate(Workload(calls), device).ns
    return float(np.nan_to_num(misaligned / aligned, nan=1.0))


def _padding(row: Row, device: Device, slowdown: float) -> _Padding | None:
    loaded, gemm = loaded_bytes(row.kernel), gemm_of(row)
    if loaded is not None and loaded >= _ALIGNMENT_BYTES:
        return None  # the caller has padded the strides
    less, more = assumptions.DOUBT_ODD_SIZE
    mean = max(row.dur_ns / row.calls, 1)
    if not (row.cost and gemm) or row.cost.is_loose:
        if loaded is None or mean < 2 * assumptions.COLD_KERNEL_NS:
            return None
        fixed = assumptions.COLD_KERNEL_NS / mean
        expected, worst, best = (
            fixed + (1 - fixed) / max(slowdown * doubt, 1) for doubt in (1, 1 / less, more)
        )
        return _Padding((), (expected, worst, best)) if expected < 1 else None
    padded = aligned(row.call)
    if padded == row.call and not loaded:
        return None
    times = estimate(Workload([row.call, padded]), device)
    if times.caveats[0] & Caveat.TINY_BATCHED:
        return None
    # Unless the name shows the slow kernel, the time has to.
    limit = times.ns[1] + assumptions.COLD_KERNEL_NS if loaded else times.slow_from_ns[1]
    if not mean > limit:
        return None
    # Beyond what misalignment is known to cost, something else may be at fault, and stay.
    worst = min(max(times.high_ns[1] / mean, 1 / (slowdown * more)), 1)
    after = padded.cost and padded.cost.shape
    assert isinstance(after, Gemm)
    pairs = {(gemm.m, after.m), (gemm.n, after.n), (gemm.k, after.k)}
    sizes = sorted(((size, new) for size, new in pairs if new != size), reverse=True)
    return _Padding(tuple(sizes), (times.ns[1] / mean, worst, times.low_ns[1] / mean))


def _finding(subject: Subject, launches: Ints, paddings: dict[int, _Padding]) -> Finding:
    analysis = subject.analysis
    rows, instances = analysis.work.rows, distinct(analysis.work.instance_of[launches])
    row_of, recorded = (
        ints(analysis.work.instances[name])[instances] for name in ("row", "dur_ns")
    )
    shares: Floats = np.array([paddings[row].shares for row in row_of.tolist()])
    edit, least, most = (changes.scaled(analysis, instances, column) for column in shares.T)
    longest = sorted(paddings, key=lambda row: -rows[row].dur_ns)
    worst, sizes = rows[longest[0]], paddings[longest[0]].sizes
    named = " and ".join(f"{size:,}" for size, _ in sizes)
    if sizes:
        title = f"Matrix products are slowed by the odd size{'s' if sizes[1:] else ''} {named}"
        padded = " and ".join(f"{size:,} to {padded:,}" for size, padded in sizes)
        action = subject.advise(Need.PAD_GEMM, padded=padded)
    else:
        title = "Matrix products run in kernels for misaligned operands"
        action = subject.advise(Need.ALIGN_VIEWS if gemm_of(worst) else Need.FIND_ODD_SIZE)
    loaded = loaded_bytes(worst.kernel)
    return Finding(
        title=title,
        where=subject.place_of(launches),
        evidence=f"There are {subject.often(len(instances), 'call')}, which take "
        f"{subject.time_of(launches)}, against an estimated "
        f"{format_ns(subject.per_step(float(recorded @ shares[:, 0])))} when aligned."
        + (f" Their kernel loads {counted(loaded, 'byte')} at a time." if loaded else ""),
        action=action,
        remedy="padding those matrices",
        identity=(named,),
        edit=edit,
        least=least,
        most=most,
        launches=launches,
        details=(
            *(
                f"{rows[row].shape or shorten(rows[row].kernel, 100)}: "
                f"{format_ns(mean := rows[row].dur_ns / rows[row].calls)} a call, estimated "
                f"{format_ns(mean * paddings[row].shares[0])} when aligned"
                for row in longest[:5]
            ),
        ),
        assumes=(
            "The gain takes the tensors to be made at the padded size, and not copied into it.",
        ),
        count_per_step=subject.per_step(len(instances)),
    )


RULE = Rule("misaligned-gemm", find, turn=Turn.PADS, reproduces=True)
