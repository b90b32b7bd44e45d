"""The commands, their flags and arguments, and the defaults of those."""

import enum

import typer.main
from interface.pins import assert_pinned
from interface.scenarios import SCENARIOS

from rooflight.cli.main import command_line


def commands(command=None, path=""):
    command = command or typer.main.get_command(command_line())
    yield path, command
    for name, sub in getattr(command, "commands", {}).items():
        yield from commands(sub, f"{path} {name}".strip())


def spellings(parameter):
    return [one for one in (*parameter.opts, *parameter.secondary_opts) if one.startswith("-")]


def flags():
    for path, command in commands():
        yield from filter(None, [path])
        for parameter in command.params:
            yield from (f"{path} {flag}".strip() for flag in spellings(parameter))


def default_of(parameter):
    default = parameter.default
    default = default.value if isinstance(default, enum.Enum) else default
    repeated = parameter.multiple or parameter.nargs == -1
    return ("required" if parameter.required else f"= {default!r}") + " (repeated)" * repeated


def defaults():
    for path, command in commands():
        # An argument goes by its place, since a user never types its name.
        arguments = [one for one in command.params if not spellings(one)]
        for place, one in enumerate(arguments, 1):
            yield f"{path} <argument {place}> {default_of(one)}"
        for one in command.params:
            yield from (f"{path} {flag} {default_of(one)}".strip() for flag in spellings(one))


def test_commands_and_flags_are_pinned():
    assert_pinned("flags", flags())


def test_defaults_are_pinned():
    assert_pinned("defaults", defaults())


def test_every_command_that_writes_json_has_a_scenario():
    writers = {line.removesuffix(" --json") for line in flags() if line.endswith(" --json")}
    assert writers == {name.split(".")[0].replace("-", " ") for name in SCENARIOS}
