"""The forward passes of a trace: each one's batch, and its op calls in order."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rooflight.analysis.ops.settings import Batches
from rooflight.analysis.ops.work import Work
from rooflight.analysis.serving.kernels import Job, job_of
from rooflight.core.serving import Batch
from rooflight.core.trace import Ints, Trace, follow, ints


@dataclass(frozen=True, eq=False)
class Pass:
    batch: Batch
    step: int
    # Lines of `Work.instances`, with the row, job and time of each.
    calls: Ints
    rows: Ints
    jobs: Ints
    # With the wait for a predecessor, in which a kernel may already load its weights.
    ns: Ints
    # How many lie within the annotation. The engine may run the output head after it.
    inside: int

    def count(self, *jobs: Job) -> int:
        return int(np.isin(self.jobs[: self.inside], jobs).sum())

    @cached_property
    def attention_layers(self) -> Ints:
        """For each call, its layer among those with attention, or -1. Products part the layers."""
        attends = self.jobs == Job.ATTENTION
        attends[self.inside :] = False
        products = np.cumsum(np.isin(self.jobs, (Job.PRODUCT, Job.EXPERTS)))
        layers = np.full(len(attends), -1)
        parted, number = np.unique(products[attends], return_inverse=True)
        # Every layer has several products. With fewer, their names are unknown.
        if self.count(Job.PRODUCT) >= 2 * len(parted):
            layers[attends] = number
        return layers

    @property
    def layers_seen(self) -> int:
        return int(self.attention_layers.max(initial=-1)) + 1


def _jobs(work: Work) -> Ints:
    jobs = np.array([job_of(row.family, row.kernel) for row in work.rows], np.int64)
    return jobs[ints(work.instances["row"])]


def find_passes(trace: Trace, work: Work) -> list[Pass]:
    """Those of the GPU that ran the most."""
    if not (work.instances.height and trace.steps["phase"].count()):
        return []
    batches, jobs = Batches(trace), _jobs(work)
    row, step, device, first = (
        ints(work.instances[name]) for name in ("row", "step", "device", "launch")
    )
    chosen = work.instance_of >= 0
    time = (ints(trace.launches["dur_ns"]) + ints(trace.launches["wait_ns"].fill_null(0)))[chosen]
    ns = np.bincount(work.instance_of[chosen], time).astype(np.int64)
    annotation = batches.of_calls(follow(ints(trace.launches["call"]), first))
    devices, counts = np.unique(device, return_counts=True)
    own = np.flatnonzero((device == devices[counts.argmax()]) & (step >= 0))
    own = own[np.argsort(step[own], kind="stable")]
    passes = []
    for calls in np.split(own, np.flatnonzero(np.diff(step[own])) + 1):
        marked = _annotations(annotation[calls], jobs[calls])
        starts = [int(np.argmax(annotation[calls] == index)) for index in marked]
        for index, start, stop in zip(marked, starts, [*starts[1:], len(calls)], strict=False):
            part = calls[start:stop]
            inside = int(np.flatnonzero(annotation[part] == index).max()) + 1
            batch = batches.all[index] or Batch(None)
            passes.append(
                Pass(batch, int(step[part[0]]), part, row[part], jobs[part], ns[part], inside)
            )
    return passes


def _annotations(of_calls: Ints, jobs: Ints) -> list[int]:
    """Those of a step, in order. One that only wraps another has no layers of its own."""
    marked = list(dict.fromkeys(of_calls[of_calls >= 0].tolist()))
    products = Counter(of_calls[jobs == Job.PRODUCT].tolist())
    return [index for index in marked if products[index] > 1] or marked[-1:]


def kernels_by_job(passes: list[Pass], work: Work) -> dict[Job, Counter[str]]:
    """How often each kernel ran within the annotations."""
    calls = np.bincount(np.concatenate([found.rows[: found.inside] for found in passes]))
    kernels: dict[Job, Counter[str]] = defaultdict(Counter)
    for number in np.flatnonzero(calls).tolist():
        row = work.rows[number]
        kernels[job_of(row.family, row.kernel)][row.kernel] += int(calls[number])
    return kernels
