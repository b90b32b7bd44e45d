"""A profile describes one kernel library: as rules, or by naming its Python dispatcher."""

import difflib
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from rooflight.core.documents import refuse_newer, validation_parts
from rooflight.core.errors import RooflightError
from rooflight.core.schemas.shapes import LibraryRecord
from rooflight.core.text import quoted
from rooflight.shapes.documents import read_settings
from rooflight.shapes.shape import Scalar

VERSION = 1
BUNDLED = Path(__file__).with_name("libraries")

Stage = Literal["request", "spec", "predicate", "caveat"]

_HINT = "See docs/kernel-libraries.md, or `rooflight shapes libraries rocke-gfx950` for an example."
_MAX_EXTENDS = 16
_BLOCKS = ("request", "reference_request", "graph_contract", "policies", "runtime_param_fields")
# Modes that rocKE takes as words.
_ON_OFF_DEFAULTS = ("dense_persistent", "dense_wide_lds_dma")


class Symbol(Struct):
    """A function or class in the library's own code."""

    module: str
    function: str | None = None
    class_: str | None = field(default=None, name="class")
    spec_attribute: str | None = None


class Request(Struct):
    module: str | None = None
    class_: str | None = field(default=None, name="class")
    defaults: dict[str, Any] = {}
    via: Symbol | None = None


class Registry(Struct):
    module: str
    function: str
    family: str
    match: str = "algorithm"


class Policy(Struct):
    """What decides a knob that the spec leaves open: an expression, or a function and its args."""

    value: Scalar = None
    module: str | None = None
    function: str | None = None
    args: list[str] = []


class Contract(Struct, forbid_unknown_fields=True):
    layouts: list[str] | None = None
    features: list[str] = []

    def __post_init__(self) -> None:
        self.layouts = self.layouts and [name.strip().upper() for name in self.layouts]
        self.features = [name.strip().lower() for name in self.features]


class Rule(Struct, forbid_unknown_fields=True):
    id: str
    require: str | bool
    message: str
    stage: Stage = "predicate"
    when: str | None = None
    source: str | None = None


class Variant(Struct, forbid_unknown_fields=True):
    name: str
    set: dict[str, Scalar] = {}
    when: str | None = None
    prefer: str | None = None


class RuntimeField(Struct, forbid_unknown_fields=True):
    canonical: int
    request: str | None = None


class Knob(Struct):
    values: list[Scalar] | None = None
    hazard: str | None = None
    verdict: str | None = None


