/* The opencl backend's entry points, and its table of operators. */
#include <stdio.h>

#include "backends/context_allocator.h"
#include "kernel.h"

enum {
    MOST_ELEMENTS = 1 << 30, /* kernels count in int */
    QUICK_TRIALS = 8,
};

static const frl_cl_op *const ops[] = {
    [FRL_OP_CONV] = &frl_cl_conv_op,
    [FRL_OP_TRANSPOSE_CONV] = &frl_cl_conv_op,
    [FRL_OP_MATMUL] = &frl_cl_matmul_op,
    [FRL_OP_POOL] = &frl_cl_pool_op,
    [FRL_OP_FRAME] = &frl_cl_frame_op,
    [FRL_OP_RESIZE] = &frl_cl_blend_op,
    [FRL_OP_GRID_SAMPLE] = &frl_cl_grid_sample_op,
    [FRL_OP_FOURIER] = &frl_cl_fourier_op,
    [FRL_OP_ATTENTION] = &frl_cl_attention_op,
    [FRL_OP_CACHED_ATTENTION] = &frl_cl_attention_op,
    [FRL_OP_ROTARY] = &frl_cl_rotary_op,
    [FRL_OP_APPEND] = &frl_cl_append_op,
    [FRL_OP_REDUCE] = &frl_cl_reduce_op,
    [FRL_OP_ARG_REDUCE] = &frl_cl_arg_reduce_op,
    [FRL_OP_CUMULATE] = &frl_cl_cumulate_op,
    [FRL_OP_TOP_K] = &frl_cl_top_k_op,
    [FRL_OP_RECURRENT] = &frl_cl_recurrent_op,
    [FRL_OP_SOFTMAX] = &frl_cl_softmax_op,
    [FRL_OP_NORMALISE] = &frl_cl_normalise_op,
    [FRL_OP_COPY] = &frl_cl_move_op,
    [FRL_OP_BITCAST] = &frl_cl_move_op,
    [FRL_OP_RESHAPE] = &frl_cl_move_op,
    [FRL_OP_TRANSPOSE] = &frl_cl_move_op,
    [FRL_OP_SLICE] = &frl_cl_move_op,
    [FRL_OP_CONCAT] = &frl_cl_move_op,
    [FRL_OP_BROADCAST] = &frl_cl_move_op,
    [FRL_OP_PAD] = &frl_cl_remap_op,
    [FRL_OP_CHECK] = &frl_cl_check_op,
    [FRL_OP_GATHER] = &frl_cl_index_op,
    [FRL_OP_GATHER_ND] = &frl_cl_index_op,
    [FRL_OP_GATHER_ELEMENTS] = &frl_cl_index_op,
    [FRL_OP_SCATTER_ND] = &frl_cl_index_op,
    [FRL_OP_SCATTER_ELEMENTS] = &frl_cl_index_op,
};

const frl_cl_op *frl_cl_op_of(const frl_layer *layer)
{
    const size_t op = frl_layer_op(layer);
    if (frl_cl_is_elementwise(layer))
        return &frl_cl_map_op;
    if (frl_cl_is_depthwise(layer))
        return &frl_cl_depthwise_op;
    if (op == FRL_OP_RESIZE &&
        frl_layer_int(layer, FRL_ATTR_INTERPOLATION) == FRL_INTERPOLATION_NEAREST)
        return &frl_cl_remap_op;
    if (op == FRL_OP_RESIZE && frl_cl_is_bilinear(layer))
        return &frl_cl_resize_op;
    if (frl_cl_multiplies_blocks(layer))
        return &frl_cl_blocks_op;
    return op < FRL_COUNT_OF(ops) ? ops[op] : NULL;
}

/* The inputs, of which some may be NULL, and then the outputs. */
static size_t operand_count(const frl_layer *layer)
{
    return frl_layer_input_count(layer) + frl_layer_output_count(layer);
}

static const frl_tensor *operand_at(const frl_layer *layer, size_t index)
{
    const size_t inputs = frl_layer_input_count(layer);
    return index < inputs ? frl_layer_input(layer, index) : frl_layer_output(layer, index - inputs);
}

/* ---- Opening ---- */

