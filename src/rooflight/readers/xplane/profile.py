"""One host's XPlane file as a `Trace`."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rooflight.core.device import DeviceHint
from rooflight.core.errors import RooflightError
from rooflight.core.frames import without_folders
from rooflight.core.notices import Notice, quoted_notice
from rooflight.core.op_names import JITTED
from rooflight.core.text import counted, format_share, shorten
from rooflight.core.trace import OPS, Kind, Trace, bounds, ints, step_at
from rooflight.readers.linking import Events, link
from rooflight.readers.source import Source
from rooflight.readers.xplane import cpu, executions, gpu, host, waits
from rooflight.readers.xplane.catalog import Catalog, build_catalog, program_ids, stored_programs
from rooflight.readers.xplane.command_buffers import IN_BUFFER, with_instructions
from rooflight.readers.xplane.messages import damaged, parse
from rooflight.readers.xplane.planes import Lines, Plane, lines_of, plane_of, whole
from rooflight.readers.xplane.scopes import function_name
from rooflight.readers.xplane.topology import Accesses, build_topology, stream_crossings

# Protobuf's own limit for one message.
MAX_BYTES = 2**31
MAX_PLANES, MAX_LINES = 1024, 65_536
# With more of the GPU's time than this outside any known instruction, the report says so.
_MUCH_UNJOINED = 0.05
_WITHOUT_BUFFERS = "With XLA_FLAGS=--xla_gpu_enable_command_buffer= each names its instruction"
_FIRST_WITH_TF32 = 8
_END = pl.col("start_ns") + pl.col("dur_ns")


@dataclass(frozen=True)
class _Profile:
    hint: DeviceHint
    host: Lines
    launches: pl.DataFrame
    catalog: Catalog
    started_ns: int
    names_jitted_programs: bool
    warnings: list[Notice]


def read(source: Source) -> Trace:
    profile = _unpack(source)
    catalog, on_cpu = profile.catalog, not profile.launches.height
    python = host.python_events(profile.host)
    sources = catalog.instructions["source"].drop_nulls().unique()
    users_files = {without_folders(line).partition("(")[0] for line in sources}
    ranges, frames = host.ranges_and_frames(python, catalog.instructions["hlo_op"], users_files)
    accesses = Accesses(catalog)
    if profile.launches.height:
        ran, launches, calls = _on_gpu(profile, python, accesses)
    else:
        ran, launches, calls = _on_cpu(profile)
    steps, guessed = _steps(ranges, ran, catalog, waits.marked_waits(python))
    is_jitted = ranges["name"].str.starts_with(JITTED)
    is_jax = bool(catalog.programs) or is_jitted.any() or profile.names_jitted_programs
    trace = Trace(
        path=source.path,
        format="JAX profiler" if is_jax else "XPlane",
        signatures=catalog.signatures,
        processes=[""] * (1 + int(ints(ran["thread"]).max(initial=len(profile.host.ids)))),
        device_hint=DeviceHint() if on_cpu else profile.hint,
        origin_ns=profile.started_ns,
        on_cpu=on_cpu,
        threads_in_step=True,
        framework="jax" if is_jax else "pytorch",
        warnings=(
            *profile.warnings,
            *catalog.warnings,
            *guessed,
            *([] if on_cpu else _of_joining(launches)),
        ),
    )
    # Linking sorts the ops, so each carries its line of `ran` through it in `sequence`.
    line = pl.int_range(pl.len())
    ops = ran.with_columns(name="op_name", sequence=line, external_id=line, is_range=False)
    ops = pl.concat([ops, ranges.with_columns(is_range=~is_jitted)], how="diagonal_relaxed")
    trace = link(trace, Events(launches, calls, ops, frames, steps, launches_name_ops=True))
    trace = cpu.as_blocking(trace) if on_cpu else waits.with_roles(trace)
    return _with_graph(trace, profile, ran, accesses)


def _unpack(source: Source) -> _Profile:
    content = source.read_all(max_bytes=MAX_BYTES)
    if source.cut_off:
        raise damaged("it is cut off")
    space = parse("Space", content)
    del content
    if len(space.planes) > MAX_PLANES:
        raise damaged(f"it has more than the limit of {MAX_PLANES:,} planes")
    planes = [plane_of(data) for data in space.planes]
    if sum(len(plane.message.lines) for plane in planes) > MAX_LINES:
        raise damaged(f"it has more than the limit of {MAX_LINES:,} threads and streams")
    said = [*space.errors[:3], *space.warnings[:3]]
    warnings = [quoted_notice("profiler", f"the profiler says: {shorten(s, 200)}") for s in said]
    del space
    if any(plane.name.startswith("/device:TPU") and plane.message.lines for plane in planes):
        raise RooflightError(
            "this profile is of a TPU, which Rooflight has no roofline for",
            hint="Open it in XProf.",
        )
    gpus = {int(found[1]): p for p in planes if (found := gpu.GPU_PLANE.fullmatch(p.name))}
    hint = gpu.device_hint(list(gpus.values()))
    stored = stored_programs([plane for plane in planes if plane.name == "/host:metadata"])

    def events_of(plane: Plane) -> Lines:
        lines = lines_of(plane)
        return replace(lines, events=lines.events.with_columns(program=program_ids(stored)))

    on_host = events_of(next((p for p in planes if p.name == "/host:CPU"), plane_of(b"")))
    on_gpus = {device: events_of(plane) for device, plane in (gpus or {0: plane_of(b"")}).items()}
    launches = pl.concat(gpu.launches_of(lines, device) for device, lines in on_gpus.items())
    if untimed := on_host.untimed + sum(lines.untimed for lines in on_gpus.values()):
        text = f"left out {counted(untimed, 'event')} without a valid time"
        warnings.append(Notice("untimed", text))
    ran = set((launches if launches.height else on_host.events)["program"].drop_nulls().unique())
    has_tf32 = hint.vendor == "nvidia" and (hint.capability or (0,))[0] >= _FIRST_WITH_TF32
    catalog = build_catalog(
        stored, ran, has_tf32=has_tf32 and launches.height > 0, devices=len(gpus)
    )
    started = max(
        (whole(plane.stats.get("profile_start_time")) or 0 for plane in planes), default=0
    )
    jitted = any(
        lines.events["hlo_module"].str.contains("^(jit|pmap)_").any() for lines in on_gpus.values()
    )
    launches = with_instructions(launches.sort("start_ns"), catalog)
    return _Profile(hint, on_host, launches, catalog, max(started, 0), jitted, warnings)


def _on_cpu(profile: _Profile) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    ran = executions.on_cpu(profile.host.events, profile.catalog)
    if not ran.height:
        raise _nothing_ran(profile)
    return ran, *cpu.launches_and_calls(ran)


def _on_gpu(
    profile: _Profile, python: pl.DataFrame, accesses: Accesses
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The executions of instructions, the launches and the calls."""
    events, launches, vendor = profile.host.events, profile.launches, profile.hint.vendor
    calls = gpu.calls_of(events, launches, vendor)
    calls = calls.with_columns(thread=host.threads_of_calls(calls, events))
    ran, execution = executions.on_gpu(launches, calls, events, profile.catalog)
    launches = launches.with_columns(
        execution=execution, external_id=execution, run=ran["run"].gather(execution)
    )
    times = launches.group_by("execution").agg(time_ns=pl.col("dur_ns").sum(), done_ns=_END.max())
    ran = ran.join(times, on="execution", maintain_order="left")
    runs, marked = executions.runs_of(ran), waits.marked_waits(python)
    spans = pl.concat([marked, waits.unmarked_waits(python, marked, runs)])
    crossings = stream_crossings(accesses, ran, launches)
    calls = waits.with_ordering(calls, launches, spans, crossings)
    grown = host.driver_allocations(events, "hip" if vendor == "amd" else "cu")
    return ran, launches, pl.concat([calls, grown], how="diagonal_relaxed")


