"""What a kernel's name says of its part in a layer, and of the types that it works on."""

import re
from enum import IntEnum, auto
from functools import lru_cache

from rooflight.core.architecture import INT4, MXFP4, NVFP4
from rooflight.core.communication import without_parameters
from rooflight.core.tensor import BF16, FP8, FP16, INT8, DType

_LONGEST_NAME = 2000


class Job(IntEnum):
    PRODUCT = auto()
    # Adds up the parts of the product before it.
    PRODUCT_END = auto()
    ATTENTION = auto()
    RECURRENCE = auto()
    EXPERTS = auto()
    ROUTING = auto()
    NORM = auto()
    ROPE = auto()
    CACHE_WRITE = auto()
    ACTIVATION = auto()
    ALL_REDUCE = auto()
    # A collective that moves tokens between GPUs, and does not only sum them.
    EXCHANGE = auto()
    OTHER = auto()
    UNKNOWN = auto()


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_PRODUCT_END = _words(r"split_?k_?reduce|postgsu|gemm\w*_reduce_kernel")
_GROUPED = _words(r"group(ed)?_?(dequant_)?(gemm|matmul|problem)|gemmtype\)[12]|mgrouped")
_EXPERT_PRODUCT = _words(
    r"gemm(?!a)|matmul|flatmm|^bmm_|fused_moe_(nvfp4_emulation_)?kernel|expert_triton|fmoe|marlin"
    r"|moe_wna16|moe_?stage[12]"
)
_NO_PRODUCT = _words(
    r"finalize|repack|sort|moe_?align|gemm_?(starts|strides)|problem_sizes|preprocess|reorder"
    r"|silu_mul\w*_quant"
)
_RECURRENCE = _words(r"gated_delta|gated_linear|linear_attn|ssm_scan|rwkv")
_BEFORE_ATTENTION = _words(r"metadata|prepare_varlen|kv_indices")
_INDEXING = _words(r"mqa_logits|indexer")
_EXCHANGE = _words(r"all_?gather|reduce_?scatter|all_?(to|2)_?all|a2_?a|dispatch|combine|sendrecv")
_SMALL = (
    (Job.NORM, _words(r"norm|rsqrt")),
    (Job.ROPE, _words(r"rotary|(?<!p)rope(?!rt)")),
    (Job.CACHE_WRITE, _words(r"(reshape|concat)_and_cache|store_kv|set_\w*kv_buffer")),
    (Job.ACTIVATION, _words(r"act_and_mul|(si|ge)lu\w*_mul|mul\w*_(si|ge)lu|swiglu")),
)


@lru_cache(maxsize=4096)
def job_of(family: str, kernel: str) -> Job:
    name = without_parameters(kernel[:_LONGEST_NAME].removeprefix("void "))
    function = name.partition("<")[0]
    if family == "collective":
        return Job.EXCHANGE if _EXCHANGE.search(function) else Job.ALL_REDUCE
    if _INDEXING.search(function):
        return Job.OTHER
    if family == "gemm":
        if _PRODUCT_END.search(name):
            return Job.PRODUCT_END
        if _NO_PRODUCT.search(function):
            return Job.OTHER
        return Job.EXPERTS if _GROUPED.search(name) else Job.PRODUCT
    if family == "moe":
        multiplies = _EXPERT_PRODUCT.search(function) or _GROUPED.search(name)
        return Job.EXPERTS if multiplies and not _NO_PRODUCT.search(function) else Job.ROUTING
    if family == "attention":
        if _BEFORE_ATTENTION.search(function):
            return Job.OTHER
        return Job.RECURRENCE if _RECURRENCE.search(name) else Job.ATTENTION
    # A kernel that does two of these has neither one's cost.
    jobs = [job for job, words in _SMALL if words.search(function)]
    if len(jobs) == 1:
        return jobs[0]
    return Job.UNKNOWN if family == "other" else Job.OTHER


