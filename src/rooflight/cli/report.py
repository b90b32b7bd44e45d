"""`rooflight report`."""

from typing import Annotated, Any

import typer

from rooflight.cli import console
from rooflight.cli.outputs import Outputs, deliver_report
from rooflight.cli.progress import showing_progress
from rooflight.core.errors import RooflightError
from rooflight.core.text import quoted

app = console.command_group("Reports.")

_TABLES = ("module", "stage", "op", "memory")

DeviceOption = Annotated[
    str | None,
    typer.Option(
        "--device",
        "--gpu-arch-json-path",
        metavar="NAME|FILE",
        help="A name from `rooflight devices`, a device file or a TraceLens arch file. "
        "By default the trace tells.",
    ),
]
StepsOption = Annotated[
    str | None,
    typer.Option(
        "--steps",
        "--step",
        metavar="LIST",
        help="Only these steps: 3, 3-5, 3,7, first, last or a phase.",
    ),
]
CaptureOption = Annotated[
    str | None,
    typer.Option(metavar="FILE|DIR", help="The trace of the graphs' capture, for their shapes."),
]
ModelConfigOption = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A Hugging Face config.json, for sizes that no trace holds."),
]
WeightTypeOption = Annotated[
    str | None,
    typer.Option(metavar="TYPE", help="How the weights are stored: bf16, fp8, mxfp4, int4, ..."),
]
CacheTypeOption = Annotated[
    str | None, typer.Option(metavar="TYPE", help="How the KV cache is stored: bf16, fp8, ...")
]
TensorParallelOption = Annotated[
    int | None, typer.Option(metavar="N", help="The GPUs that share each layer's matrices.")
]
ExpertParallelOption = Annotated[
    int | None, typer.Option(metavar="N", help="The GPUs that share the experts.")
]
ContextLengthOption = Annotated[
    int | None,
    typer.Option(metavar="N", help="The mean length of decoding requests, if no step states it."),
]
DecodeBatchOption = Annotated[
    int | None,
    typer.Option(metavar="N", help="The requests that each step decodes, if no step states it."),
]
HtmlOption = Annotated[
    str | None, typer.Option("--html", metavar="FILE", help="Write the report as one offline page.")
]


@app.command("report")
def report(
    context: typer.Context,
    traces: Annotated[
        list[str],
        typer.Argument(
            metavar="TRACE...",
            help="A profiler trace, or - for standard input; or a folder, archive, glob or list "
            "of them, one a rank.",
        ),
    ],
    device: DeviceOption = None,
    steps: StepsOption = None,
    json_path: console.JsonOption = None,
    html: HtmlOption = None,
    markdown: console.MarkdownOption = None,
    perfetto: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write a typical step, or --steps, as a small trace."),
    ] = None,
    export: Annotated[
        str | None,
        typer.Option(metavar="DIR|FILE.xlsx", help="Write the tables to a folder or a workbook."),
    ] = None,
    export_format: Annotated[
        str, typer.Option(metavar="csv|parquet", help="Of the files in an export folder.")
    ] = "csv",
    capture: CaptureOption = None,
    model_config: ModelConfigOption = None,
    weight_dtype: WeightTypeOption = None,
    kv_dtype: CacheTypeOption = None,
    tensor_parallel: TensorParallelOption = None,
    expert_parallel: ExpertParallelOption = None,
    context_length: ContextLengthOption = None,
    decode_batch: DecodeBatchOption = None,
    execution_trace: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="PyTorch's execution trace of the same run, for data edges."
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Analyse the ranks on this Dask scheduler."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Local processes for the ranks. By default, one a core."
        ),
    ] = None,
    library: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE", help="Check the attention shapes against a kernel library."
        ),
    ] = None,
    scale: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OP=FACTOR",
            help="What if this op, family, module or pattern took FACTOR times as long?",
        ),
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="OP", help="What if this op did not run?")
    ] = None,
    remove_sync: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PLACE", help="What if this call, op or source line did not block? Or: all."
        ),
    ] = None,
    as_graph: Annotated[
        bool, typer.Option("--as-graph", help="What if the step were captured as a graph?")
    ] = False,
    by: Annotated[
        str | None,
        typer.Option(metavar="TABLE", help=f"Print a longer table: by {', '.join(_TABLES)}."),
    ] = None,
    tokens: Annotated[
        float | None, typer.Option(metavar="N", help="Tokens of a step on one GPU, for their rate.")
    ] = None,
    samples: Annotated[
        float | None, typer.Option(metavar="N", help="The same for samples.")
    ] = None,
) -> None:
    """Say why a step is slow, what to fix first and how much that would gain."""
    from rooflight._api.head_start import head_start

    if len(traces) == 1 and not cluster:
        context.with_resource(head_start(traces[0]))
    options: dict[str, Any] = {
        "device": device,
        "steps": steps,
        "capture": capture,
        "model_config": model_config,
        "weight_dtype": weight_dtype,
        "kv_dtype": kv_dtype,
        "tensor_parallel": tensor_parallel,
        "expert_parallel": expert_parallel,
        "context_length": context_length,
        "decode_batch": decode_batch,
        "execution_trace": execution_trace,
        "libraries": library or (),
    }
    what_if: dict[str, Any] = {
        "scale": dict(map(_factor, scale or ())),
        "remove": remove or (),
        "remove_sync": remove_sync or (),
        "graph": as_graph,
    }
    inputs = [
        *traces,
        *filter(None, [device, capture, model_config, execution_trace, *(library or ())]),
    ]
    outputs = Outputs(json_path, html, export, export_format, inputs, markdown, perfetto)
    outputs.check()
    if by not in (None, *_TABLES):
        raise RooflightError(
            f"there is no table by {quoted(by)}", hint=f"Give one of: {', '.join(_TABLES)}."
        )
    from rooflight.cli.job import rank_paths, report_job
    from rooflight.core.copies import keeping_copies

    with keeping_copies():
        if paths := rank_paths(traces, always=bool(cluster)):
            if any(what_if.values()):
                raise RooflightError(
                    "what-if replays one trace", hint="Name the trace of one rank."
                )
            if (by, tokens, samples) != (None, None, None):
                raise RooflightError(
                    "--by, --tokens and --samples are for one trace",
                    hint="Name the trace of one rank.",
                )
            report_job(paths, options, outputs, cluster=cluster, workers=workers)
            return
        from rooflight._api.report import Report, analyze

        outputs.check(Report._TABLES)
        with showing_progress("reading") as progress:
            found = analyze(traces[0], progress=progress, tokens=tokens, samples=samples, **options)
    deliver_report(found, outputs, what_if if any(what_if.values()) else None, by)


def _factor(text: str) -> tuple[str, float]:
    name, _, factor = text.rpartition("=")
    try:
        return name or text, float(factor if name else "")
    except ValueError:
        raise RooflightError(
            f"cannot read --scale {text}", hint="Write OP=FACTOR, such as --scale aten::mm=0.5."
        ) from None