def _steps(
    ranges: pl.DataFrame, ran: pl.DataFrame, catalog: Catalog, waited: pl.DataFrame
) -> tuple[pl.DataFrame, list[Notice]]:
    """Without marks, the calls of a function that has most of the time are the steps."""
    marked, runs = host.marked_steps(ranges), executions.runs_of(ran)
    if marked.height or not runs.height:
        return marked, []
    by_program = runs.group_by("program").agg(pl.col("time_ns").sum()).sort("time_ns", "program")
    program, time_ns = by_program.row(-1)
    main = runs.filter(program=program)
    # Whichever GPU starts first opens the step.
    main = main.with_columns(turn=pl.int_range(pl.len()).over("device"))
    main = main.unique("turn", keep="first", maintain_order=True)
    if main.height < 2 or 2 * time_ns < by_program["time_ns"].sum():
        return marked, []
    name = function_name(catalog.programs[program].name)
    end_ns = int(np.append(ints(runs["end_ns"]), bounds(waited)[1]).max())
    notice = Notice(
        "steps-guessed",
        f"no steps are marked, so each call of {shorten(name, 40)} is taken for one. "
        "jax.profiler.StepTraceAnnotation marks them",
    )
    return host.steps_of_runs(main, ranges, end_ns, name), [notice]


