"""The shape of the one forward SDPA node in a hipDNN graph."""

from typing import Any

import msgspec

from rooflight.core.text import quoted
from rooflight.shapes.mining.harvest import Harvest
from rooflight.shapes.shape import (
    MAX_EXTENT,
    Mask,
    Shape,
    UnusableError,
    canonical_dtype,
    flag,
    whole,
)

_UID = "_tensor_uid"
_GRADIENTS = frozenset(("dq", "dk", "dv", "do", "d_query", "d_key", "d_value", "d_output"))
_TENSOR_NAMES = {"q": ("query", "q"), "k": ("key", "k"), "v": ("value", "v"), "o": ("output", "o")}
_FLAG_FEATURES = ("alibi_mask", "padding_mask", "generate_stats")
_MASK_KEYS = (
    "left_bound",
    "right_bound",
    "diagonal_alignment",
    "causal_mask",
    "causal_mask_bottom_right",
)

Dims = tuple[int, int, int, int]


class NotAttentionError(Exception):
    """A sound file that holds something else. The text says what."""


class Tensor(msgspec.Struct, gc=False):
    uid: int | float | str | None = None
    name: str | None = None
    # Checked only for Q, K, V and O: other tensors may hold what they like.
    dims: Any = None
    strides: Any = None
    data_type: Any = None
    ragged_offset_tensor_uid: Any = None
    ragged_offset_multiplier: Any = None


class Node(msgspec.Struct, gc=False):
    type: str | None = None
    inputs: Any = None
    outputs: Any = None
    attributes: Any = None


class Graph(msgspec.Struct, gc=False):
    name: str | None = None
    tensors: list[Tensor] | None = None
    nodes: list[Node] | None = None


def read_sdpa(graph: Graph, harvest: Harvest) -> tuple[Shape, dict[str, Any], str | None]:
    """The shape, the attributes that its mask was read from, and any reason to doubt it."""
    if graph.tensors is None and graph.nodes is None:
        raise NotAttentionError("not a graph")
    tensors = graph.tensors or []
    by_name = {tensor.name.lower(): tensor for tensor in tensors if tensor.name}
    node = _sdpa_node(graph.nodes or [], by_name)
    attributes = _mapping(node.attributes, "attributes")
    bound = _bindings(node, attributes)
    by_uid = {tensor.uid: tensor for tensor in tensors}
    operands = _operands(bound, by_uid, by_name)
    q, k, v = operands[:3]
    dtype = harvest.admit_dtype(_common_dtype(q, k, v))

    dims = [_dims(q, "Q"), _dims(k, "K"), _dims(v, "V")]
    (batch, q_heads, q_len, head_dim), (_, kv_heads, _, _), v_dims = dims
    kv_len = _kv_length(dims, bound, attributes)
    features = _features(bound, attributes, operands)
    raw_mask = {key: attributes.get(key) for key in _MASK_KEYS}
    mask, window, moved = _mask(raw_mask, square=q_len == kv_len)
    if window and moved:
        features.append("window_bottom_right")
    use_sinks = "sink_token" in bound
    if use_sinks:
        _bound_tensor("sink_token", bound, by_uid)
    features.sort()
    shape = Shape(
        batch,
        q_heads,
        kv_heads,
        q_len,
        kv_len,
        head_dim,
        v_dims[3],
        dtype,
        mask,
        window,
        use_sinks,
        _shared_layouts(operands),
        tuple(features),
    )
    doubts = map(_ragged_doubt, "QKV", operands, dims) if "ragged_offset" in features else ()
    return shape, raw_mask, next(filter(None, doubts), None)


def _ragged_doubt(role: str, tensor: Tensor, dims: Dims) -> str | None:
    """The multiplier turns offsets into elements, so it is the size of a token, or divides it."""
    multiplier = tensor.ragged_offset_multiplier
    if tensor.ragged_offset_tensor_uid is None or type(multiplier) not in (int, float):
        return None
    _, heads, length, size = dims
    if multiplier in (1, heads * size):
        return None
    is_swapped = multiplier == length * size
    has_stride = type(tensor.strides) is list and len(tensor.strides) == 4
    stride = tensor.strides[2] if has_stride and type(tensor.strides[2]) is int else heads * size
    if multiplier > 0 and stride % multiplier == 0 and not is_swapped:
        return None
    meant = f"; it fits {length} heads and {heads} tokens, as if they were [B, S, H, D]"
    return (
        f"{role}'s ragged_offset_multiplier {multiplier} contradicts its dims {list(dims)}, whose "
        f"token has {heads * size} elements{meant if is_swapped else ''}. "
        "They are read as [B, H, S, D]"
    )


