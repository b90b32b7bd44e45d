"""The GitHub Action, whose last step runs here as the runner would run it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.needs import ROOT, program
from support.traces import TraceBuilder

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def trace(folder, name, dur):
    built = TraceBuilder()
    for _ in range(3):
        with built.step():
            built.kernel("aten::mm", [512, 512], [512, 512], dur=dur)
            built.sync()
    return built.save(folder, name).name


def run_action(folder, **given):
    step = ACTION["runs"]["steps"][-1]
    inputs = {name: spec.get("default") for name, spec in ACTION["inputs"].items()} | given
    values = {f"${{{{ inputs.{name} }}}}": value for name, value in inputs.items()}
    summary = folder / "summary.md"
    summary.write_text("An earlier step's text.\n")
    (folder / "rooflight").mkdir()
    (folder / "rooflight/bin").symlink_to(Path(sys.executable).parent)
    done = subprocess.run(
        [program("bash"), "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
        cwd=folder,
        env=os.environ
        | {name: values[source] for name, source in step["env"].items()}
        | {"GITHUB_STEP_SUMMARY": str(summary), "RUNNER_TEMP": str(folder)},
        capture_output=True,
        text=True,
    )
    return done, summary.read_text()


@pytest.mark.parametrize(
    ("dur", "given", "status", "said"),
    [
        (1020, {}, 0, "within the limit of 5%"),
        (1200, {}, 1, "above the limit of 5%"),
        (1200, {"fail-above": "", "steps": "2-3"}, 0, "2 steps"),
    ],
)
def test_posts_the_diff_and_fails_above_the_threshold(tmp_path, dur, given, status, said):
    before, after = trace(tmp_path, "-base line.json", 1000), trace(tmp_path, "$(id).json", dur)
    done, summary = run_action(tmp_path, before=before, after=after, **given)
    assert done.returncode == status, done.stderr
    assert summary.startswith("An earlier step's text.\n") and said in summary
    assert "`$(id).json`" in summary and f"+{dur - 1000} us" in summary


def test_a_missing_trace_fails_the_job(tmp_path):
    done, _ = run_action(tmp_path, before=trace(tmp_path, "a.json", 1000), after="absent.json")
    assert done.returncode == 2 and "absent.json" in done.stderr


def test_the_workflows_pass_actionlint():
    workflows = sorted((ROOT / ".github/workflows").glob("*.yml"))
    assert any("uses: ./" in workflow.read_text() for workflow in workflows)
    done = subprocess.run([program("actionlint"), *workflows], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()
