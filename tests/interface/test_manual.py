"""Every JSON key that the manual names is pinned, so renaming one fails a test."""

import re

import pytest
from interface.pins import pinned
from support.needs import ROOT

DOCS = ROOT / "docs"
KEY = re.compile(r"`([a-z_]\w*(?:\[\])?(?:\.[a-z_]\w*(?:\[\])?)*)`")
# The tables of keys: page, heading, scenarios, and the path under which the keys lie.
TABLES = [
    ("report-json", "The report's JSON and columns", "report", ""),
    ("report-json", "`totals`", "report", "totals"),
    ("report-json", "`ops[]`", "report", "ops"),
    ("report-json", "`findings[]`", "report", "findings"),
    ("report-json", "`stages[]`", "report", "stages"),
    ("report-json", "`modules[]`", "report", "modules"),
    ("report-json", "`memory`", "report", "memory"),
    ("llama-cpp", "What the report adds", "report", "tokens"),
    ("serving", "JSON", "report", "serving"),
    ("ranks", "JSON", "report.job", ""),
    ("diff", "JSON and Python", "diff", ""),
    ("predict", "JSON", "predict", ""),
    ("reproduce", "JSON and Python", "reproduce", ""),
    ("graph", "JSON", "graph", ""),
    ("fold", "JSON", "fold.mlir fold.onnx", ""),
    ("gemm-plan", "JSON", "gemm-plan", "plans"),
    ("devices", "Device files", "devices.one calibrate", ""),
    ("record", "The file", "record.file", ""),
]
# The scenarios whose keys a page names outside those tables.
SUBJECTS = {
    "diff": "diff",
    "fold": "fold.mlir fold.onnx",
    "gemm-kernel": "gemm-kernel gemm-kernel.checks",
    "gemm-libraries": "gemm-show gemm-normalize gemm-set gemm-merge",
    "gemm-plan": "gemm-plan report",
    "graph": "graph report",
    "record": "record.torch record.llama-cpp report",
    "reproduce": "reproduce gemm-show.trace",
    "shapes": "shapes-check shapes-mine.out shapes-mine.bench report",
}
# Words in code type that stand beside keys, and are values or the names of other things.
NOT_KEYS = {
    "devices": "matrix_ vector_ fp64 fp32 tf32 fp16 bf16 fp8 fp6 fp4 int8 datasheet measured "
    "achievable approximate amd nvidia cpu gfx942 sm_90 peak_tflops.matrix_fp32",
    "diff": "step call op idle overlap",
    "fold": "yes partly no",
    "gemm-plan": "none tree parallel atomic",
    "llama-cpp": "gpu cpu host",
    "record": "weight state",
    "report-json": "gemm attention conv transfer exact estimated matrix_bf16 memory host peer rank "
    "call group",
    "serving": "estimated flag config trace assumed",
    "shapes": "sweep.json",
}
# The keys that a row only refers to, and where they are pinned.
REFERENCES = {
    "graph.views": "report",
    "job.steps": "report.job",
    "ops": "report",
    "totals.window_us": "report",
}


def paths_of(scenarios):
    lines = (line for name in scenarios.split() for line in pinned(f"json/{name}"))
    return {line.rpartition(" ")[0].replace("[]", "") for line in lines}


def keys_in(text, page):
    skipped = NOT_KEYS.get(page, "").split()
    return [word.replace("[]", "") for word in KEY.findall(text) if word not in skipped]


def sections(page):
    text = re.sub(r"(?ms)^```.*?^```", "", (DOCS / f"{page}.md").read_text())
    parts = re.split(r"(?m)^#+ (.*)\n", text)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def rows(text):
    """The first cell and the rest of each row of a table, without its head."""
    return re.findall(r"(?m)^\|([^|\n]*)\|(.*)\n(?!\|-)", text)


def is_under(paths, parent, key):
    pattern = re.escape(f"{parent}." if parent else "") + rf"(.*\.)?{re.escape(key)}"
    return any(re.fullmatch(pattern, path) for path in paths)


@pytest.mark.parametrize(("page", "heading", "scenarios", "root"), TABLES)
def test_the_keys_in_a_table_are_pinned(page, heading, scenarios, root):
    paths, table = paths_of(scenarios), rows(sections(page)[heading])
    missing = []
    for first, rest in table:
        named = [f"{root}.{key}".removeprefix(".") for key in keys_in(first, page)]
        missing += [path for path in named if path not in paths]
        # The rest of a row names what its keys hold, or their neighbours.
        holders = [one for one in named if any(path.startswith(f"{one}.") for path in paths)]
        missing += [
            f"{key} in the row of {first.strip()}"
            for key in keys_in(rest, page)
            if not any(is_under(paths, parent, key) for parent in holders or [root])
            and key not in paths_of(REFERENCES.get(key, ""))
        ]
    assert table and not missing, missing


def test_every_table_of_keys_is_checked():
    found = {
        (page.stem, heading)
        for page in DOCS.glob("*.md")
        for heading, text in sections(page.stem).items()
        if re.search(r"(?m)^\| Key( (in|of) [^|]*)? \| (Holds|Meaning)", text)
        or re.match(r"JSON\b", heading)
    }
    # These describe files that Rooflight only reads.
    inputs = {("kernel-libraries", "Add a library")}
    assert found - inputs <= {(page, heading) for page, heading, _, _ in TABLES}


def remarks(page):
    """What a page says of JSON outside its tables of keys: sentences, and rows of other tables."""
    for heading, text in sections(page).items():
        has_table = (page, heading) in {table[:2] for table in TABLES}
        prose = re.sub(r"(?m)^\|.*", "", text)
        parts = re.split(r"(?<=\.)\s+|\n\n", prose)
        parts += [] if has_table else [first + rest for first, rest in rows(text)]
        yield from (part for part in parts if "JSON" in heading or re.search(r"JSON|--json", part))


def test_the_keys_that_the_manual_mentions_elsewhere_are_pinned():
    mentioned = {
        (page.stem, key)
        for page in DOCS.glob("*.md")
        if page.stem != "architecture"  # It names modules.
        for remark in remarks(page.stem)
        for key in keys_in(remark, page.stem)
    }
    assert ("serving", "serving.graphs.capture.unmatched") in mentioned
    paths = {page: paths_of(SUBJECTS.get(page, "report")) for page, _ in mentioned}
    missing = sorted((page, key) for page, key in mentioned if not is_under(paths[page], "", key))
    assert not missing, missing


def test_the_columns_of_the_launches_table_are_pinned():
    columns = keys_in(sections("report-json")["The `launches` table"], "report-json")
    frames = {line.split()[0] for line in pinned("frames")}
    assert columns and {f"Report.launches.{column}" for column in columns} <= frames
