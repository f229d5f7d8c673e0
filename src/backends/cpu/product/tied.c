/* Gathers from an embedding that is tied to a product. They read their rows back from the product's
 * packed weights, so that the matrix is held once. */
#include "backends/cpu/product/block_weights.h"
#include "backends/cpu/product/format.h"
#include "numerics/elements.h"

enum {
    /* A smaller table of floats is not worth the search, or the strided reads. */
    LEAST_TIED_BYTES = 64 * 1024,
    /* For each value, whose neighbours lie in other cache lines. */
    READ_BACK_CYCLES = 4,
};

typedef struct tied_step {
    frl_cpu_step step;
    frl_cpu_split items;
    frl_type index_type;
    size_t rows, depth, element_bytes;
    /* One of these has the values. */
    frl_cpu_block_weights blocks;
    const frl_cpu_product *product;
    const char *copy; /* of the table, if the product's format cannot be read back */
} tied_step;

static bool same_constant(const frl_tensor *a, const frl_tensor *b)
{
    return a && b ? frl_tensor_key(a) == frl_tensor_key(b) : a == b;
}

static bool is_same_matrix(const frl_tensor *table, const frl_tensor *weights)
{
    frl_blocks a = {.size = sizeof a};
    frl_blocks b;
    if (!frl_tensor_blocks(table, &a)) {
        const frl_tensor *narrow = frl_tensor_narrow_source(weights);
        return !frl_tensor_quantised_source(table) &&
               same_constant(table, narrow ? narrow : weights);
    }
    return frl_cpu_is_f32(table) && frl_cpu_packs_blocks(weights, &b) && a.bits == b.bits &&
           a.block == b.block && frl_cpu_dim(table, -1) == frl_cpu_dim(weights, -1) &&
           same_constant(a.values, b.values) && same_constant(a.scales, b.scales) &&
           same_constant(a.zero_points, b.zero_points);
}

static bool multiplies_by(const frl_layer *layer, const frl_tensor *table)
{
    if (frl_layer_op(layer) != FRL_OP_MATMUL || !frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B) ||
        frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A))
        return false;
    const frl_tensor *weights = frl_layer_input(layer, 1);
    return frl_tensor_is_constant(weights) && frl_cpu_is_f32(weights) &&
           frl_tensor_count(frl_layer_output(layer, 0)) && is_same_matrix(table, weights) &&
           frl_cpu_check_weighted(layer, 0, NULL);
}

const frl_layer *frl_cpu_tied_product(const frl_layer *gather)
{
    if (frl_layer_op(gather) != FRL_OP_GATHER || frl_layer_int(gather, FRL_ATTR_AXIS))
        return NULL;
    const frl_tensor *table = frl_layer_input(gather, 0);
    if (!frl_tensor_is_constant(table) || frl_tensor_rank(table) != 2 ||
        !frl_type_is_float(frl_tensor_type(table)) || frl_tensor_bytes(table) < LEAST_TIED_BYTES)
        return NULL;
    for (const frl_layer *layer = gather; (layer = frl_layer_next(layer));) {
        for (size_t i = 0; i < frl_cpu_member_count(layer); i++)
            if (multiplies_by(frl_cpu_member(layer, i), table))
                return frl_cpu_member(layer, i);
    }
    return NULL;
}

bool frl_cpu_gathers_blocks(const frl_layer *layer)
{
    frl_blocks blocks = {.size = sizeof blocks};
    return frl_layer_op(layer) == FRL_OP_GATHER && !frl_layer_int(layer, FRL_ATTR_AXIS) &&
           frl_tensor_blocks(frl_layer_input(layer, 0), &blocks);
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return true;
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    frl_needs_packed(needs, frl_layer_input(layer, 0));
}

/* ---- Running ---- */

/* `rows` or more if the index is out of range. */
static uint64_t row_at(const tied_step *self, const frl_call *call, size_t item)
{
    const int64_t index = frl_load_int(call->inputs[1], self->index_type, item);
    return (uint64_t)index + (index < 0 && frl_type_is_signed(self->index_type) ? self->rows : 0);
}

static frl_error *check(const void *step, const frl_call *call)
{
    const tied_step *self = step;
    for (size_t item = 0; item < self->items.units; item++)
        if (row_at(self, call, item) >= self->rows)
            return frl_cpu_index_error(frl_load_int(call->inputs[1], self->index_type, item),
                                       self->rows);
    return NULL;
}

