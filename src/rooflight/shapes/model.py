"""A kernel library described as data: variants that build a spec, and rules that judge it."""

import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from rooflight.core.errors import RooflightError
from rooflight.core.text import quoted, shorten
from rooflight.shapes.expression import (
    Evaluate,
    Expression,
    ExpressionError,
    Scope,
    parse_expression,
)
from rooflight.shapes.library import Answer, Outcome, Spec, undescribed_target
from rooflight.shapes.profile import Profile, Rule, Variant
from rooflight.shapes.shape import REQUEST_KEYS, Scalar, Shape

_SHAPE_NAMES = (*REQUEST_KEYS, "mask", "causal", "bottom_right", "features", "layouts")
_EVALUATION_ERRORS = (ArithmeticError, TypeError, ValueError)


@dataclass(frozen=True, slots=True)
class Check:
    rule: Rule
    holds: Evaluate
    # What the requirement reads, and every number in the rule.
    names: tuple[str, ...]
    numbers: frozenset[int]


@dataclass(frozen=True, slots=True)
class _Recipe:
    """How one variant makes its spec."""

    variant: Variant
    offered: Evaluate | None
    preferred: Evaluate | None
    # Every field in order; `computed` overwrites those that depend on the request.
    constants: Spec
    computed: dict[str, Expression]


