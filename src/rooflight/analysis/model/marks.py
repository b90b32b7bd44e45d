"""The ops and frames that tell which part of a model was running."""

from functools import cached_property

import numpy as np
import polars as pl

from rooflight.core import intervals
from rooflight.core.trace import Ints, Mask, Nest, Trace, follow, ints, mask

MODULE_FRAME = "nn.Module: "
ENGINE_OP = "autograd::engine::evaluate_function: "
# Every frame that a stage is known by lies in one of these files.
_TELLING_FRAME = (
    rf"^{MODULE_FRAME}|(checkpoint|dataloader|clip_grad|grad_scaler|_tensor)\.py\("
    r"|torch[/\\](optim|autograd)[/\\]"
)


def innermost_at(nest: Nest, thread: Ints, times: Ints) -> Ints:
    return intervals.innermost(nest, thread, times, times)


class Marks:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.parent = trace.op_nest.parent
        # -1 for each op, without the memory.
        self._no_ops: Ints = np.broadcast_to(np.int64(-1), len(self.parent))

    @cached_property
    def frames(self) -> pl.DataFrame:
        """The few frames that matter here, in their order."""
        frames = self._trace.frame_nest
        return frames.rows.filter(frames.matching(_TELLING_FRAME)).drop("parent")

    @cached_property
    def process_of_thread(self) -> Ints:
        trace = self._trace
        count = trace.thread_count
        names = [*trace.processes, *[""] * count][:count]
        return np.asarray(np.unique(names, return_inverse=True)[1])

    @cached_property
    def is_backward(self) -> Mask:
        """Over the ops: autograd's nodes, and the engine's wrappers around them."""
        ops = self._trace.ops
        named = self._trace.op_nest.matching(
            rf"^{ENGINE_OP}|^[\w:() ]+Backward\d*$|::AccumulateGrad$"
        )
        return (named & ~mask(ops["is_range"])) | mask(ops["forward_thread"] > 0)

    @cached_property
    def backward_around(self) -> Ints:
        """For each op, the innermost backward op that it is or lies in, or -1."""
        if not self.is_backward.any():
            return self._no_ops
        rows = np.arange(len(self.parent))
        return intervals.nearest_ancestor(rows, self.parent, self.is_backward)

    @cached_property
    def is_numbered(self) -> Mask:
        """Over the ops: forward ops that ran while autograd was recording."""
        return mask(self._trace.ops["sequence"] >= 0) & ~self.is_backward

    @cached_property
    def _makers(self) -> pl.DataFrame:
        """Ops repeat a number until one of them makes the node, so that is the last."""
        numbered = self._with_process(self.is_numbered)
        return numbered.unique(["thread", "sequence"], keep="last", maintain_order=True)

    @cached_property
    def forward_op(self) -> Ints:
        """For each backward op, the op that made its node, or -1."""
        if not (self.is_backward.any() and self.is_numbered.any()):
            return self._no_ops
        found = np.full(len(self.parent), -1)
        nodes = self._with_process(self.is_backward).filter(pl.col("sequence") >= 0)
        makers = self._makers.select("process", "sequence", maker="row", on="thread", at="start_ns")
        pairs = nodes.join(makers, on=["process", "sequence"]).filter(
            pl.col("at") < pl.col("start_ns")
        )
        # Each thread counts for itself, and the file does not say which thread has which id.
        group = ["process", "forward_thread"]
        votes = pairs.group_by(*group, "on").agg(
            count=pl.len(), delay=(pl.col("start_ns") - pl.col("at")).mean()
        )
        ranked = votes.sort("count", "delay", "on", descending=[True, False, False])
        chosen = ranked.unique(group, keep="first")
        pairs = pairs.join(chosen, on=[*group, "on"], how="semi", nulls_equal=True)
        found[ints(pairs["row"])] = ints(pairs["maker"])
        return found

    @cached_property
    def makes_node(self) -> Mask:
        """Over the ops: those that certainly added to autograd's graph."""
        sequence = pl.col("sequence")
        made = np.zeros(len(self.parent) + 1, np.bool_)
        made[ints(self._makers.filter(sequence < sequence.max().over("thread"))["row"])] = True
        made[self.forward_op] = True
        return made[:-1]

    @cached_property
    def issued(self) -> tuple[Ints, Ints]:
        """For each launch, the thread and the time of its call or else its op; -1 if neither."""
        trace = self._trace
        call, op = ints(trace.launches["call"]), ints(trace.launches["op"])
        thread, time = (
            np.where(
                call >= 0, follow(ints(trace.calls[name]), call), follow(ints(trace.ops[name]), op)
            )
            for name in ("thread", "start_ns")
        )
        if trace.ops["stage"].count():
            # Such ops have a place of their own, also where one call replays many of them.
            thread = np.where(op >= 0, follow(ints(trace.ops["thread"]), op), thread)
            time = np.where(op >= 0, follow(ints(trace.ops["start_ns"]), op), time)
        return thread, time

    def _with_process(self, wanted: Mask) -> pl.DataFrame:
        columns = ("thread", "start_ns", "sequence", "forward_thread")
        ops = self._trace.ops.select(columns).with_row_index("row").filter(wanted)
        return ops.with_columns(process=self.process_of_thread[ints(ops["thread"])])
