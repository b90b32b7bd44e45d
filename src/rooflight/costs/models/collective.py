"""Collectives. Their bytes are what one rank must send over its links to the others."""

import re
from dataclasses import replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.opcall import OpCall
from rooflight.core.tensor import DType
from rooflight.costs.operands import assuming, within
from rooflight.costs.registry import cost_model


def sent_bytes(collective: str, whole: int, ranks: int) -> int:
    """`whole` is the larger of the input and the output. These are the bus-bandwidth factors."""
    name = re.sub("[^a-z]", "", collective.lower())
    if ranks == 1:
        return 0
    if "allreduce" in name:
        return 2 * whole * (ranks - 1) // ranks
    if re.search("gather|scatter|alltoall", name):
        return whole * (ranks - 1) // ranks
    if re.search("broadcast|reduce|send|recv", name):
        return whole
    raise UnknownCostError(f"no model for the collective {collective!r}")


def _over_links(size: int) -> Cost:
    return Cost(flops=0, bytes=size, link="peer")


@cost_model("record_param_comms", family="collective", covers_inner=True)
def recorded_collective(call: OpCall) -> Cost:
    attrs = call.attrs
    name, dtype, ranks = attrs.get("collective"), attrs.get("dtype"), attrs.get("group_size")
    if not (
        isinstance(name, str) and isinstance(dtype, DType) and type(ranks) is int and ranks > 0
    ):
        raise UnknownCostError(
            "the trace does not hold its size and group (PyTorch 2.2 and later do)"
        )
    if "barrier" in name:
        return _over_links(0)
    inputs, outputs = (int(attrs.get(key) or 0) for key in ("in_elements", "out_elements"))
    if name.lower() == "coalesced":
        if not (inputs or outputs):
            raise UnknownCostError("the trace does not hold the sizes of what was coalesced")
        # Only the kernel says what kind they were.
        name = next(iter(call.kernels), name).partition("(")[0]
    if "all_to_all" in name or "alltoall" in name:
        # The splits may be uneven: what this rank sends is its input.
        cost = _over_links(sent_bytes(name, dtype.nbytes(inputs), ranks))
        return assuming(cost, None if inputs == outputs else "assumes an even share stays local")
    return _over_links(sent_bytes(name, dtype.nbytes(max(inputs, outputs)), ranks))


@cost_model(re.compile(r"(c10d|_c10d_functional)::\w+_coalesced_?$"), family="collective")
def coalesced(call: OpCall) -> Cost:
    """The kernel is launched when the group ends, after the ops that state the sizes."""
    parts = [replace(op, kernels=call.kernels) for op in call.inner if op.attrs.get("collective")]
    if not (parts := [part for part in parts if part.attrs["collective"] != "wait"]):
        raise UnknownCostError("the trace does not hold the sizes of what was coalesced")
    return _over_links(sum(recorded_collective(part).bytes for part in parts))


# The custom kernels take the size of their group as a template argument.
_GROUP_IN_NAME = re.compile(r"cross_device_reduce\w*<[^,<>]+, (?:\(int\))?(\d{1,3})\b")


@cost_model(
    re.compile(r"symm_mem::(multimem_|one_shot_|two_shot_)\w*all_(reduce|gather)"),
    re.compile(r"(_C_custom_ar|sgl_kernel|aiter)::(qr_|mscclpp_)?all_?reduce"),
    *within("vllm", "all_reduce all_gather reduce_scatter"),
    *within("sglang", "inplace_all_reduce outplace_all_reduce flashinfer_allreduce"),
    *within("_C_custom_ar", "custom_all_gather custom_reduce_scatter"),
    family="collective",
    uses_setting=True,
)
def engine_collective(call: OpCall) -> Cost:
    """These name their group by a string, which the profiler does not record."""
    named = next(filter(None, map(_GROUP_IN_NAME.search, call.kernels)), None)
    ranks = int(named[1]) if named else call.setting.ranks
    if not ranks:
        raise UnknownCostError("the trace does not hold the size of its group")
    size = call.tensors[0].nbytes
    if "multimem" in call.name:
        # The switch adds and multicasts, so a rank's data leaves it once.
        return _over_links(size)
    name = call.name.partition("::")[2]
    sent = sent_bytes(name, size * ranks if "gather" in name else size, ranks)
    return assuming(_over_links(sent), None if named else f"assumes a group of all {ranks} GPUs")
