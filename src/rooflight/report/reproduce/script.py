"""The text of a standalone PyTorch script. What comes from the trace enters only as literals."""

import math
from collections.abc import Sequence
from pathlib import Path

import jinja2

from rooflight.analysis.reproduce.arguments import Operand, TorchCall, Value
from rooflight.analysis.reproduce.cases import Case
from rooflight.core.documents import us
from rooflight.core.opcall import Unrecorded
from rooflight.core.text import shorten


def _is_contiguous(operand: Operand) -> bool:
    shape = operand.shape
    dense = tuple(math.prod(max(size, 1) for size in shape[at + 1 :]) for at in range(len(shape)))
    return operand.strides in (None, dense)


def _literal(value: Value) -> str:
    if isinstance(value, Operand):
        parts = [ascii(value.dtype), ascii(list(value.shape))]
        if not _is_contiguous(value):
            parts.append(f"strides={list(value.strides or ())!a}")
        if value.memory:
            parts.append(f"memory={value.memory!a}")
        return f"Operand({', '.join(parts)})"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float({str(value)!a})"
    return "UNRECORDED" if value is Unrecorded.VALUE else ascii(value)


def _fields(case: Case, call: TorchCall) -> dict[str, Value]:
    fields: dict[str, Value] = {
        "calls": round(case.calls, 3),
        "traced_us": us(case.whole_call_ns),
        "best_us": case.best_call_ns and us(case.best_call_ns),
        "kernel": shorten(case.row.kernel, 400),
    }
    if case.in_tf32:
        fields["tf32"] = True
    if call.assumed:
        fields["assumed"] = list(call.assumed)
    return fields


def torch_script(cases: Sequence[tuple[Case, TorchCall]], trace: str, device: str | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["literal"] = _literal
    return environment.get_template("script.py.jinja").render(
        trace=trace,
        device=device,
        cases=[(call, _fields(case, call)) for case, call in cases],
    )
