"""Each forward pass's work by the model's config, checked against the time that it took."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from rooflight.analysis.ops.roofline import Floor, floor_of
from rooflight.analysis.ops.rows import ABOVE_ROOF
from rooflight.analysis.ops.work import Work
from rooflight.analysis.serving import fit
from rooflight.analysis.serving.amounts import Amount, amount_of, held_weight_bytes
from rooflight.analysis.serving.passes import Pass, find_passes, kernels_by_job
from rooflight.analysis.serving.pieces import Attending, Piece, Variant, forward_pass
from rooflight.analysis.serving.placing import Placing, Slot, place
from rooflight.analysis.serving.setup import MisfitError, Setup, WithheldError, find_setup
from rooflight.core.assumptions import LATENCY_BOUND_PRODUCT_NS, SLOWEST_PRODUCTS
from rooflight.core.cost import UnknownCostError
from rooflight.core.device import Device
from rooflight.core.notices import Notice
from rooflight.core.serving import Batch, Requests
from rooflight.core.text import format_ns
from rooflight.core.trace import Trace

_NO_CONFIG = "give --model-config"
_NO_BATCH = (
    "no annotation gives a step's batch: give --decode-batch and --context-length, "
    "or record as docs/serving.md shows"
)
_NO_STEPS = (
    "the trace marks no steps, and replays no graph of the whole model: "
    "record as docs/serving.md shows"
)
_STATED_BATCH = ". Each step was taken to be one forward pass of --decode-batch tokens"
_FAST_ATTENTION = (
    "attention ran faster than its cache could be read: check --kv-dtype and --context-length, "
    "or else the requests share a prefix"
)
# The bytes or FLOPs of one kernel: a second of the fastest GPUs.
_MOST_WORK = 2**53
_CHECKS = {
    "gemm": "Check the config, --weight-dtype and --tensor-parallel",
    "moe": "Check the config, --weight-dtype and --expert-parallel; or else the tokens went to "
    "few of the experts",
}


@dataclass(frozen=True, slots=True)
class Priced:
    amount: Amount
    # None without a device, or without its rate for the type.
    floor: Floor | None


@dataclass(frozen=True)
class PassEstimate:
    found: Pass
    placing: Placing
    # Without the pieces that cannot be known, and why they cannot.
    priced: dict[Piece, Priced]
    omission: str | None

    @property
    def parts(self) -> list[tuple[Priced, int]]:
        """The pass's matrix work, with how often each part runs."""
        pieces = self.placing.pieces.items()
        return [(self.priced[piece], count) for piece, count in pieces if piece in self.priced]

    def known_slots(self) -> list[Slot]:
        slots = self.placing.slots
        return [slot for slot in slots if all(piece in self.priced for piece, _ in slot.pieces)]

    def floor_ns(self, slot: Slot) -> float:
        floors = ((self.priced[piece].floor, count) for piece, count in slot.pieces)
        return sum(floor.ns * count for floor, count in floors if floor)

    def family(self, slot: Slot) -> str:
        """Where experts run in the same kernels as other products, it is `gemm`."""
        return min(self.priced[piece].amount.family for piece, _ in slot.pieces)


@dataclass(frozen=True)
class Estimate:
    passes: list[PassEstimate] = field(default_factory=list)
    setup: Setup | None = None
    held_weight_bytes: int | None = None
    # Why there is no estimate, for the whole trace or by step.
    withheld: str | None = None
    withheld_steps: dict[int, str] = field(default_factory=dict)
    # The trace contradicts the config; in the second case, whatever the flags.
    is_misfit: bool = False
    is_other_model: bool = False

    @property
    def notices(self) -> list[Notice]:
        return [Notice("config-misfit", self.withheld)] if self.is_misfit and self.withheld else []


def _unusable(batch: Batch) -> str | None:
    if (batch.phase or "").startswith("draft"):
        return "it runs a draft model, which the config does not describe"
    phases = batch.prefill, batch.decode
    if not batch.tokens or any(requests.count and not requests.queries for requests in phases):
        return "its annotation gives no number of tokens; record with detailed annotations"
    return None


class _Estimator:
    def __init__(self, setup: Setup, device: Device | None) -> None:
        self._setup, self._device = setup, device
        self._placings: dict[tuple[bytes, int, bool, bool], Placing] = {}
        self._priced = cache(self._price)

    def _price(self, piece: Piece, batch: Batch) -> Priced:
        amount = amount_of(piece, self._setup, batch)
        try:
            return Priced(amount, floor_of(amount.cost, self._device) if self._device else None)
        except UnknownCostError:
            return Priced(amount, None)

    def of_pass(self, found: Pass, *, may_order: bool) -> PassEstimate:
        batch = found.batch
        key = found.rows.tobytes(), found.inside, bool(batch.prefill.count), may_order
        if key not in self._placings:
            self._placings[key] = place(found, self._setup, may_order=may_order)
        placing, priced, omission = self._placings[key], {}, None
        # The lengths change with every step, but only attention depends on them.
        sizes = replace(
            batch,
            prefill=Requests(batch.prefill.count, batch.prefill.queries),
            decode=Requests(batch.decode.count, batch.decode.queries),
        )
        in_slots = (piece for slot in placing.slots for piece, _ in slot.pieces)
        for piece in {*placing.pieces, *in_slots}:
            try:
                priced[piece] = self._priced(
                    piece, batch if isinstance(piece, Attending) else sizes
                )
            except UnknownCostError as reason:
                omission = str(reason)
        return PassEstimate(found, placing, priced, omission)


