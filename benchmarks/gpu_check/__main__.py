"""Check Rooflight on this machine's first GPU. Without one, run the steps that a CPU can.

    make gpu-check

Exits with 1 if a step failed. A prediction that misses is a figure, and no failure.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch

import rooflight
from gpu_check import kernels, scores
from gpu_check.fixes import FIXES
from gpu_check.models import SIZES
from gpu_check.processes import run_rooflight
from gpu_check.recorder import check_recorder

PARTS = ("calibration", "recorder", "kernels", *FIXES)
# The kernels are planned for this GPU where there is none.
STAND_IN = "MI300X"


class Check:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.on_gpu = torch.cuda.is_available()
        self.device_file = scratch / "device.json"
        self.result = {
            "schema": 1,
            "rooflight": rooflight.__version__,
            "torch": torch.__version__,
            "gpu": torch.cuda.get_device_name() if self.on_gpu else None,
            "sizes": options.sizes if self.on_gpu else "cpu",
            "calibration": None,
            "recorder": None,
            "fixes": {},
            "kernels": {},
            "skipped": [],
            "failures": {},
        }

    def attempt(self, name, work, *arguments):
        """One step's failure does not stop the others."""
        began = time.perf_counter()
        try:
            return work(*arguments)
        except Exception:  # noqa: BLE001
            self.result["failures"][name] = traceback.format_exc()
            return None
        finally:
            print(f"{name}: {time.perf_counter() - began:.0f} s", file=sys.stderr, flush=True)

    def calibrate(self):
        options = ["--seconds", "10"] if self.on_gpu else ["--seconds", "2", "--threads", "1"]
        return run_rooflight("calibrate", *options, "-o", self.device_file)

    def fix(self, name):
        unprofiled = scores.record_fix(name, self.result["sizes"], self.scratch)
        # Most users do not calibrate a GPU that Rooflight knows, so its gains are scored without.
        before = scores.trace_path(self.scratch, name, "before")
        known = self.on_gpu and rooflight.analyze(before).to_dict()["device"]["name"]
        return scores.score_fix(name, self.scratch, unprofiled, None if known else self.device_file)

    def run(self):
        result, parts = self.result, self.options.only or PARTS
        result["calibration"] = self.attempt("calibration", self.calibrate)
        if "recorder" in parts:
            result["recorder"] = self.attempt("recorder", check_recorder, self.scratch)
        for name in (name for name in FIXES if name in parts):
            if FIXES[name].needs_gpu and not self.on_gpu:
                result["skipped"].append(name)
            elif score := self.attempt(name, self.fix, name):
                result["fixes"][name] = score
        if "kernels" in parts:
            device = str(self.device_file) if self.on_gpu else STAND_IN
            for case in kernels.ON_GPU if self.on_gpu else kernels.ON_CPU:
                arguments = case, device, self.scratch, self.on_gpu
                if found := self.attempt(case, kernels.check_kernel, *arguments):
                    result["kernels"][case] = found
        checked = {"recorder": result["recorder"] or {"passed": True}, **result["kernels"]}
        result["failures"] |= {
            name: "Its results are wrong." for name, found in checked.items() if not found["passed"]
        }

    def traces_to_keep(self):
        if self.options.all_traces:
            return sorted(self.scratch.glob("*.json.gz"))
        errors = {
            name: abs(score["stacks"].get("error", 1))
            for name, score in self.result["fixes"].items()
        }
        worst = sorted(errors, key=errors.get)[-1:]
        pairs = [
            scores.trace_path(self.scratch, name, side) for name in worst for side in scores.SIDES
        ]
        return [
            *self.scratch.glob("example.json.gz"),
            *self.scratch.glob("recording.json.gz"),
            *pairs,
        ]


def show(result):
    print(f"{result['gpu'] or 'No GPU'}, torch {result['torch']}, {result['seconds']} s")
    print("", *scores.table(result["fixes"].values()), sep="\n")
    print("", *kernels.table(result["kernels"]), sep="\n")
    if recorder := result["recorder"]:
        plain, recorded = (recorder["step_us"][side] / 1000 for side in ("plain", "recorded"))
        print(f"\nThe recorder gives a step of {recorded:.1f} ms, a plain profile {plain:.1f} ms.")
    if result["skipped"]:
        print(f"\nThese need a GPU: {', '.join(result['skipped'])}.")
    for name, cause in result["failures"].items():
        print(f"\n{name} failed: {cause.strip().splitlines()[-1]}")


def main():
    parser = argparse.ArgumentParser(prog="gpu_check", description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), help="the folder to write")
    parser.add_argument(
        "--sizes", choices=[name for name in SIZES if name != "cpu"], default="first"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, help="calibrate, and run only these")
    parser.add_argument("--all-traces", action="store_true", help="keep every trace")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(options, Path(scratch))
        check.run()
        for trace in check.traces_to_keep():
            shutil.copy(trace, options.out)
    check.result["seconds"] = round(time.perf_counter() - began)
    (options.out / "gpu-check.json").write_text(json.dumps(check.result, indent=1))
    show(check.result)
    print(f"\nThe figures and traces are in {options.out}.")
    sys.exit(1 if check.result["failures"] else 0)


if __name__ == "__main__":
    main()
