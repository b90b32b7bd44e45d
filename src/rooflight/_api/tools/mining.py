"""`shapes mine`: reading every kind of source, and writing the shapes in each form."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rooflight._api.tools.outcome import Outcome
from rooflight.core.documents import encode_large_json
from rooflight.core.errors import RooflightError
from rooflight.core.files import check_outputs, write_file
from rooflight.core.schemas.shapes import MineDocument
from rooflight.core.text import counted
from rooflight.report.tools.shapes import mined
from rooflight.shapes.mining.bench import encode_bench, loses_meaning, mine_bench
from rooflight.shapes.mining.graphs import mine_graphs
from rooflight.shapes.mining.harvest import Harvest
from rooflight.shapes.mining.model_catalog import mine_model_catalog
from rooflight.shapes.mining.published import mine_published
from rooflight.shapes.mining.query_csv import encode_query_csv
from rooflight.shapes.mining.shape_dir import mine_shape_dir
from rooflight.shapes.mining.traces import TimedAttention, mine_trace
from rooflight.shapes.shape import Entry, UnusableError, canonical_dtype
from rooflight.shapes.shapefile import encode_shapes, read_shapes


class Sources(NamedTuple):
    """In the order in which they are read."""

    published: list[str]
    graphs: list[str]
    rocke_bench: list[str]
    model_catalogs: list[str]
    shape_dirs: list[str]
    shapes_files: list[str]
    traces: list[str]


class Destinations(NamedTuple):
    shapes: str | None
    bench: str | None
    query_csv: str | None
    json: str | None
    excluded: str | None


def mine_shapes(
    sources: Sources,
    outputs: Destinations,
    filters: dict[str, list[Any]],
    *,
    arch: str,
    include_windowed: bool,
    all_dtypes: bool,
    strict: bool,
    capture: str | None,
    model_config: str | None,
) -> Outcome[MineDocument]:
    primary = outputs.shapes or outputs.bench or outputs.query_csv
    check_outputs([primary])
    if primary and not outputs.excluded:
        outputs = outputs._replace(excluded=_beside(primary))
    check_outputs(outputs, [*(path for paths in sources for path in paths), capture, model_config])
    harvest = Harvest(strict=strict, all_dtypes=all_dtypes)
    _read(sources, harvest, arch, include_windowed, capture, model_config)
    if harvest.doubts:
        others = len(harvest.doubts) - 1
        _warn(harvest.doubts[0] + (f" ({counted(others, 'more graph')} like it)" if others else ""))
    check_outputs(outputs, _namesakes(harvest, outputs))

    entries, document = list(harvest.entries.values()), harvest.record()
    notes = _write(harvest, entries, outputs.shapes, outputs.excluded)
    if outputs.bench and (entries or harvest.excluded):
        document["emitted"] = _emit(entries, filters, outputs.bench, notes)
    if outputs.query_csv and (entries or harvest.excluded):
        document["query_rows"] = _query_csv(entries, outputs.query_csv, notes)
    outcome = Outcome("\n".join([mined(harvest), "", *notes]), document)
    if not entries and not harvest.excluded:
        why = "every input was skipped" if harvest.skipped else "the sources hold no attention"
        return replace(outcome, failure=f"no shapes were mined: {why}")
    if not entries:
        return replace(outcome, warnings=["every input was excluded, so the result is empty"])
    if document.get("query_rows") == 0:
        return replace(outcome, failure="the query CSV can express none of the shapes")
    return outcome


def _read(
    sources: Sources,
    harvest: Harvest,
    arch: str,
    include_windowed: bool,
    capture: str | None,
    model_config: str | None,
) -> None:
    for path in sources.published:
        mine_published(path, arch, include_windowed, harvest)
    for path in sources.graphs:
        mine_graphs(path, harvest)
    for path in sources.rocke_bench:
        mine_bench(path, harvest)
    for path in sources.model_catalogs:
        mine_model_catalog(path, harvest)
    for path in sources.shape_dirs:
        mine_shape_dir(path, arch, include_windowed, harvest)
    for path in sources.shapes_files:
        harvest.begin("shapes")
        for entry in read_shapes(path):
            harvest.add("shapes", path, entry)
    for path in sources.traces:
        mine_trace(path, *_attention_rows(path, capture, model_config), harvest)


def _attention_rows(
    path: str, capture: str | None, model_config: str | None
) -> tuple[Iterable[TimedAttention], str | None]:
    """The report's own rows, so that the times are the same, and the trace's architecture."""
    from rooflight._api.report import analyze
    from rooflight.findings.rules.attention_coverage import arch_of, timed_attention

    analysis = analyze(path, capture=capture, model_config=model_config)._analysis
    for warning in analysis.trace.warnings:
        warnings.warn(f"{path}: {warning.text}", stacklevel=2)
    return timed_attention(analysis).values(), arch_of(analysis)


def _beside(output: str) -> str | None:
    path = Path(output)
    if path.exists() and not path.is_file():  # such as /dev/stdout
        return None
    return str(path.with_name(f"{path.stem}.excluded.json"))


def _namesakes(harvest: Harvest, outputs: Destinations) -> list[str]:
    """The inputs that an output could be, without looking up every file of a large tree."""
    names = tuple(Path(path).resolve().name for path in outputs if path and Path(path).exists())
    return [path for path in harvest.inputs if path.endswith(names)] if names else []


def bench_filters(
    dtype: list[str] | None, hq: list[int] | None, hkv: list[int] | None, d: list[int] | None
) -> dict[str, list[Any]]:
    try:
        dtypes = [canonical_dtype(name) for name in dtype or []]
    except UnusableError as error:
        raise RooflightError(error.reason, place="--dtype", hint="Give bf16 or fp16.") from error
    wanted: dict[str, Any] = {"dtype": dtypes, "nhead_q": hq, "nhead_k": hkv, "hdim_q": d}
    return {field: values for field, values in wanted.items() if values}


def _write(
    harvest: Harvest, entries: list[Entry], out: str | None, excluded_out: str | None
) -> list[str]:
    notes = []
    if out and (entries or harvest.excluded):
        write_file(out, encode_shapes(entries))
        notes.append(f"wrote {out}")
    if excluded_out:
        write_file(excluded_out, encode_large_json(harvest.excluded))
        notes.append(f"wrote {excluded_out}")
    return notes


def _emit(entries: list[Entry], filters: dict[str, list[Any]], path: str, notes: list[str]) -> int:
    chosen = [
        entry
        for entry in entries
        if all(getattr(entry.shape, field) in values for field, values in filters.items())
    ]
    write_file(path, encode_bench(chosen))
    left = f", {len(entries) - len(chosen):,} filtered out" if filters else ""
    notes.append(f"wrote {path}: {counted(len(chosen), 'shape')}{left}")
    if entries and not chosen:
        _warn("no shape passes the filters")
    if beyond := sum(loses_meaning(entry.shape) for entry in chosen):
        _warn(
            f"{counted(beyond, 'emitted shape')} with features that the bench form lacks: "
            "Rooflight reads them back, other programs will not see them"
        )
    return len(chosen)


def _query_csv(entries: list[Entry], path: str, notes: list[str]) -> int:
    text, left_out = encode_query_csv(entries)
    write_file(path, text)
    rows = len(entries) - left_out.total()
    notes.append(f"wrote {path}: {counted(rows, 'row')}")
    notes += [f"  left out: {counted(n, 'shape')} with {why}" for why, n in left_out.most_common()]
    return rows


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=1)
