/* Bilinear resizing. Outputs that lie between the same inputs share the work of the first axis. */
#ifndef FRL_CPU_KERNELS_RESIZE_H
#define FRL_CPU_KERNELS_RESIZE_H

#include "backends/cpu/vector/common.h"

typedef enum blend_form {
    BLEND_FLOATS,
    BLEND_UNSIGNED,
    BLEND_SIGNED,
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
    if (form == BLEND_UNSIGNED)
        return to_f32(load_u8(from, count));
    return to_f32((load_u8(from, count) ^ job->flip) - job->flip);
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
        const vi32 whole = truncate_to_i32(sum);
        store_u8(y, form == BLEND_SIGNED ? whole + (to_f32(whole) > sum) : whole, count);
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

INLINE void blend_line(const frl_cpu_blend *blend, blend_form form)
{
    const frl_cpu_blend job = *blend;
    for (size_t pixel = 0; pixel < job.pixels; pixel += job.across[pixel].run)
        EACH_VECTOR(job.channels, at, count, blend_run(&job, form, pixel, at, count));
}

static void blend_f32(const frl_cpu_blend *job)
{
    blend_line(job, BLEND_FLOATS);
}

static void blend_q8_float(const frl_cpu_blend *job)
{
    if (job->flip)
        blend_line(job, BLEND_SIGNED);
    else
        blend_line(job, BLEND_UNSIGNED);
}

static void blend_q8_fixed(const frl_cpu_blend *job)
{
    blend_line(job, BLEND_FIXED);
}

static void fill_resize(frl_cpu_kernels *kernels)
{
    kernels->blend_f32 = blend_f32;
    kernels->blend_q8_float = blend_q8_float;
    kernels->blend_q8_fixed = blend_q8_fixed;
}

#endif
