/* The two integer forms of softmax, whose steps are in numerics/fixed_softmax.h. Each exponential
 * is looked up by its value's distance below the largest, and then rescaled by the sum's
 * reciprocal. Every pass takes a batch of series, so that none waits for its own reciprocal. */
#include "backends/cpu/fusion/chain.h"
#include "numerics/elements.h"
#include "numerics/fixed_softmax.h"
#include "support/hash.h"

enum {
    MOST_BATCH = 64,
    BATCH_VALUES = 2048,
    /* A shorter series is not worth a call of a kernel. */
    LEAST_VECTOR_LENGTH = 12,
};

typedef struct softmax_step {
    frl_cpu_step step;
    /* Series are the rows, or else the columns of each plane. */
    bool is_along;
    bool is_short;
    size_t length, batch;
    frl_cpu_split series; /* of one plane */
    size_t x_stride, y_stride;
    frl_cpu_math math;
    const int32_t *exponentials; /* for bytes */
    const uint16_t *short_exponentials;
    const int64_t *curves;
} softmax_step;

/* Some series, and the distances in bytes between them and between their values. */
typedef struct batch {
    const char *x;
    char *y;
    size_t count;
    size_t x_apart, y_apart, x_step, y_step;
    int32_t *exponentials; /* series by series */
    int64_t sums[MOST_BATCH];
} batch;

bool frl_cpu_is_integer_softmax(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_SOFTMAX &&
           frl_type_is_integer(frl_tensor_type(frl_layer_input(layer, 0)));
}

/* ---- Running --------------------------------------------------------------------------------- */

static inline __attribute__((always_inline)) int32_t value_at(const char *x, frl_type type)
{
    if (type == FRL_INT16)
        return *(const int16_t *)x;
    return type == FRL_UINT8 ? *(const uint8_t *)x : (int32_t) * (const int8_t *)x;
}

static inline __attribute__((always_inline)) void
look_up(const softmax_step *self, const char *largest, batch *work, frl_type type)
{
    const size_t length = self->length;
    const size_t step = work->x_step;
    const int32_t *table = self->exponentials;
    const uint16_t *short_table = self->short_exponentials;
    int32_t *out = work->exponentials;
    for (size_t series = 0; series < work->count; series++, out += length) {
        const char *x = work->x + series * work->x_apart;
        const ptrdiff_t most = value_at(largest + series * (type == FRL_INT16 ? 2 : 1), type);
        int64_t sum = 0;
#pragma GCC unroll 2
        for (size_t i = 0; i < length; i++, x += step) {
            const ptrdiff_t distance = most - value_at(x, type);
            const int32_t exponential = type == FRL_INT16 ? short_table[distance] : table[distance];
            sum += type == FRL_INT16 ? exponential : frl_softmax8_term(exponential);
            out[i] = exponential;
        }
        work->sums[series] = sum;
    }
}

static void find_exponentials(const softmax_step *self, const frl_cpu_kernels *kernels, batch *work)
{
    static const size_t one_line = 0;
    int16_t largest[MOST_BATCH];
    const frl_cpu_reducer how = self->curves ? FRL_CPU_LARGEST_I16 : FRL_CPU_LARGEST_Q8;
    (self->is_along ? kernels->reduce_along : kernels->reduce_across)[how](
        &(frl_cpu_reduction){work->x, (char *)largest, work->count, self->length, self->x_stride,
                             &one_line, 1, .flip = self->math.a.flip ? ~0x7f7f7f7f : 0});
    if (self->curves)
        look_up(self, (const char *)largest, work, FRL_INT16);
    else if (self->math.a.flip)
        look_up(self, (const char *)largest, work, FRL_INT8);
    else
        look_up(self, (const char *)largest, work, FRL_UINT8);
}

/* As a rescale, which rounds twice for bytes and once for int16. */
static frl_multiplier reciprocal_of(const softmax_step *self, int64_t sum)
{
    if (self->curves)
        return frl_softmax16_divisor(self->curves, sum);
    frl_multiplier by = frl_softmax8_divisor(sum, 8 * (int)self->math.y_bytes);
    by.shift += 31;
    return by.shift > FRL_MOST_SHIFT ? (frl_multiplier){0, FRL_MOST_SHIFT} : by;
}

