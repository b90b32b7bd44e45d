"""Constructed calls, with their arithmetic spelled out."""

import random

import pytest
from support.calls import call, cost

from rooflight.core.cost import UnknownCostError
from rooflight.core.opcall import OpCall, TensorList, Unrecorded
from rooflight.core.serving import Batch, ModelConfig, Requests, Setting
from rooflight.core.tensor import BF16, FP32
from rooflight.costs import registry

MIB = 2**20
ABSENT = Unrecorded.VALUE


def test_a_stride_0_operand_counts_what_it_stores():
    divided = cost("aten::div", "fp32[1024,4096]/4096,1", "fp32[1024,4096]/1,0")
    assert divided.bytes == 16 * MIB + 1024 * 4 + 16 * MIB


def test_in_place_reads_and_writes_its_first_operand_in_its_own_type():
    assert cost("aten::add_", "bf16[8,64]", "fp32[64]", 1).bytes == 2 * 8 * 64 * 2 + 64 * 4


def test_bool_and_long_have_sizes():
    assert cost("aten::logical_and", "bool[100]", "bool[100]").bytes == 300
    assert cost("aten::eq", "int64[100]", 1).bytes == 800 + 100


def test_a_reduction_writes_the_axes_that_it_keeps():
    assert cost("aten::sum", "fp32[2,1000000]", (0,), False, None).bytes == 12_000_000


def test_an_old_trace_without_axes_gives_a_lower_bound_and_says_so():
    summed = cost("aten::sum", "fp32[2,1000]", ABSENT, ABSENT, None)
    assert (summed.bytes, summed.basis) == (8000 + 4, "estimated")


def test_fp32_attention_has_four_bytes_an_element():
    q = "fp32[1,8,1024,64]"
    name = "aten::_scaled_dot_product_efficient_attention"
    assert cost(name, q, q, q, None, False, 0.0, False, None).bytes == 8 * MIB


def test_causal_attention_with_unequal_lengths_follows_the_back_ends_diagonal():
    q, k = "bf16[1,1,2,64]", "bf16[1,1,10,64]"
    first = cost("aten::_scaled_dot_product_efficient_attention", q, k, k, None, False, 0.0, True)
    last = cost("aten::_scaled_dot_product_flash_attention", q, k, k, 0.0, True, False, None)
    assert (first.flops, last.flops) == (4 * 64 * (1 + 2), 4 * 64 * (9 + 10))


def test_attention_keeps_its_layout_window_and_mask():
    q = "bf16[2,4,512,64]/131072,64,256,1"
    masked = cost(
        "aten::_scaled_dot_product_cudnn_attention", q, q, q, "bf16[2,4,512,512]/0,0,512,1"
    )
    assert (masked.shape.layout, masked.shape.mask_bytes) == ("bshd", 512 * 512 * 2)
    q = "bf16[2,512,4,64]"
    options = (None, None, 512, 512, 0.1, True, False, None, 127, 0)
    windowed = cost("aten::_flash_attention_forward", q, q, q, *options).shape
    assert (windowed.window, windowed.causal, windowed.dropout) == (128, "bottom_right", True)


def test_packed_sequences_are_an_estimate():
    q, offsets = "bf16[400,4,64]", "int32[5]"
    options = (150, 150, 0.0, 0.125, False, -1, -1)
    packed = cost("flash_attn::_flash_attn_varlen_forward", q, q, q, offsets, offsets, *options)
    assert (packed.flops, packed.basis) == (4 * 4 * 64 * 4 * 100 * 100, "estimated")


def test_flash_attn_backward_takes_five_products():
    q = "bf16[1,100,4,64]"
    rest = (q, "fp32[1,4,100]", q, q, q, 0.0, 0.125, False, -1, -1, 0.0, None, False)
    assert (
        cost("flash_attn::_flash_attn_backward", q, q, q, q, *rest).flops == 5 * 2 * 4 * 10**4 * 64
    )


def conv_backward(mask):
    tensors = ("bf16[10,64,112,112]", "bf16[10,3,224,224]", "bf16[64,3,7,7]")
    options = ((0,), (2, 2), (3, 3), (1, 1), False, (0, 0), 1, mask)
    return cost("aten::convolution_backward", *tensors, *options)


def test_convolution_backward_does_only_what_its_mask_asks():
    one = 2 * 10 * 112 * 112 * 64 * 3 * 7 * 7
    assert conv_backward((False, True, False)).flops == one
    assert conv_backward((True, True, True)).flops == 2 * one
    assert conv_backward((False, True, False)).writes == (64 * 3 * 7 * 7 * 2,)


