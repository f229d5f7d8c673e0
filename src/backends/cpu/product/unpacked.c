/* Matrix products that the GEMM engine would be slow at, or lacks the type for. Nothing is packed
 * before the run. A thin product reads both operands in place, and a wide one, of float64, int32 or
 * int64, copies a panel at a time. Quantised int16 goes through float64, which holds its sums. */
#include <math.h>

#include "backends/cpu/fusion/chain.h"

enum {
    MOST_AXPY_ROWS = 4,
    LEAST_AXPY_COLUMNS = 32,
    MOST_DOT_ROWS = 8,
    MOST_DOT_COLUMNS = 4,
    LEAST_DOT_DEPTH = 32,
    /* Of a thin product's block, which stays in the first cache. */
    MOST_RESULTS = 4096,
    LEAST_WIDE_ROWS = 24,
    WIDE_BLOCK_BYTES = 512 * 1024,
    MOST_INT16_DEPTH = 1 << 21, /* so that sums stay under 2^53 */
};

typedef enum method {
    BY_ENGINE,
    BY_AXPY,
    BY_DOTS,
    WIDE,
    IN_DOUBLES
} method;

typedef struct unpacked {
    frl_cpu_step step;
    frl_cpu_chain chain;
    frl_cpu_space batches;
    method method;
    void (*kernel)(const frl_cpu_matmul *job);
    frl_cpu_matmul job;          /* its depth, and the steps through `a` */
    size_t slots[3];             /* SIZE_MAX for no bias */
    size_t size;                 /* of an element */
    size_t column_step, b_step;  /* through `b`: from column to column, and along the depth */
    frl_cpu_split rows, columns; /* of a task */
    size_t copy;                 /* of `b`, in scratch */
    frl_cpu_math bounds;
    size_t wide_rows, wide_sums; /* in scratch, for IN_DOUBLES */
    int32_t zeros[2];
    frl_cpu_scale scale;
} unpacked;

static bool is_bounded(const frl_layer *layer)
{
    return frl_layer_float(layer, FRL_ATTR_MIN) != -INFINITY ||
           frl_layer_float(layer, FRL_ATTR_MAX) != INFINITY;
}

static bool has_one_plain_type(const frl_layer *layer)
{
    const frl_tensor *y = frl_layer_output(layer, 0);
    for (size_t i = 0; i < frl_layer_input_count(layer); i++) {
        const frl_tensor *x = frl_layer_input(layer, i);
        if (x && (frl_tensor_type(x) != frl_tensor_type(y) || frl_tensor_scale_count(x)))
            return false;
    }
    return !frl_tensor_scale_count(y);
}

static bool is_quantised_int16(const frl_tensor *tensor)
{
    return frl_tensor_type(tensor) == FRL_INT16 && frl_tensor_scale_count(tensor) == 1;
}

static bool has_int16_operands(const frl_layer *layer)
{
    const frl_tensor *a = frl_layer_input(layer, 0);
    return is_quantised_int16(a) && is_quantised_int16(frl_layer_input(layer, 1)) &&
           is_quantised_int16(frl_layer_output(layer, 0)) && !frl_layer_input(layer, 2) &&
           FRL_MAX(frl_cpu_dim(a, -1), frl_cpu_dim(a, -2)) <= MOST_INT16_DEPTH &&
           frl_cpu_check_rescale(layer, NULL);
}

static method method_of(const frl_layer *layer)
{
    const frl_tensor *b = frl_layer_op(layer) == FRL_OP_MATMUL ? frl_layer_input(layer, 1) : NULL;
    if (!b || (frl_tensor_is_constant(b) && frl_cpu_is_f32(b)))
        return BY_ENGINE;
    if (has_int16_operands(layer))
        return IN_DOUBLES;
    if (!has_one_plain_type(layer))
        return BY_ENGINE;
    const frl_tensor *y = frl_layer_output(layer, 0);
    const frl_type type = frl_tensor_type(y);
    if (type == FRL_FLOAT64 || type == FRL_INT32 || type == FRL_INT64)
        return is_bounded(layer) ? BY_ENGINE : WIDE;
    if (type != FRL_FLOAT32 || frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A))
        return BY_ENGINE;
    const size_t rows = frl_cpu_dim(y, -2);
    const size_t columns = frl_cpu_dim(y, -1);
    const bool is_transposed = frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B);
    if (!is_transposed && rows <= MOST_AXPY_ROWS && columns >= LEAST_AXPY_COLUMNS)
        return BY_AXPY;
    const bool is_thin = columns <= MOST_DOT_COLUMNS || (is_transposed && rows <= MOST_DOT_ROWS);
    return is_thin && frl_cpu_dim(frl_layer_input(layer, 0), -1) >= LEAST_DOT_DEPTH ? BY_DOTS
                                                                                    : BY_ENGINE;
}

