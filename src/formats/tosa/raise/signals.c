/* Operators that read an image at other positions, or by its frequencies. */
#include "formats/tosa/raise/raise.h"
#include "formats/tosa/resize.h"

/* ---- Resizing ---- */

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

/* One member of each output's tosa_sample, as a constant. */
static frl_tensor *list_samples(const tosa_raiser *self, const tosa_op *op, size_t axis,
                                size_t member)
{
    tosa_grid grid = frl_tosa_grid_of(op, axis);
    int64_t count = frl_tosa_output(op)->shape.dims[1 + axis];
    int32_t *values = frl_graph_allocate(self->graph, (size_t)count, sizeof *values);
    for (int64_t i = 0; values && i < count; i++) {
        tosa_sample sample = frl_tosa_sample(&grid, i);
        int64_t value = 0;
        memcpy(&value, (const char *)&sample + member, sizeof value);
        values[i] = (int32_t)value;
    }
    return frl_graph_borrow_constant(self->graph, FRL_INT32, 1, &count, values);
}

static frl_tensor *pick(const tosa_raiser *self, const tosa_op *op, size_t axis, size_t member,
                        frl_tensor *x)
{
    return frl_make_gather(x, list_samples(self, op, axis, member), 1 + (int64_t)axis);
}

/* Integers come out multiplied by the grid's unit. */
static frl_tensor *blend(const tosa_raiser *self, const tosa_op *op, size_t axis, frl_type type,
                         frl_tensor *x)
{
    double whole = (double)frl_tosa_grid_of(op, axis).unit;
    frl_tensor *parts = list_samples(self, op, axis, offsetof(tosa_sample, part));
    parts = frl_make_cast(frl_make_reshape(parts, 3 - axis, (int64_t[]){-1, 1, 1}), type);
    frl_tensor *rests =
        frl_make_binary(FRL_FN_SUB, frl_make_scalar(self->graph, type, whole), parts);
    if (frl_type_is_float(type)) {
        parts = frl_make_binary_by(FRL_FN_DIV, parts, whole);
        rests = frl_make_binary_by(FRL_FN_DIV, rests, whole);
    }
    frl_tensor *lower = pick(self, op, axis, offsetof(tosa_sample, lower), x);
    frl_tensor *upper = pick(self, op, axis, offsetof(tosa_sample, upper), x);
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
    frl_type type = frl_type_is_float(result) ? FRL_FLOAT32 : result;
    x = blends ? frl_make_cast(x, type) : x;
    for (size_t axis = 0; axis < 2; axis++)
        x = blends ? blend(self, op, axis, type, x)
                   : pick(self, op, axis, offsetof(tosa_sample, nearest), x);
    return blends ? frl_make_cast(x, result) : x;
}

/* ---- Fourier transforms ---- */

/* Whether each of the first frequencies is other than 0 and half the length. */
static frl_tensor *is_complex(frl_graph *graph, int64_t count, int64_t length)
{
    frl_layer *iota = frl_layer_begin(graph, FRL_OP_IOTA, 0, NULL);
    frl_layer_set_int(iota, FRL_ATTR_COUNT, count);
    frl_tensor *doubled = frl_make_binary_by(FRL_FN_MUL, frl_layer_end(iota), 2);
    return frl_make_cast(frl_make_binary_by(FRL_FN_MOD, doubled, (double)length), FRL_BOOL);
}

/* Four imaginary parts of a real image's transform must be exactly 0. */
static frl_tensor *clear_corners(const tosa_raiser *self, const int64_t *dims,
                                 frl_tensor *imaginary)
{
    frl_tensor *rows = frl_make_reshape(is_complex(self->graph, dims[1], dims[1]), FRL_INTS(-1, 1));
    frl_tensor *columns = is_complex(self->graph, dims[2] / 2 + 1, dims[2]);
    return frl_make_select(frl_make_binary(FRL_FN_OR, rows, columns), imaginary,
                           frl_make_scalar(self->graph, FRL_FLOAT32, 0));
}

/* TOSA's inverse is not divided by the length: it is the transform with the two parts swapped. */
frl_tensor *frl_tosa_raise_fft(const tosa_raiser *self, const tosa_op *op)
{
    const int64_t *dims = frl_tosa_input(op, 0)->shape.dims;
    const tosa_shape *output = &frl_tosa_output(op)->shape;
    bool swapped = op->attributes.inverse;
    frl_tensor *parts[2] = {0};
    for (size_t i = 0; i < op->inputs.count; i++)
        parts[i ^ swapped] =
            frl_make_reshape(frl_tosa_plain(self, op, i), FRL_INTS(dims[0], dims[1], dims[2], 1));
    frl_tensor *pairs = op->code == TOSA_FFT2D ? frl_make_concat(3, 2, parts)
                                               : frl_make_with(FRL_OP_PAD, parts[0], FRL_ATTR_PADS,
                                                               FRL_INTS(0, 0, 0, 0, 0, 0, 0, 1));
    pairs = frl_make_with(FRL_OP_FOURIER, pairs, FRL_ATTR_AXIS, FRL_INTS(2));
    pairs = frl_make_slice(pairs, 2, 0, output->dims[2]);
    pairs = frl_make_with(FRL_OP_FOURIER, pairs, FRL_ATTR_AXIS, FRL_INTS(1));
    for (int64_t i = 0; i < 2; i++)
        parts[i ^ swapped] = frl_make_reshape(frl_make_slice(pairs, 3, i, i + 1), 3, output->dims);
    if (op->code == TOSA_RFFT2D)
        parts[1] = clear_corners(self, dims, parts[1]);
    frl_tosa_assign(self, op->outputs.items[1], parts[1]);
    return parts[0];
}
