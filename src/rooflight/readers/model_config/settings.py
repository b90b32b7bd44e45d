"""The keys of a config, wherever they are nested, and the names that models give to one size."""

import json
from typing import Any

from rooflight.core.errors import RooflightError

MAX_LAYERS = 10_000
HINT = "Give the config.json from the model's Hugging Face repository."
_MAX_SIZE = 2**40

# Where multimodal models keep the language model, and DBRX its experts.
_NESTED = ("thinker_config", "text_config", "llm_config", "language_config", "ffn_config")
LAYERS = ("num_hidden_layers", "n_layers", "n_layer", "num_layers")
HIDDEN = ("hidden_size", "d_model", "n_embd", "dim")
EXPERTS = ("num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts")
PER_TOKEN = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_top_k",
    "moe_topk",
    "moe_k",
)
WIDTH = (
    "moe_intermediate_size",
    "expert_intermediate_size",
    "expert_ffn_hidden_size",
    "ffn_hidden_size",
    "intermediate_size",
)
_SEVEN_BILLION = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "vocab_size": 32_000,
}
# The configs of multimodal models leave out the sizes that are their language model's defaults.
_DEFAULTS = {
    "gemma3_text": {
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262_208,
    },
    "llama": _SEVEN_BILLION | {"intermediate_size": 11_008},
    "mistral": _SEVEN_BILLION | {"intermediate_size": 14_336, "num_key_value_heads": 8},
}


class Settings:
    """The language model's keys, each remembered with its place in the file."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._found: dict[str, tuple[str, Any]] = {}
        self._add(document, "")
        is_nested = "." in self._found.get("model_type", ("", None))[0]
        defaults = _DEFAULTS.get(self.model_type, {}) if is_nested else {}
        self._found = {key: (key, size) for key, size in defaults.items()} | self._found

    @property
    def model_type(self) -> str:
        return str(self.get("model_type"))

    def _add(self, section: dict[str, Any], prefix: str) -> None:
        self._found |= {k: (prefix + k, v) for k, v in section.items() if v is not None}
        for key in _NESTED:
            if isinstance(section.get(key), dict) and prefix.count(".") < len(_NESTED):
                self._add(section[key], f"{prefix}{key}.")

    def get(self, key: str) -> Any:
        return self._found.get(key, (key, None))[1]

    def keys_in_use(self) -> list[str]:
        return [key for key, (_, value) in self._found.items() if value]

    def wrong(self, key: str, expected: str) -> RooflightError:
        place, value = self._found[key]
        shown = json.dumps(value)[:40] if not isinstance(value, list | dict) else "this"
        return RooflightError(f"expected {expected}, not {shown}", place=place, hint=HINT)

    def checked_size(self, key: str, value: Any, limit: int = _MAX_SIZE) -> int | None:
        """Zero and -1 stand for "none" in some configs."""
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        if whole is not None and (type(whole) is not int or not -1 <= whole <= limit):
            raise self.wrong(key, f"a whole number up to {limit:,}")
        return whole if whole and whole > 0 else None

    def size(self, *keys: str, limit: int = _MAX_SIZE) -> int | None:
        for key in keys:
            value = self.get(key)
            # Some models repeat a size for every layer.
            if isinstance(value, list) and value and all(size == value[0] for size in value):
                value = value[0]
            if value is not None:
                return self.checked_size(key, value, limit)
        return None
