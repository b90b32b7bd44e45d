"""The instructions of kernels that XLA replays as a graph, which name only their command buffer.

A fusion's kernel is named after it, or after an equal fusion whose code it shares, and the
program's schedule tells which of those is due. A library's kernels go to the calls that the
schedule has between two such kernels, if they fit them in kind and number.
"""

import re
from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from itertools import groupby
from operator import itemgetter

import polars as pl

from rooflight.core.communication import communicates
from rooflight.core.hlo import Computation, Instruction
from rooflight.core.kernel_names import kernel_family
from rooflight.core.trace import Kind
from rooflight.readers.xplane.catalog import Catalog
from rooflight.readers.xplane.programs import CALLERS, Program

IN_BUFFER = pl.col("hlo_op").str.starts_with("command_buffer").fill_null(value=False)
_FAMILIES = {"xla::dot": "gemm", "xla::convolution": "conv", "xla::attention": "attention"}
# It finishes the product before it. A library's other small kernels prepare the one after them.
_FINISHES = re.compile(r"(?i)splitKreduce|PostGSU|nhwcToNchw")


def with_instructions(launches: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """Launches in order of time. Those that are `matched` now have their instruction's name."""
    rows = launches.with_row_index("launch").with_columns(in_buffer=IN_BUFFER)
    replaying = rows.filter("in_buffer")["program"].unique()
    found: dict[int, str] = {}
    kernels = rows.filter(pl.col("program").is_in(replaying.implode()), kind=Kind.KERNEL.value)
    for (number,), own in kernels.partition_by("program", as_dict=True).items():
        if number not in catalog.programs:
            continue
        kinds = dict(catalog.instructions.filter(program=number)[["hlo_op", "op_name"]].iter_rows())
        names = set(own["name"].unique())
        schedule = _Schedule(catalog.programs[number], kinds, names)
        # These run beside the schedule, or are the runtime's own copies.
        apart = [name for name in names if communicates(name) or "rocclr_copy" in name]
        for on_device in own.filter(~pl.col("name").is_in(apart)).partition_by("device"):
            found |= schedule.match(on_device)
    names_found = pl.col("launch").replace_strict(found, default=None, return_dtype=pl.String)
    return rows.with_columns(
        hlo_op=pl.coalesce(names_found, "hlo_op"), matched=names_found.is_not_null()
    ).drop("launch", "in_buffer")


class _Schedule:
    """A program's instructions in the order of a run, with each loop written out once."""

    def __init__(self, program: Program, kinds: dict[str, str], kernels: set[str]) -> None:
        self._kinds, self._steps = kinds, list[Instruction]()
        # From the innermost to the program itself, which also runs again and again.
        self._loops: list[range] = []
        self._write_out(program.entry, set())
        self._loops.append(range(len(self._steps)))
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for place, step in enumerate(self._steps):
            alike[_code_of(step)].append(place)
        self._place = {step.name: place for place, step in enumerate(self._steps)}
        by_symbol = {_symbol(self._steps[at].name): some for some in alike.values() for at in some}
        self._users = {
            kernel: by_symbol[_symbol(kernel)] for kernel in kernels if _symbol(kernel) in by_symbol
        }
        self._has_kernel = {place for places in self._users.values() for place in places}
        # Every run and every round of a loop asks the same again.
        self._due, self._share = cache(self._first_due), cache(self._share_out)

    def _write_out(self, computation: Computation, seen: set[Computation]) -> None:
        seen.add(computation)
        for place in computation.schedule or range(len(computation.instructions)):
            step, start = computation.instructions[place], len(self._steps)
            if step.name in self._kinds:
                self._steps.append(step)
            for called in step.called if step.opcode in CALLERS else ():
                if called not in seen and step.opcode != "async-start":
                    self._write_out(called, seen)
            if step.opcode == "while":
                self._loops.append(range(start, len(self._steps)))

    def match(self, kernels: pl.DataFrame) -> dict[int, str]:
        """The instruction of each launch that has none, where that can be told."""
        found: dict[int, int] = {}
        waiting: dict[int, str] = {}
        at = last = len(self._steps) - 1

        def reach(place: int) -> int:
            if waiting:
                shares = self._share(at, place, tuple(waiting.values()))
                found.update(zip(waiting, shares, strict=False))
                waiting.clear()
            return place

        columns = kernels.select("launch", "name", "hlo_op", "in_buffer")
        for launch, name, hlo_op, in_buffer in columns.iter_rows() if self._steps else ():
            if not in_buffer:
                at = reach(self._place[hlo_op]) if hlo_op in self._place else at
            elif name in self._users:
                at = found[launch] = reach(self._due(at, name))
            elif not waiting and name.startswith(f"{_symbol(self._steps[at].name)}_"):
                found[launch] = at  # a further kernel of the same fusion
            else:
                waiting[launch] = name
        reach(last + 1)
        return {launch: self._steps[place].name for launch, place in found.items()}

    def _between(self, start: int, stop: int) -> tuple[range, range]:
        """The places that are passed on the way: to the end of a loop, and from its start."""
        if stop > start:
            return range(start + 1, stop), range(0)
        loop = next(loop for loop in self._loops if start in loop and stop in loop)
        return range(start + 1, loop.stop), range(loop.start, stop)

    def _first_due(self, at: int, kernel: str) -> int:
        return min(self._users[kernel], key=lambda place: sum(map(len, self._between(at, place))))

    def _share_out(self, start: int, stop: int, kernels: tuple[str, ...]) -> list[int]:
        """A place for each kernel, or none at all."""
        passed = [place for stretch in self._between(start, stop) for place in stretch]
        if not self._has_kernel.isdisjoint(passed):
            return []  # a kernel was lost, a branch was skipped, or they ran in another order
        calls = [place for place in passed if self._family(place)]
        of_calls = [(family, list(some)) for family, some in groupby(calls, self._family)]
        matrix = _with_helpers(kernels)
        if len(calls) == 1 and (self._family(calls[0]) != "gemm" or len(matrix) <= 1):
            return calls * len(kernels)
        of_kernels = [(family, list(some)) for family, some in groupby(matrix, itemgetter(0))]
        if [family for family, _ in of_calls] != [family for family, _ in of_kernels]:
            return []
        shares = []
        for (family, places), (_, units) in zip(of_calls, of_kernels, strict=True):
            each, left = divmod(len(units), len(places))
            # A product is one kernel. More are further rounds of a loop, or are not its own.
            if left or (family == "gemm" and each > 1):
                return []
            for number, (_, count) in enumerate(units):
                shares += [places[number // each]] * count
        return shares

    def _family(self, place: int) -> str | None:
        """Of an instruction that a library may run."""
        kind = self._kinds[self._steps[place].name]
        family = _FAMILIES.get(kind.partition("_")[0])
        return family or ("other" if kind.startswith("xla::custom_call:") else None)


def _with_helpers(kernels: tuple[str, ...]) -> list[tuple[str, int]]:
    """The family of each matrix kernel, and how many kernels it is with those that help it."""
    families, counts, helpers = list[str](), list[int](), 0
    for name in kernels:
        family = kernel_family(name)
        if counts and not helpers and _FINISHES.search(name):
            counts[-1] += 1
        elif family and family in _FAMILIES.values():
            families.append(family)
            counts.append(1 + helpers)
            helpers = 0
        else:
            helpers += 1
    if counts:
        counts[-1] += helpers
    return list(zip(families, counts, strict=True))


def _symbol(name: str) -> str:
    return re.sub(r"\W", "_", name.removesuffix(".kd"))


def _code_of(instruction: Instruction) -> Hashable:
    """Equal for fusions that may share a kernel."""
    return instruction.inputs, *((step.opcode, step.shape) for step in instruction.members())
