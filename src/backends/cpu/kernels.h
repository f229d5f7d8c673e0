/* The table of kernels, and what each is given.
 *
 * A kernel is pure: it allocates nothing, keeps nothing and knows no layer. It touches nothing
 * outside its operands unless a comment says so. Strides and offsets are in bytes, and no count is
 * 0. */
#ifndef FRL_CPU_KERNELS_H
#define FRL_CPU_KERNELS_H

#include "ferrule/graph.h"
#include "mixing.h"
#include "numerics/recurrence.h"
#include "reduce_kernels.h"
#include "selection_kernels.h"
#include "ufunc.h"

enum {
    FRL_CPU_MOST_LANES = 16,
    FRL_CPU_MOST_PANEL_VECTORS = 4,
    FRL_CPU_GEMV_STREAMS = 4,
    FRL_CPU_PAIRED_STEP = 8,
    FRL_CPU_MOST_SKINNY_ROWS = 4,
    FRL_CPU_MOST_FEW_COLUMNS = 4,
    FRL_CPU_MOST_SPARSE_ROWS = 64,
    FRL_CPU_PICK_WINDOWS = 4,
    FRL_CPU_PICKS_NOTHING = 128,
    FRL_CPU_LONGEST_SHARED = 31,
    FRL_CPU_MOST_7_BIT = 64,
    FRL_CPU_EXACT_SHARES = 16,
    FRL_CPU_MOST_BYTE_SCALE = 1 << 14,
    FRL_CPU_LONGEST_RANKING = 1 << 23,
    /* pack_input may write, and a product of bytes may read, this far past a row in scratch. */
    FRL_CPU_PACKING_SLACK = 64,
};

typedef enum frl_cpu_element {
    FRL_CPU_F32,
    FRL_CPU_U8,
    FRL_CPU_I8,
    FRL_CPU_ELEMENTS
} frl_cpu_element;

/* How to read a byte of either signedness: its value less its zero point is (byte ^ flip) - zero.
 */
typedef struct frl_cpu_source {
    int32_t flip, zero;
} frl_cpu_source;

/* The zero point and the bounds of a quantised result, as stored values. */
typedef struct frl_cpu_range {
    int32_t zero, least, most;
    int32_t flip; /* what makes a stored value unsigned, when it is added */
} frl_cpu_range;

/* Rows of elements. A stride of 0 repeats a row; an operand that `repeats` has one value a row. */
typedef struct frl_cpu_rows {
    size_t rows, columns;
    const void *a, *b;
    void *y;
    size_t a_stride, b_stride, y_stride;
    bool a_repeats, b_repeats, c_repeats;
    const void *c; /* for the few that have a third */
    size_t c_stride;
} frl_cpu_rows;

/* ---- Products -------------------------------------------------------------------------------- */

/* The formats of product, the most general first: a product takes the last that suits it. Each has
 * its packing in product/formats/, and its microkernels in kernels/. */
#define FRL_CPU_EACH_FORMAT(X)            \
    X(FLOAT32, float32)                   \
    X(FEW_COLUMNS, few_columns)           \
    X(INT8, int8)                         \
    X(FLOAT16, float16)                   \
    X(INT8_BYTES, int8_bytes)             \
    X(INT8_QUADS, int8_quads)             \
    X(FLOAT16_WEIGHTS, float16_weights)   \
    X(BFLOAT16_WEIGHTS, bfloat16_weights) \
    X(HYBRID, hybrid)                     \
    X(BLOCKS, blocks)

#define FRL_CPU_FORMAT_ID(NAME, name) FRL_CPU_##NAME,
typedef enum frl_cpu_format_id {
    FRL_CPU_EACH_FORMAT(FRL_CPU_FORMAT_ID) FRL_CPU_FORMATS
} frl_cpu_format_id;

/* Where a product puts its rows. Integer sums are stored as they are, or under
 * FRL_ROUNDING_FLOAT, with scales between -1 and 1, as bytes. */