def _times(passes: list[PassEstimate], *, by_piece: bool) -> dict[tuple[str, object], list[float]]:
    """The floor, the time taken and the calls in a mean pass, by family and perhaps by piece."""
    times: dict[tuple[str, object], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for estimate in passes:
        for slot in estimate.known_slots():
            sums = times[estimate.family(slot), slot.pieces if by_piece else None]
            sums[0] += estimate.floor_ns(slot) / len(passes)
            sums[1] += float(estimate.found.ns[slot.places].sum()) / len(passes)
            sums[2] += len(slot.runs) / len(passes)
    return times


def _too_fast(passes: list[PassEstimate], *, by_piece: bool) -> dict[str, tuple[float, float]]:
    """The families in which kernels beat their floor, with both times for a mean pass."""
    return {
        family: (floor, taken)
        for (family, _), (floor, taken, _) in _times(passes, by_piece=by_piece).items()
        if floor > ABOVE_ROOF * taken
    }


def _check_not_larger(passes: list[PassEstimate]) -> None:
    """One slow product is a finding. If all are, the model that ran is larger than the config's."""
    times = _times(passes, by_piece=True)
    products = np.array([sums for (family, _), sums in times.items() if family == "gemm"])
    if not len(products) or not products[:, 0].all():
        return
    floor, taken, calls = products.sum(axis=0)
    is_slow = products[:, 0] < SLOWEST_PRODUCTS * products[:, 1]
    if is_slow.all() and taken > calls * LATENCY_BOUND_PRODUCT_NS:
        raise MisfitError(
            f"its matrix products need {format_ns(floor)} a step on this GPU, but took "
            f"{format_ns(taken)}, and none is near its floor. A larger model probably ran. "
            f"{_CHECKS['gemm']}"
        )


def _without_attention(estimate: PassEstimate) -> PassEstimate:
    kept: dict[Piece, Priced] = {
        piece: known for piece, known in estimate.priced.items() if not isinstance(piece, Attending)
    }
    return replace(estimate, priced=kept, omission=_FAST_ATTENTION)


def _check_whole(passes: list[PassEstimate]) -> None:
    amounts = (part.amount.cost for run in passes for part, _ in run.parts)
    if any(max(cost.bytes, cost.flops or 0) > _MOST_WORK for cost in amounts):
        raise MisfitError("its sizes are more than any GPU could hold")
    floor = np.mean(
        [sum(part.floor.ns * count for part, count in run.parts if part.floor) for run in passes]
    )
    taken = np.mean([estimate.found.ns.sum() for estimate in passes])
    if floor > ABOVE_ROOF * taken:
        raise MisfitError(
            f"a step would need at least {format_ns(float(floor))} on this GPU, but took "
            f"{format_ns(float(taken))}. {_CHECKS['gemm']}"
        )


def _estimate_phase(estimator: _Estimator, found: list[Pass]) -> list[PassEstimate]:
    passes = [estimator.of_pass(run, may_order=True) for run in found]
    if "gemm" in _too_fast(passes, by_piece=True):
        passes = [estimator.of_pass(run, may_order=False) for run in found]
    if "attention" in _too_fast(passes, by_piece=True):
        passes = list(map(_without_attention, passes))
    _check_whole(passes)
    for family, (floor, taken) in _too_fast(passes, by_piece=False).items():
        if family in _CHECKS:
            what = "experts" if family == "moe" else "matrix products"
            raise MisfitError(
                f"its {what} would need at least {format_ns(floor)} a step on this GPU, but took "
                f"{format_ns(taken)}. {_CHECKS[family]}"
            )
    return passes


def _estimate(trace: Trace, work: Work, device: Device | None) -> Estimate:
    config = trace.model_config
    if config is None or config.architecture is None:
        raise WithheldError((config and config.unsupported) or _NO_CONFIG)
    model, every = config.architecture, find_passes(trace, work)
    if not every:
        raise WithheldError(_NO_STEPS if trace.deployment.decode_batch else _NO_BATCH)
    left = {found.step: reason for found in every if (reason := _unusable(found.batch))}
    if not (usable := [found for found in every if not _unusable(found.batch)]):
        raise WithheldError(Counter(left.values()).most_common(1)[0][0])
    fitting = fit.fitting_passes(usable, model, trace.world_size)
    for found in set(usable) - set(fitting):
        left[found.step] = (
            f"its kernels show {found.layers_seen} layers with attention, "
            f"and the config has {fit.attention_layers(model)}"
        )
    kernels = kernels_by_job(fitting, work)
    setup = find_setup(model, trace.deployment, trace.world_size, fitting, kernels)
    has_shapes = fit.check_shapes(fitting, setup, work)
    estimator, phases = _Estimator(setup, device), defaultdict(list)
    for found in fitting:
        phases[found.batch.phase].append(found)
    passes = [run for found in phases.values() for run in _estimate_phase(estimator, found)]
    if not has_shapes:
        _check_not_larger(passes)
    held = held_weight_bytes(forward_pass(model, setup.split.tensor, Variant()), setup)
    return Estimate(passes, setup, held, withheld_steps=left)


def estimate_steps(trace: Trace, work: Work, device: Device | None) -> Estimate:
    try:
        return _estimate(trace, work, None if trace.on_cpu else device)
    except MisfitError as error:
        stated = _STATED_BATCH if trace.deployment.decode_batch else ""
        return Estimate(
            withheld=f"the model config does not fit the trace: {error}{stated}",
            is_misfit=True,
            is_other_model=isinstance(error, fit.OtherModelError),
        )
    except WithheldError as error:
        return Estimate(withheld=str(error))
