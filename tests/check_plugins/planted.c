/* Rescales int8 values, rightly unless the option `fault` says otherwise. */
#include "planted.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum {
    SCRATCH_BYTES = 10,
};

static int8_t *locate(void *operand, size_t offset)
{
#ifdef DEVICE_MEMORY
    return device_address(operand, offset);
#else
    return operand;
#endif
}

static double rescale(const void *context, const frl_layer *layer, int64_t value)
{
    int64_t rounding = frl_layer_int(layer, FRL_ATTR_ROUNDING);
    if (rounding == FRL_ROUNDING_FLOAT) {
        float real = (float)value * (float)frl_layer_float(layer, FRL_ATTR_SCALES);
        return has_fault(context, "ties_away") ? roundf(real) : rintf(real);
    }
    int64_t shift = frl_layer_int(layer, FRL_ATTR_SHIFTS);
    int64_t sum = value * frl_layer_int(layer, FRL_ATTR_MULTIPLIERS) + (INT64_C(1) << (shift - 1));
    if (rounding == FRL_ROUNDING_DOUBLE && shift > 31 && !has_fault(context, "rounds_once"))
        sum += value < 0 ? -(1 << 30) : 1 << 30;
    return (double)(sum >> shift);
}

/* These spare small tensors, so that the smallest failing case has a known size. */
static void misbehave(const frl_call *call, int8_t *x, int8_t *y, size_t count)
{
    const void *context = call->data;
    if (count < 3)
        return;
    if (has_fault(context, "overrun"))
        y[count] = 0;
    if (has_fault(context, "underrun"))
        y[-1] = 0;
    if (has_fault(context, "scratch"))
        locate(call->scratch, call->scratch_offset)[SCRATCH_BYTES] = 0;
    if (has_fault(context, "overread"))
        (void)((volatile int8_t *)x)[count];
    if (has_fault(context, "clobber"))
        x[0] = (int8_t)~x[0];
    if (has_fault(context, "leak") && !frl_context_allocate((frl_context *)context, 100))
        return;
    if (has_fault(context, "crash"))
        raise(SIGABRT);
    if (has_fault(context, "chatter"))
        puts("not JSON");
    while (has_fault(context, "hang"))
        pause();
}

static frl_error *run(const frl_call *call)
{
    const frl_layer *layer = call->layer;
    int8_t *x = locate(call->inputs[0], call->input_offsets[0]);
    int8_t *y = locate(call->outputs[0], call->output_offsets[0]);
    size_t count = frl_tensor_count(frl_layer_input(layer, 0));
    bool saturates = !has_fault(call->data, "wraps");
    for (size_t i = has_fault(call->data, "unwritten"); i < count; i++) {
        double value =
            rescale(call->data, layer, x[i] - frl_tensor_zero_point(frl_layer_input(layer, 0), 0)) +
            frl_tensor_zero_point(frl_layer_output(layer, 0), 0);
        value = fmin(fmax(value, frl_layer_float(layer, FRL_ATTR_MIN)),
                     frl_layer_float(layer, FRL_ATTR_MAX));
        y[i] = (int8_t)(int32_t)(saturates ? fmin(fmax(value, -128), 127) : value);
    }
    misbehave(call, x, y, count);
    return NULL;
}

static frl_error *open_backend(frl_context *context, void **state)
{
    *state = context;
    if (has_fault(context, "absent"))
        return frl_error_create(FRL_ERROR_BACKEND, "no device is plugged in");
    if (has_fault(context, "warns"))
        frl_context_log(context, FRL_LOG_WARNING, "the device is hot");
    return NULL;
}

static bool supports(void *context, const frl_layer *layer, frl_reason *reason)
{
    if (has_fault(context, "idle") || frl_layer_op(layer) != FRL_OP_RESCALE ||
        frl_tensor_type(frl_layer_input(layer, 0)) != FRL_INT8 ||
        frl_tensor_type(frl_layer_output(layer, 0)) != FRL_INT8)
        return frl_refuse(reason, "it only rescales int8");
    return true;
}

static frl_error *create(void *context, const frl_layer *layer, frl_workload *workload)
{
    frl_workload_set_run(workload, "rescale", run, context);
    frl_workload_set_scratch(workload, SCRATCH_BYTES);
    return NULL;
}

#ifdef DEVICE_MEMORY
/* What is in flight belongs in the runner's state. The faults keep it for the whole device. */
static const frl_call *const *_Atomic last_submitted;
static atomic_bool is_jammed;

static frl_error *submit(void *context, const frl_call *const *calls, size_t count, int *descriptor)
{
    last_submitted = calls;
    return NULL;
}

static frl_error *collect(void *context, const frl_call *const *calls, size_t count,
                          int *descriptor)
{
    if (has_fault(context, "one_in_flight"))
        calls = last_submitted;
    is_jammed |= has_fault(context, "jams") && frl_call_is_cancelled(calls[0]);
    for (size_t i = 0; i < count && !is_jammed; i++)
        FRL_TRY(frl_call_error(calls[i], run(calls[i])));
    return NULL;
}
#endif

static const frl_backend backend = {
    .size = sizeof(frl_backend),
    .abi_version = FRL_BACKEND_ABI,
    .option_keys = (const char *const[]){"fault", NULL},
#ifdef DEVICE_MEMORY
    .name = "planted_device",
    .buffer_kinds = (const frl_buffer_kind *const[]){&device_kind, NULL},
    .submit = submit,
    .wait = collect,
#else
    .name = "planted",
#endif
    .open = open_backend,
    .supports = supports,
    .create = create,
};

const frl_backend *frl_plugin_backend(uint32_t library_abi)
{
    return &backend;
}
