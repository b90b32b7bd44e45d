"""The names, members and parameters of the Python API."""

import dataclasses
import inspect
import re

from interface.pins import assert_pinned
from support.needs import ROOT

import rooflight

# Members that the built-in cost models use, and that the manual does not offer.
INTERNAL = re.compile(
    r"OpCall\.(?!name|args|tensors|kernels)|Cost\.(link|reads|writes|shape|routed)"
    r"|Tensor\.stored"
)


def parameters(name, function):
    """Positional parameters by place, keywords by name, and defaults."""
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        position = "keyword" if one.kind == one.KEYWORD_ONLY else place
        default = "" if one.default is one.empty else f"={one.default!r}"
        if one.name != "self":
            yield f"{name}({one.name}{default}) {position}"


def python_names():
    for name in rooflight.__all__:
        yield name
        value = getattr(rooflight, name)
        if inspect.isfunction(value):
            yield from parameters(name, value)
        elif inspect.isclass(value):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            members = {field.name: None for field in fields} | {
                member: found
                for base in value.__mro__
                if base.__module__.startswith("rooflight")
                for member, found in vars(base).items()
            }
            for member, found in members.items():
                if not member.startswith("_") and not INTERNAL.match(f"{name}.{member}"):
                    yield f"{name}.{member}"
                    if inspect.isfunction(found):
                        yield from parameters(f"{name}.{member}", found)


def test_names_and_parameters_are_pinned():
    assert_pinned("python", python_names())


def test_the_manual_names_every_export():
    documented = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    assert set(rooflight.__all__) <= documented