class ModelLibrary:
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        arch = profile.target or ""
        capability = re.fullmatch(r"sm(\d{1,4})[a-z]?", arch)
        self._machine = {
            "arch": arch,
            "sm": int(capability[1]) if capability else 0,
            "rocm": arch.startswith("gfx"),
        }
        self._defaults = profile.request.defaults | self._machine
        self._undescribed = undescribed_target(profile)
        self._request_names = {*_SHAPE_NAMES, *self._defaults}
        self._recipes = [self._recipe(one) for one in profile.variants or [Variant("default")]]
        self._any_preferred = any(one.preferred for one in self._recipes)
        self._ignored_options: set[str] = set()

        self._open_fields = dict.fromkeys(profile.policies) | profile.builder_defaults
        self._kernel_base = self._machine | self._open_fields
        kernel_names = {*self._kernel_base, *self._recipes[0].constants}
        if not profile.spec:
            kernel_names |= self._request_names
        self.policies = {
            knob: self._parse(policy.value, kernel_names, f"policies.{knob}.value")
            for knob, policy in profile.policies.items()
        }
        self._is_runtime = self._parse(profile.runtime_when, kernel_names, "runtime_when").evaluate
        declared = tuple(profile.runtime_param_fields)
        self._runtime_fields = tuple(name for name in declared if name in profile.spec)
        self.checks = [
            self._check(rule, self._request_names if rule.stage == "request" else kernel_names)
            for rule in profile.rules
        ]
        self._request_checks = self._stage("request")
        self._kernel_checks = self._stage("spec") + self._stage("predicate")
        self._caveat_checks = self._stage("caveat")

    def _stage(self, stage: str) -> list[Check]:
        return [check for check in self.checks if check.rule.stage == stage]

    def _parse(self, source: object, names: Collection[str], place: str) -> Expression:
        try:
            return parse_expression(source, names, self.profile.terms)
        except ExpressionError as error:
            raise self.profile.error(str(error), place) from error

    def _check(self, rule: Rule, names: Collection[str]) -> Check:
        place = f"rule {shorten(rule.id, 60)}"
        require = self._parse(rule.require, names, place)
        if rule.when is None:
            return Check(rule, require.evaluate, require.names, require.numbers)
        when = self._parse(rule.when, names, place)
        applies, holds = when.evaluate, require.evaluate
        return Check(
            rule,
            lambda scope: not applies(scope) or holds(scope),
            require.names or when.names,
            require.numbers | when.numbers,
        )

    def _recipe(self, variant: Variant) -> _Recipe:
        place = f"variant {shorten(variant.name, 60)}"
        if stray := [name for name in variant.set if name not in self.profile.spec]:
            raise self.profile.error(f"sets {quoted(stray[0])}, which is not in spec", place)
        sources = self.profile.spec | variant.set
        constants: Spec = dict.fromkeys(sources)
        computed = {}
        # A field may use the literal ones, such as its variant's tile, as terms.
        literals = {name: one for name, one in sources.items() if not isinstance(one, str)}
        for name, source in sources.items():
            try:
                expression = parse_expression(
                    source, self._request_names, self.profile.terms | literals
                )
            except ExpressionError as error:
                raise self.profile.error(str(error), f"spec.{name}") from error
            if expression.is_constant:
                constants[name] = expression.evaluate({})
            else:
                computed[name] = expression
        offered, preferred = (
            None if text is None else self._parse(text, self._request_names, place).evaluate
            for text in (variant.when, variant.prefer)
        )
        return _Recipe(variant, offered, preferred, constants, computed)

    def request_names(self, check: Check) -> set[str]:
        """The names of the request on which a rule depends, through the spec and the policies."""
        if check.rule.stage == "request" or not self.profile.spec:
            return set(check.names)
        fields = set(check.names)
        for knob in reversed(self.policies):
            fields.update(self.policies[knob].names if knob in fields else ())
        return {
            name
            for recipe in self._recipes
            for field in fields & recipe.computed.keys()
            for name in recipe.computed[field].names
        }

    def dispatch(self, shape: Shape) -> Answer:
        if self._undescribed:
            return self._undescribed
        scope = self._scope(shape)
        if failed := self._first_failure(self._request_checks, scope):
            return _rejection("refused", failed, scope)
        try:
            return self._choose(scope)
        except _EVALUATION_ERRORS as error:
            raise self.profile.error(
                f"cannot be computed for {shape.describe()}: {error}", "spec or variants"
            ) from error

    def _scope(self, shape: Shape) -> dict[str, Any]:
        scope = self._defaults | shape.request()
        scope["mask"] = shape.mask
        scope["causal"] = shape.mask != "none"
        scope["bottom_right"] = shape.moved_diagonal
        scope["features"] = shape.all_features
        scope["layouts"] = shape.layouts or ()
        for key, _ in shape.options:
            if key not in self._defaults and key not in self._ignored_options:
                self._ignored_options.add(key)
                message = f"{self.profile.name} knows no request key {quoted(key)}; it is ignored"
                warnings.warn(message, stacklevel=2)
        return scope

    def _choose(self, request: Scope) -> Answer:
        """The first variant that passes, preferred ones first; else the one that got furthest."""
        recipes = self._recipes
        if self._any_preferred:
            recipes = sorted(
                recipes, key=lambda one: not (one.preferred and one.preferred(request))
            )
        furthest: tuple[int, Check, Scope] | None = None
        for recipe in recipes:
            if recipe.offered and not recipe.offered(request):
                continue
            spec = recipe.constants.copy()
            for name, expression in recipe.computed.items():
                spec[name] = expression.evaluate(request)
            scope = self._kernel_scope(spec or request)
            failed = self._first_failure(self._kernel_checks, scope)
            if failed is None:
                return self._served(spec, scope, recipe.variant.name)
            position = self._position(failed)
            if furthest is None or position > furthest[0]:
                furthest = position, failed, scope
        if furthest is None:
            return Answer("refused", "no variant is offered for this request", "variants")
        _, failed, scope = furthest
        refused = failed.rule.stage == "spec" or self.profile.dispatcher_runs_predicate
        return _rejection("refused" if refused else "declined", failed, scope)

    def _position(self, failed: Check) -> int:
        return next(n for n, check in enumerate(self._kernel_checks) if check is failed)

    def _kernel_scope(self, spec: Scope) -> Scope:
        scope = {**self._kernel_base, **spec}
        for knob, policy in self.policies.items():
            if scope[knob] is None:
                try:
                    scope[knob] = policy.evaluate(scope)
                except _EVALUATION_ERRORS as error:
                    raise self._unanswerable(f"policies.{knob}", policy, scope, error) from error
        return scope

    def _first_failure(self, checks: list[Check], scope: Scope) -> Check | None:
        try:
            for check in checks:
                if not check.holds(scope):
                    return check
        except _EVALUATION_ERRORS as error:
            raise self._unanswerable(f"rule {check.rule.id}", check, scope, error) from error
        return None

    def _unanswerable(
        self, place: str, reader: Check | Expression, scope: Scope, error: Exception
    ) -> RooflightError:
        return self.profile.error(
            f"cannot be computed with {_values(reader.names, scope)}: {error}",
            place,
            "Correct the expression or those values, or put a rule that rejects them before it.",
        )

    def _served(self, spec: Spec, scope: Scope, variant: str | None) -> Answer:
        caveats: tuple[str, ...] = ()
        remaining = self._caveat_checks
        while failed := self._first_failure(remaining, scope):
            caveats += (failed.rule.id,)
            remaining = remaining[remaining.index(failed) + 1 :]
        try:
            runtime_fields = self._runtime_fields if self._is_runtime(scope) else ()
        except _EVALUATION_ERRORS as error:
            raise self.profile.error(f"cannot be computed: {error}", "runtime_when") from error
        return Answer("servable", "", None, "", spec, variant, runtime_fields, caveats)

    def rebuild(self, served: Answer, changes: dict[str, Scalar], *, full: bool = False) -> Answer:
        spec = served.spec | changes
        if full:
            own = {k: v for k, v in self._open_fields.items() if k not in served.spec}
            spec = served.spec | own | changes
        scope = self._kernel_scope(spec)
        if failed := self._first_failure(self._kernel_checks, scope):
            return _rejection(
                "refused" if failed.rule.stage == "spec" else "declined", failed, scope
            )
        return self._served(spec, scope, served.variant)

    def builder_defaults(self) -> Spec:
        return self._open_fields

    def policy(self, knob: str, served: Answer) -> Any:
        return self._kernel_scope(served.spec)[knob]


def _values(names: tuple[str, ...], scope: Scope) -> str:
    return ", ".join([f"{name} {scope[name]}" for name in names if name != "features"])


def _rejection(outcome: Outcome, failed: Check, scope: Scope) -> Answer:
    return Answer(outcome, failed.rule.message, failed.rule.id, _values(failed.names, scope))
