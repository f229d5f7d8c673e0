/* Many rows by 8-bit weights on AVX2. vpmaddubsw multiplies twice as many as vpmaddwd does, but its
 * sums have 16 bits. Most trained weights are small, so each panel's steps of eight are sorted:
 * where no input could overflow two such sums together, the step takes bytes. Any other takes
 * int16, as usual. The result is exact either way. */
#ifndef FRL_CPU_KERNELS_BYTE_PAIRS_H
#define FRL_CPU_KERNELS_BYTE_PAIRS_H

#include "skinny.h"

#if defined(FRL_CPU_VECTOR_AVX2_H) && DOT_DEPTH == 2

enum {
    PAIRED_ROWS = 4,
    PAIRED_VECTORS = 2,
    PAIRED_WIDTH = PAIRED_VECTORS * LANES,
    /* Of the four weights in one sum, the positive ones or the negative ones together. */
    MOST_PAIRED_WEIGHT = INT16_MAX / UINT8_MAX,
};

/* A step's vectors are two lines of bytes, or four of int16. Its place counts inputs. */
typedef struct sorted_panel {
    vi32 *bytes, *shorts;
    uint32_t *byte_places, *short_places;
    size_t byte_steps, short_steps;
} sorted_panel;

/* Lines of weights have their bytes in this order: the first, third, second and fourth. */
static void pair_inputs(const frl_cpu_patches *x, size_t rows, char *y)
{
    const __m128i order = _mm_setr_epi8(0, 4, 2, 6, 8, 12, 10, 14, 0, 0, 0, 0, 0, 0, 0, 0);
    for (size_t row = 0; row < rows; row++) {
        const char *shorts = (const char *)x->base + x->rows[row];
        for (size_t at = 0; at < x->segment_bytes; at += sizeof order, y += FRL_CPU_PAIRED_STEP)
            _mm_storeu_si64(y,
                            _mm_shuffle_epi8(_mm_loadu_si128((const void *)(shorts + at)), order));
    }
}

INLINE bool could_overflow(const vi32 *shorts)
{
    __m256i most = _mm256_setzero_si256();
    UNROLL
    for (size_t v = 0; v < PAIRED_VECTORS; v++) {
        __m256i sum = _mm256_setzero_si256();
        __m256i size = sum;
        UNROLL
        for (size_t k = 0; k < 4; k++) {
            const __m256i weights = (__m256i)shorts[k * PAIRED_VECTORS + v];
            sum = _mm256_add_epi16(sum, weights);
            size = _mm256_add_epi16(size, _mm256_abs_epi16(weights));
        }
        /* That is twice the larger side. */
        most = _mm256_max_epi16(most, _mm256_add_epi16(size, _mm256_abs_epi16(sum)));
    }
    /* 128 by itself would not be a signed byte. */
    return _mm256_movemask_epi8(
        _mm256_cmpgt_epi16(most, _mm256_set1_epi16(2 * (MOST_PAIRED_WEIGHT - 1))));
}

static sorted_panel sort_panel(const int32_t *panel, size_t steps, char *memory)
{
    sorted_panel sorted = {(vi32 *)memory, (vi32 *)memory + steps * 2 * PAIRED_VECTORS};
    sorted.byte_places = (uint32_t *)(sorted.shorts + steps * 4 * PAIRED_VECTORS);
    sorted.short_places = sorted.byte_places + steps;
    const int32_t *lines = panel + (size_t)FRL_CPU_PANEL_INTEGER_HEADER * PAIRED_WIDTH;
    for (uint32_t step = 0; step < steps; step++, lines += (size_t)2 * PAIRED_WIDTH) {
        vi32 shorts[4 * PAIRED_VECTORS];
        UNROLL
        for (size_t i = 0; i < FRL_COUNT_OF(shorts); i++) {
            const size_t v = i % PAIRED_VECTORS;
            const size_t k = i / PAIRED_VECTORS;
            shorts[i] = widened_vector(
                FRL_CPU_INT8_BYTES, lines + k / 2 * PAIRED_WIDTH, PAIRED_VECTORS, k % 2, v,
                zero_points_of(FRL_CPU_INT8_BYTES, panel, PAIRED_VECTORS, v));
        }
        if (could_overflow(shorts)) {
            UNROLL
            for (size_t i = 0; i < FRL_COUNT_OF(shorts); i++)
                sorted.shorts[sorted.short_steps * FRL_COUNT_OF(shorts) + i] = shorts[i];
            sorted.short_places[sorted.short_steps++] = step * FRL_CPU_PAIRED_STEP;
            continue;
        }
        UNROLL
        for (size_t i = 0; i < (size_t)2 * PAIRED_VECTORS; i++) {
            const vi32 *low = &shorts[i + i / PAIRED_VECTORS * PAIRED_VECTORS];
            sorted.bytes[sorted.byte_steps * 2 * PAIRED_VECTORS + i] =
                (vi32)(((vu16)low[0] & 255) | (vu16)low[PAIRED_VECTORS] << 8);
        }
        sorted.byte_places[sorted.byte_steps++] = step * FRL_CPU_PAIRED_STEP;
    }
    return sorted;
}