typedef struct frl_cpu_result {
    void *y;
    size_t stride;
    float least, most;
    frl_cpu_range range;
    bool keep_sums;
    /* Floats go through these before the clamp, each if it is set. An addend may lie exactly under
     * the result; depthwise kernels take none. */
    const void *addend;
    size_t addend_stride;
    const float *slopes; /* of each column below zero, with a vector to spare */
    bool hard_swish;
} frl_cpu_result;

/* The left side of a matrix product: row r is the segments at base + rows[r] + segments[s]. */
typedef struct frl_cpu_patches {
    const void *base;
    const size_t *rows;
    const size_t *segments;
    size_t segment_count, segment_bytes;
} frl_cpu_patches;

/* A panel is lines of one word for each of its columns, filled out to whole vectors: the header,
 * then a line for each word of each segment. A word is one float, or `dot_depth` integers, unless
 * the format's own file says otherwise. */
enum {
    FRL_CPU_PANEL_BIAS,
    FRL_CPU_PANEL_SCALE,
    FRL_CPU_PANEL_CORRECTION, /* times the row's sum, for what the weights' zero point leaves out */
    FRL_CPU_PANEL_FLOAT_HEADER = 1,
    FRL_CPU_PANEL_HYBRID_HEADER = 2,
    FRL_CPU_PANEL_INTEGER_HEADER = 3,
};

/* How a panel's integers lie. */
typedef enum frl_cpu_dot_order {
    FRL_CPU_IN_WORDS,
    FRL_CPU_IN_PLANES, /* a vector has every lane's first weight, then every lane's second */
    FRL_CPU_IN_PAIRS,  /* each two lines of a segment are one, with two words for each column */
} frl_cpu_dot_order;

typedef struct frl_cpu_prefetch {
    const char *start;
    size_t bytes;
} frl_cpu_prefetch;

/* Inputs that were taken out of one word of a row, lest a sum of two products saturate. */
typedef struct frl_cpu_spill {
    int32_t word;
    uint32_t row, line;
} frl_cpu_spill;

typedef struct frl_cpu_spills {
    frl_cpu_spill *list; /* by row, with room for one row's words beyond `most` */
    uint32_t *starts;    /* of each row in the list, and then the end */
    size_t most;
} frl_cpu_spills;

/* The columns may run through several panels, one after another, of the kernel's own width. */
typedef struct frl_cpu_gemm {
    size_t rows, columns;
    frl_cpu_patches x;
    const void *panel;
    const int32_t *row_sums; /* NULL if every correction is 0 */
    frl_cpu_result result;
    frl_cpu_prefetch prefetch; /* to be brought into the cache meanwhile; it need not exist */
    frl_cpu_spills spills;     /* for FRL_CPU_INT8_QUADS alone */
} frl_cpu_gemm;

/* Sums to bytes, with a scale for each column. */
typedef struct frl_cpu_sums {
    size_t rows, columns;
    const int32_t *x;
    void *y;
    size_t x_stride, y_stride;
    frl_rounding rounding;
    const float *scales;
    const int32_t *multipliers, *shifts;
    frl_cpu_range range;
} frl_cpu_sums;

/* How far some floats reach below and above zero, as the bits of two floats that are not negative.
 * A NaN among them makes one a NaN. */
typedef struct frl_cpu_limits {
    int32_t below, above;
} frl_cpu_limits;

/* Of floats that are rounded to uint8 at run time. */
typedef struct frl_cpu_encoding {
    float scale;
    int32_t zero;
} frl_cpu_encoding;

/* Sums of such bytes times weights, to floats: (sum - zero * total) * both scales + bias. */
typedef struct frl_cpu_real_sums {
    size_t rows, columns;
    const int32_t *x;
    size_t x_stride;
    const frl_cpu_encoding *encodings;
    size_t encoding_step;  /* from row to row: 1, or 0 */
    const int32_t *totals; /* of each column's weights */
    const float *scales, *bias;
    frl_cpu_result result;
} frl_cpu_real_sums;

