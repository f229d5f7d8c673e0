/* Reductions over any axes. Neighbouring axes of one kind count as one. If the innermost is
 * reduced, a kernel goes along it; otherwise it goes across. The other reduced axes are a list of
 * lines. */
#include <math.h>

#include "backends/cpu/fusion/chain.h"

enum {
    MOST_LINES = 1 << 22,
    /* Of a task, so that its sums of integers stay in the cache. */
    MOST_RESULTS = FRL_CPU_BLOCK_BYTES / sizeof(int32_t),
};

/* The axes that are kept and those that are reduced, with the input's strides. */
typedef struct reduced_axes {
    frl_cpu_space kept, reduced;
    bool is_along;
} reduced_axes;

typedef struct reduce_step {
    frl_cpu_step step;
    frl_cpu_reduce_fn *kernel;
    frl_cpu_reduction job;
    size_t rank;
    size_t dims[FRL_CPU_SPACE_RANK];
    ptrdiff_t strides[FRL_CPU_SPACE_RANK];
    frl_cpu_split rows, columns; /* of the result */
    size_t y_bytes;
    /* Sums of quantised values wait in scratch for this. */
    frl_cpu_map_fn *rescale;
    frl_cpu_math math;
} reduce_step;

static frl_function function_of(const frl_layer *layer)
{
    return (frl_function)frl_layer_int(layer, FRL_ATTR_FUNCTION);
}

static bool sums(frl_function function)
{
    return function == FRL_FN_ADD || function == FRL_FN_MEAN;
}

static size_t terms_of(const frl_layer *layer)
{
    return frl_tensor_count(frl_layer_input(layer, 0)) /
           frl_tensor_count(frl_layer_output(layer, 0));
}

static reduced_axes axes_of(const frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    size_t count = 0;
    const int64_t *axes = frl_layer_ints(layer, FRL_ATTR_AXES, &count);
    reduced_axes all = {frl_cpu_space_of(x)};
    frl_cpu_space_add(&all.kept, x);
    all.reduced = all.kept;
    for (size_t i = 0; i < count; i++)
        all.kept.dims[frl_tensor_rank(x) - 1 - axes[i]] = 1;
    for (size_t axis = 0; axis < all.kept.rank; axis++)
        all.reduced.dims[axis] /= all.kept.dims[axis];
    frl_cpu_space_simplify(&all.kept, 0);
    frl_cpu_space_simplify(&all.reduced, 0);
    all.is_along = all.kept.strides[0][0] != (ptrdiff_t)frl_cpu_element_bytes(x);
    return all;
}

/* False if only a scalar kernel will do. */
static bool find_reducer(const frl_layer *layer, frl_cpu_reducer *reducer, int32_t *flip)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_function function = function_of(layer);
    const bool wants_least = function == FRL_FN_MIN || function == FRL_FN_AND;
    const bool is_logical = function == FRL_FN_AND || function == FRL_FN_OR;
    if (function == FRL_FN_MUL || is_logical != (frl_tensor_type(x) == FRL_BOOL))
        return false;
    if (frl_cpu_is_f32(x)) {
        *reducer = sums(function) ? FRL_CPU_TOTAL_F32 : FRL_CPU_LARGEST_F32;
        *flip = wants_least ? INT32_MIN : 0;
        return true;
    }
    *flip = wants_least ? -1 : 0;
    if (frl_tensor_type(x) == FRL_INT8)
        *flip ^= ~0x7f7f7f7f;
    if (frl_tensor_type(x) == FRL_INT16)
        *reducer = sums(function) ? FRL_CPU_TOTAL_I16 : FRL_CPU_LARGEST_I16;
    else if (frl_cpu_element_bytes(x) == 1)
        *reducer = sums(function) ? FRL_CPU_TOTAL_Q8 : FRL_CPU_LARGEST_Q8;
    else
        return false;
    return !sums(function) || frl_layer_has(layer, FRL_ATTR_ROUNDING);
}

