"""What the model's config says of a serving engine's steps, as JSON and in words."""

from collections import defaultdict

import numpy as np

from rooflight.analysis.analysis import Analysis
from rooflight.analysis.serving.phases import Load, Phase, estimate_phases
from rooflight.analysis.serving.pieces import Product, Routed
from rooflight.analysis.serving.setup import Setup, Source
from rooflight.analysis.timeline.idle import INHERITED
from rooflight.core.device import Device
from rooflight.core.documents import us
from rooflight.core.schemas.sections import (
    ConfigEstimate,
    FamilyEstimate,
    ServingPhase,
    ServingSetting,
    StepEstimate,
)
from rooflight.core.terminal import table
from rooflight.core.text import format_bytes, format_share, format_us, shorten
from rooflight.core.trace import ints

_MOST_PHASES = 3


def phases_of(analysis: Analysis) -> dict[str, Phase | str]:
    """A typical step is as long here as in the budget."""
    budget, typical, spans = analysis.budget, analysis.typical.parts, analysis.step.spans()
    lengths = np.delete(budget.by_part_ns, INHERITED, axis=1).sum(axis=1)
    own = np.bincount(ints(spans["part"]), ints(spans["end_ns"] - spans["start_ns"]), len(typical))
    lengths = np.where(typical, own / len(budget.devices), lengths)
    return estimate_phases(analysis.trace, analysis.window, lengths, typical, analysis.estimate)


def _ratio(part: float | None, whole: float | None) -> float | None:
    return round(part / whole, 6) if part is not None and whole else None


def _family(name: str, load: Load) -> FamilyEstimate:
    return {
        "family": name,
        "gpu_us": us(load.ns),
        "flops": round(load.flops),
        "bytes": round(load.bytes),
        "floor_us": None if load.floor_ns is None else us(load.floor_ns),
        "efficiency": _ratio(load.floor_ns, load.ns),
    }


def _withheld(reason: str) -> StepEstimate:
    return {
        "basis": None,
        "reason": reason,
        "step_us": None,
        "tokens": None,
        "weight_bytes": None,
        "kv_bytes": None,
        "activation_bytes": None,
        "flops": None,
        "floor_us": None,
        "bound": None,
        "efficiency": None,
        "bandwidth_utilisation": None,
        "tokens_per_s": None,
        "limit_tokens_per_s": None,
        "families": [],
    }


def step_estimate(phase: Phase | str, device: Device | None) -> StepEstimate:
    if isinstance(phase, str):
        return _withheld(phase)
    whole, stored, bounds = phase.whole, phase.weight_bytes + phase.kv_bytes, phase.floor_by_bound
    reasons = [phase.omission and f"attention is left out, because {phase.omission}"]
    if whole.floor_ns is None:
        lacking = "the device file has no rate for its type" if device else "give --device"
        reasons.append(f"there is no floor: {lacking}")
    families = sorted(phase.families.items(), key=lambda named: -named[1].ns)
    return {
        "basis": "estimated",
        "reason": "; ".join(filter(None, reasons)) or None,
        "step_us": us(whole.ns),
        "tokens": round(phase.tokens, 3),
        "weight_bytes": round(phase.weight_bytes),
        "kv_bytes": None if phase.omission else round(phase.kv_bytes),
        "activation_bytes": round(whole.bytes - stored),
        "flops": round(whole.flops),
        "floor_us": us(whole.floor_ns) if whole.floor_ns else None,
        "bound": max(bounds, key=bounds.__getitem__).value if whole.floor_ns else None,
        "efficiency": _ratio(whole.floor_ns, whole.ns),
        "bandwidth_utilisation": _ratio(stored, device.mem_bw_gbps * whole.ns if device else None),
        "tokens_per_s": _ratio(1e9 * phase.tokens, whole.ns),
        "limit_tokens_per_s": _ratio(1e9 * phase.tokens, whole.floor_ns),
        "families": [_family(name, load) for name, load in families],
    }


def _settings(setup: Setup) -> list[ServingSetting]:
    split, experts = setup.split, setup.experts
    dense, routed = ("/".join(setup.weight_types(kind)) for kind in (Product, Routed))
    found = [
        ("weights", dense, setup.dense.source, "--weight-dtype"),
        ("cache", setup.cache.name, setup.cache_source, "--kv-dtype"),
        ("tensor parallel", str(split.tensor), split.tensor_source, "--tensor-parallel"),
    ]
    if experts:
        found.insert(1, ("experts", routed, experts.source, "--weight-dtype"))
    if experts and split.experts > 1:
        found.append(
            ("expert parallel", str(split.experts), split.experts_source, "--expert-parallel")
        )
    if setup.decode_batch:
        found.append(("batch", str(setup.decode_batch), Source.FLAG, "--decode-batch"))
    if setup.context_length:
        found.append(("context", str(setup.context_length), Source.FLAG, "--context-length"))
    return [
        {"name": name, "value": value, "source": source.value, "flag": flag}
        for name, value, source, flag in found
    ]


