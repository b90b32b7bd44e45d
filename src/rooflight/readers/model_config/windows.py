"""How many keys the queries of each layer see."""

from rooflight.readers.model_config.settings import Settings

# Every n-th layer sees all keys, in models whose older configs do not list their layers.
_FULL_EVERY = {"gemma2": 2, "gpt_oss": 2, "gemma3_text": 6, "cohere2": 4}


def _listed_windows(settings: Settings) -> tuple[int | None, ...]:
    kinds = settings.get("layer_types")
    if not isinstance(kinds, list) or not all(isinstance(kind, str) for kind in kinds):
        raise settings.wrong("layer_types", "a list of names")
    window = settings.size("sliding_window")
    # Where a chunk starts depends on each request's length, so such a layer has no one window.
    if "chunked_attention" in kinds or ("sliding_attention" in kinds and not window):
        return ()
    attending = [kind for kind in kinds if "attention" in kind and "linear" not in kind]
    return tuple(window if "sliding" in kind else None for kind in attending)


def read_windows(settings: Settings, layers: int) -> tuple[int | None, ...]:
    if settings.get("layer_types") is not None:
        return _listed_windows(settings)
    if settings.get("attention_chunk_size"):
        return ()
    given = settings.get("sliding_window")
    if isinstance(given, list) and given:
        cycle = [settings.checked_size("sliding_window", size) for size in given]
        return tuple(cycle[layer % len(cycle)] for layer in range(layers))
    window = settings.size("sliding_window")
    if not window or settings.get("use_sliding_window") is False:
        return (None,) * layers
    if isinstance(pattern := settings.get("sliding_window_pattern"), str) and pattern:
        return tuple(window if pattern[n % len(pattern)] == "L" else None for n in range(layers))
    every = settings.size("sliding_window_pattern") or _FULL_EVERY.get(settings.model_type)
    first = settings.size("max_window_layers") or 0
    return tuple(
        None if layer < first or (every and (layer + 1) % every == 0) else window
        for layer in range(layers)
    )
