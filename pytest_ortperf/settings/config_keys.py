"""Session config keys. The runtime accepts any in silence, and has no interface that lists them."""

from collections.abc import Iterable

from ..errors import OrtPerfError, nearest

_LISTED_UP_TO = (1, 32)
_BY_AREA = {
    "mlas": """disable_kleidiai enable_gemm_fastmath_arm64_bfloat16 kleidiai.conv_igemm_max_work nchwc_depthwise_sliding
        nchwc_pointwise_conv_max_input_channel_batch qnbit.force_fp32 use_lut_gemm""",
    "optimization": """constant_folding_max_output_size_in_bytes disable_specified_optimizers
        enable_cast_chain_elimination enable_gelu_approximation enable_memory_probe_recompute_config
        memory_optimizer_config minimal_build_optimizations""",
    "session": """allow_released_opsets_only collect_node_memory_stats_to_file compile_only debug_layout_transformation
        disable_aot_function_inlining disable_cpu_ep_fallback disable_double_qdq_remover disable_model_compile
        disable_prepacking disable_qdq_constant_folding disable_quant_qdq dynamic_block_base
        enable_dq_matmulnbits_fusion enable_quant_qdq_cleanup enable_saved_runtime_optimizations
        fail_on_suboptimal_compiled_model force_spinning_stop function_expansion_byte_limit
        function_expansion_node_limit gqa_value_layout graph_optimizations_loop_level inter_op.allow_spinning
        inter_op.spin_backoff_max inter_op.spin_duration_us intra_op.allow_spinning intra_op.spin_backoff_max
        intra_op.spin_duration_us intra_op_thread_affinities kernel_dispatch_policy layer_assignment_settings
        load_model_format max_shape_override model_external_initializers_file_folder_path name_based_layer_assignment
        node_partition_config_file optimized_model_external_initializers_file_name
        optimized_model_external_initializers_min_size_in_bytes prepack.enable_parallel qdq_matmulnbits_accuracy_level
        qdq_matmulnbits_block_size qdqisint8allowed record_ep_graph_assignment_info resource_cuda_partitioning_settings
        save_external_prepacked_constant_initializers save_model_format set_denormal_as_zero
        strict_shape_type_inference strict_workspace_verification use_device_allocator_for_initializers
        use_env_allocators use_external_initializer_file_buffers_directly use_memory_mapped_ort_model
        use_ort_model_bytes_directly use_ort_model_bytes_for_initializers x64quantprecision""",
}
KNOWN = frozenset(f"{area}.{name}" for area, names in _BY_AREA.items() for name in names.split())
# Providers make up their keys as they run, and these families take any ending.
_OPEN = ("ep.", "session.moe", "session.enable_moe", "session.external_data_loader.")


def check_config_keys(keys: Iterable[str], version: str) -> list[str]:
    """Refuses a misspelt key, and returns a note for any other that is unknown."""
    release = tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())
    notes = []
    for key in keys:
        if "." not in key or key.startswith(_OPEN) or key in KNOWN:
            continue
        match = nearest(key, KNOWN, cutoff=0.9)
        hint = f"; did you mean {match!r}?" if match else ""
        if match and release <= _LISTED_UP_TO:  # A newer runtime may well have added it.
            raise OrtPerfError(f"options: this runtime does not know the config key {key!r}{hint}")
        notes.append(f"this runtime does not seem to know the config key {key!r}, and would ignore it{hint}")
    return notes
