/* The `ref` backend: every layer and type in plain C, and the definition of right. */
#include "backends/ref/kernels.h"

static const frl_ref_kernel kernels[] = {
    [FRL_OP_CONV] = {frl_ref_conv, frl_ref_conv_scratch},
    [FRL_OP_TRANSPOSE_CONV] = {frl_ref_conv, frl_ref_conv_scratch},
    [FRL_OP_MATMUL] = {frl_ref_matmul, frl_ref_matmul_scratch},
    [FRL_OP_POOL] = {frl_ref_pool, frl_ref_pool_scratch},
    [FRL_OP_RESIZE] = {frl_ref_resize, frl_ref_resize_scratch},
    [FRL_OP_UNARY] = {frl_ref_unary, .in_place = true},
    [FRL_OP_BINARY] = {frl_ref_binary, .in_place = true},
    [FRL_OP_CLAMP] = {frl_ref_clamp, .in_place = true},
    [FRL_OP_SELECT] = {frl_ref_select, .in_place = true},
    [FRL_OP_CAST] = {frl_ref_cast, .in_place = true},
    [FRL_OP_QUANTISE] = {frl_ref_quantise, .in_place = true},
    [FRL_OP_DEQUANTISE] = {frl_ref_dequantise, .in_place = true},
    [FRL_OP_DEQUANTISE_BLOCKS] = {frl_ref_dequantise_blocks},
    [FRL_OP_REPACK] = {frl_ref_repack},
    [FRL_OP_RESCALE] = {frl_ref_rescale, .in_place = true},
    [FRL_OP_TABLE] = {frl_ref_table, .in_place = true},
    [FRL_OP_REDUCE] = {frl_ref_reduce, frl_ref_reduce_scratch},
    [FRL_OP_ARG_REDUCE] = {frl_ref_arg_reduce},
    [FRL_OP_CUMULATE] = {frl_ref_cumulate, .in_place = true},
    [FRL_OP_SOFTMAX] = {frl_ref_softmax, frl_ref_softmax_scratch, .in_place = true},
    [FRL_OP_NORMALISE] = {frl_ref_normalise, frl_ref_normalise_scratch, .in_place = true},
    [FRL_OP_TOP_K] = {frl_ref_top_k, frl_ref_top_k_scratch},
    [FRL_OP_COPY] = {frl_ref_copy},
    [FRL_OP_BITCAST] = {frl_ref_copy_bytes},
    [FRL_OP_RESHAPE] = {frl_ref_copy_bytes},
    [FRL_OP_TRANSPOSE] = {frl_ref_transpose},
    [FRL_OP_SLICE] = {frl_ref_slice},
    [FRL_OP_CONCAT] = {frl_ref_concat},
    [FRL_OP_PAD] = {frl_ref_pad, frl_ref_remap_scratch},
    [FRL_OP_BROADCAST] = {frl_ref_broadcast},
    [FRL_OP_GATHER] = {frl_ref_gather},
    [FRL_OP_CHECK] = {frl_ref_check},
    [FRL_OP_GATHER_ND] = {frl_ref_index_nd},
    [FRL_OP_GATHER_ELEMENTS] = {frl_ref_index_elements},
    [FRL_OP_SCATTER_ND] = {frl_ref_index_nd},
    [FRL_OP_SCATTER_ELEMENTS] = {frl_ref_index_elements},
    [FRL_OP_IOTA] = {frl_ref_iota},
    [FRL_OP_NON_ZERO] = {frl_ref_non_zero},
    [FRL_OP_SUPPRESS] = {frl_ref_suppress, frl_ref_suppress_scratch},
    [FRL_OP_DETECT] = {frl_ref_detect, frl_ref_detect_scratch},
    [FRL_OP_GRID_SAMPLE] = {frl_ref_grid_sample},
    [FRL_OP_FRAME] = {frl_ref_frame},
    [FRL_OP_ROTARY] = {frl_ref_rotary},
    [FRL_OP_FOURIER] = {frl_ref_fourier, frl_ref_fourier_scratch},
    [FRL_OP_ATTENTION] = {frl_ref_attention, frl_ref_attention_scratch},
    [FRL_OP_CACHED_ATTENTION] = {frl_ref_attention, frl_ref_attention_scratch},
    [FRL_OP_APPEND] = {frl_ref_append},
    [FRL_OP_RECURRENT] = {frl_ref_recurrent, frl_ref_recurrent_scratch},
};

const frl_ref_kernel *frl_ref_kernel_of(frl_op op)
{
    return (size_t)op < FRL_COUNT_OF(kernels) && kernels[op].run ? &kernels[op] : NULL;
}

static bool supports(void *state, const frl_layer *layer, frl_reason *reason)
{
    frl_op op = frl_layer_op(layer);
    return frl_ref_kernel_of(op) || frl_refuse(reason, "it has no kernel for %s", frl_op_name(op));
}

static void state_needs(void *state, const frl_layer *layer, frl_needs *needs)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    frl_op op = frl_layer_op(layer);
    if (op == FRL_OP_COPY) {
        frl_needs_layout(needs, frl_layer_input(layer, 0), FRL_LAYOUT_STRIDED);
        frl_needs_layout(needs, y, FRL_LAYOUT_STRIDED);
    }
    if (!frl_ref_kernel_of(op)->in_place)
        return;
    /* A table is read in no order, so the output may not take its place, even as the input's. */
    const frl_tensor *table = op == FRL_OP_TABLE ? frl_layer_input(layer, 1) : NULL;
    for (size_t i = 0; i < frl_layer_input_count(layer); i++) {
        const frl_tensor *x = frl_layer_input(layer, i);
        if (x && x != table && frl_tensor_count(x) == frl_tensor_count(y) &&
            frl_tensor_bytes(x) == frl_tensor_bytes(y))
            frl_needs_in_place(needs, y, x);
    }
}

static frl_error *create(void *state, const frl_layer *layer, frl_workload *workload)
{
    const char *name = frl_op_name(frl_layer_op(layer));
    const frl_ref_kernel *kernel = frl_ref_kernel_of(frl_layer_op(layer));
    if (!kernel)
        return frl_error_create(FRL_ERROR_UNSUPPORTED, "ref has no kernel for %s", name);
    size_t scratch = kernel->scratch ? kernel->scratch(layer) : 0;
    if (scratch > SIZE_MAX / 4)
        return frl_error_create(FRL_ERROR_LIMIT, "its scratch is too large for this machine");
    frl_workload_set_scratch(workload, scratch);
    frl_workload_set_run(workload, name, kernel->run, NULL);
    return NULL;
}

const frl_backend frl_ref_backend = {
    .size = sizeof(frl_backend),
    .abi_version = FRL_BACKEND_ABI,
    .layer_version = 2,
    .name = "ref",
    .alias = "CpuRef",
    .description = "every layer and type in plain C",
    .capabilities = FRL_CAN_STORE_FP16 | FRL_CAN_WIDEN_FLOATS,
    .supports = supports,
    .needs = state_needs,
    .create = create,
};

const frl_backend *frl_reference_backend(void)
{
    return &frl_ref_backend;
}

frl_run_fn *frl_reference_kernel(const frl_layer *layer, size_t *scratch_bytes)
{
    const frl_ref_kernel *kernel = frl_ref_kernel_of(frl_layer_op(layer));
    *scratch_bytes = kernel && kernel->scratch ? kernel->scratch(layer) : 0;
    return kernel ? kernel->run : NULL;
}
