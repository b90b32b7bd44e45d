"""A Hugging Face config.json, for the sizes that no trace holds."""

from pathlib import Path
from typing import Any

from rooflight.core.documents import parse_json
from rooflight.core.errors import RooflightError, located
from rooflight.core.files import StrPath, read_text
from rooflight.core.serving import ModelConfig
from rooflight.readers.model_config import settings as keys
from rooflight.readers.model_config.architecture import read_architecture
from rooflight.readers.model_config.quantisation import read_quantisation
from rooflight.readers.model_config.settings import HINT, MAX_LAYERS, Settings
from rooflight.readers.model_config.windows import read_windows

MAX_BYTES = 16 << 20


def _parsed(path: StrPath) -> dict[str, Any]:
    with located(hint=HINT):
        document = parse_json(read_text(path, max_bytes=MAX_BYTES))
    if not isinstance(document, dict):
        raise RooflightError("not a model config: it is no JSON object", hint=HINT)
    return document


def _config(settings: Settings) -> ModelConfig:
    layers, hidden = settings.size(*keys.LAYERS, limit=MAX_LAYERS), settings.size(*keys.HIDDEN)
    experts, per_token = settings.size(*keys.EXPERTS), settings.size(*keys.PER_TOKEN)
    if not (layers or hidden or experts):
        raise RooflightError(
            "not a model config: it has neither num_hidden_layers nor hidden_size", hint=HINT
        )
    if experts and per_token and per_token > experts:
        raise RooflightError(
            f"it routes a token to {per_token} experts, but has only {experts}", hint=HINT
        )
    windows = read_windows(settings, layers or 0)
    quantisation = read_quantisation(settings)
    architecture = read_architecture(settings, quantisation)
    return ModelConfig(
        windows=windows,
        hidden_size=hidden,
        experts=experts,
        experts_per_token=per_token,
        expert_width=settings.size(*keys.WIDTH) if experts else None,
        gated=settings.get("mlp_hidden_act") != "relu2",
        weight_dtype=quantisation.main.weights if quantisation.main else None,
        architecture=None if isinstance(architecture, str) else architecture,
        unsupported=architecture if isinstance(architecture, str) else None,
    )


def read_model_config(path: StrPath) -> ModelConfig:
    """`path` is the file, or the model's folder."""
    file = Path(path) / "config.json" if Path(path).is_dir() else path
    with located(path=file):
        document = _parsed(file)
        # ModelOpt describes a checkpoint's quantisation in a file of its own.
        beside = Path(file).with_name("hf_quant_config.json")
        if Path(file).name == "config.json" and beside.is_file():
            with located(path=beside):
                document["quantization_config"] = document.get("quantization_config") or _parsed(
                    beside
                )
        return _config(Settings(document))
