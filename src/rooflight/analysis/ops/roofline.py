"""The three-way roofline: the least time that a cost can take on a device."""

from dataclasses import dataclass, replace
from enum import StrEnum

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.device import Device
from rooflight.costs.peaks import passes_of, peak_key


class Bound(StrEnum):
    COMPUTE = "COMPUTE_BOUND"
    MEMORY = "MEMORY_BOUND"
    LATENCY = "LATENCY_BOUND"
    # A collective, by the links between GPUs.
    LINK = "LINK_BOUND"


@dataclass(frozen=True, slots=True)
class Floor:
    """Of one call."""

    ns: float
    bound: Bound
    # The compute rate that it was rated against, such as "matrix_bf16".
    peak: str | None


def classify(compute_us: float, memory_us: float, latency_us: float | None) -> tuple[float, Bound]:
    """The floor and its label. Without a latency this is the usual two-way rule."""
    latency = latency_us or 0.0
    if compute_us >= max(memory_us, latency) and compute_us:
        return compute_us, Bound.COMPUTE
    return (latency, Bound.LATENCY) if latency > memory_us else (memory_us, Bound.MEMORY)


def floor_of(cost: Cost, device: Device, kernels: tuple[str, ...] = ()) -> Floor:
    """Raises `UnknownCostError` when the device lacks a figure that the cost needs."""
    links = {"host": device.host_link_gbps, "peer": device.peer_link_gbps}
    if not (gbps := links.get(cost.link, device.mem_bw_gbps)):
        raise UnknownCostError(f"the device file has no {cost.link}_link_gbps")
    peak = peak_key(cost, device, kernels) if cost.flops else None
    compute_us = cost.flops / (device.peak_tflops[peak] * 1e6) if peak and cost.flops else 0.0
    compute_us *= passes_of(cost, peak)
    floor_us, bound = classify(compute_us, cost.bytes / (gbps * 1e3), device.mem_latency_us)
    return Floor(floor_us * 1000, bound, peak)


def noting_other_peak(cost: Cost, floor: Floor) -> Cost:
    """Say so, where matrix work is rated on the peak of another type than its own."""
    own = cost.precision or "fp32"
    if passes_of(cost, floor.peak) > 1:
        note = "rated on a third of matrix_tf32, as it does each product three times"
    elif cost.matrix and floor.peak and not floor.peak.endswith((own, "tf32")):
        note = f"rated on {floor.peak}, as the device file has no {own} rate"
    else:
        return cost
    return replace(cost, note=f"{cost.note}; {note}" if cost.note else note)
