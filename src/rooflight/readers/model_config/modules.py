"""Which matrices an entry in a quantiser's list of modules stands for.

Entries are names, globs or regular expressions. They are told by their words, and never run.
"""

import re

from rooflight.core.architecture import ATTENTION_BLOCKS, Block

_LONGEST_ENTRY = 300
_NO_MATRIX = re.compile(r"norm|vis(ion|ual)|audio|multi_?modal|mm_proj|mtp|indexer|_gate\b")
_LAYER = re.compile(r"layers\W+(\d{1,5})(?!\d)")
_WHOLE_LAYER = re.compile(r"layers\W+\d+[\\.*$]*$")
_WHOLE_ATTENTION = re.compile(r"(attn|attention)(?![\\.*]*\w)")
_WHOLE_MLP = re.compile(r"(mlp|feed_forward|moe)[\\.*$]*$")
# Engines fuse these with their neighbours, so the largest of each kind speaks for the others.
_INPUT = re.compile(r"(?<![a-z])q(?![a-z]|_a)|qkv|query|in_proj(?!_)")
_OUTPUT = re.compile(r"(?<![a-z])(o|out|qkvo)(?![a-z])")
_FEED_FORWARD = (
    (Block.SHARED_EXPERTS, re.compile(r"shared?_(expert|mlp)")),
    (Block.EXPERTS, re.compile(r"experts")),
    (Block.MLP, re.compile(r"(mlp|feed_forward)\\?\.[^.*]*down")),
)
_MLPS = {Block.MLP, Block.SHARED_EXPERTS, Block.EXPERTS}


def _attention_blocks(entry: str) -> set[Block]:
    is_whole = "proj" not in entry and bool(_WHOLE_ATTENTION.search(entry))
    blocks = set()
    if is_whole or _INPUT.search(entry):
        blocks |= {Block.ATTENTION_IN, Block.LINEAR_IN}
    if is_whole or _OUTPUT.search(entry):
        blocks |= {Block.ATTENTION_OUT, Block.LINEAR_OUT}
    linear = {Block.LINEAR_IN, Block.LINEAR_OUT}
    if "linear_attn" in entry and "self_attn" not in entry:
        return blocks & linear
    return blocks - linear if "self_attn" in entry and "linear_attn" not in entry else blocks


def _blocks(entry: str, *, experts_beside_mlp: bool) -> set[Block]:
    if _NO_MATRIX.search(entry):
        return set()
    if "lm_head" in entry:
        return {Block.HEAD} | _attention_blocks(entry)
    if _WHOLE_LAYER.search(entry):
        return {*ATTENTION_BLOCKS, *_MLPS}
    if experts_beside_mlp and "mlp" in entry:
        return {Block.SHARED_EXPERTS} if _WHOLE_MLP.search(entry) or "down" in entry else set()
    if _WHOLE_MLP.search(entry) and "shared" not in entry:
        return set(_MLPS)
    named = next(({block} for block, words in _FEED_FORWARD if words.search(entry)), set())
    return (named or (_MLPS if "down" in entry else set())) | _attention_blocks(entry)


def modules_named(entry: object, *, experts_beside_mlp: bool) -> list[tuple[int | None, Block]]:
    """Each block with its layer, or with None for every layer.

    In Gemma 4, `mlp` is only the dense MLP that runs beside the experts. Elsewhere it holds them.
    """
    text = str(entry)[:_LONGEST_ENTRY]
    layer = _LAYER.search(text)
    blocks = _blocks(text, experts_beside_mlp=experts_beside_mlp)
    return [(int(layer[1]) if layer else None, block) for block in blocks]
