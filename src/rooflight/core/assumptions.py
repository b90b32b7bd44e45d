"""Every figure that is assumed about hardware, runtimes and fixes, each with its ground.

A figure that a trace or a device file gives always comes first. None of these was fitted unless
it says so.
"""

# Latencies, where a trace has no sample of its own. They are usual values in the public traces.
LAUNCH_LATENCY_NS = 5_000
QUEUED_GAP_NS = 1_000
SYNC_RETURN_NS = 2_000
# What each node of a graph still costs the host at launch.
GRAPH_NODE_NS = 1_000

# The CUDA driver stages a smaller pageable upload and returns at once (its API reference).
STAGED_UPLOAD_BYTES = 64 << 10
# From this size on, an upload is staged through a pinned buffer before it starts.
LARGE_COPY_BYTES = 1 << 20
# Staging at 2 GB/s is slower than any in the public traces.
STAGING_NS_PER_BYTE = 0.5
# A launch call that is slow while this many launches are queued is waiting for room in the queue.
FULL_QUEUE_LAUNCHES = 256
# A kernel fills the device when it has this many threads for each multiprocessor: several times
# what fits at once. Until it ends, kernels of other streams find no room.
FILLING_THREADS = 4 * 2048

# Workers compete with the training process, and hand their batches over to it. In the one pair of
# traces before and after this fix, the rest of its work took 14% longer. The expected factor is a
# judgement that was made knowing that pair, so the check on it is in-sample.
HOST_BESIDE_WORKERS, HOST_BESIDE_WORKERS_AT_WORST = 1.05, 1.15
# What taking a ready batch from the workers costs: the least and the most in that pair.
HAND_OVER_NS, HAND_OVER_AT_WORST_NS = 80_000, 1_500_000
# A 21 MB upload to an H100 over a 64 GB/s link was reported at 57 GB/s from pinned memory and at
# 25 GB/s from pageable memory.
PINNED_SHARE_OF_LINK = 57 / 64
PINNED_OVER_PAGEABLE = 57 / 25

# What a collective costs whatever its size. The shortest in the public traces take 5 to 20 us.
COLLECTIVE_LATENCY_NS = 10_000
# Where the link is unknown, a merged collective's extra bytes cross a 100 Gb/s network.
UNKNOWN_LINK_GBPS = 12.5
# Packing and unpacking its tensors may make it take this many times as long. A judgement.
MERGED_AT_WORST = 3.0

# The ends of a gain's range. They are judgements: a fix on the host removes at least this share of
# the time that it aims at.
LEAST_HOST_SHARE = 0.9
# A framework's own overhead is less in the user's hands.
LEAST_OVERHEAD_SHARE = 0.5
# The correlation between the errors of two families' times on one GPU. A judgement: with none, the
# range missed one of the six traced pairs, so their check of it is in-sample.
SHARED_ERROR_OF_FAMILIES = 0.5
# The replay's own error in a gain is taken to be at least this, as in the tests on known programs.
LEAST_REPLAY_ERROR = 0.05

# The usual fixes of a training step. These are judgements.
# In the other layout some ops convert their tensors back, so this share of the transposes may stay.
TRANSPOSES_LEFT_AT_WORST = 0.5
# Where sizes are unknown, the added casts make a narrowed kernel take this many times as long.
CASTS_WITHOUT_SHAPES = 1.25
# A fused update does more arithmetic a byte than the passes that it replaces, and takes this many
# times what their rate predicts. It still lists and groups the tensors, so not all host time goes.
FUSED_UPDATE_AT_BEST, FUSED_UPDATE_AT_WORST = 0.7, 2.0
OPTIMIZER_HOST_SHARE = 0.9
# On a CPU that arithmetic is not hidden. Judged from six runs of AdamW on one busy core.
FUSED_UPDATE_ON_CPU = 1.5
# The runtime and fragmentation take some of the memory that looks free. Of what recomputed ops
# write, a backward pass may need as little as the second share.
USABLE_FREE_MEMORY, RESULTS_KEPT_AT_BEST = 0.85, 0.5

