"""Collectives that no compute hides: a finding for each kind and purpose."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from rooflight.analysis.fixes.communication import Communication
from rooflight.analysis.ops.messages import POINT_TO_POINT, message_label
from rooflight.analysis.replay.edit import Edit
from rooflight.analysis.timeline.framework import Framework
from rooflight.core.text import format_ns, format_share
from rooflight.core.trace import Floats, ints
from rooflight.findings.advice import Need
from rooflight.findings.collective_names import collectives_at
from rooflight.findings.rule import Finding, Rule, Subject

# Collectives that take this many times as long as their transfer are mostly not transferring.
_FAR_ABOVE = 3
# A fix that removes less than this share of the exposed time is no answer to it.
_WORTHWHILE = 0.1
# Without a fix, exposed time is still named from this share of the step on.
_WORTH_NAMING = 0.05
_LISTED = 4
_FSDP_GATHER = (
    r"^FSDP::(all_gather|pre_forward|pre_backward)"
    r"|^FullyShardedDataParallel\._(pre_forward|pre_backward|post_backward_prefetch)"
)
_FSDP_REDUCE = r"^FSDP::post_backward|^FullyShardedDataParallel\._post_backward_hook"
# NCCL runs an all-to-all with the kernel of sends and receives, so only an op tells them apart.
_SENDING_OP = r"^([nr]ccl:|c10d::)(send|recv|coalesced)|^nccl(Send|Recv)"
_LOWER_PRECISION = {
    Need.SMALLER_BUCKETS: Need.COMPRESS_DDP_GRADIENTS,
    Need.SMALLER_SHARDS: Need.COMPRESS_FSDP_GRADIENTS,
}
# The remedies that shorten the transfer itself. The others only move it.
_SENDING_LESS = {
    Need.FASTER_TENSOR_PARALLEL: "a faster all-reduce",
    **dict.fromkeys(_LOWER_PRECISION.values(), "sending the gradients in 16 bits"),
}


def find(subject: Subject) -> Iterator[Finding]:
    if (communication := subject.communication) is None:
        return
    # Those that can be merged belong to the rule on small collectives.
    rows = communication.table.filter(pl.col("run").is_null())
    kinds = pl.Series([message.kind for message in subject.analysis.work.messages])
    rows = rows.with_columns(kind=kinds.gather(rows["message"]))
    rows = rows.with_columns(need=_needs(subject, rows))
    for alike in rows.partition_by("kind", "need", maintain_order=True):
        if alike["exposed_ns"].sum() and (found := _Alike(subject, communication, alike).finding()):
            yield found


def _needs(subject: Subject, rows: pl.DataFrame) -> pl.Expr:
    """What would hide each collective, by what it is for."""
    launches, kind = ints(rows["launch"]), pl.col("kind")
    in_engine = subject.analysis.framework in (Framework.VLLM, Framework.SGLANG)

    def within(pattern: str) -> pl.Series:
        return pl.Series(subject.analysis.sources.within(launches, pattern))

    reduces = kind == "all_reduce"
    conditions = {
        Need.PREFETCH_SHARDS: (kind == "all_gather") & within(_FSDP_GATHER),
        Need.SMALLER_SHARDS: (reduces | (kind == "reduce_scatter")) & within(_FSDP_REDUCE),
        Need.SMALLER_BUCKETS: reduces & pl.Series(subject.reduces_ddp_gradients(launches)),
        Need.FASTER_TENSOR_PARALLEL: reduces & in_engine,
        Need.OVERLAP_ALL_TO_ALL: kind == "all_to_all",
        Need.OVERLAP_SENDS: (kind == POINT_TO_POINT) & within(_SENDING_OP),
    }
    return pl.coalesce(
        *(pl.when(holds).then(need.value) for need, holds in conditions.items()),
        Need.HIDE_COMMUNICATION.value,
    )


class _Alike:
    """The collectives of one kind and purpose."""

    def __init__(self, subject: Subject, communication: Communication, rows: pl.DataFrame) -> None:
        self._subject, self._rows, self._need = subject, rows, Need(rows["need"][0])
        self._launches, self._word = ints(rows["launch"]), message_label(rows["kind"][0])
        self._durations, self._exposed, self._transfer, self._free = (
            rows[name].to_numpy().astype(float)
            for name in ("dur_ns", "exposed_ns", "transfer_ns", "free_ns")
        )
        self._least_step_ns = communication.least_step_ns
        self._hidden = Edit(removed=self._launches, least_step_ns=self._least_step_ns)

    def finding(self) -> Finding | None:
        if self._removes(self._transfer) > 0.5 and self._ratio() > _FAR_ABOVE:
            return self._waiting()
        found = self._for_its_purpose()
        exposed = self._exposed.sum() / self._subject.analysis.step.divisor
        if found or exposed < _WORTH_NAMING * self._subject.analysis.step_ns:
            return found
        return self._finding(
            "Too little compute runs before it to hide it behind.", Need.SEND_LESS, None
        )

    def _ratio(self) -> float:
        return float(self._durations.sum() / max(self._transfer.sum(), 1))

    def _removes(self, durations: Floats) -> float:
        """The share of the exposed time that these durations would remove."""
        removed = np.minimum(self._durations - durations, self._exposed)
        return float(removed.sum() / self._exposed.sum())

    def _time(self, durations: Floats) -> str:
        return format_ns(durations.sum() / self._subject.analysis.step.divisor)

    def _link_is_known(self) -> bool:
        return bool(
            self._exposed[self._rows["link_ns"].is_not_null()].sum() > self._exposed.sum() / 2
        )

    def _waiting(self) -> Finding:
        transfer, known = self._time(self._transfer), self._link_is_known()
        finding = self._finding(
            f"Their bytes need about {transfer} on the link, so the rest is waiting for another "
            "rank, or a slow link."
            if known
            else f"At their shortest they would take {transfer}, so the rest is most likely "
            "waiting for another rank.",
            Need.FIND_LATE_RANK_OR_LINK if known else Need.FIND_LATE_RANK,
            Edit(self._launches, self._transfer),
            "It is replayed with each as short as its transfer. The range starts at nothing, "
            "since the other ranks may need that time.",
        )
        return replace(
            finding,
            title=f"The {self._word} takes far longer than its transfer",
            remedy=f"ending the waiting in the {self._word}",
            least=Edit(),
            most=finding.edit,
        )

    def _for_its_purpose(self) -> Finding | None:
        """None if no fix would remove much."""
        need, recorded = self._need, self._durations
        halved = recorded - np.minimum(recorded, self._free) / 2
        in_halves = (
            "It is replayed in two halves, the first beside the compute that came before it."
        )
        if need == Need.FASTER_TENSOR_PARALLEL:
            how = "It is replayed with each as short as its transfer, which no kernel may reach."
            return self._shortened(self._transfer, need, how)
        if need == Need.PREFETCH_SHARDS:
            how = "It is replayed with each starting when the one before it ends."
            return self._shortened(recorded - np.minimum(recorded, self._free), need, how)
        if need in _LOWER_PRECISION:
            messages = self._subject.analysis.work.messages
            wide = np.array([message.dtype == "fp32" for message in messages])
            narrowed = recorded - wide[ints(self._rows["message"])] * self._transfer / 2
            if self._removes(narrowed) > 1.1 * self._removes(halved):
                how = "It is replayed with half of each FP32 transfer."
                return self._shortened(narrowed, _LOWER_PRECISION[need], how)
            return self._shortened(halved, need, in_halves)
        if self._exposed[self._rows["blocks"]].sum() > self._exposed.sum() / 2:
            need = Need.SPLIT_AROUND_COLLECTIVE if need == Need.HIDE_COMMUNICATION else need
            found = self._shortened(halved, need, in_halves, "The next launch waits for it.")
            return found and replace(found, most=self._hidden)
        finding = self._finding(
            "",
            need,
            self._hidden,
            "It is replayed with them off the step's path, though no step is shorter than the "
            "transfers. The range starts at nothing, since what waits for them may need them.",
        )
        return replace(finding, least=Edit())

    def _shortened(self, durations: Floats, need: Need, how: str, why: str = "") -> Finding | None:
        if self._removes(durations) < _WORTHWHILE:
            return None
        less = _SENDING_LESS.get(need)
        edit = Edit(self._launches, durations, least_step_ns=0.0 if less else self._least_step_ns)
        doubt = "The range starts at nothing, since the trace does not show that this is possible."
        finding = self._finding(why, need, edit, how, doubt)
        return replace(finding, least=Edit(), remedy=less or finding.remedy)

    def _finding(self, why: str, need: Need, edit: Edit | None, *how: str) -> Finding:
        subject, rows = self._subject, self._rows
        count = subject.often(
            round(rows.height / len(subject.analysis.budget.devices)) or 1, "call"
        )
        share = self._exposed.sum() / max(self._durations.sum(), 1)
        alone = "all" if share > 0.995 else f"{self._time(self._exposed)} ({format_share(share)})"
        return Finding(
            title=f"No compute hides the {self._word}",
            where=collectives_at(subject, rows, "exposed_ns"),
            evidence=f"It takes {self._time(self._durations)} in {count}, and nothing else runs "
            f"for {alone} of that. {why}".strip(),
            action=subject.advise(need, kind=self._word),
            remedy=f"hiding the {self._word}",
            action_alone="Report on all ranks together to see whether one is late.",
            identity=(rows["kind"][0], self._need.name),
            variant=rows["kind"][0],
            edit=edit,
            launches=self._launches,
            details=tuple(self._by_message()),
            assumes=how,
            count_per_step=rows.height / subject.analysis.step.divisor,
        )

    def _by_message(self) -> Iterator[str]:
        messages = self._subject.analysis.work.messages
        each = self._rows.group_by("message", maintain_order=True).agg(
            pl.col("exposed_ns").sum(),
            pl.col("dur_ns", "link_ns").mean(),
            shortest=pl.col("dur_ns").min(),
        )
        longest = each.sort("exposed_ns", descending=True, maintain_order=True)[:_LISTED]
        for number, _, mean, on_link, shortest in longest.iter_rows():
            link = f", about {format_ns(on_link)} on the link" if on_link else ""
            yield (
                f"{messages[number].label}: {format_ns(mean)} a call, {format_ns(shortest)} at "
                f"the shortest{link}."
            )


RULE = Rule("exposed-communication", find)
