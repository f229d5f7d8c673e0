/* Sampling at a grid's points. Positions are worked out in double, as `ref` does, and become lists
 * of pixels and weights. A sum over the last axis of points, as in RoiAlign, joins their lists. */
#include <math.h>

#include "backends/cpu/fusion/chain.h"
#include "terms.h"
#include "windows.h"

enum {
    MOST_SPATIAL = 3,
    CUBIC_TAPS = 4,
    MOST_SUMMED_POINTS = 4096,
};

/* A coordinate c lies at (c + shift) * scale - margin. */
typedef struct grid_axis {
    double shift, scale, margin, last;
    size_t stride;
} grid_axis;

typedef struct grid_step {
    frl_cpu_step step;
    frl_cpu_chain chain;
    grid_axis axes[MOST_SPATIAL]; /* in the order of a point's coordinates */
    size_t spatial, channels, image_stride;
    frl_border border;
    frl_interpolation interpolation;
    size_t grid_slot, point_stride;
    bool is_double;
    frl_cpu_split rows;   /* of one image's result */
    size_t summed;        /* points in each */
    size_t terms, starts; /* in scratch */
} grid_step;

/* Where the border takes a position that is outside the image. */
static double bring_inside(const grid_step *self, const grid_axis *axis, double position)
{
    const double width = axis->last + 2 * axis->margin;
    if (self->border == FRL_BORDER_CONSTANT ||
        (position >= -axis->margin && position <= axis->last + axis->margin))
        return position;
    if (self->border == FRL_BORDER_EDGE || width == 0)
        return position > 0 ? FRL_MIN(position, axis->last) : 0;
    return fabs(remainder(position + axis->margin, 2 * width)) - axis->margin;
}

static size_t list_taps(const grid_step *self, const grid_axis *axis, double position,
                        frl_cpu_term *taps)
{
    if (self->interpolation == FRL_INTERPOLATION_NEAREST)
        position = rintf((float)position);
    position = bring_inside(self, axis, position);
    if (!(position > -CUBIC_TAPS && position < axis->last + CUBIC_TAPS))
        return 0;
    const int is_cubic = self->interpolation == FRL_INTERPOLATION_CUBIC;
    const int64_t lower = (int64_t)position - (position < (double)(int64_t)position);
    size_t count = 0;
    for (int64_t tap = lower - is_cubic; tap <= lower + 1 + is_cubic; tap++) {
        const double distance = fabs((double)tap - position);
        const double weight = is_cubic ? frl_cpu_cubic_weight(distance, -0.75) : 1 - distance;
        const double index = bring_inside(self, axis, (double)tap);
        if (weight != 0 && index >= 0 && index <= axis->last)
            taps[count++] = (frl_cpu_term){(size_t)(int64_t)index * axis->stride, (float)weight};
    }
    return count;
}

static double position_of(const grid_step *self, const char *point, size_t axis)
{
    const double value =
        self->is_double ? ((const double *)point)[axis] : ((const float *)point)[axis];
    return (value + self->axes[axis].shift) * self->axes[axis].scale - self->axes[axis].margin;
}

/* The usual point: bilinear, and strictly between four pixels. */
static bool list_corners(const grid_step *self, const char *point, frl_cpu_term *terms)
{
    const double across = position_of(self, point, 0);
    const double down = position_of(self, point, 1);
    if (!(across > 0 && across < self->axes[0].last && down > 0 && down < self->axes[1].last))
        return false;
    const int64_t column = (int64_t)across;
    const int64_t line = (int64_t)down;
    const double right = across - (double)column;
    const double lower = down - (double)line;
    const size_t pixel = self->axes[0].stride;
    const size_t first = (size_t)line * self->axes[1].stride + (size_t)column * pixel;
    const size_t second = first + self->axes[1].stride;
    terms[0] = (frl_cpu_term){first, (float)((1 - lower) * (1 - right))};
    terms[1] = (frl_cpu_term){first + pixel, (float)((1 - lower) * right)};
    terms[2] = (frl_cpu_term){second, (float)(lower * (1 - right))};
    terms[3] = (frl_cpu_term){second + pixel, (float)(lower * right)};
    return right * lower > 0;
}

static size_t list_point(const grid_step *self, const char *point, frl_cpu_term *terms)
{
    if (self->spatial == 2 && self->interpolation == FRL_INTERPOLATION_LINEAR &&
        list_corners(self, point, terms))
        return 4;
    size_t count = 1;
    terms[0] = (frl_cpu_term){0, 1};
    for (size_t axis = self->spatial; axis--;) {
        frl_cpu_term taps[CUBIC_TAPS];
        const size_t found =
            list_taps(self, &self->axes[axis], position_of(self, point, axis), taps);
        count = frl_cpu_cross_terms(terms, count, taps, found, 0);
    }
    return count;
}

static void run(const void *step, const frl_cpu_task *task)
{
    const grid_step *self = step;
    const size_t pieces = frl_cpu_span_count(self->rows);
    const size_t image = task->index / pieces;
    frl_cpu_block block = {frl_cpu_span_of(self->rows, task->index % pieces), {0, self->channels}};
    block.rows.first += image * self->rows.units;
    frl_cpu_term *terms = (frl_cpu_term *)(task->scratch + self->terms);
    uint32_t *starts = (uint32_t *)(task->scratch + self->starts);
    const char *point = (const char *)task->call->inputs[self->grid_slot] +
                        block.rows.first * self->summed * self->point_stride;
    size_t count = starts[0] = 0;
    for (size_t row = 0; row < block.rows.count; row++) {
        for (size_t i = 0; i < self->summed; i++, point += self->point_stride)
            count += list_point(self, point, terms + count);
        starts[row + 1] = (uint32_t)count;
    }
    const frl_cpu_target target = frl_cpu_chain_target(&self->chain, task, block);
    task->kernels->mix.rows[FRL_CPU_MIX_SUM](&(frl_cpu_row_mixing){
        (const char *)task->call->inputs[0] + image * self->image_stride, target.y,
        block.rows.count, self->channels, 0, target.stride, terms, starts});
    frl_cpu_chain_finish(&self->chain, task, block);
}

