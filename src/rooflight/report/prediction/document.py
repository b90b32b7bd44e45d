"""Everything that a prediction says, as plain JSON values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes.prediction import Predicted, Predictor, UnservedError
from rooflight.analysis.ops.rows import Row
from rooflight.analysis.timeline.idle import Cause
from rooflight.core.assumptions import USABLE_MEMORY
from rooflight.core.device import Device
from rooflight.core.documents import stamp, us
from rooflight.core.notices import texts
from rooflight.core.schemas.prediction import (
    PredictedOp,
    PredictionDocument,
    PredictionEntry,
    SourceEntry,
    UnservedEntry,
)
from rooflight.core.text import counted, format_ns, format_share, format_us
from rooflight.core.trace import Mask
from rooflight.core.version import __version__
from rooflight.costs.times import Caveat, Kinship
from rooflight.costs.times.workload import MATRIX_FAMILIES

# Each prediction lists this many ops, those that change most.
_MOST_OPS = 40
_RECORD_SHAPES = "; record with record_shapes=True, or give --capture"
# A smaller change of the step, or share of it, is not worth a word.
_NOTABLE = 0.03
_RESOLUTION = 0.002
_CLIFFS = {Caveat.TINY_BATCHED: "many tiny matrices", Caveat.ODD_SIZE: "an unaligned size"}


def build_prediction(
    analysis: Analysis,
    source: Device,
    targets: Sequence[Device],
    precision: str | None,
    host_factor: float,
) -> PredictionDocument:
    predictor = Predictor(analysis, source, precision, host_factor)
    recorded = _source(analysis, source, predictor)
    predictions, unserved = [], list[UnservedEntry]()
    for device in targets:
        try:
            predictions.append(_prediction(predictor, predictor.on(device), recorded, source))
        except UnservedError as reason:
            unserved.append({"device": device.name, "reason": str(reason)})
    predictions = _fastest_first(predictions)
    return {
        **stamp(),
        "rooflight": __version__,
        "source": recorded,
        "precision": precision,
        "host_factor": host_factor,
        "verdict": _verdict(recorded, predictions, precision),
        "predictions": predictions,
        "not_predicted": unserved,
        "assumptions": list(_assumptions(analysis, predictor, recorded, precision, host_factor)),
        "warnings": [*texts(analysis.warnings), *_warnings(analysis, predictor, precision)],
    }


def _fastest_first(predictions: list[PredictionEntry]) -> list[PredictionEntry]:
    """Steps that the host holds to one length are equal, and their kernels decide the order."""
    by_step = sorted(predictions, key=lambda entry: entry["step_us"])
    for faster, slower in pairwise(by_step):
        held = faster["limited_by"] == slower["limited_by"] == "host"
        if held and slower["gpu_step_us"] <= faster["step_us"] >= slower["step_us"] / (
            1 + _RESOLUTION
        ):
            slower["step_us"] = faster["step_us"]
    return sorted(by_step, key=lambda entry: (entry["step_us"], entry["kernel_us"]))


def _share(predictor: Predictor, rows: Mask) -> float:
    return round(float(predictor.kernel_ns[rows].sum() / (predictor.kernel_ns.sum() or 1)), 6)


def _source(analysis: Analysis, device: Device, predictor: Predictor) -> SourceEntry:
    costless = np.array([row.cost is None and row.family != "collective" for row in predictor.rows])
    return {
        "path": analysis.trace.path,
        "device": device.name,
        "steps": len(analysis.window.steps),
        "kernel_us": us(predictor.kernel_ns.sum()),
        "step_us": us(analysis.step_ns),
        "peak_memory_bytes": _peak_memory(analysis),
        "scaled_share": _share(predictor, costless),
        "estimated_share": _share(
            predictor, np.array([bool(row.from_config) for row in predictor.rows])
        ),
        "weight_bytes": analysis.estimate.held_weight_bytes,
    }


def _peak_memory(analysis: Analysis) -> int | None:
    memory = analysis.memory
    return memory.peak_bytes if memory and memory.has_totals else None


def _fits(recorded: SourceEntry, source: Device, target: Device) -> bool | None:
    peak_bytes = recorded["peak_memory_bytes"]
    if target.memory_gb and (recorded["weight_bytes"] or 0) > target.memory_gb * 2**30:
        return False
    if peak_bytes is None or not target.memory_gb:
        return None
    # What ran on the recording GPU runs on one that is as large, however full that was.
    as_large = source.memory_gb is not None and target.memory_gb >= source.memory_gb
    return as_large or peak_bytes <= USABLE_MEMORY * target.memory_gb * 2**30


def _prediction(
    predictor: Predictor, found: Predicted, source: SourceEntry, recorded_on: Device
) -> PredictionEntry:
    times = found.times
    change = predictor.row_ns * (predictor.factors(times.ns) - 1)
    on_cliff = (times.caveats & Caveat.CLIFF) > 0
    # A cliff may change by all of its time, whatever the model expects.
    weight = np.where(on_cliff, np.maximum(np.abs(change), predictor.row_ns), np.abs(change))
    listed = np.argsort(-weight, kind="stable")[:_MOST_OPS]
    listed = listed[np.argsort(change[listed], kind="stable")]
    lenders: Counter[str] = Counter()
    measured = np.zeros(len(change), np.bool_)
    for row, origin in enumerate(times.origins):
        if origin and origin.kinship == Kinship.SAME_DEVICE:
            measured[row] = True
        elif origin and origin.device:
            lenders[origin.device] += predictor.row_ns[row]
    return {
        "device": found.device.name,
        "kernel_us": us(found.kernel_ns),
        "kernel_range_us": list(map(us, found.kernel_range_ns)),
        "step_us": us(found.step_ns),
        "gpu_step_us": us(found.gpu_step_ns),
        "limited_by": found.limited_by.value,
        "fits_memory": _fits(source, recorded_on, found.device),
        "measured_share": _share(predictor, measured),
        "borrowed_from": [name for name, _ in lenders.most_common()],
        "cliff_share": _share(predictor, on_cliff),
        "ops": [
            _op(predictor, row, change[row], int(times.caveats[row])) for row in listed.tolist()
        ],
        "other_ops_change_us": us(change.sum() - change[listed].sum()),
    }


def _op(predictor: Predictor, index: int, change_ns: float, caveats: int) -> PredictedOp:
    row, before = predictor.rows[index], predictor.row_ns[index]
    return {
        "name": row.name,
        "shape": row.shape,
        "family": row.family,
        "calls": round(float(predictor.calls[index]), 3),
        "source_us": us(before),
        "predicted_us": us(before + change_ns),
        "change_us": us(change_ns),
        "scaled": row.cost is None,
        "cliff": next((text for flag, text in _CLIFFS.items() if caveats & flag.value), None),
    }


def _verdict(source: SourceEntry, predictions: list[PredictionEntry], precision: str | None) -> str:
    if not predictions:
        return "None of these devices could be predicted."
    best, unit = predictions[0], "step" if source["steps"] else "recorded work"
    at = f" in {precision.upper()}" if precision else ""
    ratio = best["step_us"] / (source["step_us"] or 1)
    before, after = format_us(source["step_us"]), format_us(best["step_us"])
    if abs(ratio - 1) < _NOTABLE:
        change = f"stay at about {before}"
    else:
        change = (
            f"take about {after} instead of {before}, "
            f"{format_share(abs(ratio - 1))} {'less' if ratio < 1 else 'more'}"
        )
    ties = sum(entry["step_us"] <= (1 + _NOTABLE) * best["step_us"] for entry in predictions) - 1
    rank = ", the fastest of these," if len(predictions) > 1 and not ties else ""
    sentences = [f"On the {best['device']}{rank}{at} the {unit} would {change}."]
    if ties:
        sentences.append(f"{counted(ties, 'other GPU')} would be within {_NOTABLE:.0%} of that.")
    if best["limited_by"] == "host":
        kept_up = format_us(best["gpu_step_us"])
        sentences.append(f"The host is the limit: if it kept up, that would be {kept_up}.")
    return " ".join(sentences)


def _assumptions(
    analysis: Analysis,
    predictor: Predictor,
    source: SourceEntry,
    precision: str | None,
    host_factor: float,
) -> Iterator[str]:
    if not analysis.has_host_timeline:
        yield "The trace does not show the host, so the idle time is kept as recorded."
    elif host_factor == 1:
        yield "Host time is kept as profiled; --host-factor scales it."
    else:
        yield f"Host time is {host_factor:g} times that of the profiled run."
    if source["scaled_share"]:
        yield (
            f"{format_share(source['scaled_share'])} of the kernel time has no shapes or no cost "
            "model, and is scaled by its family."
        )
    if source["estimated_share"]:
        yield (
            f"{format_share(source['estimated_share'])} of the kernel time has its sizes "
            "estimated from the model's config."
        )
    if any(row.family == "collective" for row in predictor.rows):
        yield "Collectives keep their waiting for other ranks; only their time on the link changes."
    if precision:
        yield (
            "Only matrix work changes its type, and pays for its casts. "
            "The effect on the model's results is not predicted."
        )
    if source["peak_memory_bytes"] is None:
        if analysis.trace.framework == "jax":
            yield "Whether the memory fits is unknown: the profile has no allocations."
        else:
            yield "To see whether the memory fits, record with profile_memory=True."


def _is_shapeless(row: Row) -> bool:
    return not row.cost or (row.from_config == "group" and row.family == "gemm")


def _warnings(analysis: Analysis, predictor: Predictor, precision: str | None) -> Iterator[str]:
    if analysis.trace.model_config and (reason := analysis.estimate.withheld):
        yield f"the steps' work is not estimated: {reason}"
    stalled = analysis.step.by_cause_ns[Cause.IDLE_WARM_UP]
    if stalled > _NOTABLE * analysis.step_ns:
        yield f"every step here holds {format_ns(stalled)} of warm-up; record a warm run"
    if not precision:
        return
    shapeless = _share(
        predictor,
        np.array([row.family in MATRIX_FAMILIES and _is_shapeless(row) for row in predictor.rows]),
    )
    if shapeless > _NOTABLE:
        yield (
            f"{format_share(shapeless)} of the kernel time is matrix "
            "work without shapes and types, "
            "and keeps its precision here"
        ) + ("" if analysis.trace.framework == "jax" else _RECORD_SHAPES)
    elif not predictor.changes_precision:
        yield f"no op would change to {precision}, so the precision has no effect here"
