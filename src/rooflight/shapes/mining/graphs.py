"""Trees of hipDNN graph files, with the templates of test bundles expanded."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from rooflight.core.documents import validation_parts
from rooflight.core.files import StrPath
from rooflight.core.text import quoted
from rooflight.shapes.documents import check_plain, parse_json
from rooflight.shapes.mining.harvest import File, Harvest, read_input
from rooflight.shapes.mining.sdpa import Graph, NotAttentionError, read_sdpa
from rooflight.shapes.shape import Entry, UnusableError

MAX_BYTES = 64 * 2**20

_SOURCE = "graphs"
_SIDECARS = (".meta.json", ".support.json")
_PLACEHOLDER = re.compile(r"\$\{case\.([\w.]+)\}")
_decode_graph = msgspec.json.Decoder(Graph).decode


def mine_graphs(root: StrPath, harvest: Harvest) -> None:
    harvest.begin(_SOURCE)
    for file in harvest.files(root, (".json",)):
        mine_graph_file(file, harvest)


def mine_graph_file(file: File, harvest: Harvest) -> None:
    if file.name.endswith(_SIDECARS) or file.name == "support.json":
        harvest.skip("sidecar")
        return
    try:
        data = read_input(file.path, MAX_BYTES)
        if file.name.endswith(".template.json"):
            _mine_template(parse_json(data), file, harvest)
            return
        try:
            graph = _decode_graph(data)
        except (ValueError, RecursionError):
            graph = _as_graph(parse_json(data))
        _mine_graph(graph, file, harvest)
    except NotAttentionError as skip:
        harvest.skip(str(skip))
    except UnusableError as error:
        harvest.exclude(file.path, error, graph=file.stem)


def is_graph(document: object) -> bool:
    return isinstance(document, dict) and ("tensors" in document or "nodes" in document)


def _as_graph(document: object) -> Graph:
    if not is_graph(document):
        raise NotAttentionError("not a graph")
    try:
        return msgspec.convert(document, Graph)
    except msgspec.ValidationError as error:
        raise UnusableError(
            ": ".join(filter(None, validation_parts(error))), fault="not-a-graph"
        ) from error


class _Case(TypedDict, total=False):
    case: str


def _mine_graph(graph: Graph, file: File, harvest: Harvest, case: str | None = None) -> None:
    name = file.stem if graph.name is None else graph.name
    of_case: _Case = {} if case is None else {"case": case}
    try:
        shape, mask, doubt = read_sdpa(graph, harvest)
    except UnusableError as error:
        harvest.exclude(file.path, error, graph=name, **of_case)
        return
    if doubt:
        harvest.doubts.append(f"{file.path}: {doubt}")
    provenance = {
        "source": _SOURCE,
        "suite": file.folder_name,
        "graph": name,
        "path": file.path,
        "mask": mask,
        **of_case,
    }
    harvest.add(_SOURCE, file.path, Entry(shape, [provenance]))


def _mine_template(template: Any, file: File, harvest: Harvest) -> None:
    if not is_graph(template):
        raise NotAttentionError("not a graph")
    check_plain(template)
    for case, values in _cases(file, harvest):
        try:
            _mine_graph(_as_graph(_expand(template, values)), file, harvest, case=case)
        except NotAttentionError as skip:
            harvest.skip(str(skip))
        except UnusableError as error:
            harvest.exclude(file.path, error, graph=file.stem, case=case)


def _cases(file: File, harvest: Harvest) -> Iterator[tuple[str, object]]:
    sibling = str(Path(file.path).with_name("sweep.json"))
    try:
        sweep = parse_json(read_input(sibling, MAX_BYTES))
    except UnusableError as error:
        raise UnusableError(
            f"a template needs its sweep.json: {error.reason}", fault=f"sweep-{error.fault}"
        ) from error
    harvest.inputs.add(sibling)
    cases = sweep.get("cases") if isinstance(sweep, dict) else None
    if not isinstance(cases, list) or not cases:
        raise UnusableError("a template needs a list of cases in its sweep.json")
    for index, case in enumerate(cases):
        fields = case if isinstance(case, dict) else {}
        name = fields.get("id")
        yield name if isinstance(name, str) else str(index), fields.get("values")


def _expand(template: dict[str, Any], values: object) -> dict[str, Any]:
    if not isinstance(values, dict):
        raise UnusableError("this case of sweep.json has no mapping of values")
    supplied, tensors = values.get("tensors"), template.get("tensors")
    by_uid = {
        tensor["uid"]: tensor
        for tensor in (supplied if isinstance(supplied, list) else [])
        if isinstance(tensor, dict) and type(tensor.get("uid")) is int
    }
    graph = {key: _fill(value, values) for key, value in template.items() if key != "tensors"}
    graph["tensors"] = []
    for tensor in tensors if isinstance(tensors, list) else []:
        uid = tensor.get("uid") if isinstance(tensor, dict) else None
        own = by_uid.get(uid, {}) if type(uid) is int else {}
        graph["tensors"].append(_fill(tensor, values | own))
    return graph


def _fill(node: Any, values: dict[str, Any]) -> Any:
    if isinstance(node, dict):
        return {key: _fill(value, values) for key, value in node.items()}
    if isinstance(node, list):
        return [_fill(value, values) for value in node]
    if not isinstance(node, str) or not (found := _PLACEHOLDER.fullmatch(node)):
        return node
    value: Any = values
    for key in found[1].split("."):
        if not isinstance(value, dict) or key not in value:
            raise UnusableError(f"this case of sweep.json gives no value for {quoted(node)}")
        value = value[key]
    return value
