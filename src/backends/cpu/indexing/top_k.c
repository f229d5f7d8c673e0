/* The k best along an axis, in order. With k the axis's length, that is a stable sort. */
#include "backends/cpu/indexing/sorting.h"
#include "numerics/elements.h"

enum {
    VALUES_BETWEEN_POLLS = 1 << 16
};

typedef struct top_k_step {
    frl_cpu_step step;
    frl_cpu_split lanes;
    size_t length, wanted, inner, bytes;
    frl_type type;
    int32_t flip;
    bool has_wide_places;
    size_t keys, work; /* in scratch */
} top_k_step;

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    if (frl_type_is_float(frl_tensor_type(x)) && frl_cpu_element_bytes(x) == 2)
        return frl_refuse(reason, "it does not sort %s", frl_type_name(frl_tensor_type(x)));
    return frl_cpu_dim(x, (int)frl_layer_int(layer, FRL_ATTR_AXIS)) <= INT32_MAX / 32 ||
           frl_refuse(reason, "it sorts at most %d values", INT32_MAX / 32);
}

/* Values that are not 32-bit keys or floats side by side are made so. */
static frl_cpu_keys keys_of(const top_k_step *self, const frl_cpu_task *task, const void *x)
{
    const int32_t sign = self->type == FRL_UINT32 ? INT32_MIN : 0;
    frl_cpu_keys list = {x, self->length, self->type == FRL_FLOAT32, self->flip ^ sign};
    if (self->bytes == 4 && self->inner == 1)
        return list;
    int32_t *keys = (int32_t *)(task->scratch + self->keys);
    const size_t step = self->inner;
    /* Flipping the sign of a narrow integer gives an unsigned one in the same order. */
    const int32_t top = frl_type_is_signed(self->type) ? (self->bytes == 1 ? 0x80 : 0x8000) : 0;
    for (size_t i = 0; i < list.length && self->bytes == 4; i++)
        memcpy(keys + i, (const char *)x + 4 * i * step, 4);
    for (size_t i = 0; i < list.length && self->bytes == 2; i++)
        keys[i] = ((const uint16_t *)x)[i * step] ^ top;
    for (size_t i = 0; i < list.length && self->bytes == 1; i++)
        keys[i] = ((const uint8_t *)x)[i * step] ^ top;
    list.values = keys;
    return list;
}

static int64_t wide_key(const top_k_step *self, const char *x, size_t place)
{
    int64_t bits = 0;
    memcpy(&bits, x + place * self->inner * sizeof bits, sizeof bits);
    if (self->type != FRL_FLOAT64)
        return self->type == FRL_UINT64 ? bits ^ INT64_MIN : bits;
    const int64_t magnitude = bits & INT64_MAX;
    const int64_t infinity = (int64_t)0x7FF << 52;
    return magnitude > infinity ? INT64_MAX : bits < 0 ? -magnitude : magnitude;
}

/* Sorts by the low words, and then stably by the high ones, unless those only repeat the signs. */
static frl_cpu_order sort_wide(const top_k_step *self, const frl_cpu_task *task, const char *x)
{
    void *work = task->scratch + self->work;
    int32_t *keys = (int32_t *)(task->scratch + self->keys);
    bool fits = true;
    for (size_t i = 0; i < self->length; i++) {
        const int64_t key = wide_key(self, x, i);
        keys[i] = (int32_t)key;
        fits &= key == keys[i];
    }
    frl_cpu_keys list = {keys, self->length, false, fits ? self->flip : self->flip ^ INT32_MIN};
    const frl_cpu_order low =
        frl_cpu_best_first(task, list, INT32_MIN, fits ? self->wanted : self->length, work);
    if (fits)
        return low;
    frl_cpu_candidates all = frl_cpu_candidates_in(work, self->length);
    for (; all.count < low.count; all.count++) {
        if (all.count % VALUES_BETWEEN_POLLS == 0 && frl_call_is_cancelled(task->call))
            return (frl_cpu_order){0};
        all.places[all.count] = low.places[all.count];
        all.keys[all.count] =
            (int32_t)(wide_key(self, x, low.places[all.count]) >> 32) ^ self->flip;
    }
    return frl_cpu_sort(task, all, work, self->length);
}

static void write_lane(const top_k_step *self, const frl_cpu_task *task, const char *x,
                       frl_cpu_order order, size_t at)
{
    const size_t bytes = self->bytes;
    char *values = task->call->outputs[0];
    void *places = task->call->outputs[1];
    for (size_t i = 0; i < FRL_MIN(order.count, self->wanted); i++, at += self->inner) {
        if (i % VALUES_BETWEEN_POLLS == VALUES_BETWEEN_POLLS - 1 &&
            frl_call_is_cancelled(task->call))
            return;
        const uint32_t place = order.places[i];
        if (bytes == 4)
            memcpy(values + at * 4, x + place * self->inner * 4, 4);
        else
            memcpy(values + at * bytes, x + place * self->inner * bytes, bytes);
        if (self->has_wide_places)
            ((int64_t *)places)[at] = place;
        else
            ((int32_t *)places)[at] = (int32_t)place;
    }
}

static void run(const void *step, const frl_cpu_task *task)
{
    const top_k_step *self = step;
    const frl_cpu_span lanes = frl_cpu_span_of(self->lanes, task->index);
    for (size_t lane = lanes.first; lane < lanes.first + lanes.count; lane++) {
        const size_t within = lane % self->inner;
        const char *x = (const char *)task->call->inputs[0] +
                        ((lane - within) * self->length + within) * self->bytes;
        const frl_cpu_order order =
            self->bytes == 8 ? sort_wide(self, task, x)
                             : frl_cpu_best_first(task, keys_of(self, task, x), INT32_MIN,
                                                  self->wanted, task->scratch + self->work);
        write_lane(self, task, x, order, (lane - within) * self->wanted + within);
    }
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    top_k_step *self = (top_k_step *)build->step;
    const frl_layer *layer = build->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const int axis = (int)frl_layer_int(layer, FRL_ATTR_AXIS);
    self->length = frl_cpu_dim(x, axis);
    self->wanted = (size_t)frl_layer_int(layer, FRL_ATTR_COUNT);
    self->inner = frl_cpu_extent(x, axis + 1, frl_tensor_rank(x));
    self->type = frl_tensor_type(x);
    self->bytes = frl_cpu_element_bytes(x);
    self->flip = frl_layer_int(layer, FRL_ATTR_FUNCTION) == FRL_FN_MIN ? -1 : 0;
    self->has_wide_places = frl_tensor_type(frl_layer_output(layer, 1)) == FRL_INT64;
    if (self->bytes != 4 || self->inner > 1)
        self->keys = frl_cpu_reserve(build, self->length * sizeof(int32_t));
    self->work = frl_cpu_reserve(build, frl_cpu_sorting_bytes(self->length));
    const double cycles = 100 + 2 * (double)self->length + 30 * (double)self->wanted;
    self->lanes = frl_cpu_split_evenly(build, frl_tensor_count(x) / self->length, cycles, 0);
    self->step.run = run;
    return NULL;
}

const frl_cpu_op frl_cpu_top_k_op = {supports, NULL, create, sizeof(top_k_step), false, true};
