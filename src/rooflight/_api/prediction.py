"""Predicting a traced step on other devices, or at another precision."""

import copy
import math
import os
from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from rooflight._api.display import Displayed
from rooflight._api.report import Report, analyze
from rooflight.core.device import Device
from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath, write_file
from rooflight.core.forks import require_working_polars
from rooflight.core.paths import anchored
from rooflight.core.schemas.prediction import PredictionDocument
from rooflight.core.text import shorten
from rooflight.costs.times import PRECISIONS
from rooflight.devices import bundled_devices, load_device
from rooflight.report.prediction.document import build_prediction
from rooflight.report.prediction.markdown import prediction_markdown
from rooflight.report.prediction.terminal import prediction_summary

MAX_HOST_FACTOR = 1000
_Target = StrPath | Device
_COLUMNS = {
    "device": pl.String,
    **dict.fromkeys(("kernel_us", "kernel_low_us", "kernel_high_us"), pl.Float64),
    **dict.fromkeys(("step_us", "gpu_step_us"), pl.Float64),
    "limited_by": pl.String,
    "fits_memory": pl.Boolean,
}


class Prediction(Displayed):
    """What `predict` found. `str(prediction)` is the terminal summary."""

    def __init__(self, document: PredictionDocument, inputs: Iterable[StrPath]) -> None:
        self._document = document
        self._inputs = anchored(inputs)

    def __str__(self) -> str:
        return prediction_summary(self._document)

    @property
    def verdict(self) -> str:
        return self._document["verdict"]

    def to_markdown(self) -> str:
        return prediction_markdown(self._document)

    def to_dict(self) -> dict[str, Any]:
        """What `rooflight predict --json` writes."""
        return dict(copy.deepcopy(self._document))

    @property
    def devices(self) -> pl.DataFrame:
        """A row per device, fastest first."""
        require_working_polars()
        rows = [
            {
                **entry,
                "kernel_low_us": entry["kernel_range_us"][0],
                "kernel_high_us": entry["kernel_range_us"][1],
            }
            for entry in self._document["predictions"]
        ]
        return pl.DataFrame({name: [row[name] for row in rows] for name in _COLUMNS}, _COLUMNS)

    def write_html(self, path: StrPath) -> None:
        """Write the prediction as one page that needs no network."""
        from rooflight.report.prediction.page import prediction_page

        write_file(path, prediction_page(self._document), inputs=self._inputs)


def predict(
    trace: StrPath | Report,
    *,
    on: _Target | Iterable[_Target] | None = None,
    precision: str | None = None,
    host_factor: float = 1.0,
    device: StrPath | Device | None = None,
    steps: int | str | Iterable[int | str] | None = None,
    capture: StrPath | None = None,
    model_config: StrPath | None = None,
    progress: Callable[[float], None] | None = None,
    weight_dtype: str | None = None,
    kv_dtype: str | None = None,
    tensor_parallel: int | None = None,
    expert_parallel: int | None = None,
    context_length: int | None = None,
    decode_batch: int | None = None,
) -> Prediction:
    """Estimate the typical step of a trace, or of a `Report`, on other devices.

    `on` takes names, device files or `Device`s, a comma-separated list, or "all". Without it, a
    `precision` or a `host_factor` is predicted on the recording device, and else on all.
    `precision` is "tf32", "bf16", "fp16" or "fp8". `host_factor` multiplies the host's time.
    The other arguments are those of `analyze`: `device` is the one that the trace was recorded on.
    """
    precision = _checked(precision, host_factor)
    named = _named(on)
    targets = [loaded for target in named for loaded in _loaded(target)]
    served = weight_dtype, kv_dtype, tensor_parallel, expert_parallel, context_length, decode_batch
    if not isinstance(trace, Report):
        trace = analyze(
            trace,
            device=device,
            steps=steps,
            capture=capture,
            model_config=model_config,
            progress=progress,
            weight_dtype=weight_dtype,
            kv_dtype=kv_dtype,
            tensor_parallel=tensor_parallel,
            expert_parallel=expert_parallel,
            context_length=context_length,
            decode_batch=decode_batch,
        )
    elif any(option is not None for option in (device, steps, capture, model_config, *served)):
        raise RooflightError(
            "a finished report has its device, steps and shapes already",
            hint="Give these options to analyze(), or give the trace.",
        )
    require_working_polars()
    source = _source(trace)
    targets = targets or ([source] if precision or host_factor != 1 else bundled_devices())
    distinct = [target for at, target in enumerate(targets) if target not in targets[:at]]
    document = build_prediction(trace._analysis, source, distinct, precision, float(host_factor))
    if not document["predictions"]:
        first = document["not_predicted"][0]
        raise RooflightError(
            f"the {first['device']} cannot be predicted, because {first['reason']}",
            path=document["source"]["path"],
            hint="Choose a GPU that runs this type, or add its rate to a device file.",
        )
    files = [target for target in named if not isinstance(target, Device)]
    return Prediction(document, [*trace._inputs, *files])


def _checked(precision: str | None, host_factor: float) -> str | None:
    if not (math.isfinite(host_factor) and 0 <= host_factor <= MAX_HOST_FACTOR):
        raise RooflightError(
            f"cannot scale the host's time by {host_factor:g}",
            hint=f"Give a factor from 0 to {MAX_HOST_FACTOR:,}: 0.5 is a host twice as fast.",
        )
    if precision is not None and precision.lower() not in PRECISIONS:
        raise RooflightError(
            f"cannot predict the precision '{shorten(precision, 20)}'",
            hint=f"Give one of {', '.join(PRECISIONS)}.",
        )
    return precision and precision.lower()


def _named(on: _Target | Iterable[_Target] | None) -> list[_Target]:
    given = [] if on is None else [on] if isinstance(on, str | os.PathLike | Device) else list(on)
    named: list[_Target] = []
    for target in given:
        is_list = isinstance(target, str) and not os.path.lexists(target)
        named += filter(None, map(str.strip, str(target).split(","))) if is_list else [target]
    if on is not None and not named:
        raise RooflightError(
            "no device was named", hint="Give names from `rooflight devices`, or all."
        )
    return named


def _loaded(target: _Target) -> list[Device]:
    if isinstance(target, str) and target.lower() == "all":
        return bundled_devices()
    device = target if isinstance(target, Device) else load_device(target)
    if device.vendor == "cpu":
        raise RooflightError(f"{device.name} is a CPU", hint="Only GPUs can be predicted.")
    return [device]


def _source(report: Report) -> Device:
    analysis = report._analysis
    if analysis.trace.on_cpu or not analysis.typical.launches.any():
        raise RooflightError(
            "it has no GPU work to carry to another device",
            path=analysis.trace.path,
            hint="Record the step on any GPU."
            if analysis.trace.framework == "jax"
            else "Record the step on any GPU, with record_shapes=True.",
        )
    if analysis.device is None:
        raise RooflightError(
            "the GPU that it was recorded on is unknown",
            path=analysis.trace.path,
            hint="Name that GPU with --device; `rooflight devices` lists the names.",
        )
    return analysis.device
