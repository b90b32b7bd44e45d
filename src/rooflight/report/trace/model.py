"""Throughput, stages and modules, as the report's JSON gives them."""

import numpy as np
import polars as pl

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.model.modules import summed_upwards
from rooflight.analysis.model.stages import Stage
from rooflight.analysis.model.throughput import MOST_UNKNOWN, count_tokens, measure_throughput
from rooflight.core.documents import us
from rooflight.core.schemas.model import (
    ModuleEntry,
    SlowestInstance,
    StageEntry,
    ThroughputTotals,
)
from rooflight.core.trace import Floats, Ints, ints, references
from rooflight.report.labels import NO_MODULE

# A figure of a module is given when this share of its time has one.
_MOSTLY = 0.5
STAGE_NAMES = pl.Series([stage.name.lower() for stage in Stage])


def module_paths(analysis: Analysis, modules: Ints) -> pl.Series:
    paths = pl.Series([module.path for module in analysis.modules.folded], dtype=pl.String)
    return paths.gather(references(modules))


def _rounded(value: float | None, digits: int = 6) -> float | None:
    return None if value is None else round(value, digits)


def throughput_json(analysis: Analysis) -> ThroughputTotals:
    load, step_ns = analysis.load, analysis.step_ns
    found, tokens = measure_throughput(load, step_ns), analysis.tokens_per_step
    if tokens is None and (counted := count_tokens(analysis.trace, analysis.work, load)):
        tokens = counted / analysis.step.divisor

    def each_second(count: float | None) -> float | None:
        return count * 1e9 / step_ns if count is not None and step_ns else None

    return {
        "step_launch_us": us(load.ns.sum()),
        "step_flops": None if found.flops is None else round(found.flops),
        "recomputed_flops": None if found.flops is None else round(found.recomputed_flops or 0),
        "tflops": _rounded(each_second(found.flops and found.flops / 1e12)),
        "mfu": _rounded(found.mfu),
        "hfu": _rounded(found.hfu),
        "unknown_flops_share": _rounded(found.unknown_share),
        "tokens_per_step": None if tokens is None else round(float(tokens), 3),
        "tokens_per_s": _rounded(each_second(tokens), 3),
        "samples_per_s": _rounded(each_second(analysis.samples_per_step), 3),
    }


def stages_json(analysis: Analysis) -> list[StageEntry]:
    load, stages, typical = analysis.load, analysis.stages, analysis.typical
    on_host = stages.known and analysis.trace.has_timeline
    host = stages.host_ns(typical.host_start, typical.host_end) / typical.count
    ns, flops, matrix, unknown, communication = (
        np.bincount(load.stage, values, len(Stage))
        for values in (
            load.ns,
            load.matrix_flops,
            load.matrix_ns,
            load.unknown_ns,
            load.communication_ns,
        )
    )
    launches = np.bincount(load.stage, minlength=len(Stage)) / max(analysis.step.divisor, 1)
    return [
        {
            "name": stage.name.lower(),
            "gpu_us": us(ns[stage]),
            "communication_us": us(communication[stage]),
            "host_us": us(host[stage]) if on_host else None,
            "launches": round(float(launches[stage]), 3),
            "flops": None if unknown[stage] > MOST_UNKNOWN * matrix[stage] else round(flops[stage]),
        }
        for stage in (Stage if stages.known else [Stage.OTHER])
    ]


def listed_modules(analysis: Analysis) -> Ints:
    """The folded modules that launch anything in the typical steps, then -1 for the rest."""
    modules, launches = analysis.modules, analysis.load.launches
    if not modules.folded:
        return np.zeros(0, np.int64)
    count = modules.with_contents(modules.own(modules.of_launch[launches], np.ones(len(launches))))
    listed = np.flatnonzero(count[:-1])
    return np.append(listed, -1) if len(listed) else listed


def modules_json(analysis: Analysis) -> list[ModuleEntry]:
    if not len(listed := listed_modules(analysis)):
        return []
    modules, load = analysis.modules, analysis.load
    owner = modules.of_launch[load.launches]

    def total(values: Floats) -> Floats:
        return modules.with_contents(modules.own(owner, values))

    backward, again = load.stage == Stage.BACKWARD, load.stage == Stage.RECOMPUTE
    own, ns, rated = modules.own(owner, load.ns), total(load.ns), total(load.rated_ns)
    backward_ns, again_ns = total(load.ns * backward), total(load.ns * again)
    communication = total(load.communication_ns)
    costed = total(load.costed_ns) >= _MOSTLY * ns
    counted = total(load.unknown_ns) <= MOST_UNKNOWN * total(load.matrix_ns)
    flops, vector, moved = total(load.matrix_flops), total(load.vector_flops), total(load.bytes)
    backward_flops = total(load.matrix_flops * backward)
    again_flops, floor = total(load.matrix_flops * again), total(load.floor_ns)
    calls, slowest = _calls(analysis), _slowest(analysis)

    def entry(at: int) -> ModuleEntry:
        module = modules.folded[at] if at >= 0 else None
        has_floor = rated[at] > 0 and rated[at] >= _MOSTLY * ns[at]
        return {
            "path": module.path if module else NO_MODULE,
            "class": module.kind if module else None,
            "name": module.name if module else NO_MODULE,
            "depth": module.depth if module else 0,
            "instances": len(module.instances) if module else 0,
            "calls": round(float(calls[at]), 3) if module and calls is not None else None,
            "gpu_us": us(ns[at]),
            "self_us": us(own[at]),
            "communication_us": us(communication[at]),
            "backward_us": us(backward_ns[at]),
            "recompute_us": us(again_ns[at]),
            "flops": round(flops[at]) if counted[at] else None,
            "backward_flops": round(backward_flops[at]) if counted[at] else None,
            "recomputed_flops": round(again_flops[at]) if counted[at] else None,
            "vector_flops": round(vector[at]) if costed[at] else None,
            "bytes": round(moved[at]) if costed[at] else None,
            "efficiency": round(float(floor[at] / rated[at]), 6) if has_floor else None,
            "slowest": slowest.get(at),
        }

    return list(map(entry, listed.tolist()))


def _calls(analysis: Analysis) -> Floats | None:
    modules = analysis.modules
    if not modules.tree.spans_are_calls:
        return None
    spans = modules.tree.spans.filter(~pl.col("repeat"))
    if len(analysis.window.steps):
        spans = spans.filter(analysis.typical.holds(ints(spans["start_ns"])))
    called = modules.of_instance[ints(spans["instance"])]
    return modules.own(called, np.ones(len(called))) / analysis.step.divisor


def _slowest(analysis: Analysis) -> dict[int, SlowestInstance]:
    """Of each module that stands for several instances."""
    modules, load = analysis.modules, analysis.load
    instances = modules.tree.instances
    own = np.bincount(modules.instance_of_launch[load.launches] + 1, load.ns, len(instances) + 1)
    time = summed_upwards(own[1:].astype(float), [instance.parent for instance in instances])
    return {
        at: {"name": instances[worst].path or instances[worst].name, "gpu_us": us(time[worst])}
        for at, module in enumerate(modules.folded)
        if len(module.instances) > 1
        for worst in [max(module.instances, key=time.__getitem__)]
    }
