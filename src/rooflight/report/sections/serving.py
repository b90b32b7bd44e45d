"""Phases of a serving engine, graph replay, and the inputs that would give more of it a roof."""

from collections import Counter

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.capture.joining import replayed
from rooflight.core.documents import us
from rooflight.core.schemas.sections import (
    Assumption,
    ConfigEstimate,
    MissingSize,
    ModelConfigEntry,
    ReplayedGraphs,
    ServingPhase,
    ServingSection,
    UnmatchedReplay,
)
from rooflight.core.serving import ModelConfig
from rooflight.core.terminal import wrap
from rooflight.core.text import counted, format_ns, format_share
from rooflight.core.trace import Ints, Trace, ints, mask
from rooflight.report.sections import Section
from rooflight.report.serving_estimate import (
    basis_sentences,
    config_estimate,
    families_sentence,
    phases_of,
    phases_table,
    step_estimate,
)

_MOST_KERNELS = 5
_CAPTURE_ADVICE = (
    "For their shapes, profile the graphs' capture with record_shapes=True "
    "and give that trace as --capture."
)
_CONFIG_ADVICE = (
    "For their roofs and the step's floor, give the model's config.json as --model-config; "
    "--capture takes a trace of the graphs' capture."
)
_NO_OPS_ADVICE = "In a PyTorch program, torch.profiler and --capture would give their shapes."


def _phases(analysis: Analysis) -> list[ServingPhase]:
    steps = analysis.trace.steps.with_row_index("step").drop_nulls("phase")
    timed = analysis.work.instances.select(pl.col("step").cast(pl.UInt32), gpu_ns="dur_ns")
    phases = (
        timed.join(steps, on="step", maintain_order="left")
        .group_by("phase", maintain_order=True)
        .agg(pl.col("step").n_unique(), pl.col("gpu_ns").sum())
    )
    estimates = phases_of(analysis) if phases.height else {}
    return [
        {
            "phase": name,
            "steps": count,
            "gpu_us": us(ns),
            **step_estimate(estimates.get(name, "its steps were not chosen"), analysis.device),
        }
        for name, count, ns in phases.rows()
    ]


def _unmatched(analysis: Analysis, reason: str, rows: Ints) -> UnmatchedReplay:
    launches = analysis.trace.launches[rows]
    longest = launches.group_by("name").agg(pl.col("dur_ns").sum()).sort("dur_ns", "name")
    return {
        "reason": reason,
        "launches": launches.height,
        "gpu_us": us(int(launches["dur_ns"].sum())),
        "kernels": longest["name"].reverse().head(_MOST_KERNELS).to_list(),
    }


def _has_torch_ops(trace: Trace) -> bool:
    rows = trace.ops.filter(pl.col("name").str.starts_with("aten::")).head(1)["signature"]
    return any("untyped" not in trace.signatures[row].attrs for row in rows.drop_nulls())


def _advice(analysis: Analysis) -> str | None:
    trace = analysis.trace
    # With a config that can be counted, the reason for no estimate says what to do.
    config = trace.model_config
    if trace.capture or (config and config.architecture and trace.steps["phase"].count()):
        return None
    if trace.steps["phase"].count() and not config:
        return _CONFIG_ADVICE
    return _CAPTURE_ADVICE if _has_torch_ops(trace) else _NO_OPS_ADVICE


def _graphs(analysis: Analysis) -> ReplayedGraphs | None:
    trace, selected = analysis.trace, analysis.window.selected
    rows = np.flatnonzero(mask(replayed(trace)) & selected)
    # XLA's graphs are no engine's, and their kernels have their ops.
    if not len(rows) or trace.framework == "jax":
        return None
    launches, families = trace.launches["call", "op", "dur_ns"][rows], Counter[str]()
    time = np.bincount(analysis.work.row_of[rows], ints(launches["dur_ns"]))
    for row in np.flatnonzero(time).tolist():
        families[analysis.work.rows[row].family] += int(time[row])
    join = trace.capture
    left = {why: some[selected[some]] for why, some in join.unmatched.items()} if join else {}
    return {
        "replays": launches["call"].n_unique(),
        "launches": launches.height,
        "gpu_us": us(families.total()),
        "with_op": launches["op"].count(),
        "families": {family: us(ns) for family, ns in families.most_common()},
        "advice": _advice(analysis),
        "capture": None
        if join is None
        else {
            "files": join.files,
            "graphs": join.graphs,
            "graphs_used": join.graphs_used,
            "unmatched": [
                _unmatched(analysis, why, some) for why, some in left.items() if len(some)
            ],
        },
    }


