/* Moving bytes. */
#ifndef FRL_CPU_KERNELS_MOVE_H
#define FRL_CPU_KERNELS_MOVE_H

#include "backends/cpu/vector/common.h"

INLINE void copy_row(char *y, const char *x, size_t bytes)
{
    EACH_VECTOR_OF(VECTOR_BYTES, bytes, at, count,
                   store_bytes(y + at, load_bytes(x + at, count), count));
}

static void copy_rows(const frl_cpu_rows *rows)
{
    const frl_cpu_rows job = *rows;
    for (size_t row = 0; row < job.rows; row++)
        copy_row((char *)job.y + row * job.y_stride,
                 (const char *)job.a + (ptrdiff_t)(row * job.a_stride), job.columns);
}

static void gather_rows(const frl_cpu_rows *rows, const size_t *offsets)
{
    const frl_cpu_rows job = *rows;
    for (size_t row = 0; row < job.rows; row++)
        copy_row((char *)job.y + row * job.y_stride, (const char *)job.a + offsets[row],
                 job.columns);
}

static void fill_rows(const frl_cpu_rows *rows, uint64_t pattern)
{
    typedef uint64_t vu64 __attribute__((vector_size(VECTOR_BYTES)));
    const frl_cpu_rows job = *rows;
    const vu8 value = (vu8)((vu64){0} + pattern);
    for (size_t row = 0; row < job.rows; row++) {
        char *y = (char *)job.y + row * job.y_stride;
        EACH_VECTOR_OF(VECTOR_BYTES, job.columns, at, count, store_bytes(y + at, value, count));
    }
}

INLINE void pick_piece(const frl_cpu_rows *job, frl_cpu_pick piece, size_t windows)
{
    const char *x = job->a;
    char *y = (char *)job->y + piece.to;
    for (size_t row = 0; row < job->rows; row++, x += job->a_stride, y += job->y_stride) {
        sixteen_bytes picked = {0};
        UNROLL
        for (size_t w = 0; w < windows; w++)
            picked |=
                pick_bytes(load_sixteen(x + piece.from[w], 16), load_sixteen(piece.index[w], 16));
        store_sixteen(y, picked, 16);
    }
}

static void pick_rows(const frl_cpu_rows *rows, const frl_cpu_pick *pieces, size_t count)
{
    const frl_cpu_rows job = *rows;
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].windows <= 2)
            pick_piece(&job, pieces[i], 2);
        else
            pick_piece(&job, pieces[i], FRL_CPU_PICK_WINDOWS);
    }
}

static void fill_move(frl_cpu_kernels *kernels)
{
    kernels->copy_rows = copy_rows;
    kernels->gather_rows = gather_rows;
    kernels->fill_rows = fill_rows;
    kernels->pick_rows = pick_rows;
}

#endif
