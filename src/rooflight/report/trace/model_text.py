"""The model's lines in the summary, and the longer tables of `--by`."""

from collections import Counter

from rooflight.analysis.timeline.framework import Framework
from rooflight.core.frames import without_folders
from rooflight.core.schemas.model import MemoryEntry, ModuleEntry, StageEntry
from rooflight.core.schemas.report import ReportDocument, Totals
from rooflight.core.terminal import USUAL_WIDTH, table, width, wrap
from rooflight.core.text import format_bytes, format_flops, format_share, format_us, shorten
from rooflight.report.labels import bound_label, row_label, short_name

RECORD_MEMORY = "for memory, record with profile_memory=True"
# Below this share of the matrix time, unknown FLOPs change no digit that is printed.
_FEW_UNKNOWN = 0.005
_NOTABLE_STAGE = 0.01
_LABEL = 8


def _rate(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def throughput_words(totals: Totals) -> list[str]:
    words = []
    if totals["tflops"]:
        unknown = totals["unknown_flops_share"] or 0
        text = f"{format_flops(totals['tflops'] * 1e12)}/s"
        text += f", {totals['mfu']:.1%} MFU" if (totals["mfu"] or 0) >= 0.0005 else ""
        if totals["recomputed_flops"] and totals["step_flops"]:
            more = format_share(totals["recomputed_flops"] / totals["step_flops"])
            text += f"; recomputing adds {more} to the FLOPs"
        if unknown > _FEW_UNKNOWN:
            text = f"at least {text}; {format_share(unknown)} of matrix time is uncounted"
        words.append(text)
    rates = {"tokens": totals["tokens_per_s"], "samples": totals["samples_per_s"]}
    return words + [f"{_rate(rate)} {noun}/s" for noun, rate in rates.items() if rate]


def computing_us(part: ModuleEntry | StageEntry) -> float:
    """Collectives mostly run beside other work, or wait for other ranks."""
    return part["gpu_us"] - part["communication_us"]


def slowest_module(modules: list[ModuleEntry]) -> tuple[ModuleEntry, float] | None:
    """Down the largest branch to the first module without most of the time; and its share."""
    total = sum(computing_us(module) for module in modules if not module["depth"])
    found, inside = None, [module for module in modules if module["instances"]]
    while inside:
        level = [module for module in inside if module["depth"] == inside[0]["depth"]]
        largest = max(level, key=computing_us)
        if found:
            own = computing_us(found) - sum(map(computing_us, level))
            if 2 * computing_us(found) <= total or computing_us(largest) < own:
                break
        found, after = largest, inside[inside.index(largest) + 1 :]
        beyond = [at for at, module in enumerate(after) if module["depth"] <= largest["depth"]]
        inside = after[: min(beyond, default=len(after))]
    # Most of the time may lie outside every module, as under graph replay.
    if not found or 2 * computing_us(modules[-1]) >= total:
        return None
    return found, computing_us(found) / total


def time_label(report: ReportDocument) -> str:
    if any(stage["communication_us"] for stage in report["stages"]):
        return "compute"
    return "op time" if report["trace"]["on_cpu"] else "GPU time"


def module_label(module: ModuleEntry) -> str:
    if not module["instances"] and 2 * module["communication_us"] > module["gpu_us"]:
        share = format_share(module["communication_us"] / module["gpu_us"])
        return f"{module['name']}, {share} collectives"
    return module["name"] + (f" x{module['instances']}" if module["instances"] > 1 else "")


def memory_words(memory: MemoryEntry) -> str:
    if memory["peak_allocated_bytes"] is None:
        text = f"peak {format_bytes(memory['peak_rise_bytes'])} above the start"
    else:
        text = f"peak {format_bytes(memory['peak_allocated_bytes'])}"
    if memory["peak_reserved_bytes"]:
        text += f", {format_bytes(memory['peak_reserved_bytes'])} reserved"
    if memory["grows"] and memory["growth_bytes"]:
        return f"{text}; it grows by {format_bytes(memory['growth_bytes'])} a step"
    held: Counter[str] = Counter()
    for entry in memory["at_peak"]:
        module = (entry["module"] or "").rpartition("/")[2]
        held[module or short_name(entry["op"] or "no op")] += entry["bytes"]
    parts = [(size, f"from {shorten(name, 40)}") for name, size in held.items()]
    parts.append((memory["earlier_bytes"] or 0, "from before the recording"))
    size, origin = max(parts)
    return f"{text}; {format_bytes(size)} {origin}" if size else text


def model_lines(report: ReportDocument) -> list[str]:
    total, what = sum(map(computing_us, report["stages"])), time_label(report)
    stages = [stage for stage in report["stages"] if computing_us(stage) > _NOTABLE_STAGE * total]
    trains = any(stage["name"] == "backward" for stage in stages)
    shares = ", ".join(
        f"{stage['name']} {format_share(computing_us(stage) / total)}" for stage in stages
    )
    if len(shares + what) < width() - _LABEL - len(" of the "):
        shares += f" of the {what}"
    lines = {
        "Rate": "; ".join(throughput_words(report["totals"])),
        "Stages": shares if trains else "",
        "Module": "",
        "Memory": memory_words(report["memory"]) if report["memory"] else "",
    }
    if slowest := slowest_module(report["modules"]):
        share = f" takes {format_share(slowest[1])} of the {what} (--by module)"
        room = max(width(), USUAL_WIDTH) - _LABEL - len(share)
        lines["Module"] = shorten(module_label(slowest[0]), room) + share
    return [
        line
        for label, text in lines.items()
        if text
        for line in wrap(text, " " * _LABEL, label.ljust(_LABEL))
    ]


def _share(part: float | None, whole: float = 1) -> str:
    return "-" if part is None or not whole else format_share(part / whole)


def _flops(count: int | None) -> str:
    return format_flops(count) if count else "-"


def is_of_jax(report: ReportDocument) -> bool:
    """Its profiler has no switches for stacks, shapes or memory."""
    return report["trace"]["framework"] == Framework.JAX


def by_module(report: ReportDocument) -> list[str]:
    if not report["modules"] and is_of_jax(report):
        return wrap("The profile lacks the HLO of its programs, which names the modules.")
    if not report["modules"]:
        return wrap(
            "The trace names no module that launches work. Record with with_stack=True, and "
            "without torch.compile or graph replay."
        )
    total = report["totals"]["step_launch_us"]
    rows: list[tuple[object, ...]] = [
        ("Module", "time", "share", "matrix work", "bytes", "of roof")
    ]
    for module in report["modules"]:
        rows.append(
            (
                " " * min(module["depth"], 12) + module_label(module),
                format_us(module["gpu_us"]),
                _share(module["gpu_us"], total),
                _flops(module["flops"]),
                format_bytes(module["bytes"]) if module["bytes"] else "-",
                _share(module["efficiency"]),
            )
        )
    note = "Each line includes the lines indented under it, and its backward work."
    return [*table(rows, "<37~ >7 >6 >11 >7 >7", gap=1), *wrap(note)]


def by_stage(report: ReportDocument) -> list[str]:
    total = report["totals"]["step_launch_us"]
    worker = "op time" if report["trace"]["on_cpu"] else "GPU time"
    rows: list[tuple[object, ...]] = [
        ("Stage", worker, "share", "host time", "launches", "matrix work")
    ]
    rows += [
        (
            stage["name"],
            format_us(stage["gpu_us"]),
            _share(stage["gpu_us"], total),
            "-" if stage["host_us"] is None else format_us(stage["host_us"]),
            round(stage["launches"]),
            _flops(stage["flops"]),
        )
        for stage in report["stages"]
    ]
    note = "Host time includes waiting."
    if communication := sum(stage["communication_us"] for stage in report["stages"]):
        note += f" Of the {worker}, {format_us(communication)} is collectives."
    if len(report["stages"]) == 1:
        note = "The trace does not tell the stages. That takes ops, outside any graph replay."
    return [*table(rows, "< > > > > >"), *wrap(note)]


def by_op(report: ReportDocument) -> list[str]:
    ops = sorted(
        (op for op in report["ops"] if op["typical_calls"]), key=lambda op: -op["typical_us"]
    )
    total = sum(op["typical_us"] for op in ops)
    steps = max(report["totals"]["typical_steps"], 1) * max(len(report["devices"]), 1)
    rows: list[tuple[object, ...]] = [("Op", "calls", "time", "share", "bound", "of roof")]
    rows += [
        (
            row_label(op),
            f"{op['typical_calls'] / steps:,.1f}".removesuffix(".0"),
            format_us(op["typical_us"] / steps),
            _share(op["typical_us"], total),
            bound_label(op["bound"]),
            _share(op["efficiency"]),
        )
        for op in ops
    ]
    return table(rows, "<41~ >6 >7 >6 <7 >7", gap=1)


def by_memory(report: ReportDocument) -> list[str]:
    if not (memory := report["memory"]):
        if is_of_jax(report):
            return wrap(
                "The profile has no memory events. Only JAX's default GPU allocator writes them."
            )
        return wrap(
            "The trace has no memory events of its device. Record with profile_memory=True."
        )
    rows: list[tuple[object, ...]] = [("Live", "blocks", "op", "place")]
    rows += [
        (
            format_bytes(entry["bytes"]),
            entry["blocks"],
            shorten(short_name(entry["op"] or "-"), 20),
            without_folders(entry["where"] or entry["module"] or entry["stage"]),
        )
        for entry in memory["at_peak"]
    ]
    if memory["earlier_bytes"]:
        rows.append((format_bytes(memory["earlier_bytes"]), "", "-", "before the recording"))
    lines = table(rows, "> > < <12~", gap=1) if rows[1:] else []
    return [*wrap(f"Memory: {memory_words(memory)}."), *lines]


TABLES = {"module": by_module, "stage": by_stage, "op": by_op, "memory": by_memory}
