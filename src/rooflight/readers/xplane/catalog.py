"""What is known of each instruction that ran, worked out once however often it ran."""

import re
from dataclasses import dataclass, field

import polars as pl

from rooflight.core.errors import RooflightError
from rooflight.core.hlo import VIEWS, Instruction
from rooflight.core.notices import Notice
from rooflight.core.opcall import OpCall
from rooflight.core.text import shorten
from rooflight.core.trace import Schema, table
from rooflight.readers.xplane import kinds, scopes
from rooflight.readers.xplane.buffers import Buffers
from rooflight.readers.xplane.planes import Plane, whole
from rooflight.readers.xplane.programs import CALLERS, Program, read_program

_NUMBERED_NAME = re.compile(r"(.*)\((-?[0-9]{1,20})\)", re.DOTALL)
_LAUNCHES_NOTHING = VIEWS | {"parameter", "constant"}
INSTRUCTIONS: Schema = {
    "program": pl.Int64,
    "hlo_op": pl.String,
    "signature": pl.Int32,
    "op_name": pl.String,
    "source": pl.String,
    "stage": pl.String,
    "module": pl.String,
    "in_entry": pl.Boolean,  # it runs once in a run of its program
    "alone": pl.Boolean,
}


@dataclass
class Catalog:
    programs: dict[int, Program] = field(default_factory=dict)
    buffers: dict[int, Buffers] = field(default_factory=dict)
    signatures: list[OpCall] = field(default_factory=list)
    # A line a signature. Loops and calls have none: their instructions do the work.
    instructions: pl.DataFrame = field(default_factory=lambda: table(INSTRUCTIONS))
    warnings: list[Notice] = field(default_factory=list)


def stored_programs(planes: list[Plane]) -> dict[int, tuple[str, bytes]]:
    """The name and the HLO of every program that was alive, by its id."""
    found = {}
    for plane in planes:
        for key, name, stats in plane.event_metadata():
            if isinstance(data := stats.get("Hlo Proto"), bytes):
                numbered = _NUMBERED_NAME.fullmatch(name)
                number = whole(stats.get("program_id", numbered[2] if numbered else key))
                found[key if number is None else number] = numbered[1] if numbered else name, data
    return found


def program_ids(stored: dict[int, tuple[str, bytes]]) -> pl.Expr:
    """Over events. Older releases give only the program's name, which need not be unique."""
    by_name: dict[str, int | None] = {}
    for number, (name, _) in stored.items():
        by_name[name] = None if name in by_name else number
    named = pl.col("hlo_module").replace_strict(by_name, default=None, return_dtype=pl.Int64)
    return pl.coalesce("program_id", named)


def build_catalog(
    stored: dict[int, tuple[str, bytes]], ran: set[int], *, has_tf32: bool, devices: int
) -> Catalog:
    catalog = Catalog()
    for number in sorted(ran & stored.keys()):
        name, data = stored[number]
        try:
            program = read_program(data, has_tf32=has_tf32)
            catalog.buffers[number], catalog.programs[number] = Buffers(program), program
        except (RooflightError, LookupError, TypeError) as error:
            cause = error.cause if isinstance(error, RooflightError) else "its tuples do not fit"
            text = f"the HLO of {shorten(name, 60)} cannot be read, so it has no costs: {cause}"
            catalog.warnings.append(Notice("damaged-hlo", text, subject=name))
    lines = []
    working = {number: _working(program) for number, program in catalog.programs.items()}
    scopes_of = {
        number: {step.name: scopes.leading_member(step).scope for step in steps}
        for number, steps in working.items()
    }
    stages = {n: scopes.stages(catalog.programs[n], names) for n, names in scopes_of.items()}
    # Beside a program that trains, one that differentiates nothing may be anything.
    unstated = "other" if any(stages.values()) else "forward"
    for number, steps in working.items():
        program, alone = catalog.programs[number], len(steps) == 1
        modules, entry = scopes.module_paths(program, scopes_of[number]), program.entry
        in_entry = {step.name for step in entry.instructions}
        for step in steps:
            call = kinds.op_call(step, alone=alone, local_devices=devices)
            lines.append(
                {
                    "program": number,
                    "hlo_op": step.name,
                    "signature": len(catalog.signatures),
                    "op_name": call.name,
                    "source": scopes.leading_member(step).source or step.source,
                    "stage": stages[number].get(step.name, unstated),
                    "module": modules[step.name],
                    "in_entry": step.name in in_entry,
                    "alone": alone,
                }
            )
            catalog.signatures.append(call)
    catalog.instructions = pl.DataFrame(lines, schema=INSTRUCTIONS)
    return catalog


def _working(program: Program) -> list[Instruction]:
    idle = (_LAUNCHES_NOTHING | CALLERS) - {"async-start", "reshape"}
    found = {
        step.name: step
        for computation in program.computations()
        for step in computation.instructions
        if step.opcode not in idle and not step.opcode.endswith("-done")
    }
    return list(found.values())