/* A product with no packed weights. The table says how each kernel takes `b`. */
typedef struct frl_cpu_matmul {
    size_t rows, columns, depth;
    const char *a, *b;
    char *y;
    size_t a_stride, b_stride, y_stride;
    size_t a_step; /* along the depth, for the wide types alone */
} frl_cpu_matmul;

typedef enum frl_cpu_wide_type {
    FRL_CPU_WIDE_F64,
    FRL_CPU_WIDE_I32,
    FRL_CPU_WIDE_I64,
    FRL_CPU_WIDE_TYPES
} frl_cpu_wide_type;

/* One spatial axis of a windowed layer. `pad` is the leading padding. */
typedef struct frl_cpu_axis {
    size_t input, output, kernel, stride, dilation, pad;
} frl_cpu_axis;

/* ---- Winograd's convolution ------------------------------------------------------------------ */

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

/* ---- Depthwise convolution ------------------------------------------------------------------- */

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

/* ---- 16-bit values --------------------------------------------------------------------------- */

/* Sums to int16. Each is low + 256 * high + bias, in 64 bits. */
typedef struct frl_cpu_long_sums {
    frl_cpu_sums low;
    const int32_t *high; /* with the same stride, or NULL */
    const int64_t *bias;
    bool fit; /* every one fits in 32 bits, which is quicker */
} frl_cpu_long_sums;

/* ---- Elementwise functions ------------------------------------------------------------------- */

/* How floats become integers. */
typedef enum frl_cpu_ties {
    FRL_CPU_TIES_EVEN,
    FRL_CPU_TIES_AWAY,
    FRL_CPU_TRUNCATE, /* for a cast, whose scale is 1 and whose zero point is 0 */
} frl_cpu_ties;

/* The constants of one function. The result may lie exactly over an operand of its own size. */
typedef struct frl_cpu_math {
    float alpha, beta;
    float least, most;
    frl_cpu_source a, b;
    frl_cpu_range range;
    frl_rounding rounding;
    float scales[3];
    int32_t multipliers[3], shifts[3];
    int32_t left_shift;
    bool subtract;
    frl_cpu_ties ties;
    size_t a_bytes, b_bytes, y_bytes; /* of an integer, which is signed unless it is a byte */
    bool by_column; /* a conversion's scales are the floats in `b`, its zero points the int32 in `c`
                     */
    const void
        *table; /* by the operand's bits read as unsigned; or what a link's own kernel needs */
} frl_cpu_math;

/* A function of unsigned bytes that rises in a straight line on each side of `corner`. With `shift`
 * bits of fraction, it is `start` plus or minus slope * distance / 256, which is rounded down. The
 * sum saturates to 16 bits, and its whole part to 8. */
typedef struct frl_cpu_ramp {
    uint16_t start, slope_below, slope_above;
    uint8_t corner, shift;
    uint8_t lead; /* 256ths that are added to every distance up to the corner */
} frl_cpu_ramp;

/* Likewise one straight line: slope * byte / 256 + raised - lowered, of which one is 0. */
typedef struct frl_cpu_line {
    uint16_t slope, raised, lowered, shift;
} frl_cpu_line;

/* ---- Reductions ------------------------------------------------------------------------------ */

/* Those of floats come first. */
typedef enum frl_cpu_fold {
    FRL_CPU_MAX_F32,
    FRL_CPU_SUM_F32, /* over `divisor` */
    FRL_CPU_MAX_Q8,  /* of byte ^ flip, which `range` bounds too */
    FRL_CPU_MEAN_Q8, /* (the sum of byte ^ flip, plus `offset`) / `divisor`, ties away from zero */
    FRL_CPU_MAX_I16,
    FRL_CPU_MEAN_I16, /* as of bytes, with no flip */
    FRL_CPU_FOLDS
} frl_cpu_fold;

