"""The convolution library turns its operands into another layout, and back, at every call."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rooflight.analysis.fixes import changes
from rooflight.analysis.replay.edit import Edit
from rooflight.core import assumptions
from rooflight.core.tensor import Tensor
from rooflight.core.text import format_share
from rooflight.core.trace import Ints, follow, ints
from rooflight.findings.advice import Need
from rooflight.findings.claims import Turn
from rooflight.findings.rule import Finding, Rule, Subject

# cuDNN's two kernels, and MIOpen's for its implicit and its plain GEMMs.
_TRANSPOSE = (
    r"\b(nchwToNhwc|nhwcToNchw)\w*Kernel\b|^batched_transpose_\d+x\d+_"
    r"|^transpose_(NCHW2CNHW|CNHW2NCHW)"
)


def find(subject: Subject) -> Iterator[Finding]:
    analysis = subject.analysis
    if analysis.trace.framework == "jax":  # XLA chooses the layouts, whatever the user's are
        return
    launches = ints(subject.unclaimed().filter(pl.col("name").str.contains(_TRANSPOSE))["launch"])
    ranks = _ranks_to_convert(subject, launches)
    launches, ranks = launches[ranks > 0], ranks[ranks > 0]
    if not len(launches):
        return
    need = Need.CHANNELS_LAST_ON_AMD if subject.vendor == "amd" else Need.CHANNELS_LAST
    layout = "channels_last_3d" if (ranks == 5).mean() > 0.5 else "channels_last"
    # The convolution is still dispatched, so only the launch calls leave the host.
    edit = Edit(removed=launches) | changes.without_calls(analysis, launches)
    durations = ints(analysis.trace.launches["dur_ns"])[launches].astype(float)
    yield Finding(
        title="Convolutions transpose their tensors at every call",
        where=subject.place_of(launches),
        evidence=f"The library launches {subject.often(len(launches), 'transpose')}. They take "
        f"{subject.time_of(launches)}, {format_share(subject.share_of_compute(launches))} of the "
        "compute time.",
        action=subject.advise(need, layout=layout),
        remedy="keeping the tensors channels-last",
        edit=edit,
        least=Edit(launches, durations * assumptions.TRANSPOSES_LEFT_AT_WORST),
        most=edit,
        launches=launches,
        assumes=(
            "It is replayed without the transposes, and with all other kernels as they are.",
            "Norms and pooling get other kernels in that layout, which may be faster or slower.",
        ),
        count_per_step=subject.per_step(len(launches)),
    )


def _ranks_to_convert(subject: Subject, launches: Ints) -> Ints:
    """The dimensions of each one's operands, taken to be 4 without shapes. 0 where no use."""
    trace, work = subject.analysis.trace, subject.analysis.work
    op = ints(work.instances["op"])[work.instance_of[launches]]
    signatures, which = np.unique(follow(ints(trace.ops["signature"]), op), return_inverse=True)
    ranks = [
        _rank_to_convert(trace.signatures[number].tensors if number >= 0 else [])
        for number in signatures.tolist()
    ]
    return np.array(ranks, np.int64)[which]


def _rank_to_convert(tensors: list[Tensor]) -> int:
    if not tensors:
        return 4
    # There is no such format for one-dimensional convolutions.
    images = [tensor for tensor in tensors if len(tensor.shape) in (4, 5)]
    converted = all(image.strides and image.strides[1] == 1 for image in images)
    return 0 if converted else len(images[0].shape)


RULE = Rule("layout-transposes", find, turn=Turn.REPLACES)
