/* A RESIZE operator where its grid takes the same samples, and otherwise gathers. */
#include "formats/tosa/resize.h"
#include "formats/tosa/lower/build.h"

static int64_t common_divisor(int64_t a, int64_t b)
{
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return FRL_MAX(a, -a);
}

/* The grid that the layer's positions would have if nothing were rounded or held back. */
static tosa_grid ideal_grid(const frl_resampling *axis, bool is_linear)
{
    bool corners = axis->coordinates == FRL_COORDINATES_ALIGN_CORNERS && axis->output > 1;
    bool centres = axis->coordinates != FRL_COORDINATES_ASYMMETRIC &&
                   axis->coordinates != FRL_COORDINATES_ALIGN_CORNERS;
    tosa_grid grid = {axis->input, 2 * (axis->output - corners), 2 * (axis->input - corners)};
    if (axis->rounding == FRL_ROUNDING_DOUBLE) {
        grid.step = (2048 * grid.step + grid.unit) / (2 * grid.unit);
        grid.unit = 1024;
    }
    grid.offset = centres ? grid.step / 2 : 0;
    if (centres && axis->coordinates != FRL_COORDINATES_PIXEL_CENTRE)
        grid.offset -= grid.unit / 2;
    /* TOSA's nearest has its ties upward. */
    if (!is_linear && axis->nearest == FRL_NEAREST_FLOOR)
        grid.offset -= grid.unit / 2;
    if (!is_linear && axis->nearest == FRL_NEAREST_HALF_DOWN)
        grid.offset--;
    return grid;
}

static bool find_grid(const frl_resampling *axis, bool is_linear, tosa_grid *grid)
{
    *grid = (tosa_grid){axis->input, .unit = 1, .step = 1};
    if (axis->input > 1 && !frl_is_untouched(axis))
        *grid = ideal_grid(axis, is_linear);
    /* One input serves every output that lies within a unit of it. */
    while (axis->input == 1 && grid->unit < axis->output)
        grid->unit *= 2;
    int64_t divisor = common_divisor(common_divisor(grid->unit, grid->step), grid->offset);
    grid->unit /= divisor;
    grid->step /= divisor;
    grid->offset /= divisor;
    grid->border = (axis->output - 1) * grid->step + grid->offset - (axis->input - 1) * grid->unit;
    int64_t outputs = 0;
    frl_error *error = frl_tosa_check_grid(grid, &outputs);
    bool is_legal = !error;
    frl_error_free(error);
    return is_legal && frl_tosa_grid_agrees(grid, axis, is_linear);
}

/* NULL if it cannot be one operator. */
static tosa_value *resize_plane(tosa_lowering *self, tosa_value *x, bool is_linear)
{
    int plane = frl_resized_plane(self->layer);
    tosa_grid grids[2];
    for (int i = 0; i < 2; i++) {
        frl_resampling axis = frl_resampling_of(self->layer, FRL_MAX(plane + i, 0));
        if (plane < 0 || x->type == TOSA_BOOL || x->type == TOSA_INT32 ||
            !find_grid(&axis, is_linear, &grids[i]))
            return NULL;
    }
    const tosa_shape *shape = &x->shape;
    tosa_program *program = &self->program;
    x = frl_tosa_reshape(x, FRL_INTS(frl_tosa_span(shape, 0, plane), grids[0].input, grids[1].input,
                                     frl_tosa_span(shape, plane + 2, shape->rank)));
    bool sums = is_linear && x->type == TOSA_INT8;
    tosa_value *scale = frl_tosa_ints(
        program, TOSA_SHAPE, FRL_INTS(grids[0].unit, grids[0].step, grids[1].unit, grids[1].step));
    tosa_value *offset =
        frl_tosa_ints(program, TOSA_SHAPE, FRL_INTS(grids[0].offset, grids[1].offset));
    tosa_value *border =
        frl_tosa_ints(program, TOSA_SHAPE, FRL_INTS(grids[0].border, grids[1].border));
    x = frl_tosa_emit(TOSA_RESIZE, sums ? TOSA_INT32 : x->type,
                      &(tosa_attributes){.mode = is_linear ? TOSA_BILINEAR : TOSA_NEAREST},
                      TOSA_VALUES(x, scale, offset, border));
    if (!sums)
        return x;
    /* The units are powers of two. A multiplier that is one too large takes ties away from zero. */
    int bits = __builtin_ctzll((uint64_t)(grids[0].unit * grids[1].unit));
    return frl_tosa_rescale(x, 0, (frl_multiplier){(1 << 30) + 1, 30 + bits}, 0, TOSA_INT8);
}

