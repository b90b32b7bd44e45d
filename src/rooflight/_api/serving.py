"""The inputs that a serving trace needs beside itself: its graphs' capture and the model config."""

import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path

from rooflight.analysis.capture.graphs import CapturedGraph, find_graphs
from rooflight.analysis.capture.joining import join_capture, replayed
from rooflight.analysis.serving.steps import with_stated_batch
from rooflight.core.architecture import STORED_TYPES
from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath
from rooflight.core.notices import Notice
from rooflight.core.serving import Deployment
from rooflight.core.tensor import DType
from rooflight.core.text import counted, quoted
from rooflight.core.trace import Trace
from rooflight.readers import read_trace
from rooflight.readers.job_files import holds_files, traces_under
from rooflight.readers.model_config import read_model_config

MAX_CAPTURE_FILES = 4096
MAX_GPUS, MAX_CONTEXT, MAX_REQUESTS = 100_000, 10**9, 10**6
_CACHE_TYPES = ("bf16", "fp16", "fp32", "fp8", "int8", "nvfp4")
# As the engines' own flags spell them.
_TYPE_SPELLINGS = {
    "bfloat16": "bf16",
    "float16": "fp16",
    "half": "fp16",
    "float32": "fp32",
    "fp8_e4m3": "fp8",
    "fp8_e5m2": "fp8",
}
_HINT = (
    "Profile the engine while it captures its graphs, with record_shapes=True; "
    "docs/serving.md shows how."
)


def _traces_in(folder: str) -> list[str]:
    files = traces_under(folder)
    if len(files) > MAX_CAPTURE_FILES:
        raise RooflightError(
            f"it holds more than the limit of {MAX_CAPTURE_FILES} traces",
            path=folder,
            hint="Name the folder that holds only the capture.",
        )
    return files


def _read_capture(path: StrPath) -> tuple[list[CapturedGraph], int, list[Notice]]:
    """Its graphs, the number of files that held any, and warnings."""
    in_folder = holds_files(os.fspath(path))
    graphs, files, skipped = [], 0, []
    for file in _traces_in(os.fspath(path)) if in_folder else [path]:
        try:
            found = find_graphs(read_trace(file))
        except RooflightError as error:
            if not in_folder:
                raise
            skipped.append(f"{Path(file).name} ({error.cause})")
            continue
        graphs += found
        files += bool(found)
    if not graphs:
        raise RooflightError("it records no graph being captured", path=path, hint=_HINT)
    if not any(call and call.args for graph in graphs for call in graph.calls):
        raise RooflightError("the capture was recorded without shapes", path=path, hint=_HINT)
    warning = Notice(
        "capture-files-skipped",
        f"skipped {counted(len(skipped), 'file')} in the capture folder: {'; '.join(skipped[:3])}",
    )
    return graphs, files, [warning] if skipped else []


def _joined(trace: Trace, capture: StrPath) -> Trace:
    graphs, files, warnings = _read_capture(capture)
    total = int(replayed(trace).sum())
    if not total:
        warnings.append(
            Notice("capture-unused", "the trace replays no graph, so the capture was not used")
        )
        return replace(trace, warnings=(*trace.warnings, *warnings))
    trace = join_capture(trace, graphs, files)
    assert trace.capture is not None
    warnings += [
        Notice(
            "capture-unmatched",
            f"{len(launches):,} of {counted(total, 'replayed launch', 'replayed launches')} "
            f"did not match the capture: {reason}",
            subject=reason,
        )
        for reason, launches in trace.capture.unmatched.items()
    ]
    return replace(trace, warnings=(*trace.warnings, *warnings))


def _stored_type(name: str | None, what: str, allowed: tuple[str, ...]) -> DType | None:
    if name is None:
        return None
    spelled = str(name).lower()
    spelled = _TYPE_SPELLINGS.get(spelled, spelled)
    if spelled not in allowed:
        raise RooflightError(
            f"cannot take {quoted(name)} as the type of the {what}",
            hint=f"Give one of {', '.join(allowed)}.",
        )
    return STORED_TYPES[spelled]


def _count(value: int | None, what: str, most: int) -> int | None:
    if value is not None and not (isinstance(value, Integral) and 1 <= value <= most):
        raise RooflightError(
            f"cannot take {quoted(value)} as the {what}",
            hint=f"Give a whole number from 1 to {most:,}.",
        )
    return value and int(value)


def checked_deployment(
    model_config: StrPath | None,
    weight_dtype: str | None,
    kv_dtype: str | None,
    tensor_parallel: int | None,
    expert_parallel: int | None,
    context_length: int | None,
    decode_batch: int | None,
) -> Deployment:
    deployment = Deployment(
        _stored_type(weight_dtype, "weights", tuple(STORED_TYPES)),
        _stored_type(kv_dtype, "cache", _CACHE_TYPES),
        _count(tensor_parallel, "tensor-parallel size", MAX_GPUS),
        _count(expert_parallel, "expert-parallel size", MAX_GPUS),
        _count(context_length, "context length", MAX_CONTEXT),
        _count(decode_batch, "number of decoding requests", MAX_REQUESTS),
    )
    if model_config is None and deployment != Deployment():
        raise RooflightError(
            "the types, the parallel sizes, the batch and its length need the model's config",
            hint="Give its config.json as --model-config.",
        )
    return deployment


def with_serving_inputs(
    trace: Trace, capture: StrPath | None, model_config: StrPath | None, deployment: Deployment
) -> Trace:
    if model_config is not None:
        config = read_model_config(model_config)
        config = replace(config, weight_dtype=deployment.weight_dtype or config.weight_dtype)
        trace = replace(trace, model_config=config, deployment=deployment)
        trace = with_stated_batch(trace)
    if capture is not None:
        return _joined(trace, capture)
    # A short script may capture and replay within one recording.
    if replayed(trace).any() and (own := find_graphs(trace)):
        return join_capture(trace, own, files=0)
    return trace
