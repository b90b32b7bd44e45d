"""The result of a check, as plain data."""

from collections import defaultdict

from rooflight.core.documents import stamp
from rooflight.core.schemas.shapes import CheckDocument, MatrixDocument, MatrixRow
from rooflight.shapes.catalog import Catalog
from rooflight.shapes.check import Coverage
from rooflight.shapes.shape import microseconds


def check_record(coverage: Coverage, catalog: Catalog | None) -> CheckDocument:
    profile = coverage.profile
    kernels = catalog.kernels if catalog else []
    needed = defaultdict(list)
    for kernel in kernels:
        for number in kernel.shapes:
            needed[number].append(kernel.name)
    baked = catalog.per_shape if catalog else {}
    counts = coverage.counts()
    varying, constant = coverage.spec_fields()
    return {
        **stamp(),
        "profile": profile.name,
        "describes": profile.describes or None,
        "arch": profile.target,
        "shapes_in": len(coverage.verdicts),
        "servable": counts["servable"],
        "declined": counts["declined"],
        "refused": counts["refused"],
        "out_of_contract": counts["out_of_contract"],
        "not_described": counts.get("not_described", 0),
        "catalog_entries": len(kernels) if catalog else None,
        "dropped_combinations": dict(catalog.dropped) if catalog else {},
        "gpu_us": {outcome: microseconds(coverage.gpu_ns(outcome)) for outcome in counts},
        "gaps": [gap.record() for gap in coverage.gaps()],
        "caveats": coverage.caveats(),
        "spec_fields": {"varying": varying, "constant": constant},
        "shapes": [
            {
                **verdict.record(),
                "arch": coverage.target_of(verdict),
                "kernels": needed[verdict.number],
                "per_shape": verdict.number in baked,
            }
            for verdict in coverage.verdicts
        ],
        "kernels": [
            {"name": kernel.name, "metadata": kernel.metadata, "shapes": kernel.shapes}
            for kernel in kernels
        ],
    }


def matrix_record(coverages: list[Coverage], records: list[CheckDocument]) -> MatrixDocument:
    """The first library's result, so that the usual keys are there, and then all of them."""
    rows: list[MatrixRow] = [
        {
            "index": verdicts[0].number,
            "outcomes": [verdict.answer.outcome for verdict in verdicts],
        }
        for verdicts in zip(*(coverage.verdicts for coverage in coverages), strict=True)
    ]
    orphans = [row["index"] for row in rows if "servable" not in row["outcomes"]]
    return {**records[0], "profiles": records, "matrix": rows, "served_by_none": orphans}