/* ---- Running --------------------------------------------------------------------------------- */

/* Into rows of their whole depth. */
static void copy_columns(const unpacked *self, frl_cpu_matmul *job, float *copy)
{
    for (size_t column = 0; column < job->columns; column++)
        for (size_t k = 0; k < job->depth; k++)
            copy[column * job->depth + k] = ((const float *)(job->b + k * self->b_step))[column];
    job->b = (const char *)copy;
    job->b_stride = job->depth * sizeof(float);
}

static void run_thin(const unpacked *self, const frl_cpu_task *task, frl_cpu_matmul job,
                     const char *bias)
{
    const frl_cpu_kernels *kernels = task->kernels;
    job.b_stride = self->method == BY_AXPY ? self->b_step : self->column_step;
    if (self->method == BY_DOTS && self->b_step != sizeof(float))
        copy_columns(self, &job, (float *)(task->scratch + self->copy));
    self->kernel(&job);
    for (size_t row = 0; row < job.rows && bias; row++)
        for (size_t column = 0; column < job.columns; column++)
            ((float *)(job.y + row * job.y_stride))[column] += ((const float *)bias)[column];
    if (self->bounds.least != -INFINITY || self->bounds.most != INFINITY)
        kernels->clamp_f32(&(frl_cpu_rows){job.rows, job.columns, job.y, .y = job.y,
                                           .a_stride = job.y_stride, .y_stride = job.y_stride},
                           &self->bounds);
}

static size_t line_bytes(const frl_cpu_kernels *kernels)
{
    return kernels->gemms[FRL_CPU_FLOAT32].panel_vectors * kernels->lanes * 4;
}

static void copy_panel(const unpacked *self, const frl_cpu_kernels *kernels,
                       const frl_cpu_matmul *job, const char *bias, char *panel)
{
    const size_t line = line_bytes(kernels);
    const size_t bytes = job->columns * self->size;
    memset(panel, 0, bytes < line ? (job->depth + 1) * line : line);
    if (bias)
        memcpy(panel, bias, bytes);
    if (self->column_step == self->size) {
        kernels->copy_rows(&(frl_cpu_rows){job->depth, bytes, job->b, .y = panel + line,
                                           .a_stride = self->b_step, .y_stride = line});
        return;
    }
    for (size_t column = 0; column < job->columns; column++)
        kernels->copy_rows(&(frl_cpu_rows){
            job->depth, self->size, job->b + column * self->column_step,
            .y = panel + line + column * self->size, .a_stride = self->b_step, .y_stride = line});
}

static void run_wide(const unpacked *self, const frl_cpu_task *task, frl_cpu_matmul job,
                     const char *bias)
{
    const size_t width = line_bytes(task->kernels) / self->size;
    for (size_t first = 0; first < job.columns && !frl_call_is_cancelled(task->call);
         first += width) {
        frl_cpu_matmul part = job;
        part.columns = FRL_MIN(job.columns - first, width);
        part.b += first * self->column_step;
        part.y += first * self->size;
        copy_panel(self, task->kernels, &part, bias ? bias + first * self->size : NULL,
                   task->scratch + self->copy);
        part.b = task->scratch + self->copy;
        self->kernel(&part);
    }
}

static void widen_int16(const char *from, size_t step, size_t count, int32_t zero, double *to)
{
    for (size_t i = 0; i < count; i++)
        to[i] = *(const int16_t *)(from + i * step) - zero;
}

