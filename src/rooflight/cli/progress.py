"""Progress on standard error, once the work has gone on for long enough to be missed."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 1.0
# A log gets a line at most this often, and none for a short run.
_LOG_SECONDS = 5.0


@contextmanager
def showing_progress(label: str) -> Iterator[Callable[[float], None]]:
    began = last_line = time.monotonic()
    update_bar: Callable[[float], None] | None = None

    def start_bar() -> Callable[[float], None]:
        from rich.console import Console
        from rich.progress import Progress

        bar = cleanup.enter_context(
            Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        )
        task = bar.add_task(label, total=1.0)
        return lambda share: bar.update(task, completed=share)

    def report(share: float) -> None:
        nonlocal update_bar, last_line
        now = time.monotonic()
        if sys.stderr.isatty():
            if now - began >= _QUIET_SECONDS:
                update_bar = update_bar or start_bar()
                update_bar(share)
        elif now - last_line >= _LOG_SECONDS:
            last_line = now
            sys.stderr.write(f"{label}: {share:.0%}\n")

    with ExitStack() as cleanup:
        yield report