def _missing_sizes(analysis: Analysis) -> list[MissingSize]:
    rows: dict[str, list[int]] = {}
    for number, row in enumerate(analysis.work.rows):
        if row.reason and row.lacks_size:
            rows.setdefault(row.reason, []).append(number)
    return [
        {
            "op": analysis.work.rows[numbers[0]].name,
            "reason": reason,
            "gpu_us": us(sum(analysis.work.rows[number].dur_ns for number in numbers)),
            "op_rows": numbers,
        }
        for reason, numbers in rows.items()
    ]


def _assumptions(analysis: Analysis) -> list[Assumption]:
    rows: dict[tuple[str, str], list[int]] = {}
    for number, row in enumerate(analysis.work.rows):
        if row.from_config:
            continue
        if row.cost and row.cost.note and row.cost.matrix and row.family in ("moe", "attention"):
            rows.setdefault((row.name, row.cost.note), []).append(number)
    return [{"op": op, "note": note, "op_rows": numbers} for (op, note), numbers in rows.items()]


def _config(config: ModelConfig) -> ModelConfigEntry:
    return {
        "windows": list(config.windows),
        "hidden_size": config.hidden_size,
        "experts": config.experts,
        "experts_per_token": config.experts_per_token,
        "expert_width": config.expert_width,
        "gated": config.gated,
        "weight_dtype": config.weight_dtype.name if config.weight_dtype else None,
    }


def _data(analysis: Analysis) -> ServingSection | None:
    if analysis.trace.framework == "ggml":
        return None  # its phases have a section of their own
    config = analysis.trace.model_config
    phases, graphs, missing = _phases(analysis), _graphs(analysis), _missing_sizes(analysis)
    if not (phases or graphs or missing or config):
        return None
    return {
        "phases": phases,
        "graphs": graphs,
        "model_config": _config(config) if config else None,
        "estimate": config_estimate(analysis) if config else None,
        "missing_sizes": missing,
        "assumptions": _assumptions(analysis),
    }


def _graph_line(graphs: ReplayedGraphs) -> str:
    launches = counted(graphs["launches"], "launch", "launches")
    replays = f"{launches} in {counted(graphs['replays'], 'graph replay')}"
    if graphs["capture"]:
        return f"{replays}; {graphs['with_op']:,} have their shapes from the capture."
    shares = [
        f"{family} {format_share(time / graphs['gpu_us'])}"
        for family, time in list(graphs["families"].items())[:4]
    ]
    return f"{replays}, classed by name: {', '.join(shares)}. {graphs['advice'] or ''}"


def _wrapped(texts: list[str]) -> list[str]:
    return [line for text in texts for line in wrap(text, "    ", "  ")]


def _estimate_lines(data: ServingSection, estimate: ConfigEstimate) -> list[str]:
    known = [entry for entry in data["phases"] if entry["basis"]]
    by_reason: dict[str, list[str]] = {}
    for entry in data["phases"]:
        if reason := entry["reason"]:
            opening = "In {}," if entry["basis"] else "No estimate for {}:"
            by_reason.setdefault(f"{opening} {reason}.", []).append(entry["phase"])
    texts = [text.replace("{}", " and ".join(names), 1) for text, names in by_reason.items()]
    longest = max(known, key=lambda entry: entry["gpu_us"])
    basis = f"{families_sentence(longest)} {basis_sentences(estimate)}".strip()
    return [*phases_table(known), *_wrapped([*texts[:2], basis])]


def _terminal(data: ServingSection) -> list[str]:
    estimate, graphs = data["estimate"], data["graphs"]
    missing = [f"{entry['op']} {entry['reason']}." for entry in data["missing_sizes"][:3]]
    if estimate and any(entry["basis"] for entry in data["phases"]):
        captured = [_graph_line(graphs)] if graphs and graphs["capture"] else []
        heading = "Serving, estimated from the model's config"
        return [heading, *_estimate_lines(data, estimate), *_wrapped(captured + missing)]
    phases = [
        f"{counted(entry['steps'], entry['phase'] + ' step')} "
        f"with {format_ns(entry['gpu_us'] * 1000)} of GPU work"
        for entry in data["phases"]
    ]
    lines = [f"{'; '.join(phases)}."] if phases else []
    if estimate and (phases or graphs):
        reason = estimate["reason"] or (data["phases"][0]["reason"] if phases else None)
        lines += [f"No estimate of the step: {reason}."] if reason else []
    lines += [_graph_line(graphs)] if graphs else []
    lines += missing + [f"{entry['op']} {entry['note']}." for entry in data["assumptions"][:2]]
    heading = "Serving" if phases else "Graphs" if graphs else "Model"
    return [heading, *_wrapped(lines)] if lines else []


SECTION = Section("serving", "Serving and graph replay", _data, _terminal)
