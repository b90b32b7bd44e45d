"""Analysing the traces of all ranks of a job."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from rooflight._api.job import tasks
from rooflight._api.job.cluster import cluster_workers
from rooflight._api.job.workers import Lost, Runner, local_workers, run_here
from rooflight._api.results import BaseReport
from rooflight._api.serving import checked_deployment
from rooflight.analysis.ranks.job import Job
from rooflight.analysis.ranks.on_time import if_on_time
from rooflight.analysis.ranks.summary import Failure, Summary, number_ranks
from rooflight.core.copies import keeping_copies
from rooflight.core.device import Device
from rooflight.core.errors import RooflightError
from rooflight.core.files import StrPath, write_file
from rooflight.core.forks import require_working_polars
from rooflight.core.paths import anchored, is_url
from rooflight.core.processes import usable_cores
from rooflight.core.schemas.job import JobDocument
from rooflight.core.schemas.report import FindingEntry
from rooflight.core.serving import Deployment
from rooflight.devices import load_device
from rooflight.findings.job import straggler
from rooflight.findings.rule import NotCheckedError
from rooflight.readers.job_files import JobFiles, find_files
from rooflight.readers.model_config import read_model_config
from rooflight.report.job import tables as job_tables
from rooflight.report.job.document import job_document
from rooflight.report.job.markdown import job_markdown
from rooflight.report.job.terminal import job_summary

Progress = Callable[[float], None]


class JobReport(BaseReport[JobDocument]):
    """What `analyze_job` found. `str(report)` is the terminal summary."""

    _TABLES = ("ranks", "collectives", "findings", "budget")

    def __init__(self, document: JobDocument, inputs: Iterable[StrPath]) -> None:
        self._built = document
        self._inputs = anchored(inputs)

    def _build_document(self) -> JobDocument:
        return self._built

    def __str__(self) -> str:
        return job_summary(self._document)

    def to_markdown(self) -> str:
        return job_markdown(self._document)

    @property
    def ranks(self) -> pl.DataFrame:
        """A row per rank, with its waiting and its budget."""
        return job_tables.ranks_table(self._document)

    @property
    def collectives(self) -> pl.DataFrame:
        """A row per kind and size of collective, longest first."""
        return job_tables.collectives_table(self._document)

    def write_html(self, path: StrPath) -> None:
        """Write the report as one page that needs no network."""
        self._write_page(path, None)

    def _write_page(self, path: StrPath, command: str | None) -> None:
        from rooflight.report.job.page import job_page

        write_file(path, job_page(self._document, command), inputs=self._inputs)


@keeping_copies()
def analyze_job(
    traces: StrPath | Iterable[StrPath],
    *,
    device: StrPath | Device | None = None,
    steps: int | str | Iterable[int | str] | None = None,
    capture: StrPath | None = None,
    model_config: StrPath | None = None,
    libraries: str | Iterable[str] = (),
    workers: int | None = None,
    cluster: str | None = None,
    progress: Callable[[float], None] | None = None,
    weight_dtype: str | None = None,
    kv_dtype: str | None = None,
    tensor_parallel: int | None = None,
    expert_parallel: int | None = None,
    context_length: int | None = None,
    decode_batch: int | None = None,
) -> JobReport:
    """Analyse the ranks of a job in parallel, and match their collectives.

    `traces` is a folder, a glob or a list of them and of files; each may be an fsspec URL.
    `workers` is the number of local processes, by default one a core.
    `cluster` is the address of a Dask scheduler, whose workers are used instead.
    `progress` is called with the share of the ranks that is done.
    The other arguments are those of `analyze`, and apply to every rank.
    """
    paths = [traces] if isinstance(traces, str | os.PathLike) else traces
    options = {
        "device": device,
        "steps": steps if isinstance(steps, int | str | None) else list(steps),
        "capture": capture,
        "model_config": model_config,
        "weight_dtype": weight_dtype,
        "kv_dtype": kv_dtype,
        "tensor_parallel": tensor_parallel,
        "expert_parallel": expert_parallel,
        "context_length": context_length,
        "decode_batch": decode_batch,
        "libraries": [libraries] if isinstance(libraries, str) else list(libraries),
    }
    return analyze_files(
        find_files([os.fspath(path) for path in paths]), options, cluster, workers, progress
    )


def analyze_files(
    files: JobFiles,
    options: dict[str, Any],
    cluster: str | None,
    workers: int | None,
    progress: Progress | None,
) -> JobReport:
    require_working_polars()
    given = [options["device"], options["capture"], options["model_config"], *options["libraries"]]
    setup = tasks.make_setup(_portable(options))
    with _runner(files.traces, cluster, workers) as run:
        summaries, failures = _summarise(run, files.traces, setup, progress)
        job = Job(number_ranks(summaries), failures, files.ignored)
        late = _straggler(run, job, setup)
    paths = [path for path in given if isinstance(path, str | os.PathLike)]
    inputs = [*files.arguments, *files.traces, *paths]
    return JobReport(job_document(job, late), inputs)


def _absolute(path: StrPath) -> str:
    """A cluster's workers have another working directory."""
    return os.fspath(path if is_url(os.fspath(path)) else Path(path).absolute())