def _mapping(value: object, name: str) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    if value is None:
        return {}
    raise UnusableError(f"the SDPA node's {name} must be a mapping, not {quoted(value)}")


def _sdpa_node(nodes: list[Node], by_name: dict[str, Tensor]) -> Node:
    found = []
    for node in nodes:
        kind = (node.type or "").lower()
        if "backward" in kind or "bwd" in kind:
            raise NotAttentionError("backward")
        if kind == "sdpaattributes" or any(
            isinstance(block, dict) and "q" + _UID in block
            for block in (node.inputs, node.attributes)
        ):
            found.append(node)
    if not _GRADIENTS.isdisjoint(by_name):
        raise NotAttentionError("backward")
    if len(found) > 1:
        raise UnusableError(
            f"holds {len(found)} SDPA nodes, and a graph may hold one", fault="several-nodes"
        )
    if found:
        return found[0]
    if not any(name in by_name for role in "qk" for name in _TENSOR_NAMES[role]):
        raise NotAttentionError("no SDPA node")
    return Node()


def _bindings(node: Node, attributes: dict[str, Any]) -> dict[str, Any]:
    """Role to uid. Later blocks win, and a null never hides a binding elsewhere."""
    return {
        key[: -len(_UID)]: uid
        for block in (
            attributes,
            _mapping(node.outputs, "outputs"),
            _mapping(node.inputs, "inputs"),
        )
        for key, uid in block.items()
        if uid is not None and key.endswith(_UID)
    }


def _bound_tensor(role: str, bound: dict[str, Any], by_uid: dict[Any, Tensor]) -> Tensor:
    uid = bound[role]
    if type(uid) not in (int, float, str) or uid not in by_uid:
        raise UnusableError(
            f"{role}{_UID} is {quoted(uid)}, but no tensor has that uid", fault=f"{role}-uid"
        )
    return by_uid[uid]


def _operands(
    bound: dict[str, Any], by_uid: dict[Any, Tensor], by_name: dict[str, Tensor]
) -> list[Tensor]:
    """Q, K, V and, where the graph has it, O."""
    operands = []
    for role, (long_name, short_name) in _TENSOR_NAMES.items():
        if role in bound:
            operands.append(_bound_tensor(role, bound, by_uid))
        elif tensor := by_name.get(long_name) or by_name.get(short_name):
            operands.append(tensor)
        elif role != "o":
            raise UnusableError(f"no tensor is bound as {role.upper()} or named {long_name}")
    return operands


def _common_dtype(q: Tensor, k: Tensor, v: Tensor) -> str:
    dtype = canonical_dtype(q.data_type)
    if not q.data_type == k.data_type == v.data_type:
        others = canonical_dtype(k.data_type), canonical_dtype(v.data_type)
        if others != (dtype, dtype):
            raise UnusableError(
                f"Q, K and V differ in dtype: {dtype}, {', '.join(others)}", fault="mixed-dtypes"
            )
    return dtype


def _dims(tensor: Tensor, role: str) -> Dims:
    if type(tensor.dims) is not list or len(tensor.dims) != 4:
        raise UnusableError(
            f"{role} dims must be [B, H, S, D], not {quoted(tensor.dims)}", fault=f"{role}-dims"
        )
    b, h, s, d = tensor.dims
    if type(b) is type(h) is type(s) is type(d) is int and (
        b > 0 and h > 0 and s > 0 and d > 0 and b | h | s | d <= MAX_EXTENT
    ):
        return b, h, s, d
    b, h, s, d = (whole(size, f"each of {role}'s dims") for size in tensor.dims)
    return b, h, s, d


