"""The columns of rocprofv3's CSV files, in the layouts from 2024 on."""

from dataclasses import replace

import polars as pl

from rooflight.core.device import DeviceHint
from rooflight.core.errors import RooflightError
from rooflight.core.notices import Notice
from rooflight.core.trace import Trace
from rooflight.readers.source import Source
from rooflight.readers.system import csv_runs
from rooflight.readers.system.csv_runs import Header, Table
from rooflight.readers.system.records import NO_CALLS
from rooflight.readers.system.rocm import GRID, WORKGROUP, Run, run_to_trace
from rooflight.readers.system.sheet import Sheet, read_sheet

_AGENT = "agent|gpu|cpu"
_NAME_THE_RUN = "Name the run's folder, or its kernel_trace.csv (written with --kernel-trace)."
_RECORD = "Record with `rocprofv3 --runtime-trace --output-format csv`."
_NOT_A_KERNEL_TRACE = {
    Table.COPIES: ("it lists the copies of a rocprofv3 run, not its kernels", _NAME_THE_RUN),
    Table.REGIONS: (
        "it lists the calls or ranges of a rocprofv3 run, not its kernels",
        _NAME_THE_RUN,
    ),
    Table.AGENTS: ("it lists the devices of a rocprofv3 run, not its kernels", _NAME_THE_RUN),
    Table.STATISTICS: ("it is a summary, with no time for each kernel", _NAME_THE_RUN),
    Table.COUNTERS: ("it lists hardware counters, which Rooflight does not read", _NAME_THE_RUN),
    Table.LEGACY: ("it is from the legacy rocprof, which Rooflight does not read", _RECORD),
    Table.NSIGHT: (
        "it is a table from `nsys stats`, which Rooflight does not read",
        "Give the .sqlite file that `nsys stats` or `nsys export --type sqlite` wrote.",
    ),
    Table.INCOMPLETE_KERNELS: (
        "this kernel trace has lost its Kernel_Name, Start_Timestamp or End_Timestamp column",
        "Use the file that rocprofv3 wrote.",
    ),
}


def read_csv(source: Source) -> Trace:
    files, unread = _files(source)
    run = Run()
    for path, header in files.items():
        _add(run, read_sheet(source if path == source.path else Source(path), header))
    trace = run_to_trace(run, source.path, "rocprofv3 CSV")
    if unread:
        kept = [warning for warning in trace.warnings if warning.kind != NO_CALLS]
        note = Notice(
            "one-file-of-run",
            "only this file was read; name its folder to read the run's other files with it",
        )
        trace = replace(trace, warnings=(*kept, note))
    return trace


def _add(run: Run, sheet: Sheet) -> None:
    if sheet.header.table == Table.KERNELS:
        run.kernels.append(_kernels(sheet))
    elif sheet.header.table == Table.COPIES:
        run.copies.append(_copies(sheet))
    elif sheet.header.table == Table.REGIONS:
        domain = sheet.text("domain").cast(pl.Categorical)
        run.regions.append(_spans(sheet, "function").with_columns(domain=domain))
    else:
        run.gpus |= _gpus(sheet)
    run.warnings += sheet.warnings


def _files(source: Source) -> tuple[dict[str, Header], bool]:
    """The files to read, and whether more of the run lie unread beside them."""
    if source.is_folder:
        return csv_runs.run_in_folder(source.path) or {}, False
    header = csv_runs.find_header(source.head)
    if header is None or header.table != Table.KERNELS:
        cause, hint = _NOT_A_KERNEL_TRACE[header.table if header else Table.INCOMPLETE_KERNELS]
        raise RooflightError(cause, hint=hint)
    # Where runs share a folder, a kernel trace is the only name that a run has.
    others, shared = csv_runs.companions(source.path)
    return {source.path: header} | (others if shared else {}), bool(others) and not shared


def _spans(sheet: Sheet, name: str) -> pl.DataFrame:
    start, end = sheet.times()
    columns = {
        "name": sheet.trimmed(name),
        "start": start,
        "end": end,
        # Only files exported from rocpd tell processes apart, in every table.
        "process": sheet.text("guid").cast(pl.Categorical),
        "thread": sheet.numbers("threadid"),
        "correlation": sheet.numbers("correlationid"),
        "stream": sheet.numbers("streamid"),
    }
    return pl.DataFrame(columns)


def _kernels(sheet: Sheet) -> pl.DataFrame:
    return _spans(sheet, "kernelname").with_columns(
        device=sheet.numbers("agentid", "gpuid", label=_AGENT),
        queue=sheet.numbers("queueid"),
        **{name: sheet.numbers(name.replace("_", "size")) for name in GRID + WORKGROUP},
    )


def _copies(sheet: Sheet) -> pl.DataFrame:
    return _spans(sheet, "direction").with_columns(
        source=sheet.numbers("sourceagentid", label=_AGENT),
        target=sheet.numbers("destinationagentid", label=_AGENT),
        bytes=sheet.numbers("bytes", "size"),
    )


def _gpus(sheet: Sheet) -> dict[int, DeviceHint]:
    agents = zip(
        sheet.trimmed("agenttype"),
        sheet.numbers("logicalnodeid", "nodeid"),
        sheet.text("productname"),
        sheet.text("name"),
        sheet.numbers("cucount"),
        strict=True,
    )
    return {
        number: DeviceHint(name=name, arch=arch, multiprocessors=units)
        for kind, number, name, arch, units in agents
        if kind == "GPU" and number is not None
    }
