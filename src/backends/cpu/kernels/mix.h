/* Weighted sums and maxima over lists of inputs. */
#ifndef FRL_CPU_KERNELS_MIX_H
#define FRL_CPU_KERNELS_MIX_H

#include <math.h>

#include "backends/cpu/vector/permute.h"

enum {
    MIXED_AT_ONCE = 4
};

typedef struct term_list {
    const frl_cpu_term *first, *end;
} term_list;

INLINE term_list terms_of_row(const frl_cpu_row_mixing *job, size_t row)
{
    if (!job->starts)
        return (term_list){job->terms, job->terms + job->count};
    return (term_list){job->terms + job->starts[row], job->terms + job->starts[row + 1]};
}

INLINE vf32 mix_start(frl_cpu_mix mix)
{
    return splat_f32(mix == FRL_CPU_MIX_MAX ? -INFINITY : 0);
}

INLINE vf32 mix_in(frl_cpu_mix mix, vf32 so_far, vf32 value, vf32 weight)
{
    if (mix == FRL_CPU_MIX_SUM)
        return multiply_add(value, weight, so_far);
    return mix == FRL_CPU_MIX_MAX ? max_f32(so_far, value) : value;
}

INLINE void mix_vectors(frl_cpu_mix mix, term_list terms, const char *x, char *y, size_t vectors,
                        size_t count)
{
    vf32 values[MIXED_AT_ONCE];
    UNROLL
    for (size_t i = 0; i < vectors; i++)
        values[i] = mix_start(mix);
    for (const frl_cpu_term *term = terms.first; term < terms.end; term++) {
        UNROLL
        for (size_t i = 0; i < vectors; i++)
            values[i] = mix_in(mix, values[i], load_f32(x + term->offset + i * VECTOR_BYTES, count),
                               splat_f32(term->weight));
    }
    UNROLL
    for (size_t i = 0; i < vectors; i++)
        store_f32(y + i * VECTOR_BYTES, values[i], count);
}

INLINE void mix_rows(const frl_cpu_row_mixing *mixing, frl_cpu_mix mix)
{
    const frl_cpu_row_mixing job = *mixing;
    const size_t bytes = job.columns * sizeof(float);
    for (size_t row = 0; row < job.rows; row++) {
        const term_list terms = terms_of_row(&job, row);
        const char *x = job.x + row * job.x_stride;
        char *y = job.y + row * job.y_stride;
        if (job.columns < LANES) {
            mix_vectors(mix, terms, x, y, 1, job.columns);
            continue;
        }
        size_t at = 0;
        for (; at + MIXED_AT_ONCE * VECTOR_BYTES <= bytes; at += MIXED_AT_ONCE * VECTOR_BYTES)
            mix_vectors(mix, terms, x + at, y + at, MIXED_AT_ONCE, LANES);
        if (at + 2 * VECTOR_BYTES <= bytes) {
            mix_vectors(mix, terms, x + at, y + at, 2, LANES);
            at += 2 * VECTOR_BYTES;
        }
        for (; at < bytes; at += VECTOR_BYTES) {
            const size_t start = FRL_MIN(at, bytes - VECTOR_BYTES);
            mix_vectors(mix, terms, x + start, y + start, 1, LANES);
        }
    }
}

INLINE vf32 take_lanes(const float *from, const int32_t *indices, size_t window)
{
    if (!window)
        return load_indexed(from, indices);
    const vi32 index = load_i32(indices, LANES);
    if (window == 1)
        return permute_lanes(load_f32(from, LANES), index);
    return permute_two(load_f32(from, LANES), load_f32(from + LANES, LANES), index);
}

