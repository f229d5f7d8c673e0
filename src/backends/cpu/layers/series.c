/* Softmax of floats, and arg max: layers that take each series of values along one axis by itself.
 */
#include "backends/cpu/cpu.h"

/* Along the last axis, series are rows and tasks are runs of them. Along another, series are the
 * columns of a plane, and tasks are runs of those. */
typedef struct series_step {
    frl_cpu_step step;
    bool is_along;
    size_t length;
    frl_cpu_split series; /* of one plane */
    size_t x_bytes, y_bytes, x_stride, y_stride;

    frl_cpu_softmax softmax;

    frl_cpu_ranking ranking;
    frl_cpu_rank_fn *rank; /* NULL for integers that are wider than bytes */
} series_step;

static bool is_last_axis(const frl_layer *layer)
{
    return frl_layer_int(layer, FRL_ATTR_AXIS) == frl_tensor_rank(frl_layer_input(layer, 0)) - 1;
}

static void needs(const frl_layer *layer, frl_needs *needs)
{
    const bool is_softmax = frl_layer_op(layer) == FRL_OP_SOFTMAX;
    if (is_last_axis(layer))
        frl_needs_layout(needs, frl_layer_input(layer, 0), FRL_LAYOUT_ROWS);
    if (is_last_axis(layer) && is_softmax)
        frl_needs_layout(needs, frl_layer_output(layer, 0), FRL_LAYOUT_ROWS);
    if (is_softmax)
        frl_needs_in_place(needs, frl_layer_output(layer, 0), frl_layer_input(layer, 0));
}

static void plan_series(frl_cpu_build *build, series_step *self, double vector_cycles)
{
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const frl_tensor *y = frl_layer_output(build->layer, 0);
    const size_t lanes = build->cpu->kernels.lanes;
    const int axis = (int)frl_layer_int(build->layer, FRL_ATTR_AXIS);
    const size_t outer = frl_cpu_extent(x, 0, axis);
    const size_t inner = frl_cpu_extent(x, axis + 1, frl_tensor_rank(x));
    self->is_along = inner == 1;
    self->length = frl_cpu_dim(x, axis);
    self->x_bytes = frl_cpu_element_bytes(x);
    self->y_bytes = frl_cpu_element_bytes(y);
    if (self->is_along) {
        const bool has_rows = is_last_axis(build->layer);
        self->x_stride = has_rows ? frl_cpu_row_stride(x) : self->length * self->x_bytes;
        self->y_stride = has_rows ? frl_cpu_row_stride(y) : self->length * self->y_bytes;
        const double vectors = (double)frl_divide_up(self->length, lanes);
        self->series = frl_cpu_split_evenly(build, outer, (vectors + 1) * vector_cycles, 0);
        return;
    }
    self->x_stride = inner * self->x_bytes;
    self->y_stride = inner * self->y_bytes;
    const size_t vectors = outer * self->length * frl_divide_up(inner, lanes);
    const size_t tasks = frl_cpu_plan_tasks(build, (double)vectors * vector_cycles);
    self->series = (frl_cpu_split){
        inner, frl_cpu_block_size(build, inner, frl_divide_up(tasks, outer), inner, lanes)};
    self->step.tasks = outer * frl_cpu_span_count(self->series);
}

typedef struct series_run {
    size_t plane;
    frl_cpu_span span;
} series_run;

static series_run run_of(const series_step *self, const frl_cpu_task *task)
{
    const size_t per_plane = frl_cpu_span_count(self->series);
    return (series_run){task->index / per_plane,
                        frl_cpu_span_of(self->series, task->index % per_plane)};
}

static size_t offset_of(const series_step *self, series_run run, size_t stride, size_t bytes)
{
    return self->is_along ? run.span.first * stride
                          : run.plane * self->length * stride + run.span.first * bytes;
}

/* ---- Softmax --------------------------------------------------------------------------------- */

static bool supports_softmax(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    return frl_cpu_check_type(frl_layer_input(layer, 0), reason) &&
           frl_cpu_check_type(frl_layer_output(layer, 0), reason);
}

