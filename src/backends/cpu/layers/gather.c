/* A fixed choice of channels, such as a shuffle, as byte permutations. */
#include "backends/cpu/cpu.h"
#include "numerics/elements.h"

enum {
    PIECE = 16,
    /* Of a row whose choice is worked out beforehand. */
    MOST_PICKED_BYTES = 1 << 16,
};

typedef struct gather_step {
    frl_cpu_step step;
    frl_cpu_split rows;
    size_t x_stride, y_stride;
    size_t item_bytes, items, choices;
    /* Where each item comes from, and if they can be picked, how. */
    size_t *offsets;
    frl_cpu_pick *pieces;
    size_t piece_count;
    frl_type index_type;
} gather_step;

static bool has_short_rows(const frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const size_t longest = FRL_MAX(frl_cpu_dim(x, -1), frl_cpu_dim(frl_layer_output(layer, 0), -1));
    return longest <= MOST_PICKED_BYTES / frl_cpu_element_bytes(x);
}

/* A slice with a step along the last axis and nothing else. */
static bool is_channel_slice(const frl_layer *layer)
{
    if (frl_layer_op(layer) != FRL_OP_SLICE || !has_short_rows(layer))
        return false;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *y = frl_layer_output(layer, 0);
    const int64_t *steps = frl_layer_ints(layer, FRL_ATTR_STEPS, NULL);
    const int last = frl_tensor_rank(x) - 1;
    for (int axis = 0; axis < last; axis++)
        if (steps[axis] != 1 || frl_cpu_dim(x, axis) != frl_cpu_dim(y, axis))
            return false;
    return last > 0 && steps[last] != 1 && frl_cpu_dim(y, -1) * frl_cpu_element_bytes(y) >= PIECE;
}

bool frl_cpu_is_fixed_choice(const frl_layer *layer)
{
    if (frl_layer_op(layer) != FRL_OP_GATHER)
        return is_channel_slice(layer);
    const frl_tensor *indices = frl_layer_input(layer, 1);
    return frl_tensor_is_constant(indices) && frl_tensor_rank(indices) == 1 &&
           has_short_rows(layer) && !frl_layer_int(layer, FRL_ATTR_BATCH_DIMS) &&
           frl_layer_int(layer, FRL_ATTR_AXIS) == frl_tensor_rank(frl_layer_input(layer, 0)) - 1;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return true;
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    frl_needs_layout(needs, frl_layer_input(layer, 0), FRL_LAYOUT_ROWS);
    frl_needs_layout(needs, frl_layer_output(layer, 0), FRL_LAYOUT_ROWS);
}

static size_t choice_at(const gather_step *self, const void *indices, size_t item)
{
    const int64_t index = frl_load_int(indices, self->index_type, item);
    return (size_t)(index < 0 ? index + (int64_t)self->choices : index);
}

frl_error *frl_cpu_index_error(int64_t index, size_t choices)
{
    return frl_error_create(FRL_ERROR_INPUT, "index %lld is out of range for an axis of %zu",
                            (long long)index, choices);
}

static frl_error *check_indices(const gather_step *self, const void *indices)
{
    for (size_t item = 0; item < self->items; item++) {
        const int64_t index = frl_load_int(indices, self->index_type, item);
        const int64_t least = frl_type_is_signed(self->index_type) ? -(int64_t)self->choices : 0;
        if (index < least || index >= (int64_t)self->choices)
            return frl_cpu_index_error(index, self->choices);
    }
    return NULL;
}

static frl_error *check(const void *step, const frl_call *call)
{
    return check_indices(step, call->inputs[1]);
}

static inline __attribute__((always_inline)) void copy_items(const gather_step *self,
                                                             frl_cpu_rows rows, size_t bytes)
{
    for (size_t item = 0; item < self->items; item++) {
        const char *x = (const char *)rows.a + self->offsets[item];
        char *y = (char *)rows.y + item * bytes;
#pragma GCC unroll 4
        for (size_t row = 0; row < rows.rows; row++)
            memcpy(y + row * rows.y_stride, x + row * rows.a_stride, bytes);
    }
}

static void run_fixed(const void *step, const frl_cpu_task *task)
{
    const gather_step *self = step;
    const frl_cpu_span span = frl_cpu_span_of(self->rows, task->index);
    const frl_cpu_rows rows = {
        .rows = span.count,
        .a = (const char *)task->call->inputs[0] + span.first * self->x_stride,
        .y = (char *)task->call->outputs[0] + span.first * self->y_stride,
        .a_stride = self->x_stride,
        .y_stride = self->y_stride,
    };
    if (self->piece_count)
        task->kernels->pick_rows(&rows, self->pieces, self->piece_count);
    else if (self->item_bytes == 1)
        copy_items(self, rows, 1);
    else if (self->item_bytes == 4)
        copy_items(self, rows, 4);
    else
        copy_items(self, rows, self->item_bytes);
}

