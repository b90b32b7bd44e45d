"""What Rooflight adds to a torch.profiler trace, above all the PyTorch recorder's block."""

from typing import Annotated

from msgspec import Meta, Struct

from rooflight.core.topology import OperandKind

KEY = "rooflight"
VERSION = 1
# The `format` of the excerpt that `report --perfetto` writes.
EXCERPT_FORMAT = "rooflight-perfetto"
# Stands for the path of a trace that was never a file.
PROFILE_OBJECT = "torch.profiler.profile"

Count = Annotated[int, Meta(ge=0, lt=2**63 - 1)]


class View(Struct, frozen=True, array_like=True):
    dtype: str  # as PyTorch spells it, such as bfloat16
    itemsize: Annotated[int, Meta(ge=1, le=64)]
    shape: tuple[Count, ...]
    strides: tuple[Count, ...] | None = None


class Root(Struct, frozen=True, omit_defaults=True):
    """A storage, or a named part of one."""

    id: Count | None = None
    name: str | None = None
    kind: OperandKind | None = None


class Access(Struct, frozen=True, array_like=True, omit_defaults=True):
    root: Count  # index into `Block.roots`
    view: Count  # index into `Block.views`
    bytes: Count | None = None  # that were moved; null for the whole view
    partial: bool = False


class Node(Struct, omit_defaults=True):
    event: Count  # the "External id" of its op in `traceEvents`
    name: str
    reads: list[Access] = []
    writes: list[Access] = []
    module: str | None = None
    fused: bool = False


class Block(Struct):
    version: int
    # The recorder's own time, which was taken out of the timeline.
    removed_ns: Count = 0
    warnings: list[str] = []
    caveats: list[str] = []
    views: list[View] = []
    roots: list[Root] = []
    nodes: list[Node] = []
