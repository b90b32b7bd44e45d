"""The words for every need: in general, and for PyTorch and the engines where they differ.

The flags are those of vLLM 0.35 and SGLang 1.0.
"""

from rooflight.analysis.timeline.framework import Framework
from rooflight.findings.advice.needs import Need

_ANY = None
_TORCH, _COMPILED = Framework.EAGER, Framework.COMPILED
_VLLM, _SGLANG, _GGML = Framework.VLLM, Framework.SGLANG, Framework.GGML
_GGML_KERNEL = "Try a newer llama.cpp build, or tune this op's kernel for the device."
_GGML_GEMM = "Try another quantisation type or batch size (-ub), or a build tuned for this device."
_ENGINE_ATTENTION = "Compare the other choices of --attention-backend at this batch."
_ENGINE_WARM_UP = "Send requests of the same sizes before you start the profiler."
_TUNABLE_OP = "Let TunableOp pick the kernels for these shapes: PYTORCH_TUNABLEOP_ENABLED=1."
TF32_ROUNDS = "TF32 rounds the factors to about 3 digits, so check the accuracy."
BF16_ROUNDS = "BF16 keeps 2 to 3 digits, so check the accuracy."
FP16_OVERFLOWS = "FP16 keeps 3 digits and overflows at 65,504, so check the accuracy."
_AUTOCAST = 'Run the forward pass under torch.autocast("cuda", dtype=torch.{})'
_CHANNELS_LAST = "Convert the model and its inputs with .to(memory_format=torch.{layout})"
_REUSE = "Allocate these buffers once and reuse them, or take them from a memory pool."
_EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
_ON_TORCH, _ENGINES = (_TORCH, _VLLM, _SGLANG), (_VLLM, _SGLANG)

