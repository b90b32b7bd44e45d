"""The scorecard: predicted against measured gains, on traces from before and after a real fix.

The measured step is the median time between the ends of successive steps' GPU work. It is taken
from the raw events here, without Rooflight. Exits with 1 if a prediction misses its limit.

    python benchmarks/real_fixes.py [FOLDER]
"""

import sys
from pathlib import Path

from raw_steps import measured_step_us

import rooflight

DATA = Path(__file__).resolve().parents[2] / "shared/data/real-fixes"
# The pair, the fix that was made, the rule that stands for it, and the error allowed.
PAIRS = (
    ("rtx5080-graph", "Training step captured as a graph", "launch-bound", 0.10),
    ("v100-loader", "DataLoader workers from 0 to 4", "data-loading", 0.15),
    ("rtx3060-graph", "Graphs for a compiled, GPU-bound step", "launch-bound", None),
)
# No range may reach further from its expected value, and a smaller change of the step is none.
WIDEST, NO_CHANGE = 0.25, 0.005


def score(folder, pair, rule, allowed):
    """The cells of one row, and whether it passes."""
    before, after = (folder / f"{pair}.{side}.json.gz" for side in ("before", "after"))
    step = measured_step_us(before)
    measured = step - measured_step_us(after)
    findings = rooflight.analyze(before).to_dict()["findings"]
    finding = next((entry for entry in findings if entry["rule"] == rule), None)
    cells = [f"{step / 1000:.2f}", f"{measured / 1000:.2f}"]
    if finding is None:
        return [*cells, "none", "", ""], abs(measured) < NO_CHANGE * step
    saving, (low, high) = finding["saving_us"], finding["saving_range_us"]
    error = saving / measured - 1
    passes = allowed is not None and abs(error) <= allowed and low <= measured <= high
    passes = passes and max(saving - low, high - saving) <= WIDEST * saving
    return [
        *cells,
        f"{saving / 1000:.2f}",
        f"{low / 1000:.2f} to {high / 1000:.2f}",
        f"{error:+.0%}",
    ], passes


def main():
    folder = Path(sys.argv[1]) if sys.argv[1:] else DATA
    print("| Pair | Fix | Step, ms | Measured gain | Predicted | Range | Error |")
    print("|---" * 7 + "|")
    missed = []
    for pair, fix, rule, allowed in PAIRS:
        cells, passes = score(folder, pair, rule, allowed)
        print(f"| {' | '.join([pair, fix, *cells])} |")
        if not passes:
            missed.append(pair)
    sys.exit(f"missed its limit: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
