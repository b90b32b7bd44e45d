"""The findings, as the report's JSON gives them."""

import numpy as np

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes.pricing import Price
from rooflight.analysis.reproduce.command import reproduce_command
from rooflight.core.documents import us
from rooflight.core.schemas.report import FindingEntry, Saving, Term, TogetherEntry
from rooflight.core.text import format_bytes, format_ns, shorten
from rooflight.core.trace import Ints
from rooflight.findings.ranking import Ranked, Together
from rooflight.report.labels import basis_label, short_name

# A smaller share of the peak is not worth a sentence.
_NOTABLE_MEMORY = 0.02
HOST_CAVEAT = "Profiling inflates host time, so an unprofiled run gains less."
CONFIG_CAVEAT = "The sizes of these kernels are estimated from the model's config."
INFERRED_CAVEAT = "It rests on waits between streams that the trace does not name."


def saving_json(analysis: Analysis, saving_ns: float | None) -> Saving:
    if saving_ns is None:
        return {"saving_us": None, "saving_share": None}
    share = saving_ns / analysis.step_ns if analysis.step_ns else 0.0
    return {"saving_us": us(saving_ns), "saving_share": round(float(share), 6)}


def finding_json(analysis: Analysis, ranked: Ranked) -> FindingEntry:
    finding, price, after = ranked.finding, ranked.price, ranked.candidate.after
    rows = np.unique(analysis.work.row_of[finding.launches])
    evidence = finding.evidence
    if after and ranked.candidate.alone_ns:
        evidence += (
            f" This gain is after {after.finding.remedy}. Without that it would be "
            f"{format_ns(ranked.candidate.alone_ns)}, mostly by hiding the same time."
        )
    if finding.frees_bytes and analysis.memory:
        peak = analysis.memory.peak_bytes
        if finding.frees_bytes > _NOTABLE_MEMORY * peak:
            evidence += f" The fix lowers peak memory by {format_bytes(finding.frees_bytes)}."
    # The launches of a fix to the host are only those that waited for it.
    on_gpu = finding.edit.changes_gpu if finding.edit else finding.one_off_ns is None
    module = analysis.modules.holding_most(finding.launches) if on_gpu else None
    reproduces = ranked.candidate.rule.reproduces
    saving = saving_json(analysis, price.saving_ns if price else None)
    caveats = [*(_caveats(analysis, price) if price else ()), *finding.caveats]
    if on_gpu and any(analysis.work.rows[row].from_config for row in rows[rows >= 0]):
        caveats.append(CONFIG_CAVEAT)
    return {
        "rule": ranked.rule,
        "title": finding.title,
        "saving_us": saving["saving_us"],
        "saving_share": saving["saving_share"],
        "saving_range_us": [us(price.low_ns), us(price.high_ns)] if price else None,
        "where": finding.where,
        "evidence": evidence,
        "action": " ".join(filter(None, [finding.action, finding.action_alone])),
        "remedy": finding.remedy,
        "count_per_step": finding.count_per_step and round(finding.count_per_step, 3),
        "inferred": bool(price and price.inferred),
        "limited_by": price.limited_by.value if price and price.limited_by else None,
        "together": _together(analysis, ranked.together) if ranked.together else None,
        "after": after.rule.name if after else None,
        "one_off_us": None if finding.one_off_ns is None else us(finding.one_off_ns),
        "arithmetic": _arithmetic(price) if price else [],
        "caveats": caveats,
        "details": [*finding.details, *finding.assumes],
        "assumptions": _assumptions(analysis, ranked, rows[rows >= 0]) if price else [],
        "op_rows": rows[rows >= 0].tolist(),
        "module": module.path if module else None,
        "frees_bytes": finding.frees_bytes,
        "identity": list(finding.identity),
        "reproduce": reproduce_command(analysis, finding.launches) if reproduces else None,
    }


def _assumptions(analysis: Analysis, ranked: Ranked, rows: Ints) -> list[str]:
    """Beside the caveats: the rule's, and those of the costs that its new times come from."""
    finding, after = ranked.finding, ranked.candidate.after
    found = list(finding.assumes)
    if after:
        found.append(f"It assumes {after.finding.remedy} first.")
    if finding.edit and len(finding.edit.resized):
        names_by_basis: dict[str, dict[str, None]] = {}
        for op in (analysis.work.rows[row] for row in rows):
            if op.cost and op.cost.basis != "exact":
                names = names_by_basis.setdefault(basis_label(op.cost.basis, op.cost.note), {})
                names[shorten(short_name(op.name), 60)] = None
        found += [
            f"The cost of {', '.join(names)} is {basis}." for basis, names in names_by_basis.items()
        ]
    return found


def _arithmetic(price: Price) -> list[Term]:
    return [{"what": what, "us": us(ns)} for what, ns in price.terms]


def _together(analysis: Analysis, together: Together) -> TogetherEntry:
    partner = together.partner
    return {
        "rule": partner.rule.name,
        "remedy": partner.finding.remedy,
        "action": partner.finding.action,
        "assumptions": [*partner.finding.caveats, *partner.finding.assumes],
        **saving_json(analysis, together.saving_ns),
    }


def _caveats(analysis: Analysis, price: Price) -> list[str]:
    applying = {
        HOST_CAVEAT: price.on_host,
        INFERRED_CAVEAT: price.inferred,
        "Whatever is behind the unexplained time may take much of this gain.": price.on_host
        and analysis.has_much_unexplained,
        "It assumes that the host keeps up, which "
        "this trace cannot show.": not analysis.has_host_timeline,
    }
    return [caveat for caveat, applies in applying.items() if applies]