static void store_shares(const softmax_step *self, const frl_cpu_kernels *kernels,
                         const batch *work)
{
    const size_t length = self->length;
    const bool rounds_twice = !self->curves;
    frl_multiplier reciprocals[MOST_BATCH];
    for (size_t series = 0; series < work->count; series++)
        reciprocals[series] = reciprocal_of(self, work->sums[series]);
    frl_cpu_math math = self->math;
    const frl_cpu_range range = math.range;
    const size_t bytes = math.y_bytes;
    const size_t step = work->y_step;
    math.a = (frl_cpu_source){0};
    for (size_t series = 0; series < work->count; series++) {
        const int32_t *exponentials = work->exponentials + series * length;
        const frl_multiplier by = reciprocals[series];
        char *y = work->y + series * work->y_apart;
        if (self->is_along && length >= LEAST_VECTOR_LENGTH) {
            /* The curve's 15 bits move to the top, so that the kernel need not shift up. */
            const int up = rounds_twice ? 0 : FRL_MIN(16, FRL_MOST_SHIFT - by.shift);
            math.multipliers[0] = by.multiplier << up;
            math.shifts[0] = by.shift + up;
            kernels->rescale_integers(&(frl_cpu_rows){1, length, exponentials, exponentials, y},
                                      &math);
            continue;
        }
        for (size_t i = 0; i < length; i++, y += step) {
            const int64_t share = frl_rescale_fixed((uint32_t)exponentials[i], by, rounds_twice);
            const int64_t stored = FRL_MIN(share + range.zero, range.most);
            if (bytes == 1)
                *(uint8_t *)y = (uint8_t)stored;
            else
                *(int16_t *)y = (int16_t)stored;
        }
    }
}

/* Short series of bytes go side by side, so that their reciprocals are found in vectors. The last
 * series is repeated to fill them out. */
static void run_short(const softmax_step *self, const frl_cpu_kernels *kernels, const batch *given)
{
    const size_t length = self->length;
    const size_t count = given->count;
    const size_t pitch = frl_round_up(count, kernels->lanes);
    const size_t x_step = given->x_step;
    const int32_t flip = self->math.a.flip;
    const int32_t *table = self->exponentials;
    int32_t *values = given->exponentials;
    for (size_t series = 0; series < pitch; series++) {
        const uint8_t *x = (const uint8_t *)given->x + FRL_MIN(series, count - 1) * given->x_apart;
        int32_t most = *x ^ flip;
        for (size_t i = 1; i < length; i++)
            most = FRL_MAX(most, x[i * x_step] ^ flip);
        for (size_t i = 0; i < length; i++)
            values[i * pitch + series] = table[most - (x[i * x_step] ^ flip)];
    }
    kernels->share_q8(values, length, pitch);
    const size_t y_apart = given->y_apart;
    const int32_t zero = self->math.range.zero;
    for (size_t i = 0; i < length; i++, values += pitch) {
        uint8_t *y = (uint8_t *)given->y + i * given->y_step;
#pragma GCC unroll 2
        for (size_t series = 0; series < count; series++)
            y[series * y_apart] = (uint8_t)(FRL_MIN(values[series], UINT8_MAX) + zero);
    }
}

static void run(const void *step, const frl_cpu_task *task)
{
    const softmax_step *self = step;
    const size_t per_plane = frl_cpu_span_count(self->series);
    const size_t rows = task->index / per_plane * self->length;
    const frl_cpu_span span = frl_cpu_span_of(self->series, task->index % per_plane);
    const size_t x_bytes = self->curves ? 2 : 1;
    const size_t y_bytes = self->math.y_bytes;
    batch work = {
        .x_apart = self->is_along ? self->x_stride : x_bytes,
        .y_apart = self->is_along ? self->y_stride : y_bytes,
        .x_step = self->is_along ? x_bytes : self->x_stride,
        .y_step = self->is_along ? y_bytes : self->y_stride,
        .exponentials = (int32_t *)task->scratch,
    };
    for (size_t at = span.first; at < span.first + span.count; at += work.count) {
        work.count = FRL_MIN(span.first + span.count - at, self->batch);
        work.x = (const char *)task->call->inputs[0] + rows * self->x_stride + at * work.x_apart;
        work.y = (char *)task->call->outputs[0] + rows * self->y_stride + at * work.y_apart;
        if (self->is_short) {
            run_short(self, task->kernels, &work);
        } else {
            find_exponentials(self, task->kernels, &work);
            store_shares(self, task->kernels, &work);
        }
    }
}

