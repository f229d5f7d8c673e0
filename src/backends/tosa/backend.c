/* The `tosa` backend. Each part becomes one TOSA file in memory, which is opened like any other and
 * run as a network of its own, on `ref`, in the outer plan's scratch. */
#include <string.h>

#include "backends/context_allocator.h"
#include "base/options.h"
#include "formats/tosa/lower/lower.h"

typedef struct backend_state {
    frl_context *context;
    frl_allocator allocator;
    frl_options *options; /* of the inner networks */
} backend_state;

typedef struct compiled_part {
    const backend_state *state;
    size_t arena_bytes;
    frl_network *network;
} compiled_part;

/* ---- The backend's state ---- */

static void close_backend(void *opened)
{
    backend_state *state = opened;
    frl_options_free(state->options);
    frl_context_release(state->context, state);
}

/* Without the passes, each operator runs as the graph has it. */
static frl_error *make_options(backend_state *state)
{
    FRL_TRY(frl_options_copy(&(frl_options){.allocator = state->allocator}, &state->options));
    frl_options_set_pool(state->options, frl_context_pool(state->context));
    FRL_TRY(frl_options_add_backend(state->options, frl_reference_backend()));
    FRL_TRY(frl_options_set(state->options, "backends", "ref"));
    return frl_options_set(state->options, "optimise", "0");
}

static frl_error *open_backend(frl_context *context, void **opened)
{
    backend_state *state = frl_context_allocate(context, sizeof *state);
    if (!state)
        return frl_out_of_memory();
    *state = (backend_state){context, frl_context_allocator(context)};
    frl_error *error = make_options(state);
    if (error) {
        close_backend(state);
        return error;
    }
    frl_context_set_device(context, "TOSA 1.0");
    *opened = state;
    return NULL;
}

/* ---- Choosing layers ---- */

/* Such a layer never runs, and so is left out of the graph. */
static bool gives_nothing(const frl_layer *layer)
{
    return frl_layer_output_count(layer) == 1 && !frl_tensor_count(frl_layer_output(layer, 0));
}

static bool supports(void *opened, const frl_layer *layer, frl_reason *reason)
{
    const backend_state *state = opened;
    frl_error *error = gives_nothing(layer) ? NULL : frl_tosa_try_layer(layer, &state->allocator);
    /* A lack of memory is no refusal: `rewrite` reports it, if it mattered. */
    bool is_taken = !error || frl_error_code(error) == FRL_ERROR_MEMORY ||
                    frl_refuse(reason, "%s", frl_error_message(error));
    frl_error_free(error);
    return is_taken;
}

/* A layer can only fail its second trial if the first ran out of memory. */
static frl_error *rewrite(void *opened, frl_part *part)
{
    const backend_state *state = opened;
    size_t count = 0;
    const frl_layer **layers = (const frl_layer **)frl_context_allocate(
        state->context, frl_part_layer_count(part) * sizeof(void *));
    if (!layers)
        return frl_out_of_memory();
    frl_error *error = NULL;
    for (size_t i = 0; i < frl_part_layer_count(part) && !error; i++) {
        if (gives_nothing(frl_part_layer(part, i)))
            continue;
        layers[count] = frl_part_layer(part, i);
        error = frl_tosa_try_layer(layers[count++], &state->allocator);
    }
    if (error) {
        frl_error_free(error);
        error = frl_out_of_memory();
    } else if (count) {
        error = frl_part_substitute(part, "tosa", count, layers, NULL, NULL);
    }
    frl_context_release(state->context, (void *)layers);
    return error;
}

static void state_needs(void *opened, const frl_layer *layer, frl_needs *needs)
{
    for (size_t i = 0; i < frl_layer_input_count(layer); i++) {
        if (frl_tensor_is_constant(frl_layer_input(layer, i)))
            frl_needs_packed(needs, frl_layer_input(layer, i));
    }
}

/* ---- Running ---- */

typedef struct part_runner {
    frl_context *context;
    frl_runner *runner;
} part_runner;

static void forward_event(void *call, const frl_event *event)
{
    const char *name = event->layer ? frl_layer_origin_operator(event->layer, 0) : "";
    frl_call_event(call, name[0] ? name : event->name, event->start_ns, event->duration_ns);
}

static bool is_call_cancelled(void *call)
{
    return frl_call_is_cancelled(call);
}

static void detach(void *call_state)
{
    part_runner *own = call_state;
    frl_runner_free(own->runner);
    frl_context_release(own->context, own);
}

static frl_error *bind_operands(const frl_call *call, const frl_network *network,
                                frl_runner *runner)
{
    const frl_layer *layer = call->layer;
    for (size_t i = 0, port = 0; i < frl_layer_input_count(layer); i++) {
        if (frl_tensor_is_constant(frl_layer_input(layer, i)))
            continue;
        const frl_tensor *input = frl_network_input(network, port);
        FRL_TRY(frl_runner_bind_input(runner, port++, frl_tensor_type(input),
                                      frl_tensor_rank(input), frl_tensor_dims(input),
                                      call->inputs[i]));
    }
    for (size_t i = 0; i < frl_layer_output_count(layer); i++)
        FRL_TRY(frl_runner_bind_output(runner, i, call->outputs[i],
                                       frl_tensor_bytes(frl_layer_output(layer, i))));
    return NULL;
}

