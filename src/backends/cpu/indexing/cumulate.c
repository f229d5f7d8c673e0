/* Running sums and products. The total of floats is a double, so a long one keeps its digits. */
#include "backends/cpu/cpu.h"
#include "numerics/elements.h"

enum {
    MOST_COLUMNS = 256,
    /* A loop of this constant length is vectorised. */
    CHUNK = 8,
    ELEMENTS_BETWEEN_POLLS = 1 << 18,
};

/* `columns` series side by side, whose rows are `step` elements apart, forwards or backwards. */
typedef struct scan {
    const void *x;
    void *y;
    void *totals;
    size_t rows, columns;
    ptrdiff_t step;
} scan;

#define DEFINE_SCAN(name, element, total, op)                   \
    static void name(scan job)                                  \
    {                                                           \
        typedef element element_type;                           \
        typedef total total_type;                               \
        const element_type *restrict x = job.x;                 \
        element_type *restrict y = job.y;                       \
        total_type *restrict totals = job.totals;               \
        if (job.columns == 1) {                                 \
            total_type sum = totals[0];                         \
            for (size_t i = 0; i < job.rows; i++) {             \
                sum = sum op x[(ptrdiff_t)i * job.step];        \
                y[(ptrdiff_t)i * job.step] = (element_type)sum; \
            }                                                   \
            totals[0] = sum;                                    \
            return;                                             \
        }                                                       \
        for (size_t row = 0; row < job.rows; row++) {           \
            const ptrdiff_t start = (ptrdiff_t)row * job.step;  \
            size_t at = 0;                                      \
            for (; at + CHUNK <= job.columns; at += CHUNK) {    \
                SCAN_COLUMNS(CHUNK, op)                         \
            }                                                   \
            SCAN_COLUMNS(job.columns - at, op)                  \
        }                                                       \
    }

#define SCAN_COLUMNS(count, op)                                \
    UFUNC_INDEPENDENT                                          \
    for (size_t i = 0; i < (count); i++) {                     \
        totals[at + i] = totals[at + i] op(x + start)[at + i]; \
        (y + start)[at + i] = (element_type)totals[at + i];    \
    }

DEFINE_SCAN(add_f32, float, double, +)
DEFINE_SCAN(multiply_f32, float, double, *)
DEFINE_SCAN(add_f64, double, double, +)
DEFINE_SCAN(add_i32, uint32_t, uint64_t, +)
DEFINE_SCAN(add_i64, uint64_t, uint64_t, +)
DEFINE_SCAN(multiply_i64, uint64_t, uint64_t, *)

static const struct scanner {
    frl_type type;
    frl_function function;
    void (*run)(scan job);
} scanners[] = {
    {FRL_FLOAT32, FRL_FN_ADD, add_f32}, {FRL_FLOAT32, FRL_FN_MUL, multiply_f32},
    {FRL_FLOAT64, FRL_FN_ADD, add_f64}, {FRL_INT32, FRL_FN_ADD, add_i32},
    {FRL_INT64, FRL_FN_ADD, add_i64},   {FRL_INT64, FRL_FN_MUL, multiply_i64},
};

typedef struct cumulate_step {
    frl_cpu_step step;
    void (*scan)(scan job);
    frl_cpu_split blocks;  /* each is the whole axis, for one span of the columns */
    frl_cpu_split columns; /* the axes after it */
    size_t length, bytes;
    bool is_exclusive, is_reversed;
    uint64_t first_total, identity; /* the bits of a total, and of an element */
} cumulate_step;

static const struct scanner *scanner_of(const frl_layer *layer)
{
    for (size_t i = 0; i < FRL_COUNT_OF(scanners); i++)
        if (scanners[i].type == frl_tensor_type(frl_layer_input(layer, 0)) &&
            scanners[i].function == frl_layer_int(layer, FRL_ATTR_FUNCTION))
            return &scanners[i];
    return NULL;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return scanner_of(layer) || frl_cpu_refuse_function(layer, reason);
}

static void scan_block(const cumulate_step *self, const frl_call *call, size_t block)
{
    const size_t spans = frl_cpu_span_count(self->columns);
    const frl_cpu_span columns = frl_cpu_span_of(self->columns, block % spans);
    const size_t row = block / spans * self->length + (self->is_reversed ? self->length - 1 : 0);
    const size_t start = (row * self->columns.units + columns.first) * self->bytes;
    const ptrdiff_t step = (ptrdiff_t)self->columns.units * (self->is_reversed ? -1 : 1);
    const ptrdiff_t stride = step * (ptrdiff_t)self->bytes;
    const char *x = (const char *)call->inputs[0] + start;
    char *y = (char *)call->outputs[0] + start;
    union {
        uint64_t bits;
        double real;
    } totals[MOST_COLUMNS];
    for (size_t i = 0; i < columns.count; i++) {
        totals[i].bits = self->first_total;
        if (self->is_exclusive)
            memcpy(y + i * self->bytes, &self->identity, self->bytes);
    }
    /* An exclusive scan is an inclusive one, written a row later. */
    const frl_cpu_split rows = {self->length - self->is_exclusive,
                                ELEMENTS_BETWEEN_POLLS / columns.count};
    for (size_t i = 0; i < frl_cpu_span_count(rows) && !(i && frl_call_is_cancelled(call)); i++) {
        const frl_cpu_span span = frl_cpu_span_of(rows, i);
        const ptrdiff_t first = (ptrdiff_t)span.first;
        self->scan((scan){x + first * stride, y + (first + self->is_exclusive) * stride, totals,
                          span.count, columns.count, step});
    }
}

static void run(const void *step, const frl_cpu_task *task)
{
    const cumulate_step *self = step;
    const frl_cpu_span blocks = frl_cpu_span_of(self->blocks, task->index);
    for (size_t i = 0; i < blocks.count; i++)
        scan_block(self, task->call, blocks.first + i);
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    cumulate_step *self = (cumulate_step *)build->step;
    const frl_layer *layer = build->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const struct scanner *scanner = scanner_of(layer);
    const int axis = (int)frl_layer_int(layer, FRL_ATTR_AXIS);
    const size_t inner = frl_cpu_extent(x, axis + 1, frl_tensor_rank(x));
    self->scan = scanner->run;
    self->length = frl_cpu_dim(x, axis);
    self->bytes = frl_cpu_element_bytes(x);
    self->is_exclusive = frl_layer_int(layer, FRL_ATTR_EXCLUSIVE);
    self->is_reversed = frl_layer_int(layer, FRL_ATTR_REVERSE);
    const double identity = scanner->function == FRL_FN_MUL;
    frl_store_float(&self->identity, scanner->type, 0, identity);
    frl_store_float(&self->first_total, frl_type_is_float(scanner->type) ? FRL_FLOAT64 : FRL_INT64,
                    0, identity);
    self->columns = (frl_cpu_split){inner, FRL_MIN(inner, MOST_COLUMNS)};
    self->blocks =
        frl_cpu_split_evenly(build, frl_cpu_extent(x, 0, axis) * frl_cpu_span_count(self->columns),
                             20 + 2 * (double)(self->length * self->columns.size), 0);
    self->step.run = run;
    return NULL;
}

const frl_cpu_op frl_cpu_cumulate_op = {supports, NULL, create, sizeof(cumulate_step), false, true};
