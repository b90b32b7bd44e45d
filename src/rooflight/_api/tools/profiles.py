"""`shapes reconcile`, `sweep` and `surface`: the tools of a profile's author."""

from pathlib import Path

import msgspec

from rooflight._api.tools.outcome import Outcome
from rooflight.core.documents import stamp
from rooflight.core.files import check_outputs, write_file
from rooflight.core.schemas.shapes import ReconcileDocument, SurfaceDocument, SweepDocument
from rooflight.core.text import counted
from rooflight.report.tools import shapes_tools as tools_text
from rooflight.shapes import sweep as sweeping
from rooflight.shapes.catalog_file import enumerated_catalog, require_catalog_keys
from rooflight.shapes.check import check
from rooflight.shapes.declines import read_declines
from rooflight.shapes.live.client import LiveOptions
from rooflight.shapes.opening import open_library
from rooflight.shapes.profile import load_profile
from rooflight.shapes.reference import open_reference, reconcile_with
from rooflight.shapes.shape import StopError
from rooflight.shapes.shapefile import read_shapes
from rooflight.shapes.surface import check_surfaces, markdown_table, read_surfaces, source_files
from rooflight.shapes.traced_targets import on_traced_target


def reconcile_profile(
    profile: str,
    shapes: str,
    live: LiveOptions,
    json_path: str | None,
    *,
    reference: str | None,
    declines: str | None,
    boundaries: bool,
    allow_unreconciled: bool,
    allow_empty: bool,
) -> Outcome[ReconcileDocument]:
    ours, entries = load_profile(profile), read_shapes(shapes)
    ours = on_traced_target(ours, entries)
    forced = read_declines(declines, entries) if declines and entries else {}
    check_outputs([json_path], ours.files)
    with (
        open_library(ours, live) as library,
        open_reference(ours, reference, entries, live) as theirs,
    ):
        result = reconcile_with(library, theirs, entries, forced, boundaries)
    if result.probably_misconfigured and not allow_empty:
        raise ours.error(
            f"neither side serves any shape, and request.defaults lacks {theirs.missing_opt_in}",
            hint="Opt-in kernels need that key. Pass --allow-empty if this result is expected.",
        )
    counts, doubts, failure = result.counts, [], None
    if not entries:
        doubts.append("the shapes file is empty, so nothing was compared")
    if counts["only_ours"]:
        doubts.append(f"{counted(counts['only_ours'], 'shape')} served by us, not the reference")
    if counts["only_reference"] and not allow_unreconciled:
        failure = f"{counted(counts['only_reference'], 'shape')} served only by the reference"
    return Outcome(tools_text.reconciled(result), result.record(), warnings=doubts, failure=failure)


def sweep_profile(
    profile: str,
    shapes: str,
    live: LiveOptions,
    json_path: str | None,
    *,
    plan: bool,
    paired: list[str],
    out_dir: str | None,
    include_settled: bool,
    per_shape: bool,
) -> Outcome[SweepDocument]:
    chosen, entries = load_profile(profile), read_shapes(shapes)
    chosen = on_traced_target(chosen, entries)
    if not plan and not per_shape:
        chosen.runtime_fields()
    if not plan and out_dir:
        require_catalog_keys(chosen)
    with open_library(chosen, live) as library:
        coverage = check(library, entries)
        if not coverage.served:
            raise StopError("no shape is servable, so there is nothing to sweep")
        result = sweeping.sweep(
            library,
            coverage,
            arms=not plan,
            paired=paired,
            include_settled=include_settled,
            per_shape=per_shape,
        )
        files = {
            Path(out_dir, f"{arm.name}.yaml"): enumerated_catalog(chosen, arm.catalog.kernels)
            for arm in result.arms
            if out_dir and arm.catalog.members
        }
        document = result.record()
    check_outputs([*files, json_path], [shapes, *chosen.files])
    for path, text in files.items():
        write_file(path, text)
    failure = None if plan or result.plan.candidates else "no knob is a candidate; --plan says why"
    return Outcome(tools_text.swept(result, out_dir, len(files)), document, failure=failure)


def check_surface(
    profile: str,
    root: str | None,
    json_path: str | None,
    *,
    checking: bool,
    report: bool,
    allow_unguarded: bool,
) -> Outcome[SurfaceDocument]:
    chosen = load_profile(profile)
    surfaces = read_surfaces(chosen)
    check_outputs([json_path], [*chosen.files, *source_files(chosen, surfaces, root)])
    failures = check_surfaces(chosen, surfaces, root) if checking else []
    unguarded = [surface.name for surface in surfaces if surface.missing_defences]
    parts = [markdown_table(surfaces)] if report else []
    if checking:
        parts.append(tools_text.surfaces(surfaces, failures))
    document: SurfaceDocument = {
        **stamp(),
        "surfaces": msgspec.to_builtins(surfaces),
        "failures": msgspec.to_builtins(failures) if checking else None,
        "unguarded": unguarded,
    }
    failure = None
    if failures:
        failure = f"{counted(len(failures), 'check')} of the launch surface failed"
    elif checking and unguarded and not allow_unguarded:
        failure = (
            f"{counted(len(unguarded), 'surface')} without a guard or test; "
            "--allow-unguarded accepts that"
        )
    return Outcome("\n\n".join(parts), document, chosen.files, failure=failure)
