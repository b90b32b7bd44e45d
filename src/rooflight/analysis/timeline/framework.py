"""What ran the model, which decides the advice that fits."""

from enum import StrEnum

import polars as pl

from rooflight.core.annotations import SGLANG_STEP, VLLM_STEP
from rooflight.core.trace import Trace


class Framework(StrEnum):
    EAGER = "eager PyTorch"
    COMPILED = "compiled PyTorch"
    VLLM = "vLLM"
    SGLANG = "SGLang"
    GGML = "ggml"
    JAX = "JAX"
    # Or any framework that leaves no mark in the trace.
    RUNTIME = "CUDA or HIP"


_SGLANG = rf"{SGLANG_STEP}|^(sglang\w*|sgl_kernel)::|sglang[/\\]srt[/\\]"
_VLLM = rf"{VLLM_STEP}|^vllm::|^void vllm::|(^|[/\\])vllm[/\\]"
INDUCTOR_KERNEL = r"^triton_(poi|red|per|tem|for)_"
_COMPILED = rf"{INDUCTOR_KERNEL}|^Torch-Compiled Region|^CompiledFunction"
_PYTORCH = r"^aten::|at::native|_ZN2at6native|^ProfilerStep#"
_GGML = r"ggml|\b(mul_mat_(vec_)?[qf]|quantize_q8_1|flash_attn_(ext|tile)_)"


def find_framework(trace: Trace) -> Framework:
    if trace.framework == "ggml":
        return Framework.GGML
    if trace.framework == "jax":
        return Framework.JAX
    names = pl.concat(
        [trace.launches["name"].unique(), trace.op_nest.names, trace.frame_nest.names]
    )
    # SGLang comes first, since it also runs vLLM's ops and writes its annotations.
    for pattern, framework in (
        (_SGLANG, Framework.SGLANG),
        (_VLLM, Framework.VLLM),
        (_COMPILED, Framework.COMPILED),
        (_PYTORCH, Framework.EAGER),
        (_GGML, Framework.GGML),
    ):
        if names.str.contains(pattern).any():
            return framework
    return Framework.RUNTIME