# The kernel-time model, beside its fitted constants.
# FlashAttention-2 reaches 73% of an A100's peak forward and 63% backward (arXiv 2307.08691).
ATTENTION_BACKWARD_RATE = 63 / 73
# The fastest attention kernels are measured, and a framework may ship older ones: FlashAttention-3
# is 1.5 to 2 times as fast as FlashAttention-2 on an H100 (arXiv 2407.08608).
FRAMEWORK_ATTENTION_AT_WORST = 2.0
# Matrix units with under this share of their relatives' rate, as in GeForce cards and the H20, are
# not held back by power, and reach the second share of their peak. Both are judgements.
CUT_DOWN_BELOW, CUT_DOWN_SHARE = 0.6, 0.9
# For a device file that states neither: the fitted GPUs have 2 to 3 us, and 108 to 304 units.
UNMEASURED_FIXED_US = 2.0
USUAL_UNITS = 128
# How many times shorter, and longer, a kernel may run than the model says. The first two were set
# on the fitted half of the tables, and the cliffs on the public traces. The rest are judgements.
DOUBT_SAME_ARCH = (1.12, 1.12)
DOUBT_OTHER_ARCH = (1.3, 1.3)
DOUBT_ODD_SIZE = (1.8, 1.8)
DOUBT_TINY_BATCHED = (2.0, 8.0)
DOUBT_OTHER_VENDOR = (1.4, 1.8)
DOUBT_UNMEASURED_DEVICE = (1.25, 2.0)
DOUBT_UNMEASURED_KIND = (1.2, 1.5)
DOUBT_ROUGH_COST = (1.3, 2.5)
# A layer of experts is several kernels, which gather each routed row, write its result and read
# that again to add it up. Both figures were chosen on aiconfigurator's tables of such layers.
EXPERT_LAYER_US, ROUTED_PASSES = 15.0, 3
# A kernel is slow past this many times the top of its range. Set on the fitted half of the tables.
SLOW_BEYOND_RANGE = 1.4
# The tables time a kernel in a loop. In the public H100 and B200 traces, the shortest products take
# about this much longer, although a table's time includes the gap to the next kernel.
COLD_KERNEL_NS = 2_500

# Whether a fix worked. These are judgements. A finding is gone once no more than the first share
# of it is left, and unchanged from the second on.
GONE_BELOW, UNCHANGED_FROM = 0.1, 0.75
# Work that is unchanged is hidden if less than this share of its gain is left.
HIDDEN_BELOW = 0.5
# A rule may lose sight of ops, as in a graph. So it is believed that there is less to gain only if
# the ops' measured time fell by this share of that.
LEAST_MEASURED_SHARE = 0.25
# Host work counts only in long stretches, and each trace has its own limit for long. Stretches
# under this many times that limit may drop out of sight in another trace.
BRIEF_STRETCH_FACTOR = 3

# The share of a GPU's stated memory that tensors can fill. A judgement: error correction, the
# runtime and the allocator's gaps take the rest.
USABLE_MEMORY = 0.9

# A matrix op that beats this rate only launched its work: it is judged to be beyond two server
# CPUs with matrix units. One that usually takes longer than a dispatch did the work itself.
FASTEST_CPU_TFLOPS = 500
LONGEST_DISPATCH_NS = 200_000

# Choosing a generated GEMM's tile. These are judgements, and only rank tiles against each other.
# Loading an element of A or B costs as much as this many multiply-adds, so that a 128x128 tile runs
# at 88% of the rate of a 128x256 one, and a 64x64 tile at 58%.
GEMM_LOAD_IN_PRODUCTS = 64
# Filling a tile's pipeline and storing its result take as long as this much of K.
GEMM_TILE_OVERHEAD_IN_K = 192

# A model's config is doubted when every matrix product runs at under this share of its roof, and
# they average longer than small products do, whose time is all latency. Both are judged, not
# fitted: in the three public serving traces the products together reach 18% of their roof or more.
SLOWEST_PRODUCTS = 0.08
LATENCY_BOUND_PRODUCT_NS = 20_000
