"""In a forked child every call works or says why it cannot. None waits for ever."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

TRACE = Path(__file__).parents[1] / "samples" / "recording" / "v1.json"
SCRIPT = """
import os, signal, sys

trace, before, *calls = sys.argv[1:]
exec(before)
children = {}
for call in calls:
    children[call] = os.fork()
    if not children[call]:
        signal.alarm(60)
        import rooflight
        try:
            eval(call)
        except rooflight.RooflightError as error:
            os._exit(2 if "spawn" in error.hint else 3)
        os._exit(0)
for call in calls:
    print(os.waitstatus_to_exitcode(os.waitpid(children[call], 0)[1]))
"""
WORKED, NAMED_THE_CURE = 0, 2
ANALYZE = "rooflight.analyze(trace).to_dict()"


def in_forks(folder, before, *calls):
    command = [sys.executable, "-c", SCRIPT, TRACE, before, *calls]
    statuses = subprocess.check_output(command, cwd=folder, text=True).split()
    return dict(zip(calls, map(int, statuses), strict=True))


@pytest.mark.parametrize("before", ["", "import polars", "from rooflight import analyze"])
def test_a_child_works_if_the_parent_had_not_used_polars(tmp_path, before):
    assert in_forks(tmp_path, before, ANALYZE) == {ANALYZE: WORKED}


@pytest.mark.parametrize("threads", ["1", "2"])
def test_rooflight_may_be_imported_only_in_the_child(tmp_path, monkeypatch, threads):
    monkeypatch.setenv("POLARS_MAX_THREADS", threads)
    before = "import polars; polars.Series([2, 1]).sort()"
    assert in_forks(tmp_path, before, ANALYZE) == {ANALYZE: NAMED_THE_CURE}


def test_no_call_hangs_after_the_parent_has_analysed(tmp_path):
    before = (
        "import rooflight; fresh, report = rooflight.analyze(trace), rooflight.analyze(trace);"
        "report.to_dict(); graph = rooflight.execution_graph(trace);"
        "job = rooflight.analyze_job([trace], workers=1); change = rooflight.diff(report, report)"
    )
    need_polars = [
        ANALYZE,
        "rooflight.analyze_job([trace])",
        "rooflight.diff(trace, trace)",
        "rooflight.execution_graph(trace)",
        "fresh.to_dict()",
        *("report.budget", "report.launches", "report.what_if(graph=True)"),
        *("report.write_html('r.html')", "report.export('r')", "job.export('j')"),
        *("str(graph)", "graph.to_dict()", "graph.to_dot()"),
    ]
    need_none = [
        *("report.to_dict()", "str(report)", "report.ops", "report.steps", "report.findings"),
        *("job.ranks", "job.collectives", "job.write_html('j.html')"),
        *("rooflight.diff(report, report)", "change.changes", "change.write_html('d.html')"),
    ]
    expected = dict.fromkeys(need_polars, NAMED_THE_CURE) | dict.fromkeys(need_none, WORKED)
    assert in_forks(tmp_path, before, *expected) == expected
