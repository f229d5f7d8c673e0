/* Convolutions and matrix products of int16 by int8, whose sums take more than 32 bits.
 *
 * A task copies some patches to scratch. Their low bytes and their high bytes then go through the
 * 8-bit kernels as separate rows, and the two sums are joined in 64 bits. If the weights show that
 * every sum fits in 32, a level that multiplies int16 takes the rows whole instead. A depthwise
 * window is short enough for one sum, and is read in place. */
#include <stdlib.h>

#include "backends/cpu/product/weights.h"
#include "numerics/elements.h"

enum {
    MOST_DEPTH = 1 << 16,
    MOST_DEPTHWISE_TAPS = 256,
    LEAST_BLOCK_ROWS = 12,
    PIECE = 16,
};

typedef struct int16_step {
    frl_cpu_step step;
    /* A plain product is a window of one pixel. Channels and columns are those of one group. */
    frl_cpu_axis down, across;
    size_t groups, channels, columns;
    bool is_depthwise;
    frl_cpu_matrix matrix;
    size_t pixel_stride, y_stride;
    frl_cpu_split rows, panel_columns;
    frl_rounding rounding;
    frl_cpu_range range;
    /* The shared weights, in this order. */
    frl_cpu_columns scales;
    int64_t *bias;
    bool *sums_fit; /* in 32 bits, whatever the input */
    char *weights;
    size_t group_bytes;
    bool splits, reads_in_place;
    /* If it splits them, rows of low bytes and of high bytes take turns. */
    frl_cpu_patches byte_rows;
    const int16_t *padding; /* a pixel of zeros */
    frl_cpu_pick planes[2];
    size_t pitch, patch_bytes;           /* the first in elements */
    size_t patches, bytes, packed, sums; /* in scratch */
} int16_step;

bool frl_cpu_is_int16_product(const frl_layer *layer)
{
    return (frl_layer_op(layer) == FRL_OP_CONV || frl_layer_op(layer) == FRL_OP_MATMUL) &&
           frl_tensor_type(frl_layer_input(layer, 0)) == FRL_INT16;
}

/* ---- Running --------------------------------------------------------------------------------- */

/* The window of one output pixel. Its corner may wrap, where it lies in the padding. */
typedef struct window {
    const char *image;
    size_t top, left;
    size_t pixel; /* of the output, along its line */
} window;

static window window_at(const int16_step *self, const char *x, size_t row)
{
    const size_t lines = row / self->across.output;
    const size_t line = lines % self->down.output;
    const size_t pixel = row % self->across.output;
    const size_t image_bytes = self->down.input * self->across.input * self->pixel_stride;
    return (window){x + lines / self->down.output * image_bytes,
                    line * self->down.stride - self->down.pad,
                    pixel * self->across.stride - self->across.pad, pixel};
}

/* From that of the row before, which mostly takes no division. */
static window next_window(const int16_step *self, const char *x, size_t row, window last)
{
    last.left += self->across.stride;
    return ++last.pixel < self->across.output ? last : window_at(self, x, row);
}

/* NULL in the padding. */
static const char *tap_of(const int16_step *self, window at, size_t ky, size_t kx)
{
    const size_t y = at.top + ky * self->down.dilation;
    const size_t x = at.left + kx * self->across.dilation;
    return y < self->down.input && x < self->across.input
               ? at.image + (y * self->across.input + x) * self->pixel_stride
               : NULL;
}

static void copy_patch(const int16_step *self, window at, char *patch)
{
    const size_t bytes = self->channels * sizeof(int16_t);
    const size_t width = self->across.kernel;
    const bool is_joined = self->across.dilation == 1 && self->pixel_stride == bytes;
    for (size_t ky = 0; ky < self->down.kernel; ky++) {
        const bool is_whole =
            is_joined && tap_of(self, at, ky, 0) && tap_of(self, at, ky, width - 1);
        const size_t run = is_whole ? width : 1;
        for (size_t kx = 0; kx < width; kx += run, patch += run * bytes) {
            const char *tap = tap_of(self, at, ky, kx);
            memcpy(patch, tap ? tap : (const char *)self->padding, run * bytes);
        }
    }
}

