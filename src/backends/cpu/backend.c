/* The cpu backend's entry points, and its table of operators. */
#include <stdio.h>

#include "backends/cpu/product/depthwise.h"
#include "backends/cpu/product/dynamic.h"
#include "backends/cpu/windows/windows.h"

static const frl_cpu_op *const ops[] = {
    [FRL_OP_CONV] = &frl_cpu_conv_op,
    [FRL_OP_TRANSPOSE_CONV] = &frl_cpu_transpose_conv_op,
    [FRL_OP_MATMUL] = &frl_cpu_matmul_op,
    [FRL_OP_POOL] = &frl_cpu_pool_op,
    [FRL_OP_RESIZE] = &frl_cpu_resize_op,
    [FRL_OP_GRID_SAMPLE] = &frl_cpu_grid_sample_op,
    [FRL_OP_FRAME] = &frl_cpu_frame_op,
    [FRL_OP_UNARY] = &frl_cpu_elementwise_op,
    [FRL_OP_BINARY] = &frl_cpu_elementwise_op,
    [FRL_OP_CLAMP] = &frl_cpu_elementwise_op,
    [FRL_OP_SELECT] = &frl_cpu_elementwise_op,
    [FRL_OP_CAST] = &frl_cpu_elementwise_op,
    [FRL_OP_QUANTISE] = &frl_cpu_elementwise_op,
    [FRL_OP_DEQUANTISE] = &frl_cpu_elementwise_op,
    [FRL_OP_RESCALE] = &frl_cpu_elementwise_op,
    [FRL_OP_TABLE] = &frl_cpu_elementwise_op,
    [FRL_OP_REDUCE] = &frl_cpu_reduce_op,
    [FRL_OP_ARG_REDUCE] = &frl_cpu_arg_reduce_op,
    [FRL_OP_SOFTMAX] = &frl_cpu_softmax_op,
    [FRL_OP_NORMALISE] = &frl_cpu_normalise_op,
    [FRL_OP_ATTENTION] = &frl_cpu_attention_op,
    [FRL_OP_CACHED_ATTENTION] = &frl_cpu_attention_op,
    [FRL_OP_APPEND] = &frl_cpu_append_op,
    [FRL_OP_ROTARY] = &frl_cpu_rotary_op,
    [FRL_OP_RECURRENT] = &frl_cpu_recurrent_op,
    [FRL_OP_FOURIER] = &frl_cpu_fourier_op,
    [FRL_OP_COPY] = &frl_cpu_move_op,
    [FRL_OP_BITCAST] = &frl_cpu_move_op,
    [FRL_OP_RESHAPE] = &frl_cpu_move_op,
    [FRL_OP_TRANSPOSE] = &frl_cpu_move_op,
    [FRL_OP_SLICE] = &frl_cpu_move_op,
    [FRL_OP_CONCAT] = &frl_cpu_move_op,
    [FRL_OP_PAD] = &frl_cpu_move_op,
    [FRL_OP_BROADCAST] = &frl_cpu_move_op,
    [FRL_OP_GATHER] = &frl_cpu_indexed_op,
    [FRL_OP_CHECK] = &frl_cpu_check_op,
    [FRL_OP_GATHER_ND] = &frl_cpu_indexed_op,
    [FRL_OP_GATHER_ELEMENTS] = &frl_cpu_indexed_op,
    [FRL_OP_SCATTER_ND] = &frl_cpu_indexed_op,
    [FRL_OP_SCATTER_ELEMENTS] = &frl_cpu_indexed_op,
    [FRL_OP_TOP_K] = &frl_cpu_top_k_op,
    [FRL_OP_SUPPRESS] = &frl_cpu_suppress_op,
    [FRL_OP_NON_ZERO] = &frl_cpu_non_zero_op,
    [FRL_OP_CUMULATE] = &frl_cpu_cumulate_op,
    [FRL_OP_DETECT] = &frl_cpu_detect_op,
};

