"""`rooflight predict`."""

from typing import Annotated

import typer

from rooflight.cli import console
from rooflight.cli.outputs import Outputs
from rooflight.cli.progress import showing_progress
from rooflight.cli.report import (
    CacheTypeOption,
    CaptureOption,
    ContextLengthOption,
    DecodeBatchOption,
    DeviceOption,
    ExpertParallelOption,
    ModelConfigOption,
    StepsOption,
    TensorParallelOption,
    WeightTypeOption,
)

app = console.command_group("Predictions.")


@app.command("predict")
def predict(
    trace: Annotated[str, typer.Argument(metavar="TRACE", help="A trace of a run on a GPU.")],
    on: Annotated[
        list[str] | None,
        typer.Option(metavar="DEVICE,...|all", help="Names from `rooflight devices`, or files."),
    ] = None,
    precision: Annotated[
        str | None,
        typer.Option(metavar="tf32|bf16|fp16|fp8", help="Run the matrix work in this type."),
    ] = None,
    host_factor: Annotated[
        float, typer.Option(metavar="X", help="Multiply the host's time; 0.5 is twice as fast.")
    ] = 1.0,
    device: DeviceOption = None,
    steps: StepsOption = None,
    capture: CaptureOption = None,
    model_config: ModelConfigOption = None,
    weight_dtype: WeightTypeOption = None,
    kv_dtype: CacheTypeOption = None,
    tensor_parallel: TensorParallelOption = None,
    expert_parallel: ExpertParallelOption = None,
    context_length: ContextLengthOption = None,
    decode_batch: DecodeBatchOption = None,
    json_path: console.JsonOption = None,
    markdown: console.MarkdownOption = None,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the prediction as one offline page.")
    ] = None,
) -> None:
    """Estimate the step on other GPUs, or at another precision."""
    targets = [name.strip() for names in on or () for name in (names, *names.split(","))]
    inputs = [trace, *filter(None, [device, capture, model_config, *targets])]
    outputs = Outputs(json_path, html, inputs=inputs, markdown=markdown)
    outputs.check()
    from rooflight._api.prediction import predict as estimate

    with showing_progress("reading") as progress:
        found = estimate(
            trace,
            on=on or None,
            precision=precision,
            host_factor=host_factor,
            device=device,
            steps=steps,
            capture=capture,
            model_config=model_config,
            weight_dtype=weight_dtype,
            kv_dtype=kv_dtype,
            tensor_parallel=tensor_parallel,
            expert_parallel=expert_parallel,
            context_length=context_length,
            decode_batch=decode_batch,
            progress=progress,
        )
    if html:
        found.write_html(html)
    outputs.deliver(str(found), found._document, found.to_markdown)
