"""Lining up the op rows of two reports, across back ends, vendors and versions.

Rows are matched by ever looser keys, and each key sees only what the stricter ones left over.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from msgspec.structs import replace

from rooflight.analysis.diff.side import Op

_DIMS = re.compile(r"\[([\d,]+)\]|(to (?:host|device))$")
_BACK_END = re.compile(r"(?:^|(?<=_))(?:cudnn|miopen|native|mkldnn|rocm|cuda|hip)_|_for_cpu")
_FUSED_ATTENTION = re.compile(
    r"(?:scaled_dot_product_)?(?:flash_|efficient_|fused_)?attention(?:_overrideable|_forward)?"
)
_NAMESPACE = re.compile(r"^(?:\w+::|[nr]ccl:)")
# Inductor numbers its kernels in order of appearance.
_KERNEL_NUMBER = re.compile(r"^(triton_\w+?)_\d+$")
# How demanglers differ on one and the same kernel.
_SPELLING = re.compile(
    r"^void |\(anonymous namespace\)::|<unnamed>::|\([a-z ]+\)(?=-?\d)|(?<=\d)u?l{0,2}\b|\s"
)
_LEADING_TENSORS = {"attention": 3, "conv": 2}


class Match(StrEnum):
    SAME = "same"
    # One op at one size, but another back end's name, types or optional arguments.
    SIMILAR = "similar"
    # One op at other shapes, or through other kernels.
    OP = "op"
    # One kernel, with its op on one side only, as in an eager run against a graph's replay.
    KERNEL = "kernel"
    # Kernels without an op, of one family.
    FAMILY = "family"
    ADDED = "added"
    REMOVED = "removed"


@dataclass(frozen=True)
class Pair:
    match: Match
    # Longest first.
    before: list[Op]
    after: list[Op]


@lru_cache(4096)
def plain_name(name: str) -> str:
    """An op's or a kernel's name without what depends on the back end."""
    if "<" in name or "(" in name:
        return _SPELLING.sub("", name.replace("true", "1").replace("false", "0"))
    bare = _BACK_END.sub("", _NAMESPACE.sub("", name).lstrip("_"))
    return _KERNEL_NUMBER.sub(r"\1", _FUSED_ATTENTION.sub("attention", bare))


def _dims(op: Op) -> tuple[tuple[str, str], ...]:
    """The sizes of its tensors, without their types and without scalars."""
    return tuple(_DIMS.findall(op.shape))


def _exactly(op: Op) -> Hashable:
    # Without a shape, the kernel is what tells one use of an op from another.
    return op.name, op.shape, "" if op.shape else op.kernel


def _by_spelling(op: Op) -> Hashable:
    return plain_name(op.name), op.shape, "" if op.shape else plain_name(op.kernel)


def _by_sizes(op: Op) -> Hashable:
    return (plain_name(op.name), _dims(op)) if _dims(op) else None


def _by_problem(op: Op) -> Hashable:
    """The same problem, whatever bias, mask or scales come with it."""
    if not (dims := _dims(op)):
        return None
    if op.family == "gemm":
        # Either matrix may be recorded transposed.
        matrices = [tuple(sorted(sizes.split(","))) for sizes, _ in dims if "," in sizes]
        first = int("add" in op.name and len(matrices) > 2)
        return (op.family, *matrices[first : first + 2]) if len(matrices) > 1 else None
    if count := _LEADING_TENSORS.get(op.family):
        # Back ends order heads and tokens differently.
        sizes = (tuple(sorted(sizes.split(","))) for sizes, _ in dims[:count])
        return op.family, "backward" in op.name.lower(), *sizes
    return (plain_name(op.name), dims[0]) if op.family in ("norm", "softmax", "loss") else None


def _by_name(op: Op) -> Hashable:
    return plain_name(op.name)


def _by_family(op: Op) -> Hashable:
    return op.family if op.name == op.kernel and op.family != "other" else None


def _either_lacks_shapes(before: list[Op], after: list[Op]) -> bool:
    return not (any(op.shape for op in before) and any(op.shape for op in after))


def line_up(
    before: list[Op],
    after: list[Op],
    *,
    per_step: bool,
    same_device: bool,
    steps: tuple[int, int] = (1, 1),
) -> list[Pair]:
    """Every row of both sides, in exactly one pair.

    Times per call compare only where the work is the same, so they get no loose matches.
    `steps` is the number of steps, over all GPUs, that each side's calls are of.
    """
    left = _Unmatched(before, after)
    pairs = left.take(Match.SAME, _exactly)
    for key in (_by_spelling, _by_sizes, _by_problem):
        pairs += left.take(Match.SIMILAR, key)
    pairs = _through_graphs(pairs, left, steps if per_step else None)
    pairs += left.take(Match.OP, _by_name, None if per_step else _either_lacks_shapes)
    if per_step and not same_device:
        pairs += left.take(Match.FAMILY, _by_family)
    pairs += [Pair(Match.REMOVED, ops, []) for ops in _grouped(left.before, _exactly).values()]
    return pairs + [Pair(Match.ADDED, [], ops) for ops in _grouped(left.after, _exactly).values()]


def _grouped(ops: list[Op], key: Callable[[Op], Hashable]) -> dict[Hashable, list[Op]]:
    groups: dict[Hashable, list[Op]] = defaultdict(list)
    for op in _longest_first(ops):
        groups[key(op)].append(op)
    return groups


@dataclass
class _Unmatched:
    before: list[Op]
    after: list[Op]

    def take(
        self,
        match: Match,
        key: Callable[[Op], Hashable],
        allowed: Callable[[list[Op], list[Op]], bool] | None = None,
    ) -> list[Pair]:
        """Pair the rows with equal keys. A key of None matches nothing."""
        before, after = _grouped(self.before, key), _grouped(self.after, key)
        pairs = [
            Pair(match, before.pop(shared), after.pop(shared))
            for shared in list(before)
            if shared is not None and shared in after
            if allowed is None or allowed(before[shared], after[shared])
        ]
        self.before = [op for ops in before.values() for op in ops]
        self.after = [op for ops in after.values() for op in ops]
        return pairs


def _through_graphs(
    pairs: list[Pair], left: _Unmatched, steps: tuple[int, int] | None
) -> list[Pair]:
    """Join the bare kernels of one side with the ops that ran them on the other."""
    # Where only some calls moved into a graph, their op is already paired, at unequal calls.
    units = [pair for pair in pairs if steps and _calls_differ(pair, steps)]
    units += [Pair(Match.REMOVED, [op], []) for op in left.before]
    units += [Pair(Match.ADDED, [], [op]) for op in left.after]
    # A call of several kernels does not compare with one of them.
    units = [unit for unit in units if steps or all(p.launches <= p.calls for p in _parts(unit))]
    old, new = (
        {(_kernel(part), part.is_bare_kernel) for op in ops for part in op.by_kernel()}
        for ops in (_before(units), _after(units))
    )
    shared = {kernel for kernel, is_bare in old if (kernel, not is_bare) in new}
    units = [unit for unit in units if not shared.isdisjoint(map(_kernel, _parts(unit)))]
    parts = _Unmatched(
        [part for op in _before(units) for part in op.by_kernel()],
        [part for op in _after(units) for part in op.by_kernel()],
    )
    joined = parts.take(Match.KERNEL, lambda op: _kernel(op) if _kernel(op) in shared else None)
    taken = set(map(id, [*_before(units), *_after(units)]))
    left.before = [op for op in left.before if id(op) not in taken] + _rest(parts.before, taken)
    left.after = [op for op in left.after if id(op) not in taken] + _rest(parts.after, taken)
    return [pair for pair in pairs if id(pair.before[0]) not in taken] + joined


def _rest(parts: list[Op], whole: set[int]) -> list[Op]:
    """What is left of an op goes by its kernel, lest it be taken for the whole op."""
    return [part if id(part) in whole else replace(part, shape="") for part in parts]


def _kernel(op: Op) -> str:
    # The profiler does not know what kind of memory a graph's fills write to.
    return "Memset" if op.kernel.startswith("Memset (") else plain_name(op.kernel)


def _before(pairs: list[Pair]) -> list[Op]:
    return [op for pair in pairs for op in pair.before]


def _after(pairs: list[Pair]) -> list[Op]:
    return [op for pair in pairs for op in pair.after]


def _parts(pair: Pair) -> list[Op]:
    return [part for op in (*pair.before, *pair.after) for part in op.by_kernel()]


def _calls_differ(pair: Pair, steps: tuple[int, int]) -> bool:
    before, after = (sum(op.own_calls for op in ops) for ops in (pair.before, pair.after))
    return before * steps[1] != after * steps[0]


def _longest_first(ops: list[Op]) -> list[Op]:
    return sorted(ops, key=lambda op: -op.own_us)
