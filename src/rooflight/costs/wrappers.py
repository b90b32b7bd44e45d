"""Ops that stand for another: SGLang's profiling wrappers, and ops that were renamed.

The wrappers go around Python functions that launch kernels. A function with annotations becomes
an op, `sglang_profiler::<module>_<function>_<n>`, which keeps only the tensor arguments. Any other
becomes a range, `<module path>.<function>(arg0:[8, 128], ...)`, which has shapes but no types.
"""

import re
from dataclasses import replace

from rooflight.core.opcall import Argument, OpCall
from rooflight.core.tensor import BF16, Tensor

_NAMESPACE = "sglang_profiler::"
# An underscore does not show where the module's name ends, so the modules are listed.
_MODULE = re.compile(
    r"(decode_|extend_)?attention|mha|(minimax_m3_)?(rms|layer)?norm|activation|quant|cache|rope"
    r"|fp8_(utils|kernel)|fused_moe(_triton_kernels)?|moe(_op|_sorting|_align(_block_size)?)?"
    r"|memory_pool|mla_buffer|chunk|fused_recurrent|causal_conv1d(_triton)?|ssu_dispatch|mamba"
    r"|fused_sigmoid_gating_recurrent|gemm_op_[a-z0-9]+"
)
_OP = re.compile(rf"{_NAMESPACE}(\w{{1,300}}?)(?:_\d+)?")
_RANGE = re.compile(r"(?:sglang|aiter)\.[\w.]+\.(\w+)\((.*)\)")
_SHAPE = re.compile(r"(?:arg(\d\d?)|\w+):\[([\d, ]{0,200})\]")


def wrapped(functions: str) -> list[str]:
    """The names to register a model under, for SGLang's own functions."""
    return [_NAMESPACE + function for function in functions.split()]


def is_op(name: str) -> bool:
    return name.startswith(_NAMESPACE)


def is_range(name: str) -> bool:
    return bool(_RANGE.fullmatch(name))


def other_names(name: str) -> list[str]:
    """What the op may stand for, the likeliest first. AITER's functions are named like its ops."""
    if name.startswith("aiter::_"):
        return [name.replace("::_", "::", 1)]
    functions = []
    if found := _RANGE.fullmatch(name):
        return wrapped(found[1])
    if found := _OP.fullmatch(name):
        for cut in re.finditer("_", found[1]):
            module, function = found[1][: cut.start()], found[1][cut.end() :]
            if function.startswith(module) or _MODULE.fullmatch(module):
                functions.append(function.lstrip("_"))
    return [space + function for function in functions for space in (_NAMESPACE, "aiter::")]


def with_arguments(call: OpCall) -> OpCall:
    """A range's shapes as arguments. They are taken for BF16, and the call is marked as a guess."""
    if not (found := _RANGE.fullmatch(call.name)):
        return call
    by_position: dict[int, Argument] = {}
    for position, sizes in _SHAPE.findall(found[2]):
        shape = tuple(map(int, re.findall(r"\d+", sizes)))
        by_position[int(position) if position else max(by_position, default=-1) + 1] = Tensor(
            shape, BF16
        )
    args = tuple(by_position.get(place) for place in range(max(by_position, default=-1) + 1))
    return replace(call, args=args, attrs={"types_guessed": True})
