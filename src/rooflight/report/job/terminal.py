"""The one-screen summary of a job, with no colour needed."""

from rooflight.analysis.ops.messages import message_label
from rooflight.core.schemas.job import CollectiveRow, CollectivesEntry, JobDocument, RankEntry
from rooflight.core.schemas.report import FindingEntry
from rooflight.core.terminal import table, wrap
from rooflight.core.text import counted, format_share, format_us
from rooflight.findings.ranking import TOP
from rooflight.report.labels import peaks_label, steps_label
from rooflight.report.trace.terminal import budget_lines, findings_lines

_RANKS = 8
_COLLECTIVES = 4


def job_summary(report: JobDocument) -> str:
    job = report["job"]
    unit = "step" if report["totals"]["steps"] else "window"
    budget = budget_lines(report["step_budget"], on_cpu=job["on_cpu"], unit=unit)
    budget = budget if job["has_timeline"] else []
    blocks = [
        [*wrap(" | ".join(job_facts(report))), *wrap(report["verdict"])],
        findings_lines({**report, "findings": _with_straggler_on_top(report["findings"])}),
        [*table(rank_rows(report), "<6 >7 > > >7 >8 > <"), *wrap(ranks_left_out(report), "  ")],
        table(collective_rows(report["collectives"]), "<33 >12 >8 >8 >8"),
        [f"{line}, on rank {job['pacing_rank']}" for line in budget[:1]] + budget[1:],
        wrap(trust_sentence(report)),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _with_straggler_on_top(findings: list[FindingEntry]) -> list[FindingEntry]:
    """The verdict names it, so it takes the last of the top places if it has not earned one."""
    below = [finding for finding in findings[TOP:] if finding["rule"] == "straggler"]
    rest = [finding for finding in findings if finding not in below]
    return [*rest[: TOP - 1], *below, *rest[TOP - 1 :]]


def job_facts(report: JobDocument) -> list[str]:
    job, totals = report["job"], report["totals"]
    whole = job["world_size"] if (job["world_size"] or 0) > job["ranks"] else None
    facts = [
        f"{job['ranks']:,} of {whole:,} ranks" if whole else counted(job["ranks"], "rank"),
        report["device"]["name"] or ("CPU" if job["on_cpu"] else "unknown device"),
        steps_label(totals),
    ]
    if job["unreadable"]:
        facts.append(counted(len(job["unreadable"]), "unreadable file"))
    return facts


def stragglers(report: JobDocument) -> list[int]:
    return next(
        (finding["ranks"] for finding in report["findings"] if finding["rule"] == "straggler"), []
    )


def notable_ranks(report: JobDocument, most: int) -> list[RankEntry]:
    """All, or else those that need the most time for a step and the one that needs the least."""
    ranks, late = report["ranks"], stragglers(report)
    if len(ranks) <= most:
        return list(ranks)
    order = sorted(
        ranks,
        key=lambda rank: (
            rank["rank"] not in (*late, report["job"]["pacing_rank"]),
            (rank["wait_us"] or 0) - rank["totals"]["step_us"],
        ),
    )
    return [*order[: most - 1], order[-1]]


def times(rank: RankEntry) -> tuple[float, float, float]:
    """Compute, exposed communication and idle time in its typical step."""
    budget = rank["step_budget"]
    idle = sum(us for cause, us in budget.items() if cause.startswith("idle_"))
    return budget["compute"], budget["exposed_communication"], idle


def _time(us: float | None) -> str:
    return "-" if us is None else format_us(us)


def rank_rows(report: JobDocument) -> list[list[object]]:
    shown, late = notable_ranks(report, _RANKS), stragglers(report)
    unit = "step" if report["totals"]["steps"] else "window"
    rows: list[list[object]] = [
        ["Rank", unit, "compute", "exposed comm", "idle", "waits", "unmatched"]
    ]
    for rank in shown:
        rows.append(
            [
                f"  {rank['rank']}",
                format_us(rank["totals"]["step_us"]),
                *map(format_us, times(rank)),
                _time(rank["wait_us"]),
                rank["unmatched"],
                "late" if rank["rank"] in late else "",
            ]
        )
    return rows


def ranks_left_out(report: JobDocument) -> str:
    if (more := len(report["ranks"]) - _RANKS) <= 0:
        return ""
    return f"These are the slowest and the fastest; {more:,} more in --html and --json."


def collective_label(row: CollectiveRow) -> str:
    label = message_label(row["kind"], row["bytes"])
    return label + (f" x{row['group_size']}" if row["group_size"] else "")


def collective_rows(collectives: CollectivesEntry) -> list[list[str]]:
    if not collectives["launches"]:
        return []
    rows = [["Collectives, a call", "matched", "transfer", "wait", "bus GB/s"]]
    for row in collectives["rows"][:_COLLECTIVES]:
        transfer, wait = (
            _time(us / row["matched"] if row["matched"] else None)
            for us in (row["transfer_us"], row["wait_us"])
        )
        matched = f"{row['matched']:,}/{row['launches']:,}"
        bus = "-" if row["bus_gbps"] is None else f"{row['bus_gbps']:.3g}"
        rows.append([f"  {collective_label(row)}", matched, transfer, wait, bus])
    return rows


def trust_sentence(report: JobDocument) -> str:
    collectives, modelled = report["collectives"], format_share(report["totals"]["modelled_share"])
    peaks = peaks_label(report["device"])
    parts = [f"{modelled} of the time outside communication has a roof ({peaks})"]
    if collectives["launches"]:
        parts.append(
            f"{collectives['matched']:,} of {counted(collectives['launches'], 'collective')} "
            f"matched, {collectives['unmatched']:,} unmatched"
        )
    if ignored := report["job"]["ignored"]:
        parts.append(f"skipped {counted(len(ignored), 'file')} that held no rank's trace")
    by_reason: dict[str, list[str]] = {}
    for rule, reason in report["not_checked"].items():
        by_reason.setdefault(reason, []).append(rule)
    parts += [f"not checked ({reason}): {', '.join(rules)}" for reason, rules in by_reason.items()]
    return f"Trust: {'; '.join(parts)}. The gains share time, so do not add up."