/* A run of output pixels, whose windows are alike and `pixel_step` apart. */
typedef struct frl_cpu_pooling {
    const void *x;
    void *y;
    size_t pixels, channels, pixel_step, y_stride;
    size_t height, width, line_stride, tap_stride;
    float least, most;
    int32_t flip, offset;
    size_t divisor;
    frl_cpu_range range;
} frl_cpu_pooling;

/* `count` series of `length` values: rows, or for a kernel that goes across, columns. */
typedef struct frl_cpu_softmax {
    const void *x;
    void *y;
    size_t count, length, x_stride, y_stride;
    float beta;
    bool logarithmic;
} frl_cpu_softmax;

/* Likewise, to find the place of the largest once `flip` is XORed into each value's bits. */
typedef struct frl_cpu_ranking {
    const void *x;
    void *y; /* int64 if `is_wide`, or else int32 */
    size_t count, length, stride;
    int32_t flip;
    bool last_wins, is_wide;
} frl_cpu_ranking;

/* A scale or a bias, for rows that are `stride` apart. One that `repeats` has one value a row. */
typedef struct frl_cpu_weighting {
    const char *values;
    size_t stride;
    bool repeats;
} frl_cpu_weighting;

enum {
    FRL_CPU_NORMALISED_COLUMNS = 256
};

/* Series as for a softmax; across, at most FRL_CPU_NORMALISED_COLUMNS. `y` may be `x`. */
typedef struct frl_cpu_normalising {
    const char *x;
    char *y;
    size_t count, length, x_stride, y_stride;
    frl_cpu_weighting scale, bias;
    frl_function function;
    float epsilon;
    bool divides; /* by the spread, which is slower than multiplying by its reciprocal */
} frl_cpu_normalising;

/* ---- Attention ------------------------------------------------------------------------------- */

enum {
    /* So few queries read their keys and values in place, since packing would cost more. */
    FRL_CPU_FEW_QUERIES = 8
};

/* One query's row of a mask. A list that `repeats` has one element for all the keys. */
typedef struct frl_cpu_mask {
    const float *values;     /* NULL for zeros */
    const uint8_t *replaces; /* whether a value takes the score's place; NULL if all are added */
    bool values_repeat, replaces_repeat;
} frl_cpu_mask;

typedef struct frl_cpu_query {
    const char *query;
    frl_cpu_mask mask, later_mask;
    char *y;
    size_t first_seen;    /* keys before this one, where its window starts, score -infinity */
    size_t first_later;   /* the key at which the later mask takes over */
    size_t reach;         /* keys from this one on have no weight, and their values are finite */
    float largest, total; /* of its scores and weights so far; the first starts as -FLT_MAX */
} frl_cpu_query;

/* A block of `count` keys from `first` on. Blocks may come in any order. A panel is lines of
 * `head_panel` floats. */
typedef struct frl_cpu_attending {
    frl_cpu_query *queries;
    size_t rows, first, count;
    bool resumes;              /* the sums hold an earlier block's */
    size_t depth, width;       /* of a key, and of a value */
    size_t query_step, y_step; /* between elements */
    /* In place, rows of floats. Otherwise panels, with a line for each of a key's floats, and for
     * each key's value. */
    const char *keys, *values;
    size_t key_stride, value_stride;         /* in place */
    frl_cpu_prefetch next_keys, next_values; /* likewise */
    float scale, soft_cap, least_score;
    bool drops_nan, is_safe; /* DROP_NAN and SAFE_SOFTMAX */
    /* Both in whole tiles and panels: one tile by `count`, and all the queries by `width`. */
    float *scores, *sums;
} frl_cpu_attending;

/* One row, which may turn in place. The tables have an entry for each of its values. */
typedef struct frl_cpu_rotating {
    const float *x, *cosines, *sines;
    float *y;
    size_t pairs;
    bool is_interleaved;
} frl_cpu_rotating;

/* ---- Recurrence ------------------------------------------------------------------------------ */

