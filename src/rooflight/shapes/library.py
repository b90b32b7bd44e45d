"""What can be asked of a kernel library, whether rules or its own code give the answer."""

from typing import Any, Protocol

import msgspec

from rooflight.core.schemas.shapes import Outcome as Outcome
from rooflight.core.schemas.shapes import Spec as Spec
from rooflight.shapes.profile import Profile
from rooflight.shapes.shape import Scalar, Shape

OUTCOMES: tuple[Outcome, ...] = (
    "servable",
    "declined",
    "refused",
    "out_of_contract",
    "not_described",
)


class Answer(msgspec.Struct, gc=False):
    outcome: Outcome
    # Why not. A rule's reason is the same for every shape; its detail has the values.
    reason: str = ""
    rule: str | None = None
    detail: str = ""
    spec: Spec = {}
    variant: str | None = None
    # The spec fields that the kernel reads at launch, so that one binary serves any value.
    runtime_fields: tuple[str, ...] = ()
    # Ids of the rules that limit a served shape in ways the dispatcher does not check.
    caveats: tuple[str, ...] = ()
    # Identifies the spec object inside a live dispatcher's process.
    handle: int | None = None

    @property
    def served(self) -> bool:
        return self.outcome == "servable"

    @property
    def full_reason(self) -> str:
        return f"{self.reason} ({self.detail})" if self.detail else self.reason


class Dispatcher(Protocol):
    def dispatch(self, shape: Shape) -> Answer:
        """The verdict at the real shape, whatever the graph contract says."""


class Library(Dispatcher, Protocol):
    profile: Profile

    def rebuild(self, served: Answer, changes: dict[str, Scalar], *, full: bool = False) -> Answer:
        """Judge a served spec with some fields changed. `full` adds the builder's own fields."""

    def builder_defaults(self) -> Spec:
        """The fields that the builder takes beyond the dispatcher's spec, with their defaults."""

    def policy(self, knob: str, served: Answer) -> Any:
        """What the kernel's policy picks for a knob that the spec leaves open."""


def contract_breach(profile: Profile, shape: Shape) -> Answer | None:
    """Why the engine would turn the graph away before any dispatcher is asked."""
    contract = profile.graph_contract
    if (shape.features or shape.use_sinks) and (
        unwanted := [one for one in shape.all_features if one not in contract.features]
    ):
        return Answer("out_of_contract", f"does not take {', '.join(unwanted)}", "features")
    if shape.features is None or not contract.layouts:
        return None
    for layout in shape.layouts or ():
        if layout in contract.layouts:
            return None
    found = " or ".join(shape.layouts or ()) or "mixed or padded"
    found = "not recorded" if shape.layouts is None else found
    reason = f"needs layout {' or '.join(contract.layouts)}; the layout is {found}"
    return Answer("out_of_contract", reason, "layout")


def undescribed_target(profile: Profile) -> Answer | None:
    """The library may well run there. A live dispatcher can say for itself."""
    if profile.is_live or profile.describes_target:
        return None
    return Answer("not_described", f"{profile.target} is not described by this profile", "target")


def ask(library: Library, shape: Shape) -> Answer:
    if breach := contract_breach(library.profile, shape):
        return undescribed_target(library.profile) or breach
    return library.dispatch(shape)
