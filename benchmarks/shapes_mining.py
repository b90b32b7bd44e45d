"""Mining and checking a tree of hipDNN graphs, against reading the same files with json.load.

    python benchmarks/shapes_mining.py [--files 7300 73000] [--runs 5]

Both commands run in this process, from their arguments to their output. The sides alternate, and
each figure is the median CPU time of the runs. Exits 1 above 3 times json.load, or when the time
per file grows by more than half.
"""

import argparse
import contextlib
import io
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from rooflight.cli.main import main as rooflight

MAX_RATIO, MAX_GROWTH = 3.0, 1.5
INPUT_ROLES = (
    "attn_mask scale seq_len_q seq_len_kv seed offset dropout_mask dropout_scale page_table_k "
    "page_table_v block_mask sink_token descale_q descale_k descale_v descale_s scale_s scale_o"
)
OUTPUT_ROLES = "stats max sum_exp rng_dump amax_s amax_o"


def graph(index, batch, heads, kv_heads, length, size, dtype, causal, bshd):
    """As hipDNN writes one: every role and attribute spelled out, about 3.7 kB."""

    def tensor(uid, name, h):
        steps = [size, h * size] if bshd else [length * size, size]
        return {
            "uid": uid,
            "name": name,
            "dims": [batch, h, length, size],
            "strides": [h * length * size, *steps, 1],
            "data_type": dtype,
            "virtual": False,
        }

    def bindings(bound, unbound):
        roles = bound | dict.fromkeys(unbound.split())
        return {f"{role}_tensor_uid": uid for role, uid in roles.items()}

    unset = "generate_stats dropout_probability left_bound right_bound max_seq_len_kv"
    node = {
        "name": "sdpa",
        "type": "SdpaAttributes",
        "compute_data_type": "float",
        "inputs": bindings({"q": 0, "k": 1, "v": 2}, INPUT_ROLES),
        "outputs": bindings({"o": 3}, OUTPUT_ROLES),
        "attributes": dict.fromkeys(unset.split())
        | dict.fromkeys(["alibi_mask", "padding_mask", "causal_mask_bottom_right"], False)
        | {"causal_mask": causal, "attn_scale_value": size**-0.5}
        | {"diagonal_alignment": "TOP_LEFT", "mma_core_mode": "unset", "implementation": "AUTO"},
    }
    operands = zip("QKVO", (heads, kv_heads, kv_heads, heads), strict=True)
    return {
        "name": f"graph_{index}",
        "io_data_type": dtype,
        "compute_data_type": "float",
        "intermediate_data_type": "float",
        "tensors": [tensor(uid, name, h) for uid, (name, h) in enumerate(operands)],
        "nodes": [node],
    }


def write_corpus(root, files, repeats):
    """Each shape stands in `repeats` files. Most reach the rules, and about half are servable."""
    rng, shapes = random.Random(0), {}
    while len(shapes) < files // repeats:
        kv_heads = rng.choice([1, 2, 4, 8])
        heads = kv_heads * rng.choice([1, 4, 8])
        shape = (
            rng.randint(1, 32),
            heads,
            kv_heads,
            rng.randint(1, 64) * 128,
            rng.choice([64, 128, 128, 256]),
            rng.choice(["bfloat16", "half"]),
            rng.random() < 0.5,
            heads == 1 or rng.random() < 0.8,  # with one head, the two layouts are one shape
        )
        shapes[shape] = None
    for index, shape in enumerate(list(shapes) * repeats):
        path = root / f"suite_{index // 100}" / f"graph_{index}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(graph(index, *shape), indent=4))
    return sorted(root.rglob("*.json"))


def load_all(paths):
    for path in paths:
        with path.open() as file:
            json.load(file)


def mine_and_check(root, out):
    for arguments in (
        ["mine", "--graphs", root, "--out", out],
        ["check", "--profile", "rocke-gfx950", "--shapes", out],
    ):
        with contextlib.redirect_stdout(io.StringIO()):
            try:
                rooflight(["shapes", *map(str, arguments)])
            except SystemExit as stop:
                if stop.code:
                    raise


def cpu_seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def measure(files, repeats, runs):
    with tempfile.TemporaryDirectory() as scratch:
        root, out = Path(scratch, "graphs"), Path(scratch, "shapes.json")
        paths = write_corpus(root, files, repeats)
        mine_and_check(root, out)  # imports, and the page cache
        assert len(json.loads(out.read_text())) == files // repeats
        pairs = [
            (cpu_seconds(load_all, paths), cpu_seconds(mine_and_check, root, out))
            for _ in range(runs)
        ]
    return [statistics.median(side) for side in zip(*pairs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, nargs="+", default=[7300, 73000])
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    print(f"{'files':>7} {'distinct':>9} {'json.load':>10} {'mine+check':>11} {'ratio':>6} growth")
    passed = True
    for repeats in (10, 1):
        first = None
        for files in options.files:
            loading, mining = measure(files, repeats, options.runs)
            first = first or mining / files
            ratio, growth = mining / loading, mining / files / first
            print(
                f"{files:>7,} {files // repeats:>9,} {loading:>8.2f} s {mining:>9.2f} s "
                f"{ratio:>6.2f} {growth:>6.2f}"
            )
            passed &= ratio <= MAX_RATIO and growth <= MAX_GROWTH
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
