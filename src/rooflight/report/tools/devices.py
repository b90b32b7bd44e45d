"""Devices as text for an 80-column terminal."""

from collections.abc import Callable, Sequence

from rooflight.core.device import Device
from rooflight.core.terminal import table, width, wrap
from rooflight.core.text import shorten
from rooflight.devices.document import RATES

_LONGEST_SOURCE = 10_000
_LISTED_RATES = ("vector_fp32", "matrix_fp16", "matrix_fp8", "matrix_fp4")
_FIGURES = (
    ("compute_units", "Compute units", ""),
    ("memory_gb", "Memory", "GB"),
    ("mem_bw_gbps", "Memory bandwidth", "GB/s"),
    ("achievable_bw_gbps", "  achievable", "GB/s"),
    ("mem_latency_us", "Memory latency", "us"),
    ("last_cache_mib", "Last cache", "MB"),
    ("min_kernel_us", "Shortest kernel", "us"),
    ("host_link_gbps", "Host link, one way", "GB/s"),
    ("peer_link_gbps", "Peer links, one way", "GB/s"),
)
_PEAKS = {
    "datasheet": "Peaks are the datasheet's, dense.",
    "measured": "Peaks are measured.",
    "achievable": "Peaks are achievable rates, not the datasheet's.",
    "approximate": "Peaks are approximate, derived from a trace's clock and unit count.",
}


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:g}"


def _kind(device: Device) -> str:
    return " ".join(filter(None, ((device.vendor or "").upper(), device.arch)))


def device_table(devices: Sequence[Device]) -> str:
    rows = [["Device", "Units", "GB", "GB/s", "FP32", "FP16", "FP8", "FP4", "Latency"]]
    kind = None
    for device in devices:
        if _kind(device) != kind:
            kind = _kind(device)
            rows.append([kind])
        figures = (device.compute_units, device.memory_gb, device.mem_bw_gbps)
        rates = (device.peak_tflops.get(rate) for rate in _LISTED_RATES)
        latency = f"{device.mem_latency_us:.2f}" if device.mem_latency_us else "-"
        rows.append(
            [
                f"  {device.name}",
                *map(_number, figures),
                *(f"{rate:.0f}" if rate else "-" for rate in rates),
                latency + ("*" if device.latency_borrowed_from else " "),
            ]
        )
    return "\n".join(
        [
            *table(rows, "< > > > > > > > >"),
            "",
            *wrap(
                "Rates are dense datasheet TFLOP/s: FP32 on the vector units, the others on the "
                "matrix units, with FP32 accumulation, which halves them on GeForce cards."
            ),
            *wrap("Memory latency is in us; * is borrowed from a similar device."),
            *wrap("An MI250 or MI250X is one of the module's two dies, as a trace sees it."),
            *wrap("`rooflight devices NAME` shows every figure with its source."),
        ]
    )


def _kernel_times(device: Device, numbered: Callable[[str | None], str]) -> list[str]:
    if not device.kernel_times:
        return []
    rows = [["Kernel times", "Shapes", "Mean error", "Measured / model", ""]]
    for group, constants in device.kernel_times.items():
        error = "-" if constants.error is None else f"{constants.error:.0%}"
        spread = f"{constants.low:.2f} to {constants.high:.2f}"
        rows.append([group, _number(constants.samples), error, spread, numbered(constants.source)])
    return [*table(rows, "< > > > <"), ""]


def device_sheet(device: Device) -> str:
    """Every figure, each with the number of its source."""
    sources: dict[str, int] = {}

    def numbered(source: str | None) -> str:
        return f"[{sources.setdefault(source, len(sources) + 1)}]" if source else ""

    def cite(key: str) -> str:
        return numbered(device.sources.get(key) or device.sources.get(key.partition(".")[0]))

    figures = []
    for key, label, unit in _FIGURES:
        if (value := getattr(device, key)) is not None:
            lender = device.latency_borrowed_from if key == "mem_latency_us" else None
            note = f" borrowed from the {shorten(lender, 20)}" if lender else ""
            if key == "last_cache_mib":
                value = float(f"{value * 2**20 / 1e6:.3g}")
            figures.append([label, _number(value), unit, cite(key) + note])
    rates = [["TFLOP/s", "Peak", "", "Achievable", ""]]
    for rate in RATES:
        row = [rate]
        for key in ("peak_tflops", "achievable_tflops"):
            value = getattr(device, key).get(rate)
            row += [_number(value), cite(f"{key}.{rate}") if value else ""]
        if rate in device.peak_tflops or rate in device.achievable_tflops:
            rates.append(row)
    kind = _kind(device)
    lines = [
        shorten(device.name + (f" ({kind})" if kind else ""), width()),
        _PEAKS[device.peaks_are],
        "",
        *table(figures, "< > < <"),
        "",
        *table(rates, "< > < > <"),
        "",
        *_kernel_times(device, numbered),
    ]
    for source, number in sources.items():
        cited = " ".join([f"[{number}]", *source.split()])
        lines += wrap(cited, "    ", "", most=_LONGEST_SOURCE, whole_words=True)
    return "\n".join(lines).rstrip()