def _notes(analysis: Analysis) -> list[str]:
    """What the estimate assumes, beside its settings."""
    estimate = analysis.estimate
    if not (setup := estimate.setup):
        return []
    batches = [run.found.batch for run in estimate.passes]
    applying = {
        "even routing": setup.model.has_experts,
        "no cached prefix": any(
            batch.prefill.count and batch.prefill.keys is None for batch in batches
        ),
        "that every speculative token counts": any(
            batch.decode.queries > batch.decode.count for batch in batches
        ),
        "that this unchecked model type has the usual layers": not setup.model.is_checked,
        "the config's number of layers, which the kernels' names do not show": not any(
            run.found.layers_seen for run in estimate.passes
        ),
    }
    return [note for note, applies in applying.items() if applies]


def config_estimate(analysis: Analysis) -> ConfigEstimate:
    estimate, rows = analysis.estimate, analysis.work.rows
    setup = estimate.setup
    return {
        "fits": True if setup else False if estimate.is_misfit else None,
        "reason": estimate.withheld,
        "settings": _settings(setup) if setup else [],
        "architecture_checked": setup.model.is_checked if setup else None,
        "held_weight_bytes": estimate.held_weight_bytes,
        "single_us": us(sum(row.dur_ns for row in rows if row.from_config == "call")),
        "grouped_us": us(sum(row.dur_ns for row in rows if row.from_config == "group")),
        "notes": _notes(analysis),
    }


def basis_sentences(estimate: ConfigEstimate) -> str:
    """The types and the split. Where the config is silent, with the flag that would set them."""
    known: dict[str, list[str]] = defaultdict(list)
    assumed = []
    for entry in estimate["settings"]:
        flag, value, is_type = entry["flag"], entry["value"], entry["flag"].endswith("dtype")
        text = f"{value} {entry['name']}" if is_type else f"{flag} {value}"
        if entry["source"] == Source.ASSUMED:
            assumed.append(f"{text} ({flag})" if is_type else text)
        elif is_type or value != "1" or entry["source"] == Source.FLAG:
            known[f" ({flag})" if is_type and entry["source"] == Source.TRACE else ""].append(text)
    stated = ", ".join(", ".join(texts) + flag for flag, texts in known.items())
    assumed += estimate["notes"]
    parts = {"With": stated, "Assumes": ", ".join(assumed)}
    return " ".join(f"{opening} {text}." for opening, text in parts.items() if text)


def _cells(entry: ServingPhase) -> tuple[str, ...]:
    # Without attention, the floor is higher and the limit lower.
    more, less = (">", "<") if entry["kv_bytes"] is None else ("", "")
    floor, used = entry["floor_us"], entry["bandwidth_utilisation"]
    limit = entry["limit_tokens_per_s"]
    return (
        f"  {shorten(entry['phase'], 8)}",
        format_us(entry["step_us"] or 0),
        f"{more}{format_us(floor)}" if floor else "-",
        format_bytes(entry["weight_bytes"] or 0),
        "-" if entry["kv_bytes"] is None else format_bytes(entry["kv_bytes"]),
        f"{more if used >= 0.001 else ''}{format_share(used)}" if used else "-",
        f"{entry['tokens_per_s'] or 0:,.0f}",
        f"{less}{limit:,.0f}" if limit else "-",
    )


def phases_table(phases: list[ServingPhase]) -> list[str]:
    head = (
        "  a step of",
        "takes",
        "floor",
        "weights",
        "KV cache",
        "bandwidth",
        "tokens/s",
        "limit",
    )
    longest = sorted(phases, key=lambda entry: -entry["gpu_us"])[:_MOST_PHASES]
    return table([head, *map(_cells, longest)], "< > > > > > > >", gap=2)


def families_sentence(entry: ServingPhase) -> str:
    rated = [
        f"{family['family']} {format_share(family['efficiency'])}"
        for family in entry["families"]
        if family["efficiency"]
    ]
    return f"Of roof in {entry['phase']}: {', '.join(rated)}." if rated else ""
