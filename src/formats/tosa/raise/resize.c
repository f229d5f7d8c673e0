/* A RESIZE layer where one takes the same samples, and otherwise gathers. */
#include "formats/tosa/resize.h"
#include "formats/tosa/raise/raise.h"

static bool layer_agrees(const tosa_op *op, frl_coordinates coordinates, frl_nearest nearest)
{
    for (size_t axis = 0; axis < 2; axis++) {
        tosa_grid grid = frl_tosa_grid_of(op, axis);
        int64_t outputs = frl_tosa_output(op)->shape.dims[1 + axis];
        frl_resampling along = {grid.input, outputs,     (double)outputs / (double)grid.input,
                                .end = 1,   coordinates, nearest};
        if (!frl_tosa_grid_agrees(&grid, &along, op->attributes.mode == TOSA_BILINEAR))
            return false;
    }
    return true;
}

/* One RESIZE layer, if some choice of its attributes takes the same samples. */
static frl_layer *begin_resize(const tosa_op *op, frl_tensor *x)
{
    static const uint8_t choices[][2] = {
        {FRL_COORDINATES_ASYMMETRIC, FRL_NEAREST_FLOOR},
        {FRL_COORDINATES_HALF_PIXEL, FRL_NEAREST_HALF_UP},
        {FRL_COORDINATES_ALIGN_CORNERS, FRL_NEAREST_HALF_UP},
        {FRL_COORDINATES_ASYMMETRIC, FRL_NEAREST_HALF_UP},
    };
    for (size_t i = 0; i < FRL_COUNT_OF(choices); i++) {
        if (!layer_agrees(op, choices[i][0], choices[i][1]))
            continue;
        frl_layer *layer = frl_begin_on(FRL_OP_RESIZE, x);
        frl_layer_set_ints(layer, FRL_ATTR_SIZES, 4, frl_tosa_output(op)->shape.dims);
        frl_layer_set_int(layer, FRL_ATTR_COORDINATES, choices[i][0]);
        if (op->attributes.mode == TOSA_BILINEAR)
            frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION, FRL_INTERPOLATION_LINEAR);
        else
            frl_layer_set_int(layer, FRL_ATTR_NEAREST, choices[i][1]);
        return layer;
    }
    return NULL;
}

/* The members of each output's tosa_sample, along one axis, as constants. */
typedef struct samples {
    frl_tensor *lower, *upper, *parts, *nearest;
} samples;

static samples samples_of(frl_graph *graph, const tosa_op *op, size_t axis)
{
    tosa_grid grid = frl_tosa_grid_of(op, axis);
    int64_t count = frl_tosa_output(op)->shape.dims[1 + axis];
    int32_t *values = frl_graph_allocate(graph, (size_t)count, 4 * sizeof *values);
    if (!values)
        return (samples){0};
    for (int64_t i = 0; i < count; i++) {
        tosa_sample sample = frl_tosa_sample(&grid, i);
        values[i] = (int32_t)sample.lower;
        values[count + i] = (int32_t)sample.upper;
        values[2 * count + i] = (int32_t)sample.part;
        values[3 * count + i] = (int32_t)sample.nearest;
    }
    frl_tensor *lists[4];
    for (int64_t i = 0; i < 4; i++)
        lists[i] = frl_graph_borrow_constant(graph, FRL_INT32, 1, &count, values + i * count);
    return (samples){lists[0], lists[1], lists[2], lists[3]};
}

/* Integers come out multiplied by the grid's unit. */
static frl_tensor *blend(const tosa_raiser *self, const tosa_op *op, size_t axis, frl_type type,
                         frl_tensor *x)
{
    double whole = (double)frl_tosa_grid_of(op, axis).unit;
    samples taken = samples_of(self->graph, op, axis);
    frl_tensor *parts =
        frl_make_cast(frl_make_reshape(taken.parts, 3 - axis, (int64_t[]){-1, 1, 1}), type);
    frl_tensor *rests =
        frl_make_binary(FRL_FN_SUB, frl_make_scalar(self->graph, type, whole), parts);
    if (frl_type_is_float(type)) {
        parts = frl_make_binary_by(FRL_FN_DIV, parts, whole);
        rests = frl_make_binary_by(FRL_FN_DIV, rests, whole);
    }
    frl_tensor *lower = frl_make_gather(x, taken.lower, 1 + (int64_t)axis);
    frl_tensor *upper = frl_make_gather(x, taken.upper, 1 + (int64_t)axis);
    return frl_make_binary(FRL_FN_ADD, frl_make_binary(FRL_FN_MUL, lower, rests),
                           frl_make_binary(FRL_FN_MUL, upper, parts));
}

frl_tensor *frl_tosa_raise_resize(const tosa_raiser *self, const tosa_op *op)
{
    frl_type result = frl_tosa_result_type(op);
    bool blends = op->attributes.mode == TOSA_BILINEAR;
    frl_tensor *x = frl_tosa_stored(self, op, 0);
    frl_layer *layer = !blends || frl_type_is_float(result) ? begin_resize(op, x) : NULL;
    if (layer)
        return frl_layer_end(layer);
    if (!blends) {
        x = frl_make_gather(x, samples_of(self->graph, op, 0).nearest, 1);
        return frl_make_gather(x, samples_of(self->graph, op, 1).nearest, 2);
    }
    frl_type type = frl_type_is_float(result) ? FRL_FLOAT32 : result;
    x = blend(self, op, 0, type, frl_make_cast(x, type));
    return frl_make_cast(blend(self, op, 1, type, x), result);
}
