/* In a build without the portable level: the only kernels of it that wider levels rely on. */
#include "backends/cpu/vector/portable.h"

#include "backends/cpu/kernels/transpose.h"

void frl_cpu_fill_portable(frl_cpu_kernels *kernels)
{
    fill_transpose(kernels);
}
