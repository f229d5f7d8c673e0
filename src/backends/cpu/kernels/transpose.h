/* Transposing a matrix, in tiles that are one block of sixteen bytes wide. */
#ifndef FRL_CPU_KERNELS_TRANSPOSE_H
#define FRL_CPU_KERNELS_TRANSPOSE_H

#include "backends/cpu/vector/blocks.h"

enum {
    /* Addresses this far apart share a set of the first cache, which has at least so many ways. */
    CACHE_WAY_BYTES = 4096,
    CACHE_WAYS = 8,
    LONGEST_RUN_BYTES = 512,
};

/* How many rows at this stride the cache holds a line of. */
INLINE size_t rows_in_cache(size_t stride)
{
    stride |= CACHE_WAY_BYTES;
    return (size_t)CACHE_WAYS * CACHE_WAY_BYTES / FRL_MAX(stride & -stride, 64);
}

/* The rows that are taken together. Each is read again for its next tile, so they should all stay
 * in the cache; but where the result's rows evict one another, each should get several whole lines.
 */
INLINE size_t rows_in_run(const frl_cpu_rows *job, size_t size)
{
    const size_t least_bytes = rows_in_cache(job->y_stride) <= 32 ? LONGEST_RUN_BYTES / 2 : 64;
    return FRL_MAX(FRL_MIN(rows_in_cache(job->a_stride), LONGEST_RUN_BYTES / size),
                   least_bytes / size);
}

/* Each block of the vectors holds a square, and as many perfect shuffles as its side has bits
 * transpose it. A small tile may have fewer rows or columns than that. */
INLINE void transpose_tile(const frl_cpu_rows *job, size_t size, const char *x, char *y)
{
    const size_t side = BLOCK_BYTES / size;
    const ptrdiff_t x_stride = (ptrdiff_t)job->a_stride;
    vu8 square[BLOCK_BYTES];
    UNROLL
    for (size_t i = 0; i < side; i++) {
        square[i] = load_blocks(x, (ptrdiff_t)side * x_stride);
        x += BLOCKS > 1 || i + 1 < job->rows ? x_stride : 0;
        __asm__("" : "+r"(x)); /* or GCC keeps every row's address on the stack */
    }
    UNROLL
    for (size_t round = 0; (size_t)1 << round < side; round++) {
        vu8 next[BLOCK_BYTES];
        UNROLL
        for (size_t i = 0; i < side; i++)
            next[i] = interleave(square[i / 2], square[(i + side) / 2], size, i % 2);
        UNROLL
        for (size_t i = 0; i < side; i++)
            square[i] = next[i];
    }
    UNROLL
    for (size_t i = 0; i < side; i++, y += (ptrdiff_t)job->y_stride)
        if (i < job->columns)
            store_bytes(y, square[i], VECTOR_BYTES);
}

/* The last tile along each axis overlaps the one before it. */
INLINE void transpose_elements(const frl_cpu_rows *rows, size_t size)
{
    const frl_cpu_rows job = *rows;
    const size_t width = BLOCK_BYTES / size;
    const size_t height = VECTOR_BYTES / size;
    const size_t run = rows_in_run(&job, size);
    const size_t last_column = job.columns - FRL_MIN(job.columns, width);
    const size_t last_row = job.rows - FRL_MIN(job.rows, height);
    for (size_t top = 0; top < job.rows; top += run) {
        for (size_t left = 0; left < job.columns; left += width) {
            const size_t column = FRL_MIN(left, last_column);
            for (size_t next = top; next < FRL_MIN(top + run, job.rows); next += height) {
                const size_t row = FRL_MIN(next, last_row);
                transpose_tile(&job, size,
                               (const char *)job.a +
                                   (ptrdiff_t)(row * job.a_stride + column * size),
                               (char *)job.y + (ptrdiff_t)(column * job.y_stride + row * size));
            }
        }
    }
}

static void transpose_bytes(const frl_cpu_rows *rows)
{
    transpose_elements(rows, 1);
}

static void transpose_halves(const frl_cpu_rows *rows)
{
    transpose_elements(rows, 2);
}

static void transpose_words(const frl_cpu_rows *rows)
{
    transpose_elements(rows, 4);
}

static void fill_transpose(frl_cpu_kernels *kernels)
{
    kernels->transpose[0] = transpose_bytes;
    kernels->transpose[1] = transpose_halves;
    kernels->transpose[2] = transpose_words;
    if (BLOCKS == 1)
        memcpy(kernels->transpose_small, kernels->transpose, sizeof kernels->transpose);
}

#endif
