/* What the kernels of Winograd's and of depthwise convolution are given. */
#ifndef FRL_CPU_JOBS_CONVOLUTION_H
#define FRL_CPU_JOBS_CONVOLUTION_H

#include "product.h"

/* By the side of a tile of output. A tile of input is two pixels wider, and becomes as many
 * positions as it has pixels. */
typedef enum frl_cpu_winograd {
    FRL_CPU_WINOGRAD_2_F32,
    FRL_CPU_WINOGRAD_4_F32,
    FRL_CPU_WINOGRAD_2_Q8, /* in int16, and exact while four times each sum fits in 32 bits */
    FRL_CPU_WINOGRADS
} frl_cpu_winograd;

/* One tile of input, with at least a vector of floats, or of int16, in each pixel. */
typedef struct frl_cpu_input_tile {
    const char *const *pixels;
    size_t channels;
    frl_cpu_source source;
    void *y;
    size_t position_stride;
    const float *gains; /* how strongly the filter reads each channel; NULL if unguarded */
    size_t output_lines, output_pixels; /* that are wanted of it */
} frl_cpu_input_tile;

/* One tile of output, or its top left. Sums and bias are filled out to whole vectors. The result
 * has `line_rows` rows for each line, and integers stay sums. */
typedef struct frl_cpu_output_tile {
    const void *sums;
    size_t position_stride;
    const int32_t *bias;
    size_t lines, pixels, columns, line_rows;
    bool is_direct; /* the first positions are the outputs' own sums, line by line */
    frl_cpu_result result;
} frl_cpu_output_tile;

typedef struct frl_cpu_transforms {
    /* From nine rows of whole vectors, one for each tap, to a row for each position. */
    void (*filter)(const frl_cpu_rows *rows);
    /* False if the tile is guarded, and has a value that is not finite or that would swamp a window
     * without it. */
    bool (*input)(const frl_cpu_input_tile *tile);
    void (*output)(const frl_cpu_output_tile *tile);
} frl_cpu_transforms;

/* A filter has these lines, of one vector each, for each vector of channels; the last vector
 * overlaps the one before it, if there is one. A tap is a float, or if the filter is `in_bytes`
 * the signed bytes of FRL_CPU_FILTER_DEPTH lines of the window. */
enum {
    FRL_CPU_FILTER_START, /* the bias as a float, for results that are not sums */
    FRL_CPU_FILTER_SCALE,
    FRL_CPU_FILTER_BIAS, /* the same as int32 */
    FRL_CPU_FILTER_TAPS,
    FRL_CPU_FILTER_DEPTH = 3,
};

/* Whole lines of one image. The result starts at `first_line`, and has a row for each pixel. */
typedef struct frl_cpu_depthwise {
    const void *x;
    size_t line_stride, pixel_stride, channels;
    frl_cpu_axis down, across;
    size_t first_line, lines;
    size_t ring_lines; /* 0, or a power of two: then line n of the input lies at n % ring_lines */
    /* For the grouped kernels, 2 or 4. Each line of the filter then comes that many times: in the
     * i-th, channel c has its weights for input c ^ i. */
    size_t group;
    const float *filter;
    bool in_bytes;       /* only where `dot_depth` is 4 */
    bool has_infinity;   /* or a NaN, among the weights: then no padding may be skipped */
    const void *padding; /* a line of it, and at least a vector */
    frl_cpu_result result;
} frl_cpu_depthwise;

/* By the window's width and its stride across. Those with a stride take no dilation across. */
typedef enum frl_cpu_window {
    FRL_CPU_FEW_CHANNELS, /* any window, and the only kernel for less than a vector of them */
    FRL_CPU_ANY_WINDOW,
    FRL_CPU_3_WIDE,
    FRL_CPU_3_WIDE_STRIDE_2,
    FRL_CPU_5_WIDE,
    FRL_CPU_5_WIDE_STRIDE_2,
    /* These are for floats alone. */
    FRL_CPU_ANY_WIDTH, /* with no stride */
    FRL_CPU_GROUPED,   /* any window, over groups of channels */
    FRL_CPU_GROUPED_3_WIDE,
    FRL_CPU_WINDOWS
} frl_cpu_window;

#endif
