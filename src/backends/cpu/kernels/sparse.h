/* Products of floats that skip the zeros in their input, which after a ReLU are about half of it.
 *
 * No two rows have the same zeros, so a tile is one row by several of the usual panels. It loads a
 * weight for every multiplication, so it takes the depth in chunks whose weights stay in the first
 * cache while the rows pass. Terms are added in the dense microkernels' order. */
#ifndef FRL_CPU_KERNELS_SPARSE_H
#define FRL_CPU_KERNELS_SPARSE_H

#include "tile.h"

enum {
    SPARSE_PANEL_WIDTH = TILE_VECTORS * LANES,
    SPARSE_LINE_BYTES = TILE_VECTORS * VECTOR_BYTES,
    /* Fewer sums than these would each wait for their last addition. */
    LEAST_SPARSE_PANELS = (6 + TILE_VECTORS - 1) / TILE_VECTORS,
    MOST_SPARSE_PANELS = (LANES == 4 ? 16 : 12) / TILE_VECTORS,
    SPARSE_CHUNK = LANES == 16 ? 32 : 64,
    /* What a tile's start and end cost for each chunk, as products of vectors. */
    SPARSE_CHUNK_COST = 140,
    /* What a term costs, where one of a dense tile costs 100. Small Arm cores load more slowly than
     * they multiply. */
    SPARSE_TERM_COST = MULTIPLIES_BY_LANE ? 180 : 112,
    SAMPLED_ROW_STEP = 13,
};

/* A bit for each of up to SPARSE_CHUNK floats, set unless it is zero. */
INLINE uint64_t find_non_zeros(const float *x, size_t length)
{
    uint64_t bits = 0;
#if LANES > 4
    UNROLL
    for (size_t at = 0; at < SPARSE_CHUNK; at += LANES) {
        if (at >= length)
            break;
        const vf32 values = load_f32(x + at, FRL_MIN(length - at, (size_t)LANES));
        bits |= (uint64_t)lane_bits(values != 0) << at;
    }
#else
    for (size_t half = 0; half < length; half += 32) {
        vi32 word = splat_i32(0);
        const vu32 first = (vu32)splat_i32(1) << (vu32)lane_numbers();
        EACH_VECTOR(FRL_MIN(length - half, 32U), at, count,
                    word |= (load_f32(x + half + at, count) != 0) & (vi32)(first << at));
        ACROSS_LANES(word, wrapping_add);
        bits |= (uint64_t)(uint32_t)word[0] << half;
    }
#endif
    return bits;
}

/* Inlined, it would take registers from the sums. */
__attribute__((noinline)) static uint64_t non_zeros_of(const float *x, size_t length)
{
    if (length == SPARSE_CHUNK)
        return find_non_zeros(x, SPARSE_CHUNK);
    return length % LANES ? find_non_zeros(x, length) : find_non_zeros(x, length / LANES * LANES);
}

static bool is_sparse(const frl_cpu_patches *x, size_t rows, size_t panels)
{
    const size_t length = x->segment_bytes / sizeof(float);
    const size_t vectors = panels * TILE_VECTORS;
    size_t terms = 0;
    size_t cost = 0;
    for (size_t row = SAMPLED_ROW_STEP / 2; row < rows; row += SAMPLED_ROW_STEP) {
        const char *start = (const char *)x->base + x->rows[row];
        const float *segment = (const float *)(start + x->segments[row % x->segment_count]);
        for (size_t at = 0; at < length; at += SPARSE_CHUNK) {
            const uint64_t bits = non_zeros_of(segment + at, FRL_MIN(length - at, SPARSE_CHUNK));
            cost += SPARSE_CHUNK_COST + vectors * (size_t)__builtin_popcountll(bits);
        }
        terms += vectors * length;
    }
    return cost * SPARSE_TERM_COST < terms * 100;
}

/* Some rows by some of the depth. */
typedef struct sparse_chunk {
    const frl_cpu_gemm *job;
    size_t first_row, rows;
    size_t offset, length; /* in each row */
    const char *lines;     /* of the first panel */
    size_t panel_bytes;
    const char *next; /* the lines that follow these, to be prefetched */
    bool is_first, is_last;
    vf32 *sums; /* of each row, between chunks */
} sparse_chunk;

/* The weights are an operand in memory, where the processor has those. */
INLINE vf32 add_product_from(vf32 sum, vf32 value, const char *weights)
{
#if LANES == 8
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(value), "m"(*(const __m256_u *)weights));
    return sum;
#else
    return multiply_add(value, load_f32(weights, LANES), sum);
#endif
}

