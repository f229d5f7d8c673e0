/* What the kernels of elementwise functions, and those that move bytes, are given. */
#ifndef FRL_CPU_JOBS_ELEMENTWISE_H
#define FRL_CPU_JOBS_ELEMENTWISE_H

#include "rows.h"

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

/* Sixteen bytes of each output row, picked from windows of sixteen in the input row. Windows past
 * `windows` have no index but FRL_CPU_PICKS_NOTHING. */
typedef struct frl_cpu_pick {
    uint8_t index[FRL_CPU_PICK_WINDOWS][16];
    uint32_t from[FRL_CPU_PICK_WINDOWS];
    uint32_t to, windows;
} frl_cpu_pick;

#endif