def test_the_backward_op_of_old_releases_takes_the_input_first():
    tensors = ("fp32[32,512,7,7]", "fp32[32,2048,7,7]", "fp32[2048,512,1,1]")
    assert cost("aten::cudnn_convolution_backward", *tensors).flops == 2 * 2 * 32 * 49 * 2048 * 512


def test_a_strided_1x1_convolution_skips_input():
    options = ((2, 2), (0, 0), (1, 1), False, (0, 0), 1)
    strided = cost("aten::convolution", "fp16[1,8,32,32]", "fp16[4,8,1,1]", None, *options)
    assert strided.reads[0] == 8 * 16 * 16 * 2


def test_a_product_knows_its_transposes_and_shared_operands():
    shape = cost("aten::bmm", "bf16[4,8,16]/128,16,1", "bf16[4,16,32]/0,1,16").shape
    assert (shape.a_transposed, shape.b_transposed, shape.a_batch, shape.b_batch) == (
        False,
        True,
        None,
        1,
    )


def test_beta_0_does_not_read_the_added_term():
    matrices = ("fp32[2,8,8]", "fp32[2,8,4]", "fp32[2,4,8]")
    used, ignored = (cost("aten::baddbmm", *matrices, beta, 1).bytes for beta in (1, 0))
    assert used - ignored == 2 * 8 * 8 * 4


def test_scaled_mm_in_its_2024_argument_order():
    old = cost("aten::_scaled_mm", "fp8[16,32]", "fp8[32,8]", "bf16[8]", 15, "fp32[]", "fp32[]")
    assert old.bytes == 16 * 32 + 32 * 8 + 8 * 2 + 8 + 16 * 8 * 2


def test_fp4_matrices_hold_two_values_a_byte():
    packed = cost(
        "aten::_scaled_mm", "fp4x2[16,32]", "fp4x2[32,8]", "fp8[64]", "fp8[32]", None, None, 15
    )
    assert (packed.flops, packed.precision) == (2 * 16 * 8 * 64, "fp4")
    assert packed.reads[:2] == (16 * 32, 32 * 8)


def test_a_generated_slice_reads_only_what_it_loops_over():
    name, taken = "triton_poi_fused_clone_slice_13", 2 * 333 * 2432
    sliced = cost(name, "bf16[2,38,4429,64]", "bf16[2,333,2432]", taken)
    assert (sliced.bytes, sliced.flops, sliced.basis) == (2 * taken * 2, None, "estimated")


def test_a_generated_kernel_without_a_full_last_buffer_works_in_place():
    fused = cost("triton_poi_fused_addmm_gelu_15", "bf16[8,64]", "bf16[64]", 512)
    assert (fused.reads, fused.writes) == ((1024, 128), (1024,))


def test_dynamic_sizes_are_not_taken_for_loop_lengths():
    sliced = cost("triton_poi_fused_slice_0", "fp32[4096]", "fp32[96]", 12, 8, 96)
    assert sliced.bytes == 2 * 96 * 4


def test_a_product_template_is_a_gemm():
    name = "triton_tem_fused_addmm_relu_0"
    template = cost(name, "bf16[48]", "bf16[16,32]", "bf16[32,48]", "bf16[16,48]")
    assert (registry.find_model(name).family, template.flops) == ("gemm", 2 * 16 * 48 * 32)
    assert registry.find_model("triton_tem_fused_flex_attention_0").family == "attention"


def test_the_type_of_a_list_comes_from_the_kernel_before_a_neighbour():
    parts = TensorList(((4, 8), (2, 8)))
    kernel = "void at::native::CatArrayBatchedCopy<at::native::OpaqueType<2u>, unsigned int, 2>"
    named = cost("aten::cat", parts, 0, kernels=(kernel,), nearby_dtype=FP32)
    assumed = cost("aten::cat", parts, 0, nearby_dtype=FP32)
    assert (named.bytes, named.basis) == (2 * 48 * 2, "exact")
    assert (assumed.bytes, assumed.basis) == (2 * 48 * 4, "estimated")