class Profile(Struct):
    # Set by the loader: what the user called it, and its file followed by those it extends.
    path: str = ""
    files: list[str] = []
    # Keys that hipDNN defines.
    arch: str | None = None
    slug: str | None = None
    provider_root: str | None = None
    source: str | None = None
    builder: str | None = None
    request: Request = field(default_factory=Request)
    dispatch: Symbol | None = None
    predicate: Symbol | None = None
    arch_spec: Symbol | None = None
    graph_contract: Contract = field(default_factory=Contract)
    runtime_param_fields: dict[str, int | RuntimeField] | list[str] = {}
    metadata_fields: list[str] = []
    # A list only names the legal spellings, and respells nothing.
    vocabulary: dict[str, dict[str, Scalar] | list[Scalar]] = {}
    policies: dict[str, Policy] = {}
    specialization: dict[str, Any] | None = None
    engine: dict[str, Any] | None = None
    kmd_fields: list[dict[str, Any]] | None = None
    dialect: str = "packaged"
    authored_subpath: str | None = None
    kernel_source_kind: str = "rocke"
    workspace_policy: str = "none"
    pack: str | None = None
    reference_candidates: Registry | None = None
    reference_request: Request | None = None
    sweep: dict[str, Knob | None] = {}
    launch_surface: Any = None
    # Keys of a library that is described as data.
    profile_version: int | None = None
    name: str = ""
    title: str = ""
    describes: str = ""
    targets: list[str] | None = None
    terms: dict[str, Scalar] = {}
    rules: list[Rule] = []
    spec: dict[str, Scalar] = {}
    builder_defaults: dict[str, Scalar] = {}
    variants: list[Variant] = []
    dispatcher_runs_predicate: bool = False
    runtime_when: str | bool = True

    @property
    def is_live(self) -> bool:
        return self.dispatch is not None or self.profile_version is None

    @property
    def has_specs(self) -> bool:
        return self.is_live or bool(self.spec)

    @property
    def target(self) -> str | None:
        return self.request.defaults.get("arch") or self.arch

    @property
    def described_targets(self) -> list[str]:
        """Patterns for the targets on which the rules are known to hold."""
        return self.targets or [self.target or "*"]

    @property
    def describes_target(self) -> bool:
        # The suffix of sm90a names a set of instructions, not another GPU.
        names = (self.target, re.sub(r"(?<=^sm)(\d+)[a-z]$", r"\1", self.target or ""))
        return not self.target or any(
            fnmatchcase(name or "", pattern) for name in names for pattern in self.described_targets
        )

    @property
    def lacks_canonical_values(self) -> bool:
        """Older profiles list the runtime fields without their values."""
        return isinstance(self.runtime_param_fields, list) and bool(self.runtime_param_fields)

    @property
    def respellings(self) -> dict[str, dict[str, Scalar]]:
        return {name: words for name, words in self.vocabulary.items() if isinstance(words, dict)}

    def record(self) -> LibraryRecord:
        return {
            "arch": self.target,
            "name": self.name,
            "title": self.title,
            "describes": self.describes,
            "targets": self.targets,
            "graph_contract": msgspec.to_builtins(self.graph_contract),
            "rules": msgspec.to_builtins(self.rules),
        }

    def runtime_fields(self) -> dict[str, RuntimeField]:
        """Spec field to its canonical value and request key."""
        declared = self.runtime_param_fields
        if self.lacks_canonical_values:
            raise self.error(
                "runtime_param_fields must be a mapping of spec field to canonical value, "
                "not a list",
                hint="Write {batch: 1, seqlen_q: 512, seqlen_kv: {canonical: 512, request: "
                "seqlen_k}},\n  or pass --per-shape to keep every shape's real values.",
            )
        return {
            name: RuntimeField(one, name)
            if isinstance(one, int)
            else RuntimeField(one.canonical, one.request or name)
            for name, one in dict(declared or {}).items()  # type: ignore[arg-type]
        }

    def on_target(self, arch: str) -> "Profile":
        arch = target_name(arch)
        request = msgspec.structs.replace(
            self.request, defaults=self.request.defaults | {"arch": arch}
        )
        return msgspec.structs.replace(
            self, arch=arch, request=request, targets=self.described_targets
        )

    def error(self, cause: str, place: str | None = None, hint: str = _HINT) -> RooflightError:
        return RooflightError(cause, path=self.path, place=place, hint=hint)


# Seen in hipDNN's profiles, for tools that Rooflight does not replace.
_IGNORED_KEYS = ("bundle", "graph_match", "delegates_to_existing_plan")
_KEYS = (*Profile.__struct_fields__[2:], *_IGNORED_KEYS)


def target_name(arch: str) -> str:
    """Drivers write sm_90, and gfx942:sramecc+:xnack-."""
    return arch.strip().lower().replace("sm_", "sm").partition(":")[0]


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("[!_]*.yaml"))


def find_profile(name: str, beside: Path | None = None) -> Path:
    """A bundled name wins over a file of that name, which `./` selects."""
    if re.fullmatch(r"[\w-]{1,80}", name) and (BUNDLED / f"{name.lower()}.yaml").is_file():
        return BUNDLED / f"{name.lower()}.yaml"
    path = (beside or Path()) / name
    if re.fullmatch(r"[\w-]{0,80}", name) and not (name and path.exists()):
        raise RooflightError(
            f"no kernel library is called {quoted(name)}",
            hint=f"Give a profile file, or one of: {', '.join(bundled_names())}.",
        )
    return path


