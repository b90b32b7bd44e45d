"""The report of one trace: plain HTML for what matters most, and data for the linked views."""

from collections import Counter

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.timeline.idle import Cause
from rooflight.core.documents import Json
from rooflight.core.schemas.report import ReportDocument
from rooflight.core.text import counted, format_ns
from rooflight.core.trace import Kind
from rooflight.findings.ranking import Ranking
from rooflight.report.html.assumed import assumed_costs
from rooflight.report.html.environment import render, typeset
from rooflight.report.labels import cause_labels, gap_labels
from rooflight.report.sections import all_sections
from rooflight.report.trace.model_text import module_label, slowest_module, time_label
from rooflight.report.trace.page import view
from rooflight.report.trace.page.detail import Detail, Excerpt, choose_excerpt, typical_step
from rooflight.report.trace.page.host_data import PROFILED_GAPS, main_thread
from rooflight.report.trace.page.model_data import add_memory, add_modules, icicle
from rooflight.report.trace.page.packing import Packer, Rising, packed_plotly
from rooflight.report.trace.page.table_data import (
    Group,
    add_groups,
    add_kernels_and_lines,
    add_rows,
    folded_rows,
    selectable_groups,
)
from rooflight.report.trace.page.timeline_data import add_timeline
from rooflight.report.trace.terminal import rated_words
from rooflight.report.trace.verdict import leading_fix

MAX_PAGE_BYTES = 5_000_000
# Data smaller than this is not what makes a page too large.
_SMALL_DATA_BYTES = 400_000
_FEWEST_ROWS = 100


def build_page(
    analysis: Analysis, ranking: Ranking, document: ReportDocument, command: str | None
) -> str:
    coverage = view.chart_coverage(document["ops"])
    groups = list(selectable_groups(analysis, ranking)) if document["ops"] else []
    context = {
        "report": {**document, "command": command},
        "sections": [section for section in all_sections() if section.key in document],
        "step_bars": view.step_bars(document["steps"], typical_step(analysis)),
        "above_floor": view.above_floor(document["ops"]),
        "phases": Counter(step["phase"] or "other" for step in document["steps"]),
        "busy_share": view.busy_share(document),
        "coverage": coverage,
        "rated_words": rated_words(document),
        "lead": leading_fix(document["findings"], document["totals"]["step_us"]),
        "assumed_costs": assumed_costs(document["ops"]),
        "selects": {
            group.key: "stretches" if group.stretches else "launches"
            for group in groups
            if group.stretches or len(group.launches)
        },
        "icicle": icicle(document["modules"]),
        "slowest": slowest_module(document["modules"]),
        "time_label": time_label(document),
        "module_label": module_label,
        "has_stages": any(
            stage["name"] in ("backward", "optimizer") and stage["gpu_us"]
            for stage in document["stages"]
        ),
        "is_pytorch": bool(analysis.trace.ops["name"].str.starts_with("aten::").any()),
        "device": analysis.device,
        "has_source_paths": bool(
            analysis.trace.frames.height or analysis.trace.ops["source"].count()
        ),
        "plotly": packed_plotly() if coverage["flops"] or coverage["bandwidth"] else None,
    }
    detail = Detail()
    while True:
        packed, cuts = _page_data(analysis, groups, document, detail)
        page = render("report.html", packed=packed, cuts=cuts, **context)
        at_its_least = len(packed) < _SMALL_DATA_BYTES or detail.rows < _FEWEST_ROWS
        if at_its_least or len(page.encode()) < MAX_PAGE_BYTES:
            return page
        detail = detail.reduced()


def _page_data(
    analysis: Analysis, groups: list[Group], document: ReportDocument, detail: Detail
) -> tuple[str, list[str]]:
    """The packed tables, and what they leave out."""
    if not document["ops"]:
        return "", []
    packer, excerpt = Packer(detail.longest_text), choose_excerpt(analysis, detail)
    rows = folded_rows(document["ops"], detail.rows)
    add_rows(packer, rows)
    cuts = [] if excerpt.is_whole else [_excerpt_note(analysis, excerpt)]
    cuts += add_timeline(packer, analysis, excerpt, detail, len(rows) - 1)
    add_kernels_and_lines(packer, analysis, len(rows) - 1)
    add_groups(packer, analysis, groups, excerpt, len(rows) - 1)
    add_modules(packer, analysis, document["modules"], excerpt, len(rows) - 1)
    window = analysis.window
    packer.add("steps", {"number": [str(step["number"]) for step in document["steps"]]})
    packer.add("steps", {"edge": Rising(window.edges - window.start_ns)})
    if len(rows) < len(document["ops"]):
        cuts.append(f"The op table sums its {rows[-1]['name']} into one.")
    if shortened := packer.shortened_texts:
        cuts.append(
            f"{counted(shortened, 'name')} had to be cut to {detail.longest_text:,} characters."
        )
    facts = _facts(analysis, excerpt)
    facts["memory_scale"] = add_memory(packer, analysis, detail)
    facts["groups"] = {
        group.key: {
            "label": typeset(group.label),
            "note": group.note and typeset(group.note),
            "stretch_count": group.stretches and len(group.stretches.start),
        }
        for group in groups
    }
    return packer.pack(facts), cuts


def _facts(analysis: Analysis, excerpt: Excerpt) -> Json:
    trace, device, origin = analysis.trace, analysis.device, analysis.window.start_ns
    labels, of_gaps = cause_labels(on_cpu=trace.on_cpu), gap_labels(on_cpu=trace.on_cpu)
    return {
        "on_cpu": trace.on_cpu,
        "ops_are_launches": (trace.launches["kind"] == Kind.OP).any(),
        "main_thread": main_thread(trace),
        "all_rows": len(analysis.work.rows),
        "has_timeline": trace.has_timeline,
        "causes": [
            {"key": cause.key, "label": labels[cause.key], "gap_label": of_gaps[cause.key]}
            for cause in Cause
        ],
        "first_idle_cause": Cause.IDLE_HOST_WORK.value,
        "window": analysis.window.length_ns,
        "extent": [time - origin for time in excerpt.extent],
        "excerpt": [excerpt.start_ns - origin, excerpt.end_ns - origin],
        "typical_step": typical_step(analysis),
        "profiled_gaps": PROFILED_GAPS,
        "roofs": device
        and {
            "tflops": dict(device.peak_tflops),
            "latency_us": device.mem_latency_us,
            "gbps": {
                "memory": device.mem_bw_gbps,
                "host": device.host_link_gbps,
                "peer": device.peer_link_gbps,
            },
        },
    }


def _excerpt_note(analysis: Analysis, excerpt: Excerpt) -> str:
    share = f"{len(excerpt.launches):,} of the {excerpt.all_launches:,} launches"
    note = f"{share} are in this page one by one"
    if not analysis.trace.has_timeline:
        return f"The first {note}."
    start, end = (time - analysis.window.start_ns for time in (excerpt.start_ns, excerpt.end_ns))
    return f"{note}: those from {format_ns(start)} to {format_ns(end)}. --steps chooses others."
