"""Reading a finished `torch.profiler.profile` object."""

import gzip
import os
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath
from rooflight.core.recording import PROFILE_OBJECT
from rooflight.core.scratch import scratch_folder
from rooflight.core.trace import Trace
from rooflight.readers import read_trace


class Profile(Protocol):
    def export_chrome_trace(self, path: str) -> object: ...


class _Saved:
    """PyTorch gives a recording out only once. This stands in for its export from then on."""

    def __init__(self, profile: Profile, content: bytes) -> None:
        self._profile, self._export = weakref.ref(profile), type(profile).export_chrome_trace
        self._recording = weakref.ref(profile.profiler)  # type: ignore[attr-defined]
        self._packed = gzip.compress(content, compresslevel=1)

    @property
    def is_current(self) -> bool:
        """A profile with a schedule goes on to make other recordings."""
        return self._recording() is getattr(self._profile(), "profiler", None)

    def __call__(self, path: StrPath, *arguments: object, **options: object) -> None:
        if not self.is_current and (profile := self._profile()):
            self._export(profile, os.fspath(path), *arguments, **options)
        elif os.fspath(path).endswith(".gz"):
            Path(path).write_bytes(self._packed)
        else:
            Path(path).write_bytes(gzip.decompress(self._packed))


def read_profile(profile: Profile) -> Trace:
    if not hasattr(profile, "export_chrome_trace"):
        raise RooflightError(
            f"an object of type {type(profile).__name__} is not a trace",
            hint="Give a path, or a torch.profiler.profile after its `with` block.",
        )
    with scratch_folder() as folder:
        path = folder / "profile.json"
        _export(profile, path)
        saved = profile.export_chrome_trace
        if hasattr(profile, "profiler") and not (isinstance(saved, _Saved) and saved.is_current):
            profile.export_chrome_trace = _Saved(profile, path.read_bytes())  # type: ignore[method-assign]
        try:
            return replace(read_trace(path), path=PROFILE_OBJECT)
        except RooflightError as error:
            error.path = PROFILE_OBJECT
            raise


def _export(profile: Profile, path: Path) -> None:
    try:
        profile.export_chrome_trace(str(path))
    except (RuntimeError, AssertionError, AttributeError) as error:
        raise RooflightError(
            "PyTorch does not give out its recording: it has not ended, or was exported already",
            path=PROFILE_OBJECT,
            hint="Analyse it after its `with` block. If it was exported, give that file's path.",
        ) from error
