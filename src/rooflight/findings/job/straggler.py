"""Ranks that the others wait for. A finding of a job, not of one trace, so it has no `RULE`."""

from typing import TYPE_CHECKING

import numpy as np

from rooflight.analysis.fixes.pricing import Price
from rooflight.analysis.timeline.framework import Framework
from rooflight.core import assumptions
from rooflight.core.documents import us
from rooflight.core.schemas.report import FindingEntry, Term
from rooflight.core.text import counted, format_ns, shorten
from rooflight.findings.advice import Need, advise
from rooflight.findings.rule import NotCheckedError

if TYPE_CHECKING:
    from rooflight.analysis.ranks.job import Job
    from rooflight.analysis.ranks.on_time import OnTime
    from rooflight.analysis.ranks.summary import Summary

NAME = "straggler"
_ON_TIME = "It assumes that the whole delay can be removed."
MISSING_RANKS = "Ranks that are not among the files may limit the gain."
_NAMED = 6
# Another rank is the limit if it leaves less than this share of the delay to gain.
_LIMITED = 0.8
_IN_KERNELS = ("compute",)
# Where the late rank may spend the time: the causes of its budget, their name, and what to do.
# Of two that grew by as much, the first is named.
_CAUSES = (
    (
        ("idle_host_work", "idle_launch", "idle_blocked"),
        "waiting for its host",
        Need.CHECK_LATE_HOST,
    ),
    (_IN_KERNELS, "in kernels", Need.CHECK_LATE_GPU),
    (("exposed_copies",), "in copies", Need.CHECK_LATE_COPIES),
)


def check(job: "Job") -> None:
    """Raise unless the traces could show a straggler."""
    if len(job.ranks) < 2 and len(job.members) < 2:
        raise NotCheckedError("only one rank")
    if not job.members:
        raise NotCheckedError("no collectives")
    if (compared := int((~np.isnan(job.lateness.delay_ns)).sum())) < 2:
        raise NotCheckedError("too few collectives match")
    # Of two ranks out of many, one is always the later; a third shows what is usual.
    if compared == 2 and job.is_partial:
        raise NotCheckedError("only two ranks of their group")


def describe(job: "Job", on_time: "OnTime", replayed: Price | None) -> FindingEntry:
    """`replayed` is what the witness's step gains by `on_time.edit`, if that could be run."""
    late = job.lateness.late
    members = [job.members[delayed.member] for delayed in late]
    worst, path, witness = late[0], members[0].rank.summary.path, on_time.witness
    who = _listed(
        [member.label for member in sorted(members, key=lambda member: member.rank.number)]
    )
    summary = members[0].rank.summary
    cause, need = _cause(summary, witness.rank.summary, worst.delay_ns)
    action = advise(need, Framework(summary.report["trace"]["framework"]))
    steps = f" ({worst.late_steps} of {counted(worst.steps, 'step')})" if worst.steps > 1 else ""
    each = " a step" if members[0].rank.summary.step_names else ""
    match = job.matching.match[worst.member]
    inferred = bool(job.matching.inferred[match[match >= 0]].any())
    compare = f" `rooflight diff` of its trace and rank {witness.rank.number}'s shows what differs."
    saving = None if replayed is None else max(min(replayed.saving_ns, on_time.most_ns), 0.0)
    saving_us = None if saving is None else round(saving / 1000, 3)
    caveats = [MISSING_RANKS] if job.is_partial else []
    if inferred:
        caveats.append("The traces lack process groups or step numbers: timing confirms the pairs.")
    return {
        "rule": NAME,
        "title": f"Rank {who} holds up the others" if len(late) == 1 else f"Ranks {who} are late",
        "saving_us": saving_us,
        "saving_range_us": None if replayed is None else _range(replayed, on_time.most_ns),
        "arithmetic": [] if saving is None else _arithmetic(worst.delay_ns, on_time, saving),
        "limited_by": "rank" if on_time.most_ns < _LIMITED * worst.delay_ns else None,
        "together": None,
        "after": None,
        "one_off_us": None,
        "remedy": f"ending the delay of {'rank' if len(late) == 1 else 'ranks'} {who}",
        "where": f"rank {members[0].label}: {path}",
        "evidence": (
            f"Its peers wait {format_ns(worst.delay_ns)}{each} longer in collectives than rank "
            f"{members[0].label} does{steps}.{cause}"
        ),
        "action": action if witness.rank is members[0].rank else action + compare,
        "count_per_step": None,
        "inferred": inferred,
        "caveats": caveats,
        "assumptions": [] if saving is None else [_ON_TIME],
        "details": [
            "The last rank to enter a collective waits least, so delays come from durations.",
            *(
                f"Rank {member.label}: {format_ns(delayed.delay_ns)}{each} late."
                for member, delayed in list(zip(members, late, strict=True))[:_NAMED]
            ),
            f"Rank {witness.label} would set the pace instead. "
            + (
                "Its trace could not be replayed without the late GPU, so no gain is given."
                if saving is None
                else "The gain is its step, replayed without this waiting."
            ),
        ],
        "ranks": list(dict.fromkeys(member.rank.number for member in members)),
        "delay_us": round(worst.delay_ns / 1000, 3),
        "saving_share": job.share_of_step(saving_us),
    }


def _range(replayed: Price, most_ns: float) -> list[float]:
    low = assumptions.LEAST_HOST_SHARE * min(replayed.low_ns, most_ns)
    high = min(replayed.high_ns, (1 + assumptions.LEAST_REPLAY_ERROR) * most_ns)
    return [us(max(low, 0.0)), us(max(high, 0.0))]


def _arithmetic(delay_ns: float, on_time: "OnTime", saving_ns: float) -> list[Term]:
    terms = (
        ("that its peers wait for it", delay_ns),
        ("of it that they would wait for the next slowest rank", on_time.most_ns - delay_ns),
        ("of it that the step does not wait for", saving_ns - on_time.most_ns),
    )
    return [{"what": what, "us": us(ns)} for what, ns in terms if abs(ns) >= 0.5]


def _listed(labels: list[str]) -> str:
    if len(labels) > _NAMED:
        return f"{', '.join(labels[:_NAMED])} and {len(labels) - _NAMED} more"
    return " and ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))


def _cause(late: "Summary", other: "Summary", delay_ns: float) -> tuple[str, Need]:
    """The part of the late rank's step that is longer by at least half of its delay."""

    def step_ns(summary: "Summary", causes: tuple[str, ...]) -> float:
        return 1000 * sum(summary.report["step_budget"][cause] for cause in causes)

    extras = [step_ns(late, causes) - step_ns(other, causes) for causes, _, _ in _CAUSES]
    extra = max(extras)
    causes, label, need = _CAUSES[extras.index(extra)]
    # The budget of a file with several GPUs is their mean.
    if extra < delay_ns / 2 or max(len(late.collectives), len(other.collectives)) > 1:
        return "", Need.CHECK_LATE_RANK
    more = {name: 1000 * (time - other.op_us.get(name, 0)) for name, time in late.op_us.items()}
    name = max(more, key=more.__getitem__, default="")
    in_one_op = causes == _IN_KERNELS and more.get(name, 0) > extra / 2
    most = f", mostly in {shorten(name, 48)}" if in_one_op else ""
    return f" It spends {format_ns(extra)} more {label}{most}.", need
