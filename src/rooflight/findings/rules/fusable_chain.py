"""Runs of memory- or latency-bound ops that pass their results to each other through memory."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from rooflight.analysis.fixes import changes
from rooflight.analysis.fixes.freed_memory import freed_bytes
from rooflight.analysis.fixes.fusion import Group, find_fusable
from rooflight.analysis.timeline.framework import INDUCTOR_KERNEL, Framework
from rooflight.core.cost import Cost
from rooflight.core.text import counted, format_bytes, format_ns, shorten
from rooflight.core.trace import Ints, Role, ints, mask
from rooflight.costs.times import Call, Workload, estimate
from rooflight.findings.advice import Need
from rooflight.findings.claims import Turn
from rooflight.findings.estimates import basis_of
from rooflight.findings.rule import Finding, NotCheckedError, Rule, Subject

# Known chains, by ops that they all have.
_PATTERNS = (
    ("RMSNorm", {"pow", "mean", "rsqrt"}),
    ("RMSNorm", {"rms_norm", "mul"}),
    ("RoPE", {"neg", "cat", "mul"}),
    ("SwiGLU", {"silu", "mul"}),
    ("GELU", {"tanh", "pow", "mul"}),
)
_KNOWN = tuple(dict.fromkeys(label for label, _ in _PATTERNS))
_ALONE = "The recorder ran each op alone: an unrecorded run may already fuse some of these."


class _ChainKind(NamedTuple):
    # The known chains that it contains or, without any, its first ops.
    known: tuple[str, ...]
    ops: str = ""

    @property
    def label(self) -> str:
        return " + ".join(self.known) or self.ops


@cache
def _kind(names: tuple[str, ...]) -> _ChainKind:
    short = [name.rpartition("::")[2].strip("_").lower() for name in names]
    if known := dict.fromkeys(name for name, needed in _PATTERNS if needed <= set(short)):
        return _ChainKind(tuple(known))
    distinct = list(dict.fromkeys(short))
    return _ChainKind((), ", ".join(distinct[:3]) + (" and more" if len(distinct) > 3 else ""))


def _title(largest: list[_ChainKind]) -> str:
    known = [name for name in _KNOWN if any(name in kind.known for kind in largest)]
    return f"Small ops could be fused: {', '.join(known) or shorten(largest[0].label, 72)}"


def _method(chains: list[Group]) -> list[str]:
    methods = {
        True: "Bytes are counted along recorded edges: a result that another op reads stays.",
        False: "Inputs are matched to outputs by size, and no later op is assumed to need them.",
    }
    return [methods[one] for one in sorted({chain.by_edges for chain in chains}, reverse=True)]


def _need(subject: Subject, launches: Ints) -> Need:
    analysis = subject.analysis
    if analysis.sources.share_within(launches, r"^Optimizer\.step#") > 0.5:
        return Need.COMPILE_OPTIMIZER
    # Even in eager mode vLLM compiles a few small functions.
    compiled = mask(analysis.trace.launches["name"].str.contains(INDUCTOR_KERNEL)).mean() > 0.05
    has_graph = (analysis.trace.calls["role"] == Role.GRAPH_LAUNCH).any()
    if analysis.framework == Framework.VLLM and not (compiled or has_graph):
        return Need.FUSE_WITHOUT_GRAPHS
    return Need.FUSE_CHAIN


def _bytes_a_kernel(chain: Group) -> int:
    return chain.remaining_bytes // chain.kernels


def _unclaimed_chains(subject: Subject) -> list[Group]:
    chains, claimed = subject.fusable.chains, subject.claims.instances
    if not claimed[[instance for chain in chains for instance in chain.instances]].any():
        return chains
    # A chain may run on into ops that have a fix of their own, such as the optimizer's.
    return find_fusable(subject.analysis, without=claimed).chains


def find(subject: Subject) -> Iterator[Finding]:
    device, analysis = subject.rated_device(), subject.analysis
    if not analysis.trace.has_order:
        raise NotCheckedError("no order of launches")
    rows, recorded = analysis.work.rows, ints(analysis.work.instances["dur_ns"]).tolist()
    found = _unclaimed_chains(subject)
    sizes = list(dict.fromkeys(map(_bytes_a_kernel, found)))
    times = estimate(Workload(Call(Cost(flops=0, bytes=size), "fused") for size in sizes), device)
    of_size = dict(
        zip(sizes, np.array([times.ns, times.high_ns, times.low_ns]).T.tolist(), strict=True)
    )
    chains, durations = [], []
    counts: Counter[_ChainKind] = Counter()
    before: Counter[_ChainKind] = Counter()
    after: Counter[_ChainKind] = Counter()
    for chain in found:
        now = sum(recorded[instance] for instance in chain.instances)
        fused, longest, shortest = (chain.kernels * ns for ns in of_size[_bytes_a_kernel(chain)])
        if fused < now:
            chains.append(chain)
            durations.append((fused, min(longest, now), shortest))
            kind = _kind(tuple(rows[row].name for row in chain.rows))
            counts[kind] += 1
            before[kind] += now
            after[kind] += round(fused)
    if not chains:
        return
    members = np.concatenate([chain.instances for chain in chains])
    launches = changes.launches_of(analysis, members)
    largest = [kind for kind, _ in (before - after).most_common(5)]
    count, per_step = subject.per_step(len(chains)), subject.per_step
    saved = per_step(sum(chain.saved_bytes for chain in chains))
    main = (
        largest[0].label if 2 * before[largest[0]] > before.total() else "chains in several places"
    )
    edit, least, most = changes.fused(analysis, [chain.instances for chain in chains], durations)
    yield Finding(
        title=_title(largest),
        where=analysis.sources.of_launches(launches) or main,
        evidence=(
            f"There {'is' if count == 1 else 'are'} {subject.often(len(chains), 'chain')}, with "
            f"{counted(round(per_step(len(members))), 'op')} that take "
            f"{format_ns(per_step(before.total()))} and pass {format_bytes(saved)} through memory."
            f"{subject.host_time_saved(edit, launches)}"
        ),
        action=subject.advise(_need(subject, launches)),
        remedy="fusing the small ops",
        edit=edit,
        least=least,
        most=most,
        launches=launches,
        frees_bytes=freed_bytes(analysis, [chain.instances for chain in chains], saved_too=False),
        details=(
            *(
                f"{kind.label}: {subject.often(counts[kind], 'chain')}, "
                f"{format_ns(per_step(before[kind]))} now, "
                f"{format_ns(per_step(after[kind]))} fused"
                for kind in largest
            ),
            f"Intermediate bytes that would disappear: {format_bytes(saved)}{subject.a_step}.",
        ),
        assumes=(
            "A fused chain is timed as an elementwise kernel that moves its outside operands once.",
            basis_of(times.origins[0]),
            *_method(chains),
            *([_ALONE] if analysis.trace.host_timed else []),
        ),
        count_per_step=count,
    )


RULE = Rule("fusable-chain", find, turn=Turn.FUSES)