/* `count` units of one sequence in one step: all of them, if there is a norm. `first` is a multiple
 * of the lanes. The pointers are to whole rows, of the layer's own types. */
typedef struct frl_cpu_cell {
    const frl_recurrence *layer;
    const frl_fixed_lstm *fixed; /* for integers */
    size_t first, count;
    const void *x, *hidden;
    const void *bias, *peepholes, *norm; /* each may be NULL */
    void *cell;
    /* These two are filled out to whole vectors. The first has the hidden state's products, with
     * `gate_stride` words from gate to gate, and is used up. */
    void *sums, *result;
    size_t gate_stride;
} frl_cpu_cell;

typedef void frl_cpu_cell_fn(const frl_cpu_cell *job);

/* ---- Fourier transforms ---------------------------------------------------------------------- */

typedef struct frl_cpu_root {
    float real, imaginary;
} frl_cpu_root;

/* Up to a vector of signals, each of `length` pairs. A real signal has twice that many samples, and
 * gives at most one pair more. Starts and the step from pair to pair are in floats. */
typedef struct frl_cpu_transform {
    const float *x;
    float *y;
    size_t x_starts[FRL_CPU_MOST_LANES], y_starts[FRL_CPU_MOST_LANES];
    size_t signals, length, step;
    size_t given;              /* floats of each input, which zeros follow */
    size_t kept;               /* pairs of each output */
    const frl_cpu_root *roots; /* of unity, clockwise: one for each sample */
    bool is_real, is_inverse;  /* not both */
    void *work;                /* 4 * (length + 1) aligned vectors */
} frl_cpu_transform;

/* ---- Resizing -------------------------------------------------------------------------------- */

/* The two inputs that an output lies between, and the second's share: in 1024ths for blend_fixed.
 */
typedef struct frl_cpu_tap {
    size_t first, second;
    float share;
    uint32_t run; /* how many taps from this one on have the same inputs */
} frl_cpu_tap;

/* One line of a bilinear resize. */
typedef struct frl_cpu_blend {
    const void *x;
    void *y;
    size_t pixels, channels, y_stride;
    frl_cpu_tap down;
    const frl_cpu_tap *across;
    int32_t flip;
} frl_cpu_blend;

/* ---- Moving bytes ---------------------------------------------------------------------------- */

/* Sixteen bytes of each output row, picked from windows of sixteen in the input row. Windows past
 * `windows` have no index but FRL_CPU_PICKS_NOTHING. */
typedef struct frl_cpu_pick {
    uint8_t index[FRL_CPU_PICK_WINDOWS][16];
    uint32_t from[FRL_CPU_PICK_WINDOWS];
    uint32_t to, windows;
} frl_cpu_pick;

/* ---- The table ------------------------------------------------------------------------------- */

typedef void frl_cpu_gemm_fn(const frl_cpu_gemm *job);
typedef void frl_cpu_depthwise_fn(const frl_cpu_depthwise *job);
typedef void frl_cpu_softmax_fn(const frl_cpu_softmax *job);
typedef void frl_cpu_rank_fn(const frl_cpu_ranking *job);
typedef void frl_cpu_blend_fn(const frl_cpu_blend *job);
typedef void frl_cpu_map_fn(const frl_cpu_rows *rows, const frl_cpu_math *math);

