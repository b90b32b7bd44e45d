"""`make gpu-check` on a CPU, so that its code does not rot between runs on a GPU."""

import json
import os
import subprocess
import sys

import pytest
from support.needs import ROOT, library, program


def test_runs_the_steps_that_a_cpu_can_and_names_the_others(tmp_path):
    library("torch")
    library("triton")
    done = subprocess.run(
        [program("make"), "gpu-check", f"PYTHON={sys.executable}", f"ARGS=--out {tmp_path}"],
        cwd=ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads((tmp_path / "gpu-check.json").read_text())
    assert result["gpu"] is None and result["failures"] == {}
    assert result["calibration"]["peak_tflops"]["matrix_fp32"] > 0
    assert result["recorder"]["losses"]["plain"] == result["recorder"]["losses"]["recorded"]
    assert [kernel["verify"]["passed"] for kernel in result["kernels"].values()] == [True]
    assert "graph" in result["skipped"] and "These need a GPU" in done.stdout
    scores = {score["rule"]: score["stacks"] for score in result["fixes"].values()}
    assert scores["data-loading"]["found"] and scores["recompute"]["found"]
    assert scores["recompute"]["remaining_us"] == 0
    assert 2 <= len(list(tmp_path.glob("*.json.gz"))) <= 4


@pytest.mark.parametrize(
    "name", ["attention_backward", "autocast", "padding", "layout", "readback"]
)
def test_both_sides_of_a_gpu_fix_run(name, monkeypatch):
    torch = library("torch")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from gpu_check.fixes import FIXES
    from gpu_check.models import SIZES

    precision, ops = torch.get_float32_matmul_precision(), []
    try:
        for fixed in (False, True):
            step = FIXES[name].make_step(SIZES["cpu"], fixed)
            with torch.profiler.profile(record_shapes=True) as profiler:
                step()
            ops.append([(event.name, event.input_shapes) for event in profiler.events()])
    finally:
        torch.set_float32_matmul_precision(precision)
    assert ops[0] != ops[1]