static frl_cpu_reduce_fn *scalar_kernel(const frl_layer *layer, bool is_along)
{
    const frl_type type = frl_tensor_type(frl_layer_input(layer, 0));
    return frl_cpu_scalar_reducer(function_of(layer), type, is_along);
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const frl_type type = frl_tensor_type(x);
    const frl_type result = frl_tensor_type(frl_layer_output(layer, 0));
    frl_cpu_reducer reducer;
    int32_t flip = 0;
    if (!find_reducer(layer, &reducer, &flip) && !scalar_kernel(layer, false))
        return frl_cpu_refuse_function(layer, reason);
    if (terms_of(layer) / axes_of(layer).reduced.dims[0] > MOST_LINES)
        return frl_refuse(reason, "it reduces at most %d separate runs of values", MOST_LINES);
    if (!frl_layer_has(layer, FRL_ATTR_ROUNDING))
        return type == result || frl_refuse(reason, "it does not take %s to %s in this layer",
                                            frl_type_name(type), frl_type_name(result));
    const double each =
        (type == FRL_INT16 ? 0x1p15 : 0x1p8) + fabs((double)frl_tensor_zero_point(x, 0));
    const double reach = each * (double)terms_of(layer);
    if (reach >= INT32_MAX)
        return frl_refuse(reason, "the sums may not fit in 32 bits");
    return frl_cpu_check_rescale_of(layer, reach, reason);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const reduce_step *self = step;
    const size_t pieces = frl_cpu_span_count(self->columns);
    const frl_cpu_span rows = frl_cpu_span_of(self->rows, task->index / pieces);
    const frl_cpu_span columns = frl_cpu_span_of(self->columns, task->index % pieces);
    const char *x = (const char *)task->call->inputs[0] + columns.first * (size_t)self->strides[0];
    char *y = (char *)task->call->outputs[0] +
              (rows.first * self->columns.units + columns.first) * self->y_bytes;
    frl_cpu_reduction job = self->job;
    job.count = columns.count;
    job.y = self->rescale ? task->scratch : y;
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        job.x = x + row % self->dims[1] * (size_t)self->strides[1] +
                frl_cpu_plane_offset(self->rank, self->dims, self->strides, row / self->dims[1]);
        self->kernel(&job);
        job.y += columns.count * (self->rescale ? sizeof(int32_t) : self->y_bytes);
    }
    if (self->rescale)
        self->rescale(
            &(frl_cpu_rows){1, rows.count * columns.count, task->scratch, task->scratch, y},
            &self->math);
}

static frl_error *list_lines(frl_cpu_build *build, frl_cpu_space reduced, frl_cpu_reduction *job)
{
    job->length = reduced.dims[0];
    job->line_count = terms_of(build->layer) / job->length;
    size_t *lines = frl_cpu_allocate(build, job->line_count, sizeof *lines);
    if (!lines)
        return frl_out_of_memory();
    frl_cpu_space_push(&reduced);
    for (size_t i = 0; i < job->line_count; i++)
        lines[i] = (size_t)frl_cpu_plane_offset(reduced.rank, reduced.dims, reduced.strides[0], i);
    job->lines = lines;
    return NULL;
}

/* A task has either whole rows or part of one, so that its results lie together. */
static void plan_tasks(frl_cpu_build *build, reduce_step *self, bool is_along, double value_cycles)
{
    const size_t results = frl_tensor_count(frl_layer_output(build->layer, 0));
    const size_t columns = self->dims[0];
    const size_t rows = results / columns;
    const double result_cycles = (double)terms_of(build->layer) * value_cycles + (is_along ? 4 : 0);
    const size_t tasks = frl_cpu_plan_tasks(build, (double)results * result_cycles);
    const size_t multiple = is_along ? 1 : FRL_CACHE_LINE;
    self->columns =
        (frl_cpu_split){columns, frl_cpu_block_size(build, columns, frl_divide_up(tasks, rows),
                                                    MOST_RESULTS, multiple)};
    const size_t most_rows = self->columns.size < columns ? 1 : MOST_RESULTS / columns;
    self->rows = (frl_cpu_split){rows, frl_cpu_block_size(build, rows, tasks, most_rows, 1)};
    self->step.tasks = frl_cpu_span_count(self->rows) * frl_cpu_span_count(self->columns);
    self->step.run = run;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    reduce_step *self = (reduce_step *)build->step;
    const frl_cpu_kernels *kernels = &build->cpu->kernels;
    const frl_layer *layer = build->layer;
    const frl_tensor *x = frl_layer_input(layer, 0);
    const reduced_axes axes = axes_of(layer);
    frl_cpu_reduction *job = &self->job;
    FRL_TRY(list_lines(build, axes.reduced, job));
    job->stride = (size_t)(axes.is_along ? &axes.kept : &axes.reduced)->strides[0][0];
    job->divisor = function_of(layer) == FRL_FN_MEAN ? terms_of(layer) : 1;
    self->rank = axes.kept.rank;
    memcpy(self->dims, axes.kept.dims, sizeof self->dims);
    memcpy(self->strides, axes.kept.strides[0], sizeof self->strides);
    self->y_bytes = frl_cpu_element_bytes(frl_layer_output(layer, 0));

    frl_cpu_reducer reducer;
    double value_cycles = 1.5;
    if (find_reducer(layer, &reducer, &job->flip)) {
        self->kernel = (axes.is_along ? kernels->reduce_along : kernels->reduce_across)[reducer];
        value_cycles /= (double)(kernels->lanes * (frl_cpu_element_bytes(x) == 1 ? 4 : 1));
    } else {
        self->kernel = scalar_kernel(layer, axes.is_along);
    }
    plan_tasks(build, self, axes.is_along, value_cycles);
    if (frl_layer_has(layer, FRL_ATTR_ROUNDING)) {
        job->offset = -(int32_t)terms_of(layer) * frl_cpu_source_of(x).zero;
        self->rescale = kernels->rescale_integers;
        self->math = frl_cpu_math_of(layer);
        self->math.a = (frl_cpu_source){0};
        self->math.a_bytes = sizeof(int32_t);
        frl_cpu_reserve(build, self->rows.size * self->columns.size * sizeof(int32_t));
    }
    return NULL;
}

const frl_cpu_op frl_cpu_reduce_op = {supports, NULL, create, sizeof(reduce_step), false, true};