static void list_taps(const int16_step *self, window at, const void **taps)
{
    for (size_t ky = 0; ky < self->down.kernel; ky++) {
        for (size_t kx = 0; kx < self->across.kernel; kx++) {
            const void *tap = tap_of(self, at, ky, kx);
            *taps++ = tap ? tap : self->padding;
        }
    }
}

/* The values of each row's window, or for a depthwise one the addresses of its pixels. */
static void gather_patches(const int16_step *given, const char *x, frl_cpu_span rows, char *patch)
{
    const int16_step copy = *given; /* which no store can change */
    const int16_step *self = &copy;
    window at = window_at(self, x, rows.first);
    for (size_t row = 0; row < rows.count; row++, patch += self->patch_bytes) {
        at = row ? next_window(self, x, rows.first + row, at) : at;
        if (self->is_depthwise)
            list_taps(self, at, (const void **)patch);
        else
            copy_patch(self, at, patch);
    }
}

static void rescale(const int16_step *self, const frl_cpu_task *task, frl_cpu_span rows,
                    frl_cpu_span columns)
{
    const int32_t *sums = (const int32_t *)(task->scratch + self->sums);
    task->kernels->rescale_long_sums(&(frl_cpu_long_sums){
        .low = {.rows = rows.count,
                .columns = columns.count,
                .x = sums,
                .y = (char *)task->call->outputs[0] + rows.first * self->y_stride +
                     columns.first * sizeof(int16_t),
                .x_stride = (self->splits ? 2 : 1) * columns.count * sizeof *sums,
                .y_stride = self->y_stride,
                .rounding = self->rounding,
                .scales = self->scales.scales + columns.first,
                .multipliers = self->scales.multipliers + columns.first,
                .shifts = self->scales.shifts + columns.first,
                .range = self->range},
        .high = self->splits ? sums + columns.count : NULL,
        .bias = self->bias + columns.first,
        .fit = *self->sums_fit,
    });
}

/* High bytes are made unsigned, which the bias allows for. */
static void pack_patches(const int16_step *self, const frl_cpu_task *task, size_t count)
{
    const size_t pieces = count * self->pitch / PIECE;
    const size_t packed_pitch = self->byte_rows.rows[1];
    char *bytes = task->scratch + self->bytes;
    for (size_t plane = 0; plane < 2; plane++) {
        const frl_cpu_rows picked = {pieces, .a = task->scratch + self->patches, .y = bytes,
                                     .a_stride = PIECE * sizeof(int16_t), .y_stride = PIECE};
        const frl_cpu_rows packed = {count,
                                     self->pitch,
                                     bytes,
                                     .y = task->scratch + self->packed + plane * packed_pitch,
                                     .a_stride = self->pitch,
                                     .y_stride = 2 * packed_pitch};
        task->kernels->pick_rows(&picked, &self->planes[plane], 1);
        task->kernels->gemms[FRL_CPU_INT8].pack_input(&packed, plane ? 128 : 0);
    }
}

static void multiply(const int16_step *self, const frl_cpu_task *task, frl_cpu_span rows,
                     size_t group, const char *patches)
{
    frl_cpu_gemm job = {.rows = (self->splits ? 2 : 1) * rows.count, .x = self->byte_rows};
    const char *panel = self->weights + group * self->group_bytes;
    if (self->splits)
        pack_patches(self, task, rows.count);
    job.x.base = self->splits ? task->scratch + self->packed : patches;
    for (size_t i = 0; i < frl_cpu_span_count(self->panel_columns); i++) {
        if (i && frl_call_is_cancelled(task->call))
            return;
        frl_cpu_span columns = frl_cpu_span_of(self->panel_columns, i);
        columns.first += group * self->columns;
        job.columns = columns.count;
        job.panel = panel;
        job.result = (frl_cpu_result){task->scratch + self->sums, columns.count * sizeof(int32_t),
                                      .keep_sums = true};
        task->kernels->gemms[FRL_CPU_INT8].microkernels[(columns.count - 1) / task->kernels->lanes](
            &job);
        rescale(self, task, rows, columns);
        panel += frl_cpu_panel_bytes(task->kernels, &self->matrix, columns.count);
    }
}