/* The place of the option's value among three choices, the first being the default. */
static frl_error *choice_of(frl_context *context, const char *key, const char *const choices[3],
                            size_t *index)
{
    const char *value = frl_context_option(context, key);
    for (*index = 0; *index < 3; ++*index) {
        if (!value || !strcmp(value, choices[*index]))
            return NULL;
    }
    return frl_error_create(FRL_ERROR_OPTION, "opencl.%s is '%s', but must be %s, %s or %s", key,
                            value, choices[0], choices[1], choices[2]);
}

static frl_error *set_up(frl_cl *cl)
{
    size_t tuning = 0;
    size_t specialise = 0;
    size_t megakernel = 0;
    FRL_TRY(choice_of(cl->services, "tuning", (const char *[]){"none", "quick", "full"}, &tuning));
    FRL_TRY(choice_of(cl->services, "specialise", (const char *[]){"auto", "0", "1"}, &specialise));
    FRL_TRY(choice_of(cl->services, "megakernel", (const char *[]){"auto", "0", "1"}, &megakernel));
    FRL_TRY(frl_cl_open_device(cl));
    const char *optimise = frl_context_option(cl->services, "optimise");
    const char *cache_dir = frl_context_option(cl->services, "cache_dir");
    cl->trials = (const size_t[]){0, QUICK_TRIALS, FRL_CL_MOST_TILINGS}[tuning];
    cl->specialises = (const bool[]){cl->device.is_gpu || tuning, false, true}[specialise];
    cl->fuses = !optimise || strcmp(optimise, "0") != 0;
    cl->cache_dir = cache_dir && *cache_dir ? cache_dir : NULL;
    frl_context_set_device(cl->services, "%s", cl->device.name);
    FRL_TRY(frl_cl_test_device(cl));
    cl->has_megakernels = (const bool[]){cl->device.has_warpgroups, false, true}[megakernel];
    if (cl->has_megakernels && cl->device.is_gpu && !cl->device.has_warpgroups)
        return frl_error_create(FRL_ERROR_OPTION,
                                "opencl.megakernel is 1, which needs a processor or one of "
                                "NVIDIA's Hopper GPUs, but the device is %s",
                                cl->device.name);
    return frl_cl_load_tunings(cl);
}

static void close_backend(void *state)
{
    frl_cl *cl = state;
    frl_cl_release_programs(cl);
    frl_cl_empty_pool(cl);
    frl_cl_close_device(cl);
    frl_arena_free(&cl->arena);
    pthread_mutex_destroy(&cl->queue_lock);
    pthread_mutex_destroy(&cl->compile_lock);
    frl_context_release(cl->services, cl);
}

static frl_error *open_backend(frl_context *context, void **state)
{
    frl_cl *cl = frl_context_allocate(context, sizeof *cl);
    if (!cl)
        return frl_out_of_memory();
    cl->services = context;
    cl->allocator = frl_context_allocator(context);
    cl->arena.allocator = &cl->allocator;
    pthread_mutex_init(&cl->queue_lock, NULL);
    pthread_mutex_init(&cl->compile_lock, NULL);
    frl_error *error = set_up(cl);
    if (error)
        close_backend(cl);
    else
        *state = cl;
    return error;
}

/* ---- Choosing ---- */

static bool supports(void *state, const frl_layer *layer, frl_reason *reason)
{
    const frl_cl *cl = state;
    const frl_cl_op *op = frl_cl_op_of(layer);
    if (!op)
        return frl_refuse(reason, "it has no kernel for %s", frl_op_name(frl_layer_op(layer)));
    for (size_t i = 0; i < operand_count(layer); i++) {
        const frl_tensor *tensor = operand_at(layer, i);
        if (!tensor)
            continue;
        if (!op->only_moves && !frl_cl_type_of(frl_tensor_type(tensor)))
            return frl_refuse(reason, "it does not compute with %s",
                              frl_type_name(frl_tensor_type(tensor)));
        if (frl_tensor_count(tensor) > MOST_ELEMENTS ||
            (frl_tensor_bytes(tensor) > cl->device.most_bytes && !frl_cl_is_in_blocks(tensor)))
            return frl_refuse(reason, "a tensor of %zu bytes is too large for the device",
                              frl_tensor_bytes(tensor));
    }
    return !op->supports || op->supports(layer, reason);
}

