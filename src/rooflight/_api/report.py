"""Analysing a trace."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import polars as pl

from rooflight._api.profiles import Profile, read_profile
from rooflight._api.results import BaseReport
from rooflight._api.serving import checked_deployment, with_serving_inputs
from rooflight.analysis.analysis import Analysis, analyse
from rooflight.analysis.fixes.what_if import WhatIf, named_changes
from rooflight.core.copies import keeping_copies
from rooflight.core.device import Device
from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath, write_file
from rooflight.core.forks import require_working_polars
from rooflight.core.notices import Notice
from rooflight.core.paths import anchored
from rooflight.core.schemas.report import ReportDocument
from rooflight.devices import load_device
from rooflight.findings.ranking import Ranking
from rooflight.findings.what_if import predict
from rooflight.readers import read_trace
from rooflight.report.trace import tables
from rooflight.report.trace.document import build_document, report_notices
from rooflight.report.trace.markdown import report_markdown
from rooflight.report.trace.memory import memory_table
from rooflight.report.trace.terminal import summary

_MAX_COUNT = 1e15


class Report(BaseReport[ReportDocument]):
    """What `analyze` found. `str(report)` is the terminal summary."""

    _TABLES = ("ops", "findings", "budget", "steps", "launches")

    def __init__(self, analysis: Analysis, inputs: Iterable[StrPath]) -> None:
        self._analysis = analysis
        self._inputs = anchored(inputs)

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(self._analysis)

    def _build_document(self) -> ReportDocument:
        require_working_polars()
        # Its replay is large and short-lived, so it goes before the ranking's results pile up.
        _ = self._analysis.accuracy
        return build_document(self._analysis, self._ranking)

    @property
    def _notices(self) -> list[Notice]:
        return report_notices(self._analysis, self._document)

    def __str__(self) -> str:
        return summary(self._document)

    def to_markdown(self) -> str:
        return report_markdown(self._document)

    @property
    def ops(self) -> pl.DataFrame:
        """A row per op and shape, longest first."""
        return tables.ops_table(self._document)

    @property
    def steps(self) -> pl.DataFrame:
        """A row per step, with its budget."""
        return tables.steps_table(self._document)

    @property
    def launches(self) -> pl.DataFrame:
        """A row per launch, with its call, op, step and source line."""
        require_working_polars()
        return tables.launches_table(self._analysis)

    @property
    def stages(self) -> pl.DataFrame:
        """A row per stage of the typical step."""
        return tables.stages_table(self._document)

    @property
    def modules(self) -> pl.DataFrame:
        """A row per folded module, followed by those that it contains."""
        return tables.modules_table(self._document)

    @property
    def memory(self) -> pl.DataFrame:
        """A row per allocation or release; none unless they were recorded."""
        require_working_polars()
        return memory_table(self._analysis)

    def what_if(
        self,
        *,
        scale: Mapping[str, float] | None = None,
        remove: str | Iterable[str] = (),
        remove_sync: str | Iterable[str] = (),
        graph: bool = False,
    ) -> WhatIf:
        """Replay the steps with all of these changes.

        Ops go by name, family, kernel, module or glob pattern.
        """
        require_working_polars()
        edit, described = named_changes(
            self._analysis, scale or {}, _several(remove), _several(remove_sync), graph
        )
        return predict(self._analysis, edit, described, lambda: self._ranking)

    def write_html(self, path: StrPath) -> None:
        """Write the report as one page that needs no network."""
        self._write_page(path, self._document, None)

    def write_perfetto(self, path: StrPath) -> None:
        """Write the chosen steps, or else one typical step, as a small Chrome trace."""
        from rooflight.report.trace.perfetto import perfetto_trace

        require_working_polars()
        write_file(
            path, perfetto_trace(self._analysis, self._ranking.findings), inputs=self._inputs
        )

    def _write_page(self, path: StrPath, document: ReportDocument, command: str | None) -> None:
        from rooflight.report.trace.page.build import build_page

        require_working_polars()
        page = build_page(self._analysis, self._ranking, document, command)
        write_file(path, page, inputs=self._inputs)


def _several(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@keeping_copies()
def analyze(
    trace: StrPath | Profile,
    *,
    device: StrPath | Device | None = None,
    steps: int | str | Iterable[int | str] | None = None,
    capture: StrPath | None = None,
    model_config: StrPath | None = None,
    execution_trace: StrPath | None = None,
    libraries: str | Iterable[str] = (),
    progress: Callable[[float], None] | None = None,
    tokens: float | None = None,
    samples: float | None = None,
    weight_dtype: str | None = None,
    kv_dtype: str | None = None,
    tensor_parallel: int | None = None,
    expert_parallel: int | None = None,
    context_length: int | None = None,
    decode_batch: int | None = None,
) -> Report:
    """Analyse a trace: a path, or a `torch.profiler.profile` that has ended.

    `device` is a bundled name, a device file or a `Device`; by default the trace tells.
    `steps` takes numbers, ranges such as "3-5", "first", "last" or a phase.
    `capture` is the trace, or folder of traces, of the graphs' capture: it holds their shapes.
    `model_config` is a Hugging Face config.json, for the sizes that no trace holds.
    `execution_trace` is PyTorch's execution trace of the same run, for the data edges.
    `libraries` are kernel libraries to check the attention shapes against.
    `progress` is called with the share of the file that has been read.
    `tokens` and `samples` are what a step handles on one GPU, for the rate a second.
    `weight_dtype`, `kv_dtype`, `tensor_parallel`, `expert_parallel`, `context_length` and
    `decode_batch` say how the model of `model_config` was served, where neither it nor the
    trace does.
    """
    for noun, count in (("tokens", tokens), ("samples", samples)):
        if count is not None and not 0 < count < _MAX_COUNT:
            raise RooflightError(
                f"a step cannot have {count:g} {noun}", hint="Give their number, such as 4096."
            )
    deployment = checked_deployment(
        model_config,
        weight_dtype,
        kv_dtype,
        tensor_parallel,
        expert_parallel,
        context_length,
        decode_batch,
    )
    files = (trace, capture, model_config, execution_trace)
    inputs: list[StrPath] = [path for path in files if isinstance(path, str | os.PathLike)]
    if not isinstance(steps, int | str | None):
        steps = ",".join(map(str, steps))
    named = None if isinstance(device, Device) else device
    given = {"--steps": steps, "--capture": capture, "--device": named}
    options = [word for pair in given.items() if pair[1] is not None for word in map(str, pair)]
    if device is not None and not isinstance(device, Device):
        inputs.append(device)
        device = load_device(device)
    libraries = _several(libraries)
    loaded = (
        read_trace(trace, progress) if isinstance(trace, str | os.PathLike) else read_profile(trace)
    )
    if execution_trace is not None:
        from rooflight.readers.execution_trace import with_execution_trace

        loaded = with_execution_trace(loaded, execution_trace)
    loaded = with_serving_inputs(loaded, capture, model_config, deployment)
    analysis = analyse(loaded, device, steps, libraries)
    analysis = replace(
        analysis, tokens_per_step=tokens, samples_per_step=samples, options=tuple(options)
    )
    return Report(analysis, [*inputs, *libraries])