def _kv_length(dims: list[Dims], bound: dict[str, Any], attributes: dict[str, Any]) -> int:
    q, k, v = dims
    if q[3] != k[3]:
        raise UnusableError(f"Q and K differ in head size: {q[3]} and {k[3]}", fault="head-sizes")
    if k[:3] != v[:3]:
        raise UnusableError(
            f"K and V differ in batch, heads or length: {k[:3]} and {v[:3]}", fault="kv-dims"
        )
    if q[0] == k[0]:
        return k[2]
    if "page_table_k" not in bound and "page_table_v" not in bound:
        raise UnusableError(f"Q and K differ in batch: {q[0]} and {k[0]}", fault="batches")
    # K is a pool of pages, whose third axis is the page size.
    return whole(attributes.get("max_seq_len_kv"), "max_seq_len_kv of a paged graph")


def _features(
    bound: dict[str, Any], attributes: dict[str, Any], operands: list[Tensor]
) -> list[str]:
    features = [role for role in bound if role not in _TENSOR_NAMES]
    for name in _FLAG_FEATURES:
        value = attributes.get(name)
        if value is not False and flag(value, name):
            features.append(name)
    if dropout := attributes.get("dropout_probability"):
        if type(dropout) not in (int, float):
            raise UnusableError(f"dropout_probability must be a number, not {quoted(dropout)}")
        features.append("dropout_probability")
    if attributes.get("max_seq_len_kv") is not None:
        features.append("max_seq_len_kv")
    for tensor in operands:
        if tensor.ragged_offset_tensor_uid is not None:
            features.append("ragged_offset")
            break
    return features


def _mask(raw: dict[str, Any], *, square: bool) -> tuple[Mask, int, bool]:
    """The mask, its width, and whether its diagonal is moved from the top left."""
    left, right, alignment, top_left, bottom_right = raw.values()
    left = -1 if left is None else whole(left, "left_bound", -1)
    right = -1 if right is None else whole(right, "right_bound", -1)
    if alignment not in ("TOP_LEFT", "BOTTOM_RIGHT", None):
        alignment = alignment.strip().upper() if isinstance(alignment, str) else alignment
        if alignment not in ("TOP_LEFT", "BOTTOM_RIGHT"):
            raise UnusableError(f"unknown diagonal_alignment {quoted(raw['diagonal_alignment'])}")
    top_left = flag(top_left, "causal_mask")
    bottom_right = flag(bottom_right, "causal_mask_bottom_right")
    if top_left and bottom_right:
        raise UnusableError("causal_mask and causal_mask_bottom_right are both true")
    if top_left or bottom_right:
        right = max(right, 0)
    moved = (bottom_right or alignment == "BOTTOM_RIGHT") and not square
    if left == right == -1:
        return "none", 0, False
    if right != 0:
        raise UnusableError(
            f"bounds {left} and {right} are neither causal nor a causal window", fault="bounds"
        )
    if left >= 0:
        return "window", left + 1, moved
    return "bottom_right" if moved else "top_left", 0, moved


def _shared_layouts(operands: list[Tensor]) -> tuple[str, ...] | None:
    bhsd = bshd = True
    for tensor in operands:
        if not tensor.strides or not tensor.dims:
            return None
        try:
            b, h, s, d = tensor.dims
            b_step, h_step, s_step, d_step = tensor.strides
            # The unary plus fails on anything but a number.
            dense = (d == 1 or +d_step == 1) and (b == 1 or +b_step == +h * +s * +d)
            # An axis of extent 1 is never stepped along, so any stride fits it.
            bhsd = bhsd and dense and (h == 1 or +h_step == +s * +d) and (s == 1 or +s_step == d)
            bshd = bshd and dense and (h == 1 or +h_step == d) and (s == 1 or +s_step == +h * +d)
        except (TypeError, ValueError, OverflowError) as error:
            raise UnusableError(
                f"tensor {quoted(tensor.name)} needs four dims and four strides, "
                f"not {quoted(tensor.dims)} and {quoted(tensor.strides)}",
                fault="strides",
            ) from error
    return ("BHSD",) * bhsd + ("BSHD",) * bshd
