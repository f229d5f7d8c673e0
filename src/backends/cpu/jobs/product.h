/* What the GEMM microkernels, and the kernels around them, are given. */
#ifndef FRL_CPU_JOBS_PRODUCT_H
#define FRL_CPU_JOBS_PRODUCT_H

#include "rows.h"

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

/* Sums to int16. Each is low + 256 * high + bias, in 64 bits. */
typedef struct frl_cpu_long_sums {
    frl_cpu_sums low;
    const int32_t *high; /* with the same stride, or NULL */
    const int64_t *bias;
    bool fit; /* every one fits in 32 bits, which is quicker */
} frl_cpu_long_sums;

#endif