static bool relocates(const frl_layer *whole)
{
    for (size_t i = 1; i < frl_cl_member_count(whole); i++) {
        if (frl_cl_relocates(frl_cl_member(whole, i)))
            return true;
    }
    return false;
}

static bool is_table(const frl_layer *whole, const frl_tensor *tensor)
{
    for (size_t i = 0; i < frl_cl_member_count(whole); i++) {
        const frl_layer *layer = frl_cl_member(whole, i);
        if (frl_layer_op(layer) == FRL_OP_TABLE && frl_layer_input(layer, 1) == tensor)
            return true;
    }
    return false;
}

static void declare_needs(void *state, const frl_layer *whole, frl_needs *needs)
{
    const frl_layer *layer = frl_cl_main_member(whole);
    const frl_cl_op *op = frl_cl_op_of(layer);
    const frl_tensor *y = frl_layer_output(whole, 0);
    for (size_t i = 0; i < operand_count(whole); i++) {
        const frl_tensor *tensor = operand_at(whole, i);
        if (tensor && frl_tensor_is_constant(tensor)) {
            frl_needs_packed(needs, tensor);
            frl_needs_alignment(needs, tensor, 1);
            continue;
        }
        /* Of the layers that move values, the runtime gives only a copy an output with strides. */
        if (!tensor || !(op->finishes || frl_layer_op(layer) == FRL_OP_COPY) ||
            is_table(whole, tensor))
            continue;
        frl_needs_layout(needs, tensor, FRL_LAYOUT_STRIDED);
        if (op->finishes)
            frl_needs_alignment(needs, tensor, frl_cl_wanted_alignment(state, tensor));
        if (op == &frl_cl_map_op && !relocates(whole) && tensor != y &&
            frl_tensor_count(tensor) == frl_tensor_count(y))
            frl_needs_in_place(needs, y, tensor);
    }
    for (size_t i = 0; i < frl_layer_input_count(layer) && op != &frl_cl_map_op; i++) {
        if (!frl_cl_member_giving(whole, frl_layer_input(layer, i)))
            frl_needs_layout(needs, frl_layer_input(layer, i), op->input_layout);
    }
    if (op->declare_needs)
        op->declare_needs(layer, needs);
}

/* ---- Workloads ---- */

static frl_error *run_one(const frl_call *call)
{
    return frl_cl_run_segment(((const frl_cl_job *)call->data)->cl, &call, 1);
}

static frl_error *describe_as(frl_workload *workload, frl_cl_job *job, bool specialises)
{
    frl_cl *cl = job->cl;
    frl_cl_builder builder = {
        .cl = cl,
        .workload = workload,
        .job = job,
        .whole = job->layer,
        .layer = frl_cl_main_member(job->layer),
        .specialises = specialises,
        .definitions.allocator = &cl->allocator,
        .parameters.allocator = &cl->allocator,
    };
    frl_cl_empty_job(job);
    frl_cl_op_of(builder.layer)->describe(&builder);
    frl_text_free(&builder.definitions);
    frl_text_free(&builder.parameters);
    job->work = frl_cl_work_of(builder.layer, frl_layer_output(job->layer, 0));
    frl_workload_set_scratch(workload, job->scratch_bytes);
    return builder.error;
}

/* Of the launch that has most. Each argument is aligned to its size. */
static size_t argument_bytes(const frl_cl_job *job)
{
    size_t most = 0;
    for (const frl_cl_launch *launch = job->launches; launch; launch = launch->next) {
        size_t bytes = 0;
        for (size_t i = 0; i < launch->argument_count; i++) {
            const size_t size = launch->arguments[i].bytes;
            bytes = size ? frl_round_up(bytes, size) + size : frl_round_up(bytes, 8) + 16;
        }
        most = FRL_MAX(most, bytes);
    }
    return most;
}

/* Sizes become constants if there is no room for them among the arguments. */
static frl_error *describe(frl_workload *workload, frl_cl_job *job)
{
    const size_t room = job->cl->device.argument_bytes;
    FRL_TRY(describe_as(workload, job, job->cl->specialises && !job->shapes_vary));
    if (argument_bytes(job) > room)
        FRL_TRY(describe_as(workload, job, true));
    if (argument_bytes(job) <= room)
        return NULL;
    return frl_error_create(FRL_ERROR_BACKEND,
                            "a kernel has %zu bytes of arguments, but the device allows %zu",
                            argument_bytes(job), room);
}