# Compiled PyTorch takes eager PyTorch's advice where it has none of its own.
ADVICE: dict[Need, dict[Framework | None, str]] = {
    Need.WARM_UP: {
        _ANY: "Run the same work a few times before the part that you record.",
        _TORCH: "Run a few steps before you record, with schedule(wait=1, warmup=2, active=3).",
        _VLLM: _ENGINE_WARM_UP,
        _SGLANG: _ENGINE_WARM_UP,
    },
    Need.IGNORE_HICCUP: {
        _ANY: "Nothing needs fixing unless it comes back. Record more steps to see whether it does."
    },
    Need.SKIP_CAPTURE: {
        _ANY: "Graphs are captured once. Record their replay, and give this trace as --capture."
    },
    Need.USE_WORKERS: {
        _ANY: "Give the DataLoader workers, so that batches are prepared "
        "ahead: num_workers=4 or more."
    },
    Need.FASTER_WORKERS: {
        _ANY: "The DataLoader's workers do not keep up. Add more if there are free cores, or make "
        "each sample cheaper to read and decode."
    },
    Need.PREPARE_AHEAD: {
        _ANY: "It runs just before an upload, so prepare the next input in a worker process "
        "while the GPU runs, or do this work on the GPU."
    },
    Need.MOVE_OPS_TO_GPU: {
        _ANY: "These tensor ops run on the CPU. Keep their tensors on the GPU, or move them out "
        "of the step."
    },
    Need.WRITE_IN_BACKGROUND: {
        _ANY: "It logs or saves. Do that less often, or on a background thread."
    },
    Need.FIND_THE_WAIT: {
        _ANY: "The host waits here and computes nothing. Look at what it waits for: a sleep, a "
        "queue, a lock, or input."
    },
    Need.SPEED_UP_HOST_CODE: {
        _ANY: "Profile this code on the host. Cache or vectorise what it repeats, or move it out "
        "of the step."
    },
    Need.SEE_HOST_CODE: {
        _ANY: "The trace does not show what runs here. Mark the code with NVTX or ROCTx ranges.",
        _TORCH: "The trace does not show what runs here. Record with torch.profiler's "
        "with_stack=True.",
    },
    Need.MARK_HOST_CODE: {
        _ANY: "The stacks do not show what runs here. Mark the parts of this code with ranges.",
        _TORCH: "The stacks do not show what runs here. Mark the parts of this code with "
        "torch.profiler.record_function.",
    },
    Need.HOIST_CALL: {_ANY: "Find what calls {call} again and again, and let it do so once."},
    Need.STOP_RECOMPILING: {
        _ANY: "It compiles again and again. Keep the shapes the same from step to step.",
        _TORCH: "It compiles again and again. TORCH_LOGS=recompiles says why; dynamic=True "
        "helps if shapes change.",
    },
    Need.FASTER_OPTIMIZER: {
        _ANY: "Most of it is the optimizer's. Build it with fused=True if it offers that and you "
        "have not; otherwise compile its step, or merge small parameters."
    },
    Need.LIGHTER_DDP: {
        _ANY: "Most of it is DistributedDataParallel's. Try static_graph=True, and "
        "broadcast_buffers=False if the buffers need not agree."
    },
    Need.LESS_OVERHEAD: {
        _ANY: "Look at what the framework does here: it grows with the number of ops and tensors.",
        _TORCH: "It grows with the number of ops and tensors. Use fewer and larger ones, or "
        "compile this part with torch.compile.",
        _COMPILED: "It grows with the inputs of each compiled call. TORCH_LOGS=graph_breaks shows "
        'needless calls, and on a GPU mode="reduce-overhead" skips most of it.',
        _VLLM: "Check that asynchronous scheduling is on (--async-scheduling), so that the engine "
        "prepares a step while the GPU runs the last.",
        _SGLANG: "Check that the overlap scheduler is on (no --disable-overlap-schedule), so that "
        "it prepares a step while the GPU runs the last.",
    },
    Need.CAPTURE: {
        _ANY: "Capture the repeated launches once as a graph, with {api}StreamBeginCapture, and "
        "replay it with {api}GraphLaunch.",
        _TORCH: 'Capture the step with torch.cuda.graph or torch.compile(mode="reduce-overhead"). '
        "Its shapes must stay the same.",
        _COMPILED: 'Compile with mode="reduce-overhead", which replays the kernels as a graph.',
        _VLLM: "Drop --enforce-eager. If it is not set, raise --max-cudagraph-capture-size to "
        "this step's number of tokens.",
        _SGLANG: "Drop --disable-decode-cuda-graph and --disable-prefill-cuda-graph (formerly "
        "--disable-cuda-graph). If they are not set, capture larger batches.",
        _GGML: "Use a llama.cpp build with graphs on: GGML_CUDA_GRAPHS or GGML_HIP_GRAPHS.",
    },
    Need.CAPTURE_ELSEWHERE: {
        _ANY: "Look at whether this accelerator's runtime can record the launches as a graph and "
        "replay them. If not, fuse ops so that there are fewer."
    },
    Need.CAPTURE_THE_REST: {
        _ANY: "Capture these launches too, beside the graph that the step already replays.",
        _VLLM: "These run outside vLLM's graphs. Check that cudagraph_mode in "
        "--compilation-config is FULL_AND_PIECEWISE, and that --max-cudagraph-capture-size "
        "covers this batch.",
        _SGLANG: "These run outside SGLang's graphs. Check that --cuda-graph-max-bs-decode and "
        "--cuda-graph-max-bs-prefill cover this batch.",
    },
    Need.CAPTURE_NEEDS_NO_SYNC: {
        _ANY: "A graph cannot wait for the GPU, so capture between its "
        "syncs ({waits}) or remove them."
    },
    Need.JIT_THE_STEP: {_ANY: "Compile the whole step as one program."},
    Need.PLACE_ARGUMENTS: {_ANY: "Put the arguments on their devices once, before the loop."},
    Need.FEWER_ARGUMENTS: {_ANY: "The step is one call already. Pass it fewer arrays."},
    Need.DROP_READBACK: {
        _ANY: "Keep the value on the GPU, or read it a step later. If the program was compiled "
        "from MLIR or ONNX and this is a shape, `rooflight fold` removes the read.",
        _TORCH: "Look here for .item(), .cpu(), .tolist() or a tensor in an `if`. Keep the value "
        "on the GPU, or read it every few steps.",
        **dict.fromkeys(
            (_VLLM, _SGLANG, _GGML),
            "The engine reads a value back here. Look at whether the host has it already, or "
            "whether a newer release avoids the read.",
        ),
    },
    Need.DROP_SHAPE_READBACK: {
        _ANY: "{op} must read its result's size back. Keep the size fixed instead, with "
        "torch.where or by multiplying with the mask."
    },
    Need.DROP_SYNC: {
        _ANY: "Remove this sync unless the host reads a result after it. Work on one stream "
        "already runs in order."
    },
    Need.PIN_UPLOAD: {
        _ANY: "Allocate the source as pinned memory once, and upload it with {api}MemcpyAsync.",
        **dict.fromkeys(
            (_TORCH, _VLLM, _SGLANG),
            "Keep the source in pinned memory (pin_memory=True where it is made), and upload it "
            "with non_blocking=True.",
        ),
    },
    Need.PIN_DOWNLOAD: {_ANY: "Copy into a pinned buffer that you allocate once, or copy less."},
    Need.UNBLOCK_COPY: {
        _ANY: "Upload from pinned memory with {api}MemcpyAsync, and do not wait for it.",
        **dict.fromkeys(
            (_TORCH, _VLLM, _SGLANG),
            "Upload from pinned memory with non_blocking=True, or make the tensor on the GPU.",
        ),
    },
    Need.OVERLAP_COPY: {
        _ANY: "Copy with pinned memory on a stream of its own, while the GPU computes on another "
        "batch, and wait for its event before use."
    },
    Need.BATCH_COPIES: {
        _ANY: "Upload constants once and keep them on the GPU, and pack the rest into one copy."
    },
    Need.KEEP_ON_GPU: {
        _ANY: "If these bytes do not change, upload them once and keep them on the GPU."
    },
    Need.RESHAPE_TINY_GEMMS: {
        _ANY: "These are many tiny matrices, which libraries serve badly. Rewrite them as one "
        "larger product, or as a fused kernel.",
        _GGML: _GGML_GEMM,
    },
    Need.TUNE_GEMM: {
        _ANY: "Time the library's other kernels for these shapes, and try the other layout of "
        "the weights.",
        _TORCH: 'Let torch.compile(mode="max-autotune") time other kernels for these shapes.',
        _GGML: _GGML_GEMM,
    },
    Need.TUNE_GEMM_ON_AMD: {
        _ANY: "Time hipBLASLt's other kernels for these shapes with hipblaslt-bench.",
        **dict.fromkeys((_TORCH, _VLLM, _SGLANG), _TUNABLE_OP),
        _GGML: _GGML_GEMM,
    },
    Need.TUNE_AITER_GEMM: {
        _ANY: "Add these shapes to AITER's table of tuned GEMMs, with its tuning script."
    },
    Need.TUNE_CONV: {
        _ANY: "Let the library search its convolution algorithms for these shapes.",
        _TORCH: "Let the library search its algorithms, if it does not yet: "
        "torch.backends.cudnn.benchmark = True.",
        _GGML: _GGML_KERNEL,
    },
    Need.PAD_HEADS: {
        _ANY: "Kernels are tuned for head sizes of 64, 128 and 256, and this one is {size}. "
        "Compare other back ends, or change the head size.",
    },
    Need.TUNE_ATTENTION: {
        _ANY: "Compare other attention kernels at this shape.",
        _TORCH: "Compare the other back ends at this shape, with torch.nn.attention.sdpa_kernel.",
        _VLLM: _ENGINE_ATTENTION,
        _SGLANG: _ENGINE_ATTENTION,
        _GGML: "Try another KV cache type (-ctk, -ctv), or a build with matrix-unit attention.",
    },
    Need.TUNE_MOE: {
        _ANY: "Tune the expert kernels for this batch size.",
        _VLLM: "Tune the expert kernels for this batch size, or compare another --moe-backend.",
        _SGLANG: "Tune the expert kernels for this batch size, or compare another "
        "--moe-runner-backend.",
        _GGML: _GGML_KERNEL,
    },
    Need.TUNE_FUSED: {
        _ANY: "Look at this generated kernel's block sizes and the strides of its inputs.",
        _TORCH: 'Let Inductor tune this kernel: mode="max-autotune".',
        _GGML: _GGML_KERNEL,
    },
    Need.PLAIN_OPERANDS: {
        _ANY: "This is PyTorch's slower kernel for strided, broadcast or mixed-type operands. "
        "Produce them in one layout and type, or fuse the op with its neighbour."
    },
    Need.INSPECT_KERNEL: {
        _ANY: "The trace does not show why. Look at this kernel's occupancy and memory access "
        "with {profiler}.",
        _GGML: _GGML_KERNEL,
    },
    Need.TUNE_ON_CPU: {
        _ANY: "Check the thread count and the operands' layout, or batch small calls together."
    },
    Need.FUSE_CHAIN: {
        _ANY: "Write one kernel for each chain.",
        _TORCH: "Compile these modules with torch.compile, or call fused kernels for them.",
        _COMPILED: "These ops run outside the compiled regions. Compile their module too, or "
        "remove the graph breaks that TORCH_LOGS=graph_breaks lists.",
        _VLLM: "Check the fusion passes in --compilation-config, or call a fused kernel in the "
        "model's code.",
        _SGLANG: "Call a fused kernel for them in the model's code.",
        _GGML: "Use a llama.cpp build whose back end fuses these ops, or add the fusion to it.",
    },
    Need.FUSE_WITHOUT_GRAPHS: {
        _ANY: "Drop --enforce-eager, which also turns off the compiler that fuses such ops."
    },
    Need.FUSE_ATTENTION: {
        _ANY: "Replace the two products and the softmax with a fused attention kernel.",
        _TORCH: "Replace the two products and the softmax with "
        "torch.nn.functional.scaled_dot_product_attention.",
        _GGML: "Turn flash attention on: --flash-attn on.",
    },
    Need.SWITCH_ATTENTION: {
        _ANY: 'This model can switch its attention: load it with attn_implementation="sdpa".'
    },
    Need.ATTENTION_FELL_BACK: {
        _ANY: "scaled_dot_product_attention fell back to its math back end. Run it under "
        "sdpa_kernel(SDPBackend.FLASH_ATTENTION) to see which type, mask or dropout is the reason."
    },
    Need.HIDE_COMMUNICATION: {
        _ANY: "Look at what waits for this {kind}. If other work can run first, wait later."
    },
    Need.SPLIT_AROUND_COLLECTIVE: {
        _ANY: "Look at whether the next op needs its result. If not, run it on a stream of its "
        "own; if so, split the batch, so that one half is sent while the other is computed.",
        _TORCH: "Look at whether the next op needs its result. If not, pass async_op=True and "
        "wait later; if so, split the batch, so that one half is sent while the other is computed.",
    },
    Need.SEND_LESS: {
        _ANY: "Look at whether it can send less: a narrower type, fewer calls for the same "
        "compute, or a group that stays on one machine."
    },
    Need.FIND_LATE_RANK: {
        _ANY: "Look at what the other ranks do before this {kind}, and even out their work."
    },
    Need.FIND_LATE_RANK_OR_LINK: {
        _ANY: "If no rank is late, check that the library uses the direct links between the GPUs: "
        "NCCL_DEBUG=INFO prints its transport."
    },
    Need.SMALLER_BUCKETS: {
        _ANY: "Lower DistributedDataParallel's bucket_cap_mb, so that less is left to send when "
        "the backward pass ends."
    },
    Need.LARGER_BUCKETS: {_ANY: "Raise DistributedDataParallel's bucket_cap_mb."},
    Need.COMPRESS_DDP_GRADIENTS: {
        _ANY: "Send the FP32 gradients in 16 bits, with register_comm_hook and "
        "bf16_compress_hook or fp16_compress_hook. Check that training still converges."
    },
    Need.PREFETCH_SHARDS: {
        _ANY: "Let FSDP gather the next layer earlier: forward_prefetch=True and BACKWARD_PRE, or "
        "with fully_shard, set_modules_to_forward_prefetch and set_modules_to_backward_prefetch."
    },
    Need.SMALLER_SHARDS: {
        _ANY: "Give FSDP smaller modules to wrap, so that less is left to reduce when the "
        "backward pass ends."
    },
    Need.COMPRESS_FSDP_GRADIENTS: {
        _ANY: "Reduce the FP32 gradients in 16 bits, with reduce_dtype in FSDP's mixed precision "
        "policy. Check that training still converges."
    },
    Need.FASTER_TENSOR_PARALLEL: {
        _ANY: "Use fewer GPUs for tensor parallelism if the model fits.",
        _VLLM: "Fuse it with the norm after it (fuse_allreduce_rms in --compilation-config, "
        "without --enforce-eager), or lower --tensor-parallel-size if the model fits.",
        _SGLANG: "Fuse it with the norm after it (--flashinfer-allreduce-fusion-backend, or on "
        "AMD --enable-aiter-allreduce-fusion), or lower --tp-size if the model fits.",
    },
    Need.OVERLAP_ALL_TO_ALL: {
        _ANY: "Split the batch, so that one half is exchanged while the other is computed, and "
        "check that all ranks get equal shares.",
        _VLLM: "Overlap it with a second micro-batch (--enable-dbo), or compare another "
        "--all2all-backend.",
        _SGLANG: "Overlap it with a second micro-batch (--enable-two-batch-overlap), or compare "
        "another --moe-a2a-backend.",
    },
    Need.OVERLAP_SENDS: {
        _ANY: "Post each receive early, and do not wait for sends. In a pipeline, use more "
        "micro-batches and stages of equal length."
    },
    Need.MERGE_COLLECTIVES: {
        _ANY: "Pack the buffers into one, or put the calls between ncclGroupStart and "
        "ncclGroupEnd.",
        **dict.fromkeys(
            (_TORCH, _VLLM, _SGLANG),
            "Concatenate the tensors, run one {kind}, and split its result.",
        ),
    },
    Need.ALLOW_TF32: {
        _ANY: "Allow TF32: CUBLAS_TF32_TENSOR_OP_MATH in cuBLAS, or your framework's switch. "
        f"{TF32_ROUNDS}",
        **dict.fromkeys(_ON_TORCH, f"Set {{settings}}. {TF32_ROUNDS}"),
    },
    Need.ALLOW_TF32_ON_AMD: {
        _ANY: f"Ask hipBLASLt for HIPBLAS_COMPUTE_32F_FAST_TF32. {TF32_ROUNDS}",
        **dict.fromkeys(
            _ON_TORCH,
            f"Set {{settings}}; older releases also need HIPBLASLT_ALLOW_TF32=1. {TF32_ROUNDS}",
        ),
    },
    Need.USE_BF16: {
        _ANY: f"Give these kernels BF16 operands, and accumulate in FP32. {BF16_ROUNDS}",
        _TORCH: f"{_AUTOCAST.format('bfloat16')}. {BF16_ROUNDS}",
        **dict.fromkeys(_ENGINES, f"Start the server with --dtype bfloat16. {BF16_ROUNDS}"),
    },
    Need.USE_FP16: {
        _ANY: f"Give these kernels FP16 operands, and accumulate in FP32. {FP16_OVERFLOWS}",
        _TORCH: f"{_AUTOCAST.format('float16')}. {FP16_OVERFLOWS}",
        **dict.fromkeys(_ENGINES, f"Start the server with --dtype float16. {FP16_OVERFLOWS}"),
    },
    Need.TRAIN_IN_FP16: {
        _ANY: f"Give these kernels FP16 operands, and in training scale the loss. {FP16_OVERFLOWS}",
        _TORCH: f"{_AUTOCAST.format('float16')}, and train with a torch.amp.GradScaler. "
        f"{FP16_OVERFLOWS}",
        **dict.fromkeys(_ENGINES, f"Start the server with --dtype float16. {FP16_OVERFLOWS}"),
    },
    Need.NARROW_THE_REST: {
        _ANY: "They may be kept in FP32 on purpose. If not, give them the model's 16-bit type, "
        "and check the accuracy.",
        _TORCH: "They may be kept in FP32 on purpose. If not, bring them under autocast or drop "
        "the .float() before them, and check the accuracy.",
    },
    Need.CHANNELS_LAST: {
        _ANY: "Keep the activations and the weights channels-last (NHWC) throughout.",
        **dict.fromkeys(_ON_TORCH, f"{_CHANNELS_LAST}."),
    },
    Need.CHANNELS_LAST_ON_AMD: {
        _ANY: "Keep the activations and the weights channels-last (NHWC) throughout.",
        **dict.fromkeys(_ON_TORCH, f"{_CHANNELS_LAST}, and set PYTORCH_MIOPEN_SUGGEST_NHWC=1."),
    },
    Need.PAD_GEMM: {
        _ANY: "Pad {padded} where the tensors are made, and mask or drop what is added. The fast "
        "kernels need rows of a multiple of 16 bytes."
    },
    Need.ALIGN_VIEWS: {
        _ANY: "The sizes are aligned, so an operand is a slice with an odd start or stride. Make "
        "both multiples of 16 bytes, or copy the slice."
    },
    Need.FIND_ODD_SIZE: {
        _ANY: "Pad the sides of these matrices to multiples of 16 bytes: 8 elements in 16 bits.",
        _TORCH: "Pad the sides of these matrices to multiples of 8. Record with "
        "record_shapes=True to see which side is odd.",
    },
    Need.FUSE_OPTIMIZER: {_ANY: "Use torch.optim's {name} with fused=True."},
    Need.FUSE_ADAGRAD: {
        _ANY: "Use torch.optim's Adagrad with fused=True. Older releases offer that only on the "
        "CPU; foreach=True then saves most of the launches."
    },
    Need.FOREACH_OPTIMIZER: {
        _ANY: "Use torch.optim's {name} with foreach=True; it has no fused kernel. That takes "
        "memory for about one more copy of the parameters."
    },
    Need.COMPILE_OPTIMIZER: {
        _ANY: "Most of it is the optimizer's. Compile its step with torch.compile, or use a fused "
        "version of it."
    },
    Need.STOP_CHECKPOINTING: {
        _ANY: "They would fit, so turn checkpointing off, unless you want that memory for a "
        "larger batch."
    },
    Need.CHECKPOINT_LESS: {
        _ANY: "Not all may fit. Leave about {share} of the layers without checkpointing, which "
        "the gain assumes."
    },
    Need.TRY_FEWER_CHECKPOINTS: {
        _ANY: "Checkpoint fewer layers, as far as that memory allows. With record_shapes=True "
        "the trace shows how many."
    },
    Need.CHECK_ROOM: {_ANY: "If memory is to spare, checkpoint fewer layers or none."},
    Need.RECORD_ROOM: {
        _ANY: "If memory is to spare, checkpoint fewer layers or none. With profile_memory=True "
        "the trace shows how much is free."
    },
    Need.KEEP_CHECKPOINTS: {
        _ANY: "The memory is full, so keep checkpointing unless a smaller batch or sharding "
        "makes room."
    },
    Need.REUSE_MEMORY: {
        _ANY: _REUSE,
        **dict.fromkeys(
            _ON_TORCH,
            "Remove any empty_cache() from the step. If there is none, memory is probably nearly "
            f"full: try {_EXPANDABLE}.",
        ),
    },
    Need.DROP_EMPTY_CACHE: {
        _ANY: "Remove empty_cache() from the step: it gives back memory that is needed again."
    },
    Need.RELIEVE_MEMORY: {
        _ANY: _REUSE,
        **dict.fromkeys(
            _ON_TORCH,
            "Remove any empty_cache() from the step. If there is none, memory is probably nearly "
            "full: use a smaller batch.",
        ),
    },
    Need.STOP_GROWING: {
        _ANY: "Nothing is freed, so memory grows. Allocate these buffers once and reuse them.",
        **dict.fromkeys(
            _ON_TORCH,
            "Nothing is freed, so the pool grows. Look for tensors that outlive their step; if "
            "sizes vary, pad them to a few, or run the largest first.",
        ),
    },
    Need.KEEP_POOL: {
        _ANY: "Let the pool keep its memory between syncs: raise {api}MemPoolAttrReleaseThreshold."
    },
    Need.REUSE_PINNED_MEMORY: {
        _ANY: "Pinning memory is slow. Pin a buffer of the largest size once, and reuse it."
    },
    Need.CHECK_LATE_HOST: {
        _ANY: "Check that process's data loading, logging, garbage collection and CPU affinity."
    },
    Need.CHECK_LATE_GPU: {
        _ANY: "Check that GPU's clocks, temperature and power cap, and whether its batches are "
        "larger."
    },
    Need.CHECK_LATE_COPIES: {_ANY: "Check that GPU's PCIe link, NUMA node and pinned memory."},
    Need.CHECK_LATE_RANK: {_ANY: "Look at what it does before its collectives."},
}


def general_words(need: Need, framework: Framework) -> str:
    by_framework = ADVICE[need]
    choices = (framework, _TORCH if framework == _COMPILED else _ANY, _ANY)
    return next(by_framework[key] for key in choices if key in by_framework)
