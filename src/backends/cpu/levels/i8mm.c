#define INTEGER_PRODUCT BY_MATRIX
#include "backends/cpu/vector/neon.h"

#include "backends/cpu/kernels/block_q8.h"
#include "backends/cpu/kernels/gemm.h"

void frl_cpu_fill_i8mm(frl_cpu_kernels *kernels)
{
    fill_integer_gemms(kernels);
    fill_block_q8(kernels);
}
