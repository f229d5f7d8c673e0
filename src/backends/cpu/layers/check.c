/* Integers that are handed on, and must lie within limits. They are few, so one task does. */
#include "numerics/value_limits.h"

#include "backends/cpu/cpu.h"

typedef struct check_step {
    frl_cpu_step step;
    size_t count;
} check_step;

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return true;
}

static frl_error *check(const void *step, const frl_call *call)
{
    const check_step *self = step;
    return frl_check_values(call->layer, call->inputs[0], self->count);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const check_step *self = step;
    memcpy(task->call->outputs[0], task->call->inputs[0], self->count * sizeof(int64_t));
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    check_step *self = (check_step *)build->step;
    self->count = frl_tensor_count(frl_layer_input(build->layer, 0));
    frl_cpu_split_evenly(build, 1, (double)self->count, 0);
    self->step.check = check;
    self->step.run = run;
    return NULL;
}

const frl_cpu_op frl_cpu_check_op = {supports, NULL, create, sizeof(check_step), false, true};