/* One row's eight bytes. The compiler would spill the sums, which leave only four registers. */
INLINE void add_byte_step(const char *x, const vi32 *weights, vi32 *sums)
{
    static const vu16 ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    vi32 inputs;
    vi32 left;
    vi32 right;
    vi32 spare;
    __asm__ volatile(
        "vpbroadcastd %[first], %[inputs]\n\t"
        "vpmaddubsw %[w0], %[inputs], %[left]\n\t"
        "vpmaddubsw %[w1], %[inputs], %[right]\n\t"
        "vpbroadcastd %[second], %[inputs]\n\t"
        "vpmaddubsw %[w2], %[inputs], %[spare]\n\t"
        "vpmaddubsw %[w3], %[inputs], %[inputs]\n\t"
        "vpaddw %[spare], %[left], %[left]\n\t"
        "vpaddw %[inputs], %[right], %[right]\n\t"
        "vpmaddwd %[ones], %[left], %[left]\n\t"
        "vpmaddwd %[ones], %[right], %[right]"
        : [inputs] "=&x"(inputs), [left] "=&x"(left), [right] "=&x"(right), [spare] "=&x"(spare)
        : [first] "m"(*(const char(*)[4])x), [second] "m"(*(const char(*)[4])(x + 4)),
          [w0] "x"(weights[0]), [w1] "x"(weights[1]), [w2] "x"(weights[2]), [w3] "x"(weights[3]),
          [ones] "m"(ones));
    __asm__ volatile("vpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
                     : "+&x"(sums[0]), "+x"(sums[1])
                     : "x"(left), "x"(right));
}

INLINE void multiply_sorted(const frl_cpu_gemm *job, const sorted_panel *panel, const char *inputs,
                            size_t first, tile_sums *sums)
{
    const tile_shape tile = {true, PAIRED_ROWS, PAIRED_VECTORS};
    const char *rows[PAIRED_ROWS];
    UNROLL
    for (size_t r = 0; r < PAIRED_ROWS; r++)
        rows[r] = inputs + FRL_MIN(first + r, job->rows - 1) * (job->x.segment_bytes / 2);
    const vi32 *line = panel->bytes;
    for (size_t i = 0; i < panel->byte_steps; i++, line += (size_t)2 * PAIRED_VECTORS) {
        const size_t at = panel->byte_places[i];
        const vi32 weights[] = {line[0], line[1], line[2], line[3]};
        UNROLL
        for (size_t r = 0; r < PAIRED_ROWS; r++)
            add_byte_step(rows[r] + at, weights, &sums->whole[r * PAIRED_VECTORS]);
    }
    UNROLL
    for (size_t r = 0; r < PAIRED_ROWS; r++)
        rows[r] = (const char *)job->x.base + job->x.rows[FRL_MIN(first + r, job->rows - 1)];
    line = panel->shorts;
    for (size_t i = 0; i < panel->short_steps; i++) {
        const size_t at = panel->short_places[i] * sizeof(int16_t);
        UNROLL
        for (size_t k = 0; k < 4; k++, line += PAIRED_VECTORS)
            multiply_line(tile, rows, at + 4 * k, (const int32_t *)line, 0, sums);
    }
}

static bool gemm_paired(const frl_cpu_gemm *job, const char *inputs, char *scratch)
{
    const tile_shape tile = {true, PAIRED_ROWS, PAIRED_VECTORS};
    const size_t steps = job->x.segment_bytes / sizeof(int16_t) / FRL_CPU_PAIRED_STEP;
    const ending end = ending_of(&job->result);
    const int32_t *panel = job->panel;
    const size_t panel_words = (FRL_CPU_PANEL_INTEGER_HEADER + 2 * steps) * PAIRED_WIDTH;
    const size_t ahead = frl_divide_up(panel_words, frl_divide_up(job->rows, PAIRED_ROWS));
    size_t byte_steps = 0;
    for (size_t column = 0; column < job->columns; column += PAIRED_WIDTH, panel += panel_words) {
        const sorted_panel sorted = sort_panel(panel, steps, scratch);
        const size_t last_count = FRL_MIN(job->columns - column, PAIRED_WIDTH) - LANES;
        uintptr_t next = (uintptr_t)(panel + panel_words);
        byte_steps = sorted.byte_steps;
        for (size_t first = 0; first < job->rows; first += PAIRED_ROWS) {
            for (const uintptr_t stop = next + ahead * sizeof *panel; next < stop;
                 next += PREFETCH_BYTES)
                __builtin_prefetch((const void *)next, 0, 2); // NOLINT(*-int-to-ptr)
            tile_sums sums;
            start_tile(panel, tile, &sums);
            multiply_sorted(job, &sorted, inputs, first, &sums);
            const result_tile place = {PAIRED_ROWS, PAIRED_VECTORS,
                                       first,       1,
                                       column,      FRL_MIN(job->rows - first, PAIRED_ROWS),
                                       last_count};
            end_tile(compiler_barrier(&end), tile, place, panel, &sums);
        }
    }
    return 3 * byte_steps >= steps;
}

INLINE void fill_byte_pairs(frl_cpu_kernels *kernels)
{
    kernels->gemms[FRL_CPU_INT8_BYTES].pair_inputs = pair_inputs;
    kernels->gemms[FRL_CPU_INT8_BYTES].gemm_paired = gemm_paired;
}

#else
INLINE void fill_byte_pairs(frl_cpu_kernels *kernels)
{
}
#endif

#endif