const frl_cpu_op *frl_cpu_op_of(const frl_layer *layer)
{
    const size_t op = frl_layer_op(layer);
    const frl_cpu_op *usual = op < FRL_COUNT_OF(ops) ? ops[op] : NULL;
    if (usual == &frl_cpu_elementwise_op || (usual == &frl_cpu_move_op && op != FRL_OP_SLICE))
        return usual;
    if (frl_cpu_is_unpacked_matmul(layer))
        return &frl_cpu_unpacked_matmul_op;
    if (frl_cpu_is_int16_product(layer))
        return &frl_cpu_int16_op;
    if (frl_cpu_is_integer_softmax(layer))
        return &frl_cpu_integer_softmax_op;
    if (frl_cpu_is_depthwise(layer))
        return &frl_cpu_depthwise_op;
    if (frl_cpu_tied_product(layer))
        return &frl_cpu_tied_gather_op;
    if (frl_cpu_is_separable(layer))
        return &frl_cpu_separable_op;
    if (frl_cpu_is_pool_of_places(layer))
        return &frl_cpu_pool_places_op;
    if (frl_cpu_is_fixed_choice(layer))
        return &frl_cpu_gather_op;
    return usual;
}

/* The member that does the main work: the last before the chain, or else the first. */
static const frl_layer *main_layer(const frl_layer *whole)
{
    size_t index = frl_cpu_member_count(whole) - 1;
    while (index && frl_cpu_is_elementwise(frl_cpu_member(whole, index)))
        index--;
    return frl_cpu_member(whole, index);
}

static frl_error *unknown_level(const char *name)
{
    frl_error *error =
        frl_error_create(FRL_ERROR_OPTION, "cpu.isa is '%s', but this build has", name);
    for (size_t i = 0; frl_cpu_level_at(i); i++)
        error = frl_error_append(error, "%s %s", i ? "," : "", frl_cpu_level_at(i)->name);
    return error;
}

static frl_error *choose_level(const char *name, size_t *level)
{
    const bool is_free = !name || !*name || !strcmp(name, "auto");
    for (size_t i = 0; frl_cpu_level_at(i); i++) {
        const frl_cpu_level *candidate = frl_cpu_level_at(i);
        if (!is_free && strcmp(name, candidate->name) != 0)
            continue;
        if (candidate->is_present())
            *level = i;
        else if (!is_free)
            return frl_error_create(FRL_ERROR_OPTION,
                                    "cpu.isa is '%s', which this processor does not have", name);
        if (!is_free)
            return NULL;
    }
    if (!is_free)
        return unknown_level(name);
    if (!frl_cpu_level_at(*level)->is_present())
        return frl_error_create(FRL_ERROR_BACKEND,
                                "this build needs %s, which this processor does not have",
                                frl_cpu_level_at(*level)->name);
    return NULL;
}

static frl_error *open_backend(frl_context *context, void **state)
{
    size_t level = 0;
    FRL_TRY(choose_level(frl_context_option(context, "isa"), &level));
    frl_cpu_affinity affinity;
    FRL_TRY(frl_cpu_read_affinity(frl_context_option(context, "affinity"), &affinity));
    frl_cpu *cpu = frl_context_allocate(context, 2 * sizeof *cpu);
    if (!cpu)
        return frl_out_of_memory();
    const char *optimise = frl_context_option(context, "optimise");
    const char *precision = frl_context_option(context, "precision");
    const char *fast_math = frl_context_option(context, "fast_math");
    cpu->context = context;
    cpu->pool = frl_context_pool(context);
    cpu->threads = cpu->pool ? frl_pool_threads(cpu->pool) : 1;
    cpu->threads = affinity.count ? FRL_MIN(cpu->threads, affinity.count) : cpu->threads;
    cpu->affinity = affinity;
    cpu->fuses = !optimise || strcmp(optimise, "0") != 0;
    cpu->fast_math = fast_math && !strcmp(fast_math, "1");
    cpu->is_last = frl_context_is_last(context);
    frl_cpu_fill_kernels(&cpu->kernels, level);
    cpu->allows_fp16 = precision && !strcmp(precision, "fp16");
    if (cpu->kernels.fill_7_bit) {
        cpu[1] = *cpu;
        cpu->for_7_bit = &cpu[1];
        cpu->kernels.fill_7_bit(&cpu[1].kernels);
    }
    frl_context_set_device(context, "%s", frl_cpu_level_at(level)->name);
    *state = cpu;
    return NULL;
}

static void close_backend(void *state)
{
    frl_cpu *cpu = state;
    frl_context_release(cpu->context, cpu);
}

static bool may_be_empty(const frl_cpu_op *op, size_t input)
{
    return op == &frl_cpu_move_op || op == &frl_cpu_append_op ||
           (op == &frl_cpu_attention_op && input >= FRL_ATTENTION_PAST_KEYS);
}