/* Some rows share each load of the lists. Those past the last repeat it. */
INLINE void mix_lanes_of_rows(const frl_cpu_lane_mixing *job, frl_cpu_mix mix, size_t window,
                              size_t top, size_t rows)
{
    const float *x[MIXED_AT_ONCE];
    float *y[MIXED_AT_ONCE];
    UNROLL
    for (size_t i = 0; i < rows; i++) {
        x[i] = (const float *)(job->x + FRL_MIN(top + i, job->rows - 1) * job->x_stride);
        y[i] = (float *)(job->y + FRL_MIN(top + i, job->rows - 1) * job->y_stride);
    }
    const size_t taps = mix == FRL_CPU_MIX_COPY ? 1 : job->taps;
    for (size_t at = 0, entry = 0; at < job->columns; at += LANES) {
        vf32 values[MIXED_AT_ONCE];
        UNROLL
        for (size_t i = 0; i < rows; i++)
            values[i] = mix_start(mix);
        for (const size_t end = entry + taps; entry < end; entry++) {
            const vf32 weight = mix == FRL_CPU_MIX_SUM
                                    ? load_f32(job->weights + entry * LANES, LANES)
                                    : splat_f32(1);
            const vi32 counts = weight != 0;
            const bool is_in_order = window == 1 && mix == FRL_CPU_MIX_SUM && job->in_order[entry];
            UNROLL
            for (size_t i = 0; i < rows; i++) {
                const float *from = x[i] + job->bases[entry];
                const vf32 value = is_in_order
                                       ? load_f32(from, LANES)
                                       : take_lanes(from, job->indices + entry * LANES, window);
                values[i] = mix_in(mix, values[i], (vf32)((vi32)value & counts), weight);
            }
        }
        const size_t count = FRL_MIN(job->columns - at, (size_t)LANES);
        UNROLL
        for (size_t i = 0; i < rows; i++)
            store_f32(y[i] + at, values[i], count);
    }
}

INLINE void mix_lanes(const frl_cpu_lane_mixing *mixing, frl_cpu_mix mix)
{
    const frl_cpu_lane_mixing job = *mixing;
    for (size_t top = 0; top < job.rows; top += job.window ? MIXED_AT_ONCE : 1) {
        if (job.window == 1)
            mix_lanes_of_rows(&job, mix, 1, top, MIXED_AT_ONCE);
        else if (job.window == 2)
            mix_lanes_of_rows(&job, mix, 2, top, MIXED_AT_ONCE);
        else
            mix_lanes_of_rows(&job, mix, 0, top, 1);
    }
}

static void place_largest(const frl_cpu_row_mixing *mixing)
{
    typedef int64_t wide_lanes __attribute__((vector_size(2 * VECTOR_BYTES)));
    const frl_cpu_row_mixing job = *mixing;
    for (size_t row = 0; row < job.rows; row++) {
        const term_list terms = terms_of_row(&job, row);
        for (size_t at = 0; at < job.columns; at += LANES) {
            const size_t count = FRL_MIN(job.columns - at, (size_t)LANES);
            const char *x = job.x + row * job.x_stride + at * sizeof(float);
            vf32 best = splat_f32(-INFINITY);
            vi32 places = splat_i32(terms.first->place);
            for (const frl_cpu_term *term = terms.first; term < terms.end; term++) {
                const vf32 value = load_f32(x + term->offset, count);
                const vi32 stays = (value <= best) | is_nan(best);
                places = select_i32(stays, places, splat_i32(term->place));
                best = select_f32(stays, best, value);
            }
            const wide_lanes wide = __builtin_convertvector(places, wide_lanes);
            char *y = job.y + row * job.y_stride + at * sizeof(int64_t);
            if (count == LANES)
                memcpy(y, &wide, sizeof wide);
            else
                memcpy(y, &wide, count * sizeof(int64_t));
        }
    }
}

#define DEFINE_MIX(name, body, job_type, mix) \
    static void name(const job_type *job)     \
    {                                         \
        body(job, mix);                       \
    }

DEFINE_MIX(mix_rows_sum, mix_rows, frl_cpu_row_mixing, FRL_CPU_MIX_SUM)
DEFINE_MIX(mix_rows_max, mix_rows, frl_cpu_row_mixing, FRL_CPU_MIX_MAX)
DEFINE_MIX(mix_lanes_sum, mix_lanes, frl_cpu_lane_mixing, FRL_CPU_MIX_SUM)
DEFINE_MIX(mix_lanes_max, mix_lanes, frl_cpu_lane_mixing, FRL_CPU_MIX_MAX)
DEFINE_MIX(mix_lanes_copy, mix_lanes, frl_cpu_lane_mixing, FRL_CPU_MIX_COPY)

static void fill_mix(frl_cpu_kernels *kernels)
{
    kernels->mix = (frl_cpu_mixers){{mix_rows_sum, mix_rows_max},
                                    {mix_lanes_sum, mix_lanes_max, mix_lanes_copy},
                                    place_largest};
}

#endif
