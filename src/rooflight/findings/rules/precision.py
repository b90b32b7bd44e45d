"""Products and convolutions run in FP32 on a GPU that is faster in narrower types."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from rooflight.analysis.model.stages import Stage
from rooflight.analysis.ops.roofline import Bound
from rooflight.analysis.ops.rows import ABOVE_ROOF, Row
from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.timeline.framework import Framework
from rooflight.core import assumptions
from rooflight.core.cost import Cost
from rooflight.core.device import Device
from rooflight.core.ops import Gemm
from rooflight.core.text import format_ns, format_share
from rooflight.core.trace import Floats, Ints, ints
from rooflight.costs.kernel_types import arithmetic_of
from rooflight.costs.times import Call, Workload, at_precision, carry, estimate
from rooflight.findings.advice import Need
from rooflight.findings.claims import Turn
from rooflight.findings.rule import Finding, NotCheckedError, Rule, Subject

_FAMILIES = ["gemm", "conv", "attention"]
# With this share of its matrix time in narrow types, a model has chosen its types. Its FP32
# products count only if they are no thin ones, like RoPE's or a router's, and take much time.
_MIXED, _THIN_SIDE, _MUCH = 0.02, 512, 0.15
# A type helps a shape if it leaves no more than this share of the time.
_HELPS = 0.9
# TF32 is one line and changes less, so it comes first if it gains this share of what 16 bits do.
_NEARLY_AS_GOOD = 0.8


@dataclass(frozen=True)
class _Option:
    precision: str
    launches: Ints
    # A line a launch: expected, at worst and at best.
    durations_ns: Floats
    edit: Edit
    saving_ns: float


def find(subject: Subject) -> Iterator[Finding]:
    analysis, device = subject.analysis, subject.analysis.device
    if analysis.trace.on_cpu or analysis.framework == Framework.GGML:
        return
    matrix = _with_arithmetic(subject)
    if matrix.height and not matrix["arithmetic"].count():
        raise NotCheckedError("no shapes")
    is_mixed = _time(matrix.filter(arithmetic="narrow")) > _MIXED * _time(matrix)
    wide = _worth_changing(subject, matrix, is_mixed=is_mixed)
    if not wide.height:
        return
    if device is None:
        raise NotCheckedError("no device")
    # Products and convolutions each have a switch. Where one is on, the library chose FP32.
    allowed = matrix.filter(arithmetic="tf32")["family"].unique().to_list()
    switchable = wide.filter(~pl.col("family").is_in([*allowed, "attention"]))
    half = "bf16" if "matrix_bf16" in device.peak_tflops else "fp16"
    tf32, narrow = (
        _option(subject, device, switchable, "tf32"),
        _option(subject, device, wide, half),
    )
    if tf32 and (not narrow or tf32.saving_ns >= _NEARLY_AS_GOOD * narrow.saving_ns > 0):
        yield _finding(subject, wide, tf32, narrow, is_mixed=is_mixed)
    elif narrow:
        yield _finding(subject, wide, narrow, tf32, is_mixed=is_mixed)


def _time(launches: pl.DataFrame) -> float:
    return float(launches["dur_ns"].sum())


def _with_arithmetic(subject: Subject) -> pl.DataFrame:
    """The launches of matrix ops, each with "fp32", "tf32", "narrow" or null."""
    rows = subject.analysis.work.rows
    matrix = subject.kernels.filter(pl.col("family").is_in(_FAMILIES))
    # Joining on two columns copies every key, and kernels' names are long.
    keys = matrix.select("row", pl.col("name").cast(pl.Categorical))
    pairs = keys.unique()
    kinds = [_arithmetic(rows[row], name) for row, name in pairs.iter_rows()]
    pairs = pairs.with_columns(arithmetic=pl.Series(kinds, dtype=pl.String))
    found = keys.join(pairs, on=["row", "name"], how="left", maintain_order="left")
    return matrix.with_columns(found["arithmetic"])


def _arithmetic(row: Row, kernel: str) -> str | None:
    if not (row.cost and row.cost.matrix and row.cost.precision):
        return arithmetic_of(kernel)
    if row.cost.precision == "tf32":
        return "tf32"
    if row.cost.precision != "fp32":
        return None if row.cost.precision in ("fp64", "complex64", "complex128") else "narrow"
    # A generated kernel's name does not say TF32, but FP32 cannot beat its roof.
    on_tf32 = row.floor and row.floor.peak == "matrix_tf32"
    computes = row.floor and row.floor.bound == Bound.COMPUTE and not row.saves_products
    too_fast = computes and (row.efficiency or 0) > ABOVE_ROOF
    return "tf32" if on_tf32 or too_fast or arithmetic_of(row.kernel) == "tf32" else "fp32"


def _worth_changing(subject: Subject, matrix: pl.DataFrame, *, is_mixed: bool) -> pl.DataFrame:
    analysis = subject.analysis
    wide = matrix.filter(pl.col("arithmetic").is_in(["fp32", "tf32"]))
    if not wide.height:
        return wide
    launches = ints(wide["launch"])
    # An optimizer's own products, such as Shampoo's, need their precision.
    in_optimizer = analysis.stages.of_launch[launches] == Stage.OPTIMIZER
    wide = wide.filter(~subject.claims.launches[launches] & ~in_optimizer)
    if not is_mixed:
        return wide
    thin = [number for number, row in enumerate(analysis.work.rows) if _is_thin(row)]
    wide = wide.filter(~pl.col("row").is_in(thin))
    return wide if subject.share_of_compute(ints(wide["launch"])) > _MUCH else wide.clear()


def _is_thin(row: Row) -> bool:
    gemm = row.cost.shape if row.cost else None
    return isinstance(gemm, Gemm) and min(gemm.m, gemm.n, gemm.k) <= _THIN_SIDE


def _option(subject: Subject, device: Device, wide: pl.DataFrame, precision: str) -> _Option | None:
    analysis = subject.analysis
    if not wide.height or f"matrix_{precision}" not in device.peak_tflops:
        return None
    recorded, rows = ints(wide["dur_ns"])[:, None], analysis.work.rows
    fixed = np.minimum(recorded, analysis.shortest_kernel_ns)
    durations = np.empty((wide.height, 3))
    for now in ("fp32", "tf32"):
        same = (wide["arithmetic"] == now).to_numpy()
        by_name = fixed + (recorded - fixed) * _shares_without_shapes(device, now, precision)
        durations[same] = by_name[same]
    row_of = ints(wide["row"])
    shaped = np.array([bool(row.cost and row.cost.matrix and row.floor) for row in rows])[row_of]
    distinct, which = np.unique(row_of[shaped], return_inverse=True)
    if len(distinct):
        shares = _shares_by_shape([rows[row] for row in distinct], device, precision)
        durations[shaped] = recorded[shaped] * shares[which]
    durations = np.fmax(np.fmin(durations, recorded), fixed)
    helped = durations[:, 0] < _HELPS * recorded[:, 0]
    if not helped.any():
        return None
    launches, durations = ints(wide["launch"])[helped], durations[helped]
    edit = Edit(launches, durations[:, 0])
    return _Option(precision, launches, durations, edit, analysis.saving_ns(edit))


def _shares_by_shape(rows: list[Row], device: Device, precision: str) -> Floats:
    """Of each row's time, what is left: expected, at worst and at best."""
    calls = [row.call for row in rows]
    measured = np.array([max(row.dur_ns / row.calls, 1) for row in rows])
    after = carry(Workload(calls), measured, device, device, precision)
    shares: Floats = np.array([after.ns, after.high_ns, after.low_ns]).T / measured[:, None]
    # A kernel that is slow for another reason is not this rule's.
    retyped = Workload(at_precision(call, precision)[0] for call in calls)
    ideal = estimate(retyped, device).ns / estimate(Workload(calls), device).ns
    shares[~(ideal < _HELPS)] = 1
    return shares


