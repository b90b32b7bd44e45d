"""Attention time that a kernel library, named with --library, could not serve."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from rooflight.analysis.analysis import Analysis
from rooflight.core.ops import Attention
from rooflight.core.text import counted, format_ns, format_share, shorten
from rooflight.findings.rule import Finding, NotCheckedError, Rule, Subject

if TYPE_CHECKING:
    from rooflight.shapes.mining.traces import TimedAttention
    from rooflight.shapes.traced import TraceCoverage

_MOST_GAPS = 5


def timed_attention(analysis: Analysis) -> dict[int, "TimedAttention"]:
    """The attention rows of the op table, by row number."""
    from rooflight.shapes.mining.traces import TimedAttention

    found = {}
    for number, row in enumerate(analysis.work.rows):
        shape = row.cost and row.cost.shape
        if isinstance(shape, Attention):
            found[number] = TimedAttention(row.name, shape, row.calls, row.dur_ns)
        elif row.family == "attention":
            found[number] = TimedAttention(row.name, None, row.calls, row.dur_ns, row.reason)
    return found


def arch_of(analysis: Analysis) -> str | None:
    """A trace may give its architecture although the GPU is not one that can be rated."""
    hint = analysis.trace.device_hint
    if analysis.device and analysis.device.arch:
        return analysis.device.arch
    if hint.vendor == "nvidia" and hint.capability:
        return "sm_{}{}".format(*hint.capability)
    return hint.arch


def coverages(analysis: Analysis) -> list["TraceCoverage"]:
    if not analysis.libraries:
        return []
    from rooflight.shapes.traced import cover_trace

    timed, arch = timed_attention(analysis), arch_of(analysis)
    return [cover_trace(str(name), timed, arch) for name in dict.fromkeys(analysis.libraries)]


def find(subject: Subject) -> Iterator[Finding]:
    found = coverages(subject.analysis)
    checked = [one for one in found if one.checked_ns]
    if found and not checked:
        raise NotCheckedError(next(iter(found[0].unchecked), "no attention"))
    for one in checked:
        yield _finding(subject.analysis, one)


def _finding(analysis: Analysis, found: "TraceCoverage") -> Finding:
    coverage, gaps = found.coverage, found.coverage.gaps()
    name = shorten(coverage.profile.name, 40)
    unserved = [verdict for gap in gaps for verdict in gap.verdicts]
    launches = np.flatnonzero(np.isin(analysis.work.row_of, found.rows_of(unserved)))
    shapes = counted(len(coverage.verdicts), "shape")
    if gaps:
        share = format_share(found.unserved_ns / found.checked_ns) if coverage.served else "any"
        title = f"{name} cannot serve {share} of the attention time"
        where = analysis.sources.of_launches(launches) or unserved[0].entry.shape.describe()
        evidence = (
            f"That is {format_ns(found.unserved_ns)} of {format_ns(found.checked_ns)}, "
            f"in {len(unserved):,} of {shapes}. "
            f"{'Largest reason' if gaps[1:] else 'Reason'}: {gaps[0].reason}."
        )
        action = (
            "Keep another back end for these shapes, or close the gaps: "
            "`rooflight shapes mine --trace`, then `shapes check --report-gaps`."
        )
    else:
        title = f"{name} serves all the attention time that was checked"
        where = max(coverage.verdicts, key=lambda one: one.entry.gpu_ns or 0).entry.shape.describe()
        evidence = f"That is {format_ns(found.checked_ns)}, in {shapes}."
        action = "Nothing is missing. Whether it is faster needs a measurement."
    reasons = (
        f"{format_ns(gap.gpu_ns or 0)} in {counted(len(gap.verdicts), 'shape')}, "
        f"{gap.outcome.replace('_', ' ')}: {gap.reason}"
        for gap in gaps[:_MOST_GAPS]
    )
    caveats = (f"{counted(n, 'served shape')}: {text}" for text, n in coverage.caveats().items())
    return Finding(
        title=title,
        where=where,
        evidence=" ".join([evidence, *_limits(analysis, found)]),
        action=action,
        remedy="closing those gaps",
        # Serving a shape says nothing about how fast, so there is no gain to predict.
        identity=(name,),
        edit=None,
        launches=launches,
        details=(*reasons, *caveats),
    )


def _limits(analysis: Analysis, found: "TraceCoverage") -> Iterator[str]:
    if caveats := found.coverage.caveats():
        yield f"Of the served shapes: {next(iter(caveats))}."
    if rows := [row for some in found.unchecked.values() for row in some]:
        time = format_ns(sum(analysis.work.rows[row].dur_ns for row in rows))
        yield f"Another {time} was not checked ({'; '.join(found.unchecked)})."
    if found.foreign_arch:
        target = found.coverage.profile.target
        yield f"Judged on {target}: {found.foreign_arch} is not described by the profile."


RULE = Rule("attention-coverage", find, most=100)
