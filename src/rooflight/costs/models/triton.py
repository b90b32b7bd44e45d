"""Inductor's generated kernels. A trace lists their buffers and loop sizes, not their code."""

import itertools
import math
import re
from collections import Counter

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.core.tensor import Tensor
from rooflight.costs.operands import assuming, optional_tensor, traffic
from rooflight.costs.registry import cost_model

_MAX_LOOPS = 4


def _loop_size(call: OpCall) -> int | None:
    """The product of the trailing loop lengths. Dynamic sizes precede them, and look the same."""
    trailing = itertools.takewhile(lambda arg: type(arg) is int, reversed(call.args or ()))
    lengths = [arg for arg in trailing if isinstance(arg, int)][:_MAX_LOOPS]
    least = 1 if call.name.startswith("triton_poi") else 2
    products = [math.prod(lengths[:count]) for count in range(least, len(lengths) + 1)]
    sizes = {one.numel for one in call.tensors}
    if matching := [product for product in products if product in sizes]:
        return max(matching)
    fitting = [product for product in products if product <= max(sizes)]
    return max(fitting, default=None) if fitting else min(products, default=None)


def _touched(buffer: Tensor, loop_size: int | None) -> int:
    """A kernel that takes a slice or looks up rows touches no more elements than it loops over."""
    return buffer.dtype.nbytes(min(buffer.stored_numel, loop_size or buffer.stored_numel))


def _without_tables(buffers: list[Tensor]) -> list[Tensor]:
    """Combined kernels list no loop sizes. An input larger than any result is only sampled."""
    counts = Counter(buffer.numel for buffer in buffers)
    largest = max([buffers[-1].numel, *(numel for numel, count in counts.items() if count > 1)])
    return [buffer for buffer in buffers if buffer.numel <= largest]


@cost_model(re.compile(r"triton_(poi|red|per|spl|for|mix|unk)_|triton_(_\d+)?$"), family="fused")
def generated(call: OpCall) -> Cost:
    """Buffers come in the order: updated in place, read, written."""
    buffers = call.tensors
    if not buffers:
        raise UnknownCostError("the trace lists none of its buffers")
    loop_size = None if call.name.startswith("triton_for") else _loop_size(call)
    if optional_tensor(call, -1) and call.name.startswith(("triton_poi", "triton_for")):
        buffers = _without_tables(buffers)
    sizes = [_touched(buffer, loop_size) for buffer in buffers]
    # A pointwise kernel writes a full-sized result. If the last buffer is none, the first is.
    in_place = (
        call.name.startswith("triton_poi")
        and buffers[0].numel == loop_size
        and buffers[-1].numel < buffers[0].numel
    )
    reads, writes = (sizes, sizes[:1]) if in_place else (sizes[:-1], sizes[-1:])
    widest = max(buffers, key=lambda buffer: buffer.nbytes)
    cost = traffic(reads, writes, None, widest.dtype)
    return assuming(cost, "counts each buffer once, up to the size of the kernel's loop")