static void run_softmax(const void *step, const frl_cpu_task *task)
{
    const series_step *self = step;
    const series_run run = run_of(self, task);
    frl_cpu_softmax job = self->softmax;
    job.x =
        (const char *)task->call->inputs[0] + offset_of(self, run, self->x_stride, self->x_bytes);
    job.y = (char *)task->call->outputs[0] + offset_of(self, run, self->y_stride, self->y_bytes);
    job.count = run.span.count;
    (self->is_along ? task->kernels->softmax_along : task->kernels->softmax_across)(&job);
}

static frl_error *create_softmax(frl_cpu_build *build, const char **kernel)
{
    series_step *self = (series_step *)build->step;
    const frl_layer *layer = build->layer;
    plan_series(build, self, 12);
    self->step.run = run_softmax;
    self->softmax = (frl_cpu_softmax){
        .length = self->length,
        .x_stride = self->x_stride,
        .y_stride = self->y_stride,
        .beta = (float)frl_layer_float(layer, FRL_ATTR_BETA),
        .logarithmic = frl_layer_int(layer, FRL_ATTR_LOGARITHM),
    };
    return NULL;
}

const frl_cpu_op frl_cpu_softmax_op = {supports_softmax,    needs, create_softmax,
                                       sizeof(series_step), false, true};

/* ---- Arg max and arg min --------------------------------------------------------------------- */

static bool supports_arg_reduce(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    if (frl_cpu_dim(x, (int)frl_layer_int(layer, FRL_ATTR_AXIS)) > FRL_CPU_LONGEST_RANKING)
        return frl_refuse(reason, "it chooses among at most %d values", FRL_CPU_LONGEST_RANKING);
    const frl_type type = frl_tensor_type(x);
    return type == FRL_BOOL || type == FRL_INT16 || type == FRL_INT32 || type == FRL_INT64 ||
           frl_cpu_check_type(x, reason);
}

static void run_arg_reduce(const void *step, const frl_cpu_task *task)
{
    const series_step *self = step;
    const series_run run = run_of(self, task);
    frl_cpu_ranking job = self->ranking;
    job.x =
        (const char *)task->call->inputs[0] + offset_of(self, run, self->x_stride, self->x_bytes);
    job.y = (char *)task->call->outputs[0] +
            (run.plane * self->series.units + run.span.first) * self->y_bytes;
    job.count = run.span.count;
    if (self->rank)
        self->rank(&job);
    else
        frl_cpu_rank_integers(&job, self->x_bytes, self->is_along);
}

static frl_error *create_arg_reduce(frl_cpu_build *build, const char **kernel)
{
    series_step *self = (series_step *)build->step;
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_tensor *x = frl_layer_input(build->layer, 0);
    const bool wants_least = frl_layer_int(build->layer, FRL_ATTR_FUNCTION) == FRL_FN_ARG_MIN;
    plan_series(build, self,
                frl_cpu_is_f32(x) || frl_cpu_element_bytes(x) == 1 ? 3
                                                                   : 2 * (double)kernels->lanes);
    self->step.run = run_arg_reduce;
    self->ranking = (frl_cpu_ranking){
        .length = self->length,
        .stride = self->x_stride,
        .last_wins = frl_layer_int(build->layer, FRL_ATTR_REVERSE),
        .is_wide = self->y_bytes == sizeof(int64_t),
    };
    if (frl_cpu_is_f32(x)) {
        self->ranking.flip = wants_least ? INT32_MIN : 0;
        self->rank = self->is_along ? kernels->rank_along_f32 : kernels->rank_across_f32;
    } else if (self->x_bytes > 1) {
        self->ranking.flip = wants_least ? -1 : 0;
    } else {
        self->ranking.flip = frl_cpu_source_of(x).flip ^ (wants_least ? UINT8_MAX : 0);
        self->rank = self->is_along ? kernels->rank_along_q8 : kernels->rank_across_q8;
    }
    return NULL;
}

const frl_cpu_op frl_cpu_arg_reduce_op = {supports_arg_reduce, needs, create_arg_reduce,
                                          sizeof(series_step), false, true};