def _with_graph(trace: Trace, profile: _Profile, ran: pl.DataFrame, accesses: Accesses) -> Trace:
    placed = trace.ops.with_row_index("op").drop_nulls("sequence").sort("sequence")
    ran = ran.with_columns(placed["op"], placed["start_ns"])
    ran = ran.with_columns(step=step_at(trace.steps, ints(ran["start_ns"])))
    return replace(
        trace,
        ops=trace.ops.with_columns(sequence=pl.lit(None, OPS["sequence"])),
        topology=build_topology(accesses, ran) if ran.height else None,
        memory=host.memory_events(
            profile.host.events, trace.ops, trace.origin_ns - profile.started_ns
        ),
    )


def _of_joining(launches: pl.DataFrame) -> list[Notice]:
    kernels = launches.filter(
        pl.col("direction").is_null(), ~pl.col("name").str.contains("rocclr_")
    )
    whole_ns = max(float(launches["dur_ns"].sum()), 1)
    lacking = kernels.filter(pl.col("execution").is_null())
    in_buffer = IN_BUFFER | (pl.col("kind") == Kind.GRAPH)
    causes = {
        "matched-by-order": (
            launches.filter("matched"),
            "command buffers, whose kernels got their instructions by name and order. "
            f"{_WITHOUT_BUFFERS}",
        ),
        "command-buffers": (
            lacking.filter(in_buffer),
            f"command buffers, in kernels of unknown shape. {_WITHOUT_BUFFERS}",
        ),
        "no-hlo": (
            lacking.filter(~in_buffer),
            "kernels whose HLO the profile lacks, so they have no shapes. Keep the jitted "
            "functions alive until the profiler stops, and leave enable_hlo_proto on",
        ),
    }
    return [
        Notice(code, f"{format_share(share)} of the GPU's time is in {cause}")
        for code, (rows, cause) in causes.items()
        if (share := float(rows["dur_ns"].sum()) / whole_ns) > _MUCH_UNJOINED
    ]


def _nothing_ran(profile: _Profile) -> RooflightError:
    events = counted(profile.host.events.height, "event")
    said = "".join(f"; {notice.text}" for notice in (*profile.warnings, *profile.catalog.warnings))
    return RooflightError(
        f"no GPU work and no known XLA ops among its {events}{said}",
        hint="Call block_until_ready() inside jax.profiler.trace(), and look for CUPTI or ROCm "
        "errors in the program's output.",
    )
