#include "backends/cpu/vector/neon.h"

#include "backends/cpu/kernels/all.h"
#include "backends/cpu/kernels/sparse.h"

void frl_cpu_fill_neon(frl_cpu_kernels *kernels)
{
#ifdef __aarch64__
    fill_all(kernels);
    fill_sparse(kernels);
#else
    /* For these, a subnormal is far from 0. */
    static const frl_function exact[] = {FRL_FN_FLOOR, FRL_FN_CEIL, FRL_FN_LOG};
    const frl_cpu_kernels portable = *kernels;
    fill_all(kernels);
    for (size_t i = 0; i < FRL_COUNT_OF(exact); i++)
        kernels->function_f32[exact[i]] = portable.function_f32[exact[i]];
#endif
}
