"""How a checkpoint stores its weights, and which of them it leaves unquantised."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rooflight.core.architecture import (
    ATTENTION_BLOCKS,
    INT4,
    MXFP4,
    NVFP4,
    Block,
    Exceptions,
    Scheme,
)
from rooflight.core.tensor import FP8, INT8, DType
from rooflight.readers.model_config.modules import modules_named
from rooflight.readers.model_config.settings import Settings

_EXEMPTIONS = (
    "modules_to_not_convert",
    "ignored_layers",
    "ignore",
    "exclude_modules",
    "exclude",
    "llm_int8_skip_modules",
)
_WEIGHTS_ONLY = ("awq", "gptq", "bitsandbytes", "auto-round", "w4a16", "w8a16")
_DENSE = (*sorted(ATTENTION_BLOCKS, key=str), Block.MLP, Block.SHARED_EXPERTS)
# These methods name the experts' type, and imply that of the other matrices.
_BESIDE_EXPERTS = {"mxfp4": None, "w4afp8": Scheme(FP8)}

Named = dict[tuple[int | None, Block], Scheme | None]


@dataclass(frozen=True)
class Quantisation:
    # Of the modules that no entry names.
    general: Scheme | None = None
    # By layer, or under None for every layer.
    named: Named = field(default_factory=dict)
    cache: DType | None = None

    @property
    def main(self) -> Scheme | None:
        """The scheme of most of the weights."""
        used = {block: scheme for (_, block), scheme in self.named.items() if scheme}
        largest = (used.get(Block.EXPERTS), self.general, used.get(Block.MLP), *used.values())
        return next(filter(None, largest), None)

    @property
    def head(self) -> Scheme | None:
        return self.named.get((None, Block.HEAD))

    def exceptions(self, layers: int) -> list[Exceptions]:
        def scheme(layer: int, block: Block) -> Scheme | None:
            return self.named.get((layer, block), self.named.get((None, block), self.general))

        main, blocks = self.main, (*_DENSE, Block.EXPERTS)
        return [
            tuple((block, own) for block in blocks if (own := scheme(layer, block)) != main)
            for layer in range(layers)
        ]


def _section(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _entries(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _weights(facts: dict[str, Any], names: str) -> DType | None:
    """Every quantiser has its own keys, but each names the format or gives the bits."""
    bits = facts.get("num_bits") or facts.get("bits") or facts.get("w_bit")
    bits = 4 if facts.get("load_in_4bit") else 8 if facts.get("load_in_8bit") else bits
    is_float, group = facts.get("type") == "float", facts.get("group_size")
    if (bits == 4 and is_float) or (bits in (4, None) and "fp4" in names):
        return NVFP4 if "nvfp4" in names or group == 16 else MXFP4
    if bits == 4 or "int4" in names or "w4a" in names:
        return DType("int4", int(group) // 2 + 2, int(group)) if group in (32, 64) else INT4
    if "fp8" in names or (bits == 8 and is_float):
        return FP8
    return INT8 if bits == 8 or "int8" in names else None


def _scheme(described: dict[str, Any], group: dict[str, Any]) -> Scheme | None:
    """`group` holds the keys that differ for some modules."""
    weights = _section(group.get("weights") or group.get("weight"))
    facts = described | group | weights
    if facts.get("bits") == 16:
        return None
    names = " ".join(str(facts.get(key)).lower() for key in ("quant_method", "quant_algo", "dtype"))
    if weights:
        weights_only = not (group.get("input_activations") or group.get("input_tensors"))
    else:
        weights_only = any(word in names for word in _WEIGHTS_ONLY) and "w4a8" not in names
    return Scheme(_weights(facts, names), weights_only)


def _listed(described: dict[str, Any]) -> Iterator[tuple[object, Scheme | None]]:
    """The entries that name modules. Later ones overrule earlier ones."""
    for group in map(_section, _section(described.get("config_groups")).values()):
        scheme = _scheme(described, group)
        yield from ((entry, scheme) for entry in _entries(group.get("targets")) or ["Linear"])
    # Those of ModelOpt, Quark, AutoRound and GPTQ.
    for key in ("quantized_layers", "layer_quant_config", "extra_config", "dynamic"):
        for entry, group in _section(described.get(key)).items():
            yield entry, None if entry.startswith("-:") else _scheme(described, _section(group))
    for key in _EXEMPTIONS:
        yield from ((entry, None) for entry in _entries(described.get(key)))


def _cache(described: dict[str, Any]) -> DType | None:
    stated = described.get("kv_cache_scheme") or described.get("kv_cache_quant_algo")
    name = str(stated).lower()
    return FP8 if name == "fp8" or _section(stated).get("num_bits") == 8 else None


def read_quantisation(settings: Settings) -> Quantisation:
    described = _section(settings.get("quantization_config") or settings.get("compression_config"))
    if not described:
        return Quantisation()
    described = described | _section(described.get("quantization"))
    general = _scheme(described, _section(described.get("global_quant_config")))
    if described.get("config_groups") or described.get("quantized_layers"):
        general = None
    named: Named = {}
    if (method := str(described.get("quant_method"))) in _BESIDE_EXPERTS:
        named = {(None, block): _BESIDE_EXPERTS[method] for block in _DENSE}
    beside = bool(settings.get("enable_moe_block"))
    listed = list(_listed(described))
    for entry, scheme in listed:
        if entry == "Linear":
            general = scheme
        named |= dict.fromkeys(modules_named(entry, experts_beside_mlp=beside), scheme)
    schemes = {scheme for _, scheme in listed if scheme}
    if schemes and not general and not any(named.values()):
        # The modules' names say nothing here, so only a single scheme settles their type.
        general = schemes.pop() if len(schemes) == 1 else Scheme(None)
    return Quantisation(general, named, _cache(described))
