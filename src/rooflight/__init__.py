"""Why is this GPU step slow, what should be fixed first, and how much would that gain?

The names in `__all__` are the public API; every submodule is private. Each is imported when
first used, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING

from rooflight.core import files as _files
from rooflight.core import forks as _forks  # noqa: F401 (it must see forks from now on)
from rooflight.core.errors import RooflightError
from rooflight.core.version import __version__

if TYPE_CHECKING:
    from rooflight._api.costs import cost_model
    from rooflight._api.diff import Diff, diff
    from rooflight._api.fold import MlirFold, OnnxFold, fold_mlir, fold_onnx
    from rooflight._api.gemm import plan_gemm
    from rooflight._api.graph import ExecutionGraph, execution_graph
    from rooflight._api.job.report import JobReport, analyze_job
    from rooflight._api.prediction import Prediction, predict
    from rooflight._api.record import Recording, record
    from rooflight._api.report import Report, analyze
    from rooflight._api.reproduce import Reproduction, reproduce
    from rooflight._api.shapes import check_shapes
    from rooflight.analysis.fixes.what_if import WhatIf
    from rooflight.core.cost import Cost, UnknownCostError
    from rooflight.core.device import Device
    from rooflight.core.opcall import OpCall
    from rooflight.core.tensor import Tensor
    from rooflight.devices import load_device

_NAMES_BY_MODULE = {
    "_api.costs": ("cost_model",),
    "_api.diff": ("Diff", "diff"),
    "_api.fold": ("MlirFold", "OnnxFold", "fold_mlir", "fold_onnx"),
    "_api.gemm": ("plan_gemm",),
    "_api.graph": ("ExecutionGraph", "execution_graph"),
    "_api.job.report": ("JobReport", "analyze_job"),
    "_api.prediction": ("Prediction", "predict"),
    "_api.record": ("Recording", "record"),
    "_api.report": ("Report", "analyze"),
    "_api.reproduce": ("Reproduction", "reproduce"),
    "_api.shapes": ("check_shapes",),
    "analysis.fixes.what_if": ("WhatIf",),
    "core.cost": ("Cost", "UnknownCostError"),
    "core.device": ("Device",),
    "core.opcall": ("OpCall",),
    "core.tensor": ("Tensor",),
    "devices": ("load_device",),
}

__all__ = [
    "Cost",
    "Device",
    "Diff",
    "ExecutionGraph",
    "JobReport",
    "MlirFold",
    "OnnxFold",
    "OpCall",
    "Prediction",
    "Recording",
    "Report",
    "Reproduction",
    "RooflightError",
    "Tensor",
    "UnknownCostError",
    "WhatIf",
    "__version__",
    "analyze",
    "analyze_job",
    "check_shapes",
    "cost_model",
    "diff",
    "execution_graph",
    "fold_mlir",
    "fold_onnx",
    "load_device",
    "plan_gemm",
    "predict",
    "record",
    "reproduce",
]


def _holds_trace(path: str, *, besides_recordings: bool) -> bool:
    from rooflight.readers.formats import holds_trace

    return holds_trace(path, besides_recordings=besides_recordings)


_files.trace_tests.append(_holds_trace)


def __getattr__(name: str) -> object:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module 'rooflight' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