/* Returns the most terms that a point has. */
static size_t describe_axes(grid_step *self, const frl_layer *layer)
{
    const frl_tensor *x = frl_layer_input(layer, 0);
    const bool aligns = frl_layer_int(layer, FRL_ATTR_COORDINATES) != FRL_COORDINATES_HALF_PIXEL;
    const bool in_pixels = frl_layer_int(layer, FRL_ATTR_COORDINATES) == FRL_COORDINATES_ASYMMETRIC;
    size_t terms = 1;
    self->spatial = (size_t)frl_tensor_rank(x) - 2;
    self->image_stride = frl_cpu_row_stride(x);
    for (size_t axis = 0; axis < self->spatial; axis++) {
        const size_t size = frl_cpu_dim(x, (int)(self->spatial - axis));
        self->axes[axis] = (grid_axis){!in_pixels, in_pixels ? 1 : (double)(size - aligns) / 2,
                                       aligns ? 0 : 0.5, (double)(size - 1), self->image_stride};
        self->image_stride *= size;
        terms *= self->interpolation == FRL_INTERPOLATION_CUBIC ? CUBIC_TAPS : 2;
    }
    return terms;
}

static frl_error *create(frl_cpu_build *build, const char **kernel)
{
    grid_step *self = (grid_step *)build->step;
    const frl_layer *layer = frl_cpu_member(build->whole, 0);
    const frl_tensor *grid = frl_layer_input(layer, 1);
    self->step.run = run;
    self->border = (frl_border)frl_layer_int(layer, FRL_ATTR_BORDER);
    self->interpolation = (frl_interpolation)frl_layer_int(layer, FRL_ATTR_INTERPOLATION);
    self->channels = frl_cpu_dim(frl_layer_input(layer, 0), -1);
    self->grid_slot = frl_cpu_slot(build, grid);
    self->point_stride = frl_cpu_row_stride(grid);
    self->is_double = !frl_cpu_is_f32(grid);
    self->summed = layer == build->layer ? 1 : frl_cpu_dim(grid, -2);
    const size_t terms = describe_axes(self, layer) * self->summed;
    FRL_TRY(frl_cpu_chain_create(build, &self->chain));

    const size_t images = frl_cpu_dim(grid, 0);
    const size_t rows = frl_cpu_extent(grid, 1, frl_tensor_rank(grid) - 1) / self->summed;
    const size_t vectors = frl_divide_up(self->channels, build->cpu->kernels.lanes);
    const double row_cycles =
        (double)(terms * (6 + vectors)) + (double)self->channels * self->chain.cycles;
    const size_t tasks = frl_cpu_plan_tasks(build, (double)(images * rows) * row_cycles);
    const size_t most =
        FRL_CPU_BLOCK_BYTES / (terms * sizeof(frl_cpu_term) + self->channels * sizeof(float));
    self->rows = (frl_cpu_split){
        rows, frl_cpu_block_size(build, rows, frl_divide_up(tasks, images), most, 1)};
    self->step.tasks = images * frl_cpu_span_count(self->rows);
    self->terms = frl_cpu_reserve(build, self->rows.size * terms * sizeof(frl_cpu_term));
    self->starts = frl_cpu_reserve(build, (self->rows.size + 1) * sizeof(uint32_t));
    frl_cpu_chain_reserve(build, &self->chain, self->rows.size * self->channels);
    *kernel = layer == build->layer ? "grid sample" : "grid sample and sum";
    return NULL;
}

static bool supports(const frl_cpu *cpu, const frl_layer *layer, frl_reason *reason)
{
    const frl_type x = frl_tensor_type(frl_layer_input(layer, 0));
    const frl_type grid = frl_tensor_type(frl_layer_input(layer, 1));
    if (x != FRL_FLOAT32 || (grid != FRL_FLOAT32 && grid != FRL_FLOAT64))
        return frl_refuse(reason, "it does not sample %s at a grid of %s", frl_type_name(x),
                          frl_type_name(grid));
    return frl_cpu_check_same_type(layer, reason);
}

const frl_cpu_op frl_cpu_grid_sample_op = {supports, NULL, create, sizeof(grid_step), true};

const frl_cpu_op *frl_cpu_grid_sample_with(const frl_layer *sample, const frl_layer *user)
{
    const frl_tensor *y = frl_layer_output(sample, 0);
    if (frl_layer_op(user) != FRL_OP_REDUCE || frl_layer_int(user, FRL_ATTR_FUNCTION) != FRL_FN_ADD)
        return NULL;
    size_t count = 0;
    const int64_t *axes = frl_layer_ints(user, FRL_ATTR_AXES, &count);
    const bool sums_points = count == 1 && axes[0] == frl_tensor_rank(y) - 2 &&
                             frl_cpu_dim(y, -2) <= MOST_SUMMED_POINTS &&
                             frl_cpu_is_f32(frl_layer_output(user, 0));
    return sums_points && frl_cpu_least(user) == -INFINITY && frl_cpu_most(user) == INFINITY
               ? &frl_cpu_grid_sample_op
               : NULL;
}
