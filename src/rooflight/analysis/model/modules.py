"""The module tree with its repeated layers folded, and the module that each launch is of."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from rooflight.analysis.model.marks import Marks, innermost_at
from rooflight.analysis.model.stages import Stage, Stages
from rooflight.analysis.model.tree import Instance, find_tree
from rooflight.core.trace import Floats, Ints, Trace, follow, ints

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass(frozen=True)
class Module:
    """Instances of one class in one place of the folded tree."""

    path: str
    # The last part of the path.
    name: str
    kind: str | None
    parent: int
    depth: int
    instances: tuple[int, ...]


class Modules:
    def __init__(self, trace: Trace, marks: Marks, stages: Stages) -> None:
        self._trace, self._marks, self._stages = trace, marks, stages
        self.tree = find_tree(trace, marks, stages)
        # Each is followed by all that it contains.
        self.folded = _fold(self.tree.instances)
        self.of_instance = np.full(len(self.tree.instances), -1)
        for number, module in enumerate(self.folded):
            self.of_instance[list(module.instances)] = number

    @cached_property
    def instance_of_launch(self) -> Ints:
        return self.instance_at(*self._marks.issued)

    @cached_property
    def of_launch(self) -> Ints:
        """For each launch, the innermost of `folded`, or -1."""
        return follow(self.of_instance, self.instance_of_launch)

    def instance_at(self, thread: Ints, times: Ints) -> Ints:
        """Backward work goes to the module whose forward op made its node."""
        found = self.tree.at(thread, times)
        if not (self.folded and self._marks.is_backward.any()):
            return found
        back = np.flatnonzero(self._stages.at(thread, times) == Stage.BACKWARD)
        if len(back):
            ops, marks = self._trace.op_nest, self._marks
            node = follow(marks.backward_around, innermost_at(ops, thread[back], times[back]))
            maker = follow(marks.forward_op, node)
            found[back] = self.tree.at(
                *(follow(ints(ops.rows[name]), maker) for name in ("thread", "start_ns"))
            )
        return found

    def own(self, module: Ints, values: Floats | Ints) -> Floats:
        """The sum of the values by module, and last that of the values without one."""
        sums = np.bincount(module + 1, values, len(self.folded) + 1)
        return np.roll(sums.astype(float), -1)

    def with_contents(self, own: Floats) -> Floats:
        return summed_upwards(own, [module.parent for module in self.folded])

    def holding_most(self, launches: Ints) -> Module | None:
        """The deepest module with over half of these launches' time."""
        if not self.folded:
            return None
        time = ints(self._trace.launches["dur_ns"])[launches]
        held = self.with_contents(self.own(self.of_launch[launches], time))[:-1]
        holding = np.flatnonzero(2 * held > time.sum())
        return self.folded[holding[-1]] if len(holding) else None

    def launches_in(self, pattern: str) -> Ints:
        """Of the modules whose path, class or instance matches, with all that they contain."""
        inside = np.zeros(len(self.tree.instances) + 1, np.bool_)
        for number, instance in enumerate(self.tree.instances):
            module = self.folded[self.of_instance[number]]
            names = filter(
                None, [module.path, module.name, module.kind, instance.name, instance.path]
            )
            named = any(name == pattern or fnmatchcase(name, pattern) for name in names)
            inside[number] = named or inside[instance.parent]
        return np.flatnonzero(inside[self.instance_of_launch])


def summed_upwards(own: Floats, parents: list[int]) -> Floats:
    """Each value with those of its descendants, which come after it."""
    total = own.copy()
    for number in reversed(range(len(parents))):
        if parents[number] >= 0:
            total[parents[number]] += total[number]
    return total


def _fold(instances: list[Instance]) -> list[Module]:
    children = defaultdict(list)
    for number, instance in enumerate(instances):
        children[instance.parent].append(number)
    folded: list[Module] = []

    def add(members: list[int], parent: int) -> None:
        groups = defaultdict(list)
        for number in members:
            label = _INDEX.sub("*", _label(instances, number))
            groups[label, instances[number].kind].append(number)
        uses = Counter(label for label, _ in groups)
        for (label, kind), group in groups.items():
            # The members of a Sequential differ in class, and are no repeats of each other.
            name = label if uses[label] == 1 else label.replace("*", kind or "*")
            path = _joined(folded[parent], instances, name) if parent >= 0 else name
            depth = instances[group[0]].depth
            folded.append(Module(path, name, kind, parent, depth, tuple(group)))
            add([child for number in group for child in children[number]], len(folded) - 1)

    add(children[-1], -1)
    return folded


def _label(instances: list[Instance], number: int) -> str:
    """Its recorded path from its parent on, or else its class."""
    instance = instances[number]
    if not instance.path:
        return instance.kind or instance.name
    above = instances[instance.parent].path if instance.parent >= 0 else None
    return instance.path.removeprefix(f"{above}.") if above else instance.path


def _joined(parent: Module, instances: list[Instance], name: str) -> str:
    recorded = instances[parent.instances[0]].path
    # The paths of a model's parts do not begin with the model.
    return name if recorded == "" else f"{parent.path}{'/' if recorded is None else '.'}{name}"
