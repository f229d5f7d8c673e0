/* Moving bytes. */
#ifndef FRL_CPU_KERNELS_MOVE_H
#define FRL_CPU_KERNELS_MOVE_H

#include "backends/cpu/vector/common.h"

INLINE void copy_piece(char *y, const char *x, size_t size)
{
    if (size == VECTOR_BYTES)
        store_bytes(y, load_bytes(x, size), size);
    else
        memmove(y, x, size);
}

/* In pieces of `size`, of which the last overlaps the one before it. */
INLINE void copy_in_pieces(frl_cpu_rows job, const size_t *offsets, size_t size)
{
    const size_t last = job.columns - size;
    for (size_t row = 0; row < job.rows; row++) {
        const char *x =
            (const char *)job.a + (ptrdiff_t)(offsets ? offsets[row] : row * job.a_stride);
        char *y = (char *)job.y + row * job.y_stride;
        for (size_t at = 0; at < last; at += size)
            copy_piece(y + at, x + at, size);
        copy_piece(y + last, x + last, size);
    }
}

static void gather_rows(const frl_cpu_rows *rows, const size_t *offsets)
{
    if (rows->columns >= VECTOR_BYTES)
        copy_in_pieces(*rows, offsets, VECTOR_BYTES);
    else if (rows->columns >= 16)
        copy_in_pieces(*rows, offsets, 16);
    else if (rows->columns >= 8)
        copy_in_pieces(*rows, offsets, 8);
    else if (rows->columns >= 4)
        copy_in_pieces(*rows, offsets, 4);
    else
        copy_in_pieces(*rows, offsets, 1);
}

static void copy_rows(const frl_cpu_rows *rows)
{
    gather_rows(rows, NULL);
}

static void fill_rows(const frl_cpu_rows *rows, uint64_t pattern)
{
    typedef uint64_t patterns __attribute__((vector_size(VECTOR_BYTES)));
    const frl_cpu_rows job = *rows;
    const vu8 value = (vu8)((patterns){0} + pattern);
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