/* Each window starts at the lowest byte that is still wanted. False if they run out. */
static bool plan_piece(const gather_step *self, frl_cpu_pick *piece)
{
    size_t sources[PIECE];
    for (size_t i = 0; i < PIECE; i++) {
        const size_t byte = piece->to + i;
        sources[i] = self->offsets[byte / self->item_bytes] + byte % self->item_bytes;
    }
    memset(piece->index, FRL_CPU_PICKS_NOTHING, sizeof piece->index);
    for (size_t left = PIECE; left; piece->windows++) {
        if (piece->windows == FRL_CPU_PICK_WINDOWS)
            return false;
        size_t start = self->choices * self->item_bytes - PIECE;
        for (size_t i = 0; i < PIECE; i++)
            start = FRL_MIN(start, sources[i]);
        piece->from[piece->windows] = (uint32_t)start;
        for (size_t i = 0; i < PIECE; i++) {
            if (sources[i] - start >= PIECE)
                continue;
            piece->index[piece->windows][i] = (uint8_t)(sources[i] - start);
            sources[i] = SIZE_MAX;
            left--;
        }
    }
    return true;
}

/* The last piece overlaps the one before it. */
static frl_error *plan_pieces(frl_cpu_build *build, gather_step *self)
{
    const size_t bytes = self->items * self->item_bytes;
    const size_t count = frl_divide_up(bytes, PIECE);
    if (bytes < PIECE || self->choices * self->item_bytes < PIECE)
        return NULL;
    self->pieces = frl_cpu_allocate(build, count, sizeof *self->pieces);
    if (!self->pieces)
        return frl_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        self->pieces[i].to = (uint32_t)FRL_MIN(i * PIECE, bytes - PIECE);
        if (!plan_piece(self, &self->pieces[i]))
            return NULL;
    }
    self->piece_count = count;
    return NULL;
}

/* Leaves no offsets if an index is out of range. */
static frl_error *find_offsets(frl_cpu_build *build, gather_step *self)
{
    const frl_layer *layer = build->layer;
    const void *indices = NULL;
    if (frl_layer_op(layer) == FRL_OP_GATHER) {
        FRL_TRY(frl_workload_constant(build->workload, frl_layer_input(layer, 1), &indices));
        frl_error *error = check_indices(self, indices);
        frl_error_free(error);
        if (error)
            return NULL;
    }
    self->offsets = frl_cpu_allocate(build, self->items, sizeof *self->offsets);
    if (!self->offsets)
        return frl_out_of_memory();
    const int last = frl_tensor_rank(frl_layer_input(layer, 0)) - 1;
    const int64_t start = indices ? 0 : frl_layer_ints(layer, FRL_ATTR_STARTS, NULL)[last];
    const int64_t step = indices ? 0 : frl_layer_ints(layer, FRL_ATTR_STEPS, NULL)[last];
    for (size_t item = 0; item < self->items; item++)
        self->offsets[item] = self->item_bytes * (indices ? choice_at(self, indices, item)
                                                          : (size_t)(start + (int64_t)item * step));
    return plan_pieces(build, self);
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    gather_step *self = (gather_step *)build->step;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const frl_tensor *indices = frl_layer_input(build->layer, 1);
    const frl_tensor *y = frl_layer_output(build->layer, 0);
    const int rank = frl_tensor_rank(x);
    const int axis = indices ? (int)frl_layer_int(build->layer, FRL_ATTR_AXIS) : rank - 1;
    self->rows.units = frl_cpu_extent(x, 0, axis);
    self->choices = frl_cpu_dim(x, axis);
    self->items = indices ? frl_tensor_count(indices) : frl_cpu_dim(y, -1);
    self->item_bytes = frl_cpu_extent(x, axis + 1, rank) * frl_cpu_element_bytes(x);
    self->index_type = indices ? frl_tensor_type(indices) : FRL_TYPE_UNKNOWN;
    FRL_TRY(find_offsets(build, self));
    if (!self->offsets) {
        /* An index is out of range, which is an error only if the layer runs. */
        self->step.check = check;
        self->step.tasks = 0;
        return NULL;
    }
    self->x_stride = frl_cpu_row_stride(x);
    self->y_stride = frl_cpu_row_stride(y);
    const double cycles = self->piece_count ? 2.0 * (double)self->piece_count : (double)self->items;
    self->rows =
        frl_cpu_split_evenly(build, self->rows.units, cycles, self->x_stride + self->y_stride);
    self->step.run = run_fixed;
    *kernel = self->piece_count ? "shuffle" : "gather";
    return NULL;
}

const frl_cpu_op frl_cpu_gather_op = {supports, needs, create, sizeof(gather_step), false, true};
