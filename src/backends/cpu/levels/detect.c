/* Which instruction sets this build has kernels for, and which of them the processor has. */
#include "backends/cpu/kernels.h"
#include "numerics/checked.h"

/* A build may leave any level out. */
#define MAYBE_UNUSED __attribute__((unused))

#ifdef __x86_64__
#include <cpuid.h>

/* The registers that the system saves, as bits of XCR0. */
enum {
    SAVES_YMM = 0x06,
    SAVES_ZMM = 0xe6
};

static bool has_features(unsigned saved, unsigned in_ebx, unsigned in_ecx)
{
    const unsigned basic = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    __cpuid(1, eax, ebx, ecx, edx);
    if ((ecx & basic) != basic)
        return false;
    __asm__("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    if ((eax & saved) != saved)
        return false;
    /* A processor with XSAVE has this leaf. */
    __cpuid_count(7, 0, eax, ebx, ecx, edx);
    return (ebx & in_ebx) == in_ebx && (ecx & in_ecx) == in_ecx;
}

MAYBE_UNUSED static bool has_avx2(void)
{
    return has_features(SAVES_YMM, bit_AVX2 | bit_BMI | bit_BMI2, 0);
}

MAYBE_UNUSED static bool has_avxvnni(void)
{
    unsigned eax = 0;
    unsigned unused = 0;
    return has_avx2() && __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) &&
           eax & bit_AVXVNNI;
}

MAYBE_UNUSED static bool has_avx512(void)
{
#ifdef FRL_CPU_SIMDE
    return has_avx2();
#else
    return has_features(SAVES_ZMM,
                        bit_AVX2 | bit_BMI | bit_BMI2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ |
                            bit_AVX512VL,
                        bit_AVX512VNNI);
#endif
}

MAYBE_UNUSED static bool has_avx512vbmi(void)
{
    return has_avx512() && has_features(SAVES_ZMM, 0, bit_AVX512VBMI);
}
#endif

#ifdef __aarch64__
#include <sys/auxv.h>

MAYBE_UNUSED static bool has_neon(void)
{
    return true;
}

/* Linux's capability bits, which older C libraries do not name. */
MAYBE_UNUSED static bool has_fp16(void)
{
    return getauxval(AT_HWCAP) >> 10 & 1;
}

MAYBE_UNUSED static bool has_dotprod(void)
{
    return getauxval(AT_HWCAP) >> 20 & 1;
}

MAYBE_UNUSED static bool has_i8mm(void)
{
    return has_dotprod() && getauxval(AT_HWCAP2) >> 13 & 1;
}
#endif

#ifdef __arm__
#include <sys/auxv.h>

MAYBE_UNUSED static bool has_neon(void)
{
    return getauxval(AT_HWCAP) >> 12 & 1;
}
#endif

MAYBE_UNUSED static bool always(void)
{
    return true;
}

static const frl_cpu_level levels[] = {
#ifdef FRL_CPU_WITH_PORTABLE
    {"portable", always, frl_cpu_fill_portable},
#endif
#ifdef FRL_CPU_WITH_AVX2
    {"avx2", has_avx2, frl_cpu_fill_avx2},
#endif
#ifdef FRL_CPU_WITH_AVXVNNI
    {"avxvnni", has_avxvnni, frl_cpu_fill_avxvnni},
#endif
#ifdef FRL_CPU_WITH_AVX512
    {"avx512", has_avx512, frl_cpu_fill_avx512},
#endif
#ifdef FRL_CPU_WITH_AVX512VBMI
    {"avx512vbmi", has_avx512vbmi, frl_cpu_fill_avx512vbmi},
#endif
#ifdef FRL_CPU_WITH_NEON
    {"neon", has_neon, frl_cpu_fill_neon},
#endif
#ifdef FRL_CPU_WITH_FP16
    {"fp16", has_fp16, frl_cpu_fill_fp16},
#endif
#ifdef FRL_CPU_WITH_DOTPROD
    {"dotprod", has_dotprod, frl_cpu_fill_dotprod},
#endif
#ifdef FRL_CPU_WITH_I8MM
    {"i8mm", has_i8mm, frl_cpu_fill_i8mm},
#endif
};

const frl_cpu_level *frl_cpu_level_at(size_t index)
{
    return index < FRL_COUNT_OF(levels) ? &levels[index] : NULL;
}

void frl_cpu_fill_kernels(frl_cpu_kernels *kernels, size_t level)
{
    *kernels = (frl_cpu_kernels){0};
#ifndef FRL_CPU_WITH_PORTABLE
    frl_cpu_fill_portable(kernels);
#endif
    for (size_t i = 0; i < level; i++)
        if (levels[i].is_present())
            levels[i].fill(kernels);
    levels[level].fill(kernels);
}
