/* Any function of a byte that gives a byte. */
#ifndef FRL_CPU_KERNELS_TABLE_H
#define FRL_CPU_KERNELS_TABLE_H

#include "backends/cpu/vector/blocks.h"
#include "backends/cpu/vector/look_up.h"
#include "map.h"

#if HAS_LOOK_UP
static void table_bytes(const frl_cpu_rows *rows, const frl_cpu_math *math)
{
    const frl_cpu_rows job = *rows;
    byte_table table;
    load_table(&table, math->table);
    for (size_t row = 0; row < job.rows; row++) {
        const map_place place = map_place_of(&job, row, 0, 0);
        EACH_VECTOR_OF(
            VECTOR_BYTES, job.columns, at, count,
            store_bytes(place.y + at, look_up(&table, load_bytes(place.a + at, count)), count));
    }
}
#endif

#if HAS_SLOW_LOOK_UP
INLINE vu8 follow_ramp(frl_cpu_ramp ramp, vu8 x)
{
    const vu8 above = saturating_sub_bytes(x, splat_bytes(ramp.corner));
    const vu8 below = saturating_sub_bytes(splat_bytes(ramp.corner), x);
    const vu8 lead = (vu8)(above == 0) & ramp.lead;
    vu16 halves[2];
    UNROLL
    for (size_t i = 0; i < 2; i++) {
        const vu16 rise = multiply_high_u16((vu16)interleave(splat_bytes(0), above, 1, i),
                                            splat_u16(ramp.slope_above));
        const vu16 fall =
            multiply_high_u16((vu16)interleave(lead, below, 1, i), splat_u16(ramp.slope_below));
        const vu16 sum = saturating_sub_u16(saturating_add_u16(splat_u16(ramp.start), rise), fall);
        halves[i] = sum >> ramp.shift;
    }
    return pack_halves(halves[0], halves[1]);
}

INLINE vu8 follow_line(frl_cpu_line line, vu8 x)
{
    vu16 halves[2];
    UNROLL
    for (size_t i = 0; i < 2; i++) {
        const vu16 rise =
            multiply_high_u16((vu16)interleave(splat_bytes(0), x, 1, i), splat_u16(line.slope));
        const vu16 raised = saturating_add_u16(rise, splat_u16(line.raised));
        halves[i] = saturating_sub_u16(raised, splat_u16(line.lowered)) >> line.shift;
    }
    return pack_halves(halves[0], halves[1]);
}

#define DEFINE_FOLLOWER(shape)                                                                  \
    static void shape##_bytes(const frl_cpu_rows *rows, const frl_cpu_math *math)               \
    {                                                                                           \
        const frl_cpu_rows job = *rows;                                                         \
        const frl_cpu_##shape form = *(const frl_cpu_##shape *)math->table;                     \
        const uint8_t x_flip = (uint8_t)math->a.flip;                                           \
        const uint8_t y_flip = (uint8_t)math->range.flip;                                       \
        for (size_t row = 0; row < job.rows; row++) {                                           \
            const map_place place = map_place_of(&job, row, 0, 0);                              \
            EACH_VECTOR_OF(VECTOR_BYTES, job.columns, at, count,                                \
                           const vu8 x = load_bytes(place.a + at, count) ^ x_flip;              \
                           store_bytes(place.y + at, follow_##shape(form, x) ^ y_flip, count)); \
        }                                                                                       \
    }

DEFINE_FOLLOWER(ramp)
DEFINE_FOLLOWER(line)
#endif

static void fill_table(frl_cpu_kernels *kernels)
{
#if HAS_SLOW_LOOK_UP
    kernels->ramp_bytes = ramp_bytes;
    kernels->line_bytes = line_bytes;
#else
    kernels->ramp_bytes = kernels->line_bytes = NULL;
#endif
#if HAS_LOOK_UP
    kernels->table_bytes = table_bytes;
#else
    kernels->table_bytes = frl_cpu_scalar_table(1, 1);
#endif
}

#endif
