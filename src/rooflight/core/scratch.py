"""Scratch files and folders, which are gone afterwards however the work ends."""

import errno
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from rooflight.core.errors import RooflightError

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 1 << 16

# Told of each scratch path before it is used, so that they can remove it if this process is killed.
watchers: list[Callable[[Path], None]] = []


class Stopped(BaseException):
    """A signal asked the process to end. Like an interrupt, it passes `except Exception`."""


@contextmanager
def unwinding_on_stop(then: Callable[[int], object] = signal.raise_signal) -> Iterator[None]:
    """Let the block tidy up on SIGTERM, and `then` end as the signal would have ended it.

    A handler that the program has set stays in charge, and so does an outer block.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    taken = [
        number
        for number in STOP_SIGNALS
        if on_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    owner, received = os.getpid(), list[int]()

    def unwind(number: int, _: FrameType | None) -> None:
        if os.getpid() != owner:  # a fork, such as the data loader of a recorded script
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not received:  # a second signal must not cut the tidying short
            received.append(number)
            raise Stopped

    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in taken:
            if signal.getsignal(number) is unwind:
                signal.signal(number, signal.SIG_DFL)
        if received:
            then(received[0])


def remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


@contextmanager
def removed_afterwards(path: Path) -> Iterator[Path]:
    with unwinding_on_stop():
        try:
            for watcher in watchers:
                watcher(path)
            yield path
        finally:
            remove(path)


def new_folder() -> Path:
    """A temporary folder that the caller removes."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="rooflight-"))
    except OSError as error:
        raise _unusable(error.filename and Path(error.filename).parent, error) from error
    for watcher in watchers:
        watcher(folder)
    return folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. If it fills up, whatever fails inside the block is reported as that."""
    with removed_afterwards(new_folder()) as folder:
        try:
            yield folder
        except Exception as error:
            require_space(folder, error)
            raise


def require_space(folder: Path, met: Exception | None = None) -> None:
    """Libraries and child processes report a full disk in their own ways, so try the disk."""
    if isinstance(met, OSError) and met.errno in NO_SPACE:
        raise _unusable(folder.parent, met) from met
    try:
        (folder / "probe").write_bytes(bytes(_PROBE_BYTES))
    except OSError as error:
        if error.errno in NO_SPACE:
            raise _unusable(folder.parent, error) from error


def _unusable(folder: Path | None, error: OSError) -> RooflightError:
    return RooflightError(
        f"cannot write temporary files: {str(error.strerror).lower()}",
        path=folder,
        hint="Free some space, or set TMPDIR to a folder that has room.",
    )
