#include "backends/cpu/vector/avx512.h"

#include "backends/cpu/kernels/table.h"

void frl_cpu_fill_avx512vbmi(frl_cpu_kernels *kernels)
{
    fill_table(kernels);
}
