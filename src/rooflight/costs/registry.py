"""Which function costs which op. Every module in `models` registers its own on import."""

import importlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.costs import wrappers
from rooflight.costs.operands import assuming

CostFunction = Callable[[OpCall], Cost]
# Of one call: a petabyte, and minutes of the fastest GPU.
_MAX_BYTES, _MAX_FLOPS = 2**50, 2**60


@dataclass(frozen=True, slots=True)
class Model:
    family: str
    function: CostFunction
    # The cost covers the ops that this one calls, so their launches are counted here, once.
    covers_inner: bool = False
    # The cost depends on `OpCall.setting`, so equal arguments may cost differently.
    uses_setting: bool = False
    # The op is autograd's, whose own arguments are only gradients: it needs `OpCall.forward`.
    uses_forward: bool = False
    # The op makes such a node, but the trace gives it no sequence number to find it by.
    lacks_sequence: bool = False
    # The op is a whole layer, and the cost is only that of its matrix kernels.
    products_only: bool = False
    # Makes a call of another name, such as a wrapper's, into one that `function` knows.
    adapt: Callable[[OpCall], OpCall] | None = None

    def cost(self, call: OpCall) -> Cost:
        call = self.adapt(call) if self.adapt else call
        if "untyped" in call.attrs:
            raise UnknownCostError("ranges record no tensor types (profile with torch.profiler)")
        if call.args is None and not call.attrs:
            raise UnknownCostError("no shapes recorded (profile with record_shapes=True)")
        try:
            cost = self.function(call)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # Schemas change between versions; one odd call must not cost the whole report.
            raise UnknownCostError(f"its arguments do not fit the model ({error!r})") from error
        if "types_guessed" in call.attrs:
            cost = assuming(replace(cost, is_loose=True), "assumes bf16: the wrapper has no types")
        if not (0 <= cost.bytes <= _MAX_BYTES and 0 <= (cost.flops or 0) <= _MAX_FLOPS):
            raise UnknownCostError("its arguments give a size that no device could hold")
        return cost


_by_name: dict[str, Model] = {}
_by_pattern: list[tuple[re.Pattern[str], Model]] = []
user_models: dict[str, Model] = {}


def cost_model(
    *names: str | re.Pattern[str],
    family: str,
    covers_inner: bool = False,
    uses_setting: bool = False,
    uses_forward: bool = False,
    lacks_sequence: bool = False,
    products_only: bool = False,
) -> Callable[[CostFunction], CostFunction]:
    """Register a built-in model for ops of these names, or whose names match these patterns."""

    def register(function: CostFunction) -> CostFunction:
        model = Model(
            family,
            function,
            covers_inner,
            uses_setting,
            uses_forward,
            lacks_sequence,
            products_only,
        )
        known_name.cache_clear()
        _built_in.cache_clear()
        for name in names:
            if isinstance(name, re.Pattern):
                _by_pattern.append((name, model))
            elif _by_name.setdefault(name, model) is not model:
                raise ValueError(f"two cost models for {name}")
        return function

    return register


def register_user_model(name: str, model: Model) -> None:
    user_models[name] = model


@cache
def _load_models() -> None:
    models = importlib.import_module("rooflight.costs.models")
    for found in pkgutil.iter_modules(models.__path__):
        importlib.import_module(f"{models.__name__}.{found.name}")


def find_model(name: str) -> Model | None:
    return user_models.get(name) or _built_in(name)


def _registered(name: str) -> Model | None:
    by_pattern = (model for pattern, model in _by_pattern if pattern.match(name))
    return _by_name.get(name) or next(by_pattern, None)


@lru_cache(maxsize=16384)
def known_name(name: str) -> str | None:
    """The name under which an op is costed: its own, or that of the op that it stands for."""
    _load_models()
    return next(filter(_registered, [name, *wrappers.other_names(name)]), None)


@lru_cache(maxsize=16384)
def _built_in(name: str) -> Model | None:
    known = known_name(name)
    model = _registered(known) if known else None
    if model is None or known == name:
        return model
    # A wrapper's range stands for all that it ran. A wrapper's op may hold the real op.
    covers_inner = wrappers.is_range(name) or (model.covers_inner and not wrappers.is_op(name))
    return replace(model, covers_inner=covers_inner, adapt=partial(_as_known, model.family))


def _as_known(family: str, call: OpCall) -> OpCall:
    # PyTorch's own ops in a wrapper only prepare its arguments.
    inner = (find_model(op.name) for op in call.inner if not op.name.startswith("aten::"))
    if wrappers.is_op(call.name) and any(model and model.family == family for model in inner):
        raise UnknownCostError("these are helper kernels; the op that it wraps has its own row")
    return replace(wrappers.with_arguments(call), name=known_name(call.name) or call.name)
