/* What the microkernels for block-quantised weights are given. kernels.h has their table. */
#ifndef FRL_CPU_JOBS_BLOCKS_H
#define FRL_CPU_JOBS_BLOCKS_H

#include "backends/cpu/kernels.h"

enum {
    /* Steps of depth that the kernels take at once: one word of two-bit weights. */
    FRL_CPU_CHUNK = 16,
    FRL_CPU_LONGEST_GROUP = 4 * FRL_CPU_CHUNK,
    FRL_CPU_UNPACKED_PANELS = 4,
};

/* How scales, or zero points, are stored. */
typedef enum frl_cpu_storage {
    FRL_CPU_NOT_STORED, /* zero points are in the middle of the range */
    FRL_CPU_AS_U8,
    FRL_CPU_AS_F16,
    FRL_CPU_AS_BF16,
    FRL_CPU_AS_F32,
} frl_cpu_storage;

/* A panel holds one vector of columns, block after block. A block is the columns' scales, their
 * zero points, and then lines of one word for each column. A word's fields are in the file's order;
 * those of eight bits are signed, and so 128 less than the file's. */
struct frl_cpu_block_layout {
    size_t bits, lanes;
    size_t group;        /* how many inputs share a scale once quantised: one, two or four chunks */
    size_t depth, block; /* both filled out to whole groups. The last block may be short */
    frl_cpu_storage scales, zeros;
    size_t zeros_offset, lines_offset, block_bytes, panel_bytes;
};

/* Some neighbouring inputs of one row, each of which is the row's offset + scale * value. */
typedef struct frl_cpu_input_group {
    float scale; /* NaN if an input is not finite */
    float sum;   /* of the values */
    /* What each run of the group starts its sums with, for the weights' signs and for zero points
     * that are not stored. */
    int32_t corrections[2];
    /* Each chunk is in the order in which masking takes fields out of the weights' words. */
    int8_t values[];
} frl_cpu_input_group;

/* A row is its groups, and then one without values whose scale is the offset: most often 0. */
static inline size_t frl_cpu_quantised_row_bytes(const frl_cpu_block_layout *layout)
{
    return layout->depth + (layout->depth / layout->group + 1) * sizeof(frl_cpu_input_group);
}

/* The same with a byte for each field, and floats for the scales and zero points. */
static inline frl_cpu_block_layout frl_cpu_unpacked_layout(frl_cpu_block_layout layout)
{
    const size_t blocks = frl_divide_up(layout.depth, layout.block);
    layout.scales = FRL_CPU_AS_F32;
    layout.zeros = layout.zeros ? FRL_CPU_AS_F32 : FRL_CPU_NOT_STORED;
    layout.zeros_offset = layout.lanes * sizeof(float);
    layout.lines_offset = layout.zeros_offset * (layout.zeros ? 2 : 1);
    layout.block_bytes = layout.lines_offset + layout.block * layout.lanes;
    layout.panel_bytes = blocks * layout.lines_offset + layout.depth * layout.lanes;
    return layout;
}

/* The columns run through consecutive panels. */
struct frl_cpu_block_gemm {
    const frl_cpu_block_layout *layout;
    const char *panels;
    size_t rows, columns;
    const char *x; /* dense rows of groups, or rows of floats, of the layout's whole depth */
    size_t x_stride;
    const float *bias;        /* filled out to whole vectors, or NULL */
    const float *column_sums; /* likewise filled out; for quantised rows */
    frl_cpu_result result;
    char *scratch; /* optional: for FRL_CPU_UNPACKED_PANELS, which many quantised rows then share */
};

#endif
