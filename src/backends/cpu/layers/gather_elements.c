/* Words picked within their own rows, as relative positions pick the scores of an attention. */
#include "backends/cpu/cpu.h"

typedef struct picking_step {
    frl_cpu_step step;
    frl_cpu_split rows;
    size_t choices, columns;
    bool is_wide; /* the indices are int64 */
} picking_step;

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *indices = frl_layer_input(layer, 1);
    const int last = frl_tensor_rank(x) - 1;
    if (frl_cpu_element_bytes(x) != 4 ||
        (frl_tensor_type(indices) != FRL_INT32 && frl_tensor_type(indices) != FRL_INT64))
        return frl_refuse(reason, "it picks only 32-bit values, by int32 or int64 indices");
    bool is_whole = frl_layer_int(layer, FRL_ATTR_AXIS) == last;
    for (int axis = 0; axis < last; axis++)
        is_whole &= frl_cpu_dim(x, axis) == frl_cpu_dim(indices, axis);
    return is_whole || frl_refuse(reason, "it picks only along the last axis, from every row");
}

static int64_t index_at(const picking_step *self, const void *indices, size_t place)
{
    return self->is_wide ? ((const int64_t *)indices)[place] : ((const int32_t *)indices)[place];
}

/* At least `choices` if the index is out of range. */
static uint64_t choice_of(int64_t index, size_t choices)
{
    return (uint64_t)index + (index < 0 ? choices : 0);
}

static frl_error *check(const void *step, const frl_call *call)
{
    const picking_step *self = step;
    for (size_t task = 0; task < self->step.tasks && !frl_call_is_cancelled(call); task++) {
        const frl_cpu_span rows = frl_cpu_span_of(self->rows, task);
        const size_t end = (rows.first + rows.count) * self->columns;
        for (size_t place = rows.first * self->columns; place < end; place++) {
            const int64_t index = index_at(self, call->inputs[1], place);
            if (choice_of(index, self->choices) >= self->choices)
                return frl_cpu_index_error(index, self->choices);
        }
    }
    return NULL;
}

static void run(const void *step, const frl_cpu_task *task)
{
    const picking_step self = *(const picking_step *)step;
    const frl_cpu_span rows = frl_cpu_span_of(self.rows, task->index);
    const void *indices = task->call->inputs[1];
    uint32_t *y = task->call->outputs[0];
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        const uint32_t *x = (const uint32_t *)task->call->inputs[0] + row * self.choices;
        for (size_t place = row * self.columns; place < (row + 1) * self.columns; place++) {
            const uint64_t choice = choice_of(index_at(&self, indices, place), self.choices);
            y[place] = x[FRL_MIN(choice, self.choices - 1)];
        }
    }
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    picking_step *self = (picking_step *)build->step;
    const frl_tensor *indices = frl_layer_input(build->layer, 1);
    self->choices = frl_cpu_dim(frl_layer_input(build->layer, 0), -1);
    self->columns = frl_cpu_dim(indices, -1);
    self->is_wide = frl_tensor_type(indices) == FRL_INT64;
    self->rows = frl_cpu_split_evenly(build, frl_tensor_count(indices) / self->columns,
                                      2 * (double)self->columns, 0);
    self->step.check = check;
    self->step.run = run;
    return NULL;
}

const frl_cpu_op frl_cpu_gather_elements_op = {supports, NULL, create, sizeof(picking_step),
                                               false,    true};
