"""The words for JAX, where the general ones do not serve."""

from rooflight.findings.advice.general import BF16_ROUNDS, FP16_OVERFLOWS, TF32_ROUNDS
from rooflight.findings.advice.needs import Need

_COMMAND_BUFFERS = (
    "XLA can replay launches as graphs (command buffers). Check that XLA_FLAGS does not empty "
    "--xla_gpu_enable_command_buffer. Some releases also turn them off while profiling, so record "
    "again with --xla_enable_command_buffers_during_profiling=true there."
)
_JAX_GEMM = (
    "XLA times cuBLAS and Triton kernels for each product. Compare with "
    "XLA_FLAGS=--xla_gpu_enable_triton_gemm=false, and check that --xla_gpu_autotune_level "
    "is not 0."
)
_JAX_TF32 = (
    'Drop precision="highest", or set jax_default_matmul_precision to "tensorfloat32". '
    f"{TF32_ROUNDS}"
)
_JAX_DTYPE = "Compute in jnp.{}: give the layers that dtype, or cast the products' operands"
_JAX_POOL = (
    "Let JAX keep its pool: unset XLA_PYTHON_CLIENT_ALLOCATOR, and leave "
    "XLA_PYTHON_CLIENT_PREALLOCATE on."
)
_JAX_REMAT = (
    "If memory is to spare, take jax.checkpoint (remat) off some layers, or let it keep the "
    "products with policy=jax.checkpoint_policies.dots_with_no_batch_dims_saveable."
)
_JAX_ROOM = "JAX's pool ends at XLA_PYTHON_CLIENT_MEM_FRACTION of the memory, 75% by default."
_JAX_PREFETCH = (
    "Call jax.device_put on the next batch while the step before it runs, and pass the result."
)
_JAX_OVERLAP = "XLA_FLAGS=--xla_gpu_enable_latency_hiding_scheduler=true"
FOR_JAX = {
    Need.WARM_UP: "Call each jitted function once with the same shapes, and block_until_ready() "
    "on its result, before you start the profiler.",
    Need.SKIP_CAPTURE: "XLA builds its command buffers in the first calls. Run a few steps before "
    "you start the profiler.",
    **dict.fromkeys(
        (Need.SEE_HOST_CODE, Need.MARK_HOST_CODE),
        "The profile does not show what runs here. Mark the code with "
        "jax.profiler.TraceAnnotation, or move it into a function of its own.",
    ),
    Need.PREPARE_AHEAD: "It runs just before an upload. Prepare the next batch in a worker while "
    "the GPU runs, and read no result in between.",
    Need.STOP_RECOMPILING: "It traces or compiles again and again. Call jax.jit once, outside the "
    "loop, and keep shapes and static arguments the same; JAX_EXPLAIN_CACHE_MISSES=1 says why.",
    Need.LESS_OVERHEAD: "It grows with the number of calls and of arrays. Put the whole step "
    "under one jax.jit.",
    Need.PLACE_ARGUMENTS: "Much of it moves or reshards arrays. Place them with jax.device_put "
    "and the sharding that the function expects: once if they stay the same, else a step ahead.",
    Need.FEWER_ARGUMENTS: "The step is one jitted call already, whose cost grows with its arrays "
    "and devices. Pass and return fewer arrays, or run several steps in one call with "
    "jax.lax.scan.",
    Need.CAPTURE: _COMMAND_BUFFERS,
    Need.CAPTURE_ELSEWHERE: _COMMAND_BUFFERS,
    Need.CAPTURE_THE_REST: "These run outside XLA's command buffers. Put the whole step under "
    "one jax.jit; --xla_gpu_enable_command_buffer in XLA_FLAGS lists the kinds that it captures.",
    Need.JIT_THE_STEP: "These ops are dispatched one by one. Put the whole step under one "
    "jax.jit, which fuses them and launches them together.",
    Need.DROP_READBACK: "Look here for float(), .item(), np.asarray(), print() or an array in an "
    "`if`. Keep the value on the GPU, or fetch it with jax.device_get every few steps.",
    Need.DROP_SYNC: "Drop block_until_ready() unless you are timing. JAX orders the work by "
    "itself, and can then run ahead of the GPU.",
    Need.PIN_UPLOAD: _JAX_PREFETCH,
    Need.UNBLOCK_COPY: _JAX_PREFETCH,
    Need.PIN_DOWNLOAD: "Start the copy early with copy_to_host_async(), or copy less.",
    Need.OVERLAP_COPY: f"{_JAX_PREFETCH} For a result, call copy_to_host_async() and read it a "
    "step later.",
    Need.BATCH_COPIES: "Each NumPy array or Python number that a jitted function gets is an "
    "upload. Put constants on the GPU once with jax.device_put, and pack the rest into one.",
    Need.KEEP_ON_GPU: "If these bytes do not change, upload them once with jax.device_put, and "
    "pass that array instead of NumPy's.",
    Need.RESHAPE_TINY_GEMMS: "These are many tiny matrices, which libraries serve badly. Rewrite "
    "them as one larger einsum, or as a Pallas kernel.",
    Need.TUNE_GEMM: _JAX_GEMM,
    Need.TUNE_GEMM_ON_AMD: _JAX_GEMM.replace("cuBLAS", "hipBLASLt"),
    Need.TUNE_CONV: "XLA times the library's algorithms unless --xla_gpu_autotune_level is 0. "
    "Keep the channels a multiple of 8. If the stride equals the window, reshape and use a "
    "product.",
    Need.TUNE_ATTENTION: "Compare {attention} with the Pallas kernels in "
    "jax.experimental.pallas.ops.gpu at this shape.",
    Need.TUNE_FUSED: "XLA generated this kernel. Look at whether it transposes, or reduces over "
    "an outer axis, and reorder the array's axes to avoid that; or write it in Pallas.",
    Need.TUNE_ON_CPU: "Check how many cores the process has, or batch small calls with jax.vmap.",
    Need.FUSE_CHAIN: "These ops run one by one. Put them under one jax.jit, which fuses them.",
    Need.FUSE_ATTENTION: "Replace the two products and the softmax with {attention}. That takes "
    "16-bit operands.",
    Need.HIDE_COMMUNICATION: f"Let XLA run other work during this {{kind}}: {_JAX_OVERLAP}, with "
    "JAX_ENABLE_PGLE=true for measured times.",
    Need.SPLIT_AROUND_COLLECTIVE: f"Try {_JAX_OVERLAP}. If the next op needs this result, shard "
    "the arrays differently, or split the batch so that one half is sent while the other "
    "is computed.",
    Need.SEND_LESS: "Look at whether it can send less: a narrower dtype, another sharding, or a "
    "mesh axis that stays on one machine.",
    Need.OVERLAP_SENDS: f"Try {_JAX_OVERLAP}. In a pipeline, use more micro-batches and stages of "
    "equal length.",
    Need.MERGE_COLLECTIVES: "Let XLA combine them: in XLA_FLAGS, raise "
    "--xla_gpu_all_reduce_combine_threshold_bytes, or its like for all_gather or reduce_scatter.",
    Need.ALLOW_TF32: _JAX_TF32,
    Need.ALLOW_TF32_ON_AMD: _JAX_TF32,
    Need.USE_BF16: f"{_JAX_DTYPE.format('bfloat16')}. {BF16_ROUNDS}",
    Need.USE_FP16: f"{_JAX_DTYPE.format('float16')}. {FP16_OVERFLOWS}",
    Need.TRAIN_IN_FP16: f"{_JAX_DTYPE.format('float16')}, and scale the loss. {FP16_OVERFLOWS}",
    Need.NARROW_THE_REST: "They may be kept in FP32 on purpose. If not, look for a float32 operand "
    "that promotes the other, cast it to the model's dtype, and check the accuracy.",
    Need.STOP_CHECKPOINTING: "They would fit the GPU, so remove jax.checkpoint (remat). "
    f"{_JAX_ROOM}",
    Need.CHECKPOINT_LESS: "Not all may fit. Take jax.checkpoint (remat) off about {share} of the "
    f"layers, which the gain assumes. {_JAX_ROOM}",
    **dict.fromkeys((Need.TRY_FEWER_CHECKPOINTS, Need.CHECK_ROOM, Need.RECORD_ROOM), _JAX_REMAT),
    **dict.fromkeys(
        (Need.REUSE_MEMORY, Need.RELIEVE_MEMORY, Need.KEEP_POOL, Need.DROP_EMPTY_CACHE), _JAX_POOL
    ),
    Need.STOP_GROWING: "The pool keeps growing. Donate the arguments that a step replaces "
    "(donate_argnums), and leave XLA_PYTHON_CLIENT_PREALLOCATE on.",
}
JAX_ATTENTION = {
    "cuda": 'jax.nn.dot_product_attention(..., implementation="cudnn")',
    "hip": "Transformer Engine's fused attention",
}
