"""The setting of each op call in a serving engine: its step's batch, and its layer's window."""

import numpy as np
import polars as pl

from rooflight.core.annotations import SGLANG_STEP, VLLM_STEP, parse_batch
from rooflight.core.serving import Batch, ModelConfig, Requests, Setting
from rooflight.core.trace import Ints, Trace, bounds, follow, ints, step_at
from rooflight.costs.experts import ROUTERS, scored_experts
from rooflight.costs.registry import find_model, known_name


def _detail(batch: Batch | None) -> int:
    if batch is None:
        return -1
    return bool(batch.tokens) + any(requests.keys for requests in (batch.prefill, batch.decode))


class Batches:
    """The annotated forward passes of a trace."""

    def __init__(self, trace: Trace) -> None:
        self._call_starts = ints(trace.calls["start_ns"])
        marked = trace.ops.filter(trace.op_nest.matching(f"{VLLM_STEP}|{SGLANG_STEP}"))
        self._marked = marked.sort("start_ns").with_row_index("row")
        self.all = [parse_batch(name) for name in self._marked["name"]]
        # The user may state the batch of a trace that does not. Each step is then one pass.
        self._stated_steps: pl.DataFrame | None = None
        if requests := trace.deployment.decode_batch:
            self._stated_steps = trace.steps
            self.all = [Batch("decode", decode=Requests(requests, requests))] * trace.steps.height

    def of_calls(self, calls: Ints) -> Ints:
        """Each runtime call's index in `all`, or -1. Of two annotations, the more detailed."""
        times, best = follow(self._call_starts, calls), np.full(len(calls), -1)
        if self._stated_steps is not None:
            return np.where(calls >= 0, step_at(self._stated_steps, times), -1)
        detail = np.array([*map(_detail, self.all), -1])
        for pattern in (VLLM_STEP, SGLANG_STEP):
            ranges = self._marked.filter(pl.col("name").str.contains(pattern))
            start, end = bounds(ranges)
            last = np.searchsorted(start, times, side="right") - 1
            inside = (calls >= 0) & (times <= follow(end, last))
            found = follow(ints(ranges["row"]), np.where(inside, last, -1))
            best = np.where((found >= 0) & (detail[found] >= detail[best]), found, best)
        return best


def _window(config: ModelConfig | None, layer: int, calls: int) -> tuple[int | None, bool]:
    """The `layer`-th of a pass's `calls` calls. They must cover the config's layers exactly."""
    windows = config.windows if config else ()
    if len(set(windows)) == 1:
        return windows[0], True
    if windows and calls % len(windows) == 0:
        return windows[layer % len(windows)], True
    return None, False


def _routed_experts(trace: Trace) -> int | None:
    routers = [name for name in op_names(trace) if known_name(name) in ROUTERS]
    signatures = trace.ops.filter(pl.col("name").is_in(routers))["signature"].drop_nulls()
    counts = {scored_experts(trace.signatures[number]) for number in signatures.unique()}
    return counts.pop() if len(counts) == 1 else None


def op_names(trace: Trace) -> pl.Series:
    """Each once, and without those of the steps, which may be as many as the steps."""
    names = trace.op_nest.names
    return names.filter(~names.is_in(trace.steps["name"].implode()))


def settings_of(trace: Trace, instances: pl.DataFrame) -> tuple[list[Setting], Ints]:
    """The distinct settings, and which of them each op call has. Most have the first."""
    config, given = trace.model_config, trace.deployment
    ranks = max(given.expert_parallel or 0, given.tensor_parallel or 0) or trace.world_size
    numbers = {Setting(config=config, ranks=ranks, routed_experts=_routed_experts(trace)): 0}
    chosen = np.zeros(instances.height, np.int64)
    attending = [
        name
        for name in instances["op_name"].drop_nulls().unique()
        if (model := find_model(name)) and model.uses_setting and model.family == "attention"
    ]
    calls = instances.with_row_index("line").filter("modelled", pl.col("op_name").is_in(attending))
    if not calls.height:
        return list(numbers), chosen
    batches = Batches(trace)
    one_pass = ("batch", "device", "op_name")
    calls = calls.with_columns(batch=batches.of_calls(ints(calls["call"]))).select(
        "line", "batch", pl.int_range(pl.len()).over(one_pass), pl.len().over(one_pass).alias("of")
    )
    seen: dict[tuple[int, int | None, bool], int] = {}
    for line, index, layer, count in calls.iter_rows():
        key = (index, *_window(config, layer, count))
        if key not in seen:
            batch = batches.all[index] if index >= 0 else None
            setting = Setting(batch, config, key[1], key[2], ranks)
            seen[key] = numbers.setdefault(setting, len(numbers))
        chosen[line] = seen[key]
    return list(numbers), chosen
