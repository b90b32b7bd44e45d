"""The sentences that open a report: where the step goes, and what to fix first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rooflight.analysis.ops.roofline import Bound
from rooflight.core.op_names import without_namespace
from rooflight.core.schemas.report import Budget, FindingEntry, ReportDocument
from rooflight.core.text import counted, format_share, format_us, shorten
from rooflight.findings.ranking import LARGE, Ranking

# Past these shares, a part of the step and what the trace cannot tell belong in the verdict.
_NOTABLE = 0.1
_FAR_FROM_FLOOR = 0.5
_MUCH = 0.2
_WHY_IDLE = {
    "idle_launch": "because the host launches kernels too slowly",
    "idle_blocked": "around calls that wait for it",
    "idle_stream_wait": "while one stream waits for another",
    "idle_dispatch": "between kernels that are already queued",
    "idle_profiler": "while the profiler stalls the host",
    "idle_warm_up": "in stalls that a warm run would not have",
}
_BUSY = {
    "compute": "computes",
    "exposed_communication": "does nothing but communicate",
    "exposed_copies": "does nothing but copy",
}


def verdict(report: ReportDocument, ranking: Ranking) -> str:
    totals, trace = report["totals"], report["trace"]
    if not totals["launches"]:
        if trace["on_cpu"]:
            return "The trace has no timed work to analyse."
        return "The trace has no GPU events, so it cannot show where the time goes."
    unit = "step" if totals["steps"] else "window"
    if len({step["phase"] for step in report["steps"]}) > 1:
        unit = "mean step"
    if trace["has_timeline"]:
        activities = host_activities(ranking)
        state = where_the_step_goes(report["step_budget"], unit, activities, on_cpu=trace["on_cpu"])
    else:
        each = f"a {unit}" if totals["steps"] else "in all"
        state = f"The launches take {format_us(totals['step_us'])} {each}."
    return f"{state} {first_fix(report['findings'], totals['step_us']) or _no_large_fix(report)}"


def host_activities(ranking: Ranking) -> dict[str, float]:
    """The idle time in a step that each activity of the host causes."""
    return {
        candidate.finding.host_activity: candidate.finding.idle_ns / 1000
        for candidate in sorted(ranking.candidates, key=lambda entry: entry.finding.idle_ns)
        if candidate.finding.host_activity
    }


def where_the_step_goes(
    budget: Budget, unit: str, host_activities: Mapping[str, float], *, on_cpu: bool
) -> str:
    """The largest cause first. `host_activities` has the idle time that each one causes."""
    step = sum(budget.values()) or 1.0
    idle = {cause: us for cause, us in budget.items() if cause.startswith("idle_")}
    parts = {cause: budget[cause] for cause in _BUSY} | {"idle": sum(idle.values())}
    unexplained = (
        f"The trace cannot explain {format_share(budget['unexplained'] / step)} of the {unit}."
    )
    if budget["unexplained"] > max(parts.values()):
        return unexplained
    largest, *others = sorted(parts, key=lambda part: -parts[part])
    named = [largest, *(part for part in others if parts[part] > _NOTABLE * step)]
    verbs = (
        {"compute": "runs ops", "idle": "is between ops"} if on_cpu else _BUSY | {"idle": "is idle"}
    )
    clauses = {
        part: f"{verbs.get(part, 'is busy')} for {format_share(parts[part] / step)}"
        for part in named
    }
    clauses[largest] += f" of the {unit}"
    subject = "The CPU" if on_cpu else "The GPU"
    # Its reason makes the idle clause long, so it comes last or stands alone.
    if idling := clauses.pop("idle", None):
        idling += f", {_why_idle(idle, host_activities, on_cpu=on_cpu)}"
    if largest == "idle":
        sentences = [f"{subject} {idling}."]
    else:
        *first, last = filter(None, [*clauses.values(), idling])
        sentences = [f"{subject} {' and '.join(filter(None, [', '.join(first), last]))}."]
    if budget["unexplained"] > _MUCH * step:
        sentences.append(unexplained)
    return " ".join(sentences)


def _why_idle(idle: Budget, host_activities: Mapping[str, float], *, on_cpu: bool) -> str:
    cause = max(idle, key=idle.__getitem__)
    why, us = _WHY_IDLE.get(cause, "while the host does other work"), idle[cause]
    if cause == "idle_launch" and on_cpu:
        why = "in dispatch"
    main = max(host_activities, key=host_activities.__getitem__, default=None)
    if cause == "idle_host_work" and main and host_activities[main] > us / 2:
        why, us = f"while {main}", host_activities[main]
    share = us / (sum(idle.values()) or 1.0)
    return why if share > 0.9 else f"{'mostly' if share > 0.5 else 'partly'} {why}"


@dataclass(frozen=True)
class Lead:
    """The gains that the verdict quotes."""

    # Its place among the findings, from 0.
    place: int
    # It quotes the gain with a second fix too, or instead.
    together: bool
    sentence: str


def first_fix(findings: Sequence[FindingEntry], step_us: float) -> str | None:
    lead = leading_fix(findings, step_us)
    return lead.sentence if lead else None


def leading_fix(findings: Sequence[FindingEntry], step_us: float) -> Lead | None:
    """None if no fix, alone or with another, gains a large share."""
    for place, finding in enumerate(findings):
        saving, together = finding["saving_us"], finding["together"]
        both = (together and together["saving_us"]) or 0.0
        if saving is None or max(saving, both) < LARGE * step_us:
            continue
        remedy = finding["remedy"][:1].upper() + finding["remedy"][1:]
        if together and saving < LARGE * step_us:
            sentence = (
                f"{remedy} and {together['remedy']} would together save about "
                f"{format_us(both)} of {format_us(step_us)}."
            )
            return Lead(place, together=True, sentence=sentence)
        sentence = f"{remedy} would save about {format_us(saving)} of {format_us(step_us)}"
        if together and both > 2 * saving:
            sentence += f", or {format_us(both)} together with {together['remedy']}."
            return Lead(place, together=True, sentence=sentence)
        return Lead(place, together=False, sentence=f"{sentence}.")
    return None


def _far_from_floor(report: ReportDocument) -> str | None:
    """Of a serving engine's main phase. Without attention, its floor says too little."""
    phases = serving["phases"] if (serving := report.get("serving")) else []
    main = max(phases, key=lambda phase: phase["gpu_us"], default=None)
    if not main or main["kv_bytes"] is None or not 0 < (main["efficiency"] or 0) < _FAR_FROM_FLOOR:
        return None
    times = 1 / (main["efficiency"] or 1)
    return f"a {main['phase']} step takes {times:.1f} times its estimated floor"


