"""What `shapes mine`, `check` and `libraries` print."""

from collections.abc import Sequence

from rooflight.core.terminal import table, width, wrap
from rooflight.core.text import counted, format_ns, format_share, shorten
from rooflight.shapes.catalog import Catalog
from rooflight.shapes.check import Coverage, Gap, Verdict
from rooflight.shapes.library import OUTCOMES
from rooflight.shapes.mining.harvest import Harvest
from rooflight.shapes.profile import Profile
from rooflight.shapes.shape import total_ns

_SOURCES = {
    "published": "published CSV",
    "graphs": "graphs",
    "rocke_bench": "rocKE bench",
    "catalog": "model catalog",
    "shape_dir": "shape folders",
    "shapes": "shapes files",
    "trace": "traces",
}
_MARKS = {
    "servable": "Y",
    "declined": "d",
    "refused": "r",
    "out_of_contract": "o",
    "not_described": "?",
}
_FEW, _MANY = 5, 25


def words(outcome: str) -> str:
    return outcome.replace("_", " ")


def paragraph(text: str, first: str = "", rest: str | None = None) -> str:
    indent = " " * len(first) if rest is None else rest
    return "\n".join(wrap(text, indent, first, most=600, whole_words=True))


def count_line(label: str, count: int, remark: str = "") -> str:
    return "\n".join(table([(f"  {label}", str(count), remark)], "<19 <7 <", gap=1))


def capped(lines: Sequence[str], limit: int, indent: str) -> list[str]:
    more = [f"{indent}... and {len(lines) - limit:,} more"] if len(lines) > limit else []
    return [*lines[:limit], *more]


def heading(profile: Profile) -> str:
    return shorten(profile.name + (f" on {profile.target}" if profile.target else ""), width())


def _judged_on(coverage: Coverage) -> str:
    if not coverage.targets:
        return heading(coverage.profile)
    targets = ", ".join(sorted({str(coverage.target_of(verdict)) for verdict in coverage.verdicts}))
    return shorten(f"{coverage.profile.name} on {targets}", width())


def mined(harvest: Harvest) -> str:
    entries = list(harvest.entries.values())
    lines = [count_line(_SOURCES[source], count) for source, count in harvest.mined.items()]
    lines.append(count_line("excluded", len(harvest.excluded)))
    lines += _exclusions(harvest)
    time = f"({format_ns(harvest.skipped_ns)} of GPU time)" if harvest.skipped_ns else ""
    lines.append(count_line("skipped", harvest.skipped.total(), time))
    skips = [paragraph(why, f"{count:>7}  ") for why, count in harvest.skipped.most_common()]
    lines += capped(skips, _MANY, " " * 9)
    lines.append(count_line("distinct", len(entries), f"({harvest.merged} merged)"))
    timed = sorted((one for one in entries if one.gpu_ns), key=lambda one: -(one.gpu_ns or 0))
    if timed:
        rows = [(format_ns(e.gpu_ns or 0), e.calls, e.shape.describe()) for e in timed]
        header, *body = table([("GPU time", "calls", "shape"), *rows], ">11 >6 <")
        lines += ["", header, *capped(body, 10, "  ")]
    return "\n".join(lines)


def _exclusions(harvest: Harvest) -> list[str]:
    blocks = []
    for records in sorted(harvest.excluded_by_fault.values(), key=len, reverse=True):
        first = records[0]
        place = first["path"] + (f", line {first['line']}" if "line" in first else "")
        block = paragraph(first["reason"], f"{len(records):>7}  ")
        if "dtype" not in first:
            block += f"\n         {'in' if len(records) == 1 else 'first in'} {shorten(place, 300)}"
        blocks.append(block)
    return capped(blocks, 2 * _FEW, " " * 9)


def _time(ns: int | None, total: int | None) -> str:
    if ns is None or not total:
        return ""
    return f"{format_ns(ns)}, {format_share(ns / total)} of the time"


def checked(coverage: Coverage, catalog: Catalog | None) -> str:
    total = coverage.gpu_ns()
    remark = "" if total is None else f"{format_ns(total)} of GPU time"
    if total is not None and (untimed := sum(v.entry.gpu_ns is None for v in coverage.verdicts)):
        remark += f"; {untimed:,} without a time"
    lines = [_judged_on(coverage), count_line("shapes in", len(coverage.verdicts), remark)]
    for outcome, count in coverage.counts().items():
        share = _time(coverage.gpu_ns(outcome), total) if count else ""
        lines.append(count_line(words(outcome), count, share))
    if catalog is not None:
        lines.append(count_line("catalog entries", len(catalog.members)))
    for message, count in coverage.caveats().items():
        lines.append(paragraph(f"Caveat on {counted(count, 'servable shape')}: {message}.", "  "))
    return "\n".join(lines)


def shape_label(verdict: Verdict) -> str:
    return f"#{verdict.number} {verdict.entry.shape.describe()}"


def gap_title(gap: Gap) -> str:
    return gap.reason + (f" [{gap.rule}]" if gap.rule else "")


