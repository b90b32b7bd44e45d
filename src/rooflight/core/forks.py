"""Polars waits for ever in a process that was forked after it had started its threads."""

import os
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path

from rooflight.core.errors import RooflightError

_TASKS = Path("/proc/self/task")
_POOL_THREAD = re.compile(r"polars-\d+\n")
_PROBE_SECONDS = 1.0 if _TASKS.is_dir() else 5.0

# Rooflight may be imported only after the fork, and Linux is where forks are the default.
_in_doubt = "polars" in sys.modules and _TASKS.is_dir()


def _note_fork() -> None:
    global _in_doubt
    _in_doubt = "polars" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def require_working_polars() -> None:
    global _in_doubt
    if not _in_doubt:
        return
    probe = threading.Thread(target=_small_query, daemon=True)
    probe.start()
    probe.join(_PROBE_SECONDS)
    # With threads of its own, Polars is only busy or slow to load.
    if probe.is_alive() and not _has_pool_threads():
        raise RooflightError(
            "this process was forked from one that had used Polars, which cannot run in it",
            hint='Start it with multiprocessing.get_context("spawn"), or fork before the first '
            "use of Rooflight or Polars. analyze_job() starts its own processes.",
        )
    _in_doubt = False


def _small_query() -> None:
    import polars as pl

    pl.thread_pool_size()  # starts the threads, unless a parent did
    # With one core, only the grouping goes through the threads.
    pl.DataFrame({"key": [2, 1]}).sort("key").group_by("key").len()


def _has_pool_threads() -> bool:
    for name in _TASKS.glob("*/comm"):
        with suppress(OSError):  # the thread has ended
            if _POOL_THREAD.fullmatch(name.read_text(errors="replace")):
                return True
    return False
