/* Matrix products without packed panels: thin ones of floats, in which each value of the larger
 * operand is used so few times that packing it would be most of the work; and those of the types
 * that the GEMM engine lacks. */
#ifndef FRL_CPU_KERNELS_UNPACKED_H
#define FRL_CPU_KERNELS_UNPACKED_H

#include "tile.h"

enum {
    DOT_TILE = 4, /* rows of the larger operand */
    AXPY_LINES = 4,
};

/* ---- Dot products ---- */

/* Rows of depth, and the bytes between the results of neighbours. */
typedef struct dot_side {
    const char *rows;
    size_t count, stride, y_step;
} dot_side;

INLINE void add_dots(const char *const *many, const char *const *few, size_t width, size_t at,
                     size_t count, vf32 *sums)
{
    UNROLL
    for (size_t i = 0; i < DOT_TILE; i++) {
        const vf32 values = load_f32(many[i] + 4 * at, count);
        UNROLL
        for (size_t j = 0; j < width; j++)
            sums[j * DOT_TILE + i] =
                multiply_add(values, load_f32(few[j] + 4 * at, count), sums[j * DOT_TILE + i]);
    }
}

/* Halves the number of vectors: the lanes with `distance` clear sum `a`, and the others `b`. */
INLINE vf32 fold_floats(vf32 a, vf32 b, int distance)
{
    const vi32 takes_b = (lane_numbers() & distance) != 0;
    return select_f32(takes_b, b, a) + (vf32)exchange((vi32)select_f32(takes_b, a, b), distance);
}

/* Up to DOT_TILE of the many rows, by `width` of the few. */
INLINE void dot_tile(dot_side many, dot_side few, size_t width, size_t depth, char *y)
{
    const char *rows[DOT_TILE];
    const char *others[] = {few.rows, few.rows + (width - 1) * few.stride};
    UNROLL
    for (size_t i = 0; i < DOT_TILE; i++)
        rows[i] = many.rows + FRL_MIN(i, many.count - 1) * many.stride;
    vf32 sums[2 * DOT_TILE] = {{0}};
    EACH_VECTOR(depth, at, count, add_dots(rows, others, width, at, count, sums));
    UNROLL
    for (size_t j = 0; j < width; j++) {
        const vf32 *four = sums + j * DOT_TILE;
        vf32 all =
            fold_floats(fold_floats(four[0], four[1], 1), fold_floats(four[2], four[3], 1), 2);
        UNROLL
        for (int distance = DOT_TILE; distance < LANES; distance *= 2)
            all += (vf32)exchange((vi32)all, distance);
        UNROLL
        for (size_t i = 0; i < DOT_TILE; i++)
            if (i < many.count)
                *(float *)(y + i * many.y_step + j * few.y_step) = all[i];
    }
}

static void matmul_by_dots(const frl_cpu_matmul *job)
{
    const dot_side a = {job->a, job->rows, job->a_stride, job->y_stride};
    const dot_side b = {job->b, job->columns, job->b_stride, sizeof(float)};
    dot_side many = a.count > b.count ? a : b;
    for (char *y = job->y;; y += DOT_TILE * many.y_step) {
        dot_side few = a.count > b.count ? b : a;
        size_t done = 0;
        for (; done + 2 < few.count; done += 2, few.rows += 2 * few.stride)
            dot_tile(many, few, 2, job->depth, y + done * few.y_step);
        if (done + 2 == few.count)
            dot_tile(many, few, 2, job->depth, y + done * few.y_step);
        else
            dot_tile(many, few, 1, job->depth, y + done * few.y_step);
        if (many.count <= DOT_TILE)
            return;
        many.count -= DOT_TILE;
        many.rows += DOT_TILE * many.stride;
    }
}

/* ---- Sums of scaled lines ---- */

INLINE void add_lines(const vf32 *factors, const char *b, size_t stride, size_t lines, float *y,
                      size_t count)
{
    vf32 sum = factors[0] * load_f32(b, count);
    UNROLL
    for (size_t k = 1; k < lines; k++)
        sum = multiply_add(factors[k], load_f32(b + k * stride, count), sum);
    store_f32(y, load_f32(y, count) + sum, count);
}

INLINE void axpy_lines(const frl_cpu_matmul *job, size_t first, size_t lines)
{
    const char *b = job->b + first * job->b_stride;
    for (size_t row = 0; row < job->rows; row++) {
        float *y = (float *)(job->y + row * job->y_stride);
        vf32 factors[AXPY_LINES];
        UNROLL
        for (size_t k = 0; k < lines; k++)
            factors[k] = splat_f32(((const float *)(job->a + row * job->a_stride))[first + k]);
        EACH_VECTOR(job->columns, at, count,
                    add_lines(factors, b + 4 * at, job->b_stride, lines, y + at, count));
    }
}

