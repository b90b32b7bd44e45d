"""The recorder on examples/train_gpt.py, beside a plain profile of the same steps."""

import runpy
from pathlib import Path

import rooflight
from gpu_check.processes import isolated

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/train_gpt.py"
WARM_STEPS, STEPS = 4, 3


def profile_example(path):
    runpy.run_path(str(EXAMPLE))["main"](str(path))


def losses(path=None):
    """Of a few steps, which are recorded if there is a path."""
    example = runpy.run_path(str(EXAMPLE))
    model, optimizer = example["set_up"]()
    for _ in range(WARM_STEPS):
        example["train_step"](model, optimizer)
    if path is None:
        return [example["train_step"](model, optimizer) for _ in range(STEPS)]
    found = []
    with rooflight.record(path, model) as recording:
        for _ in range(STEPS):
            found.append(example["train_step"](model, optimizer))
            recording.step()
    return found


def check_recorder(folder):
    plain, recorded = folder / "example.json.gz", folder / "recording.json.gz"
    isolated(profile_example, plain)
    with_recorder, without = isolated(losses, recorded), isolated(losses)
    reports = [rooflight.analyze(path) for path in (plain, recorded)]
    steps = [report.to_dict()["totals"]["step_us"] for report in reports]
    launches = [len(report.launches) for report in reports]
    return {
        "passed": with_recorder == without,
        "losses": {"plain": without, "recorded": with_recorder},
        "step_us": dict(zip(("plain", "recorded"), steps, strict=True)),
        "launches": dict(zip(("plain", "recorded"), launches, strict=True)),
        "edges": rooflight.execution_graph(recorded).to_dict()["totals"],
    }
