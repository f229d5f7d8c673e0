#define FLOAT_PRODUCT BY_HALF
#include "backends/cpu/vector/neon.h"

#include "backends/cpu/kernels/gemm.h"

INLINE void narrow_vector(char *y, const char *x, size_t count)
{
    const float16x4_t halves = vcvt_f16_f32((float32x4_t)load_f32(x, count));
    store_few(y, vget_lane_u64((uint64x1_t)halves, 0), 2 * count);
}

static void pack_input_f16(const frl_cpu_rows *rows, uint8_t flip)
{
    const frl_cpu_rows job = *rows;
    for (size_t row = 0; row < job.rows; row++) {
        const char *x = (const char *)job.a + row * job.a_stride;
        char *y = (char *)job.y + row * job.y_stride;
        EACH_VECTOR(job.columns / 4, at, count, narrow_vector(y + at * 2, x + at * 4, count));
    }
}

void frl_cpu_fill_fp16(frl_cpu_kernels *kernels)
{
    kernels->gemms[FRL_CPU_FLOAT16] = gemms_of(GEMMS_OF(f32), pack_input_f16);
}