static void run(const void *step, const frl_cpu_task *task)
{
    const int16_step *self = step;
    const frl_cpu_span rows = frl_cpu_span_of(self->rows, task->index / self->groups);
    const size_t group = task->index % self->groups;
    const char *x = (const char *)task->call->inputs[0] + group * self->channels * sizeof(int16_t);
    char *patches = task->scratch + self->patches;
    if (!self->reads_in_place)
        gather_patches(self, x, rows, patches);
    if (!self->is_depthwise) {
        multiply(self, task, rows, group,
                 self->reads_in_place ? x + rows.first * self->pixel_stride : patches);
        return;
    }
    const frl_cpu_rows job = {rows.count,
                              self->columns,
                              patches,
                              self->weights,
                              task->scratch + self->sums,
                              self->patch_bytes,
                              .y_stride = self->columns * sizeof(int32_t)};
    task->kernels->weigh_i16(&job, self->matrix.segment_length);
    rescale(self, task, rows, (frl_cpu_span){0, self->columns});
}

/* ---- Weights --------------------------------------------------------------------------------- */

static void find_weights(int16_step *self, const void *memory)
{
    const size_t count = self->groups * self->columns;
    self->scales = frl_cpu_columns_at(memory, count);
    self->bias = (int64_t *)((const char *)memory + frl_cpu_columns_bytes(count));
    self->sums_fit = (bool *)(self->bias + frl_round_up(count, FRL_CPU_MOST_LANES));
    self->weights = (char *)self->sums_fit + FRL_CACHE_LINE;
}

static bool must_split(const frl_cpu_kernels *kernels, const int16_step *self)
{
    return !self->is_depthwise && (kernels->dot_depth != 2 || !*self->sums_fit);
}

static void pack_panels(const frl_cpu_build *build, const frl_cpu_matrix *matrix)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const int16_step *self = (const int16_step *)build->step;
    char *panel = self->weights;
    for (size_t group = 0; group < self->groups; group++) {
        for (size_t i = 0; i < frl_cpu_span_count(self->panel_columns); i++) {
            if (frl_workload_is_cancelled(build->workload))
                return;
            frl_cpu_span span = frl_cpu_span_of(self->panel_columns, i);
            span.first += group * self->columns;
            frl_cpu_pack_panel(kernels, matrix, &self->scales, span, panel);
            panel += frl_cpu_panel_bytes(kernels, matrix, span.count);
        }
    }
}

static void allow_for_unsigned(const int16_step *self, const frl_cpu_matrix *matrix)
{
    for (size_t column = 0; column < self->groups * self->columns; column++) {
        const int8_t *weights = (const int8_t *)matrix->data + column * matrix->column_step;
        int64_t total = 0;
        for (size_t k = 0; k < matrix->segment_length; k++)
            total += weights[k * matrix->depth_step];
        self->bias[column] =
            (int64_t)((uint64_t)self->bias[column] + (uint64_t)(total * INT16_MIN));
    }
}

static frl_error *fill_weights(void *argument, void *memory)
{
    const frl_cpu_build *build = argument;
    int16_step *self = (int16_step *)build->step;
    const frl_tensor *bias = frl_layer_input(build->layer, 2);
    const void *biases = NULL;
    frl_cpu_matrix matrix = self->matrix;
    FRL_TRY(frl_workload_constant(build->workload, frl_layer_input(build->layer, 1), &matrix.data));
    if (bias)
        FRL_TRY(frl_workload_constant(build->workload, bias, &biases));
    find_weights(self, memory);
    *self->sums_fit = true;
    for (size_t column = 0; column < self->groups * self->columns; column++) {
        if (frl_workload_is_cancelled(build->workload))
            return NULL;
        const int8_t *weights = (const int8_t *)matrix.data + column * matrix.column_step;
        int64_t swing = 0;
        for (size_t k = 0; k < matrix.segment_length; k++) {
            const int32_t weight = (int32_t)weights[k * matrix.depth_step];
            if (self->is_depthwise)
                ((int32_t *)self->weights)[k * self->columns + column] = weight;
            swing -= (int64_t)abs(weight) * INT16_MIN;
        }
        const int64_t given =
            bias ? frl_load_int(biases, frl_tensor_type(bias), column % frl_tensor_count(bias)) : 0;
        self->bias[column] = given;
        *self->sums_fit &= given <= INT32_MAX - swing && given >= swing - INT32_MAX;
        frl_cpu_columns_set_scale(self->scales, column, frl_cpu_scale_of(build->layer, column));
    }
    if (must_split(&build->cpu->kernels, self))
        allow_for_unsigned(self, &matrix);
    if (!self->is_depthwise)
        pack_panels(build, &matrix);
    return NULL;
}

