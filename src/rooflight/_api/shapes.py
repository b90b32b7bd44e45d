"""Checking attention shapes against a kernel library."""

import json
from typing import Any

from rooflight.core.files import StrPath
from rooflight.shapes.catalog import build_catalog, can_list_kernels
from rooflight.shapes.check import check
from rooflight.shapes.live.client import LiveOptions
from rooflight.shapes.opening import open_library
from rooflight.shapes.profile import load_profile
from rooflight.shapes.results import check_record
from rooflight.shapes.shapefile import read_shapes
from rooflight.shapes.traced_targets import check_as_traced, on_traced_target


def check_shapes(shapes: StrPath, library: StrPath, *, arch: str | None = None) -> dict[str, Any]:
    """Which shapes of a file a kernel library serves: the JSON of `rooflight shapes check`.

    `library` is a bundled name or a profile of rules. No code that a profile names is imported.
    Without `arch`, shapes from a trace are judged on that trace's architecture.
    """
    profile, entries = load_profile(str(library)), read_shapes(shapes)
    profile = profile.on_target(arch) if arch else on_traced_target(profile, entries)
    with open_library(profile, LiveOptions()) as opened:
        coverage = (check if arch else check_as_traced)(opened, entries)
        listed = can_list_kernels(profile, per_shape=False)
        record = check_record(coverage, build_catalog(opened, coverage.served) if listed else None)
    plain: dict[str, Any] = json.loads(json.dumps(record))
    return plain