_STORED = (
    (NVFP4, _words(r"nvfp4|nv_float4|ue4m3|(?<!mx)e2m1_?(?<!mx)e2m1")),
    (MXFP4, _words(r"e2m1|fp4|f4x2|f4gemm|a4w4|^Cijk_A[a-z]+_B[a-z]+_F4")),
    (INT4, _words(r"(?<![a-z])u?int4b?(?![a-z])|w4a(8|16)")),
    (
        FP8,
        _words(
            r"e4m3|e5m2|fp8|(?<![a-z\d])f8(?!\d)|nvjet_(sm\d+_)?q|^Cijk_A[a-z]+_B[a-z]+_[FB]8"
            r"|wvSplitKQ|w8a8_block"
        ),
    ),
    (INT8, _words(r"(?<![a-z])(int8|i8i8|s8s8)|^Cijk_A[a-z]+_B[a-z]+_I8")),
)
# These unpack weights of several types, and their names do not say which.
_UNPACKING = _words(r"marlin|machete|awq|gptq|wna16|w8a16|exllama|gemm_4bit")
_EIGHT_BITS = _words(r"a8w8|w8a8|scaled_mm")
# Only the vendors' libraries are sure to name the type of the weights, and not just the output's.
_PLAIN = (
    (BF16, re.compile(r"nvjet_(sm\d+_)?t|^Cijk_A[a-z]+_B[a-z]+_B[BS]S_|gemm_bf16bf16|bf16_s16816")),
    (FP16, re.compile(r"nvjet_(sm\d+_)?h|^Cijk_A[a-z]+_B[a-z]+_H[HS]S_|gemm_f16f16|f16_s16816")),
)
_HALF = (
    (BF16, _words(r"bf16|bfloat16")),
    (FP16, _words(r"(?<![a-z])(fp?16|half|float16)(?![a-z])")),
)
_FP8_CACHE = _words(r"e4m3|e5m2|fp8(?!KVCacheDataType)|Fp8KVCacheDataType(\)|E)[1-9]")
_PLAIN_CACHE = _words(r"Fp8KVCacheDataType(\)|E)0|kv(bfloat16|fp16)")
_FP8_INPUT = _words(r"(?<!u)e4m3|fp8|a8w|w4a8")
_WIDE_INPUT = _words(r"b?f(p)?16xb?f(p)?16x|a16w|w4a16|e2m1bfloat16")


def _first(table: tuple[tuple[DType, re.Pattern[str]], ...], kernel: str) -> DType | None:
    name = without_parameters(kernel[:_LONGEST_NAME])
    return next((dtype for dtype, words in table if words.search(name)), None)


def quantised_type(kernel: str) -> DType | None:
    return _first(_STORED, kernel)


def plain_type(kernel: str) -> DType | None:
    return None if quantised_type(kernel) else _first(_PLAIN, kernel)


def half_type(kernel: str) -> DType | None:
    return _first(_PLAIN, kernel) or _first(_HALF, kernel)


def is_quantised(kernel: str) -> bool:
    name = kernel[:_LONGEST_NAME]
    return bool(quantised_type(kernel) or _UNPACKING.search(name) or _EIGHT_BITS.search(name))


def input_type(kernel: str, weights: DType, wide: DType) -> DType:
    """What a product with quantised weights computes in. In doubt, the faster type."""
    name = kernel[:_LONGEST_NAME]
    if _UNPACKING.search(name) or _WIDE_INPUT.search(name):
        return wide
    if weights.block == 1:
        return weights
    if _FP8_INPUT.search(name) and weights != NVFP4:
        return FP8
    return wide if weights.name == "int4" else weights


def has_fp8_cache(kernel: str) -> bool | None:
    """Of an attention kernel or a cache write. None where the name does not tell."""
    name = kernel[:_LONGEST_NAME]
    return False if _PLAIN_CACHE.search(name) else True if _FP8_CACHE.search(name) else None
