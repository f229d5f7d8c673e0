/* The most multiply-adds that one core can do, with the cpu backend's own instructions in
 * registers, and the most that it can read. It is compiled for the machine that builds it. */
#if defined(__AVX512VNNI__) && defined(__AVX512BW__)
#include "backends/cpu/vector/avx512.h"
#elif defined(__AVX2__) && defined(__FMA__)
#include "backends/cpu/vector/avx2.h"
#elif defined(__aarch64__)
#include "backends/cpu/vector/neon.h"
#else
#include "backends/cpu/vector/portable.h"
#endif

#include "backends/cpu/vector/common.h"

enum {
    /* Enough that none waits for its last result. */
    SUMS = 12,
    ROUNDS = 1 << 20,
    STREAMS = 4,
    LINE_BYTES = 64,
    PREFETCH_BYTES = 512,
};

/* Makes the compiler forget what a vector holds. */
#ifdef __x86_64__
#define FORGET(vector) __asm__ volatile("" : "+x"(vector))
#else
#define FORGET(vector) __asm__ volatile("" : "+w"(vector))
#endif

/* Works for a few milliseconds, and returns the number of multiply-adds. */
FRL_API double multiply_flat_out(bool integer);

/* Reads whole pages of memory in several streams, and returns something of what it read. */
FRL_API int32_t read_flat_out(const char *memory, size_t bytes);

int32_t read_flat_out(const char *memory, size_t bytes)
{
    const size_t apart = bytes / STREAMS;
    vi32 seen = {0};
    for (size_t at = 0; at < apart; at += LINE_BYTES) {
        UNROLL
        for (size_t stream = 0; stream < STREAMS; stream++) {
            const char *line = memory + stream * apart + at;
            __builtin_prefetch(at + PREFETCH_BYTES < apart ? line + PREFETCH_BYTES : line);
            UNROLL
            for (size_t i = 0; i < LINE_BYTES; i += VECTOR_BYTES)
                seen |= load_i32(line + i, LANES);
        }
    }
    return seen[0];
}

INLINE void multiply(bool integer)
{
    vi32 sums[SUMS] = {0};
    vi32 factor = {0};
    for (size_t round = 0; round < ROUNDS; round++) {
        UNROLL
        for (size_t i = 0; i < SUMS; i++) {
            FORGET(factor);
            sums[i] = integer ? dot(sums[i], factor, factor)
                              : (vi32)multiply_add((vf32)factor, (vf32)factor, (vf32)sums[i]);
            FORGET(sums[i]);
        }
    }
}

double multiply_flat_out(bool integer)
{
    if (integer)
        multiply(true);
    else
        multiply(false);
    return (double)ROUNDS * SUMS * LANES * (integer ? DOT_DEPTH : 1);
}
