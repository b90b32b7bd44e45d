"""The module and the stage of training that JAX's name stack gives each instruction."""

import re
from collections import Counter

from rooflight.core.hlo import PRODUCTS, Instruction
from rooflight.readers.xplane.programs import Program

_TRANSFORM = re.compile(r"(jvp|transpose|vmap|pmap|p?jit|remat|shmap|shard_map)\((.*)\)", re.DOTALL)
# Control flow, JAX's own helpers, and the subscripts of an einsum.
_NO_MODULE = re.compile(
    r"$|(while|body|cond|scan|checkpoint|remat\d?|rematted_computation|closed_call|shard_map|main"
    r"|branch_\d+_fun|custom_[jv]+p_call\w*|(body|cond)_(fun|pred))$|.*->"
)
_NUMBERED = re.compile(r"(.*[^\W\d_])_?(\d{1,6})")
_LONGEST_SCOPE = 2000


def leading_member(instruction: Instruction) -> Instruction:
    """The one that speaks for a fusion: its product, else itself, else its last with a scope."""
    named = [step for step in instruction.members() if "/" in step.scope]
    products = [step for step in named if step.opcode in PRODUCTS or step.convolution]
    if products:
        return products[0]
    return instruction if "/" in instruction.scope or not named else named[-1]


def function_name(program: str) -> str:
    return program.removeprefix("jit_").removeprefix("pmap_").strip("_") or program


def module_paths(program: Program, scopes: dict[str, str]) -> dict[str, str]:
    """By instruction, such as step.Model.layers.3.attn. The first part is the jitted function."""
    parts = {scope: _modules(scope) for scope in set(scopes.values())}
    holders = {path[:length] for path in parts.values() for length in range(len(path))}

    numbered = {
        (path[:depth], found[1], found[2])
        for path in parts.values()
        for depth, name in enumerate(path)
        if (found := _NUMBERED.fullmatch(name))
    }
    alike = Counter((holder, stem) for holder, stem, _ in numbered)

    def last_name(path: tuple[str, ...]) -> str:
        # Layers fold by their number. Dense_0 and Dense_1 hold nothing, and are no repeats; nor is
        # an Attention_0 without an Attention_1.
        if not (found := _NUMBERED.fullmatch(path[-1])):
            return path[-1]
        repeats = path in holders and alike[path[:-1], found[1]] > 1
        return f"{found[1]}.{found[2]}" if repeats or path[-1].islower() else path[-1]

    def written(path: tuple[str, ...]) -> str:
        names = (last_name(path[: depth + 1]) for depth in range(len(path)))
        return ".".join([function_name(program.name).replace(".", "_"), *names])

    paths = {scope: written(path) for scope, path in parts.items()}
    return {name: paths[scope] for name, scope in scopes.items()}


def _modules(scope: str) -> tuple[str, ...]:
    path: list[str] = []
    for part in _split(scope[:_LONGEST_SCOPE].partition(";")[0])[1:-1]:
        transforms = []
        while found := _TRANSFORM.fullmatch(part):
            transforms.append(found[1])
            part = found[2]
        is_helper = transforms[-1:] in (["jit"], ["pjit"]) and part.startswith("_")
        names = [] if is_helper else [n.replace(".", "_") for n in _split(part)]
        names = [name for name in names if not _NO_MODULE.match(name)]
        # Under a checkpoint, the backward pass spells the whole path out again.
        if transforms and names and names[0] in path:
            del path[path.index(names[0]) :]
        # Flax opens a module's scope again when it calls that of its base class.
        path += names[1:] if names[:1] == path[-1:] else names
    return tuple(path)


def _split(scope: str) -> list[str]:
    """At the slashes outside brackets."""
    parts, depth = list[str](), 0
    for piece in scope.split("/"):
        if depth > 0:
            parts[-1] += f"/{piece}"
        else:
            parts.append(piece)
        depth += piece.count("(") + piece.count("[") - piece.count(")") - piece.count("]")
    return parts


def stated_stage(scope: str) -> str | None:
    if "rematted_computation" in scope:
        return "recompute"
    if "transpose(" in scope:
        return "backward"
    return "forward" if "jvp(" in scope else None


def stages(program: Program, scopes: dict[str, str]) -> dict[str, str]:
    """By instruction. Empty for a program that differentiates nothing.

    What has no stage of its own belongs to the first pass that uses it. What no pass uses is the
    optimizer's if it follows from a gradient.
    """
    found = {name: stage for name, scope in scopes.items() if (stage := stated_stage(scope))}
    if "backward" not in found.values():
        return found
    within: dict[int, str] = {}
    for computation in program.computations():
        steps = computation.instructions
        used_by: list[str | None] = [None] * len(steps)
        for place, step in reversed(list(enumerate(steps))):
            if stage := found.get(step.name) or used_by[place] or within.get(id(computation)):
                found[step.name] = stage
                for operand in step.operands:
                    used_by[operand] = stage
        for step in steps:
            if step.name not in found:
                before = Counter(found[steps[operand].name] for operand in step.operands)
                found[step.name] = _after(before, is_named="/" in scopes.get(step.name, ""))
            within |= {id(called): found[step.name] for called in step.called}
    return found


def _after(before: Counter[str], *, is_named: bool) -> str:
    if before["optimizer"] or (before["backward"] and is_named):
        return "optimizer"
    return "backward" if before["backward"] else "other"