static bool has_fast_kernel(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_cpu_op *op = frl_cpu_op_of(layer);
    if (!op)
        return frl_refuse(reason, "it has no kernel for %s", frl_op_name(frl_layer_op(layer)));
    for (size_t i = 0; i < frl_layer_input_count(layer); i++) {
        const frl_tensor *input = frl_layer_input(layer, i);
        if (input && !frl_tensor_count(input) && !may_be_empty(op, i))
            return frl_refuse(reason, "input %zu is empty", i);
    }
    if (frl_layer_int(layer, FRL_ATTR_DYNAMIC_INPUT) && !frl_cpu_scope_of(cpu, layer))
        return frl_refuse(reason, "it quantises an input only for one matrix of 8-bit weights");
    return op->supports(cpu, layer, reason);
}

static bool supports(void *state, const frl_layer *layer, frl_reason *reason)
{
    if (frl_cpu_gathers_blocks(layer) && !frl_cpu_tied_product(layer))
        return frl_refuse(reason, "it would expand the whole table");
    return has_fast_kernel(state, layer, reason) || frl_cpu_plain_op.supports(state, layer, reason);
}

bool frl_cpu_is_fast(const frl_cpu *cpu, const frl_layer *layer)
{
    return !cpu->is_last || frl_layer_op(layer) == FRL_OP_FUSED ||
           has_fast_kernel(cpu, layer, NULL);
}

static const frl_cpu_op *op_that_runs(const frl_cpu *cpu, const frl_layer *whole)
{
    if (frl_layer_op(whole) == FRL_OP_FUSED && frl_layer_compiled(whole))
        return frl_layer_compiled(whole);
    return frl_cpu_is_fast(cpu, whole) ? frl_cpu_op_of(main_layer(whole)) : &frl_cpu_plain_op;
}

static void declare_needs(void *state, const frl_layer *layer, frl_needs *needs)
{
    const frl_cpu_op *op = op_that_runs(state, layer);
    for (size_t i = 0; i < frl_layer_input_count(layer) && !op->sets_layouts; i++)
        if (frl_layer_input(layer, i))
            frl_needs_layout(needs, frl_layer_input(layer, i), FRL_LAYOUT_ROWS);
    if (!op->sets_layouts)
        frl_needs_layout(needs, frl_layer_output(layer, 0), FRL_LAYOUT_ROWS);
    if (op->takes_chain)
        frl_cpu_chain_needs(layer, needs);
    if (op->needs)
        op->needs(layer, needs);
}

static frl_error *run_one(const frl_call *call)
{
    const frl_cpu_step *step = call->data;
    return frl_cpu_run_segment((void *)step->cpu, &call, 1);
}

static frl_error *create(void *state, const frl_layer *layer, frl_workload *workload)
{
    const frl_cpu *cpu = state;
    frl_cpu_build build = {cpu, workload, layer, main_layer(layer)};
    const char *kernel = NULL;
    FRL_TRY(frl_cpu_create_step(&build, op_that_runs(cpu, layer), &kernel));
    frl_cpu_step *step = build.step;
    size_t scratch = 0;
    if (!frl_checked_mul(step->scratch_bytes, step->is_shared ? cpu->threads : 1, &scratch))
        return frl_out_of_memory();
    frl_workload_set_scratch(workload, scratch);

    char name[64];
    const frl_tensor *x = frl_layer_input(build.layer, 0);
    const frl_type type = frl_tensor_type(x ? x : frl_layer_output(layer, 0));
    (void)snprintf(name, sizeof name, "%s %s", kernel, frl_type_name(type));
    frl_workload_set_run(workload, name, run_one, step);
    return NULL;
}

extern const frl_backend frl_cpu_backend;
const frl_backend frl_cpu_backend = {
    .size = sizeof(frl_backend),
    .abi_version = FRL_BACKEND_ABI,
    .layer_version = 2,
    .name = "cpu",
    .alias = "CpuAcc",
    .description = "vector kernels on all cores",
    .capabilities =
        FRL_CAN_MARK_STEPS | FRL_CAN_WIDEN_FLOATS | FRL_CAN_QUANTISE_INPUTS | FRL_CAN_GATHER_BLOCKS,
    .option_keys = (const char *const[]){"isa", "affinity", NULL},
    .open = open_backend,
    .close = close_backend,
    .open_runner = frl_cpu_open_runner,
    .close_runner = frl_cpu_close_runner,
    .supports = supports,
    .rewrite = frl_cpu_rewrite,
    .needs = declare_needs,
    .create = create,
    .run_segment = frl_cpu_run_segment,
};
