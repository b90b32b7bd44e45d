"""What the pages say is assumed or unexplained, checked against the code and known programs."""

import ast
from pathlib import Path

import pytest
from support.pages import unexplained_run

from rooflight import analyze
from rooflight.core import assumptions
from rooflight.findings import rules
from rooflight.report.html.assumed import assumed_constants


def test_every_assumed_constant_is_listed_with_its_ground():
    listed = {name: group for group in assumed_constants() for name in group.values}
    assert set(listed) == {name for name in vars(assumptions) if name.isupper()}
    assert listed["HAND_OVER_AT_WORST_NS"].values == {
        "HAND_OVER_NS": "80 us",
        "HAND_OVER_AT_WORST_NS": "1.5 ms",
    }
    assert listed["HAND_OVER_NS"].ground.startswith("What taking a ready batch")
    assert listed["LARGE_COPY_BYTES"].values["LARGE_COPY_BYTES"] == "1.05 MB"


def test_every_rule_that_predicts_a_gain_says_what_it_assumes():
    with_a_gain, silent = 0, []
    for path in Path(rules.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Finding":
                given = {keyword.arg: ast.unparse(keyword.value) for keyword in node.keywords}
                if given["edit"] != "None" or "one_off_ns" in given:
                    with_a_gain += 1
                    silent += [] if "assumes" in given else [f"{path.name}:{node.lineno}"]
    assert with_a_gain > 15
    assert not silent


@pytest.mark.parametrize("kind", ["held_up", "blocked", "lost_kernels", "unlinked", "no_calls"])
def test_unexplained_time_is_told_apart_by_its_sign(tmp_path, kind):
    report = analyze(unexplained_run(kind).save(tmp_path)).to_dict()
    parts = report["unexplained"]
    assert parts[0]["kind"] == kind
    assert parts[0]["us"] == pytest.approx(3000, abs=50)
    assert sum(part["us"] for part in parts) == pytest.approx(report["step_budget"]["unexplained"])
