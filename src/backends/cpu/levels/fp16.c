#define FLOAT_PRODUCT BY_HALF
#include "backends/cpu/vector/neon.h"

#include "backends/cpu/kernels/gemm.h"

INLINE void halve_vector(char *y, const char *x, size_t count)
{
    const float16x4_t halves = vcvt_f16_f32((float32x4_t)load_f32(x, count));
    store_few(y, vget_lane_u64((uint64x1_t)halves, 0), 2 * count);
}

static void stage_f16(const frl_cpu_rows *rows)
{
    const frl_cpu_rows job = *rows;
    for (size_t row = 0; row < job.rows; row++) {
        const char *x = (const char *)job.a + row * job.a_stride;
        char *y = (char *)job.y + row * job.y_stride;
        EACH_VECTOR(job.columns / 4, at, count, halve_vector(y + at * 2, x + at * 4, count));
    }
}

void frl_cpu_fill_fp16(frl_cpu_kernels *kernels)
{
    fill_float_gemms(kernels->gemm_f16);
    kernels->stage_f16 = stage_f16;
}
