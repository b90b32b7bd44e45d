"""Each kind of instruction, against arithmetic."""

import json

import pytest
from support.needs import library
from support.xplane import Program, dot_axes, gemm_config, message

from rooflight.costs.registry import find_model
from rooflight.readers.xplane.kinds import op_call
from rooflight.readers.xplane.programs import read_program


@pytest.fixture
def main():
    library("google.protobuf")
    return Program().entry


def costed(main, name="it", has_tf32=True):
    steps = read_program(main.program.encoded(), has_tf32=has_tf32).entry.instructions
    call = op_call(next(step for step in steps if step.name == name), alone=False, local_devices=8)
    return call.name, find_model(call.name).cost(call)


def fused(main, body, result):
    """Calls `body`, with new operands of the shapes that it was given."""
    operands = [main.parameter(written) for written in body.shapes]
    main.add("fusion", result, *operands, name="it", called=[body])
    return costed(main)


def body_of(main, *shapes):
    body = main.program.computation()
    body.shapes = shapes
    return body, *map(body.parameter, shapes)


def test_a_fusion_that_slices_reads_only_its_slice(main):
    body, stack, index = body_of(main, "f32 24 512 512", "s32")
    doubled = body.add("negate", "f32 24 512 512", stack)
    body.add("dynamic-slice", "f32 1 512 512", doubled, index)
    _, cost = fused(main, body, "f32 1 512 512")
    assert (cost.reads, cost.writes, cost.flops) == ((512 * 512 * 4, 4), (512 * 512 * 4,), 512**2)


def test_an_update_in_place_writes_only_its_part(main):
    body, cache, row, index = body_of(main, "bf16 4096 128", "bf16 1 128", "s32")
    updated = body.add("dynamic-update-slice", "bf16 4096 128", cache, row, index)
    body.add("bitcast", "bf16 524288", updated)
    name, cost = fused(main, body, "bf16 524288")
    assert (name, cost.bytes) == ("xla::dynamic_update_slice_fusion", 256 + 4 + 256)


def test_a_lookup_and_its_gradient_touch_only_their_rows(main):
    body, table, ids = body_of(main, "f32 50000 64", "s32 10")
    body.add("gather", "f32 10 64", table, ids)
    assert fused(main, body, "f32 10 64")[1].bytes == 2 * 10 * 64 * 4 + 40
    operands = map(main.parameter, ("f32 50000 64", "s32 10", "f32 10 64"))
    main.add("scatter", "f32 50000 64", *operands, name="back")
    assert costed(main, "back")[1].bytes == 3 * 10 * 64 * 4 + 40


def test_a_product_inside_a_fusion_reads_its_narrow_weights(main):
    body, x, weights = body_of(main, "bf16 16 4096", "s8 4096 1024")
    wide = body.add("convert", "bf16 4096 1024", weights)
    body.add("dot", "bf16 16 1024", x, wide, more=[dot_axes(1, 0)])
    name, cost = fused(main, body, "bf16 16 1024")
    assert (name, cost.flops, cost.precision) == ("xla::dot", 2 * 16 * 4096 * 1024, "bf16")
    assert cost.bytes == 16 * 4096 * 2 + 4096 * 1024 + 16 * 1024 * 2
    assert (cost.shape.a_transposed, cost.shape.b_transposed) == (False, False)


@pytest.mark.parametrize(
    ("stated", "has_tf32", "precision"),
    [("DEFAULT", True, "tf32"), ("HIGHEST", True, "fp32"), ("DEFAULT", False, "fp32")],
)
def test_cublas_without_its_workspace(main, stated, has_tf32, precision):
    a, b = main.parameter("f32 8 300 100"), main.parameter("f32 8 200 300")
    main.cublas("it", "f32 8 100 200", a, b, gemm_config(1, 2, [0], stated))
    _, cost = costed(main, has_tf32=has_tf32)
    assert (cost.flops, cost.precision) == (2 * 8 * 100 * 200 * 300, precision)
    assert cost.bytes == 4 * 8 * (300 * 100 + 200 * 300 + 100 * 200)
    assert (cost.shape.a_transposed, cost.shape.b_transposed) == (True, True)


