"""The family of a kernel that has no op, from its name: graph replay and system profilers."""

import re
from functools import lru_cache

from rooflight.core.communication import communicates, without_parameters

# The first match wins, so the specific come before the general: `fused_moe_gemm` is MoE,
# `implicit_gemm` a convolution, and `softmax` within an attention kernel's name is attention.
_PATTERNS = (
    ("attention", r"^triton_tem_\w*flex_(attention|decoding)"),
    ("gemm", r"^triton_tem_(\w*_)?(mm|addmm|bmm|baddbmm)(_|$)"),
    ("conv", r"^triton_tem_\w*convolution"),
    ("fused", r"^triton_(poi|red|per|spl|for|mix|tem|unk)_|^triton_(_\d\w*)?$|^nvfuser_"),
    ("copy", r"reshape_and_cache|concat_and_cache|store_kv|set_\w*kv_buffer|copy_blocks"),
    (
        "moe",
        r"(?<![a-z])f?moe|moe_?(gemm|sort|align|sum|mxgemm)|routing|expert|matmul_ogs|topk_?gating"
        r"|topk_?softmax|grouped_?topk|bitmatrix|^_topk_forward|^bmm_\w*_dynbatch|mm_ids_helper"
        r"|^_finalize_matmul|^_reduce_grouped|^_compute_writeback_idx",
    ),
    (
        "attention",
        r"attention|attn|fmha|flash_?(fwd|bwd|infer::batch|mla)|flash::|sdpa|(?<![a-z])mha"
        r"|(?<![a-z])mla[_:]|^(aiter::)?pa_|batch(prefill|decode)|merge_?states?|reduce_segments"
        r"|^bwd_(kernel_d|preprocess|kernel_fuse)|^_fwd_(grouped_)?kernel(_stage\d)?$|\bxqa"
        r"|gated_delta|gated_linear|rwkv_wkv|ssm_scan",
    ),
    (
        "norm",
        r"(layer|rms|batch|group|instance|l2)_?norm|\bnorm_f\d\d|bn_(fw|bw)|rowwisemoments"
        r"|gammabeta|cucompute(part)?grad|computefusedparams|computeinternalgradients"
        r"|computebackwardfusedparams|^_?ln_(fwd|bwd)|::ln_(fwd|bwd)",
    ),
    ("copy", r"nchwtonhwc|nhwctonchw|tensortransform|batched_transpose|transpose_[nc]|addpadding"),
    (
        "conv",
        r"conv(?!er[tsg])|igemm_(fwd|bwd|wrw)|implicit_?gemm|fprop|[dw]grad|winograd|im\dd?2col|im2col"
        r"|col2im|scudnn|miopensp3",
    ),
    (
        "gemm",
        r"gemm(?!a(?![a-z])|a_?(rms|fused|norm|gelu))|gemv|^cijk_|^custom_cijk|nvjet|matmul|mul_mat|splitkreduce|wvsplitk|llmm|marlin"
        r"|machete|^bmm_|scaled_mm|\bdot_kernel|cublas",
    ),
    ("softmax", r"soft_?max"),
    ("optimizer", r"multi_tensor_apply|(?<!h)adam(?!ard)|adagrad|\blamb_|sgd"),
    ("loss", r"nll_loss|cross_?entropy|ctc_loss|mse_kernel|mse_backward"),
    ("embedding", r"embedding_?(bag|backward|forward|codegen)|compute_grad_weight|sum_and_scatter"),
    ("pooling", r"pool(?!ed)|upsample|upscale|grid_sampler"),
    ("elementwise", r"rotary|(?<!p)rope(?!rt)|act_and_mul|(si|ge)lu_and_mul|quant(?!ile)"),
    (
        "index",
        r"index_?(elementwise|select|func|put|fill|kernel)|indexing_backward|gather|scatter"
        r"|[gs]et_rows|kv_indices|compute_position|slot_mapping",
    ),
    (
        "copy",
        r"copy|memcpy|memset|catarray|fillfunctor|fillbuffer|\bcpy_|concat|transpose|\bpad_"
        r"|_pad\dd|distribution_|arange|subtensorop|convert_unary|\bflip_|\broll_|k_repeat|permute",
    ),
    ("reduction", r"reduce|reduction|scan|sort|top_?k|arg_?max|cumsum|sum_rows|cub::|rocprim"),
    (
        "elementwise",
        r"elementwise|pointwise|bin_bcast|unary_|binary_|dropout|silu|gelu|relu|glu|sigmoid"
        r"|activation|\b(scale|clamp|add|mul|softcap|diag_mask_inf)_(f\d\d|id|kernel)|optensor",
    ),
)
_FAMILIES = [(family, re.compile(pattern)) for family, pattern in _PATTERNS]
# PyTorch's generic loops are told apart by the functor in their template arguments.
_GENERIC_LOOP = re.compile(r"at::native::\w*elementwise_kernel")


@lru_cache(maxsize=4096)
def kernel_family(name: str) -> str | None:
    """None when the name does not tell."""
    if communicates(name):
        return "collective"
    whole = name[:2000].lower().removeprefix("void ").removesuffix(".kd")
    function = without_parameters(whole.partition("<")[0])
    for text in (whole,) if _GENERIC_LOOP.search(function) else (function, whole):
        if family := next((family for family, known in _FAMILIES if known.search(text)), None):
            return family
    return None
