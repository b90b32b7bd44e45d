"""The mean step of each phase, by the model's config."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from rooflight.analysis.ops.roofline import Bound
from rooflight.analysis.serving.estimate import Estimate, PassEstimate
from rooflight.analysis.timeline.window import Window
from rooflight.core.trace import Floats, Mask, Trace


@dataclass
class Load:
    """Work, and the time in which it was done."""

    flops: float = 0.0
    bytes: float = 0.0
    # None where a part has no floor.
    floor_ns: float | None = 0.0
    ns: float = 0.0

    def add(self, flops: float, size: float, floor_ns: float | None) -> None:
        self.flops, self.bytes = self.flops + flops, self.bytes + size
        unknown = floor_ns is None or self.floor_ns is None
        self.floor_ns = None if unknown else (self.floor_ns or 0) + (floor_ns or 0)


@dataclass
class Phase:
    """Means over the steps that have an estimate."""

    steps: int
    # Its time is the whole step's, with the GPU's idle time.
    whole: Load = field(default_factory=Load)
    tokens: float = 0.0
    weight_bytes: float = 0.0
    kv_bytes: float = 0.0
    floor_by_bound: dict[Bound, float] = field(default_factory=lambda: defaultdict(float))
    families: dict[str, Load] = field(default_factory=lambda: defaultdict(Load))
    # Why attention is left out of all of these.
    omission: str | None = None


def _add_pass(phase: Phase, run: PassEstimate) -> None:
    phase.tokens += run.found.batch.tokens / phase.steps
    phase.omission = phase.omission or run.omission
    for part, count in run.parts:
        amount, times = part.amount, count / phase.steps
        floor_ns = part.floor.ns * times if part.floor else None
        phase.whole.add((amount.cost.flops or 0) * times, amount.cost.bytes * times, floor_ns)
        phase.weight_bytes += amount.weight_bytes * times
        phase.kv_bytes += amount.kv_bytes * times
        if part.floor:
            phase.floor_by_bound[part.floor.bound] += part.floor.ns * times
    for slot in run.known_slots():
        if not run.priced[slot.pieces[0][0]].amount.cost.matrix:
            continue
        family = phase.families[run.family(slot)]
        family.ns += float(run.found.ns[slot.places].sum()) / phase.steps
        for piece, count in slot.pieces:
            part, times = run.priced[piece], count / phase.steps
            floor_ns = part.floor.ns * times if part.floor else None
            cost = part.amount.cost
            family.add((cost.flops or 0) * times, cost.bytes * times, floor_ns)


def estimate_phases(
    trace: Trace, window: Window, lengths_ns: Floats, typical: Mask, estimate: Estimate
) -> dict[str, Phase | str]:
    """For each phase, its typical steps, or why it has none. The arrays are over the steps."""
    of_step: dict[int, list[PassEstimate]] = defaultdict(list)
    for run in estimate.passes:
        of_step[run.found.step].append(run)
    names = trace.steps["phase"].gather(window.steps).to_list()
    phases: dict[str, Phase | str] = {}
    for name in dict.fromkeys(filter(None, names)):
        own = {at: int(window.steps[at]) for at, other in enumerate(names) if other == name}
        known = [
            at
            for at, step in own.items()
            if step in of_step and step not in estimate.withheld_steps and not window.partial[at]
        ]
        if not (chosen := [at for at in known if typical[at]] or known):
            reasons = Counter(filter(None, map(estimate.withheld_steps.get, own.values())))
            fallback = estimate.withheld or "none of its steps was recorded whole"
            phases[name] = reasons.most_common(1)[0][0] if reasons else fallback
            continue
        phases[name] = phase = Phase(len(chosen))
        phase.whole.ns = float(lengths_ns[chosen].mean())
        for at in chosen:
            for run in of_step[own[at]]:
                _add_pass(phase, run)
    return phases
