"""Every layer's sizes. A model with parts that are not counted here is declined, not guessed."""

from dataclasses import replace

from rooflight.core.architecture import (
    Architecture,
    DeltaHeads,
    Experts,
    Heads,
    Indexer,
    LatentHeads,
    Layer,
)
from rooflight.core.errors import RooflightError
from rooflight.core.tensor import BF16, FP16, FP32
from rooflight.core.text import quoted
from rooflight.readers.model_config import model_types
from rooflight.readers.model_config import settings as keys
from rooflight.readers.model_config.quantisation import Quantisation
from rooflight.readers.model_config.settings import MAX_LAYERS, Settings
from rooflight.readers.model_config.windows import read_windows

_HEADS = ("num_attention_heads", "n_heads", "n_head")
_KV_HEADS = (
    "num_key_value_heads",
    "num_kv_heads",
    "n_head_kv",
    "multi_query_group_num",
    "num_attention_groups",
)
_MLP_WIDTH = ("intermediate_size_mlp", "intermediate_size", "ffn_hidden_size", "ffn_dim", "n_inner")
_SHARED_WIDTH = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
)
_SHARED_COUNT = (
    "n_shared_experts",
    "num_shared_experts",
    "moe_num_shared_experts",
    "num_shared_expert",
)
_FIRST_SPARSE = ("first_k_dense_replace", "moe_layer_start_index", "num_dense_layers")
_FULL, _SLIDING, _CHUNKED, _LINEAR = _KINDS = (
    "full_attention",
    "sliding_attention",
    "chunked_attention",
    "linear_attention",
)
# Llama 4 has no chunks in every fourth layer, and hybrids have full attention there.
_FULL_EVERY = 4
_TYPES = {"bfloat16": BF16, "float16": FP16, "float32": FP32}


class _DeclinedError(Exception):
    """With the reason."""


def _needed(settings: Settings, *names: str) -> int:
    if size := settings.size(*names):
        return size
    raise _DeclinedError(f"the config lacks {names[0]}")