static tosa_value *pick_nearest(tosa_lowering *self, tosa_value *x)
{
    for (int i = 0; i < frl_tosa_result(self)->rank; i++) {
        frl_resampling axis = frl_resampling_of(self->layer, i);
        if (frl_is_untouched(&axis))
            continue;
        int32_t *indices = NULL;
        tosa_value *sources = frl_tosa_new_indices(&self->program, axis.output, &indices);
        for (int64_t index = 0; indices && index < axis.output; index++)
            indices[index] = (int32_t)frl_nearest_source(&axis, index);
        x = frl_tosa_take(x, i, sources);
    }
    return x;
}

/* For each output along an axis, the neighbour on one side and its weight. */
typedef struct neighbours {
    int axis;
    tosa_value *indices;
    tosa_value *weights;
} neighbours;

static neighbours neighbours_of(tosa_lowering *self, int along, bool upper)
{
    frl_resampling axis = frl_resampling_of(self->layer, along);
    tosa_shape shape = {frl_tosa_result(self)->rank - along, {axis.output, 1, 1, 1, 1, 1, 1, 1}};
    int32_t *indices = NULL;
    void *weights = NULL;
    neighbours side = {along, frl_tosa_new_indices(&self->program, axis.output, &indices)};
    side.weights = frl_tosa_new_constant(&self->program, TOSA_FP32, shape, &weights);
    for (int64_t i = 0; indices && weights && i < axis.output; i++) {
        frl_neighbours both = frl_neighbours_of(&axis, i);
        indices[i] = (int32_t)both.index[upper];
        ((float *)weights)[i] = both.weight[upper];
    }
    return side;
}

static tosa_value *weigh(tosa_value *x, neighbours side)
{
    return frl_tosa_multiply(frl_tosa_take(x, side.axis, side.indices), side.weights, 0);
}

static tosa_value *blend_floats(tosa_lowering *self, tosa_value *x)
{
    tosa_type type = x->type;
    x = frl_tosa_cast(x, TOSA_FP32);
    for (int i = 0; i < frl_tosa_result(self)->rank; i++) {
        frl_resampling axis = frl_resampling_of(self->layer, i);
        if (frl_is_untouched(&axis))
            continue;
        tosa_value *lower = weigh(x, neighbours_of(self, i, false));
        x = frl_tosa_binary(TOSA_ADD, lower, weigh(x, neighbours_of(self, i, true)));
    }
    return frl_tosa_cast(x, type);
}

/* Integers under ROUNDING FLOAT, with every step in the order that docs/layers.md gives. */
static tosa_value *blend_corners(tosa_lowering *self, tosa_value *x)
{
    const frl_tensor *y = frl_tosa_result(self);
    int plane = frl_resized_plane(self->layer);
    x = frl_tosa_cast(frl_tosa_centre(x, -frl_tosa_offset_of(y)), TOSA_FP32);
    tosa_value *rows[2];
    for (int i = 0; i < 2; i++)
        rows[i] = weigh(x, neighbours_of(self, plane, i));
    for (int i = 0; i < 4; i++) {
        tosa_value *corner = weigh(rows[i % 2], neighbours_of(self, plane + 1, i / 2));
        x = i ? frl_tosa_binary(TOSA_ADD, x, corner) : corner;
    }
    x = frl_tosa_unary(TOSA_FLOOR, frl_tosa_binary_by(TOSA_ADD, x, 0.5));
    return frl_tosa_cast(frl_tosa_binary_by(TOSA_SUB, x, (double)frl_tosa_offset_of(y)),
                         frl_tosa_type_of(self, y));
}

tosa_value *frl_tosa_lower_resize(tosa_lowering *self)
{
    int64_t interpolation = frl_tosa_attribute(self, FRL_ATTR_INTERPOLATION);
    int64_t rounding = frl_tosa_attribute(self, FRL_ATTR_ROUNDING);
    bool is_linear = interpolation == FRL_INTERPOLATION_LINEAR;
    tosa_value *x = frl_tosa_operand(self, 0);
    if (interpolation == FRL_INTERPOLATION_CUBIC ||
        (is_linear && frl_tosa_attribute(self, FRL_ATTR_ANTIALIAS)) ||
        frl_tosa_attribute(self, FRL_ATTR_COORDINATES) == FRL_COORDINATES_REGION)
        return frl_tosa_refuse(&self->program,
                               "TOSA has no resize that is cubic, antialiased or of a region");
    if (self->program.error || !x->shape.rank)
        return x;
    if (is_linear && rounding == FRL_ROUNDING_FLOAT)
        return blend_corners(self, x);
    bool is_float = frl_tosa_is_float(x->type);
    bool has_form = !is_linear || is_float || (rounding && frl_tosa_result(self)->type == FRL_INT8);
    tosa_value *y = has_form ? resize_plane(self, x, is_linear) : NULL;
    if (y)
        return y;
    if (is_linear && !is_float)
        return frl_tosa_refuse(&self->program, "TOSA's RESIZE would not give the same integers");
    return is_linear ? blend_floats(self, x) : pick_nearest(self, x);
}
