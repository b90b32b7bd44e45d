import pytest

from rooflight.core.kernel_names import kernel_family

NAMES = {
    "gemm": [
        "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT32x32x256_MI16x16x1.kd",
        "nvjet_tst_192x8_64x8_4x1_v_bz_TNT",
        "void cutlass::Kernel2<cutlass_80_simt_sgemm_128x32_8x5_nn_align1>(Params)",
        "void mul_mat_vec_q<(ggml_type)12, 1, false, false>(void const*, float*)",
        "triton_tem_fused_addmm_0",
    ],
    "attention": [
        "kernel_unified_attention_3d",
        "reduce_segments",
        "void flash::flash_fwd_kernel<Flash_fwd_kernel_traits<128, 64>>(Flash_fwd_params)",
        "fmhaSm100aKernel_QkvE4m3OBfloat16H64PagedKvCausalP16VarSeqQ128Kv128PersistentContext",
        "void flash_attn_ext_f16<128, 128, 8>(char const*)",
    ],
    "conv": ["sm90_xmma_fprop_implicit_gemm_bf16bf16", "igemm_wrw_gtcx3_nhwc_bf16"],
    "moe": ["_matmul_ogs_NNT_bf16xbf16xmxfp4_16x128x256x1", "fused_moe_kernel"],
    "norm": [
        "gemma_rmsnorm_kernel",
        "_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwd",
        "void rms_norm_f32<256>(float const*)",
    ],
    "softmax": ["void (anonymous namespace)::softmax_warp_forward<float, float>(float*)"],
    "collective": [
        "moeA2ADispatchKernel",
        "ncclDevKernel_Generic",
        "void vllm::cross_device_reduce_1stage<half, 8>()",
    ],
    "fused": ["triton_poi_fused_constant_pad_nd_moe_forward_0", "triton_red_fused_all_reduce_1"],
    "copy": [
        "void at::native::elementwise_kernel<128, 4, direct_copy_kernel_cuda(Iter&)>(int)",
        "void vllm::reshape_and_cache_flash_kernel<half, half>(half const*)",
        "void convert_unary<float, half>(void const*)",
    ],
    "elementwise": [
        "void at::native::vectorized_elementwise_kernel<4, CUDAFunctor_add<float>>(int)",
        "void vllm::rotary_embedding_kernel<c10::BFloat16, true>(long const*)",
        "quantize_q8_1(float const*, void*)",
    ],
    "reduction": ["void at::native::reduce_kernel<512, 1, ReduceOp<float, MeanOps<float>>>()"],
    "index": ["void k_get_rows_float<float, float>(float const*)"],
    "optimizer": [
        "kOptimizerFusedAdamW",
        "adamw_step",
        "void multi_tensor_apply_kernel<TensorListMetadata<4>, AdamFunctor<float>>()",
    ],
    None: ["my_kernel", "", "fast_hadamard_transform_kernel", "gemma_embed", "set_properties"],
}


@pytest.mark.parametrize("family", NAMES)
def test_kernels_are_classed_by_name(family):
    assert {name: kernel_family(name) for name in NAMES[family]} == dict.fromkeys(
        NAMES[family], family
    )
