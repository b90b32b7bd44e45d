"""The summary of a prediction, with no colour needed."""

from rooflight.core.paths import path_parts
from rooflight.core.schemas.prediction import PredictedOp, PredictionDocument, PredictionEntry
from rooflight.core.terminal import table, wrap
from rooflight.core.text import format_share, format_us, shorten
from rooflight.report.labels import short_name

_OPS_EACH_WAY = 3
# Ops are shown for so many devices, the fastest first.
_DETAILED = 3
_SMALL = 0.005
MEMORY = {True: "fits", False: "short", None: "-"}


def prediction_summary(document: PredictionDocument) -> str:
    source = document["source"]
    blocks = [
        [*wrap(" | ".join(facts(document))), *wrap(document["verdict"])],
        table(device_rows(document), "< > < >7 >8 < <", gap=1),
        *(_ops(entry, source["kernel_us"]) for entry in detailed(document)),
        [line for note in notes(document) for line in wrap(note)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def detailed(document: PredictionDocument) -> list[PredictionEntry]:
    """Those whose ops are shown."""
    kernel_us = document["source"]["kernel_us"]
    changed = [entry for entry in document["predictions"] if changed_ops(entry, kernel_us)]
    return changed[: _DETAILED if len(changed) <= _DETAILED else 1]


def facts(document: PredictionDocument) -> list[str]:
    source = document["source"]
    return [
        path_parts(source["path"])[-1],
        f"recorded on {source['device']}",
        f"{'step' if source['steps'] else 'window'} {format_us(source['step_us'])}",
        f"kernels {format_us(source['kernel_us'])}",
    ]


def is_borrowed(entry: PredictionEntry, document: PredictionDocument) -> bool:
    """None of these kinds of kernel was measured on it."""
    return (
        not entry["measured_share"]
        and entry["device"] != document["source"]["device"]
        and bool(entry["borrowed_from"])
    )


def op_label(op: PredictedOp) -> str:
    return f"{short_name(op['name'])} {op['shape']}".strip()


def changed_ops(
    entry: PredictionEntry, kernel_us: float, each_way: int = _OPS_EACH_WAY
) -> list[PredictedOp]:
    """Those that gain most, then those that lose most."""
    notable = [op for op in entry["ops"] if abs(op["change_us"]) > _SMALL * kernel_us]
    gaining = [op for op in notable if op["change_us"] < 0][:each_way]
    return gaining + [op for op in reversed(notable) if op["change_us"] > 0][:each_way]


def notes(document: PredictionDocument) -> list[str]:
    predictions, found = document["predictions"], []
    if borrowing := [entry for entry in predictions if is_borrowed(entry, document)]:
        first, *others = {name for entry in borrowing for name in entry["borrowed_from"]}
        lender = "the nearest measured GPUs" if others else first
        found.append(f"* Estimated from {lender}, so the range is wider.")
    cliffs = max(predictions, key=lambda entry: entry["cliff_share"], default=None)
    if cliffs and cliffs["cliff_share"] > _SMALL:
        worst = max(
            (op for op in cliffs["ops"] if op["cliff"]),
            key=lambda op: op["source_us"],
            default=None,
        )
        example = f", such as {shorten(op_label(worst), 70)} with {worst['cliff']}" if worst else ""
        found.append(
            f"! {format_share(cliffs['cliff_share'])} of the kernel time is at shapes where "
            f"libraries have cliffs{example}. Measure those."
        )
    by_reason: dict[str, list[str]] = {}
    for entry in document["not_predicted"]:
        by_reason.setdefault(entry["reason"], []).append(entry["device"])
    found += [
        f"Not predicted ({reason}): {', '.join(names)}." for reason, names in by_reason.items()
    ]
    return [*found, " ".join(["These are estimates.", *document["assumptions"]])]


def device_rows(document: PredictionDocument) -> list[tuple[str, ...]]:
    if not document["predictions"]:
        return []
    rows = [
        (
            shorten(entry["device"], 20) + ("*" if is_borrowed(entry, document) else ""),
            format_us(entry["kernel_us"]),
            " to ".join(map(format_us, entry["kernel_range_us"])),
            format_us(entry["step_us"]),
            format_us(entry["gpu_step_us"]),
            f" {'GPU' if entry['limited_by'] == 'gpu' else 'host'}",
            MEMORY[entry["fits_memory"]],
        )
        for entry in document["predictions"]
    ]
    header = ("Device", "kernels", "range", "step", "GPU only", " limit", "memory")
    return [header, *rows]


def _ops(entry: PredictionEntry, kernel_us: float) -> list[str]:
    rows = [
        (
            f"  {op_label(op)}",
            format_us(op["source_us"]),
            format_us(op["predicted_us"]),
            "!" if op["cliff"] else "",
        )
        for op in changed_ops(entry, kernel_us)
    ]
    title = f"Ops that change most on the {entry['device']}"
    return table([(title, "recorded", "predicted"), *rows], "<56~ >9 >9 <", gap=1)
