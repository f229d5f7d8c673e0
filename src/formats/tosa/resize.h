/* Where each output of a TOSA RESIZE lies in its input, for the rule and for both directions. */
#ifndef FRL_FORMATS_TOSA_RESIZE_H
#define FRL_FORMATS_TOSA_RESIZE_H

#include "formats/tosa/program.h"
#include "numerics/resample.h"

/* Along one axis, output i lies at (i * step + offset) / unit. */
typedef struct tosa_grid {
    int64_t input;
    int64_t unit;
    int64_t step;
    int64_t offset;
    int64_t border; /* how far the last output lies beyond the last input, likewise */
} tosa_grid;

typedef struct tosa_sample {
    int64_t lower;
    int64_t upper;
    int64_t part; /* the weight of the upper one, out of `unit` */
    int64_t nearest;
} tosa_sample;

/* `axis` is 0 for the height and 1 for the width. */
tosa_grid frl_tosa_grid_of(const tosa_op *resize, size_t axis);
/* Checks the grid against TOSA's limits, and gives the number of outputs. */
frl_error *frl_tosa_check_grid(const tosa_grid *grid, int64_t *outputs);
tosa_sample frl_tosa_sample(const tosa_grid *grid, int64_t index);
/* Whether the grid takes the same samples as that axis of a RESIZE layer. */
bool frl_tosa_grid_agrees(const tosa_grid *grid, const frl_resampling *axis, bool is_linear);

#endif
