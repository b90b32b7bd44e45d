"""One formula for all kernels: a fixed cost, then arithmetic and traffic that partly overlap."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rooflight.core import assumptions
from rooflight.core.trace import Floats

_WIDTHS_OF_HEIGHT = {
    16: (64,),
    32: (64, 128),
    64: (32, 64, 128, 256),
    128: (64, 128, 192, 256),
}
_TILES = np.array(
    [(m, n) for m, widths in _WIDTHS_OF_HEIGHT.items() for n in widths] + [(192, 128), (256, 128)]
)
_TILE_M, _TILE_N = _TILES.T[:, :, None].astype(float)
# What a tile loads for each product, beyond what the largest does.
_EXTRA_LOADS = 1 / _TILE_M + 1 / _TILE_N - (1 / 128 + 1 / 256)
_QUERY_BLOCK, _DECODE_BLOCK = 128, 16
# What a formula takes for a constant that its group lacks.
NEUTRAL = {
    "compute_share": 1.0,
    "overlap": 2.0,
    "ramp": 0.0,
    "edge": 0.0,
    "split_us": 0.0,
    "softmax_width": 0.0,
    "serial": 0.0,
    "packing": 1.0,
    "slow_start": 0.0,
}


@dataclass(frozen=True, slots=True)
class Machine:
    """The peaks that a batch of calls runs on."""

    flops_per_us: float
    bytes_per_us: float
    # Multiprocessors. None for a CPU, whose libraries neither pad to tiles nor run in waves.
    units: int | None


def time_us(sizes: Mapping[str, Floats], values: Mapping[str, float], machine: Machine) -> Floats:
    values = {**NEUTRAL, **values}
    rate = machine.flops_per_us * values["compute_share"]
    if "k" in sizes:
        compute = _gemm_us(sizes, values, rate, machine.units)
    elif "keys" in sizes:
        compute = _attention_us(sizes, values, rate, machine.units)
    else:
        compute = sizes["flops"] / rate
    bytes_per_us = machine.bytes_per_us * values["memory_share"]
    memory = sizes["bytes"] / bytes_per_us
    # A collective reaches its full rate only with very large messages.
    memory += values["slow_start"] * np.sqrt(values["fixed_us"] * memory)
    power = values["overlap"]
    total: Floats = values["fixed_us"] + (compute**power + memory**power) ** (1 / power)
    if "routed_bytes" in sizes:
        routed = assumptions.ROUTED_PASSES * sizes["routed_bytes"]
        total += assumptions.EXPERT_LAYER_US + routed / bytes_per_us
    return total


def _gemm_us(
    sizes: Mapping[str, Floats], values: Mapping[str, float], rate: float, units: int | None
) -> Floats:
    """The library picks the best tile, and runs it in whole waves or splits k to fill them."""
    m, n, k = sizes["m"], sizes["n"], sizes["k"]
    if units is None:
        packing = 1 + values["edge"] * (1 / np.maximum(m, 16) + 1 / np.maximum(n, 16))
        return sizes["flops"] * (1 + values["ramp"] / k) * packing / rate
    waves = sizes["batch"] * np.ceil(m / _TILE_M) * np.ceil(n / _TILE_N) / units
    tile_flops = 2 * _TILE_M * _TILE_N * (k + values["ramp"])
    wave_us = tile_flops * (1 + values["edge"] * _EXTRA_LOADS) * units / rate
    whole, split = np.ceil(waves) * wave_us, waves * wave_us + values["split_us"]
    best: Floats = np.minimum(whole, split).min(axis=0)
    return best


def _attention_us(
    sizes: Mapping[str, Floats], values: Mapping[str, float], rate: float, units: int | None
) -> Floats:
    """A block of queries walks over its keys on one multiprocessor."""
    heads, queries, sharing = sizes["heads"], sizes["queries"], sizes["sharing"]
    backward = sizes["backward"] > 0
    # Forward there are two products, and backward five.
    flops_per_width = np.where(backward, 10, 4)
    keys_seen = sizes["flops"] / (flops_per_width * sizes["width"] * heads * queries)
    width = sizes["passes"] * sizes["width"] + values["softmax_width"]
    pair_us = flops_per_width * width / rate
    pair_us = pair_us / np.where(backward, assumptions.ATTENTION_BACKWARD_RATE, 1)
    if units is None:
        on_cpu: Floats = heads * queries * (keys_seen + values["ramp"]) * pair_us
        return on_cpu
    block = np.where(queries == 1, _DECODE_BLOCK, _QUERY_BLOCK)
    apart = heads * np.ceil(queries / block)
    # Some kernels fill a block with the queries of all the heads that share its keys.
    packed = heads / sharing * np.ceil(queries * sharing / block)
    blocks = apart * (packed / apart) ** values["packing"]
    spread = blocks * (keys_seen + values["ramp"])
    longest = values["serial"] * units * (sizes["keys"] + values["ramp"])
    on_gpu: Floats = np.maximum(spread, longest) * block * pair_us
    return on_gpu