/* After its header, a panel has a line of its columns for each step of the depth. */
static inline void read_column(const tied_step *self, size_t column, size_t bytes, char *y)
{
    const frl_cpu_product *product = self->product;
    const size_t panel = column / product->panel_columns.size;
    const frl_cpu_span span = frl_cpu_span_of(product->panel_columns, panel);
    const size_t width = frl_round_up(span.count, self->step.cpu->kernels.lanes);
    const char *from = product->panels + panel * product->panel_bytes +
                       FRL_CPU_PANEL_FLOAT_HEADER * width * sizeof(float) +
                       (column - span.first) * bytes;
    for (size_t k = 0; k < self->depth; k++)
        memcpy(y + k * bytes, from + k * width * bytes, bytes);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const tied_step *self = step;
    const size_t row_bytes = self->depth * self->element_bytes;
    const frl_cpu_span items = frl_cpu_span_of(self->items, task->index);
    for (size_t item = items.first; item < items.first + items.count; item++) {
        const size_t row = (size_t)FRL_MIN(row_at(self, task->call, item), self->rows - 1);
        char *y = (char *)task->call->outputs[0] + item * row_bytes;
        if (self->blocks.panels)
            frl_cpu_unpack_block_row(&self->blocks, row, (float *)y);
        else if (self->copy)
            memcpy(y, self->copy + row * row_bytes, row_bytes);
        else if (self->element_bytes == sizeof(float))
            read_column(self, row, sizeof(float), y);
        else
            read_column(self, row, sizeof(uint16_t), y);
    }
}

/* ---- Finding the values ---- */

static frl_error *fill_copy(void *argument, void *memory)
{
    const frl_cpu_build *build = argument;
    const frl_tensor *table = frl_layer_input(build->layer, 0);
    const void *values = NULL;
    FRL_TRY(frl_workload_constant(build->workload, table, &values));
    memcpy(memory, values, frl_tensor_bytes(table));
    return NULL;
}

static bool keeps_elements(frl_cpu_format_id format, frl_type type)
{
    return (format == FRL_CPU_FLOAT32 && type == FRL_FLOAT32) ||
           (format == FRL_CPU_FLOAT16_WEIGHTS && type == FRL_FLOAT16) ||
           (format == FRL_CPU_BFLOAT16_WEIGHTS && type == FRL_BFLOAT16);
}

/* Planning the product here makes the same entry of the store that its own workload will find. */
static frl_error *share_floats(frl_cpu_build *build, tied_step *self)
{
    const frl_tensor *table = frl_layer_input(build->layer, 0);
    const frl_layer *layer = frl_cpu_tied_product(build->layer);
    frl_cpu_build other = {build->cpu, build->workload, layer, layer};
    const char *kernel = NULL;
    FRL_TRY(frl_cpu_create_step(&other, &frl_cpu_matmul_op, &kernel));
    self->product = (const frl_cpu_product *)other.step;
    if (keeps_elements(self->product->matrix.format, frl_tensor_type(table)))
        return NULL;
    const uint64_t key = frl_tensor_key(table);
    const frl_shared shared = {.size = sizeof shared,
                               .key = &key,
                               .key_bytes = sizeof key,
                               .bytes = frl_tensor_bytes(table),
                               .fill = fill_copy,
                               .argument = build,
                               .serves_every_shape = true};
    return frl_workload_share(build->workload, &shared, (const void **)&self->copy);
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    tied_step *self = (tied_step *)build->step;
    const frl_tensor *table = frl_layer_input(build->layer, 0);
    const frl_tensor *indices = frl_layer_input(build->layer, 1);
    self->index_type = frl_tensor_type(indices);
    self->rows = frl_cpu_dim(table, 0);
    self->depth = frl_cpu_dim(table, 1);
    self->element_bytes = frl_cpu_element_bytes(table);
    self->items = frl_cpu_split_evenly(build, frl_tensor_count(indices),
                                       (double)self->depth * READ_BACK_CYCLES, 0);
    self->step.check = check;
    self->step.run = run;
    *kernel = "tied gather";
    frl_blocks blocks;
    return frl_cpu_packs_blocks(table, &blocks)
               ? frl_cpu_share_block_weights(build, table, &self->blocks)
               : share_floats(build, self);
}

const frl_cpu_op frl_cpu_tied_gather_op = {supports, needs, create, sizeof(tied_step), false, true};
