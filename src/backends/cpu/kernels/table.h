/* Any function of a byte that gives a byte. */
#ifndef FRL_CPU_KERNELS_TABLE_H
#define FRL_CPU_KERNELS_TABLE_H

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

static void fill_table(frl_cpu_kernels *kernels)
{
#if HAS_LOOK_UP
    kernels->table_bytes = table_bytes;
#else
    kernels->table_bytes = frl_cpu_scalar_table(1, 1);
#endif
}

#endif
