/* 3x3 convolution by Winograd's method, which trades most of the multiplications for additions.
 *
 * A task transforms a block of tiles of input, multiplies each position by that position's weights
 * for one slab of output channels at a time, and transforms the sums back.
 *
 * In floats that spreads each pixel's rounding error, or its NaN, over the tile. A tile where this
 * would show keeps its pixels in place of its positions, and is convolved directly.
 *
 * With a dilation of d, a tile's pixels are d apart, and d tiles in turn interleave. */
#ifndef FRL_CPU_PRODUCT_WINOGRAD_H
#define FRL_CPU_PRODUCT_WINOGRAD_H

#include "weights.h"

enum {
    /* A whole number of panels on every level. */
    FRL_CPU_SLAB_COLUMNS = 64,
    FRL_CPU_WINOGRAD_TAPS = 9,
    FRL_CPU_MOST_TILE_OUTPUTS = 16,
};

typedef struct frl_cpu_tiling {
    frl_cpu_step step;
    frl_cpu_chain chain;
    frl_cpu_finish finish;
    frl_cpu_winograd kind;
    size_t side, positions; /* of a tile of output, and of one of input */
    size_t x_slot, pixel_stride, channels;
    frl_cpu_source source;
    frl_cpu_axis down, across;
    size_t tiles_down, tiles_across; /* the second is a multiple of the dilation */
    const char *padding;             /* a pixel of it */

    /* For each slab, each position's panels. */
    const char *weights;
    /* Likewise for the taps that the transform does not keep, if it `is_guarded`. */
    const char *inner_taps;
    const float *gains; /* of the input's channels, likewise */
    bool is_guarded;
    frl_cpu_matrix matrix; /* of one position */
    size_t panel_columns;

    frl_cpu_split slab_columns, task_slabs, block_tiles;
    frl_cpu_patches patches;
    size_t windows[FRL_CPU_MOST_TILE_OUTPUTS]; /* where each starts among a direct tile's pixels */
    /* In scratch: each position's inputs and sums, lines on their way to the chain, and for each
     * tile whether it is direct. */
    size_t inputs, input_stride, sums, sums_stride, lines, direct_tiles;
} frl_cpu_tiling;

/* The quickest kind for a convolution, or FRL_CPU_WINOGRADS if a plain product is quicker. Where
 * shapes vary the image's size has no say, so that all plans share one form of the weights. */
frl_cpu_winograd frl_cpu_choose_winograd(const frl_cpu *cpu, const frl_layer *layer,
                                         bool shapes_vary);
/* Whether a convolution with open shapes may take Winograd's method in one plan, and be a plain
 * product in another's pipeline. One with a large filter never does (pipeline.c). */
bool frl_cpu_method_varies(const frl_cpu *cpu, const frl_layer *conv);
/* Leaves the step as it was, with no `run`, if the weights turn out not to suit the method. */
frl_error *frl_cpu_tiling_plan(frl_cpu_build *build, frl_cpu_winograd kind, const char **kernel);
void frl_cpu_tiling_run(const void *step, const frl_cpu_task *task);

/* Sets `weights`, which stays NULL if they do not suit the method. */
frl_error *frl_cpu_tiling_share_weights(frl_cpu_build *build, frl_cpu_tiling *tiling);
/* One tap's panels for a slab of columns. Only a guarded tiling has them. */
const char *frl_cpu_tap_panels(const frl_cpu_tiling *tiling, frl_cpu_span slab, size_t tap);
/* The bytes of one position's panels for this many columns. */
size_t frl_cpu_position_bytes(const frl_cpu_tiling *tiling, size_t columns);
/* 3x3, with no stride or dilation. */
bool frl_cpu_has_winograd_window(const frl_layer *layer);

#endif