def gaps(coverage: Coverage, in_full: bool) -> str:
    found, total = coverage.gaps(), coverage.gpu_ns()
    if not found:
        return ""
    lines = [f"Gaps, by {'number of shapes' if total is None else 'GPU time'}"]
    if not in_full:
        rows = [
            paragraph(gap_title(gap), f"  {_size(gap, total):>10}  ") for gap in found[: _FEW + 1]
        ]
        more = f", and {counted(len(found) - _FEW, 'more reason')}" if len(found) > _FEW else ""
        return "\n".join([*lines, *rows[:_FEW], f"  --report-gaps lists their shapes{more}."])
    for gap in found:
        size = ", ".join(
            filter(None, [counted(len(gap.verdicts), "shape"), _time(gap.gpu_ns, total)])
        )
        lines += ["", paragraph(gap_title(gap), "  "), f"  {size}"]
        lines += capped([_gap_line(verdict) for verdict in gap.verdicts], _MANY, "    ")
    return "\n".join(lines)


def _size(gap: Gap, total: int | None) -> str:
    if total is None or gap.gpu_ns is None:
        return counted(len(gap.verdicts), "shape")
    return format_ns(gap.gpu_ns)


def _gap_line(verdict: Verdict) -> str:
    """One line a shape however long, so that it can be searched for."""
    answer = verdict.answer
    reason = shorten(answer.detail or answer.reason, 300)
    return f"    [{answer.outcome}] {shape_label(verdict)} -- {reason}"


def knob_split(coverage: Coverage) -> str:
    varying, constant = coverage.spec_fields()
    fixed = ", ".join(f"{name}={value}" for name, value in constant.items())
    return "\n".join(
        [
            "Spec fields across the served shapes",
            paragraph(", ".join(varying) or "(none)", "  varies    "),
            paragraph(fixed or "(none)", "  constant  "),
        ]
    )


def per_shape_lines(catalog: Catalog, coverage: Coverage) -> list[str]:
    lines = [
        f"[per-shape] {shape_label(coverage.verdicts[number])} -- {shorten(why, 200)}"
        for number, why in sorted(catalog.per_shape.items())
    ]
    return capped(lines, 2 * _FEW, "")


def matrix(coverages: list[Coverage]) -> str:
    total = coverages[0].gpu_ns()
    outcomes = [outcome for outcome in OUTCOMES if outcome != "not_described"]
    summary: list[list[object]] = [["", "", *map(words, outcomes), "time" if total else ""]]
    unknown = []
    for number, coverage in enumerate(coverages, 1):
        counts = coverage.counts()
        share = format_share((coverage.gpu_ns("servable") or 0) / total) if total else ""
        cells = [*(str(counts[outcome]) for outcome in outcomes), share]
        if undescribed := counts.get("not_described"):
            unknown.append(
                f"   {number}: the target of {counted(undescribed, 'shape')} is not described"
            )
            cells = ["-"] * len(cells) if undescribed == len(coverage.verdicts) else cells
        summary.append([number, shorten(_judged_on(coverage), 28), *cells])
    lines = table(summary, ">2 <28 > > > > >6", gap=1) + unknown
    if total:
        lines.append("   time: the share of GPU time that is servable")
    rows = list(zip(*(coverage.verdicts for coverage in coverages), strict=True))
    orphans = [row for row in rows if not any(verdict.answer.served for verdict in row)]
    lost = _time(total_ns([row[0].entry for row in orphans]), total)
    lines += [
        "",
        f"Served by none: {counted(len(orphans), 'shape')}" + (f", {lost}" if lost else ""),
        "",
    ]
    rows.sort(key=lambda row: (-(row[0].entry.gpu_ns or 0), sum(v.answer.served for v in row)))
    marks = [[*map(_mark, row), f" {shape_label(row[0])}"] for row in rows]
    numbers = [*map(str, range(1, len(coverages) + 1)), " shape"]
    header, *body = table([numbers, *marks], ">2 " * len(coverages) + "<", gap=1)
    lines += [header, *capped(body, 2 * _MANY, "  ")]
    lines.append("Y servable, y with a caveat, d declined, r refused, o out of contract")
    if unknown:
        lines.append("? not described: the library may run there")
    return "\n".join(lines)


def _mark(verdict: Verdict) -> str:
    return "y" if verdict.answer.caveats else _MARKS[verdict.answer.outcome]


def libraries(profiles: list[Profile]) -> str:
    return "\n".join(
        "\n".join([one.name, paragraph(one.title, "  "), paragraph(one.describes, "  ")])
        for one in profiles
    )


def rules(profile: Profile) -> str:
    contract = profile.graph_contract
    facts = {
        "title": profile.title,
        "describes": profile.describes,
        "file": str(profile.files[0]),
        "targets": ", ".join(profile.described_targets),
        "layouts": ", ".join(contract.layouts or ["any"]),
        "features": ", ".join(contract.features or ["none"]),
        "variants": ", ".join(variant.name for variant in profile.variants),
        "dispatcher": profile.dispatch and f"{profile.dispatch.module}.{profile.dispatch.function}",
    }
    lines = [shorten(profile.name, width())]
    lines += [paragraph(text, f"  {label:<11}") for label, text in facts.items() if text]
    for rule in profile.rules:
        when = f", when {rule.when}" if rule.when else ""
        condition = " ".join(f"{rule.require}{when}".split())
        lines += ["", paragraph(f"{rule.id} ({rule.stage}): {rule.message}", "  ")]
        lines.append(paragraph(condition, "    "))
    return "\n".join(lines)