def _suspect(report: ReportDocument) -> str | None:
    """The longest op, if its estimated cost leaves too wide a range to call it slow."""
    op, totals = next(iter(report["ops"]), None), report["totals"]
    if not op or op["basis"] == "exact" or op["bound"] == Bound.LATENCY.value:
        return None
    efficiency = op["efficiency"] or 1
    share = op["gpu_us"] / (totals["launch_us"] or 1)
    lost_us = share * (1 - efficiency) * report["step_budget"]["compute"]
    is_judged = any(finding["rule"] == "below-roof" for finding in report["findings"])
    if is_judged or efficiency >= _FAR_FROM_FLOOR or lost_us <= _MUCH * totals["step_us"]:
        return None
    return (
        f"Look first at {shorten(without_namespace(op['name']), 48)}, with {format_share(share)} "
        f"of the time at {format_share(efficiency)} of its roof; such kernels vary too much to "
        "promise a gain."
    )


def _no_large_fix(report: ReportDocument) -> str:
    totals = report["totals"]
    if (report["combined"]["saving_share"] or 0) >= 2 * LARGE:
        return f"No single fix is large, but the first {report['combined']['findings']} add up."
    budget, much = report["step_budget"], _MUCH * totals["step_us"]
    if budget["exposed_communication"] > much:
        return "The trace shows no way to hide much of the communication."
    if budget["unexplained"] > much:
        return "Nothing that it does explain is large to fix."
    if totals["modelled_share"] < 1 - _MUCH and budget["compute"]:
        unrated = format_share(1 - totals["modelled_share"])
        return f"No large fix was found, but {unrated} of the kernel time could not be rated."
    far, suspect = _far_from_floor(report), _suspect(report)
    if far or suspect:
        opening = f"No large fix was found, though {far}." if far else "No large fix was found."
        return f"{opening} {suspect}" if suspect else opening
    if unchecked := len(report["not_checked"]):
        return f"There is nothing large to fix, with {counted(unchecked, 'rule')} not checked."
    return "There is nothing large to fix."