static void run_in_doubles(const unpacked *self, const frl_cpu_task *task, frl_cpu_matmul job)
{
    const size_t width = line_bytes(task->kernels) / sizeof(double);
    double *rows = (double *)(task->scratch + self->wide_rows);
    double *panel = (double *)(task->scratch + self->copy);
    double *sums = (double *)(task->scratch + self->wide_sums);
    for (size_t row = 0; row < job.rows; row++)
        widen_int16(job.a + row * job.a_stride, job.a_step, job.depth, self->zeros[0],
                    rows + row * job.depth);
    memset(panel, 0, (job.depth + 1) * width * sizeof *panel);
    for (size_t first = 0; first < job.columns && !frl_call_is_cancelled(task->call);
         first += width) {
        const size_t columns = FRL_MIN(job.columns - first, width);
        for (size_t k = 0; k < job.depth; k++)
            widen_int16(job.b + first * self->column_step + k * self->b_step, self->column_step,
                        columns, self->zeros[1], panel + (k + 1) * width);
        self->kernel(&(frl_cpu_matmul){job.rows, columns, job.depth, (char *)rows, (char *)panel,
                                       (char *)sums, .a_stride = job.depth * sizeof *rows,
                                       .y_stride = width * sizeof *sums, .a_step = sizeof *rows});
        for (size_t row = 0; row < job.rows; row++) {
            int16_t *y = (int16_t *)(job.y + row * job.y_stride) + first;
            for (size_t i = 0; i < columns; i++)
                y[i] = (int16_t)frl_cpu_rescale_one((int64_t)sums[row * width + i], self->scale,
                                                    self->bounds.rounding, self->bounds.range);
        }
    }
}

static const char *matrix_at(const unpacked *self, const frl_cpu_task *task, size_t operand,
                             size_t image)
{
    const frl_cpu_space *space = &self->batches;
    return (const char *)task->call->inputs[self->slots[operand]] +
           frl_cpu_plane_offset(space->rank, space->dims, space->strides[operand], image);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const unpacked *self = step;
    const size_t across = frl_cpu_span_count(self->columns);
    const size_t down = frl_cpu_span_count(self->rows);
    const size_t image = task->index / across / down;
    const frl_cpu_span rows = frl_cpu_span_of(self->rows, task->index / across % down);
    const frl_cpu_span columns = frl_cpu_span_of(self->columns, task->index % across);
    const frl_cpu_block block = {{image * self->rows.units + rows.first, rows.count}, columns};
    const frl_cpu_target target = frl_cpu_chain_target(&self->chain, task, block);
    const char *bias = self->slots[2] == SIZE_MAX ? NULL : task->call->inputs[self->slots[2]];
    frl_cpu_matmul job = self->job;
    job.rows = rows.count;
    job.columns = columns.count;
    job.a = matrix_at(self, task, 0, image) + rows.first * job.a_stride;
    job.b = matrix_at(self, task, 1, image) + columns.first * self->column_step;
    job.y = target.y;
    job.y_stride = target.stride;
    bias = bias ? bias + columns.first * self->size : NULL;
    if (self->method == IN_DOUBLES)
        run_in_doubles(self, task, job);
    else
        (self->method == WIDE ? run_wide : run_thin)(self, task, job, bias);
    frl_cpu_chain_finish(&self->chain, task, block);
}

/* ---- Planning -------------------------------------------------------------------------------- */

static void describe_operands(const frl_cpu_build *build, unpacked *self)
{
    const frl_layer *layer = build->layer;
    const frl_tensor *a = frl_layer_input(layer, 0);
    const frl_tensor *b = frl_layer_input(layer, 1);
    const bool flips_a = frl_layer_int(layer, FRL_ATTR_TRANSPOSE_A);
    const bool flips_b = frl_layer_int(layer, FRL_ATTR_TRANSPOSE_B);
    for (size_t i = 0; i < FRL_COUNT_OF(self->slots); i++)
        self->slots[i] =
            frl_layer_input(layer, i) ? frl_cpu_slot(build, frl_layer_input(layer, i)) : SIZE_MAX;
    self->size = frl_cpu_element_bytes(a);
    self->job.depth = frl_cpu_dim(a, flips_a ? -2 : -1);
    self->job.a_stride = flips_a ? self->size : frl_cpu_row_stride(a);
    self->job.a_step = flips_a ? frl_cpu_row_stride(a) : self->size;
    self->column_step = flips_b ? frl_cpu_row_stride(b) : self->size;
    self->b_step = flips_b ? self->size : frl_cpu_row_stride(b);
    self->batches = frl_cpu_space_of(frl_layer_output(layer, 0));
    frl_cpu_space_add(&self->batches, a);
    frl_cpu_space_add(&self->batches, b);
    self->bounds = (frl_cpu_math){.least = frl_cpu_least(layer), .most = frl_cpu_most(layer)};
}

