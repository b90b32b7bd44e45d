"""Opening a reference, and reconciling a library with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rooflight.core.documents import stamp
from rooflight.core.schemas.shapes import Bucket, ReconcileDocument
from rooflight.shapes.drift import Drift, boundary_shapes, find_drift
from rooflight.shapes.library import Dispatcher, Library
from rooflight.shapes.live.client import LiveOptions, live_registry
from rooflight.shapes.model import ModelLibrary
from rooflight.shapes.opening import open_library
from rooflight.shapes.profile import Profile, find_profile, load_profile
from rooflight.shapes.reconcile import (
    Pair,
    RecordedVerdicts,
    ReferenceLibrary,
    compare,
    count_buckets,
    differing_fields,
    read_recorded,
)
from rooflight.shapes.shape import Entry
from rooflight.shapes.traced_targets import on_traced_target


@dataclass(frozen=True)
class Reference:
    label: str
    dispatcher: Dispatcher
    library: Library | None = None
    # The request key that selects a registry's family, when no default sets it.
    missing_opt_in: str | None = None


@dataclass(frozen=True)
class Reconciliation:
    profile: Profile
    reference: Reference
    pairs: list[Pair]
    # How many of the pairs, at the end, were made from the rules' limits.
    boundaries: int
    drift: list[Drift]

    @property
    def counts(self) -> dict[Bucket, int]:
        return count_buckets(self.pairs)

    @property
    def differing_fields(self) -> dict[str, int]:
        return differing_fields(self.pairs)

    @property
    def probably_misconfigured(self) -> bool:
        """Two sides that both decline everything agree, but prove nothing."""
        asked = {pair.bucket for pair in self.pairs} - {"out_of_contract"}
        return asked == {"both_decline"} and self.reference.missing_opt_in is not None

    def record(self) -> ReconcileDocument:
        counts = self.counts
        return {
            **stamp(),
            "profile": self.profile.name,
            "reference": self.reference.label,
            "both_serve": counts["both_serve"],
            "both_decline": counts["both_decline"],
            "only_reference": counts["only_reference"],
            "only_ours": counts["only_ours"],
            "out_of_contract": counts["out_of_contract"],
            "boundary_shapes": self.boundaries,
            "drifted_rules": sorted({rule for drift in self.drift for rule in drift.rules}),
            "drift": [drift.record() for drift in self.drift],
            "differing_fields": self.differing_fields,
            "comparisons": [pair.record() for pair in self.pairs],
        }


@contextmanager
def open_reference(
    ours: Profile, name: str | None, entries: list[Entry], options: LiveOptions
) -> Iterator[Reference]:
    if name is not None and (recorded := read_recorded(find_profile(name))):
        yield Reference(name, recorded)
        return
    profile = ours if name is None else on_traced_target(load_profile(name), entries)
    registry = profile.reference_candidates
    if registry and (name is None or (profile.is_live and not profile.dispatch)):
        defaults = (profile.reference_request or profile.request).defaults
        missing = None if registry.match in defaults else registry.match
        with live_registry(profile, options) as candidates:
            yield Reference(f"{registry.module}.{registry.function}", candidates, None, missing)
    elif name is None:
        raise ours.error(
            "has no reference_candidates to compare with",
            hint="Give --reference with another profile, or the JSON of a `shapes check`.",
        )
    else:
        with open_library(profile, options) as library:
            yield Reference(profile.name, ReferenceLibrary(library), library)


def reconcile_with(
    library: Library,
    reference: Reference,
    entries: list[Entry],
    declines: dict[int, str],
    at_boundaries: bool,
) -> Reconciliation:
    theirs = reference.dispatcher
    can_ask = not isinstance(theirs, RecordedVerdicts)
    models = [one for one in (library, reference.library) if isinstance(one, ModelLibrary)]
    if at_boundaries and not (models and can_ask):
        raise library.profile.error(
            "--boundaries needs rules on one side, and a reference that can be asked",
            hint="Use a bundled library as --profile, and a profile as --reference.",
        )
    pairs = compare(library, theirs, entries, declines)
    added = boundary_shapes(pairs, models) if at_boundaries else []
    pairs += compare(library, theirs, added, {}, len(entries))
    drift = find_drift(pairs, library, theirs if can_ask else None, reference.library)
    return Reconciliation(library.profile, reference, pairs, len(added), drift)
