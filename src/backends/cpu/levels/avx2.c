#include "backends/cpu/vector/avx2.h"

#include "backends/cpu/kernels/all.h"
#include "backends/cpu/kernels/quads.h"
#include "backends/cpu/kernels/sparse.h"

void frl_cpu_fill_avx2(frl_cpu_kernels *kernels)
{
    fill_all(kernels);
    fill_quads(kernels);
    fill_sparse(kernels);
    kernels->fill_7_bit = frl_cpu_fill_avx2_7_bit;
}
