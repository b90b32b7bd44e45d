"""JAX's profiles: an .xplane.pb file, or the folder that the profiler wrote it to."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from rooflight.core.errors import RooflightError, located
from rooflight.core.folders import files_and_folders
from rooflight.core.notices import Notice
from rooflight.core.paths import file_name
from rooflight.readers.formats import Content, Format, content_of, named_like_trace
from rooflight.readers.source import Source

if TYPE_CHECKING:
    from rooflight.core.trace import Trace

# The first plane, with its id if it has one, and its name.
_START = re.compile(
    rb"\n[\x80-\xff]{0,4}[\0-\x7f](\x08[\x80-\xff]{0,9}[\0-\x7f])?"
    rb"\x12.(/host:|/device:|Task Environment)",
    re.DOTALL,
)
_NAME = re.compile(r"(.*)\.xplane\.pb(\.\w+)?", re.IGNORECASE | re.DOTALL)
_JSON = re.compile(rb'\s*\{\s*"')
# The JSON that the profiler writes beside it calls its processes like the planes.
_FOR_VIEWERS = re.compile(rb'"args"\s*:\s*\{\s*"name"\s*:\s*"/(host:CPU|device:[GT]PU:\d)')
_SNIFFED_BYTES = 1 << 16


def _is_for_viewers(source: Source) -> bool:
    return bool(_JSON.match(source.head) and _FOR_VIEWERS.search(source.head[:_SNIFFED_BYTES]))


def _detect(source: Source) -> bool:
    if source.is_folder:
        return bool(_runs(source.path))
    is_named = _NAME.fullmatch(source.path) and not _JSON.match(source.head)
    return bool(is_named or _START.match(source.head)) or _is_for_viewers(source)


def _runs(folder: str) -> list[tuple[str, list[str]]]:
    """Each run's folder and profiles, oldest first. They lie in FOLDER/plugins/profile/DATE."""
    files, folders = files_and_folders(folder)
    profiles = [path for path in files if _NAME.fullmatch(path)]
    if profiles:
        hosts = tuple(_NAME.sub(r"\1.", path) for path in profiles)
        # Another profiler's traces make it a job's folder.
        others = (path for path in files if named_like_trace(path) and not path.startswith(hosts))
        return [(folder, profiles)] if all(map(_is_of_the_run, others)) else []
    if file_name(folder) != "profile":
        wanted = "profile" if file_name(folder) == "plugins" else "plugins"
        folders = [path for path in folders if file_name(path) == wanted]
    return [
        run for inner in folders if file_name(inner) != file_name(folder) for run in _runs(inner)
    ]


def _is_of_the_run(path: str) -> bool:
    """Such as the perfetto_trace.json.gz that create_perfetto_trace=True adds."""
    return content_of(Source(path)) in (Content.COMPANION, Content.OTHER)


def _traces_in(folder: str) -> list[str]:
    """The hosts of the latest run are the ranks of a job."""
    _, profiles = _runs(folder)[-1]
    return profiles if len(profiles) > 1 else [folder]


def _read(source: Source) -> "Trace":
    if source.is_folder:
        return _read_folder(source.path)
    if not source.head:
        raise RooflightError(
            "it is empty", hint="Copy it again once jax.profiler has stopped and written it."
        )
    if _is_for_viewers(source):
        host, is_usual, _ = file_name(source.path).rpartition(".trace.json")
        profile_name = f"{host}.xplane.pb" if is_usual else "the .xplane.pb file"
        raise RooflightError(
            "this is JAX's trace for viewers, which has no shapes",
            hint=f"Give {profile_name}, which the profiler wrote beside it, or their folder.",
        )
    from rooflight.readers.xplane import profile

    return profile.read(source)


def _read_folder(folder: str) -> "Trace":
    *earlier, (run, profiles) = _runs(folder)
    if len(profiles) > 1:
        raise RooflightError(
            f"its latest run has the profiles of {len(profiles)} hosts",
            hint=f"Name one, such as {profiles[0]}, or give the folder to `report` or "
            "analyze_job().",
        )
    with located(path=profiles[0]):
        trace = _read(Source(profiles[0]))
    if not earlier:
        return trace
    text = f"the folder holds {len(earlier) + 1} runs, and the latest is read: {file_name(run)}"
    return replace(trace, warnings=(Notice("latest-run", text), *trace.warnings))


def _content(source: Source) -> Content:
    if not (source.head or source.is_folder):  # known only by its name
        return Content.UNKNOWN
    return Content.COMPANION if _is_for_viewers(source) else Content.TRACE


FORMAT = Format(
    _detect,
    _read,
    content=_content,
    traces_in=_traces_in,
    endings=(".xplane.pb",),
)
