/* Combining the pixels of a window, channel by channel. */
#ifndef FRL_CPU_KERNELS_POOL_H
#define FRL_CPU_KERNELS_POOL_H

#include <math.h>

#include "long_sum.h"
#include "narrow.h"

enum {
    FOLDS = 4, /* that run side by side, to hide one another's latency */
    /* A long sum of floats is a sum of short ones, which loses far less. */
    LONGEST_FOLD = 64,
};

INLINE vi32 fold_start(frl_cpu_fold fold)
{
    if (fold == FRL_CPU_MAX_F32)
        return (vi32)splat_f32(-INFINITY);
    return splat_i32(fold == FRL_CPU_MAX_I16 ? INT16_MIN : 0);
}

INLINE vi32 fold_load(frl_cpu_fold fold, const char *from, size_t count, int32_t flip)
{
    if (fold == FRL_CPU_MAX_Q8)
        return (vi32)(load_bytes(from, count) ^ (uint8_t)flip);
    if (fold == FRL_CPU_MEAN_Q8)
        return load_u8(from, count) ^ flip;
    return fold >= FRL_CPU_MAX_I16 ? load_i16(from, count) : load_i32(from, count);
}

INLINE vi32 fold_in(frl_cpu_fold fold, vi32 so_far, vi32 value)
{
    switch (fold) {
    case FRL_CPU_MAX_F32:
        return (vi32)max_f32((vf32)so_far, (vf32)value);
    case FRL_CPU_SUM_F32:
        return (vi32)((vf32)so_far + (vf32)value);
    case FRL_CPU_MAX_Q8:
        return (vi32)max_bytes((vu8)so_far, (vu8)value);
    case FRL_CPU_MAX_I16:
        return max_i32(so_far, value);
    default:
        return so_far + value;
    }
}

/* Ties go away from zero. The quotient in floats may be out by one. */
INLINE vi32 divide_rounding(vi32 sum, int32_t divisor)
{
    const vi32 sign = sum >> 31;
    const vi32 size = (sum ^ sign) - sign + divisor / 2;
    vi32 quotient = truncate_to_i32(to_f32(size) * (1 / (float)divisor));
    const vi32 rest = size - quotient * divisor;
    quotient += (rest < 0) - (rest >= divisor);
    return (quotient ^ sign) - sign;
}

INLINE void fold_store(const frl_cpu_pooling *job, frl_cpu_fold fold, char *y, size_t count,
                       vi32 value)
{
    if (fold == FRL_CPU_MAX_Q8) {
        vu8 bytes = max_bytes((vu8)value, splat_bytes((uint8_t)job->range.least));
        bytes = min_bytes(bytes, splat_bytes((uint8_t)job->range.most));
        store_bytes(y, bytes ^ (uint8_t)job->flip, count);
    } else if (fold == FRL_CPU_MEAN_Q8) {
        store_u8(
            y,
            narrow_integer(divide_rounding(value + job->offset, (int32_t)job->divisor), job->range),
            count);
    } else if (fold >= FRL_CPU_MAX_I16) {
        if (fold == FRL_CPU_MEAN_I16)
            value = divide_rounding(value + job->offset, (int32_t)job->divisor);
        store_i16(y, narrow_integer(value, job->range), count);
    } else {
        /* A product with the reciprocal would leave the mean of equal integers just below them. */
        const vf32 real = fold == FRL_CPU_SUM_F32 ? (vf32)value / (float)job->divisor : (vf32)value;
        store_f32(y, clamp_f32(real, job->least, job->most), count);
    }
}

/* The windows of FOLDS neighbouring pixels. It may load more channels than it stores. */
INLINE void fold_pixels(const frl_cpu_pooling *job, frl_cpu_fold fold, const char *x, char *y,
                        size_t loaded, size_t count)
{
    vi32 values[FOLDS];
    UNROLL
    for (size_t i = 0; i < FOLDS; i++)
        values[i] = fold_start(fold);
    for (size_t line = 0; line < job->height; line++, x += job->line_stride) {
        const char *tap = x;
        for (size_t column = 0; column < job->width; column++, tap += job->tap_stride) {
            UNROLL
            for (size_t i = 0; i < FOLDS; i++)
                values[i] = fold_in(fold, values[i],
                                    fold_load(fold, tap + i * job->pixel_step, loaded, job->flip));
        }
    }
    UNROLL
    for (size_t i = 0; i < FOLDS; i++)
        fold_store(job, fold, y + i * job->y_stride, count, values[i]);
}

INLINE vi32 fold_run(const frl_cpu_pooling *job, frl_cpu_fold fold, const char *tap, size_t taps,
                     size_t count)
{
    vi32 values[FOLDS];
    UNROLL
    for (size_t i = 0; i < FOLDS; i++)
        values[i] = fold_start(fold);
    for (; taps >= FOLDS; taps -= FOLDS) {
        UNROLL
        for (size_t i = 0; i < FOLDS; i++, tap += job->tap_stride)
            values[i] = fold_in(fold, values[i], fold_load(fold, tap, count, job->flip));
    }
    for (; taps; taps--, tap += job->tap_stride)
        values[0] = fold_in(fold, values[0], fold_load(fold, tap, count, job->flip));
    return fold_in(fold, fold_in(fold, values[0], values[1]), fold_in(fold, values[2], values[3]));
}

/* Adds the fold of one run. The `total` of anything but a sum of floats is just the fold's bits. */
INLINE void fold_in_run(frl_cpu_fold fold, long_sum *so_far, vi32 run)
{
    if (fold == FRL_CPU_SUM_F32)
        add_to_long_sum(so_far, (vf32)run);
    else
        so_far->total = (vf32)fold_in(fold, (vi32)so_far->total, run);
}

