/* The coordinates of the elements that are not zero. */
#include "backends/cpu/cpu.h"
#include "numerics/elements.h"

enum {
    BLOCK = 512,
    BLOCKS_BETWEEN_POLLS = 128,
};

typedef struct non_zero_step {
    frl_cpu_step step;
    const int64_t *dims;
    size_t rank, count, bytes;
    uint64_t mask, zero; /* an element is zero if its bits under the mask are these */
} non_zero_step;

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return frl_tensor_rank(frl_layer_input(layer, 0)) ||
           frl_refuse(reason, "its input is a scalar");
}

static inline __attribute__((always_inline)) size_t
find_in_block(const non_zero_step *self, const char *x, size_t count, size_t bytes, uint16_t *found)
{
    const uint64_t mask = self->mask;
    const uint64_t zero = self->zero;
    size_t total = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, x + i * bytes, bytes);
        found[total] = (uint16_t)i;
        total += (bits & mask) != zero;
    }
    return total;
}

static size_t find(const non_zero_step *self, const char *x, size_t count, uint16_t *found)
{
    switch (self->bytes) {
    case 1:
        return find_in_block(self, x, count, 1, found);
    case 2:
        return find_in_block(self, x, count, 2, found);
    case 4:
        return find_in_block(self, x, count, 4, found);
    default:
        return find_in_block(self, x, count, 8, found);
    }
}

static void advance(const non_zero_step *self, int64_t *coordinates, size_t by)
{
    size_t axis = self->rank - 1;
    coordinates[axis] += (int64_t)by;
    for (; axis && coordinates[axis] >= self->dims[axis]; axis--) {
        coordinates[axis - 1] += coordinates[axis] / self->dims[axis];
        coordinates[axis] %= self->dims[axis];
    }
}

static void run(const void *step, const frl_cpu_task *task)
{
    const non_zero_step *self = step;
    const char *x = task->call->inputs[0];
    int64_t *y = task->call->outputs[0];
    int64_t coordinates[FRL_MAX_RANK] = {0};
    size_t total = 0;
    for (size_t first = 0, latest = 0; first < self->count; first += BLOCK) {
        if (first / BLOCK % BLOCKS_BETWEEN_POLLS == 0 && frl_call_is_cancelled(task->call))
            return;
        uint16_t found[BLOCK];
        const size_t count =
            find(self, x + first * self->bytes, FRL_MIN(self->count - first, BLOCK), found);
        for (size_t i = 0; i < count; i++, total++) {
            advance(self, coordinates, first + found[i] - latest);
            latest = first + found[i];
            for (size_t axis = 0; axis < self->rank; axis++)
                y[total * self->rank + axis] = coordinates[axis];
        }
    }
    const frl_cpu_split unused = {(self->count - total) * self->rank, BLOCK * BLOCK};
    for (size_t i = 0; i < frl_cpu_span_count(unused) && !frl_call_is_cancelled(task->call); i++) {
        const frl_cpu_span span = frl_cpu_span_of(unused, i);
        memset(y + total * self->rank + span.first, 0, span.count * sizeof *y);
    }
    *(int64_t *)task->call->outputs[1] = (int64_t)total;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    non_zero_step *self = (non_zero_step *)build->step;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    self->dims = frl_tensor_dims(x);
    self->rank = (size_t)frl_tensor_rank(x);
    self->count = frl_tensor_count(x);
    self->bytes = frl_cpu_element_bytes(x);
    self->mask = UINT64_MAX >> (64 - 8 * self->bytes + frl_type_is_float(frl_tensor_type(x)));
    self->zero = (uint64_t)frl_tensor_zero_point(x, 0) & self->mask;
    self->step.tasks = 1;
    self->step.run = run;
    return NULL;
}

const frl_cpu_op frl_cpu_non_zero_op = {supports, NULL, create, sizeof(non_zero_step), false, true};
