#include "npu.h"

#include <string.h>

#include "numerics/checked.h"
#include "support/clock.h"

enum {
    COUNT_LAYERS,
    COUNT_SUBMISSIONS,
    COUNT_ATTACHMENTS
};

/* A compiled part: where in scratch each member's output lies, if it is not one of the layer's. */
typedef struct npu_program {
    frl_context *context;
    size_t scratch_bytes;
    size_t offsets[];
} npu_program;

frl_error *npu_fault(const npu_device *device, const char *call, const frl_layer *layer)
{
    if (!device->failing_call || strcmp(device->failing_call, call) != 0)
        return NULL;
    bool named = !device->failing_layer;
    for (size_t i = 0; layer && !named && i < frl_layer_origin_count(layer); i++)
        named = strstr(frl_layer_origin_name(layer, i), device->failing_layer);
    return named ? frl_error_create(FRL_ERROR_BACKEND, "planted fault in %s", call) : NULL;
}

static frl_error *allocate(frl_context *context, size_t bytes, void **memory)
{
    *memory = frl_context_allocate(context, bytes);
    return *memory ? NULL : frl_error_create(FRL_ERROR_MEMORY, "out of memory");
}

static frl_error *open_device(frl_context *context, void **state)
{
    const char *compile = frl_context_option(context, "compile");
    npu_device device = {context, frl_context_option(context, "fail"),
                         frl_context_option(context, "fail_on"), !compile || *compile != '0'};
    frl_error *error = npu_fault(&device, "open", NULL);
    error = error ? error : allocate(context, sizeof device, state);
    if (!error)
        *(npu_device *)*state = device;
    frl_context_set_device(context, "make-believe");
    return error;
}

static void close_device(void *state)
{
    frl_context_release(((npu_device *)state)->context, state);
}

static frl_error *open_queue(void *state, void **queue)
{
    frl_error *error = npu_fault(state, "open_runner", NULL);
    return error ? error : allocate(((npu_device *)state)->context, 1, queue);
}

static void close_queue(void *state, void *queue)
{
    frl_context_release(((npu_device *)state)->context, queue);
}

static bool infer(void *state, frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    if (!x || strcmp(frl_layer_bytes(layer, FRL_ATTR_NAME, NULL), "Twice") != 0)
        return false;
    frl_tensor_set_shape(frl_layer_result(layer, 0), frl_tensor_rank(x), frl_tensor_dims(x));
    return true;
}

static void destroy_program(void *program)
{
    frl_context_release(((npu_program *)program)->context, program);
}

static frl_error *compile(const npu_device *device, frl_part *part, const frl_layer **layers)
{
    size_t count = frl_part_layer_count(part);
    npu_program *program = NULL;
    frl_error *error =
        allocate(device->context, sizeof *program + count * sizeof(size_t), (void **)&program);
    if (error)
        return error;
    program->context = device->context;
    for (size_t i = 0; i < count; i++) {
        layers[i] = frl_part_layer(part, i);
        program->offsets[i] = program->scratch_bytes;
        program->scratch_bytes +=
            frl_round_up(npu_tensor_bytes(frl_layer_output(layers[i], 0)), NPU_ALIGNMENT);
    }
    return frl_part_substitute(part, "program", count, layers, program, destroy_program);
}

/* Its faults come late, once the substitution has been made. */
static frl_error *rewrite(void *state, frl_part *part)
{
    const npu_device *device = state;
    size_t count = frl_part_layer_count(part);
    void *layers = NULL;
    frl_error *error = allocate(device->context, count * sizeof(void *), &layers);
    if (!error && device->compiles && count > 1)
        error = compile(device, part, layers);
    frl_context_release(device->context, layers);
    for (size_t i = 0; i < count && !error; i++)
        error = npu_fault(device, "rewrite", frl_part_layer(part, i));
    return error;
}

static void needs(void *state, const frl_layer *layer, frl_needs *needed)
{
    if (frl_layer_op(layer) == FRL_OP_BINARY)
        frl_needs_in_place(needed, frl_layer_output(layer, 0), frl_layer_input(layer, 0));
}

/* What a driver keeps for each runner: a command with the operands' addresses in it. */
typedef struct npu_command {
    frl_context *context;
    void *output;
    size_t output_offset;
} npu_command;

