"""Decode steps for a trace without an engine's annotations, whose batch the user states."""

from dataclasses import replace

import polars as pl

from rooflight.core.notices import Notice
from rooflight.core.trace import STEPS, Role, Trace, bounds, follow, ints, step_at, table

# A layer has its attention, a product on either side of it, and an MLP.
_FEWEST_KERNELS = 4


def _replay_steps(trace: Trace, layers: int) -> pl.DataFrame:
    """Each lasts from one replay of the whole model to the next. A piece has fewer kernels."""
    sizes = trace.launches.drop_nulls("call").group_by("call").len()
    whole = trace.calls[sizes.filter(pl.col("len") >= _FEWEST_KERNELS * layers)["call"]]
    replays = whole.filter(pl.col("role") == Role.GRAPH_LAUNCH).sort("start_ns")
    if not replays.height:
        return table(STEPS)
    # With several GPUs in a process, the replays of one thread are the steps.
    replays = replays.filter(pl.col("thread") == replays["thread"][0])
    issued = trace.calls[trace.launches["call"].drop_nulls()]
    following = pl.col("start_ns").shift(-1, fill_value=int(bounds(issued)[1].max()))
    lengths = replays.with_columns(dur_ns=following - pl.col("start_ns"), phase=pl.lit("decode"))
    return table(STEPS, lengths)


def with_stated_batch(trace: Trace) -> Trace:
    """A batch that the annotations state overrules the user's."""
    model = trace.model_config and trace.model_config.architecture
    if not (trace.deployment.decode_batch and model):
        return trace
    if trace.steps["phase"].count():
        unused = Notice("batch-unused", "the steps state their batch, so --decode-batch is unused")
        deployment = replace(trace.deployment, decode_batch=None)
        return replace(trace, deployment=deployment, warnings=(*trace.warnings, unused))
    if trace.steps.height:
        return replace(trace, steps=trace.steps.with_columns(phase=pl.lit("decode")))
    steps = _replay_steps(trace, len(model.layers))
    of_call = step_at(steps, ints(trace.calls["start_ns"]))
    step = pl.Series(follow(of_call, ints(trace.launches["call"])), dtype=pl.Int32)
    return replace(
        trace, steps=steps, launches=trace.launches.with_columns(step=step.replace(-1, None))
    )