/* One format's GEMM microkernels. A job of one row runs as a GEMV. */
typedef struct frl_cpu_gemms {
    size_t panel_vectors; /* of the widest panel; 0 if the level lacks the format */
    /* These two go by the panel's vectors, less one. */
    size_t tile_rows[FRL_CPU_MOST_PANEL_VECTORS];
    frl_cpu_gemm_fn *microkernels[FRL_CPU_MOST_PANEL_VECTORS];
    /* Copies rows, whose columns are bytes, into the form that the microkernels read. `flip` makes
     * 8-bit integers unsigned. NULL if a plain copy does it. */
    void (*pack_input)(const frl_cpu_rows *rows, uint8_t flip);
    /* Set if the weights are narrower than the arithmetic. The microkernels then take one segment
     * and at most FRL_CPU_MOST_SKINNY_ROWS. For more, this first makes a panel of the wide format,
     * with a line for each of the `words` of a row. */
    void (*widen_panel)(const void *panel, size_t vectors, size_t words, void *wide);
    /* Optional: one row of one segment by the widest panels, in FRL_CPU_GEMV_STREAMS streams. */
    frl_cpu_gemm_fn *gemv;
    /* Optional, in place of widening, for the widest panels and a depth of whole steps. The first
     * writes the rows again, at half their size. The second takes those too, and scratch of twice a
     * wide panel, and says whether such weights gain by it. */
    void (*pair_inputs)(const frl_cpu_patches *x, size_t rows, char *y);
    bool (*gemm_paired)(const frl_cpu_gemm *job, const char *inputs, char *scratch);
} frl_cpu_gemms;

/* For float32 panels of the widest kind, whose weights are all finite. */
typedef struct frl_cpu_sparse_kernels {
    size_t least_panels, most_panels; /* in one job, all whole; 0 if the level lacks the kernel */
    /* Whether a sample of the rows has enough zeros for `gemm` to be the quicker. */
    bool (*pays)(const frl_cpu_patches *x, size_t rows, size_t panels);
    /* `scratch` is aligned, and holds the job's columns for FRL_CPU_MOST_SPARSE_ROWS. */
    void (*gemm)(const frl_cpu_gemm *job, void *scratch);
} frl_cpu_sparse_kernels;

typedef struct frl_cpu_block_layout frl_cpu_block_layout; /* both in block_kernels.h */
typedef struct frl_cpu_block_gemm frl_cpu_block_gemm;

typedef struct frl_cpu_block_kernels {
    /* Rows of `columns` floats to groups of int8. Zeros fill out the layout's depth. A level may
     * mingle neighbouring rows, so gemm_q8 must be given the same ones. */
    void (*quantise)(const frl_cpu_rows *rows, const frl_cpu_block_layout *layout);
    /* A job of one row runs as a GEMV. The second converts weights in registers, for a few rows,
     * and takes only whole zero points. */
    void (*gemm_q8)(const frl_cpu_block_gemm *job);
    void (*gemm_f32)(const frl_cpu_block_gemm *job);
    /* The product of one row of ones, whatever the job's rows are. */
    void (*sum_columns)(const frl_cpu_block_gemm *job);
    /* The job's weights and bias, as one panel of the float32 format with the layout's depth. */
    void (*widen)(const frl_cpu_block_gemm *job, float *panel);
} frl_cpu_block_kernels;

typedef struct frl_cpu_framing frl_cpu_framing; /* frame_kernels.h */