INLINE vi32 fold_of_runs(frl_cpu_fold fold, long_sum runs)
{
    return (vi32)(fold == FRL_CPU_SUM_F32 ? long_sum_value(runs) : runs.total);
}

INLINE void fold_pixel(const frl_cpu_pooling *job, frl_cpu_fold fold, const char *x, char *y,
                       size_t count)
{
    const size_t longest = (size_t)FOLDS * LONGEST_FOLD;
    long_sum runs = {(vf32)fold_start(fold)};
    for (size_t line = 0; line < job->height; line++, x += job->line_stride)
        for (size_t first = 0; first < job->width; first += longest)
            fold_in_run(fold, &runs,
                        fold_run(job, fold, x + first * job->tap_stride,
                                 FRL_MIN(job->width - first, longest), count));
    fold_store(job, fold, y, count, fold_of_runs(fold, runs));
}

INLINE size_t fold_bytes(frl_cpu_fold fold)
{
    return fold >= FRL_CPU_MAX_I16 ? 2 : fold >= FRL_CPU_MAX_Q8 ? 1 : 4;
}

INLINE size_t fold_width(frl_cpu_fold fold)
{
    return fold == FRL_CPU_MAX_Q8 ? VECTOR_BYTES : LANES;
}

/* A plain sum of many floats would lose too much. */
INLINE bool can_fold_side_by_side(const frl_cpu_pooling *job, frl_cpu_fold fold)
{
    return fold != FRL_CPU_SUM_F32 || job->height * job->width <= (size_t)FOLDS * LONGEST_FOLD;
}

/* FOLDS pixels from `pixel` on, or else one. */
INLINE void fold_vector(const frl_cpu_pooling *job, frl_cpu_fold fold, size_t pixel,
                        bool are_several, size_t at, size_t loaded, size_t count)
{
    const char *x = (const char *)job->x + pixel * job->pixel_step + at * fold_bytes(fold);
    char *y = (char *)job->y + pixel * job->y_stride + at * fold_bytes(fold);
    if (are_several)
        fold_pixels(job, fold, x, y, loaded, count);
    else
        fold_pixel(job, fold, x, y, count);
}

/* The channels from `first` on. The last pixels overlap those before them, as the last vector of
 * channels does. Fewer channels than a vector are loaded with their neighbours', if they have any.
 */
INLINE void fold_run_of_pixels(const frl_cpu_pooling *job, frl_cpu_fold fold, size_t first)
{
    const size_t width = fold_width(fold);
    const size_t bytes = fold_bytes(fold);
    const bool are_several = job->pixels >= FOLDS && can_fold_side_by_side(job, fold);
    const size_t together = are_several ? FOLDS : 1;
    for (size_t next = 0; next < job->pixels; next += together) {
        const size_t pixel = FRL_MIN(next, job->pixels - together);
        if (job->channels < width) {
            const size_t following = (job->pixels - together - pixel) * job->pixel_step;
            const bool loads_whole = job->tap_stride == job->channels * bytes &&
                                     following >= (width - job->channels) * bytes;
            fold_vector(job, fold, pixel, are_several, 0, loads_whole ? width : job->channels,
                        job->channels);
            continue;
        }
        for (size_t at = first; at < job->channels; at += width)
            fold_vector(job, fold, pixel, are_several, FRL_MIN(at, job->channels - width), width,
                        width);
    }
}

/* With few pixels, each one's vectors of channels go side by side as pixels would, so that every
 * line of the cache is used at once. Returns how many channels that has done. */
static size_t pool_by_channels(const frl_cpu_pooling *job, frl_cpu_fold fold,
                               void (*kernel)(const frl_cpu_pooling *job))
{
    const size_t width = fold_width(fold);
    if (job->pixels >= FOLDS || job->channels < FOLDS * width || !can_fold_side_by_side(job, fold))
        return 0;
    frl_cpu_pooling vectors = *job;
    vectors.pixels = job->channels / width;
    vectors.channels = width;
    vectors.pixel_step = vectors.y_stride = width * fold_bytes(fold);
    for (size_t pixel = 0; pixel < job->pixels; pixel++) {
        vectors.x = (const char *)job->x + pixel * job->pixel_step;
        vectors.y = (char *)job->y + pixel * job->y_stride;
        kernel(&vectors);
    }
    return vectors.pixels * width;
}

#define DEFINE_POOL(name, fold)                                                       \
    static void pool_##name(const frl_cpu_pooling *pooling)                           \
    {                                                                                 \
        const frl_cpu_pooling job = *pooling;                                         \
        fold_run_of_pixels(&job, fold, pool_by_channels(pooling, fold, pool_##name)); \
    }

DEFINE_POOL(max_f32, FRL_CPU_MAX_F32)
DEFINE_POOL(sum_f32, FRL_CPU_SUM_F32)
DEFINE_POOL(max_q8, FRL_CPU_MAX_Q8)
DEFINE_POOL(mean_q8, FRL_CPU_MEAN_Q8)
DEFINE_POOL(max_i16, FRL_CPU_MAX_I16)
DEFINE_POOL(mean_i16, FRL_CPU_MEAN_I16)

static void fill_pool(frl_cpu_kernels *kernels)
{
    kernels->pool[FRL_CPU_MAX_F32] = pool_max_f32;
    kernels->pool[FRL_CPU_SUM_F32] = pool_sum_f32;
    kernels->pool[FRL_CPU_MAX_Q8] = pool_max_q8;
    kernels->pool[FRL_CPU_MEAN_Q8] = pool_mean_q8;
    kernels->pool[FRL_CPU_MAX_I16] = pool_max_i16;
    kernels->pool[FRL_CPU_MEAN_I16] = pool_mean_i16;
}

#endif
