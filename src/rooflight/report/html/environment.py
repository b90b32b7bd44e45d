"""The Jinja environment that every page is drawn with."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from rooflight.core import text
from rooflight.core.frames import without_folders
from rooflight.core.version import __version__
from rooflight.report.graph.layout import graph_panels
from rooflight.report.html.assumed import assumed_constants, rests_on
from rooflight.report.labels import (
    bound_label,
    cause_labels,
    finding_limit,
    peaks_label,
    reproduce_command,
    short_name,
    what_if_limit,
)

_HERE = Path(__file__).parent
_BACKTICKS = re.compile(r"`([^`]+)`")
_MICROSECONDS = re.compile(r"(?<=\d) us\b")
_MINUS = re.compile(r"(?<= )-(?=\d)")
_TIME = re.compile(r"\d[\d.,]* (µs|ms|s)\b")


def render(template_name: str, **context: Any) -> str:
    page = _environment().get_template(template_name).render(context)
    # A file name that is not UTF-8 arrives with lone surrogates, which could not be written.
    return page.encode(errors="backslashreplace").decode()


def _static(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))


def _or_dash(form: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: "\N{EN DASH}" if value is None else form(value)


def typeset(words: str) -> str:
    """Text as a page shows it. Sentences are written for terminals, which have "us" for µs."""
    return _MICROSECONDS.sub(" \N{MICRO SIGN}s", text.printable(words))


def _time(ns: float) -> str:
    return typeset(text.format_ns(ns))


def _figure(value: float) -> str:
    """As `figure` in static/report/text.js."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def _headline(words: str) -> Markup:
    """No line ends between a time and its unit."""
    signed = _MINUS.sub("\N{MINUS SIGN}", str(escape(typeset(words))))
    return Markup(_TIME.sub(r'<span class="unbroken">\g<0></span>', signed))


def _prose(words: str) -> Markup:
    return Markup(_BACKTICKS.sub(r"<code>\1</code>", str(escape(typeset(words)))))


def _printable(value: object) -> object:
    return typeset(value) if type(value) is str else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        ns=_or_dash(_time),
        us=_or_dash(lambda us: _time(us * 1000)),
        bytes=_or_dash(text.format_bytes),
        flops=_or_dash(text.format_flops),
        share=_or_dash(text.format_share),
        number=_or_dash(lambda value: f"{value:,.0f}" if value == int(value) else f"{value:,.1f}"),
        figure=_or_dash(_figure),
        headline=_headline,
        counted=text.counted,
        short_name=short_name,
        without_folders=without_folders,
        file_name=lambda path: re.split(r"[/\\]", path.rstrip("/\\"))[-1],
        bound=bound_label,
        sentence=lambda words: words[:1].upper() + words[1:],
        prose=_prose,
    )
    environment.globals.update(
        static=_static,
        version=__version__,
        cause_labels=cause_labels,
        finding_limit=finding_limit,
        reproduce_command=reproduce_command,
        what_if_limit=what_if_limit,
        peaks_label=peaks_label,
        graph_panels=graph_panels,
        rests_on=rests_on,
        assumed_constants=assumed_constants,
    )
    return environment