typedef struct frl_cpu_kernels {
    size_t lanes;
    frl_cpu_gemms gemms[FRL_CPU_FORMATS];
    frl_cpu_sparse_kernels sparse;
    frl_cpu_block_kernels blocks;
    /* 4: bytes by signed bytes, which need a correction. 2: int16 by int16. */
    size_t dot_depth;
    frl_cpu_dot_order dot_order;
    uint8_t dot_flip; /* 128 if the first bytes are signed too, and so that much less */
    /* Overwrites the int8 products with quicker ones, which are exact only for weights within
     * FRL_CPU_MOST_7_BIT of the middle of their type. NULL if the level has none. */
    void (*fill_7_bit)(struct frl_cpu_kernels *kernels);
    void (*sum_rows_q8)(const frl_cpu_patches *x, size_t rows, int32_t *sums);
    /* For FRL_CPU_INT8_QUADS. The first packs rows of whole words, with a vector to spare after
     * each, and gives up if there are too many spills. `row_sums` may be NULL. The second makes a
     * panel of FRL_CPU_INT8 for that case. */
    bool (*split_quads)(const frl_cpu_rows *rows, uint8_t flip, size_t first_row,
                        frl_cpu_spills *spills, int32_t *row_sums);
    void (*widen_quads)(const void *panel, size_t vectors, size_t words, void *wide);
    void (*rescale_sums)(const frl_cpu_sums *sums);
    /* For dynamic quantisation. The second takes floats to the form that `pack_input` gives. */
    void (*widen_limits)(const frl_cpu_rows *rows, frl_cpu_limits *limits);
    void (*quantise_input)(const frl_cpu_rows *rows, frl_cpu_encoding encoding);
    void (*dequantise_sums)(const frl_cpu_real_sums *sums);
    /* Of floats. `b` has a row for each column, or in the second for each step of depth. */
    void (*matmul_by_dots)(const frl_cpu_matmul *job);
    void (*matmul_by_axpy)(const frl_cpu_matmul *job);
    /* `b` is a line of bias and then of each step, as many bytes wide as a widest float32 panel. */
    void (*matmul_wide[FRL_CPU_WIDE_TYPES])(const frl_cpu_matmul *job);

    frl_cpu_transforms winograd[FRL_CPU_WINOGRADS]; /* zeros for one that the level lacks */
    frl_cpu_depthwise_fn *depthwise[FRL_CPU_ELEMENTS][FRL_CPU_WINDOWS];

    /* A row of `a` is `taps` pointers to runs of int16. Sums them, each times its own run of int32
     * in `b`. */
    void (*weigh_i16)(const frl_cpu_rows *rows, size_t taps);
    void (*rescale_long_sums)(const frl_cpu_long_sums *sums);

    frl_cpu_map_fn *function_f32[FRL_FN_LINEAR + 1]; /* by frl_function, where there is one */
    frl_cpu_map_fn *clamp_f32;
    frl_cpu_map_fn *mul_add_f32; /* a * b + c, rounded after each */
    /* Of quantised integers of any size, under any rounding. What they scale must fit in 32 bits.
     */
    frl_cpu_map_fn *add_integers, *mul_integers, *rescale_integers;
    frl_cpu_map_fn *quantise_integers, *dequantise_integers;
    /* Quicker ones for bytes. Scales in floats are under FRL_CPU_MOST_BYTE_SCALE. The short sum has
     * the multipliers that the builder derives under `rounding=float`. */
    frl_cpu_map_fn *add_q8_short, *add_q8_float, *add_q8_fixed, *mul_q8_float;
    frl_cpu_map_fn *quantise_q8, *dequantise_q8; /* the first has no bounds but its type's */
    /* Of floats: round(a / b) + c, and then a cast. `b` and `c` repeat. */
    frl_cpu_map_fn *quantise_by_operands;
    frl_cpu_map_fn *quantise_i16; /* by one scale, with no zero point and no bounds */
    const frl_cpu_ufunc *ufuncs;
    frl_cpu_map_fn *table_bytes;
    /* By a frl_cpu_ramp and a frl_cpu_line; NULL if a table is as quick. */
    frl_cpu_map_fn *ramp_bytes, *line_bytes;

    void (*pool[FRL_CPU_FOLDS])(const frl_cpu_pooling *job);
    frl_cpu_reduce_fn *reduce_along[FRL_CPU_REDUCERS], *reduce_across[FRL_CPU_REDUCERS];
    frl_cpu_softmax_fn *softmax_along, *softmax_across;
    /* An 8-bit softmax's exponentials become its shares. Each of the `count` columns, which fill
     * whole vectors, is a series of at most FRL_CPU_LONGEST_SHARED. */
    void (*share_q8)(int32_t *exponentials, size_t length, size_t count);
    void (*normalise_along)(const frl_cpu_normalising *job);
    void (*normalise_across)(const frl_cpu_normalising *job);
    size_t head_panel, query_tile;
    /* Rows of floats to panels with a line for each of their columns. */
    void (*pack_keys)(const frl_cpu_rows *rows);
    void (*attend)(const frl_cpu_attending *job);
    void (*attend_in_place)(const frl_cpu_attending *job); /* `query_step` must be a float's */
    /* Adds what the same queries found among other keys. */
    void (*merge_attention)(const frl_cpu_attending *job, const frl_cpu_query *queries,
                            const float *sums);
    void (*store_attention)(const frl_cpu_attending *job);
    void (*rotate)(const frl_cpu_rotating *job);
    /* Of the floats in `a`. NaN if any is. */
    float (*largest_magnitude)(const frl_cpu_rows *rows);
    /* The first two give the next hidden state, short of a projection. The last gives what the
     * candidate's weights multiply in FRL_CELL_GRU. */
    frl_cpu_cell_fn *step_cell_f32, *step_cell_q8, *reset_cell_f32;
    void (*transform)(const frl_cpu_transform *job);
    frl_cpu_rank_fn *rank_along_f32, *rank_along_q8, *rank_across_f32, *rank_across_q8;
    frl_cpu_selection_kernels selection;
    frl_cpu_blend_fn *blend_f32, *blend_q8_float, *blend_q8_fixed;
    frl_cpu_blend_fn *blend_q8_exact; /* as in floats, for multiples of 1 / FRL_CPU_EXACT_SHARES */
    frl_cpu_mixers mix;
    void (*sample_frame)(const frl_cpu_framing *job);

    /* For these, columns are bytes. gather_rows reads row r at a + offsets[r]. */
    void (*gather_rows)(const frl_cpu_rows *rows, const size_t *offsets);
    void (*copy_rows)(const frl_cpu_rows *rows);
    void (*fill_rows)(const frl_cpu_rows *rows, uint64_t pattern);
    void (*pick_rows)(const frl_cpu_rows *rows, const frl_cpu_pick *pieces, size_t count);
    /* For elements of 1, 2 and 4 bytes: the columns of `a` become the rows of `y`. Those must
     * fill a vector, except in the small kernels. Sixteen bytes are read from the start of each row
     * and written to it, in order, even if it is shorter. */
    void (*transpose[3])(const frl_cpu_rows *rows);
    void (*transpose_small[3])(const frl_cpu_rows *rows);
} frl_cpu_kernels;

