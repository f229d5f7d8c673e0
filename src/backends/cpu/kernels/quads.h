/* 8-bit products with AVX2's vpmaddubsw, which takes twice as many inputs as vpmaddwd but saturates
 * each sum of two products at 16 bits. No weights can make it do so if the two inputs add up to at
 * most 256, as nearly all do after a ReLU. So the second input of any other pair is taken out of
 * its row, and multiplied separately as a *spill*. The sums are exact. */
#ifndef FRL_CPU_KERNELS_QUADS_H
#define FRL_CPU_KERNELS_QUADS_H

#include "gemm.h"

enum {
    MOST_PAIR_SUM = 256
};

/* Returns the bytes that stay. */
INLINE vu8 spill_bytes(vu8 bytes, size_t row, size_t line, frl_cpu_spills *spills, size_t *count)
{
    const __m256i pairs = _mm256_maddubs_epi16((__m256i)bytes, _mm256_set1_epi8(1));
    const vu16 is_large = (vu16)_mm256_cmpgt_epi16(pairs, _mm256_set1_epi16(MOST_PAIR_SUM));
    if (__builtin_expect(_mm256_testz_si256((__m256i)is_large, (__m256i)is_large), 1))
        return bytes;
    const vi32 spilt = (vi32)((vu16)bytes & is_large & 0xff00);
    for (unsigned lanes = lane_bits(spilt != 0); lanes; lanes &= lanes - 1) {
        const size_t lane = (size_t)__builtin_ctz(lanes);
        spills->list[(*count)++] =
            (frl_cpu_spill){spilt[lane], (uint32_t)row, (uint32_t)(line + lane)};
    }
    return bytes ^ (vu8)spilt;
}

static bool split_quads(const frl_cpu_rows *rows, uint8_t flip, size_t first_row,
                        frl_cpu_spills *spills, int32_t *row_sums)
{
    const frl_cpu_rows job = *rows;
    size_t spilt = spills->starts[first_row];
    for (size_t r = 0, row = first_row; r < job.rows; r++, row++) {
        const char *x = (const char *)job.a + r * job.a_stride;
        char *y = (char *)job.y + r * job.y_stride;
        vi32 sum = splat_i32(0);
        EACH_VECTOR(job.columns / 4, line, count, {
            const vi32 is_live = count == LANES ? splat_i32(-1) : lane_numbers() < (int32_t)count;
            const vu8 bytes = ((vu8)load_i32(x + 4 * line, count) ^ flip) & (vu8)is_live;
            sum += (vi32)_mm256_sad_epu8((__m256i)bytes, _mm256_setzero_si256());
            store_bytes(y + 4 * line, spill_bytes(bytes, row, line, spills, &spilt), VECTOR_BYTES);
        });
        if (spilt > spills->most)
            return false;
        spills->starts[row + 1] = (uint32_t)spilt;
        if (row_sums) {
            sum += exchange(sum, 4);
            row_sums[row] = sum[0] + sum[2];
        }
    }
    return true;
}

/* To the int16 of FRL_CPU_INT8, which have their zero points taken out. */
static void widen_quads(const void *panel, size_t vectors, size_t words, void *wide)
{
    const size_t width = vectors * LANES;
    const int32_t *from = (const int32_t *)panel + FRL_CPU_PANEL_INTEGER_HEADER * width;
    int32_t *to = (int32_t *)wide + FRL_CPU_PANEL_INTEGER_HEADER * width;
    const vi32 low_bytes = (lane_numbers() & 3) * 0x04000400 + 0x01800080;
    memcpy(wide, panel, FRL_CPU_PANEL_INTEGER_HEADER * width * sizeof *to);
    for (size_t at = 0; at < width; at += LANES) {
        const vu32 correction =
            (vu32)load_i32((const int32_t *)panel + FRL_CPU_PANEL_CORRECTION * width + at, LANES);
        const vu16 both = (vu16)((correction & 0xffff) | correction << 16);
        for (size_t line = 0; line < words / 2; line++) {
            const __m256i quads = (__m256i)load_i32(from + line * width + at, LANES);
            UNROLL
            for (int half = 0; half < 2; half++) {
                const __m256i high =
                    _mm256_shuffle_epi8(quads, (__m256i)(low_bytes + half * 0x02000200));
                store_i32(to + (2 * line + (size_t)half) * width + at,
                          (vi32)((vu16)_mm256_srai_epi16(high, 8) + both), LANES);
            }
        }
    }
}

static void gemm_quads_1(const frl_cpu_gemm *restrict job)
{
    gemm(job, (tile_shape){true, .vectors = 1, .in_quads = true});
}

static void gemm_quads_2(const frl_cpu_gemm *restrict job)
{
    gemm(job, (tile_shape){true, .vectors = 2, .in_quads = true});
}

static void fill_quads(frl_cpu_kernels *kernels)
{
    kernels->gemms[FRL_CPU_INT8_QUADS] = gemms_of(GEMMS_OF(quads), pack_input_q8);
    kernels->split_quads = split_quads;
    kernels->widen_quads = widen_quads;
}

#endif
