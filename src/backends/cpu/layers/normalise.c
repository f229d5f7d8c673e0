/* Layer, instance, group, RMS and L2 normalisation, over axes that lie together.
 *
 * The tensor is taken as planes of rows. If the axes are the last, each row is a series. Otherwise
 * each column of a plane is. */
#include "backends/cpu/space.h"

enum {
    INPUT,
    SCALE,
    BIAS,
    RESULT,
    OPERANDS,
};

typedef struct normalise_step {
    frl_cpu_step step;
    frl_cpu_space space;
    bool is_along;
    bool is_given[OPERANDS];
    frl_cpu_split series; /* of one plane */
    frl_cpu_normalising job;
} normalise_step;

/* Counted from the innermost, leaving aside axes of size 1: those from `first` up to `end`. */
typedef struct axis_run {
    size_t first, end;
} axis_run;

static bool find_axes(const frl_layer *layer, axis_run *run)
{
    const frl_tensor *x = frl_layer_input(layer, INPUT);
    const int rank = frl_tensor_rank(x);
    size_t count = 0;
    const int64_t *axes = frl_layer_ints(layer, FRL_ATTR_AXES, &count);
    size_t length = 1;
    *run = (axis_run){0, 0};
    for (size_t i = 0; i < count; i++) {
        if (frl_cpu_dim(x, (int)axes[i]) == 1)
            continue;
        length *= frl_cpu_dim(x, (int)axes[i]);
        run->first = (size_t)(rank - 1 - axes[i]);
        run->end = FRL_MAX(run->end, run->first + 1);
    }
    if (frl_cpu_extent(x, rank - (int)run->first, rank) == 1)
        run->first = 0;
    return frl_cpu_extent(x, rank - (int)run->end, rank - (int)run->first) == length;
}

/* Makes the axes from `first` up to `end` of `from` the next axis of `to`. */
static bool join_axes(const frl_cpu_space *from, size_t first, size_t end, frl_cpu_space *to)
{
    frl_cpu_space part = *from;
    part.rank = end;
    frl_cpu_space_simplify(&part, first);
    to->dims[to->rank] = part.dims[first];
    for (size_t i = 0; i < from->operands; i++)
        to->strides[i][to->rank] = part.strides[i][first];
    to->rank++;
    return part.rank <= first + 1;
}

/* Columns, rows, and then the axes of the planes. False if some operand has no such form. */
static bool describe(const frl_layer *layer, normalise_step *self)
{
    frl_cpu_space whole = frl_cpu_space_of(frl_layer_input(layer, INPUT));
    for (size_t i = 0; i < OPERANDS; i++) {
        const frl_tensor *operand =
            i == RESULT ? frl_layer_output(layer, 0) : frl_layer_input(layer, i);
        self->is_given[i] = operand != NULL;
        if (operand)
            frl_cpu_space_add(&whole, operand);
        whole.operands = i + 1;
    }
    axis_run run;
    if (!find_axes(layer, &run))
        return false;
    frl_cpu_space *space = &self->space;
    *space = frl_cpu_space_of(frl_layer_input(layer, INPUT));
    space->rank = 0;
    space->operands = OPERANDS;
    self->is_along = !run.first;
    if ((run.first && !join_axes(&whole, 0, run.first, space)) ||
        !join_axes(&whole, run.first, run.end, space))
        return false;
    const size_t inner = space->rank;
    for (size_t axis = run.end; axis < whole.rank; axis++)
        join_axes(&whole, axis, axis + 1, space);
    frl_cpu_space_simplify(space, inner);
    return true;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    if (!frl_cpu_is_f32(frl_layer_output(layer, 0)))
        return frl_refuse(reason, "it normalises only in float32");
    return describe(layer, &(normalise_step){0}) ||
           frl_refuse(reason, "its axes lie apart, or its weights cover only some of them");
}

/* Operands stay dense, so that `supports` has seen their strides. */
static void needs(const frl_layer *layer, frl_needs *needs)
{
    const frl_tensor *x = frl_layer_input(layer, INPUT);
    if (x != frl_layer_input(layer, SCALE) && x != frl_layer_input(layer, BIAS))
        frl_needs_in_place(needs, frl_layer_output(layer, 0), x);
}

static char *start_of(const normalise_step *self, const frl_cpu_task *task, size_t operand)
{
    const frl_cpu_space *space = &self->space;
    const size_t per_plane = frl_cpu_span_count(self->series);
    const size_t first = frl_cpu_span_of(self->series, task->index % per_plane).first;
    const ptrdiff_t *strides = space->strides[operand];
    char *base = operand == RESULT ? task->call->outputs[0] : task->call->inputs[operand];
    return base + (ptrdiff_t)first * strides[self->is_along] +
           frl_cpu_plane_offset(space->rank, space->dims, strides, task->index / per_plane);
}

static void run(const void *step, const frl_cpu_task *task)
{
    const normalise_step *self = step;
    frl_cpu_normalising job = self->job;
    job.count = frl_cpu_span_of(self->series, task->index % frl_cpu_span_count(self->series)).count;
    job.x = start_of(self, task, INPUT);
    job.y = start_of(self, task, RESULT);
    if (self->is_given[SCALE])
        job.scale.values = start_of(self, task, SCALE);
    if (self->is_given[BIAS])
        job.bias.values = start_of(self, task, BIAS);
    (self->is_along ? task->kernels->normalise_along : task->kernels->normalise_across)(&job);
}

static frl_cpu_weighting weighting_of(const frl_cpu_space *space, size_t operand)
{
    static const float neutral[] = {[SCALE] = 1, [BIAS] = 0};
    return (frl_cpu_weighting){(const char *)&neutral[operand], (size_t)space->strides[operand][1],
                               !space->strides[operand][0]};
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    normalise_step *self = (normalise_step *)build->step;
    const frl_cpu_space *space = &self->space;
    const size_t lanes = build->cpu->kernels.lanes;
    describe(build->layer, self);
    self->job = (frl_cpu_normalising){
        .length = space->dims[!self->is_along],
        .x_stride = (size_t)space->strides[INPUT][1],
        .y_stride = (size_t)space->strides[RESULT][1],
        .scale = weighting_of(space, SCALE),
        .bias = weighting_of(space, BIAS),
        .function = (frl_function)frl_layer_int(build->layer, FRL_ATTR_FUNCTION),
        .epsilon = (float)frl_layer_float(build->layer, FRL_ATTR_EPSILON),
        .divides = frl_tensor_needs_exact(frl_layer_output(build->layer, 0)),
    };
    const size_t planes = frl_cpu_space_planes(space);
    const size_t series = space->dims[self->is_along];
    const double rows = (double)planes * (double)space->dims[1];
    const double row_cycles =
        3 * (double)frl_divide_up(space->dims[0], lanes) + (self->is_along ? 40 : 0);
    const size_t blocks = frl_divide_up(frl_cpu_plan_tasks(build, rows * row_cycles), planes);
    self->series = (frl_cpu_split){
        series, self->is_along
                    ? frl_cpu_block_size(build, series, blocks, series, 1)
                    : frl_cpu_block_size(build, series, blocks, FRL_CPU_NORMALISED_COLUMNS,
                                         FRL_CPU_MOST_LANES)};
    self->step.tasks = planes * frl_cpu_span_count(self->series);
    self->step.run = run;
    return NULL;
}

const frl_cpu_op frl_cpu_normalise_op = {supports, needs, create, sizeof(normalise_step),
                                         false,    true};