IMAGE, KERNEL, OUT = "bf16 8 32 32 16", "bf16 64 3 3 16", "bf16 8 16 16 64"


def convolution_fields(dilation=1):
    axes = message((10, 3), (11, [1, 2]), (12, [1, 2]))
    return [(15, message((1, [message((1, 3), (6, dilation))] * 2))), (16, axes)]


@pytest.mark.parametrize(
    ("target", "first", "second", "result"),
    [
        ("Forward", IMAGE, KERNEL, OUT),
        ("BackwardInput", OUT, KERNEL, IMAGE),
        ("BackwardFilter", IMAGE, OUT, KERNEL),
    ],
)
def test_cudnns_three_convolutions_do_the_same_work(main, target, first, second, result):
    more = [(28, f"__cudnn$conv{target}"), *convolution_fields()]
    operands = map(main.parameter, (first, second))
    main.add("custom-call", (result, "u8 999"), *operands, name="it", more=more)
    _, cost = costed(main)
    assert cost.flops == 2 * 8 * 16 * 16 * 64 * 3 * 3 * 16
    assert cost.bytes == 2 * (8 * 32 * 32 * 16 + 64 * 9 * 16 + 8 * 16 * 16 * 64)


def test_the_gaps_of_a_dilated_input_cost_nothing(main):
    operands = map(main.parameter, (OUT, KERNEL))
    main.add("convolution", IMAGE, *operands, name="it", more=convolution_fields(dilation=2))
    assert costed(main)[1].flops == 2 * 8 * 16 * 16 * 64 * 3 * 3 * 16


def test_cudnns_attention_with_shared_keys(main):
    settings = {
        "intermediate_tensor_shape": {"dimensions": ["2", "16", "1024", "1024"]},
        "mask_type": "CAUSAL",
        "bmm1_dot_dimension_numbers": {"rhs_batch_dimensions": ["0", "2"]},
    }
    config = json.dumps({"cudnn_fmha_backend_config": settings})
    operands = map(main.parameter, ("bf16 2 1024 16 64", "bf16 2 1024 4 64", "bf16 2 1024 4 64"))
    more = [(28, "__cudnn$fmhaSoftmax"), (99, message((1, config)))]
    main.add("custom-call", ("bf16 2 16 1024 64", "u8 0"), *operands, name="it", more=more)
    name, cost = costed(main)
    assert (name, cost.flops) == ("xla::attention", 2 * 16 * (1024 * 1025 // 2) * 4 * 64)
    assert cost.bytes == 2 * 2 * 1024 * 64 * (16 + 4 + 4 + 16)


_LISTED = [message((1, [0, 1, 2, 3])), message((1, [4, 5, 6, 7]))]
_MESH = message((1, [message((2, 2)), message((2, 4))]))


@pytest.mark.parametrize(
    "groups",
    [
        (49, _LISTED),
        (87, message((1, _LISTED))),
        (87, message((2, message((1, 2), (2, 4))))),
        (92, message((1, 2), (2, 4))),
        (93, message((1, _MESH), (2, message((1, 1))))),
    ],
    ids=["oldest", "list", "iota in a list", "iota", "mesh"],
)
def test_collectives_in_every_spelling_of_their_groups(main, groups):
    x = main.parameter("f32 1000")
    main.add("all-reduce-start", "f32 1000", x, name="it", more=[groups])
    main.add("all-gather-start", ("f32 1000", "f32 4000"), x, name="gather", more=[groups])
    body, inner = body_of(main, "f32 1000")
    body.add("reduce-scatter", "f32 250", inner, more=[groups])
    main.add("async-start", (("f32 1000",), "f32 250"), x, name="scatter", called=[body])
    sent = [costed(main, name)[1].bytes for name in ("it", "gather", "scatter")]
    assert sent == [2 * 4000 * 3 // 4, 3 * 4000, 4000 * 3 // 4]


def test_an_unknown_custom_call_has_bytes_but_no_flops(main):
    more = [(28, "mosaic_gpu_v2")]
    main.add("custom-call", "f32 100", main.parameter("f32 200"), name="it", more=more)
    name, cost = costed(main)
    assert name == "xla::custom_call:mosaic_gpu_v2"
    assert (cost.flops, cost.bytes, cost.basis) == (None, 1200, "estimated")
