/* Tables that are read one entry at a time, since vector gathers are no quicker. */
#include <string.h>

#include "kernels.h"

static inline __attribute__((always_inline)) void
look_up_rows(const frl_cpu_rows *rows, const char *table, size_t x_bytes, size_t y_bytes)
{
    const frl_cpu_rows job = *rows;
    for (size_t row = 0; row < job.rows; row++) {
        const char *x = (const char *)job.a + row * job.a_stride;
        char *y = (char *)job.y + row * job.y_stride;
#pragma GCC unroll 4
        for (size_t i = 0; i < job.columns; i++) {
            const size_t index = x_bytes == 1 ? ((const uint8_t *)x)[i] : ((const uint16_t *)x)[i];
            memcpy(y + i * y_bytes, table + index * y_bytes, y_bytes);
        }
    }
}

#define EACH_TABLE(X) X(1, 1) X(1, 2) X(1, 4) X(1, 8) X(2, 1) X(2, 2) X(2, 4)

#define DEFINE_TABLE(from, to)                                                          \
    static void table_##from##_##to(const frl_cpu_rows *rows, const frl_cpu_math *math) \
    {                                                                                   \
        look_up_rows(rows, math->table, from, to);                                      \
    }

EACH_TABLE(DEFINE_TABLE)

frl_cpu_map_fn *frl_cpu_scalar_table(size_t x_bytes, size_t y_bytes)
{
#define TRY_TABLE(from, to)                   \
    if (x_bytes == (from) && y_bytes == (to)) \
        return table_##from##_##to;
    EACH_TABLE(TRY_TABLE)
    return NULL;
}