static frl_error *attach(const frl_call *call, void **call_state)
{
    const npu_device *device = call->data;
    frl_error *error = npu_fault(device, "attach", call->layer);
    if (!error && !*call_state)
        error = allocate(device->context, sizeof(npu_command), call_state);
    if (!error)
        *(npu_command *)*call_state =
            (npu_command){device->context, call->outputs[0], call->output_offsets[0]};
    frl_call_count(call, COUNT_ATTACHMENTS, 1);
    return error;
}

static void detach(void *command)
{
    frl_context_release(((npu_command *)command)->context, command);
}

static npu_tensor find_operand(const frl_call *call, const frl_tensor *tensor)
{
    const frl_layer *layer = call->layer;
    for (size_t i = 0; tensor && i < frl_layer_input_count(layer); i++) {
        if (frl_layer_input(layer, i) == tensor)
            return (npu_tensor){tensor, call->inputs[i], call->input_offsets[i]};
    }
    for (size_t i = 0; tensor && i < frl_layer_output_count(layer); i++) {
        if (frl_layer_output(layer, i) == tensor)
            return (npu_tensor){tensor, call->outputs[i], call->output_offsets[i]};
    }
    const npu_program *program = frl_layer_compiled(layer);
    for (size_t i = 0; tensor && i < frl_layer_member_count(layer); i++) {
        if (frl_layer_output(frl_layer_member(layer, i), 0) == tensor)
            return (npu_tensor){tensor, call->scratch, call->scratch_offset + program->offsets[i]};
    }
    return (npu_tensor){0};
}

static frl_error *run(const frl_call *call)
{
    const npu_command *command = call->call_state;
    if (!call->runner_state || command->output != call->outputs[0] ||
        command->output_offset != call->output_offsets[0])
        return frl_error_create(FRL_ERROR_BACKEND, "the command is out of date");
    frl_error *error = npu_fault(call->data, "run", call->layer);
    size_t members = frl_layer_member_count(call->layer);
    for (size_t i = 0; !error && i < FRL_MAX(members, 1); i++) {
        const frl_layer *layer = members ? frl_layer_member(call->layer, i) : call->layer;
        npu_tensor operands[4] = {[3] = find_operand(call, frl_layer_output(layer, 0))};
        for (size_t j = 0; j < 3; j++)
            operands[j] = find_operand(call, frl_layer_input(layer, j));
        uint64_t start = frl_now_ns();
        error = npu_execute(call->data, layer, operands);
        frl_call_count(call, COUNT_LAYERS, 1);
        if (frl_call_is_observed(call))
            frl_call_event(call, frl_op_name(frl_layer_op(layer)), start, frl_now_ns() - start);
    }
    return error;
}

static frl_error *create(void *state, const frl_layer *layer, frl_workload *workload)
{
    const npu_program *program = frl_layer_compiled(layer);
    frl_workload_set_run(workload, program ? "program" : "layer", run, state);
    frl_workload_set_scratch(workload, program ? program->scratch_bytes : 0);
    frl_workload_set_attach(workload, attach, detach);
    return npu_fault(state, "create", layer);
}

static frl_error *finish(void *state, frl_workload *const *workloads, size_t count)
{
    return npu_fault(frl_workload_data(workloads[count - 1]), "finish", NULL);
}

static frl_error *submit(void *state, const frl_call *const *calls, size_t count)
{
    frl_error *error = NULL;
    frl_call_count(calls[0], COUNT_SUBMISSIONS, 1);
    for (size_t i = 0; i < count && !error; i++)
        error = frl_call_error(calls[i], calls[i]->run(calls[i]));
    return error;
}

static const frl_backend backend = {
    .size = sizeof backend,
    .abi_version = FRL_BACKEND_ABI,
    .layer_version = 1,
    .name = "npu",
    .description = "an accelerator for the tests",
    .capabilities = FRL_CAN_STORE_FP16 | FRL_CAN_RUN_CUSTOM,
    .option_keys = (const char *const[]){"compile", "fail", "fail_on", NULL},
    .counter_names = (const char *const[]){"layers", "submissions", "attachments", NULL},
    .buffer_kinds = (const frl_buffer_kind *const[]){&npu_memory, NULL},
    .open = open_device,
    .close = close_device,
    .open_runner = open_queue,
    .close_runner = close_queue,
    .infer = infer,
    .supports = npu_supports,
    .rewrite = rewrite,
    .needs = needs,
    .create = create,
    .finish = finish,
    .run_segment = submit,
};

const frl_backend *frl_plugin_backend(uint32_t library_abi)
{
    return &backend;
}