static void choose_tasks(frl_cpu_build *build, unpacked *self)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const size_t columns = self->batches.dims[0];
    const size_t rows = self->batches.dims[1];
    const size_t images = frl_cpu_space_planes(&self->batches);
    const double results = (double)images * (double)rows * (double)columns;
    const size_t size = self->method == IN_DOUBLES ? sizeof(double) : self->size;
    const double vectors = (double)(self->job.depth * size) / (double)(kernels->lanes * 4);
    const double each = vectors * (self->method >= WIDE ? 0.6 : 2) + self->chain.cycles;
    const size_t blocks = frl_divide_up(frl_cpu_plan_tasks(build, results * each), images);
    self->rows = (frl_cpu_split){rows, rows};
    self->columns = (frl_cpu_split){columns, columns};
    if (self->method >= WIDE) {
        const size_t most = WIDE_BLOCK_BYTES / (self->job.depth * size);
        const size_t width = line_bytes(kernels) / size;
        self->columns.size = frl_cpu_block_size(build, columns, blocks, 4 * width, width);
        const size_t down = frl_divide_up(blocks, frl_cpu_span_count(self->columns));
        self->rows.size = frl_cpu_block_size(build, rows, down, most, LEAST_WIDE_ROWS);
    } else if (columns <= MOST_DOT_COLUMNS) {
        self->rows.size = frl_cpu_block_size(build, rows, blocks, MOST_RESULTS / columns, 4);
    } else {
        /* Longer lines stream better from memory. */
        const size_t across =
            self->method == BY_AXPY ? FRL_MIN(blocks, build->cpu->threads) : blocks;
        self->columns.size =
            frl_cpu_block_size(build, columns, across, MOST_RESULTS / rows, kernels->lanes);
    }
    build->step->tasks =
        images * frl_cpu_span_count(self->rows) * frl_cpu_span_count(self->columns);
}

static void plan_doubles(frl_cpu_build *build, unpacked *self)
{
    const size_t line = line_bytes(&build->cpu->kernels);
    self->bounds = frl_cpu_math_of(build->layer);
    self->scale = frl_cpu_scale_of(build->layer, 0);
    for (size_t i = 0; i < 2; i++)
        self->zeros[i] = frl_tensor_zero_point(frl_layer_input(build->layer, i), 0);
    self->wide_rows = frl_cpu_reserve(build, self->rows.size * self->job.depth * sizeof(double));
    self->wide_sums = frl_cpu_reserve(build, self->rows.size * line);
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_type type = frl_tensor_type(frl_layer_output(build->layer, 0));
    unpacked *self = (unpacked *)build->step;
    self->step.run = run;
    self->method = method_of(build->layer);
    describe_operands(build, self);
    FRL_TRY(frl_cpu_chain_create(build, &self->chain));
    choose_tasks(build, self);
    frl_cpu_chain_reserve(build, &self->chain, self->rows.size * self->columns.size);
    if (self->method == IN_DOUBLES)
        plan_doubles(build, self);
    if (self->method >= WIDE) {
        self->kernel = kernels->matmul_wide[type == FRL_INT64   ? FRL_CPU_WIDE_I64
                                            : type == FRL_INT32 ? FRL_CPU_WIDE_I32
                                                                : FRL_CPU_WIDE_F64];
        self->copy = frl_cpu_reserve(build, (self->job.depth + 1) * line_bytes(kernels));
        return NULL;
    }
    self->kernel = self->method == BY_AXPY ? kernels->matmul_by_axpy : kernels->matmul_by_dots;
    if (self->method == BY_DOTS && self->b_step != sizeof(float))
        self->copy = frl_cpu_reserve(build, self->columns.size * self->job.depth * sizeof(float));
    *kernel = "thin matmul";
    return NULL;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return true;
}

bool frl_cpu_is_unpacked_matmul(const frl_layer *layer)
{
    return method_of(layer) != BY_ENGINE;
}

const frl_cpu_op frl_cpu_unpacked_matmul_op = {supports, NULL, create, sizeof(unpacked), true};
