"""An instruction as an op call, named for its kind of work.

XLA's own names, such as fusion.12, change with every compilation, and it may give one product to
cuBLAS in one run and to Triton in the next. These names let two runs be compared.
"""

import re
from typing import Any

from rooflight.core.hlo import INSTRUCTION, PRODUCTS, VIEWS, Instruction
from rooflight.core.opcall import OpCall

_COLLECTIVES = {
    **{name: name for name in ("all-reduce", "all-gather", "reduce-scatter", "all-to-all")},
    "ragged-all-to-all": "all-to-all",
    "collective-broadcast": "broadcast",
    **dict.fromkeys(("collective-permute", "send", "recv"), "send-recv"),
}
_TARGETS = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"__cudnn\$fmha\w*Backward|te_fused_attn_backward_ffi$", "attention_backward"),
        (r"__cudnn\$fmha|te_fused_attn_forward_ffi$", "attention"),
        (r"__cudnn\$convBackwardInput", "convolution_backward_input"),
        (r"__cudnn\$convBackwardFilter", "convolution_backward_filter"),
        (r"__cudnn\$conv", "convolution"),
    )
]
# The first of these that a fusion holds is its kind, whatever else it does.
_LEADING = (
    *("convolution", "fft", "sort", "topk", "cholesky", "triangular-solve"),
    *("scatter", "select-and-scatter", "reduce-window", "gather"),
)
_NO_WORK = VIEWS | {"parameter", "constant"}
# The kind of a fusion that does nothing else than these.
_MOVES = {
    "dynamic-update-slice": "dynamic-update-slice",
    "transpose": "transpose",
    "concatenate": "concatenate",
    **dict.fromkeys(("slice", "dynamic-slice"), "slice"),
    **dict.fromkeys(("copy", "copy-start", "broadcast", "iota", "pad", "reverse"), "copy"),
}


def _unwrapped(instruction: Instruction) -> Instruction:
    """What an asynchronous call starts, or the library's call that a fusion is built around."""
    if instruction.opcode == "async-start" and instruction.called:
        body = instruction.called[0]
        return _unwrapped(body.instructions[body.root])
    inner = (step for step in instruction.members() if step.target or _collective(step))
    return next(inner, instruction)


def _opcodes(instruction: Instruction) -> list[str]:
    """The distinct opcodes that it runs."""
    opcodes = (step.opcode for step in instruction.members())
    return [opcode for opcode in dict.fromkeys(opcodes) if opcode not in _NO_WORK]


def op_call(instruction: Instruction, *, alone: bool, local_devices: int) -> OpCall:
    """`alone` says that its program launches nothing else, as when JAX runs op by op."""
    working = _unwrapped(instruction)
    attrs: dict[str, Any] = {INSTRUCTION: working}
    if kind := _collective(working):
        attrs |= _message(working, kind, local_devices)
    else:
        kind = _kind(working, alone)
    name = kind if kind.startswith("custom_call:") else kind.replace("-", "_")
    # Scalars and placeholders would only make equal calls look different.
    tensors = [tensor for tensor in working.tensors if tensor.numel > 1] or working.results[:1]
    if kind.startswith("attention"):
        tensors = [tensor for tensor in tensors[:3] if len(tensor.shape) > 2]
    elif kind != "dot" and not kind.startswith("convolution"):
        tensors.sort(key=lambda tensor: -tensor.numel)
    return OpCall(f"xla::{name}", tuple(tensors), attrs)


def _collective(instruction: Instruction) -> str | None:
    return _COLLECTIVES.get(instruction.opcode.removesuffix("-start"))


def _kind(instruction: Instruction, alone: bool) -> str:
    opcodes = _opcodes(instruction)
    if instruction.contraction or not PRODUCTS.isdisjoint(opcodes):
        return "dot"
    if target := instruction.target:
        known = (kind for pattern, kind in _TARGETS if pattern.match(target))
        return next(known, f"custom_call:{target}")
    if leading := next((opcode for opcode in _LEADING if opcode in opcodes), None):
        return leading
    if "reduce" in opcodes:
        is_softmax = "exponential" in opcodes and "divide" in opcodes
        kind = "softmax" if is_softmax else "reduce"
    elif "dynamic-update-slice" in opcodes or all(opcode in _MOVES for opcode in opcodes):
        kind = next((kind for opcode, kind in _MOVES.items() if opcode in opcodes), "copy")
    else:
        kind = "elementwise"
    return kind if alone else f"{kind}_fusion"


def _message(collective: Instruction, kind: str, local_devices: int) -> dict[str, Any]:
    """In the terms that torch.profiler notes a collective in. Mixed types count as the first."""
    inputs = [tensor for tensor in collective.tensors if tensor.numel]
    if not inputs:
        return {}
    if collective.opcode == "ragged-all-to-all":
        inputs = inputs[:1]
    dtype, ranks = inputs[0].dtype, collective.group_size
    elements = sum(tensor.nbytes for tensor in inputs) * dtype.block // dtype.block_bytes
    is_local = ranks and ranks <= (collective.devices or 0) <= local_devices
    return {
        "collective": kind.replace("-", "_"),
        "dtype": dtype,
        "in_elements": elements,
        "out_elements": elements * (ranks or 1) if kind == "all-gather" else elements,
        "group_size": ranks,
        "group_ranks": str(list(range(ranks))) if ranks and is_local else None,
    }