def test_foreach_reads_each_list_and_writes_one():
    lists = [TensorList(((10, 10), (28,)))] * 3
    kernel = (
        "multi_tensor_apply_kernel<TensorListMetadata<3>, PointwiseOpScalarFunctor<c10::Half, 3>"
    )
    assert cost("aten::_foreach_addcmul_", *lists, 0.1, kernels=(kernel,)).bytes == 4 * 128 * 2


def test_lookups_and_losses_touch_rows_and_not_tables():
    assert cost("aten::embedding", "bf16[50000,64]", "int64[10]").bytes == 2 * 10 * 64 * 2 + 80
    assert cost("aten::nll_loss_forward", "fp32[10,50000]", "int64[10]", None, 1).bytes == 124


def test_norm_backward_writes_only_the_gradients_asked_for():
    x, row, weight = "fp32[8,64]", "fp32[8,1]", "fp32[64]"
    name, mask = "aten::native_layer_norm_backward", (True, False, True)
    assert cost(name, x, x, (64,), row, row, weight, weight, mask).writes == (2048, 256)


@pytest.mark.parametrize(
    ("collective", "inputs", "outputs", "sent"),
    [
        ("allreduce", 800, 800, 2 * 700),
        ("_allgather_base", 100, 800, 700),
        ("_reduce_scatter_base", 800, 100, 700),
        ("all_to_allv", 800, 800, 700),
        ("broadcast", 800, 800, 800),
        ("send", 800, 800, 800),
    ],
)
def test_collectives_count_what_one_rank_sends(collective, inputs, outputs, sent):
    attrs = {"collective": collective, "in_elements": inputs, "out_elements": outputs}
    found = cost("record_param_comms", attrs=attrs | {"group_size": 8, "dtype": BF16})
    assert (found.bytes, found.link) == (2 * sent, "peer")


@pytest.mark.parametrize(
    ("unknown", "reason"),
    [
        (OpCall("aten::mm"), "record_shapes"),
        (call("aten::mm", "fp32[2,3]", "fp32[4,5]"), "do not fit"),
        (call("aten::cat", TensorList(()), 0), "list of over 30"),
        (call("aten::index", "fp32[8,8]", None), "indices"),
        (call("aten::convolution", "fp32[1,1,8,8]", "fp32[1,1,3,3]", None, ABSENT), "stride"),
        (OpCall("aten::mm", None, {"untyped": "[8,8] [8,8]"}), "no tensor types"),
    ],
)
def test_what_cannot_be_known_is_refused_with_a_reason(unknown, reason):
    with pytest.raises(UnknownCostError, match=reason):
        registry.find_model(unknown.name).cost(unknown)


def test_no_arguments_make_a_model_crash_or_give_a_negative_cost():
    choose = random.Random(0)
    pool = [
        *("fp32[]", "bf16[0]", "bf16[8]", "int32[3]", "bf16[8,8]", "uint8[8,4]", "int64[8,2]"),
        *("bf16[8,8,8]", "fp16[2,8,8,8]", "fp16[2,0,8,8]", "fp8[2,2,8,8,8]"),
        *(TensorList(((2, 2),)), TensorList(()), None, ABSENT, "text", True, False),
        *(0, 1, -1, 3, -9, 0.5, float("inf"), (), (1,), (2, 2), (-9, 0), (True, False), (ABSENT,)),
    ]
    batch = Batch("mixed", Requests(1, 5), Requests(3, 3, 30))
    setting = Setting(batch, ModelConfig((4,), 8, 8, 2, 8), 4, True, 2)
    registry.find_model("aten::mm")
    names = [*registry._by_name, "triton_red_0", "triton_tem_fused_mm", "aten::_foreach_add"]
    costed = 0
    for name in (name for name in names if "::" in name or "triton" in name):
        for _ in range(60):
            arguments = choose.choices(pool[:11], k=3) + choose.choices(
                pool, k=choose.randrange(16)
            )
            if choose.random() < 0.3:
                choose.shuffle(arguments)
            try:
                found = cost(name, *arguments, setting=setting, nearby_dtype=FP32)
            except UnknownCostError:
                continue
            costed += 1
            assert type(found.bytes) is int, (name, arguments)
            assert min(found.bytes, found.flops or 0) >= 0, (name, arguments)
    assert costed > 5000


def test_a_combined_kernel_does_not_read_a_whole_embedding_table():
    buffers = ("int32[4]", "bf16[99999,8]", "fp32[64,8]", "bf16[4,8]", "bf16[64,8]")
    assert cost("triton_poi_fused_0", *buffers).bytes == 16 + 2048 + 64 + 1024
