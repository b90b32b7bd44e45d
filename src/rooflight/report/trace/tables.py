"""The report as Polars frames."""

from collections.abc import Mapping, Sequence

import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.timeline.idle import Cause
from rooflight.core.schemas.job import JobDocument
from rooflight.core.schemas.report import ReportDocument
from rooflight.core.trace import Schema, references
from rooflight.report.trace.model import STAGE_NAMES, module_paths

_OPS: Schema = {
    **dict.fromkeys(("name", "family", "shape"), pl.String),
    **dict.fromkeys(("calls", "launches"), pl.Int64),
    "gpu_us": pl.Float64,
    **dict.fromkeys(("flops", "bytes"), pl.Int64),
    "floor_us": pl.Float64,
    "bound": pl.String,
    "efficiency": pl.Float64,
    **dict.fromkeys(("basis", "peak", "link", "flag", "note", "reason", "kernel"), pl.String),
    "own_calls": pl.Int64,
    "own_us": pl.Float64,
    "typical_calls": pl.Int64,
    "typical_us": pl.Float64,
    "collective": pl.String,
    "wait_us": pl.Float64,
    "from_config": pl.String,
}
_FINDINGS: Schema = {
    **dict.fromkeys(("rule", "title"), pl.String),
    **dict.fromkeys(("saving_us", "saving_share"), pl.Float64),
    **dict.fromkeys(("where", "evidence", "action"), pl.String),
    "count_per_step": pl.Float64,
    "inferred": pl.Boolean,
    **dict.fromkeys(("saving_low_us", "saving_high_us"), pl.Float64),
}
_STAGES: Schema = {
    "name": pl.String,
    **dict.fromkeys(("gpu_us", "communication_us", "host_us", "launches"), pl.Float64),
    "flops": pl.Int64,
}
_MODULES: Schema = {
    **dict.fromkeys(("path", "class"), pl.String),
    **dict.fromkeys(("depth", "instances"), pl.Int64),
    **dict.fromkeys(("calls", "gpu_us", "self_us", "communication_us"), pl.Float64),
    **dict.fromkeys(("backward_us", "recompute_us"), pl.Float64),
    **dict.fromkeys(("flops", "backward_flops", "recomputed_flops", "vector_flops"), pl.Int64),
    "bytes": pl.Int64,
    "efficiency": pl.Float64,
}
_STEPS: Schema = {
    "number": pl.Int64,
    **dict.fromkeys(("name", "phase"), pl.String),
    "partial": pl.Boolean,
    "launches": pl.Int64,
    **dict.fromkeys(("host_us", "start_us", "window_us"), pl.Float64),
    **{f"{cause.key}_us": pl.Float64 for cause in Cause},
    "typical": pl.Boolean,
}


def _frame(schema: Schema, rows: Sequence[Mapping[str, object]]) -> pl.DataFrame:
    return pl.DataFrame(
        [
            pl.Series(name, [row[name] for row in rows], dtype, strict=False)
            for name, dtype in schema.items()
        ]
    )


def ops_table(report: ReportDocument) -> pl.DataFrame:
    return _frame(_OPS, report["ops"])


def findings_table(report: ReportDocument | JobDocument) -> pl.DataFrame:
    ranges = (finding["saving_range_us"] or (None, None) for finding in report["findings"])
    rows = [
        {**finding, "saving_low_us": low, "saving_high_us": high}
        for finding, (low, high) in zip(report["findings"], ranges, strict=True)
    ]
    return _frame(_FINDINGS, rows)


def steps_table(report: ReportDocument) -> pl.DataFrame:
    return _frame(
        _STEPS,
        [
            {**step, **{f"{cause}_us": us for cause, us in step["budget"].items()}}
            for step in report["steps"]
        ],
    )


def stages_table(report: ReportDocument) -> pl.DataFrame:
    return _frame(_STAGES, report["stages"])


def modules_table(report: ReportDocument) -> pl.DataFrame:
    return _frame(_MODULES, report["modules"])


def budget_table(report: ReportDocument | JobDocument) -> pl.DataFrame:
    budget = pl.DataFrame({"cause": list(report["budget"]), "us": list(report["budget"].values())})
    return budget.with_columns(share=(pl.col("us") / pl.col("us").sum()).fill_nan(None))


def launches_table(analysis: Analysis) -> pl.DataFrame:
    trace = analysis.trace
    launches, call = trace.launches, trace.launches["call"]
    return launches.select(
        "name",
        pl.col("kind").cast(pl.String),
        "device",
        "stream",
        start_us=(pl.col("start_ns") - analysis.window.start_ns) / 1000
        if trace.has_timeline
        else pl.lit(None, pl.Float64),
        dur_us=pl.col("dur_ns") / 1000,
        step=trace.steps["name"].gather(launches["step"]),
        call=trace.calls["name"].gather(call),
        op=trace.ops["name"].gather(launches["op"]),
        source=analysis.sources.lines_of(launches),
        module=analysis.sources.module.gather(call),
        op_row=references(analysis.work.row_of),
        earlier="earlier",
        stage=STAGE_NAMES.gather(analysis.stages.of_launch),
        module_path=module_paths(analysis, analysis.modules.of_launch),
    ).filter(analysis.window.selected)