static frl_error *share_weights(frl_cpu_build *build, int16_step *self)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const size_t count = self->groups * self->columns;
    const uint64_t key[] = {frl_layer_key(build->layer), self->groups, self->matrix.column_step};
    self->panel_columns =
        (frl_cpu_split){self->columns, kernels->gemms[FRL_CPU_INT8].panel_vectors * kernels->lanes};
    self->group_bytes = self->is_depthwise
                            ? self->matrix.segment_length * count * sizeof(int32_t)
                            : frl_cpu_panel_bytes(kernels, &self->matrix, self->columns);
    const frl_shared shared = {
        .size = sizeof shared,
        .key = key,
        .key_bytes = sizeof key,
        .bytes = frl_cpu_columns_bytes(count) +
                 frl_round_up(count, FRL_CPU_MOST_LANES) * sizeof *self->bias + FRL_CACHE_LINE +
                 self->groups * self->group_bytes,
        .fill = fill_weights,
        .argument = build,
        .persists = true,
        .serves_every_shape = true,
    };
    const void *memory = NULL;
    FRL_TRY(frl_workload_share(build->workload, &shared, &memory));
    find_weights(self, memory);
    return NULL;
}

/* ---- Planning -------------------------------------------------------------------------------- */

static bool has_channels_first(const frl_layer *layer)
{
    return frl_layer_op(layer) == FRL_OP_CONV || frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B);
}

static bool is_symmetric(const frl_tensor *tensor)
{
    for (size_t i = 0; i < frl_tensor_scale_count(tensor); i++)
        if (frl_tensor_zero_point(tensor, i))
            return false;
    return true;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *weights = frl_layer_input(layer, 1);
    const frl_tensor *bias = frl_layer_input(layer, 2);
    const frl_tensor *y = frl_layer_output(layer, 0);
    const bool is_conv = frl_layer_op(layer) == FRL_OP_CONV;
    const int axis = !has_channels_first(layer);
    if (frl_tensor_type(weights) != FRL_INT8 || frl_tensor_type(y) != FRL_INT16 ||
        !is_symmetric(x) || !is_symmetric(weights) || !is_symmetric(y))
        return frl_refuse(reason, "it multiplies int16 only by int8, into int16, all symmetric");
    if (!frl_tensor_is_constant(weights) || (bias && !frl_tensor_is_constant(bias)))
        return frl_refuse(reason, "the weights or the bias are not constants");
    if (!is_conv && (frl_tensor_rank(weights) != 2 || frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A)))
        return frl_refuse(reason, "it multiplies int16 only by one matrix, untransposed");
    if (frl_tensor_scale_count(weights) > 1 && frl_tensor_scale_axis(weights) != axis)
        return frl_refuse(reason, "the weights' scales do not run along the output channels");
    if (frl_tensor_count(weights) / frl_cpu_dim(weights, axis) > MOST_DEPTH)
        return frl_refuse(reason, "the sums of bytes may not fit in 32 bits");
    return (!is_conv || frl_cpu_check_window(layer, reason)) &&
           frl_cpu_check_rescale(layer, reason);
}

static void describe(const frl_layer *layer, int16_step *self)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_tensor *weights = frl_layer_input(layer, 1);
    const frl_tensor *y = frl_layer_output(layer, 0);
    const bool is_conv = frl_layer_op(layer) == FRL_OP_CONV;
    const size_t columns = frl_cpu_dim(y, -1);
    const size_t depth = frl_tensor_count(weights) / columns;
    const frl_cpu_axis single = {1, 1, 1, 1, 1, 0};
    self->down = is_conv ? frl_cpu_axis_of(layer, 0, frl_cpu_dim(weights, 1)) : single;
    self->across = is_conv ? frl_cpu_axis_of(layer, 1, frl_cpu_dim(weights, 2)) : single;
    self->channels = is_conv ? frl_cpu_dim(weights, 3) : depth;
    self->is_depthwise = is_conv && self->channels == 1 && columns == frl_cpu_dim(x, -1) &&
                         depth <= MOST_DEPTHWISE_TAPS;
    self->channels = self->is_depthwise ? columns : self->channels;
    self->groups = frl_cpu_dim(x, -1) / self->channels;
    self->columns = columns / self->groups;
    self->matrix = (frl_cpu_matrix){
        .element = FRL_CPU_I8,
        .format = FRL_CPU_INT8,
        .column_step = has_channels_first(layer) ? depth : 1,
        .depth_step = has_channels_first(layer) ? 1 : columns,
        .segments = 1,
        .segment_length = depth,
    };
    self->pixel_stride = frl_cpu_row_stride(x);
    self->y_stride = frl_cpu_row_stride(y);
    self->rows.units = frl_tensor_count(y) / columns;
    self->rounding = (frl_rounding)frl_layer_int(layer, FRL_ATTR_ROUNDING);
    self->range = frl_cpu_range_of(layer);
    /* In whole vectors, so that packing a row leaves the next alone. */
    self->pitch = frl_round_up(depth, FRL_CPU_PACKING_SLACK);
    self->patch_bytes = self->is_depthwise ? depth * sizeof(void *) : self->pitch * sizeof(int16_t);
}

