"""GEMMs whose last wave of tiles leaves compute units idle."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.replay.edit import Edit
from rooflight.core.errors import RooflightError
from rooflight.core.ops import Gemm
from rooflight.core.text import counted, format_ns, format_share
from rooflight.core.trace import Ints, ints
from rooflight.costs.times import Workload, aligned, estimate
from rooflight.devices import bundled_devices
from rooflight.findings.rule import Finding, NotCheckedError, Rule, Subject

if TYPE_CHECKING:
    from rooflight.gemm.plan.ranking import Plan
    from rooflight.gemm.waves import Waves

# Fuller waves than this are not worth a new kernel, nor is a smaller gain than the second.
_NEARLY_FULL = 0.9
_LEAST_GAIN = 0.05
_MOST_PLANNED = 12
# Of the shapes with the most idle time, so many are tried.
_MOST_TRIED = 250


@dataclass(frozen=True)
class TiledGemm:
    """The launches of one GEMM kernel, at one shape and grid."""

    row: int
    kernel: str
    workgroups: int | None
    launches: Ints
    dur_ns: int
    waves: "Waves"

    @property
    def idle_ns(self) -> float:
        return self.dur_ns * (1 - (self.waves.utilisation or 1))


@dataclass(frozen=True)
class Remedy:
    gemm: TiledGemm
    ran: "Plan"
    stream_k: "Plan"
    # The estimated time of one call, and the ends of its range.
    target_ns: float
    longest_ns: float
    shortest_ns: float


def tiled_gemms(analysis: Analysis) -> list[TiledGemm]:
    """Every GEMM with a shape and a tile, the most idle time first."""
    return analysis.once(_tiled_gemms)


def _tiled_gemms(analysis: Analysis) -> list[TiledGemm]:
    rows, device = analysis.work.rows, analysis.device
    shapes = {
        at: row.cost.shape
        for at, row in enumerate(rows)
        if row.cost and isinstance(row.cost.shape, Gemm) and not row.cost.is_loose
    }
    if not (shapes and device and device.compute_units) or analysis.trace.on_cpu:
        return []
    from rooflight.gemm.kernel_names import decode_kernel_name
    from rooflight.gemm.plan.values import Machine
    from rooflight.gemm.waves import observe

    try:
        machine = Machine.of(device)
    except RooflightError:
        return []
    own = np.flatnonzero(np.isin(analysis.work.row_of, list(shapes)) & analysis.typical.launches)
    groups = (
        analysis.trace.launches.select("name", "workgroups", "dur_ns")[own]
        .with_columns(
            row=analysis.work.row_of[own], launch=own, call=analysis.work.instance_of[own]
        )
        .group_by("row", "name", "workgroups", maintain_order=True)
        .agg(pl.col("launch"), pl.col("dur_ns").sum(), once=pl.col("call").is_unique().all())
    )
    found = []
    for row, kernel, workgroups, launches, dur_ns, once in groups.iter_rows():
        # An op that launches its kernel twice gives each launch only a part of its shape.
        name = decode_kernel_name(kernel) if once and kernel else None
        if name and (waves := observe(shapes[row], name, workgroups, machine)):
            found.append(TiledGemm(row, kernel, workgroups, np.array(launches), dur_ns, waves))
    return sorted(found, key=lambda gemm: -gemm.idle_ns)


def remedies(analysis: Analysis, gemms: list[TiledGemm]) -> list[Remedy]:
    """Where Stream-K is modelled to help, the largest gain first."""
    from rooflight.gemm.waves import against_stream_k

    found, fixed = [], analysis.shortest_kernel_ns
    partial = (gemm for gemm in gemms if (gemm.waves.utilisation or 1) <= _NEARLY_FULL)
    gemms = list(islice(partial, _MOST_TRIED))
    rows = [analysis.work.rows[gemm.row] for gemm in gemms]
    if analysis.device is None:
        return []
    good = estimate(Workload(aligned(row.call) for row in rows), analysis.device)
    for at, (gemm, row) in enumerate(zip(gemms, rows, strict=True)):
        if row.floor is None:
            continue
        mean = gemm.dur_ns / len(gemm.launches)
        best_possible, worth_it = float(good.low_ns[at]), (1 - _LEAST_GAIN) * mean
        if best_possible >= worth_it or not (plans := against_stream_k(gemm.waves)):
            continue
        ran, stream_k = plans
        # Only filling idle units counts, not doing without a reduction that the kernel has now.
        modelled = fixed + (mean - fixed) * stream_k.estimate.cost / ran.estimate.busiest
        if modelled < worth_it:
            target = max(modelled, best_possible)
            longest = min(target * good.high_ns[at] / good.ns[at], mean)
            shortest = max(target * good.low_ns[at] / good.ns[at], best_possible)
            found.append(Remedy(gemm, ran, stream_k, target, longest, shortest))
        if len(found) == _MOST_PLANNED:
            break
    return sorted(found, key=lambda one: len(one.gemm.launches) * one.target_ns - one.gemm.dur_ns)


@cache
def _device_option(name: str) -> str:
    return shlex.quote(name) if any(device.name == name for device in bundled_devices()) else "FILE"


def _only_a_library_fits(waves: "Waves") -> bool:
    from rooflight.gemm.plan.fit import Demands, generated_misfit

    request = waves.request
    tile = request.source.kernel.tile
    return generated_misfit(tile, request.problem, request.machine, Demands()) is not None


def plan_command(waves: "Waves") -> str:
    request = waves.request
    problem, kernel, name = request.problem, request.source.kernel, request.machine.name
    command = (
        f"rooflight gemm plan {problem.m} {problem.n} {problem.k} "
        f"--device {_device_option(name)} --tile {kernel.tile}"
    )
    command += " --library-tile" if _only_a_library_fits(waves) else ""
    for option, value, usual in (
        ("--batch", problem.batch, 1),
        ("--split-k", kernel.split_k, 1),
        ("--max-cus", request.settings.max_cus, 0),
    ):
        command += f" {option} {value}" if value != usual else ""
    return command


def _described(waves: "Waves") -> str:
    problem, kernel = waves.request.problem, waves.request.source.kernel
    batch = f"{problem.batch} x " if problem.batch > 1 else ""
    split = f" split {kernel.split_k} ways" if kernel.split_k > 1 else ""
    last = "its only wave" if waves.count == 1 else f"the last of {waves.count} waves"
    return (
        f"{batch}{problem.m}x{problem.n}x{problem.k} has {counted(waves.tiles, 'tile')}{split}, so "
        f"{last} leaves {waves.idle_in_last_wave} of {waves.units} compute units idle"
    )


def _detail(one: Remedy) -> str:
    waves, mean = one.gemm.waves, one.gemm.dur_ns / len(one.gemm.launches)
    unchecked = " (no grid recorded to check)" if waves.grid_check == "not recorded" else ""
    return (
        f"{_described(waves)}{unchecked}: {format_ns(mean)} a call, modelled "
        f"{format_ns(one.target_ns)} with Stream-K. `{plan_command(waves)}`"
    )


def _how(waves: "Waves") -> str:
    if _only_a_library_fits(waves):
        return ", but without --tile and --library-tile, writes one with a tile that Triton holds"
    return " writes it"


def find(subject: Subject) -> Iterator[Finding]:
    analysis = subject.analysis
    if not subject.rated_device().compute_units:
        raise NotCheckedError("no compute units in the device file")
    gemms = tiled_gemms(analysis)
    if not any(gemm.waves.policy for gemm in gemms):
        if any(row.family == "gemm" for row in analysis.work.rows):
            raise NotCheckedError("no GEMM with a known tile and grid")
        return
    claimed = subject.claims.launches
    unclaimed = [gemm for gemm in gemms if not claimed[gemm.launches].any()]
    if not (found := remedies(analysis, unclaimed)):
        return
    launches = np.concatenate([one.gemm.launches for one in found])
    calls = [len(remedy.gemm.launches) for remedy in found]
    means = np.array([remedy.gemm.dur_ns for remedy in found]) / calls

    def brought_to(call_ns: list[float]) -> Edit:
        recorded = ints(analysis.trace.launches["dur_ns"])[launches]
        return Edit(launches, recorded * np.repeat(call_ns / means, calls))

    worst, total_ns = found[0].gemm, sum(one.gemm.dur_ns for one in found)
    idle = sum(one.gemm.idle_ns for one in found) / total_ns
    yield Finding(
        title=f"Partial waves idle {format_share(idle)} of the compute units "
        f"in {counted(len(found), 'GEMM shape')}",
        where=analysis.sources.of_launches(worst.launches)
        or f"{analysis.work.rows[worst.row].name} {analysis.work.rows[worst.row].shape}",
        evidence=f"They take {format_ns(subject.per_step(total_ns))}{subject.a_step}. "
        f"{_described(worst.waves)}.",
        action=f"`{plan_command(worst.waves)}` shows the Stream-K launch that this gain is "
        f"modelled on; `rooflight gemm kernel` with the same arguments{_how(worst.waves)}.",
        remedy="filling those waves with Stream-K",
        edit=brought_to([remedy.target_ns for remedy in found]),
        least=brought_to([remedy.longest_ns for remedy in found]),
        most=brought_to([remedy.shortest_ns for remedy in found]),
        launches=np.sort(launches),
        details=tuple(map(_detail, found)),
        assumes=(
            "Each time is scaled by the plan's modelled cost, but not below the best that "
            "libraries reach at that shape. It assumes a Stream-K kernel as well tuned as "
            "this one.",
        ),
        count_per_step=subject.per_step(len(launches)),
    )


RULE = Rule("wave-quantization", find, reproduces=True)
