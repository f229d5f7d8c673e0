/* Rotary position embedding: each pair of values turns by its own angle. */
#ifndef FRL_CPU_KERNELS_ROTARY_H
#define FRL_CPU_KERNELS_ROTARY_H

#include "backends/cpu/vector/common.h"

INLINE void store_turned(const frl_cpu_rotating *job, size_t at, size_t count, vf32 x, vf32 partner)
{
    const vf32 across = partner * load_f32(job->sines + at, count);
    store_f32(job->y + at, multiply_add(x, load_f32(job->cosines + at, count), across), count);
}

INLINE void turn_halves(const frl_cpu_rotating *job, size_t at, size_t count)
{
    const vf32 first = load_f32(job->x + at, count);
    const vf32 second = load_f32(job->x + job->pairs + at, count);
    store_turned(job, at, count, first, -second);
    store_turned(job, job->pairs + at, count, second, first);
}

INLINE void turn_neighbours(const frl_cpu_rotating *job, size_t at, size_t count)
{
    const vf32 x = load_f32(job->x + at, count);
    const vi32 signs = ((lane_numbers() & 1) == 0) & INT32_MIN;
    store_turned(job, at, count, x, (vf32)(exchange((vi32)x, 1) ^ signs));
}

static void rotate(const frl_cpu_rotating *rotating)
{
    const frl_cpu_rotating job = *rotating;
    if (job.is_interleaved)
        EACH_VECTOR(2 * job.pairs, at, count, turn_neighbours(&job, at, count));
    else
        EACH_VECTOR(job.pairs, at, count, turn_halves(&job, at, count));
}

static void fill_rotary(frl_cpu_kernels *kernels)
{
    kernels->rotate = rotate;
}

#endif