def load_profiles(names: list[str]) -> list[Profile]:
    """Each name may be `all`, or several bundled names between commas."""
    bundled, wanted = bundled_names(), []
    for name in names:
        several = bundled if name == "all" else name.split(",")
        wanted += several if set(several) <= set(bundled) else [name]
    return [load_profile(name) for name in dict.fromkeys(wanted)]


def load_profile(name: str) -> Profile:
    path = find_profile(name)
    files: list[str] = []
    document = _read(path, files)
    label = name if path.parent == BUNDLED else str(path)
    try:
        profile = msgspec.convert(document | {"path": label, "files": files}, Profile)
    except msgspec.ValidationError as error:
        place, cause = validation_parts(error)
        raise RooflightError(cause, path=label, place=place, hint=_HINT) from error
    profile.name = profile.name or path.name.partition(".")[0]
    _validate(profile, document)
    return profile


def _read(path: Path, files: list[str]) -> dict[str, Any]:
    files.append(str(path))
    document = read_settings(path, _HINT)
    if not isinstance(document, dict):
        raise RooflightError("a profile must be a mapping of keys", path=path, hint=_HINT)
    version = document.get("profile_version")
    if isinstance(version, int):
        refuse_newer(version, VERSION, "profile_version is", path=path)
    parent = document.pop("extends", None)
    if parent is not None:
        if not isinstance(parent, str) or "\0" in parent or len(files) >= _MAX_EXTENDS:
            raise RooflightError(
                "must name one other profile, in a chain without a loop",
                path=path,
                place="extends",
                hint=_HINT,
            )
        base = _read(find_profile(parent, path.parent), files)
        document = _merged(base | {"name": None, "title": None}, document)
    return {
        key: _present(value) if key in _BLOCKS and isinstance(value, dict) else value
        for key, value in _present(document).items()
    }


def _present(mapping: dict[str, Any]) -> dict[str, Any]:
    """A key without a value is an absent key."""
    return {key: value for key, value in mapping.items() if value is not None}


def _merged(base: Any, own: Any, key: object = None) -> Any:
    """Mappings merge by key and rules by id; anything else is replaced."""
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {name: _merged(base.get(name), value, name) for name, value in own.items()}
    if key != "rules" or not (_are_rules(base) and _are_rules(own)):
        return own
    changes = {rule["id"]: rule for rule in own}
    inherited = {rule["id"] for rule in base}
    kept = [rule | changes.get(rule["id"], {}) for rule in base]
    return kept + [rule for rule in own if rule["id"] not in inherited]


def _are_rules(rules: object) -> bool:
    return isinstance(rules, list) and all(
        isinstance(rule, dict) and isinstance(rule.get("id"), str) for rule in rules
    )


def _validate(profile: Profile, document: dict[str, Any]) -> None:
    for key in _ON_OFF_DEFAULTS:
        if isinstance(profile.request.defaults.get(key), bool):
            raise profile.error(
                "must be a word, but YAML reads a bare on or off as a boolean",
                f"request.defaults.{key}",
                'Put it in quotes: "off".',
            )
    if not isinstance(profile.target, str | None):
        raise profile.error("must be a name such as gfx950", "request.defaults.arch")
    if profile.profile_version is None:
        if (profile.rules or profile.spec) and not profile.dispatch:
            raise profile.error(f"a profile with rules needs `profile_version: {VERSION}`")
        return
    if profile.profile_version < 1:
        raise profile.error(f"must be {VERSION}", "profile_version")
    # A misspelt `rules` would serve everything, so our own format has no unknown keys.
    for key in document:
        if key not in _KEYS:
            close = difflib.get_close_matches(key, _KEYS, n=1)
            raise profile.error(
                f"unknown key {quoted(key)}" + (f"; did you mean {close[0]}?" if close else "")
            )
    ids = [rule.id for rule in profile.rules]
    if len(set(ids)) < len(ids):
        repeated = next(one for one in ids if ids.count(one) > 1)
        raise profile.error(f"two rules have the id {quoted(repeated)}", "rules")
