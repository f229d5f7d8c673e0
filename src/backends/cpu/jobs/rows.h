/* The operands and limits that kernels of every family share. */
#ifndef FRL_CPU_JOBS_ROWS_H
#define FRL_CPU_JOBS_ROWS_H

#include "ferrule/graph.h"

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

#endif
