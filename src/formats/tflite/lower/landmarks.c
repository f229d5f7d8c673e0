/* MediaPipe's operators that crop a part of a face by its landmarks, in their second versions. A
 * transform is a matrix [batch, 4, 4] that takes (x, y, z, 1) in the crop to the whole. */
#include <inttypes.h>

#include "formats/tflite/lower/parts.h"
#include "formats/tflite/lowerings.h"
#include "formats/tflite/scope.h"

static bool is_second_version(frl_lite_call *call)
{
    if (call->record->version != 2)
        frl_lite_refuse(call, "its version is %" PRId64 ", and only 2 is implemented",
                        call->record->version);
    return !frl_graph_failed(call->graph);
}

static frl_tensor *column(frl_tensor *x, int64_t index)
{
    return frl_make_slice(x, -1, index, index + 1);
}

static frl_tensor *chosen_landmarks(frl_lite_call *call, const frl_flex_map *options)
{
    size_t count = 0;
    if (!frl_flex_list(options, "subset_idxs", 0, NULL, &count) || !count)
        return frl_lite_fail(call, "its option 'subset_idxs' is missing");
    double *numbers = frl_lite_scratch(call->scope->context, count, sizeof *numbers);
    if (!numbers || !frl_flex_numbers(options, "subset_idxs", count, numbers))
        return frl_lite_fail(call, "its option 'subset_idxs' is not a list of numbers");
    return as_index(
        frl_graph_add_constant(call->graph, FRL_FLOAT64, 1, (int64_t[]){(int64_t)count}, numbers));
}

typedef struct extent {
    frl_tensor *middle, *step;
    double half; /* of the crop, in pixels */
} extent;

static extent extent_of(frl_lite_call *call, const frl_flex_map *options, frl_tensor *values,
                        const char *size_key, const char *scale_key)
{
    double size = (double)frl_lite_count_option(call, options, size_key, 1);
    frl_tensor *least = frl_make_reduce(FRL_FN_MIN, values, FRL_INTS(1), true);
    frl_tensor *most = frl_make_reduce(FRL_FN_MAX, values, FRL_INTS(1), true);
    double factor = frl_lite_number_option(call, options, scale_key) / size;
    return (extent){scaled(plus(least, most), 0.5), scaled(minus(most, least), factor), size / 2};
}

/* Turns the landmarks until two of them lie at the target angle, and crops the box around some. */
frl_tensor *frl_lite_landmarks_to_transform(frl_lite_call *call)
{
    if (!is_second_version(call))
        return NULL;
    frl_flex_map options = frl_lite_custom_options(call);
    frl_tensor *batch = dimension(call->in[0], 0);
    frl_tensor *points = reshape_to(call->in[0], JOIN(batch, LIST(call->graph, -1, 3)));
    frl_tensor *ends[2];
    for (int i = 0; i < 2; i++) {
        const char *key = i ? "right_rotation_idx" : "left_rotation_idx";
        int64_t index = frl_lite_count_option(call, &options, key, 0);
        ends[i] = frl_make_gather(points, LIST(call->graph, index), 1);
    }
    frl_tensor *line = minus(ends[1], ends[0]);
    double target = 0;
    (void)frl_flex_number(&options, "target_rotation_radians", &target);
    frl_tensor *angle =
        shifted(frl_make_binary(FRL_FN_ATAN2, column(line, 1), column(line, 0)), -target);
    frl_tensor *cosine = frl_make_unary(FRL_FN_COS, angle);
    frl_tensor *sine = frl_make_unary(FRL_FN_SIN, angle);

    points = frl_make_gather(points, chosen_landmarks(call, &options), 1);
    frl_tensor *x = column(points, 0);
    frl_tensor *y = column(points, 1);
    extent across = extent_of(call, &options, plus(product(cosine, x), product(sine, y)),
                              "output_width", "scale_x");
    extent down = extent_of(call, &options, minus(product(cosine, y), product(sine, x)),
                            "output_height", "scale_y");
    frl_tensor *left = minus(across.middle, scaled(across.step, across.half));
    frl_tensor *top = minus(down.middle, scaled(down.step, down.half));

    frl_tensor *zero = broadcast_to(scalar_like(angle, 0), frl_make_shape(angle));
    frl_tensor *one = shifted(zero, 1);
    frl_tensor *entries[4][4] = {
        {product(cosine, across.step), product(scaled(sine, -1), down.step), zero,
         minus(product(cosine, left), product(sine, top))},
        {product(sine, across.step), product(cosine, down.step), zero,
         plus(product(sine, left), product(cosine, top))},
        {zero, zero, one, zero},
        {zero, zero, zero, one},
    };
    frl_tensor *rows[4];
    for (size_t i = 0; i < 4; i++)
        rows[i] = frl_make_concat(2, 4, entries[i]);
    return frl_make_concat(1, 4, rows);
}

/* Takes points [batch, count, 2] through the first two rows of a transform. */
static frl_tensor *transformed(frl_tensor *points, frl_tensor *transform)
{
    frl_tensor *rows = frl_make_slice(frl_make_reshape(transform, FRL_INTS(-1, 4, 4)), 1, 0, 2);
    frl_tensor *columns = frl_make_transpose(rows, FRL_INTS(0, 2, 1));
    frl_tensor *turned = plus(product(column(points, 0), frl_make_slice(columns, 1, 0, 1)),
                              product(column(points, 1), frl_make_slice(columns, 1, 1, 2)));
    return plus(turned, frl_make_slice(columns, 1, 3, 4));
}

frl_tensor *frl_lite_transform_landmarks(frl_lite_call *call)
{
    if (!is_second_version(call))
        return NULL;
    frl_tensor *depths = frl_make_slice(call->in[0], 2, 2, TO_THE_END);
    return frl_make_concat(2, FRL_TENSORS(transformed(call->in[0], call->in[1]), depths));
}

/* The crop's size is the one that the output declares. A pixel whose centre falls outside the
 * input's outermost centres is 0. */
frl_tensor *frl_lite_transform_tensor(frl_lite_call *call)
{
    if (!is_second_version(call))
        return NULL;
    if (call->like->rank != 4)
        return frl_lite_fail(call, "its output has %d axes, and needs 4", call->like->rank);
    frl_tensor *x = call->in[0];
    frl_tensor *size = frl_make_ints(call->graph, 2, call->like->dims + 1);
    frl_tensor *pixels = cast_like(frl_make_reversed(frl_make_lattice(size), 1), x);
    frl_tensor *grid = shifted(transformed(shifted(unsqueeze(pixels, 0), 0.5), call->in[1]), -0.5);
    frl_tensor *last = cast_like(shifted(frl_make_reversed(dimensions(x, 1, 3), 0), -1), x);
    frl_tensor *is_outside = frl_make_binary(FRL_FN_OR, frl_make_binary_by(FRL_FN_LESS, grid, 0),
                                             frl_make_binary(FRL_FN_GREATER, grid, last));
    grid =
        reshape_to(masked(grid, is_outside, -2), JOIN(dimension(x, 0), size, LIST(call->graph, 2)));

    frl_layer *layer = frl_layer_begin(call->graph, FRL_OP_GRID_SAMPLE, FRL_TENSORS(x, grid));
    frl_layer_set_int(layer, FRL_ATTR_INTERPOLATION, FRL_INTERPOLATION_LINEAR);
    frl_layer_set_int(layer, FRL_ATTR_COORDINATES, FRL_COORDINATES_ASYMMETRIC);
    return frl_layer_end(layer);
}
