#include "npu.h"

#include <stdlib.h>
#include <string.h>

#include "numerics/checked.h"
#include "support/clock.h"

frl_error *npu_fault(const npu_device *device, const char *call, const frl_layer *layer)
{
    if (!device->failing_call || strcmp(device->failing_call, call) != 0)
        return NULL;
    bool named = !device->failing_layer;
    for (size_t i = 0; layer && !named && i < frl_layer_origin_count(layer); i++)
        named = strstr(frl_layer_origin_name(layer, i), device->failing_layer);
    return named ? frl_error_create(FRL_ERROR_BACKEND, "planted fault in %s", call) : NULL;
}

frl_error *npu_allocate(const npu_device *device, size_t bytes, void **memory)
{
    *memory = frl_context_allocate(device->context, bytes);
    return *memory ? NULL : frl_error_create(FRL_ERROR_MEMORY, "out of memory");
}

static frl_error *open_device(frl_context *context, void **state)
{
    const char *compile = frl_context_option(context, "compile");
    const char *latency = frl_context_option(context, "latency_ms");
    npu_device device = {context,
                         frl_context_option(context, "fail"),
                         frl_context_option(context, "fail_on"),
                         !compile || *compile != '0',
                         latency ? (int)strtol(latency, NULL, 10) : 0,
                         frl_context_handle(context, "gate")};
    frl_error *error = npu_fault(&device, "open", NULL);
    error = error ? error : npu_allocate(&device, sizeof device, state);
    if (!error)
        *(npu_device *)*state = device;
    frl_context_set_device(context, "make-believe");
    return error;
}

static void close_device(void *state)
{
    frl_context_release(((npu_device *)state)->context, state);
}

static bool infer(void *state, frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    if (!x || strcmp(frl_layer_bytes(layer, FRL_ATTR_NAME, NULL), "Twice") != 0)
        return false;
    frl_tensor_set_shape(frl_layer_result(layer, 0), frl_tensor_rank(x), frl_tensor_dims(x));
    return true;
}

/* Its faults come late, once the substitution has been made. */
static frl_error *rewrite(void *state, frl_part *part)
{
    const npu_device *device = state;
    size_t count = frl_part_layer_count(part);
    frl_error *error = device->compiles && count > 1 ? npu_compile(device, part) : NULL;
    for (size_t i = 0; i < count && !error; i++)
        error = npu_fault(device, "rewrite", frl_part_layer(part, i));
    return error;
}

static void needs(void *state, const frl_layer *layer, frl_needs *needed)
{
    if (frl_layer_op(layer) == FRL_OP_BINARY)
        frl_needs_in_place(needed, frl_layer_output(layer, 0), frl_layer_input(layer, 0));
    const npu_program *program = frl_layer_compiled(layer);
    for (size_t i = 0; i < frl_layer_member_count(layer); i++) {
        for (size_t j = 0; j < 3; j++) {
            if (program->members[i].constants[j])
                frl_needs_packed(needed, frl_layer_input(frl_layer_member(layer, i), j));
        }
    }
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
        error = npu_allocate(device, sizeof(npu_command), call_state);
    if (!error)
        *(npu_command *)*call_state =
            (npu_command){device->context, call->outputs[0], call->output_offsets[0]};
    frl_call_count(call, NPU_ATTACHMENTS, 1);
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
            return (npu_tensor){tensor, call->scratch,
                                call->scratch_offset + program->members[i].output};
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
    const npu_program *program = frl_layer_compiled(call->layer);
    size_t members = frl_layer_member_count(call->layer);
    if (!error && members > 8)
        error = npu_fault(call->data, "long_program", NULL);
    for (size_t i = 0; !error && i < FRL_MAX(members, 1); i++) {
        const frl_layer *layer = members ? frl_layer_member(call->layer, i) : call->layer;
        npu_tensor operands[4] = {[3] = find_operand(call, frl_layer_output(layer, 0))};
        for (size_t j = 0; j < 3; j++) {
            operands[j] = find_operand(call, frl_layer_input(layer, j));
            if (program && program->members[i].constants[j])
                operands[j].values = (const char *)program + program->members[i].constants[j];
        }
        if (program && program->members[i].output_bytes != npu_tensor_bytes(operands[3].tensor))
            return frl_error_create(FRL_ERROR_BACKEND, "the program is for another shape");
        uint64_t start = frl_now_ns();
        error = npu_execute(call->data, layer, operands);
        ((npu_queue *)call->runner_state)->layers++;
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

static const frl_backend backend = {
    .size = sizeof backend,
    .abi_version = FRL_BACKEND_ABI,
    .layer_version = 1,
    .name = "npu",
    .description = "an accelerator for the tests",
    .capabilities = FRL_CAN_STORE_FP16 | FRL_CAN_RUN_CUSTOM,
    .option_keys =
        (const char *const[]){"compile", "fail", "fail_on", "latency_ms", "shape_blind", NULL},
    .handle_keys = (const char *const[]){"gate", NULL},
    .counter_names =
        (const char *const[]){"layers", "submissions", "attachments", "buffer_calls", NULL},
    .buffer_kinds = (const frl_buffer_kind *const[]){&npu_memory, NULL},
    .open = open_device,
    .close = close_device,
    .open_runner = npu_open_queue,
    .close_runner = npu_close_queue,
    .infer = infer,
    .supports = npu_supports,
    .rewrite = rewrite,
    .needs = needs,
    .create = create,
    .finish = finish,
#if FRL_BACKEND_ABI >= 2
    .submit = npu_submit,
    .wait = npu_wait,
#else
    .run_segment = npu_run_segment,
#endif
};

const frl_backend *frl_plugin_backend(uint32_t library_abi)
{
    return &backend;
}
