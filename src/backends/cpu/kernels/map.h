/* The loop that all elementwise kernels share. */
#ifndef FRL_CPU_KERNELS_MAP_H
#define FRL_CPU_KERNELS_MAP_H

#include "backends/cpu/vector/common.h"

/* One vector's worth of one row. */
typedef struct map_place {
    const char *a, *b, *c;
    char *y;
    bool a_repeats, b_repeats;
    size_t at, count;
} map_place;

INLINE map_place map_place_of(const frl_cpu_rows *job, size_t row, size_t at, size_t count)
{
    return (map_place){
        .a = (const char *)job->a + row * job->a_stride,
        .b = (const char *)job->b + row * job->b_stride,
        .c = job->c ? (const char *)job->c + row * job->c_stride : NULL,
        .y = (char *)job->y + row * job->y_stride,
        .a_repeats = job->a_repeats,
        .b_repeats = job->b_repeats,
        .at = at,
        .count = count,
    };
}

/* Defines a frl_cpu_map_fn that runs the statement with `place` and `math` in scope. */
#define DEFINE_MAP_OF(width, name, ...)                                                \
    static void name(const frl_cpu_rows *rows, const frl_cpu_math *restrict given)     \
    {                                                                                  \
        const frl_cpu_rows job = *rows;                                                \
        __attribute__((unused)) const frl_cpu_math math = *given;                      \
        for (size_t row = 0; row < job.rows; row++)                                    \
            EACH_VECTOR_OF(width, job.columns, at, count,                              \
                           const map_place place = map_place_of(&job, row, at, count); \
                           __VA_ARGS__);                                               \
    }

#define DEFINE_MAP(name, ...) DEFINE_MAP_OF(LANES, name, __VA_ARGS__)

#endif