/* ---- Planning -------------------------------------------------------------------------------- */

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return (frl_tensor_type(frl_layer_input(layer, 0)) != FRL_UINT16 &&
            frl_tensor_type(frl_layer_output(layer, 0)) != FRL_UINT16) ||
           frl_refuse(reason, "it has no softmax of uint16");
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    if (frl_cpu_element_bytes(x) == frl_cpu_element_bytes(y))
        frl_needs_in_place(needs, y, x);
}

static frl_error *fill_short_exponentials(void *argument, void *memory)
{
    const softmax_step *self = argument;
    const frl_multiplier by = {self->math.multipliers[0], self->math.shifts[0]};
    for (int64_t distance = 0; distance <= UINT16_MAX; distance++)
        ((uint16_t *)memory)[distance] = (uint16_t)frl_softmax16_exp(
            self->curves, -distance, by, self->math.rounding == FRL_ROUNDING_DOUBLE);
    return NULL;
}

static frl_error *make_table(frl_cpu_build *build, softmax_step *self)
{
    const int64_t *given = frl_layer_ints(build->layer, FRL_ATTR_TABLE, NULL);
    if (self->math.a_bytes == 1) {
        int32_t *table = frl_cpu_allocate(build, FRL_SOFTMAX8_ENTRIES, sizeof *table);
        for (size_t i = 0; table && i < FRL_SOFTMAX8_ENTRIES; i++)
            table[i] = (int32_t)given[i];
        self->exponentials = table;
        return table ? NULL : frl_out_of_memory();
    }
    self->curves = given;
    const uint64_t key[] = {frl_layer_key(build->layer),
                            frl_hash_bytes(0, given, FRL_CURVE_POINTS * sizeof *given)};
    const frl_shared shared = {
        .size = sizeof shared,
        .key = key,
        .key_bytes = sizeof key,
        .bytes = (UINT16_MAX + 1) * sizeof(uint16_t),
        .fill = fill_short_exponentials,
        .argument = self,
    };
    const void *memory = NULL;
    FRL_TRY(frl_workload_share(build->workload, &shared, &memory));
    self->short_exponentials = memory;
    return NULL;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    softmax_step *self = (softmax_step *)build->step;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const int axis = (int)frl_layer_int(build->layer, FRL_ATTR_AXIS);
    const size_t outer = frl_cpu_extent(x, 0, axis);
    const size_t inner = frl_cpu_extent(x, axis + 1, frl_tensor_rank(x));
    self->math = frl_cpu_math_of(build->layer);
    FRL_TRY(make_table(build, self));
    self->is_along = inner == 1;
    self->length = frl_cpu_dim(x, axis);
    self->batch = FRL_MIN(BATCH_VALUES / self->length + 1, (size_t)MOST_BATCH);
    self->x_stride = (self->is_along ? self->length : inner) * self->math.a_bytes;
    self->y_stride = (self->is_along ? self->length : inner) * self->math.y_bytes;
    self->is_short =
        !self->curves && self->math.y_bytes == 1 &&
        self->length <= (self->is_along ? LEAST_VECTOR_LENGTH : FRL_CPU_LONGEST_SHARED);
    self->math.a_bytes = sizeof(int32_t);
    self->math.rounding = self->curves ? FRL_ROUNDING_SINGLE : FRL_ROUNDING_DOUBLE;

    const size_t planes = self->is_along ? 1 : outer;
    const size_t series = outer * inner / planes;
    const double cycles = (double)(outer * inner) * (2.5 * (double)self->length + 20);
    const size_t blocks = frl_divide_up(frl_cpu_plan_tasks(build, cycles), planes);
    self->series = (frl_cpu_split){series, frl_cpu_block_size(build, series, blocks, series, 1)};
    self->step.tasks = planes * frl_cpu_span_count(self->series);
    self->step.run = run;
    frl_cpu_reserve(build, (self->is_short ? MOST_BATCH : FRL_MIN(self->batch, series)) *
                               self->length * sizeof(int32_t));
    return NULL;
}

const frl_cpu_op frl_cpu_integer_softmax_op = {supports, needs, create, sizeof(softmax_step),
                                               false,    true};