static frl_error *attach(const frl_call *call, void **call_state)
{
    const compiled_part *part = call->data;
    part_runner *own = *call_state;
    if (!own) {
        own = *call_state = frl_context_allocate(part->state->context, sizeof *own);
        if (!own)
            return frl_out_of_memory();
        own->context = part->state->context;
    }
    if (!own->runner)
        FRL_TRY(frl_runner_create(part->network, &own->runner));
    FRL_TRY(frl_runner_bind_arena(own->runner, call->scratch, part->arena_bytes));
    FRL_TRY(bind_operands(call, part->network, own->runner));
    return frl_runner_acquire(own->runner);
}

/* TOSA has no int64, so the graph leaves such indices as int32 at the start of their memory. */
static void widen_indices(void *memory, size_t count)
{
    for (size_t i = count; i-- > 0;) {
        int32_t index = 0;
        memcpy(&index, (char *)memory + i * sizeof index, sizeof index);
        memcpy((char *)memory + i * sizeof(int64_t), &(int64_t){index}, sizeof(int64_t));
    }
}

static frl_error *run(const frl_call *call)
{
    part_runner *own = call->call_state;
    frl_runner_observe(own->runner, frl_call_is_observed(call) ? forward_event : NULL,
                       (void *)call);
    frl_runner_set_cancel_callback(own->runner, is_call_cancelled, (void *)call);
    frl_error *error = frl_runner_run(own->runner);
    frl_runner_set_cancel_callback(own->runner, NULL, NULL);
    for (size_t i = 0; !error && i < frl_layer_output_count(call->layer); i++) {
        const frl_tensor *output = frl_layer_output(call->layer, i);
        if (frl_tensor_type(output) == FRL_INT64)
            widen_indices(call->outputs[i], frl_tensor_count(output));
    }
    return error;
}

/* ---- Compiling ---- */

static frl_error *read_constant(void *workload, const frl_tensor *constant, const void **data)
{
    return frl_workload_constant(workload, constant, data);
}

/* The runtime's own copies come as plain layers. */
static void lower_part(tosa_lowering *lowering, const frl_layer *layer)
{
    for (size_t i = 0; i < frl_layer_input_count(layer); i++) {
        const frl_tensor *input = frl_layer_input(layer, i);
        if (!frl_tensor_is_constant(input))
            frl_tosa_lower_input(lowering, input, frl_tensor_name(input));
    }
    for (size_t i = 0; i < frl_layer_member_count(layer); i++)
        frl_tosa_lower_layer(lowering, frl_layer_member(layer, i));
    if (frl_layer_op(layer) != FRL_OP_FUSED)
        frl_tosa_lower_layer(lowering, layer);
    for (size_t i = 0; i < frl_layer_output_count(layer); i++) {
        const frl_tensor *output = frl_layer_output(layer, i);
        frl_tosa_lower_output(lowering, output, frl_tensor_name(output));
    }
}

static bool is_workload_cancelled(void *workload)
{
    return frl_workload_is_cancelled(workload);
}

static frl_error *open_part(compiled_part *part, const frl_layer *layer, frl_workload *workload)
{
    const backend_state *state = part->state;
    tosa_lowering lowering;
    size_t size = 0;
    frl_tosa_begin_lowering(&lowering, &state->allocator, read_constant, workload);
    lower_part(&lowering, layer);
    const uint8_t *bytes = frl_tosa_end_lowering(&lowering, &size);
    void *file = bytes ? frl_workload_allocate(workload, size) : NULL;
    if (file)
        memcpy(file, bytes, size);
    FRL_TRY(frl_tosa_finish(&lowering.program));
    if (!file)
        return frl_out_of_memory();

    frl_options options = *state->options; /* a view, as other threads may be planning too */
    frl_options_set_cancel_callback(&options, is_workload_cancelled, workload);
    frl_model *model = NULL;
    FRL_TRY(frl_model_open_memory(file, size, &options, &model));
    frl_error *error = frl_network_create(model, &options, &part->network);
    frl_model_free(model);
    return error;
}

static frl_error *measure_arena(compiled_part *part)
{
    frl_runner *runner = NULL;
    FRL_TRY(frl_runner_create(part->network, &runner));
    frl_error *error = frl_runner_prepare(runner);
    part->arena_bytes = (size_t)frl_runner_counter(runner, "arena_bytes");
    frl_runner_free(runner);
    return error;
}

static void destroy_part(void *part)
{
    frl_network_free(((compiled_part *)part)->network);
}

static frl_error *create(void *opened, const frl_layer *layer, frl_workload *workload)
{
    compiled_part *part = frl_workload_allocate(workload, sizeof *part);
    if (!part)
        return frl_out_of_memory();
    part->state = opened;
    frl_workload_set_destroy(workload, destroy_part, part);
    FRL_TRY(open_part(part, layer, workload));
    FRL_TRY(measure_arena(part));
    frl_workload_set_scratch(workload, part->arena_bytes);
    frl_workload_set_attach(workload, attach, detach);
    frl_workload_set_run(workload, "tosa graph", run, part);
    return NULL;
}

const frl_backend frl_tosa_backend = {
    .size = sizeof(frl_backend),
    .abi_version = FRL_BACKEND_ABI,
    .layer_version = 2,
    .name = "tosa",
    .alias = "TosaRef",
    .description = "lowers each part to one TOSA 1.0 graph, and runs that",
    .capabilities = FRL_PREFERS_FIXED_ROUNDING,
    .open = open_backend,
    .close = close_backend,
    .supports = supports,
    .rewrite = rewrite,
    .needs = state_needs,
    .create = create,
};
