"""Both folds' results as plain text."""

from collections import Counter
from collections.abc import Sequence

from rooflight.core.terminal import USUAL_WIDTH, table, width, wrap
from rooflight.core.text import counted, shorten
from rooflight.fold.mlir.result import MlirFold, MlirSite
from rooflight.fold.onnx.result import OnnxFold, OnnxSite

_ROWS = 20


def summarize(result: MlirFold | OnnxFold, *, output: str | None, every_site: bool) -> str:
    limit = None if every_site else _ROWS
    if isinstance(result, MlirFold):
        lines = _mlir_lines(result, limit)
    else:
        lines = _onnx_lines(result, limit)
    if output is not None:
        lines += ["", f"Wrote {output}" + ("" if result.folded else ", with nothing changed")]
    elif result.folded:
        lines += ["", "Nothing was written. -o FILE writes the result; --diff shows the edit."]
    return "\n".join([result.path, *lines])


def _sentence(text: str) -> list[str]:
    return wrap(" ".join(text.split()), most=2000)


def _site_table(
    header: Sequence[str], rows: list[list[str]], widths: Sequence[int], hidden: int
) -> list[str]:
    """Cells are cut at `widths`; the last column takes what is left."""
    if not rows:
        return []
    rows = [list(header), *rows]
    fitted = [min(most, max(len(row[at]) for row in rows)) for at, most in enumerate(widths)]
    fitted.append(max(width(), USUAL_WIDTH) - sum(fitted) - 2 * len(fitted))
    lines = table([list(map(shorten, row, fitted)) for row in rows], "< " * len(fitted))
    more = [f"... and {hidden:,} more: --all lists them, and --json has the details"]
    return ["", *lines, *(more if hidden else [])]


def _readbacks(what: str, result: MlirFold | OnnxFold) -> list[str]:
    before, after = result.readbacks_before, result.readbacks_after
    in_vain = " The fold removes none." if result.folded and before and after >= before else ""
    return _sentence(f"{what}: {before:,} before, {after:,} after.{in_vain}")


def _mlir_lines(result: MlirFold, limit: int | None) -> list[str]:
    stage = [f"Stage: {result.stage}"] if result.stage else []
    if result.folded:
        verdict = (
            f"Folded {result.folded:,} of {counted(len(result.sites), 'extract')}, and erased "
            f"{counted(len(result.erased), 'op')} that this left unused."
        )
    elif result.wrong_stage:
        verdict = "Wrong stage: this IR cannot show what would fold."
    else:
        verdict = f"Nothing to fold among {counted(len(result.sites), 'extract')}."
    if result.readbacks:
        verdict += f" It keeps {counted(len(result.readbacks), 'hip.readback op')}."
    sites = [*result.sites, *result.readbacks]
    if more := sum(site.folds_if_aggressive for site in sites):
        verdict += f" With --aggressive, {more:,} more would fold."
    # What stays is what is left to act on, so it is the last to be cut.
    shown = sorted(sorted(sites, key=lambda site: site.folded)[:limit], key=lambda site: site.line)
    rows = [_mlir_row(site) for site in shown]
    header = ("line", "function", "value", "outcome")
    lead = _readbacks("Read-backs (tensor.extract and hip.readback ops)", result)
    return [
        *([] if result.wrong_stage else lead),
        *stage,
        *_sentence(verdict),
        *_site_table(header, rows, (9, 14, 8), len(sites) - len(rows)),
    ]


def _mlir_row(site: MlirSite) -> list[str]:
    outcome = f"{'folded' if site.folded else 'kept'}: {site.explanation}"
    return [str(site.line), site.function or "-", site.result, outcome]


def _onnx_lines(result: OnnxFold, limit: int | None) -> list[str]:
    kinds = Counter(site.kind for site in result.sites)
    rules = Counter(rewrite.rule for rewrite in result.rewrites)
    lines = _readbacks(f"Read-backs on {result.provider}, estimated", result)
    if unknown := sum(site.readbacks is None for site in result.sites):
        lines.append(f"That leaves out {counted(unknown, 'site')} of unknown cost (?).")
    lines += _sentence(
        f"The host needs a shape value at {counted(len(result.sites), 'site')}: "
        + ", ".join(f"{kinds[kind]:,} {kind}" for kind in ("constant", "dimension", "data"))
        + "."
    )
    lines += _sentence(
        f"Folded {result.folded:,}: {rules['R1']:,} made constant, {rules['R2']:,} read past a "
        f"Concat, {rules['R3']:,} given a shape."
        if result.folded
        else "Nothing to fold."
    )
    lines += ["", *_onnx_totals(result)]
    lines += _onnx_table(result.sites, limit)
    if (checked := result.verification) is not None:
        lines.append("")
        lines += _sentence(
            f"Verified: all outputs are exactly equal in {counted(len(checked.runs), 'run')}."
            if checked.equal
            else f"Verification FAILED: {checked.difference}."
        )
    return lines


def _onnx_totals(result: OnnxFold) -> list[str]:
    computed = sum(site.computed for site in result.sites)
    rows = [
        ("nodes, apart from Constant", result.nodes_before, result.nodes_after),
        ("sites with a computed value", computed, result.kept),
    ]
    return table([("", "before", "after"), *rows], "<32 >8 >6")


def _onnx_table(sites: Sequence[OnnxSite], limit: int | None) -> list[str]:
    """Every site by name, or else alike sites counted together, the most read-backs first."""
    header = ("op", "kind", "copies", "removable", "value")
    if limit is None:
        # Exporters put what tells nodes apart at the end of their names.
        names = (site.node if len(site.node) <= 20 else "..." + site.node[-17:] for site in sites)
        rows = [[name, *_onnx_cells(site)] for name, site in zip(names, sites, strict=True)]
        return _site_table(("node", *header), rows, (20, 15, 9, 8, 10), 0)
    groups: dict[tuple[str, ...], list[OnnxSite]] = {}
    for site in sites:
        if site.removable != "not needed":
            groups.setdefault(_onnx_cells(site), []).append(site)
    ranked = sorted(groups.items(), key=lambda item: -sum(one.readbacks or 0 for one in item[1]))
    rows = [[f"{len(alike):5,}", *cells] for cells, alike in ranked[:limit]]
    hidden = sum(len(alike) for _, alike in ranked[limit:])
    return _site_table(("sites", *header), rows, (9, 17, 9, 8, 10), hidden)


def _onnx_cells(site: OnnxSite) -> tuple[str, ...]:
    before, after = ("?" if n is None else str(n) for n in (site.readbacks, site.readbacks_after))
    values = [
        "?" if items is None else f"[{', '.join(map(str, items))}]"
        for items in site.operands.values()
    ]
    copies = before if before == after else f"{before} -> {after}"
    return site.op, site.kind, copies, site.removable, " ".join(values) or "size of the result"
