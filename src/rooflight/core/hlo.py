"""XLA's compiled instructions, as the reader hands them to the cost models."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rooflight.core.tensor import Tensor

# The key in `OpCall.attrs` of an `Instruction`.
INSTRUCTION = "instruction"
# Each gives its first operand's elements, or a choice of them, another shape or name.
VIEWS = frozenset({"bitcast", "reshape", "get-tuple-element", "tuple", "opt-barrier"})
PRODUCTS = frozenset({"dot", "scaled-dot", "ragged-dot"})

# A tuple may hold tuples. A token has no elements, and is the empty tuple here.
Shape = Tensor | tuple["Shape", ...]


@dataclass(frozen=True, slots=True)
class Contraction:
    """The axes of a product's two operands that are summed over, and that count its matrices."""

    lhs: tuple[int, ...]
    rhs: tuple[int, ...]
    lhs_batch: tuple[int, ...] = ()
    rhs_batch: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Convolution:
    """The axes of the forward pass, also for a library's call that computes a gradient."""

    input_spatial: tuple[int, ...]
    output_feature: int
    output_spatial: tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    name: str
    opcode: str
    shape: Shape
    # Places in its computation, all before its own, and the shapes there.
    operands: tuple[int, ...] = ()
    inputs: tuple[Shape, ...] = ()
    # The body of a fusion or loop, a conditional's branches, or how a reduction combines.
    called: tuple["Computation", ...] = ()
    # The number of a parameter, or the member that get-tuple-element takes.
    index: int = 0
    # The function that a custom call runs, and its settings.
    target: str = ""
    config: Mapping[str, Any] = field(default_factory=dict)
    contraction: Contraction | None = None
    convolution: Convolution | None = None
    # Along each axis: the size of its window or transform, and how far its input is spread out.
    window: tuple[int, ...] = ()
    base_dilation: tuple[int, ...] = ()
    # The type that a product computes in, where that is not its operands'.
    precision: str | None = None
    # For a collective: how many devices exchange data, and how many run it in all, if known.
    group_size: int | None = None
    devices: int | None = None
    # JAX's name stack, such as jit(step)/jvp(Model)/Dense_0/dot_general, and the user's line.
    scope: str = ""
    source: str | None = None

    @property
    def results(self) -> list[Tensor]:
        return list(leaves(self.shape))

    @property
    def tensors(self) -> list[Tensor]:
        """Its operands, with tuples unpacked."""
        return list(leaves(self.inputs))

    def members(self) -> Iterator["Instruction"]:
        """All that a fusion holds, at any depth; any other instruction alone."""
        if self.opcode == "fusion":
            for computation in self.called:
                for inner in computation.instructions:
                    yield from inner.members()
        else:
            yield self


@dataclass(frozen=True, slots=True, eq=False)
class Computation:
    instructions: tuple[Instruction, ...]
    root: int
    # The places in the order in which they run, if the compiler has fixed that.
    schedule: tuple[int, ...] = ()


def leaves(tree: object) -> Iterator[Any]:
    """What nested tuples hold, in order."""
    if isinstance(tree, tuple):
        for member in tree:
            yield from leaves(member)
    else:
        yield tree