INLINE void multiply_non_zeros(const char *lines, size_t panel_bytes, const float *x, uint64_t bits,
                               size_t vectors, vf32 *sums)
{
    /* The barriers leave one register for each panel, and one offset for all of them. */
    const char *starts[MOST_SPARSE_PANELS];
    UNROLL
    for (size_t p = 0; p < vectors / TILE_VECTORS; p++)
        starts[p] = compiler_barrier(lines + p * panel_bytes);
    for (x = compiler_barrier(x); bits; bits &= bits - 1) {
        size_t at = (size_t)__builtin_ctzll(bits);
        const vf32 value = splat_f32(x[at]);
        at *= SPARSE_LINE_BYTES;
        __asm__("" : "+r"(at));
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[v] = add_product_from(
                sums[v], value, starts[v / TILE_VECTORS] + at + v % TILE_VECTORS * VECTOR_BYTES);
    }
}

INLINE const float *row_in_chunk(const sparse_chunk *chunk, size_t row)
{
    const frl_cpu_patches *x = &chunk->job->x;
    return (const float *)((const char *)x->base + x->rows[chunk->first_row + row] + chunk->offset);
}

INLINE void multiply_sparse_chunk(const sparse_chunk *chunk, size_t panels)
{
    const size_t vectors = panels * TILE_VECTORS;
    const size_t panel_bytes = chunk->panel_bytes;
    const size_t fetched = frl_divide_up(SPARSE_CHUNK * SPARSE_LINE_BYTES / 64, chunk->rows) * 64;
    uint64_t coming = non_zeros_of(row_in_chunk(chunk, 0), chunk->length);
    for (size_t r = 0; r < chunk->rows; r++) {
        const uint64_t non_zeros = coming;
        coming = non_zeros_of(row_in_chunk(chunk, FRL_MIN(r + 1, chunk->rows - 1)), chunk->length);
        vf32 sums[MOST_TILE_SUMS];
        const char *start = chunk->is_first ? chunk->job->panel : (char *)&chunk->sums[r * vectors];
        const size_t step = chunk->is_first ? panel_bytes : SPARSE_LINE_BYTES;
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sums[v] =
                load_f32(start + v / TILE_VECTORS * step + v % TILE_VECTORS * VECTOR_BYTES, LANES);
        for (size_t at = r * fetched; at < (r + 1) * fetched; at += 64) {
            UNROLL
            for (size_t p = 0; p < panels; p++)
                __builtin_prefetch(chunk->next + p * panel_bytes + at, 0, 2);
        }
        multiply_non_zeros(chunk->lines, panel_bytes, row_in_chunk(chunk, r), non_zeros, vectors,
                           sums);
        if (chunk->is_last) {
            const frl_cpu_result *result = compiler_barrier(&chunk->job->result);
            const result_tile place = {1, vectors, chunk->first_row + r, 1, 0, 1, LANES};
            add_addend(result, place, sums);
            store_activated(result, place, sums);
            continue;
        }
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            store_f32(&chunk->sums[r * vectors + v], sums[v], LANES);
    }
}

static void run_sparse_chunk(const sparse_chunk *chunk, size_t panels)
{
    UNROLL
    for (size_t count = LEAST_SPARSE_PANELS; count <= MOST_SPARSE_PANELS; count++)
        if (panels == count)
            multiply_sparse_chunk(chunk, count);
}

static void gemm_sparse(const frl_cpu_gemm *job, void *scratch)
{
    const frl_cpu_patches *x = &job->x;
    const size_t panels = job->columns / SPARSE_PANEL_WIDTH;
    const size_t length = x->segment_bytes / sizeof(float);
    const size_t pass =
        frl_divide_up(job->rows, frl_divide_up(job->rows, FRL_CPU_MOST_SPARSE_ROWS));
    sparse_chunk chunk = {job, .sums = scratch};
    chunk.panel_bytes =
        (FRL_CPU_PANEL_FLOAT_HEADER + x->segment_count * length) * SPARSE_LINE_BYTES;
    for (; chunk.first_row < job->rows; chunk.first_row += pass) {
        chunk.rows = FRL_MIN(job->rows - chunk.first_row, pass);
        chunk.lines = (const char *)job->panel + FRL_CPU_PANEL_FLOAT_HEADER * SPARSE_LINE_BYTES;
        for (size_t s = 0; s < x->segment_count; s++) {
            for (size_t at = 0; at < length; at += SPARSE_CHUNK) {
                chunk.offset = x->segments[s] + at * sizeof(float);
                chunk.length = FRL_MIN(length - at, SPARSE_CHUNK);
                chunk.is_first = !s && !at;
                chunk.is_last = s + 1 == x->segment_count && at + chunk.length == length;
                chunk.next = chunk.is_last ? (const char *)job->panel + panels * chunk.panel_bytes
                                           : chunk.lines + chunk.length * SPARSE_LINE_BYTES;
                run_sparse_chunk(&chunk, panels);
                chunk.lines += chunk.length * SPARSE_LINE_BYTES;
            }
        }
    }
}

INLINE void fill_sparse(frl_cpu_kernels *kernels)
{
    kernels->sparse =
        (frl_cpu_sparse_kernels){LEAST_SPARSE_PANELS, MOST_SPARSE_PANELS, is_sparse, gemm_sparse};
}

#endif
