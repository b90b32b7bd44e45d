"""What the name of a framework op says."""

import re

# How the name of a call of a jitted JAX function starts.
JITTED = "jit "
# Ops that only describe or allocate a tensor.
NO_WORK = re.compile(
    r"aten::_?(unsafe_|new_)?(empty\w*|view\w*|reshape\w*|as_strided|t|transpose|permute|expand\w*"
    r"|(un)?squeeze|slice|select|narrow|split\w*|chunk|unbind|(un)?flatten|detach|alias|resize\w*"
    r"|to|type_as|contiguous|resolve_\w+|result_type|lift_fresh|item|local_scalar_dense|is_\w+"
    r"|size|stride|dropout|numpy_T|mT|movedim|swapaxes|unfold|diagonal|set|has_\w+"
    r"|fused_sdp_choice|nnpack_available|assert\w*|broadcast_\w+|record_stream)_?$"
)


def without_namespace(name: str) -> str:
    """For the ops that are a framework's own."""
    return name.removeprefix("aten::").removeprefix("xla::")