static frl_error *create(void *state, const frl_layer *whole, frl_workload *workload)
{
    frl_cl *cl = state;
    FRL_TRY(frl_cl_check_process(cl));
    frl_cl_job *job = frl_workload_allocate(workload, sizeof *job);
    if (!job)
        return frl_out_of_memory();
    *job = (frl_cl_job){cl, whole, cl->device.most_items, frl_workload_shapes_vary(workload)};
    FRL_TRY(describe(workload, job));

    char name[64];
    const char *kernel = job->launches ? job->launches->name : "nothing_";
    snprintf(name, sizeof name, "%.*s %s", (int)(strrchr(kernel, '_') - kernel), kernel,
             frl_type_name(frl_tensor_type(frl_layer_input(frl_cl_main_member(whole), 0))));
    frl_workload_set_run(workload, name, run_one, job);
    frl_workload_set_attach(workload, frl_cl_attach, frl_cl_detach);
    return NULL;
}

/* A kernel that needs many registers may allow fewer work-items than the device does. Its job is
 * then described again for that many. */
static frl_error *fit_groups(frl_workload *workload, bool *has_changed)
{
    frl_cl_job *job = (frl_cl_job *)frl_workload_data(workload);
    for (const frl_cl_launch *launch = job->launches; launch; launch = launch->next) {
        size_t most = SIZE_MAX;
        if (!launch->is_step)
            FRL_TRY(frl_cl_most_items(job->cl, launch, &most));
        if (launch->group_size <= most)
            continue;
        job->most_items = FRL_MIN(job->most_items, launch->group_size) / 2;
        while (job->most_items > most)
            job->most_items /= 2;
        if (job->most_items < FRL_CL_LEAST_GROUP)
            return frl_error_create(FRL_ERROR_BACKEND,
                                    "the kernel %s allows work-groups of %zu, but needs %d",
                                    launch->name, most, FRL_CL_LEAST_GROUP);
        *has_changed = true;
        return describe(workload, job);
    }
    return NULL;
}

static frl_error *finish(void *state, frl_workload *const *workloads, size_t count)
{
    frl_cl *cl = state;
    const frl_cl_job **jobs = frl_context_allocate(cl->services, count * sizeof(void *));
    if (!jobs)
        return frl_out_of_memory();
    for (size_t i = 0; i < count; i++)
        jobs[i] = frl_workload_data(workloads[i]);
    frl_cl_save_tunings(cl);
    frl_error *error = NULL;
    for (bool has_changed = true; has_changed && !error;) {
        error = frl_cl_compile(cl, jobs, count);
        has_changed = false;
        /* NVIDIA's compiler fits a kernel to the size that it requires, whatever the driver says.
         */
        for (size_t i = 0; i < count && !error && !cl->device.has_ptx; i++)
            error = fit_groups(workloads[i], &has_changed);
    }
    frl_context_release(cl->services, (void *)jobs);
    return error;
}

extern const frl_backend frl_opencl_backend;
const frl_backend frl_opencl_backend = {
    .size = sizeof(frl_backend),
    .abi_version = FRL_BACKEND_ABI,
    .layer_version = 2,
    .name = "opencl",
    .alias = "GpuAcc",
    .description = "a GPU, or any other device with OpenCL 1.2",
    .capabilities = FRL_CAN_STORE_FP16 | FRL_CAN_GATHER_BLOCKS | FRL_CAN_HOLD_CACHES,
    .option_keys =
        (const char *const[]){"device", "tuning", "specialise", "megakernel", "library", NULL},
    .handle_keys = (const char *const[]){"context", "queue", NULL},
    .counter_names =
        (const char *const[]){[FRL_CL_LAUNCHES] = "launches", [FRL_CL_WAITS] = "waits", NULL},
    .buffer_kinds = (const frl_buffer_kind *const[]){&frl_cl_buffer_kind, NULL},
    .open = open_backend,
    .close = close_backend,
    .open_runner = frl_cl_open_runner,
    .close_runner = frl_cl_close_runner,
    .supports = supports,
    .rewrite = frl_cl_rewrite,
    .needs = declare_needs,
    .create = create,
    .finish = finish,
    .run_segment = frl_cl_run_segment,
    .submit = frl_cl_submit,
    .wait = frl_cl_wait,
};
