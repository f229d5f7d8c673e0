/* Cases of FRAME. */
#include "numerics/frame.h"

#include <math.h>

#include "cases.h"

/* Upright or turned, magnified or shrunk, and often partly outside the frame. */
static frl_tensor *add_transform(maker *m, const int64_t *visible, const int64_t *sizes)
{
    const double angle = one_in(m, 2) ? 0 : (double)pick(m, 1, 62) / 10;
    const double zoom = (double)pick(m, 2, 12) / 8 * (one_in(m, 8) ? -1 : 1);
    const double across = zoom * (double)visible[1] / (double)sizes[1];
    const double down = zoom * (double)visible[0] / (double)sizes[0];
    const double steps[2][2] = {{across * cos(angle), -down * sin(angle)},
                                {across * sin(angle), down * cos(angle)}};
    int64_t transform[2][3];
    for (size_t axis = 0; axis < 2; axis++) {
        const double centre = (double)visible[1 - axis] * (double)pick(m, 3, 5) / 8;
        const double *step = steps[axis];
        const double row[] = {step[0], step[1],
                              centre -
                                  (step[0] * (double)sizes[1] + step[1] * (double)sizes[0]) / 2};
        for (size_t i = 0; i < 3; i++)
            transform[axis][i] = llrint(row[i] / FRL_FRAME_TRANSFORM_UNIT);
    }
    return frl_graph_add_constant(m->graph, FRL_INT64, 2, (int64_t[]){2, 3}, transform);
}

static void pick_factors(maker *m, frl_layer *layer)
{
    const size_t count = one_in(m, 4) ? FRL_FRAME_FACTORS : 3 * FRL_FRAME_FACTORS;
    const double least = m->type == FRL_INT8 ? -128 : 0;
    double factors[3 * FRL_FRAME_FACTORS];
    for (double *row = factors; row < factors + count; row += FRL_FRAME_FACTORS) {
        for (size_t i = 0; i < 3; i++)
            row[i] = (double)pick(m, i ? -4 : 4, 8) / (m->mood == MOOD_TIES ? 8 : 11);
        row[3] = least + (double)pick(m, -20, 20);
        row[4] = least + (double)pick(m, 0, 9);
        row[5] = least + (double)pick(m, 240, 255);
        row[6] = least + (double)pick(m, 0, 255);
    }
    frl_layer_set_floats(layer, FRL_ATTR_FACTORS, count, factors);
}

void make_frame(maker *m)
{
    const int64_t number = 1 + (int64_t)pick_turn(m, FRL_PIXELS_UYVY);
    const frl_pixel_format_row *format = frl_pixel_format_row_of(number);
    const int64_t rows = 2 * pick(m, 2, 10);
    const int64_t columns = 2 * pick(m, 2, 60);
    operand pixels = {
        FRL_UINT8,
        2,
        {format->planes[1].shift_y ? rows / 2 * 3 : rows, columns * format->pixel_bytes}};
    set_range(&pixels, 0, 255);
    int64_t visible[] = {rows, columns};
    for (size_t axis = 0; axis < 2 && one_in(m, 2); axis++)
        visible[axis] = pick(m, FRL_FRAME_LEAST_SIDE, visible[axis]);
    const int64_t height = pick(m, 1, 9);
    const int64_t sizes[] = {height, pick_size(m, 50)};

    frl_tensor *operands[2] = {add_input(m, &pixels)};
    operands[1] = add_transform(m, visible, sizes);
    frl_layer *layer = frl_layer_begin(m->graph, FRL_OP_FRAME, 2, operands);
    frl_layer_set_int(layer, FRL_ATTR_PIXEL_FORMAT, number);
    frl_layer_set_ints(layer, FRL_ATTR_WINDOW, 2, visible);
    frl_layer_set_ints(layer, FRL_ATTR_SIZES, 2, sizes);
    pick_factors(m, layer);
    const operand y = plain_operand(m);
    set_result(layer, &y);
    finish(m, layer);
}
