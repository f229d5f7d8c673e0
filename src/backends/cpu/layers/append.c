/* APPEND, for a cache that is a tensor like any other. Each task copies whole heads. */
#include "backends/cpu/cpu.h"

enum {
    PAST,
    ROWS,
    STARTS,
};

typedef struct append_step {
    frl_cpu_step step;
    frl_cpu_split heads; /* of all the sequences */
    size_t groups, row_bytes;
    size_t held, added, count; /* rows of a head: in the past, the new ones and the result */
} append_step;

static void run(const void *step, const frl_cpu_task *task)
{
    const append_step *self = step;
    const char *past = task->call->inputs[PAST];
    const char *rows = task->call->inputs[ROWS];
    const int64_t *starts = task->call->inputs[STARTS];
    const size_t row = self->row_bytes;
    const frl_cpu_span heads = frl_cpu_span_of(self->heads, task->index);
    for (size_t head = heads.first; head < heads.first + heads.count; head++) {
        const size_t start = (size_t)frl_clamp(starts[head / self->groups], 0,
                                               (int64_t)FRL_MIN(self->held, self->count));
        const size_t end = FRL_MIN(start + self->added, self->count);
        char *to = (char *)task->call->outputs[0] + head * self->count * row;
        if (start && to != past + head * self->held * row)
            memcpy(to, past + head * self->held * row, start * row);
        if (end > start)
            memcpy(to + start * row, rows + head * self->added * row, (end - start) * row);
        memset(to + end * row, 0, (self->count - end) * row);
    }
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    append_step *self = (append_step *)build->step;
    const frl_tensor *y = frl_layer_output(build->layer, 0);
    self->groups = frl_cpu_dim(y, 1);
    self->row_bytes = frl_cpu_dim(y, 3) * frl_cpu_element_bytes(y);
    self->held = frl_cpu_dim(frl_layer_input(build->layer, PAST), 2);
    self->added = frl_cpu_dim(frl_layer_input(build->layer, ROWS), 2);
    self->count = frl_cpu_dim(y, 2);
    const double head_cycles = 20 + (double)(self->count * self->row_bytes) / 8;
    self->heads = frl_cpu_split_evenly(build, frl_cpu_extent(y, 0, 2), head_cycles, 0);
    self->step.run = run;
    return NULL;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return frl_tensor_count(frl_layer_output(layer, 0)) ||
           frl_refuse(reason, "its result is empty");
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    frl_needs_in_place(needs, frl_layer_output(layer, 0), frl_layer_input(layer, PAST));
}

const frl_cpu_op frl_cpu_append_op = {supports, needs, create, sizeof(append_step), false, true};
