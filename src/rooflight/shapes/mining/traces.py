"""Attention calls that a profiler recorded, in hipDNN's terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath

from rooflight.core.ops import Attention
from rooflight.core.schemas.shapes import Origin
from rooflight.shapes.mining.harvest import Harvest
from rooflight.shapes.profile import target_name
from rooflight.shapes.shape import EXTENTS, Entry, Mask, Shape, UnusableError

_SOURCE = "trace"


@dataclass(frozen=True, slots=True)
class TimedAttention:
    """The calls of one op at one shape. `attention` is None when the trace has no shape for it."""

    op: str
    attention: Attention | None
    calls: int
    gpu_ns: int
    why_no_shape: str | None = None


def reason_to_skip(row: TimedAttention) -> str | None:
    attention = row.attention
    if attention is None:
        return f"no shape: {row.why_no_shape}" if row.why_no_shape else "no shape"
    if attention.backward:
        return "backward"
    shape = shape_of(attention)
    return None if all(getattr(shape, name) > 0 for name in EXTENTS) else "empty call"


def mine_trace(
    path: str, rows: Iterable[TimedAttention], arch: str | None, harvest: Harvest
) -> None:
    harvest.begin(_SOURCE)
    harvest.inputs.add(path)
    for row in rows:
        reason = reason_to_skip(row)
        if reason or row.attention is None:
            harvest.skip(str(reason))
            harvest.skipped_ns += row.gpu_ns
            continue
        usage: Origin = {"op": row.op, "calls": row.calls, "gpu_us": row.gpu_ns / 1000}
        shape = shape_of(row.attention)
        try:
            harvest.admit_dtype(shape.dtype)
        except UnusableError as error:
            where: Origin = {"shape": shape.describe(), **usage}
            harvest.exclude(path, error, **where)
            continue
        origin = {"source": _SOURCE, "trace": PurePath(path).name, "path": path, **usage}
        if arch:
            origin["arch"] = target_name(arch)
        harvest.add(_SOURCE, path, Entry(shape, [origin], row.calls, row.gpu_ns))


def shape_of(attention: Attention) -> Shape:
    moved = attention.causal == "bottom_right" and attention.q_len != attention.kv_len
    window = attention.window or 0
    mask: Mask = "none"
    if attention.causal:
        mask = "window" if window else "bottom_right" if moved else "top_left"
    kv_dtype = attention.kv_dtype or attention.dtype
    features = {
        "attn_mask": attention.mask_bytes > 0,
        "dropout_probability": attention.dropout,
        f"kv_{kv_dtype.name}": kv_dtype != attention.dtype,
        "page_table_k": attention.paged,
        "page_table_v": attention.paged,
        "ragged_offset": attention.varlen,
        "sink_token": attention.sinks,
        "window_right": attention.window_right is not None and not attention.causal,
        "window_bottom_right": window and moved,
    }
    return Shape(
        attention.batch,
        attention.q_heads,
        attention.kv_heads,
        attention.q_len,
        attention.kv_len,
        attention.head_dim,
        attention.v_head_dim,
        attention.dtype.name,
        mask,
        window,
        attention.sinks,
        _layouts(attention),
        tuple(sorted(name for name, present in features.items() if present)),
    )


def _layouts(attention: Attention) -> tuple[str, ...] | None:
    if attention.layout is None:
        return None
    # With one head or one token, the two orders are the same bytes.
    if attention.q_heads == 1 or attention.q_len == 1:
        return ("BHSD", "BSHD")
    return (attention.layout.upper(),)
