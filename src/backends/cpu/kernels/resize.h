/* Bilinear resizing. Outputs that lie between the same inputs share the work of the first axis. */
#ifndef FRL_CPU_KERNELS_RESIZE_H
#define FRL_CPU_KERNELS_RESIZE_H

#include "backends/cpu/vector/functions.h"

typedef enum blend_form {
    BLEND_FLOATS,
    BLEND_BYTES,
    BLEND_EXACT, /* no step rounds, so their order is free and bytes may be made unsigned */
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
    if (form == BLEND_EXACT)
        return to_f32(load_u8(from, count) ^ job->flip);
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

/* The same for exact shares, with one multiplication for each vector of results. */
INLINE void blend_exact_run(const frl_cpu_blend *job, size_t pixel, size_t at, size_t vectors,
                            size_t count)
{
    const frl_cpu_tap *taps = job->across + pixel;
    const char *x = (const char *)job->x + at;
    vf32 start[4];
    vf32 rise[4];
    UNROLL
    for (size_t v = 0; v < vectors; v++) {
        vf32 sides[2];
        UNROLL
        for (size_t side = 0; side < 2; side++) {
            const char *column = x + v * LANES + (side ? taps->second : taps->first);
            const vf32 upper = load_corner(job, BLEND_EXACT, column + job->down.first, count);
            const vf32 lower = load_corner(job, BLEND_EXACT, column + job->down.second, count);
            sides[side] = multiply_add(lower - upper, splat_f32(job->down.share), upper);
        }
        start[v] = sides[0] + 0.5F;
        rise[v] = sides[1] - sides[0];
    }
    char *y = (char *)job->y + pixel * job->y_stride + at;
    for (size_t i = 0, run = taps->run; i < run; i++, y += job->y_stride) {
        vi32 four[4];
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            four[v] = truncate_to_i32(multiply_add(rise[v], splat_f32(taps[i].share), start[v]));
        if (vectors == 4)
            store_bytes(y, pack_bytes(four, 0) ^ (uint8_t)job->flip, VECTOR_BYTES);
        else
            store_u8(y, four[0] ^ job->flip, count);
    }
}

INLINE void blend_vector(const frl_cpu_blend *job, blend_form form, size_t pixel, size_t at,
                         size_t count)
{
    if (form == BLEND_EXACT)
        blend_exact_run(job, pixel, at, 1, count);
    else
        blend_run(job, form, pixel, at, count);
}

/* The last vector of channels overlaps the one before it. */
INLINE void blend_line(const frl_cpu_blend *blend, blend_form form)
{
    const frl_cpu_blend job = *blend;
    for (size_t pixel = 0; pixel < job.pixels; pixel += job.across[pixel].run) {
        if (job.channels < LANES) {
            blend_vector(&job, form, pixel, 0, job.channels);
            continue;
        }
        size_t at = 0;
        for (; form == BLEND_EXACT && at + VECTOR_BYTES <= job.channels; at += VECTOR_BYTES)
            blend_exact_run(&job, pixel, at, 4, LANES);
        for (; at < job.channels; at += LANES)
            blend_vector(&job, form, pixel, FRL_MIN(at, job.channels - LANES), LANES);
    }
}

static void blend_f32(const frl_cpu_blend *job)
{
    blend_line(job, BLEND_FLOATS);
}

static void blend_q8_float(const frl_cpu_blend *job)
{
    blend_line(job, BLEND_BYTES);
}

static void blend_q8_exact(const frl_cpu_blend *job)
{
    blend_line(job, BLEND_EXACT);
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