typedef struct frl_cpu_level {
    const char *name;
    bool (*is_present)(void);
    /* Overwrites the kernels that this level does better than those before it. */
    void (*fill)(frl_cpu_kernels *kernels);
} frl_cpu_level;

/* The levels of this build, the plainest first; NULL past the last. */
const frl_cpu_level *frl_cpu_level_at(size_t index);
/* The processor must have that level. */
void frl_cpu_fill_kernels(frl_cpu_kernels *kernels, size_t level);

/* For a table with indices and entries of these sizes; NULL if there is none. */
frl_cpu_map_fn *frl_cpu_scalar_table(size_t x_bytes, size_t y_bytes);
/* NULL likewise. Results have the values' own type. */
frl_cpu_reduce_fn *frl_cpu_scalar_reducer(frl_function function, frl_type type, bool is_along);
/* Of signed integers of 2, 4 or 8 bytes. */
void frl_cpu_rank_integers(const frl_cpu_ranking *job, size_t bytes, bool is_along);

void frl_cpu_fill_portable(frl_cpu_kernels *kernels);
void frl_cpu_fill_avx2(frl_cpu_kernels *kernels);
void frl_cpu_fill_avx2_7_bit(frl_cpu_kernels *kernels);
void frl_cpu_fill_avxvnni(frl_cpu_kernels *kernels);
void frl_cpu_fill_avx512(frl_cpu_kernels *kernels);
void frl_cpu_fill_avx512vbmi(frl_cpu_kernels *kernels);
void frl_cpu_fill_neon(frl_cpu_kernels *kernels);
void frl_cpu_fill_fp16(frl_cpu_kernels *kernels);
void frl_cpu_fill_dotprod(frl_cpu_kernels *kernels);
void frl_cpu_fill_i8mm(frl_cpu_kernels *kernels);

#endif
