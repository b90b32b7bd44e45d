"""The instances of `nn.Module` that ran, and which of them was running at any time."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import polars as pl

from rooflight.analysis.model.marks import MODULE_FRAME, Marks, innermost_at
from rooflight.analysis.model.stages import Stage, Stages
from rooflight.core import intervals
from rooflight.core.trace import Ints, Nest, Trace, bounds, follow, ints, references

# Deeper modules count as their ancestor at this depth.
MAX_DEPTH = 64


@dataclass
class Instance:
    # As the profiler names it, such as Linear_12; or else its recorded path.
    name: str
    # Always an earlier instance, or -1.
    parent: int
    depth: int
    kind: str | None = None
    # As in the model, such as layers.3.mlp. Only a recording has it.
    path: str | None = None


@dataclass
class Tree:
    instances: list[Instance] = field(default_factory=list)
    # Nested like `Trace.frames`, with the `instance` of each and whether it is a `repeat`.
    spans: pl.DataFrame = field(default_factory=pl.DataFrame)
    # False where the spans are ops, which do not tell how often a module was called.
    spans_are_calls: bool = True

    def at(self, thread: Ints, times: Ints) -> Ints:
        if not self.instances:
            return np.full(len(times), -1)
        return follow(ints(self.spans["instance"]), innermost_at(Nest(self.spans), thread, times))

    def add(self, name: str, parent: int) -> int:
        depth = self.instances[parent].depth + 1 if parent >= 0 else 0
        if depth > MAX_DEPTH:
            return parent
        self.instances.append(Instance(name, parent, depth))
        return len(self.instances) - 1


def find_tree(trace: Trace, marks: Marks, stages: Stages) -> Tree:
    frames = marks.frames.filter(pl.col("name").str.starts_with(MODULE_FRAME))
    recorded = pl.DataFrame()
    if trace.topology:
        recorded = trace.topology.nodes.select("op", "module").drop_nulls()
    if not frames.height:
        return _from_paths(trace, marks, recorded) if recorded.height else Tree()
    tree = _from_frames(frames, stages)
    if recorded.height:
        _add_paths(tree, trace.ops[ints(recorded["op"])], recorded["module"])
    return tree


def _with_parents(spans: pl.DataFrame) -> pl.DataFrame:
    parent = intervals.parents(ints(spans["thread"]), *bounds(spans))
    return spans.with_columns(parent=references(parent))


def _from_frames(frames: pl.DataFrame, stages: Stages) -> Tree:
    tree, frames = Tree(), _with_parents(frames)
    start, parent = ints(frames["start_ns"]), ints(frames["parent"])
    repeat = np.isin(stages.at(ints(frames["thread"]), start), [Stage.RECOMPUTE, Stage.BACKWARD])
    # A recomputed module runs without the modules that held it in the forward pass.
    resumes = (repeat & (follow(repeat.astype(np.int64), parent) <= 0)).tolist()
    names, above = frames["name"].str.strip_prefix(MODULE_FRAME).to_list(), parent.tolist()
    known: dict[tuple[int, str], int] = {}
    first: dict[str, int] = {}
    found = [-1] * (frames.height + 1)
    for row in np.argsort(start, kind="stable").tolist():
        name, holder = names[row], found[above[row]]
        if resumes[row] and name in first:
            found[row] = first[name]
            continue
        if (holder, name) not in known:
            known[holder, name] = tree.add(name, holder)
            first.setdefault(name, known[holder, name])
        found[row] = known[holder, name]
    for instance in tree.instances:
        instance.kind = re.sub(r"_\d+$", "", instance.name)
    tree.spans = frames.with_columns(instance=pl.Series(found[:-1]), repeat=repeat)
    return tree


def _add_paths(tree: Tree, ops: pl.DataFrame, paths: pl.Series) -> None:
    """A module that runs no op itself lies where the paths of its children meet."""
    running = tree.at(ints(ops["thread"]), ints(ops["start_ns"])).tolist()
    direct: dict[int, str] = {}
    for (number, path), _ in Counter(zip(running, paths, strict=True)).most_common():
        direct.setdefault(number, path)
    held: dict[int, list[list[str]]] = defaultdict(list)
    for number, instance in reversed(list(enumerate(tree.instances))):
        instance.path = direct.get(number)
        if instance.path is None and held[number]:
            shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*held[number], strict=False))
            instance.path = ".".join(parts[0] for parts in shared)
        if instance.path is not None:
            held[instance.parent].append(instance.path.split(".")[:-1])


def _from_paths(trace: Trace, marks: Marks, recorded: pl.DataFrame) -> Tree:
    tree, known = Tree(spans_are_calls=False), dict[str, int]()
    for path in recorded["module"].unique(maintain_order=True):
        parts, holder = path.split(".")[:MAX_DEPTH], -1
        for length in range(1, len(parts) + 1):
            # A list of layers is no module: its name goes with their numbers.
            if "".join(parts[length : length + 1]).isdigit():
                continue
            if (prefix := ".".join(parts[:length])) not in known:
                known[prefix] = tree.add(prefix or "model", holder)
                tree.instances[known[prefix]].path = prefix
            holder = known[prefix]
        known[path] = holder
    # Autograd numbers the op that the user called, which may lie around the recorded one.
    operators = trace.op_nest.matching(r"^\w+::") & ~marks.is_backward
    op = ints(recorded["op"])
    outer = intervals.outermost_ancestor(op, marks.parent, operators)
    owners = recorded.select(
        op=np.where(outer >= 0, outer, op),
        instance=pl.col("module").replace_strict(known, return_dtype=pl.Int64),
    )
    owners = owners.unique("op", keep="first").sort("op")
    spans = trace.ops[ints(owners["op"])].select("thread", "start_ns", "dur_ns")
    tree.spans = _with_parents(spans.with_columns(owners["instance"], repeat=False))
    return tree
