#include "backends/cpu/vector/neon.h"

#include "backends/cpu/kernels/all.h"

void frl_cpu_fill_neon(frl_cpu_kernels *kernels)
{
    fill_all(kernels);
}
