#include "backends/cpu/vector/portable.h"

#include "backends/cpu/kernels/all.h"

void frl_cpu_fill_portable(frl_cpu_kernels *kernels)
{
    fill_all(kernels);
}