static frl_error *plan_byte_rows(frl_cpu_build *build, int16_step *self)
{
    const size_t element_bytes = 4 / build->cpu->kernels.dot_depth;
    const size_t count = 2 * self->rows.size;
    const size_t stride = self->reads_in_place ? self->pixel_stride : self->pitch * element_bytes;
    size_t *rows = frl_cpu_allocate(build, count, sizeof *rows);
    if (!rows)
        return frl_out_of_memory();
    for (size_t row = 0; row < count; row++)
        rows[row] = row * stride;
    self->byte_rows =
        (frl_cpu_patches){NULL, rows, rows, 1, self->matrix.segment_length * element_bytes};
    if (!self->splits)
        return NULL;
    self->bytes = frl_cpu_reserve(build, self->rows.size * self->pitch);
    self->packed =
        frl_cpu_reserve(build, count * self->pitch * element_bytes + FRL_CPU_PACKING_SLACK);
    for (size_t plane = 0; plane < 2; plane++) {
        frl_cpu_pick *pick = &self->planes[plane];
        *pick = (frl_cpu_pick){.from = {0, PIECE}, .windows = 2};
        memset(pick->index, FRL_CPU_PICKS_NOTHING, sizeof pick->index);
        for (size_t i = 0; i < PIECE; i++)
            pick->index[2 * i / PIECE][i] = (uint8_t)((2 * i + plane) % PIECE);
    }
    return NULL;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    int16_step *self = (int16_step *)build->step;
    describe(build->layer, self);
    FRL_TRY(share_weights(build, self));
    self->splits = must_split(&build->cpu->kernels, self);
    /* The kernels read whole words. */
    self->reads_in_place = !self->splits && !self->is_depthwise && self->channels % 2 == 0 &&
                           frl_cpu_is_pointwise(self->down) && frl_cpu_is_pointwise(self->across);
    self->padding = frl_cpu_allocate(build, self->channels, sizeof *self->padding);
    if (!self->padding)
        return frl_out_of_memory();
    const size_t rows = self->rows.units;
    const double vectors = (double)self->group_bytes / (double)(build->cpu->kernels.lanes * 4);
    const double row_cycles = 1.5 * vectors + (double)self->columns;
    const size_t tasks = frl_cpu_plan_long_tasks(build, (double)(rows * self->groups) * row_cycles);
    const size_t row_bytes = 4 * (self->is_depthwise ? 2 * self->columns : self->pitch);
    const size_t most = FRL_MAX(FRL_CPU_BLOCK_BYTES / row_bytes, LEAST_BLOCK_ROWS);
    self->rows.size = frl_cpu_block_size(build, rows, frl_divide_up(tasks, self->groups), most, 1);
    self->step.tasks = self->groups * frl_cpu_span_count(self->rows);
    self->step.run = run;
    const size_t row_sums = self->is_depthwise ? self->columns : 2 * self->panel_columns.size;
    self->patches = frl_cpu_reserve(build, self->rows.size * self->patch_bytes);
    self->sums = frl_cpu_reserve(build, self->rows.size * row_sums * sizeof(int32_t));
    if (!self->is_depthwise)
        return plan_byte_rows(build, self);
    *kernel = "depthwise";
    return NULL;
}

const frl_cpu_op frl_cpu_int16_op = {supports, frl_cpu_weighted_needs, create, sizeof(int16_step)};
