/* Bilinear resizing. Outputs that lie between the same inputs share the work of the first axis. */
#ifndef FRL_CPU_KERNELS_RESIZE_H
#define FRL_CPU_KERNELS_RESIZE_H

#include "backends/cpu/vector/blocks.h"
#include "backends/cpu/vector/functions.h"

typedef enum blend_form {
    BLEND_FLOATS,
    BLEND_BYTES,
    BLEND_FIXED
} blend_form;

/* The upper and lower input of one column, each times its share. */
typedef struct blend_column {
    vf32 upper, lower;
} blend_column;

INLINE vf32 load_corner(const frl_cpu_blend *job, blend_form form, const char *from, size_t count)
{
    if (form == BLEND_FLOATS)
        return load_f32(from, count);
    return to_f32(job->flip ? load_i8(from, count) : load_u8(from, count));
}

INLINE blend_column load_column(const frl_cpu_blend *job, blend_form form, const char *x,
                                size_t count)
{
    const float whole = form == BLEND_FIXED ? 1024 : 1;
    return (blend_column){load_corner(job, form, x + job->down.first, count) *
                              (whole - job->down.share),
                          load_corner(job, form, x + job->down.second, count) * job->down.share};
}

/* The sums of the integer forms are part of their definition, down to the order. */
INLINE void blend_pixel(blend_form form, blend_column left, blend_column right, float share,
                        char *y, size_t count)
{
    if (form == BLEND_FLOATS) {
        store_f32(y,
                  multiply_add(right.upper + right.lower, splat_f32(share),
                               (left.upper + left.lower) * (1 - share)),
                  count);
    } else if (form == BLEND_FIXED) {
        const vi32 sum = truncate_to_i32(left.upper + left.lower) * (1024 - (int32_t)share) +
                         truncate_to_i32(right.upper + right.lower) * (int32_t)share;
        store_u8(y, (sum + (1 << 19) + (sum >> 31)) >> 20, count);
    } else {
        const float rest = 1 - share;
        const vf32 sum = left.upper * rest + left.lower * rest + right.upper * share +
                         right.lower * share + 0.5F;
        store_u8(y, truncate_to_i32(round_down(sum)), count);
    }
}

INLINE void blend_run(const frl_cpu_blend *job, blend_form form, size_t pixel, size_t at,
                      size_t count)
{
    const size_t offset = at * (form == BLEND_FLOATS ? 4 : 1);
    const frl_cpu_tap *taps = job->across + pixel;
    const char *x = (const char *)job->x + offset;
    const blend_column left = load_column(job, form, x + taps->first, count);
    const blend_column right = load_column(job, form, x + taps->second, count);
    char *y = (char *)job->y + pixel * job->y_stride + offset;
    for (size_t i = 0, run = taps->run; i < run; i++, y += job->y_stride)
        blend_pixel(form, left, right, taps[i].share, y, count);
}

/* With shares in sixteenths, no step in floats rounds, and 16 bits hold the same sums. They may
 * wrap on the way. The even bytes and the odd ones each take a vector. */
INLINE void blend_exact_run(const frl_cpu_blend *job, size_t pixel, size_t at, size_t count)
{
    const frl_cpu_tap *taps = job->across + pixel;
    const uint16_t down = (uint16_t)(int32_t)(job->down.share * FRL_CPU_EXACT_SHARES);
    const uint16_t up = FRL_CPU_EXACT_SHARES - down;
    vu16 sides[2][2];
    UNROLL
    for (size_t side = 0; side < 2; side++) {
        const char *x = (const char *)job->x + at + (side ? taps->second : taps->first);
        const vu16 upper = (vu16)(load_bytes(x + job->down.first, count) ^ (uint8_t)job->flip);
        const vu16 lower = (vu16)(load_bytes(x + job->down.second, count) ^ (uint8_t)job->flip);
        sides[side][0] = (upper & 255) * up + (lower & 255) * down;
        sides[side][1] = (upper >> 8) * up + (lower >> 8) * down;
    }
    char *y = (char *)job->y + pixel * job->y_stride + at;
    for (size_t i = 0, run = taps->run; i < run; i++, y += job->y_stride) {
        const vu16 share = splat_u16((int32_t)(taps[i].share * FRL_CPU_EXACT_SHARES));
        vu16 sums[2];
        UNROLL
        for (size_t odd = 0; odd < 2; odd++)
            sums[odd] = sides[0][odd] * FRL_CPU_EXACT_SHARES + 128 +
                        (sides[1][odd] - sides[0][odd]) * share;
        store_bytes(y, (vu8)(sums[0] >> 8 | (sums[1] & 0xff00)) ^ (uint8_t)job->flip, count);
    }
}

/* Runs the statement for each vector of each run. The last vector overlaps the one before it. */
#define EACH_RUN(job, width, pixel, at, count, ...)                                  \
    for (size_t pixel = 0; pixel < (job).pixels; pixel += (job).across[pixel].run) { \
        if ((job).channels < (width)) {                                              \
            const size_t at = 0;                                                     \
            const size_t count = (job).channels;                                     \
            __VA_ARGS__;                                                             \
            continue;                                                                \
        }                                                                            \
        for (size_t next = 0; next < (job).channels; next += (width)) {              \
            const size_t at = FRL_MIN(next, (job).channels - (width));               \
            const size_t count = (width);                                            \
            __VA_ARGS__;                                                             \
        }                                                                            \
    }

INLINE void blend_line(const frl_cpu_blend *blend, blend_form form)
{
    const frl_cpu_blend job = *blend;
    EACH_RUN(job, LANES, pixel, at, count, blend_run(&job, form, pixel, at, count))
}

static void blend_f32(const frl_cpu_blend *job)
{
    blend_line(job, BLEND_FLOATS);
}

static void blend_q8_float(const frl_cpu_blend *job)
{
    blend_line(job, BLEND_BYTES);
}

static void blend_q8_exact(const frl_cpu_blend *blend)
{
    const frl_cpu_blend job = *blend;
    EACH_RUN(job, VECTOR_BYTES, pixel, at, count, blend_exact_run(&job, pixel, at, count))
}

static void blend_q8_fixed(const frl_cpu_blend *job)
{
    blend_line(job, BLEND_FIXED);
}

static void fill_resize(frl_cpu_kernels *kernels)
{
    kernels->blend_f32 = blend_f32;
    kernels->blend_q8_float = blend_q8_float;
    kernels->blend_q8_exact = blend_q8_exact;
    kernels->blend_q8_fixed = blend_q8_fixed;
}

#endif