def _shares_without_shapes(device: Device, now: str, precision: str) -> Floats:
    """A kernel of unknown size may be bound by its arithmetic, or by its bytes."""
    probes = [
        Call(Cost(flops=10**15, bytes=0, precision=kind, matrix=True), "gemm")
        for kind in (now, precision)
    ]
    before, after = estimate(Workload(probes), device).ns
    compute, memory = after / before, 1.0 if precision == "tf32" else 0.5
    casts = 1.0 if precision == "tf32" else assumptions.CASTS_WITHOUT_SHAPES
    expected, worst = np.sqrt(compute * memory) * casts, max(compute, memory) * casts**2
    return np.array([expected, worst, min(compute, memory)])


def _action(subject: Subject, wide: pl.DataFrame, option: _Option, *, is_mixed: bool) -> str:
    if option.precision == "tf32":
        families = set(wide.filter(pl.col("launch").is_in(option.launches.tolist()))["family"])
        switches = {"gemm": "cuda.matmul", "conv": "cudnn"}
        settings = " and ".join(
            f"torch.backends.{switch}.allow_tf32 = True"
            for family, switch in switches.items()
            if family in families
        )
        need = Need.ALLOW_TF32_ON_AMD if subject.vendor == "amd" else Need.ALLOW_TF32
        return subject.advise(need, settings=settings)
    if is_mixed:
        return subject.advise(Need.NARROW_THE_REST)
    if option.precision == "bf16":
        return subject.advise(Need.USE_BF16)
    # A trace that shows no stages may be of training too.
    stages = subject.analysis.stages
    infers = stages.known and not np.isin(stages.of_launch, [Stage.BACKWARD, Stage.OPTIMIZER]).any()
    return subject.advise(Need.USE_FP16 if infers else Need.TRAIN_IN_FP16)


