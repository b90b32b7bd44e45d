"""How a checkpoint stores its weights, and which of them it leaves unquantised."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from rooflight.core.architecture import INT4, MXFP4, NVFP4, Block
from rooflight.core.tensor import FP8, INT8, DType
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
_LONGEST_ENTRY = 300
# Entries are names, globs or regular expressions. They are told by their words, and never run.
_NO_MATRIX = re.compile(r"norm|vis(ion|ual)|audio|multi_?modal|mtp|indexer|conv1d|_gate\b|_b?a\b")
_BLOCKS = (
    (Block.ATTENTION, re.compile(r"attn|attention|[qo]_proj")),
    (Block.SHARED_EXPERTS, re.compile(r"shared_(expert|mlp)")),
    (Block.EXPERTS, re.compile(r"experts")),
    (Block.MLP, re.compile(r"(mlp|feed_forward)\W.*down")),
)
_LAYER = re.compile(r"layers\W+(\d{1,5})(?!\d)")
_WHOLE_LAYER = re.compile(r"layers\W+\d+[\\.*$]*$")
_WHOLE_MLP = re.compile(r"(mlp|feed_forward)[\\.*$]*$")
_FEED_FORWARD = {Block.MLP, Block.SHARED_EXPERTS, Block.EXPERTS}


@dataclass(frozen=True)
class Quantisation:
    is_stated: bool = False
    weights: DType | None = None
    cache: DType | None = None
    weights_only: bool = False
    # By layer; under None, for every layer.
    exempt: dict[int | None, set[Block]] = field(default_factory=dict)

    def exempt_in(self, layer: int) -> frozenset[Block]:
        return frozenset(self.exempt.get(None, set()) | self.exempt.get(layer, set()))


def _section(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _blocks_named(entry: str) -> set[Block]:
    if _NO_MATRIX.search(entry):
        return set()
    if _WHOLE_LAYER.search(entry):
        return {Block.ATTENTION, *_FEED_FORWARD}
    if _WHOLE_MLP.search(entry) and "shared" not in entry:
        return _FEED_FORWARD
    return next(({block} for block, words in _BLOCKS if words.search(entry)), set())


def _exempt(described: dict[str, Any]) -> dict[int | None, set[Block]]:
    exempt: dict[int | None, set[Block]] = defaultdict(set)
    if described.get("quant_method") == "mxfp4":
        exempt[None] = {Block.ATTENTION, Block.MLP, Block.SHARED_EXPERTS}
    for key in _EXEMPTIONS:
        for entry in described[key] if isinstance(described.get(key), list) else ():
            text = str(entry)[:_LONGEST_ENTRY]
            layer = _LAYER.search(text)
            exempt[int(layer[1]) if layer else None] |= _blocks_named(text)
    return dict(exempt)


def _weights(facts: dict[str, Any], names: str) -> DType | None:
    """Every quantiser has its own keys, but each names the format or gives the bits."""
    bits = facts.get("num_bits") or facts.get("bits") or facts.get("w_bit")
    bits = 4 if facts.get("load_in_4bit") else 8 if facts.get("load_in_8bit") else bits
    is_float, group = facts.get("type") == "float", facts.get("group_size")
    if "fp4" in names or (bits == 4 and is_float):
        return NVFP4 if "nvfp4" in names or group == 16 else MXFP4
    if bits == 4 or "int4" in names or "w4a" in names:
        return DType("int4", group // 2 + 2, group) if group in (32, 64) else INT4
    if "fp8" in names or (bits == 8 and is_float):
        return FP8
    return INT8 if bits == 8 or "int8" in names else None


def read_quantisation(settings: Settings) -> Quantisation:
    described = _section(settings.get("quantization_config") or settings.get("compression_config"))
    if not described:
        return Quantisation()
    described = described | _section(described.get("quantization"))
    groups = [_section(group) for group in _section(described.get("config_groups")).values()]
    schemes = groups or [_section(described.get("global_quant_config"))]
    types = set()
    for scheme in schemes:
        facts = described | _section(scheme.get("weights") or scheme.get("weight"))
        names = " ".join(str(facts.get(key)) for key in ("quant_method", "quant_algo", "dtype"))
        types.add(_weights(facts, names.lower()))
    cache = _section(described.get("kv_cache_scheme")).get("num_bits") == 8
    cache |= "fp8" in str(described.get("kv_cache_quant_algo")).lower()
    return Quantisation(
        is_stated=True,
        # Groups of different types name their modules by regular expressions.
        weights=types.pop() if len(types) == 1 else None,
        cache=FP8 if cache else None,
        weights_only=any(word in names.lower() for word in _WEIGHTS_ONLY)
        or (bool(groups) and not any(group.get("input_activations") for group in groups)),
        exempt=_exempt(described),
    )
