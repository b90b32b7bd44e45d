"""JSON documents: the version stamp, loading what people saved, and writing."""

import contextlib
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypedDict

import msgspec

from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath, decode_text
from rooflight.core.text import quoted

Json = dict[str, Any]
# Called with a key and its two values.
MayRepeat = Callable[[str, Any, Any], bool]

# The version of what the commands write with --json. Keys may be added without raising it.
SCHEMA = 1

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")


class Stamped(TypedDict):
    """The base of every command's document."""

    schema: int


def stamp() -> Stamped:
    """The keys that open a document: `{**stamp(), ...}`."""
    return {"schema": SCHEMA}


def us(ns: float) -> float:
    return round(float(ns) / 1000, 3)


def refuse_newer(
    found: float, supported: int, subject: str, *, path: StrPath | None = None
) -> None:
    """`subject` leads up to the number, as in "this recording has version"."""
    if found > supported:
        raise RooflightError(
            f"{subject} {found}, and this Rooflight reads up to {supported}",
            path=path,
            hint="Upgrade Rooflight.",
        )


def check_stamp(document: object, noun: str, hint: str) -> Json:
    """A command's stored document, if this version can read it."""
    schema = document.get("schema") if isinstance(document, dict) else None
    if not isinstance(document, dict) or not isinstance(schema, int | float) or not schema >= 1:
        raise RooflightError(f"not a Rooflight {noun}: it has no `schema` number", hint=hint)
    refuse_newer(schema, SCHEMA, f"this {noun} has schema")
    return document


class NotJsonError(RooflightError):
    """The text breaks JSON's syntax, as opposed to a limit."""

    fault = ""


def parse_json(
    data: bytes | str, *, may_repeat: MayRepeat | None = None, floats_only: bool = False
) -> Any:
    """Errors name the place; the caller adds the file and the next step with `located`.

    Of a repeated key the last value counts, unless `may_repeat` says that it is a slip.
    """
    if may_repeat is None and not floats_only:
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.decode(data)
    # The standard parser is slower, but has hooks, takes NaN, and says on which line a fault is.
    text = decode_text(data) if isinstance(data, bytes) else data
    if not text.strip():
        raise RooflightError("the file is empty")
    try:
        document = json.loads(
            text,
            object_pairs_hook=partial(_mapping, may_repeat) if may_repeat else None,
            parse_int=float if floats_only else None,
        )
        if _SURROGATE.search(text):  # half of a pair could not be written out again
            return json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
        return document
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        refusal = NotJsonError(f"not valid JSON: {error.msg}", place=f"{line}column {error.colno}")
        refusal.fault = error.msg
        raise refusal from error
    except RecursionError as error:
        raise RooflightError("nested too deeply, past the parser's limit") from error
    except ValueError as error:
        raise RooflightError("holds a number with thousands of digits") from error


def _mapping(may_repeat: MayRepeat, pairs: list[tuple[str, Any]]) -> Json:
    mapping: Json = {}
    for key, value in pairs:
        if key in mapping and not may_repeat(key, mapping[key], value):
            raise repeated_key(key)
        mapping[key] = value
    return mapping


def repeated_key(key: str, place: str | None = None) -> RooflightError:
    cause = f"the key {quoted(key)} appears twice"
    return RooflightError(cause, place=place, hint="Keep one of the two.")


def validation_parts(error: msgspec.ValidationError) -> tuple[str | None, str]:
    """Where and what, from msgspec's "Expected `int`, got `str` - at `$.a[0]`"."""
    cause, _, place = str(error).partition(" - at ")
    cause = cause.replace("`object", "`mapping").replace("`array", "`list")
    cause = re.sub("^Object contains unknown field", "unknown key", cause)
    cause = re.sub("^Object missing required field", "missing key", cause)
    place = re.sub(r"`|\$\.?", "", place.replace("in `$`", "at the top"))
    return place or None, cause[0].lower() + cause[1:]


def encode_json(document: object, *, indent: int = 1) -> str:
    """In ASCII, which programs that read with the locale's encoding also get right."""
    return json.dumps(document, indent=indent, allow_nan=False) + "\n"


def encode_large_json(document: object) -> str:
    """For a document with a row a shape or a step, which the standard encoder is slow to indent."""
    with contextlib.suppress(UnicodeEncodeError):  # a file name that is not valid Unicode
        quick = msgspec.json.format(msgspec.json.encode(document, enc_hook=float), indent=2)
        if quick.isascii():
            return quick.decode() + "\n"
    return encode_json(document, indent=2)