def _portable(options: dict[str, Any]) -> dict[str, Any]:
    """A bad device or config is refused here, once, rather than after reading every rank."""
    device, config, capture = options["device"], options["model_config"], options["capture"]
    checked_deployment(config, *(options.get(setting.name) for setting in fields(Deployment)))
    if config is not None:
        read_model_config(config)
    return options | {
        "device": device if isinstance(device, Device | None) else load_device(device),
        "model_config": config and _absolute(config),
        "capture": capture and _absolute(capture),
        "libraries": [
            _absolute(library) if Path(library).exists() else library
            for library in options["libraries"]
        ],
    }


def _runner(
    traces: list[str], cluster: str | None, workers: int | None
) -> AbstractContextManager[Runner]:
    if workers is not None and (cluster or workers < 1):
        raise RooflightError(
            "a cluster has its own workers" if cluster else f"cannot run with {workers} workers",
            hint="Give either a cluster's address or a number of local workers from 1.",
        )
    if cluster:
        return cluster_workers(cluster)
    if any("memory://" in path for path in traces):  # no other process can see these
        return nullcontext(run_here)
    return local_workers(min(workers or usable_cores(), len(traces)))


def _summarise(
    run: Runner, paths: list[str], setup: tasks.Setup, progress: Progress | None
) -> tuple[list[Summary], list[Failure]]:
    results: dict[int, Summary | Failure] = {}
    work = [partial(tasks.summarise, _absolute(path), setup) for path in paths]
    for place, result in run(work):
        lost = isinstance(result, Lost)
        results[place] = replace(Failure("", result.reason) if lost else result, path=paths[place])
        if progress:
            progress(len(results) / len(paths))
    in_order = [results[place] for place in range(len(paths))]
    failures = [outcome for outcome in in_order if isinstance(outcome, Failure)]
    if len(failures) == len(paths):
        others = f" (and none of the other {len(paths) - 1:,} could be read)" if paths[1:] else ""
        first = failures[0]
        raise RooflightError(first.reason + others, path=first.path, hint=first.hint)
    return [outcome for outcome in in_order if isinstance(outcome, Summary)], failures


def _straggler(run: Runner, job: Job, setup: tasks.Setup) -> FindingEntry | None:
    try:
        straggler.check(job)
    except NotCheckedError:
        return None
    if (on_time := if_on_time(job)) is None:
        return None
    if on_time.edit is None:
        return straggler.describe(job, on_time, None)
    path = _absolute(on_time.witness.rank.summary.path)
    [(_, saving)] = run([partial(tasks.replay, path, setup, on_time.edit)])
    return straggler.describe(job, on_time, None if isinstance(saving, Failure | Lost) else saving)