def _heads(settings: Settings, hidden: int) -> Heads | LatentHeads:
    count = settings.size("num_attention_heads_per_layer") or _needed(settings, *_HEADS)
    if kv_rank := settings.size("kv_lora_rank"):
        parts = "qk_nope", "qk_rope", "v"
        plain, turned, v_size = (_needed(settings, f"{part}_head_dim") for part in parts)
        return LatentHeads(count, settings.size("q_lora_rank"), kv_rank, plain, turned, v_size)
    size = settings.size("head_dim", "kv_channels") or max(hidden // count, 1)
    kv_count = 1 if settings.get("multi_query") is True else settings.size(*_KV_HEADS) or count
    rope = settings.get("rope_parameters")
    share = rope.get("partial_rotary_factor") if isinstance(rope, dict) else None
    share = share or settings.get("partial_rotary_factor")
    return Heads(
        count,
        kv_count,
        size,
        v_size=settings.size("v_head_dim") or size,
        gated=settings.model_type in model_types.GATED_ATTENTION,
        rotated=share if isinstance(share, float) and 0 < share < 1 else 1.0,
    )


def _own_heads(settings: Settings, heads: Heads, layer: int, *, is_full: bool) -> Heads:
    """Gemma 4 has other heads in its full layers. Newer configs list them by layer."""
    size = settings.size("global_head_dim") if is_full else None
    shares_kv = is_full and settings.get("attention_k_eq_v")
    kv_count = settings.size("num_global_key_value_heads") if shares_kv else None
    if isinstance(by_layer := settings.get("per_layer_config"), dict):
        # The layers' numbers may be padded with zeros.
        spellings = (f"{layer:0{digits}}" for digits in range(1, 5))
        own: object = next((by_layer[name] for name in spellings if name in by_layer), {})
        if not isinstance(own, dict) or own.keys() - {"head_dim", "num_key_value_heads"}:
            raise _DeclinedError("the sizes in its per_layer_config are not modelled")
        size, kv_count = Settings(own).size("head_dim"), Settings(own).size("num_key_value_heads")
    return replace(
        heads,
        size=size or heads.size,
        v_size=size or heads.v_size,
        kv_count=kv_count or heads.kv_count,
    )


def _sparse_heads(settings: Settings, heads: LatentHeads, layers: int) -> list[LatentHeads]:
    listed = _listed(settings, "indexer_types", layers)
    shares = settings.get("index_topk_pattern") or (settings.size("index_topk_freq") or 1) > 1
    if not heads.q_rank or (shares and not listed):
        raise _DeclinedError(
            f"the config lacks {'indexer_types' if heads.q_rank else 'q_lora_rank'}"
        )
    indexer = Indexer(_needed(settings, "index_n_heads"), _needed(settings, "index_head_dim"))
    return [
        replace(heads, is_sparse=True, indexer=None if kind == "shared" else indexer)
        for kind in listed or ["full"] * layers
    ]


def _delta_heads(settings: Settings) -> DeltaHeads:
    names = ("num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim")
    key_count, value_count, key_size, value_size = (
        _needed(settings, f"linear_{name}") for name in names
    )
    state = _TYPES.get(str(settings.get("mamba_ssm_dtype")), BF16)
    return DeltaHeads(key_count, value_count, key_size, value_size, state)


def _listed(settings: Settings, key: str, layers: int) -> list[object] | None:
    """Lists may go on over the layers that predict further tokens."""
    given = settings.get(key)
    if not (isinstance(given, list) and given):
        return None
    if len(given) < layers:
        raise _DeclinedError(f"the config has {layers} layers, but its {key} lists {len(given)}")
    return given[:layers]


def _kinds(settings: Settings, layers: int) -> list[object] | None:
    if settings.model_type in model_types.SPARSE_LATENT:
        return [_FULL] * layers
    if listed := _listed(settings, "layer_types", layers):
        for kind in listed:
            if kind not in _KINDS or (kind == _LINEAR and not settings.get("linear_key_head_dim")):
                raise _DeclinedError(f"layers of the type {quoted(kind)} are not modelled")
        return listed
    if settings.get("linear_num_value_heads"):
        every = settings.size("full_attention_interval") or _FULL_EVERY
        return [_LINEAR if (layer + 1) % every else _FULL for layer in range(layers)]
    if settings.get("attention_chunk_size"):
        return [_CHUNKED if (layer + 1) % _FULL_EVERY else _FULL for layer in range(layers)]
    return None


def _sparse_layers(settings: Settings, layers: int) -> list[bool]:
    if listed := _listed(settings, "mlp_layer_types", layers):
        if any(kind not in ("dense", "sparse") for kind in listed):
            raise _DeclinedError("its mlp_layer_types are not modelled")
        return [kind == "sparse" for kind in listed]
    if listed := _listed(settings, "moe_layer_freq", layers):
        return [bool(flag) for flag in listed]
    if isinstance(chosen := settings.get("moe_layers"), list):
        return [layer in chosen for layer in range(layers)]
    dense = settings.get("mlp_only_layers")
    first, last = settings.size(*_FIRST_SPARSE) or 0, settings.size("moe_layer_end_index") or layers
    # DeepSeek counts its period from the first layer, and the others end theirs with experts.
    period = settings.size("moe_layer_freq") or 1
    step = settings.size("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval")
    return [
        first <= layer <= last
        and layer % period == 0
        and (layer + 1) % (step or 1) == 0
        and not (isinstance(dense, list) and layer in dense)
        for layer in range(layers)
    ]


def _experts(settings: Settings) -> Experts:
    width = _needed(settings, *keys.WIDTH)
    always = int(settings.model_type in model_types.ONE_SHARED_EXPERT)
    shared = settings.size(*_SHARED_WIDTH) or width * (settings.size(*_SHARED_COUNT) or always)
    if settings.get("enable_moe_block"):  # Gemma 4 keeps its dense MLP beside the experts.
        shared = _needed(settings, "intermediate_size")
    count, per_token = _needed(settings, *keys.EXPERTS), _needed(settings, *keys.PER_TOKEN)
    return Experts(count, per_token, width, shared)


def _mlps(settings: Settings, layers: int, hidden: int) -> list[int | Experts]:
    experts = _experts(settings) if settings.size(*keys.EXPERTS) else None
    sparse = _sparse_layers(settings, layers) if experts else [False] * layers
    if experts and all(sparse):
        return [experts] * layers
    if settings.model_type in model_types.UNGATED:
        width = settings.size(*_MLP_WIDTH) or 4 * hidden
    else:
        width = settings.size(*_MLP_WIDTH) or _needed(settings, "intermediate_size")
    return [experts if experts and is_sparse else width for is_sparse in sparse]


def _layers(settings: Settings, hidden: int, quantisation: Quantisation) -> tuple[Layer, ...]:
    count = settings.size(*keys.LAYERS, limit=MAX_LAYERS) or _needed(settings, *keys.LAYERS)
    heads, kinds = _heads(settings, hidden), _kinds(settings, count)
    windows = () if kinds else read_windows(settings, count)
    layers, exceptions = [], quantisation.exceptions(count)
    sparse = None
    if isinstance(heads, LatentHeads) and settings.model_type in model_types.SPARSE_LATENT:
        sparse = _sparse_heads(settings, heads, count)
    for number, mlp in enumerate(_mlps(settings, count, hidden)):
        layer = Layer(sparse[number] if sparse else heads, mlp, exceptions=exceptions[number])
        if isinstance(heads, Heads):
            is_full = kinds is not None and kinds[number] == _FULL
            layer = replace(layer, heads=_own_heads(settings, heads, number, is_full=is_full))
        if not kinds:
            layer = replace(layer, window=windows[number] if windows else None)
        elif kinds[number] == _SLIDING:
            layer = replace(layer, window=_needed(settings, "sliding_window"))
        elif kinds[number] == _CHUNKED:
            layer = replace(layer, chunk=_needed(settings, "attention_chunk_size"))
        elif kinds[number] == _LINEAR:
            layer = replace(layer, heads=_delta_heads(settings))
        layers.append(layer)
    return tuple(layers)


def read_architecture(settings: Settings, quantisation: Quantisation) -> Architecture | str:
    """The architecture, or why there is none. The config may still serve the ops' cost models."""
    if reason := model_types.unmodelled_part(settings):
        return reason
    try:
        hidden = _needed(settings, *keys.HIDDEN)
        return Architecture(
            hidden,
            layers=_layers(settings, hidden, quantisation),
            vocabulary=_needed(settings, "vocab_size", "padded_vocab_size"),
            gated=settings.model_type not in model_types.UNGATED,
            dtype=_TYPES.get(str(settings.get("dtype") or settings.get("torch_dtype"))),
            scheme=quantisation.main,
            head_scheme=quantisation.head,
            kv_dtype=quantisation.cache,
            is_checked=model_types.is_checked(settings.model_type),
        )
    except _DeclinedError as reason:
        return str(reason)
    except RooflightError as error:
        return f"the config's {error.place} is not modelled ({error.cause})"
