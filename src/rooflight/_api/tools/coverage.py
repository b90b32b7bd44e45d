"""`shapes check` and `libraries`: what kernel libraries serve."""

import warnings
from dataclasses import dataclass

from rooflight._api.tools.outcome import Outcome
from rooflight.core.documents import stamp
from rooflight.core.errors import RooflightError
from rooflight.core.files import check_outputs, write_file
from rooflight.core.schemas.shapes import (
    CheckDocument,
    LibrariesDocument,
)
from rooflight.core.text import counted
from rooflight.report.tools import shapes as shapes_text
from rooflight.shapes.catalog import Catalog, build_catalog, can_list_kernels
from rooflight.shapes.catalog_file import compact_catalog, enumerated_catalog, require_catalog_keys
from rooflight.shapes.check import Coverage, check
from rooflight.shapes.knobs import Pins, parse_knobs
from rooflight.shapes.library import Library
from rooflight.shapes.live.client import LiveOptions
from rooflight.shapes.live.process import DispatcherError
from rooflight.shapes.model import ModelLibrary
from rooflight.shapes.opening import open_library
from rooflight.shapes.profile import bundled_names, load_profile, load_profiles
from rooflight.shapes.results import check_record, matrix_record
from rooflight.shapes.shape import StopError
from rooflight.shapes.shapefile import read_shapes
from rooflight.shapes.traced_targets import check_as_traced, on_traced_target

__all__ = [
    "DispatcherError",
    "LiveOptions",
    "StopError",
    "Wishes",
    "check_libraries",
    "list_libraries",
]


@dataclass(frozen=True)
class Wishes:
    # Where the catalog goes, and in which form.
    out: str | None
    compact: bool
    per_shape: bool
    report_gaps: bool
    report_knobs: bool
    json_path: str | None


def list_libraries(name: str | None) -> Outcome[LibrariesDocument]:
    profiles = list(map(load_profile, [name] if name else bundled_names()))
    if name and not profiles[0].is_live:
        ModelLibrary(profiles[0])  # a faulty expression should show here too
    text = shapes_text.rules(profiles[0]) if name else shapes_text.libraries(profiles)
    records = [profile.record() for profile in profiles]
    return Outcome(text, {**stamp(), "libraries": records}, profiles[0].files)


def check_libraries(
    names: list[str],
    shapes: str,
    arch: str | None,
    knobs: str | None,
    wishes: Wishes,
    live: LiveOptions,
) -> Outcome[CheckDocument | None]:
    """The document is large, so it is built only if it is wished for."""
    profiles = [profile.on_target(arch) if arch else profile for profile in load_profiles(names)]
    pins = None if knobs is None else parse_knobs(knobs)
    if wishes.out or pins:
        if len(profiles) > 1:
            raise RooflightError("a catalog is for one library", hint="Give one --profile.")
        if not wishes.per_shape:
            profiles[0].runtime_fields()
    if wishes.out:
        require_catalog_keys(profiles[0])
    read = [file for profile in profiles for file in profile.files]
    check_outputs([wishes.out, wishes.json_path], [shapes, *read])
    entries = read_shapes(shapes)

    coverages, outcomes = [], []
    for profile in profiles:
        with open_library(profile if arch else on_traced_target(profile, entries), live) as library:
            coverages.append((check if arch else check_as_traced)(library, entries))
            outcomes.append(_conclude(library, coverages[-1], pins, wishes))
    if len(profiles) == 1:
        return outcomes[0]
    texts = [shapes_text.matrix(coverages)]
    if wishes.report_gaps or wishes.report_knobs:
        texts += [outcome.text for outcome in outcomes]
    documents = [outcome.document for outcome in outcomes if outcome.document]
    return Outcome(
        "\n\n".join(texts),
        matrix_record(coverages, documents) if documents else None,
        failure=outcomes[0].failure if all(outcome.failure for outcome in outcomes) else None,
    )


def _conclude(
    library: Library, coverage: Coverage, knobs: list[Pins] | None, wishes: Wishes
) -> Outcome[CheckDocument | None]:
    """One library's text, its JSON and, if the run fails, why."""
    profile, served = library.profile, coverage.served
    catalog = None
    if knobs or can_list_kernels(profile, wishes.per_shape):
        catalog = build_catalog(library, served, per_shape=wishes.per_shape, knobs=knobs)
    parts = [shapes_text.checked(coverage, catalog), shapes_text.gaps(coverage, wishes.report_gaps)]
    if wishes.report_knobs:
        parts.append(shapes_text.knob_split(coverage))
    for reason, count in catalog.dropped.most_common() if catalog else ():
        _warn(f"dropped {counted(count, 'knob combination')}: {reason[:300]}")
    if wishes.out and catalog and catalog.members:
        parts.append(_write_catalog(catalog, coverage, wishes.out, knobs, wishes))
    document = check_record(coverage, catalog) if wishes.json_path is not None else None
    problem = None
    if coverage.counts().get("not_described") == len(coverage.verdicts):
        problem = (
            f"{profile.target} is not described by {profile.name}; --arch picks another target"
        )
    elif not served:
        problem = "no shape is servable" + (", so no catalog was written" if wishes.out else "")
    elif catalog and not catalog.members:
        problem = "every knob combination was rejected, so there is no catalog"
    return Outcome("\n\n".join(filter(None, parts)), document, failure=problem)


def _write_catalog(
    catalog: Catalog, coverage: Coverage, path: str, knobs: list[Pins] | None, wishes: Wishes
) -> str:
    profile, kernels = coverage.profile, catalog.kernels
    if wishes.compact:
        text = compact_catalog(profile, kernels, {k for pins in knobs or [] for k in pins})
    else:
        text = enumerated_catalog(profile, kernels)
    write_file(path, text)
    for warning in catalog.warnings():
        _warn(warning)
    served = counted(len(coverage.served), "servable shape")
    wrote = f"wrote {path}: {counted(len(kernels), 'kernel')} for {served}"
    return "\n".join([*shapes_text.per_shape_lines(catalog, coverage), wrote])


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
