"""The `rooflight` command. Command modules import their work on demand, so help is quick."""

import errno
import gc
import importlib
import shlex
import shutil
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from rooflight.cli import console
from rooflight.cli.streams import guarded_streams, hold_closed_descriptors
from rooflight.cli.supervisor import continue_in_child
from rooflight.core.errors import RooflightError, out_of_memory
from rooflight.core.scratch import unwinding_on_stop
from rooflight.core.terminal import laid_out_for
from rooflight.core.version import __version__

# The module of each command, in the order of the help. The last two are groups of commands.
_MODULES = {
    **{
        name: name for name in ("report", "demo", "predict", "reproduce", "diff", "graph", "record")
    },
    "devices": "devices",
    "calibrate": "devices",
    "fold": "fold",
    "shapes": "shapes.commands",
    "gemm": "gemm.commands",
}


def command_line(command: str | None = None) -> typer.Typer:
    """With only this command, if there is one of that name: building the others takes long."""
    app = console.command_group(
        "Why is this GPU step slow, what should be fixed first, and how much would that gain?"
    )
    app.callback()(_options)
    for module in [_MODULES[command]] if command in _MODULES else dict.fromkeys(_MODULES.values()):
        group, in_group, _ = module.partition(".")
        commands = importlib.import_module(f"rooflight.cli.{module}").app
        if in_group:
            app.add_typer(commands, name=group)
        else:
            app.add_typer(commands)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        console.show(f"rooflight {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Holds the options that stand before any command."""


def main(arguments: Sequence[str] | None = None) -> None:
    hold_closed_descriptors()
    # What a recorded script prints to descriptor 2 must not be held back.
    if arguments is None and sys.argv[1:2] != ["record"]:
        continue_in_child()
    # Reading makes millions of short-lived objects and no cycles; looking for them is wasted.
    gc.set_threshold(1_000_000)
    console.COMMAND.set(
        shlex.join(["rooflight", *(sys.argv[1:] if arguments is None else arguments)])
    )
    with (
        laid_out_for(shutil.get_terminal_size().columns),
        guarded_streams(),
        warnings.catch_warnings(),
        unwinding_on_stop(then=_stopped),
    ):
        warnings.showwarning = lambda message, *_, **__: console.warn(str(message))
        try:
            _run(arguments)
        except RooflightError as error:
            _fail(error)
        except MemoryError:
            _fail(out_of_memory())
        except OSError as error:
            _fail(_from_system(error))
        finally:
            if arguments is None:
                gc.freeze()  # or Python would search all objects for cycles as it exits


def _run(arguments: Sequence[str] | None) -> None:
    try:
        first = next(iter(sys.argv[1:] if arguments is None else arguments), None)
        command_line(first)(arguments, prog_name="rooflight")
    except SystemExit:
        sys.stdout.flush()  # a result that cannot be written changes the status
        raise


def _from_system(error: OSError) -> RooflightError:
    if error.errno == errno.ENOMEM:
        return out_of_memory()
    return RooflightError(str(error.strerror or error).lower(), path=error.filename)


def _stopped(number: int) -> NoReturn:
    _fail(RooflightError(f"stopped by {signal.Signals(number).name}"))


def _fail(error: RooflightError) -> NoReturn:
    console.note(f"error: {error}")
    sys.exit(2)
