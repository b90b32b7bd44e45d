"""XLA's instructions, under the names that `readers/xplane/kinds.py` gives their kinds of work."""

import re
from dataclasses import replace

from rooflight.core.cost import Cost, UnknownCostError
from rooflight.core.hlo import INSTRUCTION, Instruction
from rooflight.core.opcall import OpCall
from rooflight.core.tensor import INT8, UINT8, DType
from rooflight.costs.formulas import attention_cost, precision_of
from rooflight.costs.models.collective import recorded_collective
from rooflight.costs.operands import assuming, traffic, within
from rooflight.costs.registry import cost_model
from rooflight.costs.xla.arithmetic import convolution_flops, gemm_of, product_flops, vector_flops
from rooflight.costs.xla.attention import attention_of
from rooflight.costs.xla.traffic import moved_bytes

_FAMILIES = {
    "elementwise": "elementwise",
    "copy": "copy transpose slice dynamic_update_slice concatenate",
    "reduction": "reduce",
    "softmax": "softmax",
    "pooling": "reduce_window select_and_scatter",
    "index": "gather scatter",
    "other": "fft",
}
_COLLECTIVES = "all_reduce all_gather reduce_scatter all_to_all send_recv broadcast"


def _instruction(call: OpCall) -> Instruction:
    if not isinstance(found := call.attrs.get(INSTRUCTION), Instruction):
        raise UnknownCostError("the profile does not hold the HLO of its program")
    return found


def _operands(instruction: Instruction) -> tuple[list[int], list[int]]:
    """A library's call also returns its workspace, as a last row of bytes."""
    reads, writes = moved_bytes(instruction)
    *others, last = instruction.results
    is_workspace = others and last.dtype in (UINT8, INT8) and len(last.shape) == 1
    return reads, writes[:-1] if instruction.opcode == "custom-call" and is_workspace else writes


def _main_type(instruction: Instruction) -> DType | None:
    results = (tensor for step in instruction.members() for tensor in step.results)
    floats = [tensor for tensor in results if tensor.dtype.is_float]
    return max(floats, key=lambda tensor: tensor.nbytes).dtype if floats else None


def off_the_matrix_units(call: OpCall) -> Cost:
    instruction = _instruction(call)
    return traffic(*_operands(instruction), vector_flops(instruction), _main_type(instruction))


for _family, _kinds in _FAMILIES.items():
    cost_model(*within("xla", _kinds), family=_family)(off_the_matrix_units)
# What XLA has fused already is no candidate for more fusing.
cost_model(re.compile(r"xla::\w+_fusion$"), family="fused")(off_the_matrix_units)


def _on_matrix_units(instruction: Instruction, steps: list[Instruction], flops: int) -> Cost:
    cost = traffic(*_operands(instruction), flops, matrix=True)
    own = precision_of(*(tensor.dtype for tensor in steps[0].tensors[:2]))
    return replace(cost, precision=steps[0].precision or own)


@cost_model("xla::dot", family="gemm")
def product(call: OpCall) -> Cost:
    """As for every product, what is fused around it adds bytes but no FLOPs."""
    instruction = _instruction(call)
    steps = [step for step in instruction.members() if step.contraction] or [instruction]
    cost = _on_matrix_units(instruction, steps, sum(map(product_flops, steps)))
    gemm = gemm_of(steps[0])
    is_plain = cost.flops == 2 * gemm.batch * gemm.m * gemm.n * gemm.k
    return replace(cost, shape=gemm) if is_plain else cost


@cost_model(
    *within("xla", "convolution convolution_backward_input convolution_backward_filter"),
    family="conv",
)
def convolution(call: OpCall) -> Cost:
    instruction = _instruction(call)
    steps = [step for step in instruction.members() if step.convolution] or [instruction]
    return _on_matrix_units(instruction, steps, sum(map(convolution_flops, steps)))


@cost_model("xla::attention", "xla::attention_backward", family="attention")
def attention(call: OpCall) -> Cost:
    shape, is_padded = attention_of(_instruction(call))
    cost = attention_cost(shape)
    return replace(cost, basis="upper bound", note="counts the padding too") if is_padded else cost


@cost_model(*within("xla", _COLLECTIVES), family="collective")
def collective(call: OpCall) -> Cost:
    if not call.attrs.get("group_size"):
        raise UnknownCostError("the profile does not hold the size of its group")
    return recorded_collective(call)


@cost_model(
    re.compile(r"xla::(sort|topk|cholesky|triangular_solve)$|xla::custom_call:"), family="other"
)
def opaque(call: OpCall) -> Cost:
    cost = traffic(*_operands(_instruction(call)), None)
    return assuming(cost, "counts bytes only, each operand once")