def _with_casts_on_host(subject: Subject, option: _Option) -> float:
    """How many times as long the host takes if each op call gets a cast to launch."""
    analysis = subject.analysis
    if option.precision == "tf32" or analysis.framework != Framework.EAGER:
        return 1.0
    if not analysis.has_host_timeline:
        return 1.0
    stretches = analysis.lanes.stretches
    each = np.median(stretches.end - stretches.start) + np.median(
        ints(analysis.trace.calls["dur_ns"])
    )
    casts = subject.per_step(len(np.unique(analysis.work.instance_of[option.launches])))
    return 1 + float(casts * each) / max(analysis.replay.host_ns(Edit()), 1)


def _finding(
    subject: Subject, wide: pl.DataFrame, chosen: _Option, other: _Option | None, *, is_mixed: bool
) -> Finding:
    launches, name = chosen.launches, chosen.precision.upper()
    changed = wide.filter(pl.col("launch").is_in(launches.tolist()))
    convolves = _time(changed.filter(family="conv")) > _time(changed) / 2
    now = "TF32" if _time(changed.filter(arithmetic="tf32")) > _time(changed) / 2 else "FP32"
    action = _action(subject, wide, chosen, is_mixed=is_mixed)
    evidence = (
        f"They take {subject.time_of(launches)}{subject.a_step}, "
        f"{format_share(subject.share_of_compute(launches))} of the compute time, against an "
        f"estimated {format_ns(subject.per_step(chosen.durations_ns[:, 0].sum()))} in {name}."
    )
    assumes = [f"It assumes that the model is accurate enough in {name}."]
    if chosen.precision != "tf32":
        assumes += ["Other kernels are left as they are, though in 16 bits many move fewer bytes."]
    details = []
    if other and other.saving_ns > 0:
        evidence += f" {other.precision.upper()} instead would gain {format_ns(other.saving_ns)}."
        further = _action(subject, wide, other, is_mixed=is_mixed)
        details.append(f"For {other.precision.upper()}: {further}")
    rows = subject.analysis.work.rows
    unshaped = changed.filter(
        pl.col("row").is_in([n for n, row in enumerate(rows) if not row.cost])
    )
    by_names = _time(unshaped) > _time(changed) / 2
    return Finding(
        title=f"{'Convolutions' if convolves else 'Matrix products'} run in {now}"
        + (" in a 16-bit model" if is_mixed else ""),
        where=subject.place_of(launches),
        evidence=evidence,
        action=action,
        remedy=f"computing in {name}",
        variant=chosen.precision,
        edit=chosen.edit,
        least=Edit(
            launches, chosen.durations_ns[:, 1], host_factor=_with_casts_on_host(subject, chosen)
        ),
        most=Edit(launches, chosen.durations_ns[:, 2]),
        launches=launches,
        details=tuple(details),
        assumes=tuple(assumes),
        count_per_step=subject.per_step(len(launches)),
        caveats=("These kernels' sizes are unknown, so their new times are rough.",)
        if by_names
        else (),
    )


RULE = Rule("precision", find, turn=Turn.NARROWS)
