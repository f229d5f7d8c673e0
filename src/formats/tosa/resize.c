#include "formats/tosa/resize.h"

#include <inttypes.h>

#include "formats/tosa/operators.h"

enum {
    LONGEST_SIDE = 16383,
    LARGEST_UNIT = 2048,
    FURTHEST_STEP = 16, /* in units, and exclusive */
};

tosa_grid frl_tosa_grid_of(const tosa_op *resize, size_t axis)
{
    const tosa_value *scale = frl_tosa_input(resize, 1);
    return (tosa_grid){
        .input = frl_tosa_input(resize, 0)->shape.dims[1 + axis],
        .unit = frl_tosa_int(scale, 2 * axis),
        .step = frl_tosa_int(scale, 2 * axis + 1),
        .offset = frl_tosa_int(frl_tosa_input(resize, 2), axis),
        .border = frl_tosa_int(frl_tosa_input(resize, 3), axis),
    };
}

frl_error *frl_tosa_check_grid(const tosa_grid *grid, int64_t *outputs)
{
    int64_t reach = FURTHEST_STEP * grid->unit;
    FRL_TRY(frl_tosa_check_range("the input's side", grid->input, 1, LONGEST_SIDE));
    FRL_TRY(frl_tosa_check_range("a scale's numerator", grid->unit, 1, LARGEST_UNIT));
    FRL_TRY(frl_tosa_check_range("a scale's denominator", grid->step, 1, reach - 1));
    FRL_TRY(frl_tosa_check_range("an offset", grid->offset, -grid->unit, reach - 1));
    FRL_TRY(frl_tosa_check_range("a border", grid->border, -reach, grid->unit - 1));
    int64_t span = (grid->input - 1) * grid->unit - grid->offset + grid->border;
    if (span % grid->step)
        return frl_tosa_illegal("the outputs span %" PRId64 ", which is no multiple of the scale's "
                                "denominator, %" PRId64,
                                span, grid->step);
    *outputs = span / grid->step + 1;
    return frl_tosa_check_range("the output's side", *outputs, 1, LONGEST_SIDE);
}

tosa_sample frl_tosa_sample(const tosa_grid *grid, int64_t index)
{
    /* One unit more keeps the position from being negative. */
    int64_t position = index * grid->step + grid->offset + grid->unit;
    int64_t above = position / grid->unit;
    tosa_sample sample = {frl_clamp(above - 1, 0, grid->input - 1),
                          frl_clamp(above, 0, grid->input - 1), position % grid->unit};
    sample.nearest = 2 * sample.part >= grid->unit ? sample.upper : sample.lower;
    return sample;
}

bool frl_tosa_grid_agrees(const tosa_grid *grid, const frl_resampling *axis, bool is_linear)
{
    for (int64_t i = 0; i < axis->output; i++) {
        tosa_sample sample = frl_tosa_sample(grid, i);
        double beyond = (double)((sample.upper - sample.lower) * sample.part) / (double)grid->unit;
        if (is_linear ? fabs((double)sample.lower + beyond - frl_linear_position(axis, i)) > 1e-9
                      : sample.nearest != frl_nearest_source(axis, i))
            return false;
    }
    return true;
}