static void matmul_by_axpy(const frl_cpu_matmul *given)
{
    const frl_cpu_matmul job = *given;
    for (size_t row = 0; row < job.rows; row++)
        memset(job.y + row * job.y_stride, 0, job.columns * sizeof(float));
    size_t k = 0;
    for (; k + AXPY_LINES <= job.depth; k += AXPY_LINES)
        axpy_lines(&job, k, AXPY_LINES);
    for (; k < job.depth; k++)
        axpy_lines(&job, k, 1);
}

/* ---- float64, int32 and int64 ---- */

typedef double vf64 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vu64 __attribute__((vector_size(VECTOR_BYTES)));

enum {
    WIDE_TILE_ROWS = TILE_ROWS(TILE_VECTORS),
};

INLINE vf64 add_product_f64(vf64 sum, vf64 a, vf64 b)
{
#if defined(__FMA__) && LANES > 4 && !defined(FRL_CPU_SIMDE)
    __asm__("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__aarch64__)
    __asm__("fmla %0.2d, %1.2d, %2.2d" : "+w"(sum) : "w"(a), "w"(b));
#else
    sum += a * b;
#endif
    return sum;
}

/* Sums and weights pass as their bits. */
INLINE vi32 add_wide_product(frl_cpu_wide_type type, vi32 sum, const char *factor, vi32 weights)
{
    if (type == FRL_CPU_WIDE_I32)
        return (vi32)((vu32)sum + (vu32)weights * *(const uint32_t *)factor);
    if (type == FRL_CPU_WIDE_I64)
        return (vi32)((vu64)sum + (vu64)weights * *(const uint64_t *)factor);
    return (vi32)add_product_f64((vf64)sum, *(const double *)factor - (vf64){0}, (vf64)weights);
}

INLINE void wide_tile(const frl_cpu_matmul *job, frl_cpu_wide_type type, size_t first,
                      size_t height)
{
    const size_t size = type == FRL_CPU_WIDE_I32 ? 4 : 8;
    const size_t live_rows = FRL_MIN(job->rows - first, height);
    const char *line = job->b;
    const char *rows[WIDE_TILE_ROWS];
    vi32 sums[WIDE_TILE_ROWS * TILE_VECTORS];
    UNROLL
    for (size_t i = 0; i < height * TILE_VECTORS; i++) {
        rows[i / TILE_VECTORS] =
            job->a + (first + FRL_MIN(i / TILE_VECTORS, live_rows - 1)) * job->a_stride;
        sums[i] = load_i32(line + i % TILE_VECTORS * VECTOR_BYTES, LANES);
    }
    for (size_t at = 0; at < job->depth * job->a_step; at += job->a_step) {
        vi32 weights[TILE_VECTORS];
        line += TILE_VECTORS * VECTOR_BYTES;
        UNROLL
        for (size_t v = 0; v < TILE_VECTORS; v++)
            weights[v] = load_i32(line + v * VECTOR_BYTES, LANES);
        UNROLL
        for (size_t i = 0; i < height * TILE_VECTORS; i++)
            sums[i] = add_wide_product(type, sums[i], rows[i / TILE_VECTORS] + at,
                                       weights[i % TILE_VECTORS]);
    }
    const size_t words = job->columns * size / 4;
    UNROLL
    for (size_t i = 0; i < height * TILE_VECTORS; i++) {
        const size_t word = i % TILE_VECTORS * LANES;
        if (i / TILE_VECTORS < live_rows && word < words)
            store_i32(job->y + (first + i / TILE_VECTORS) * job->y_stride + 4 * word, sums[i],
                      FRL_MIN(words - word, LANES));
    }
}

#define DEFINE_WIDE(name, type)                            \
    static void matmul_##name(const frl_cpu_matmul *given) \
    {                                                      \
        const frl_cpu_matmul job = *given;                 \
        size_t row = 0;                                    \
        for (; row + 2 < job.rows; row += WIDE_TILE_ROWS)  \
            wide_tile(&job, type, row, WIDE_TILE_ROWS);    \
        for (; row < job.rows; row++)                      \
            wide_tile(&job, type, row, 1);                 \
    }

DEFINE_WIDE(f64, FRL_CPU_WIDE_F64)
DEFINE_WIDE(i32, FRL_CPU_WIDE_I32)
DEFINE_WIDE(i64, FRL_CPU_WIDE_I64)

static void fill_unpacked(frl_cpu_kernels *kernels)
{
    kernels->matmul_by_dots = matmul_by_dots;
    kernels->matmul_by_axpy = matmul_by_axpy;
    kernels->matmul_wide[FRL_CPU_WIDE_F64] = matmul_f64;
    kernels->matmul_wide[FRL_CPU_WIDE_I32] = matmul_i32;
    kernels->matmul_wide[FRL_CPU_WIDE_I64] = matmul_i64;
}

#endif
