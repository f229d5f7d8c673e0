#include "backends/cpu/vector/avx2.h"

#include "backends/cpu/kernels/block_q8.h"
#include "backends/cpu/kernels/depthwise.h"
#include "backends/cpu/kernels/gemv.h"

void frl_cpu_fill_avxvnni(frl_cpu_kernels *kernels)
{
    fill_integer_gemms(kernels);
    fill_integer_gemv(kernels);
    fill_block_q8(kernels);
    fill_integer_depthwise(kernels);
    kernels->winograd[FRL_CPU_WINOGRAD_2_Q8] = (frl_cpu_transforms){0};
}
