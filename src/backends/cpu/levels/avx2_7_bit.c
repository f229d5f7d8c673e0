/* No level of its own, but AVX2's products for weights of 7 bits, which need not be widened. */
#define FRL_CPU_7_BIT_WEIGHTS
#include "backends/cpu/vector/avx2.h"

#include "backends/cpu/kernels/gemv.h"

void frl_cpu_fill_avx2_7_bit(frl_cpu_kernels *kernels)
{
    fill_integer_gemms(kernels);
    fill_integer_gemv(kernels);
}
