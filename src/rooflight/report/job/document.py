"""The view model of a job: everything that its report says, as plain JSON values."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import cast

import numpy as np

from rooflight.analysis.ranks.job import Job
from rooflight.analysis.ranks.matching import Outcome
from rooflight.analysis.ranks.summary import Rank
from rooflight.core.documents import stamp, us
from rooflight.core.notices import texts
from rooflight.core.schemas.job import JobDocument, JobTotals, RankEntry
from rooflight.core.schemas.report import DeviceEntry, FindingEntry, Overview, Totals
from rooflight.core.text import counted, format_ns
from rooflight.core.version import __version__
from rooflight.findings.job import straggler
from rooflight.findings.job.merge import merged_findings
from rooflight.findings.job.ranks_text import rank_list, ranks_named
from rooflight.findings.ranking import LARGE
from rooflight.findings.rule import NotCheckedError
from rooflight.report.job.collectives import collectives_json, outcome_counts
from rooflight.report.job.verdict import job_verdict

_SUMMED = (
    *("kernels", "kernel_us", "gpu_busy_us", "communication_us"),
    *("launches", "launch_us", "earlier_launches", "earlier_us"),
)
_LISTED = 8


def job_document(job: Job, late: FindingEntry | None) -> JobDocument:
    """`late` is the straggler finding, if there is one."""
    reports = [rank.summary.report for rank in job.ranks]
    ranks = [_rank(job, rank) for rank in job.ranks]
    # The straggler comes first among equals: it is the cause of the others' waiting.
    findings = [*filter(None, [late]), *merged_findings(job)]
    report: JobDocument = {
        **stamp(),
        "rooflight": __version__,
        "job": {
            "ranks": len(job.ranks),
            "world_size": job.world_size,
            "pacing_rank": job.pacer.number,
            "on_cpu": all(own["trace"]["on_cpu"] for own in reports),
            "has_timeline": all(own["trace"]["has_timeline"] for own in reports),
            "steps": [step.name for step in job.waiting.steps],
            "unreadable": [{"path": file.path, "reason": file.reason} for file in job.unreadable],
            "duplicates": [
                {"path": rank.summary.path, "rank": rank.number} for rank in job.roster.duplicates
            ],
            "ignored": job.ignored,
        },
        "device": _usual_device(reports),
        "verdict": "",
        "totals": _totals(ranks, job.pacer.summary.report["totals"]),
        "budget": _means([own["budget"] for own in reports]),
        "step_budget": dict(job.pacer.summary.report["step_budget"]),
        "unexplained": list(job.pacer.summary.report["unexplained"]),
        "findings": sorted(findings, key=lambda finding: -(finding["saving_us"] or 0)),
        "not_checked": _not_checked(job),
        "collectives": collectives_json(job),
        "ranks": ranks,
        "warnings": [],
    }
    report["verdict"] = job_verdict(job, report)
    report["warnings"] = [*_of_files(job), *_of_job(job, report), *_of_ranks(job)]
    return report


def _usual_device(reports: list[Overview]) -> DeviceEntry:
    name = Counter(report["device"]["name"] for report in reports).most_common(1)[0][0]
    return next(report["device"].copy() for report in reports if report["device"]["name"] == name)


def _means(rows: list[dict[str, float]]) -> dict[str, float]:
    """What any rank lacks, the job lacks."""
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    means = {
        key: None if None in values else round(float(np.mean(values)), 6)
        for key, values in columns.items()
    }
    flops = {key: means[key] for key in ("step_flops", "recomputed_flops") if key in means}
    means |= {key: round(mean) for key, mean in flops.items() if mean is not None}
    return cast("dict[str, float]", means)


def _totals(ranks: list[RankEntry], pacer: Totals) -> JobTotals:
    rows = [cast("dict[str, float]", rank["totals"]) for rank in ranks]
    sums = {key: round(sum(row[key] for row in rows), 3) for key in _SUMMED}
    waits = [rank["wait_us"] for rank in ranks if rank["wait_us"] is not None]
    return {
        **cast("Totals", _means(rows) | sums),
        "steps": Counter(rank["totals"]["steps"] for rank in ranks).most_common(1)[0][0],
        "typical_steps": pacer["typical_steps"],
        "step_us": pacer["step_us"],
        "wait_us": round(float(np.mean(waits)), 3) if waits else None,
    }


def _not_checked(job: Job) -> dict[str, str]:
    """The rules that no rank could check."""
    each = [rank.summary.report["not_checked"] for rank in job.ranks]
    found = {
        rule: why for rule, why in each[0].items() if all(rule in unchecked for unchecked in each)
    }
    try:
        straggler.check(job)
    except NotCheckedError as reason:
        found[straggler.NAME] = str(reason)
    return found


def _known_us(ns: float) -> float | None:
    return None if np.isnan(ns) else us(ns)


def _rank(job: Job, rank: Rank) -> RankEntry:
    report, members = rank.summary.report, job.members_of[rank.number]
    counts, wait = outcome_counts(job, members), job.wait_us(rank)
    by_step = np.fmax.reduce(job.waiting.wait_ns[members], initial=np.nan)
    return {
        "rank": rank.number,
        "numbered_by": rank.numbered_by,
        "path": rank.summary.path,
        "device": report["device"]["name"],
        "verdict": report["verdict"],
        "totals": report["totals"],
        "budget": report["budget"],
        "step_budget": report["step_budget"],
        "matched": int(counts[Outcome.MATCHED]),
        "unmatched": int(counts.sum() - counts[Outcome.MATCHED]),
        "wait_us": wait and round(wait, 3),
        "delay_us": _known_us(np.fmax.reduce(job.lateness.delay_ns[members], initial=np.nan)),
        "wait_by_step_us": list(map(_known_us, by_step)),
        "findings": [
            {
                "rule": finding["rule"],
                "title": finding["title"],
                "saving_us": finding["saving_us"],
                "where": finding["where"],
            }
            for finding in report["findings"]
        ],
        "warnings": texts(rank.summary.warnings),
    }


def _of_files(job: Job) -> Iterator[str]:
    for failure in job.unreadable[:_LISTED]:
        yield f"left out {failure.path}: {failure.reason}"
    if (more := len(job.unreadable) - _LISTED) > 0:
        yield f"left out {counted(more, 'more unreadable file')}: see job.unreadable in --json"
    if duplicates := job.roster.duplicates:
        numbers = sorted({rank.number for rank in duplicates})
        yield (
            f"left out {counted(len(duplicates), 'further trace')} of {ranks_named(numbers)}, "
            f"such as {duplicates[0].summary.path}; a glob can choose among them"
        )
    if job.roster.renumbered:
        yield "several traces state the same rank, so the ranks are those in the file names"
    if unnumbered := [rank.number for rank in job.ranks if rank.numbered_by == "order"]:
        yield (
            f"{counted(len(unnumbered), 'trace')} with no rank inside or in the name: numbered "
            f"{rank_list(unnumbered)}, in the order of the names"
        )


def _of_job(job: Job, report: JobDocument) -> Iterator[str]:
    summaries, collectives = [rank.summary for rank in job.ranks], report["collectives"]
    if job.world_size and len(job.ranks) < job.world_size:
        yield (
            f"these are {len(job.ranks):,} of the job's {job.world_size:,} ranks, so time spent "
            "waiting for the others counts as transfer"
        )
    if collectives["unmatched"]:
        usual = max(collectives["unmatched_reasons"], key=lambda entry: entry["launches"])
        yield (
            f"{collectives['unmatched']:,} of {counted(collectives['launches'], 'collective')} "
            f"unmatched, and left out of waiting and bandwidth ({usual['launches']:,}: "
            f"{usual['reason']})"
        )
    pause = job.lateness.longest_pause
    if pause and pause.delay_ns > LARGE * job.step_us * 1000 and not job.is_partial:
        yield (
            f"in {pause.step.name} the others wait {format_ns(pause.delay_ns)} for rank "
            f"{job.members[pause.member].label}, which its typical step leaves out"
        )
    if out_of_order := _out_of_order(job):
        yield out_of_order
    for what, values in (
        ("world sizes", {summary.world_size for summary in summaries}),
        ("devices", {summary.report["device"]["name"] for summary in summaries}),
    ):
        if len(known := sorted(map(str, values - {None}))) > 1:
            yield (
                f"the traces have different {what} ({', '.join(known[:_LISTED])}): are they of "
                "one job? `rooflight diff` compares two runs"
            )
    usual_steps = Counter(summary.step_names for summary in summaries).most_common(1)[0][0]
    if odd := [rank.number for rank in job.ranks if rank.summary.step_names != usual_steps]:
        yield f"{ranks_named(odd)} recorded other steps than the rest; only shared steps compare"


def _out_of_order(job: Job) -> str | None:
    """Shows, on two ranks of one group, that their files do not hold the same collectives."""
    alone = [index for index, fates in enumerate(job.matching.outcome) if Outcome.ALONE in fates]
    if not alone or len(peers := job.waiting.peers[alone[0]]) < 2:
        return None
    pair = sorted((alone[0], next(peer for peer in peers.tolist() if peer != alone[0])))
    first, second = (
        [(own.signatures[at].kind, own.signatures[at].bytes) for at in own.signature]
        for own in (job.members[index].collectives for index in pair)
    )
    if not (wrong := sum(a != b for a, b in zip(first, second, strict=False))):
        return None
    return (
        f"ranks {' and '.join(job.members[index].label for index in pair)} did not record the "
        f"same collectives: pairing by order would put {wrong:,} of "
        f"{min(len(first), len(second)):,} with one of another kind or size"
    )


def _of_ranks(job: Job) -> Iterator[str]:
    """Warnings of one kind and subject are given once."""
    alike: dict[object, dict[int, str]] = defaultdict(dict)
    for rank in job.ranks:
        for warning in rank.summary.warnings:
            alike[warning.kind, warning.subject].setdefault(rank.number, warning.text)
    for by_rank in alike.values():
        first, text = next(iter(by_rank.items()))
        example = f" (figures of rank {first})" if len(set(by_rank.values())) > 1 else ""
        yield f"{ranks_named(list(by_rank))}: {text}{example}"
